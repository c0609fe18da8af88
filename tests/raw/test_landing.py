import random
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import orjson
import polars as pl
import pytest

from columnar_ingest.errors import ConfigurationError, FetchError
from columnar_ingest.http import Cursor, FetchCancelledError, HTTPStatusError, LinkHeader, NoMatch, QueryKey, Request
from columnar_ingest.pipeline.stages import observation
from columnar_ingest.raw.day import RawDay
from columnar_ingest.raw.journal import Journal, open_spool
from columnar_ingest.raw.landing import Progress, land_nothing
from columnar_ingest.raw.source import Source
from columnar_ingest.store.footer import Footer
from columnar_ingest.testing import Catalogue, Origin, Reply, faults
from columnar_ingest.verdict import Verdict
from tests.http.fetch.helpers import STYLES, at, by_group, edited
from tests.raw.helpers import DATE, KEY, Day, cars, groups_asked, in_group


@pytest.fixture
def url(origin):
    return origin.add("/cars", Catalogue(250))


def test_responses_are_stored_verbatim_with_their_request(origin, day):
    body = b'\xef\xbb\xbf {"items": [{"id": 1}], "total": 1}\n'
    url = origin.add("/cars", Reply(body, 201, {"set-cookie": "a=b"}))
    footer = day.land(Source("cars", [Request(url, json={"a": 1}, context={"zip": "02134"})], records="items"))
    (row,) = day.rows.drop("fetched_at", "run").to_dicts()
    assert row == {
        "url": url,
        "method": "POST",
        "request_body": '{"a":1}',
        "status": 201,
        "body": body,
        "headers": None,
        "query": day.table("queries")["query"].item(),
        "context": '{"zip":"02134"}',
        "records": 1,
        "pass": 1,
        "page": 0,
    }
    assert day.rows.schema["fetched_at"] == pl.Datetime("us", "UTC")
    assert (footer, footer.verdict, day.journal) == (day.footer, "complete", [])


def test_raw_order_does_not_depend_on_timing(origin, url, day):
    jitter = random.Random(0)
    origin.inject(lambda request, reply: replace(reply, delay=jitter.random() / 50), times=None)
    day.land(cars(url, [3, 1, 2], concurrency=8))
    assert day.ids() == [n for group in (3, 1, 2) for n in range(group, 250, 10)]


def test_a_second_pass_comes_after_the_first(origin, day):
    day.land(cars(origin.add("/cars", Catalogue(25, changes={2: list.reverse}))))
    assert day.rows.select("pass", "page").rows() == [(number, page) for number in (1, 2) for page in (0, 10, 20)]
    assert day.table("queries").select("verdict", "passes", "stated", "distinct").row(0) == ("complete", 2, 25, 25)


def test_a_declared_empty_answer_is_a_row_with_no_records(origin, day):
    day.land(cars(origin.add("/cars", Reply({"key": "notFound"}, 404)), empty=NoMatch(404)))
    assert day.rows.select("status", "records").rows() == [(404, 0)]
    assert all(check.passed for check in day.checks.values())


def test_a_cut_body_is_never_stored_and_a_refused_one_is_kept_once(origin, url, day):
    origin.inject(faults.cut_json(on_inner_brace=True), when=in_group(1), times=None)
    origin.inject(faults.answer({"error": "busy"}), when=in_group(2), times=None)
    day.land(cars(url, [1, 2, 3], paging=None, total=None))
    assert day.rows.height == 1
    assert day.table("attempts").select("error", "body", "lost").rows() == [
        ("TruncatedResponseError", None, False),
        ("TruncatedResponseError", None, True),
        ("InvalidResponseError", b"", False),
        ("InvalidResponseError", b'{"error":"busy"}', True),
        (None, None, False),
    ]


def test_a_source_whose_every_request_failed_lands_empty_and_short(origin, day):
    footer = day.land(cars(origin.add("/cars", Reply("down", 503)), [1, 2]))
    assert (footer.verdict, day.rows.height, "body" in day.rows.columns) == ("short", 0, True)


def test_a_key_is_nowhere_in_the_store(origin, url, day, monkeypatch):
    monkeypatch.setenv("CARS_KEY", "s3cr3t-value")
    origin.inject(lambda request, reply: Reply(f"no access to {request.url}", 403), when=in_group(2), times=None)
    day.land(cars(url, [1, 2], paging=LinkHeader(), auth=QueryKey("hash", "CARS_KEY")))
    assert (len(day.ids()), day.holds("hash=***"), day.holds("s3cr3t")) == (25, True, False)


def test_a_body_that_masking_alters_is_warned_of_once(origin, day, caplog):
    url = origin.add("/cars", lambda request: [{"dealer": request.params["key"]}])
    day.land(Source("cars", [Request(url, params={"key": f"0012{n}_2"}) for n in range(3)]))
    assert caplog.text.count("Request(public=)") == 1


def test_a_missing_secret_leaves_no_trace(origin, url, day):
    with pytest.raises(ConfigurationError, match="NO_SUCH_KEY"):
        day.land(cars(url, auth=QueryKey("key", "NO_SUCH_KEY")))
    assert (origin.requests, day.footer, day.journal) == ([], None, [])


def test_another_origin_changes_neither_urls_nor_ids(origin, url, day):
    day.land(cars("http://127.0.0.1:9/cars", [1], paging=LinkHeader()), origin=origin.url)
    assert (day.footer.verdict, day.rows["url"][0]) == ("complete", "http://127.0.0.1:9/cars?group=1")


def test_progress_ends_with_the_whole_count(url, day):
    evidence = []
    day.land(cars(url, [1, 2]), on_progress=evidence.append)
    assert (evidence[0], evidence[-1]) == (Progress(0, 2, 0, 0), Progress(2, 2, 6, 50))


def test_abort_on_failure_stores_what_came_and_raises(origin, url, day):
    origin.inject(faults.status(403), when=lambda request: in_group(2)(request) and at(10)(request))
    with pytest.raises(HTTPStatusError):
        day.land(cars(url, [1, 2, 3], abort_on_failure=True, concurrency=1))
    assert day.table("queries").select("verdict", "distinct").rows() == [("complete", 25), ("short", 10), ("short", 0)]


def test_memory_does_not_grow_with_the_result(origin, day):
    url = origin.add("/cars", orjson.dumps({"items": [{"id": 1, "text": "x" * 500_000}]}))
    tracemalloc.start()
    footer = day.land(cars(url, range(120), paging=None, total=None))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (footer.rows, peak < 25e6) == (120, True)


class TestReruns:
    def test_a_complete_day_asks_for_nothing_and_writes_nothing(self, origin, url, day):
        first, files = day.land(cars(url, [1, 2])), day.files()
        origin.requests.clear()
        assert day.land(cars(url, [2, 1])) == day.land(cars(url, [1])) == first
        assert (origin.requests, day.files()) == ([], files)

    def test_a_short_day_repeats_only_its_unfinished_queries_and_those_whole(self, origin, url, any_store):
        day, source = Day(any_store), cars(url, [1, 2, 3])
        origin.inject(faults.status(500), when=lambda request: in_group(2)(request) and at(10)(request), times=None)
        assert day.land(source).verdict == "short"
        origin.heal()
        origin.requests.clear()
        assert day.land(source).verdict == "complete"
        assert (len(origin.requests), groups_asked(origin), day.versions()) == (3, {"2"}, 1)
        assert day.ids()[-25:] == list(range(2, 250, 10))
        assert all(check.passed for check in day.checks.values())

    def test_two_short_runs_do_not_add_up_but_both_are_kept(self, origin, url, day):
        for start in (10, 20):
            origin.heal()
            origin.inject(faults.status(500), when=at(start), times=None)
            day.land(cars(url, [1]))
        assert (day.footer.verdict, len(set(day.ids())), day.rebuild(cars(url, [1], cap=99)).verdict) == (
            "short",
            25,
            "short",
        )

    def test_a_rerun_that_goes_worse_loses_nothing(self, origin, url, day):
        origin.inject(faults.status(500), when=at(20), times=None)
        day.land(cars(url, [1]))
        origin.inject(faults.status(500), times=None)
        assert (day.land(cars(url, [1])).raw.distinct, len(day.ids())) == (20, 20)

    @pytest.mark.parametrize("paging", STYLES.values(), ids=STYLES)
    def test_a_day_that_was_fetched_without_its_paging_is_fetched_again_with_it(self, url, day, paging):
        unpaged = day.land(cars(url, [1], paging=None, total=None))
        assert (unpaged.verdict, "no paging= is declared" in unpaged.details.reasons[0]) == ("unknown", True)
        assert day.land(cars(url, [1], paging=paging, total=None)).verdict == "complete"
        assert set(day.ids()) == set(range(1, 250, 10))

    def test_a_constant_edited_in_a_hook_judges_the_day_again(self, url, day):
        def source(word):
            scope = {}
            exec(f"WANTED = {word!r}\ndef has_it(response): return WANTED in response.json()", scope)
            return cars(url, [1], validate=scope["has_it"])

        assert day.land(source("items")).verdict == "complete"
        assert day.rebuild(source("cars")).verdict == "short"

    def test_a_sign_in_a_header_holds_in_a_rebuild(self, origin, day):
        url = origin.add("/some", Reply({"items": [{"id": 1}]}, headers={"X-Total-Count": "2", "Server": "x"}))
        assert day.land(cars(url, [1], paging=None, total=None)).verdict == "unknown"
        assert day.rows["headers"].to_list() == ['{"x-total-count":"2"}']
        assert day.rebuild(cars(url, [1], paging=None, total=None, record_id=None)).verdict == "unknown"
        assert day.rebuild(cars(url, [1], paging=None, total=False)).verdict == "complete"

    def test_a_day_that_an_undeclared_total_doubted_is_asked_for_again(self, origin, url, day):
        origin.inject(edited(total=26), times=None)
        assert day.land(cars(url, [1], total=None)).verdict == "unknown"
        origin.heal()
        assert day.land(cars(url, [1], total=None)).verdict == "complete"

    def test_a_scroll_that_lost_a_page_in_a_retry_stays_short_in_a_rebuild(self, origin, day):
        left = []

        def scroll(request):
            left[:] = left[1:] if "t" in request.params else [{"id": n} for n in range(3)]
            return {"items": left[:1], "t": 1}

        url = origin.add("/scroll", scroll)
        origin.inject(faults.cut_json(), when=lambda request: len(left) == 2, times=None)
        options = {"paging": Cursor("t", next="t"), "total": None}
        assert "may have skipped" in day.land(cars(url, [1], **options)).details.reasons[0]
        assert day.rebuild(cars(url, [1], **options, record_id=None)).verdict == "short"

    def test_a_scroll_that_is_closed_after_its_empty_page_stays_complete_in_a_rebuild(self, origin, day):
        pages = [[{"id": 1}], []]
        url = origin.add("/scroll", lambda request: {"items": pages.pop(0), "t": 1} if pages else Reply(status=404))
        options = {"paging": Cursor("t", next="t"), "total": None}
        assert day.land(cars(url, [1], **options)).verdict == "complete"
        assert day.rebuild(cars(url, [1], **options, record_id=None)).verdict == "complete"

    def test_a_mended_total_is_checked_with_no_request(self, origin, url, day):
        assert day.land(cars(url, [1], total="totl")).verdict == "unknown"
        origin.requests.clear()
        assert (day.land(cars(url, [1])).verdict, origin.requests) == ("complete", [])

    def test_new_requests_are_fetched(self, origin, url, day):
        day.land(cars(url, [1]))
        origin.requests.clear()
        assert (day.land(cars(url, [1, 2])).raw.distinct, groups_asked(origin)) == (50, {"2"})

    def test_a_failed_request_that_is_no_longer_wanted_stops_counting(self, origin, url, day):
        origin.inject(faults.status(404), when=in_group(2), times=None)
        day.land(cars(url, [1, 2]))
        assert day.land(cars(url, [1])).verdict == "complete"
        assert day.table("queries").select("verdict", "planned").rows() == [("complete", True), ("short", False)]

    def test_only_the_unfinished_part_of_a_split_is_repeated(self, origin, url, day):
        source = cars(url, cap=100, split=by_group)
        origin.inject(faults.status(500), when=in_group(4), times=None)
        assert day.land(source).verdict == "short"
        origin.heal()
        origin.requests.clear()
        assert (day.land(source).verdict, groups_asked(origin), len(set(day.ids()))) == ("complete", {None, "4"}, 250)
        assert day.rebuild(replace(source, max_pages=5, tolerance=1)) == day.footer

    def test_a_split_whose_whole_parts_did_not_add_up_is_repeated(self, origin, day):
        url = origin.add("/cars", Catalogue(250, changes={2: list.pop}))
        source = cars(url, cap=100, split=by_group)
        assert (day.land(source).verdict, day.land(source).verdict) == ("short", "complete")

    def test_a_day_that_was_never_fetched_gives_way_to_a_fetch(self, url, day):
        assert land_nothing(cars(url), day.partitions, KEY, DATE).details.reasons[0] == "it was never fetched"
        assert (day.footer.verdict, day.land(cars(url, [1])).verdict) == ("short", "complete")
        assert land_nothing(cars(url), day.partitions, KEY, DATE).verdict == "complete"


class TestUpstreams:
    @pytest.mark.parametrize("verdict", [Verdict.SHORT, Verdict.UNKNOWN])
    def test_its_doubt_is_passed_on_until_it_is_mended(self, origin, url, day, verdict):
        footer = day.land(cars(url, [1]), {"dealers": Footer(verdict)})
        assert (footer.verdict, footer.details.reasons) == (verdict, [f"its upstream dealers is {verdict}"])
        assert day.land(cars(url, [1]), {"dealers": Footer(verdict)}) == footer
        origin.requests.clear()
        mended = {"dealers": Footer(Verdict.COMPLETE)}
        assert (day.land(cars(url, [1]), mended).verdict, origin.requests) == ("complete", [])
        assert day.footer.inputs == {"dealers": mended["dealers"].fingerprint}

    def test_without_a_fetch_it_heals_only_if_every_request_was_made(self, url, day):
        source, mended = cars(url, [1]), {"dealers": Footer(Verdict.COMPLETE)}
        day.land(source, {"dealers": Footer(Verdict.SHORT)})
        assert day.rebuild(source, mended).verdict == "short"
        assert day.rebuild(source, mended, requests=cars(url, [1, 2]).requests).verdict == "short"
        assert day.rebuild(source, mended, requests=source.requests).verdict == "complete"

    @pytest.mark.parametrize(("rows", "verdict"), [(3, "short"), (0, "complete")])
    def test_no_request_is_the_right_number_only_for_an_empty_one(self, day, rows, verdict):
        footer = day.land(Source("cars", list), {"dealers": Footer(Verdict.COMPLETE, rows=rows)})
        assert footer.verdict == verdict
        assert ("made no request from the rows of dealers" in str(footer.details.reasons)) == bool(rows)

    def test_a_day_is_short_once_a_rebuilt_one_shows_requests_that_were_never_made(self, url, day):
        source, inputs = cars(url, [1]), {"dealers": Footer(Verdict.COMPLETE, rows=2)}
        day.land(source, inputs)
        assert day.rebuild(source, inputs, requests=cars(url, [2]).requests).verdict == "complete"
        footer = day.rebuild(source, inputs, requests=cars(url, [1, 2]).requests)
        assert footer.details.reasons == ["only 1 of the 2 requests that it needs were made"]
        assert (footer.verdict, day.land(cars(url, [1, 2]), inputs).verdict) == ("short", "complete")


class TestRefetch:
    def test_it_asks_for_everything_and_keeps_what_it_supersedes(self, origin, url, day):
        day.land(cars(url, [1]))
        origin.add("/cars", Catalogue(100))
        day.land(cars(url, [1]), refetch=True)
        assert (len(day.ids()), day.versions()) == (10, 1)

    @pytest.mark.parametrize("first_lost", [None, 20])
    def test_a_worse_one_is_set_aside(self, origin, url, day, first_lost):
        if first_lost:
            origin.inject(faults.status(500), when=at(first_lost), times=None)
        first = day.land(cars(url, [1]))
        origin.inject(faults.status(500), when=at(10), times=None)
        assert day.land(cars(url, [1]), refetch=True) == first == day.footer
        assert (day.versions(), day.journal) == (1, [])


@pytest.mark.parametrize("first", ["good", "bad"])
def test_two_runs_at_once_end_with_the_better_one(origin, url, any_store, first):
    day, source = Day(any_store), cars(url, [1, 2])
    arrived, go = threading.Event(), threading.Event()

    def held(request, reply):
        arrived.set()
        go.wait(60)
        return reply

    with Origin({"/cars": Catalogue(250)}) as bad, ThreadPoolExecutor(1) as pool:
        bad.inject(faults.status(404), when=in_group(2), times=None)
        quick, slow = (origin, bad) if first == "good" else (bad, origin)
        slow.inject(held, times=None)
        later = pool.submit(day.land, source, origin=slow.url)
        arrived.wait(60)
        day.land(source, origin=quick.url)
        go.set()
        assert later.result() == day.footer
    assert (day.footer.verdict, len(day.ids()), day.versions(), day.journal) == ("complete", 50, 1, [])


class TestInterruptions:
    @staticmethod
    def cancelled(origin, day, source, **options):
        cancel = threading.Event()

        def hang(request, reply):
            cancel.set()
            return replace(reply, delay=100)

        origin.inject(hang, when=lambda request: in_group(3)(request) and at(10)(request))
        with pytest.raises(FetchCancelledError):
            day.land(replace(source, concurrency=1, abort_on_failure=True), cancel=cancel, **options)
        origin.requests.clear()

    def test_the_rerun_repeats_only_unfinished_queries(self, origin, url, any_store):
        day, source = Day(any_store), cars(url, [1, 2, 3, 4])
        self.cancelled(origin, day, source)
        assert day.footer is None
        assert (day.land(source).verdict, groups_asked(origin)) == ("complete", {"3", "4"})
        assert (len(set(day.ids())), day.journal) == (100, [])

    def test_one_during_the_final_write_costs_no_request(self, origin, url, day):
        def interrupted(*arguments, **options):
            raise KeyboardInterrupt

        old = day.land(cars(url, [1]))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(day.partitions.blobs, "swap", interrupted)
            with pytest.raises(KeyboardInterrupt):
                day.land(cars(url, [1, 2]))
        origin.requests.clear()
        assert day.footer == old
        assert (day.land(cars(url, [1, 2])).raw.distinct, origin.requests) == (50, [])

    def test_the_next_day_what_came_is_recovered_as_short(self, origin, url, day):
        source = cars(url, [1, 2, 3, 4])
        self.cancelled(origin, day, source)
        assert (day.rebuild(source).verdict, origin.requests, day.journal) == ("short", [], [])
        assert day.table("queries")["distinct"].to_list() == [25, 25, 10, 0]

    def test_an_interrupted_refetch_leaves_the_old_partition(self, origin, url, day):
        source = cars(url, [1, 2, 3])
        first = day.land(source)
        self.cancelled(origin, day, source, refetch=True)
        assert day.rebuild(source) == day.land(source) == first

    def test_ctrl_c_as_the_journal_starts_leaves_no_thread_behind(self, url, day, monkeypatch):
        started, start = [], threading.Thread.start

        def start_and_be_interrupted(thread):
            start(thread)
            if "journal" in thread.name:
                started.append(thread)
                raise KeyboardInterrupt

        monkeypatch.setattr(threading.Thread, "start", start_and_be_interrupted)
        with pytest.raises(KeyboardInterrupt):
            day.land(cars(url))
        assert [thread.is_alive() for thread in started] == [False]

    def test_a_failed_refetch_does_not_lose_an_interrupted_run(self, origin, url, day):
        source = cars(url, [1, 2, 3])
        self.cancelled(origin, day, source)
        origin.inject(faults.status(500), times=None)
        day.land(source, refetch=True)
        assert len(day.ids()) == 60

    def test_a_verdict_whose_pages_are_lost_from_the_journal_is_not_believed(self, origin, url, day, caplog):
        source = cars(url, [1, 2, 3])
        origin.inject(
            lambda request, reply: wait_for(lambda: day.journal) and reply,
            when=lambda request: in_group(1)(request) and at(20)(request),
        )
        self.cancelled(origin, day, source)
        (day.store / day.journal[0]).write_bytes(b"damaged")
        assert (day.land(source).verdict, len(set(day.ids()))) == ("complete", 75)
        assert "damaged" in caplog.text

    def test_a_killed_process_leaves_the_old_partition_and_its_finished_queries(self, origin, url, day):
        old = day.land(cars(url, [0]))
        hang = origin.inject(faults.delay(200), when=in_group(3))
        script = "import sys; from tests.raw.helpers import *; "
        script += "Day(sys.argv[1]).land(cars(sys.argv[2], range(5), concurrency=1, abort_on_failure=True))"
        with subprocess.Popen([sys.executable, "-c", script, day.store, url], cwd=Path(__file__).parents[3]) as child:
            try:
                wait_for(lambda: hang.hits and finished_in_journal(day) == 2)
            finally:
                child.kill()
        origin.requests.clear()
        assert day.footer == old
        assert (day.land(cars(url, range(5))).verdict, groups_asked(origin)) == ("complete", {"3", "4"})
        assert sorted(day.ids()) == [n for n in range(250) if n % 10 < 5]


def finished_in_journal(day):
    with open_spool(day.partitions.blobs) as spool:
        raw = RawDay(spool)
        Journal(day.partitions.blobs, KEY, DATE).replay(raw.replay)
    return sum(map(raw.finished, raw.results))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return True


class TestChecks:
    def test_a_retried_request_passes_and_shows(self, origin, url, day):
        origin.inject(faults.status(503))
        source = cars(url, [1])
        evidence = observation(source, day.land(source))
        check = day.checks["fetch_attempts"]
        assert (check.passed, check.metadata["tracking"], check.metadata["failures"]) == (True, "instrumented", [])
        assert [(each["status"], each["count"]) for each in check.metadata["retried"]] == [(503, 1)]
        assert (evidence["endpoint"], evidence["statuses"], evidence["stated_total"]) == (
            f"GET {url}",
            {"200": 3, "503": 1},
            25,
        )
        assert (evidence["meter"]["requests"], 0 < evidence["latency"]["median"] <= evidence["latency"]["max"]) == (
            4,
            True,
        )

    def test_lost_requests_fail_both_with_bounded_patterns(self, origin, url, day):
        origin.inject(faults.cut_json(), when=in_group(0), times=None)
        origin.inject(faults.answer("x" * 9000, 403), when=lambda request: not in_group(0)(request), times=None)
        day.land(cars(url, range(60), paging=None))
        attempts, completeness = day.checks.values()
        assert (attempts.passed, completeness.passed, completeness.metadata["short_queries"]) == (False, False, 60)
        assert [(each["status"], each["error"], each["count"]) for each in attempts.metadata["failures"]] == [
            (403, "HTTPStatusError", 59),
            (None, "TruncatedResponseError", 1),
        ]
        assert len(orjson.dumps([attempts.metadata, completeness.metadata])) < 10_000

    def test_too_few_records_fail_only_completeness(self, origin, day):
        day.land(cars(origin.add("/cars", {"items": [{"id": 1}, {"id": 1}], "total": 2})))
        attempts, completeness = day.checks.values()
        assert (attempts.passed, completeness.passed) == (True, False)
        assert [completeness.metadata[name] for name in ("stated", "received", "distinct")] == [2, 2, 1]

    def test_a_fetcher_without_attempts_is_uninstrumented_and_is_not_run_twice(self, url, day):
        source = cars(url, paging=None, fetcher=lambda request, session: [{"items": [{"id": 1}]}])
        footer = day.land(source)
        assert (footer.verdict, day.checks["fetch_attempts"].metadata["tracking"]) == ("unknown", "uninstrumented")
        assert day.land(source) == day.rebuild(replace(source, cap=9)) == footer


@pytest.mark.parametrize("door", ["s3cr3t-0123", "sesame"])
def test_a_key_in_the_path_is_sent_with_every_page_and_stored_masked(origin, day, door):
    url = origin.add(f"/{door}/cars", Catalogue(30))
    origin.inject(faults.cut_length())
    day.land(replace(cars(url), requests=[Request(url, secret=door)]))
    assert (len(day.ids()), day.footer.verdict) == (30, "complete")
    assert day.rows["url"].str.contains("/***/cars?", literal=True).all()
    # The pages link to each other, and a plain word in a body may be data.
    assert day.holds(door) == door.isalpha()


@pytest.mark.parametrize("way", ["value", "bytes", "crash", "refusal"])
def test_an_echoed_key_is_masked_whatever_a_fetcher_makes_of_the_answer(origin, day, way):
    def fetcher(request, session):
        response = session.send(request)
        if way == "crash":
            raise ValueError(response.json())
        yield response.body if way == "bytes" else response.json()

    def validate(response):
        if way == "refusal":
            raise FetchError(str(response.json()))

    url = origin.add("/cars", lambda request: {"items": [{"id": 1}], "total": 1, "self": request.url})
    auth = QueryKey("door", lambda: "s3cr3t-0123")
    day.land(cars(url, paging=None, fetcher=fetcher, validate=validate, auth=auth))
    assert (day.holds("door=***"), day.holds("s3cr3t")) == (True, False)
