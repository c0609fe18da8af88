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
    Throttle,
    TransientHTTPError,
    TransportError,
    TruncatedResponseError,
    ZyteSession,
    ZyteSessionFactory,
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
