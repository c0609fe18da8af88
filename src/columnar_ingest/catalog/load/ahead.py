"""What a load can do before it has the lock, which all flows wait for.

What is read then holds while the flow's `settled` is the same, since every write replaces it.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from columnar_ingest.catalog.database import Database
from columnar_ingest.catalog.load.tables import FlowTables, Hashes, UnmappedError
from columnar_ingest.catalog.load.transaction import Transaction
from columnar_ingest.catalog.tasks import in_thread
from columnar_ingest.errors import CatalogError

T = TypeVar("T")

# From so many on, the stored hashes are read while the feed is mapped. A smaller flow is judged once it is mapped.
LEAST_PRODUCTS = 10_000
SNAPSHOT = "ISOLATION LEVEL REPEATABLE READ READ ONLY"

# The server's connections are scarce.
_ONE_AT_A_TIME = threading.Lock()


class Ahead(NamedTuple):
    settled: str
    hashes: Hashes


async def read_ahead(database: Database, data_flow_id: int) -> Ahead | None:
    """None if the load has to read the hashes itself."""
    tx = Transaction(database)

    def read() -> Ahead | None:
        with tx.begun(SNAPSHOT):
            settled = tx.read(f"SELECT max(settled::text) FROM catalog.data_flow WHERE id = {data_flow_id:d}").item()
            hashes = FlowTables(tx, data_flow_id).hashes()
            tx.execute("COMMIT")
        return Ahead(settled, hashes) if settled else None

    return await if_possible(read, tx.stop)


async def if_possible(work: Callable[[], T], stop: Callable[[], None]) -> T | None:
    """Do `work`, which takes a connection, in a thread. What stands in its way is for the load to find, and report."""
    if not _ONE_AT_A_TIME.acquire(blocking=False):
        return None
    try:
        return await in_thread(work, stop)
    except (CatalogError, UnmappedError):
        return None
    finally:
        _ONE_AT_A_TIME.release()
