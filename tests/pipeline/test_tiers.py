"""What the later tiers hold, and a failing case for each of their checks."""

from dataclasses import replace
from decimal import Decimal

import polars as pl
import pytest

import columnar_ingest as ci
from chaos.daily.stages import run_day
from columnar_ingest.errors import BlockedError, StoreError
from columnar_ingest.pipeline.stages import Stages
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.testing import Reply
from tests import acme as maker
from tests.acme import GRAPH, INVENTORY, RAW_SEARCH, SCS, pipeline


@pytest.fixture
def run(acme, tmp_path):
    def failed_checks(declared=pipeline, day=None, **how):
        checks = run_day(declared, tmp_path, day, origin=acme.url, **how)
        return {place: check for place, check in checks.items() if not check.passed}

    return failed_checks


@pytest.fixture
def read(tmp_path):
    return lambda key=INVENTORY: ci.Store(tmp_path).scan(key, day="latest").drop("day").collect()


def with_inventory(**options):
    return ci.Pipeline("acme", "us", [maker.dealers, maker.inventory_with(**options)])


def verdicts(store):
    return {key: Partitions(store).footer(key, pipeline.today()).verdict for key in pipeline.keys}


def test_a_clean_day_passes_every_check_and_is_sorted(acme, run, read, tmp_path):
    acme.graph.reverse()
    assert run() == {}
    assert read().row(1, named=True) == {
        "entity_id": "V1",
        "vin": "V1",
        "dealer_id": "d1",
        "price": Decimal("101.00"),
        "distance": 1,
        "sources": ["graph", "scs"],
        "dealers_ref": "d1",
    }
    assert read()["entity_id"].to_list() == [f"V{n}" for n in range(10)]
    assert set(verdicts(tmp_path).values()) == {"complete"}


def test_conflicting_repeats_fail_discrepancies_and_the_last_value_wins(acme, run, read):
    acme.graph += [{"id": "V1", "msrp": 90, "km": 5}, {"id": "V1", "dealer": None}, {"id": "V2", "msrp": "102.0"}]
    [pattern] = run()[GRAPH, "discrepancies"].metadata["patterns"]
    assert (pattern["fields"], pattern["entities"]) == (["price"], 1)
    assert pattern["samples"][0]["values"] == {
        "price": {"response 0, record 1": "101.00", "response 2, record 2": "90.00"}
    }
    assert read(GRAPH).filter(vin="V1").select("dealer_id", "price").rows() == [("d1", 90)]


def test_a_bad_value_and_a_broken_rule_fail_rejects_and_the_next_source_fills_in(acme, run, read):
    acme.graph[5]["msrp"], acme.graph[6]["msrp"] = "call us", -1
    failed = run()
    assert list(failed) == [(GRAPH, "rejects")]
    samples = failed[GRAPH, "rejects"].metadata["samples"]
    assert [(one["entity_id"], one["kind"], one["path"], one["text"], one["response"]) for one in samples] == [
        ("V5", "value", "msrp", "call us", 1),
        ("V6", "rule", None, "-1.00", 1),
    ]
    assert samples[0]["url"] == "https://cars.example/stock?after=4"
    assert read(GRAPH)["price"].null_count() == 2
    assert read()["price"].to_list() == list(range(100, 110))


def test_a_rule_on_several_columns_or_on_the_key_changes_no_value(run, read):
    rules = {"near": pl.col("price") > pl.col("distance") * 101, "long": pl.col("vin") != "V9"}
    counts = run(with_inventory(transforms=[maker.graph], overlap=None, rules=rules))[GRAPH, "rejects"].metadata[
        "counts"
    ]
    assert [(one["reason"], one["count"]) for one in counts] == [
        ("breaks the rule near", 2),
        ("breaks the rule long", 1),
    ]
    assert read().null_count().sum_horizontal().item() == 0


def test_records_that_a_transform_cannot_find_make_it_short(run, tmp_path):
    failed = run(with_inventory(transforms=[replace(maker.graph, records="autos"), maker.scs], overlap=None))
    assert failed[GRAPH, "rejects"].metadata["counts"][0]["reason"] == "no records where declared"
    assert [key for key, verdict in verdicts(tmp_path).items() if verdict == "short"] == [GRAPH, INVENTORY]


def test_sources_that_disagree_fail_the_check_on_the_best_one(acme, run, read):
    acme.scs[3]["price"]["total"], acme.scs[4]["price"] = "1", None
    failed = run()
    assert list(failed) == [(GRAPH, "cross_source_discrepancies")]
    assert failed[GRAPH, "cross_source_discrepancies"].metadata["patterns"] == [
        {
            "fields": ["price"],
            "entities": 1,
            "samples": [{"entity_id": "V3", "values": {"price": {"graph": "103.00", "scs": "1.00"}}}],
        }
    ]
    assert read()["price"][3] == 103


def test_too_little_overlap_warns_with_the_missing_keys_by_dealer(acme, run, read):
    acme.scs = [car for car in acme.scs if car["vin"] not in ("V1", "V3", "V5", "V0")]
    check = run()[GRAPH, "cross_source_overlap"]
    graph, scs = check.metadata["pairs"][0]["sides"]
    assert (check.severity, graph["coverage"], scs["coverage"]) == ("WARN", 0.6, 1.0)
    assert sorted(graph["missing_keys"]) == ["V0", "V1", "V3", "V5"]
    assert graph["missing_by"] == [
        {"value": "d1", "missing": 3, "entities": 5},
        {"value": "d0", "missing": 1, "entities": 5},
    ]
    assert read().height == 10


def test_too_much_overlap_fails_too(run):
    assert list(run(with_inventory(overlap=ci.Overlap(maker.scs, maker.graph, at_most=0.1)))) == [
        (SCS, "cross_source_overlap")
    ]


def test_an_empty_side_cannot_pass_a_blocking_overlap(acme, run):
    acme.scs = []
    with pytest.raises(BlockedError, match="scs is empty"):
        run(with_inventory(overlap=ci.Overlap(maker.graph, maker.scs, at_least=(0, 0.5), blocking=True)))


def test_rows_with_no_key_are_kept_apart_and_fail_integrity(acme, run, read):
    acme.graph += [{"id": " ", "msrp": 1}, {"msrp": 2}]
    assert run()[INVENTORY, "integrity"].metadata == {"rows": 12, "null_ids": 2}
    assert read().tail(2).select("entity_id", "price").rows() == [(None, 1), (None, 2)]


def test_orphans_fail_unresolved_refs_and_keep_their_rows(acme, run, read):
    acme.graph += [{"id": f"X{n}", "dealer": dealer} for n, dealer in enumerate(["gone", "gone", "shut", None])]
    assert run()[INVENTORY, "unresolved_refs"].metadata["keys"]["dealers_ref"] == {
        "references": 13,
        "unresolved": 3,
        "ambiguous": 0,
        "orphans": [{"key": "gone", "references": 2, "matches": 0}, {"key": "shut", "references": 1, "matches": 0}],
    }
    assert read()["dealers_ref"].null_count() == 4


def test_a_short_source_makes_its_own_tiers_short_and_no_others(acme, run, read, tmp_path):
    acme.inject(lambda *_: Reply(status=500), path="/search", when=lambda r: r.params["from"] == "3", times=None)
    run()
    assert [key for key, verdict in verdicts(tmp_path).items() if verdict == "short"] == [RAW_SEARCH, SCS, INVENTORY]
    assert read().height == 10


def test_a_short_target_of_a_foreign_key_does_not_count(acme, run, tmp_path):
    acme.inject(lambda *_: Reply(status=500), path="/dealers", times=None)
    run(with_inventory(transforms=[maker.graph], overlap=None))
    assert Partitions(tmp_path).footer(INVENTORY, pipeline.today()).verdict == "complete"


def test_a_source_can_follow_raw_and_a_field_can_come_from_the_request(run, read):
    def requests(raw):
        listed = raw["body"].cast(pl.String).str.json_path_match("$.dealers[1].id")
        return [ci.Request(f"{maker.API}/search", params={"dealer": one}, context={"lot": "west"}) for one in listed]

    source = replace(maker.search, requests=requests, after=[maker.dealer_list])
    fields = {
        "vin": "vin",
        "dealer_id": pl.format("{}/{}", ci.path("$request.params.dealer"), ci.path("$request.context.lot")),
    }
    run(with_inventory(transforms=[ci.Transform("scs", source, fields)], overlap=None))
    assert read()["dealer_id"].to_list() == ["d1/west"] * 5


def test_rebuilding_from_raw_gives_the_same_with_no_request(acme, run, read, tmp_path):
    acme.graph[5]["msrp"] = "call us"
    first, rows = run(), read()
    fingerprint = Partitions(tmp_path).footer(INVENTORY, pipeline.today()).fingerprint
    acme.requests.clear()
    assert run(from_raw=True) == first
    assert (read().equals(rows), acme.requests) == (True, [])
    assert Partitions(tmp_path).footer(INVENTORY, pipeline.today()).fingerprint == fingerprint


def test_a_transform_built_under_other_types_is_not_merged(run, tmp_path):
    run()
    wider = replace(pipeline.entities[1], schema={**pipeline.entities[1].schema, "price": pl.Float64})
    with pytest.raises(StoreError, match="--from-raw"):
        Stages(pipeline, Partitions(tmp_path), pipeline.today()).compare(wider)


def test_drift_notices_a_renamed_field_and_a_halved_count_and_ignores_short_days(acme, run):
    only_graph = with_inventory(transforms=[maker.graph], overlap=None)
    assert run(only_graph, "2026-03-01") == {}
    acme.inject(lambda *_: Reply(status=500), path="/stock", when=lambda request: request.params, times=None)
    assert run(only_graph, "2026-03-02")[GRAPH, "drift"].summary == "4 rows, usually 10"
    acme.heal()
    acme.graph = [{"id": car["id"], "dealer": car["dealer"], "sticker": 1, "km": 1} for car in acme.graph[:5]]
    drift = run(only_graph, "2026-03-03")[GRAPH, "drift"]
    assert drift.summary == "5 rows, usually 10; price is 0% filled, usually 100%"
    assert drift.metadata["baseline_days"] == ["2026-03-01"]


def test_drift_passes_over_a_damaged_day(acme, run, tmp_path):
    for day in ("2026-03-01", "2026-03-02"):
        run(day=day)
    (tmp_path / GRAPH / "day=2026-03-02/data.parquet").write_text("damaged")
    acme.graph = acme.graph[:5]
    assert run(day="2026-03-03")[GRAPH, "drift"].metadata["baseline_days"] == ["2026-03-01"]


def test_a_search_by_dealers_that_have_lost_their_ids_is_short(acme, run):
    acme.dealers = [{"code": dealer["id"]} for dealer in acme.dealers]
    acme.add("/search", {"result": {"total": 0, "vehicles": []}})
    assert "no row of its upstream" in run()[maker.RAW_SEARCH, "completeness"].summary
