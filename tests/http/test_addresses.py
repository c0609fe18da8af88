"""The rule as a pure function, and its wiring against our own origin. No other address is dialled."""

import socket

import pytest

from columnar_ingest.http import CurlTransport, HttpSession, HttpxTransport, NextLink, addresses, fetch
from columnar_ingest.http.addresses import is_public, public_addresses, public_only
from columnar_ingest.http.errors import PrivateAddressError
from columnar_ingest.testing import Origin, Reply

NOT_PUBLIC_V4 = """
0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.100.100.200 127.0.0.1 127.255.255.254 168.63.129.16 169.254.0.1
169.254.169.254 172.16.0.1 172.31.255.255 192.0.0.192 192.0.2.1 192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1
255.255.255.255
"""
NOT_PUBLIC_V6 = """
:: ::1 0:0:0:0:0:0:0:1 ::127.0.0.1 ::ffff:7f00:1 ::ffff:0:10.0.0.1 fe80::1 FE80::1%eth0 fec0::1 fc00::1
fd00:ec2::254 ff02::1 ff0e::1 64:ff9b:1::1 100::1 2001::1 2001:db8::1 2002:7f00:1:: 2002:a9fe:a9fe::
"""
PUBLIC_V4 = ["1.1.1.1", "9.255.255.255", "11.0.0.0", "100.128.0.1", "172.15.255.255", "172.32.0.0", "192.169.0.1"]
WRAPPINGS = ["{}", "::ffff:{}", "64:ff9b::{}"]


def test_only_the_addresses_of_hosts_on_the_internet_are_public():
    refused = [*(form.format(one) for one in NOT_PUBLIC_V4.split() for form in WRAPPINGS), *NOT_PUBLIC_V6.split()]
    allowed = [*(form.format(one) for one in PUBLIC_V4 for form in WRAPPINGS), "2606:4700::1111", "2002:101:101::"]
    assert [one for one in [*refused, *allowed, "", "localhost", "0x7f.1", "2130706433"] if is_public(one)] == allowed


def test_of_a_names_addresses_only_the_public_ones_remain(monkeypatch):
    answers = [(0, 0, 0, "", (one, 0)) for one in ("10.0.0.1", "1.1.1.1", "::1")]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: answers)
    assert public_addresses("shop.example") == ["1.1.1.1"]


@pytest.fixture
def origin():
    with Origin({"/": "ok"}) as origin:
        yield origin


@pytest.fixture(params=[HttpxTransport, CurlTransport])
def session(request, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with public_only():
        session = HttpSession(transport=request.param())
    with session:
        yield session


def only_first_is_public(monkeypatch):
    verdicts = [True]
    monkeypatch.setattr(addresses, "is_public", lambda address: address == "127.0.0.1" and verdicts and verdicts.pop())


@pytest.mark.parametrize("host", ["127.0.0.1", "LOCALHOST", "127.1", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"])
def test_loopback_is_refused_at_once_however_it_is_spelt(origin, session, host):
    (attempt,) = session.request_events(origin.url.replace("127.0.0.1", host))
    assert (type(attempt.error), origin.requests) == (PrivateAddressError, [])


def test_a_redirect_is_checked(origin, session, monkeypatch):
    only_first_is_public(monkeypatch)
    with Origin({"/": Reply(status=302, headers={"location": origin.url})}) as first:
        with pytest.raises(PrivateAddressError, match="PUBLIC_URLS_ONLY"):
            session.send(first.url)
        assert (len(first.requests), origin.requests) == (1, [])


def test_a_next_link_is_checked_on_the_fetchs_own_threads(origin, monkeypatch):
    only_first_is_public(monkeypatch)
    with Origin({"/": {"items": [1], "next": origin.url}}) as first, public_only():
        run = fetch(first.url, paging=NextLink("next"), records="items")
        assert ([page.records for page in run], run.verdict, origin.requests) == ([[1]], "short", [])
    assert "PUBLIC_URLS_ONLY" in " ".join(run.reasons)


def test_the_address_that_was_checked_is_the_one_dialled(origin, session, monkeypatch):
    """Left to itself, each library would find the origin by this name too, so only the lookups can tell."""
    looked_up, look_up = [], socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *a, **k: looked_up.append(host) or look_up(host, *a, **k))
    only_first_is_public(monkeypatch)
    assert session.send(origin.url.replace("127.0.0.1", "localhost")).body == b"ok"
    assert (looked_up.count("localhost"), origin.requests[0].host.partition(":")[0]) == (1, "localhost")


@pytest.mark.parametrize("transport", [HttpxTransport, CurlTransport])
def test_a_proxy_is_refused_since_it_would_dial_unchecked(origin, transport, monkeypatch):
    monkeypatch.setattr(addresses, "is_public", lambda address: address == "127.0.0.1")
    with public_only(), HttpSession(transport=transport(proxy=origin.url)) as session:
        (attempt,) = session.request_events(origin.url)
    assert ("A proxy would dial" in str(attempt.error), origin.requests) == (True, [])
