"""What the clients that speak HTTP share: options, addresses, and paged fetches as one `Fetched`."""

import re
from base64 import b64decode, b64encode
from codecs import BOM_UTF8
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Annotated
from urllib.parse import parse_qsl, urlsplit

import httpx
from pydantic import AfterValidator, Field, GetPydanticSchema, field_validator

from columnar_ingest.catalog.clients.base import ClientOptions
from columnar_ingest.catalog.syntax.messages import remarks_length, warnings_length
from columnar_ingest.errors import ConfigurationError, DeclarationError, FetchError, IngestError
from columnar_ingest.http.auth import Secret, is_variable_name
from columnar_ingest.http.errors import FetchCancelledError, HTTPStatusError
from columnar_ingest.http.fetch import Fetch
from columnar_ingest.http.judge import Evidence, Judgement
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.models import Request, Response, checked_headers
from columnar_ingest.http.queries import Page
from columnar_ingest.http.redaction import is_secret
from columnar_ingest.http.retry import Retry
from columnar_ingest.http.session import WITHHELD, SessionOptions
from columnar_ingest.http.throttle import Throttle
from columnar_ingest.http.transport import Answer, HttpxTransport
from columnar_ingest.http.urls import without_params
from columnar_ingest.http.waiting import Deadline
from columnar_ingest.paths import parse_path
from columnar_ingest.raw.snapshots import Fetched
from columnar_ingest.verdict import Verdict

_SET_CURRENCY = "Set `currency` for the flow."
_BEFORE, _AFTER = "x-columnar-ingest-warnings", "x-columnar-ingest-remarks"
# These say where the list starts, which the client says again in its own requests.
_PAGING = ("page", "offset", "rest_route")


def _variable_name(name: str) -> str:
    if not is_variable_name(name):
        raise ValueError("give the name of an environment variable, such as ACME_TOKEN, and never the secret itself")
    return name


# As it is given, the name of a variable. `ClientOptions` puts a `SecretFile` in its place for a `*_file` twin.
Variable = Annotated[Secret, GetPydanticSchema(lambda _, schema_of: schema_of(str)), AfterValidator(_variable_name)]


class WebOptions(ClientOptions):
    """`timeout` bounds one attempt, and `interval` is the least time between two requests, both in seconds."""

    timeout: float = Field(default=120, gt=0)
    attempts: int = Field(default=5, ge=1)
    backoff: float = Field(default=0.5, ge=0)
    interval: float = Field(default=0, ge=0)
    headers: dict[str, str] = Field(default_factory=dict)

    @field_validator("headers")
    @classmethod
    def _hold_no_secret(cls, headers: dict[str, str]) -> dict[str, str]:
        if secret := next(filter(is_secret, headers), None):
            raise ValueError(
                f"{secret} holds a secret, and a configuration is stored. Use an option ending in _env or _file"
            )
        try:
            return checked_headers(headers)
        except DeclarationError as error:
            raise ValueError(str(error)) from None

    def session_options(self, auth: httpx.Auth | None, limits: Limits) -> SessionOptions:
        return SessionOptions(
            auth=auth,
            timeout=self.timeout,
            retry=Retry(attempts=self.attempts, backoff=self.backoff),
            throttle=Throttle(self.interval),
            headers=self.headers,
            limits=limits,
        )

    def require_both(self, first: str, second: str) -> None:
        if (getattr(self, first) is None) != (getattr(self, second) is None):
            raise ValueError(f"give both {first} and {second} (or their _file twins), or neither")


class PastMessages(HttpxTransport):
    """Sets aside what WordPress plugins print before and after JSON. `verbatim` puts it back."""

    def send(self, request: httpx.Request, deadline: Deadline, limits: Limits) -> Answer:
        answer = super().send(request, deadline, limits)
        body = answer.body
        start, end = warnings_length(body), len(body) - remarks_length(body)
        if not body[start : start + 4096].lstrip(BOM_UTF8 + b" \t\r\n").startswith((b"{", b"[")):
            start, end = 0, len(body)
        answer.headers[_BEFORE], answer.headers[_AFTER] = (
            b64encode(part).decode() for part in (body[:start], body[end:])
        )
        return replace(answer, body=body[start:end])


def verbatim(response: Response) -> Response:
    headers = dict(response.headers)
    before, after = (b64decode(headers.pop(name, "")) for name in (_BEFORE, _AFTER))
    return replace(response, headers=headers, body=before + response.body + after)


def checked_address(url: str) -> str:
    try:
        return Request(url).url
    except DeclarationError as error:
        raise ConfigurationError(f"The flow's url is wrong. {error}") from None


def shop_address(url: str, api_paths: str) -> str:
    """A shop's home address, from its bare host name or from any URL that goes on with `api_paths`.

    Its query, such as a language or a country, stays.
    """
    parts = urlsplit(checked_address(url if "://" in url else f"https://{url}"))
    if "@" in parts.netloc:
        raise ConfigurationError("The flow's url holds a secret, and a configuration is stored. Use the options.")
    for name, value in parse_qsl(parts.query):
        if value != {"page": "1", "offset": "0"}.get(name, value):
            raise ConfigurationError(f"The flow's url has {name}={value}, but a flow reads every page. Leave it out.")
    home = f"{parts.scheme}://{parts.netloc}{re.split(api_paths, parts.path)[0].rstrip('/')}"
    return without_params(f"{home}?{parts.query}", lambda name, _: name in _PAGING)


def page_size(shop: str, parameter: str, most: int) -> int | None:
    """The one that a shop's address gives, if any."""
    given = [value for name, value in parse_qsl(urlsplit(shop).query, keep_blank_values=True) if name == parameter]
    if given and not (len(given) == 1 and re.fullmatch("[1-9][0-9]{0,5}", given[0]) and int(given[0]) <= most):
        raise ConfigurationError(
            f"The flow's url has {parameter}={','.join(given)}, but the shop's pages hold from 1 to {most} products. "
            "Leave it out: a flow reads every page."
        )
    return int(given[0]) if given else None


def under(shop: str, path: str) -> str:
    """The address of `path` in a shop, with the query of the shop's own. `path` may have a query too."""
    home, _, query = shop.partition("?")
    return f"{home}/{path}{'&' if '?' in path else '?'}{query}" if query else f"{home}/{path}"


@dataclass
class Pages:
    """`parts` are the fetches that came whole, and `reasons` say what did not. `advice` is by HTTP status."""

    advice: dict[int, str]
    feeds: list[Response] = field(default_factory=list)
    context: list[Response] = field(default_factory=list)
    parts: list[Judgement] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def collect(self, run: Fetch, on_page: Callable[[Page], None] = lambda _: None) -> None:
        """Take every page of `run`. Raises if it is the first run, is short, and brought no record."""
        came = []
        for page in run:
            on_page(page)
            came.append((page.order, page.query.id, page.count, page.response))
        # An earlier pass of a query that then came whole may hold products that have since gone.
        whole = {query.id: query.passes for query in run.queries if query.verdict is Verdict.COMPLETE}
        for order, query, count, response in sorted(came, key=lambda page: page[0]):
            (self.feeds if count and whole.get(query, order[0]) == order[0] else self.context).append(response)
        self.notes += run.notes
        self.parts += [query.judgement() for query in run.queries if query.verdict is Verdict.COMPLETE]
        if run.verdict is not Verdict.COMPLETE:
            self.reasons += [*run.reasons, *dict.fromkeys(filter(None, map(self.advice_on, run.errors)))]
            if not self.feeds:
                raise FetchError(f"No product came. {' '.join(self.reasons)}")

    def advice_on(self, error: IngestError) -> str:
        is_explained = not isinstance(error, HTTPStatusError) or WITHHELD in str(error)
        return "" if is_explained else self.advice.get(getattr(error, "status", 0), "")

    def fetched(self, currency: str | None = None, **validators: str) -> Fetched:
        return Fetched.judged(
            Evidence(parts=self.parts, faults=self.reasons),
            feeds=self.feeds,
            context=self.context,
            notes=self.notes,
            currency=currency,
            validators=validators | ({"currency": currency} if currency else {}),
        )

    def ask_currency(
        self, ask: Callable[[], Response], path: str, last_known: str | None, *, advice: str | None = _SET_CURRENCY
    ) -> str | None:
        """The shop's currency. If it will not say, what it said last, so that no stored value is cleared."""
        try:
            self.context.append(response := ask())
            code = parse_path(path).first(response.json())
        except FetchCancelledError:
            raise
        except FetchError as error:
            code = error
        if isinstance(code, str) and re.fullmatch("[A-Z]{3}", code):
            return code
        if advice:
            self.notes.append(f"The shop did not tell its currency ({str(code)[:300]}). {advice}")
        return last_known
