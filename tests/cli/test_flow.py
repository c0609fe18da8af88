"""The merchant, flow and db commands, against real servers."""

import json
import logging
from uuid import UUID

import pytest
import redis

from columnar_ingest.cli import main
from tests.catalog.shop import item, items, xml
from tests.servers import database_url, redis_url, sql  # noqa: F401

COUNTS = ("inserted", "updated", "unchanged", "archived", "rejected")


class Terminal:
    def __init__(self, capsys, feed, database):
        self.capsys, self.feed, self.database = capsys, feed, database

    def __call__(self, line, code=0):
        assert main(line.split()) == code, self.capsys.readouterr()
        self.out, self.err = self.capsys.readouterr()
        return json.loads(self.out) if "--json" in line else self.out

    def offer(self, records):
        self.feed.write_text(xml(records))


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path, database_url, redis_url):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNAR_INGEST_DATABASE_URL", database_url)
    monkeypatch.setenv("COLUMNAR_INGEST_REDIS_URL", redis_url)
    monkeypatch.setattr(logging.root, "handlers", [logging.NullHandler()])
    cli = Terminal(capsys, tmp_path / "feed.xml", database_url)
    cli.offer(items(range(30)))
    cli("merchant add acme")
    cli("flow add shoes --merchant acme --client file --url feed.xml")
    return cli


def test_run_prints_one_document_with_the_promised_keys(cli):
    first, second = cli("flow run shoes --json"), cli("flow run shoes --json")
    assert UUID(first["flow_execution_id"]) != UUID(second["flow_execution_id"])
    assert (first["status"], first["completeness"]) == ("completed", "complete")
    assert [[run[name] for name in COUNTS] for run in (first, second)] == [[30, 0, 0, 0, 0], [0, 0, 30, 0, 0]]


@pytest.mark.parametrize(("name", "cause"), [("shoes", "feed.xml"), ("shoe", "Did you mean 'shoes'")])
def test_a_failure_is_one_document_too_and_exits_1(cli, name, cause):
    cli.feed.unlink()
    document = cli(f"flow run {name} --json", code=1)
    assert {"flow_execution_id", "completeness", *COUNTS} <= document.keys()
    assert document["status"] == "failed"
    assert cause in document["error"]
    assert cause in cli.err


def test_a_held_run_exits_1_and_is_listed_reviewed_and_approved(cli):
    cli("flow run shoes")
    cli.offer(items(range(2)))
    assert "flow approve shoes" in cli("flow run shoes", code=1)
    assert "28 products, 28 SKUs" in cli("flow list")
    assert {"kind": "product", "external_id": "p29", "title": "Thing 29"} in cli("flow held shoes --json")["held"]
    assert cli("flow held shoes --json")["reason"].startswith("The snapshot lacks 28 of 30 live products")
    assert cli("flow held shoes").startswith("The snapshot lacks 28")
    assert cli("flow approve shoes --json")["archived"] == 28
    [flow] = cli("flow list --json")["flows"]
    assert (flow["last_status"], flow["held_products"]) == ("completed", 0)
    cli("flow approve shoes", code=1)
    assert "nothing to approve" in cli.err


def test_a_dry_run_shows_what_would_change(cli):
    assert "30 inserted" in cli("flow run shoes --dry-run")
    assert "p0, p1" in cli.out
    assert sql(cli.database, "SELECT count(*) FROM catalog.product") == [(0,)]
    assert "never" in cli("flow list")


def test_rejects_and_the_timeline_are_listed_as_plain_text(cli):
    cli.offer([item(1), item(2, price="[bold]ask\u009b")])
    run = cli("flow run shoes --json")
    assert "[bold]ask" in cli("flow rejects shoes")
    assert "\u009b" not in cli.out
    assert run["flow_execution_id"] in cli("flow timeline shoes")
    cli("flow run shoes")
    events = cli(f"flow timeline shoes --run {run['flow_execution_id']} --json")["timeline"]
    assert (events[-1]["details"]["inserted"], events[-1]["details"]["rejected"]) == (1, 1)


def test_the_list_says_who_holds_the_lock_and_why_a_flow_is_left_alone(cli, redis_url):  # noqa: F811
    assert "product_flow_execution_lock: free" in cli("flow list")
    redis.from_url(redis_url).set("product_flow_execution_lock", "flow hats")
    cli("flow pause shoes")
    assert "held by flow hats" in cli("flow list")
    assert "paused" in cli.out
    cli("flow resume shoes")
    cli("merchant set acme --status Offline")
    assert "its merchant is offline" in cli("flow list")
    assert cli("merchant list --json")["merchants"][0]["status"] == "offline"


def test_enqueue_queues_once(cli):
    assert "1 flows enqueued" in cli("flow enqueue --all")
    assert "already" in cli("flow enqueue shoes")


def test_settings_are_changed_one_by_one_from_json_or_toml(cli, tmp_path):
    (tmp_path / "a.json").write_text('\ufeff{"currency": "EUR"}')
    (tmp_path / "b.toml").write_text("allow_empty = true")
    cli("flow set shoes --config a.json")
    cli("flow set shoes --config b.toml")
    base = {"client": "file", "url": str(cli.feed), "allow_empty": True}
    assert json.loads(cli("flow show shoes")) == base | {"currency": "EUR"}
    cli("flow set shoes --unset currency")
    assert json.loads(cli("flow show shoes")) == base


def test_snapshots_are_listed_reloaded_and_pruned(cli):
    cli("flow run shoes")
    cli.offer(items(range(30), price="5.00 EUR"))
    cli("flow run shoes")
    cli.feed.unlink()
    older, _ = cli("flow snapshots shoes --json")["snapshots"]
    assert cli(f"flow run shoes --snapshot {older['id']} --json")["updated"] == 30
    assert "Deleted 1" in cli("flow prune shoes --keep 1")
    assert cli("flow run shoes --from-raw --json")["updated"] == 30


def test_only_old_events_are_pruned_from_the_timeline(cli):
    cli("flow run shoes")
    sql(cli.database, "UPDATE catalog.data_flow_timeline SET created_at = now() - interval '8 days'")
    run = cli("flow run shoes --json")
    cli("db prune-timeline --keep-days 7")
    left = cli("flow timeline shoes --json")["timeline"]
    assert {event["flow_execution_id"] for event in left} == {run["flow_execution_id"]}


def test_mistakes_name_their_cause(cli, tmp_path):
    (tmp_path / "typo.json").write_text('{"curency": "EUR"}')
    (tmp_path / "broken.json").write_text("{")
    for line, code, cause in [
        ("merchant add acme", 1, "already a merchant"),
        ("merchant add other --plan billabel", 1, "Did you mean 'billable'"),
        ("flow add hats --merchant acne --client file --url feed.xml", 1, "Did you mean 'acme'"),
        ("flow add hats --merchant acme --client shopfy --url feed.xml", 1, "Did you mean 'shopify'"),
        ("flow add shoes --merchant acme --client file --url feed.xml", 1, "already a flow"),
        ("flow add hats --merchant acme --client file", 2, "--url"),
        ("flow set shoes --config typo.json", 1, "Did you mean 'currency'"),
        ("flow set shoes --config broken.json", 1, "line 1"),
        ("flow set shoes --unset curency", 1, "curency"),
        ("flow pause hats", 1, "no flow 'hats'"),
        ("flow enqueue", 2, "--all"),
    ]:
        assert (cli(line, code), cause in cli.err) == ("", True), cli.err
