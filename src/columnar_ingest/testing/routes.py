"""Ready-made routes: a paged list with the habits of real ones, a token endpoint, and a stand-in for Zyte API."""

import threading
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from ipaddress import ip_address
from secrets import token_urlsafe
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from columnar_ingest.testing.origin import Handler, Origin, Received, Reply

Record = Mapping[str, Any]

_BODY_CAP = 10_000_000
_REQUEST_CAP = 400_000


@dataclass
class Catalogue:
    """A route that serves records in every style of paging at once.

    It reads `limit` and one of `offset`, `page` (from 1) and `cursor` from the query, the JSON body or its
    `variables`; any other of them that names a field is a filter. It answers with `items`, `total`, `next_cursor`
    and `next`, and with `Link` and `X-Total-Count` headers.

    Args:
        records: The records, or how many to generate.
        page_size: The size of a page when no `limit` is given.
        page_cap: The most on a page, whatever was asked.
        result_cap: Nothing is served beyond it, though the total says more.
        state_total: Whether answers have the total.
        ignore_position: Always serve the first page.
        repeat_cursor_at: From this offset on, cursor and link lead to the same page again.
        changes: By the number of a request, from 1, a function that edits the list of records just before it, as a sale
            or a new sort order would.
    """

    records: int | list[Record]
    _: KW_ONLY
    page_size: int = 20
    page_cap: int | None = None
    result_cap: int | None = None
    state_total: bool = True
    ignore_position: bool = False
    repeat_cursor_at: int | None = None
    changes: Mapping[int, Callable[[list[Record]], object]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.items = _generated(self.records) if isinstance(self.records, int) else list(self.records)
        self._served = 0
        self._lock = threading.Lock()

    def __call__(self, request: Received) -> Reply:
        body = request.json or {}
        given = {**request.params, **body, **(body.get("variables") or {})}
        asked = {name: str(value) for name, value in given.items() if value is not None}
        try:
            start, size = self._window(asked)
        except ValueError:
            return Reply({"error": "limit, offset, page or cursor is not valid"}, 400)
        with self._lock:
            self._served += 1
            if change := self.changes.get(self._served):
                change(self.items)
            matches = self._matching(asked)
            total = len(matches)
            reach = total if self.result_cap is None else min(total, self.result_cap)
            page = matches[start : min(start + size, reach)]
        stuck = self.repeat_cursor_at is not None and start >= self.repeat_cursor_at
        cursor = f"c{start if stuck else start + size}" if stuck or start + size < reach else None
        kept = {name: value for name, value in request.params.items() if name not in ("offset", "page")}
        link = cursor and f"{request.url.partition('?')[0]}?{urlencode(kept | {'cursor': cursor})}"
        document: dict[str, Any] = {"items": page, "next_cursor": cursor, "next": link}
        headers = {"link": f'<{link}>; rel="next"'} if link else {}
        if self.state_total:
            document["total"], headers["x-total-count"] = total, str(total)
        return Reply(document, headers=headers)

    def _window(self, asked: Mapping[str, str]) -> tuple[int, int]:
        size = int(asked.get("limit", self.page_size))
        size = min(size, self.page_cap or size)
        if asked.get("cursor"):
            start = int(asked["cursor"].removeprefix("c"))
        else:
            start = (int(asked["page"]) - 1) * size if "page" in asked else int(asked.get("offset", 0))
        if start < 0 or size < 1:
            raise ValueError
        return 0 if self.ignore_position else start, size

    def _matching(self, asked: Mapping[str, str]) -> list[Record]:
        matches = self.items
        for name in asked.keys() & (matches[0].keys() if matches else ()):
            matches = [record for record in matches if str(record.get(name)) == asked[name]]
        return matches


@dataclass
class TokenServer:
    """A route that grants OAuth tokens for client credentials.

    Args:
        client_id: The only id that it accepts.
        client_secret: The secret of that id.
        uses: How many requests a token is good for. By default, any number.
        expires_in: The lifetime that it states, in seconds. Only `uses` and `expire` end a token.

    Attributes:
        issued: Every token so far.
    """

    client_id: str
    client_secret: str
    _: KW_ONLY
    uses: int | None = None
    expires_in: float = 3600

    def __post_init__(self) -> None:
        self.issued: list[str] = []
        self._used: dict[str, int] = {}
        self._lock = threading.Lock()

    def __call__(self, request: Received) -> Reply:
        form = dict(parse_qsl(request.body.decode()))
        basic = "Basic " + b64encode(f"{self.client_id}:{self.client_secret}".encode()).decode()
        in_body = (form.get("client_id"), form.get("client_secret")) == (self.client_id, self.client_secret)
        if not in_body and request.headers.get("authorization") != basic:
            return Reply({"error": "invalid_client"}, 401)
        if form.get("grant_type") != "client_credentials":
            return Reply({"error": "unsupported_grant_type"}, 400)
        token = token_urlsafe()
        with self._lock:
            self.issued.append(token)
            self._used[token] = 0
        return Reply({"access_token": token, "token_type": "Bearer", "expires_in": self.expires_in})

    def expire(self) -> None:
        """End every token issued so far."""
        with self._lock:
            self._used.clear()

    def guard(self, handler: Handler) -> Handler:
        """`handler`, for requests with a live token; 401 for the others."""

        def guarded(request: Received) -> Any:
            token = request.headers.get("authorization", "").removeprefix("Bearer ")
            with self._lock:
                if token not in self._used or self._used[token] == self.uses:
                    return Reply({"error": "invalid_token"}, 401)
                self._used[token] += 1
            return handler(request)

        return guarded


def _generated(count: int) -> list[Record]:
    return [{"id": n, "name": f"Generated item {n}", "group": n % 10, "price": 1000 + n % 997} for n in range(count)]


@dataclass(frozen=True)
class ZyteStandIn:
    """A route that answers as Zyte would if every site were `target`. Redirects are passed on, never followed.

    `origin.add("/v1/extract", ZyteStandIn(origin, key))` makes one server both. Faults on `/v1/extract` are then
    Zyte's own, and faults on other paths are the target's.

    Args:
        target: Answers for every site.
        key: The only API key that it accepts.
    """

    target: Origin
    key: str

    def __call__(self, request: Received) -> Reply:
        if request.headers.get("authorization") != "Basic " + b64encode(f"{self.key}:".encode()).decode():
            return _problem(401, "/auth/key-not-found", "The key is not known.")
        order = request.json if request.method == "POST" else {}
        if mistake := _mistake(order):
            return _problem(400, "/request/invalid", mistake)
        reply = self.target.answer(_forwarded(request, order))
        if reply.wire is not None:
            return _problem(520, "/download/temporary-error", "The download failed.")
        document = {
            "url": order["url"],
            "statusCode": reply.status,
            "httpResponseBody": b64encode(reply.content[:_BODY_CAP]).decode(),
        }
        if order.get("httpResponseHeaders"):
            # Zyte decodes the body, and leaves the header that says it is encoded.
            headers = {"content-encoding": "gzip", **reply.headers}
            document["httpResponseHeaders"] = [{"name": name, "value": value} for name, value in headers.items()]
        return Reply(document, delay=reply.delay)


def _mistake(order: dict[str, Any]) -> str | None:
    host = urlsplit(order.get("url", "")).hostname
    if not host or _is_address(host):
        return "url must name a host, and not by its IP address."
    if order.get("httpResponseBody") is not True:
        return "Only httpResponseBody requests are served here."
    if "httpRequestBody" in order and "httpRequestText" in order:
        return "httpRequestBody and httpRequestText exclude each other."
    if len(order.get("httpRequestBody") or order.get("httpRequestText") or "") > _REQUEST_CAP:
        return "The request body is too long."
    if any(header["name"].lower() == "cookie" for header in order.get("customHttpRequestHeaders", ())):
        return "Cookies belong in requestCookies."
    return None


def _forwarded(request: Received, order: dict[str, Any]) -> Received:
    parts = urlsplit(order["url"])
    headers = {header["name"].lower(): header["value"] for header in order.get("customHttpRequestHeaders", ())}
    if cookies := order.get("requestCookies"):
        headers["cookie"] = "; ".join(f"{cookie['name']}={cookie['value']}" for cookie in cookies)
    return replace(
        request,
        method=order.get("httpRequestMethod", "GET"),
        url=order["url"],
        path=unquote(parts.path),
        query=parts.query,
        headers={"host": parts.netloc, **headers},
        body=b64decode(order.get("httpRequestBody", "")) or order.get("httpRequestText", "").encode(),
    )


def _is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


def _problem(status: int, kind: str, detail: str) -> Reply:
    return Reply(
        {"type": kind, "status": status, "detail": detail}, status, {"content-type": "application/problem+json"}
    )
