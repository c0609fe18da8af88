import json
from decimal import Decimal

import pytest

from columnar_ingest.testing import faults
from tests.oems.gm_site import FACETS, GM, LOCATOR, MAKE_CODES, SEARCH, car, dealer
from tests.oems.helpers import fetched, imported, real

EXAMPLE = dealer("100", "EXAMPLE MOTORS")


@pytest.fixture
def gm(hurried):
    return hurried("gm/us")


def cars(count, model, year):
    return [car(f"{model}-{year}-{number}", model, year) for number in range(count)]


def test_four_brands_are_fetched_twenty_a_page_and_find_their_dealers_and_models(gm, tmp_path):
    stock = {brand: cars(45, f"{brand.title()} One", 2026) for brand in MAKE_CODES}
    with GM(stock, {brand: [EXAMPLE] for brand in MAKE_CODES}) as origin:
        day = fetched(gm, tmp_path, origin)
    assert day.failed == set()
    assert dict(day.rows("inventory").group_by("dealers_ref").len().rows()) == {
        f"make={make}|dealer_id=100": 45 for make in ("Buick", "Cadillac", "Chevrolet", "GMC")
    }
    assert day.row("inventory", vin="Gmc One-2026-44") == {
        "entity_id": "Gmc One-2026-44",
        "vin": "Gmc One-2026-44",
        "dealer_name": "EXAMPLE MOTORS",
        "dealer_postal_code": "97030",
        "make": "GMC",
        "model_id": "gmc one",
        "model": "Gmc One",
        "model_year": 2026,
        "trim": "LT",
        "exterior_color": "Blue",
        "stock_number": "T1",
        "condition": "new",
        "mileage": 4,
        "mileage_unit": "mi",
        "msrp": Decimal(41_000),
        "price": Decimal("39995.50"),
        "currency": "USD",
        "sources": ["aec"],
        "dealers_ref": "make=GMC|dealer_id=100",
        "models_ref": "make=GMC|model_id=gmc one",
    }


def test_a_brand_with_no_cars_and_a_car_with_no_dealer_are_no_failures(gm, tmp_path):
    with GM({"buick": [car("A", "Envista", 2026, dealer_name=None)]}, {"buick": [EXAMPLE]}) as origin:
        day = fetched(gm, tmp_path, origin)
    assert day.failed == set()
    assert day.rows("inventory").select("vin", "dealers_ref").rows() == [("A", None)]


def test_a_brand_over_the_cap_is_split_by_model_and_then_by_year(gm, tmp_path):
    year = gm.today().year
    stock = [*cars(5_010, "Silverado", year), *cars(5_010, "Silverado", year - 1), *cars(30, "Trax", year)]
    with GM({"chevrolet": stock}, {"chevrolet": [EXAMPLE]}) as origin:
        day = fetched(gm, tmp_path, origin)
    assert day.failed == set()
    assert day.rows("inventory")["vin"].sort().to_list() == sorted(one["id"] for one in stock)
    filters = [request.json["filters"] for request in origin.requests if request.path.endswith("/search")]
    assert {one["model"]["values"][0] for one in filters if "year" in one} == {"silverado"}


def test_one_model_year_over_the_cap_is_short_and_keeps_what_is_served(gm, tmp_path):
    with GM({"chevrolet": cars(10_050, "Silverado", gm.today().year)}, {"chevrolet": [EXAMPLE]}) as origin:
        day = fetched(gm, tmp_path, origin)
    assert day.failed == {("raw/aec_search", "completeness")}
    assert "cap of 10,000" in day.completeness("aec_search").summary
    assert day.rows("inventory").height == 10_000


def test_a_model_that_the_facets_leave_out_is_short(gm, tmp_path):
    year = gm.today().year
    with GM({"gmc": [*cars(10_000, "Sierra", year), *cars(5, "Terrain", year)]}, {"gmc": [EXAMPLE]}) as origin:
        origin.add(FACETS, {"data": {"model": [{"values": ["terrain"], "count": 5}]}})
        day = fetched(gm, tmp_path, origin)
    assert "states 10,005 records, but the parts of the split hold 5" in day.completeness("aec_search").summary


@pytest.mark.parametrize(
    ("path", "source", "fault"),
    [
        (SEARCH, "aec_search", faults.answer({"status": "ERROR", "data": {"count": 0, "hits": []}})),
        (SEARCH, "aec_search", faults.answer({"errorDetails": {"key": "timeout"}, "data": {"count": 0, "hits": []}})),
        (SEARCH, "aec_search", faults.answer({"errorDetails": {"key": "route.notFound"}}, 404)),
        (
            LOCATOR,
            "locator_dealers",
            faults.answer({"status": "error", "resultCount": "0", "payload": {"dealers": []}}),
        ),
        (
            LOCATOR,
            "locator_dealers",
            faults.answer(
                {"status": "success", "errorCode": "", "resultCount": "2", "payload": {"dealers": [EXAMPLE]}}
            ),
        ),
        (LOCATOR, "locator_dealers", faults.status(403)),
    ],
    ids=["failed status", "error details", "another 404", "failed locator", "fewer than counted", "403"],
)
def test_a_failure_that_looks_like_an_answer_is_short(gm, tmp_path, path, source, fault):
    with GM({"buick": cars(1, "Envista", 2026)}, {"buick": [EXAMPLE]}) as origin:
        origin.inject(fault, path=path, when=lambda request: "buick" in request.host, times=None)
        day = fetched(gm, tmp_path, origin)
    assert {(f"raw/{source}", "completeness"), (f"raw/{source}", "fetch_attempts")} <= day.failed


def test_more_dealers_on_one_spot_than_the_locator_lists_is_short(gm, tmp_path):
    with GM(dealers={"gmc": [dealer(str(number), "CROWD") for number in range(51)]}) as origin:
        day = fetched(gm, tmp_path, origin)
    assert "cap of 50" in day.completeness("locator_dealers").summary


def test_the_map_is_split_until_every_cadillac_dealer_of_2015_is_found(gm, tmp_path, shared):
    records = json.loads(real(shared, "gm/dealers_cadillac_2015.json.gz"))
    places = [
        dealer(str(one["dealerId"]), "DEALER", one["address"]["latitude"], one["address"]["longitud"])
        for one in records
    ]
    with GM(dealers={"cadillac": places}) as origin:
        day = fetched(gm, tmp_path, origin)
    assert day.completeness("locator_dealers").passed
    assert day.rows("dealers").height == 914


def test_recorded_locator_answers_are_read(gm, tmp_path, shared):
    exchanges = [
        (json.loads(real(shared, f"gm/dealers_{brand}.request.json")), real(shared, f"gm/dealers_{brand}.json.gz"))
        for brand in ("buick", "cadillac")
    ]
    day = imported(gm, tmp_path, *exchanges)
    assert not [name for asset, name in day.failed if "dealers" in asset]
    dealers = day.rows("dealers")
    assert dict(dealers.group_by("make").len().rows()) == {"Buick": 23, "Cadillac": 25}
    assert dealers.filter(dealer_id="215497").select("name", "postal_code").rows() == [
        ("BROTHERTON BUICK GMC", "98057"),
        ("BROTHERTON CADILLAC", "98057"),
    ]
    assert day.row("dealers", dealer_id="116738") == {
        "entity_id": "make=Buick|dealer_id=116738",
        "dealer_id": "116738",
        "make": "Buick",
        "name": "WESTON BUICK GMC, INC.",
        "street": "22555 SE Stark St",
        "city": "Gresham",
        "state": "OR",
        "postal_code": "97030",
        "latitude": 45.51922,
        "longitude": -122.43042,
        "phone": "5033766126",
        "website": "https://www.westonbuickgmc.com",
        "sources": ["locator"],
    }
