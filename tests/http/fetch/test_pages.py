"""Which bodies are pages, which mean "nothing", and which are refused."""

import tracemalloc
from codecs import BOM_UTF8

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from columnar_ingest.errors import DeclarationError
from columnar_ingest.http import (
    Cursor,
    InvalidResponseError,
    LinkHeader,
    NextLink,
    NoMatch,
    Page,
    RefusedResponseError,
    Request,
    Response,
    TransientHTTPError,
    TruncatedResponseError,
    fetch,
)
from columnar_ingest.http.options import FetchOptions
from columnar_ingest.http.pages import PageReader
from columnar_ingest.paths import parse_path
from columnar_ingest.testing import Catalogue, Reply, faults
from tests.http.fetch.helpers import OFFSET, QUICK, at, by_group, edited, fetched
from tests.records import records_at

BAD_200 = {
    "error envelope": faults.answer({"error": "backend down"}),
    "error with an empty list": faults.answer({"errors": [{"message": "busy"}], "items": [], "total": 0}),
    "null records": edited(items=None),
    "an object for a list": edited(items={"code": "oops"}),
    "only null records": edited(items=[None, None]),
    "bot wall": faults.bot_wall(),
    "nothing": faults.empty(),
    "null": faults.answer(b"null"),
    "cut length": faults.cut_length(),
    "cut chunks": faults.cut_chunks(),
    "cut gzip": faults.cut_gzip(),
    "cut json": faults.cut_json(),
    "cut on an inner brace": faults.cut_json(on_inner_brace=True),
}


@pytest.mark.parametrize("fault", BAD_200.values(), ids=BAD_200)
@pytest.mark.parametrize(("times", "verdict", "count"), [(1, "complete", 30), (None, "short", 20)])
def test_a_bad_200_is_a_failed_request_and_is_retried(origin, fault, times, verdict, count):
    origin.inject(fault, when=at(10), times=times)
    run, ids = fetched(origin.add("/cars", Catalogue(30)), paging=OFFSET)
    assert (run.verdict, len(set(ids)), sum(map(at(10), origin.requests))) == (verdict, count, 2)


@pytest.mark.parametrize(
    ("answer", "options", "verdict"),
    [
        ({"total": 0}, {}, "complete"),
        ({"total": "0", "items": None}, {}, "complete"),
        ({"total": 3}, {}, "short"),
        ({}, {"total": None}, "short"),
        ({"status": "No records"}, {"empty": NoMatch(where={"status": "No records"})}, "complete"),
        ({"status": "FILE_NOT_FOUND"}, {"empty": NoMatch(where={"status": "No records"})}, "short"),
        (Reply({"key": "notFound"}, 404), {"empty": NoMatch(404, where={"key": "notFound"})}, "complete"),
        (Reply("<h1>Not found</h1>", 404), {"empty": NoMatch(404, where={"key": "notFound"})}, "short"),
        (Reply("<h1>Not found</h1>", 404), {"empty": 404}, "complete"),
        ({"items": None, "status": "ok"}, {"empty": NoMatch(where={"items": None})}, "complete"),
        ({}, {"empty": NoMatch(where={"items": None})}, "complete"),
        (Reply(b"", 204), {"empty": NoMatch(where={"items": None})}, "complete"),
        ({"error": "none found"}, {"empty": NoMatch(where={"items": None, "error": "none found"})}, "complete"),
        ({"error": "none found"}, {"empty": NoMatch(where={"items": None})}, "short"),
        (Reply({"error": "none found"}, 404), {"empty": NoMatch(404, where={"items": None})}, "complete"),
        ("<h1>Access Denied</h1>", {"empty": NoMatch(where={"items": None})}, "short"),
        ("<h1>Access Denied</h1>", {"empty": NoMatch(where={"count": [0, None]})}, "short"),
        (Reply(b"", 200), {"empty": NoMatch(where={"items": None})}, "short"),
        (Reply(b"", 202), {"empty": NoMatch(where={"items": None})}, "short"),
        (Reply("<h1>Not found</h1>", 404), {"empty": NoMatch(404, where={"items": None})}, "short"),
        (Reply({}, 404), {}, "short"),
        (Reply(b"", 204), {"empty": [404, NoMatch(204)]}, "complete"),
        (Reply(b"", 202), {}, "short"),
        ("none", {"empty": lambda response: response.body == b"none"}, "complete"),
        ({}, {"records": "$", "total": None}, "short"),
        ({"error": "forbidden"}, {"records": "$", "total": None}, "short"),
    ],
)
def test_absent_records_are_an_empty_page_only_when_something_says_so(origin, answer, options, verdict):
    run, ids = fetched(origin.add("/cars", answer), **options)
    assert (run.verdict, ids, bool(run.errors)) == (verdict, [], verdict == "short")


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        ({"data": {}}, "complete"),
        ({"data": {"cars": [], "total": None, "filters": [{"name": "Trim"}]}, "status": "OK"}, "complete"),
        ({"data": {"cars": None, "total": "0"}, "error": None}, "complete"),
        ({"data": {"total": 3}}, "short"),
        ({"data": {"stock": [{"vin": "A"}]}}, "short"),
        ({"data": {}, "errors": [{"message": "busy"}]}, "short"),
        ({"data": {"errorCode": 17, "message": "busy"}}, "short"),
        ({"data": None}, "short"),
        ({"data": []}, "short"),
        ([], "short"),
        ("<h1>Access Denied</h1>", "short"),
        (Reply({"data": {}}, 404), "short"),
    ],
)
def test_no_match_by_what_an_answer_lacks_takes_no_error_for_one(origin, answer, verdict):
    options = {"records": "data.cars", "total": "data.total", "record_id": "vin"}
    run = fetch(origin.add("/cars", answer), empty=NoMatch(without=["data.cars", "data.total"]), retry=QUICK, **options)
    assert (sum(page.count for page in run), run.verdict) == (0, verdict)


@pytest.mark.parametrize("path", ["$", "cars[*].vin"])
def test_what_an_answer_lacks_is_one_value(path):
    with pytest.raises(DeclarationError, match="must name one value"):
        NoMatch(without=path)


def test_a_function_for_no_match_that_trips_over_an_error_page_does_not_stop_the_retry(origin):
    origin.inject(faults.status(503))
    run, _ = fetched(origin.add("/cars", Catalogue(3)), empty=lambda response: not response.json()["items"])
    assert run.verdict == "complete"


def test_a_rule_for_no_match_cannot_hide_records(origin):
    url = origin.add("/cars", {"items": [{"id": 1}], "status": "ok"})
    assert fetched(url, empty=NoMatch(where={"status": "ok"}))[1] == [1]


def test_moved_records_are_named_in_the_reason(origin):
    run, _ = fetched(origin.add("/cars", {"result": {"cars": [{"id": 1}, {"id": 2}]}}))
    assert "no records at 'items', but a list of 2 at 'result.cars'" in run.reasons[0]


def test_an_envelope_is_checked_by_its_expected_values(origin):
    origin.inject(edited(result={"status": "FAILED"}), times=None, path="/bad")
    origin.add("/*", Reply({"items": [{"id": 1}], "result": {"status": 0}}, 201))
    expect = {"result.status": ["0", "SUCCESS"]}
    assert fetched(f"{origin.url}/good", expect=expect)[1] == [1]
    assert "has \"FAILED\" at 'result.status'" in fetched(f"{origin.url}/bad", expect=expect)[0].reasons[0]


def test_a_validation_hook_can_refuse_or_ask_for_a_retry(origin):
    def not_stale(response):
        if response.json().get("stale"):
            raise TransientHTTPError("A stale copy.")

    origin.inject(edited(stale=True))
    url = origin.add("/cars", Catalogue(3))
    assert (fetched(url, validate=not_stale)[0].verdict, len(origin.requests)) == ("complete", 2)
    assert (fetched(url, validate=lambda response: False)[0].verdict, len(origin.requests)) == ("short", 3)


@pytest.mark.parametrize(
    ("cars", "total", "verdict"),
    [
        ([1, 2], "total", "complete"),
        ([1, None], "total", "short"),
        ([1, 2], None, "complete"),
        ([1, None], None, "short"),
    ],
)
def test_graphql_errors_beside_records_are_reported_and_short_only_if_some_are_missing(origin, cars, total, verdict):
    body = {"errors": [{"message": "no colour"}], "total": 2, "cars": [{"car": n and {"id": n}} for n in cars]}
    run, ids = fetched(origin.add("/graphql", body), records="cars[*].car", total=total)
    assert (run.verdict, set(ids)) == (verdict, set(filter(None, cars)))
    assert run.notes == ['the origin sent errors beside its records: "no colour"']


@pytest.mark.parametrize("total", [1200, 1200.0, "1200", " 1200 ", "1,200", "1.200", "1200.0"])
def test_a_total_is_read_however_it_is_spelt(origin, total):
    assert fetched(origin.add("/cars", {"items": [{"id": 1}], "total": total}))[0].queries[0].stated == 1200


@pytest.mark.parametrize("options", [{}, {"paging": OFFSET, "cap": 30, "split": by_group}], ids=["whole", "split"])
def test_nothing_vouches_for_a_query_whose_declared_total_no_page_states(origin, options):
    run, _ = fetched(origin.add("/cars", Catalogue(40)), total="totl", **options)
    assert run.verdict == "unknown"
    assert run.reasons == ["no page states a total at 'totl', so the count was not checked; mend total="]


@pytest.mark.parametrize("paging", [Cursor("after", next="page.next"), NextLink("page.next"), LinkHeader()])
@pytest.mark.parametrize(
    ("envelope", "hint"),
    [
        ({"paging": {"next": "c2"}}, "paging.next"),
        ({"page": {"nextPageToken": "c2"}}, "page.nextPageToken"),
        ({"page": {"next": None}, "has_more": True}, "has_more"),
        ({"_links": {"next": {"href": "/cars?p=2"}}}, "_links.next"),
        ({}, None),
        ({"page": {"next": None, "endCursor": "c1", "hasNextPage": "false"}, "next_update": "noon"}, None),
        ({"_links": {"next": {"href": None}}}, None),
        ({"total": 1, "paging": {"next": "c2"}}, None),
    ],
)
def test_a_cursor_that_has_moved_is_not_taken_for_the_end(origin, paging, envelope, hint):
    url = origin.add("/cars", {"items": [{"id": 1, "next": 2}], **envelope})
    run, _ = fetched(url, paging=paging, total="total" if "total" in envelope else None)
    said = f"says at {hint!r} that more follows" if hint == "has_more" else f"points to a next page at {hint!r}"
    told = f"page 1 {said}, but paging ends there; mend paging=; if that means something else, say more=False"
    assert (run.verdict, run.reasons) == (("short", [told]) if hint else ("complete", []))


@pytest.mark.parametrize(
    ("items", "record_id", "distinct"),
    [
        ([{"id": 1}, {"id": "1"}, {"id": 2}], "id", 2),
        ([{"id": 1, "site": 1}, {"id": 1, "site": 2}], ["id", "site"], 2),
        ([{"id": None, "n": 1}, {"id": "", "n": 2}, {"id": "", "n": 3}], "id", 3),
        ([{"id": 1}, {"id": 1}], None, 2),
    ],
)
def test_records_are_told_apart_by_their_id_or_else_their_content(origin, items, record_id, distinct):
    assert fetched(origin.add("/cars", {"items": items}), record_id=record_id)[0].queries[0].distinct == distinct


def test_records_can_be_the_values_of_an_object(origin):
    url = origin.add("/models", {"carlines": {"a4": {"id": "a4"}, "q5": {"id": "q5"}}})
    assert fetched(url, records="carlines.*")[1] == ["a4", "q5"]


@pytest.mark.parametrize("body", [BOM_UTF8 + b'{"items":[{"id":1}]}', b'{"items":[{"id":1,"a":"\\ud83d","b":"\xe9"}]}'])
def test_odd_but_usable_json_is_read_and_kept_verbatim(origin, body):
    (page,) = fetch(origin.add("/cars", Reply(body, headers={"content-type": "text/html"})), records="items")
    assert (page.response.body, page.records[0]["id"]) == (body, 1)


def test_endless_nesting_is_refused_at_the_limit(origin):
    origin.inject(faults.nesting_bomb(), times=None)
    assert "limit of 200 levels" in fetched(origin.add("/cars", Catalogue(3)))[0].reasons[0]


def test_an_echoed_key_is_not_in_the_reason(origin):
    url = origin.add("/cars", lambda request: {"error": f"bad key {request.params['api_key']}"})
    run = fetch(Request(url, params={"api_key": "s3cr3t-value"}), records="items", retry=QUICK)
    assert not list(run)
    assert "bad key ***" in run.reasons[0]
    assert "s3cr3t" not in repr(run.queries)


class TestLargeBodies:
    @pytest.fixture
    def body(self):
        cars = [{"car": {"id": n, "options": [{"code": m} for m in range(20)]}} for n in range(5000)]
        return orjson.dumps({"data": {"cars": cars, "total": 5000}})

    @staticmethod
    def read(body):
        options = FetchOptions(records="data.cars[*].car", total="data.total", record_id="id")
        return PageReader(options).read(Response(url="https://cars.example", body=body), 0)

    def test_one_is_counted_without_being_decoded_whole(self, body):
        tracemalloc.start()
        page = self.read(BOM_UTF8 + body)
        peak = tracemalloc.get_traced_memory()[1]
        orjson.loads(body)
        whole = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (page.total, len(set(page.ids))) == (5000, 5000)
        assert peak < whole / 3

    def test_a_cut_on_an_inner_brace_is_caught(self, body):
        with pytest.raises(TruncatedResponseError):
            self.read(body[:-1])

    def test_half_an_emoji_costs_nothing(self, body):
        assert self.read(body.replace(b'"code":0', b'"code":"\\ud83d"', 1)).count == 5000


documents = st.recursive(
    st.none() | st.integers(0, 3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
)


@given(documents, st.sampled_from(["$", "a", "a.b", "a[*]", "a[*].b", "a.*", "*.a[*].b", "[*]", "a[-1]"]))
def test_the_records_counted_are_those_that_the_path_language_gives(value, text):
    response = Response(url="https://cars.example", body=orjson.dumps(value))
    evidence, expected = PageReader(FetchOptions(records=text)).verdict(response, 0), records_at(text, value)
    if isinstance(evidence, InvalidResponseError):
        assert expected in (None, [], [{}])
    elif isinstance(evidence, RefusedResponseError):
        assert text == "*.a[*].b"
        assert any(isinstance(one, dict) for one in parse_path("*.a").find(value))
    else:
        if text.startswith("a[*]") and isinstance(value["a"], dict) and value["a"]:
            expected = records_at(text, {"a": [value["a"]]})
        assert (len(evidence.ids), Page(None, response, len(evidence.ids), text).records) == (len(expected), expected)


def test_a_next_page_is_noticed_under_a_wildcard(origin):
    url = origin.add("/cars", {"data": {"search": {"items": [{"id": 0}], "pageInfo": {"hasNextPage": True}}}})
    run, _ = fetched(url, records="data.*.items", total=None)
    assert (run.verdict, "data.search.pageInfo.hasNextPage" in run.reasons[0]) == ("unknown", True)


def test_a_list_of_records_is_not_the_null_that_means_no_match(origin):
    options = {"records": "$", "total": None, "empty": NoMatch(where={"result": None})}
    answers = [{"id": 1}], [], {"result": None}
    runs = [fetched(origin.add("/cars", answer), **options) for answer in answers]
    assert [(run.verdict, ids) for run, ids in runs] == [("complete", [1]), ("complete", []), ("complete", [])]
