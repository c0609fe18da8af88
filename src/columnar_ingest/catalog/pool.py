"""Connections that are reused while work keeps coming and closed soon after it stops."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, Protocol, TypeVar

LINGER = 1.0


class Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=Closable)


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
