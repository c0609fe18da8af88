"""An answer that says that there is more is never complete, and an ordinary ending always is."""

from itertools import count

import pytest

from columnar_ingest.http import Cursor, Header, NextLink, Offset, PageNumber, Paging, PastEnd
from columnar_ingest.testing import Reply, faults
from tests.http.fetch.helpers import OFFSET, PAGES, fetched

CURSOR = Cursor("offset", next="at")


class Onward(Paging):
    def next_request(self, page):
        return page.request.replace(params={"offset": page.document["at"]}) if page.document.get("at") else None


PAGERS = {"offset": OFFSET, "pages": PAGES, "cursor": CURSOR, "link": NextLink("to"), "own": Onward()}
every_pager = pytest.mark.parametrize("paging", PAGERS.values(), ids=PAGERS)
numbered = pytest.mark.parametrize("paging", [OFFSET, PAGES], ids=["offset", "pages"])

# What an origin with `n` records says on the page that ends before record `end`: around the records, and in headers.
SIGNS = {
    "flag": lambda end, n: ({"has_more": end < n}, {}),
    "nested flag": lambda end, n: ({"pageInfo": {"hasNextPage": end < n}}, {}),
    "flag as text": lambda end, n: ({"meta": {"moreResults": "Y" if end < n else "N"}}, {}),
    "flag for the last": lambda end, n: ({"last": end >= n}, {}),
    "flag only when set": lambda end, n: ({"exceededTransferLimit": True} if end < n else {}, {}),
    "flag in a header": lambda end, n: ({}, {"X-Has-More": str(end < n)}),
    "pages": lambda end, n: ({"meta": {"last_page": -(-n // 10)}}, {}),
    "pages in a header": lambda end, n: ({}, {"X-WP-TotalPages": str(-(-n // 10))}),
    "total": lambda end, n: ({"count": 10, "totalElements": n}, {}),
    "total as an object": lambda end, n: ({"total": {"value": n, "relation": "eq"}}, {}),
    "total in a header": lambda end, n: ({}, {"X-Total-Count": str(n)}),
    "total in a namespace": lambda end, n: ({"hydra:totalItems": n}, {}),
    "total of DataTables 1.9": lambda end, n: ({"iTotalRecords": 500, "iTotalDisplayRecords": n}, {}),
    "flag for the end": lambda end, n: ({"end_of_stream": end >= n}, {}),
    "records that remain": lambda end, n: ({"metadata": {"remainingItemCount": max(n - end, 0)}}, {}),
    "range": lambda end, n: ({}, {"Content-Range": f"items {end - 10}-{end - 1}/{n}"}),
    "JSON in a header": lambda end, n: ({}, {"X-Pagination": f'{{"TotalCount": {n}}}'}),
}
LINKS = {
    "link": lambda end, n: ({"@odata.nextLink": f"/cars?offset={end}"} if end < n else {}, {}),
    "link in a list": lambda end, n: ({"links": [{"rel": "next", "href": "/more"}] if end < n else []}, {}),
    "link of FHIR": lambda end, n: ({"link": [{"relation": "next", "url": "/more"}] if end < n else []}, {}),
    "link of Hydra": lambda end, n: ({"hydra:view": {"hydra:next": "/more"} if end < n else {}}, {}),
    "link in a header": lambda end, n: ({}, {"Link": '</more>; rel="next"'} if end < n else {}),
}
every_sign = pytest.mark.parametrize("sign", (SIGNS | LINKS).values(), ids=SIGNS | LINKS)


def start_of(request):
    return (int(request.params["page"]) - 1) * 10 if "page" in request.params else int(request.params.get("offset", 0))


def cars(served, sign=lambda end, n: ({}, {}), *, has=None, past_end=None):
    """Serves records by tens in any style, and gives `sign` of the number that it `has`."""

    def route(request):
        start = start_of(request)
        if past_end and start >= served:
            return past_end(route, request)
        body, headers = sign(start + 10, served if has is None else has)
        onward = {"at": start + 10, "to": f"/cars?offset={start + 10}"} if start + 10 < served else {}
        return Reply({"items": [{"id": n} for n in range(served)[start : start + 10]], **onward, **body}, 200, headers)

    return route


def refuses(route, request):
    return Reply({"error": "no such page"}, 400)


def walked(origin, route, **options):
    return fetched(origin.add("/cars", route), **({"total": None} | options))


@every_sign
@every_pager
@pytest.mark.parametrize("size", [0, 7, 10, 30, 35])
def test_an_honest_origin_is_complete(origin, paging, sign, size):
    run, ids = walked(origin, cars(size, sign), paging=paging)
    assert (run.verdict, ids, run.queries[0].passes) == ("complete", list(range(size)), 1)


@every_sign
@pytest.mark.parametrize("size", [0, 7, 10])
def test_a_lone_page_that_is_all_needs_no_paging(origin, sign, size):
    assert walked(origin, cars(size, sign))[0].verdict == "complete"


@every_sign
def test_a_lone_page_that_is_not_all_asks_for_paging(origin, sign):
    run, _ = walked(origin, cars(25, sign))
    assert (run.verdict, "paging=" in run.reasons[0]) == ("unknown", True)


@every_sign
def test_false_says_that_a_name_means_something_else(origin, sign):
    assert walked(origin, cars(25, sign), total=False, more=False, pages=False)[0].verdict == "complete"


@every_pager
@pytest.mark.parametrize("sign", SIGNS.values(), ids=SIGNS)
def test_pages_that_end_while_the_origin_says_more_are_not_complete(origin, paging, sign):
    run, ids = walked(origin, cars(20, sign, has=95), paging=paging)
    assert (run.verdict != "complete", set(ids), "=False" in run.reasons[0]) == (True, set(range(20)), True)


@pytest.mark.parametrize("paging", [CURSOR, NextLink("to"), Onward()], ids=["cursor", "link", "own"])
@pytest.mark.parametrize("sign", LINKS.values(), ids=LINKS)
def test_a_link_that_the_pager_does_not_follow_is_short_on_a_later_page_too(origin, paging, sign):
    run, _ = walked(origin, cars(20, sign, has=95), paging=paging)
    assert (run.verdict, run.reasons[0].startswith("page 2 points to a next page")) == ("short", True)


@every_pager
@pytest.mark.parametrize("flag", ["incomplete_results", "timed_out", "partial"])
def test_a_page_in_the_middle_that_says_it_is_not_whole_is_heeded(origin, paging, flag):
    run, _ = walked(origin, cars(25, lambda end, n: ({flag: end == 20}, {})), paging=paging)
    assert (run.verdict, f"at {flag!r} that it is not whole" in run.reasons[0]) == ("unknown", True)


@pytest.mark.parametrize(("failed", "verdict"), [(0, "complete"), (2, "unknown")])
def test_shards_that_failed_are_heeded(origin, failed, verdict):
    route = cars(7, lambda end, n: ({"_shards": {"total": 5, "failed": failed}, "n": n}, {}))
    assert walked(origin, route, paging=OFFSET, total="n")[0].verdict == verdict


@pytest.mark.parametrize("paging", [None, Cursor("offset", next="misspelt")])
@pytest.mark.parametrize(
    ("envelope", "verdicts"),
    [
        ({"offset": "itr4/rec9"}, ["complete", "unknown"]),
        ({"after": "t3_9"}, ["complete", "unknown"]),
        ({"metadata": {"continue": "abc"}}, ["complete", "unknown"]),
        ({"offset": 1}, ["complete", "complete"]),
        ({"cursor": "*", "next_cursor": None}, ["complete", "complete"]),
    ],
)
def test_what_may_be_a_cursor_counts_on_a_page_that_may_be_full(origin, paging, envelope, verdicts):
    runs = [walked(origin, cars(size, lambda end, n: (envelope, {})), paging=paging)[0] for size in (7, 10)]
    assert [run.verdict for run in runs] == verdicts


def test_a_fetcher_that_stops_early_is_not_complete(origin):
    def first_only(request, session):
        yield session.send(request)

    assert walked(origin, cars(25, SIGNS["flag"]), fetcher=first_only)[0].verdict == "unknown"


def test_a_sign_that_passes_costs_one_more_pass(origin):
    origin.inject(faults.answer({"items": [{"id": 10}], "totalElements": 25}), nth=2)
    run, ids = walked(origin, cars(25, SIGNS["total"]), paging=CURSOR)
    assert (run.verdict, run.queries[0].passes, set(ids)) == ("complete", 2, set(range(25)))


@pytest.mark.parametrize(
    "envelope",
    [
        {"facets": {"colour": {"count": 90, "total": 90}}},
        {"dealers": {"items": [{"id": 1}], "hasNextPage": True, "total": 90}},
        {"recordsTotal": 90, "recordsFiltered": 1},
        {"total": 12.5, "totalValue": 90, "next_update": "noon", "nextPage": 0},
        {"service": {"next": "2026-01-01", "done": False}},
        {"Count": 134},
        {"page": 1, "total_pages": 1, "next_page": 2},
        {"has_more": False, "next": "/cars?page=2"},
    ],
)
def test_what_only_looks_like_a_sign_is_none(origin, envelope):
    url = origin.add("/cars", {"items": [{"id": 1, "has_more": True, "total": 90}], **envelope})
    assert fetched(url, total=None)[0].verdict == "complete"


@pytest.mark.parametrize(("query", "verdict"), [("count=50", "complete"), ("limit=7", "unknown")])
def test_a_count_that_echoes_the_request_is_no_total(origin, query, verdict):
    url = origin.add("/cars", cars(7, lambda end, n: ({"count": 50}, {})))
    assert fetched(f"{url}?{query}", total=None)[0].verdict == verdict


@pytest.mark.parametrize("records", ["results[0].hits", "results[*].hits", "results[*].hits[*]"])
def test_signs_are_seen_beside_records_that_are_inside_a_list(origin, records):
    run, _ = walked(origin, {"results": [{"hits": [{"id": 1}], "nbPages": 3}]}, records=records)
    assert "3 pages at 'results[0].nbPages'" in run.reasons[0]


class TestDeclared:
    @staticmethod
    def odd(end, n):
        return {"weiter": end < n, "seiten": -(-n // 10)}, {"X-Weiter": str(int(end < n))}

    declared = pytest.mark.parametrize(
        "option", [{"more": "weiter"}, {"more": Header("X-Weiter")}, {"pages": "seiten"}]
    )

    @declared
    @every_pager
    @pytest.mark.parametrize("size", [7, 30, 35])
    def test_it_ends_the_paging_with_no_further_request(self, origin, paging, option, size):
        run, ids = walked(origin, cars(size, self.odd, past_end=refuses), paging=paging, **option)
        assert (run.verdict, ids, len(origin.requests)) == ("complete", list(range(size)), -(-size // 10))

    @declared
    @pytest.mark.parametrize("paging", [*PAGERS.values(), None], ids=[*PAGERS, "none"])
    def test_what_it_promises_must_come(self, origin, paging, option):
        assert walked(origin, cars(20, self.odd, has=95), paging=paging, **option)[0].verdict == "short"

    @every_pager
    @pytest.mark.parametrize("option", ["more", "pages"])
    def test_a_path_that_no_page_has_is_named(self, origin, paging, option):
        run, _ = walked(origin, cars(25), paging=paging, **{option: "nowhere"})
        assert (run.verdict, f"mend {option}=" in run.reasons[0]) == ("unknown", True)

    @every_pager
    @pytest.mark.parametrize("more", ["isLast", "hasPreviousPage"])
    def test_a_flag_that_means_something_else_does_not_end_it_in_silence(self, origin, paging, more):
        route = cars(25, lambda end, n: ({"isLast": end >= n, "hasPreviousPage": end > 10}, {}))
        run, ids = walked(origin, route, paging=paging, more=more)
        assert run.verdict != "complete" or set(ids) == set(range(25))

    @numbered
    @pytest.mark.parametrize("size", [7, 30])
    def test_a_flag_that_is_null_says_no(self, origin, paging, size):
        route = cars(size, lambda end, n: ({"weiter": "/more" if end < n else None}, {}), past_end=refuses)
        run, ids = walked(origin, route, paging=paging, more="weiter")
        assert (run.verdict, ids) == ("complete", list(range(size)))

    def test_an_answer_of_no_pages_may_leave_its_records_out(self, origin):
        assert walked(origin, {"seiten": 0}, paging=PAGES, pages="seiten")[0].verdict == "complete"


class TestTotals:
    @every_pager
    @pytest.mark.parametrize("total", [lambda end, n: min(10, n - end + 10), lambda end, n: min(end, n)])
    def test_one_that_counts_only_what_was_served_is_outrun(self, origin, paging, total):
        route = cars(35, lambda end, n: ({"total": max(total(end, n), 0)}, {}))
        run, ids = walked(origin, route, paging=paging, total="total")
        assert (run.verdict, ids) == ("complete", list(range(35)))

    def test_one_that_is_the_size_of_a_page_smaller_than_asked_for_is_outrun(self, origin):
        paging = Offset("offset", size_param="limit", size=100)
        assert len(walked(origin, cars(35, lambda end, n: ({"n": 10}, {})), paging=paging, total="n")[1]) == 35

    @pytest.mark.parametrize("beside", [{"next_cursor": "abc"}, {"total": 25}, {"has_more": True}])
    def test_one_that_may_be_the_size_of_a_lone_page_silences_no_other_sign(self, origin, beside):
        assert walked(origin, cars(25, lambda end, n: ({"n": 10, **beside}, {})), total="n")[0].verdict == "unknown"

    bounds = pytest.mark.parametrize(
        ("stated", "total"),
        [
            ({"total": {"value": 100, "relation": "gte"}}, "total.value"),
            ({"productsCount": {"count": 100, "precision": "AT_LEAST"}}, "productsCount.count"),
            ({"numFound": 100, "numFoundExact": False}, "numFound"),
            ({"treffer": "100+"}, "treffer"),
        ],
    )

    @bounds
    @every_pager
    def test_a_lower_bound_is_outrun(self, origin, paging, stated, total):
        run, ids = walked(origin, cars(125, lambda end, n: (stated, {})), paging=paging, total=total)
        assert (run.verdict, ids) == ("complete", list(range(125)))

    @bounds
    @every_pager
    @pytest.mark.parametrize("past_end", [None, refuses])
    def test_a_lower_bound_that_is_only_just_met_is_a_cap(self, origin, paging, stated, total, past_end):
        run, _ = walked(origin, cars(100, lambda end, n: (stated, {}), past_end=past_end), paging=paging, total=total)
        assert (run.verdict, "cap=" in run.reasons[0]) == ("short", True)

    def test_one_that_stops_at_a_thousand_with_no_sign_is_outrun(self, origin):
        assert len(walked(origin, cars(1015, lambda end, n: ({"n": 1000}, {})), paging=OFFSET, total="n")[1]) == 1015

    @numbered
    @pytest.mark.parametrize("past_end", [refuses, lambda route, request: {"items": [{"id": 9}], "n": 10}])
    def test_a_look_past_a_true_one_costs_nothing(self, origin, paging, past_end):
        run, ids = walked(origin, cars(10, lambda end, n: ({"n": n}, {}), past_end=past_end), paging=paging, total="n")
        assert (run.verdict, ids, run.errors) == ("complete", list(range(10)), [])


class TestStart:
    @staticmethod
    def from_zero(**envelope):
        return lambda request: {
            "items": [{"id": n} for n in range(25)][int(request.params["page"]) * 10 :][:10],
            **envelope,
        }

    @pytest.mark.parametrize(
        ("envelope", "total"),
        [({"n": 25}, "n"), ({"total": 25}, None), ({"nbPages": 3}, None), ({"hasPrev": True}, None)],
    )
    def test_pages_that_count_from_zero_point_to_start(self, origin, envelope, total):
        run, _ = walked(origin, self.from_zero(**envelope), paging=PAGES, total=total)
        assert (run.verdict != "complete", "start=0" in run.reasons[0], "cap" in run.reasons[0]) == (True, True, False)

    @pytest.mark.parametrize("size", [7, 25])
    def test_so_does_a_page_1_that_says_it_is_not_the_first(self, origin, size):
        def route(request):
            items = [{"id": n} for n in range(size)][int(request.params["page"]) * 10 :][:10]
            return {"items": items, "first": False, "numberOfElements": len(items)}

        assert "start=0" in walked(origin, route, paging=PageNumber("page"))[0].reasons[0]

    @pytest.mark.parametrize("envelope", [{"prev_page": 1}, {"prev": "/cars?page=0", "total": 25}])
    def test_a_careless_pointer_back_is_none(self, origin, envelope):
        assert walked(origin, cars(25, lambda end, n: (envelope, {})), paging=PAGES)[0].verdict == "complete"

    def test_pages_that_count_from_one_point_to_start(self, origin):
        def route(request):
            return {"items": [{"id": max(int(request.params["page"]), 1)}]}

        assert "start=1" in walked(origin, route, paging=PageNumber("page", start=0))[0].reasons[0]


class TestEndings:
    @staticmethod
    def never_null(size, advance):
        def route(request):
            items = [{"id": n} for n in range(size)][(start := start_of(request)) :][:10]
            return {"items": items, "at": str(start + advance(items)), "to": f"?offset={start + advance(items)}"}

        return route

    @pytest.mark.parametrize("paging", [CURSOR, NextLink("to"), Onward()], ids=["cursor", "link", "own"])
    @pytest.mark.parametrize("size", [0, 7, 20, 25])
    def test_an_empty_page_that_gives_its_cursor_back_is_the_end(self, origin, paging, size):
        run, ids = walked(origin, self.never_null(size, len), paging=paging)
        assert (run.verdict, ids) == ("complete", list(range(size)))
        assert len(origin.requests) <= size // 10 + 4

    def test_empty_pages_whose_cursor_goes_on_for_ever_are_the_end(self, origin):
        run, ids = walked(origin, self.never_null(25, lambda items: 10), paging=CURSOR)
        assert (run.verdict, ids) == ("complete", list(range(25)))

    def test_but_not_from_an_origin_that_filters_its_pages(self, origin):
        def route(request):
            return {"items": [{"id": 1}] if start_of(request) == 5 else [], "at": start_of(request) + 1}

        assert "declare more= or total=" in walked(origin, route, paging=CURSOR)[0].reasons[0]

    def test_a_passing_empty_page_that_gives_its_cursor_back_is_not(self, origin):
        origin.inject(faults.answer({"items": [], "at": "10"}), nth=2)
        assert walked(origin, self.never_null(25, len), paging=CURSOR)[1] == list(range(25))

    @staticmethod
    def scroll(size):
        positions, tokens = {}, count(1)

        def route(request):
            token = request.params.get("offset") or str(next(tokens))
            start = positions[token] = positions.get(token, -10) + 10
            return {"items": [{"id": n} for n in range(size)][start : start + 10], "at": token}

        return route

    @pytest.mark.parametrize("size", [0, 7, 20, 45])
    def test_a_scroll_keeps_its_token(self, origin, size):
        run, ids = walked(origin, self.scroll(size), paging=CURSOR)
        assert (run.verdict, ids) == ("complete", list(range(size)))

    @pytest.mark.parametrize("nth", [2, 3, 4])
    def test_a_scroll_whose_answer_was_cut_starts_again(self, origin, nth):
        origin.inject(faults.cut_json(), nth=nth)
        run, ids = walked(origin, self.scroll(35), paging=CURSOR)
        assert (run.verdict, run.queries[0].passes, set(ids)) == ("complete", 2, set(range(35)))

    @pytest.mark.parametrize("size", [7, 25, 30])
    @pytest.mark.parametrize(("sign", "total"), [("flag", None), ("pages", None), ("total", "totalElements")])
    def test_a_last_page_may_link_to_itself(self, origin, size, sign, total):
        def linking(end, n):
            return SIGNS[sign](end, n)[0] | {"to": f"/cars?offset={end if end < n else end - 10}"}, {}

        run, ids = walked(origin, cars(size, linking), paging=NextLink("to"), total=total)
        assert (run.verdict, set(ids)) == ("complete", set(range(size)))
        assert len(ids) == size or (size, sign) == (7, "total")

    @numbered
    @pytest.mark.parametrize("sign", ["flag", "pages"])
    @pytest.mark.parametrize("past_end", [refuses, lambda route, request: {"items": [{"id": 0}]}])
    def test_after_a_page_that_says_it_is_the_last_any_answer_will_do(self, origin, paging, sign, past_end):
        run, ids = walked(origin, cars(30, SIGNS[sign], past_end=past_end), paging=paging)
        assert (run.verdict, ids) == ("complete", list(range(30)))

    def test_an_empty_page_that_restates_the_total_is_the_end(self, origin):
        route = cars(7, lambda end, n: ({"total": n, "to": f"/cars?offset={end}"}, {}))
        assert (walked(origin, route, paging=NextLink("to"))[0].verdict, len(origin.requests)) == ("complete", 2)

    @numbered
    @pytest.mark.parametrize("size", [0, 7, 20, 25])
    @pytest.mark.parametrize("total", [None, "n"])
    def test_a_link_or_a_flag_that_every_full_page_has_is_followed_to_its_end(self, origin, paging, size, total):
        route = cars(size, lambda end, n: ({"n": n, "next": f"/cars?offset={end}", "has_more": end <= n}, {}))
        run, ids = walked(origin, route, paging=paging, total=total, empty=PastEnd(400))
        assert (run.verdict, ids) == ("complete", list(range(size)))


class TestOneRecord:
    @every_pager
    @pytest.mark.parametrize("size", [1, 21])
    @pytest.mark.parametrize("record_id", ["id", None])
    @pytest.mark.parametrize("records", ["items", "items[*]", "items[*].car"])
    def test_it_may_stand_in_place_of_its_list(self, origin, paging, size, record_id, records):
        def route(request):
            body = cars(size)(request).body
            items = [car | {"car": car} for car in body["items"]]
            return body | {"items": items[0] if len(items) == 1 else items}

        run, ids = walked(origin, route, paging=paging, record_id=record_id, records=records)
        assert (run.verdict, ids) == ("complete", list(range(size)))

    @pytest.mark.parametrize("found", [{"message": "busy"}, {"V1": {"id": 1}, "V2": {"id": 2}}])
    @pytest.mark.parametrize("record_id", ["id", None])
    def test_a_wildcard_takes_no_other_object_for_one(self, origin, found, record_id):
        assert walked(origin, {"items": found}, records="items[*]", record_id=record_id)[0].verdict == "short"

    def test_one_at_an_inner_wildcard_is_not_passed_over(self, origin):
        body = {"dealers": [{"cars": [{"id": 0}, {"id": 1}]}, {"cars": {"id": 2}}]}
        assert "records='dealers[*].cars'" in walked(origin, body, records="dealers[*].cars[*]")[0].reasons[0]
        assert walked(origin, body, records="dealers[*].cars")[1] == [0, 1, 2]

    @pytest.mark.parametrize(
        "found", [{"code": 7, "message": "busy"}, {"page": 1, "cars": [{"id": 1}] * 10}, {"cars": []}]
    )
    def test_an_error_or_an_envelope_is_none(self, origin, found):
        run, ids = walked(origin, {"items": found}, paging=OFFSET, record_id=None, max_pages=3)
        assert (run.verdict, ids) == ("short", [])

    @pytest.mark.parametrize(
        ("found", "stated", "verdict"),
        [({"exact": [], "near": [{"id": 1}]}, 0, "complete"), ({"exact": [], "near": []}, None, "short")],
    )
    def test_nor_is_an_object_that_means_no_match(self, origin, found, stated, verdict):
        run, ids = walked(origin, {"items": found, "total": stated}, total="total")
        assert (run.verdict, ids) == (verdict, [])


def test_a_hook_that_refuses_is_asked_once(origin):
    asked = []
    run, _ = walked(origin, cars(3), validate=lambda response: asked.append(response) or False)
    assert (run.verdict, len(asked)) == ("short", 1)


def test_one_full_page_with_a_cursor_is_the_end_if_the_declared_count_of_pages_is_one(origin):
    body = {"items": [{"id": number} for number in range(10)], "cursor": "c10", "pages": 1}
    run, ids = walked(origin, body, paging=Cursor("after", next="cursor"), pages="pages")
    assert (run.verdict, len(ids)) == ("complete", 10)
