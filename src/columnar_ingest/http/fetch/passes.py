"""One query from start to verdict: a pass, perhaps another, perhaps a split. It asks for work and does no I/O."""

from array import array
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any

from columnar_ingest.http.fetch.events import QueryResult
from columnar_ingest.http.fetch.options import FetchOptions
from columnar_ingest.http.fetch.queries import Query, make_queries, query_id
from columnar_ingest.http.fetch.tally import Tally, conclude, conclude_split, reaches_cap, tally_pass
from columnar_ingest.http.paging.base import Ask
from columnar_ingest.http.paging.trail import Trail
from columnar_ingest.http.redaction import scrub
from columnar_ingest.verdict import Verdict

UNFINISHED = "it was not fetched to its end"
_PASSES = 2
_DEEPEST_SPLIT = 16


@dataclass(frozen=True, slots=True)
class Wave:
    """Send these side by side. The answer is what each told, in order, without optional ones that failed."""

    pass_number: int
    number: int
    asks: list[Ask]


@dataclass(frozen=True, slots=True)
class Parts:
    """Run these queries. The answer is the `Outcome` of each."""

    queries: list[Query]


@dataclass(frozen=True, slots=True)
class Custom:
    """Run the fetcher. The answer is what its pages told, and whether it recorded attempts."""


Outcome = tuple[QueryResult, "array[int]"]
Pursuit = Generator[Wave | Parts | Custom, Any, Outcome]


def unjudged(query: Query) -> QueryResult:
    return QueryResult(query.id, query.text, Verdict.SHORT, (UNFINISHED,), parent=query.parent)


def pursue(query: Query, options: FetchOptions) -> Pursuit:
    blank = unjudged(query)
    tallies: list[Tally] = []
    if options.fetcher:
        ((pages, instrumented),) = yield Custom()
        blank = replace(blank, instrumented=instrumented)
        tallies.append(tally_pass(Trail(pages), options))
    splitter = _Splitter(query, options)
    while not options.fetcher and len(tallies) < _PASSES and (not tallies or tallies[-1].worth_repeating):
        trail = yield from _walk(query, len(tallies) + 1, options, splitter)
        tallies.append(tally_pass(trail, options))
        if tallies[-1].too_large and splitter.parts():
            return conclude_split(blank, trail.total, (yield Parts(splitter.parts())), options)
    result, best = conclude(blank, tallies, options)
    if splitter.trouble and result.reasons:
        result = replace(result, reasons=(*result.reasons, splitter.trouble))
    return result, best.ids


def _walk(query: Query, pass_number: int, options: FetchOptions, splitter: "_Splitter") -> Generator[Wave, Any, Trail]:
    trail = Trail()
    for number, asks in enumerate(options.pager.walk(query.request, trail, options.cap)):
        if (room := options.max_pages - len(trail.pages)) <= 0:
            break
        for page in (yield Wave(pass_number, number, asks[:room])):
            trail.add(page)
        if options.split and reaches_cap(trail, options) and splitter.parts():
            break
    return trail


class _Splitter:
    """Asks `split` at most once. A mistake in it costs the split, and not the pages that can be had without one."""

    def __init__(self, query: Query, options: FetchOptions) -> None:
        self._query, self._options = query, options
        self._parts: list[Query] | None = None
        self.trouble: str | None = None

    def parts(self) -> list[Query]:
        if self._parts is None:
            try:
                self._parts = self._split()
            except Exception as error:
                self._parts = []
                self.trouble = scrub(f"split= raised {type(error).__name__}: {error}", self._query.request.secrets)
        return self._parts

    def _split(self) -> list[Query]:
        query, paging = self._query, self._options.pager
        if self._options.split is None or len(query.order) > _DEEPEST_SPLIT:
            return []
        parts = make_queries(self._options.split(query.request) or (), paging, query)
        unchanged = len(parts) == 1 and query_id(parts[0].request, paging) == query_id(query.request, paging)
        return [] if unchanged else parts
