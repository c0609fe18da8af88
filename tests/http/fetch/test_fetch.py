"""`fetch` on its own: the pool, cancelling, credentials and custom fetchers."""

import inspect
import threading
import time

import httpx
import pytest

from columnar_ingest.errors import ConfigurationError, DeclarationError, FetchError
from columnar_ingest.http import (
    Bearer,
    Cursor,
    FetchCancelledError,
    HttpSession,
    HTTPStatusError,
    NextLink,
    OAuthClientCredentials,
    Request,
    fetch,
)
from columnar_ingest.testing import Catalogue, Origin, TokenServer, faults
from tests.http.fetch.helpers import COUNTED, OFFSET, QUICK, at, fetched


def fetch_threads():
    return [thread for thread in threading.enumerate() if thread.name == "columnar-ingest-fetch"]


def test_records_raises_at_the_end_if_some_are_missing(origin):
    url = origin.add("/cars", Catalogue(30))
    assert len(list(fetch(url, paging=OFFSET, **COUNTED).records())) == 30
    origin.inject(faults.status(500), when=at(10), times=None)
    with pytest.raises(FetchError, match="short: offset 10 failed"):
        list(fetch(url, paging=OFFSET, **COUNTED).records())


def test_a_fetch_that_was_not_read_to_its_end_is_short(origin):
    run = fetch(origin.add("/cars", Catalogue(30)), paging=OFFSET, **COUNTED)
    for _ in run:
        break
    assert (run.verdict, fetch_threads()) == ("short", [])
    with pytest.raises(FetchError, match="already run"):
        list(run)


def test_no_more_requests_are_in_flight_than_the_concurrency(origin):
    slots, over = threading.Semaphore(3), []

    def cars(request):
        if not slots.acquire(blocking=False):
            over.append(request)
        time.sleep(0.005)
        slots.release()
        return {"items": [{"id": request.params["n"]}]}

    url = origin.add("/cars", cars)
    run, ids = fetched([f"{url}?n={n}" for n in range(40)], concurrency=3, total=None)
    assert (run.verdict, ids, over) == ("complete", [str(n) for n in range(40)], [])


def test_a_slow_reader_holds_the_fetch_back(origin):
    url = origin.add("/cars", Catalogue(1))
    pages = iter(fetch((f"{url}?n={n}" for n in range(500)), concurrency=2, **COUNTED))
    next(pages)
    time.sleep(0.2)
    assert len(origin.requests) <= 4
    pages.close()


def test_cancelling_stops_requests_in_flight(origin):
    cancel = threading.Event()
    origin.inject(lambda request, reply: cancel.set() or faults.delay(200)(request, reply), times=None)
    with pytest.raises(FetchCancelledError):
        list(fetch(origin.add("/cars", Catalogue(3)), cancel=cancel, timeout=200))
    assert not fetch_threads()


def test_abort_on_failure_raises_the_first_lost_request(origin):
    origin.inject(faults.status(403), when=at(10), times=None)
    with pytest.raises(HTTPStatusError, match="403"):
        fetched(origin.add("/cars", Catalogue(500)), paging=OFFSET, abort_on_failure=True)
    assert len(origin.requests) == 2


def test_equal_requests_are_sent_once_and_different_ones_never_dropped(origin):
    url = origin.add("/cars", Catalogue(1))
    requests = [url, url, Request(url, headers={"accept-language": "de"}), f"{url}?key=a4", f"{url}?key=q5"]
    run, _ = fetched(requests)
    assert len(origin.requests) == len({query.id for query in run.queries}) == 4


def test_a_missing_secret_stops_everything_before_a_request(origin):
    with pytest.raises(ConfigurationError, match="NO_SUCH_TOKEN"):
        fetched(origin.add("/cars", Catalogue(3)), auth=Bearer("NO_SUCH_TOKEN"))
    assert not origin.requests


def test_a_token_that_expires_between_pages_is_refreshed_once_for_the_pool(origin):
    tokens = TokenServer("id", "secret", uses=25)
    auth = OAuthClientCredentials(origin.add("/token", tokens), lambda: "id", lambda: "secret")
    run, ids = fetched(origin.add("/cars", tokens.guard(Catalogue(400))), paging=OFFSET, auth=auth, concurrency=8)
    assert (run.verdict, len(ids), len(tokens.issued)) == ("complete", 400, 2)


def test_credentials_do_not_follow_a_link_to_another_host(origin):
    with Origin({"/more": {"items": [{"id": 2}]}}) as other:
        url = origin.add("/cars", {"items": [{"id": 1}], "next": f"{other.url}/more"})
        request = Request(url, headers={"x-api-key": "k3y-value"})
        _, ids = fetched(request, paging=NextLink("next"), auth=Bearer(lambda: "t0ken-value"))
    assert ids == [1, 2]
    assert {"authorization", "x-api-key"} <= origin.requests[0].headers.keys()
    assert not {"authorization", "x-api-key"} & other.requests[0].headers.keys()


def test_a_cursor_called_token_is_not_a_secret(origin):
    url = origin.add(
        "/cars", lambda request: {"items": [{"id": request.query}], "t": None if request.query else "abcd12"}
    )
    pages = list(fetch(url, paging=Cursor("token", next="t"), records="items"))
    assert pages[1].response.url.endswith("?token=abcd12")


def test_an_open_session_is_used_and_left_open(origin):
    url = origin.add("/cars", Catalogue(3))
    with HttpSession(headers={"x-shop": "1"}) as session:
        assert len(list(fetch(url, session=session, records="items").records())) == 3
        assert session.send(url).ok
        assert {(request.connection, request.headers["x-shop"]) for request in origin.requests} == {(1, "1")}
        with pytest.raises(DeclarationError, match="retry= belongs in its constructor"):
            fetch(url, session=session, retry=QUICK)


class TestFetchers:
    def test_one_that_uses_the_session_is_vouched_for(self, origin):
        def two_steps(request, session):
            for offset in (0, 20):
                yield session.send(request.replace(params={"offset": offset}), expect_json=True)

        origin.inject(faults.cut_json())
        run, ids = fetched(origin.add("/cars", Catalogue(30)), fetcher=two_steps)
        assert (run.verdict, ids) == ("complete", list(range(30)))

    def test_one_that_records_no_attempts_is_unknown(self, origin):
        def own_client(request, session):
            yield httpx.get(request.url, trust_env=False).json()

        url = origin.add("/cars", Catalogue(5))
        run, ids = fetched(url, fetcher=own_client)
        assert (run.verdict, len(ids), run.queries[0].instrumented) == ("unknown", 5, False)
        assert fetched(origin.add("/cars", Catalogue(50)), fetcher=own_client)[0].verdict == "short"

    def test_a_failure_that_it_swallows_still_counts(self, origin):
        def careless(request, session):
            yield session.send(request)
            list(session.request_events(Request(f"{origin.url}/missing")))

        assert "404" in fetched(origin.add("/cars", Catalogue(5)), fetcher=careless)[0].reasons[0]

    def test_a_crash_keeps_the_pages_before_it(self, origin):
        def crashing(request, session):
            yield session.send(request)
            raise KeyError("next")

        run, ids = fetched(origin.add("/cars", Catalogue(5)), fetcher=crashing)
        assert (run.verdict, len(ids), "KeyError" in run.reasons[0]) == ("short", 5, True)

    def test_a_stump_that_it_yields_is_refused(self, origin):
        run, ids = fetched(origin.url, fetcher=lambda request, session: [b'{"items":[{"id":1},'])
        assert (run.verdict, ids) == ("short", [])


def test_a_change_to_a_pages_record_stays(origin):
    [page] = fetch(origin.add("/cars", {"items": [{"id": 0}]}), records="items")
    page.records[0]["market"] = "us"
    assert page.records == [{"id": 0, "market": "us"}]


def test_the_module_keeps_the_names_that_it_was_released_with():
    assert {"Fetch", "NoMatch", "Page", "PastEnd", "QueryResult", "fetch"} <= vars(inspect.getmodule(fetch)).keys()
