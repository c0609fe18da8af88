"""libcurl through curl-cffi, for origins that judge a client by its TLS handshake."""

import threading
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Unpack

import httpx

from columnar_ingest.errors import ConfigurationError
from columnar_ingest.http.addresses import is_public_only, public_addresses
from columnar_ingest.http.errors import TransportError
from columnar_ingest.http.limits import BodyReader, Limits
from columnar_ingest.http.session import HttpSession, SessionOptions
from columnar_ingest.http.transport import (
    Answer,
    Connections,
    check_announced_size,
    chosen_headers,
    proxy_for,
    refuse_proxy,
)
from columnar_ingest.http.urls import site_of
from columnar_ingest.http.waiting import Deadline, interruptibly


class CurlTransport:
    """Sends through libcurl, which can pass for a browser. Needs the extra `curl`.

    Args:
        impersonate: One of curl-cffi's browsers, such as "chrome".
        verify: A file of certificates to trust.
        proxy: A proxy's URL, in place of the environment's.
    """

    def __init__(
        self, *, impersonate: str | None = None, verify: str | Path | None = None, proxy: str | None = None
    ) -> None:
        if find_spec("curl_cffi") is None:
            raise ConfigurationError("The curl transport needs an extra: pip install 'columnar-ingest[curl]'.")
        public = is_public_only()
        self._idle_connections = Connections(
            lambda url: _CurlHandle(impersonate, verify, proxy_for(url, proxy), public)
        )

    def send(self, request: httpx.Request, deadline: Deadline, limits: Limits) -> Answer:
        with self._idle_connections.to(request.url) as connection:
            # curl-cffi has no progress callback, through which a silent transfer could be cancelled.
            return interruptibly(lambda: connection.perform(request, deadline, limits), deadline)

    def close(self) -> None:
        self._idle_connections.close()


@dataclass(frozen=True, kw_only=True)
class CurlSessionFactory:
    """For `Source(session=)`: sessions on a `CurlTransport`.

    Args:
        impersonate: One of curl-cffi's browsers, such as "chrome".
        proxy: A proxy's URL, in place of the environment's.
    """

    impersonate: str | None = None
    proxy: str | None = None

    def __call__(self, **options: Unpack[SessionOptions]) -> HttpSession:
        return HttpSession(transport=CurlTransport(impersonate=self.impersonate, proxy=self.proxy), **options)

    def __repr__(self) -> str:
        return f"CurlSessionFactory(impersonate={self.impersonate!r})"


class _CurlHandle:
    def __init__(self, impersonate: str | None, verify: str | Path | None, proxy: str | None, public: bool) -> None:
        from curl_cffi import Curl

        self._curl = Curl(cacert=str(verify or ""))
        self._impersonate = impersonate
        self._proxy = proxy
        self._public = public
        self._busy = threading.Lock()

    def perform(self, request: httpx.Request, deadline: Deadline, limits: Limits) -> Answer:
        with self._busy:
            transfer = _Transfer(request, deadline, limits)
            self._curl.reset()
            self._prepare(request, transfer, deadline.remaining())
            self._curl.perform()
            return transfer.finish()

    def close(self) -> None:
        # A handle that is still in an abandoned transfer is freed with it, by the garbage collector.
        if self._busy.acquire(blocking=False):
            self._curl.close()
            self._busy.release()

    def _prepare(self, request: httpx.Request, transfer: "_Transfer", seconds: float) -> None:
        from curl_cffi import CurlOpt
        from curl_cffi.requests.impersonate import resolve_latest_browser_type

        browser = resolve_latest_browser_type(self._impersonate)  # type: ignore[no-untyped-call]
        if browser and self._curl.impersonate(browser):
            raise ConfigurationError(f"curl-cffi cannot impersonate {self._impersonate!r}. Try 'chrome' or 'safari'.")
        headers = chosen_headers(request) if self._impersonate else dict(request.headers)
        # "name;" is how libcurl is told to send an empty header, and "name:" to leave out one of its own.
        lines = [f"{name}: {value}" if value else f"{name};" for name, value in headers.items()]
        lines += [f"{name}:" for name in ("expect", "content-type") if name not in headers]
        options: dict[CurlOpt, object] = {
            CurlOpt.URL: str(request.url.copy_with(userinfo=b"")),
            CurlOpt.CUSTOMREQUEST: request.method,
            CurlOpt.NOBODY: int(request.method == "HEAD"),
            CurlOpt.HTTPHEADER: [line.encode() for line in lines],
            CurlOpt.HTTP_CONTENT_DECODING: 0,
            CurlOpt.PROXY: self._proxy or "",
            CurlOpt.SUPPRESS_CONNECT_HEADERS: 1,
            CurlOpt.NOSIGNAL: 1,
            CurlOpt.TIMEOUT_MS: int(min(seconds, 2e6) * 1000) + 100,
            CurlOpt.HEADERFUNCTION: transfer.on_header,
            CurlOpt.WRITEFUNCTION: transfer.on_body,
        }
        if body := request.read():
            options |= {CurlOpt.POSTFIELDS: body, CurlOpt.POSTFIELDSIZE: len(body)}
        if self._public:
            port = site_of(str(request.url))[2]
            options[CurlOpt.RESOLVE] = [f"*:{port}:{self._checked_addresses(request.url.raw_host.decode())}"]
        for option, value in options.items():
            self._curl.setopt(option, value)

    def _checked_addresses(self, host: str) -> str:
        """libcurl would resolve the name again."""
        if self._proxy:
            refuse_proxy(host)
        try:
            return ",".join(f"[{address}]" if ":" in address else address for address in public_addresses(host))
        except OSError as error:
            raise TransportError(f"{host} cannot be resolved: {error}.") from error


class _Transfer:
    def __init__(self, request: httpx.Request, deadline: Deadline, limits: Limits) -> None:
        self._request = request
        self._deadline = deadline
        self._limits = limits
        self._status = 0
        self._fields: list[tuple[bytes, bytes]] = []
        self._body: BodyReader | None = None

    def on_header(self, line: bytes) -> int:
        self._deadline.remaining()
        name, colon, value = line.partition(b":")
        if line.startswith(b"HTTP/"):
            self._status, self._fields, self._body = int(line.split()[1]), [], None
        elif colon:
            self._fields.append((name, value.strip()))
        elif not line.strip() and self._body is None:
            headers = httpx.Headers(self._fields)
            check_announced_size(self._request, headers, self._limits)
            self._body = BodyReader(headers, self._limits)
        return len(line)

    def on_body(self, chunk: bytes) -> int:
        self._deadline.remaining()
        self._reader().feed(chunk)
        return len(chunk)

    def finish(self) -> Answer:
        return Answer(self._status, httpx.Headers(self._fields), self._reader().finish())

    def _reader(self) -> BodyReader:
        # libcurl reports success when the connection ends in the middle of the headers.
        if self._body is None:
            raise TransportError("The connection ended before the headers did.")
        return self._body
