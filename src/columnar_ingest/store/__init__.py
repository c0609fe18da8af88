"""Parquet by day, on disk or S3. `Store` is for reading; the library writes through `Partitions`."""

from columnar_ingest.store.reader import Store

__all__ = ["Store"]
