"""Running a client as a flow does."""

import threading

import polars as pl

from columnar_ingest.catalog.flow import extract
from columnar_ingest.catalog.registry import parse_config
from columnar_ingest.store.partitions import Partitions
from tests.catalog.feeds import mapped_snapshot

KEY = "catalog/flow-1/raw"


def extracted(store, client, url, *, cancel=None, settings=None, **options):
    quick = {} if client == "inventory" else {"attempts": 2, "backoff": 0}
    config = parse_config({"client": client, "url": str(url), "options": quick | options, **(settings or {})})
    return extract(config, Partitions(store), KEY, cancel=cancel or threading.Event()).land(), config


def synced(store, client, url, **options):
    return mapped_snapshot(*extracted(store, client, url, **options))


def stored_text(store):
    """Every value and footer in the store."""
    files = list(store.rglob("*.parquet"))
    assert files
    return "".join(repr((pl.read_parquet(file).rows(), pl.read_parquet_metadata(file))) for file in files)
