"""PostgreSQL and Redis behind connections that stay open and say nothing."""

import asyncio
import signal
import time

import psycopg
import pytest
from redis import RedisError

from columnar_ingest.catalog import Database, migrations
from columnar_ingest.catalog.database import WRITER_LOCK, SilentError, UnreachableError
from columnar_ingest.catalog.load import ahead
from columnar_ingest.cli import main
from columnar_ingest.worker import RedisLock, enqueue_flow
from columnar_ingest.worker.connection import connect
from columnar_ingest.worker.jobs import open_queue
from columnar_ingest.worker.locks import EXECUTION_LOCK
from columnar_ingest.worker.process import work
from tests.catalog.shop import item, items, loads_stall, until, writers
from tests.relay import Relay
from tests.servers import create_database, sql

IN_COPY = b"PGCOPY"
IN_TIMELINE = b'["load", "started"'


@pytest.fixture
def postgres(cluster):
    with Relay(cluster.url) as relay:
        yield relay


@pytest.fixture
def queue_relay(cluster, monkeypatch):
    monkeypatch.setattr("columnar_ingest.worker.connection.COMMAND_TIMEOUT", 1.5)
    with Relay(cluster.values["redis_url"]) as relay:
        yield relay


def database(cluster, url, **limits):
    return Database(url, settings=cluster.settings(**{"database_timeout": 1.5} | limits))


def run(cluster, shop, url, **limits):
    """One run under the real lock."""

    async def locked():
        settings = cluster.settings(**limits)
        async with connect(settings) as redis:
            return await shop.flow(RedisLock.for_execution(redis, settings), **limits).run()

    with database(cluster, url, **limits) as shop.database:
        return asyncio.run(locked())


@pytest.mark.parametrize(
    ("at", "delivered", "loaded"),
    [
        (b"pg_type", False, False),
        (b"BEGIN ISOLATION", False, False),
        (b"string_agg", True, False),
        (IN_TIMELINE, False, False),
        (IN_COPY, False, False),
        (b"COMMIT\0", False, False),
        (b"COMMIT\0", True, True),
    ],
    ids=["connecting", "begin", "reading", "timeline", "copy", "commit lost", "answer to commit lost"],
)
def test_a_load_whose_connection_falls_silent_fails_and_frees_both_locks(cluster, postgres, at, delivered, loaded):
    shop = cluster.shop("shop").offer(items(range(3)))
    postgres.silence(at, delivered=delivered)
    result = run(cluster, shop, postgres.url)
    assert isinstance(result.error, SilentError)
    assert "COLUMNAR_INGEST_DATABASE_TIMEOUT" in result.message
    assert ("whole or not at all" in result.message) == at.startswith(b"COMMIT")
    assert (len(shop.live()), len(shop.live("sku"))) == (3 * loaded, 3 * loaded)
    assert (writers(cluster.url), cluster.redis.keys(), shop.results()) == (0, [], ["failed"])
    assert shop.database.fell_silent


@pytest.mark.parametrize("least", [1, 1000], ids=["reading ahead", "judging ahead"])
def test_a_silence_ahead_of_the_lock_fails_no_load_and_leaves_no_transaction_open(
    cluster, postgres, monkeypatch, least
):
    monkeypatch.setattr(ahead, "LEAST_PRODUCTS", least)
    shop = cluster.shop("shop")
    shop.sync(items(range(3)))
    postgres.silence(b"string_agg", delivered=True)
    result = run(cluster, shop.offer(items(range(4))), postgres.url, lock_lease=1, load_idle_timeout=3)
    assert (result.status, len(shop.live()), postgres.fell_silent.is_set()) == ("completed", 4, True)
    # As a migration would. While it waits, so does every load.
    sql(cluster.url, "SET lock_timeout = '20s'; LOCK catalog.sku")


def test_a_silent_rollback_hides_neither_the_error_nor_the_lock(cluster, postgres):
    shop = cluster.shop("shop").offer([item(1)])
    sql(cluster.url, "DROP TABLE catalog.attribute; ALTER TABLE catalog.sku ADD CHECK (false)")
    postgres.silence(b"ROLLBACK")
    assert "check constraint" in run(cluster, shop, postgres.url).message
    assert writers(cluster.url) == 0


@pytest.mark.parametrize("at", [IN_COPY, IN_TIMELINE], ids=["copy", "timeline"])
def test_the_hold_ends_a_silence_that_is_not_yet_noticed(cluster, postgres, at):
    shop = cluster.shop("shop").offer([item(1)])
    postgres.silence(at)

    async def held_briefly():
        async with connect(cluster.settings()) as redis:
            return await shop.flow(RedisLock.for_execution(redis, cluster.settings(lock_hold=2))).run()

    with database(cluster, postgres.url, database_timeout=3600) as shop.database:
        assert "for longer than 0:00:02" in asyncio.run(held_briefly()).message
    assert (postgres.fell_silent.is_set(), writers(cluster.url), cluster.redis.keys()) == (True, 0, [])


def test_flow_run_cut_off_from_the_server_exits_1_and_the_next_flow_ends_its_session(cluster, postgres):
    cut, other = (cluster.shop(name).offer([item(1)]) for name in ("cut", "other"))
    postgres.silence(IN_COPY, everything=True)
    command = cluster.start(("columnar_ingest", "flow", "run", "cut"), database_url=postgres.url, lock_hold=6)
    assert command.wait(120) == 1
    assert (cluster.redis.keys(), writers(cluster.url)) == ([], 1)
    assert "Traceback" not in cluster.logs()
    assert run(cluster, other, cluster.url).status == "completed"
    assert (cut.live(), other.live()) == (set(), {"p1"})
    assert ("load", "failed") in cut.events()


@pytest.mark.parametrize("command", [("columnar_ingest", "worker"), ("saq", "columnar_ingest.worker.settings")])
def test_a_worker_whose_load_falls_silent_exits_1_and_leaves_the_job_to_another(cluster, postgres, command):
    cluster.shop("shop").offer([item(1)])
    postgres.silence(IN_COPY)
    asyncio.run(enqueue_flow("shop", settings=cluster.settings()))
    assert cluster.start(command, database_url=postgres.url, lock_hold=6).wait(120) == 1
    assert "fell silent in mid-load" in cluster.logs()
    assert (cluster.redis.exists(EXECUTION_LOCK), writers(cluster.url)) == (0, 0)
    assert not asyncio.run(enqueue_flow("shop", settings=cluster.settings())), "it went back on the queue"


def test_sigterm_ends_a_worker_whose_servers_are_both_silent(cluster, postgres, queue_relay):
    cluster.shop("shop").offer([item(1)])
    postgres.silence(IN_COPY, everything=True)
    asyncio.run(enqueue_flow("shop", settings=cluster.settings()))
    urls = {"database_url": postgres.url, "redis_url": queue_relay.url}
    worker = cluster.start(**urls, database_timeout=3600, shutdown_grace=0.2, lock_lease=4)
    assert postgres.fell_silent.wait(120)
    queue_relay.silence()
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(80) == 1


def test_a_load_that_is_slow_or_waits_for_a_lock_is_not_cut(cluster):
    shop = cluster.shop("shop").offer([item(1)])
    sql(
        cluster.url,
        "CREATE FUNCTION catalog.slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(2.5); "
        "RETURN NULL; END $$; CREATE TRIGGER slow AFTER INSERT ON catalog.sku EXECUTE FUNCTION catalog.slow()",
    )

    async def stalled_for_a_while():
        with loads_stall(cluster.url) as stalled:
            running = asyncio.create_task(asyncio.to_thread(run, cluster, shop, cluster.url))
            await asyncio.to_thread(until, stalled)
            await asyncio.sleep(2.5)
        return await running

    assert asyncio.run(stalled_for_a_while()).status == "completed"


def test_a_copy_over_a_slow_link_is_not_cut(cluster, postgres):
    shop = cluster.shop("shop").offer(items(range(8000)))
    postgres.pause = 0.05
    assert run(cluster, shop, postgres.url).counts.inserted == 8000
    [seconds] = [s for step, s in shop.events("step, seconds") if step == "load" and s]
    assert seconds > 3, "each of the two copies outlasted the timeout"


def test_a_slow_statement_is_waited_for_but_not_a_lock(cluster):
    with database(cluster, cluster.url) as slow, psycopg.connect(cluster.url) as blocker:
        assert slow.query("SELECT 1 AS one FROM pg_sleep(2.5)") == [{"one": 1}]
        blocker.execute("LOCK catalog.merchant")
        with pytest.raises(SilentError, match="for a lock that another session holds"):
            slow.query("SELECT * FROM catalog.merchant")


def test_a_migration_waits_for_a_writer_that_is_thinking_and_does_not_end_it(cluster):
    async def behind_a_writer():
        with psycopg.connect(cluster.url) as writer:
            writer.execute(f"SELECT pg_advisory_xact_lock({WRITER_LOCK})")
            migrating = asyncio.create_task(asyncio.to_thread(migrations.migrate, database(cluster, cluster.url)))
            await asyncio.sleep(3)
            assert not migrating.done()
        return await migrating

    before, after = asyncio.run(behind_a_writer())
    assert before == after


def test_a_migration_that_falls_silent_fails_and_changes_nothing(cluster, servers):
    url = create_database(servers, "template1")
    with Relay(url) as relay:
        relay.silence(b"CREATE TABLE catalog.sku")
        with pytest.raises(SilentError):
            migrations.migrate(database(cluster, relay.url))
    assert migrations.migrate(Database(url))[0] is None


@pytest.mark.parametrize("at", [None, b"catalog.data_flow"], ids=["connecting", "asking"])
def test_a_command_gives_up_on_a_silent_database(cluster, postgres, monkeypatch, capsys, at):
    monkeypatch.setenv("COLUMNAR_INGEST_DATABASE_URL", postgres.url)
    monkeypatch.setenv("COLUMNAR_INGEST_DATABASE_TIMEOUT", "1")
    postgres.silence(at)
    assert main(["flow", "list"]) == 1
    assert "PostgreSQL was silent for 1 s" in capsys.readouterr().err


def test_every_kind_of_call_to_a_silent_redis_ends(cluster, queue_relay):
    async def ask():
        async with open_queue(cluster.settings(redis_url=queue_relay.url)) as queue:
            await queue.add("shop")
            job = await queue.dequeue(1)
            queue_relay.silence()
            calls = [queue.add("other"), job.retry("again"), queue.redis.pubsub().psubscribe("*"), queue.disconnect()]
            return await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), 60)

    *failures, closed = asyncio.run(ask())
    assert [isinstance(failure, RedisError) for failure in failures] == [True] * 3
    assert closed is None


def test_a_burst_does_not_take_a_silent_redis_for_an_empty_queue(cluster, queue_relay):
    queue_relay.silence(b"BLMOVE", everything=True)
    with pytest.raises(UnreachableError, match="no answer"):
        asyncio.run(work(cluster.settings(redis_url=queue_relay.url), burst=True))


def test_one_silent_connection_to_redis_does_not_cost_the_lock(cluster, queue_relay, monkeypatch):
    monkeypatch.setattr("columnar_ingest.worker.connection.COMMAND_TIMEOUT", 60)
    settings = cluster.settings(redis_url=queue_relay.url, lock_lease=3)

    async def hold():
        async with connect(settings) as redis, RedisLock.for_execution(redis, settings)("me"):
            queue_relay.silence(b"EVALSHA")
            await asyncio.sleep(3.5)
            return cluster.redis.get(EXECUTION_LOCK)

    assert asyncio.run(hold()).startswith("me")
    assert queue_relay.fell_silent.is_set()


def test_a_cancelled_run_does_not_wait_for_a_store_that_hangs(cluster, monkeypatch):
    shop, began = cluster.shop("shop").offer([item(1)]), []
    monkeypatch.setattr("columnar_ingest.catalog.tasks._LEFT_BEHIND_AFTER", 0.2)
    monkeypatch.setattr("columnar_ingest.raw.snapshots.land", lambda *_: (began.append(1), time.sleep(3600)))

    async def cancel():
        running = asyncio.create_task(shop.flow().run())
        await asyncio.to_thread(until, lambda: began)
        running.cancel()
        await running

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel())
    assert shop.results() == ["failed"]


def test_locks_and_queue_work_over_a_unix_socket(cluster, tmp_path_factory):
    path, url = tmp_path_factory.mktemp("s") / "redis.sock", cluster.values["redis_url"]
    settings = cluster.settings(redis_url=f"unix://{url.removeprefix('redis://').partition('@')[0]}@{path}")
    shop = cluster.shop("shop").offer([item(1)])
    with Relay(url, path):
        assert asyncio.run(enqueue_flow("shop", settings=settings))
        asyncio.run(work(settings, burst=True))
    assert (shop.results(), shop.live()) == (["completed"], {"p1"})
