import json
from decimal import Decimal

import pytest

from columnar_ingest.testing import Origin, Reply
from tests.oems.helpers import fetched, imported, real

GRAPHQL, MODEL_LIST = "/inventory/graphql", "/UBYOConfigurator/v4/BM/modellist"
X5 = {"code": "26XG", "name": "X5 xDrive40i"}
CONFIGURATOR = {"X5": {"bodyStyles": [{"models": [{**X5, "year": 2026, "price": 67_600.0}]}]}}
COLOURS = {"exteriorGenericColor": "Black", "interiorGenericColor": "Brown"}
ADDRESS = {"lineOne": "1 Main St", "city": "Chicago", "state": "IL", "zipcode": "60610-2809"}
SHOWROOM = {"dealerName": "Lakeside BMW", "address": ADDRESS, "phoneNumber": None, "dealerURL": None}
TWO_SHOWROOMS = {"10001": ["01", "02"]}


def car(vin, centre="10001", location="01"):
    place = {"dealerId": centre, "dealerLocation": location}
    return {"vin": vin, **X5, "modelYear": 2026, "totalMsrp": 71_225, **COLOURS, **place}


def site(buckets, centres=TWO_SHOWROOMS, *, largest_page=2000, error_code=None):
    """A stand-in whose every page holds cars, dealers and models."""
    dealers = [
        {
            "centerID": centre,
            "newVehicleSales": [{"locationID": one, **SHOWROOM} for one in ids],
        }
        for centre, ids in centres.items()
    ]

    def inventory(request):
        if request.headers.get("origin") != "https://www.bmwusa.com":
            return Reply("Access denied", 403)
        asked = request.json["variables"]
        found = buckets.get(asked["bucket"], []) if asked["filter"]["locatorRange"] >= 7000 else []
        size = min(asked["pagination"]["pageSize"], largest_page)
        answer = {
            "numberOfFilteredVehicles": len(found),
            "errorCode": error_code,
            "filter": {"modelsWithSeries": [{"model": X5}]},
            "dealerInfo": dealers,
            "result": found[(asked["pagination"]["pageIndex"] - 1) * size :][:size],
        }
        return {"data": {"getInventory": answer}}

    return Origin({GRAPHQL: inventory, MODEL_LIST: CONFIGURATOR})


@pytest.fixture
def bmw(hurried):
    return hurried("bmw/us")


@pytest.mark.parametrize("largest_page", [2000, 100])
def test_one_answer_gives_cars_dealers_and_models(bmw, tmp_path, largest_page):
    buckets = {"STOCK": [car(f"S{number}") for number in range(2050)], "PIPELINE": [car("P", location="02")]}
    with site(buckets, largest_page=largest_page) as origin:
        day = fetched(bmw, tmp_path, origin)
    assert day.failed == set()
    assert day.rows("inventory").height == 2051
    assert day.rows("dealers").select("dealer_id", "outlet_id", "postal_code").rows() == [
        ("10001", "01", "60610"),
        ("10001", "02", "60610"),
    ]
    assert day.rows("models").select("model_id", "base_msrp", "sources").rows() == [
        ("26XG", Decimal(67_600), ["configurator", "graphql"])
    ]
    assert day.rows("inventory").filter(vin="P").select(
        "model", "trim", "msrp", "dealers_ref", "models_ref"
    ).rows() == [("X5", "xDrive40i", Decimal(71_225), "dealer_id=10001|outlet_id=02", "26XG")]


def test_an_error_code_beside_an_empty_result_is_short(bmw, tmp_path):
    with site({}, error_code=500) as origin:
        completeness = fetched(bmw, tmp_path, origin).completeness("graphql_search")
    assert not completeness.passed
    assert "errorCode" in completeness.summary


def test_the_recorded_showrooms_of_one_centre_stay_apart(bmw, tmp_path, shared):
    centres = {}
    for one in json.loads(real(shared, "bmw/dealers_us_2015.json.gz"))["ViewModel"]["Dealers"]:
        centres.setdefault(one["CenterId"], []).append(one["LocationId"])
    cars = [car(f"{centre}/{one}", centre, one) for centre, ids in centres.items() for one in ids]
    with site({"STOCK": cars}, centres) as origin:
        day = fetched(bmw, tmp_path, origin)
    assert day.failed == set()
    assert day.rows("dealers")["dealer_id"].n_unique() == 338
    assert day.rows("dealers").height == day.rows("inventory")["dealers_ref"].n_unique() == 360


@pytest.mark.parametrize(
    ("series", "count", "model"),
    [
        ("2", 8, ("232V", "228i Gran Coupe", 2023, Decimal(37_800))),
        ("ix", 2, ("24IJ", "iX M60", 2024, Decimal(111_500))),
    ],
)
def test_recorded_model_lists_are_read(bmw, tmp_path, shared, series, count, model):
    name = f"bmw/models_us_series_{series}"
    day = imported(bmw, tmp_path, (json.loads(real(shared, f"{name}.request.json")), real(shared, f"{name}.json")))
    assert not [check for asset, check in day.failed if "configurator" in asset]
    models = day.rows("models").select("model_id", "name", "model_year", "base_msrp").rows()
    assert len(models) == count
    assert model in models
