from dataclasses import replace

import polars as pl
import pytest

import columnar_ingest as ci
from chaos.daily.stages import run_day
from columnar_ingest.errors import ConfigurationError
from columnar_ingest.testing import Origin, Reply
from tests.acme import API, GRAPH, INVENTORY, QUICK
from tests.analysis.helpers import D1, D2, D3, D5, HOSTILE, put


def by_id(frame, *columns):
    return {row[0]: row[1:] for row in frame.select("entity_id", *columns).collect().rows()}


def test_history_has_first_seen_last_seen_and_gone(store):
    seen = by_id(store.history(INVENTORY), "first_seen", "last_seen", "days_seen", "gone", "gone_on", "price")
    assert len(seen) == 14
    assert seen["V2"] == (D1, D5, 4, False, None, 80)
    assert seen["N1"] == (D2, D5, 3, False, None, 70)
    assert seen["V9"] == (D1, D1, 1, True, D2, 109)
    assert seen["S0"] == (D1, D2, 2, True, D3, 50)
    assert seen["S1"] == (D1, D5, 3, False, None, 51)
    assert seen["S2"] == (D1, D2, 2, True, D5, 52)


def test_a_car_missing_on_a_short_day_is_not_called_gone(store):
    gone = by_id(store.history("acme/us", (None, D3)), "gone")
    assert (gone["S0"], gone["S1"], gone["S2"]) == ((True,), (False,), (False,))


def test_another_source_winning_is_no_price_change(store):
    prices = store.scan(INVENTORY).filter(vin="V1").collect()["price"]
    assert prices.to_list() == [101, 95, 101, 101]
    changes = {vin: found for vin, (found,) in by_id(store.history(INVENTORY), "price_changes").items() if found != []}
    assert changes == {
        "V2": [
            {"day": D2, "before": 102, "after": 90, "source": "graph"},
            {"day": D5, "before": 90, "after": 80, "source": "graph"},
        ],
        "V4": [{"day": D2, "before": 104, "after": 99, "source": "graph"}],
    }


def test_a_change_is_still_found_where_its_source_was_rebuilt_since(store, copy):
    put(copy.location, GRAPH, D2)
    assert by_id(copy.history(INVENTORY), "price_changes") == by_id(store.history(INVENTORY), "price_changes")


def test_any_field_can_be_tracked_and_an_entity_may_have_no_price(store):
    [moved] = by_id(store.history(INVENTORY, track="dealer_id"), "dealer_id_changes")["V6"]
    assert moved == [{"day": D2, "before": "d0", "after": HOSTILE, "source": "graph"}]
    both = store.history("*/*/consolidated/*", D1).collect()
    assert both.filter(entity_id="d0").select("oem", "city", "price_changes").row(0) == ("acme", "Reno", None)
    with pytest.raises(ConfigurationError, match="Did you mean 'price'"):
        store.history(INVENTORY, track="prize")


def cars_pipeline(source, **options):
    cars = ci.Transform("feed", source, fields={"vin": "vin"}, **options)
    return ci.Pipeline("acme", "us", [ci.Entity("inventory", {"vin": pl.String}, key="vin", transforms=[cars])])


def gone_after(pipeline, answer, store, change):
    with Origin({"/cars": answer}) as origin:
        run_day(pipeline, store, D1, origin=origin.url)
        change()
        run_day(pipeline, store, D2, origin=origin.url)
    assert ci.Store(store).partitions(INVENTORY).collect()["verdict"].to_list() == ["complete", "short"]
    return ci.Store(store).history(INVENTORY).filter("gone").collect()["entity_id"].to_list()


STATES = ci.Source(
    "search", [ci.Request(f"{API}/cars", params={"state": one}) for one in "ab"], records="cars", retry=QUICK
)


def test_a_query_that_no_longer_needs_splitting_answers_for_its_former_parts(tmp_path):
    lots = {"a": ["A1", "A2", "A3"], "b": ["B1"]}

    def answer(request):
        if (lot := lots.get(request.params["state"])) is None:
            return Reply(b"", 500)
        found = [{"vin": vin} for vin in lot if vin[1] in request.params.get("digit", "123")]
        return {"cars": found[:3], "total": len(found)}

    def split(request):
        return [request.replace(params={"digit": digit}) for digit in "123"]

    source = replace(STATES, total="total", record_id="vin", cap=2, split=split)
    assert gone_after(cars_pipeline(source), answer, tmp_path, lambda: lots.update(a=["A1"], b=None)) == ["A2", "A3"]


def test_a_complete_query_whose_records_could_not_be_read_proves_nothing(tmp_path):
    lots = {"a": [{"vin": "A1"}], "b": [{"vin": "B1"}]}

    def answer(request):
        return {"cars": [{}], "lot": lots[request.params["state"]]}

    assert gone_after(cars_pipeline(STATES, records="lot"), answer, tmp_path, lambda: lots.update(b="moved")) == []
