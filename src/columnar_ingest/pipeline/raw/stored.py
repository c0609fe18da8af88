"""Judging a query from its stored responses, under today's declaration."""

import hashlib
import types
from array import array
from collections import defaultdict
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from columnar_ingest.http.fetch.events import QueryResult
from columnar_ingest.http.fetch.jobs import YIELDED
from columnar_ingest.http.fetch.passes import UNFINISHED
from columnar_ingest.http.fetch.queries import describe
from columnar_ingest.http.fetch.reader import Reader
from columnar_ingest.http.fetch.tally import conclude, conclude_capture, conclude_split, tally_pass
from columnar_ingest.http.paging.trail import Seen, Trail, no_ids
from columnar_ingest.pipeline.raw.ledger import IMPORT, ROW, Entry, Ledger, Settled, walk_of
from columnar_ingest.pipeline.raw.rows import promoted, response_of
from columnar_ingest.pipeline.source import Source
from columnar_ingest.verdict import Verdict

# Raised when a release judges the same bodies differently, so that a rebuild looks at older days again.
JUDGE = 2
_JUDGING = ("paging", "records", "total", "record_id", "expect", "validate", "empty", "cap", "tolerance", "limits")


class Judged(NamedTuple):
    settled: Settled
    ids: "array[int]"


class _Told(NamedTuple):
    walk: str
    pass_number: int
    run: str
    page: Seen


class StoredJudge:
    """Judging updates the ledger, and `changed` says whether that made any difference."""

    def __init__(self, source: Source, ledger: Ledger) -> None:
        self._source, self._ledger, self._reader = source, ledger, Reader(source)
        self.changed = False
        self._rows: dict[str, list[Entry]] = defaultdict(list)
        self._failures: dict[str, dict[int, list[Entry]]] = defaultdict(lambda: defaultdict(list))
        for entry in ledger.rows.values():
            self._rows[entry.query].append(entry)
        lost = {entry.slot for entry in ledger.unanswered()}
        for entry in ledger.attempts.values():
            if entry.slot in lost:
                self._failures[entry.query][entry.slot].append(entry)

    def judge_all(self) -> None:
        parts = {part for settled in self._ledger.results.values() for part in settled.result.parts}
        for query in dict.fromkeys([*self._ledger.results, *self._rows, *self._failures]):
            if query not in parts:
                self.judge(query)

    def judge(self, query: str) -> Judged:
        known = self._ledger.results.get(query)
        blank = self._blank(query, known)
        told = sorted(self._told(query), key=lambda item: item[:2])
        candidates = [
            self._judge_walk(walk, list(pages), blank, known) for walk, pages in groupby(told, lambda item: item.walk)
        ]
        if not candidates:
            return Judged(known or Settled(blank, self._ledger.plan.run), no_ids())
        best = max(candidates, key=lambda judged: judged.settled.worth)
        if known is None or _gist(known.result) != _gist(best.settled.result):
            self._ledger.results[query], self.changed = best.settled, True
        return Judged(self._ledger.results[query], best.ids)

    def _judge_walk(self, walk: str, told: list[_Told], blank: QueryResult, known: Settled | None) -> Judged:
        source, run = self._source, max(item.run for item in told)
        if walk == IMPORT:
            return Judged(Settled(conclude_capture(blank, [item.page for item in told], source), run), no_ids())
        trails = [self._trail([item.page for item in one]) for _, one in groupby(told, lambda item: item.pass_number)]
        earlier = known.result if known and known.run == run else blank
        if earlier.parts:
            parts = [(part.settled.result, part.ids) for part in map(self.judge, earlier.parts)]
            result, ids = conclude_split(blank, trails[-1].total or earlier.stated, parts, source)
            return Judged(Settled(result, run), ids)
        tallies = [tally_pass(trail, source) for trail in trails]
        if source.fetcher and (not earlier.passes or UNFINISHED in earlier.reasons):
            # Only the fetcher itself can say that it had yielded everything.
            tallies = [replace(tally, faults=(UNFINISHED,)) for tally in tallies]
        result, best = conclude(replace(blank, instrumented=earlier.instrumented), tallies, source)
        return Judged(Settled(result, run), best.ids)

    def _trail(self, pages: list[Seen]) -> Trail:
        trail = Trail(page for page in pages if not page.failure)
        # With no total to be read at the time, paging may have run on past the end.
        for page in [page for page in pages if page.failure and self._source.pager.needs(page.position, trail)]:
            trail.add(page)
        return trail

    def _told(self, query: str) -> list[_Told]:
        told = [self._accepted(entry) for entry in sorted(self._rows.get(query, ()), key=lambda entry: entry.order)]
        return told + [self._refused(attempts) for attempts in self._failures.get(query, {}).values()]

    def _accepted(self, entry: Entry) -> _Told:
        row = self._ledger.read(entry)
        page = self._reader.verdict(response_of(row), row["page"])
        # A row that is refused now stays in raw: the declaration may be what is wrong.
        page = page if isinstance(page, Seen) else Seen(row["page"], failure=str(page))
        self.changed |= entry.records != len(page.ids)
        entry.records = len(page.ids)
        return _Told(walk_of(entry.run), row["pass"], entry.run, page)

    def _refused(self, attempts: list[Entry]) -> _Told:
        """The latest of a lost request's bodies that is acceptable now, or else its failure."""
        failure = None
        for entry in sorted(attempts, key=lambda entry: entry.order, reverse=True):
            row = self._ledger.read(entry)
            failure = failure or row["message"]
            if row["body"] is None or (self._source.fetcher and row["attempt"] != YIELDED):
                continue
            if isinstance(page := self._reader.verdict(response_of(row), row["page"]), Seen):
                self.changed |= self._ledger.add(ROW, entry.order[1:], promoted(row, len(page.ids)))
                break
        else:
            page = Seen(row["page"], failure=failure)
        return _Told(walk_of(entry.run), row["pass"], entry.run, page)

    def _blank(self, query: str, known: Settled | None) -> QueryResult:
        if known:
            return QueryResult(query, known.result.request, Verdict.SHORT, (UNFINISHED,), parent=known.result.parent)
        failures = (attempts[0] for attempts in self._failures.get(query, {}).values())
        entry = next(iter(self._rows.get(query) or failures), None)
        first = response_of(self._ledger.read(entry)) if entry else None
        text = describe(first.method, first.url, first.request_body) if first else ""
        return QueryResult(query, text, Verdict.SHORT, (UNFINISHED,))


def judging_fingerprint(source: Source) -> str:
    """Changes with those parts of a declaration that decide how a stored body is judged."""
    return hashlib.sha256(_spelt([getattr(source, name) for name in _JUDGING]).encode()).hexdigest()[:16]


def _spelt(value: Any, depth: int = 6) -> str:
    """Text that is the same in every process. A function is its code, with the values and functions that it uses."""
    if not depth:
        return ""
    if isinstance(value, types.FunctionType):
        named = [value.__globals__.get(name) for name in value.__code__.co_names]
        own = [used for used in named if getattr(used, "__module__", value.__module__) == value.__module__]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return _spelt([value.__code__, value.__defaults__, cells, own], depth - 1)
    if isinstance(value, types.CodeType):
        return f"{value.co_code!r}{value.co_names}{_spelt(value.co_consts, depth)}"
    if isinstance(value, list | tuple):
        return f"[{','.join(_spelt(item, depth - 1) for item in value)}]"
    return repr(sorted(map(repr, value))) if isinstance(value, set | frozenset) else repr(value)


def _gist(result: QueryResult) -> tuple[Any, ...]:
    return result.verdict, result.stated, result.received, result.distinct, result.tolerated, bool(result.passes)
