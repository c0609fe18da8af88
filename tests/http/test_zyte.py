import time

import pytest

from columnar_ingest.errors import ConfigurationError, DeclarationError, LimitError
from columnar_ingest.http import (
    AuthError,
    HeaderKey,
    HttpSession,
    HTTPStatusError,
    InvalidResponseError,
    RateLimitError,
    RefusedResponseError,
    Request,
    Retry,
    Throttle,
    TransientHTTPError,
    TransportError,
    TruncatedResponseError,
    ZyteSession,
    ZyteSessionFactory,
    fetch,
    zyte_throttle,
)
from columnar_ingest.testing import Origin, Reply, ZyteStandIn, faults
from tests.http.wire import CARS, QUICK, attempts

KEY = "s3cr3t-zyte-key"
URL = "https://cars.invalid/cars"
ZYTE = "/v1/extract"


@pytest.fixture
def origin(monkeypatch):
    monkeypatch.setenv("ACME_ZYTE_API_KEY", KEY)
    with Origin({"/cars": CARS}) as origin:
        origin.add(ZYTE, ZyteStandIn(origin, KEY))
        yield origin


def connect(origin, **options):
    return ZyteSession("ACME", origin=origin.url, retry=QUICK, **{"min_interval": 0} | options)


def test_the_request_goes_through_zyte_and_the_targets_answer_comes_back(origin):
    origin.add("/cars", Reply(CARS, 201, {"x-total": "20"}))
    request = Request(URL, params={"a": 1}, json={"page": 2}, headers={"X-Market": "de", "Cookie": "zip=10115; b=2"})
    with connect(origin, zyte_options={"geolocation": "DE"}) as session:
        response = session.send(request, expect_json=True)
    outer, inner = origin.requests
    assert (outer.host, outer.json["geolocation"]) == ("api.zyte.com", "DE")
    assert (inner.method, inner.url, inner.json) == ("POST", f"{URL}?a=1", {"page": 2})
    assert inner.headers == {
        "host": "cars.invalid",
        "x-market": "de",
        "content-type": "application/json",
        "cookie": "zip=10115; b=2",
    }
    assert (response.url, response.status, response.headers) == (f"{URL}?a=1", 201, {"x-total": "20"})
    assert response.json() == CARS


@pytest.mark.parametrize(
    ("path", "fault", "error", "retried"),
    [
        ("/cars", faults.cut_json(), TruncatedResponseError, True),
        ("/cars", faults.bot_wall(), InvalidResponseError, True),
        ("/cars", faults.status(429), RateLimitError, True),
        ("/cars", faults.status(403), HTTPStatusError, False),
        ("/cars", faults.hang_up(), TransientHTTPError, True),
        ("/cars", faults.answer(b"a,b\n" * 2_600_000), LimitError, False),
        (ZYTE, faults.cut_json(), TruncatedResponseError, True),
        (ZYTE, faults.cut_length(), TransportError, True),
        (ZYTE, faults.answer({"url": URL}), InvalidResponseError, True),
        (ZYTE, faults.status(429, retry_after=0.01), RateLimitError, True),
        (ZYTE, faults.status(503), RateLimitError, True),
        (ZYTE, faults.status(403), AuthError, False),
        (ZYTE, faults.status(451), RefusedResponseError, False),
    ],
)
def test_faults_of_the_target_and_of_zyte_are_told_apart(origin, path, fault, error, retried):
    origin.inject(fault, path=path)
    with connect(origin) as session:
        first, *others = attempts(session, URL, expect_json=True)
    assert isinstance(first.error, error)
    assert [other.response.json() for other in others] == [CARS] * retried


def test_only_the_targets_404_can_be_accepted(origin):
    with connect(origin) as session:
        assert session.send("https://cars.invalid/none", accept=[404]).status == 404
        origin.inject(faults.status(404), path=ZYTE)
        with pytest.raises(RefusedResponseError, match="Zyte answered HTTP 404"):
            session.send(URL, accept=[404])


def test_the_key_is_not_shown_even_if_zyte_echoes_it(origin):
    origin.add(ZYTE, lambda request: Reply(f"{KEY} {request.headers['authorization']}", 401))
    with connect(origin) as session, pytest.raises(AuthError, match=r"\*\*\* Basic \*\*\*"):
        session.send(URL)


def test_the_targets_credentials_do_not_follow_a_redirect_through_zyte(origin):
    origin.inject(faults.redirect("https://cdn.invalid/cars"), path="/cars")
    with connect(origin, auth=HeaderKey("X-Door", lambda: "open-sesame")) as session:
        session.send(URL)
    assert origin.requests[0].json["followRedirect"] is False
    assert [request.headers.get("x-door") for request in origin.requests[1::2]] == ["open-sesame", None]


@pytest.mark.parametrize("options", [{"min_interval": 0.1}, {"throttle": Throttle(0.1)}])
def test_sessions_keep_to_the_keys_pool_and_to_their_own_throttle(origin, options):
    start = time.monotonic()
    for _ in range(3):
        with connect(origin, **options) as session:
            session.send(URL)
    assert origin.requests[-1].at - start >= 0.2


def test_the_prefix_names_the_pool_and_a_key_in_its_place_is_refused():
    assert zyte_throttle("BMW_STOLO").key == "zyte/bmw_stolo"
    with pytest.raises(DeclarationError, match="key_prefix"):
        ZyteSessionFactory("abcdef0123456789" * 2)


def test_the_factory_looks_for_its_key_when_a_run_starts(monkeypatch):
    required, optional = ZyteSessionFactory("LATE"), ZyteSessionFactory("LATE", optional=True)
    with pytest.raises(ConfigurationError, match="LATE_ZYTE_API_KEY"):
        required()
    assert type(optional()) is HttpSession
    monkeypatch.setenv("LATE_ZYTE_API_KEY", KEY)
    assert [type(factory(retry=QUICK)) for factory in (required, optional)] == [ZyteSession] * 2


@pytest.fixture
def waits(monkeypatch):
    """The seconds that would have been slept, and those for which the pools would have paused."""
    slept, paused = [], []
    monkeypatch.setattr("columnar_ingest.http.session.sleep", lambda seconds, cancel: slept.append(seconds))
    monkeypatch.setattr(Throttle, "penalize", lambda self, seconds: paused.append(seconds))
    return slept, paused


def by_default(origin):
    with ZyteSession("ACME", origin=origin.url, min_interval=0) as session:
        return attempts(session, URL)


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_zyte_is_waited_for_for_many_minutes_but_not_for_ever(origin, waits, status):
    origin.inject(faults.status(status), path=ZYTE, times=None)
    slept, paused = waits
    assert isinstance(by_default(origin)[-1].error, RateLimitError)
    assert 20 <= slept[0] <= 40
    assert max(slept) <= 630
    assert 20 * 60 < sum(slept) < 40 * 60
    assert set(slept) <= set(paused)


def test_being_told_to_wait_does_not_use_up_the_attempts_for_other_failures(origin, waits):
    statuses = iter([429] * 6 + [520] * 3)
    zyte = ZyteStandIn(origin, KEY)
    origin.add(ZYTE, lambda request: Reply("no", status) if (status := next(statuses, None)) else zyte(request))
    assert by_default(origin)[-1].response.json() == CARS
    assert [seconds >= 20 for seconds in waits[0]] == [True] * 6 + [False] * 3


@pytest.mark.parametrize(("path", "status", "tries"), [(ZYTE, 521, 2), (ZYTE, 520, 5), ("/cars", 429, 5)])
def test_a_permanent_failure_is_tried_twice_and_others_as_usual(origin, waits, path, status, tries):
    origin.inject(faults.status(status), path=path, times=None)
    assert len(by_default(origin)) == tries
    assert max(waits[0]) < 20


@pytest.mark.parametrize("status", [429, 503, 521])
@pytest.mark.parametrize(("retry", "tries"), [(Retry(attempts=3, backoff=1), [3, 3, 3]), (None, [8, 8, 2])])
def test_a_fetch_has_zytes_patience_unless_it_gives_its_own(origin, waits, status, retry, tries):
    origin.inject(faults.status(status), path=ZYTE, times=None)
    factory = ZyteSessionFactory("ACME", min_interval=0)
    run = fetch([Request(URL)], session=factory, origin=origin.url, retry=retry)
    assert list(run) == []
    assert (run.verdict, len(waits[0]) + 1) == ("short", tries[[429, 503, 521].index(status)])
