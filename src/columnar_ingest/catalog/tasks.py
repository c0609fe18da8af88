"""Cancellation that really stops the work.

Cancelling a task does not stop its thread. Left alone, a load would go on writing after its lock was freed.
"""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from columnar_ingest.threads import in_background

T = TypeVar("T")

log = logging.getLogger(__name__)

_INTERRUPT_EVERY = 0.2
# A thread that has not stopped by then waits for a server. What it may still write is atomic, or refused.
_LEFT_BEHIND_AFTER = 10.0

_stopping: ContextVar[threading.Event | None] = ContextVar("stopping", default=None)


async def uninterrupted(work: Awaitable[T]) -> T:
    """Await `work` to its end, however often this task is cancelled meanwhile, and only then be cancelled."""
    task = asyncio.ensure_future(work)
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled from (None if task.cancelled() else task.exception())
    return task.result()


@asynccontextmanager
async def alongside(work: Coroutine[Any, Any, T]) -> AsyncIterator[asyncio.Task[T]]:
    """Run `work` during the block, and not beyond. Unlike in a task group, it fails only where it is awaited."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        if task.cancel():
            await uninterrupted(asyncio.gather(task, return_exceptions=True))
        elif not task.cancelled():
            task.exception()  # or asyncio would log it


async def in_thread(work: Callable[[], T], stop: Callable[[], None] = lambda: None, *, stopping: bool = False) -> T:
    """Run `work` in a thread. On cancellation, call `stop`, which must not block, again and again until it has ended.

    From then on, or from the start with `stopping`, `is_stopping` is true in that thread. Each call has a thread of its
    own: in a shared pool, hanging fetches would keep the lock's holder waiting.
    """
    told = threading.Event()
    if stopping:
        told.set()

    def run() -> T:
        _stopping.set(told)
        return work()

    async def wind_down() -> None:
        deadline = time.monotonic() + _LEFT_BEHIND_AFTER
        while not outcome.done() and time.monotonic() < deadline:
            stop()
            await asyncio.wait([outcome], timeout=_INTERRUPT_EVERY)
        if outcome.cancel():
            log.warning("A thread did not stop within %g s, and is left behind", _LEFT_BEHIND_AFTER)
        else:
            outcome.exception()

    outcome = asyncio.wrap_future(in_background(run))
    try:
        await asyncio.wait([outcome])
    except asyncio.CancelledError:
        told.set()
        await uninterrupted(wind_down())
        raise
    return outcome.result()


def is_stopping() -> bool:
    """Whether the work of this thread has been cancelled, so that it should not wait long for anything."""
    return (told := _stopping.get()) is not None and told.is_set()
