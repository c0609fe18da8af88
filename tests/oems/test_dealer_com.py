import json
from decimal import Decimal

import pytest

import columnar_ingest as ci
from columnar_ingest.cli import main
from columnar_ingest.errors import ConfigurationError
from columnar_ingest.testing import Origin, Reply, faults
from oems.dealer_com.pipeline import by_site
from tests.oems.helpers import fetched, figures, imported, imported_by_command, real

SEARCH = "/api/widget/ws-inv-data/getInventoryAndFacets"
FIXED = {"locale": "en_US", "device": "DESKTOP", "widgetName": "ws-inv-data", "includePricing": True}
ADDRESS = {"firstLineAddress": "1 Main St", "city": "Logan", "state": "UT", "postalCode": "84341-1234"}


def cars(count, account, shown="$30,500", **fields):
    """Generated, with the fields of the recording of 2025."""
    return [
        {
            "vin": f"{account}{number}",
            "uuid": f"{account}-{number}",
            "accountId": account,
            "make": "Toyota",
            "model": "Camry",
            "trim": "LE",
            "year": 2026,
            "type": "new",
            "stockNumber": f"S{number}",
            "attributes": [{"name": "exteriorColor", "value": "Red"}],
            "trackingPricing": {"msrp": "$31,000", "askingPrice": "31000", "internetPrice": "0"},
            "pricing": {"dprice": [{"value": "$31,000"}, {"value": shown, "isFinalPrice": True}]},
        }
        | fields
        for number in range(count)
    ]


def page(stock, start=0, size=48):
    listed = stock[start:][:size]
    return {
        "inventory": listed,
        "accounts": {car["accountId"]: {"name": car["accountId"].title(), "address": ADDRESS} for car in listed},
        "pageInfo": {"totalCount": len(stock), "pageStart": start, "pageSize": size},
    }


@pytest.fixture
def sites(monkeypatch):
    """A stand-in for the sites `NAME.example`, whose ids are their names, and the setting that lists them."""

    def serve(most=48, heeds_start=True, **stocks):
        def answer(request):
            asked, name = request.json, request.host.removesuffix(".example")
            (start,), size = asked["inventoryParameters"]["start"], asked["preferences"]["pageSize"]
            if request.host not in request.headers.get("referer", "") or asked["siteId"] != name:
                return Reply("Access denied", 403)
            if not (isinstance(start, str) and isinstance(size, str) and request.method == "POST"):
                return Reply("Bad request", 400)
            if not FIXED.items() <= asked.items():
                return Reply("Bad request", 400)
            stock = [] if "normalFuelType" in asked["inventoryParameters"] else stocks[name]
            return page(stock, int(start) * heeds_start, min(int(size), most))

        monkeypatch.setenv("DEALER_COM_SITES", ",".join(f"{name}.example={name}" for name in stocks))
        return Origin({SEARCH: answer})

    return serve


@pytest.fixture
def dealer_com(hurried, monkeypatch):
    monkeypatch.delenv("DEALER_COM_SITES", raising=False)
    return hurried("dealer_com/us")


@pytest.mark.parametrize("most", [48, 20])
def test_each_site_is_paged_to_its_end_and_one_with_no_stock_is_no_failure(dealer_com, sites, tmp_path, most):
    with sites(most, north=cars(130, "north"), south=cars(48, "south"), closed=[]) as origin:
        day = fetched(dealer_com, tmp_path, origin)
    assert day.failed == set()
    assert dict(day.rows("inventory")["dealers_ref"].value_counts().rows()) == {"north": 130, "south": 48}
    car = day.row("inventory", vin="north0")
    assert (car["exterior_color"], car["msrp"], car["price"]) == ("Red", 31_000, 30_500)
    assert (car["dealer_name"], car["dealer_postal_code"]) == ("North", "84341")
    dealer = day.row("dealers", dealer_id="south")
    assert (dealer["name"], dealer["postal_code"]) == ("South", "84341")


@pytest.mark.parametrize(
    "body",
    [
        {"inventory": []},
        {"inventory": [], "pageInfo": {"totalCount": 0}},
        {"inventory": [], "accounts": None, "incentives": {}, "pageInfo": {"totalCount": 0}},
    ],
)
def test_no_match_is_an_empty_inventory_whatever_else_is_left_out(dealer_com, sites, tmp_path, body):
    with sites(north=cars(3, "north"), closed=[]) as origin:
        origin.inject(faults.answer(body), when=lambda request: request.host == "closed.example", times=None)
        day = fetched(dealer_com, tmp_path, origin)
    assert (day.failed, day.rows("inventory").height) == (set(), 3)


def test_a_car_that_a_group_lists_too_is_one_row_of_one_dealer(dealer_com, sites, tmp_path):
    shared = cars(1, "south", "$29,000", vin="north0")
    with sites(north=cars(2, "north"), group=cars(2, "north") + shared) as origin:
        day = fetched(dealer_com, tmp_path, origin)
    assert day.completeness("facets_search").passed
    assert day.rows("inventory").height == 2
    car = day.row("inventory", vin="north0")
    assert (car["dealer_id"], car["dealer_name"], car["price"]) in [
        ("north", "North", 30_500),
        ("south", "South", 29_000),
    ]


def test_used_cars_and_prices_that_are_withheld(dealer_com, sites, tmp_path):
    attributes = [{"name": "odometer", "value": "66,079 miles"}, {"name": "exteriorColor", "value": "Red"}]
    used = cars(1, "a", "15928", type="certified", attributes=attributes, trackingPricing={"msrp": "0"})
    with sites(north=used + cars(1, "b", "Please Call") + cars(1, "c", "$0", vin=None)) as origin:
        day = fetched(dealer_com, tmp_path, origin)
    assert day.failed == set()
    assert day.rows("inventory").sort("dealer_id").select("condition", "mileage", "msrp", "price").rows() == [
        ("used", 66_079, None, Decimal(15_928)),
        ("new", None, Decimal(31_000), None),
        ("new", None, Decimal(31_000), None),
    ]


@pytest.mark.parametrize(
    "fault", [faults.status(403), faults.bot_wall(), faults.thin(records="inventory"), faults.answer({})]
)
def test_a_site_that_fails_is_short_and_the_others_are_kept(dealer_com, sites, tmp_path, fault):
    with sites(north=cars(3, "north"), south=cars(60, "south")) as origin:
        origin.inject(fault, when=lambda request: request.host == "south.example", times=None)
        day = fetched(dealer_com, tmp_path, origin)
    assert not day.completeness("facets_search").passed
    assert "south.example" in day.completeness("facets_search").summary
    assert day.rows("inventory").height == 3


def test_a_site_that_ignores_the_offset_is_short(dealer_com, sites, tmp_path):
    with sites(heeds_start=False, north=cars(130, "north")) as origin:
        assert not fetched(dealer_com, tmp_path, origin).completeness("facets_search").passed


def test_sites_are_read_as_people_list_them(monkeypatch):
    monkeypatch.setenv("DEALER_COM_SITES", "a.example=one, https://WWW.B.example/new/index.htm = two\r\nc.example=3;")
    assert [(request.url.removesuffix(SEARCH), request.json["siteId"]) for request in by_site()] == [
        ("https://a.example", "one"),
        ("https://www.b.example", "two"),
        ("https://c.example", "3"),
    ]


@pytest.mark.parametrize("listed", ["", "a.example", "a.example=one b.example=", "me:hunter2@a.example=one"])
def test_a_wrong_list_of_sites_says_how_to_write_it(monkeypatch, listed):
    monkeypatch.setenv("DEALER_COM_SITES", listed)
    with pytest.raises(ConfigurationError, match=r"DEALER_COM_SITES .* HOST=SITE_ID") as refusal:
        by_site()
    assert "hunter2" not in str(refusal.value)


def test_a_run_with_no_site_fails_and_names_the_setting(dealer_com, tmp_path, capsys):
    with Origin() as origin:
        assert main(["run", "dealer_com/us", "--store", str(tmp_path), "--origin", origin.url]) != 0
    assert "DEALER_COM_SITES" in "".join(capsys.readouterr())
    assert origin.requests == []


def test_a_capture_of_today_matches_on_any_host(dealer_com, tmp_path):
    def exchange(host, path, stock, start=None):
        body = {"siteId": host, "inventoryParameters": {"start": [str(start)]} if start else {}}
        request = {"method": "POST", "url": f"https://{host}.example{path}", "body": body}
        return request, json.dumps(page(stock, start or 0)).encode()

    pages = [exchange("north", SEARCH, cars(50, "north"), start) for start in (None, 48)]
    day = imported(dealer_com, tmp_path, *pages, exchange("south", SEARCH.removesuffix("AndFacets"), cars(2, "south")))
    assert day.failed == set()
    assert day.rows("inventory").height == 52


@pytest.mark.parametrize("date", ["01-01", "12-31"])
@pytest.mark.parametrize(
    ("name", "verdict", "dealer"),
    [
        ("inventory_young_toyota_2025.json", "unknown", "Young Toyota"),
        ("inventory_mall_of_georgia_ford_2022.json.gz", "short", "Mall of Georgia Ford"),  # one page of five
    ],
)
def test_a_recording_matches_its_independent_counts(dealer_com, tmp_path, shared, name, verdict, dealer, date):
    stem, expected = name.partition(".")[0], json.loads(real(shared, "dealer_com/expected.json"))[name]
    recording = json.loads(real(shared, f"dealer_com/{stem}.request.json")), real(shared, f"dealer_com/{name}")
    rows = imported_by_command("dealer_com/us", "dealer_com/us", tmp_path, f"{stem[-4:]}-{date}", recording)
    assert figures(rows).items() <= expected.items()
    assert ci.Store(tmp_path).scan("dealer_com/us/consolidated/dealers").collect()["name"].to_list() == [dealer]
    assert (rows["dealer_name"].unique().to_list(), rows["dealer_postal_code"].null_count()) == ([dealer], 0)
    assert rows.select("dealers_ref", "model_year", "exterior_color", "condition").null_count().row(0) == (0, 0, 0, 0)
    stored = ci.Store(tmp_path).partitions("dealer_com/us/consolidated/inventory").collect()
    assert stored["verdict"].to_list() == [verdict]
