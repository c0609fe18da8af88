"""What a fetch yields."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from columnar_ingest.http.fetch.queries import Query
from columnar_ingest.http.integrity import read_json
from columnar_ingest.http.models import Attempt, Response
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


@dataclass(frozen=True, init=False)
class Page:
    """A whole answer that was accepted. `count` is its number of records."""

    place: Place
    response: Response
    count: int
    records_path: str = field(repr=False)

    def __init__(self, place: Place, response: Response, count: int, records_path: str, document: Any = ...) -> None:
        vars(self).update(place=place, response=response, count=count, records_path=records_path, _document=document)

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
        """The records as Python objects, decoded anew each time."""
        if not self.count:
            return []
        document, _ = read_json(self.response)
        return document.load_all(document.records(self.records_path))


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
