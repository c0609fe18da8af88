"""The operator's commands for live prices, against real servers."""

# ruff: noqa: F811
import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from columnar_ingest.testing.origin import Origin
from columnar_ingest.worker.locks import EXECUTION_LOCK
from tests.catalog.shop import Shop, item, items, loads_stall, until, xml
from tests.cli.test_flow import cli  # noqa: F401
from tests.servers import database_url, redis_url, sql  # noqa: F401


def prices(cli):
    return {price for (price,) in sql(cli.database, "SELECT price FROM catalog.sku WHERE archived_at IS NULL")}


def test_a_bad_feed_is_held_announced_approved_by_mistake_undone_and_kept_out_until_it_is_mended(cli, monkeypatch):
    live = "SELECT id, external_id, price FROM catalog.sku WHERE archived_at IS NULL ORDER BY id"
    with Origin() as hook:
        monkeypatch.setenv("COLUMNAR_INGEST_WEBHOOK_URL", hook.add("/hook", "ok"))
        cli("flow run shoes")
        good = sql(cli.database, live)

        cli.offer(items(range(1, 31), price="1000.00 EUR"))
        preview = cli("flow run shoes --dry-run --json", code=1)
        assert (preview["status"], preview["changes"][0]["old"], preview["changes"][0]["new"]) == (
            "held",
            "10.00",
            "1000.00",
        )
        assert "and updating 29 products." in cli("flow run shoes --dry-run", code=1)
        assert "flow approve shoes" in cli("flow run shoes", code=1)
        assert cli("flow run shoes --json", code=1)["status"] == "held"
        assert sql(cli.database, live) == good
        [post] = [request.json for request in hook.requests]
        assert (post["flow"], post["status"], "factor" in post["message"]) == ("shoes", "held", True)
        assert all(part in cli("flow held shoes") for part in ("29 would change price", "s1", "10.00", "1000.00"))
        assert "everything" in cli("flow list")

        assert (cli("flow approve shoes --json")["updated"], prices(cli)) == (29, {1000})
        undo = cli("flow undo shoes --json")
        assert (undo["updated"], undo["archived"], sql(cli.database, live)) == (30, 1, good)
        newest, earlier, _, _ = cli("flow history shoes p1 --json")["changes"]
        assert (newest["flow_execution_id"], newest["action"]) == (undo["flow_execution_id"], "undo")
        assert (newest["before"], newest["after"]) == (earlier["after"], earlier["before"])
        assert (newest["before"]["price"], newest["after"]["price"]) == (1000, 10)

        cli("flow enqueue shoes"), cli("worker --burst")
        assert sql(cli.database, live) == good
        assert "that were undone" in cli("flow held shoes --json")["reason"]
        cli.offer(items(range(1, 31), price="10.50 EUR"))
        assert (cli("flow run shoes --json")["status"], prices(cli)) == ("completed", {10.5})
        assert [request.json["status"] for request in hook.requests] == ["held", "recovered", "held", "recovered"]


def test_undo_goes_back_to_a_run_that_changed_nothing_and_says_what_it_cannot_do(cli):
    cli("flow undo shoes", code=1)
    assert "nothing to undo" in cli.err
    cli("flow run shoes")
    quiet = cli("flow run shoes --json")["flow_execution_id"]
    assert "nothing to undo" in cli(f"flow undo shoes --to {quiet} --json", code=1)["error"]
    for price in ("11.00 EUR", "12.00 EUR"):
        cli.offer(items(range(30), price=price))
        cli("flow run shoes")
    assert "30 products put back" in cli(f"flow undo shoes --to {quiet}")
    assert prices(cli) == {10}
    assert cli("flow run shoes --json", code=1)["status"] == "held"
    assert "raise --limit" in cli("flow history shoes")
    assert ["p1", "s1", "updated", "price", "12.00", "10.00"] in map(
        str.split, cli("flow history shoes p1").split("\n")
    )
    assert "no product or SKU 'p99'" in cli("flow history shoes p99 --json", code=1)["error"]
    assert cli("db prune-changes --keep-days 1 --json") == {"deleted": 0}
    assert cli("db prune-changes --keep-days 0 --json") == {"deleted": 150}
    assert "pruned" in cli("flow undo shoes --json", code=1)["error"]
    assert "No change" in cli("flow history shoes")


def test_an_earlier_snapshot_that_is_loaded_again_does_not_let_what_was_undone_back_in(cli):
    cli("flow run shoes")
    cli.offer(items(range(30), price="12.00 EUR"))
    cli("flow run shoes"), cli("flow undo shoes")
    cli(f"flow run shoes --snapshot {cli('flow snapshots shoes --json')['snapshots'][0]['id']}")
    cli("flow run shoes", code=1)
    assert prices(cli) == {10}


def test_a_retired_flow_stays_archived_until_it_is_resumed(cli):
    cli("flow run shoes")
    assert (cli("flow retire shoes --json")["archived"], prices(cli)) == (30, set())
    assert cli("flow retire shoes --json")["archived"] == 0
    assert "retired" in cli("flow list")
    cli("flow enqueue shoes", code=1)
    assert "flow resume" in cli.err
    assert "0 flows enqueued" in cli("flow enqueue --all")
    assert "flow resume" in cli("flow run shoes --json", code=1)["error"]
    cli("flow resume shoes")
    assert (cli("flow run shoes --json")["updated"], prices(cli)) == (30, {10})


@pytest.mark.parametrize("options", ["", "--dry-run", "--from-raw"])
def test_a_retired_flow_is_refused_before_its_shop_is_asked_and_that_is_no_failed_run(cli, options):
    cli("flow run shoes"), cli("flow retire shoes")
    before = cli("flow snapshots shoes --json"), cli("flow timeline shoes --json")
    cli.offer(items(range(31)))
    assert "The flow is retired" in cli(f"flow run shoes {options} --json", code=1)["error"]
    assert (cli("flow snapshots shoes --json"), cli("flow timeline shoes --json")) == before
    cli.feed.unlink()
    assert "The flow is retired" in cli(f"flow run shoes {options} --json", code=1)["error"]


@pytest.mark.parametrize("options", ["--snapshot mistyped", "--from-raw --store elsewhere"])
def test_asking_for_a_snapshot_that_is_not_stored_is_no_failure_of_the_flow(cli, monkeypatch, options):
    with Origin() as hook:
        monkeypatch.setenv("COLUMNAR_INGEST_WEBHOOK_URL", hook.add("/hook", "ok"))
        cli("flow run shoes")
        assert "no snapshot" in cli(f"flow run shoes {options} --json", code=1)["error"]
        assert (cli("flow diagnose shoes --json")["state"], len(hook.requests)) == ("fresh", 0)


def test_one_flow_object_follows_its_retirement_and_resumption(database_url, tmp_path):
    shop = Shop(database_url, tmp_path)
    with shop.database:
        flow = shop.offer([item(1)]).flow()
        asyncio.run(flow.run()), asyncio.run(flow.retire())
        shop.path.unlink()
        assert "The flow is retired" in asyncio.run(flow.run()).message
        shop.offer([item(1)]).registry.update_flow("shop", paused=False)
        assert (asyncio.run(flow.run()).status, shop.live()) == ("completed", {"p1"})


def test_an_approval_does_not_let_in_what_was_undone_after_the_hold(cli):
    cli("flow run shoes")
    for price in ("11.00 EUR", "13.00 EUR"):
        cli.offer(items(range(30), price=price, brand="Wrong"))
        cli("flow run shoes")
    cli("flow undo shoes"), cli("flow run shoes", code=1), cli("flow undo shoes")
    assert "brand" not in {change["field"] for change in cli("flow held shoes --json")["changes"]}
    again = cli("flow approve shoes --json", code=1)
    assert (again["status"], prices(cli)) == ("held", {10})
    assert "brand" in {change["field"] for change in cli("flow held shoes --json")["changes"]}
    assert (cli("flow approve shoes --json")["updated"], prices(cli)) == (30, {13})


def test_a_stored_snapshot_that_is_held_is_the_one_that_is_approved(cli):
    cli("flow run shoes")
    cli.offer(items(range(30), price="1000.00 EUR"))
    cli("flow run shoes", code=1), cli("flow approve shoes"), cli("db prune-changes --keep-days 0")
    good = cli("flow snapshots shoes --json")["snapshots"][0]["id"]
    assert "flow approve shoes" in cli(f"flow run shoes --snapshot {good}", code=1)
    cli.feed.write_text(xml([], cut=True))
    assert cli("flow run shoes --json")["held_updates"] == 30
    cli.offer(items(range(30), price="1000.00 EUR"))
    assert (cli("flow approve shoes --json")["updated"], prices(cli)) == (30, {10})
    assert (cli("flow run shoes --json", code=1)["status"], prices(cli)) == ("held", {10})


def test_a_hold_that_stands_through_a_stored_snapshot_is_approved_from_the_shop(cli):
    cli.feed.write_text(xml(items(range(3)), cut=True))
    cli("flow run shoes")
    [short] = cli("flow snapshots shoes --json")["snapshots"]
    cli.offer(items(range(30))), cli("flow run shoes"), cli.offer(items(range(10))), cli("flow run shoes", code=1)
    assert cli(f"flow run shoes --snapshot {short['id']} --json")["held_products"] == 20
    cli.offer(items(range(30)))
    assert cli("flow approve shoes --json")["archived"] == 0


def test_an_id_that_is_empty_or_no_text_is_refused(cli):
    assert "needs an id" in cli("flow run shoes --snapshot= --json", code=2)["error"]
    assert "UTF-8" in cli("flow history shoes \udcff --json", code=1)["error"]


def test_a_retirement_that_is_undone_after_a_resume_is_not_held_against_the_feed(cli):
    cli.offer(items(range(10)))
    cli("flow run shoes"), cli("flow retire shoes"), cli("flow resume shoes"), cli("flow undo shoes")
    cli.offer(items(range(5)))
    assert cli("flow run shoes --json")["archived"] == 5


def test_a_first_load_that_is_all_rejected_is_no_success(cli):
    cli.offer(items(range(30), price="ask us"))
    assert cli("flow run shoes --json", code=1)["rejected"] == 30
    assert "ask us" in cli("flow held shoes")
    assert "flow approve" not in cli("flow run shoes", code=1) + cli("flow diagnose shoes")


def test_undo_takes_the_workers_lock(cli, redis_url, monkeypatch):
    cli("flow run shoes")
    redis.from_url(redis_url).set(EXECUTION_LOCK, "flow hats")
    monkeypatch.setenv("COLUMNAR_INGEST_LOCK_WAIT", "0.2")
    assert "flow hats" in json.dumps(cli("flow undo shoes --json", code=1))
    assert prices(cli) == {10}


def test_no_change_is_committed_below_one_that_a_reader_has_seen(database_url, tmp_path):
    slow, quick = Shop(database_url, tmp_path, "slow"), Shop(database_url, tmp_path, "quick")
    waiting = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    with slow.database, quick.database, ThreadPoolExecutor() as pool:
        quick.sync([item(1)])
        [(cursor,)] = sql(database_url, "SELECT max(seq) FROM catalog.change")
        poll = f"SELECT data_flow_id FROM catalog.change WHERE seq > {cursor} ORDER BY seq"
        with loads_stall(database_url) as stalled:  # after its first change, and the other load writes no SKU
            first = pool.submit(slow.sync, [item(1)])
            until(stalled)
            second = pool.submit(quick.sync, [item(1, title="Mug")])
            until(lambda: second.done() or sql(database_url, waiting))
            assert sql(database_url, poll) == []
        first.result(), second.result()
    assert sql(database_url, poll) == [(slow.id,), (slow.id,), (quick.id,)]
