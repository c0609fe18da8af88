from datetime import date
from decimal import Decimal

import pytest

import columnar_ingest as ci
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.testing import Origin, Reply, faults
from tests.oems.helpers import expected, fetched, figures, import_recordings

SEARCH = "/us/services/en/inventory"
CARS = "kia/inventory_ev6_2022.json"
FIXED = {"page": 1, "sortOrder": "DISTANCE_ASC", "isInitialRequest": True}
DEALERS = [{"code": f"CA{n:03}", "name": f"Dealer {n}"} for n in range(25)]


def stock(model, count):
    """Generated cars."""
    return [
        {
            "vin": f"KND{model}{n:011}",
            "dealer": DEALERS[n % len(DEALERS)],
            "model": model,
            "year": "2026",
            "trim": "Wind",
            "extColor": "Yacht Blue",
            "intColor": "Black",
            "msrp": "50000",
            "dealerPrice": 49_500 if n else 0,
        }
        for n in range(count)
    ]


STOCK = {"NAE": stock("EV6", 40), "PAE": stock("EV9", 25)}


def site(most=9999):
    """A stand-in for today's search, which sends `most` cars in one answer."""

    def search(request):
        asked = request.json["filterSet"]
        if "kia.com" not in request.headers.get("referer", ""):
            return Reply("Access denied", 403)
        is_placed = asked.get("zipLocation", {}).keys() == {"latitude", "longitude"} and "currentRange" in asked
        if not (request.method == "POST" and is_placed and FIXED.items() <= asked.items()):
            return Reply("Bad request", 400)
        reaches_all = asked["selectedRange"] >= 3500 and asked["zipCode"] == "66952" and asked["status"] == ["DS", "IT"]
        if not (cars := STOCK.get(asked["series"]) if reaches_all else None):
            return {"filterSet": asked}
        sent = cars[: min(asked["pageSize"], most)]
        return {"filterSet": asked | {"dealers": DEALERS}, "vehicleCount": len(cars), "inventoryVehicles": sent}

    return Origin({SEARCH: search})


def of_the_ev9(request):
    return request.json["filterSet"]["series"] == "PAE"


@pytest.fixture
def kia(hurried):
    return hurried("kia/us")


def test_each_series_is_asked_for_once_and_one_with_no_stock_is_no_failure(kia, tmp_path):
    with site() as origin:
        day = fetched(kia, tmp_path, origin)
    assert day.failed == set()
    assert sorted(request.json["filterSet"]["series"] for request in origin.requests) == ["GAE", "NAE", "PAE"]
    assert set(ci.Store(tmp_path).partitions("kia/us").collect()["verdict"]) == {"complete"}
    cars = day.rows("inventory")
    assert (cars.height, cars["dealers_ref"].count(), day.rows("dealers").height) == (65, 65, 25)
    assert cars.select("model", "model_year", "trim", "exterior_color", "msrp", "price").head(2).rows() == [
        ("EV6", 2026, "Wind", "Yacht Blue", Decimal(50_000), None),
        ("EV6", 2026, "Wind", "Yacht Blue", Decimal(50_000), Decimal(49_500)),
    ]


def test_the_series_can_be_chosen(kia, tmp_path, monkeypatch):
    monkeypatch.setenv("KIA_SERIES", "pae, GAE")
    with site() as origin:
        assert set(fetched(kia, tmp_path, origin).rows("inventory")["model"]) == {"EV9"}


def test_an_answer_with_fewer_cars_than_it_counts_is_short(kia, tmp_path):
    with site(most=30) as origin:
        day = fetched(kia, tmp_path, origin)
    assert not day.completeness("site_search").passed
    assert day.rows("inventory").height == 55


@pytest.mark.parametrize(
    "body",
    [
        "<html>Something went wrong</html>",
        {"statusCode": 500, "errorMessage": "Try again"},
        {"filterSet": {}, "vehicleCount": 25},
        {"filterSet": {}, "vehicles": STOCK["PAE"]},
        {
            "filterSet": {"dealers": []},
            "vehicleCount": 1,
            "inventoryVehicles": [STOCK["PAE"][0] | {"dealer": {"code": None, "name": None}}],
        },
    ],
    ids=["not JSON", "an error", "only a count", "moved records", "near matches"],
)
def test_a_200_that_is_not_the_stock_is_short_and_the_other_series_are_kept(kia, tmp_path, body):
    with site() as origin:
        origin.inject(faults.answer(body), when=of_the_ev9, times=None)
        day = fetched(kia, tmp_path, origin)
    assert not day.completeness("site_search").passed
    assert set(day.rows("inventory")["model"]) == {"EV6"}


@pytest.mark.parametrize("body", [{}, {"vehicleCount": 0}, {"filterSet": {"dealers": []}, "inventoryVehicles": []}])
def test_no_match_may_be_said_in_other_ways(kia, tmp_path, body):
    with site() as origin:
        origin.inject(faults.answer(body), when=of_the_ev9, times=None)
        day = fetched(kia, tmp_path, origin)
    assert (day.failed, day.rows("inventory").height) == (set(), 40)


@pytest.mark.parametrize("when", ["2022-01-01", "2022-12-31"])
def test_the_recorded_cars_match_their_counts(kia, tmp_path, shared, when):
    day = import_recordings(kia, tmp_path, shared, when, CARS)
    cars, store = day.rows("inventory"), ci.Store(tmp_path)
    stated = Partitions(tmp_path).footer("kia/us/raw/old_search", date.fromisoformat(when)).raw.stated
    more = {"stated_total": stated, "dealer_resolved": cars["dealers_ref"].count()}
    assert figures(cars) | more == expected(shared, CARS)
    assert store.checks("kia/us").collect()["passed"].all()
    car = day.row("inventory", vin="KNDC4DLC4N5032944")
    assert [car[name] for name in ("model", "model_year", "trim", "exterior_color", "interior_color")] == (
        ["EV6", 2022, "GTL", "Yacht Blue", "Black"]
    )
    dealer = day.row("dealers", dealer_id="CA320")
    assert [dealer[name] for name in ("name", "street", "postal_code", "phone")] == (
        ["Van Nuys KIA", "6115 Van Nuys Blvd.", "91401", "8187510051"]
    )
