"""Cancellation that really stops the work.

Cancelling a task does not stop its thread. Left alone, a load would go on writing after its lock was freed.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

T = TypeVar("T")

_INTERRUPT_EVERY = 0.2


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
        task.cancel()
        await uninterrupted(asyncio.gather(task, return_exceptions=True))


async def in_thread(work: Callable[[], T], stop: Callable[[], None] = lambda: None) -> T:
    """Run `work` in a thread. On cancellation, call `stop` again and again until the thread has ended.

    Each call has a thread of its own: in a shared pool, hanging fetches would keep the lock's holder waiting.
    """
    loop = asyncio.get_running_loop()
    outcome: asyncio.Future[T] = loop.create_future()

    def run() -> None:
        try:
            loop.call_soon_threadsafe(outcome.set_result, work())
        except BaseException as error:
            loop.call_soon_threadsafe(outcome.set_exception, error)

    async def wind_down() -> None:
        while not outcome.done():
            await asyncio.to_thread(stop)
            await asyncio.wait([outcome], timeout=_INTERRUPT_EVERY)
        outcome.exception()

    threading.Thread(target=run).start()
    try:
        await asyncio.wait([outcome])
    except asyncio.CancelledError:
        await uninterrupted(wind_down())
        raise
    return outcome.result()
