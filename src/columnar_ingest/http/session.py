"""The one loop through which every request is sent."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from http.cookiejar import CookieJar
from typing import Any, Protocol, Self, TypeAlias, TypedDict, Unpack

import httpx

from columnar_ingest.errors import ConfigurationError, DeclarationError, FetchError, IngestError
from columnar_ingest.http.errors import (
    AttemptTimeoutError,
    FetchCancelledError,
    InvalidResponseError,
    RefusedResponseError,
    TransportError,
    TruncatedResponseError,
)
from columnar_ingest.http.exchange import Exchange
from columnar_ingest.http.integrity import raise_for_incomplete_body, read_json
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.meter import RequestMeter
from columnar_ingest.http.models import Attempt, Request, Response, checked_headers
from columnar_ingest.http.redaction import scrub
from columnar_ingest.http.retry import (
    Decision,
    RequestErrorHandler,
    Retry,
    curl_code,
    default_request_error_handler,
    retry_after,
    status_error,
)
from columnar_ingest.http.settings import SessionOptions, check_session_options, stand_in_site
from columnar_ingest.http.throttle import Throttle, stand_in_scale
from columnar_ingest.http.transport import DEFAULT_HEADERS, Answer, Transport
from columnar_ingest.http.transport_httpx import HttpxTransport
from columnar_ingest.http.urls import is_loopback
from columnar_ingest.http.waiting import Deadline, sleep

log = logging.getLogger(__name__)

Validate: TypeAlias = Callable[[Response], object]
Accept: TypeAlias = Collection[int] | Callable[[Response], bool]


class Expectations(TypedDict, total=False):
    """What a caller may say about one request; see `HttpSession.request_events`."""

    expect_json: bool
    validate: Validate | None
    accept: Accept
    cancel: threading.Event | None


class SessionFactory(Protocol):
    """Opens a session for one run. The class `HttpSession` is one."""

    def __call__(self, **options: Unpack[SessionOptions]) -> "HttpSession": ...


class HttpSession:
    """Sends requests until they arrive whole, from any number of threads.

    `timeout` bounds one attempt, from the first byte sent to the last byte read. `origin` sends every request to
    another scheme, host and port, while responses keep the declared URL.
    """

    default_timeout = 60.0

    def __init__(
        self,
        *,
        transport: Transport | None = None,
        auth: httpx.Auth | None = None,
        throttle: Throttle | None = None,
        retry: Retry | None = None,
        timeout: float | None = None,
        headers: Mapping[str, str] | None = None,
        limits: Limits | None = None,
        error_handler: RequestErrorHandler | None = None,
        origin: str | None = None,
    ) -> None:
        check_session_options(
            SessionOptions(
                auth=auth,
                throttle=throttle,
                retry=retry,
                timeout=timeout,
                headers=headers,
                limits=limits,
                error_handler=error_handler,
            )
        )
        self.retry = retry or Retry()
        self.timeout = timeout or self.default_timeout
        self.limits = limits or Limits()
        self.meter = RequestMeter()
        self._transport = transport or HttpxTransport()
        self._auth = auth
        self._headers = DEFAULT_HEADERS | checked_headers(headers)
        self._error_handler = error_handler or default_request_error_handler
        self._stand_in = stand_in_site(origin) if origin else None
        self._scale = stand_in_scale()
        self._cookies = httpx.Cookies(_SharedJar())
        self._secrets: set[str] = set()
        self._throttles: list[Throttle] = []
        self._join(throttle or Throttle(0))

    def request_events(
        self,
        request: Request | str,
        *,
        expect_json: bool = False,
        validate: Validate | None = None,
        accept: Accept = (),
        cancel: threading.Event | None = None,
    ) -> Iterator[Attempt]:
        """Yield each attempt at `request`, up to a final one. Failure is an event, not an exception.

        `validate` sees every whole 2xx and objects by raising. `accept` lists statuses that are answers as they
        are, or is a function that says so. Raises FetchCancelledError once `cancel` is set, and ConfigurationError
        for a missing secret.
        """
        request = Request(request) if isinstance(request, str) else request
        for number in range(1, self.retry.attempts + 1):
            deadline = Deadline(self.timeout, cancel)
            exchange = Exchange(request, deadline, self._send, self._headers, self._auth, self._cookies, self._stand_in)
            exchange.secrets |= self._secrets
            response, error, wait = None, None, None
            try:
                response = exchange.run()
                self._judge(response, expect_json, validate, accept)
            except (FetchCancelledError, ConfigurationError):
                raise
            except Exception as caught:
                error, wait = self._settle(caught, response, exchange, number)
            if error and response:
                response = None if isinstance(error, TruncatedResponseError) else response.masked()
            yield Attempt(
                request=exchange.recorded(),
                number=number,
                response=response,
                error=error,
                elapsed=deadline.elapsed,
                final=wait is None,
            )
            if wait is None:
                return
            sleep(wait, cancel)

    def send(self, request: Request | str, **expectations: Unpack[Expectations]) -> Response:
        """The whole response. Raises the last attempt's error if there is none."""
        (last,) = deque(self.request_events(request, **expectations), maxlen=1)
        if last.error:
            raise last.error
        assert last.response is not None
        return last.response

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _join(self, throttle: Throttle) -> None:
        # An unpaced run against a stand-in has no business in a pool that real runs share.
        unpaced = self._stand_in and not self._scale
        self._throttles.append(Throttle(0, meter=throttle.meter) if unpaced else throttle)

    def _send(self, outgoing: httpx.Request, deadline: Deadline) -> Answer:
        scale = self._scale if self._scale != 1 and (self._stand_in or is_loopback(outgoing.url.host)) else 1.0
        waited = sum(throttle.acquire(deadline.cancel, scale=scale) for throttle in self._throttles)
        deadline.extend(waited)
        self.meter.record(waited)
        return self._deliver(outgoing, deadline)

    def _deliver(self, outgoing: httpx.Request, deadline: Deadline) -> Answer:
        if self._stand_in:
            scheme, host, port = self._stand_in
            headers = outgoing.headers.copy()
            headers["x-forwarded-host"] = headers.pop("host")
            url = outgoing.url.copy_with(scheme=scheme, host=host, port=port)
            outgoing = httpx.Request(outgoing.method, url, headers=headers, content=outgoing.read())
        return self._transport.send(outgoing, deadline, self.limits)

    def _judge(self, response: Response, expect_json: bool, validate: Validate | None, accept: Accept) -> None:
        try:
            raise_for_incomplete_body(response)
        except TruncatedResponseError:
            if expect_json:
                self.limits.check_nesting(response.body)  # endless nesting is not worth another attempt
            raise
        if accept(response) if callable(accept) else response.status in accept:
            return
        if not response.ok:
            raise status_error(response)
        if expect_json:
            read_json(response, self.limits)
        try:
            if validate and validate(response) is False:
                raise RefusedResponseError("The validation hook refused the response.")
        except Exception as error:
            if not isinstance(error, IngestError):  # the hook's own parser may have met a cut
                with suppress(InvalidResponseError):
                    read_json(response)
            raise

    def _settle(
        self, caught: Exception, response: Response | None, exchange: Exchange, number: int
    ) -> tuple[IngestError, float | None]:
        """The error to report, and the seconds until the next attempt if there is to be one."""
        decision = self._error_handler(caught)
        if not isinstance(decision, Decision):
            raise DeclarationError(f"An error handler must return a Decision, not {decision!r}.")
        asked = None if decision is Decision.FAIL else retry_after(caught, response)
        wait = self.retry.wait_after(number)
        final, note = decision is Decision.FAIL or number == self.retry.attempts, ""
        if asked is not None and asked > self.retry.max_retry_after:
            final = True
            note = (
                f" Retry-After asks for {asked:,.0f} s, beyond the ceiling of {self.retry.max_retry_after:g} s."
                " Run again later, or raise Retry(max_retry_after=)."
            )
        elif asked is not None or decision is Decision.PAUSE:
            self.meter.record_pause()
            for throttle in self._throttles:
                throttle.penalize(wait if asked is None else asked)
        if final and number > 1:
            note += f" Gave up after {number} attempts."
        error = _reportable(caught, exchange, note, answered=response is not None)
        log.log(logging.DEBUG if final else logging.INFO, "Attempt %d failed. %s", number, error)
        return error, None if final else wait


class _SharedJar(CookieJar):
    # CookieJar locks its writes, but not its iteration.
    def __iter__(self) -> Iterator[Any]:
        with self._cookies_lock:  # type: ignore[attr-defined]
            return iter(list(super().__iter__()))


def _reportable(caught: Exception, exchange: Exchange, note: str, *, answered: bool) -> IngestError:
    """`caught` as one of our errors, naming the request and holding no secret."""
    told = f"{type(caught).__name__}: {str(caught).rstrip('.')}."
    error: IngestError
    if isinstance(caught, IngestError):
        error, told = caught, str(caught)
    elif answered:
        error, told = RefusedResponseError(), f"The validation hook raised {told}"
    elif isinstance(caught, httpx.TimeoutException) or curl_code(caught) == 28:
        error = AttemptTimeoutError()
    elif isinstance(caught, httpx.TransportError) or curl_code(caught) is not None:
        error = TransportError()
    else:
        error = FetchError()
    request = exchange.recorded()
    error.args = (scrub(f"{request.method} {request.masked_url}: {told}{note}", exchange.secrets),)
    # A traceback prints the chain too, so a library's own exception is linked only if it is clean.
    error.__cause__ = caught if error is not caught and _is_clean(caught, exchange.secrets) else None
    error.__context__ = None
    return error


def _is_clean(error: BaseException | None, secrets: set[str]) -> bool:
    if error is None:
        return True
    return scrub(str(error), secrets) == str(error) and _is_clean(error.__cause__ or error.__context__, secrets)
