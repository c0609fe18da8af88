"""A partition being written, which no reader sees until it is committed."""

from contextlib import closing, suppress
from datetime import date
from pathlib import Path

import polars as pl
import pyarrow as pa

from columnar_ingest.errors import ConflictError
from columnar_ingest.store import layout
from columnar_ingest.store.blobs import Blobs
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partition import Partition
from columnar_ingest.store.rows import Compression, RowWriter


class Draft:
    """The data and its side tables. Tables go first, under the new fingerprint, so one swap publishes them all."""

    def __init__(self, blobs: Blobs, key: str, day: date, folder: Path) -> None:
        self._blobs, self._key, self._day, self._folder = blobs, key, day, folder
        self._path = layout.data_path(key, day)
        self._writers: dict[str, RowWriter] = {}
        self._frames: dict[str, pl.LazyFrame] = {}

    def rows(self, schema: pa.Schema, table: str = layout.DATA, *, compression: Compression = "zstd") -> RowWriter:
        """Stream the data, or a side table, to disk row by row."""
        self._writers[table] = RowWriter(self._file(table), schema, compression)
        return self._writers[table]

    def frame(self, frame: pl.LazyFrame | pl.DataFrame, table: str = layout.DATA) -> None:
        """Give the data, or a side table, as a frame."""
        self._frames[table] = frame.lazy()

    def commit(self, footer: Footer, *, replacing: Footer | None) -> None:
        """Publish what cannot be made again, if the partition still is `replacing`, which is then kept.

        Raises `ConflictError` if another writer came first; `set_aside` can still save the draft.
        """
        self._finish(footer)
        found, tag = self._current()
        if found != (replacing.fingerprint if replacing else None):
            raise ConflictError(f"Another run wrote {self._key} for {self._day} first.")
        keep_as = self._table_path(found, layout.DATA) if found else None
        self._blobs.swap(self._path, self._file(layout.DATA), tag=tag, keep_as=keep_as)

    def overwrite(self, footer: Footer) -> None:
        """Publish what can be made again.

        The old version's tables stay: a reader may hold its footer, and a slower run may be about to publish it again.
        """
        self._finish(footer)
        self._blobs.put(self._path, self._file(layout.DATA))

    def set_aside(self, footer: Footer) -> None:
        """Keep the draft among the superseded versions, and leave the partition as it is."""
        self._finish(footer)
        self._blobs.put(self._table_path(footer.fingerprint, layout.DATA), self._file(layout.DATA))

    def discard(self) -> None:
        for writer in self._writers.values():
            with suppress(OSError):
                writer.close()

    def _finish(self, footer: Footer) -> None:
        metadata = footer.encode()
        for table, writer in self._writers.items():
            writer.close(metadata if table == layout.DATA else None)
        sinks = [
            frame.sink_parquet(
                self._file(table), compression_level=1, metadata=metadata if table == layout.DATA else None, lazy=True
            )
            for table, frame in self._frames.items()
        ]
        if sinks:
            pl.collect_all(sinks)
        for table in {*self._writers, *self._frames} - {layout.DATA}:
            self._blobs.put(self._table_path(footer.fingerprint, table), self._file(table))
        self._writers, self._frames = {}, {}

    def _current(self) -> tuple[str | None, str | None]:
        blob = self._blobs.open(self._path)
        if blob is None:
            return None, None
        with closing(blob.file):
            return Partition(blob.file, f"{self._blobs.location}/{self._path}").footer.fingerprint, blob.tag

    def _file(self, table: str) -> Path:
        return self._folder / f"{table}.part"

    def _table_path(self, fingerprint: str, table: str) -> str:
        return layout.table_path(self._key, self._day, fingerprint, table)
