"""A transaction on the Arrow connection, which another thread can stop."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from functools import partial
from operator import methodcaller
from typing import Any, TypeVar

import adbc_driver_manager as adbc
import polars as pl
import pyarrow as pa
from adbc_driver_manager.dbapi import Connection, Cursor

from columnar_ingest.catalog.connections import ArrowSession
from columnar_ingest.catalog.database import WRITER_LOCK, Database, SilentError, explained
from columnar_ingest.catalog.watch import NoAnswerError
from columnar_ingest.errors import CatalogError

T = TypeVar("T")

# Converting to Arrow copies the text, so only so much is converted at once.
_ROWS_A_COPY = 50_000
# Small enough for the socket's buffer, so that the server stores one batch while the next is encoded.
_ROWS_A_BATCH = 1_000
_FEW = 1_000
_IDLE = "idle_in_transaction_session_timeout"
_SETTINGS = {
    # Without these, a killed or vanished client keeps the writer's lock until its statement ends, or for hours.
    "client_connection_check_interval": "1s",
    "tcp_keepalives_idle": "20",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "4",
    # The holder's own limits govern the load, not the role's defaults.
    "statement_timeout": "0",
    "lock_timeout": "0",
    # Staging has no statistics, and the planner's guess would scan every merchant's rows to update a few.
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "jit": "off",
    "client_min_messages": "warning",
}


class Transaction:
    """Statements are built from names of ours and numbers; outside text goes only through `literal` and `copy`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._session: ArrowSession | None = None
        self._mutex = threading.Lock()
        self._stopped = False
        self._unsent: list[str] = []

    @contextmanager
    def begun(self, mode: str, **settings: str) -> Iterator[None]:
        """Whatever the block has not committed is rolled back."""
        # Even a reader, cut off or frozen, would block a migration, and every load behind that.
        settings.setdefault(_IDLE, f"{self._database.idle_timeout.total_seconds()}s")
        with self._database.session() as session:
            self._session = session
            try:
                self._unsent = [f"BEGIN {mode}", *(f"SET LOCAL {name} = '{value}'" for name, value in settings.items())]
                [session.pid] = self.row("SELECT pg_backend_pid()")
                yield
            except BaseException:
                self._let_go()
                if not session.lost:  # closing would roll back too, but only after the lock had been freed
                    with suppress(adbc.Error, NoAnswerError):
                        session.call(partial(_roll_back, session.connection), lambda: self._stopped)
                raise
            finally:
                self._let_go()

    @contextmanager
    def writing(self, idle_timeout: timedelta) -> Iterator[ExitStack]:
        """As the only writer of products, from the first statement on.

        The block is committed, and yields a place for the timeline's steps.
        """
        settings = {**_SETTINGS, _IDLE: f"{idle_timeout.total_seconds()}s"}
        # The steps end after the transaction does, so the timeline never calls done what was rolled back.
        with ExitStack() as steps, self.begun("ISOLATION LEVEL READ COMMITTED", **settings):
            self._become_writer()
            yield steps
            unsent, self._unsent = self._unsent, []
            try:
                self.script(*unsent, "COMMIT")
            except SilentError as error:
                raise SilentError(
                    f"{error} The load was committed whole or not at all; the next run settles it."
                ) from None

    def stop(self) -> None:
        """Cancel the statement that is running, and refuse any later one. It does not block."""
        with self._mutex:
            self._stopped = True
            if self._session:
                self._session.cancel()

    def execute(self, sql: str) -> None:
        self._call(partial(_run, sql=sql))

    def script(self, *statements: str) -> None:
        """In one round trip."""
        if statements:
            self.execute(";\n".join(statements))

    def defer(self, sql: str) -> None:
        """For a quick statement. It is sent ahead of the next call, which saves a wait for the connection's thread."""
        self._unsent.append(sql)

    def read(self, sql: str) -> pl.DataFrame:
        return pl.DataFrame(self._table(sql, streamed=True).to_reader())

    def rows(self, sql: str, schema: Mapping[str, pl.DataType], count: int) -> pl.DataFrame:
        """A few rows come sooner if they are not streamed."""
        return pl.DataFrame(self._table(sql, streamed=count > _FEW).to_reader())

    def row(self, sql: str, *numbers: int) -> Sequence[Any]:
        """The values of the only row, if there is one."""
        return [cell.as_py() for column in self._table(sql % numbers, streamed=False) for cell in column]

    def copy(self, rows: pl.DataFrame, table: str, schema: str = "catalog") -> None:
        """Stream `rows` by binary COPY. Their types must be exactly the columns'."""
        if rows.height:
            for part in rows.iter_slices(_ROWS_A_COPY):
                batches = part.to_arrow().to_reader(max_chunksize=_ROWS_A_BATCH)
                self._call(methodcaller("adbc_ingest", table, batches, mode="append", db_schema_name=schema))

    def _become_writer(self) -> None:
        self.defer(f"SELECT pg_advisory_xact_lock({WRITER_LOCK})")

    def _table(self, sql: str, *, streamed: bool) -> pa.Table:
        def fetch(cursor: Cursor) -> pa.Table:
            cursor.adbc_statement.set_options(**{"adbc.postgresql.use_copy": str(streamed).lower()})
            cursor.execute(sql)
            return cursor.fetch_arrow_table()

        return self._call(fetch)

    def _let_go(self) -> None:
        with self._mutex:
            self._session = None

    def _call(self, work: Callable[[Cursor], T]) -> T:
        session, unsent, self._unsent = self._session, self._unsent, []
        assert session
        stopped = CatalogError("Stopped and rolled back: the job ended, the worker was stopped or the lock was lost.")

        def with_cursor() -> T:
            if self._stopped:
                raise stopped
            try:
                with session.connection.cursor() as cursor:
                    if unsent:
                        _run(cursor, ";\n".join(unsent))
                    return work(cursor)
            except (adbc.Error, OSError):
                if self._stopped:
                    raise stopped from None
                raise

        with explained():
            return session.call(with_cursor, lambda: self._stopped)


def literal(text: str) -> str:
    """As SQL, in hexadecimal digits, which no setting of the server can read otherwise."""
    return f"convert_from(decode('{text.encode().hex()}', 'hex'), 'UTF8')"


def _roll_back(connection: Connection) -> None:
    with connection.cursor() as cursor:
        _run(cursor, "ROLLBACK")


def _run(cursor: Cursor, sql: str) -> None:
    """On a cloned connection, `executescript` would try to commit first."""
    cursor.adbc_statement.set_sql_query(sql)
    cursor.adbc_statement.execute_update()
