"""A pager that gives only its first request and its next is walked, judged, rebuilt and imported like any other."""

import pytest

from columnar_ingest import Source
from columnar_ingest.http import Cursor, Offset, Paging, Request
from columnar_ingest.http.evidence import PageEvidence, Pass
from columnar_ingest.http.judge import Evidence, Judgement, judge
from columnar_ingest.testing import Catalogue, Reply, faults
from columnar_ingest.verdict import Verdict
from tests.http.fetch.helpers import STYLES, fetched
from tests.raw.helpers import KEY, Day, cars, entry, write_har


class SinceId(Paging):
    def first(self, request):
        return request.replace(params={"since": -1})

    def next_request(self, page):
        return page.request.replace(params={"since": page.records[-1]["id"]}) if page.records else None


class ByHeader(Paging):
    def next_request(self, page):
        since = page.response.headers.get("x-since")
        return page.request.replace(params={"since": since}) if since else None


def since(request):
    ids = list(range(int(request.params.get("since", -1)) + 1, 7))
    headers = {"X-Since": str(ids[2])} if len(ids) > 3 else {}
    return Reply({"items": [{"id": id} for id in ids[:3]], "total": 7}, headers=headers)


def second(request):
    return request.params.get("since") == "2"


@pytest.fixture(params=[SinceId(), ByHeader()], ids=["by the last id", "by a header"])
def paging(request):
    return request.param


@pytest.mark.parametrize("total", ["total", None])
def test_it_fetches_every_page(origin, paging, total):
    run, ids = fetched(origin.add("/cars", since), paging=paging, total=total)
    assert (run.verdict, ids) == ("complete", list(range(7)))


@pytest.mark.parametrize(
    ("fault", "options", "reason"),
    [
        (faults.status(500), {}, "page 2 failed"),
        (faults.delay(0), {"max_pages": 2}, "the limit of 2 pages"),
        (
            faults.answer({"items": [{"id": 0}, {"id": 1}, {"id": 2}]}, headers={"X-Since": "2"}),
            {},
            "paging goes in a loop",
        ),
    ],
)
def test_it_is_short_without_having_to_say_so(origin, paging, fault, options, reason):
    origin.inject(fault, when=second, times=None)
    run, _ = fetched(origin.add("/cars", since), paging=paging, total=None, **options)
    assert run.verdict == "short"
    assert reason in run.reasons[0]


@pytest.mark.parametrize(("gives", "reason"), [(lambda: 1 / 0, "raised ZeroDivisionError"), (str, "gave a str")])
def test_its_mistake_is_named(origin, gives, reason):
    class Wrong(Paging):
        def next_request(self, page):
            return gives()

    run, _ = fetched(origin.add("/cars", since), paging=Wrong())
    assert (run.verdict, f"Wrong.next_request {reason}" in run.reasons[0]) == ("short", True)


@pytest.mark.parametrize(("max_pages", "verdict"), [(9, "complete"), (2, "short")])
def test_stored_pages_are_judged_as_live_ones(origin, tmp_path, paging, max_pages, verdict):
    url, day = origin.add("/cars", since), Day(tmp_path)
    assert day.land(cars(url, paging=paging, total=None, max_pages=max_pages)).verdict == verdict
    assert day.rebuild(cars(url, paging=paging, total=None, cap=99)).verdict == verdict


def test_a_rebuild_gives_it_the_requests_context(origin, tmp_path):
    class ByContext(SinceId):
        def next_request(self, page):
            return super().next_request(page) if page.request.context["deep"] else None

    requests, day = [Request(origin.add("/cars", since), context={"deep": True})], Day(tmp_path)
    assert day.land(Source("cars", requests, paging=ByContext(), records="items")).verdict == "complete"
    assert day.rebuild(Source("cars", requests, paging=ByContext(), records="items", cap=99)).verdict == "complete"


def test_a_capture_is_filed_under_the_declared_query(tmp_path):
    url, day = "https://cars.example/cars", Day(tmp_path / "store")
    pages = [entry(f"{url}?since=-1", {"items": [{"id": 0}]}), entry(f"{url}?since=0", {"items": []})]
    source = Source("cars", [Request(url, context={"zip": "10001"})], paging=SinceId(), records="items")
    day.take(source, write_har(tmp_path, pages))
    assert day.rows["context"].to_list() == ['{"zip":"10001"}'] * 2
    assert (day.footer.verdict, day.footer.raw.queries) == ("unknown", 1)


def test_captured_queries_that_differ_only_in_their_body_stay_apart(tmp_path):
    class InBody(Paging):
        def next_request(self, page):
            after = page.document["after"]
            return page.request.replace(json=page.request.json | {"after": after}) if after else None

    url, day = "https://cars.example/search", Day(tmp_path / "store")
    pages = [
        entry(url, {"items": [{"id": 1}], "after": 1}, sent={"model": "a"}),
        entry(url, {"items": [{"id": 2}], "after": None}, sent={"after": 1, "model": "a"}),
        entry(url, {"items": [{"id": 3}], "after": 3}, sent={"model": "b"}),
    ]
    source = Source("cars", [Request(url, json={"model": model}) for model in "ab"], paging=InBody(), records="items")
    footer = day.take(source, write_har(tmp_path, pages)).footers[KEY]
    assert (footer.verdict, footer.raw.queries, footer.raw.short_queries) == ("short", 2, 1)


def test_an_extended_cursor_still_believes_its_flag(origin):
    class Extended(Cursor):
        def next_request(self, page):
            return super().next_request(page)

    url = origin.add("/cars", {"items": [{"id": 0}], "next": "c1", "more": False})
    assert fetched(url, paging=Extended("cursor", next="next", more="more"), total=None)[0].verdict == "complete"


def test_a_subclass_with_its_own_walk_keeps_its_own_next_request(origin):
    class Released(Paging):
        def walk(self, request, trail, cap):
            yield from super().walk(self.next_request(request, 1000), trail, cap)

        def next_request(self, request, limit):
            return request.replace(params={"limit": limit})

        def unfinished(self, trail):
            return trail.last.lead

    run, ids = fetched(origin.add("/cars", Catalogue(25, page_size=10)), paging=Released())
    assert (run.verdict, ids) == ("complete", list(range(25)))


@pytest.mark.parametrize("style", STYLES)
def test_the_librarys_pagers_can_be_extended_by_the_same_method(origin, style):
    class Logging(type(STYLES[style])):
        def next_request(self, page):
            counts.append(page.count)
            return super().next_request(page)

    counts, paging = [], Logging(**vars(STYLES[style]))
    run, ids = fetched(origin.add("/cars", Catalogue(25, page_size=10)), paging=paging)
    assert (run.verdict, ids, counts[:3]) == ("complete", list(range(25)), [10, 10, 5])


def test_a_walk_that_is_cut_at_the_limit_is_short_whatever_its_pager_says(origin):
    class Silent(Offset):
        def unfinished(self, trail):
            return None

    run, _ = fetched(
        Request(origin.add("/cars", Catalogue(50, page_size=10))), paging=Silent("offset"), total=None, max_pages=2
    )
    assert (run.verdict, "max_pages=" in run.reasons[0]) == ("short", True)


@pytest.mark.parametrize(
    ("evidence", "verdict"),
    [
        (Evidence(), "unknown"),
        (Evidence(passes=[Pass([PageEvidence(0)])]), "complete"),
        (Evidence(passes=[Pass([PageEvidence(0, more=True)])]), "short"),
        (Evidence(passes=[Pass([PageEvidence(0)])], faults=["cut"]), "short"),
        (Evidence(passes=[Pass([PageEvidence(0)])], doubts=["unseen"]), "unknown"),
        (Evidence(captured=[PageEvidence(0)]), "unknown"),
        (Evidence(parts=[Judgement(Verdict.COMPLETE), Judgement(Verdict.SHORT)]), "short"),
    ],
)
def test_complete_needs_evidence(evidence, verdict):
    assert judge(evidence).verdict == verdict
