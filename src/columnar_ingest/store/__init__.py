"""Parquet by day, on disk or S3. The library reads and writes it through `partitions.Partitions`."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    """`Store` was released under this path too."""
    if name != "Store":
        raise AttributeError(name)
    return import_module("columnar_ingest").Store
