import json
import math
from decimal import Decimal

import polars as pl
import pytest

import columnar_ingest as ci
from chaos.daily.stages import run_day
from columnar_ingest.testing import Origin, Reply, faults
from tests.oems.helpers import Day, expected, fetched, figures, import_recordings

SEARCH, LIST = "/inventory/item/v2/search", "/var/hyundai/services/inventory/vehicleList.json"
CARS, DEALERS = "hyundai/inventory_ioniq5_2022.json.gz", "hyundai/dealers_2015.json.gz"
HEADERS = ("origin", "referer")
NEAREST_FIRST = {"attributeName": "distance", "order": "asc"}
NO_MATCH = [{"items": [], "total": 0, "totalPages": 0}, {"total": 0}, {"items": []}, {"items": None}, {}]


def stock(count):
    """Generated cars of three years and four dealers. Every other one has no asking price."""
    return [
        {
            "vin": f"KM8{n:014}",
            "dealerCode": f"KS02{n % 4}",
            "dealerName": f"Dealer {n % 4}",
            "model": "IONIQ5",
            "modelDisplayName": "IONIQ 5",
            "modelYear": 2025 + n % 3,
            "trim": "SEL",
            "exteriorColor": "CYBER GRAY",
            "interiorColor": "BLACK",
            "msrp": 41_000 + n,
            "inventoryStatusCode": "DS",
            "distanceFromOrigin": n / 2,
            **({} if n % 2 else {"dealerInternetPrice": 40_000.5}),
        }
        for n in range(count)
    ]


def site(cars, *, page_cap=30, last_page=math.inf, no_match=NO_MATCH[0]):
    """A stand-in for today's search. It has no cars past `last_page`."""

    def search(request):
        asked = request.json
        if not all(request.headers.get(name, "").startswith("https://www.hyundaiusa.com") for name in HEADERS):
            return Reply("Access denied", 403)
        if request.method != "POST" or not (asked.get("zipCode") and asked.get("sort") == NEAREST_FIRST):
            return Reply("Bad request", 400)
        in_range = cars if asked["distance"] == -1 else cars[:5]
        found = [car for car in in_range if car["modelYear"] in asked.get("modelYear", [car["modelYear"]])]
        size, page = min(asked["pageSize"], page_cap), asked["page"]
        items = found[(page - 1) * size : page * size] if 1 <= page <= last_page else []
        data = {"items": items, "total": len(found), "totalPages": math.ceil(len(found) / size)}
        return {"data": data if found else no_match}

    return Origin({SEARCH: search})


@pytest.fixture
def hyundai(hurried):
    return hurried("hyundai/us")


@pytest.mark.parametrize(("count", "page_cap", "requests"), [(95, 30, 4), (60, 30, 2), (95, 20, 5)])
def test_the_country_is_paged_to_its_end_and_no_retired_list_is_asked(hyundai, tmp_path, count, page_cap, requests):
    with site(stock(count), page_cap=page_cap) as origin:
        day = fetched(hyundai, tmp_path, origin)
    assert day.failed == set()
    assert [request.path for request in origin.requests] == [SEARCH] * requests
    assert set(ci.Store(tmp_path).partitions("hyundai/us").collect()["verdict"]) == {"complete"}
    cars = day.rows("inventory")
    assert (cars.height, cars["dealers_ref"].count(), cars["price"].count()) == (count, count, math.ceil(count / 2))
    assert cars.select("model", "model_year", "trim", "exterior_color", "msrp", "price").row(0) == (
        ("IONIQ 5", 2025, "SEL", "CYBER GRAY", Decimal(41_000), Decimal("40000.5"))
    )
    assert day.rows("dealers").select("dealer_id", "name", "state").rows() == [
        (f"KS02{n}", f"Dealer {n}", "KS") for n in range(4)
    ]


@pytest.mark.parametrize("code", ["", None])
def test_a_car_that_names_no_dealer_adds_none(hyundai, tmp_path, code):
    cars = stock(5)
    cars[4] |= {"dealerCode": code, "dealerName": None}
    with site(cars) as origin:
        day = fetched(hyundai, tmp_path, origin)
    assert day.rows("dealers")["dealer_id"].to_list() == [f"KS02{n}" for n in range(4)]


@pytest.mark.parametrize("no_match", NO_MATCH, ids=json.dumps)
def test_where_paging_stops_early_each_year_is_searched_and_one_with_no_match_is_no_failure(
    hyundai, tmp_path, no_match
):
    with site(stock(150), last_page=2, no_match=no_match) as origin:
        day = fetched(hyundai, tmp_path, origin)
    assert (day.failed, day.rows("inventory").height) == (set(), 150)
    assert set(ci.Store(tmp_path).partitions("hyundai/us").collect()["verdict"]) == {"complete"}


def test_a_year_that_cannot_be_paged_to_its_end_is_short(hyundai, tmp_path):
    with site(stock(150), last_page=1) as origin:
        day = fetched(hyundai, tmp_path, origin)
    assert not day.completeness("bsi_search").passed
    assert day.rows("inventory").height == 90


@pytest.mark.parametrize("fault", [faults.status(500), faults.answer({"data": {}}), faults.bot_wall()])
def test_a_lost_page_is_short_and_the_first_is_kept(hyundai, tmp_path, fault):
    with site(stock(200)) as origin:
        origin.inject(fault, when=lambda request: request.json["page"] == 2, times=None)
        day = fetched(hyundai, tmp_path, origin)
    assert not day.completeness("bsi_search").passed
    assert 30 <= day.rows("inventory").height < 200


@pytest.mark.parametrize(
    "body", [{"message": "Internal server error"}, {"data": None}, {"data": {"total": 5}}, {"data": {"cars": stock(2)}}]
)
def test_an_answer_without_items_that_is_no_empty_result_is_short(hyundai, tmp_path, body):
    with Origin({SEARCH: body}) as origin:
        assert not fetched(hyundai, tmp_path, origin).completeness("bsi_search").passed


@pytest.mark.parametrize(
    ("body", "is_whole"),
    [
        ({"status": "NO_RECORDS"}, True),
        ({"status": "SUCCESS", "data": [{"dealerInfo": [{"dealerCd": "NJ046", "vehicles": None}]}]}, True),
        ({"status": "SUCCESS"}, False),
        ({"message": "Forbidden"}, False),
        ("<h1>Access Denied</h1>", False),
    ],
)
def test_the_retired_list_says_no_match_by_its_status(hyundai, tmp_path, body, is_whole):
    with Origin({LIST: body}) as origin:
        day = Day(hyundai, tmp_path, run_day(hyundai, tmp_path, "2022-03-01", origin=origin.url))
    assert day.completeness("vehicle_list").passed == is_whole


@pytest.mark.parametrize("when", ["2022-01-01", "2022-12-31"])
def test_the_recorded_cars_match_their_counts(hyundai, tmp_path, shared, when):
    day = import_recordings(hyundai, tmp_path, shared, when, CARS)
    cars = day.rows("inventory")
    assert figures(cars) == expected(shared, CARS)
    assert (cars["dealers_ref"].count(), day.rows("dealers").height) == (551, 40)
    assert ci.Store(tmp_path).checks("hyundai/us").collect()["passed"].all()
    assert day.row("inventory", vin="KM8KMDAF0NU055521") == {
        "entity_id": "KM8KMDAF0NU055521",
        "vin": "KM8KMDAF0NU055521",
        "dealer_id": "NJ046",
        "dealer_name": "Hudson Hyundai",
        "dealer_postal_code": "07304",
        "make": "Hyundai",
        "model_id": "50412AEZ",
        "model": "Ioniq 5",
        "model_year": 2022,
        "trim": "SE",
        "exterior_color": "DIGITAL TEAL",
        "condition": "new",
        "msrp": Decimal(48_770),
        "currency": "USD",
        "sources": ["list"],
        "dealers_ref": "NJ046",
    }


def test_the_recorded_dealers_import_for_their_year(hyundai, tmp_path, shared):
    day = import_recordings(hyundai, tmp_path, shared, "2015-01-01", DEALERS)
    assert day.rows("dealers").height == expected(shared, DEALERS)["dealers"]
    assert ci.Store(tmp_path).checks("hyundai/us").collect()["passed"].all()
    dealer = day.row("dealers", dealer_id="IL051")
    assert (dealer["postal_code"], dealer["website"]) == ("60616", "https://www.rogershyundaichicago.com")


def test_the_recorded_dealers_join_the_recorded_cars(hyundai, tmp_path, shared):
    day = import_recordings(hyundai, tmp_path, shared, "2022-03-01", DEALERS, CARS)
    located = day.rows("dealers").filter(pl.col("sources").list.contains("locator"))
    cars = day.rows("inventory").join(located, left_on="dealers_ref", right_on="entity_id", how="semi")
    assert expected(shared, DEALERS) == {
        "records": located.height,
        "dealers": located["dealer_id"].n_unique(),
        "inventory_dealers_resolved": cars["dealer_id"].n_unique(),
        "inventory_cars_resolved": cars.height,
    }
