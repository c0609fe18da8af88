import json
from decimal import Decimal

import pytest

from columnar_ingest.testing import Origin, Reply, ZyteStandIn, faults
from oems.bmw.germany import RETRY
from tests.oems.helpers import fetched, imported, real

SEARCH, DEALERS = "/vehiclesearch/search/de-de/gebrauchtwagen", "/dealer/showAll"
POSTAL_CODES = {"00100_1": "01067", "00100_2": "04109", "00200_1": "80331"}


def car(vin, outlet="00100_1", **parts):
    number = outlet.partition("_")[0]
    vehicle = {
        "vssId": f"id-{vin}",
        "ordering": {
            "productionData": {"vin17": vin},
            "distributionData": None,
            "retailData": {"buNo": number, "locationOutletAddress": {"postalCode": POSTAL_CODES.get(outlet)}},
        },
        "offering": {"offerPrices": {"99999": {"offerGrossPrice": 1}, number: {"offerGrossPrice": 41_990}}},
        "price": {"grossSalesPrice": 80_000, "grossListPrice": 80_000, "listPriceCurrency": "EUR"},
        "vehicleLifeCycle": {"mileage": {"km": 12_000}},
        "vehicleSpecification": {
            "modelAndOption": {
                "modelRange": {"name": "G05", "description": {"de_DE": "BMW X5"}},
                "model": None,
                "color": None,
            }
        },
    }
    return outlet, vehicle | parts


def cars(count, outlet):
    return [car(f"{outlet}-{number}", outlet) for number in range(count)]


def stolo(stock):
    """A stand-in that answers 201, refuses more than 12 a page, and serves nothing past the 1,200th car."""

    def search(request):
        start, size = int(request.params["startIndex"]), int(request.params["maxResults"])
        if size > 12:
            return Reply({"message": "maxResults is too large"}, 400)
        outlets = [outlet for context in request.json.get("searchContext", []) for outlet in context["buNos"]]
        found = [vehicle for outlet, vehicle in stock if outlet in outlets or not outlets]
        hits = [{"vehicle": vehicle} for vehicle in found[:1200][start : start + size]]
        return Reply({"metadata": {"totalCount": len(found)}, "hits": hits}, 201)

    dealers = [
        {"key": key, "postalCode": code, "attributes": {"distributionPartnerId": key[:5]}}
        for key, code in POSTAL_CODES.items()
    ]
    return Origin({SEARCH: search, DEALERS: {"includedDealers": dealers}})


@pytest.fixture
def bmw(hurried):
    return hurried("bmw/de")


def test_a_country_over_the_cap_is_split_by_outlet(bmw, tmp_path):
    with stolo([*cars(700, "00100_1"), *cars(600, "00100_2")]) as origin:
        day = fetched(bmw, tmp_path, origin)
    assert day.failed == set()
    assert dict(day.rows("inventory").group_by("dealers_ref").len().rows()) == {"00100_1": 700, "00100_2": 600}
    assert day.rows("models").select("model_id", "name").rows() == [("G05", "X5")]


@pytest.mark.parametrize(
    ("stock", "reason"),
    [
        (cars(1_210, "00200_1"), "cap of 1,200"),
        ([*cars(10, "00200_1"), *cars(1_200, "00300_1")], "states 1,210 records, but the parts of the split hold 10"),
    ],
    ids=["one outlet is over the cap", "an outlet is not in the list"],
)
def test_cars_that_the_split_cannot_reach_are_short(bmw, tmp_path, stock, reason):
    with stolo(stock) as origin:
        completeness = fetched(bmw, tmp_path, origin).completeness("stolo_search")
    assert not completeness.passed
    assert reason in completeness.summary


def test_a_403_a_503_an_empty_200_and_an_empty_page_all_pass(bmw, tmp_path):
    empty_page = faults.answer({"metadata": {"totalCount": 100}, "hits": []}, 201)
    with stolo(cars(100, "00200_1")) as origin:
        planted = [
            origin.inject(fault, when=lambda request, start=str(start): request.params.get("startIndex") == start)
            for start, fault in (
                (12, faults.status(403)),
                (24, faults.status(503)),
                (36, faults.empty()),
                (48, empty_page),
            )
        ]
        day = fetched(bmw, tmp_path, origin)
    assert [injection.hits for injection in planted] == [1] * 4
    assert day.failed == set()
    assert day.rows("inventory").height == 100


def test_the_retries_outlast_a_ban_of_65_seconds():
    assert sum(RETRY.wait_after(attempt) for attempt in range(1, RETRY.attempts)) > 65


@pytest.mark.parametrize("key", ["a-dummy-key-1", None])
def test_requests_go_through_zyte_only_when_its_key_is_set(bmw, tmp_path, monkeypatch, key):
    if key:
        monkeypatch.setenv("BMW_STOLO_ZYTE_API_KEY", key)
    with stolo(cars(30, "00200_1")) as target, Origin({"/v1/extract": ZyteStandIn(target, key)}) as zyte:
        rate_limit = target.inject(faults.status(403), path=SEARCH, nth=2)
        day = fetched(bmw, tmp_path, zyte if key else target)
    assert (day.failed, day.rows("inventory").height, rate_limit.hits) == (set(), 30, 1)
    assert [request.host for request in zyte.requests] == (["api.zyte.com"] * 5 if key else [])


def test_the_asking_price_is_the_offer_of_the_dealer_that_has_the_car(bmw, tmp_path):
    delivered = {
        "productionData": {"vin17": "B"},
        "distributionData": {"destinationLocationDomesticDealerBuno": "00100"},
    }
    stock = [
        car("A"),
        car("B", ordering=delivered),
        car("C", offering={}),
        car("D", offering={}, price={"grossSalesPrice": 50_000, "grossListPrice": 80_000}),
        car("E", offering={}, price={"grossSalesPrice": 45_000}),
    ]
    with stolo(stock) as origin:
        day = fetched(bmw, tmp_path, origin)
    assert day.rows("inventory")["price"].to_list() == [41_990, 41_990, None, 50_000, 45_000]


def test_the_sample_search_is_read(bmw, tmp_path, shared):
    name = "bmw/stolo_search_de_edited"
    day = imported(bmw, tmp_path, (json.loads(real(shared, f"{name}.request.json")), real(shared, f"{name}.json")))
    assert day.check("transformed/stolo_inventory", "rejects").passed
    assert day.row("inventory", vin="WBAJU810309N20188") == {
        "entity_id": "WBAJU810309N20188",
        "vin": "WBAJU810309N20188",
        "dealer_name": "BMW Test Dealer",
        "dealer_postal_code": "80331",
        "make": "BMW",
        "model_id": "G05",
        "model": "X5",
        "trim": "xDrive30d",
        "exterior_color": "Gray",
        "condition": "used",
        "mileage": 41_855,
        "mileage_unit": "km",
        "msrp": Decimal(107_670),
        "price": Decimal(65_890),
        "currency": "EUR",
        "sources": ["stolo"],
        "models_ref": "G05",
    }
