"""Waits that end when the fetch is cancelled or its time is up."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from columnar_ingest.http.errors import AttemptTimeoutError, FetchCancelledError
from columnar_ingest.threads import has_ended, in_background

# How long a blocking call may run before it looks for a cancellation.
POLL = 0.1

T = TypeVar("T")


class Deadline:
    """The time that one attempt has left."""

    def __init__(self, timeout: float, cancel: threading.Event | None = None) -> None:
        self.timeout = timeout
        self.cancel = cancel
        self._start = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def extend(self, seconds: float) -> None:
        """Leave out time that we spent waiting for our own turn."""
        self._start += seconds

    def remaining(self) -> float:
        """Seconds left. Raises if there are none, or the fetch is cancelled."""
        raise_if_cancelled(self.cancel)
        if (left := self.timeout - self.elapsed) <= 0:
            raise AttemptTimeoutError(f"No whole answer came within the timeout of {self.timeout:g} s.")
        return left


def raise_if_cancelled(cancel: threading.Event | None) -> None:
    if cancel is not None and cancel.is_set():
        raise FetchCancelledError


def sleep(seconds: float, cancel: threading.Event | None) -> None:
    if cancel is None:
        time.sleep(max(seconds, 0))
    elif cancel.wait(seconds):
        raise FetchCancelledError


@contextmanager
def holding(lock: threading.Lock, cancel: threading.Event | None) -> Iterator[None]:
    while not lock.acquire(timeout=POLL):
        raise_if_cancelled(cancel)
    try:
        yield
    finally:
        lock.release()


def interruptibly(call: Callable[[], T], deadline: Deadline, discard: Callable[[T], object] | None = None) -> T:
    """Make a call that cannot be interrupted on a thread that can be left behind. `discard` gets a late result."""
    outcome = in_background(call)
    try:
        while not has_ended(outcome, min(POLL, deadline.remaining())):
            pass
    except BaseException:
        if discard:
            outcome.add_done_callback(lambda late: late.exception() or discard(late.result()))
        raise
    return outcome.result()
