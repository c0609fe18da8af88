"""The scheduler and the flow job, with a worker in this process."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from saq import Status, Worker

from columnar_ingest import worker as package
from columnar_ingest.errors import CatalogError, ConfigurationError
from columnar_ingest.testing.origin import Origin, Reply
from columnar_ingest.worker import enqueue_flow
from columnar_ingest.worker.jobs import enqueue_due_flows, open_queue
from columnar_ingest.worker.locks import EXECUTION_LOCK, SCHEDULER_LOCK
from tests.catalog.shop import item, items, loads_stall, until, writers, xml
from tests.servers import sql


@asynccontextmanager
async def working(settings):
    worker = Worker(**package.settings(settings))
    task = asyncio.create_task(worker.start())
    try:
        yield worker
    finally:
        worker.event.set()
        await task
        await worker.queue.disconnect()


async def eventually(condition):
    return await asyncio.to_thread(until, condition)


async def finished(queue, name):
    async with asyncio.timeout(120):
        while not (job := await queue.job(f"flow:{name}")).completed:
            await asyncio.sleep(0.02)
    return job


def queued(cluster):
    return [job.rpartition(":")[2] for job in cluster.redis.lrange("saq:columnar-ingest:queued", 0, -1)]


def test_the_public_names():
    assert package.__all__ == [
        "RedisLock",
        "enqueue_flow",
        "run_product_flow_job",
        "settings",
        "update_products_hourly",
    ]


def test_the_scheduler_enqueues_what_is_due_stalest_first_and_once(cluster):
    names = ["fresh", "stale", "invalid", "never", "paused", "offline", "free"]
    shops = {name: cluster.shop(name) for name in names}
    for name in ("stale", "fresh"):
        shops[name].sync([item(1)])
    registry = shops["fresh"].registry
    registry.update_flow("paused", paused=True)
    registry.update_merchant("offline", status="offline")
    registry.update_merchant("free", plan="free")
    sql(cluster.url, """UPDATE catalog.data_flow SET config = '{"client": "gone"}' WHERE name = 'invalid'""")

    first, second = (asyncio.run(enqueue_due_flows(cluster.settings())) for _ in range(2))

    assert first["enqueued"] == second["already_queued"] == queued(cluster) == ["never", "stale", "fresh"]
    assert "gone" in first["invalid"]["invalid"]
    assert shops["invalid"].results() == ["failed", "failed"]


def test_a_second_scheduler_skips(cluster):
    cluster.shop("shop")
    cluster.redis.set(SCHEDULER_LOCK, "the first")
    assert asyncio.run(enqueue_due_flows(cluster.settings()))["skipped"]
    assert (queued(cluster), cluster.redis.get(SCHEDULER_LOCK)) == ([], "the first")


def test_jobs_outlast_the_longest_wait_and_the_longest_run(cluster):
    cluster.shop("shop")
    settings = cluster.settings(schedule="0 * * * *")

    async def job():
        assert [await enqueue_flow("shop", settings=settings) for _ in range(2)] == [True, False]
        async with open_queue(settings) as queue:
            return await queue.job("flow:shop")

    flow_job, [cron] = asyncio.run(job()), package.settings(settings)["cron_jobs"]
    assert (flow_job.function, cron.function.__name__) == ("run_product_flow_job", "update_products_hourly")
    assert min(flow_job.timeout, cron.timeout) > 8 * 3600
    assert (flow_job.heartbeat, flow_job.retries) == (60, 3)


def test_an_application_is_told_when_its_flow_will_not_run(cluster):
    cluster.shop("shop").registry.update_flow("shop", paused=True)
    with pytest.raises(CatalogError, match="paused"):
        asyncio.run(enqueue_flow("shop", settings=cluster.settings()))
    with pytest.raises(ConfigurationError, match="Did you mean 'shop'"):
        asyncio.run(enqueue_flow("shops", settings=cluster.settings()))


def test_a_wrong_schedule_is_refused_at_start(cluster):
    with pytest.raises(ConfigurationError, match="COLUMNAR_INGEST_SCHEDULE"):
        package.settings(cluster.settings(schedule="hourly"))


def test_the_sweep_spares_a_job_that_is_just_starting(cluster, monkeypatch):
    monkeypatch.setattr("columnar_ingest.worker.jobs._SECOND_LOOK", 1)

    async def scenario():
        async with open_queue(cluster.settings()) as queue:
            await queue.add("shop")
            job = await queue.dequeue(1)
            sweep = asyncio.create_task(queue.sweep())
            await asyncio.sleep(0.1)
            await job.update(status=Status.ACTIVE, started=job.queued)
            return await sweep

    assert asyncio.run(scenario()) == []


def test_a_flow_paused_after_it_was_queued_is_skipped(cluster):
    shop, settings = cluster.shop("shop").offer([item(1)]), cluster.settings()

    async def scenario():
        await enqueue_flow("shop", settings=settings)
        shop.registry.update_flow("shop", paused=True)
        async with working(settings) as worker:
            return await finished(worker.queue, "shop")

    assert (asyncio.run(scenario()).result["status"], shop.events()) == ("skipped", [])


def test_a_trigger_in_mid_run_is_not_lost(cluster):
    shop, settings = cluster.shop("shop").offer([item(1)]), cluster.settings()

    async def scenario():
        async with working(settings):
            with loads_stall(shop.url) as stalled:
                await enqueue_flow("shop", settings=settings)
                await eventually(stalled)
                shop.offer(items([1, 2]))
                assert not await enqueue_flow("shop", settings=settings)
            await eventually(lambda: len(shop.results()) == 2)

    asyncio.run(scenario())
    assert shop.live() == {"p1", "p2"}


def test_a_merchant_that_hangs_or_always_fails_leaves_the_others_fresh(cluster):
    settings = cluster.settings(concurrency=2)

    async def scenario():
        async with working(settings) as worker:
            for _ in range(2):
                await enqueue_due_flows(settings)
                jobs = [await finished(worker.queue, name) for name in ("failing", "sound")]
            assert (hanging.results(), hanging.events()[-1]) == ([], ("extract", "started"))
        return jobs

    with Origin({"/feed": Reply(xml([item(1)]), delay=200)}) as origin:
        hanging, failing = cluster.shop("hanging", url=f"{origin.url}/feed"), cluster.shop("failing")
        failing.path.unlink()
        sound = cluster.shop("sound").offer([item(1)])
        assert [job.status for job in asyncio.run(scenario())] == [Status.FAILED, Status.COMPLETE]
    assert (sound.results(), failing.results()) == (["completed"] * 2, ["failed"] * 2)


def test_with_the_wide_lock_whole_flows_run_one_after_another(cluster):
    settings = cluster.settings(lock_scope="flow")
    shops = [cluster.shop(f"shop{n}").offer([item(1)]) for n in range(3)]

    async def scenario():
        await enqueue_due_flows(settings)
        async with working(settings):
            await eventually(lambda: all(shop.results() == ["completed"] for shop in shops))

    asyncio.run(scenario())
    working_steps = "step IN ('extract', 'transform', 'load')"
    order = [
        n
        for (n,) in sql(
            cluster.url, f"SELECT data_flow_id FROM catalog.data_flow_timeline WHERE {working_steps} ORDER BY id"
        )
    ]
    assert order == [n for n in dict.fromkeys(order) for _ in range(6)]


def test_a_job_that_waits_longer_than_its_heartbeat_is_not_swept(cluster):
    shop, settings = cluster.shop("shop").offer([item(1)]), cluster.settings(job_heartbeat=2)
    cluster.redis.set(EXECUTION_LOCK, "somebody", px=4000)

    async def scenario():
        await enqueue_flow("shop", settings=settings)
        async with working(settings) as worker:
            return await finished(worker.queue, "shop")

    assert (asyncio.run(scenario()).result["inserted"], shop.results()) == (1, ["completed"])


def test_a_job_that_times_out_has_stopped_writing_before_its_lock_is_freed(cluster):
    shop, settings = cluster.shop("shop").offer([item(1)]), cluster.settings()

    async def scenario(stalled):
        async with working(settings) as worker:
            await worker.queue.enqueue("run_product_flow_job", key="flow:shop", flow="shop", timeout=3)
            await eventually(lambda: stalled() or shop.results())
            await eventually(lambda: not cluster.redis.exists(EXECUTION_LOCK))
            assert writers(shop.url) == 0
            return await finished(worker.queue, "shop")

    with loads_stall(shop.url) as stalled:
        assert "TimeoutError" in asyncio.run(scenario(stalled)).error
    assert (shop.live(), shop.results()) == (set(), ["failed"])


def test_a_stopping_worker_lets_a_load_commit_and_requeues_the_jobs_that_wait(cluster):
    loading, waiting = (cluster.shop(name).offer([item(1)]) for name in ("loading", "waiting"))
    settings = cluster.settings(shutdown_grace=120)

    async def scenario():
        async with working(settings) as worker:
            with loads_stall(cluster.url) as stalled:
                await enqueue_flow("loading", settings=settings)
                await eventually(stalled)
                await enqueue_flow("waiting", settings=settings)
                await eventually(lambda: ("lock", "started") in waiting.events())
                worker.event.set()
                await eventually(waiting.results)
                assert stalled()

    asyncio.run(scenario())
    assert (loading.results(), loading.live(), waiting.live()) == (["completed"], {"p1"}, set())
    assert cluster.redis.zscore("saq:columnar-ingest:incomplete", "saq:job:columnar-ingest:flow:waiting") is not None


@pytest.mark.parametrize("mishap", ["expires", "restarts"])
def test_a_lock_lost_under_a_live_holder_never_means_two_writers(cluster, servers, mishap):
    first, second = (cluster.shop(name).offer([item(1)]) for name in ("first", "second"))
    settings = cluster.settings(lock_lease=5, job_retry_delay=0.1)

    async def scenario():
        async with working(settings):
            with loads_stall(cluster.url) as stalled:
                await enqueue_flow("first", settings=settings)
                await eventually(stalled)
                if mishap == "restarts":
                    await asyncio.to_thread(lambda: (servers.redis.stop(), servers.redis.start()))
                cluster.redis.delete(EXECUTION_LOCK)
                await enqueue_flow("second", settings=settings)
                await eventually(lambda: len(stalled()) > 1 or first.results())
                assert len(stalled()) <= 1
            await eventually(lambda: first.live() and second.live())

    asyncio.run(scenario())
    failure = next(
        message
        for step, status, message in first.events("step, status, message")
        if status == "failed" and step == "flow"
    )
    assert "Lost product_flow_execution_lock" in failure
