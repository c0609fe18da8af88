"""`flow diagnose`, for each reason why a shop can be stale."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from columnar_ingest.catalog import Database, Flow, Registry, Settings
from columnar_ingest.worker.jobs import open_queue
from columnar_ingest.worker.locks import EXECUTION_LOCK, RedisLock
from tests.catalog.shop import items, until, xml
from tests.cli.test_flow import cli  # noqa: F401
from tests.servers import database_url, redis_url, sql  # noqa: F401


@pytest.fixture
def says(cli):  # noqa: F811
    def says(state, *words):
        assert cli("flow diagnose shoes --json")["state"] == state
        text = cli("flow diagnose shoes")
        assert [word for word in words if word not in text] == []
        assert len(text.splitlines()) <= 8

    return says


def announce_a_worker():
    async def announce():
        async with open_queue(Settings()) as queue:
            await queue.worker_info("one", queue_key=queue.name, ttl=600)

    asyncio.run(announce())


def test_it_tells_the_last_good_load_what_came_after_and_what_to_do(cli, says):  # noqa: F811
    says("unattended", "Last good load: never", "No worker is running", "flow run shoes")
    announce_a_worker()
    says("new", "has never run")
    good = cli("flow run shoes --json")["flow_execution_id"]
    says("fresh", good, "30 inserted", "Nothing.")
    cli.feed.write_text(xml(items(range(30)), cut=True))
    cli("flow run shoes")
    says("short", good, "short: 1 run", "cut off")
    cli.offer(items(range(3)))
    cli("flow run shoes", code=1)
    says("held", good, "UTC. The snapshot lacks 27 of 30", "flow approve shoes")
    cli.feed.unlink()
    cli("flow run shoes", code=1), cli("flow run shoes", code=1)
    says("failed", good, "failed: 2 runs", "cannot be read", "flow held shoes")
    cli.offer(items(range(30)))
    says("fresh", cli("flow run shoes --json")["flow_execution_id"], "Since then: no run")
    assert "Did you mean" in cli("flow diagnose shoe --json", code=1)["error"]


def test_a_load_that_was_undone_is_not_the_last_good_one(cli, says):  # noqa: F811
    announce_a_worker()
    good = cli("flow run shoes --json")["flow_execution_id"]
    cli.offer(items(range(30), price="12.00 EUR"))
    cli("flow run shoes")
    again = cli("flow run shoes --json")["flow_execution_id"]
    cli("flow undo shoes")
    says("undone", f"run {good}:", "undone: 1 run", "--dry-run", "Its data is as an undo left it.")
    cli("flow run shoes", code=1)
    says("held", f"run {good}:", "undone: 1 run", "held: 1 run")
    cli(f"flow undo shoes --to {again}")
    assert cli("flow diagnose shoes --json")["last_good_load"]["flow_execution_id"] == again
    cli("flow run shoes")
    says("fresh", "Its data is from 2")


def test_pruning_does_not_make_an_undone_load_a_good_one(cli, says):  # noqa: F811
    good = cli("flow run shoes --json")["flow_execution_id"]
    cli.offer(items(range(30), price="12.00 EUR"))
    cli("flow run shoes"), cli("flow undo shoes"), cli("db prune-changes --keep-days 0")
    says("undone", f"run {good}:")


def test_a_flow_that_was_retired_and_resumed_is_not_fresh_until_its_products_are_back(cli, says):  # noqa: F811
    announce_a_worker()
    cli("flow run shoes"), cli("flow retire shoes"), cli("flow resume shoes")
    says("resumed", "retired: 1 run", "archived until its next run", "flow run shoes")
    cli("flow undo shoes")
    says("fresh", "Nothing.")
    cli("flow retire shoes"), cli("flow resume shoes"), cli("flow run shoes")
    says("fresh", "Since then: no run")


def test_it_tells_when_a_feed_that_still_loads_last_changed(cli, says):  # noqa: F811
    cli("flow run shoes")
    sql(cli.database, "UPDATE catalog.load SET loaded_at = '2020-03-01 09:00Z'")
    cli("flow run shoes")
    says("fresh", "last changed at 2020-03-01 09:00 UTC")


def test_it_tells_why_nothing_runs(cli, says, monkeypatch):  # noqa: F811
    cli("flow run shoes")
    sql(cli.database, "UPDATE catalog.data_flow SET synced_at = synced_at - interval '1 day'")
    says("unattended", "is stale", "columnar-ingest worker")
    announce_a_worker()
    says("stale", "SCHEDULE")
    cli("flow enqueue shoes")
    says("queued", "add workers")
    with monkeypatch.context() as patch:
        patch.setenv("COLUMNAR_INGEST_REDIS_URL", "unix:///nowhere/redis.sock")
        says("unreachable", "REDIS_URL")
    sql(cli.database, """UPDATE catalog.data_flow SET config = '{"client": "gone"}'""")
    says("invalid", "flow set shoes")
    cli("merchant set acme --status offline")
    says("unscheduled", "merchant is offline", "merchant set acme --status online")
    cli("flow pause shoes")
    says("paused", "flow resume shoes")
    sql(cli.database, "UPDATE catalog.data_flow SET retired_at = now()")
    says("retired", "archived")


def test_it_tells_who_holds_the_lock_that_a_run_waits_for(cli, says):  # noqa: F811
    async def run():
        with Database(cli.database) as database:
            async with open_queue(Settings()) as queue:
                lock = RedisLock.for_execution(queue.redis, queue.settings)
                return await Flow(Registry(database).flow("shoes"), database, lock=lock).run()

    with redis.from_url(os.environ["COLUMNAR_INGEST_REDIS_URL"]) as server, ThreadPoolExecutor(1) as pool:
        server.set(EXECUTION_LOCK, "flow boots")
        running = pool.submit(asyncio.run, run())
        try:
            until(lambda: server.zcard(f"{EXECUTION_LOCK}:queue"))
            says("waiting", "held by flow boots", "began its lock step")
        finally:
            server.delete(EXECUTION_LOCK)
        assert running.result().status == "completed"
