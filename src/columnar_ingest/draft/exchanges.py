"""The entries of a capture that may hold data, each with its request taken apart and its answer as JSON."""

import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from columnar_ingest import parsers
from columnar_ingest.draft.names import vocabulary
from columnar_ingest.draft.parameters import Operation, Parameters, parameters, take_apart
from columnar_ingest.draft.secrets import Secrets, is_opaque
from columnar_ingest.errors import IngestError, LimitError
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.models import Request, Response
from columnar_ingest.http.parsing import Parser, as_json, parsed
from columnar_ingest.raw.har import Captured, read_har
from columnar_ingest.reader.charset import as_utf8
from columnar_ingest.reader.document import Json, read_document, read_lines

MOST_BYTES = 2**30
_LOADED = 2**22
_TRACKER = re.compile(
    r"(^|\.)(google-analytics|googletagmanager|googlesyndication|googleadservices|doubleclick|facebook|hotjar|segment"
    r"|mixpanel|amplitude|sentry|nr-data|newrelic|datadoghq|browser-intake-datadoghq|optimizely|launchdarkly|cookielaw"
    r"|onetrust|cookiebot|usercentrics|trustarc|demdex|omtrdc|adobedtm|clarity|criteo|fullstory|heapanalytics|tiqcdn"
    r"|quantummetric|contentsquare|go-mpulse|adnxs|taboola|outbrain)\.(com|net|io|org|eu|ms)$"
    r"|^(analytics|telemetry|metrics|smetrics|tracking|beacon|rum|consent)\."
)
_ASSET = re.compile(r"image/|font/|audio/|video/|text/css|application/(wasm|font|pdf)|text/event-stream")
_AROUND_THINGS = vocabulary(
    "BreadcrumbList ListItem ItemList WebSite WebPage CollectionPage SearchResultsPage SearchAction EntryPoint Offer "
    "AggregateOffer Brand Organization ImageObject PostalAddress GeoCoordinates QuantitativeValue PropertyValue "
    "EngineSpecification AggregateRating Rating ContactPoint OpeningHoursSpecification FAQPage Question Answer "
    "SiteNavigationElement UnitPriceSpecification PriceSpecification"
)
_SCRIPT = re.compile(rb"<script\b(?=[^<>]{0,300}application/json)[^<>]{0,300}?\sid=[\"']?([\w-]{1,60})", re.IGNORECASE)
# JSONP, a guard against being run as a script, or a script that only assigns.
_WRAPPED = re.compile(
    rb"""\s*(?:(?:/\*\*/\s*)?[\w$.]+(\()|(\)]}',?|for ?\(;;\);|while ?\(1\);)|(?:var|let|const) (\w+)\s*=)"""
    rb"""\s*\[?\s*\{\s*\""""
)
_ASSIGNED = re.compile(rb'(?:window\.|var |let |const )([A-Za-z_]{1,60}) ?= ?\[?\s{0,80}\{\s{0,80}"')
_STATE = re.compile(rb"^__|state$|initial|preload|store|dealer|location|product|vehicle|inventory|listing", re.I)
# What the browser, a proxy or a monitor adds.
_NOT_OURS = re.compile(
    r":.*|sec-.*|if-.*|host|connection|content-(length|encoding)|accept-encoding|cache-control|pragma|priority|te|dnt"
    r"|upgrade-insecure-requests|alt-used|purpose|baggage|newrelic|.*(trace|request-?id|correlation|datadog).*"
    r"|x-(b3|forwarded|newrelic|client-data|dtpc|dtreferer).*|request-context|proxy-.*|transfer-encoding|keep-alive"
)


@dataclass(eq=False)
class CapturedExchange:
    """`number` counts the entries from 0. `readings` are its answer as JSON, each with the parser that gave it."""

    number: int
    at: datetime
    request: Request
    sent: Mapping[str, str]
    parts: dict[str, Any]
    parameters: Parameters
    status: int
    headers: Mapping[str, str]
    readings: dict[Parser | None, Json]

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300 or self.status == 304

    @cached_property
    def site(self) -> str:
        url = urlsplit(self.request.url)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}"

    @cached_property
    def segments(self) -> tuple[str, ...]:
        return tuple(self.parts["path"].values())

    @property
    def operation(self) -> Operation | None:
        holder = self.parts.get("json", self.parts["query"])
        found = holder.get("query") if isinstance(holder, dict) else None
        return found if isinstance(found, Operation) else None


@dataclass
class Capture:
    """`unused` counts the entries that hold no data, by reason."""

    secrets: Secrets
    exchanges: list[CapturedExchange] = field(default_factory=list)
    entries: int = 0
    unused: Counter[str] = field(default_factory=Counter)
    advice: str = ""


def read_capture(files: Sequence[Path], oem: str) -> Capture:
    capture, held = Capture(Secrets(oem)), 0
    for file in files:
        for entry in read_har(file, Limits()):
            if exchange := _exchange(entry, capture):
                capture.exchanges.append(exchange)
                held += sum(len(document.body) for document in exchange.readings.values())
            capture.entries += 1
            if held > MOST_BYTES:
                raise LimitError(
                    f"{file} has more than {MOST_BYTES:,} bytes of JSON. Capture fewer pages to draft from."
                )
    return capture


def sampled(value: Json, budget: int = _LOADED) -> Any:
    """As Python objects. Of a large value only parts are loaded, from all along its lists."""
    size = value.end - value.start
    if size <= budget or not (value.is_list or value.is_object):
        return value.load()
    if value.is_object:
        step = size // budget if len(value.values("*")) > 2000 else 1
        named = list(islice(value.members(), 0, None, step))
        return {name: sampled(member, max(budget // len(named), budget // 8, 2**16)) for name, member in named}
    picked = list(islice(value.each(value.values("[*]")), 0, None, size // budget))
    return [sampled(element, max(budget // len(picked), 2**16)) for element in picked]


def _exchange(entry: Captured, capture: Capture) -> CapturedExchange | None:
    try:
        request = Request(entry.url, method=entry.method, content=entry.request_body)
    except IngestError:
        capture.unused["not HTTP"] += 1
        return None
    parts = take_apart(request)
    capture.secrets.learn(entry, found := dict(parameters(parts)))
    if reason := _why_unused(entry):
        capture.unused[reason] += 1
        return None
    sent = {name: value for name, value in entry.request_headers.items() if value and not _NOT_OURS.fullmatch(name)}
    response = Response(url=request.masked_url, headers=entry.headers, body=entry.body or b"")
    readings = _readings(response)
    headers = parsed(response, next(iter(readings), None)).headers
    exchange = CapturedExchange(capture.entries, entry.at, request, sent, parts, found, entry.status, headers, readings)
    if not exchange.ok:
        capture.unused[f"answered with HTTP {entry.status}"] += 1
    elif not readings:
        capture.unused[_why_unread(entry)] += 1
        capture.advice = capture.advice or entry.advice
    return exchange


def _why_unused(entry: Captured) -> str | None:
    if _TRACKER.search(urlsplit(entry.url).hostname or ""):
        return "analytics"
    if _ASSET.match(entry.headers.get("content-type", "")):
        return "images, fonts and styles"
    if entry.method not in ("GET", "POST"):
        return "neither GET nor POST"
    if 300 <= entry.status < 400 and entry.status != 304:
        return "redirects"
    return None if entry.status else "never answered"


def _why_unread(entry: Captured) -> str:
    if entry.body is None and entry.status != 204:
        return "saved without their content"
    if entry.body and entry.body.lstrip().startswith((b'{"', b"[{")):
        _, whole, faults = read_lines(entry.body, Limits().nesting)
        return "JSON that is cut off or damaged" if faults or len(whole) < 2 else "JSON Lines, which need parse="
    return "pages, scripts and other text with no JSON" if entry.body else "empty"


def _readings(response: Response) -> dict[Parser | None, Json]:
    kind, limits = response.headers.get("content-type", ""), Limits()
    document, fault = read_document(as_utf8(response.body, kind)[0], limits.nesting)
    if fault is None:
        return {None: document} if document.is_list or document.is_object else {}
    readings: dict[Parser | None, Json] = {}
    for parser in _parsers(response, kind):
        try:
            document, fault = read_document(as_json(response, parser), limits.nesting)
        except IngestError:
            continue
        if fault is None:
            readings[parser] = document
    return readings


def _parsers(response: Response, kind: str) -> list[Parser]:
    if "csv" in kind or urlsplit(response.url).path.endswith((".csv", ".tsv")):
        return [parsers.Csv()]
    if "html" not in kind and ("xml" in kind or response.body.removeprefix(BOM_UTF8).lstrip().startswith(b"<?xml")):
        return [parsers.Xml()]
    if not response.body[:256].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        wrapped = _WRAPPED.match(response.body[:256])
        return [parsers.JsonAfter(b"".join(wrapped.groups(b"")).decode())] if wrapped else []
    scripts = [name.decode() for name in _SCRIPT.findall(response.body)[:10]]
    found: list[Parser] = [parsers.NextData(name) for name in scripts if not is_opaque(name)]
    if b"application/ld+json" in response.body:
        types = Counter(map(bytes.decode, re.findall(rb'"@type"\s*:\s*\[?\s*"(\w{1,60})"', response.body)))
        found += [parsers.JsonLd([name]) for name, _ in types.most_common(20) if name not in _AROUND_THINGS][:3]
        found += [parsers.JsonLd(["ItemList"])] if "ItemList" in types and not found else []
    assigned = _ASSIGNED.findall(response.body)
    found += [parsers.JsonAfter(name.decode()) for name in assigned if _STATE.search(name)][:3]
    return found
