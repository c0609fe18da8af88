"""Credentials reach the origin, and nothing else."""

import logging
import time
import traceback
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from columnar_ingest.errors import ConfigurationError, DeclarationError
from columnar_ingest.http import (
    AuthError,
    Basic,
    Bearer,
    HeaderKey,
    HttpSession,
    HTTPStatusError,
    OAuthClientCredentials,
    QueryKey,
    RefusedResponseError,
    Request,
)
from columnar_ingest.testing import Origin, Reply, TokenServer, faults
from tests.http.wire import CARS, QUICK, attempts

SECRET = "s3cr3t/k+y-0123456789"
QUOTED = "s3cr3t%2Fk%2By-0123456789"
BASIC = b64encode(f"reader:{SECRET}".encode()).decode()


class Custom(httpx.Auth):
    def auth_flow(self, request):
        request.headers["x-door"] = SECRET
        yield request


# The session's options, the request, and what the origin should see.
WAYS = {
    "header": ({"auth": HeaderKey("X-Door", "ACME_KEY")}, Request, SECRET),
    "query": ({"auth": QueryKey("door", "ACME_KEY")}, Request, f"door={QUOTED}"),
    **{
        f"query-{name}": ({"auth": QueryKey(name, "ACME_KEY")}, Request, f"{name}={QUOTED}")
        for name in ("api_key", "token")
    },
    "bearer": ({"auth": Bearer("ACME_KEY")}, Request, f"Bearer {SECRET}"),
    "basic": ({"auth": Basic("ACME_USER", "ACME_KEY")}, Request, f"Basic {BASIC}"),
    "custom": ({"auth": Custom()}, Request, SECRET),
    "session-header": ({"headers": {"X-Api-Key": SECRET}}, Request, SECRET),
    "typed-header": ({}, lambda url: Request(url, headers={"Authorization": f"Bearer {SECRET}"}), SECRET),
    "typed-query": ({}, lambda url: Request(url, params={"consumer_secret": SECRET}), QUOTED),
    "userinfo": ({}, lambda url: Request(url.replace("//", f"//reader:{QUOTED}@")), f"Basic {BASIC}"),
}


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("ACME_KEY", SECRET + "\n")
    monkeypatch.setenv("ACME_USER", "reader")


@pytest.fixture
def origin():
    with Origin({"/cars": CARS}) as origin:
        yield origin


@pytest.fixture(params=WAYS)
def way(request):
    options, declare, sent = WAYS[request.param]
    with HttpSession(retry=QUICK, **options) as session:
        yield session, declare, sent


def evidence(request):
    return f"{request.query} {' '.join(request.headers.values())}"


def leaks(text):
    return "s3cr3t" in text or BASIC in text


@pytest.mark.parametrize(
    "echo",
    [
        lambda request: Reply({"you sent": evidence(request)}, 500, {"x-debug": evidence(request)}),
        lambda request: Reply(f"<p>{evidence(request)}</p>"),
        lambda request: Reply({"self": evidence(request)}, headers={"link": f"<{request.url}>"}),
        lambda request: Reply(wire=[evidence(request).encode() + b"\r\n\r\n"]),
    ],
    ids=["error", "not-json", "success", "garbled"],
)
def test_a_secret_is_sent_but_never_kept_even_if_echoed(origin, way, echo, caplog):
    session, declare, sent = way
    caplog.set_level(logging.DEBUG, "columnar_ingest")
    events = attempts(session, declare(origin.add("/echo", echo)), expect_json=True)
    assert sent in evidence(origin.requests[0])
    kept = [caplog.text, repr(events)]
    for event in events:
        if event.error:
            kept += [*traceback.format_exception(event.error), str(vars(event.error))]
        if event.response:
            kept.append(str(vars(event.response if event.error else event.response.masked())))
    assert not leaks(" ".join(kept))


def test_credentials_follow_a_redirect_or_link_at_home(origin, way):
    session, declare, sent = way
    origin.inject(faults.redirect("/cars?moved=1"))
    first = declare(f"{origin.url}/cars")
    session.send(first.follow(session.send(first).resolve("?page=2")))
    assert [sent in evidence(request) for request in origin.requests] == [True] * 3


def test_credentials_do_not_follow_a_redirect_or_link_to_another_host(origin, way):
    session, declare, _ = way
    with Origin({"/cars": CARS}) as other:
        elsewhere = f"{other.url}/cars?signature=theirs-0123456789"
        origin.inject(lambda request, reply: Reply(status=302, headers={"location": f"{elsewhere}&{request.query}"}))
        first = declare(f"{origin.url}/cars")
        session.send(first)
        session.send(first.follow(f"{elsewhere}&{origin.requests[0].query}").follow("#again"))
    assert [(leaks(evidence(sent)), list(sent.params)) for sent in other.requests] == [(False, ["signature"])] * 2


def test_a_body_with_credentials_is_not_redirected_to_another_host(origin):
    with Origin() as other, HttpSession() as session:
        origin.inject(faults.redirect(other.url, 307))
        with pytest.raises(RefusedResponseError, match="another host"):
            session.send(Request(f"{origin.url}/cars", json={"password": SECRET}))
    assert not other.requests


@pytest.mark.parametrize("name", ["door", "token", "api_key"])
def test_a_next_link_that_repeats_our_key_sends_it_once_and_is_recorded_masked(origin, name):
    origin.inject(faults.cut_length())
    with HttpSession(auth=QueryKey(name, "ACME_KEY"), retry=QUICK) as session:
        cut, whole = attempts(session, Request(f"{origin.url}/cars").follow(f"?page=2&{name}={QUOTED}"))
    assert origin.requests[0].query == f"page=2&{name}={QUOTED}"
    assert cut.request.masked_url == whole.response.url == f"{origin.url}/cars?page=2&{name}=***"


def test_a_token_that_a_next_link_brings_is_a_cursor(origin):
    origin.add("/cars", lambda request: {"self": request.url})
    first = Request(f"{origin.url}/cars")
    with HttpSession() as session:
        stored = session.send(first.follow("?token=page-2-of-9")).masked()
    assert stored.url == stored.json()["self"] == f"{origin.url}/cars?token=page-2-of-9"
    assert first.follow("?token=a").id != first.follow("?token=b").id


def test_a_key_that_is_a_plain_word_does_not_damage_the_data(origin):
    with HttpSession() as session:
        assert session.send(f"{origin.url}/cars?key=dealer").masked().json() == CARS


def test_a_missing_secret_names_its_variable_when_a_request_is_sent(origin):
    with HttpSession(auth=Bearer("ACME_UNSET")) as session, pytest.raises(ConfigurationError, match="ACME_UNSET"):
        session.send(f"{origin.url}/cars")
    assert not origin.requests


def test_a_secret_given_in_place_of_its_name_is_refused_without_being_shown():
    with pytest.raises(DeclarationError, match="environment variable") as raised:
        Bearer(SECRET)
    assert not leaks(str(raised.value))


@pytest.fixture
def tokens(origin):
    tokens = TokenServer("reader", SECRET)
    origin.add("/token", tokens)
    origin.add("/cars", tokens.guard(lambda request: CARS))
    return tokens


def oauth(origin, **options):
    auth = OAuthClientCredentials("https://login.invalid/token", "ACME_USER", "ACME_KEY", **options)
    return HttpSession(auth=auth, origin=origin.url, retry=QUICK)


def test_an_expired_token_is_refreshed_once_for_the_whole_pool(origin, tokens):
    origin.latency = 0.01
    with oauth(origin) as session, ThreadPoolExecutor(8) as pool:
        for issued in (1, 2):
            events = pool.map(lambda _: attempts(session, "https://cars.invalid/cars"), range(24))
            assert [attempt.error for (attempt,) in events] == [None] * 24
            assert len(tokens.issued) == issued
            tokens.expire()


def test_a_token_near_its_end_is_replaced_before_it_is_refused(origin, tokens):
    tokens.expires_in = 0.05
    with oauth(origin, scope="read") as session:
        session.send("https://cars.invalid/cars")
        time.sleep(0.05)
        session.send("https://cars.invalid/cars")
    assert [request.path for request in origin.requests] == ["/token", "/cars"] * 2
    assert b"scope=read" in origin.requests[0].body


@pytest.mark.parametrize("fault", [faults.status(503), faults.cut_json(), faults.cut_length(), faults.bot_wall()])
def test_a_passing_failure_of_the_token_endpoint_is_retried(origin, tokens, fault):
    origin.inject(fault, path="/token")
    with oauth(origin) as session:
        first, second = attempts(session, "https://cars.invalid/cars")
    assert (first.response, second.response.json()) == (None, CARS)
    assert tokens.issued[0][:8] not in str(first.error)


def test_wrong_client_credentials_fail_at_once_without_being_shown(origin, tokens):
    origin.add("/token", lambda request: Reply(request.body, 401))
    with oauth(origin) as session:
        (attempt,) = attempts(session, "https://cars.invalid/cars")
    assert isinstance(attempt.error, AuthError)
    assert "client_secret=***" in str(attempt.error)


def test_a_fresh_token_that_is_refused_is_not_refreshed_for_ever(origin, tokens):
    origin.add("/cars", lambda request: Reply(evidence(request), 401))
    with oauth(origin) as session, pytest.raises(HTTPStatusError, match=r"401.*Bearer \*\*\*"):
        session.send("https://cars.invalid/cars")
    assert len(tokens.issued) == 2


def test_client_credentials_can_go_as_basic_auth(origin, tokens, monkeypatch):
    monkeypatch.setenv("ACME_KEY", "plain-secret")
    tokens.client_secret = "plain-secret"
    with oauth(origin, credentials_in="basic") as session:
        assert session.send("https://cars.invalid/cars").json() == CARS
    assert origin.requests[0].body == b"grant_type=client_credentials"
