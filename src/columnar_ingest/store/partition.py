"""One open version of a stored file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate, islice
from typing import Any, BinaryIO

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from columnar_ingest.errors import StoreError
from columnar_ingest.store.footer import Footer

_CURE = "A later tier is mended by --from-raw. Raw must be restored, or moved away and fetched again on its day."


class Partition:
    """The footer and the rows belong together, even if the partition is replaced while this is open."""

    def __init__(self, file: BinaryIO, where: str) -> None:
        self._file, self._where = file, where
        self._source = pa.PythonFile(file, mode="r")  # it seeks and reads under one lock
        with self._explained():
            self._parquet = pq.ParquetFile(self._source)

    @cached_property
    def footer(self) -> Footer:
        metadata = self._parquet.metadata
        return Footer.decode(metadata.metadata, rows=metadata.num_rows, where=self._where)

    @property
    def schema(self) -> pl.Schema:
        return pl.DataFrame(self._parquet.schema_arrow.empty_table()).schema

    def first_rows(self) -> list[int]:
        """The number of the first row of each row group."""
        metadata = self._parquet.metadata
        return [*accumulate((metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)), initial=0)][:-1]

    def row_group(self, number: int, columns: Sequence[str] | None = None) -> pa.Table:
        """Several threads may call this at once."""
        with self._explained():
            reader = pq.ParquetFile(self._source, metadata=self._parquet.metadata, pre_buffer=False)
            return reader.read_row_group(number, columns=columns, use_threads=False)

    def row_groups(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        return (self.row_group(number, columns) for number in range(self._parquet.num_row_groups))

    def rows(self, columns: Sequence[str] | None = None) -> Iterator[dict[str, Any]]:
        """Every row, holding one row group at a time."""
        for group in self.row_groups(columns):
            yield from group.to_pylist()

    def read(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        with self._explained():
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

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowInvalid, OSError) as error:
            raise StoreError(f"{self._where} cannot be read as Parquet: {str(error).rstrip('.')}. {_CURE}") from error
