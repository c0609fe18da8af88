"""Connecting to PostgreSQL: psycopg for single rows, ADBC for Arrow batches."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic, LiteralString, Self, TypeVar

import adbc_driver_manager as adbc
import adbc_driver_postgresql.dbapi  # type: ignore[import-untyped]
import psycopg
from adbc_driver_manager.dbapi import Connection as ArrowConnection
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.rows import DictRow, dict_row

from columnar_ingest.catalog.settings import variable
from columnar_ingest.errors import CatalogError, ConfigurationError
from columnar_ingest.http.transport import Closable

C = TypeVar("C", bound=Closable)

REVISION = "0001"
# Whoever holds this advisory lock is the only writer of products. It spells "catalog" in ASCII.
WRITER_LOCK = 0x636174616C6F67

_ROW_CONNECTIONS = 2
_DEFAULTS = {
    "application_name": "columnar-ingest",
    "client_encoding": "UTF8",
    "connect_timeout": "10",
    # A server that has vanished must not keep a thread waiting for hours.
    "keepalives_idle": "20",
    "keepalives_interval": "5",
    "keepalives_count": "4",
}
# Connection lost, server shutting down, too many connections, deadlock, and idle for too long in a transaction.
_TRANSIENT_STATES = ("08", "57P", "53300", "40", "25P03")

LINGER = 1.0


class TransientError(CatalogError):
    """Our own servers let the run down, so trying again soon may work."""


class UnreachableError(TransientError):
    """PostgreSQL or Redis does not answer."""


class Pool(Generic[C]):
    """Connecting costs about as much as a small load, but the server's connections are scarce: none idles for long."""

    def __init__(self, connect: Callable[[], C]) -> None:
        self._connect = connect
        self._idle: list[tuple[float, C]] = []
        self._mutex = threading.Lock()
        self._timer: threading.Timer | None = None

    @contextmanager
    def lend(self) -> Iterator[C]:
        """A connection. After an error it is closed, which also rolls back whatever it had begun."""
        with self._mutex:
            connection = self._idle.pop()[1] if self._idle else None
        if connection is None:
            connection = self._connect()
        try:
            yield connection
        except BaseException:
            connection.close()
            raise
        with self._mutex:
            self._idle.append((time.monotonic(), connection))
            self._arm()

    def close(self, idle_for: float = 0.0) -> None:
        with self._mutex:
            while self._idle and self._idle[0][0] <= time.monotonic() - idle_for:
                self._idle.pop(0)[1].close()
            if self._timer:
                self._timer.cancel()
                self._timer = None
            self._arm()

    def _arm(self) -> None:
        if self._idle and not self._timer:
            self._timer = threading.Timer(self._idle[0][0] + LINGER - time.monotonic(), self.close, [LINGER])
            self._timer.daemon = True
            self._timer.start()


class Database:
    """The catalogue's PostgreSQL. It holds at most two connections, and one more for a load; none while idle.

    Args:
        url: `postgresql://USER:PASSWORD@HOST:5432/DATABASE`. Nothing connects until the first use.
    """

    def __init__(self, url: str) -> None:
        self._conninfo = _conninfo(url)
        self._rows = Pool(self._connect_checked)
        self._arrow = Pool(lambda: adbc_driver_postgresql.dbapi.connect(self._conninfo, autocommit=True))
        self._row_slots = threading.Semaphore(_ROW_CONNECTIONS)
        self._checked = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the idle connections. A later call opens new ones."""
        self._rows.close()
        self._arrow.close()

    def query(self, sql: LiteralString, values: Sequence[Any] | Mapping[str, Any] = ()) -> list[DictRow]:
        """Run one statement in a transaction of its own, and return its rows as dictionaries.

        Args:
            sql: The statement, with `%s` or `%(name)s` for each value.
            values: Those values, by position or by name.
        """
        with explained(), self._row_slots, self._rows.lend() as connection:
            cursor = connection.execute(sql, values or None)
            return cursor.fetchall() if cursor.description else []

    @contextmanager
    def arrow(self) -> Iterator[ArrowConnection]:
        """Lend an ADBC connection, in autocommit mode, for the block."""
        with explained(), self._arrow.lend() as connection:
            yield connection

    def connect(self, **options: Any) -> psycopg.Connection[Any]:
        """A connection outside the pool, for the caller to close.

        Args:
            **options: Are passed to `psycopg.connect`.
        """
        with explained():
            return psycopg.connect(self._conninfo, **options)

    def _connect_checked(self) -> psycopg.Connection[DictRow]:
        # Prepared statements would fail behind a transaction pooler.
        connection = self.connect(autocommit=True, row_factory=dict_row, prepare_threshold=None)
        if not self._checked:
            try:
                _require_current(connection)
            except BaseException:
                connection.close()
                raise
            self._checked = True
        return connection


def _require_current(connection: psycopg.Connection[DictRow]) -> None:
    try:
        found = [row["version_num"] for row in connection.execute("SELECT version_num FROM catalog.alembic_version")]
    except psycopg.errors.UndefinedTable:
        found = []
    if found != [REVISION]:
        state = f"is at revision {found[0]}, not {REVISION}" if found else "has no catalogue tables yet"
        raise ConfigurationError(f"The database {state}. Run `columnar-ingest db migrate`.")


def _conninfo(url: str) -> str:
    problem = ConfigurationError(
        f"{variable('database_url')} must look like postgresql://USER:PASSWORD@HOST:5432/DATABASE, "
        "with any of @ / % or a space in the password percent-encoded."
    )
    try:
        given = conninfo_to_dict(re.sub(r"^(postgres(?:ql)?)\+\w+://", r"\1://", url))
    except psycopg.Error:  # its message can quote the password
        raise problem from None
    # An unescaped @ or / leaves a piece of the password in another field, where errors would show it.
    if any("@" in str(given.get(field, "")) for field in ("host", "port", "dbname")):
        raise problem
    return make_conninfo("", **{**_DEFAULTS, **given})


@contextmanager
def explained() -> Iterator[None]:
    """Turn either driver's errors into ours."""
    try:
        yield
    except (psycopg.Error, adbc.Error) as error:
        # ADBC appends the statement, which can be megabytes of ids.
        message = " ".join(str(error).partition("Query was:")[0].split()).rstrip(".")
        if _is_transient(error):
            raise UnreachableError(
                f"PostgreSQL cannot be reached: {message}. "
                f"Check {variable('database_url')}, or run `columnar-ingest services up`."
            ) from None
        raise CatalogError(f"PostgreSQL refused: {message}.") from None


def _is_transient(error: psycopg.Error | adbc.Error) -> bool:
    if error.sqlstate:
        return error.sqlstate.startswith(_TRANSIENT_STATES)
    return isinstance(error, psycopg.OperationalError | adbc.OperationalError)
