import json
from datetime import date
from decimal import Decimal

import pytest

import columnar_ingest as ci
from columnar_ingest.errors import InputError
from columnar_ingest.pipeline.importing import import_day
from columnar_ingest.testing import Origin, Reply, faults
from oems.tesla.pipeline import FRANCE, UNITED_STATES, search
from tests.oems.helpers import capture, fetched, figures, imported_by_command, real

SEARCH = "/inventory/api/v4/inventory-results"
PLACE = {"market", "language", "super_region", "zip", "lat", "lng", "range", "region"}
INSIDE = {"model", "condition", "options", "arrangeby", "order", *PLACE}
BESIDE = {"query", "offset", "count", "outsideOffset", "outsideSearch"}
RECORDING = "inventory_fr_model_y_2023.json.gz"


def cars(count, model="my", condition="new", market="US"):
    """Generated, with the fields of the recording."""
    return [
        {
            "VIN": f"7SAY{market}{model}{condition}_{number:032}",
            "CountryCode": market,
            "Model": model,
            "Year": 2026,
            "TrimName": "Long Range ",
            "PAINT": ["RED"],
            "INTERIOR": ["PREMIUM_BLACK"],
            "TitleStatus": condition.upper(),
            "Odometer": 10,
            "OdometerType": "Miles" if market == "US" else "Km",
            "CurrencyCode": "USD" if market == "US" else "EUR",
            "TotalPrice": 50_000,
            "InventoryPrice": 48_000,
            "PurchasePrice": 53_000,
            "Trt": 17,
        }
        for number in range(count)
    ]


def grouped(exact=(), total=0):
    near = cars(2, "ms", "near")
    return {"results": {"exact": exact, "approximate": near, "approximateOutside": near}, "total_matches_found": total}


def site(stock, *, heeds="outsideOffset", most=24, no_match=None, always_grouped=False):
    """A stand-in that serves `most` cars whatever is asked, and goes by one of the two offsets, or by neither."""

    def answer(request):
        asked = json.loads(request.params["query"])
        if request.method != "GET" or asked.keys() != BESIDE or asked["query"].keys() != INSIDE:
            return Reply("Bad request", 400)
        wanted = asked["query"]["market"], asked["query"]["model"], asked["query"]["condition"].upper()
        found = [car for car in stock if (car["CountryCode"], car["Model"], car["TitleStatus"]) == wanted]
        page = found[asked.get(heeds, 0) :][:most]
        if not found:
            return no_match or grouped()
        return (
            grouped(page, len(found)) if always_grouped else {"results": page, "total_matches_found": str(len(found))}
        )

    return Origin({SEARCH: answer})


@pytest.fixture
def tesla(hurried):
    return hurried("tesla/us")


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"heeds": "offset", "most": 50},
        {"most": 10},
        {"always_grouped": True},
        {"no_match": grouped(total=4)},
        {"no_match": {"results": {"approximate": cars(2, "ms", "near")}, "total_matches_found": 0}},
        {"no_match": grouped(None)},
        {"no_match": {"results": [], "total_matches_found": "0"}},
    ],
)
def test_every_model_and_condition_is_paged_to_its_end_without_the_near_matches(tesla, tmp_path, how):
    stock = cars(111) + cars(24, "m3") + cars(3, "mx", "used")
    with site(stock + cars(5, market="FR"), **how) as origin:
        day = fetched(tesla, tmp_path, origin)
    assert day.failed == set()
    assert sorted(day.rows("inventory")["vin"]) == sorted(car["VIN"] for car in stock)


@pytest.mark.parametrize(("market", "unit", "currency"), [("fr", "km", "EUR"), ("us", "mi", "USD")])
def test_each_market_has_its_own_cars(hurried, tmp_path, market, unit, currency):
    with site(cars(1, "m3", "used") + cars(1, "m3", "used", "FR")) as origin:
        day = fetched(hurried(f"tesla/{market}"), tmp_path, origin)
    columns = "model", "trim", "condition", "mileage_unit", "msrp", "price", "currency", "sources"
    assert day.rows("inventory").select(columns).rows() == [
        ("Model 3", "Long Range", "used", unit, Decimal(50_000), Decimal(48_000), currency, ["v4"])
    ]


def test_a_repeated_page_is_short(tesla, tmp_path):
    with site(cars(111), heeds=None) as origin:
        day = fetched(tesla, tmp_path, origin)
    assert not day.completeness("v4_search").passed
    assert "repeats" in day.completeness("v4_search").summary
    assert day.rows("inventory").height == 24


@pytest.mark.parametrize(
    "fault",
    [
        faults.answer("<html><head><title>Access Denied</title></head></html>", 403),
        faults.answer(grouped()),
        faults.answer({"results": [], "total_matches_found": "60"}),
        faults.answer({"results": {"approximate": cars(24, "ms")}, "total_matches_found": 60}),
        faults.cut_json(),
    ],
)
def test_a_page_that_never_comes_is_short_and_the_others_are_kept(tesla, tmp_path, fault):
    with site(cars(60)) as origin:
        origin.inject(fault, when=lambda request: json.loads(request.params["query"])["offset"] == 48, times=None)
        day = fetched(tesla, tmp_path, origin)
    assert not day.completeness("v4_search").passed
    assert day.rows("inventory").height == 48


def test_a_site_that_turns_us_away_is_short_and_is_not_pressed(tesla, tmp_path):
    with site(cars(60)) as origin:
        origin.inject(faults.status(403), times=None)
        day = fetched(tesla, tmp_path, origin)
    assert "403" in day.completeness("v4_search").summary
    assert not day.completeness("v4_search").passed
    assert len({request.url for request in origin.requests}) == len(origin.requests) <= 3 * 8


@pytest.mark.parametrize(("outside", "moved"), [(False, "offset"), (True, "outsideOffset")])
def test_a_capture_goes_to_its_market_whichever_offset_the_browser_moves(hurried, tmp_path, outside, moved):
    def exchange(place, stock, start):
        request = search(place, "my", "new")
        query = json.loads(request.params["query"]) | {"outsideSearch": outside, moved: start}
        url = request.replace(params={"query": json.dumps(query)}).url.replace(".com/", ".com/fr_FR/")
        return url, json.dumps({"results": stock[start:][:24], "total_matches_found": str(len(stock))}).encode()

    french = [exchange(FRANCE, cars(30, market="FR"), start) for start in (24, 0)]
    file = capture(tmp_path, *french, exchange(UNITED_STATES, cars(2), 0))
    footers = import_day([hurried("tesla/fr"), hurried("tesla/us")], [file], tmp_path, None).report.footers
    assert {key: (footer.raw.received, footer.verdict) for key, footer in footers.items()} == {
        "tesla/fr/raw/v4_search": (30, "unknown"),
        "tesla/us/raw/v4_search": (2, "unknown"),
    }


@pytest.fixture
def recording(shared):
    return json.loads(real(shared, "tesla/inventory_fr_model_y_2023.request.json")), real(shared, f"tesla/{RECORDING}")


@pytest.mark.parametrize("day", ["2023-01-01", "2023-12-31"])
def test_the_recording_matches_its_independent_counts(tmp_path, shared, recording, day):
    expected = json.loads(real(shared, "tesla/expected.json"))[RECORDING]
    rows = imported_by_command("tesla", "tesla/fr", tmp_path, day, recording)
    assert figures(rows).items() <= expected.items()
    assert rows["currency"].unique().to_list() == [expected["currency"]]
    assert rows["vin"].str.len_chars().eq(17).sum() == expected["vins_of_17_characters"]
    assert rows.select("model", "condition", "mileage_unit").unique().rows() == [("Model Y", "new", "km")]
    stored = ci.Store(tmp_path).partitions("tesla/fr/consolidated/inventory").collect()
    assert stored["verdict"].to_list() == ["unknown"]


def test_french_cars_are_not_filed_as_american(tesla, tmp_path, recording):
    with pytest.raises(InputError, match="belongs to any source"):
        import_day([tesla], [capture(tmp_path, recording)], tmp_path, date(2023, 6, 1))
