"""An entity's own checks."""

from dataclasses import replace

import polars as pl
import pytest

import columnar_ingest as ci
from chaos.daily.stages import run_day
from columnar_ingest.assets import definitions, materialize
from columnar_ingest.errors import BlockedError, DeclarationError
from columnar_ingest.pipeline.stages import Stages
from columnar_ingest.pipeline.staleness import Staleness
from columnar_ingest.report import write_report
from columnar_ingest.store.partitions import Partitions
from tests.acme import INVENTORY, dealers, graph, inventory_with, scs
from tests.lot import Lot, cars, declared

DEALERS = "acme/us/consolidated/dealers"
PLENTY = ci.Check("plenty", pl.len() > 100, advice="Ask <b>sales</b>.")


def checked(*checks):
    return ci.Pipeline("acme", "us", [dealers, inventory_with(checks=checks)])


def with_dealers(*checks):
    own = replace(dealers, checks=checks)
    return ci.Pipeline("acme", "us", [own, inventory_with(foreign_keys=[ci.ForeignKey(own, on="dealer_id")])])


def test_it_shows_in_dagster_the_store_status_and_the_report(acme, tmp_path):
    pipeline = checked(PLENTY, ci.Check("placed", pl.col("dealers_ref").is_not_null().all(), blocking=True))
    graph = definitions(pipeline).resolve_asset_graph()
    [spec] = [graph.get_check_spec(key) for key in graph.asset_check_keys if key.name == "plenty"]
    assert (spec.asset_key.to_user_string(), spec.metadata) == (INVENTORY, {"advice": "Ask <b>sales</b>."})

    report, store = materialize(pipeline, store=tmp_path, origin=acme.url), ci.Store(tmp_path)
    [failed] = report.failed_checks
    assert report.ok
    assert (failed.asset, failed.name, failed.severity) == (INVENTORY, "plenty", "WARN")
    assert failed.summary == "len() > 100 is false: len() is 10. Ask <b>sales</b>."
    stored = dict(store.checks(INVENTORY).select("name", "passed").collect().rows())
    assert (stored["plenty"], stored["placed"]) == (False, True)
    assert [one.message for one in store.status().pipelines[0].findings] == [f"plenty: {failed.summary}"]
    assert "Ask &lt;b&gt;sales" in write_report(store, tmp_path / "report.html").read_text()


def test_a_blocking_one_withholds_the_table_and_those_that_refer_to_it(acme, tmp_path):
    pipeline = with_dealers(replace(PLENTY, blocking=True))
    report, store = materialize(pipeline, store=tmp_path, origin=acme.url), ci.Store(tmp_path)
    assert not report.ok
    assert list(report.unwritten) == [DEALERS, INVENTORY]
    assert [(one.asset, one.name, one.severity) for one in report.failed_checks] == [(DEALERS, "plenty", "ERROR")]
    assert store.checks("acme/us").filter(passed=False).select("asset", "name").collect().rows() == [
        (DEALERS, "plenty")
    ]
    assert not store.status().ok
    assert "plenty: " in write_report(store, tmp_path / "report.html").read_text()

    assert materialize(with_dealers(), store=tmp_path, from_raw=True).ok
    assert store.status().ok
    assert "plenty" not in store.checks().collect()["name"]


def test_an_earlier_version_stays_and_is_not_referred_to(acme, tmp_path):
    pipeline = with_dealers(ci.Check("two", pl.len() >= 2, blocking=True))
    run_day(pipeline, tmp_path, origin=acme.url)
    acme.dealers.pop()
    with pytest.raises(BlockedError, match=r"two of acme/us/consolidated/dealers failed.*len\(\) is 1"):
        run_day(pipeline, tmp_path, origin=acme.url, refetch=True)
    assert ci.Store(tmp_path).scan(DEALERS).collect().height == 2
    with pytest.raises(BlockedError, match="which this entity refers to"):
        Stages(pipeline, Partitions(tmp_path), pipeline.today()).consolidated(pipeline.entities[1])


def test_a_check_that_is_changed_or_removed_leaves_no_result_behind(acme, tmp_path):
    versions = set()
    for checks in ([PLENTY], [replace(PLENTY, condition=pl.len() > 50)], []):
        run_day(checked(*checks), tmp_path, origin=acme.url)
        versions.add(Partitions(tmp_path).footer(INVENTORY, checked().today()).fingerprint)
    assert len(versions) == 3
    assert ci.Store(tmp_path).checks().collect()["passed"].all()


def test_a_day_that_was_withheld_is_stale_until_it_has_passed(acme, tmp_path):
    def why(pipeline):
        return Staleness(pipeline, Partitions(tmp_path)).reason(pipeline.today())

    run_day(checked(), tmp_path, origin=acme.url)
    with pytest.raises(BlockedError):
        run_day(checked(replace(PLENTY, blocking=True)), tmp_path, from_raw=True)
    assert why(checked()) == (INVENTORY, "was withheld by a blocking check")
    run_day(checked(), tmp_path, from_raw=True)
    assert why(checked()) is None


@pytest.mark.parametrize(
    ("condition", "listed", "told"),
    [
        (pl.col("price").mean() > 5, [], 'is null: col("price").mean() is null'),
        (pl.col("vin").cast(pl.Int64).sum() > 0, cars(2), "raised conversion from"),
        ((pl.len() > 1) & (pl.col("price").max() < 5), cars(2, price=7), 'len() is 2, col("price").max() is 7'),
        ((pl.col("price") < 5).all(), cars(2, price=7), "is false"),
        (pl.col("vin").first() == "x", cars(1), "is V000"),
    ],
)
def test_a_failure_says_what_was_found(tmp_path, condition, listed, told):
    pipeline = declared({"price": "price"}, {"price": pl.Int64}, checks=[ci.Check("own", condition)])
    with Lot(tmp_path) as lot:
        assert told in lot.run(1, pipeline, site=listed)["own"]


@pytest.mark.parametrize(
    ("checks", "told"),
    [
        (lambda: [ci.Check("drift", pl.len() > 1)], "built-in"),
        (lambda: [ci.Check("a b", pl.len() > 1)], "cannot name a check"),
        (lambda: [ci.Check("own", "len > 1")], "takes Expr"),
        (lambda: [ci.Check("own", pl.len())], "not Boolean"),
        (lambda: [ci.Check("own", pl.col("price") > 1)], r"for each row.*\.all\(\)"),
        (lambda: [ci.Check("own", pl.col("prise").max() > 1)], "'price'"),
        (lambda: [PLENTY, PLENTY], "2 times"),
        (lambda: [pl.len() > 1], "takes Check"),
    ],
)
def test_a_mistake_is_refused_when_it_is_declared(checks, told):
    with pytest.raises(DeclarationError, match=told):
        inventory_with(checks=checks())


@pytest.mark.parametrize("transforms", [[graph, scs], [scs, graph], [graph]], ids=["same", "reordered", "one"])
@pytest.mark.parametrize(
    "block",
    [
        {"overlap": ci.Overlap(graph, scs, at_least=0.9, blocking=True)},
        {"checks": [replace(PLENTY, blocking=True)]},
    ],
    ids=["overlap", "check"],
)
def test_a_rebuild_leaves_no_result_of_a_check_that_is_no_longer_declared(acme, tmp_path, block, transforms):
    del acme.scs[3:]
    acme.scs[0]["price"]["total"] = 5
    with pytest.raises(BlockedError):
        run_day(ci.Pipeline("acme", "us", [dealers, inventory_with(**block)]), tmp_path, origin=acme.url)

    mended = ci.Pipeline("acme", "us", [dealers, inventory_with(transforms=transforms, overlap=None)])
    results, store = run_day(mended, tmp_path, from_raw=True), ci.Store(tmp_path)
    assert store.status().ok
    assert sorted(store.checks(mended.keys).select("asset", "name").collect().rows()) == sorted(results)
    assert store.discrepancies().collect().height == (2 if scs in transforms else 0)
