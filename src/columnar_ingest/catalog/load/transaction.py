"""A transaction on the Arrow connection, which another thread can stop."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from operator import methodcaller
from typing import Any, TypeVar

import adbc_driver_manager as adbc
import polars as pl
import pyarrow as pa
from adbc_driver_manager.dbapi import Connection, Cursor

from columnar_ingest.catalog.connections import ArrowSession
from columnar_ingest.catalog.database import Database, SilentError, explained
from columnar_ingest.catalog.watch import NoAnswerError
from columnar_ingest.errors import CatalogError

T = TypeVar("T")

# Converting to Arrow copies the text, so only so much is converted at once.
_ROWS_A_COPY = 50_000
# Small enough for the socket's buffer, so that the server stores one batch while the next is encoded.
_ROWS_A_BATCH = 1_000


class Transaction:
    """Statements are built from names of ours and numbers; outside text goes only through `values` and `copy`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._session: ArrowSession | None = None
        self._mutex = threading.Lock()
        self._stopped = False

    @contextmanager
    def begun(self, mode: str) -> Iterator[None]:
        """Whatever the block has not committed is rolled back."""
        with self._database.session() as session:
            self._session = session
            try:
                self.execute(f"BEGIN {mode}")
                session.pid = self.read("SELECT pg_backend_pid()").item()
                yield
            except BaseException:
                self._let_go()
                if not session.lost:  # closing would roll back too, but only after the lock had been freed
                    with suppress(adbc.Error, NoAnswerError):
                        session.call(partial(_roll_back, session.connection), lambda: self._stopped)
                raise
            finally:
                self._let_go()

    def stop(self) -> None:
        """Cancel the statement that is running, and refuse any later one. It does not block."""
        with self._mutex:
            self._stopped = True
            if self._session:
                self._session.cancel()

    def execute(self, sql: str, *values: Any) -> None:
        try:
            self._call(lambda cursor: cursor.executemany(sql, [values]) if values else cursor.executescript(sql))
        except SilentError as error:
            if sql != "COMMIT":
                raise
            raise SilentError(f"{error} The load was committed whole or not at all; the next run settles it.") from None

    def read(self, sql: str) -> pl.DataFrame:
        def fetch(cursor: Cursor) -> pa.Table:
            cursor.execute(sql)
            return cursor.fetch_arrow_table()

        return pl.DataFrame(self._call(fetch))

    def copy(self, rows: pl.DataFrame, table: str, schema: str = "catalog") -> None:
        """Stream `rows` by binary COPY. Their types must be exactly the columns'."""
        if rows.height:
            for part in rows.iter_slices(_ROWS_A_COPY):
                batches = part.to_arrow().to_reader(max_chunksize=_ROWS_A_BATCH)
                self._call(methodcaller("adbc_ingest", table, batches, mode="append", db_schema_name=schema))

    def _let_go(self) -> None:
        with self._mutex:
            self._session = None

    def _call(self, work: Callable[[Cursor], T]) -> T:
        session = self._session
        assert session
        stopped = CatalogError("Stopped and rolled back: the job ended, the worker was stopped or the lock was lost.")

        def with_cursor() -> T:
            if self._stopped:
                raise stopped
            try:
                with session.connection.cursor() as cursor:
                    return work(cursor)
            except (adbc.Error, OSError):
                if self._stopped:
                    raise stopped from None
                raise

        with explained():
            return session.call(with_cursor, lambda: self._stopped)


def _roll_back(connection: Connection) -> None:
    with connection.cursor() as cursor:
        cursor.executescript("ROLLBACK")
