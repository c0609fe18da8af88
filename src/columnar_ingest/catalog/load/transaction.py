"""A transaction on the Arrow connection, which another thread can stop."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import adbc_driver_manager as adbc
import polars as pl
from adbc_driver_manager.dbapi import Connection, Cursor

from columnar_ingest.catalog.database import Database
from columnar_ingest.errors import CatalogError

# Converting to Arrow copies the text, so only so much is converted at once.
_ROWS_A_COPY = 50_000
# Small enough for the socket's buffer, so that the server stores one batch while the next is encoded.
_ROWS_A_BATCH = 1_000


class Transaction:
    """Statements are built from names of ours and numbers; outside text goes only through `values` and `copy`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._connection: Connection | None = None
        self._mutex = threading.Lock()
        self._stopped = False

    @contextmanager
    def begun(self, mode: str) -> Iterator[None]:
        """Whatever the block has not committed is rolled back."""
        with self._database.arrow() as connection:
            self._connection = connection
            try:
                self.execute(f"BEGIN {mode}")
                yield
            except BaseException:
                # Closing would roll back too, but only after the lock had been freed.
                with self._mutex, suppress(adbc.Error), connection.cursor() as cursor:
                    cursor.executescript("ROLLBACK")
                raise
            finally:
                with self._mutex:
                    self._connection = None

    def stop(self) -> None:
        """Cancel the statement that is running, and refuse any later one."""
        with self._mutex, suppress(adbc.Error):
            self._stopped = True
            if self._connection:
                self._connection.adbc_cancel()

    def execute(self, sql: str, *values: Any) -> None:
        with self._cursor() as cursor:
            if values:
                cursor.executemany(sql, [values])
            else:
                cursor.executescript(sql)

    def read(self, sql: str) -> pl.DataFrame:
        with self._cursor() as cursor:
            cursor.execute(sql)
            return pl.DataFrame(cursor.fetch_arrow_table())

    def copy(self, rows: pl.DataFrame, table: str, schema: str = "catalog") -> None:
        """Stream `rows` by binary COPY. Their types must be exactly the columns'."""
        if rows.height:
            for part in rows.iter_slices(_ROWS_A_COPY):
                with self._cursor() as cursor:
                    batches = part.to_arrow().to_reader(max_chunksize=_ROWS_A_BATCH)
                    cursor.adbc_ingest(table, batches, mode="append", db_schema_name=schema)

    @contextmanager
    def _cursor(self) -> Iterator[Cursor]:
        assert self._connection
        stopped = CatalogError("Stopped and rolled back: the job ended, the worker was stopped or the lock was lost.")
        if self._stopped:
            raise stopped
        try:
            with self._connection.cursor() as cursor:
                yield cursor
        except (adbc.Error, OSError):
            if self._stopped:
                raise stopped from None
            raise
