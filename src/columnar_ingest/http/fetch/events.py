"""What a fetch yields."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from columnar_ingest.http.fetch.document import find_records
from columnar_ingest.http.fetch.queries import Query
from columnar_ingest.http.models import Attempt, Response
from columnar_ingest.paths import parse_path
from columnar_ingest.verdict import Verdict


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


@dataclass(frozen=True, slots=True)
class Page:
    """A whole answer that was accepted. `count` is its number of records."""

    place: Place
    response: Response
    count: int
    records_path: str = field(repr=False)
    document: Any = field(repr=False)

    @property
    def query(self) -> Query:
        return self.place.query

    @property
    def order(self) -> tuple[int, ...]:
        """Sorts pages by pass, query and position, however they arrived."""
        return self.place.order

    @property
    def records(self) -> list[Any]:
        found = find_records(parse_path(self.records_path), self.document) if self.count else None
        return [record for record in found or () if record is not None]


@dataclass(frozen=True, slots=True)
class Tried:
    """One attempt. It is `lost` if its request ended there without an answer that was needed."""

    place: Place
    attempt: Attempt
    lost: bool
    at: datetime = field(default_factory=lambda: datetime.now(UTC))


@dataclass(frozen=True, slots=True)
class QueryResult:
    """The verdict on one query. The counts are those of its best pass, or of its `parts` if it was split.

    `tolerated` is the number of missing records that the tolerance let through.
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


Event = Page | Tried | QueryResult
