"""Nothing is gone on doubt, in `history`, `diff`, `drift`, the report and the `inventory` client alike."""

import polars as pl
import pytest

import columnar_ingest as ci
from columnar_ingest.report import write_report
from tests.catalog.clients.helpers import extracted
from tests.lot import API, SITE, STOCK, Lot, cars, day, declared, source


@pytest.fixture
def lot(tmp_path):
    with Lot(tmp_path) as lot:
        yield lot


def snapshot(lot):
    return extracted(lot.folder, "inventory", STOCK)[0]


def test_cars_whose_key_was_renamed_are_not_gone(lot):
    lot.run(1, site=cars(30))
    lot.run(2, site=[{"VIN": car["vin"]} for car in cars(30)])
    assert lot.gone() == (0, 0)
    assert "2026-03-02 proves nothing gone: site_stock has no row with a key." in lot.store.diff(STOCK).warnings
    assert not lot.store.history(SITE).collect()["gone"].any()


def test_one_more_row_without_an_id_stops_all_departures_and_a_placeholder_none(lot):
    lot.run(1, site=[*cars(30), {}])
    lot.run(2, site=[*cars(29), {}])
    assert (lot.gone(), snapshot(lot).verdict) == ((1, 1), "complete")
    lot.run(3, site=[*cars(27), {}, {}])
    assert (lot.gone(), snapshot(lot).verdict) == ((1, 0), "unknown")
    assert "2 rows with no key, up from 1" in lot.store.diff(STOCK).warnings[-1]


def test_lost_stock_is_gone_only_on_the_third_day_when_drift_passes_too(lot, tmp_path):
    lot.run(1, site=cars(50))
    for number in (2, 3):
        assert lot.run(number, site=cars(20)) == {"drift": "20 rows, usually 50"}
        assert (lot.gone(), snapshot(lot).verdict) == ((0, 0), "unknown")
    warning = "2026-03-03 proves nothing gone: site_stock has 20 rows, usually 50."
    assert lot.store.diff(STOCK, day(1)).warnings == [warning]
    assert warning in write_report(lot.store, tmp_path / "report.html", days=3660).read_text()
    assert "20 rows, usually 50" in snapshot(lot).reasons[0]

    assert lot.run(4) == {}
    assert (lot.gone(), snapshot(lot).verdict) == ((30, 30), "complete")
    dates = lot.store.history(STOCK).filter("gone").select("gone_on", "gone_on_uncertain").unique()
    assert dates.collect().rows() == [(day(4), True)]


def test_stock_that_comes_back_leaves_only_the_real_sales(lot):
    for number, count in enumerate((50, 20, 48), 1):
        failed = lot.run(number, site=cars(count))
    assert (failed, lot.gone()) == ({}, (2, 2))
    assert lot.store.diff(STOCK).warnings == [
        "2026-03-02 may lack some of the added: site_stock has 20 rows, usually 50."
    ]
    assert not lot.store.history(STOCK, (day(1), day(2))).collect()["gone"].any()


def test_a_fall_that_the_entity_allows_is_believed(lot):
    for number, count in enumerate((50, 20), 1):
        assert lot.run(number, declared(max_drift=0.8), site=cars(count)) == {}
    assert lot.gone() == (30, 30)


def test_one_source_of_two_that_loses_its_stock_is_enough(lot):
    both = declared(sources=[source("site"), source("partner")])
    lot.run(1, both, site=cars(100), partner=cars(20, 100))
    lot.run(2, both, partner=cars(5, 100))
    assert (lot.gone(), snapshot(lot).verdict) == ((0, 0), "unknown")
    assert "partner_stock has 5 rows, usually 20" in lot.store.diff(STOCK).warnings[0]


@pytest.mark.parametrize(("left", "gone"), [(cars(38), 2), (cars(10), 0), ([*cars(38), {}], 0)])
def test_on_a_short_day_the_complete_queries_are_held_to_their_own_past(lot, left, gone):
    split = declared(sources=[source("site", "east", "west")])
    lot.run(1, split, east=cars(40), west=cars(200, 100))
    for number in (2, 3):
        lot.run(number, split, east=None, west=None)
    lot.run(4, split, east=left)
    assert lot.store.diff(STOCK, day(1)).removed.collect()["gone"].sum() == gone


@pytest.mark.parametrize(
    ("follows", "left", "gone"),
    [("transform", cars(11), 1), ("transform", cars(6), 0), ("transform", [*cars(11), {}], 0), ("raw", cars(6), 0)],
)
def test_the_cars_of_dealers_that_a_doubtful_list_has_lost_are_not_gone(lot, follows, left, gone):
    listed = ci.Transform("list", source("dealers"), {"id": "vin"})

    def by_dealer(_):
        return [ci.Request(f"{API}/cars", params={"feed": one["vin"]}) for one in lot.feeds["dealers"] if one]

    search = ci.Source("site", by_dealer, after=[listed if follows == "transform" else listed.source], records="cars")
    dealers = ci.Entity("dealers", {"id": pl.String}, "id", [listed])
    inventory = ci.Entity("stock", {"vin": pl.String}, "vin", [ci.Transform("site", search, {"vin": "vin"})])
    pipeline = ci.Pipeline("acme", "us", [dealers, inventory])
    stock = {one["vin"]: cars(1, number) for number, one in enumerate(cars(12))} | {"V000": cars(100, 100)}
    lot.run(1, pipeline, dealers=cars(12), **stock)
    lot.run(2, pipeline, dealers=left)
    assert lot.gone() == (gone, gone)
    assert ("its upstream" in str(lot.store.diff(STOCK).warnings)) == (not gone)


def test_a_departure_across_days_that_were_never_stored_has_an_uncertain_date(lot):
    for number, count in ((1, 30), (2, 29), (6, 28)):
        lot.run(number, site=cars(count))
    history = lot.store.history(STOCK).select("vin", "gone_on", "gone_on_uncertain").collect()
    assert history.tail(3).rows() == [("V027", None, False), ("V028", day(6), True), ("V029", day(2), False)]
    assert lot.store.diff(STOCK, after=day(2)).warnings == []
    assert lot.store.diff(STOCK).warnings == [
        "The store lacks 3 days between 2026-03-02 and 2026-03-06, "
        "so the date on which an entity came or went is uncertain."
    ]
