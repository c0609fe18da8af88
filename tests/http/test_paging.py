from urllib.parse import unquote

import pytest

from columnar_ingest.errors import DeclarationError
from columnar_ingest.http import Cursor, LinkHeader, NextLink, Offset, PageNumber, Request, Response, fetch, graphql
from columnar_ingest.http.queries import make_queries, query_id
from columnar_ingest.testing import Origin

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


@pytest.mark.parametrize(
    ("paging", "declared", "query", "body"),
    [
        (Offset("from", size_param="n", size=9), Request(URL, content="q=a+b&from=0"), "", b"q=a+b&from=3&n=9"),
        (Offset("from", where="form"), Request(URL, content="q=a"), "", b"q=a&from=3"),
        (Offset("page[offset]"), Request(URL, content="page%5Boffset%5D=0&q=a"), "", b"q=a&page%5Boffset%5D=3"),
        (Offset("page[offset]"), Request(URL, json={"page": 1}), "page[offset]=3", b'{"page":1}'),
        (
            Offset("q.offset", size_param="q.count", size=9),
            Request(URL, params={"q": '{"model": "m 3", "offset": 0}'}),
            'q={"model":"m 3","offset":3,"count":9}',
            None,
        ),
        (Offset("offset"), Request(URL, params={"q": '{"offset": "0"}'}), 'q={"offset":"3"}', None),
        (Offset("q.from"), Request(URL, content="q=%7B%7D"), "", b"q=%7B%22from%22%3A3%7D"),
        (Offset("at", where="variables"), Request(URL, params={"variables": "{}"}), 'variables={"at":3}', None),
        (Offset("all[1].from"), Request(URL, json={"all": [{}, {}]}), "", b'{"all":[{},{"from":3}]}'),
        (
            Offset("[0].variables.from"),
            Request(URL, json=[{"a": 1, "variables": {}}]),
            "",
            b'[{"a":1,"variables":{"from":3}}]',
        ),
        (
            PageNumber("requests[0].params.page", start=0),
            Request(URL, json={"requests": [{"params": "page=0&query=a%20b"}]}),
            "",
            b'{"requests":[{"params":"query=a%20b&page=3"}]}',
        ),
        (
            Offset("p.at", size_param="p.n", size=9),
            Request(URL, json={"p": {"at": ["0"], "n": "1"}}),
            "",
            b'{"p":{"at":["3"],"n":"9"}}',
        ),
        (Offset("at[0]"), Request(URL, json={"at": ["0"]}), "", b'{"at":["3"]}'),
        (Offset("at"), Request(URL, json={"query": '{ a(at: "0") }'}), "", b'{"query":"{ a(at: \\"3\\") }"}'),
    ],
)
def test_the_position_can_stand_in_a_form_a_parameter_or_a_list_and_keeps_its_shape(paging, declared, query, body):
    sent = paging.at(declared, 3)
    assert (unquote(sent.url.partition("?")[2]), sent.body, paging.position(sent)) == (query, body, 3)
    assert query_id(sent, paging) == query_id(declared, paging)


@pytest.mark.parametrize(
    ("paging", "declared", "sent"),
    [
        (Cursor("c", next="c"), "c=*", "c=*"),
        (Cursor("c", next="c"), "c=", "c="),
        (Cursor("c", next="c", size_param="n", size=9), "a=1", "a=1&n=9"),
        (Cursor("c", next="c", start="*"), "a=1", "a=1&c=*"),
        (Cursor("c", next="c", start=0), "c=0", "c=0"),
    ],
)
def test_a_first_cursor_is_sent(paging, declared, sent):
    (query,) = make_queries([Request(f"{URL}?{declared}")], paging)
    assert paging.first(query.request).url == f"{URL}?{sent}"


def test_requests_that_differ_in_their_first_cursor_are_two_queries():
    queries = make_queries([Request(f"{URL}?c={start}") for start in "aba"], Cursor("c", next="c"))
    assert len({query.id for query in queries}) == len(queries) == 2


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
        (r'</1>; title="a \" b"; rel="prev", </2>; title="\\"; rel="next"', "https://cars.example/2"),
        ('</1>; title="x; rel=next"; rel="prev", </2>; title="x; rel=prev"; rel="next"', "https://cars.example/2"),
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
        (lambda: Offset("from", where="form").first(Request(URL, json={})), "in a form"),
        (lambda: Offset("a[2].from").first(Request(URL, json={"a": []})), "element 2"),
        (lambda: Offset("q.from").first(Request(URL, params={"q": "{from"})), "not JSON"),
        (lambda: fetch(f"{URL}?page=0", paging=PageNumber("page")), r"page=0, but paging starts at 1.*start="),
        (lambda: fetch(Request(URL, json={"from": 40}), paging=Offset("from")), "from=40"),
        (lambda: fetch(f"{URL}?c=a", paging=Cursor("c", next="c", start="*")), "c=a"),
        (lambda: fetch(URL, paging=Cursor("c", next="c", more="a"), more="b"), "differ"),
        (lambda: fetch(URL, pages="a[*].pages"), "no wildcard"),
        (lambda: fetch(URL, more=True), "A path is text"),
    ],
)
def test_a_wrong_declaration_says_what_is_wrong(declare, message):
    with pytest.raises(DeclarationError, match=message):
        declare()


@pytest.mark.parametrize(
    ("paging", "declared", "first", "third"),
    [
        (PageNumber("/page/{}"), "", "", "/page/3"),
        (PageNumber("/page/{}"), "/?a=page/7", "/?a=page/7", "/page/3/?a=page/7"),
        (PageNumber("/page/{}/", size_param="n", size=9), "/page/1/", "/page/1/?n=9", "/page/3/?n=9"),
        (PageNumber("/p{}.json", start=0, where="path"), "/7/p0.json", "/7/p0.json", "/7/p3.json"),
        (Offset("/{}/20"), "/0/20", "/0/20", "/3/20"),
        (Offset("from", end_param="to", size=20), "?to=5", "?from=0&to=20", "?from=3&to=23"),
        (Offset("from", end_param="to", size=20, inclusive=True, start=1), "", "?from=1&to=20", "?from=3&to=22"),
    ],
)
def test_a_position_in_the_path_or_a_range_is_written_and_read_back(paging, declared, first, third):
    request = Request(URL + declared)
    later = paging.at(request, 3)

    assert (paging.first(request).url, later.url) == (URL + first, URL + third)
    assert (paging.position(paging.first(request)), paging.position(later)) == (paging.start, 3)
    assert query_id(later, paging) == query_id(request, paging)


@pytest.mark.parametrize("inclusive", [False, True])
def test_a_range_misses_nothing_even_if_its_end_is_declared_wrongly(inclusive):
    def route(request):
        return [{"id": n} for n in range(23)][int(request.params["from"]) : int(request.params["to"])]

    with Origin({"/cars": route}) as origin:
        paging = Offset("from", end_param="to", size=10, inclusive=inclusive)
        run = fetch(f"{origin.url}/cars", paging=paging, record_id="id")

        assert sorted(record["id"] for record in run.records()) == list(range(23))
    assert run.verdict == "complete"


@pytest.mark.parametrize(
    ("declare", "told"),
    [
        (lambda: PageNumber("page", where="path"), "with {} for the number"),
        (lambda: PageNumber("/page/"), "with {} for the number"),
        (lambda: Cursor("/after/{}", next="next"), "takes a number"),
        (lambda: Offset("from", end_param="to"), "needs size="),
        (lambda: Offset("from", inclusive=True), "needs end_param="),
        (lambda: make_queries([Request(f"{URL}/page/2")], PageNumber("/page/{}")), "paging starts at 1"),
    ],
)
def test_a_path_or_a_range_that_cannot_work_is_refused(declare, told):
    with pytest.raises(DeclarationError, match=told):
        declare()
