"""Addresses: merging queries without respelling them, and telling sites apart."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from ipaddress import ip_address
from typing import Any
from urllib.parse import quote, unquote_plus, urlencode, urlsplit

import httpx

Site = tuple[str, str, int]
_PORTS = {"http": 80, "https": 443}
_PLAIN_QUERY = re.compile(r"[\w%&=.*~-]{1,2000}", re.ASCII)


@lru_cache(maxsize=256)
def site_of(url: str) -> Site:
    """Scheme, host and port. Raises ValueError for anything but an absolute HTTP address."""
    parts = urlsplit(url)
    if parts.scheme not in _PORTS or not parts.hostname:
        raise ValueError("it must start with http:// or https:// and name a host")
    return parts.scheme, parts.hostname, parts.port or _PORTS[parts.scheme]


def parse_url(url: str) -> httpx.URL:
    """`httpx.URL(url)`. That is a tenth of a request's cost, and the pages of a query differ only after the `?`."""
    address, _, query = url.partition("?")
    if not _PLAIN_QUERY.fullmatch(query) or "#" in address:
        return httpx.URL(url)
    parsed = httpx.URL(_parse_address(address))
    parsed._uri_reference = parsed._uri_reference._replace(query=query)
    return parsed


@lru_cache(maxsize=256)
def _parse_address(address: str) -> httpx.URL:
    return httpx.URL(address)


def same_site(home: Site, other: Site) -> bool:
    """Whether credentials meant for `home` may go to `other`: the same site, or its upgrade to HTTPS."""
    return home == other or (home == ("http", other[1], 80) and other == ("https", home[1], 443))


def with_params(url: str, params: Mapping[str, Any]) -> str:
    """`url` with `params` in place of its own of those names. None removes a name, and a list repeats it."""
    if not params:
        return url
    address, _, kept = without_params(url, lambda name, _: name in params).partition("?")
    pairs = [
        (name, str(item).lower() if isinstance(item, bool) else item)
        for name, value in params.items()
        for item in (value if isinstance(value, list | tuple) else [value])
        if item is not None
    ]
    query = "&".join(filter(None, (kept, urlencode(pairs, safe="*", quote_via=quote))))
    return f"{address}?{query}" if query else address


def without_params(url: str, unwanted: Callable[[str, str], bool]) -> str:
    """`url` without the parameters whose decoded name and value are `unwanted`."""
    address, _, query = url.partition("?")
    kept = "&".join(pair for pair in query.split("&") if not unwanted(*map(unquote_plus, pair.partition("=")[::2])))
    return f"{address}?{kept}" if kept else address


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
