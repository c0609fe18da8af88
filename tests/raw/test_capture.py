import gzip
import json
import tracemalloc
from base64 import b64encode
from codecs import BOM_UTF8
from datetime import date

import pytest

from chaos.daily.stages import run_day
from columnar_ingest.errors import InputError, LimitError
from columnar_ingest.http import HeaderKey, Limits, LinkHeader, PageNumber, QueryKey, Request
from columnar_ingest.pipeline.importing import import_day
from columnar_ingest.raw.capture import import_capture
from columnar_ingest.raw.har import capture_days, read_har
from columnar_ingest.raw.landing import land_nothing
from columnar_ingest.raw.source import Match, Source
from columnar_ingest.testing import Catalogue, faults
from tests.acme import pipeline
from tests.http.fetch.helpers import COUNTED, CURSOR, OFFSET
from tests.raw.helpers import DATE, KEY, Day, cars, entry, groups_asked, in_group, write_har

URL, GRAPHQL = "https://cars.example/cars", "https://cars.example/graphql"


def page(start, total=30, url=f"{URL}?", **options):
    body = {"items": [{"id": n} for n in range(start, start + 10)], "total": total}
    return entry(f"{url}offset={start}&limit=10", body, **options)


@pytest.fixture
def har(tmp_path):
    return lambda *entries, encode=bytes: write_har(tmp_path, entries, encode)


@pytest.mark.parametrize(
    "encode", [bytes, gzip.compress, BOM_UTF8.__add__, lambda data: gzip.compress(BOM_UTF8 + data)]
)
def test_a_capture_is_filed_verbatim_however_it_was_saved(har, day, encode):
    packed, body = page(20), json.dumps({"items": [{"id": "é"}], "total": 21}, ensure_ascii=False).encode()
    packed["response"]["content"] = {"text": b64encode(body).decode(), "encoding": "base64"}
    others = entry("https://ads.example/pixel?uid=7", "GIF"), entry("data:image/png,x", "x")
    report = day.take(cars(URL), har(page(0, 21), page(10, 21), packed, *others, encode=encode))
    assert (report.entries, report.unmatched, report.samples[0]) == ({KEY: 3}, 2, "GET https://ads.example/pixel")
    assert (day.footer.verdict, day.rows["body"][2], day.rows["page"].to_list()) == ("unknown", body, [0, 10, 20])


def test_the_same_entries_twice_change_nothing_and_a_second_capture_adds(har, day):
    first = har(page(0), page(10))
    assert day.take(cars(URL), first).footers[KEY].verdict == "short"
    files = day.files()
    assert day.take(cars(URL), first, har(page(10), encode=gzip.compress)).kept == [KEY]
    assert day.files() == files
    day.take(cars(URL), har(page(20, at="2026-03-01T15:00:00+01:00")))
    assert (day.footer.verdict, day.ids()) == ("unknown", list(range(30)))


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (entry(f"{URL}?offset=10", None, 0), "no answer"),
        (entry(f"{URL}?offset=10", None), "does not have this body"),
        (entry(f"{URL}?offset=10", '{"items": [{"id": 1}'), "cut off"),
        (entry(f"{URL}?offset=10", "busy", 503), "503"),
        (entry(f"{URL}?offset=10", {"error": "busy"}), "is an error"),
    ],
)
def test_a_failed_entry_is_short_until_it_is_made_good(har, day, bad, reason):
    day.take(cars(URL), har(page(0), bad, page(20)))
    assert (day.rows.height, day.footer.verdict, day.checks["fetch_attempts"].passed) == (2, "short", False)
    assert reason in day.footer.details.reasons[0]
    assert not day.holds('{"id": 1}\'')
    day.take(cars(URL), har(entry(f"{URL}?offset=10", page(10)["response"]["content"]["text"], 304)))
    assert (day.footer.verdict, day.checks["fetch_attempts"].passed) == ("unknown", True)


def test_preflights_and_redirects_are_skipped(har, day):
    report = day.take(cars(URL), har(entry(URL, None, 204, method="OPTIONS"), entry(URL, None, 302), page(0, 10)))
    assert (report.skipped, report.unmatched, day.footer.verdict) == ({"preflight": 1, "redirect": 1}, 0, "unknown")


@pytest.mark.parametrize("auth", [QueryKey("hash", "UNSET"), HeaderKey("X-Pass", "UNSET")])
def test_cookies_and_credentials_are_dropped(har, day, auth):
    own = "s3cr3t-own-key"
    headers = {
        "Cookie": "a=b; JSESSIONID=s3cr3t-cookie-0123456789",
        "Authorization": "Bearer s3cr3t-bearer",
        "X-Pass": own,
    }
    echo = {"items": [{"id": 1}], "echo": ["s3cr3t-cookie-0123456789", "s3cr3t-bearer", own]}
    url = f"{URL}?api_key=s3cr3t-query" + (f"&hash={own}" if isinstance(auth, QueryKey) else "")
    sent = {"headers": headers, "answered": {"Set-Cookie": "id=s3cr3t-new"}}
    day.take(cars(URL, auth=auth), har(entry(url, echo, **sent), entry(url, echo, 403, **sent)))
    assert (day.ids(), day.holds("s3cr3t")) == ([1], False)


@pytest.mark.parametrize("declared", ["request", "match"])
def test_a_declared_credential_is_masked_and_its_links_are_still_followed(har, day, declared):
    home = "https://cars.example/s3cr3t-0123/cars"
    first = entry(home, {"items": [{"id": 1}]}, answered={"Link": f'<{home}?after=1>; rel="next"'})
    options = {"paging": LinkHeader(), "records": "items", "record_id": "id"}
    if declared == "request":
        source = Source("cars", [Request(home, secret="s3cr3t-0123")], **options)
    else:
        source = Source("cars", None, matches=Match("https://cars.example/{door}/cars", secret="door"), **options)
    day.take(source, har(first, entry(f"{home}?after=1", {"items": [{"id": 2}]})))
    assert (day.ids(), day.rows["query"].n_unique(), day.footer.verdict) == ([1, 2], 1, "unknown")
    assert not day.holds("s3cr3t")


@pytest.mark.parametrize(
    ("sent", "stored"),
    [
        ('{"door": "s3cr3t a/b", "at": 0}', '{"door":"***","at":0}'),
        ('{"ask": "{\\"door\\":\\"s3cr3t\\"}"}', '{"ask":"{\\"door\\":\\"***\\"}"}'),
        ("at=0&door=s3cr3t%2fa+b", "at=0&door=***"),
        ("<ask door='s3cr3t'/>", "<ask door='***'/>"),
        ('{"door": 0, "at": 0}', None),
        ('{"door": null, "sort": "nulls"}', None),
        ('{"query": "{ cars { door model } }", "backdoor": "open"}', None),
    ],
)
def test_only_the_value_under_a_secret_name_is_masked(har, day, sent, stored):
    source = Source("cars", None, matches=Match(URL, secret="door"), records="items")
    captured = entry(URL, {"items": [{"id": 1}]}, method="POST")
    captured["request"]["postData"] = {"text": sent}
    day.take(source, har(captured))
    assert day.rows["request_body"].item() == (stored or sent)


@pytest.mark.parametrize(("body", "status"), [(None, 0), ("busy", 503), ({"items": [], "you": "s3cr3t-bearer"}, 200)])
def test_a_failed_entry_is_told_without_its_credential(har, day, body, status):
    def validate(response):
        raise ValueError(response.json())

    failed = entry(f"{URL}?ticket=s3cr3t-bearer", body, status, headers={"Authorization": "Bearer s3cr3t-bearer"})
    day.take(cars(URL, validate=validate), har(failed))
    assert (day.holds("ticket=***"), day.holds("s3cr3t")) == (True, False)


def test_each_of_several_cookie_headers_is_masked(har, day):
    captured = entry(URL, {"items": [{"id": 1}], "echo": "s3cr3t-cookie-0123456789"})
    cookies = "a=b", "JSESSIONID=s3cr3t-cookie-0123456789", "c=d"
    captured["request"]["headers"] = [{"name": "cookie", "value": cookie} for cookie in cookies]
    day.take(cars(URL), har(captured))
    assert (day.ids(), day.holds("s3cr3t")) == ([1], False)


def test_a_cookie_that_holds_a_vin_does_not_mask_the_car(har, day):
    vin = "GEN00000000000001"
    day.take(cars(URL), har(entry(URL, {"items": [{"id": vin}]}, headers={"Cookie": f"last_viewed={vin}"})))
    assert day.ids() == [vin]


@pytest.mark.parametrize("half", [chr(0xD83D), chr(0xDE00)], ids=["high", "low"])
def test_half_an_emoji_costs_neither_the_file_nor_its_neighbours(har, day, half):
    body = json.dumps({"items": [{"id": 1, "text": f"{half}é"}, {"id": 2, "text": f"😀 \\{half}"}]}, ensure_ascii=False)
    day.take(cars(URL), har(entry("https://ads.example/font", f"{half}x"), entry(URL, body)))
    assert (day.ids(), "\ufffdé".encode() in day.rows["body"][0] and "😀".encode() in day.rows["body"][0]) == (
        [1, 2],
        True,
    )


class TestMatching:
    @staticmethod
    def filed(day, file, **sources):
        report = import_capture(
            {f"acme/us/raw/{name}": source for name, source in sources.items()}, [file], day.partitions, DATE
        )
        return [*report.entries.values(), report.unmatched]

    def test_operations_that_share_a_url_are_told_apart(self, har, day):
        file = har(
            entry(GRAPHQL, {"data": {"cars": []}}, sent={"query": "{ cars(zip: 2) { id models { id } } }"}),
            entry(GRAPHQL, {"data": {"models": []}}, sent={"operationName": "AllModels", "extensions": {"hash": 1}}),
            entry(GRAPHQL, {"data": {"me": 1}}, sent={"query": "query Me { me }"}),
        )
        fixed = Source("cars", [Request(GRAPHQL, json={"query": "query { cars(zip: 1) { id } }"})], records="data.cars")
        named = Source("models", None, matches=Match(GRAPHQL, "AllModels"), records="data.models")
        assert self.filed(day, file, cars=fixed, models=named) == [1, 1, 1]

    def test_sources_that_share_a_path_are_told_apart_by_their_parameters(self, har, day):
        file = har(*(page(0, 10, f"{URL}?zip={zip}&kind={kind}&") for zip, kind in enumerate(("new", "used", "used"))))
        assert self.filed(day, file, new=cars(f"{URL}?kind=new"), used=cars(f"{URL}?kind=used")) == [1, 2, 0]

    def test_a_match_can_have_wildcards_and_parameters(self, har, day):
        file = har(*(page(0, 10, f"https://WWW.cars.example/{tail}&") for tail in ("1/cars/?k=new", "2/cars?k=old")))
        assert self.filed(day, file, new=Source("new", None, matches="https://*.example/*/cars?k=new")) == [1, 1]

    def test_a_function_of_requests_is_known_by_its_records_and_then_by_its_endpoint(self, har, day):
        search = Source("cars", list, paging=OFFSET, **COUNTED)
        menu = entry("https://cars.example/menu", {"items": [{"label": "Home"}]})
        file = har(entry(f"{URL}?dealer=2", "busy", 503), page(0, 10, f"{URL}?dealer=1&"), menu)
        assert self.filed(day, file, cars=search) == [2, 1]
        assert day.footer.verdict == "short"

    def test_two_such_sources_can_share_an_endpoint(self, har, day):
        file = har(page(0, 10), entry(f"{URL}?what=models", {"models": [{"id": 1}]}))
        assert self.filed(day, file, **{name: Source(name, list, records=name) for name in ("items", "models")}) == [
            1,
            1,
            0,
        ]

    def test_records_that_two_such_sources_would_take_go_to_neither(self, har, day):
        twins = {name: Source(name, list, records="items") for name in ("one", "two")}
        with pytest.raises(InputError, match=r"belongs to any source.*GET https://cars.example/cars"):
            self.filed(day, har(page(0)), **twins)
        assert not day.files()

    def test_a_source_without_entries_is_empty_and_unknown_and_another_pipeline_is_left_alone(self, har, day):
        other = cars("https://cars.example/other")
        targets = {KEY: cars(URL), "acme/us/raw/other": other, "acme/de/raw/other": other}
        report = import_capture(targets, [har(page(0))], day.partitions, DATE)
        assert {key: (footer.verdict, footer.rows) for key, footer in report.footers.items()} == {
            KEY: ("short", 1),
            "acme/us/raw/other": ("unknown", 0),
        }
        again = import_capture(targets, [har(page(0, 10, "https://cars.example/other?"))], day.partitions, DATE)
        assert (again.kept, day.footer) == ([KEY], report.footers[KEY])


@pytest.mark.parametrize("paging", [CURSOR, LinkHeader()], ids=["cursor", "link"])
@pytest.mark.parametrize(("pages", "verdict"), [(2, "unknown"), (1, "short")])
def test_chained_pages_are_one_query(har, day, paging, pages, verdict):
    onward = f"{URL}?cursor=c1"
    first = entry(URL, {"items": [{"id": 0}], "next_cursor": "c1"}, answered={"Link": f"<{onward}>; rel=next"})
    day.take(cars(URL, paging=paging, total=None), har(*[first, entry(onward, {"items": [{"id": 1}]})][:pages]))
    assert (day.footer.verdict, day.table("queries").height) == (verdict, 1)


def test_a_skipped_page_is_short_without_a_total(har, day):
    day.take(cars(URL, total=None), har(page(0), page(20)))
    assert day.footer.details.reasons == ["records are missing at offset 10"]


class TestWithLiveFetches:
    @pytest.fixture
    def url(self, origin):
        return origin.add("/cars", Catalogue(100))

    def test_a_query_has_the_same_id_and_context_either_way(self, url, har, tmp_path):
        source = Source("cars", [Request(url, params={"group": 1}, context={"a": 1})], paging=OFFSET, **COUNTED)
        live, imported = Day(tmp_path / "live"), Day(tmp_path / "imported")
        live.land(source)
        imported.take(source, har(page(0, 10, f"{url}?token=abc&group=1&")))
        assert live.rows.select("query", "context").unique().equals(imported.rows.select("query", "context"))

    def test_a_complete_day_is_left_alone(self, url, har, day):
        footer = day.land(cars(url, [1]))
        assert (day.take(cars(url), har(page(0, url=f"{url}?"))).kept, day.footer) == ([KEY], footer)

    def test_a_capture_fills_a_short_day_and_a_fetch_completes_it(self, origin, url, har, day):
        source = cars(url, [1, 2])
        origin.inject(faults.status(500), when=in_group(2), times=None)
        day.land(source)
        assert day.take(source, har(page(0, 10, f"{url}?group=2&"))).footers[KEY].verdict == "unknown"
        origin.heal()
        origin.requests.clear()
        assert (day.land(source).verdict, groups_asked(origin)) == ("complete", {"2"})

    def test_a_day_that_was_never_fetched_gives_way(self, har, day):
        land_nothing(cars(URL), day.partitions, KEY, DATE)
        assert day.take(cars(URL), har(page(0, 10))).footers[KEY].verdict == "unknown"


def test_a_refused_entry_is_saved_by_mending_the_declaration(har, day):
    day.take(cars(URL, records="cars"), har(page(0, 10)))
    assert (day.footer.verdict, day.rebuild(cars(URL)).verdict, len(day.ids())) == ("short", "unknown", 10)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-200], "cut off, after 1 entries"),
        (lambda data: gzip.compress(data)[:-20], "cut off"),
        (lambda data: b"", "is empty"),
        (lambda data: b"<html>", "not JSON.*invalid char"),
        (lambda data: data.decode().encode("utf-16"), "not JSON in UTF-8"),
        (lambda data: b'{"items": []}', "no log.entries"),
        (lambda data: data.replace(b'"url"', b'"uri"'), "entry 1 is not a HAR entry.*url"),
        (lambda data: data.replace(b"2026-03-01T", b"yesterday "), "entry 1 is not a HAR entry.*yesterday"),
        (lambda data: b'{"log": {"entries": ' + b"[" * 10**6, "limit of 200 levels"),
    ],
)
def test_a_bad_file_is_named_and_changes_nothing(har, day, spoil, message):
    bad = har(page(10), page(20), encode=spoil)
    with pytest.raises(InputError, match=f"{bad.name}.*{message}"):
        day.take(cars(URL), har(page(0)), bad)
    assert not day.files()


def test_a_missing_file_is_named(day, tmp_path):
    with pytest.raises(InputError, match=r"Cannot read .*absent.har"):
        day.take(cars(URL), tmp_path / "absent.har")


def test_an_entry_past_the_limit_is_refused(har):
    with pytest.raises(LimitError, match="limit of 100,000 bytes"):
        list(read_har(har(entry(URL, "x" * 10**6), encode=gzip.compress), Limits(body=100_000)))


def test_a_capture_is_read_one_entry_at_a_time(har):
    file = har(*[entry(URL, "x" * 100_000)] * 200)
    tracemalloc.start()
    count = sum(1 for _ in read_har(file, Limits()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, peak < 3e6) == (200, True)


def test_the_days_of_a_capture_are_in_the_given_time_zone(har):
    file = har(page(0, at="2026-03-02T03:00:00Z"), page(10, at="2026-03-02T09:00:00Z"))
    assert capture_days([file], "America/Los_Angeles") == {date(2026, 3, 1): 1, date(2026, 3, 2): 1}


@pytest.mark.parametrize(("name", "verdict"), [("2023-05-17", "short"), ("2023-05-18", "unknown")])
def test_toyotas_captures(shared, day, name, verdict):
    root = "data.locateVehiclesByZip"
    source = Source(
        "cars",
        None,
        matches=Match("https://api.search-inventory.toyota.com/graphql", "locateVehiclesByZip"),
        paging=PageNumber("pageNo", size_param="pageSize", size=250),
        records=f"{root}.vehicleSummary",
        total=f"{root}.pagination.totalRecords",
        record_id="vin",
    )
    expected = json.loads((shared / "oems/toyota/expected.json").read_text())[name]
    report = day.take(source, shared / f"oems/toyota/{name}.har.gz")
    details = day.footer.raw
    assert (day.footer.verdict, report.entries[KEY], details.queries) == (verdict, 34, 1)
    assert (details.received, details.distinct) == (expected["graphql_records"], expected["graphql_vins"])


def test_an_import_tells_when_it_changes_nothing_or_is_of_another_day(acme, har, tmp_path):
    run_day(pipeline, tmp_path, DATE, origin=acme.url)
    file = har(entry("https://cars.example/stock", {"cars": []}, at="2026-02-27T12:00:00Z"))
    told = " ".join(import_day([pipeline], [file], tmp_path, DATE).sentences())
    assert "graph_stock was complete already" in told
    assert "made on 2026-02-27 (UTC), not on 2026-03-01" in told
    assert len(import_day([pipeline], [file], tmp_path, None).sentences()) == 2


@pytest.mark.parametrize(
    ("query", "where", "fits"),
    [
        ('q={"filter":{"market":"FR"}}', {"q.filter.market": "FR"}, True),
        ('q={"filter":{"market":"FR"}}', {"q.filter.market": ["BE", "FR"]}, True),
        ('q={"filter":{"market":"US"}}', {"q.filter.market": "FR"}, False),
        ('q={"filter":{"market":"FR"', {"q.filter.market": "FR"}, False),
        ("page[size]=10&a.b=1", {"a.b": 1}, True),
        ("", {"q.filter.market": "FR"}, False),
    ],
)
def test_a_match_looks_into_the_query_of_a_request_with_no_body(har, day, query, where, fits):
    source = Source("cars", None, matches=[Match(URL, where=where), f"{URL}/other"], records="items")
    body = {"items": [{"id": 1}]}
    assert day.take(source, har(entry(f"{URL}?{query}", body), entry(f"{URL}/other", body))).unmatched == (not fits)
