import json
from collections import Counter
from dataclasses import replace
from datetime import date
from decimal import Decimal

import pytest

from columnar_ingest.demo.audi import CARLINES, ONEGRAPH, PSS, SCS_SEARCH, SETTINGS, Audi
from columnar_ingest.demo.lot import DEALERS, MODELS, TRADE_INS, Car, stock
from columnar_ingest.testing import Origin, faults
from oems.audi.pipeline import STOCK
from tests.oems.helpers import fetched, real

NEW = Car("NEW", DEALERS[0], MODELS[3], 2026, "Premium", "Gray", 12, False, 53_400, 52_900, 52_900)


def many(count, car=NEW):
    return [replace(car, vin=f"{car.vin}{number}") for number in range(count)]


def serving(cars):
    return Origin({"*": Audi(cars).guarded})


@pytest.fixture
def audi(hurried, monkeypatch):
    for name, value in SETTINGS.items():
        monkeypatch.setenv(name, value)
    return hurried("audi/us")


def test_the_promised_assets_exist(audi):
    assert {"audi/us/raw/scs_search", "audi/us/transformed/onegraph_inventory"} <= set(audi.keys)


def test_both_feeds_are_paged_to_their_end_and_agree(audi, tmp_path):
    with serving(many(450)) as origin:
        day = fetched(audi, tmp_path, origin)
    assert day.failed == set()
    assert day.rows("inventory").height == 450
    assert day.row("inventory", vin="NEW7") == {
        "entity_id": "NEW7",
        "vin": "NEW7",
        "dealer_id": "90A01",
        "dealer_name": "Demo Motors Boston",
        "dealer_postal_code": "02134",
        "make": "Audi",
        "model_id": "q5",
        "model": "Q5",
        "model_year": 2026,
        "trim": "Premium",
        "exterior_color": "Gray",
        "interior_color": "Black",
        "condition": "new",
        "mileage": 12,
        "mileage_unit": "mi",
        "msrp": Decimal(53_400),
        "price": Decimal(52_900),
        "currency": "USD",
        "sources": ["onegraph", "scs"],
        "dealers_ref": "90A01",
        "models_ref": "q5",
    }
    # Six dealers, new and used, and two more pages for the first: the test dealer is not searched.
    assert Counter(request.path for request in origin.requests) == {PSS: 1, CARLINES: 1, ONEGRAPH: 14, SCS_SEARCH: 3}
    assert day.rows("dealers")["dealer_id"].to_list() == [dealer.code for dealer in DEALERS]


def test_trade_ins_of_other_makes_do_not_null_their_page(audi, tmp_path):
    used = [replace(NEW, vin=model.make, model=model, used=True) for model in TRADE_INS]
    with serving([*many(3), *used]) as origin:
        day = fetched(audi, tmp_path, origin)
    assert day.failed == set()
    cars = day.rows("inventory").filter(condition="used").select("make", "model", "model_id", "msrp")
    assert cars.rows() == [("Land Rover", None, None, None), ("Volvo", "XC60", None, None)]


@pytest.mark.parametrize("selection", ["model { id { code } }", "colorInfo { exteriorColor { colorInfo { text } } }"])
def test_a_nulled_page_is_short(audi, tmp_path, monkeypatch, selection):
    monkeypatch.setattr("oems.audi.pipeline.STOCK", STOCK.replace("titleText", f"titleText {selection}"))
    with serving([NEW, replace(NEW, vin="USED", model=TRADE_INS[0], used=True)]) as origin:
        day = fetched(audi, tmp_path, origin)
    assert "non-nullable" in day.completeness("onegraph_search").summary
    assert not day.completeness("onegraph_search").passed


def test_a_400_past_the_end_is_no_failure_when_the_last_car_sells_between_pages(audi, tmp_path):
    cars = many(201)

    def sell_one(request, reply):
        cars.pop()
        return reply

    with serving(cars) as origin:
        origin.inject(sell_one, path=SCS_SEARCH)
        day = fetched(audi, tmp_path, origin)
    assert any(request.params.get("from") == "200" for request in origin.requests)
    assert day.failed == set()
    assert day.rows("inventory")["trim"].count() == 200


def test_a_400_on_the_first_page_is_a_failure(audi, tmp_path):
    with serving([NEW]) as origin:
        origin.inject(faults.status(400), path=SCS_SEARCH, times=None)
        day = fetched(audi, tmp_path, origin)
    assert {("raw/scs_search", "completeness"), ("raw/scs_search", "fetch_attempts")} <= day.failed
    assert day.row("inventory", vin="NEW")["sources"] == ["onegraph"]


def test_an_empty_dealer_list_makes_the_search_by_dealer_short(audi, tmp_path):
    with serving([NEW]) as origin:
        origin.add(PSS, {"data": {"dealersByMarket": {"dealers": []}}})
        day = fetched(audi, tmp_path, origin)
    assert {("raw/pss_dealers", "completeness"), ("raw/onegraph_search", "completeness")} <= day.failed


def test_the_overlap_check_notices_a_dealer_that_onegraph_lacks(audi, tmp_path):
    cars = stock(date(2026, 6, 1))
    with serving(cars) as origin:
        origin.add(ONEGRAPH, Audi([car for car in cars if car.dealer != DEALERS[2]]).guarded)
        day = fetched(audi, tmp_path, origin)
    overlap = day.check("transformed/onegraph_inventory", "cross_source_overlap")
    assert not overlap.passed
    assert DEALERS[2].code in json.dumps(overlap.metadata)


def test_the_token_comes_from_the_environment(audi, tmp_path, monkeypatch):
    with serving([NEW]) as origin:
        monkeypatch.setenv("AUDI_SCS_TOKEN", "another-token-1")
        assert "401" in fetched(audi, tmp_path, origin).completeness("scs_search").summary
        monkeypatch.delenv("AUDI_SCS_TOKEN")
        day = fetched(audi, tmp_path / "another", origin)
    assert "AUDI_SCS_TOKEN is not set" in day.completeness("scs_search").summary
    assert day.rows("inventory")["sources"].to_list() == [["onegraph"]]


@pytest.mark.parametrize("number", range(1, 7))
def test_recorded_dealer_records_are_read(audi, tmp_path, shared, number):
    body = real(shared, f"audi/dealers_search_{number}.json")
    records = json.loads(body)["data"]["dealersByTerm"]["dealers"]
    with serving([]) as origin:
        origin.add(PSS, body.replace(b'"dealersByTerm"', b'"dealersByMarket"'))
        day = fetched(audi, tmp_path, origin)
    assert day.check("transformed/pss_dealers", "rejects").passed
    found = {
        row["dealer_id"]: (row["name"], row["street"], f"{row['city']}, {row['state']} {row['postal_code']}")
        for row in day.rows("dealers").iter_rows(named=True)
    }
    assert found == {one["kvpsId"]: (one["name"], *one["address"]) for one in records}
    assert len(found) == 20
    searched = {
        request.json["variables"]["search"]["criteria"][0]["items"][0]
        for request in origin.requests
        if request.path == ONEGRAPH
    }
    assert searched == set(found)
