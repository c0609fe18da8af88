"""What a load can do before it has the lock, which all flows wait for.

It reads with no transaction, after it has read the flow's state. What it finds holds if that state is settled, and is
still the same under the lock.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import polars as pl

from columnar_ingest.catalog.database import Database
from columnar_ingest.catalog.load.stored import Hashes, StoredFlow, SyncState, UnmappedError
from columnar_ingest.catalog.tasks import in_thread
from columnar_ingest.errors import CatalogError

T = TypeVar("T")

# From so many on, the stored hashes are read while the feed is mapped. A smaller flow is judged once it is mapped.
LEAST_PRODUCTS = 10_000

# A long read leaves the other connection for single rows to the timelines.
_ONE_AT_A_TIME = threading.Lock()


class Ahead(NamedTuple):
    state: SyncState
    hashes: Hashes | None = None


class Statements(NamedTuple):
    """A `Reader` whose statements each stand alone."""

    database: Database

    def row(self, sql: str, *numbers: int) -> Sequence[Any]:
        return [value for row in self.database.query(sql, numbers) for value in row.values()]

    def rows(self, sql: str, schema: Mapping[str, pl.DataType], count: int) -> pl.DataFrame:
        rows = self.database.query(sql)
        return pl.DataFrame([pl.Series(name, [row[name] for row in rows], dtype) for name, dtype in schema.items()])


async def read_hashes(stored: StoredFlow) -> Hashes | None:
    """None if the load has to read them itself."""
    if not _ONE_AT_A_TIME.acquire(blocking=False):
        return None
    try:
        return await if_possible(stored.hashes)
    finally:
        _ONE_AT_A_TIME.release()


async def if_possible(work: Callable[[], T]) -> T | None:
    """Do `work` in a thread. What stands in its way is for the load to find, and report."""
    try:
        return await in_thread(work)
    except (CatalogError, UnmappedError):
        return None
