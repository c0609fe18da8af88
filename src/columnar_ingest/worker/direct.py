"""Using the workers' lock from a process that is not a worker."""

import asyncio
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from columnar_ingest.catalog.database import Database
from columnar_ingest.catalog.flow import Flow
from columnar_ingest.catalog.registry import Registry
from columnar_ingest.catalog.result import FlowResult
from columnar_ingest.catalog.settings import Settings
from columnar_ingest.worker.connection import connect
from columnar_ingest.worker.locks import LockState, RedisLock


async def run_here(
    name: str, action: Callable[[Flow], Awaitable[FlowResult]], database: Database, settings: Settings
) -> FlowResult:
    """Do `action` to a flow in the main thread. SIGTERM, like Ctrl-C, rolls it back and frees the lock."""

    @asynccontextmanager
    async def lock(owner: str) -> AsyncIterator[None]:
        async with connect(settings) as redis, RedisLock.for_execution(redis, settings)(owner):
            yield

    if task := asyncio.current_task():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    return await action(Flow(Registry(database).flow(name), database, lock=lock, settings=settings))


async def lock_state(settings: Settings) -> LockState:
    async with connect(settings) as redis:
        return await RedisLock.for_execution(redis, settings).state()
