"""An identical feed skips mapping, and only when mapping and loading it would change nothing."""

import asyncio
import os
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from columnar_ingest.catalog import flow as flow_module
from columnar_ingest.catalog import reports, settled
from columnar_ingest.catalog.load.stored import StoredFlow
from columnar_ingest.testing.origin import Origin, Reply
from tests.catalog.shop import counts, item, items, no_lock, until
from tests.servers import sql

FEED = [*items(range(30)), item(3, price="12.00 EUR"), item(40, price="ask us")]


@pytest.fixture
def mappings(monkeypatch):
    """Has one entry for each time that a snapshot is mapped."""
    calls, transform = [], flow_module.transform

    def counted(*arguments, **options):
        calls.append(None)
        return transform(*arguments, **options)

    monkeypatch.setattr(flow_module, "transform", counted)
    return calls


def story(shop, result):
    events = reports.timeline(shop.database, shop.registry.flow("shop"), flow_execution_id=result.flow_execution_id)
    told = [(e.step, e.status, {**e.details, "batches": 0}, e.step != "transform" and e.message) for e in events]
    return replace(result, flow_execution_id=None), told


def test_a_skipped_run_reports_what_a_whole_one_does(shop, mappings):
    shop.sync(FEED)
    before, flow = shop.versions(), shop.registry.flow("shop")
    rejects = reports.rejects(shop.database, flow)
    skipped = shop.run()
    assert len(mappings) == 1
    assert (shop.versions(), reports.rejects(shop.database, flow)) == (before, rejects)
    assert shop.registry.flow("shop").synced_at > flow.synced_at
    sql(shop.url, "UPDATE catalog.data_flow SET settled = NULL")
    assert story(shop, skipped) == story(shop, shop.run())
    assert (len(mappings), counts(skipped)) == (2, (0, 0, 30, 0, 1))
    assert any("duplicate" in note for note in skipped.notes)


CAUSES = {
    "configuration": lambda shop, _: shop.configure(currency="USD"),
    "upgrade": lambda _, patch: patch.setattr(settled, "CODE", "another release"),
    "a day": lambda _, patch: patch.setattr(flow_module, "datetime", later(timedelta(hours=25))),
    "clock set back": lambda _, patch: patch.setattr(flow_module, "datetime", later(timedelta(hours=-1))),
    "from raw": lambda shop, _: shop.run(from_raw="latest"),
    "hold": lambda shop, _: shop.sync(items(range(3))),
    "short": lambda shop, _: shop.sync(items(range(30), price="11.00 EUR"), cut=True),
    "other load": lambda shop, _: shop.sync(items(range(30), price="11.00 EUR")),
    "deleted by hand": lambda shop, _: sql(shop.url, "DELETE FROM catalog.sku WHERE external_id = 's1'"),
    "archived by hand": lambda shop, _: sql(shop.url, "UPDATE catalog.product SET archived_at = now()"),
    "rehashed by hand": lambda shop, _: sql(shop.url, "UPDATE catalog.sku SET content_hash = id, price = 9"),
    "rejects deleted": lambda shop, _: sql(shop.url, "DELETE FROM catalog.reject"),
    "another release's": lambda shop, _: sql(shop.url, """UPDATE catalog.data_flow SET settled = '{"a": 1}'"""),
}


def later(by):
    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + by

    return Later


@pytest.mark.parametrize("cause", CAUSES)
def test_what_could_change_the_result_defeats_the_skip(shop, mappings, monkeypatch, cause):
    shop.sync(FEED)
    state = shop.live(), shop.column("sku", "price")
    CAUSES[cause](shop, monkeypatch)
    mappings.clear()
    assert shop.sync(FEED).status == "completed"
    assert (len(mappings), shop.live(), shop.column("sku", "price")) == (1, *state)


def test_the_stored_rows_of_a_rejected_product_neither_defeat_the_skip_nor_hide_a_change(shop, mappings):
    shop.sync(items([*range(31), 40])), shop.sync(FEED), shop.run()
    assert (len(mappings), "p40" in shop.live()) == (2, True)
    sql(shop.url, "UPDATE catalog.sku SET archived_at = CASE external_id WHEN 's1' THEN now() END")
    shop.run()
    assert shop.live("sku") == {f"s{number}" for number in (*range(30), 40)}


def test_an_undo_and_a_retirement_defeat_the_skip(shop):
    shop.sync(items(range(30))), shop.sync(items(range(30), price="11.00 EUR"))
    asyncio.run(shop.flow().undo())
    assert shop.run().status == "held"
    shop.sync(items(range(30))), shop.run()
    asyncio.run(shop.flow().retire())
    assert shop.run().status == "failed"
    shop.registry.update_flow("shop", paused=False)
    assert counts(shop.run()) == (0, 30, 0, 0, 0)


def test_a_held_short_dry_or_stored_snapshot_is_mapped_each_time(shop, mappings):
    shop.sync(FEED)
    shop.run(dry_run=True), shop.run(from_raw="latest")
    assert [shop.sync(items(range(3))).status for _ in range(2)] == ["held", "held"]
    assert [shop.sync(FEED, cut=True).completeness for _ in range(2)] == ["short", "short"]
    assert len(mappings) == 7


def test_a_snapshot_that_landed_but_failed_to_load_is_loaded_next_time(shop):
    def lock(owner):
        raise OSError("No lock.")

    shop.sync([item(1)])
    assert asyncio.run(shop.offer([item(1, price="11.00 EUR")]).flow(lock).run()).status == "failed"
    assert counts(shop.run()) == (0, 1, 0, 0, 0)


def test_a_file_with_the_same_size_time_and_opening_is_still_read(shop, monkeypatch):
    monkeypatch.setattr(settled, "_OPENING_BYTES", 10)
    shop.sync([item(1)])
    before = shop.path.stat()
    shop.offer([item(1, price="11.00 EUR")])
    os.utime(shop.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert shop.path.stat().st_size == before.st_size
    assert counts(shop.run()) == (0, 1, 0, 0, 0)


def test_a_sale_begins_and_ends_on_time(shop, mappings, monkeypatch):
    now = datetime.now(UTC)
    dates = "/".join(f"{now + timedelta(hours=hours):%FT%TZ}" for hours in (2, 4))
    shop.offer([item(1, sale_price="8.00 EUR", sale_price_effective_date=dates)])
    seen = []
    for hours in (0, 1.9, 2, 3.9, 4, 5):
        monkeypatch.setattr(flow_module, "datetime", later(timedelta(hours=hours)))
        shop.run()
        seen.append((shop.column("sku", "price")["s1"], len(mappings)))
    assert seen == [(10, 1), (10, 1), (8, 2), (8, 2), (10, 3), (10, 3)]


def test_a_load_during_the_wait_for_the_lock_is_not_passed_over(shop):
    shop.sync([item(1)])

    @asynccontextmanager
    async def lock(owner):
        await asyncio.to_thread(shop.sync, [item(1, price="11.00 EUR")])
        yield

    result = asyncio.run(shop.flow(lock).run())
    assert "began later" in result.message
    assert shop.column("sku", "price") == {"s1": 11}


def test_a_small_flow_is_compared_before_it_has_the_lock(shop, monkeypatch):
    shop.sync(items(range(3)))
    seen, compare = [], StoredFlow.compare
    monkeypatch.setattr(StoredFlow, "compare", lambda *arguments: seen.append("compare") or compare(*arguments))
    flow = shop.offer(items(range(4))).flow(lambda owner: seen.append("lock") or no_lock(owner))
    assert counts(asyncio.run(flow.run())) == (1, 0, 3, 0, 0)
    assert seen == ["compare", "lock"]


def test_it_is_compared_again_if_an_earlier_fetch_is_loaded_while_it_waits(shop):
    shop.sync([item(1), item(2)])

    async def overlapping():
        waiting, turn = asyncio.Event(), asyncio.Event()

        @asynccontextmanager
        async def first(owner):
            waiting.set()
            await turn.wait()
            yield

        @asynccontextmanager
        async def second(owner):
            turn.set()
            await earlier
            yield

        earlier = asyncio.create_task(shop.offer([item(1, price="11.00 EUR"), item(2), item(3)]).flow(first).run())
        await waiting.wait()
        return await shop.offer([item(1), item(2, price="12.00 EUR")]).flow(second).run()

    assert counts(asyncio.run(overlapping())) == (0, 2, 0, 1, 0)
    assert shop.column("sku", "price", "archived_at IS NULL") == {"s1": 10, "s2": 12}


@pytest.mark.parametrize(("action", "status", "live"), [("undo", "held", {10}), ("retire", "failed", set())])
def test_what_was_judged_ahead_gives_way_to_an_undo_or_a_retirement(shop, action, status, live):
    shop.sync(items(range(30))), shop.sync(items(range(30), price="11.00 EUR"))

    @asynccontextmanager
    async def lock(owner):
        await getattr(shop.flow(), action)()
        yield

    assert asyncio.run(shop.offer(items(range(31), price="11.00 EUR")).flow(lock).run()).status == status
    assert set(shop.column("sku", "price", "archived_at IS NULL").values()) == live


def test_a_run_that_is_cancelled_while_it_is_judged_ahead_leaves_its_steps_and_no_session(shop):
    shop.sync([item(1)])
    earlier = len(shop.events())
    waiting = "SELECT pid FROM pg_locks WHERE relation = 'catalog.sku'::regclass AND NOT granted"

    async def cancel():
        running = asyncio.create_task(shop.offer([item(2)]).flow().run())
        await asyncio.to_thread(until, lambda: sql(shop.url, waiting))
        running.cancel()
        await running

    with psycopg.connect(shop.url) as blocker:
        blocker.execute("LOCK catalog.sku")
        with pytest.raises(asyncio.CancelledError):
            asyncio.run(cancel())
        assert sql(shop.url, waiting) == []
    steps = [(step, status) for step in ("extract", "transform") for status in ("started", "completed")]
    assert shop.events()[earlier:] == [("flow", "started"), *steps, ("flow", "failed")]
    assert (shop.live(), shop.database.fell_silent) == ({"p1"}, False)


def test_not_modified_skips_too_but_another_charset_does_not(shop, mappings):
    reply = {"etag": '"1"', "content-type": "text/csv; charset=windows-1251"}

    def answer(request):
        same = request.headers.get("if-none-match") == reply["etag"]
        return Reply(status=304) if same else Reply(body=b"no,name\n1,\xc4\n", headers=dict(reply))

    with Origin() as origin:
        shop.configure(url=origin.add("/feed.csv", answer), columns={"id": "no", "title": "name"})
        assert [counts(shop.run())[:3] for _ in range(2)] == [(1, 0, 0), (0, 0, 1)]
        assert (len(mappings), shop.column("product", "title")) == (1, {"1": "Д"})
        reply.update({"etag": '"2"', "content-type": "text/csv; charset=windows-1252"})
        shop.run()
    assert shop.column("product", "title") == {"1": "Ä"}
