"""A request, its response and the record of an attempt; and whether a body is whole."""

import hashlib
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, urljoin

import httpx
import orjson

from columnar_ingest.errors import DeclarationError, IngestError
from columnar_ingest.http import redaction
from columnar_ingest.http.errors import InvalidResponseError, RefusedResponseError, TruncatedResponseError
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.redaction import excerpt
from columnar_ingest.http.urls import same_site, site_of, with_params
from columnar_ingest.reader import flaws
from columnar_ingest.reader.charset import as_utf8
from columnar_ingest.reader.document import Json, dump, read_document
from columnar_ingest.reader.kernel import ANY_DEPTH, Flaw

_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_FORM = re.compile(rb"[\w%.\[\]-]+=[!-~]*")

_PEEK = 4096
_PARTNER = {b"{": b"}", b"[": b"]"}
# Text such as "[INFO] done" or "{{name}}" opens with a bracket too, but does not go on as JSON would.
_OPENS_JSON = re.compile(rb'\{\s*(["}]|$)|\[\s*([-\d"{}\[\]]|true|false|null|[a-z]{0,4}$)')


@dataclass(frozen=True, init=False, repr=False)
class Request:
    """One request, as declared.

    Args:
        url: An absolute HTTP address.
        method: By default GET, or POST if there is a body.
        params: Are merged into the URL's own query. None removes a name, and a list repeats it.
        headers: Are sent with it.
        json: The body, to be sent as JSON.
        content: Or the body as it is.
        context: Is never sent, but is stored with the responses.
        public: Names that look like credentials and are not, such as a cursor called `token`.
        home: An address on the site that the credentials belong to, when that is not `url`'s own.
        secret: Values in the URL or the body that are credentials, though no name says so, such as a key in the path.
    """

    url: str
    method: str
    headers: Mapping[str, str]
    body: bytes | None
    context: Mapping[str, Any]
    public: frozenset[str]
    home: str | None
    secret: frozenset[str] = frozenset()

    def __init__(
        self,
        url: str,
        *,
        method: str | None = None,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        json: Any = None,
        content: bytes | str | None = None,
        context: Mapping[str, Any] | None = None,
        public: Collection[str] = (),
        home: str | None = None,
        secret: Collection[str] = (),
    ) -> None:
        secret = [secret] if isinstance(secret, str) else list(secret)
        if not all(isinstance(value, str) for value in secret):
            raise DeclarationError("A Request's secret= takes text: one credential, or a list of them.")
        _check_url(url, secret)
        named = checked_headers(headers)
        body = content.encode() if isinstance(content, str) else content
        if json is not None:
            if body is not None:
                raise DeclarationError("A Request takes json= or content=, not both.")
            body = _dump(json, "json")
            named.setdefault("content-type", "application/json")
        method = (method or ("GET" if body is None else "POST")).upper()
        if not _TOKEN.fullmatch(method):
            raise DeclarationError(f"{method!r} is not an HTTP method.")
        vars(self).update(
            url=with_params(url.partition("#")[0], params or {}),
            method=method,
            headers=named,
            body=body,
            context=orjson.loads(_dump(dict(context), "context")) if context else {},
            public=frozenset([public] if isinstance(public, str) else public),
            home=home,
            secret=frozenset(filter(None, secret)),
        )

    @property
    def params(self) -> dict[str, str]:
        """The query, decoded. Of a repeated name, the last value."""
        return dict(parse_qsl(self.url.partition("?")[2], keep_blank_values=True))

    @property
    def json(self) -> Any:
        """A fresh copy of the body's JSON, or None if it has none."""
        try:
            return orjson.loads(self.body) if self.body else None
        except orjson.JSONDecodeError:
            return None

    @property
    def has_form(self) -> bool:
        """Whether the body is a form: parameters as in a query."""
        return bool(self.body and _FORM.fullmatch(self.body))

    @property
    def masked_url(self) -> str:
        """The URL as it may be stored or shown."""
        return self._masked[0]

    @property
    def masked_body(self) -> bytes | None:
        """The body as it may be stored or shown."""
        return self._masked[1]

    @property
    def secrets(self) -> frozenset[str]:
        """The credentials that were typed into the URL, the headers or the body."""
        return self._masked[2]

    @cached_property
    def id(self) -> str:
        """A hash of the request and its context without credentials: the same after a token is rotated."""
        address, _, query = self.masked_url.partition("?")
        headers = {name: value for name, value in self.headers.items() if not self.holds_secret(name)}
        pairs = sorted(query.split("&"), key=lambda pair: pair.partition("=")[0])
        head = orjson.dumps([self.method, address, pairs, headers, self.context], option=orjson.OPT_SORT_KEYS)
        return hashlib.sha256(head + (self.masked_body or b"")).hexdigest()[:24]

    def holds_secret(self, name: str) -> bool:
        """Whether this request's parameter or header of that name is taken for a credential."""
        return redaction.is_secret(name) and name.lower() not in map(str.lower, self.public)

    def replace(
        self,
        *,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        json: Any = None,
        context: Mapping[str, Any] | None = None,
        public: Iterable[str] = (),
        content: bytes | str | None = None,
        url: str | None = None,
    ) -> "Request":
        """A copy with `params`, `headers`, `context` and `public` merged in, and `json` or `content` as its body.

        `url` replaces the whole address, with its query.
        """
        same_body = json is None and content is None
        return Request(
            url or self.url,
            method=self.method if same_body or self.body is not None else None,
            params=params,
            headers={**self.headers, **checked_headers(headers)},
            json=json,
            content=self.body if same_body else content,
            context={**self.context, **(context or {})},
            public=self.public.union(public),
            home=self.home,
            secret=self.secret,
        )

    def follow(self, link: str) -> "Request":
        """A GET of a link that the origin gave. Its own query is kept, and credentials go along only at home."""
        home = self.home or self.url
        try:
            url = urljoin(self.url, link).partition("#")[0]
            _check_url(url)
        except (ValueError, DeclarationError):
            shown = redaction.scrub(redaction.mask_url(link), self.secrets)
            raise RefusedResponseError(f"The link {shown!r} is not an HTTP address.") from None
        own, typed = (dict(parse_qsl(address.partition("?")[2])) for address in (url, home))
        keys = {}
        if same_site(site_of(home), site_of(url)):
            keys = {name: value for name, value in typed.items() if self.holds_secret(name) and name not in own}
        # A `token` that the origin brought up is its cursor, not our credential.
        public = self.public | ({"token"} & own.keys() - typed.keys() - self.headers.keys())
        headers = {name: value for name, value in self.headers.items() if name != "content-type"}
        return Request(
            url, params=keys, headers=headers, context=self.context, public=public, home=home, secret=self.secret
        )

    @cached_property
    def _masked(self) -> tuple[str, bytes | None, frozenset[str]]:
        found = set(self.secret)
        # What a link adds, such as another host's signature, is masked but is not ours to withhold.
        redaction.mask_url(self.home or self.url, found, self.public)
        url = redaction.mask_url(self.url, public=self.public)
        if self.secret:
            url = redaction.scrub_url(url, self.secret)
        body = self._mask_body(found)
        for name, value in self.headers.items():
            if self.holds_secret(name):
                found |= redaction.header_secrets(name, value)
        return url, body, frozenset(found)

    def _mask_body(self, found: set[str]) -> bytes | None:
        # A form that was typed by hand may have spaces or accents, and its password is one all the same.
        if self.body and _FORM.match(self.body):
            form = redaction.mask_query(self.body.decode(errors="surrogateescape"), found, self.public)
            return redaction.scrub(form, self.secret).encode(errors="surrogateescape")
        if (document := self.json) is None:
            return self.body and redaction.scrub_body(self.body, self.secret)
        masked = redaction.mask_json(document, found, self.public, self.secret)
        return self.body if masked == document else orjson.dumps(masked)

    def __hash__(self) -> int:
        return hash((self.method, self.url, self.body))

    def __repr__(self) -> str:
        return f"<Request {self.method} {self.masked_url}>"


@dataclass(frozen=True, kw_only=True)
class Response:
    """A whole response. Its headers and body are as they came, so that paging can follow them; store `masked()`.

    Attributes:
        url: The declared request's, with secrets masked.
        method: Likewise.
        request_body: Likewise.
        status: The HTTP status.
        headers: By name, in lower case.
        body: After content decoding.
        fetched_at: When it came, in UTC.
        elapsed: The seconds that it took.
        final_url: Where any redirects ended.
        secrets: The credentials that were used, which `masked()` removes.
        to_json: Gives the JSON of a body that is something else, by its source's `parse`.
    """

    url: str
    method: str = "GET"
    request_body: bytes | None = field(default=None, repr=False)
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    body: bytes = field(default=b"", repr=False)
    fetched_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    elapsed: float = 0.0
    final_url: str | None = field(default=None, repr=False, compare=False)
    secrets: frozenset[str] = field(default=frozenset(), repr=False, compare=False)
    to_json: Callable[[], bytes] | None = field(default=None, repr=False, compare=False)

    @property
    def ok(self) -> bool:
        """Whether the status is 2xx."""
        return 200 <= self.status < 300

    def json(self) -> Any:
        """The body, parsed once. Raises TruncatedResponseError for a stump, InvalidResponseError for other text."""
        # Not a cached_property, which before Python 3.12 holds one lock for all instances.
        if "_document" not in vars(self):
            vars(self)["_document"] = read_json(self)[0].load()
        return vars(self)["_document"]

    def stored_request(self) -> Request:
        """The request as far as raw keeps it: without headers, and with its secrets masked."""
        return Request(self.url, method=self.method, content=self.request_body)

    def resolve(self, link: str) -> str:
        """A link in this response as an absolute address, relative to where any redirects ended."""
        return urljoin(self.final_url or self.url, link)

    def masked(self) -> "Response":
        """This response as it may be stored: without cookies, and with any credential that it echoes masked."""
        if not (self.secrets or any(map(redaction.is_secret, self.headers))) and self.final_url in (None, self.url):
            return self
        headers = {
            name: redaction.MASK if redaction.is_secret(name) else redaction.scrub(value, self.secrets)
            for name, value in self.headers.items()
        }
        in_body = filter(redaction.is_distinctive, self.secrets) if self.ok else self.secrets
        body = redaction.scrub_body(self.body, in_body)
        return replace(self, headers=headers, body=body, final_url=None, secrets=frozenset())


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One try at a request.

    Attributes:
        request: What was sent.
        number: Which try it was, from 1.
        response: The answer. One that was whole but refused is here too, masked; a cut body never is.
        error: Why it failed, or None if it succeeded.
        elapsed: The seconds that it took.
        final: Whether no attempt follows.
    """

    request: Request
    number: int
    response: Response | None
    error: IngestError | None
    elapsed: float
    final: bool


def checked_headers(headers: Mapping[str, str] | None) -> dict[str, str]:
    """`headers` with names in lower case. Text that would start another header is refused."""
    checked = {}
    for name, value in (headers or {}).items():
        text = str(value).strip()
        if not _TOKEN.fullmatch(name) or _CONTROL.search(text):
            raise DeclarationError(f"The header {name!r} has a line break or another character that HTTP forbids.")
        checked[name.lower()] = text
    return checked


def _check_url(url: str, secrets: Iterable[str] = ()) -> None:
    if not isinstance(url, str):
        raise DeclarationError(f"A Request's URL must be a string, not {type(url).__name__}.")
    try:
        host = site_of(url.partition("?")[0])[1]
        if _CONTROL.search(url) or "\t" in url or " " in host:
            raise ValueError("it has a line break, or another character that HTTP forbids")
    except ValueError as error:
        if redaction.may_hold_password(url):  # where it ends cannot be told, and the parser's error may quote it
            raise DeclarationError(
                "A URL with a password in it cannot be read. Start it with http:// or https://, and percent-encode "
                "the password."
            ) from None
        told = f"{redaction.mask_url(url)!r} is not a URL: {error}."
        raise DeclarationError(redaction.scrub(told, map(str.strip, secrets))) from None


def _dump(value: Any, argument: str) -> bytes:
    try:
        return dump(value)
    except TypeError as error:
        raise DeclarationError(f"A Request's {argument}= must be plain JSON: {error}.") from None


def raise_for_incomplete_body(response: "Response | httpx.Response") -> None:
    """Raise TruncatedResponseError if a 2xx body opens JSON that its end does not close.

    It decides by the two ends only, so a whole body takes constant time, and in doubt it lets the body through.

    Args:
        response: Ours, or one of httpx's.
    """
    if isinstance(response, httpx.Response):
        ok, body = response.is_success, response.content
    else:
        ok, body = response.ok, response.body
    head, tail = _head(body), body[-_PEEK:].rstrip()
    if ok and tail and _OPENS_JSON.match(head) and tail[-1:] != _PARTNER[head[:1]]:
        fault = read_document(as_utf8(body, response.headers.get("content-type"))[0])[1]
        raise _truncated(body, f" Before that, {fault}." if fault and fault.flaw is not Flaw.CUT else "")


def read_json(response: "Response", limits: Limits | None = None) -> tuple[Json, tuple[str, ...]]:
    """The body, checked to its last byte whatever its label says, and a note for each oddity that was let through.

    Raises TruncatedResponseError for a stump, InvalidResponseError for other text, and LimitError.
    """
    if response.to_json:
        response = replace(response, headers={}, body=response.to_json(), to_json=None)
    body, charset = as_utf8(response.body, response.headers.get("content-type"))
    document, fault = read_document(body, limits.nesting if limits else ANY_DEPTH)
    if fault is None:
        return document, flaws.notes(document.oddities, charset)
    if limits and fault.flaw is Flaw.TOO_DEEP:
        raise limits.too_deep(fault.offset)
    if fault.flaw is Flaw.CUT and (document.is_object or document.is_list):
        raise _truncated(response.body)
    raise_for_incomplete_body(response)
    if not (start := excerpt(body, response.secrets)):
        raise InvalidResponseError(f"HTTP {response.status} came with an empty body, where JSON was expected.")
    raise InvalidResponseError(f"HTTP {response.status} came with a body that is not JSON ({fault}): {start}")


def _head(body: bytes) -> bytes:
    return body[:_PEEK].removeprefix(BOM_UTF8).lstrip()


def _truncated(body: bytes, more: str = "") -> TruncatedResponseError:
    return TruncatedResponseError(f"The JSON is cut off after {len(body):,} bytes.{more}")
