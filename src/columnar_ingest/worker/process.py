"""The processes that run flows: a SAQ worker, or a command that takes the workers' lock."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from typing import Any

from croniter import croniter
from redis import RedisError
from saq import CronJob, Worker

from columnar_ingest.catalog.database import Database, SilentError
from columnar_ingest.catalog.diagnosis import Workers
from columnar_ingest.catalog.flow import Flow, FlowResult
from columnar_ingest.catalog.registry import Registry
from columnar_ingest.catalog.settings import Settings, variable
from columnar_ingest.catalog.tasks import in_thread
from columnar_ingest.errors import ConfigurationError, IngestError
from columnar_ingest.worker.connection import FAREWELL, answered, connect, explained, redis_client
from columnar_ingest.worker.jobs import (
    FlowFailedError,
    FlowQueue,
    JobContext,
    follow_trigger,
    open_queue,
    run_product_flow_job,
    update_products_hourly,
    whole_seconds,
)
from columnar_ingest.worker.locks import LockState, RedisLock
from columnar_ingest.worker.monitor import Monitor, serving

log = logging.getLogger(__name__)

# For a cancelled job to stop its threads and roll back, beyond the grace period.
_WIND_DOWN = 60


def settings(chosen: Settings | None = None) -> dict[str, Any]:
    """The arguments of a `saq.Worker` that syncs flows.

    Args:
        chosen: The servers, schedule and timeouts. By default, those of the environment.
    """
    ours = chosen or Settings()
    return _arguments(ours, Database(ours.url("database_url"), settings=ours))


def _arguments(ours: Settings, database: Database) -> dict[str, Any]:
    if not croniter.is_valid(ours.schedule):
        raise ConfigurationError(f"{variable('schedule')} is {ours.schedule!r}, not a cron line such as '0 * * * *'.")
    queue = FlowQueue(redis_client(ours), ours)

    async def startup(ctx: JobContext) -> None:
        with explained():
            await queue.version()
        await in_thread(lambda: database.query("SELECT 1"))
        ctx["flows"], ctx["database"] = queue, database
        log.info("Worker ready: %d flows at a time, scheduled at %r (UTC)", ours.concurrency, ours.schedule)

    async def after_job(ctx: JobContext) -> None:
        if database.fell_silent:  # only the end of the process frees what such a call holds
            ctx["worker"].event.set()
        await answered(follow_trigger(ctx), FAREWELL if ctx["worker"].event.is_set() else None)

    async def shutdown(_: JobContext) -> None:
        database.close()
        if database.fell_silent:
            raise SilentError("PostgreSQL fell silent in mid-load, so this worker ends. Start it again.")

    return {
        "queue": queue,
        "functions": [run_product_flow_job, update_products_hourly],
        "cron_jobs": [CronJob(update_products_hourly, cron=ours.schedule, **queue.limits)],  # type: ignore[arg-type]
        "concurrency": ours.concurrency,
        "startup": startup,
        "shutdown": shutdown,
        "after_process": after_job,
        "timers": {"sweep": whole_seconds(ours.job_heartbeat / 2)},
        "dequeue_timeout": 1,
        # Not SAQ's grace period, in which a worker goes on taking jobs: the job itself grants ours.
        "cancellation_hard_deadline_s": ours.shutdown_grace.total_seconds() + _WIND_DOWN,
    }


class _Worker(Worker[JobContext]):
    async def process(self) -> bool:
        try:
            return await super().process()
        except RedisError as error:  # SAQ would never end a burst
            log.warning("Cannot tell Redis how a job ended, so it will be run again: %s", error)
            return True


async def work(chosen: Settings, *, burst: bool = False, address: tuple[str, int] | None = None) -> None:
    """Work until SIGINT or SIGTERM; with `burst`, until the queue is empty. Health and metrics are at `address`."""
    logging.getLogger("saq").addFilter(_is_news)
    database = Database(chosen.url("database_url"), settings=chosen)
    arguments = _arguments(chosen, database)
    worker, queue = _Worker(**arguments, burst=burst), arguments["queue"]
    try:
        with ExitStack() as served:
            if address:
                monitor = Monitor(queue, database, lambda: worker.event.is_set())
                port = served.enter_context(serving(monitor, *address))
                worker.context["observer"] = monitor
                log.info("Serving /health and /metrics on %s port %d", address[0], port)
            await queue.connect()
            await worker.start()
    finally:
        await queue.disconnect()
    if burst and queue.dequeue_error:  # the queue was not seen to be empty
        with explained():
            raise queue.dequeue_error


def _is_news(record: logging.LogRecord) -> bool:
    """Not the traceback of a flow that has logged its own failure, nor a warning that every stop gives."""
    failed_flow = record.exc_info and isinstance(record.exc_info[1], FlowFailedError)
    return not failed_flow and "shutdown grace period" not in str(record.msg)


async def run_here(
    name: str, action: Callable[[Flow], Awaitable[FlowResult]], database: Database, chosen: Settings
) -> FlowResult:
    """Do `action` to a flow in the main thread. SIGTERM, like Ctrl-C, rolls it back and frees the lock."""

    @asynccontextmanager
    async def lock(owner: str) -> AsyncIterator[None]:
        async with connect(chosen) as redis, RedisLock.for_execution(redis, chosen)(owner):
            yield

    if task := asyncio.current_task():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    data_flow = await in_thread(lambda: Registry(database).flow(name))
    return await action(Flow(data_flow, database, lock=lock, settings=chosen))


async def workers_state(flow_name: str, chosen: Settings) -> Workers:
    try:
        async with open_queue(chosen) as queue:
            info, job = await queue.info(), await queue.job(f"flow:{flow_name}")
            lock = await RedisLock.for_execution(queue.redis, chosen).state()
    except IngestError as error:
        return Workers(error=str(error))
    status = job.status.value if job and not job.completed else None
    return Workers(len(info["workers"]), status, info["queued"], lock.holder, lock.waiting)


async def lock_state(chosen: Settings) -> LockState:
    async with connect(chosen) as redis:
        return await RedisLock.for_execution(redis, chosen).state()
