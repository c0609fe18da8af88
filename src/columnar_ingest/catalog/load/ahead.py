"""Reading a large flow's stored hashes while its feed is mapped. Under the lock, that is half of a resync's load."""

import threading
from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from columnar_ingest.catalog.database import Database, TransientError
from columnar_ingest.catalog.load.tables import FlowTables
from columnar_ingest.catalog.load.transaction import Transaction
from columnar_ingest.catalog.tasks import in_thread

# Fewer are read under the lock faster than another connection is opened.
LEAST_PRODUCTS = 10_000

# The server's connections are scarce.
_ONE_AT_A_TIME = threading.Lock()


class Ahead(NamedTuple):
    """The hashes of each table. They hold while the flow's `settled` is this one, since every write replaces it."""

    settled: str
    hashes: Mapping[str, pl.DataFrame]


async def read_ahead(database: Database, data_flow_id: int) -> Ahead | None:
    """None if the load has to read them itself."""
    tx = Transaction(database)

    def read() -> Ahead | None:
        with tx.begun("ISOLATION LEVEL REPEATABLE READ READ ONLY"):
            settled = tx.read(f"SELECT max(settled::text) FROM catalog.data_flow WHERE id = {data_flow_id:d}").item()
            hashes = {table: FlowTables(tx, data_flow_id).hashes(table) for table in ("sku", "product")}
            tx.execute("COMMIT")
        return Ahead(settled, hashes) if settled else None

    if not _ONE_AT_A_TIME.acquire(blocking=False):
        return None
    try:
        return await in_thread(read, tx.stop)
    except TransientError:
        return None
    finally:
        _ONE_AT_A_TIME.release()
