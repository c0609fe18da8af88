"""The default transport. httpx times each read alone, so its sockets are wrapped to obey one deadline."""

import socket
import ssl
import threading
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import cache, partial
from typing import Any, TypeVar

import httpcore
import httpx

from columnar_ingest.errors import ConfigurationError
from columnar_ingest.http.body import BodyReader
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.transport import Answer, Lines, check_announced_size, proxy_for
from columnar_ingest.http.waiting import POLL, Deadline, interruptibly

T = TypeVar("T")


class HttpxTransport:
    """HTTP/1.1 through httpx. `verify` is an SSL context with your own trust; `proxy` overrides the environment's."""

    def __init__(self, *, verify: ssl.SSLContext | None = None, proxy: str | None = None) -> None:
        self._verify = verify
        self._proxy = proxy
        self._opening = threading.Lock()
        self._lines = Lines(self._open)

    def send(self, request: httpx.Request, deadline: Deadline, limits: Limits) -> Answer:
        with self._lines.to(request.url) as line, closing(line.ask(request, deadline)) as response:
            check_announced_size(request, response.headers, limits)
            body = BodyReader(response.headers, limits)
            assert isinstance(response.stream, httpx.SyncByteStream)
            for chunk in response.stream:
                body.feed(chunk)
            return Answer(response.status_code, response.headers, body.finish())

    def close(self) -> None:
        self._lines.close()

    def _open(self, url: httpx.URL) -> "_Line":
        with self._opening:
            trust = (self._verify or _default_trust()) if url.scheme == "https" else None
        return _Line(url, trust, proxy_for(url, self._proxy))


@cache
def _default_trust() -> ssl.SSLContext:
    return httpx.create_ssl_context()


class _Line(httpx.HTTPTransport):
    """One connection, which stands where HTTPTransport has its pool: that takes no network backend, and costs time."""

    _pool: Any

    def __init__(self, url: httpx.URL, trust: ssl.SSLContext | None, proxy: str | None) -> None:
        self._network = _Network()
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

    def ask(self, request: httpx.Request, deadline: Deadline) -> httpx.Response:
        self._network.deadline = deadline
        if self._pool.is_closed() or self._pool.has_expired():
            self._pool.close()
            self._pool = self._connections.create_connection(self._site)
        return self.handle_request(request)


class _Network(httpcore.NetworkBackend):
    deadline: Deadline

    def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore.NetworkStream:
        return self.establish(lambda seconds: httpcore.SyncBackend().connect_tcp(host, port, seconds))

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
