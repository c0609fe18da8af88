import json
from decimal import Decimal

import pytest

from columnar_ingest.testing import Origin, Reply, faults
from tests.oems.helpers import fetched, imported, real

SEARCH, DEALERS = "/bin/api/v2/inventory/search", "/bin/api/v2/alldealers"
MODELS = ("g70", "g80", "g90", "gv60", "gv70", "electrified-gv70", "gv80", "gv80-coupe")
DEALER = {"dealerCd": "XX001", "dealerNm": "EXAMPLE", "dealerUrl": "dealer.example/?a=1&amp;b=2"}
CAR = {"VIN": "A", "DealerCd": "XX001", "Model": "Gv60", "ModelYear": "2026", "SortablePrice": "55000", "msrp": 0}


def dealer_list(dealers, outcome="SUCCESS", code=200):
    return {"status": {"code": code}, "result": {"dealers": dealers, "responseEnum": {"desc": outcome}}}


def site(cars):
    """A stand-in that, like the site, reports every outcome with status 200."""

    def search(request):
        asked = request.params
        if "genesis.com" not in request.headers.get("referer", ""):
            return Reply("Access denied", 403)
        if asked["model"] not in MODELS:
            return {"result": {"status": "FILE_NOT_FOUND"}}
        reaches_all = int(asked["radius"]) >= 8000 and int(asked["maxdealers"]) >= 5000
        found = [car for car in cars if car["Model"].lower() == asked["model"] and reaches_all]
        return {"result": {"status": "SUCCESS", "vehicles": found} if found else {"status": "No records found"}}

    return Origin({SEARCH: search, DEALERS: dealer_list([DEALER])})


@pytest.fixture
def genesis(hurried):
    return hurried("genesis/us")


def test_each_model_is_asked_for_once_and_one_with_no_stock_is_no_failure(genesis, tmp_path):
    with site([CAR]) as origin:
        day = fetched(genesis, tmp_path, origin)
    assert day.failed == set()
    assert sorted(request.params["model"] for request in origin.requests if request.path == SEARCH) == sorted(MODELS)
    assert day.rows("inventory").select("model", "msrp", "price", "dealers_ref").rows() == [
        ("GV60", None, Decimal(55_000), "XX001")
    ]
    assert day.rows("dealers")["website"].to_list() == ["https://dealer.example/?a=1&b=2"]


def test_an_unknown_model_is_short_and_the_others_are_kept(genesis, tmp_path, monkeypatch):
    monkeypatch.setenv("GENESIS_MODELS", "gv60, electrified-g80")
    with site([CAR]) as origin:
        day = fetched(genesis, tmp_path, origin)
    assert day.failed == {("raw/site_search", "completeness"), ("raw/site_search", "fetch_attempts")}
    assert "FILE_NOT_FOUND" in day.completeness("site_search").summary
    assert day.rows("inventory").height == 1


@pytest.mark.parametrize(
    ("path", "source", "body"),
    [
        (SEARCH, "site_search", {"result": {"status": "SUCCESS"}}),
        (SEARCH, "site_search", {"result": {"status": "ERROR", "vehicles": []}}),
        (DEALERS, "locator_dealers", dealer_list([DEALER], outcome="FAILURE")),
        (DEALERS, "locator_dealers", dealer_list([DEALER], code=500)),
        (DEALERS, "locator_dealers", dealer_list([])),
    ],
)
def test_a_failure_with_status_200_is_short(genesis, tmp_path, path, source, body):
    with site([CAR]) as origin:
        origin.inject(faults.answer(body), path=path, times=None)
        assert not fetched(genesis, tmp_path, origin).completeness(source).passed


def test_the_recorded_dealers_and_the_sample_cars_are_read(genesis, tmp_path, shared):
    cars = b'{"result": {"status": "SUCCESS", "vehicles": %s}}' % real(shared, "genesis/inventory_2023_edited.json")
    day = imported(
        genesis,
        tmp_path,
        (json.loads(real(shared, "genesis/dealers.request.json")), real(shared, "genesis/dealers.json")),
        (f"https://www.genesis.com{SEARCH}?model=g80", cars),
    )
    # The dealers are those near Los Angeles, and two of the cars are in New Jersey.
    assert day.failed == {("consolidated/inventory", "unresolved_refs")}
    assert day.rows("dealers").height == 13
    assert day.row("dealers", dealer_id="CA739") == {
        "entity_id": "CA739",
        "dealer_id": "CA739",
        "make": "Genesis",
        "name": "GENESIS SANTA MONICA",
        "street": "2450 SANTA MONICA BLVD",
        "city": "SANTA MONICA",
        "state": "CA",
        "postal_code": "90404",
        "latitude": 34.032267621628485,
        "longitude": -118.47512751817703,
        "phone": "4243838585",
        "website": "https://www.genesissantamonica.com",
        "sources": ["locator"],
    }
    assert day.rows("inventory").select(
        "vin", "model", "model_year", "condition", "msrp", "price", "dealers_ref"
    ).rows() == [
        ("KMTFB4SD3PU027533", "G90", 2023, "new", None, Decimal(90_260), None),
        ("KMTGB4SDXPU191849", "G80", 2023, "new", None, Decimal(67_880), None),
        ("KMUHCESC6PU131853", "GV80", 2023, "new", None, Decimal(76_740), "CA737"),
        ("KMUMADTB0PU101638", "GV70", 2023, "new", None, Decimal(58_385), "CA737"),
    ]
