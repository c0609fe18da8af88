"""Sources that are not JSON: the shipped parsers, a user's own, and a day that is made with them."""

import json
from contextlib import nullcontext
from datetime import date
from decimal import Decimal

import polars as pl
import pytest

import columnar_ingest as ci
from chaos.daily.stages import run_day
from columnar_ingest.errors import DeclarationError, FetchError
from columnar_ingest.http import Paging, fetch
from columnar_ingest.parsers import Csv, JsonAfter, JsonLd, NextData, Xml
from columnar_ingest.pipeline.importing import import_day
from columnar_ingest.pipeline.staleness import Staleness
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.testing import Origin, Reply
from tests.raw.helpers import entry, write_har

ONCE = ci.Retry(attempts=1)
DAY = date(2026, 3, 1)
CARS = [{"vin": f"V{number}", "price": f"{number}00.10"} for number in range(1, 6)]
BLOCKS = [
    "<!doctype html><html><head><title>Just a moment...</title></head><body>Wait, please</body></html>",
    "<html><body><div>Reference 18.2f</div></body></html>",
    "Sorry, access denied\n",
    '{"error": "slow down"}',
    "<Error><Code>AccessDenied</Code></Error>",
    "",
]


def as_csv(cars, total=None):
    return "vin,price\n" + "".join(f"{car['vin']},{car['price']}\n" for car in cars)


def as_xml(cars, total=None):
    rows = "".join(f"<car><vin>{car['vin']}</vin><price>{car['price']}</price></car>" for car in cars)
    return f'<?xml version="1.0"?><stock>{f"<total>{total}</total>" if total else ""}<cars>{rows}</cars></stock>'


def page(*scripts, head=""):
    return f"<!doctype html><html><head><title>Cars</title>{head}</head><body>{''.join(scripts)}</body></html>"


def block(value):
    return f'<script type="application/ld+json">{json.dumps(value)}</script>'


def as_json_ld(cars, total=None, head=""):
    return page(block({"@type": "AutoDealer"}), *(block({"@type": "Car", **car}) for car in cars), head=head)


def as_next(cars, total=None):
    data = {"props": {"cars": cars, **({"total": total} if total else {})}}
    return page(f'<script id="__NEXT_DATA__" type="application/json">{json.dumps(data)}</script>')


KINDS = {
    "csv": (as_csv, {"parse": Csv()}),
    "xml": (as_xml, {"parse": Xml("cars.car"), "records": "cars.car"}),
    "json-ld": (as_json_ld, {"parse": JsonLd("Car")}),
    "next": (as_next, {"parse": NextData(), "records": "props.cars"}),
}
kinds = pytest.mark.parametrize(("write", "options"), KINDS.values(), ids=KINDS)


@pytest.fixture(scope="module")
def served():
    with Origin({"/cars": lambda request: origin.serves(request)}) as origin:
        yield origin


def fetched(origin, answer, **options):
    origin.serves = answer if callable(answer) else lambda _: answer
    run = fetch(f"{origin.url}/cars", retry=ONCE, **options)
    return run, [record for one in run for record in one.records]


def paged(write, total=None, instead=None):
    def answer(request):
        number = int(request.params["page"])
        return (instead or {}).get(number, write(CARS[2 * number - 2 : 2 * number], total))

    return answer


def pipeline_of(*sources, **fields):
    transform = ci.Transform("t", sources[-1], {"vin": "vin", "price": "price"} | fields)
    cars = ci.Entity("cars", {"vin": pl.String, "price": pl.Decimal(12, 2)}, key="vin", transforms=[transform])
    return ci.Pipeline("acme", "us", entities=[cars])


def stored(store, day=DAY):
    with Partitions(store).open("acme/us/consolidated/cars", day) as partition:
        return partition.footer, partition.read()


@kinds
def test_pages_are_walked_to_their_end(served, write, options):
    run, records = fetched(served, paged(write), paging=ci.PageNumber("page"), **options)
    assert (run.verdict, sorted(car["vin"] for car in records)) == ("complete", [car["vin"] for car in CARS])


@pytest.mark.parametrize("kind", ["xml", "next"])
def test_a_total_that_is_not_met_is_noticed_also_if_undeclared(served, kind):
    write, options = KINDS[kind]
    assert fetched(served, write(CARS, 5), **options)[0].verdict == "complete"
    assert fetched(served, write(CARS, 9), **options)[0].verdict == "unknown"
    total = options["records"].replace("cars.car", "total").replace("cars", "total")
    assert fetched(served, write(CARS, 9), total=total, **options)[0].verdict == "short"


@kinds
@pytest.mark.parametrize("number", [1, 2])
def test_a_block_page_is_never_complete(served, write, options, number):
    for blocked in BLOCKS:
        run, _ = fetched(served, paged(write, instead={number: blocked}), paging=ci.PageNumber("page"), **options)
        assert run.verdict == "short", blocked


@pytest.mark.parametrize("blocked", [*BLOCKS[:3], ""])
def test_nor_is_it_to_a_parser_that_finds_nothing_in_it(served, blocked):
    assert fetched(served, blocked, parse=lambda _: [])[0].verdict == "short"


def test_a_good_page_may_have_a_block_pages_words_in_it(served):
    body = page("<h1>Just a moment</h1>", block(CARS[0]))
    assert fetched(served, body, parse=JsonLd())[0].verdict == "complete"


def test_a_page_that_is_declared_empty_is_complete(served):
    run, records = fetched(served, page("No cars"), parse=JsonLd(), empty=lambda answer: b"No cars" in answer.body)
    assert (run.verdict, records) == ("complete", [])


@kinds
def test_a_cut_body_is_never_complete(served, write, options):
    body = write(CARS[:2])
    for length in range(1, len(body), 1 if write is as_csv else 7):
        run, records = fetched(served, body[:length], **options)
        unseen = (
            write is as_csv
            and "\n" in body[:length]
            and ("," in body[:length].split("\n")[-1] or body[length - 1] == "\n")
        )
        assert run.verdict == "short" or len(records) == 2 or unseen, body[:length]


@pytest.mark.parametrize(
    "body",
    [
        "\ufeffvin;price\r\nA;1\r\n;\r\nÉ;2\r\n".encode(),
        'vin, price\nA, 1\nÉ, "2"\n'.encode(),
        "Stock list\n\nvin\tprice\nA\t1\nÉ\t2".encode("utf-16"),
        '"vin","price",\n"A","1",\n"É","2",\n'.encode("cp1252"),
    ],
)
def test_csv_as_it_is_saved(served, body):
    assert fetched(served, body, parse=Csv())[1] == [{"vin": "A", "price": "1"}, {"vin": "É", "price": "2"}]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("id,price\nA,1\n", "no header with 'vin'"),
        ("vin,vin\nA,1\n", "more than once"),
        ("vin,price\nA,1\nB,2,3\nC,4\n", "do not line up"),
        ("vin,price,zip\nA,1,2\nB,2,3\n504 Gateway Timeout\n", "error of its server"),
    ],
)
def test_csv_that_would_be_misread_says_why(served, body, cause):
    run, _ = fetched(served, body, parse=Csv("vin"))
    assert (run.verdict, cause in run.reasons[0], "flow" in run.reasons[0]) == ("short", True, False)


def test_xml_keeps_attributes_repeats_and_its_encoding(served):
    body = '<?xml version="1.0" encoding="ISO-8859-1"?><a><car id="07"><o>É</o><o>b</o><p in="EUR">1.50</p></car></a>'
    _, records = fetched(served, body.encode("latin-1"), parse=Xml("a.car"), records="car")
    assert records == [{"@id": "07", "o": ["É", "b"], "p": {"@in": "EUR", "#text": "1.50"}}]


@pytest.mark.parametrize(
    "body",
    [
        "<a><error>try later</error></a>",
        "<a><vehicle><vin>A</vin></vehicle></a>",
        '<!DOCTYPE a [<!ENTITY b "c">]><a><car><vin>&b;</vin></car></a>',
    ],
)
def test_xml_without_its_list_is_not_taken_for_an_empty_one(served, body):
    assert fetched(served, body, parse=Xml("a.car"), records="car")[0].verdict == "short"


def test_json_ld_is_found_in_graphs_and_lists(served):
    listed = {"@type": "ItemList", "itemListElement": [{"item": {"@type": ["Product", "schema:Car"], "vin": "A"}}]}
    wrapped = '<script type="application/ld+json">//<![CDATA[\n[{"@type": "Car", "vin": "B"}]\n//]]></script>'
    body = page(block({"@graph": [listed]}), wrapped)
    assert [car["vin"] for car in fetched(served, body, parse=JsonLd("Car"))[1]] == ["A", "B"]
    assert [one["@type"] for one in fetched(served, body, parse=JsonLd())[1]] == ["ItemList", "Car"]


def test_a_link_in_the_page_is_followed_or_else_is_a_sign_of_more(served):
    def answer(request):
        first = as_json_ld(CARS[:2], head='<link href="/cars?a=1&amp;from=2" rel="next">')
        return as_json_ld(CARS[2:]) if "from" in request.params else first

    run, records = fetched(served, answer, parse=JsonLd("Car"), paging=ci.LinkHeader())
    assert (run.verdict, len(records)) == ("complete", 5)
    assert fetched(served, answer, parse=JsonLd("Car"))[0].verdict == "unknown"


def test_a_pager_and_a_hook_of_your_own_see_what_was_parsed(served):
    class After(Paging):
        def next_request(self, page):
            return page.request.replace(params={"after": page.records[-1]["vin"]}) if page.records else None

    def answer(request):
        return as_csv([car for car in CARS if car["vin"] > request.params.get("after", "")][:2])

    run, records = fetched(served, answer, parse=Csv(), paging=After(), validate=lambda one: len(one.json()) < 3)
    assert (run.verdict, records) == ("complete", CARS)


@pytest.mark.parametrize("shape", [list, iter, pl.DataFrame, lambda rows: json.dumps(rows, default=str)])
def test_what_a_parser_may_return(served, tmp_path, shape):
    served.serves = lambda _: "anything"
    rows = [{"vin": "007", "price": Decimal("1234567890.10")}]
    run_day(
        pipeline_of(ci.Source("feed", [ci.Request(f"{served.url}/cars")], parse=lambda _: shape(rows))), tmp_path, DAY
    )
    assert stored(tmp_path)[1].select("vin", "price").to_dicts() == rows


def gives_up(response):
    yield {"vin": "A"}
    raise KeyError("hunter2-hunter2")


@pytest.mark.parametrize(("parse", "said"), [(gives_up, "raised KeyError"), (lambda _: None, "returned None")])
def test_a_parser_that_fails_makes_the_day_short_and_tells_no_secret(served, parse, said):
    run, _ = fetched(served, "text", parse=parse, headers={"authorization": "Bearer hunter2-hunter2"})
    assert (run.verdict, said in run.reasons[0], "hunter2" in run.reasons[0]) == ("short", True, False)


def test_a_parser_that_is_not_one_is_refused():
    for parse in ("csv", Csv):
        with pytest.raises(DeclarationError, match="parse="):
            ci.Source("feed", [ci.Request("http://127.0.0.1/")], parse=parse)


def test_raw_keeps_the_bytes_and_a_rebuild_runs_todays_parser(served, tmp_path):
    served.serves = lambda _: Reply("A;É".encode("cp1252"), headers={"x-price": "5"})

    def splitting(encoding, factor):
        def parse(response):
            price = int(response.headers["x-price"]) * factor
            return [{"vin": vin, "price": price} for vin in response.body.decode(encoding).split(";")]

        return pipeline_of(ci.Source("feed", [ci.Request(f"{served.url}/cars")], parse=parse, retry=ONCE))

    run_day(splitting("utf-8", 1), tmp_path, DAY)
    assert stored(tmp_path)[0].verdict == "short"
    served.requests.clear()
    versions, stale = [], []
    for factor in (1, 1, 2):
        stale.append(bool(Staleness(splitting("cp1252", factor), Partitions(tmp_path)).reason(DAY)))
        run_day(splitting("cp1252", factor), tmp_path, DAY, from_raw=True)
        footer, cars = stored(tmp_path)
        assert (footer.verdict, cars.select("vin", "price").rows()) == ("complete", [(v, 5 * factor) for v in "AÉ"])
        versions.append(footer.fingerprint)
    assert versions[0] == versions[1] != versions[2]
    assert stale == [True, False, True]
    assert ci.Store(tmp_path).explain("acme/us/consolidated/cars", "É").body("price") == "A;É".encode("cp1252")
    run_day(splitting("utf-8", 1), tmp_path, DAY, from_raw=True)
    assert (stored(tmp_path)[0].verdict, served.requests) == ("short", [])


def test_requests_are_made_from_a_parsed_source(served, tmp_path):
    served.serves = lambda asked: as_xml([CARS[int(asked.params["n"])]]) if asked.params else "n,name\n0,a\n3,b\n"
    listing = ci.Transform("t", ci.Source("list", [ci.Request(f"{served.url}/cars")], parse=Csv()), {"n": "n"})
    dealers = ci.Entity("dealers", {"n": pl.String}, key="n", transforms=[listing])

    def requests(rows):
        return [ci.Request(f"{served.url}/cars", params={"n": n}) for n in rows["n"]]

    search = ci.Transform("t", ci.Source("search", requests, after=[listing], **KINDS["xml"][1]), {"vin": "vin"})
    cars = ci.Entity("cars", {"vin": pl.String}, key="vin", transforms=[search])
    run_day(ci.Pipeline("acme", "us", entities=[dealers, cars]), tmp_path, DAY)
    footer, rows = stored(tmp_path)
    assert (footer.verdict, rows["vin"].to_list()) == ("complete", ["V1", "V4"])


@kinds
def test_a_capture_is_parsed_too(tmp_path, write, options):
    url = "https://cars.example/stock"
    source = ci.Source("feed", None, matches=url, **options)
    for store, bodies, verdict in (("a", [write(CARS)], "unknown"), ("b", [write(CARS), BLOCKS[0]], "short")):
        har = write_har(tmp_path, [entry(f"{url}?n={n}", body) for n, body in enumerate(bodies)])
        import_day([pipeline := pipeline_of(source)], [har], tmp_path / store, DAY)
        run_day(pipeline, tmp_path / store, DAY, from_raw=True)
        footer, cars = stored(tmp_path / store)
        assert (footer.verdict, cars["price"].sum()) == (verdict, Decimal("1500.50"))


@pytest.mark.parametrize(
    ("name", "options", "fields"),
    [
        (
            "carvana_json_ld_2023.html",
            {"parse": JsonLd("Vehicle")},
            {"vin": "vehicleIdentificationNumber", "price": "offers.price"},
        ),
        (
            "autoscout24_next_data_2026.html",
            {"parse": NextData(), "records": "props.pageProps.listings", "total": "props.pageProps.numberOfResults"},
            {"vin": "id", "price": "price.priceRaw"},
        ),
    ],
)
def test_real_pages(served, shared, tmp_path, name, options, fields):
    pages = shared / "oems" / "pages"
    expected, body = json.loads((pages / "expected.json").read_text())[name], (pages / name).read_bytes()
    served.serves = lambda _: body
    run_day(pipeline_of(ci.Source("feed", [ci.Request(f"{served.url}/cars")], **options), **fields), tmp_path, DAY)
    footer, cars = stored(tmp_path)
    assert (cars.height, cars["price"].sum()) == (expected["cars"], Decimal(expected["price_sum"]))
    assert Partitions(tmp_path).footer("acme/us/raw/feed", DAY).raw.stated == expected.get("stated_total")
    assert footer.verdict == ("short" if "stated_total" in expected else "complete")
    assert fetched(served, body[: len(body) // 2], **options)[1] == []


@pytest.mark.parametrize(
    ("text", "body", "verdict"),
    [
        ("window.S", '<script>if (window.S) {}; window.S = [{"vin": "a}];"}]; go([1])</script>', "complete"),
        ("(", 'cb_1([{"vin": "a}];", "price": 0.10}]);', "complete"),
        ("(", 'cb_1([{"vin": "a}];", "price": 0.10}, {"vi', "short"),
        ("(", "cb_1([{vin: 1}]);", "short"),
        ("(", "cb_1(" + "[" * 100_000, "short"),
        *(("window.S", block, "short") for block in BLOCKS),
    ],
    ids=lambda value: value[:20],
)
def test_json_in_a_script_is_read_whole_or_refused(text, body, verdict):
    with Origin({"/cars": body}) as origin:
        run = fetch(f"{origin.url}/cars", parse=JsonAfter(text), retry=ONCE)

        with nullcontext() if verdict == "complete" else pytest.raises(FetchError, match="is short"):
            assert [record["vin"] for record in run.records()] == ["a}];"]
    assert run.verdict == verdict


@pytest.mark.parametrize(
    ("footer", "paged", "verdict"),
    [
        ("Page 1 of 3", False, "short"),
        ("Showing 5 of 5000 rows", False, "short"),
        ("Showing 5 of 5 rows", False, "complete"),
        ("Page 1 of 3", True, "complete"),
    ],
)
def test_csv_whose_footer_tells_of_more_is_whole_only_if_it_is_paged(footer, paged, verdict):
    def cars(request):
        return as_csv([]) if request.params.get("page", "1") != "1" else f"{as_csv(CARS)}{footer}\n"

    with Origin({"/cars": cars}) as origin:
        paging = ci.PageNumber("page") if paged else None
        run = fetch(f"{origin.url}/cars", parse=Csv(paged=paged), paging=paging, retry=ONCE)
        with pytest.raises(FetchError, match="says in its footer") if verdict == "short" else nullcontext():
            assert list(run.records()) == CARS
    assert run.verdict == verdict
