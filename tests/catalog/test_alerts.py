"""Posts to the webhook: one for each turn of a flow's state."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import pytest

from columnar_ingest.catalog import Settings, alerts
from columnar_ingest.catalog.database import UnreachableError
from columnar_ingest.testing.origin import Origin, Reply
from columnar_ingest.worker.jobs import enqueue_due_flows
from tests.catalog.shop import Shop, items
from tests.servers import sql


@pytest.fixture
def hook(monkeypatch):
    with Origin() as origin:
        monkeypatch.setenv("COLUMNAR_INGEST_WEBHOOK_URL", origin.add("/hook/s3cret", "ok"))
        yield origin


@pytest.fixture
def schedule(database_url, redis_url):
    return lambda: asyncio.run(enqueue_due_flows(Settings(database_url=database_url, redis_url=redis_url)))


def posted(hook):
    """Since the last look."""
    found = [(request.json["flow"], request.json["status"]) for request in hook.requests]
    hook.requests.clear()
    return found


def age(shop, hours):
    ago = f"interval '{hours} hours'"
    columns = ", ".join(f"{name} = {name} - {ago}" for name in ("synced_at", "created_at", "idle_at"))
    sql(shop.url, f"UPDATE catalog.data_flow SET {columns}")


def test_each_turn_is_posted_once_and_a_dry_run_never(shop, hook):
    shop.sync(items(range(30)))
    assert posted(hook) == []
    for status, spoil in [
        ("failed", shop.path.unlink),
        ("held", lambda: shop.offer(items(range(3)))),
        ("short", lambda: shop.offer(items(range(30)), cut=True)),
    ]:
        spoil()
        shop.run(dry_run=True)
        assert posted(hook) == []
        shop.run(), shop.run()
        assert posted(hook) == [("shop", status)]
        shop.sync(items(range(30))), shop.run()
        assert posted(hook) == [("shop", "recovered")]
    shop.sync(items(range(3))), shop.approve()
    assert posted(hook) == [("shop", "held"), ("shop", "recovered")]


def test_a_stored_snapshot_that_loads_is_no_recovery_of_a_failing_shop(shop, hook):
    shop.sync(items([1]))
    shop.path.unlink()
    assert [shop.run(from_raw=raw).status for raw in (None, "latest", None)] == ["failed", "completed", "failed"]
    assert posted(hook) == [("shop", "failed")]


def test_a_post_names_the_flow_and_the_cause_as_text(database_url, tmp_path, hook):
    shop = Shop(database_url, tmp_path, "<!channel> & co")
    with shop.database:
        result = shop.run()
    [post] = [request.json for request in hook.requests]
    assert post["text"].startswith("Flow &lt;!channel&gt; &amp; co has failed: The feed")
    assert (post["flow"], post["message"]) == (shop.name, result.message)
    assert post["flow_execution_id"] == str(result.flow_execution_id)


def test_runs_at_once_post_once(shop, hook):
    with ThreadPoolExecutor(4) as pool:
        assert {result.status for result in pool.map(lambda _: shop.run(), range(4))} == {"failed"}
    assert posted(hook) == [("shop", "failed")]


@pytest.mark.parametrize("reply", [Reply(status=503), Reply(status=302, headers={"location": "/hook/s3cret"})])
def test_posts_that_failed_are_made_later_in_order(shop, hook, schedule, caplog, reply):
    hook.inject(lambda *_: reply, times=2)
    assert [shop.run().status, shop.sync(items([1])).status] == ["failed", "completed"]
    assert posted(hook) == [("shop", "failed")] * 2
    assert f"answered {reply.status}" in caplog.text
    assert "s3cret" not in caplog.text
    schedule(), schedule(), shop.run()
    assert posted(hook) == [("shop", "failed"), ("shop", "recovered")]


def test_a_hanging_webhook_fails_no_load_and_holds_no_lock(shop, monkeypatch, caplog):
    locked, seen = threading.Event(), []

    @asynccontextmanager
    async def lock(owner):
        locked.set()
        yield
        locked.clear()

    monkeypatch.setattr(alerts, "POST_TIMEOUT", 0.5)
    shop.offer(items(range(3)), cut=True)
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as pool:
        server.settimeout(60)
        accepted = pool.submit(lambda: (server.accept()[0], seen.append(locked.is_set()))[0])
        result = asyncio.run(shop.flow(lock, webhook_url=f"http://127.0.0.1:{server.getsockname()[1]}/s3cret").run())
        accepted.result().close()
    assert (result.status, result.counts.inserted, seen) == ("completed", 2, [False])
    assert "Could not post" in caplog.text


def test_a_failure_that_is_about_to_be_retried_is_not_posted(shop, hook):
    def lock(owner):
        raise UnreachableError("Redis cannot be used.")

    flow = shop.offer(items([1])).flow(lock)
    for flow.retried, expected in ((True, []), (False, [("shop", "failed")])):
        asyncio.run(flow.run())
        assert posted(hook) == expected


def test_the_scheduler_finds_what_is_stale_or_invalid(shop, hook, schedule, tmp_path):
    _, paused, failing, _ = (Shop(shop.url, tmp_path, name) for name in ("never", "paused", "failing", "invalid"))
    shop.sync(items([1])), paused.sync(items([1])), failing.run()
    shop.registry.update_flow("paused", paused=True)
    sql(shop.url, """UPDATE catalog.data_flow SET config = '{"client": "gone"}' WHERE name = 'invalid'""")
    sql(shop.url, f"UPDATE catalog.data_flow SET created_at = '{datetime.now(UTC)}'")  # by the tests' clock
    age(shop, 2), schedule()
    assert posted(hook) == [("failing", "failed"), ("invalid", "failed")]
    age(shop, 2), schedule(), schedule()
    assert sorted(posted(hook)) == [("never", "stale"), ("shop", "stale")]
    shop.registry.update_flow("paused", paused=False)
    schedule(), shop.run(from_raw="latest")
    assert posted(hook) == []
    shop.run()
    assert posted(hook) == [("shop", "recovered")]


@pytest.mark.parametrize(
    ("chosen", "hours"),
    [({}, 3), ({"schedule": "0 6 * * *"}, 54.5), ({"schedule": "0 0 29 2 *"}, 3), ({"stale_after": 1800}, 0.5)],
)
def test_stale_follows_the_schedule_unless_it_is_set(chosen, hours):
    now = datetime(2026, 3, 10, 12, 30, tzinfo=UTC)
    assert now - Settings(**chosen).stale_before(now) == timedelta(hours=hours)
