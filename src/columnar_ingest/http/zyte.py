"""Requests sent through Zyte API, and unwrapped so that the session sees the target's own answer."""

import logging
import os
import re
from base64 import b64decode, b64encode
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Unpack

import httpx
import orjson

from columnar_ingest.errors import DeclarationError, FetchError, LimitError
from columnar_ingest.http.auth import basic_header, read_secret
from columnar_ingest.http.dynamo import KeyedThrottle, distributed_throttle
from columnar_ingest.http.errors import (
    AuthError,
    InvalidResponseError,
    RateLimitError,
    RefusedResponseError,
    TransientHTTPError,
)
from columnar_ingest.http.limits import ACCEPT_ENCODING
from columnar_ingest.http.models import Response
from columnar_ingest.http.retry import Retry, retry_after, status_error
from columnar_ingest.http.session import HttpSession, SessionFactory, SessionOptions
from columnar_ingest.http.throttle import RequestMeter
from columnar_ingest.http.transport import DEFAULT_HEADERS, Answer, chosen_headers
from columnar_ingest.http.waiting import Deadline

log = logging.getLogger(__name__)

ENDPOINT = "https://api.zyte.com/v1/extract"
# Zyte cuts a longer body without saying so.
BODY_CAP = 10_000_000
_MIN_INTERVAL = 0.05
_NOT_FORWARDED = frozenset({"host", "content-length", "accept-encoding", "cookie"})
# The body has been decoded, whatever these say.
_STALE = frozenset({"content-encoding", "content-length", "transfer-encoding"})
# Zyte's own client waits 20 s at first and 630 s at most, without end. These waits come to about half an hour.
_WHILE_BUSY = Retry(attempts=8, backoff=20, max_backoff=630, max_retry_after=630)
_IF_PERMANENT = Retry(attempts=2, backoff=3)


class _BusyError(RateLimitError):
    """Zyte's own 429 or 503."""


class _PermanentError(TransientHTTPError):
    """Zyte's 521, which now and then is a ban that passes."""


def zyte_throttle(
    key_prefix: str,
    min_interval: float = _MIN_INTERVAL,
    *,
    local_min_interval: float | None = None,
    meter: RequestMeter | None = None,
) -> KeyedThrottle:
    """The pool of everybody who uses one Zyte key. It is named after the prefix, so the key is never seen.

    Args:
        key_prefix: The key is in the environment variable `<key_prefix>_ZYTE_API_KEY`.
        min_interval: The seconds between two requests of the pool.
        local_min_interval: The seconds between requests while this process is paced alone.
        meter: Counts the requests and their waits.
    """
    key = f"zyte/{_checked(key_prefix).lower()}"
    return distributed_throttle(key, min_interval, local_min_interval=local_min_interval, meter=meter)


class ZyteSession(HttpSession):
    """A session through Zyte API. It keeps to its key's pool, and to `throttle` as well.

    Args:
        key_prefix: The key is in the environment variable `<key_prefix>_ZYTE_API_KEY`.
        min_interval: The seconds between two requests of the pool.
        zyte_options: Further fields of Zyte's request, such as `geolocation`.
        options: Those of `HttpSession`. With `origin`, it is Zyte's endpoint that is rerouted. Without `retry`,
            Zyte's 429 and 503 are waited out for about half an hour, and its 521 is tried twice.
    """

    default_timeout = 200.0

    def __init__(
        self,
        key_prefix: str,
        *,
        min_interval: float = _MIN_INTERVAL,
        zyte_options: dict[str, Any] | None = None,
        **options: Unpack[SessionOptions],
    ) -> None:
        key = read_secret(_key_variable(key_prefix))
        super().__init__(**options)
        self._authorization = basic_header(key, "")
        self._secrets |= {key, self._authorization.removeprefix("Basic ")}
        self._zyte_options = zyte_options or {}
        self._retries: dict[type, Retry] = (
            {} if options.get("retry") else {_BusyError: _WHILE_BUSY, _PermanentError: _IF_PERMANENT}
        )
        pool, own = zyte_throttle(key_prefix, min_interval), options.get("throttle")
        if not (isinstance(own, KeyedThrottle) and own.key == pool.key):
            self._join(pool)

    def _retry_for(self, error: Exception) -> Retry:
        return self._retries.get(type(error), self.retry)

    def _deliver(self, outgoing: httpx.Request, deadline: Deadline) -> Answer:
        headers = DEFAULT_HEADERS | {
            "authorization": self._authorization,
            "content-type": "application/json",
            "accept-encoding": ACCEPT_ENCODING,
        }
        order = orjson.dumps(self._zyte_options | _order(outgoing))
        outer = super()._deliver(httpx.Request("POST", ENDPOINT, headers=headers, content=order), deadline)
        envelope = Response(
            url=ENDPOINT,
            status=outer.status,
            headers=dict(outer.headers),
            body=outer.body,
            secrets=frozenset(self._secrets),
        )
        if not envelope.ok:
            raise _zyte_error(envelope)
        return _unwrap(envelope)


@dataclass(frozen=True)
class ZyteSessionFactory:
    """For `Source(session=)`: sessions through Zyte API.

    Args:
        key_prefix: The key is in the environment variable `<key_prefix>_ZYTE_API_KEY`.
        optional: Whether a run without the key goes direct, instead of failing.
        direct: The factory of the session that is then used.
        min_interval: The seconds between two requests of the pool.
        zyte_options: Further fields of Zyte's request, such as `geolocation`.
    """

    key_prefix: str
    _: KW_ONLY
    optional: bool = False
    direct: SessionFactory = HttpSession
    min_interval: float = _MIN_INTERVAL
    zyte_options: dict[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        zyte_throttle(self.key_prefix, self.min_interval)

    def __call__(self, **options: Unpack[SessionOptions]) -> HttpSession:
        variable = _key_variable(self.key_prefix)
        if self.optional and not os.getenv(variable, "").strip():
            log.debug("%s is not set, so requests go direct.", variable)
            return self.direct(**options)
        return ZyteSession(self.key_prefix, min_interval=self.min_interval, zyte_options=self.zyte_options, **options)


def _order(request: httpx.Request) -> dict[str, Any]:
    order: dict[str, Any] = {
        "url": str(request.url.copy_with(userinfo=b"")),
        "httpRequestMethod": request.method,
        "httpResponseBody": True,
        "httpResponseHeaders": True,
        # The session follows redirects itself, so that credentials stay at home.
        "followRedirect": False,
    }
    if body := request.read():
        order["httpRequestBody"] = b64encode(body).decode()
    if headers := [{"name": n, "value": v} for n, v in chosen_headers(request).items() if n not in _NOT_FORWARDED]:
        order["customHttpRequestHeaders"] = headers
    if cookies := [pair.strip().partition("=") for pair in request.headers.get("cookie", "").split(";") if "=" in pair]:
        order["requestCookies"] = [{"name": n, "value": v, "domain": request.url.host} for n, _, v in cookies]
    return order


def _unwrap(envelope: Response) -> Answer:
    document = envelope.json()
    try:
        body = b64decode(document["httpResponseBody"], validate=True)
        fields = [(field["name"].lower(), field["value"]) for field in document.get("httpResponseHeaders") or ()]
        headers = httpx.Headers([pair for pair in fields if pair[0] not in _STALE], encoding="utf-8")
        status = int(document.get("statusCode") or 200)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InvalidResponseError("Zyte's answer has no readable httpResponseBody.") from None
    if len(body) >= BODY_CAP:
        raise LimitError(f"Zyte cuts bodies at {BODY_CAP:,} bytes, and this one is that long. Ask for smaller pages.")
    return Answer(status, headers, body)


def _zyte_error(envelope: Response) -> FetchError:
    """Never an HTTPStatusError, which an error handler would take for the target's."""
    error = status_error(envelope, "Zyte")
    if envelope.status in (429, 503):
        return _BusyError(str(error), retry_after=retry_after(error, envelope))
    if envelope.status == 521:
        return _PermanentError(str(error))
    if envelope.status in (401, 403):
        return AuthError(f"{error} Check the Zyte key and its account.")
    return TransientHTTPError(str(error)) if envelope.status >= 500 else RefusedResponseError(str(error))


def _key_variable(key_prefix: str) -> str:
    return f"{_checked(key_prefix).upper()}_ZYTE_API_KEY"


def _checked(key_prefix: str) -> str:
    # The text is not quoted, and 32 hex digits are refused, as somebody may have passed the key itself.
    if not re.fullmatch(r"(?![0-9a-f]{32}$)[a-z][a-z0-9_]*", key_prefix, re.IGNORECASE):
        raise DeclarationError("key_prefix is the start of a variable's name, such as 'ACME' for ACME_ZYTE_API_KEY.")
    return key_prefix
