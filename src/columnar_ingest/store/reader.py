"""`Store`: what analysts read."""

import polars as pl

from columnar_ingest.store.blobs import Location
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.store.scan import scan_data
from columnar_ingest.store.selection import Days, Keys, select


class Store:
    """A folder or `s3://bucket/prefix`; by default that of `COLUMNAR_INGEST_STORE`, or else `./data`."""

    def __init__(self, location: Location | None = None) -> None:
        self._partitions = Partitions(location)

    @property
    def location(self) -> str:
        return self._partitions.location

    def scan(self, key: Keys, day: Days = None) -> pl.LazyFrame:
        """An asset's rows, with their `day`."""
        return scan_data(self._partitions, select(self._partitions, key, day))
