"""Which source an entry of a capture belongs to, and which of its queries."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote_plus

import orjson

from columnar_ingest.errors import IngestError
from columnar_ingest.http import graphql, redaction
from columnar_ingest.http.models import Request, Response
from columnar_ingest.http.options import unmet
from columnar_ingest.http.pages import PageReader
from columnar_ingest.http.paging.base import UNPAGED
from columnar_ingest.http.paging.pagers import Positioned, has_own_next_request
from columnar_ingest.http.paging.positions import is_in_path
from columnar_ingest.http.queries import Query, make_queries, query_id
from columnar_ingest.http.urls import with_params
from columnar_ingest.paths import parse_path
from columnar_ingest.raw.source import Match, Source

_ADDRESS = re.compile(r"(?:https?://)?(?:[^/@]*@)?([^/?]*?)(?::(?:80|443))?(/[^?]*)?(?:\?(.*))?", re.DOTALL)
_PLACEHOLDER = re.compile(r"\\\{(\w+)\\\}")
# What follows a name: in JSON or GraphQL, in an attribute, an element or a multipart form, or after "Bearer".
_QUOTED_VALUE = r'\\?"?\s*[:=]\s*\\?"((?:[^"\\]|\\[^"])+)'
_BARE_VALUE = r"""(?:"\s*:\s*(?!null|true|false)|='?|>|"\r?\n\r?\n|(?<=[Bb]earer) )([^\s"'<>&,\\{}\[\]]+)"""


@dataclass(frozen=True)
class Endpoint:
    """`operations` are the root fields of a GraphQL request, or its name when only that is sent."""

    method: str
    address: str
    operations: frozenset[str]

    @classmethod
    def of(cls, request: Request) -> "Endpoint":
        fields, name = _operation(request)
        return cls(request.method, _split(request.url)[0], fields or frozenset(filter(None, [name])))


class Matcher:
    """One source, as an import sees it. Without `matches`, it goes by the endpoints of its fixed requests."""

    def __init__(self, source: Source) -> None:
        self.source, self.reader = source, PageReader(source)
        fixed = () if callable(source.requests) else source.build_requests()
        self.queries: dict[str, Query] = {query.id: query for query in make_queries(fixed, source.pager)}
        # A pager of the user's own says what it adds to a first request, and not how to take that out again.
        own = self.queries.values() if has_own_next_request(source.pager) else ()
        self._firsts = {query_id(source.pager.first(query.request), source.pager): query.id for query in own}
        self._pages_in_path = isinstance(source.pager, Positioned) and is_in_path(source.pager.param)
        self.endpoints = {self.endpoint_of(request) for request in fixed}
        self.by_shape = not source.matches and not fixed
        self._declared_secrets = {value for request in fixed for value in request.secret}
        self._params = {pair for request in fixed for pair in request.params.items()}

    def claims(self, request: Request, endpoint: Endpoint) -> bool:
        if self.source.matches:
            return any(_fits(rule, request) for rule in self.source.match_rules)
        return (self.endpoint_of(request) if self._pages_in_path else endpoint) in self.endpoints

    def secrets_in(self, request: Request) -> set[str]:
        """The credentials that only this source's declaration can tell in a captured request."""
        rules = (rule for rule in self.source.match_rules if rule.secret and _fits(rule, request))
        return self._declared_secrets.union(*(named_values(rule, request) for rule in rules))

    def endpoint_of(self, request: Request) -> Endpoint:
        """The same for each of its pages."""
        with suppress(IngestError):
            request = self.source.pager.bare(request) if self._pages_in_path else request
        return Endpoint.of(request)

    def query_id(self, request: Request) -> str:
        if ignored := {name for rule in self.source.match_rules for name in rule.ignore}:
            body = request.json
            kept = (
                {name: value for name, value in body.items() if name not in ignored} if isinstance(body, dict) else None
            )
            left_out = dict.fromkeys(ignored)
            form = (
                with_params(f"?{(request.body or b'').decode()}", left_out).removeprefix("?")
                if request.has_form
                else None
            )
            request = request.replace(params=left_out, json=kept, content=form if kept is None else None)
        try:
            found = query_id(request, self.source.pager)
            return self._firsts.get(found, found)
        except IngestError:
            # The browser's request need not have a place for our position.
            return query_id(request, UNPAGED)

    def closeness(self, request: Request) -> tuple[bool, int]:
        return self.query_id(request) in self.queries, len(self._params & request.params.items())

    def recognises(self, response: Response) -> bool:
        """Whether the body has records where this source declares them."""
        try:
            page = self.reader.read(response, self.source.pager.opening())
        except Exception:
            return False
        if self.source.id_paths and page.count:
            return self.reader.has_ids(response)
        # Any JSON at all is "a record" at the root.
        return page.total is not None or (page.count > 0 and bool(parse_path(self.source.records).steps))


def owners(targets: Mapping[str, Matcher], request: Request, response: Response | None) -> list[str]:
    """The keys of the sources that the exchange belongs to; several only if nothing tells them apart."""
    endpoint = Endpoint.of(request)
    keys = [key for key, target in targets.items() if target.claims(request, endpoint)]
    if len(keys) > 1:
        closest = max(targets[key].closeness(request) for key in keys)
        keys = [key for key in keys if targets[key].closeness(request) == closest]
    if len(keys) > 1 and response:
        return [key for key in keys if targets[key].recognises(response)] or keys
    if response is None or not all(targets[key].by_shape for key in keys):
        return keys
    shaped = [key for key, target in targets.items() if target.by_shape and target.recognises(response)]
    if len(shaped) != 1:
        return keys
    targets[shaped[0]].endpoints.add(targets[shaped[0]].endpoint_of(request))
    return shaped


def named_values(rule: Match, request: Request) -> set[str]:
    """What `request` has under the names in the rule's `secret`, as it is spelt and as it is meant."""
    body = (request.body or b"").decode(errors="replace")
    query = request.url.partition("?")[2] + (f"&{body}" if request.has_form else "")
    pairs = [pair.partition("=")[::2] for pair in query.split("&")]
    spelt = [value for name, value in [*pairs, *(_segments(rule, request) or ())] if unquote_plus(name) in rule.secret]
    found = {*spelt, *map(unquote_plus, spelt)}
    text = "\n".join([*(unquote_plus(value) for _, value in pairs), "" if request.has_form else body])
    for name in rule.secret:
        for quoted, bare in re.findall(rf"(?<![\w/-]){re.escape(name)}(?:{_QUOTED_VALUE}|{_BARE_VALUE})", text):
            found.add(quoted or bare)
            with suppress(orjson.JSONDecodeError):
                found.add(orjson.loads(f'"{quoted or bare}"'))
    return {value for value in found if len(value) >= redaction.SHORTEST}


def _segments(rule: Match, request: Request) -> list[tuple[str, str]] | None:
    """What stands for each name in braces, if the address fits."""
    pattern = ".*".join(map(re.escape, _split(rule.url)[0].split("*")))
    found = re.fullmatch(_PLACEHOLDER.sub("([^/]+)", pattern), _split(request.url)[0])
    return found and list(zip(_PLACEHOLDER.findall(pattern), found.groups(), strict=True))


def _fits(rule: Match, request: Request) -> bool:
    if _segments(rule, request) is None or not _split(rule.url)[1] <= _split(request.url)[1]:
        return False
    if rule.where and not _has(request, rule.where):
        return False
    if rule.method and rule.method.upper() != request.method:
        return False
    fields, name = _operation(request)
    if rule.operation is None or rule.operation == name or rule.operation in fields:
        return True
    text = graphql.text_of(request.json if request.body else request.params)
    return text is not None and tuple(rule.operation.split(".")) in graphql.selections(text)


def _has(request: Request, values: Mapping[str, Any]) -> bool:
    if request.body and not request.has_form:
        return unmet(values, request.json) is None
    pairs = parse_qsl(request.body.decode(), True) if request.body else list(request.params.items())
    others = {path: value for path, value in values.items() if (path, str(value)) not in pairs}
    return unmet(others, {name: _opened(text) for name, text in pairs}) is None


def _opened(parameter: str) -> Any:
    """A parameter may hold JSON, which a path then goes on into."""
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(parameter) if parameter.startswith(("{", "[")) else parameter
    return parameter


def _split(url: str) -> tuple[str, set[tuple[str, str]]]:
    match = _ADDRESS.fullmatch(url)
    host, path, query = match.groups("") if match else (url, "", "")
    return host.lower() + path.rstrip("/"), set(parse_qsl(query, keep_blank_values=True))


def _operation(request: Request) -> tuple[frozenset[str], str | None]:
    body: Any = request.json if request.body else request.params
    text = graphql.text_of(body)
    name = body.get("operationName") if isinstance(body, dict) else None
    name = name if isinstance(name, str) else text and graphql.operation_name(text)
    return graphql.root_fields(text) if text else frozenset(), name
