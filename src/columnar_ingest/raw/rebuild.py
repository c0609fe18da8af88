"""Judging a stored day again, under today's declaration and with no network."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import orjson

from columnar_ingest.errors import ConflictError, IngestError
from columnar_ingest.http.evidence import PageEvidence, Pass, no_ids
from columnar_ingest.http.jobs import YIELDED
from columnar_ingest.http.judge import Evidence, judge
from columnar_ingest.http.models import Request
from columnar_ingest.http.pages import PageReader
from columnar_ingest.http.queries import UNFINISHED, UNINSTRUMENTED, QueryResult, describe, make_queries
from columnar_ingest.raw.commit import Row, promoted, response_of
from columnar_ingest.raw.day import IMPORT, ROW, JudgedQuery, Plan, RawDay, SpooledRow, overtaken, publish, walk_of
from columnar_ingest.raw.documents import TABLE
from columnar_ingest.raw.journal import Journal, open_spool
from columnar_ingest.raw.source import JUDGE, Source, judging_fingerprint
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict

Judged = tuple[JudgedQuery, "array[int]"]


class _Told(NamedTuple):
    walk: str
    pass_number: int
    run: str
    page: PageEvidence


class StoredQueries:
    """Judging updates the day, and `changed` says whether that made any difference."""

    def __init__(self, source: Source, raw: RawDay) -> None:
        self._source, self._raw, self._reader = source, raw, PageReader(source)
        self.changed = False
        self._rows: dict[str, list[SpooledRow]] = defaultdict(list)
        self._failures: dict[str, dict[int, list[SpooledRow]]] = defaultdict(lambda: defaultdict(list))
        for entry in raw.rows.values():
            self._rows[entry.query].append(entry)
        self._retried = _retried_slots(raw.attempts.values())
        lost = {entry.slot for entry in raw.unanswered()}
        for entry in raw.attempts.values():
            if entry.slot in lost:
                self._failures[entry.query][entry.slot].append(entry)

    def judge_all(self) -> None:
        parts = {part for judged in self._raw.results.values() for part in judged.result.parts}
        for query in dict.fromkeys([*self._raw.results, *self._rows, *self._failures]):
            if query not in parts:
                self.judge(query)

    def judge(self, query: str) -> Judged:
        known = self._raw.results.get(query)
        if known and query == TABLE:  # no declaration has a bearing on whether an imported table is whole
            return known, no_ids()
        blank = self._blank(query, known)
        told = sorted(self._told(query), key=lambda item: item[:2])
        candidates = [
            self._judge_walk(walk, list(pages), blank, known) for walk, pages in groupby(told, lambda item: item.walk)
        ]
        if not candidates:
            return known or JudgedQuery(blank, self._raw.plan.run), no_ids()
        best, ids = max(candidates, key=lambda candidate: candidate[0].worth)
        if known is None or _gist(known.result) != _gist(best.result):
            self._raw.results[query], self.changed = best, True
        return self._raw.results[query], ids

    def _judge_walk(self, walk: str, told: list[_Told], blank: QueryResult, known: JudgedQuery | None) -> Judged:
        source, run = self._source, max(item.run for item in told)
        earlier = known.result if known and known.run == run else blank
        if walk == IMPORT:
            evidence = Evidence(captured=[item.page for item in told])
        else:
            passes = [self._pass([item.page for item in one]) for _, one in groupby(told, attrgetter("pass_number"))]
            blank = replace(blank, instrumented=earlier.instrumented, parts=earlier.parts)
            split = [part.result.judgement(ids) for part, ids in map(self.judge, earlier.parts)]
            # Only the fetcher itself can say that it had yielded everything.
            broken_off = source.fetcher and (not earlier.passes or UNFINISHED in earlier.reasons)
            evidence = Evidence(
                passes=() if split else passes,
                split=split,
                stated=passes[-1].total or earlier.stated,
                faults=[UNFINISHED] if broken_off else [],
                doubts=[] if earlier.instrumented else [UNINSTRUMENTED],
            )
        found = judge(evidence, source)
        return JudgedQuery(blank.judged(found), run), found.ids

    def _pass(self, pages: list[PageEvidence]) -> Pass:
        walked = Pass(page for page in pages if not page.failure)
        # With no total to be read at the time, paging may have run on past the end.
        for page in [page for page in pages if page.failure and self._source.pager.needs(page.position, walked)]:
            walked.add(page)
        return walked

    def _told(self, query: str) -> list[_Told]:
        told = [self._accepted(entry) for entry in sorted(self._rows.get(query, ()), key=lambda entry: entry.order)]
        return told + [self._refused(attempts) for attempts in self._failures.get(query, {}).values()]

    def _accepted(self, entry: SpooledRow) -> _Told:
        row = self._raw.read(entry)
        page = self._read(row)
        # A row that is refused now stays in raw: the declaration may be what is wrong.
        page = page if isinstance(page, PageEvidence) else PageEvidence(row["page"], failure=str(page))
        page = replace(page, retried=True) if entry.slot in self._retried else page
        self.changed |= entry.records != len(page.ids)
        entry.records = len(page.ids)
        return _Told(walk_of(entry.run), row["pass"], entry.run, page)

    def _refused(self, attempts: list[SpooledRow]) -> _Told:
        """The latest of a lost request's bodies that is acceptable now, or else its failure."""
        failure = None
        for entry in sorted(attempts, key=lambda entry: entry.order, reverse=True):
            row = self._raw.read(entry)
            failure = failure or row["message"]
            if row["body"] is None or (self._source.fetcher and row["attempt"] != YIELDED):
                continue
            if isinstance(page := self._read(row), PageEvidence):
                self.changed |= self._raw.add(ROW, entry.order[1:], promoted(row, len(page.ids)))
                break
        else:
            page = PageEvidence(row["page"], failure=failure)
        return _Told(walk_of(entry.run), row["pass"], entry.run, page)

    def _read(self, row: Row) -> PageEvidence | IngestError:
        return self._reader.verdict(response_of(row), row["page"], orjson.loads(row["context"] or "null"))

    def _blank(self, query: str, known: JudgedQuery | None) -> QueryResult:
        if known:
            return QueryResult(query, known.result.request, Verdict.SHORT, (UNFINISHED,), parent=known.result.parent)
        failures = (attempts[0] for attempts in self._failures.get(query, {}).values())
        entry = next(iter(self._rows.get(query) or failures), None)
        first = response_of(self._raw.read(entry)) if entry else None
        text = describe(first.method, first.url, first.request_body) if first else ""
        return QueryResult(query, text, Verdict.SHORT, (UNFINISHED,))


def _retried_slots(attempts: Iterable[SpooledRow]) -> set[int]:
    """Those with a failed attempt before their answer. One after it was only a double-check."""
    ordered = sorted(attempts, key=attrgetter("order"))
    answers = {entry.slot: entry.order for entry in ordered if entry.answered}
    return {entry.slot for entry in ordered if entry.failed and entry.order <= answers.get(entry.slot, entry.order)}


def _gist(result: QueryResult) -> tuple[Any, ...]:
    return result.verdict, result.stated, result.received, result.distinct, result.tolerated, bool(result.passes)


def rebuild(
    source: Source,
    partitions: Partitions,
    key: str,
    day: date,
    *,
    inputs: Mapping[str, Footer],
    requests: Iterable[Request] | None = None,
) -> Footer | None:
    """Judge the day's bodies, also refused ones and an interrupted run's, under today's declaration.

    A day that was short for its upstream heals only if `requests`, made from the mended upstream, were all asked,
    and a day becomes short if they are the ones that were asked and more.
    Returns None if the day has nothing.
    """
    wanted = None if requests is None else tuple(query.id for query in make_queries(requests, source.pager))
    now = Plan.of("", wanted, inputs)
    while True:
        with suppress(ConflictError):
            return _rebuild(source, partitions, key, day, now, may_heal=wanted is not None)


def _rebuild(
    source: Source, partitions: Partitions, key: str, day: date, now: Plan, *, may_heal: bool
) -> Footer | None:
    journal, stored = Journal(partitions.blobs, key, day), partitions.footer(key, day)
    # Half of a refetch adds nothing to a complete day.
    interrupted = bool(journal.segments) and not (stored and stored.verdict is Verdict.COMPLETE)
    if not interrupted and (stored is None or _is_current(stored, source, now)):
        return stored
    if stored and overtaken(now, stored, partitions, day):
        return stored
    with open_spool(partitions.blobs) as spool:
        raw = RawDay(spool)
        stored = raw.load(partitions, key, day) if stored else None
        if interrupted:
            journal.replay(raw.replay)
        judge, before = StoredQueries(source, raw), raw.plan
        judge.judge_all()
        raw.plan = _with_upstream(before, now, may_heal=may_heal)
        if not (interrupted or judge.changed or raw.plan != before):
            return stored
        footer = publish(raw, source, partitions, key, day, replacing=stored)
    if interrupted:
        journal.clear()
    return footer


def _is_current(stored: Footer, source: Source, now: Plan) -> bool:
    details = stored.raw
    same_upstream = not details.plan["run"] or details.plan["upstream"] == now.upstream
    same_requests = not (now.roots and details.plan["run"]) or details.plan_digest == now.digest
    return bool(
        same_upstream
        and same_requests
        and details.declaration == judging_fingerprint(source)
        and details.judge == JUDGE
        and not details.refused
    )


def _with_upstream(plan: Plan, now: Plan, *, may_heal: bool) -> Plan:
    # Requests that merely differ say nothing: they may hold a date, or have been reworded since.
    if set(plan.roots) < set(now.roots):
        now = now.lacking(f"only {len(plan.roots):,} of the {len(now.roots):,} requests that it needs were made")
    worse = now.upstream.badness > plan.upstream.badness
    healed = now.upstream.badness < plan.upstream.badness and may_heal and set(now.roots) <= set(plan.roots)
    # A capture's requests were not made from the upstream, so its verdict has no bearing on them.
    return replace(now, run=plan.run, roots=plan.roots) if plan.run and (worse or healed) else plan
