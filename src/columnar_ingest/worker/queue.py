"""The queue of flows."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from redis import RedisError
from redis.asyncio import Redis
from saq import Job, Status
from saq.queue.redis import RedisQueue

from columnar_ingest.catalog.settings import Settings
from columnar_ingest.worker.connection import connect

log = logging.getLogger(__name__)

FLOW_JOB = "run_product_flow_job"
_SECOND_LOOK = 2.0


def whole_seconds(duration: timedelta) -> int:
    """SAQ counts in whole seconds, and reads 0 as never."""
    return math.ceil(duration.total_seconds())


class FlowQueue(RedisQueue):
    def __init__(self, redis: Redis, settings: Settings) -> None:
        super().__init__(redis, name="columnar-ingest")
        self.settings = settings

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
            return await super().dequeue(timeout, poll_interval)
        except RedisError as error:  # SAQ would say nothing and spin
            log.warning("Cannot take a job from Redis: %s", error)
            await asyncio.sleep(1)
            return None


@asynccontextmanager
async def open_queue(settings: Settings) -> AsyncIterator[FlowQueue]:
    async with connect(settings) as redis:
        yield FlowQueue(redis, settings)
