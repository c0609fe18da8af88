"""A run's steps, its timeline, and stopping it."""

import asyncio
import time
from contextlib import asynccontextmanager

import pytest

from columnar_ingest import catalog
from columnar_ingest.catalog.database import TransientError
from columnar_ingest.errors import StoreError
from columnar_ingest.raw import snapshots
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.testing.origin import Origin, Reply
from tests.catalog.shop import Shop, counts, item, items, loads_stall, until, writers
from tests.servers import sql

OTHERS = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'columnar-ingest'"


def test_the_public_names():
    assert catalog.__all__ == [
        "DataFlow",
        "DataFlowTimeline",
        "Database",
        "Flow",
        "FlowResult",
        "Merchant",
        "Registry",
        "Settings",
    ]


def test_each_step_records_its_start_and_its_end_with_counts_and_duration(shop):
    result = shop.sync(items(range(3)))
    rows = shop.events("flow_execution_id, step, status, seconds, details")
    assert {row[0] for row in rows} == {result.flow_execution_id}
    assert [row[1] for row in rows if row[2] == "started"] == [
        "flow",
        "extract",
        "transform",
        "lock",
        "load",
        "archive",
    ]
    ends = {step: (seconds, details) for _, step, status, seconds, details in rows if status == "completed"}
    assert list(ends) == ["extract", "transform", "lock", "archive", "load", "flow"]
    assert all(seconds > 0 for seconds, _ in ends.values())
    assert ends["transform"][1]["products"] == ends["load"][1]["inserted"] == ends["flow"][1]["inserted"] == 3


def test_a_failed_load_is_rolled_back_whole_and_its_timeline_survives(shop):
    shop.sync(items(range(3)))
    sql(shop.url, "ALTER TABLE catalog.product ADD CONSTRAINT never_archived CHECK (archived_at IS NULL)")
    synced_at = shop.registry.flow("shop").synced_at
    result = shop.offer([item(0, price="99.00 EUR"), item(1), item(7)]).run()
    assert (result.status, counts(result)) == ("failed", (0, 0, 0, 0, 0))
    assert not isinstance(result.error, TransientError)
    assert shop.column("sku", "price", "archived_at IS NULL") == {"s0": 10, "s1": 10, "s2": 10}
    assert shop.registry.flow("shop").synced_at == synced_at
    assert shop.events()[-3:] == [("archive", "failed"), ("load", "failed"), ("flow", "failed")]
    assert "never_archived" in shop.events("message")[-1][0]


def test_a_failed_fetch_changes_nothing_and_says_why(shop):
    shop.sync(items(range(3)))
    shop.path.unlink()
    result = shop.run()
    assert (result.status, result.completeness, len(shop.live())) == ("failed", "short", 3)
    assert "shop.feed" in result.message
    assert shop.events()[-2:] == [("extract", "failed"), ("flow", "failed")]


def test_drafts_load_with_their_status_and_a_missing_price_is_null(shop):
    shop.path.write_text("Handle,Title,Status,Option1 Name,Option1 Value,Variant Price\nmug,Mug,draft,Size,L,\n")
    assert counts(shop.run()) == (1, 0, 0, 0, 0)
    assert shop.column("product", "status") == {"mug": "draft"}
    assert list(shop.column("sku", "price").values()) == [None]


def test_a_dry_run_shows_the_changes_without_lock_or_write(shop):
    shop.sync(items(range(3)))
    before = shop.versions(), shop.events(), shop.registry.flow("shop")
    shop.offer([item(0), item(1, price="5.00 EUR"), item(3)])
    result = asyncio.run(shop.flow(lock=None).run(dry_run=True))
    assert result.examples == {"inserted": ["p3"], "updated": ["p1"], "archived": ["p2"]}
    assert (shop.versions(), shop.events(), shop.registry.flow("shop")) == before
    assert counts(result) == counts(shop.run()) == (1, 1, 1, 1, 0)


def test_the_catalogue_is_rebuilt_from_raw_and_a_named_snapshot_rolls_it_back(shop):
    shop.sync([item(1)])
    shop.sync([item(1, price="20.00 EUR")])
    shop.run()
    shop.path.unlink()
    sql(shop.url, "TRUNCATE catalog.product, catalog.sku, catalog.attribute")
    assert shop.run(from_raw="latest").counts.inserted == 1
    assert shop.column("sku", "price") == {"s1": 20}
    first, _ = snapshots.snapshot_ids(Partitions(shop.store), "catalog/shop/raw")
    shop.run(from_raw=first)
    assert shop.column("sku", "price") == {"s1": 10}
    shop.run(from_raw="latest")
    assert shop.column("sku", "price") == {"s1": 20}


def test_old_snapshots_are_pruned_when_the_flow_says_so(shop):
    shop.configure(keep_snapshots=2)
    for price in "123":
        shop.sync([item(1, price=price)])
    assert len(snapshots.snapshot_ids(Partitions(shop.store), "catalog/shop/raw")) == 2


@pytest.mark.parametrize(("scope", "fetched_before"), [("load", True), ("flow", False)])
def test_the_lock_covers_the_load_or_the_whole_flow(shop, scope, fetched_before):
    seen = []

    @asynccontextmanager
    async def lock(owner):
        seen.append((("extract", "started") in shop.events(), len(shop.live())))
        yield
        seen.append(len(shop.live()))

    asyncio.run(shop.offer([item(1)]).flow(lock, lock_scope=scope).run())
    assert seen == [(fetched_before, 0), 1]


def test_a_waiting_flow_holds_no_connection_and_loads_from_disk(shop, monkeypatch):
    monkeypatch.setattr("columnar_ingest.catalog.connections.LINGER", 0.2)
    monkeypatch.setattr("columnar_ingest.catalog.load.incoming._SPILL_AFTER", 0)

    @asynccontextmanager
    async def lock(owner):
        await asyncio.to_thread(until, lambda: sql(shop.url, f"SELECT count(*) {OTHERS}") == [(0,)])
        yield

    assert asyncio.run(shop.offer(items(range(3))).flow(lock, waiting_bytes=0).run()).counts.inserted == 3


def test_a_hanging_fetch_is_ended_by_its_timeout(shop):
    with Origin({"/feed": Reply("late", delay=100)}) as origin:
        shop.configure(url=f"{origin.url}/feed")
        began = time.monotonic()
        result = asyncio.run(shop.flow(fetch_timeout=0.2).run())
    assert "COLUMNAR_INGEST_FETCH_TIMEOUT" in result.message
    assert time.monotonic() - began < 30


def test_a_cancelled_load_has_rolled_back_before_the_lock_is_freed(shop):
    at_release = []

    @asynccontextmanager
    async def lock(owner):
        try:
            yield
        finally:
            at_release.append(writers(shop.url))

    async def cancel_twice(stalled):
        task = asyncio.create_task(shop.offer(items(range(3))).flow(lock).run())
        await asyncio.to_thread(until, stalled)
        for _ in range(2):
            task.cancel()
            await asyncio.sleep(0)
        await task

    with loads_stall(shop.url) as stalled, pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel_twice(stalled))
    assert (at_release, shop.live()) == ([0], set())
    assert shop.events()[-2:] == [("load", "failed"), ("flow", "failed")]


def test_without_any_outer_lock_there_is_still_one_writer(shop, tmp_path):
    other = Shop(shop.url, tmp_path, "other").offer([item(1)])
    queued = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"

    async def both():
        with loads_stall(shop.url) as stalled:
            first = asyncio.create_task(shop.offer([item(1)]).flow().run())
            await asyncio.to_thread(until, stalled)
            second = asyncio.create_task(other.flow().run())
            await asyncio.to_thread(until, lambda: sql(shop.url, queued))
            assert ("load", "started") not in other.events()
        return await asyncio.gather(first, second)

    assert [result.counts.inserted for result in asyncio.run(both())] == [1, 1]


def test_a_frozen_holder_loses_the_writers_lock_and_commits_nothing(shop, monkeypatch):
    def freeze(tables, *arguments):
        until(lambda: writers(shop.url) == 0)

    monkeypatch.setattr("columnar_ingest.catalog.load.tables.FlowTables.archive", freeze)
    result = asyncio.run(shop.offer([item(1)]).flow(lock_lease=0.1, load_idle_timeout=0.5).run())
    assert isinstance(result.error, TransientError)
    assert shop.live() == set()


def test_a_connection_lost_in_mid_load_is_worth_another_attempt(shop):
    async def cut(stalled):
        task = asyncio.create_task(shop.offer([item(1)]).flow().run())
        [(pid,)] = await asyncio.to_thread(until, stalled)
        sql(shop.url, "SELECT pg_terminate_backend(%s)", pid)
        return await task

    with loads_stall(shop.url) as stalled:
        assert isinstance(asyncio.run(cut(stalled)).error, TransientError)
    assert shop.run().counts.inserted == 1


def test_a_flow_lands_remaps_and_prunes_on_s3(shop, s3_store):
    shop.store = s3_store
    shop.configure(keep_snapshots=2)
    for price in ("1 EUR", "2 EUR", "3 EUR", "3 EUR"):
        shop.sync([item(1, price=price)])
    older, _ = snapshots.snapshot_ids(Partitions(s3_store), shop.registry.flow("shop").raw_key)
    assert counts(shop.run(from_raw=older)) == (0, 1, 0, 0, 0)
    assert shop.column("sku", "price") == {"s1": 2}


@pytest.fixture(params=[0, 2**30], ids=["mapped while it lands", "mapped after"])
def either_order(request, monkeypatch):
    monkeypatch.setattr("columnar_ingest.catalog.flow._SMALL_BYTES", request.param)


@pytest.mark.usefixtures("either_order")
def test_nothing_is_loaded_unless_raw_has_landed(shop, monkeypatch):
    def full(*_):
        time.sleep(0.2)  # the mapping is done by now
        raise StoreError("No space left on device.")

    monkeypatch.setattr(Partitions, "draft", full)
    result = shop.offer(items(range(3))).run()
    assert (result.status, result.message, shop.live()) == ("failed", "No space left on device.", set())
    assert shop.events()[-2:] == [("extract", "failed"), ("flow", "failed")]


@pytest.mark.usefixtures("either_order")
def test_a_feed_that_cannot_be_mapped_lands_all_the_same(shop):
    shop.path.write_text("a,b\n1,2\n")
    assert shop.run().status == "failed"
    assert shop.events()[-4:-1] == [("extract", "completed"), ("transform", "started"), ("transform", "failed")]
    assert snapshots.reopen(Partitions(shop.store), shop.registry.flow("shop").raw_key).feeds[0].body == b"a,b\n1,2\n"
