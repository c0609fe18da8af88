"""Fetching a source's day into the raw tier, asking only for what the day does not have yet."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Any

from columnar_ingest.errors import ConflictError, IngestError
from columnar_ingest.http.fetch import run_queries
from columnar_ingest.http.models import Request
from columnar_ingest.http.queries import AttemptEvent, Event, Page, Place, Query, make_queries
from columnar_ingest.http.scheduler import Outcome
from columnar_ingest.raw.commit import attempt_row, raw_row
from columnar_ingest.raw.day import ATTEMPT, ROW, Plan, RawDay, publish, publish_better, run_id, summarize_queries
from columnar_ingest.raw.journal import Journal, open_spool
from columnar_ingest.raw.rebuild import StoredQueries, rebuild
from columnar_ingest.raw.source import Source, judging_fingerprint
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict

log = logging.getLogger(__name__)

NEVER_FETCHED = "it was never fetched"
_PROGRESS_INTERVAL = 0.1
_ECHO = (
    "%s: the answer to %s repeats a credential, which is stored as ***. "
    "If that value is data, name its parameter in Request(public=) and run with --refetch."
)


@dataclass(frozen=True)
class Progress:
    """What this run has done. `queries` leaves out those that an earlier run finished."""

    queries_done: int
    queries: int
    pages: int
    records: int


def land(
    source: Source,
    requests: Iterable[Request],
    partitions: Partitions,
    key: str,
    day: date,
    *,
    inputs: Mapping[str, Footer],
    refetch: bool = False,
    origin: str | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    cancel: threading.Event | None = None,
) -> Footer:
    """Fetch what `day` lacks, or with `refetch` everything, and return the footer of the raw that stands afterwards.

    `inputs` are the footers of the assets that `requests` were made from. Failed requests make the day short and
    raise nothing, except that `abort_on_failure` raises once what did come is stored.
    """
    queries = make_queries(requests, source.pager)
    plan = Plan.of(run_id(datetime.now(UTC)), tuple(query.id for query in queries), inputs)
    journal, stored = Journal(partitions.blobs, key, day), partitions.footer(key, day)
    # What an interrupted run got is an earlier raw too, and may be the better one. And what was finished under
    # another declaration, such as one without its paging, need not be under this one.
    if (refetch and journal.segments) or (stored and stored.raw.declaration != judging_fingerprint(source)):
        stored = rebuild(source, partitions, key, day, inputs=inputs)
    stored = None if refetch or (stored and stored.raw.table) else stored
    if stored and _is_done(stored, plan):
        return stored
    with open_spool(partitions.blobs) as spool:
        raw = RawDay(spool)
        stored = raw.load(partitions, key, day) if stored else None
        if not refetch:
            journal.replay(raw.replay)
        start = spool.end
        raw.adopt(plan, [query.unjudged() for query in queries])
        # Another machine's clock may be ahead, but these are the requests that were asked for just now.
        raw.plan = plan
        wanted = [query for query in queries if not raw.finished(query.id)]
        idle = not wanted and not journal.segments
        if stored and idle and stored.verdict is summarize_queries(raw)[0] is Verdict.COMPLETE:
            return stored
        landing = Landing(source, raw, wanted, on_progress)
        with journal.following(spool, plan.run, start):
            landing.run(origin, cancel)
        footer = publish_better(raw, source, partitions, key, day, holding=stored)
    journal.clear()
    if landing.aborted_by:
        raise landing.aborted_by
    return footer


def land_nothing(source: Source, partitions: Partitions, key: str, day: date, *, why: str = NEVER_FETCHED) -> Footer:
    """An empty, short raw for a day that has none, so that the other sources still consolidate."""
    with open_spool(partitions.blobs) as spool:
        raw = RawDay(spool)
        raw.plan = Plan().lacking(why)
        try:
            return publish(raw, source, partitions, key, day, replacing=None)
        except ConflictError:
            with partitions.open(key, day) as partition:
                return partition.footer


def _is_done(stored: Footer, plan: Plan) -> bool:
    details = stored.raw
    same = details.plan_digest == plan.digest and details.plan["upstream"] == plan.upstream
    return bool(same and details.plan["run"] and not details.unfinished)


class Landing:
    """Runs queries, and puts what comes into the day."""

    def __init__(
        self, source: Source, raw: RawDay, queries: list[Query], on_progress: Callable[[Progress], None] | None
    ) -> None:
        self._source, self._raw, self._queries, self._on_progress = source, raw, queries, on_progress
        self._run = raw.plan.run
        self._done = self._pages = self._records = 0
        self._reported = 0.0
        self._warned = False
        self.aborted_by: IngestError | None = None

    def run(self, origin: str | None, cancel: threading.Event | None) -> None:
        if not self._queries:
            return
        self._report()
        with self._source.open_session(origin) as session:
            events = run_queries(self._queries, self._source, session, cancel=cancel, finished=self._finished_parts)
            with closing(events):
                for event in events:
                    self._record(event)
                    if self._source.abort_on_failure and isinstance(event, AttemptEvent) and event.lost:
                        self.aborted_by = event.attempt.error
                        break
            self._raw.meter = session.meter.summary()
        if self.aborted_by:
            StoredQueries(self._source, self._raw).judge_all()
        self._report()

    def _record(self, event: Event) -> None:
        if isinstance(event, AttemptEvent):
            row = attempt_row(event.attempt, lost=event.lost, at=event.at, **self._columns(event.place))
            self._raw.add(ATTEMPT, (*event.place.order, event.attempt.number), row)
        elif isinstance(event, Page):
            row = raw_row(event.response, records=event.count, **self._columns(event.place))
            self._raw.add(ROW, event.order, row)
            if row["body"] != event.response.body and not self._warned:
                self._warned = True
                log.warning(_ECHO, self._source.name, row["url"])
            self._pages += 1
            self._records += event.count
        else:
            self._raw.settle(event, self._run)
            self._done += event.parent is None
        if time.monotonic() - self._reported > _PROGRESS_INTERVAL:
            self._report()

    def _columns(self, place: Place) -> dict[str, Any]:
        return {
            "query": place.query.id,
            "context": place.query.request.context,
            "headers": self._source.header_names,
            "run": self._run,
            "pass_number": place.pass_number,
            "page": place.position,
        }

    def _finished_parts(self, parent: Query, parts: list[Query]) -> dict[str, Outcome]:
        finished = [part for part in parts if self._raw.finished(part.id)]
        earlier = self._raw.results.get(parent.id)
        if earlier and earlier.result.parts and earlier.result.verdict.badness and len(finished) == len(parts):
            # Every part was whole and yet they did not add up, so only asking again can help.
            return {}
        judged = {part.id: self._judge.judge(part.id) for part in finished}
        return {part: (judged.result, ids) for part, (judged, ids) in judged.items() if self._raw.finished(part)}

    @cached_property
    def _judge(self) -> StoredQueries:
        return StoredQueries(self._source, self._raw)

    def _report(self) -> None:
        self._reported = time.monotonic()
        if self._on_progress:
            self._on_progress(Progress(self._done, len(self._queries), self._pages, self._records))
