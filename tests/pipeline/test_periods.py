"""Sources that start and end."""

from datetime import UTC, date, datetime, time

import dagster as dg
import polars as pl
import pytest

import columnar_ingest as ci
from columnar_ingest.assets import definitions, materialize
from columnar_ingest.errors import ConfigurationError, DeclarationError
from tests.lot import API, STOCK, Lot, cars, day, declared, source


@pytest.fixture
def lot(tmp_path):
    with Lot(tmp_path) as lot:
        yield lot


def states(lot, last, days):
    [found] = lot.store.status(days=days, now=datetime.combine(day(last), time(18), UTC)).pipelines
    return list(found.days.values())


def gone(lot):
    return dict(lot.store.history(STOCK).filter("gone").select("vin", "gone_on").collect().rows())


def overlapping(*sources):
    transforms = [ci.Transform(one.name, one, {"vin": "vin"}) for one in sources]
    overlap = ci.Overlap(*transforms[:2], at_least=0.9, blocking=True)
    return ci.Pipeline("acme", "us", [ci.Entity("stock", {"vin": pl.String}, "vin", transforms, overlap=overlap)])


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"start": "3/1/2026"}, "'3/1/2026' is not a day"),
        ({"end": 2026}, "2026 is not a day"),
        ({"end": ""}, "'' is not a day"),
        ({"start": "2026-03-02", "end": date(2026, 3, 1)}, "before it starts"),
    ],
)
def test_a_period_that_is_none_is_refused(options, told):
    with pytest.raises(DeclarationError, match=told):
        source(**options)


def test_both_ends_count_and_outside_them_nothing_is_asked_stored_or_expected(lot):
    pipeline = overlapping(source(), source("partner", start="2026-03-02", end="2026-03-03"))
    asked = []
    for number in range(1, 5):
        before = len(lot.requests)
        assert lot.run(number, pipeline, site=cars(30), partner=cars(30)) == {}
        asked.append(len(lot.requests) - before)
    assert asked == [1, 2, 2, 1]
    assert lot.store.partitions("acme/us/raw/partner").collect()["day"].to_list() == [day(2), day(3)]
    assert states(lot, 4, 4) == ["complete"] * 4


def test_what_only_an_ended_source_listed_is_not_gone_and_the_others_sales_count_at_once(lot):
    pipeline = declared(sources=[source("old", end=day(2)), source()])
    for number in (1, 2):
        lot.run(number, pipeline, old=cars(100), site=cars(20, 90))
    assert lot.run(3, pipeline, site=cars(18, 91)) == {}
    assert gone(lot) == {"V090": day(3), "V109": day(3)}
    diff = lot.store.diff(STOCK)
    assert (diff.summary()["removed"], diff.summary()["gone"]) == (92, 2)
    assert diff.warnings == ["old is not a source on 2026-03-03: what only it listed is not known to be gone."]


def test_on_a_short_day_no_query_of_an_ended_source_is_waited_for(lot):
    pipeline = declared(sources=[source("old", end=day(1)), source("site", "east", "west")])
    lot.run(1, pipeline, old=cars(60), east=cars(20), west=cars(20, 20))
    lot.run(2, pipeline, east=cars(19), west=None)
    assert gone(lot) == {"V019": day(2)}


def test_a_maker_moves_to_a_new_endpoint_and_keeps_its_history(lot):
    listed = [ci.Transform(one.name, one, {"vin": "vin"}) for one in (source("old", end=day(1)), source(start=day(2)))]

    def details(old, new):
        lot.feeds["details"] = [{"vin": vin} for vin in (*old["vin"], *new["vin"])]
        return [ci.Request(f"{API}/cars", params={"feed": "details"})]

    follower = ci.Transform("details", ci.Source("details", details, after=listed, records="cars"), {"vin": "vin"})
    pipeline = ci.Pipeline("acme", "us", [ci.Entity("stock", {"vin": pl.String}, "vin", [*listed, follower])])
    for number, count in ((1, 30), (2, 29), (3, 28)):
        assert lot.run(number, pipeline, old=cars(count), site=cars(count)) == {}
    assert gone(lot) == {"V028": day(3)}
    assert lot.store.history(STOCK).filter(vin="V000").select("first_seen", "days_seen").collect().row(0) == (day(1), 3)
    assert lot.store.explain(STOCK, "V000", day(1)).fields["vin"].source == "old"


def test_a_source_that_follows_an_ended_one_may_shrink_with_it(lot):
    listed = [ci.Transform(one.name, one, {"vin": "vin"}) for one in (source("old", end=day(1)), source())]

    def details(*frames):
        lot.feeds["details"] = pl.concat(frames).select("vin").to_dicts()
        return [ci.Request(f"{API}/cars", params={"feed": "details"})]

    follower = ci.Transform("details", ci.Source("details", details, after=listed, records="cars"), {"vin": "vin"})
    pipeline = ci.Pipeline("acme", "us", [ci.Entity("stock", {"vin": pl.String}, "vin", [*listed, follower])])
    lot.run(1, pipeline, old=cars(100, 100), site=cars(30))
    assert lot.run(2, pipeline, site=cars(29)) == {}
    assert gone(lot) == {"V029": day(2)}


def test_a_start_mends_the_days_that_a_new_source_had_made_short(lot):
    lot.run(1, site=cars(30))
    materialize(declared(sources=[source(), source("partner")]), day=day(1), store=lot.folder, from_raw=True)
    assert states(lot, 1, 1) == ["short"]
    later = declared(sources=[source(), source("partner", start=day(2))])
    assert materialize(later, day=day(1), store=lot.folder, from_raw=True).ok
    assert states(lot, 1, 1) == ["complete"]
    assert lot.store.partitions().collect()["asset"].to_list() == sorted(later.keys_on(day(1)))


def test_the_responses_of_a_day_that_is_put_after_the_end_stay_and_do_not_count(lot):
    lot.run(1, declared(sources=[source(), source("old")]), site=cars(30), old=None)
    materialize(declared(sources=[source(), source("old", end=day(0))]), day=day(1), store=lot.folder, from_raw=True)
    assert states(lot, 1, 1) == ["complete"]
    assert lot.store.attempts("acme/us/raw/old").collect()["status"].to_list() == [500]


def test_a_pipeline_whose_sources_have_all_ended_is_not_run_or_missed(lot):
    pipeline = declared(sources=[source(end=day(1))])
    lot.run(1, pipeline, site=cars(30))
    assert lot.store.status().ok
    with pytest.raises(ConfigurationError, match="site runs up to 2026-03-01"):
        materialize(pipeline, store=lot.folder)
    [schedule] = definitions(pipeline).schedules
    assert not schedule.evaluate_tick(
        dg.build_schedule_context(scheduled_execution_time=datetime.now(UTC))
    ).run_requests


def test_dagster_runs_a_day_without_the_first_source_or_an_entity_that_is_referred_to(lot):
    dealers = ci.Entity(
        "dealers", {"vin": pl.String}, "vin", [ci.Transform("d", source("d", end=day(1)), {"vin": "vin"})]
    )
    old, site, partner = (
        ci.Transform(one.name, one, {"vin": "vin"}) for one in (source("old", end=day(1)), source(), source("partner"))
    )
    stock = ci.Entity(
        "stock",
        {"vin": pl.String},
        "vin",
        [old, site, partner],
        foreign_keys=[ci.ForeignKey(dealers, "vin")],
        overlap=[ci.Overlap(old, site, at_least=0.9, blocking=True), ci.Overlap(partner, site, at_least=0.9)],
        checks=[ci.Check("referred", pl.col("dealers_ref").is_not_null().all())],
    )
    pipeline = ci.Pipeline("acme", "us", [dealers, stock])
    lot.feeds = {"site": cars(30), "partner": cars(30)}
    report = materialize(pipeline, store=lot.folder, origin=lot.url)
    assert (report.ok, report.failed_checks, list(report.assets)) == (True, [], pipeline.keys_on(report.day))
    assert report.assets[STOCK].completeness == "complete"
    assert {(one.asset.rpartition("/")[2], one.name) for one in report.checks if "cross" in one.name} == {
        ("site_stock", "cross_source_discrepancies"),
        ("partner_stock", "cross_source_overlap"),
    }
    assert lot.store.status().ok

    # As a backfill launches it: the whole job for a partition, with no configuration.
    job = definitions(pipeline, store=lot.folder).resolve_job_def("acme_us")
    result = job.execute_in_process(partition_key=str(report.day))
    assert len(result.get_asset_materialization_events()) == len(pipeline.keys)


def after_a_moved_list(requests, **options):
    """The entity `stock` has one source, which comes after a list that moves between the second day and the third."""
    lists = [ci.Transform(one.name, one, {"vin": "vin"}) for one in (source("old", end=day(2)), source(start=day(3)))]
    detail = ci.Source("detail", requests, after=lists, records="cars", retry=ci.Retry(attempts=1), **options)
    stock = ci.Entity("stock", {"vin": pl.String}, "vin", [ci.Transform("detail", detail, {"vin": "vin"})])
    return ci.Pipeline("acme", "us", [ci.Entity("listed", {"vin": pl.String}, "vin", lists), stock])


def one_each(*frames):
    return [ci.Request(f"{API}/cars", params={"feed": name}) for frame in frames for name in frame["vin"]]


@pytest.mark.parametrize("remember", [None, "vin"])
def test_what_only_an_ended_upstream_listed_is_not_gone_from_the_sources_after_it(lot, remember):
    pipeline = after_a_moved_list(one_each, remember=remember)
    lot.feeds |= {car["vin"]: [car] for car in cars(12)}
    for number, first in enumerate([0, 1, 3, 4], 1):
        assert lot.run(number, pipeline, old=cars(12)[first:], site=cars(12)[first:]) == {}
    assert gone(lot) == {"V000": day(2), "V003": day(4)}
    own = lot.store.history("acme/us/transformed/detail_stock").filter("gone").collect()
    assert own["vin"].to_list() == ["V000", "V003"]
    found = lot.store.diff(STOCK, day(2), day(3))
    assert found.removed.collect()["gone"].to_list() == [False, False]
    assert "detail no longer comes after old on 2026-03-03" in found.warnings[0]


def test_a_dealer_that_both_lists_have_still_sells_on_the_night_of_the_move(lot):
    pipeline, both = after_a_moved_list(one_each), [{"vin": "north"}]
    lot.run(2, pipeline, old=[*both, {"vin": "south"}], north=cars(20), south=cars(2, 50))
    lot.run(3, pipeline, site=both, north=cars(19))
    assert gone(lot) == {"V019": day(3)}


def test_a_source_that_is_no_longer_declared_raises_no_alarm_once_the_day_is_rebuilt(lot):
    lot.run(1, declared(sources=[source(), source("partner")]), site=cars(5), partner=None)
    assert states(lot, 1, 1) == ["short"]
    lot.run(1, declared())
    assert states(lot, 1, 1) == ["complete"]
