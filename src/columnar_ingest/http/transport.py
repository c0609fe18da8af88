"""What a transport does: one exchange, with no retry, redirect, cookie or credential of its own."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar
from urllib.request import getproxies, proxy_bypass

import httpx

from columnar_ingest.http.limits import Limits
from columnar_ingest.http.urls import is_loopback
from columnar_ingest.http.waiting import Deadline

DEFAULT_HEADERS = {"accept": "*/*", "user-agent": "columnar-ingest"}


@dataclass(frozen=True)
class Answer:
    """What came back, with the body decoded."""

    status: int
    headers: httpx.Headers
    body: bytes


class Transport(Protocol):
    """Sends requests from any number of threads."""

    def send(self, request: httpx.Request, deadline: Deadline, limits: Limits) -> Answer:
        """The whole answer. A failure of the connection is raised as the library's own exception."""

    def close(self) -> None:
        """Close the idle connections."""


class _Closeable(Protocol):
    def close(self) -> None: ...


Line = TypeVar("Line", bound=_Closeable)


class Lines(Generic[Line]):
    """Keep-alive connections, each lent to one thread at a time.

    httpcore's own pool looks over every connection, under one lock, twice for each request.
    """

    def __init__(self, open_line: Callable[[httpx.URL], Line]) -> None:
        self._open = open_line
        self._idle: defaultdict[Hashable, list[Line]] = defaultdict(list)
        self._lock = threading.Lock()

    @contextmanager
    def to(self, url: httpx.URL) -> Iterator[Line]:
        site = url.scheme, url.netloc
        with self._lock:
            line = self._idle[site].pop() if self._idle[site] else None
        line = line or self._open(url)
        try:
            yield line
        except BaseException:
            line.close()
            raise
        with self._lock:
            self._idle[site].append(line)

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, defaultdict(list)
        for lines in idle.values():
            for line in lines:
                line.close()


def proxy_for(url: httpx.URL, chosen: str | None) -> str | None:
    """The `chosen` proxy, or else the environment's, which is never used for loopback."""
    if chosen or is_loopback(url.host) or proxy_bypass(url.host):
        return chosen
    proxies = getproxies()
    return proxies.get(url.scheme) or proxies.get("all")


def check_announced_size(request: httpx.Request, headers: httpx.Headers, limits: Limits) -> None:
    """Refuse a body that is announced as too large, before any of it is read."""
    if request.method != "HEAD" and (length := headers.get("content-length", "")).isdecimal():
        limits.check_size(int(length), int(length))


def chosen_headers(request: httpx.Request) -> dict[str, str]:
    """The headers without our defaults, for a transport that has better ones."""
    return {name: value for name, value in request.headers.items() if DEFAULT_HEADERS.get(name) != value}
