"""Keeping connections to PostgreSQL: a pool, and a thread for each of ADBC's."""

import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

import adbc_driver_postgresql.dbapi  # type: ignore[import-untyped]
from adbc_driver_manager.dbapi import Connection

from columnar_ingest.catalog.watch import LAST_CHANCE, NoAnswerError, Patience, Watch
from columnar_ingest.http.transport import Closable
from columnar_ingest.threads import in_background, settle

C = TypeVar("C", bound=Closable)
T = TypeVar("T")

LINGER = 1.0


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


class ArrowDriver:
    """Opens ADBC connections to one database, in autocommit mode."""

    def __init__(self, conninfo: str) -> None:
        self._conninfo = conninfo
        self._first: Connection | None = None

    def connect(self) -> Connection:
        """The driver reads all types and columns of the database first, which takes six times as long as connecting."""
        connection: Connection = adbc_driver_postgresql.dbapi.connect(self._conninfo, autocommit=True)
        return connection

    def reconnect(self) -> Connection:
        """With what was read for the first, so it may not know a type that has been created since."""
        if self._first is None:
            first = self.connect()
            first.adbc_connection.close()
            weakref.finalize(self, first.close)
            self._first = first
        connection = self._first.adbc_clone()
        connection.adbc_connection.set_autocommit(True)
        return connection


class ArrowSession:
    """An ADBC connection, in autocommit mode, whose calls can be given up.

    ADBC can neither time a call out nor show its socket, so a thread makes the calls, and is left behind in one that
    never returns.

    Attributes:
        pid: The session's process on the server, for the watch to ask after.
        lost: Whether a call was given up. No other is made then.
    """

    def __init__(self, connect: Callable[[], Connection], conninfo: str, patience: Patience) -> None:
        self.pid: int | None = None
        self.lost = False
        self._conninfo, self._patience = conninfo, patience
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._cancelling: Future[None] | None = None
        self._served = in_background(self._serve)
        try:
            self.call(partial(self._connect, connect))
        except BaseException:
            self.close()
            raise

    def call(self, work: Callable[[], T], stopped: Callable[[], bool] = bool) -> T:
        """Do `work` on `connection`. Raises `NoAnswerError` after a silence, or soon after `stopped` says so."""
        outcome: Future[T] = Future()
        self._calls.put((work, outcome))
        try:
            return Watch(self._conninfo, self._patience, self.pid).result(outcome, stopped)
        except NoAnswerError:
            self.lost = True
            raise

    def cancel(self) -> None:
        """Ask the server to end the running statement. That takes a new connection, which can be silent too."""
        if self._cancelling is None or self._cancelling.done():
            self._cancelling = in_background(self.connection.adbc_cancel)

    def close(self) -> None:
        self._calls.put(None)
        wait([self._served], 0 if self.lost else LAST_CHANCE)

    def _connect(self, connect: Callable[[], Connection]) -> None:
        self.connection = connect()

    def _serve(self) -> None:
        while call := self._calls.get():
            self._await_cancellation()
            settle(*call)
            del call  # it holds the rows
        self._await_cancellation()
        if hasattr(self, "connection"):
            self.connection.close()

    def _await_cancellation(self) -> None:
        """One that is still on its way would hit the next statement, or a connection that was freed."""
        if self._cancelling:
            wait([self._cancelling])
