"""A site is captured for a page or two, and the draft must then fetch all of it."""

import json
from urllib.parse import parse_qsl, quote

import httpx
import pytest

from columnar_ingest.testing import Origin, Reply
from tests.draft.helpers import API, car, cars, draft, get
from tests.raw.helpers import entry

CARS = cars(23)
GRAPHQL = "query Stock($n: Int, $at: String) { shop { stock(first: $n, after: $at) { edges { node { vin } } } } }"


def window(start, size=10):
    return CARS[int(start) : int(start) + int(size)]


def following(start, size=10):
    return f"opaque-cursor-{start + size}" if start + size < len(CARS) else None


def at(cursor):
    return int(cursor.rpartition("-")[2]) if cursor and cursor != "*" else 0


def by_offset(request):
    return {"status": "OK", "total": 23, "cars": window(request.params.get("from", 0), request.params["size"])}


def by_page(request):
    return window((int(request.params.get("page", 1)) - 1) * 10)


def by_page_from_zero(request):
    page = request.json["paging"]["number"]
    return {"content": window(page * 10), "totalElements": 23, "totalPages": 3, "last": page == 2}


def by_strange_name(request):
    return {"data": window(request.params["o"])}


def by_index_from_one(request):
    return {"totalResults": 23, "items": window(int(request.params["startIndex"]) - 1)}


def by_form(request):
    return {"recordsTotal": 23, "data": window(dict(parse_qsl(request.body.decode()))["start"])}


def by_json_in_query(request):
    return {"results": window(json.loads(request.params["query"])["offset"]), "total_matches_found": "23"}


def by_query_in_json(request):
    def search(one):
        asked = dict(parse_qsl(one["params"]))
        page, size = int(asked.get("page", 0)), int(asked["hitsPerPage"])
        return {"hits": window(page * size, size), "nbHits": 23, "page": page, "nbPages": -(-23 // size)}

    return {"results": [search(one) for one in request.json["requests"]]}


def by_text_in_list(request):
    [start] = request.json["inventoryParameters"].get("start", ["0"])
    return {"inventory": window(start), "pageInfo": {"totalCount": 23, "pageStart": int(start)}}


def by_cursor(request):
    start = at(request.params.get("cursor"))
    return {"cars": window(start), "meta": {"next_cursor": following(start)}}


def by_token(request):
    start = at(request.params.get("pageToken"))
    return {"cars": window(start)} | ({"nextPageToken": following(start)} if following(start) else {})


def by_solr_mark(request):
    start = at(request.params["cursorMark"])
    return {"response": {"numFound": 23, "docs": window(start)}, "nextCursorMark": f"opaque-mark-{min(start + 10, 23)}"}


def by_last_id(request):
    after = request.params.get("starting_after") or request.params.get("behind")
    start = next((n + 1 for n, one in enumerate(CARS) if one["vin"] == after), 0)
    return {"object": "list", "data": window(start), "has_more": start + 10 < 23}


def by_header_cursor(request):
    start = at(request.params.get("cursor"))
    return Reply(window(start), headers={"x-next-cursor": following(start)} if following(start) else {})


def by_graphql(request):
    start = at(request.json["variables"].get("at"))
    info = {"hasNextPage": start + 10 < 23, "endCursor": f"opaque-cursor-{start + 10}"}
    return {"data": {"shop": {"stock": {"edges": [{"node": one} for one in window(start)], "pageInfo": info}}}}


def by_graphql_text(request):
    start = int(request.json["query"].partition("skip:")[2].split()[0].strip(",)"))
    return {"data": {"cars": {"totalCount": 23, "items": window(start)}}}


def by_graphql_with_no_variables(request):
    start = 10 * sum(n for n in (1, 2) if f'"opaque-cursor-{n}0"' in request.json["query"])
    info = {"hasNextPage": start + 10 < 23, "endCursor": f"opaque-cursor-{start + 10}"}
    return {"data": {"cars": {"nodes": window(start), "pageInfo": info}}}


def by_jsonp(request):
    return Reply(f"{request.params['callback']}({json.dumps(by_page(request))});")


def by_link(request):
    start = at(request.params.get("c"))
    return {"results": window(start), "next": following(start) and f"/cars?c={following(start)}", "previous": None}


def by_link_header(request):
    start = at(request.params.get("page_info"))
    link = f'</cars?page_info={following(start)}>; rel="next"'
    return Reply({"cars": window(start)}, headers={"link": link} if following(start) else {})


def by_page_in_html(request):
    page = {"props": {"pageProps": {"cars": by_page(request), "numberOfResults": 23}}}
    html = f'<html><body><script id="__NEXT_DATA__" type="application/json">{json.dumps(page)}</script></body></html>'
    return Reply(html, headers={"content-type": "text/html"})


def by_range(request):
    return CARS[int(request.params["from"]) : int(request.params["to"])]


def by_inclusive_range(request):
    return {"cars": CARS[request.json["startRow"] - 1 : request.json["endRow"]]}


def by_parameter(name):
    """An offset, and no total."""
    return lambda request: {"cars": window(request.params.get(name, 0))}


def by_bracketed_page(request):
    page = int(request.params.get("pagination[page]", 1))
    return {"data": window(10 * page - 10), "meta": {"pagination": {"page": page, "pageCount": 3, "total": 23}}}


def by_link_without_the_filter(request):
    page = int(request.params.get("page", 1))
    found = window(10 * page - 10) if "make" in request.params else []
    return {"data": found, "next_page_url": f"/cars?page={page + 1}" if page < 3 else None}


def by_listed_link(request):
    start = at(request.params.get("c"))
    onward = [{"rel": "next", "href": f"/cars?c={following(start)}"}] if following(start) else []
    return {"features": window(start), "links": [{"rel": "self", "href": "/cars"}, *onward]}


def by_persisted_query(request):
    start = at(json.loads(request.params["variables"]).get("after"))
    info = {"hasNextPage": start + 10 < 23, "endCursor": f"opaque-cursor-{start + 10}"}
    return {"data": {"stock": {"nodes": window(start), "pageInfo": info}}}


def by_nested_cursor(request):
    start = at(request.params.get("after"))
    return {"results": window(start)} | ({"paging": {"next": {"after": following(start)}}} if following(start) else {})


def like_elasticsearch(request):
    hits = {"total": {"value": 23, "relation": "eq"}, "hits": window(request.json.get("from", 0))}
    return {"timed_out": False, "_shards": {"total": 5, "failed": 0}, "hits": hits}


def like_spring(request):
    page = int(request.params.get("page", 0))
    return {"content": window(10 * page), "pageable": {"offset": 10 * page}, "totalElements": 23, "number": page}


def like_arcgis(request):
    start = int(request.params.get("resultOffset", 0))
    return {"features": window(start)} | ({"exceededTransferLimit": True} if start < 20 else {})


def like_stripe(request):
    start = int(request.params.get("starting_after", "car_-1").removeprefix("car_")) + 1
    found = [{"id": f"car_{start + n}", **one} for n, one in enumerate(window(start))]
    return {"object": "list", "url": "/cars", "has_more": start + 10 < 23, "data": found}


def like_typesense(request):
    return {"results": [{"found": 23, "out_of": 500, "hits": window(10 * request.json["searches"][0]["page"] - 10)}]}


def algolia(*pages):
    return {
        "requests": [
            {"indexName": "cars", "params": "hitsPerPage=10" + "".join(pages)},
            {"indexName": "cars", "params": "hitsPerPage=1"},
        ]
    }


def graphql(**variables):
    return {"operationName": "Stock", "query": GRAPHQL, "variables": {"n": 10, **variables}}


# The route, and the query or the body of the first and the second request.
SITES = {
    "offset": (by_offset, "?from=0&size=10", "?from=10&size=10"),
    "with a clock": (by_offset, "?from=0&size=10&_=1772366400000", "?from=10&size=10&_=1772366400977"),
    "page with no total": (by_page, "?page=1", "?page=2"),
    "page from zero": (by_page_from_zero, {"paging": {"number": 0, "size": 10}}, {"paging": {"number": 1, "size": 10}}),
    "index from one": (by_index_from_one, "?startIndex=1&count=10", "?startIndex=11&count=10"),
    "form": (by_form, "draw=1&start=0&length=10", "draw=1&start=10&length=10"),
    "JSON in the query": (
        by_json_in_query,
        *(f"?query={quote(json.dumps({'offset': n, 'count': 10}))}" for n in (0, 10)),
    ),
    "query in JSON": (by_query_in_json, algolia(), algolia("&page=1")),
    "text in a list": (
        by_text_in_list,
        {"inventoryParameters": {"start": ["0"]}},
        {"inventoryParameters": {"start": ["10"]}},
    ),
    "cursor": (by_cursor, "", "?cursor=opaque-cursor-10"),
    "page token": (by_token, "", "?pageToken=opaque-cursor-10"),
    "first cursor": (by_solr_mark, "?cursorMark=*", "?cursorMark=opaque-mark-10"),
    "cursor in a header": (by_header_cursor, "", "?cursor=opaque-cursor-10"),
    "GraphQL": (by_graphql, graphql(), graphql(at="opaque-cursor-10")),
    "GraphQL text": (
        by_graphql_text,
        *({"query": f"{{ cars(skip: {n}, take: 10) {{ items {{ vin }} }} }}"} for n in (0, 10)),
    ),
    "GraphQL text with no cursor at first": (
        by_graphql_with_no_variables,
        *({"query": f"{{ cars(first: 10{at}) {{ nodes {{ vin }} }} }}"} for at in ("", ', after: "opaque-cursor-10"')),
    ),
    "JSONP": (by_jsonp, "?page=1&callback=jQuery_1", "?page=2&callback=jQuery_2"),
    "link": (by_link, "", "?c=opaque-cursor-10"),
    "link header": (by_link_header, "", "?page_info=opaque-cursor-10"),
    "web page": (by_page_in_html, "?page=1", "?page=2"),
    "range": (by_range, "?from=0&to=10", "?from=10&to=20"),
    "inclusive range": (by_inclusive_range, {"startRow": 1, "endRow": 10}, {"startRow": 11, "endRow": 20}),
    "offset and page": (by_parameter("skip"), "?page=1&skip=0&take=10", "?page=2&skip=10&take=10"),
    "grid with a counter": (by_form, "draw=1&start=0&length=10", "draw=2&start=10&length=10"),
    "link that drops the filter": (by_link_without_the_filter, "?make=acme", "?make=acme&page=2"),
}
SEEN_IN_ONE_PAGE = {
    "full page": (by_parameter("offset"), "?limit=10"),
    "OData": (by_parameter("$skip"), "?$top=10"),
    "first record": (by_parameter("firstRecord"), "?numRecords=10&firstRecord=0"),
    "names in brackets": (by_bracketed_page, "?pagination[pageSize]=10"),
    "list of links": (by_listed_link, ""),
    "persisted query": (by_persisted_query, "?operationName=Stock&variables=" + quote('{"first":10}')),
    "nested cursor": (by_nested_cursor, "?limit=10"),
    "Elasticsearch": (like_elasticsearch, {"size": 10}),
    "envelope in a pair": (lambda request: [{"page": 1, "total": 23}, by_page(request)], ""),
    "Spring Data": (like_spring, "?size=10"),
    "ArcGIS": (like_arcgis, "?f=json"),
    "Stripe": (like_stripe, "?limit=10"),
    "Typesense": (like_typesense, {"searches": [{"q": "*", "page": 1, "per_page": 10}]}),
}
SEEN_IN_TWO_PAGES = {
    "offset left out at first": (by_offset, "?size=10", "?size=10&from=10"),
    "page left out at first": (by_page, "", "?page=2"),
    "offset by any name": (by_strange_name, "?o=0", "?o=10"),
    "last id by any name": (by_last_id, "", f"?behind={CARS[9]['vin']}"),
    "last id": (by_last_id, "?limit=10", f"?limit=10&starting_after={CARS[9]['vin']}"),
}


def browse(origin, asked, path="/cars"):
    """The entry that a browser would record."""
    query, sent = (asked, None) if isinstance(asked, str) and asked[:1] in "?" else ("", asked)
    text = sent if isinstance(sent, str | None) else json.dumps(sent)
    answer = httpx.request("POST" if sent else "GET", origin.url + path + query, content=text)
    made = entry(
        API + path + query, answer.text, answer.status_code, method=answer.request.method, answered=answer.headers
    )
    made["request"] |= {"postData": {"text": text}} if sent else {}
    return made


@pytest.mark.parametrize(
    ("style", "pages"),
    [(style, 1) for style in SITES | SEEN_IN_ONE_PAGE] + [(style, 2) for style in SITES | SEEN_IN_TWO_PAGES],
)
def test_a_draft_fetches_all_of_a_paged_site_unedited(folder, style, pages):
    route, *asked = (SITES | SEEN_IN_ONE_PAGE | SEEN_IN_TWO_PAGES)[style]
    with Origin({"/cars": route}) as origin:
        drafted = draft(folder, [browse(origin, one) for one in asked[:pages]])
        [table] = drafted.fetched(origin).values()

    assert list(drafted.verdicts.values()) == ["complete"]
    assert sorted(table["vin"]) == [one["vin"] for one in CARS]
    assert len(drafted.source().requests) == 1
    assert "does not show the last page" in " ".join(drafted.code.replace("#", "").split())
    assert ("a second page" in drafted.summary["next"][0]) == (pages == 1)


def test_pages_that_differ_in_a_clock_are_imported_as_one_query(folder):
    with Origin({"/cars": by_offset}) as origin:
        drafted = draft(folder, [browse(origin, f"?from={n}&size=10&_=17723664000{n:02}") for n in (0, 10, 20)])

    assert drafted.imported()["cars"].height == 23
    assert drafted.verdicts == {"cars": "unknown"}
    assert "last page" not in drafted.code


def test_a_capture_that_starts_at_a_later_page_is_drafted_from_the_first(folder):
    with Origin({"/cars": by_offset}) as origin:
        drafted = draft(folder, [browse(origin, "?from=10&size=10")])
        assert drafted.fetched(origin)["cars"].height == 23


def test_searches_that_differ_in_a_number_are_not_taken_for_pages(folder):
    entries = [get(f"/cars?dealer={n}", {"cars": [car(10 * n + m) for m in range(3)]}) for n in (1, 2, 3)]
    entries += [get(f"/vans?radius={n}", {"vans": cars(n)}) for n in (10, 20)]
    drafted = draft(folder, entries)

    assert [one.paging for one in drafted.pipeline.sources] == [None, None]
    assert [one.params for one in drafted.source("cars").build_requests()] == [{"dealer": n} for n in "123"]


def test_a_full_answer_with_a_size_and_no_pages_is_never_complete(folder):
    with Origin({"/cars": lambda request: window(0, request.params["limit"])}) as origin:
        drafted = draft(folder, [browse(origin, "?limit=10")])
        drafted.fetched(origin)

    assert drafted.verdicts == {"cars": "short"}


def test_a_position_that_no_pager_can_write_is_said_and_is_never_complete(folder):
    def route(request):
        return window(json.loads(request.body.splitlines()[1])["from"])

    with Origin({"/cars": route}) as origin:
        drafted = draft(folder, [browse(origin, f'{{"index":"cars"}}\n{{"from":{n}}}\n') for n in (0, 10)])
        assert drafted.fetched(origin)["cars"].height == 20

    assert drafted.verdicts == {"cars": "short"}
    assert "needs a pager of your own" in drafted.code


@pytest.mark.parametrize(
    ("later", "captured"),
    [
        ("/cars/page/{}", ["/cars", "/cars/page/2"]),
        ("/cars/page/{}/", ["/cars/page/2/"]),
        ("/cars/page-{}.json", ["/cars/page-1.json"]),
        ("/cars/{}", ["/cars/1", "/cars/2"]),
    ],
)
def test_a_page_number_in_the_path_is_followed(folder, later, captured):
    routes = {later.format(n): window(10 * n - 10) for n in range(1, 7)}
    if captured[0] == "/cars":
        routes["/cars"] = routes.pop(later.format(1))
    with Origin(routes) as origin:
        drafted = draft(folder, [browse(origin, "", path) for path in captured])
        assert drafted.fetched(origin)["cars"].height == 23

    assert drafted.verdicts == {"cars": "complete"}
    assert drafted.imported()["cars"].height == 10 * len(captured)


@pytest.mark.parametrize("query", ["from=0&to=30000", "from=2020&to=2024", "price[from]=0&price[to]=10"])
def test_a_range_of_prices_or_years_is_no_paging(folder, query):
    assert draft(folder, [get(f"/cars?{query}", cars(7))]).source().paging is None


@pytest.mark.parametrize("style", ["link", "link header", "cursor"])
def test_a_chain_that_was_captured_from_its_middle_is_fetched_from_its_start(folder, style):
    route, _, second = SITES[style]
    with Origin({"/cars": route}) as origin:
        drafted = draft(folder, [browse(origin, second)])
        assert drafted.fetched(origin)["cars"].height == 23


@pytest.mark.parametrize("style", ["offset and page", "grid with a counter"])
def test_pages_that_differ_in_more_than_their_position_are_imported_as_one_query(folder, style):
    route, *asked = SITES[style]
    with Origin({"/cars": route}) as origin:
        drafted = draft(folder, [browse(origin, one) for one in asked])
    drafted.imported()

    assert drafted.store.scan("acme/us/raw/cars").collect()["query"].n_unique() == 1


def test_an_error_past_the_last_page_is_declared(folder):
    def route(request):
        return by_page(request) or Reply({"code": "invalid_page_number"}, 400)

    with Origin({"/cars": route}) as origin:
        drafted = draft(folder, [browse(origin, f"?page={n}") for n in (1, 2, 3, 4)])
        assert drafted.fetched(origin)["cars"].height == 23

    assert drafted.verdicts == {"cars": "complete"}


def test_a_count_of_the_page_is_not_taken_for_the_total(folder):
    entries = [get(f"/cars?offset={n}", {"count": len(window(n)), "cars": window(n)}) for n in (0, 10, 20)]

    assert draft(folder, entries).source().total is None


def test_a_position_in_the_body_is_found_there_beside_a_namesake_in_the_query(folder):
    with Origin({"/cars": lambda request: {"total": 23, "cars": window(request.json["start"])}}) as origin:
        drafted = draft(folder, [browse(origin, {"start": n}, "/cars?start=home") for n in (0, 10)])
        assert drafted.fetched(origin)["cars"].height == 23


def test_a_body_with_an_integer_above_64_bits_is_sent_as_it_came(folder):
    with Origin({"/cars": CARS}) as origin:
        drafted = draft(folder, [browse(origin, {"shop": 2**70})])

    assert json.loads(drafted.source().requests[0].body) == {"shop": 2**70}


@pytest.mark.parametrize(
    ("asked", "envelope", "first"),
    [
        ("", {"page": 1, "pageSize": 10}, lambda params: int(params["page"]) * 10 - 10),
        ("", {"meta": {"offset": 0, "limit": 10}}, lambda params: params["offset"]),
        ("?nbrOfStores=10", {}, lambda params: int(params["page"]) * 10 - 10),
    ],
)
def test_an_answer_that_fills_the_size_that_is_named_is_paged(folder, asked, envelope, first):
    drafted = draft(folder, [get(f"/cars{asked}", {**envelope, "cars": window(0)})])
    with Origin({"/cars": lambda request: {**envelope, "cars": window(first(request.params))}}) as origin:
        assert drafted.fetched(origin)["cars"].height == 23

    assert drafted.verdicts == {"cars": "complete"}


@pytest.mark.parametrize("is_counted", [False, True])
@pytest.mark.parametrize(("stock", "verdict"), [(9, "complete"), (23, "short")])
def test_a_thin_answer_that_names_its_size_is_short_once_it_fills_it(folder, stock, verdict, is_counted):
    def answer(count):
        return {"perPage": 10, "cars": cars(count)} | ({"count": count} if is_counted else {})

    drafted = draft(folder, [get("/cars", answer(7))])
    with Origin({"/cars": answer(min(stock, 10))}) as origin:
        drafted.fetched(origin)

    assert drafted.verdicts == {"cars": verdict}


@pytest.mark.parametrize(
    ("counts", "name", "verdict"),
    [
        ([100], None, "short"),
        ([250], "count", "short"),
        ([20, 7, 20], None, "short"),
        ([100], "total", "complete"),
        ([103], None, "complete"),
        ([20, 7], None, "complete"),
        ([7, 7], None, "complete"),
    ],
)
def test_answers_that_stop_at_a_round_number_with_no_total_are_not_taken_for_whole(folder, counts, name, verdict):
    def route(request):
        area = int(request.params["zip"]) - 69_000
        return {"cars": [car(1000 * area + n) for n in range(counts[area])]} | ({name: counts[area]} if name else {})

    with Origin({"/cars": route}) as origin:
        drafted = draft(folder, [browse(origin, f"?zip={69_000 + area}") for area in range(len(counts))])
        drafted.fetched(origin)

    assert drafted.verdicts == {"cars": verdict}


@pytest.mark.parametrize(
    ("asked", "is_said"), [(["?page=1"], True), (["?page=1", "?page=2"], True), (["", "?page=2"], False)]
)
def test_a_first_page_that_nothing_vouches_for_is_marked_as_a_guess(folder, asked, is_said):
    with Origin({"/cars": by_page}) as origin:
        drafted = draft(folder, [browse(origin, one) for one in asked])

    assert ("start=0" in drafted.code) == is_said
