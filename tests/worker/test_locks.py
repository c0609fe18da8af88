import asyncio
import time
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest
import redis

from columnar_ingest.catalog.settings import Settings
from columnar_ingest.catalog.tasks import in_thread
from columnar_ingest.errors import CatalogError
from columnar_ingest.worker.connection import connect
from columnar_ingest.worker.locks import LockBusyError, LockLostError, RedisLock

NAME = "product_flow_execution_lock"


@pytest.fixture
def client(redis_url):
    with redis.from_url(redis_url, decode_responses=True) as client:
        yield client


@pytest.fixture
def scenario(redis_url):
    """Runs a coroutine function with the execution lock, under these settings."""

    def run(function, **limits):
        async def main():
            settings = Settings(redis_url=redis_url, **limits)
            async with asyncio.timeout(90), connect(settings) as connection:
                return await function(RedisLock.for_execution(connection, settings))

        return asyncio.run(main())

    return run


async def queued(lock, number):
    while len((await lock.state()).waiting) < number:
        await asyncio.sleep(0.005)


@asynccontextmanager
async def turn(lock, name, order):
    async with lock(name):
        order.append(name)
        yield


async def take_turn(lock, name, order):
    async with turn(lock, name, order):
        await asyncio.sleep(0)


def test_the_two_locks_have_their_stated_names_and_limits():
    execution, scheduler = RedisLock.for_execution(None, Settings()), RedisLock.for_scheduler(None, Settings())
    assert (execution.name, execution.wait, execution.hold) == (NAME, timedelta(hours=4), timedelta(hours=4))
    assert (scheduler.name, scheduler.wait) == ("update_products_hourly_global", timedelta(0))
    assert scheduler.hold == timedelta(hours=6)
    assert execution.lease < timedelta(minutes=1)


def test_the_name_is_the_key_and_its_value_says_who_holds_it(scenario, client):
    async def hold(lock):
        async with lock("flow shoes"):
            assert client.get(NAME).startswith("flow shoes (pid ")
            assert 0 < client.ttl(NAME) <= 30

    scenario(hold)
    assert client.keys() == []


def test_waiters_go_in_order_of_arrival_and_a_looping_holder_goes_last(scenario):
    async def contend(lock):
        order, waiters = [], []
        async with turn(lock, "greedy", order):
            for name in "zyxwv":
                waiters.append(asyncio.create_task(take_turn(lock, name, order)))
                await queued(lock, len(waiters))
        await take_turn(lock, "greedy", order)
        await asyncio.gather(*waiters)
        return order

    assert scenario(contend) == ["greedy", *"zyxwv", "greedy"]


def test_it_is_renewed_while_its_holder_lives(scenario, client):
    async def hold(lock):
        async with lock("slow"):
            await asyncio.sleep(3.5)
            return client.get(NAME)

    assert scenario(hold, lock_lease=3).startswith("slow")


@pytest.mark.parametrize("wait", [0.001, 0.3])
def test_a_waiter_gives_up_naming_the_holder_and_leaves_its_key(scenario, client, wait):
    client.set(NAME, "an operator")
    with pytest.raises(LockBusyError, match="held by an operator"):
        scenario(lambda lock: take_turn(lock, "late", []), lock_wait=wait, lock_lease=3)
    assert client.keys() == [NAME]


def test_a_waiter_notices_when_an_operator_deletes_the_key(scenario, client):
    client.set(NAME, "stuck", ex=14400)

    async def wait(lock):
        waiter = asyncio.create_task(take_turn(lock, "next", []))
        await queued(lock, 1)
        client.delete(NAME)
        deleted = time.monotonic()
        await waiter
        return time.monotonic() - deleted

    assert scenario(wait) < 10


def test_a_dead_or_cancelled_waiter_holds_nobody_up(scenario, client):
    client.zadd(f"{NAME}:queue", {"killed": 1})
    seconds, microseconds = client.time()
    client.zadd(f"{NAME}:alive", {"killed": (seconds + microseconds / 1e6 + 0.3) * 1000})

    async def wait(lock):
        order = []
        cancelled = asyncio.create_task(take_turn(lock, "cancelled", order))
        await asyncio.sleep(0)
        cancelled.cancel()
        await take_turn(lock, "alive", order)
        return order

    assert scenario(wait, lock_lease=3) == ["alive"]


def test_a_holder_whose_key_is_taken_is_stopped_and_leaves_the_new_holder_alone(scenario, client):
    async def hold(lock):
        async with lock("first"):
            client.set(NAME, "second")
            await asyncio.sleep(60)

    with pytest.raises(LockLostError, match="expired or was deleted"):
        scenario(hold, lock_lease=3)
    assert client.get(NAME) == "second"


def test_the_body_keeps_its_own_error_when_the_lock_is_gone(scenario, client):
    async def hold(lock):
        async with lock("first"):
            client.delete(NAME)
            raise TimeoutError("its own")

    with pytest.raises(TimeoutError, match="its own"):
        scenario(hold)


def test_a_holder_past_its_limit_is_stopped_and_keeps_the_key_until_its_thread_ends(scenario, client):
    stops, seen = [], []

    def work():
        while len(stops) < 3:
            time.sleep(0.01)
        seen.append(client.get(NAME))

    async def hold(lock):
        async with lock("slow"):
            await in_thread(work, lambda: stops.append(1))

    with pytest.raises(CatalogError, match="for longer than"):
        scenario(hold, lock_hold=0.1)
    assert seen[0].startswith("slow")
    assert client.get(NAME) is None
