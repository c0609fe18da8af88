"""Threads for work that may have to be left behind."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
Call = tuple[Callable[[], Any], Future[Any]]

_LINGER = 1.0

# The inbox of each thread that waits for more work. Whoever takes one out decides what becomes of that thread.
_idle: list[SimpleQueue[Call]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def in_background(work: Callable[[], T]) -> Future[T]:
    """Start `work` at once, in a thread that does not keep the process from ending.

    One that has just finished other work is preferred: Polars and the allocators keep their caches by thread.
    """
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), daemon=True).start()
    inbox.put((work, outcome))
    return outcome


def has_ended(outcome: Future[Any], within: float) -> bool:
    """Wait for it that long. `concurrent.futures.wait` takes several times the processor time."""
    with suppress(TimeoutError):
        outcome.exception(within)
    return outcome.done()


def settle(work: Callable[[], T], outcome: Future[T]) -> None:
    try:
        outcome.set_result(work())
    except BaseException as error:
        outcome.set_exception(error)


def _serve(inbox: SimpleQueue[Call]) -> None:
    while call := _next(inbox):
        Context().run(settle, call[0], call[1])
        del call  # it holds the result
        _idle.append(inbox)


def _next(inbox: SimpleQueue[Call]) -> Call | None:
    try:
        return inbox.get(timeout=_LINGER)
    except Empty:
        try:
            _idle.remove(inbox)
        except ValueError:  # it has just been taken
            return inbox.get()
        return None
