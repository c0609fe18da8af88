"""Transports make one exchange, with no retry, redirect, cookie or credential of their own. The default is httpx."""

import socket
import ssl
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Generic, NoReturn, Protocol, TypeVar
from urllib.request import getproxies, proxy_bypass

import httpcore
import httpx
from httpcore._backends.sync import SyncStream

from columnar_ingest.errors import ConfigurationError
from columnar_ingest.http.addresses import RULE, dial, is_public_only, public_addresses
from columnar_ingest.http.errors import PrivateAddressError
from columnar_ingest.http.limits import BodyReader, Limits
from columnar_ingest.http.urls import is_loopback
from columnar_ingest.http.waiting import POLL, Deadline, interruptibly

DEFAULT_HEADERS = {"accept": "*/*", "user-agent": "columnar-ingest"}

T = TypeVar("T")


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


class Closable(Protocol):
    def close(self) -> None: ...


Connection = TypeVar("Connection", bound=Closable)


class Connections(Generic[Connection]):
    """Keep-alive connections, each lent to one thread at a time.

    httpcore's own pool looks over every connection, under one lock, twice for each request.
    """

    def __init__(self, connect: Callable[[httpx.URL], Connection]) -> None:
        self._open = connect
        self._idle: defaultdict[Hashable, list[Connection]] = defaultdict(list)
        self._lock = threading.Lock()

    @contextmanager
    def to(self, url: httpx.URL) -> Iterator[Connection]:
        site = url.scheme, url.netloc
        with self._lock:
            connection = self._idle[site].pop() if self._idle[site] else None
        connection = connection or self._open(url)
        try:
            yield connection
        except BaseException:
            connection.close()
            raise
        with self._lock:
            self._idle[site].append(connection)

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, defaultdict(list)
        for connections in idle.values():
            for connection in connections:
                connection.close()


def proxy_for(url: httpx.URL, chosen: str | None) -> str | None:
    """The `chosen` proxy, or else the environment's, which is never used for loopback."""
    if chosen or is_loopback(url.host) or proxy_bypass(url.host):
        return chosen
    proxies = getproxies()
    return proxies.get(url.scheme) or proxies.get("all")


def refuse_proxy(host: str) -> NoReturn:
    """For a connection that must be public. If the host itself is not, that is the fault to name."""
    with suppress(OSError):
        public_addresses(host)
    raise PrivateAddressError(
        f"A proxy would dial {host}, at an address that cannot be checked, and {RULE}. Connect directly "
        "(no_proxy=*), or unset that and have the proxy refuse private addresses."
    )


def check_announced_size(request: httpx.Request, headers: httpx.Headers, limits: Limits) -> None:
    """Refuse a body that is announced as too large, before any of it is read."""
    if request.method != "HEAD" and (length := headers.get("content-length", "")).isdecimal():
        limits.check_size(int(length), int(length))


def chosen_headers(request: httpx.Request) -> dict[str, str]:
    """The headers without our defaults, for a transport that has better ones."""
    return {name: value for name, value in request.headers.items() if DEFAULT_HEADERS.get(name) != value}


class HttpxTransport:
    """HTTP/1.1 through httpx.

    Args:
        verify: An SSL context with your own trust.
        proxy: A proxy's URL, in place of the environment's.
    """

    def __init__(self, *, verify: ssl.SSLContext | None = None, proxy: str | None = None) -> None:
        self._verify = verify
        self._proxy = proxy
        self._public = is_public_only()
        self._opening = threading.Lock()
        self._idle_connections = Connections(self._open)

    def send(self, request: httpx.Request, deadline: Deadline, limits: Limits) -> Answer:
        with (
            self._idle_connections.to(request.url) as connection,
            closing(connection.send(request, deadline)) as response,
        ):
            check_announced_size(request, response.headers, limits)
            body = BodyReader(response.headers, limits)
            assert isinstance(response.stream, httpx.SyncByteStream)
            for chunk in response.stream:
                body.feed(chunk)
            return Answer(response.status_code, response.headers, body.finish())

    def close(self) -> None:
        self._idle_connections.close()

    def _open(self, url: httpx.URL) -> "_HttpxConnection":
        with self._opening:
            trust = (self._verify or _default_trust()) if url.scheme == "https" else None
        return _HttpxConnection(url, trust, proxy_for(url, self._proxy), self._public)


@cache
def _default_trust() -> ssl.SSLContext:
    return httpx.create_ssl_context()


class _HttpxConnection(httpx.HTTPTransport):
    """One connection, which stands where HTTPTransport has its pool: that takes no network backend, and costs time."""

    _pool: Any

    def __init__(self, url: httpx.URL, trust: ssl.SSLContext | None, proxy: str | None, public: bool) -> None:
        if proxy and public:
            refuse_proxy(url.raw_host.decode())
        self._network = _Network(public)
        self._site = httpcore.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=b"/").origin
        via = httpx.Proxy(proxy if "://" in proxy else f"http://{proxy}") if proxy else None
        # _Stream uses the socket itself, which would bypass the inner layer of TLS within TLS.
        if via and via.url.scheme != "http":
            raise ConfigurationError(
                f"For a {via.url.scheme}:// proxy, use the curl transport; this one takes http://."
            )
        self._connections = httpcore.ConnectionPool(
            ssl_context=trust,
            proxy=httpcore.Proxy(str(via.url), auth=via.raw_auth) if via else None,
            keepalive_expiry=30,
            network_backend=self._network,
        )
        self._pool = self._connections.create_connection(self._site)

    def send(self, request: httpx.Request, deadline: Deadline) -> httpx.Response:
        self._network.deadline = deadline
        if self._pool.is_closed() or self._pool.has_expired():
            self._pool.close()
            self._pool = self._connections.create_connection(self._site)
        return self.handle_request(request)


class _Network(httpcore.NetworkBackend):
    deadline: Deadline

    def __init__(self, public: bool) -> None:
        self._public = public

    def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore.NetworkStream:
        return self.establish(partial(self._connect, host, port))

    def _connect(self, host: str, port: int, seconds: float) -> httpcore.NetworkStream:
        try:
            connection = dial(host, port, seconds, public=self._public)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError as error:
            raise (httpcore.ConnectTimeout if isinstance(error, TimeoutError) else httpcore.ConnectError)(
                error
            ) from error
        return SyncStream(connection)

    def establish(self, connect: Callable[[float], httpcore.NetworkStream]) -> httpcore.NetworkStream:
        """Name lookups and handshakes, unlike reads, cannot be made in slices."""
        seconds = self.deadline.remaining() + POLL
        return _Stream(interruptibly(lambda: connect(seconds), self.deadline, lambda late: late.close()), self)


class _Stream(httpcore.NetworkStream):
    def __init__(self, stream: httpcore.NetworkStream, network: _Network) -> None:
        self._stream = stream
        self._socket: socket.socket = stream.get_extra_info("socket")
        self._socket.settimeout(POLL)
        self._network = network

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._in_slices(lambda: self._socket.recv(max_bytes), httpcore.ReadError)

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        unsent = memoryview(buffer)
        while unsent:
            unsent = unsent[self._in_slices(partial(self._socket.send, unsent), httpcore.WriteError) :]

    def _in_slices(self, call: Callable[[], T], failure: type[Exception]) -> T:
        while True:
            self._network.deadline.remaining()
            try:
                return call()
            except OSError as error:
                # The socket's own timeout has no errno, unlike a connection that the system gave up.
                if error.errno or not isinstance(error, TimeoutError):
                    raise failure(error) from error

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.NetworkStream:
        return self._network.establish(lambda seconds: self._stream.start_tls(ssl_context, server_hostname, seconds))

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)

    def close(self) -> None:
        self._stream.close()
