"""A fair lock across the cluster that is renewed while its holder lives."""

import asyncio
import logging
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from redis import RedisError
from redis.asyncio import Redis

from columnar_ingest.catalog.database import TransientError, UnreachableError
from columnar_ingest.catalog.settings import Settings
from columnar_ingest.catalog.tasks import uninterrupted
from columnar_ingest.errors import CatalogError
from columnar_ingest.worker.connection import answered, explained

log = logging.getLogger(__name__)

EXECUTION_LOCK = "product_flow_execution_lock"
SCHEDULER_LOCK = "update_products_hourly_global"

# KEYS: the lock, its waiters by ticket, and its waiters by when each is taken for dead.
# ARGV: token, lease, the waiter's ticket or '', how long a silent waiter keeps its place.
# Returns nothing to the new holder, and to a waiter its ticket, with which it regains its place after a stall.
_ACQUIRE = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
for _, dead in ipairs(redis.call('ZRANGEBYSCORE', KEYS[3], '-inf', now)) do
    redis.call('ZREM', KEYS[2], dead)
    redis.call('ZREM', KEYS[3], dead)
end
local ticket = ARGV[3] ~= '' and ARGV[3] or string.format('%d%06d', time[1], time[2])
redis.call('ZADD', KEYS[2], ticket, ARGV[1])
local holder = redis.call('GET', KEYS[1])
if holder == ARGV[1] or (not holder and redis.call('ZRANGE', KEYS[2], 0, 0)[1] == ARGV[1]) then
    redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
    redis.call('ZREM', KEYS[2], ARGV[1])
    redis.call('ZREM', KEYS[3], ARGV[1])
    return false
end
redis.call('ZADD', KEYS[3], now + ARGV[4], ARGV[1])
redis.call('PEXPIRE', KEYS[2], ARGV[2])
redis.call('PEXPIRE', KEYS[3], ARGV[2])
return ticket
"""
_RENEW = "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('PEXPIRE', KEYS[1], ARGV[2])"
# Gives up the lock or the place in the queue, and wakes whoever is next.
_LEAVE = """
redis.call('ZREM', KEYS[2], ARGV[1])
redis.call('ZREM', KEYS[3], ARGV[1])
if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end
local first = redis.call('ZRANGE', KEYS[2], 0, 0)[1]
if first and redis.call('EXISTS', KEYS[1]) == 0 then
    redis.call('RPUSH', KEYS[1] .. ':wake:' .. first, 1)
    redis.call('PEXPIRE', KEYS[1] .. ':wake:' .. first, ARGV[2])
end
"""


class LockLostError(TransientError):
    """The lock was taken from its holder."""


class LockBusyError(CatalogError):
    """Somebody else held the lock for as long as we could wait."""


@dataclass(frozen=True)
class LockState:
    holder: str | None
    waiting: list[str]


class RedisLock:
    """A lock that is granted in order of arrival: `async with lock("who I am"): ...`.

    Args:
        redis: An asyncio client.
        name: The Redis key. Its value says who holds the lock.
        wait: The longest wait for it.
        hold: A holder is stopped after this.
        lease: The key expires after this unless renewed, which frees a dead holder's lock.

    Attributes:
        on_wait: Is told the seconds of each wait, also of one that was given up.
    """

    def __init__(self, redis: Redis, name: str, *, wait: timedelta, hold: timedelta, lease: timedelta) -> None:
        self.name, self.wait, self.hold, self.lease = name, wait, hold, lease
        self.on_wait: Callable[[float], None] = lambda seconds: None
        self._redis = redis
        self._keys = [name, f"{name}:queue", f"{name}:alive"]
        self._lease_ms = round(lease.total_seconds() * 1000)
        self._beat = lease.total_seconds() / 10

    @classmethod
    def for_execution(cls, redis: Redis, settings: Settings) -> "RedisLock":
        """The lock on `redis` that flows load under, with the timeouts of `settings`."""
        return cls(redis, EXECUTION_LOCK, wait=settings.lock_wait, hold=settings.lock_hold, lease=settings.lock_lease)

    @classmethod
    def for_scheduler(cls, redis: Redis, settings: Settings) -> "RedisLock":
        """The scheduler's lock on `redis`, with the timeouts of `settings`. Nobody waits for it."""
        hold = settings.scheduler_lock_expiry
        return cls(redis, SCHEDULER_LOCK, wait=timedelta(0), hold=hold, lease=settings.lock_lease)

    @asynccontextmanager
    async def __call__(self, owner: str) -> AsyncIterator[None]:
        """Hold the lock for the block. If it is lost or held too long, the block is cancelled and an error says why.

        Args:
            owner: Describes the holder to those who wait.
        """
        token = f"{owner} (pid {os.getpid()} on {socket.gethostname()}) #{secrets.token_hex(8)}"
        began = time.monotonic()
        try:
            try:
                await self._acquire(token)
            finally:
                self.on_wait(time.monotonic() - began)
            async with self._kept(token):
                yield
        finally:
            await uninterrupted(self._leave(token))

    async def state(self) -> LockState:
        """Who holds the lock, and who waits for it, in order."""
        with explained():
            holder = await self._redis.get(self.name)
            waiting = await self._redis.zrange(self._keys[1], 0, -1)
        return LockState(_owner(holder) if holder is not None else None, [_owner(token) for token in waiting])

    async def _whose(self) -> str:
        return f"it is held by {(await self.state()).holder or 'an earlier waiter'}"

    async def _acquire(self, token: str) -> None:
        deadline = time.monotonic() + self.wait.total_seconds()
        poll = min(1.0, self._beat)
        ticket, told = b"", False
        heard = time.monotonic()
        while True:
            try:
                with explained():
                    ticket = await self._script(_ACQUIRE, token, ticket, self._lease_ms // 3)
                    if ticket is None:
                        return
                    heard = time.monotonic()
                    if heard >= deadline:
                        raise LockBusyError(f"Gave up on {self.name} after {self.wait}: {await self._whose()}.")
                    woken = await self._redis.blpop([f"{self.name}:wake:{token}"], poll)  # type: ignore[misc]
                    if not woken and not told:
                        log.info("Waiting for %s: %s", self.name, await self._whose())
                        told = True
            except UnreachableError:
                if time.monotonic() > min(deadline, heard + self.lease.total_seconds()):
                    raise
                await asyncio.sleep(poll)

    @asynccontextmanager
    async def _kept(self, token: str) -> AsyncIterator[None]:
        causes: list[CatalogError] = []

        def stop_holder(cause: CatalogError) -> None:
            if not causes:
                causes.append(cause)
                block.reschedule(0)

        async def keep() -> None:
            reason = await self._renew_until_lost(token)
            stop_holder(LockLostError(f"Lost {self.name}: {reason}. The work under it was stopped."))

        # Renewal goes on past `hold`, while the work winds down: the key must outlast it.
        overdue = CatalogError(f"Held {self.name} for longer than {self.hold}. The work under it was stopped.")
        try:
            async with asyncio.timeout(None) as block:
                alarm = asyncio.get_running_loop().call_later(self.hold.total_seconds(), stop_holder, overdue)
                keeper = asyncio.create_task(keep())
                try:
                    yield
                finally:
                    alarm.cancel()
                    keeper.cancel()
        except TimeoutError:
            if causes:
                raise causes[0] from None
            raise

    async def _renew_until_lost(self, token: str) -> str:
        try:
            async with asyncio.timeout(self.lease.total_seconds()) as lease:
                while True:
                    await asyncio.sleep(self._beat)
                    asked = asyncio.get_running_loop().time()
                    try:
                        # One silent connection must leave time to renew over another.
                        if not await answered(self._script(_RENEW, token), 4 * self._beat):
                            return "it expired or was deleted, or Redis restarted"
                        lease.reschedule(asked + self.lease.total_seconds())
                    except RedisError as error:
                        log.warning("Cannot renew %s: %s", self.name, error)
        except TimeoutError:
            return f"it could not be renewed for {self.lease}"

    async def _leave(self, token: str) -> None:
        try:
            await answered(self._script(_LEAVE, token), max(self.lease.total_seconds(), 1))
        except RedisError as error:
            log.warning("Cannot release %s, which expires within %s: %s", self.name, self.lease, error)

    async def _script(self, source: str, token: str, *more: bytes | int) -> Any:
        return await self._redis.register_script(source)(keys=self._keys, args=[token, self._lease_ms, *more])


def _owner(token: bytes) -> str:
    return token.decode(errors="replace").rsplit(" #", 1)[0]
