"""Connecting to PostgreSQL: psycopg for single rows, ADBC for Arrow batches."""

import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, LiteralString, Self

import adbc_driver_manager as adbc
import psycopg
from adbc_driver_manager.dbapi import Connection as ArrowConnection
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.rows import DictRow, dict_row

from columnar_ingest.catalog.connections import ArrowDriver, ArrowSession, Pool
from columnar_ingest.catalog.settings import Settings, variable
from columnar_ingest.catalog.tasks import is_stopping
from columnar_ingest.catalog.watch import WRITER_LOCK as WRITER_LOCK
from columnar_ingest.catalog.watch import NoAnswerError, Patience, Watch, WatchedConnection
from columnar_ingest.errors import CatalogError, ConfigurationError
from columnar_ingest.threads import in_background

REVISION = "0006"

_ROW_CONNECTIONS = 2
_LEAST_SILENCE = 3.0
_NO_PRIVILEGE = "42501"
_ROLES = '"Database roles" in docs/production.md'
_TABLE_GRANTS = {
    "alembic_version": "SELECT",
    **dict.fromkeys(("hold", "alert"), "SELECT, INSERT, UPDATE, DELETE"),
    **dict.fromkeys(("attribute", "reject", "data_flow_timeline"), "SELECT, INSERT, DELETE"),
    **dict.fromkeys(("change", "held_change", "load"), "SELECT, INSERT, DELETE"),
}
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


class TransientError(CatalogError):
    """Our own servers let the run down, so trying again soon may work."""


class UnreachableError(TransientError):
    """PostgreSQL or Redis does not answer."""


class SilentError(UnreachableError):
    """A call to PostgreSQL was given up, with its connection still open."""


class Database:
    """The catalogue's PostgreSQL. It holds two connections, and one more for a load; none while idle.

    A call that takes long opens another now and then, to ask whether the server is at work on it.

    Args:
        url: `postgresql://USER:PASSWORD@HOST:5432/DATABASE`. Nothing connects until the first use.
        settings: The timeouts. By default, those of the environment.

    Attributes:
        fell_silent: Whether a load has given up on a connection. Its thread and memory may stay until the process ends.
        idle_timeout: After so long without a word from us, the server ends a transaction of the loader's.
    """

    def __init__(self, url: str, *, settings: Settings | None = None) -> None:
        settings = settings or Settings()
        hold = settings.lock_hold.total_seconds()
        # A silence is noticed within the hold, also by the next holder, who must end it and still load.
        silence = min(settings.database_timeout.total_seconds(), max(hold * 0.75, _LEAST_SILENCE))
        lock, idle = max(hold, silence), settings.load_idle_timeout.total_seconds()
        # Only a load has the execution lock, and so knows that no other writer should be at work.
        self._row_patience, self._own_patience = Patience(silence, silence, idle), Patience(silence, lock, idle)
        self._conninfo, self.idle_timeout = _conninfo(url), settings.load_idle_timeout
        self._rows = Pool(self._connect_checked)
        self._driver = ArrowDriver(self._conninfo)
        self._new_session = partial(ArrowSession, conninfo=self._conninfo, patience=Patience(silence, lock, silence))
        self._arrow = Pool(partial(self._new_session, self._driver.reconnect))
        self._row_slots = threading.Semaphore(_ROW_CONNECTIONS)
        self._checked = False
        self.fell_silent = False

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
        with explained(), self._row_slot(), self._rows.lend() as connection:
            cursor = connection.execute(sql, values or None)
            return cursor.fetchall() if cursor.description else []

    @contextmanager
    def arrow(self) -> Iterator[ArrowConnection]:
        """Lend an ADBC connection, in autocommit mode, for the block. Nothing limits how long its calls wait."""
        with explained(), closing(self._new_session(self._driver.connect)) as session:
            yield session.connection

    def connect(self, **options: Any) -> psycopg.Connection[Any]:
        """A connection outside the pool, for the caller to close.

        Args:
            **options: Are passed to `psycopg.connect`.
        """
        return self._connect(self._own_patience, **options)

    @contextmanager
    def session(self) -> Iterator[ArrowSession]:
        """For the loader: lend an ADBC connection whose calls are watched."""
        session = None
        try:
            with explained(), self._arrow.lend() as session:
                session.pid = None  # behind a pooler, each transaction has its own
                yield session
        except BaseException as error:
            self.fell_silent |= isinstance(error, SilentError) or bool(session and session.lost)
            raise

    @contextmanager
    def _row_slot(self) -> Iterator[None]:
        watch = Watch(self._conninfo, self._own_patience)
        while not self._row_slots.acquire(timeout=0.1):
            if is_stopping():  # otherwise the calls ahead set the limit
                watch.check()
        try:
            yield
        finally:
            self._row_slots.release()

    def _connect(self, patience: Patience, **options: Any) -> psycopg.Connection[Any]:
        connecting = in_background(lambda: WatchedConnection.connect(self._conninfo, **options))
        with explained():
            connection = Watch(self._conninfo, patience).result(connecting)
        connection.watch = partial(Watch, self._conninfo, patience, connection.info.backend_pid)
        return connection

    def _connect_checked(self) -> psycopg.Connection[DictRow]:
        connection = self._connect(self._row_patience, autocommit=True, row_factory=dict_row)
        try:
            # Prepared statements would fail behind a transaction pooler, which greets with a process id of its own.
            [session] = connection.execute("SELECT pg_backend_pid() AS pid")
            if session["pid"] != connection.info.backend_pid:
                connection.prepare_threshold = None
            if not self._checked:
                _require_current(connection)
                self._checked = True
        except BaseException:
            connection.close()
            raise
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
    except NoAnswerError as error:
        raise SilentError(str(error)) from None
    except UnicodeEncodeError as error:
        raise CatalogError(f"{error.object[error.start : error.end]!r} is no character. Give text in UTF-8.") from None
    except (psycopg.Error, adbc.Error) as error:
        # ADBC appends the statement, which can be megabytes of ids.
        message = " ".join(str(error).partition("Query was:")[0].split()).rstrip(".")
        if _is_transient(error):
            raise UnreachableError(
                f"PostgreSQL cannot be reached: {message}. "
                f"Check {variable('database_url')}, or run `columnar-ingest services up`."
            ) from None
        advice = f" {_needed_grant(message)}" if error.sqlstate == _NO_PRIVILEGE else ""
        raise CatalogError(f"PostgreSQL refused: {message}.{advice}") from None


def _needed_grant(message: str) -> str:
    """PostgreSQL names the object, but not the privilege."""
    found = re.search(r"permission denied (?:for (schema|table|sequence) (\w+)|to create temporary)", message)
    if found is None:
        return f"Only the owner of the tables can migrate them. See {_ROLES}."
    kind, name = found.groups()
    grant = {
        "schema": f"USAGE ON SCHEMA {name}",
        "table": f"{_TABLE_GRANTS.get(name, 'SELECT, INSERT, UPDATE')} ON catalog.{name}",
        "sequence": f"UPDATE ON SEQUENCE catalog.{name}",
        None: "TEMPORARY on the database",
    }[kind]
    return f"The role needs {grant}. See {_ROLES}."


def _is_transient(error: psycopg.Error | adbc.Error) -> bool:
    if error.sqlstate:
        return error.sqlstate.startswith(_TRANSIENT_STATES)
    return isinstance(error, psycopg.OperationalError | adbc.OperationalError)
