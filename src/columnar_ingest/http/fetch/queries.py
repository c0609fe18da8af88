"""A query is one request with all its pages. Its id is the same on every day, whether it is fetched or imported."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

import orjson

from columnar_ingest.errors import DeclarationError
from columnar_ingest.http import graphql
from columnar_ingest.http.models import Request
from columnar_ingest.http.paging.base import Paging
from columnar_ingest.http.redaction import MASK


@dataclass(frozen=True, slots=True)
class Query:
    """`order` is its place among the requests, and then among the parts of each query that it was split from."""

    id: str
    request: Request
    order: tuple[int, ...]
    parent: str | None = None

    @property
    def text(self) -> str:
        return describe(self.request.method, self.request.masked_url, self.request.masked_body)


def describe(method: str, url: str, body: bytes | None) -> str:
    return f"{method} {url} {body.decode(errors='replace')}" if body else f"{method} {url}"


def query_id(request: Request, paging: Paging) -> str:
    """A hash of what is asked for, whatever the page, the credentials, the headers and the spelling."""
    bare = paging.bare(request)
    address, _, query = bare.masked_url.partition("?")
    params = sorted((pair for pair in parse_qsl(query, keep_blank_values=True) if pair[1] != MASK), key=_name)
    return _digest([bare.method, address.replace(f"//{MASK}@", "//"), params, _plain_body(bare.masked_body)])


def make_queries(requests: Iterable[Request], paging: Paging, parent: Query | None = None) -> list[Query]:
    """One query for each different request."""
    named = [(query_id(request, paging), request) for request in _checked(requests)]
    uses = Counter(name for name, _ in named)
    variants: dict[str, set[Request]] = defaultdict(set)
    different = []
    for name, request in named:
        if uses[name] > 1:
            if (bare := paging.bare(request)) in variants[name]:
                continue
            variants[name].add(bare)
        different.append((name, request))
    queries: list[Query] = []
    twins: Counter[str] = Counter()
    for name, request in different:
        if len(variants.get(name, ())) > 1:
            # They differ in a header or their context, or else in a value that looks like a credential: `key=a4`.
            told_apart = paging.bare(request).id
            twins[told_apart] += 1
            name = _digest([name, told_apart, twins[told_apart]])
        if parent:
            queries.append(Query(_digest([parent.id, name]), request, (*parent.order, len(queries)), parent.id))
        else:
            queries.append(Query(name, request, (len(queries),)))
    return queries


def _checked(requests: Iterable[Request]) -> Iterator[Request]:
    for request in requests:
        if not isinstance(request, Request):
            raise DeclarationError(f"Expected a Request, not a {type(request).__name__}. Write Request(url).")
        yield request


def _plain_body(body: bytes | None) -> Any:
    try:
        document = orjson.loads(body or b"null")
    except orjson.JSONDecodeError:
        return body and body.decode(errors="replace")
    if text := graphql.text_of(document):
        document = {**document, "query": graphql.tokens(text), "operationName": None}
    return _pruned(document)


def _pruned(value: Any) -> Any:
    """`value` without the nulls and empty objects that taking the position out may or may not leave behind."""
    if not isinstance(value, dict):
        return value
    return {name: kept for name, item in value.items() if (kept := _pruned(item)) not in (None, {})}


def _name(pair: tuple[str, str]) -> str:
    return pair[0]


def _digest(value: Any) -> str:
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:24]
