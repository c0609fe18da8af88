"""Which lists are drafted, their keys and columns, and how they hang together."""

from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from columnar_ingest.errors import InputError
from columnar_ingest.testing import Origin, Reply
from tests.draft.helpers import car, cars, draft, get, post
from tests.raw.helpers import entry

FACETS = [{"value": f"Colour {n}", "label": f"Colour {n}", "count": n} for n in range(40)]
DEALERS = [{"id": f"D{n}", "name": f"Dealer {n}", "address": {"zip": f"0{n}210"}} for n in range(1, 5)]
STOCK = '[{"vin": "A1", "price": 10}, {"vin": "A2", "price": 20}]'
NOISE = [
    get("/api/config", {"flags": [{"key": f"flag{n}", "enabled": True} for n in range(30)]}),
    get("/api/filters", {"colours": FACETS}),
    get("/api/menu", [{"id": n, "label": f"Page {n}", "href": f"/{n}"} for n in range(9)]),
    entry("https://www.google-analytics.com/batch", {"events": [{"id": n, "name": "view", "t": n} for n in range(9)]}),
]


def widget(n, **more):
    return {"id": n, "title": f"Widget {n}", "size": n % 3, **more}


@pytest.mark.parametrize(
    ("body", "records", "count"),
    [
        (cars(3), "$", 3),
        ({"facets": FACETS, "data": {"results": cars(2)}}, "data.results", 2),
        ({"colours": FACETS, "things": [widget(1), widget(2)]}, "things", 2),
        (
            {"groups": [{"name": f"G{n}", "items": [widget(2 * n), widget(2 * n + 1)]} for n in range(3)]},
            "groups[*].items",
            6,
        ),
        (
            {"data": {"shop": {"edges": [{"cursor": str(n), "node": widget(n)} for n in range(4)]}}},
            "data.shop.edges[*].node",
            4,
        ),
        ({"hits": {"hits": [{"_id": str(n), "_source": car(n)} for n in range(5)]}}, "hits.hits", 5),
        ({"models": {f"M{n}0": {"title": "Comet", "doors": 3, "power": n} for n in range(4)}}, "models.*", 4),
        ([{"page": 1, "pages": 1}, [widget(1), widget(2)]], "[1]", 2),
        ({"Sedan": cars(2), "Van": [car(7)]}, "*[*]", 3),
        ({"rows": [[f"A{n}", "Comet", n] for n in range(5)]}, "rows", 5),
        (
            [widget(n, variants=[widget(10 * n + m, sku=f"{n}{m}", price=1) for m in range(3)]) for n in range(2)],
            "$",
            2,
        ),
        ({"cars": [car(n, similar=[car(50 + 9 * n + m) for m in range(9)]) for n in range(2)]}, "cars", 2),
    ],
)
def test_the_records_are_found_among_what_is_not_worth_having(folder, body, records, count):
    drafted = draft(folder, [*NOISE, get("/api/search", body)])

    assert drafted.source().records == records
    assert [table.height for table in drafted.imported().values()] == [count]
    assert "rejects" not in drafted.failed_checks


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("text/csv", "vin;price\r\nA1;10\r\nA2;20\r\n"),
        ("text/xml", "<a><car><vin>A1</vin><price>10</price></car><car><vin>A2</vin><price>20</price></car></a>"),
        ("text/javascript", f"var stock = {STOCK};"),
        ("application/json", f")]}}'\n{STOCK}"),
        ("text/html", f'<html><script>dataLayer = []; window.__STATE__ = {{"cars": {STOCK}}};</script></html>'),
        ("text/html", f'<script type="application/ld+json">{{"@type":"ItemList","itemListElement":{STOCK}}}</script>'),
    ],
)
def test_what_is_not_plain_json_gets_its_parser(folder, kind, body):
    [table] = draft(folder, [get("/stock", body, answered={"content-type": kind})]).imported().values()

    assert table.select("vin", "price").sort("vin").rows() == [("A1", 10), ("A2", 20)]


@pytest.mark.parametrize(
    ("record", "key"),
    [
        (lambda n: {"rank": n, "url": f"/{n}", "id": n, "spec": {"vin": car(n)["vin"]}}, ["spec.vin"]),
        (lambda n: {"distance": n, "name": f"N{n}", "dealerId": n, "id": f"x{n}"}, ["id"]),
        (lambda n: {"dealer": {"id": n}, "price": n, "vehicle": {"id": n}, "model": "A"}, ["vehicle.id"]),
        (lambda n: {"vin": car(n)["vin"] if n % 2 else None, "id": n, "model": "A"}, ["id"]),
        (lambda n: {"vin": car(n // 2)["vin"], "listingId": n, "model": "A"}, ["listingId"]),
        (lambda n: {"dealerId": n // 2, "stockNumber": n % 2, "price": n}, ["dealerId", "stockNumber"]),
        (lambda n: {"dealerId": n, "stockNumber": f"S{n}", "price": 1}, ["stockNumber"]),
        (lambda n: {"brand": {"id": n}, "imageId": n, "url": f"/{n}"}, ["url"]),
        (lambda n: {"dealerId": n, "brandId": 7, "price": n}, ["dealerId", "brandId"]),
        (lambda n: {"name": f"N{n}", "_id": {"$oid": f"65a{n}"}}, ["_id.$oid"]),
        (lambda n: {"artistId": n, "trackId": n, "trackName": "A", "trackPrice": 1}, ["trackId"]),
        (lambda n: {"nom": f"N{n}", "codePostal": f"0100{n}", "id_annonce": n}, ["id_annonce"]),
        (lambda n: {"source": {"id": n}, "title": f"T{n}", "detailPath": f"/{n}"}, ["detailPath"]),
        (lambda n: {"price": n, "name": f"N{n}", "model": "A"}, ["name"]),
        (lambda n: {"a": n // 2 or None, "b": n % 2 or None, "price": 1.5}, []),
    ],
)
def test_a_vin_or_an_id_is_the_key_before_what_is_unique_by_chance(folder, record, key):
    drafted = draft(folder, [get("/cars", [record(n) for n in range(6)])])
    table = drafted.imported()["cars"]

    assert drafted.collections["cars"]["key"] == key
    assert table.height == table["entity_id"].n_unique() == 6


def test_a_key_that_was_unique_only_by_chance_fails_a_check_when_it_repeats(folder):
    records = [{"name": f"N{n % 5}", "price": n} for n in range(9)]
    drafted = draft(folder, [get("/cars", records[:3])])
    with Origin({"/cars": records}) as origin:
        drafted.fetched(origin)

    assert "discrepancies" in drafted.failed_checks


def test_a_number_that_each_dealer_gives_out_is_a_key_only_with_the_dealer(folder):
    stock = [{"stockNumber": str(n), "model": "Comet", "price": n} for n in range(3)]
    drafted = draft(folder, [get("/dealers", DEALERS), get("/stock?dealer=D1", stock)])
    with Origin({"/dealers": DEALERS, "/stock": stock}) as origin:
        assert drafted.fetched(origin)["stock"].height == 12


@pytest.mark.parametrize("names", [("new", "used"), ("al", "ca")])
def test_a_list_like_the_records_that_stands_beside_them_is_drafted_too(folder, names):
    body = {names[0]: [widget(n) for n in range(4)], names[1]: [widget(n) for n in range(4, 7)]}

    assert sum(table.height for table in draft(folder, [get("/things", body)]).imported().values()) == 7


def test_a_barcode_stays_text_and_a_name_like_a_pattern_is_only_a_name(folder):
    table = draft(folder, [get("/cars", [car(n, barcode=4006381333931, **{"^a$": n}) for n in range(2)])]).imported()

    assert table["cars"].sort("a").select("barcode", "a").row(1) == ("4006381333931", 1)


@pytest.mark.parametrize("sent", [[{"query": "{ cars { vin } }"}], {"sort": [{}], "filters": [[]], "zip": "1"}])
def test_a_list_with_no_values_stays_in_the_body(folder, sent):
    assert [one.json for one in draft(folder, [post("/cars", sent, cars(2))]).source().build_requests()] == [sent]


def test_an_id_that_a_request_has_twice_gives_one_foreign_key(folder):
    drafted = draft(folder, [get("/dealers", DEALERS), get("/dealers/D1/stock?dealer=D1", stock_of("D1"))])

    assert drafted.imported()["cars"]["dealers_ref"].to_list() == ["D1", "D1"]


def test_the_goods_inside_the_records_that_were_asked_for_are_only_their_details(folder):
    orders = [widget(n, products=[widget(9 * n + m, price=1) for m in range(4)]) for n in range(6)]

    assert draft(folder, [get("/orders", {"orders": orders})]).source("orders").records == "orders"


def test_an_address_with_no_path_is_drafted(folder):
    assert draft(folder, [entry("https://cars.example", cars(2))]).imported()["vehicles"].height == 2


def test_a_key_and_a_type_hold_for_the_records_that_were_not_sampled(folder):
    records = [{"id": n - (n % 20 == 7), "code": f"C{n}", "seats": 2.5 if n == 7007 else 2} for n in range(15_000)]
    drafted = draft(folder, [get("/cars", records)])

    assert (drafted.entity().key, drafted.entity().schema["seats"]) == ("code", pl.Float64)


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("price", ["$48,770.00", "$900"], [Decimal("48770.00"), 900]),
        ("shown", ["48.770,50 €", "1.200 €"], [Decimal("48770.50"), 1200]),
        ("price", ["48.770 €", "9.990 €"], [48770, 9990]),
        ("price", ["48\u202f770 €", "990 €"], [48770, 990]),
        ("preis", ["€ 22.990,-", "€ 990,-"], [22990, 990]),
        ("price", ["CHF 48'770.50", "CHF 90"], [Decimal("48770.50"), 90]),
        ("price", ["$1,200", "Call for price"], [1200, None]),
        ("msrp", [41988, "43733"], [41988, 43733]),
        ("listPrice", [19.9, 1.799], [Decimal("19.9"), Decimal("1.799")]),
        ("total", ["19.90", "5.00"], [Decimal("19.9"), 5]),
        ("discountAmount", ["-$500", "$0"], [-500, 0]),
    ],
)
def test_money_is_a_decimal(folder, name, given, expected):
    drafted = draft(folder, [get("/cars", [{"id": n, "model": "A", name: one} for n, one in enumerate(given)])])
    column = drafted.imported()["cars"].sort("id")[:, 3]

    assert isinstance(column.dtype, pl.Decimal)
    assert column.to_list() == expected
    assert "rejects" not in drafted.failed_checks


def test_fields_get_plain_names_and_types(folder):
    def record(n):
        return {
            "VIN": car(n)["vin"],
            "dealerCd": 17,
            "location": {"zipCode": 2134, "lat": "42.35"},
            "modelYear": "2024",
            "extColor": {"name": "Red"},
            "model": "320",
            "inStock": True,
            "builtOn": "2024-01-31",
            "updatedAt": "2024-02-01T10:00:00+01:00",
            "prices": [{"type": "list", "amount": 100}, {"type": "sale", "amount": 90}],
            "options": [{"code": "A", "weight": 1}],
            "priceType": 2,
            "market": "us",
            "__typename": "Car",
            "unused": None,
        }

    table = draft(folder, [get("/cars", [record(0), record(1)])]).imported()["cars"]

    assert table.drop("entity_id", "vin", "day", "oem", "market", "_sources", "sources", strict=False).row(
        0, named=True
    ) == {
        "dealer_code": "17",
        "zip_code": "2134",
        "lat": 42.35,
        "model_year": 2024,
        "ext_color_name": "Red",
        "model": "320",
        "in_stock": True,
        "built_on": date(2024, 1, 31),
        "updated_at": datetime(2024, 2, 1, 9, tzinfo=UTC),
        "list_price": 100,
        "sale_price": 90,
        "options": ["A"],
        "price_type": 2,
        "car_market": "us",
    }


def test_the_sign_of_success_is_declared_and_a_filter_is_not(folder):
    body = {
        "status": "SUCCESS",
        "header": {"statusCode": 0},
        "filters": {"status": "ok"},
        "state": "CA",
        "cars": cars(2),
    }

    assert draft(folder, [get("/cars", body)]).source().expect == {"status": "SUCCESS", "header.statusCode": 0}


def stock_of(dealer):
    return {"cars": [car(10 * int(dealer[1]) + n) for n in range(2)]} if dealer != "D3" else None


@pytest.mark.parametrize(
    ("asking", "path", "dealer_in"),
    [
        (lambda one, *rest: get(f"/stock?dealer={one}", *rest), "/stock", lambda request: request.params["dealer"]),
        (
            lambda one, *rest: get(f"/dealers/{one}/stock", *rest),
            "/dealers/*/stock",
            lambda request: request.path[9:11],
        ),
        (
            lambda one, *rest: post("/stock", {"dealers": [one]}, *rest),
            "/stock",
            lambda request: request.json["dealers"][0],
        ),
    ],
)
def test_ids_that_fill_requests_are_asked_for_one_by_one(folder, asking, path, dealer_in):
    entries = [get("/dealers", DEALERS), asking("D1", stock_of("D1")), asking("D3", {"error": "none"}, 404)]
    drafted = draft(folder, entries)
    routes = {"/dealers": DEALERS} | {
        path.replace("*", one["id"]): lambda request: stock_of(dealer_in(request)) or Reply({}, 404) for one in DEALERS
    }
    with Origin(routes) as origin:
        table = drafted.fetched(origin)["cars"]

    assert drafted.verdicts == {"dealers": "complete", "cars": "complete"}
    assert table.sort("vin")["dealers_ref"].to_list() == ["D1", "D1", "D2", "D2", "D4", "D4"]


def test_ids_in_the_records_become_a_foreign_key_and_small_numbers_do_not(folder):
    dealers = [{"id": n, "name": f"Dealer {n}", "city": "Lyon"} for n in range(1, 6)]
    stock = [car(n, doors=3 + n % 2, seller={"dealerId": n % 2 + 1}) for n in range(4)]
    drafted = draft(folder, [get("/dealers", dealers), get("/cars?v=2&seats=5", stock)])

    assert drafted.imported()["cars"].sort("vin")["dealers_ref"].to_list() == ["1", "2", "1", "2"]
    assert not drafted.source("cars").after


def test_one_address_with_two_kinds_of_answer_gives_two_sources(folder):
    entries = [
        post("/api", {"action": "dealers"}, {"data": DEALERS}),
        post("/api", {"action": "cars"}, {"data": cars(3)}),
    ]
    drafted = draft(folder, [*entries, post("/api", {"action": "ping"}, {"pong": 1})])

    assert sorted(table.height for table in drafted.imported().values()) == [3, 4]
    assert set(drafted.verdicts.values()) == {"unknown"}


def test_an_answer_that_says_nothing_matches_is_declared(folder):
    found = get("/cars?model=comet", {"status": "SUCCESS", "cars": cars(2)})
    drafted = draft(folder, [found, get("/cars?model=star", {"status": "NO_RECORDS_FOUND"})])

    assert drafted.imported()["cars"].height == 2
    assert drafted.verdicts == {"cars": "unknown"}
    assert [request.params["model"] for request in drafted.source().build_requests()] == ["comet", "star"]


def test_only_picks_collections_and_also_one_that_was_passed_over(folder):
    entries = [*NOISE, get("/dealers", DEALERS), get("/stock?dealer=D1", stock_of("D1"))]

    assert list(draft(folder, entries).collections) == ["dealers", "cars"]
    assert {name: table.height for name, table in draft(folder, entries, ["cars", "colours"]).imported().items()} == {
        "cars": 2,
        "colours": 40,
    }
    with pytest.raises(InputError, match=r"no collection 'car'.*'cars'"):
        draft(folder, entries, ["car"])


@pytest.mark.parametrize(
    ("entries", "why"),
    [
        ([], "has no entries"),
        (NOISE, "1 analytics; 3 only filters or settings.*--only with one of: flags, colours, menus"),
        ([get("/cars", None)], "1 saved without their content. Save the HAR with content"),
        ([get("/cars", '{"id": 1}\n{"id": 2}\n')], "1 JSON Lines, which need parse="),
        ([get("/cars", "<html>No</html>", 403)], "1 answered with HTTP 403"),
        ([get("/cars", {"cars": []}), get("/me", {"name": "Anne"})], "2 JSON with no list of records"),
        ([get("/cars", '{"cars": [' + " " * (2**20 - 10))], "cut off or damaged.*responseBodyLimit"),
    ],
)
def test_a_capture_with_nothing_usable_says_why(folder, entries, why):
    with pytest.raises(InputError, match=why):
        draft(folder, entries)


def test_collections_past_the_limit_are_named_and_can_be_picked(folder, monkeypatch):
    monkeypatch.setattr("columnar_ingest.draft.plan.MOST_COLLECTIONS", 1)
    entries = [get("/dealers", DEALERS), get("/cars", cars(9))]

    assert draft(folder, entries).summary["passed_over"] == [
        {"name": "dealers", "rows": 4, "reason": "not among the 1 largest"}
    ]
    assert list(draft(folder, entries, ["dealers"]).collections) == ["dealers"]


def test_an_id_that_is_listed_again_as_an_advert_is_the_key_before_the_position(folder):
    listed = [1, 2, 1, 3, 4, 5, 4]
    records = [{"position": at, "sku": f"B{n}", "title": f"T{n}", "sponsored": at == 6} for at, n in enumerate(listed)]
    drafted = draft(folder, [get("/products", {"total": 7, "products": records})])
    with Origin({"/products": {"total": 7, "products": records}}) as origin:
        assert drafted.fetched(origin)["products"].height == 5

    assert (drafted.entity().key, drafted.verdicts) == ("sku", {"products": "complete"})
