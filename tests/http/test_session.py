import io
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import httpx
import ijson
import pytest
from curl_cffi import CurlError
from hypothesis import given
from hypothesis import strategies as st

from columnar_ingest import http
from columnar_ingest.errors import ConfigurationError, DeclarationError, LimitError
from columnar_ingest.http import (
    Decision,
    FetchCancelledError,
    HttpSession,
    HTTPStatusError,
    RateLimitError,
    RefusedResponseError,
    Request,
    Retry,
    Throttle,
    TransientHTTPError,
    TruncatedResponseError,
    default_request_error_handler,
    http_get_with_retry,
    http_post_with_retry,
)
from columnar_ingest.testing import Origin, Reply, faults
from tests.http.wire import CARS, QUICK, attempts, wait_until


@pytest.fixture
def origin():
    with Origin({"/cars": CARS}) as origin:
        yield origin


@pytest.fixture
def url(origin):
    return f"{origin.url}/cars"


@pytest.fixture
def session():
    with HttpSession(retry=QUICK) as session:
        yield session


@pytest.mark.parametrize(
    ("status", "tries"),
    [(408, 3), (429, 3), (500, 3), (503, 3), (520, 3), (400, 1), (401, 1), (404, 1), (501, 1), (304, 1)],
)
def test_only_a_status_that_may_pass_is_retried(origin, url, session, status, tries):
    origin.inject(faults.status(status), times=None)
    events = attempts(session, url)
    assert [(event.number, event.final) for event in events] == [(n, n == tries) for n in range(1, tries + 1)]
    assert {(event.error.status, event.response.status) for event in events} == {(status, status)}
    assert str(events[0].error).startswith(f"GET {url}: The origin answered HTTP {status}")


@pytest.mark.parametrize(
    ("error", "decision"),
    [
        (httpx.RemoteProtocolError("cut"), Decision.RETRY),
        (httpx.ReadTimeout("slow"), Decision.RETRY),
        (CurlError("cut", 18), Decision.RETRY),
        (CurlError("reset", 56), Decision.RETRY),
        (CurlError("certificate", 60), Decision.FAIL),
        (TruncatedResponseError("cut"), Decision.RETRY),
        (RateLimitError("slow down"), Decision.PAUSE),
        (LimitError("large"), Decision.FAIL),
        (KeyError("bug"), Decision.FAIL),
    ],
)
def test_the_default_handler_decides_by_type(error, decision):
    assert default_request_error_handler(error) is decision


def test_an_error_page_is_reported_by_its_status_even_if_cut(origin, url, session):
    origin.inject(faults.answer(b'{"error": "no', 400))
    (attempt,) = attempts(session, url, expect_json=True)
    assert type(attempt.error) is HTTPStatusError


@pytest.mark.parametrize("accept", [[404], lambda response: b"no route" in response.body])
def test_a_declared_status_is_an_answer_that_no_hook_sees(origin, session, accept):
    assert session.send(f"{origin.url}/none", accept=accept, validate=pytest.fail).status == 404


def test_a_stump_is_caught_before_the_hook_and_whether_or_not_json_was_expected(origin, url, session):
    origin.inject(faults.cut_json(), times=None)
    with pytest.raises(TruncatedResponseError, match="Gave up after 3 attempts"):
        session.send(url, validate=pytest.fail, accept=[200])


@pytest.mark.parametrize(
    "read",
    [lambda response: response.json(), lambda response: list(ijson.items(io.BytesIO(response.body), "cars.item"))],
)
def test_a_hook_that_reads_the_body_catches_a_cut_on_an_inner_brace(origin, url, session, read):
    origin.inject(faults.cut_json(on_inner_brace=True))
    first, second = attempts(session, url, expect_json=True, validate=read)
    assert (type(first.error), first.response, second.error) == (TruncatedResponseError, None, None)


@pytest.mark.parametrize(
    ("objection", "reported", "tries"),
    [
        (TransientHTTPError, TransientHTTPError, 3),
        (RefusedResponseError, RefusedResponseError, 1),
        (KeyError, RefusedResponseError, 1),
    ],
)
def test_a_hook_can_retry_or_refuse_and_the_whole_body_is_kept(url, session, objection, reported, tries):
    def validate(response):
        raise objection("wrong envelope")

    events = attempts(session, url, validate=validate)
    assert [(type(event.error), event.response.json()) for event in events] == [(reported, CARS)] * tries
    assert "wrong envelope" in str(events[-1].error)


def test_a_hook_that_returns_false_refuses(url, session):
    with pytest.raises(RefusedResponseError):
        session.send(url, validate=lambda response: "dealers" in response.json())


def throttled(response):
    if "THROTTLED" in response.json():
        raise RateLimitError("The query budget is spent.", retry_after=0.3)


def forbidden_is_a_rate_limit(error):
    return Decision.PAUSE if getattr(error, "status", None) == 403 else default_request_error_handler(error)


@pytest.mark.parametrize(
    "fault",
    [
        faults.status(429, retry_after=0.3),
        faults.status(503, retry_after="0.3"),
        faults.status(403, retry_after=0.3),
        faults.answer(["THROTTLED"]),
    ],
    ids=["429", "503", "own-handler", "hook"],
)
def test_a_request_to_wait_holds_back_the_whole_pool(origin, url, fault):
    origin.inject(fault)
    options = {"throttle": Throttle(0), "error_handler": forbidden_is_a_rate_limit}
    with HttpSession(**options) as one, HttpSession(**options) as other:
        assert not next(one.request_events(Request(url), validate=throttled)).final
        other.send(url)
    assert origin.requests[1].at - origin.requests[0].at >= 0.3
    assert (one.meter.summary()["pauses"], other.meter.summary()["pauses"]) == (1, 0)


class Pauses(list):
    def acquire(self, interval, cancel=None):
        pass

    penalize = list.append


@pytest.mark.parametrize(
    ("headers", "least", "most"),
    [
        ({"retry-after": "7"}, 7, 7),
        ({"retry-after": "1.5"}, 1.5, 1.5),
        ({"retry-after": "Mon, 01 Jan 2001 00:00:40 GMT", "date": "Mon, 01 Jan 2001 00:00:00 GMT"}, 40, 40),
        ({"retry-after": "Mon, 01 Jan 2001 00:00:40 GMT"}, 0, 0),
        ({"retry-after": timedelta(seconds=200)}, 150, 200),
        *[({"retry-after": nonsense}, 2, 3) for nonsense in ("soon", "-5", "nan", "")],
    ],
)
def test_retry_after_is_read_in_every_spelling_or_else_backoff_applies(origin, url, headers, least, most):
    if isinstance(ahead := headers["retry-after"], timedelta):
        headers = {"retry-after": format_datetime(datetime.now(UTC) + ahead, usegmt=True)}
    origin.inject(faults.answer(b"", 429, headers))
    pauses = Pauses()
    with HttpSession(throttle=Throttle(0, backend=pauses), retry=Retry(backoff=2)) as session:
        next(session.request_events(Request(url)))
    assert least <= pauses[0] <= most


def test_a_retry_after_beyond_the_ceiling_fails_at_once_and_says_so(origin, url, session):
    origin.inject(faults.status(429, retry_after=86400))
    (attempt,) = attempts(session, url)
    assert "86,400 s, beyond the ceiling of 300 s" in str(attempt.error)
    assert session.send(url).ok


@given(st.integers(1, 5000), st.floats(0.001, 10))
def test_backoff_doubles_from_the_first_wait_up_to_its_cap_with_jitter(attempt, backoff):
    waits = {Retry(backoff=backoff).wait_after(attempt) for _ in range(5)}
    assert len(waits) > 1
    doubled = backoff * 2 ** min(attempt - 1, 30)
    assert all(min(doubled, 20) <= wait <= min(doubled * 1.5, 30) for wait in waits)


def test_retries_wait(origin, url):
    origin.inject(faults.status(500), times=2)
    http_get_with_retry(url, retry=Retry(backoff=0.05))
    first, second, third = (request.at for request in origin.requests)
    assert second - first >= 0.05
    assert third - second >= 0.1


@pytest.mark.parametrize("options", [{"retry": Retry(backoff=100)}, {"throttle": Throttle(100), "retry": QUICK}])
def test_cancelling_ends_a_wait(origin, url, options):
    origin.inject(faults.status(500))
    cancel, evidence = threading.Event(), []
    with HttpSession(**options) as session, ThreadPoolExecutor() as pool:
        pending = pool.submit(lambda: [evidence.append(one) for one in session.request_events(url, cancel=cancel)])
        wait_until(lambda: evidence)
        time.sleep(0.02)
        cancel.set()
        assert isinstance(pending.exception(timeout=20), FetchCancelledError)
    assert len(origin.requests) == 1


@pytest.mark.parametrize(("status", "method", "body"), [(302, "GET", b""), (303, "GET", b""), (307, "POST", b"[1]")])
def test_a_redirect_is_followed_and_the_declared_url_is_kept(origin, session, status, method, body):
    origin.add("/v2/cars", CARS)
    old = origin.add("/old", Reply(status=status, headers={"location": "v2/cars?a=1"}))
    response = session.send(Request(old, json=[1]))
    assert (origin.requests[1].method, origin.requests[1].body, origin.requests[1].query) == (method, body, "a=1")
    assert (response.url, response.resolve("page2")) == (old, f"{origin.url}/v2/page2")


@pytest.mark.parametrize(("target", "error"), [("/cars", LimitError), ("ftp://127.0.0.1/cars", RefusedResponseError)])
def test_a_redirect_loop_or_one_out_of_http_fails(origin, url, session, target, error):
    origin.inject(faults.redirect(target), times=None)
    with pytest.raises(error):
        session.send(url)


def test_cookies_come_back_and_are_not_stored(origin, url, session):
    response = session.send(origin.add("/enter", Reply(headers={"set-cookie": "visit=abc; Path=/"})))
    session.send(url)
    assert origin.requests[1].headers["cookie"] == "visit=abc"
    assert response.masked().headers["set-cookie"] == "***"


def test_origin_reroutes_requests_and_redirects_while_urls_stay_declared(origin):
    origin.inject(faults.redirect("https://cdn.invalid/cars"))
    with HttpSession(origin=origin.url) as session:
        response = session.send("https://cars.invalid/start?a=1")
    assert (response.url, response.json()) == ("https://cars.invalid/start?a=1", CARS)
    assert [(sent.host, sent.path) for sent in origin.requests] == [
        ("cars.invalid", "/start"),
        ("cdn.invalid", "/cars"),
    ]


def test_the_one_shot_helpers_use_the_same_loop(origin, url, session):
    origin.inject(faults.cut_json(), times=1)
    origin.inject(faults.bot_wall(), nth=3)
    assert http_get_with_retry(url, params={"a": 1}, headers={"X-A": "b"}, retry=QUICK).json() == CARS
    assert http_post_with_retry(url, json={"b": 2}, expect_json=True, session=session).json() == CARS
    assert [(sent.method, sent.params, sent.json) for sent in origin.requests] == [
        *[("GET", {"a": "1"}, None)] * 2,
        *[("POST", {}, {"b": 2})] * 2,
    ]


@pytest.mark.parametrize(
    ("declare", "error", "words"),
    [
        (lambda: Retry(attempts=0), DeclarationError, "attempts=0"),
        (lambda: Retry(backoff=-1), DeclarationError, "backoff=-1"),
        (lambda: http.Limits(body=0), DeclarationError, "body=0"),
        (lambda: Throttle(-1), DeclarationError, "min_interval"),
        (lambda: HttpSession(timeout=0), DeclarationError, "timeout=0"),
        (lambda: HttpSession(retry=3), DeclarationError, "Retry"),
        (lambda: HttpSession(throttle=0.5), DeclarationError, "Throttle"),
        (lambda: HttpSession(auth=("user", "password")), DeclarationError, "Basic"),
        (lambda: HttpSession(origin="localhost:8000"), ConfigurationError, "http://"),
    ],
)
def test_a_wrong_option_is_named(declare, error, words):
    with pytest.raises(error, match=words):
        declare()


def test_the_public_names_are_these():
    names = """
        AllOf Attempt AttemptTimeoutError Auth AuthError Basic Bearer CurlSessionFactory CurlTransport Cursor Decision
        DynamoThrottleBackend Fetch FetchCancelledError HTTPStatusError Header HeaderKey HttpSession HttpxTransport
        InvalidResponseError Limits LinkHeader LocalBackend NextLink NoMatch OAuthClientCredentials Offset Page
        PageNumber Paging PastEnd QueryKey QueryResult RateLimitError RefusedResponseError Request RequestErrorHandler
        RequestMeter Response Retry SessionFactory Throttle ThrottleBackend TransientHTTPError TransportError
        TruncatedResponseError ZyteSession ZyteSessionFactory default_request_error_handler distributed_throttle fetch
        http_get_with_retry http_post_with_retry raise_for_incomplete_body zyte_throttle
    """
    assert sorted(http.__all__) == names.split()


@pytest.mark.parametrize("auth", [http.Bearer(lambda: "t0k3n-t0k3n"), None])
def test_a_refusal_after_a_redirect_to_another_site_says_that_credentials_stayed_behind(auth):
    with (
        Origin({"/cars": Reply("Who are you?", 401)}) as www,
        Origin({"/cars": Reply(b"", 301, {"location": f"{www.url}/cars?sig=abc"})}) as bare,
        pytest.raises(HTTPStatusError) as refusal,
    ):
        http_get_with_retry(f"{bare.url}/cars", auth=auth)
    assert (f"redirected to {www.url}/cars, and credentials" in str(refusal.value)) == bool(auth)


def test_when_memory_runs_out_the_limit_to_lower_is_named():
    with Origin({"/": "x"}) as origin, pytest.raises(LimitError, match=r"Memory ran out.*Limits\(body=\).*max_bytes"):
        http_get_with_retry(origin.url, validate=lambda _: bytearray(2**60))
