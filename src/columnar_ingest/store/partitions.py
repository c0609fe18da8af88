"""A store's partitions: reading one version of a file, writing the next, and finding them."""

import errno
import io
import os
import threading
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from copy import copy
from datetime import date
from functools import cached_property
from itertools import accumulate, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from columnar_ingest.errors import (
    ConfigurationError,
    ConflictError,
    DamagedError,
    MissingPartitionError,
    StoreError,
    nearest,
)
from columnar_ingest.store import layout
from columnar_ingest.store.blobs import STORE_SETTING, Blobs, DiskBlobs, Listing, Location
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.scan import afresh, as_parquet, scan_bucket, scan_folder

if TYPE_CHECKING:
    from columnar_ingest.store.s3 import S3Blobs

# A reader holds one row group at a time, so this decides the memory of every later stage.
ROW_GROUP_BYTES = 8 * 2**20
_ROW_OVERHEAD = 500
_ARROW_SCHEMA = "ARROW:schema"
_SIZED = (bytes, str)

Compression = Literal["zstd", "snappy"]

_WRITE_FAILURES = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG}


class _SharedFile(io.RawIOBase):
    """One thread's position in a file that others read too. Arrow seeks and reads in two steps."""

    def __init__(self, file: BinaryIO, lock: threading.Lock) -> None:
        self._file, self._lock, self._position = file, lock, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with self._lock:
            self._file.seek(self._position)
            self._position = self._file.seek(offset, whence)
        return self._position

    def read(self, size: int = -1) -> bytes:
        with self._lock:
            self._file.seek(self._position)
            found = self._file.read(size)
        self._position += len(found)
        return found


class Partition:
    """The footer and the rows belong together, even if the partition is replaced while this is open."""

    def __init__(self, file: BinaryIO, where: str) -> None:
        self._file, self._where = file, where
        self._reading = threading.Lock()
        with as_parquet(self._where):
            self._parquet = pq.ParquetFile(file)

    @cached_property
    def footer(self) -> Footer:
        metadata = self._parquet.metadata
        try:
            return Footer.decode(metadata.metadata, rows=metadata.num_rows, where=self._where)
        except StoreError as error:
            raise DamagedError(str(error)) from None

    @property
    def schema(self) -> pl.Schema:
        return pl.DataFrame(self._parquet.schema_arrow.empty_table()).schema

    @property
    def schema_text(self) -> str:
        """The schema as the file's writer noted it beside Parquet's own, if it did."""
        text: bytes = (self._parquet.metadata.metadata or {}).get(_ARROW_SCHEMA.encode(), b"")
        return text.decode()

    def first_rows(self) -> list[int]:
        """The number of the first row of each row group."""
        metadata = self._parquet.metadata
        return [*accumulate((metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)), initial=0)][:-1]

    def row_group(self, number: int, columns: Sequence[str] | None = None) -> pa.Table:
        """Several threads may call this at once."""
        with as_parquet(self._where):
            own = _SharedFile(self._file, self._reading)
            reader = pq.ParquetFile(own, metadata=self._parquet.metadata, pre_buffer=False)
            return reader.read_row_group(number, columns=columns, use_threads=False)

    def value(self, row: int, column: str) -> Any:
        """One cell, for which only its row group is read."""
        starts = self.first_rows()
        group = bisect_right(starts, row) - 1
        return self.row_group(group, [column])[column][row - starts[group]].as_py()

    def row_groups(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        return (self.row_group(number, columns) for number in range(self._parquet.num_row_groups))

    def rows(self, columns: Sequence[str] | None = None) -> Iterator[dict[str, Any]]:
        """Every row, holding one row group at a time."""
        for group in self.row_groups(columns):
            yield from group.to_pylist()

    def read(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        with as_parquet(self._where):
            return pl.DataFrame(self._parquet.read(columns=columns))

    def head(self, rows: int = 5) -> pl.DataFrame:
        """The first rows, with binary columns left empty, since one body can be very large."""
        schema = self.schema
        small = [name for name, dtype in schema.items() if dtype != pl.Binary]
        first = [pl.DataFrame(group.slice(0, rows)) for group in islice(self.row_groups(small), 1)]
        return pl.concat([schema.to_frame(), *first], how="diagonal")

    def scan(self) -> pl.LazyFrame:
        """A lazy frame over this version's compressed bytes, which it holds in memory."""
        self._file.seek(0)
        return pl.scan_parquet(self._file.read())


class RowWriter:
    """Not thread-safe. A row that is larger than the bound gets a row group of its own."""

    def __init__(self, file: Path, schema: pa.Schema, compression: Compression = "zstd") -> None:
        self.file = file
        self.schema = schema
        self.rows = 0
        self._waiting: list[Mapping[str, Any]] = []
        self._bytes = 0
        small = [field.name for field in schema if field.type not in (pa.binary(), pa.large_binary())]
        self._writer = pq.ParquetWriter(
            file,
            schema,
            compression=compression,
            compression_level=1 if compression == "zstd" else None,
            # Snappy is for a huge value, which version 1 would copy once more.
            data_page_version="2.0" if compression == "snappy" else "1.0",
            use_dictionary=small,
            write_statistics=small,
            store_schema=False,
        )

    def append(self, row: Mapping[str, Any]) -> None:
        size = _ROW_OVERHEAD + sum([len(value) for value in row.values() if isinstance(value, _SIZED)])
        if self._bytes + size > ROW_GROUP_BYTES:
            self._flush()
        self._waiting.append(row)
        self._bytes += size
        self.rows += 1

    def close(self, metadata: Mapping[str, str] | None = None) -> None:
        self._flush()
        if metadata:
            self._writer.add_key_value_metadata(metadata)
        self._writer.close()

    def _flush(self) -> None:
        waiting, self._waiting, self._bytes = self._waiting, [], 0
        if waiting:
            columns = [_column([row.get(field.name) for row in waiting], field.type) for field in self.schema]
            self._writer.write_table(pa.Table.from_arrays(columns, schema=self.schema))


def _column(values: list[Any], type: pa.DataType) -> pa.Array:
    if len(values) == 1 and isinstance(body := values[0], bytes) and type == pa.binary():  # may be huge: not copied
        offsets = pa.array([0, len(body)], pa.int32()).buffers()[1]
        return pa.Array.from_buffers(type, 1, [None, offsets, pa.py_buffer(body)])
    return pa.array(values, type)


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
                self._file(table),
                compression_level=1,
                statistics=table == layout.DATA,
                metadata=metadata if table == layout.DATA else None,
                lazy=True,
            )
            for table, frame in self._frames.items()
        ]
        if sinks:
            pl.collect_all(sinks)
        tables = {*self._writers, *self._frames} - {layout.DATA}
        paths = [self._table_path(footer.fingerprint, table) for table in tables]
        with ThreadPoolExecutor() as pool:  # each mostly waits, for the disk or for S3
            list(pool.map(self._blobs.put, paths, map(self._file, tables)))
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


class Partitions:
    def __init__(self, location: Location | None = None) -> None:
        self.blobs = _open_blobs(location)
        self.location = self.blobs.location
        self._listed: dict[str, Listing] | None = None

    def listed_once(self) -> "Partitions":
        """The same store for one question: no folder is listed twice, so a day that is added meanwhile is not seen."""
        once = copy(self)
        once._listed = {}
        return once

    def listing(self, folder: str = "") -> Listing:
        """The days of every asset below `folder`, oldest first."""
        if self._listed is None:
            return self.blobs.days(folder)
        above = next((one for one in self._listed if _is_in(folder, one)), folder)
        if above not in self._listed:
            self._listed[above] = self.blobs.days(above)
        return {key: list(days) for key, days in self._listed[above].items() if _is_in(key, folder)}

    def days(self, key: str) -> list[date]:
        return self.listing(layout.asset_folder(key)).get(key, [])

    def footer(self, key: str, day: date) -> Footer | None:
        with self.open_path(layout.data_path(key, day)) as partition:
            return partition.footer if partition else None

    def readable_footers(self, places: Sequence[tuple[str, date]]) -> dict[tuple[str, date], Footer | None]:
        """Of each key and day, or None if it is missing or damaged. Many at a time: on S3 each is a round trip."""

        def read(place: tuple[str, date]) -> Footer | None:
            with suppress(DamagedError):
                return self.footer(*place)
            return None

        with ThreadPoolExecutor(8) as pool:
            return dict(zip(places, pool.map(read, places), strict=True))

    @contextmanager
    def open(self, key: str, day: date) -> Iterator[Partition]:
        """The partition as it is now. Raises `MissingPartitionError`."""
        with self.open_path(layout.data_path(key, day)) as partition:
            if partition is None:
                raise self.missing(key, day)
            yield partition

    @contextmanager
    def open_table(self, key: str, day: date, footer: Footer, table: str) -> Iterator[Partition]:
        """A side table of the version that `footer` describes."""
        with self.open_path(layout.table_path(key, day, footer.fingerprint, table)) as partition:
            if partition is None:
                raise MissingPartitionError(f"{key} has no {table} table for {day} in {self.location}.")
            yield partition

    def table(self, key: str, day: date, footer: Footer, table: str) -> pl.DataFrame:
        with self.open_table(key, day, footer, table) as partition:
            return partition.read()

    @contextmanager
    def open_path(self, path: str) -> Iterator[Partition | None]:
        with ExitStack() as files:

            def opened() -> Partition | None:
                blob = self.blobs.open(path)
                return Partition(files.enter_context(closing(blob.file)), self.uri(path)) if blob else None

            yield afresh(opened)

    def schemas(self, paths: Sequence[str]) -> list[pl.Schema]:
        """Of each file. Raises `MissingPartitionError`."""
        known: dict[str, pl.Schema] = {}

        def read(path: str) -> pl.Schema:
            with self.open_path(path) as file:
                if file is None:
                    raise MissingPartitionError(f"{self.uri(path)} is missing. Rebuild the day with --from-raw.")
                schema = file.schema
                if file.schema_text:
                    known[file.schema_text] = schema
                return schema

        def recognise(path: str) -> pl.Schema:
            # Looking at the text alone takes a tenth of the time. What is wrong with a file is told by `read`.
            with suppress(OSError, KeyError, pl.exceptions.PolarsError):
                return known[pl.read_parquet_metadata(self.uri(path))[_ARROW_SCHEMA]]
            return read(path)

        if isinstance(self.blobs, DiskBlobs):
            return list(map(recognise, paths))
        with ThreadPoolExecutor(8) as pool:  # each is a round trip
            return list(pool.map(read, paths))

    def scan(self, files: Mapping[str, date], schema: pl.Schema) -> pl.LazyFrame:
        """Files of one schema, with the `day` of each. A filter on it skips whole files."""
        if isinstance(self.blobs, DiskBlobs):
            return scan_folder(self.location, files, schema)
        return scan_bucket(self.blobs, files, schema)

    @contextmanager
    def draft(self, key: str, day: date) -> Iterator[Draft]:
        """Start a new version of a partition. Whatever is not committed inside the block is dropped."""
        with self._scratch(f"{key} for {day}") as folder:
            draft = Draft(self.blobs, key, day, folder)
            try:
                yield draft
            finally:
                draft.discard()

    def put_table(self, path: str, table: pl.DataFrame) -> None:
        """Write, in one step, a table that is made after its partition was committed."""
        self.put_tables({path: table})

    def put_tables(self, tables: Mapping[str, pl.DataFrame]) -> None:
        """`put_table` for several, in order."""
        with self._scratch(", ".join(tables)) as folder:
            for path, table in tables.items():
                table.write_parquet(folder / "table.part", compression_level=1)
                self.blobs.put(path, folder / "table.part")

    @contextmanager
    def _scratch(self, what: str) -> Iterator[Path]:
        try:
            with self.blobs.scratch() as folder:
                yield folder
        except (OSError, pl.exceptions.ComputeError) as error:
            # Polars and pyarrow do not always keep the error's number.
            if not any(os.strerror(number) in str(error) for number in _WRITE_FAILURES):
                raise
            raise StoreError(f"Cannot write {what} to {self.location}: {error}") from error

    def uri(self, path: str) -> str:
        return f"{self.location}/{path}"

    def missing(self, key: str, day: date | None = None) -> MissingPartitionError:
        """The error for an asset or day that is not there, saying what is."""
        if days := self.days(key):
            return MissingPartitionError(
                f"{key} has no partition for {day} in {self.location}. Its days run from {days[0]} to {days[-1]}."
            )
        keys = self.listing()
        hint = nearest(key, keys) if keys else "The store is empty."
        return MissingPartitionError(f"There is no {key} in {self.location}. {hint}")


def _is_in(path: str, folder: str) -> bool:
    return not folder or f"{path}/".startswith(f"{folder}/")


def _open_blobs(location: Location | None) -> "DiskBlobs | S3Blobs":
    """The folder or bucket at `location`; by default, that of the setting, or else `./data`."""
    text = os.fspath(location or os.environ.get(STORE_SETTING) or "data")
    if text.startswith("s3://"):
        from columnar_ingest.store.s3 import S3Blobs

        return S3Blobs(text)
    if "://" in text:
        scheme = text.partition("://")[0]
        raise ConfigurationError(f"A store is a folder or s3://bucket/prefix; {scheme}:// is not supported.")
    return DiskBlobs(Path(text))
