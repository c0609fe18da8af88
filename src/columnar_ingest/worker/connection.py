"""Connecting to Redis."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from redis import RedisError
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import ConstantBackoff

from columnar_ingest.catalog.errors import UnreachableError
from columnar_ingest.catalog.settings import Settings, variable
from columnar_ingest.errors import ConfigurationError

_COMMAND_TIMEOUT = 15


class _Redis(Redis):
    """With `socket_timeout`, redis-py sends through `asyncio.wait_for`, which on Python 3.11 loses cancellations."""

    async def execute_command(self, *args: Any, **options: Any) -> Any:
        try:
            async with asyncio.timeout(_COMMAND_TIMEOUT):
                return await super().execute_command(*args, **options)  # type: ignore[no-untyped-call]
        except TimeoutError:
            raise RedisError(f"no answer within {_COMMAND_TIMEOUT} seconds") from None


def redis_client(settings: Settings) -> Redis:
    # A retry replaces a pooled connection that a restart of Redis has broken.
    retry = Retry(ConstantBackoff(0.1), retries=2)
    try:
        client: Redis = _Redis.from_url(settings.url("redis_url"), socket_keepalive=True, retry=retry)
    except ValueError:  # its message can quote the password
        raise ConfigurationError(f"{variable('redis_url')} must look like redis://:PASSWORD@HOST:6379/0.") from None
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
