"""The partitions of one store: finding, opening and drafting them."""

import errno
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import date
from pathlib import Path

import polars as pl

from columnar_ingest.errors import MissingPartitionError, StoreError, nearest
from columnar_ingest.store import layout
from columnar_ingest.store.blobs import Location, open_blobs
from columnar_ingest.store.draft import Draft
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partition import Partition

_WRITE_FAILURES = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG}


class Partitions:
    def __init__(self, location: Location | None = None) -> None:
        self.blobs = open_blobs(location)
        self.location = self.blobs.location

    def listing(self, folder: str = "") -> dict[str, list[date]]:
        """The days of every asset below `folder`, oldest first."""
        days: dict[str, list[date]] = {}
        for key, day in filter(None, map(layout.partition_at, self.blobs.list(folder))):
            days.setdefault(key, []).append(day)
        return days

    def days(self, key: str) -> list[date]:
        return self.listing(layout.asset_folder(key)).get(key, [])

    def footer(self, key: str, day: date) -> Footer | None:
        with self.open_path(layout.data_path(key, day)) as partition:
            return partition.footer if partition else None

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
        blob = self.blobs.open(path)
        if blob is None:
            yield None
            return
        with closing(blob.file):
            yield Partition(blob.file, self.uri(path))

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
        with self._scratch(path) as folder:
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
