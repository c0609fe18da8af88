"""What paging does when the origin misbehaves."""

import threading

import pytest

from columnar_ingest.http import CurlSessionFactory, Cursor, Header, NextLink, Offset, PageNumber, PastEnd, Request
from columnar_ingest.testing import Catalogue, Reply, faults
from tests.http.fetch.helpers import COUNTED, CURSOR, OFFSET, PAGES, STYLES, at, by_group, edited, fetched, thinned

every_style = pytest.mark.parametrize("paging", STYLES.values(), ids=STYLES)
numbered = pytest.mark.parametrize("paging", [OFFSET, PAGES], ids=["offset", "pages"])
with_and_without_total = pytest.mark.parametrize("total", ["total", None])


@pytest.fixture(autouse=True, params=[None, CurlSessionFactory()], ids=["httpx", "curl"])
def transport(request, monkeypatch):
    monkeypatch.setitem(COUNTED, "session", request.param)


def sell_first(items):
    items.pop(0)


@every_style
@with_and_without_total
@pytest.mark.parametrize("count", [0, 7, 10, 40, 45])
def test_every_record_comes_once(origin, paging, total, count):
    run, ids = fetched(origin.add("/cars", Catalogue(count, page_size=10)), paging=paging, total=total)
    assert (run.verdict, ids) == ("complete", list(range(count)))
    if total:
        # A total that one full page meets may be only that page's size.
        assert len(origin.requests) == max(-(-count // 10), 1) + (count == 10 and paging in (OFFSET, PAGES))


@numbered
@with_and_without_total
def test_pages_smaller_than_asked_for_lose_nothing(origin, paging, total):
    run, ids = fetched(origin.add("/cars", Catalogue(45, page_cap=4)), paging=paging, total=total)
    assert (run.verdict, ids, len(origin.requests)) == ("complete", list(range(45)), 12 if total else 13)


@numbered
def test_pages_go_side_by_side_once_the_total_is_known(origin, paging):
    together, catalogue = threading.Barrier(4, timeout=30), Catalogue(60)

    def cars(request):
        if not (at(0)(request) or at(10)(request)):
            together.wait()
        return catalogue(request)

    run, ids = fetched(origin.add("/cars", cars), paging=paging, concurrency=4)
    assert (run.verdict, ids) == ("complete", list(range(60)))


@every_style
@with_and_without_total
@pytest.mark.parametrize("keep", [0, 3])
def test_an_empty_or_thin_page_in_the_middle_is_asked_for_again(origin, paging, total, keep):
    fault = origin.inject(thinned(keep), when=at(30))
    run, ids = fetched(origin.add("/cars", Catalogue(100, page_size=10)), paging=paging, total=total)
    assert (fault.hits, run.verdict, set(ids), run.queries[0].passes) == (1, "complete", set(range(100)), 1)


@numbered
@with_and_without_total
def test_an_empty_first_page_is_not_taken_for_the_end(origin, paging, total):
    origin.inject(thinned(0))
    run, ids = fetched(origin.add("/cars", Catalogue(35)), paging=paging, total=total)
    assert (run.verdict, set(ids)) == ("complete", set(range(35)))


@pytest.mark.parametrize(
    ("paging", "total"), [(OFFSET, "total"), (OFFSET, None), (PAGES, "total"), (PAGES, None), (CURSOR, "total")]
)
def test_a_page_that_stays_empty_is_short_and_the_later_pages_still_come(origin, paging, total):
    origin.inject(thinned(0), when=at(30), times=None)
    run, ids = fetched(origin.add("/cars", Catalogue(100)), paging=paging, total=total)
    assert (run.verdict, set(ids)) == ("short", set(range(100)) - set(range(30, 40)))


def test_a_thin_page_without_a_total_or_a_cursor_is_short(origin):
    origin.inject(thinned(3), when=at(30), times=None)
    run, _ = fetched(origin.add("/cars", Catalogue(100)), paging=PAGES, total=None)
    assert run.reasons == ["records are missing at page 4"]


@numbered
@with_and_without_total
@pytest.mark.parametrize("start", [0, 10, 30, 50])
def test_a_lost_page_does_not_lose_the_later_ones(origin, paging, total, start):
    origin.inject(faults.status(500), when=at(start), times=None)
    run, ids = fetched(origin.add("/cars", Catalogue(60)), paging=paging, total=total)
    assert (run.verdict, set(ids)) == ("short", set(range(60)) - set(range(start, start + 10)))
    assert [error.status for error in run.errors] == [500]
    assert "HTTP 500" in run.reasons[0]
    assert "cap" not in " ".join(run.reasons)


def test_a_lost_page_ends_a_cursor_and_keeps_what_came(origin):
    origin.inject(faults.status(500), when=at(20), times=None)
    run, ids = fetched(origin.add("/cars", Catalogue(60)), paging=CURSOR, total=None)
    assert (run.verdict, ids) == ("short", list(range(20)))


@every_style
@with_and_without_total
def test_an_origin_that_ignores_the_position_is_left_at_once(origin, paging, total):
    run, _ = fetched(origin.add("/cars", Catalogue(1000, ignore_position=True)), paging=paging, total=total)
    assert (run.verdict, len(origin.requests)) == ("short", 2)
    assert "repeats" in run.reasons[0]


@pytest.mark.parametrize("style", ["cursor", "next", "link"])
def test_a_repeated_cursor_is_left_once_it_proves_to_be_no_scroll(origin, style):
    url = origin.add("/cars", Catalogue(100, page_size=10, repeat_cursor_at=20))
    run, ids = fetched(url, paging=STYLES[style], total=None)
    assert (run.verdict, ids, len(origin.requests)) == ("short", list(range(30)), 4)
    assert "loop" in run.reasons[0]


@numbered
@with_and_without_total
def test_a_reordering_between_pages_costs_one_more_pass(origin, paging, total):
    url = origin.add("/cars", Catalogue(45, changes={2: lambda items: items.insert(0, items.pop())}))
    run, ids = fetched(url, paging=paging, total=total)
    assert (run.verdict, run.queries[0].passes, set(ids)) == ("complete", 2, set(range(45)))


@pytest.mark.parametrize("record_id", ["id", None])
def test_two_passes_that_each_miss_a_record_do_not_add_up(origin, record_id):
    rotate = dict.fromkeys((2, 7), lambda items: items.insert(0, items.pop()))
    run, ids = fetched(origin.add("/cars", Catalogue(45, changes=rotate)), paging=OFFSET, record_id=record_id)
    assert set(ids) == set(range(45))
    assert run.reasons == ["the origin states 45 records, but 44 distinct ones came"]


def test_the_highest_total_of_a_pass_counts(origin):
    run, ids = fetched(origin.add("/cars", Catalogue(45, changes={2: sell_first})), paging=OFFSET)
    (query,) = run.queries
    assert (query.verdict, query.passes, query.stated, 10 in ids) == ("complete", 2, 44, True)


def test_a_total_that_grows_is_followed(origin):
    more = {3: lambda items: items.extend({"id": n} for n in range(45, 75))}
    run, ids = fetched(origin.add("/cars", Catalogue(45, changes=more)), paging=OFFSET, concurrency=1)
    assert (run.verdict, run.queries[0].passes, set(ids)) == ("complete", 1, set(range(75)))


@pytest.mark.parametrize(("tolerance", "verdict"), [(0, "short"), (1, "complete"), (0.05, "complete"), (0.01, "short")])
def test_a_tolerance_excuses_a_busy_origin_and_is_recorded(origin, tolerance, verdict):
    catalogue = Catalogue(45)
    origin.inject(lambda request, reply: sell_first(catalogue.items) or reply, when=at(0), times=None)
    run, _ = fetched(origin.add("/cars", catalogue), paging=OFFSET, tolerance=tolerance)
    assert (run.verdict, run.queries[0].tolerated) == (verdict, verdict == "complete")
    assert any("tolerance" in note for note in run.notes) == (verdict == "complete")


def test_a_tolerance_never_excuses_a_failed_page(origin):
    origin.inject(faults.status(500), when=at(40), times=None)
    assert fetched(origin.add("/cars", Catalogue(41)), paging=OFFSET, tolerance=5)[0].verdict == "short"


def test_a_total_that_counts_less_than_is_served_does_not_end_paging(origin):
    origin.inject(edited(total=15), times=None)
    run, ids = fetched(origin.add("/cars", Catalogue(45)), paging=OFFSET)
    assert (run.verdict, ids) == ("complete", list(range(45)))


def test_an_absurd_total_does_not_make_paging_endless(origin):
    origin.inject(edited(total=10**12), times=None)
    run, _ = fetched(origin.add("/cars", Catalogue(25)), paging=OFFSET, max_pages=40)
    assert run.verdict == "short"
    assert len(origin.requests) <= 100


def test_paging_stops_at_max_pages_and_names_it(origin):
    run, ids = fetched(origin.add("/cars", Catalogue(100)), paging=CURSOR, total=None, max_pages=3)
    assert (len(ids), run.reasons) == (30, ["paging stopped at the limit of 3 pages; raise max_pages="])


class TestCaps:
    @pytest.mark.parametrize("paging", [OFFSET, PAGES, CURSOR], ids=["offset", "pages", "cursor"])
    @pytest.mark.parametrize(("cap", "total"), [(100, "total"), (None, "total"), (100, None)])
    def test_a_capped_query_is_split(self, origin, paging, cap, total):
        url = origin.add("/cars", Catalogue(140, result_cap=100))
        run, ids = fetched(url, paging=paging, cap=cap, total=total, split=by_group)
        assert (run.verdict, set(ids), run.queries[0].distinct) == ("complete", set(range(140)), 140)
        if cap and total:
            assert sum("group" not in request.params for request in origin.requests) == 1

    @pytest.mark.parametrize("cap", [100, None])
    def test_without_a_split_it_is_short_and_names_the_cap(self, origin, cap):
        run, ids = fetched(origin.add("/cars", Catalogue(140, result_cap=100)), paging=OFFSET, cap=cap)
        assert (run.verdict, set(ids)) == ("short", set(range(100)))
        assert all(word in run.reasons[0] for word in ("cap", "100", "140"))

    def test_a_total_that_equals_the_cap_is_not_believed(self, origin):
        assert fetched(origin.add("/cars", Catalogue(20)), cap=20)[0].verdict == "short"

    def test_parts_are_split_again(self, origin):
        def narrower(request):
            name = next((name for name in ("model", "year") if name not in request.params), None)
            return [request.replace(params={name: n}) for n in range(2)] if name else []

        cars = [{"id": n, "model": n % 2, "year": n // 2 % 2} for n in range(100)]
        run, ids = fetched(origin.add("/cars", Catalogue(cars, result_cap=30)), paging=OFFSET, cap=30, split=narrower)
        assert (run.verdict, set(ids)) == ("complete", set(range(100)))

    def test_a_split_that_forgets_a_group_is_short_even_if_it_repeats_another(self, origin):
        def forgetful(request):
            return [*by_group(request)[:9], request.replace(params={"group": 0, "again": 1})]

        run, _ = fetched(origin.add("/cars", Catalogue(140)), paging=OFFSET, cap=100, split=forgetful)
        assert run.reasons == ["the origin states 140 records, but the parts of the split hold 126"]

    @pytest.mark.parametrize("split", [lambda request: [request], lambda request: 1 / 0])
    def test_a_useless_split_costs_none_of_the_pages_below_the_cap(self, origin, split):
        run, ids = fetched(origin.add("/cars", Catalogue(140)), paging=OFFSET, cap=100, split=split)
        assert (run.verdict, ids) == ("short", list(range(100)))


class TestEnds:
    @pytest.fixture
    def url(self, origin):
        catalogue = Catalogue(30)
        return origin.add(
            "/cars", lambda request: reply if (reply := catalogue(request)).body["items"] else Reply({}, 400)
        )

    def test_a_declared_400_is_the_end(self, url):
        run, ids = fetched(url, paging=OFFSET, total=None, empty=PastEnd(400))
        assert (run.verdict, len(ids), run.errors) == ("complete", 30, [])

    def test_an_undeclared_400_is_never_the_end(self, url):
        assert fetched(url, paging=PAGES, total=None)[0].verdict == "short"

    def test_a_400_for_the_first_page_is_a_failure(self, origin):
        assert fetched(origin.add("/cars", Reply({}, 400)), paging=OFFSET, empty=PastEnd(400))[0].verdict == "short"

    def test_a_400_before_the_total_is_reached_is_short(self, origin, url):
        origin.inject(faults.status(400), when=at(20), times=None)
        assert fetched(url, paging=OFFSET, empty=PastEnd(400))[0].verdict == "short"

    def test_a_flag_ends_a_cursor_that_is_always_there(self, origin):
        def cars(request):
            page = int(request.params.get("after", 0))
            return {"items": [{"id": page}], "info": {"end": page + 1, "hasNextPage": page < 2}}

        paging = Cursor("after", next="info.end", more="info.hasNextPage")
        run, ids = fetched(origin.add("/cars", cars), paging=paging, total=None)
        assert (run.verdict, ids) == ("complete", [0, 1, 2])

    @pytest.mark.parametrize("paging", [Cursor("after", next="end", more="more"), NextLink("link")])
    def test_more_with_no_way_to_it_is_short(self, origin, paging):
        url = origin.add("/cars", {"items": [{"id": 1}], "more": True, "link": "javascript:more()"})
        assert "more follows" in fetched(url, paging=paging, total=None)[0].reasons[0]


def test_a_next_link_keeps_its_own_query_and_drops_ours(origin):
    origin.add("/v1/cars", {"items": [{"id": 1}], "next": "more?page_info=a%2Fb&limit=5"})
    origin.add("/v1/more", {"items": [{"id": 2}]})
    run, ids = fetched(f"{origin.url}/v1/cars?status=active", paging=NextLink("next"), total=None)
    assert (run.verdict, ids, origin.requests[1].query) == ("complete", [1, 2], "page_info=a%2Fb&limit=5")


def test_a_total_can_be_in_a_header_and_the_records_at_the_root(origin):
    def products(request):
        start = (int(request.params["page"]) - 1) * 10
        return Reply([{"id": n} for n in range(start, min(start + 10, 25))], headers={"X-WP-Total": "25"})

    paging = PageNumber("page", size_param="per_page", size=10)
    run, ids = fetched(origin.add("/products", products), paging=paging, records="$", total=Header("X-WP-Total"))
    assert (run.queries[0].stated, ids, len(origin.requests)) == (25, list(range(25)), 3)


@pytest.mark.parametrize(
    "body", [{"offset": 0}, {"query": "query ($offset: Int, $limit: Int) { cars(from: $offset, n: $limit) { id } }"}]
)
def test_the_position_can_be_in_the_body(origin, body):
    request = Request(origin.add("/cars", Catalogue(35)), json=body)
    run, ids = fetched(request, paging=Offset("offset", size_param="limit", size=10))
    assert (run.verdict, ids, {request.query for request in origin.requests}) == ("complete", list(range(35)), {""})
