import pytest

from columnar_ingest.errors import DeclarationError
from columnar_ingest.http import Cursor, LinkHeader, NextLink, Offset, PageNumber, Request, Response, graphql
from columnar_ingest.http.queries import query_id

URL = "https://cars.example/search"
INLINE = 'query { find(note: "pageNo: 7", pageNo: 1, pageSize: 5) { pageNo } }'


@pytest.mark.parametrize(
    ("paging", "declared", "query", "body"),
    [
        (Offset("from", size_param="size", size=9), Request(f"{URL}?a=b"), "a=b&from=3&size=9", None),
        (Offset("startIndex"), Request(URL, json={}), "startIndex=3", {}),
        (Offset("from", where="json"), Request(URL, json={}), "", {"from": 3}),
        (Offset("start", size_param="n", size=9), Request(URL, json={"n": 1}), "", {"n": 9, "start": 3}),
        (Offset("pagination.from"), Request(URL, json={"a": 1}), "", {"a": 1, "pagination": {"from": 3}}),
        (Offset("page.from"), Request(URL), "page.from=3", None),
        (
            Offset("search.paging.offset"),
            Request(URL, json={"query": "query ($search: S) { a }", "variables": {"search": {"x": 1}}}),
            "",
            {"query": "query ($search: S) { a }", "variables": {"search": {"x": 1, "paging": {"offset": 3}}}},
        ),
        (
            PageNumber("pageNo", size_param="pageSize", size=9),
            Request(URL, json={"query": INLINE}),
            "",
            {"query": 'query { find(note: "pageNo: 7", pageNo: 3, pageSize: 9) { pageNo } }'},
        ),
        (
            PageNumber("pageNo"),
            Request(URL, json={"query": "query ($p: Int) { find(pageNo: $p) { a } }"}),
            "",
            {"query": "query ($p: Int) { find(pageNo: $p) { a } }", "variables": {"p": 3}},
        ),
    ],
)
def test_the_position_goes_where_the_request_has_it_and_can_be_read_back(paging, declared, query, body):
    sent = paging.at(declared, 3)
    assert (sent.url.partition("?")[2], sent.json, paging.position(sent)) == (query, body, 3)
    assert query_id(sent, paging) == query_id(declared, paging)


def test_a_cursor_stays_a_string_inside_graphql_text():
    paging = Cursor("after", next="end")
    sent = paging.follow(Request(URL, json={"query": "{ cars(after: null) { id } }"}), 'x") { secret } #')
    assert graphql.root_fields(sent.json["query"]) == {"cars"}
    assert paging.value(sent) == 'x") { secret } #'


def test_a_query_keeps_its_id_however_it_is_spelt_and_signed():
    paging = Offset("from")
    one = Request(f"{URL}?a=1&b=x%20y", json={"query": "{ a(b: 1) }", "variables": {"x": 1, "y": 2}})
    two = Request(f"{URL}?b=x+y&api_key=k&a=1", json={"variables": {"y": 2, "x": 1}, "query": "{\n a(b:1)\n}"})
    assert query_id(one, paging) == query_id(two, paging) != query_id(one.replace(params={"a": 2}), paging)


def test_ids_do_not_change_between_releases():
    assert query_id(Request(f"{URL}?dealer=1"), Offset("from")) == "4e6ab419a366894bff792cb1"


@pytest.mark.parametrize(
    ("header", "link"),
    [
        (
            '<https://a.example/1>; rel="previous", <https://a.example/3?ids=1,2>; rel="next"',
            "https://a.example/3?ids=1,2",
        ),
        ("</p/2>; REL=next", "https://cars.example/p/2"),
        ('<?p=2>; title="a, <b>"; rel="last next"', f"{URL}?p=2"),
        ('<https://a.example/1>; rel="prev"', None),
        ("", None),
    ],
)
def test_link_headers(header, link):
    assert LinkHeader().onward(Response(url=URL, headers={"link": header}), None) == (link, link is not None)


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("query Q($a: In = {b: 1}) { mine: cars(x: {y: 1}) { id } dealers __typename }", {"cars", "dealers"}),
        ("# models\nfragment F on Car { vin } { cars { ...F } }", {"cars"}),
    ],
)
def test_root_fields(text, fields):
    assert graphql.root_fields(text) == fields


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Offset(""), "names of parameters"),
        (lambda: Offset("from", size_param="size"), "needs size="),
        (lambda: Offset("from", size=0), "at least 1"),
        (lambda: PageNumber("page", start=-1), "first page"),
        (lambda: Offset("from", where="variable"), "Did you mean 'variables'"),
        (lambda: NextLink("a..b"), "cannot be read"),
        (lambda: Offset("from", where="json").first(Request(URL)), "no JSON object"),
        (lambda: Offset("from", where="graphql").first(Request(URL, json={"query": "{ a }"})), "no such argument"),
    ],
)
def test_a_wrong_declaration_says_what_is_wrong(declare, message):
    with pytest.raises(DeclarationError, match=message):
        declare()
