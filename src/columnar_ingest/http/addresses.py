"""Keeping connections to public addresses, where strangers choose the URLs.

A name is resolved once, and an address that passed is the one dialled, so no later answer can lead elsewhere.
"""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from columnar_ingest.http.errors import PrivateAddressError

RULE = "COLUMNAR_INGEST_PUBLIC_URLS_ONLY is set"

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Python's own list of special ranges depends on its patch level. The last is Azure's agent on each host.
_SPECIAL = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "3fff::/20", "168.63.129.16/32")))

_public_only = ContextVar("public_only", default=False)


@contextmanager
def public_only(on: bool = True) -> Iterator[None]:
    """Transports that this thread makes within the block keep to public addresses, whichever thread uses them."""
    token = _public_only.set(on or _public_only.get())
    try:
        yield
    finally:
        _public_only.reset(token)


def is_public_only() -> bool:
    return _public_only.get()


def is_public(address: str) -> bool:
    """Whether an IP address is one host on the internet. An IPv6 address that wraps an IPv4 one counts as that."""
    try:
        ip = ip_address(address)
    except ValueError:
        return False
    if isinstance(ip, IPv6Address):
        if wrapped := IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour:
            return is_public(str(wrapped))
        if ip not in _GLOBAL_UNICAST:
            return False
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _SPECIAL)


def public_addresses(host: str) -> list[str]:
    """Those of `host`, however it is spelt. Raises `PrivateAddressError` if it has only others, and `OSError`."""
    found = list(dict.fromkeys(str(one[4][0]) for one in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)))
    if public := [address for address in found if is_public(address)]:
        return public
    named = host if host == found[0] else f"{host} ({found[0]})"
    raise PrivateAddressError(
        f"{named} is a loopback, private, link-local or reserved address, and {RULE}. Use a public URL."
    )


def dial(host: str, port: int, timeout: float, *, public: bool) -> socket.socket:
    """A connection to the first address of `host` that answers. With `public`, no other kind is tried."""
    *first, last = public_addresses(host) if public else [host]
    for address in first:
        try:
            return socket.create_connection((address, port), timeout / (len(first) + 1))
        except OSError:
            continue
    return socket.create_connection((last, port), timeout)
