"""Both transports, against the same faults on a real socket."""

import gzip
import socket
import ssl
import struct
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime

import httpx
import orjson
import pytest

from columnar_ingest.errors import ConfigurationError, LimitError
from columnar_ingest.http import (
    AttemptTimeoutError,
    CurlSessionFactory,
    CurlTransport,
    Decision,
    FetchCancelledError,
    HttpSession,
    HttpxTransport,
    InvalidResponseError,
    Limits,
    RefusedResponseError,
    Request,
    Retry,
    TransportError,
    TruncatedResponseError,
    default_request_error_handler,
)
from columnar_ingest.testing import Origin, Reply, faults
from tests.certificate import certificate_in
from tests.http.wire import CARS, QUICK, attempts, wait_until

BODY = orjson.dumps(CARS)


@pytest.fixture(params=[HttpxTransport, CurlTransport], ids=["httpx", "curl"])
def transport(request):
    return request.param


@pytest.fixture
def origin():
    with Origin({"/cars": CARS}) as origin:
        yield origin


@pytest.fixture
def connect(transport):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(HttpSession(**{"transport": transport(), "retry": QUICK} | options))


def raw(*steps):
    return lambda request, reply: Reply(wire=steps)


@pytest.mark.parametrize(
    ("reset", "of_httpx", "of_curl"), [(False, httpx.RemoteProtocolError, 18), (True, httpx.ReadError, 56)]
)
def test_a_short_content_length_is_raised_by_the_library_itself(transport, connect, reset, of_httpx, of_curl):
    evidence = []

    def handler(error):
        evidence.append(error)
        return default_request_error_handler(error)

    def serve(listener):
        connection, _ = listener.accept()
        with connection:
            connection.recv(65536)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nplain text, so no other check applies")

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        pool.submit(serve, listener)
        session = connect(error_handler=handler, retry=Retry(attempts=1))
        (attempt,) = attempts(session, f"http://127.0.0.1:{listener.getsockname()[1]}/")

    assert attempt.response is None
    assert isinstance(evidence[0], of_httpx) if transport is HttpxTransport else evidence[0].code == of_curl
    assert default_request_error_handler(evidence[0]) is Decision.RETRY


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        pytest.param(faults.cut_length(), TransportError, id="length"),
        pytest.param(faults.cut_chunks(), TransportError, id="chunks"),
        pytest.param(faults.hang_up(), TransportError, id="nothing"),
        pytest.param(raw(b"HTTP/1.1 200 OK\r\nContent-Ty"), TransportError, id="headers"),
        pytest.param(faults.cut_gzip(), TruncatedResponseError, id="gzip"),
        pytest.param(faults.cut_json(), TruncatedResponseError, id="json"),
        pytest.param(faults.cut_json(on_inner_brace=True), TruncatedResponseError, id="inner-brace"),
        pytest.param(
            raw(b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n", gzip.compress(BODY)[:-4]),
            TruncatedResponseError,
            id="gzip-trailer",
        ),
        pytest.param(faults.answer(BODY, headers={"content-encoding": "gzip"}), TruncatedResponseError, id="not-gzip"),
    ],
)
def test_a_cut_body_is_retried_and_never_kept(origin, connect, fault, kind):
    origin.inject(fault)
    first, second = attempts(connect(), f"{origin.url}/cars", expect_json=True)
    assert (type(first.error), first.response, first.final) == (kind, None, False)
    assert (second.number, second.error, second.response.body, second.final) == (2, None, BODY, True)


@pytest.mark.parametrize("fault", [faults.bot_wall(), faults.empty()], ids=["bot-wall", "empty"])
def test_a_200_without_json_is_retried_and_its_body_kept(origin, connect, fault):
    origin.inject(fault)
    first, second = attempts(connect(), f"{origin.url}/cars", expect_json=True)
    assert isinstance(first.error, InvalidResponseError)
    assert first.response.status == 200
    assert second.response.json() == CARS


def test_json_after_a_bom_and_labelled_html_is_read_and_kept_verbatim(origin, connect):
    origin.inject(faults.bom())
    origin.inject(faults.mislabel())
    response = connect().send(f"{origin.url}/cars", expect_json=True)
    assert (response.body, response.json()) == (b"\xef\xbb\xbf" + BODY, CARS)


@pytest.mark.parametrize(
    ("coding", "encoded"),
    [
        ("gzip", gzip.compress(BODY)),
        ("GZIP", gzip.compress(BODY[:100]) + gzip.compress(BODY[100:]) + b"\0\0"),
        ("deflate", zlib.compress(BODY)),
        ("deflate, gzip", gzip.compress(zlib.compress(BODY))),
        ("utf-8", BODY),
    ],
    ids=["gzip", "two-members", "zlib", "two-layers", "no-encoding-at-all"],
)
def test_content_encodings_are_undone(origin, connect, coding, encoded):
    assert connect().send(origin.add("/x", Reply(encoded, headers={"content-encoding": coding}))).body == BODY


def test_an_encoding_that_cannot_be_checked_is_neither_asked_for_nor_taken(origin, connect):
    url = origin.add("/x", Reply(b"\x0b\x01", headers={"content-encoding": "br"}))
    with pytest.raises(RefusedResponseError, match="br"):
        connect(headers={"Accept-Encoding": "br, zstd"}).send(url)
    assert origin.requests[0].headers["accept-encoding"] == "gzip"


@pytest.mark.parametrize(
    "fault", [faults.drip(0.05), faults.drip(0.05, headers=True), faults.delay(100)], ids=["body", "headers", "silence"]
)
def test_the_deadline_ends_a_slow_attempt(origin, connect, fault):
    origin.inject(fault)
    (attempt,) = attempts(connect(timeout=0.2, retry=Retry(attempts=1)), f"{origin.url}/cars")
    assert isinstance(attempt.error, AttemptTimeoutError)
    assert 0.2 <= attempt.elapsed < 15


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_deadline_ends_an_upload_or_handshake_that_nobody_reads(connect, scheme):
    with socket.create_server(("127.0.0.1", 0)) as deaf, pytest.raises(AttemptTimeoutError):
        connect(timeout=0.2, retry=Retry(attempts=1)).send(
            Request(f"{scheme}://127.0.0.1:{deaf.getsockname()[1]}/", content=bytes(16 << 20))
        )


def test_cancelling_ends_an_attempt_in_flight_and_the_session_goes_on(origin, connect):
    origin.inject(faults.delay(100))
    session, cancel = connect(timeout=200), threading.Event()
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(session.send, f"{origin.url}/cars", cancel=cancel)
        wait_until(lambda: origin.requests)
        cancel.set()
        assert isinstance(pending.exception(timeout=20), FetchCancelledError)
    assert session.send(f"{origin.url}/cars").body == BODY


@pytest.mark.parametrize(
    ("fault", "limits", "setting"),
    [
        (faults.gzip_bomb(), Limits(), "inflation="),
        (faults.gzip_bomb(), Limits(body=1 << 20), "body="),
        (faults.endless(), Limits(body=1 << 20), "body="),
        (raw(b"HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n", 100), Limits(), "body="),
        (faults.nesting_bomb(), Limits(), "nesting="),
        (faults.answer(b"[" * 100_000), Limits(), "nesting="),
    ],
    ids=["bomb", "bomb-by-size", "endless", "announced", "nested", "never-closed"],
)
def test_a_body_past_a_limit_is_refused_without_a_retry(origin, connect, fault, limits, setting):
    origin.inject(fault)
    (attempt,) = attempts(connect(limits=limits), f"{origin.url}/cars", expect_json=True)
    assert isinstance(attempt.error, LimitError)
    assert setting in str(attempt.error)


def test_a_body_of_exactly_the_limit_is_taken(origin, connect):
    assert connect(limits=Limits(body=len(BODY))).send(f"{origin.url}/cars").body == BODY


def test_what_is_declared_is_what_arrives(origin, connect):
    session = connect(headers={"X-Market": "us", "X-Both": "session"})
    headers = {"X-Both": "request", "X-City": "Köln", "X-Empty": ""}
    session.send(
        Request(f"{origin.url}/cars?a=1%2C2", method="put", params={"b": "x y"}, headers=headers, content=b"\0a")
    )
    session.send(Request(f"{origin.url}/cars", method="POST"))
    assert session.send(Request(f"{origin.url}/cars", method="HEAD")).body == b""
    session.send(f"{origin.url}/cars")
    put = origin.requests[0]
    assert (put.query, put.body) == ("a=1%2C2&b=x%20y", b"\0a")
    assert [put.headers[f"x-{name}"] for name in ("market", "both", "city", "empty")] == ["us", "request", "Köln", ""]
    assert "content-type" not in put.headers
    assert [(sent.method, sent.body) for sent in origin.requests[1:]] == [("POST", b""), ("HEAD", b""), ("GET", b"")]


def test_threads_keep_their_connections_and_get_their_own_answers(origin, connect):
    origin.add("/echo", lambda request: request.params)
    session = connect()
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda n: session.send(f"{origin.url}/echo?n={n}").json()["n"], range(100)))
    assert answers == [str(n) for n in range(100)]
    assert len({request.connection for request in origin.requests}) <= 4


def test_a_refused_connection_is_retried(connect):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        events = attempts(connect(), f"http://127.0.0.1:{bound.getsockname()[1]}/")
    assert [type(event.error) for event in events] == [TransportError] * 3
    assert "Gave up after 3 attempts" in str(events[-1].error)


def test_the_environments_proxy_is_used_but_not_for_loopback(origin, connect, monkeypatch):
    with Origin({"/cars": "by proxy"}) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "other.invalid")
        assert connect().send("http://cars.invalid/cars").body == b"by proxy"
        assert connect().send(f"{origin.url}/cars").body == BODY


def test_httpx_refuses_a_kind_of_proxy_that_it_cannot_time(origin):
    transport = HttpxTransport(proxy=origin.url.replace("http", "https"))
    with HttpSession(transport=transport) as session, pytest.raises(ConfigurationError, match="curl transport"):
        session.send("https://cars.invalid/cars")


@pytest.fixture
def certificate(tmp_path):
    return certificate_in(tmp_path)


def test_tls_works_when_trusted_and_fails_at_once_when_not(transport, connect, certificate):
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(certificate)
    trust = ssl.create_default_context(cafile=certificate) if transport is HttpxTransport else certificate
    with Origin({"/echo": lambda request: request.body}, tls=server) as origin:
        origin.inject(faults.cut_length())
        origin.inject(faults.delay(0.25), nth=2)
        request = Request(f"{origin.url}/echo", content=b"x" * 1_000_000)
        cut, whole = attempts(connect(transport=transport(verify=trust)), request)
        (untrusted,) = attempts(connect(), request)
    assert (cut.response, whole.response.body) == (None, request.body)
    assert "certificate" in str(untrusted.error).lower()


def test_curl_can_pass_for_a_browser(origin):
    origin.inject(faults.compress())
    with CurlSessionFactory(impersonate="chrome")() as session:
        assert session.send(f"{origin.url}/cars").body == BODY
    assert "Chrome/" in origin.requests[0].headers["user-agent"]
    with CurlSessionFactory(impersonate="mosaic")() as session, pytest.raises(ConfigurationError, match="mosaic"):
        session.send(f"{origin.url}/cars")


def test_a_response_says_when_it_came_and_how_long_it_took(origin, connect):
    origin.latency = 0.05
    before, start = datetime.now(UTC), time.monotonic()
    response = connect().send(f"{origin.url}/cars")
    assert before <= response.fetched_at <= datetime.now(UTC)
    assert 0.05 <= response.elapsed <= time.monotonic() - start
