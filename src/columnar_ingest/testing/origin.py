"""An HTTP server on loopback that answers, and misbehaves, as a test tells it to."""

import logging
import socket
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from http.client import responses
from typing import TYPE_CHECKING, Any, BinaryIO, Self, TypeAlias, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

import orjson

if TYPE_CHECKING:
    import ssl

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Received:
    """A request as it arrived.

    Attributes:
        method: Such as GET.
        url: The whole URL.
        path: Its path, decoded.
        query: Its query, as it was sent.
        headers: By their names in lower case.
        body: Empty if there was none.
        at: When it came, by `time.monotonic()`.
        connection: The number of the connection that it came on, from 1.
    """

    method: str
    url: str
    path: str
    query: str
    headers: Mapping[str, str]
    body: bytes
    at: float
    connection: int

    @property
    def params(self) -> dict[str, str]:
        """The query, decoded. Of a repeated name, the last value."""
        return dict(parse_qsl(self.query, keep_blank_values=True))

    @property
    def json(self) -> Any:
        """The body's JSON, or None without a body."""
        return orjson.loads(self.body) if self.body else None

    @property
    def host(self) -> str:
        """The host that was declared, also when the session's `origin` sent the request here instead."""
        return self.headers.get("x-forwarded-host") or self.headers.get("host", "")


@dataclass(frozen=True)
class Reply:
    """A response.

    Args:
        body: Bytes, text or a JSON value.
        status: The HTTP status.
        headers: Are added to `content-type` and `content-length`.
        delay: The seconds before it is sent.
        wire: Replaces what is sent: bytes go out as they are, a number is a pause in seconds, and then the connection
            is closed.
    """

    body: Any = b""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0.0
    wire: Iterable[bytes | float] | None = None

    @property
    def content(self) -> bytes:
        """The body as bytes."""
        if isinstance(self.body, bytes):
            return self.body
        return self.body.encode() if isinstance(self.body, str) else orjson.dumps(self.body)

    def head(self, framing: Mapping[str, object]) -> bytes:
        """The status line and headers, with those of `framing` added."""
        kind = "text/plain; charset=utf-8" if isinstance(self.body, str) else "application/json"
        headers = {name.lower(): value for name, value in {"content-type": kind, **self.headers, **framing}.items()}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"HTTP/1.1 {self.status} {responses.get(self.status, 'Status')}\r\n{lines}\r\n".encode()


Handler: TypeAlias = Callable[[Received], Any]
Fault: TypeAlias = Callable[[Received, Reply], Reply]
AnyHandler = TypeVar("AnyHandler", bound=Handler)


@dataclass
class Injection:
    """A fault and the requests that get it. `hits` counts those that did."""

    fault: Fault
    path: str
    when: Callable[[Received], object] | None
    nth: int
    times: int | None
    seen: int = 0
    hits: int = 0

    def claims(self, request: Received) -> bool:
        if not _fits(request.path, self.path) or (self.when and not self.when(request)):
            return False
        self.seen += 1
        due = self.seen >= self.nth and (self.times is None or self.hits < self.times)
        self.hits += due
        return due


class Origin:
    """A server on loopback, from its creation until `close` or the end of its `with` block.

    Args:
        routes: The answer for each path, as `add` takes them.
        latency: Delays every answer by this many seconds.
        port: By default, a free one.
        tls: A server's context, to speak HTTPS.

    Attributes:
        url: Where it listens, without a final slash.
        requests: Every request so far.
    """

    def __init__(
        self,
        routes: Mapping[str, Any] | None = None,
        *,
        latency: float = 0.0,
        port: int = 0,
        tls: "ssl.SSLContext | None" = None,
    ) -> None:
        self.latency = latency
        self.requests: list[Received] = []
        self._routes: list[tuple[str, str | None, Any]] = [(path, None, to) for path, to in (routes or {}).items()]
        self._injections: list[Injection] = []
        self._tls = tls
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._connections: set[socket.socket] = set()
        self._listener = socket.create_server(("127.0.0.1", port), backlog=512)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._listener.getsockname()[1]}"
        self._acceptor = threading.Thread(target=self._accept, name="origin", daemon=True)
        self._acceptor.start()

    def add(self, path: str, answer: Any, *, method: str | None = None) -> str:
        """Add a route, ahead of the earlier ones, and return its URL.

        Args:
            path: May have `*` in it.
            answer: A `Reply`, a body, or a function from `Received` to either.
            method: The only method that it answers. By default, any.
        """
        self._routes.append((path, method and method.upper(), answer))
        return self.url + path

    def route(self, path: str, *, method: str | None = None) -> Callable[[AnyHandler], AnyHandler]:
        """`add` with this `path` and `method`, as a decorator of the function that answers."""

        def register(handler: AnyHandler) -> AnyHandler:
            self.add(path, handler, method=method)
            return handler

        return register

    def inject(
        self,
        fault: Fault,
        *,
        path: str = "*",
        when: Callable[[Received], object] | None = None,
        nth: int = 1,
        times: int | None = 1,
    ) -> Injection:
        """Spoil some answers. The result counts them as `hits`.

        Args:
            fault: One of `faults`, or any function of the request and the healthy reply that returns a `Reply`.
            path: Only requests for this path match. It may have `*` in it.
            when: Only requests for which this is true match.
            nth: The first matching request to spoil, from 1.
            times: How many to spoil, or None for all.
        """
        injection = Injection(fault, path, when, nth, times)
        with self._lock:
            self._injections.append(injection)
        return injection

    def heal(self) -> None:
        """Remove every injected fault."""
        with self._lock:
            self._injections.clear()

    def close(self) -> None:
        """Stop listening, and end the open connections."""
        if self._closed.is_set():
            return
        self._closed.set()
        # Closing a listener does not wake accept() everywhere; a connection does.
        socket.create_connection(self._listener.getsockname()).close()
        self._acceptor.join()
        self._listener.close()
        for connection in self._connections.copy():
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _accept(self) -> None:
        number = 0
        while True:
            connection, _ = self._listener.accept()
            if self._closed.is_set():
                return connection.close()
            number += 1
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
            self._connections.add(connection)
            threading.Thread(target=self._serve, args=(connection, number), name="origin", daemon=True).start()

    def _serve(self, connection: socket.socket, number: int) -> None:
        with suppress(OSError, ValueError), connection, connection.makefile("rb") as stream:
            while request := self._read(connection, stream, number):
                if not self._write(connection, request, self.answer(request)):
                    break
        self._connections.discard(connection)

    def _read(self, connection: socket.socket, stream: BinaryIO, number: int) -> Received | None:
        if not (line := stream.readline()):
            return None
        method, target, _ = line.decode().split()
        headers = {}
        while line := stream.readline().strip():
            name, _, value = line.decode().partition(":")
            headers[name.lower()] = value.strip()
        if headers.get("expect", "").lower() == "100-continue":
            connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = stream.read(int(headers.get("content-length", 0)))
        url = self.url + target if target.startswith("/") else target
        parts = urlsplit(url)
        return Received(method, url, unquote(parts.path), parts.query, headers, body, time.monotonic(), number)

    def answer(self, request: Received) -> Reply:
        """Log `request` and make its reply, faults included, without sending it."""
        try:
            with self._lock:
                self.requests.append(request)
                faults = [injection.fault for injection in self._injections if injection.claims(request)]
            reply = self._routed(request)
            for fault in faults:
                reply = fault(request, reply)
        except Exception as error:
            log.exception("The route for %s %s raised.", request.method, request.path)
            return Reply(f"The route raised {error!r}", 500)
        return reply

    def _routed(self, request: Received) -> Reply:
        for path, method, answer in reversed(self._routes):
            if _fits(request.path, path) and method in (None, request.method):
                given = answer(request) if callable(answer) else answer
                return given if isinstance(given, Reply) else Reply(given)
        return Reply({"error": f"no route for {request.method} {request.path}"}, 404)

    def _write(self, connection: socket.socket, request: Received, reply: Reply) -> bool:
        """Send the reply, and say whether the connection stays open."""
        wire = reply.wire
        if wire is None:
            content = reply.content
            wire = [reply.head({"content-length": len(content)}) + (b"" if request.method == "HEAD" else content)]
        # Counted from arrival, so that the time spent making the answer is part of the latency.
        if self._closed.wait(request.at + self.latency + reply.delay - time.monotonic()):
            return False
        for step in wire:
            if isinstance(step, bytes):
                connection.sendall(step)
            elif self._closed.wait(step):
                break
        return reply.wire is None and request.headers.get("connection") != "close"


def _fits(path: str, pattern: str) -> bool:
    return path == pattern or fnmatchcase(path, pattern)
