"""Connecting to Redis, with a limit on every wait."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

from redis import RedisError
from redis.asyncio import Redis
from redis.asyncio.client import Pipeline, PubSub
from redis.asyncio.retry import Retry
from redis.backoff import ConstantBackoff

from columnar_ingest.catalog.database import UnreachableError
from columnar_ingest.catalog.settings import Settings, variable
from columnar_ingest.errors import ConfigurationError

T = TypeVar("T")

COMMAND_TIMEOUT = 10.0
# For what a process that is ending can do without.
FAREWELL = 2.0


async def answered(command: Awaitable[T], within: float | None = None) -> T:
    """With `socket_timeout`, redis-py sends through `asyncio.wait_for`, which on Python 3.11 loses cancellations."""
    seconds = min(within or COMMAND_TIMEOUT, COMMAND_TIMEOUT)
    try:
        async with asyncio.timeout(seconds):
            return await command
    except TimeoutError:
        raise RedisError(f"no answer within {seconds:g} seconds") from None


class _TimedPipeline(Pipeline):
    async def execute(self, raise_on_error: bool = True) -> list[Any]:
        return await answered(super().execute(raise_on_error))


class _TimedPubSub(PubSub):
    async def execute_command(self, *args: Any) -> None:
        await answered(super().execute_command(*args))


class _TimedRedis(Redis):
    """SAQ's pipelines and subscriptions do not pass through `execute_command`."""

    async def execute_command(self, *args: Any, **options: Any) -> Any:
        return await answered(super().execute_command(*args, **options))  # type: ignore[no-untyped-call]

    def pipeline(self, transaction: bool = True, shard_hint: str | None = None) -> Pipeline:
        return _TimedPipeline(self.connection_pool, self.response_callbacks, transaction, shard_hint)

    def pubsub(self, **options: Any) -> PubSub:
        return _TimedPubSub(self.connection_pool, **options)


def redis_client(settings: Settings) -> Redis:
    url = settings.url("redis_url")
    # A retry replaces a pooled connection that a restart of Redis has broken. The timeout also limits closing.
    options: dict[str, Any] = {
        "retry": Retry(ConstantBackoff(0.1), retries=2),
        "socket_connect_timeout": COMMAND_TIMEOUT,
    }
    if not url.startswith("unix:"):
        options["socket_keepalive"] = True
    try:
        client: Redis = _TimedRedis.from_url(url, **options)
    except ValueError:  # its message can quote the password
        raise ConfigurationError(
            f"{variable('redis_url')} must look like redis://:PASSWORD@HOST:6379/0 or unix:///PATH/redis.sock."
        ) from None
    return client


@asynccontextmanager
async def connect(settings: Settings) -> AsyncIterator[Redis]:
    """A client that has been seen to work."""
    async with redis_client(settings) as redis:
        with explained():
            await redis.time()
            yield redis


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except RedisError as error:
        raise UnreachableError(
            f"Redis cannot be used: {str(error).rstrip('.')}. "
            f"Check {variable('redis_url')}, or run `columnar-ingest services up`."
        ) from error
