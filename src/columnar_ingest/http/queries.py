"""A query is one request with all its pages. This is how it is named, and what fetching it yields."""

import hashlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any
from urllib.parse import parse_qsl

import orjson

from columnar_ingest.errors import DeclarationError
from columnar_ingest.http import graphql
from columnar_ingest.http.evidence import no_ids
from columnar_ingest.http.judge import Judgement
from columnar_ingest.http.models import Attempt, Request, Response, read_json
from columnar_ingest.http.paging.base import Paging
from columnar_ingest.http.redaction import MASK
from columnar_ingest.verdict import Verdict

UNFINISHED = "it was not fetched to its end"
UNINSTRUMENTED = "the fetcher recorded no attempts"
_JUDGED = ("verdict", "reasons", "notes", "stated", "received", "distinct", "passes", "tolerated")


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

    def unjudged(self) -> "QueryResult":
        return QueryResult(self.id, self.text, Verdict.SHORT, (UNFINISHED,), parent=self.parent)


def describe(method: str, url: str, body: bytes | None) -> str:
    return f"{method} {url} {body.decode(errors='replace')}" if body else f"{method} {url}"


def query_id(request: Request, paging: Paging) -> str:
    """A hash of what is asked for, whatever the page, the credentials, the headers and the spelling."""
    bare = paging.bare(request)
    address, _, query = bare.masked_url.partition("?")
    params = sorted((pair for pair in parse_qsl(query, keep_blank_values=True) if pair[1] != MASK), key=itemgetter(0))
    return _digest([bare.method, address.replace(f"//{MASK}@", "//"), params, _plain_body(bare.masked_body)])


def make_queries(requests: Iterable[Request], paging: Paging, parent: Query | None = None) -> list[Query]:
    """One query for each different request."""
    named = [(query_id(request, paging), request) for request in _checked(requests, paging)]
    uses = Counter(name for name, _ in named)
    variants: dict[str, set[Request]] = defaultdict(set)
    different = []
    for name, request in named:
        if uses[name] > 1:
            if (first := paging.first(request)) in variants[name]:
                continue
            variants[name].add(first)
        different.append((name, request))
    queries: list[Query] = []
    twins: Counter[str] = Counter()
    for name, request in different:
        if len(variants.get(name, ())) > 1:
            # They differ in a header, their context, their first cursor or what looks like a credential: `key=a4`.
            told_apart = paging.bare(request).id
            twins[told_apart] += 1
            name = _digest([name, told_apart, twins[told_apart]])
        if parent:
            queries.append(Query(_digest([parent.id, name]), request, (*parent.order, len(queries)), parent.id))
        else:
            queries.append(Query(name, request, (len(queries),)))
    return queries


def _checked(requests: Iterable[Request], paging: Paging) -> Iterator[Request]:
    for request in requests:
        if not isinstance(request, Request):
            raise DeclarationError(f"Expected a Request, not a {type(request).__name__}. Write Request(url).")
        paging.check(request)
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


def _digest(value: Any) -> str:
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:24]


@dataclass(frozen=True, slots=True)
class Place:
    """Where a request stands in a fetch. `wave` tells two requests for one position apart."""

    query: Query
    pass_number: int
    position: int
    wave: int = 0

    @property
    def order(self) -> tuple[int, ...]:
        return self.pass_number, *self.query.order, -1, self.position, self.wave


@dataclass(frozen=True, init=False)
class Page:
    """A whole answer that was accepted.

    Attributes:
        place: Where it stands in the fetch; see `query` and `order`.
        response: The answer.
        count: Its number of records.
        records_path: Where they are.
    """

    place: Place
    response: Response
    count: int
    records_path: str = field(repr=False)

    def __init__(
        self,
        place: Place,
        response: Response,
        count: int,
        records_path: str,
        document: Any = ...,
        request: Request | None = None,
    ) -> None:
        vars(self).update(place=place, response=response, count=count, records_path=records_path)
        vars(self).update(_document=document, _request=request)

    @property
    def request(self) -> Request:
        """The request that it answers."""
        sent: Request | None = vars(self)["_request"]
        return sent or self.response.stored_request()

    @property
    def query(self) -> Query:
        return self.place.query

    @property
    def order(self) -> tuple[int, ...]:
        """Sorts pages by pass, query and position, however they arrived."""
        return self.place.order

    @property
    def document(self) -> Any:
        """The body as Python objects; None for the answer that the source declares as empty."""
        given = vars(self)["_document"]
        return self.response.json() if given is ... else given

    @property
    def records(self) -> list[Any]:
        """The records as Python objects. They are decoded once, so a change to one stays."""
        if self.count and "_records" not in vars(self):
            document, _ = read_json(self.response)
            vars(self)["_records"] = document.load_records(self.records_path)
        return list(vars(self).get("_records", ()))


@dataclass(frozen=True, slots=True)
class AttemptEvent:
    """One attempt. It is `lost` if its request ended there without an answer that was needed."""

    place: Place
    attempt: Attempt
    lost: bool
    at: datetime = field(default_factory=lambda: datetime.now(UTC))


@dataclass(frozen=True, slots=True)
class QueryResult:
    """The verdict on one query. The counts are those of its best pass, or of its parts if it was split.

    Attributes:
        id: The same on every day.
        request: Its method, URL and body, with secrets masked.
        verdict: Whether it is whole.
        reasons: Why it is not `complete`.
        notes: What is worth knowing although nothing is missing.
        stated: The highest total that the origin gave.
        received: The records that came.
        distinct: Those among them that differ.
        passes: How often its pages were walked.
        tolerated: The missing records that the tolerance let through.
        parent: The id of the query that it was split from.
        parts: The ids of the queries that it was split into.
        instrumented: False if a fetcher made it and recorded no attempts.
    """

    id: str
    request: str
    verdict: Verdict
    reasons: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    stated: int | None = None
    received: int = 0
    distinct: int = 0
    passes: int = 0
    tolerated: int = 0
    parent: str | None = None
    parts: tuple[str, ...] = ()
    instrumented: bool = True

    def judged(self, judgement: Judgement) -> "QueryResult":
        """This query with another verdict."""
        return replace(self, **{name: getattr(judgement, name) for name in _JUDGED})

    def judgement(self, ids: "array[int] | None" = None) -> Judgement:
        """Its verdict, as evidence about the whole that it is part of."""
        return Judgement(**{name: getattr(self, name) for name in _JUDGED}, ids=ids or no_ids())


Event = Page | AttemptEvent | QueryResult
