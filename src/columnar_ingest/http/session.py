"""The one loop through which every request is sent: credentials, redirects, pacing and retries."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field
from http.cookiejar import CookieJar
from itertools import count
from typing import Any, Protocol, Self, TypeAlias, TypedDict, Unpack
from urllib.parse import parse_qsl, unquote, urlsplit

import httpx

from columnar_ingest.errors import (
    OUT_OF_MEMORY,
    ConfigurationError,
    DeclarationError,
    FetchError,
    IngestError,
    LimitError,
)
from columnar_ingest.http import redaction
from columnar_ingest.http.auth import Auth, basic_header
from columnar_ingest.http.errors import (
    AttemptTimeoutError,
    FetchCancelledError,
    InvalidResponseError,
    RefusedResponseError,
    TransportError,
    TruncatedResponseError,
)
from columnar_ingest.http.limits import ACCEPT_ENCODING, Limits
from columnar_ingest.http.models import (
    Attempt,
    Request,
    Response,
    checked_headers,
    raise_for_incomplete_body,
    read_json,
)
from columnar_ingest.http.redaction import mask_url, scrub
from columnar_ingest.http.retry import (
    Decision,
    RequestErrorHandler,
    Retry,
    curl_code,
    default_request_error_handler,
    retry_after,
    status_error,
)
from columnar_ingest.http.throttle import RequestMeter, Throttle, stand_in_scale
from columnar_ingest.http.transport import DEFAULT_HEADERS, Answer, HttpxTransport, Transport
from columnar_ingest.http.urls import Site, is_loopback, parse_url, same_site, site_of, without_params
from columnar_ingest.http.waiting import Deadline, sleep

# For each option, its type and how to say that.
Kinds = Mapping[str, tuple[Any, str]]

_KINDS: Kinds = {
    "retry": (Retry, "a Retry, such as Retry(attempts=5)"),
    "throttle": (Throttle, "a Throttle, such as Throttle(0.5)"),
    "auth": (httpx.Auth, "HeaderKey, QueryKey, Basic, Bearer or another httpx.Auth"),
    "limits": (Limits, "a Limits"),
    "headers": (Mapping, "a mapping of names to values"),
    "error_handler": (Callable, "a function"),
}

MAX_REDIRECTS = 10
WITHHELD = "credentials are never sent to another site"
_REDIRECTS = frozenset({301, 302, 303, 307, 308})
# Headers copied from a browser would otherwise misdescribe our body, or ask for encodings that we cannot check.
_OURS = frozenset({"content-length", "transfer-encoding", "accept-encoding"})

log = logging.getLogger(__name__)

Validate: TypeAlias = Callable[[Response], object]
Accept: TypeAlias = Collection[int] | Callable[[Response], bool]


class SessionOptions(TypedDict, total=False):
    """What every kind of session takes. None means the default."""

    auth: httpx.Auth | None
    throttle: Throttle | None
    retry: Retry | None
    timeout: float | None
    headers: Mapping[str, str] | None
    limits: Limits | None
    error_handler: RequestErrorHandler | None
    origin: str | None


def check_session_options(options: Mapping[str, Any]) -> None:
    """Of `options`, only those that `SessionOptions` names are looked at."""
    check_kinds(options, _KINDS)
    checked_headers(options.get("headers"))
    if (timeout := options.get("timeout")) is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise DeclarationError(f"timeout={timeout!r} must be a number of seconds above 0.")


def check_kinds(options: Mapping[str, object], kinds: Kinds) -> None:
    for name, (kind, wanted) in kinds.items():
        if (value := options.get(name)) is not None and not isinstance(value, kind):
            # The value is not quoted: a wrong auth= or headers= is likely to be a secret.
            raise DeclarationError(f"{name}= takes {wanted}, not a {type(value).__name__}.")


def stand_in_site(origin: str) -> Site:
    try:
        return site_of(origin)
    except ValueError as error:
        raise ConfigurationError(f"The origin {mask_url(origin)!r} is not an address: {error}.") from None


@dataclass
class Exchange:
    """`secrets` grows as credentials are used, so that even a failure can be told without them.

    `elsewhere` is the address on another site to which a request with credentials was redirected.
    """

    request: Request
    deadline: Deadline
    send: Callable[[httpx.Request, Deadline], Answer]
    headers: Mapping[str, str]
    auth: httpx.Auth | None
    cookies: httpx.Cookies
    stand_in: Site | None
    secrets: set[str] = field(default_factory=set)
    elsewhere: str | None = None

    def run(self) -> Response:
        self.secrets |= self.request.secrets
        if isinstance(self.auth, Auth):
            self.secrets.update(self.auth.secrets())
        hop = self.request
        for _ in range(MAX_REDIRECTS + 1):
            answer = self._visit(hop)
            if answer.status not in _REDIRECTS or "location" not in answer.headers:
                return self._response(hop, answer)
            hop = self._redirected(hop, answer)
            withheld = self.secrets and self._at_home(self.request.url) and not self._at_home(hop.url)
            self.elsewhere = hop.masked_url.partition("?")[0] if withheld else None
        raise LimitError(f"The origin redirected more than {MAX_REDIRECTS} times.")

    def recorded(self) -> Request:
        """The request for the record. A next link may repeat our key under any name, and then it is masked."""
        if self.request.home is None or not self.secrets:
            return self.request
        echoed = {name: redaction.MASK for name, value in self.request.params.items() if value in self.secrets}
        return self.request.replace(params=echoed) if echoed else self.request

    def _at_home(self, url: str) -> bool:
        if url is self.request.url and self.request.home is None:
            return True
        # A stand-in's links name its own address, where the real origin's would name the declared one.
        site = site_of(url)
        return site == self.stand_in or same_site(site_of(self.request.home or self.request.url), site)

    def _visit(self, hop: Request) -> Answer:
        at_home = self._at_home(hop.url)
        outgoing = self._outgoing(hop, at_home)
        if self.auth is None or not at_home:
            return self._send(outgoing)
        plain_headers, plain_url = dict(outgoing.headers), outgoing.url
        with closing(self.auth.sync_auth_flow(outgoing)) as flow:
            step = next(flow)
            while True:
                self._note_added(step, plain_headers, plain_url)
                answer = self._send(step)
                headers = [pair for pair in answer.headers.raw if pair[0].lower() != b"content-encoding"]
                try:
                    step = flow.send(httpx.Response(answer.status, headers=headers, content=answer.body, request=step))
                except StopIteration:
                    return answer

    def _outgoing(self, hop: Request, at_home: bool) -> httpx.Request:
        headers = {name: value for name, value in {**self.headers, **hop.headers}.items() if name not in _OURS}
        headers["accept-encoding"] = ACCEPT_ENCODING
        secret = {name for name in headers if (hop.holds_secret if name in hop.headers else redaction.is_secret)(name)}
        for name in secret:
            self.secrets |= redaction.header_secrets(name, headers[name])
        url = hop.url
        if not at_home:
            headers = {name: value for name, value in headers.items() if name not in secret and name != "host"}
            url = without_params(url, self._is_ours)
        elif "@" in (home := self.request.home or self.request.url) and (parts := urlsplit(home)).username:
            headers.setdefault("authorization", basic_header(unquote(parts.username), unquote(parts.password or "")))
            self.secrets |= redaction.header_secrets("authorization", headers["authorization"])
        try:
            encoded = httpx.Headers(headers, encoding="utf-8")
            return httpx.Request(hop.method, parse_url(url), headers=encoded, content=hop.body)
        except httpx.InvalidURL as error:
            raise RefusedResponseError(f"The address cannot be used: {error}.") from None

    def _is_ours(self, name: str, value: str) -> bool:
        """Whether a parameter holds a credential of the home site."""
        return value in self.secrets and (redaction.is_secret(name) or redaction.is_distinctive(value))

    def _note_added(self, step: httpx.Request, plain_headers: Mapping[str, str], plain_url: httpx.URL) -> None:
        if step.url.path != plain_url.path or step.url.host != plain_url.host:
            added = [(name, value) for name, value in step.headers.items() if redaction.is_secret(name)]
        else:
            added = [(name, value) for name, value in step.headers.items() if plain_headers.get(name) != value]
        for name, value in added:
            if name not in ("content-length", "content-type", "host"):
                self.secrets |= redaction.header_secrets(name, value)
        if step.url is not plain_url:
            new = set(parse_qsl(step.url.query.decode())) - set(parse_qsl(plain_url.query.decode()))
            # A signature comes with companions, such as its method and time, which are no secrets.
            self.secrets.update(value for name, value in new if len(new) == 1 or redaction.is_secret(name))

    def _send(self, outgoing: httpx.Request) -> Answer:
        if len(self.cookies.jar):
            self.cookies.set_cookie_header(outgoing)
        answer = self.send(outgoing, self.deadline)
        if "set-cookie" in answer.headers:
            self.cookies.extract_cookies(httpx.Response(answer.status, headers=answer.headers, request=outgoing))
        return answer

    def _redirected(self, hop: Request, answer: Answer) -> Request:
        target = hop.follow(answer.headers["location"])
        if answer.status == 303 or (answer.status in (301, 302) and hop.method == "POST"):
            return target
        if hop.masked_body != hop.body and not self._at_home(target.url):
            raise RefusedResponseError("The origin redirects a body with credentials in it to another host.")
        return Request(
            target.url,
            method=hop.method,
            headers=hop.headers,
            content=hop.body,
            public=hop.public,
            home=target.home,
            secret=hop.secret,
        )

    def _response(self, hop: Request, answer: Answer) -> Response:
        distinctive = [secret for secret in self.secrets if redaction.is_distinctive(secret)]
        body = self.request.masked_body
        return Response(
            url=redaction.scrub(self.recorded().masked_url, distinctive),
            method=self.request.method,
            request_body=body and redaction.scrub_body(body, distinctive),
            status=answer.status,
            headers=dict(answer.headers.items()),
            body=answer.body,
            elapsed=self.deadline.elapsed,
            final_url=hop.url,
            secrets=frozenset(self.secrets),
        )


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

    Args:
        transport: What makes one exchange. By default, `HttpxTransport`.
        auth: Adds credentials to each request.
        throttle: Keeps the requests apart.
        retry: How often and how soon a failed request is sent again.
        timeout: The seconds that one attempt may take, from the first byte sent to the last byte read.
        headers: Are sent with every request.
        limits: How large, how compressed and how deep a body may be.
        error_handler: Is given each failed attempt's exception, and returns a `Decision`.
        origin: Send every request to this scheme, host and port instead. Responses keep the declared URL.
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
        check_session_options(locals())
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
        failures: Counter[Retry] = Counter()
        for number in count(1):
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
                error, wait = self._settle(caught, response, exchange, failures)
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

    def _retry_for(self, error: Exception) -> Retry:
        """The patience for this failure. Each `Retry` counts its own failures."""
        return self.retry

    def _settle(
        self, caught: Exception, response: Response | None, exchange: Exchange, failures: Counter[Retry]
    ) -> tuple[IngestError, float | None]:
        """The error to report, and the seconds until the next attempt if there is to be one."""
        decision = self._error_handler(caught)
        if not isinstance(decision, Decision):
            raise DeclarationError(f"An error handler must return a Decision, not {decision!r}.")
        asked = None if decision is Decision.FAIL else retry_after(caught, response)
        retry = self._retry_for(caught)
        failures[retry] += 1
        number, wait = failures.total(), retry.wait_after(failures[retry])
        final, note = decision is Decision.FAIL or failures[retry] == retry.attempts, ""
        if asked is not None and asked > retry.max_retry_after:
            final = True
            note = (
                f" Retry-After asks for {asked:,.0f} s, beyond the ceiling of {retry.max_retry_after:g} s."
                " Run again later, or raise Retry(max_retry_after=)."
            )
        elif asked is not None or decision is Decision.PAUSE:
            self.meter.record_pause()
            for throttle in self._throttles:
                throttle.penalize(wait if asked is None else asked)
        if exchange.elsewhere and response and response.status < 429:
            note += (
                f" The origin had redirected to {exchange.elsewhere}, and {WITHHELD}."
                " If that is its own address, use it as the URL."
            )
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
    elif isinstance(caught, MemoryError):
        error = LimitError()
        told = f"{OUT_OF_MEMORY} lower concurrency, the page size, or Limits(body=), which in a flow is `max_bytes`."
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


def http_get_with_retry(
    url: str,
    *,
    params: Mapping[str, Any] | None = None,
    expect_json: bool = False,
    validate: Validate | None = None,
    session: HttpSession | None = None,
    **options: Unpack[SessionOptions],
) -> Response:
    """GET a whole response.

    Args:
        url: The address.
        params: Are merged into its query.
        expect_json: Whether a body that is not whole JSON is a failed attempt.
        validate: Is given the `Response`, and refuses it by raising or by returning False.
        session: An open session to send through.
        options: Those of `HttpSession`, if there is no `session`.
    """
    request = Request(url, params=params, headers=options.pop("headers", None))
    return _send(request, expect_json, validate, session, options)


def http_post_with_retry(
    url: str,
    *,
    params: Mapping[str, Any] | None = None,
    json: Any = None,
    content: bytes | str | None = None,
    expect_json: bool = False,
    validate: Validate | None = None,
    session: HttpSession | None = None,
    **options: Unpack[SessionOptions],
) -> Response:
    """POST for a whole response. The request may be sent more than once, so it should only be a question.

    Args:
        url: The address.
        params: Are merged into its query.
        json: The body, to be sent as JSON.
        content: Or the body as it is.
        expect_json: Whether a body that is not whole JSON is a failed attempt.
        validate: Is given the `Response`, and refuses it by raising or by returning False.
        session: An open session to send through.
        options: Those of `HttpSession`, if there is no `session`.
    """
    headers = options.pop("headers", None)
    request = Request(url, method="POST", params=params, headers=headers, json=json, content=content)
    return _send(request, expect_json, validate, session, options)


def _send(
    request: Request, expect_json: bool, validate: Validate | None, session: HttpSession | None, options: SessionOptions
) -> Response:
    if session and options:
        raise DeclarationError(f"With session=, give {', '.join(options)} to the session itself.")
    with nullcontext(session) if session else HttpSession(**options) as sender:
        return sender.send(request, expect_json=expect_json, validate=validate)
