"""The queue of flows, its two jobs, and how an application asks for a run."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import Any, Protocol, TypedDict
from uuid import UUID, uuid4

from redis import RedisError
from redis.asyncio import Redis
from saq import Job, Status
from saq.queue.redis import RedisQueue
from saq.types import Context

from columnar_ingest.catalog.alerts import Alerts
from columnar_ingest.catalog.database import Database, TransientError
from columnar_ingest.catalog.flow import Flow, FlowResult
from columnar_ingest.catalog.registry import DataFlow, Registry
from columnar_ingest.catalog.settings import Settings
from columnar_ingest.catalog.tasks import in_thread, uninterrupted
from columnar_ingest.catalog.timeline import Timeline
from columnar_ingest.errors import CatalogError
from columnar_ingest.worker.connection import FAREWELL, answered, connect
from columnar_ingest.worker.locks import LockBusyError, RedisLock

log = logging.getLogger(__name__)

FLOW_JOB = "run_product_flow_job"
_RUN, _EARLIER = "flow_execution_id", "earlier_executions"
_SECOND_LOOK = 2.0


def whole_seconds(duration: timedelta) -> int:
    """SAQ counts in whole seconds, and reads 0 as never."""
    return math.ceil(duration.total_seconds())


class FlowQueue(RedisQueue):
    def __init__(self, redis: Redis, settings: Settings) -> None:
        super().__init__(redis, name="columnar-ingest")
        self.settings = settings
        self.dequeue_error: RedisError | None = None

    def __repr__(self) -> str:
        # SAQ logs this, and its own includes the connection's options.
        return f"FlowQueue({self.name!r})"

    @property
    def limits(self) -> dict[str, int]:
        """SAQ's own defaults would kill a job after ten seconds."""
        return {
            "timeout": whole_seconds(self.settings.job_timeout),
            "heartbeat": whole_seconds(self.settings.job_heartbeat),
            "retries": self.settings.job_attempts,
        }

    async def add(self, flow_name: str) -> bool:
        """False if the flow is queued or running already."""
        delay = self.settings.job_retry_delay.total_seconds()
        job = await self.enqueue(FLOW_JOB, key=f"flow:{flow_name}", flow=flow_name, retry_delay=delay, **self.limits)
        return job is not None

    async def trigger(self, flow_name: str) -> bool:
        """Like `add`, but a run that has begun may have fetched too early, so another one follows it."""
        await self.redis.sadd(self.namespace("triggered"), flow_name)  # type: ignore[misc]
        return await self.add(flow_name)

    async def take_trigger(self, flow_name: str) -> bool:
        return bool(await self.redis.srem(self.namespace("triggered"), flow_name))  # type: ignore[misc]

    async def sweep(self, lock: int = 60, abort: float = 5.0) -> list[str]:
        """Only if a job looks dead twice: SAQ's own sweep aborts one that it catches between dequeue and start."""
        if suspects := await self._suspects():
            await asyncio.sleep(_SECOND_LOOK)
            if suspects & await self._suspects():
                return await super().sweep(lock, abort)
        return []

    async def _suspects(self) -> set[str]:
        ids = await self.redis.lrange(self.namespace("active"), 0, -1)  # type: ignore[misc]
        keys = [self.job_key_from_id(job_id.decode()) for job_id in ids]
        jobs = zip(keys, await self.jobs(keys), strict=True) if keys else ()
        return {key for key, job in jobs if not job or job.status != Status.ACTIVE or job.stuck}

    async def dequeue(self, timeout: float = 0.0, poll_interval: float = 0.0) -> Job | None:
        try:
            job = await super().dequeue(timeout, poll_interval)
        except RedisError as error:  # SAQ would say nothing and spin
            self.dequeue_error = error
            log.warning("Cannot take a job from Redis: %s", error)
            await asyncio.sleep(1)
            return None
        self.dequeue_error = None
        if job and job.function == FLOW_JOB:
            # SAQ stores this as it starts the job, so that the next attempt can say if this one was killed.
            job.meta = {
                _RUN: str(uuid4()),
                _EARLIER: [*job.meta.get(_EARLIER, ()), *filter(None, [job.meta.get(_RUN)])],
            }
        return job

    async def disconnect(self) -> None:
        """SAQ's own connects anew to unsubscribe, and leaves the pool open if that fails."""
        with suppress(RedisError):
            await answered(super().disconnect(), FAREWELL)
        await self.redis.connection_pool.disconnect()


@asynccontextmanager
async def open_queue(settings: Settings) -> AsyncIterator[FlowQueue]:
    async with connect(settings) as redis:
        yield FlowQueue(redis, settings)


class FlowFailedError(CatalogError):
    """How SAQ is told that a run failed."""


class Observer(Protocol):
    """Counts what a worker does."""

    def ended(self, flow: str, result: FlowResult) -> None: ...

    def waited(self, seconds: float) -> None: ...


class JobContext(Context, total=False):
    observer: Observer
    flows: FlowQueue
    database: Database


class Round(TypedDict):
    """What a scheduler did. `skipped`: another one was at work."""

    skipped: bool
    enqueued: list[str]
    already_queued: list[str]
    invalid: dict[str, str]


async def update_products_hourly(ctx: JobContext) -> Round:
    """The SAQ job that enqueues every flow that is due.

    Args:
        ctx: SAQ's context, in a worker made from `settings`.
    """
    async with _heartbeat(ctx["job"]):
        return await schedule_flows(ctx["flows"], ctx["database"])


async def schedule_flows(queue: FlowQueue, database: Database) -> Round:
    done = Round(skipped=False, enqueued=[], already_queued=[], invalid={})
    try:
        async with RedisLock.for_scheduler(queue.redis, queue.settings)("scheduler"):
            flows = await in_thread(Registry(database).flows)
            for flow in flows:
                if flow.unscheduled_because:
                    continue
                if problem := flow.invalid_because:
                    done["invalid"][flow.name] = problem
                    await in_thread(partial(_report_invalid, database, flow, problem))
                else:
                    done["enqueued" if await queue.add(flow.name) else "already_queued"].append(flow.name)
    except LockBusyError:
        log.info("Another scheduler is at work, so this one skips its round")
        done["skipped"] = True
    else:
        log.info("Enqueued %d flows; %d were queued already", len(done["enqueued"]), len(done["already_queued"]))
        if queue.settings.webhook_url:
            await in_thread(partial(Alerts(database, queue.settings).after_round, flows, done["invalid"]))
    return done


def _report_invalid(database: Database, flow: DataFlow, problem: str) -> None:
    log.error("Flow %r is invalid and is not run: %r", flow.name, problem)
    Timeline(database, flow.id, uuid4()).record("flow", "failed", f"Invalid, so not run: {problem}")


async def run_product_flow_job(ctx: JobContext, *, flow: str) -> dict[str, Any]:
    """The SAQ job that runs one flow. Running it twice does no harm, which SAQ requires.

    Args:
        ctx: SAQ's context, in a worker made from `settings`.
        flow: The flow's name.
    """
    job, queue, database = ctx["job"], ctx["flows"], ctx["database"]
    async with _heartbeat(job):
        await queue.take_trigger(flow)
        data_flow = await in_thread(lambda: Registry(database).flow(flow))
        if reason := data_flow.unscheduled_because:
            log.info("Flow %r is skipped: %s", flow, reason)
            return {"status": "skipped", "message": reason}
        run_id = await _begin_attempt(job, database, data_flow)
        lock = RedisLock.for_execution(queue.redis, queue.settings)
        if observer := ctx.get("observer"):
            lock.on_wait = observer.waited
        sync = Flow(data_flow, database, lock=lock, settings=queue.settings)
        sync.retried = job.attempts < job.retries
        result = await _run(sync, run_id, ctx)
    if observer:
        observer.ended(flow, result)
    level = logging.INFO if result.status == "completed" else logging.WARNING
    log.log(level, "Flow %r %s: %r", flow, result.status, str(result))
    if result.error:
        if not isinstance(result.error, TransientError):
            job.retries = job.attempts  # its requests were retried already; the next round tries again
        raise FlowFailedError(f"Flow {flow!r} failed: {result.message!r}")
    return result.as_json()


async def _begin_attempt(job: Job, database: Database, data_flow: DataFlow) -> UUID:
    """The run's id."""
    run_id = UUID(job.meta[_RUN]) if _RUN in job.meta else uuid4()
    for earlier in job.meta.get(_EARLIER, ()):
        await in_thread(partial(Timeline(database, data_flow.id, run_id).fail_open_steps, UUID(earlier)))
    return run_id


async def _run(flow: Flow, run_id: UUID, ctx: JobContext) -> FlowResult:
    """When the worker stops, a load has the grace period to commit. Anything else stops at once and is requeued."""
    running = asyncio.create_task(flow.run(flow_execution_id=run_id))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        stopping = ctx["worker"].event.is_set() and flow.loading
        await uninterrupted(_stop(running, ctx["flows"].settings.shutdown_grace.total_seconds() if stopping else 0))
        raise


async def _stop(task: asyncio.Task[Any], grace: float) -> None:
    await asyncio.wait([task], timeout=grace)
    task.cancel()
    await asyncio.wait([task])


@asynccontextmanager
async def _heartbeat(job: Job) -> AsyncIterator[None]:
    """SAQ takes a silent job for a dead one."""

    async def beat() -> None:
        while job.heartbeat:
            await asyncio.sleep(job.heartbeat / 6)
            try:
                await job.update()
            except RedisError as error:
                log.warning("Cannot send the heartbeat of %r: %s", job.key, error)

    beating = asyncio.create_task(beat())
    try:
        yield
    finally:
        beating.cancel()


async def follow_trigger(ctx: JobContext) -> None:
    """After a job: run its flow again if that was asked for meanwhile."""
    job = ctx["job"]
    if job.function == FLOW_JOB and job.kwargs and await ctx["flows"].take_trigger(job.kwargs["flow"]):
        await ctx["flows"].add(job.kwargs["flow"])


async def enqueue_flow(name: str, *, settings: Settings | None = None) -> bool:
    """Have a worker run this flow soon. False if it is queued already, or running, in which case it runs once more.

    Raises an `IngestError` if the flow is unknown or invalid, or is one that workers leave alone.

    Args:
        name: The flow's name.
        settings: Where the servers are. By default, as the environment says.
    """
    settings = settings or Settings()
    with Database(settings.url("database_url"), settings=settings) as database:
        flow = await in_thread(lambda: Registry(database).flow(name))
    flow.parsed_config()
    if reason := flow.unscheduled_because:
        advice = "`flow resume` starts it again" if flow.retired_at else "`flow run` runs it all the same"
        raise CatalogError(f"Workers do not run {name!r}: {reason}. {advice}.")
    async with open_queue(settings) as queue:
        return await queue.trigger(flow.name)


async def enqueue_due_flows(settings: Settings | None = None) -> Round:
    """The scheduler's round, now."""
    settings = settings or Settings()
    with Database(settings.url("database_url"), settings=settings) as database:
        async with open_queue(settings) as queue:
            return await schedule_flows(queue, database)
