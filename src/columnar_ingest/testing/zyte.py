"""A stand-in for Zyte API's `/v1/extract`, as far as plain HTTP requests go."""

from base64 import b64decode, b64encode
from dataclasses import dataclass, replace
from ipaddress import ip_address
from typing import Any
from urllib.parse import unquote, urlsplit

from columnar_ingest.testing.origin import Origin, Received, Reply

_BODY_CAP = 10_000_000
_REQUEST_CAP = 400_000


@dataclass(frozen=True)
class ZyteStandIn:
    """A route that answers as Zyte would if every site were `target`. Redirects are passed on, never followed.

    `origin.add("/v1/extract", ZyteStandIn(origin, key))` makes one server both. Faults on `/v1/extract` are then
    Zyte's own, and faults on other paths are the target's.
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
