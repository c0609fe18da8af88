"""All that is known of one source's day: responses, attempts and verdicts, from any number of runs and imports.

Adding the same thing twice changes nothing, so a partition, journals and new work can be poured in in any order.
"""

import hashlib
import logging
import re
import uuid
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, date, datetime
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import polars as pl

from columnar_ingest.errors import ConflictError, counted
from columnar_ingest.frames.identity import ID
from columnar_ingest.http.jobs import may_have_been_served
from columnar_ingest.http.judge import IMPORTED, Evidence, Judgement, judge
from columnar_ingest.http.queries import QueryResult
from columnar_ingest.raw.commit import Row, commit
from columnar_ingest.raw.documents import TABLE
from columnar_ingest.raw.journal import Spool
from columnar_ingest.raw.source import JUDGE, Source, judging_fingerprint
from columnar_ingest.store.footer import Footer, PlanDetails, RawDetails
from columnar_ingest.store.layout import is_raw
from columnar_ingest.store.partitions import Draft, Partitions
from columnar_ingest.store.schemas import ANSWERS, ASKED, ATTEMPTS, QUERIES, RAW
from columnar_ingest.verdict import Verdict

log = logging.getLogger(__name__)

_LISTED = 10
_TEXT = 500
_HOST = re.compile(r"\w+ https?://(?:[^/@ ]*@)?([^/?# ]+)")
_LONG_ADDRESS = re.compile(r"(https?://\S{200})\S*[^\s:]")
IMPORT = "import"
ROW, ATTEMPT, RESULT, PLAN, ASK = "row", "attempt", "result", "plan", "ask"


def run_id(started: datetime, *, imported: bool = False) -> str:
    """Runs sort by when they began."""
    return f"{started.astimezone(UTC):%Y%m%dT%H%M%S.%f}-{IMPORT if imported else uuid.uuid4().hex[:6]}"


def walk_of(run: str) -> str:
    """The runs whose pages are judged together: each live run alone, and all imports as one."""
    return IMPORT if run.endswith(IMPORT) else run


@dataclass(frozen=True)
class Plan:
    """The queries that make up the day, and what the sources that they were derived from are worth."""

    run: str = ""
    roots: tuple[str, ...] = ()
    upstream: Verdict = Verdict.COMPLETE
    upstream_reasons: tuple[str, ...] = ()
    inputs: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, run: str, roots: tuple[str, ...] | None, inputs: Mapping[str, Footer]) -> "Plan":
        """`roots` is None if the requests are not known."""
        doubts = (f"its upstream {key} is {footer.verdict}" for key, footer in inputs.items() if footer.verdict.badness)
        worst = Verdict.worst(footer.verdict for footer in inputs.values())
        plan = cls(run, roots or (), worst, tuple(doubts), {key: footer.fingerprint for key, footer in inputs.items()})
        for key, footer in inputs.items():
            if footer.rows and footer.tier.filled.get(ID) == 0:
                return plan.lacking(f"no row of its upstream {key} has a key; the field may have been renamed")
        if roots == () and all(footer.rows for footer in inputs.values()):
            from_what = f" from the rows of {', '.join(inputs)}; the column that it reads may be null" if inputs else ""
            return plan.lacking(f"its function made no request{from_what}")
        return plan

    def lacking(self, reason: str) -> "Plan":
        """This plan, known to leave out queries that the day needs."""
        return replace(self, upstream=Verdict.SHORT, upstream_reasons=(*self.upstream_reasons, reason))

    @property
    def digest(self) -> str:
        return hashlib.sha256(" ".join(sorted(self.roots)).encode()).hexdigest()[:16]


class JudgedQuery(NamedTuple):
    result: QueryResult
    run: str

    @property
    def worth(self) -> tuple[int, int, str]:
        """Of two verdicts on one query the better counts, and of two complete ones the later."""
        verdict = self.result.verdict
        return -verdict.badness, self.result.distinct if verdict.badness else 0, self.run


@dataclass(slots=True)
class SpooledRow:
    """A spooled row. Entries with the same `slot` answer the same request in the same pass."""

    order: tuple[Any, ...]
    start: int
    query: str
    slot: int
    records: int = 0
    lost: bool = False
    failed: bool = False
    answered: bool = False

    @property
    def run(self) -> str:
        return str(self.order[0])


class RawDay:
    def __init__(self, spool: Spool) -> None:
        self.spool = spool
        self.rows: dict[int, SpooledRow] = {}
        self.attempts: dict[int, SpooledRow] = {}
        self.results: dict[str, JudgedQuery] = {}
        self.plan = Plan()
        self.meter: Mapping[str, float] = {}
        # If its source remembers: the queries that were made about each key, the answers that the day uses, and the
        # count of the keys whose answers are those of earlier days.
        self.asked: dict[str, tuple[str, ...]] = {}
        self.answers = ANSWERS.to_frame()
        self.reused = 0
        self._pages: dict[tuple[str, str], int] = {}

    def add(self, kind: str, order: tuple[int, ...], row: Row) -> bool:
        """Add a `ROW` or an `ATTEMPT`, and say whether it is new."""
        query, run, body, asked = row["query"], row["run"], row["body"], (row["url"], row["request_body"])
        entries = self.rows if kind == ROW else self.attempts
        identity = hash((query, asked, row["fetched_at"], row["status"], body, row.get("attempt")))
        if identity in entries:
            return False
        slot = hash((query, asked) if walk_of(run) == IMPORT else (query, run, row["pass"], row["page"]))
        start = self.spool.append((kind, order, row | {"body": b""} if body else row), body or b"")
        answered = not row.get("error")
        failed = not answered and may_have_been_served(row["status"])
        entries[identity] = SpooledRow(
            (run, *order), start, query, slot, row.get("records") or 0, row.get("lost", False), failed, answered
        )
        if kind == ROW:
            self._pages[query, run] = self._pages.get((query, run), 0) + 1
        return True

    def read(self, entry: SpooledRow) -> Row:
        record, body = self.spool.read(entry.start)
        return _with_body(record[2], body)

    def settle(self, result: QueryResult, run: str) -> None:
        """Record a run's verdict on a query."""
        self.spool.append((RESULT, self._pages.get((result.id, run), 0), (result, run)))
        self._keep_better(JudgedQuery(result, run))

    def adopt(self, plan: Plan, unjudged: list[QueryResult]) -> None:
        """Follow `plan`, unless a later one is known. `unjudged` stands in for queries that get no verdict."""
        self.spool.append((PLAN, plan, unjudged))
        self.plan = max(plan, self.plan, key=lambda candidate: candidate.run)
        for result in unjudged:
            self.results.setdefault(result.id, JudgedQuery(result, plan.run))

    def ask(self, asked: Mapping[str, tuple[str, ...]]) -> None:
        """Note the queries that are made about each key, unless it has been answered already."""
        self.spool.append((ASK, list(by_queries(asked).items()), None))
        answered = self.answered_keys()
        self.asked |= {key: queries for key, queries in asked.items() if key not in answered}

    def answered_keys(self) -> set[str]:
        """Those whose queries all ended whole, with records or with none."""

        def is_whole(query: str) -> bool:
            judged = self.results.get(query)
            if judged and walk_of(judged.run) == IMPORT:
                return judged.result.verdict is not Verdict.SHORT
            return self.finished(query)

        groups = by_queries(self.asked).items()
        return {key for queries, keys in groups if queries and all(map(is_whole, queries)) for key in keys}

    def replay(self, record: list[Any], body: bytes) -> None:
        """Take in a record of another run's spool."""
        kind, head, rest = record
        if kind == PLAN:
            self.adopt(_restored(Plan, head), [_restored(QueryResult, result) for result in rest])
        elif kind == ASK:
            self.ask(_by_key(head))
        elif kind == RESULT:
            result, run = _restored(QueryResult, rest[0]), rest[1]
            # A verdict is believed only with all its pages: another run may have cleared part of that journal.
            if self._pages.get((result.id, run), 0) >= head:
                self._keep_better(JudgedQuery(result, run))
        else:
            self.add(kind, tuple(head), _with_body(rest, body))

    def load(self, partitions: Partitions, key: str, day: date) -> Footer:
        """Take in the partition as it is now, and return its footer."""
        with partitions.open(key, day) as partition:
            footer = partition.footer
            for number, row in enumerate(partition.rows()):
                self.add(ROW, (row["pass"], number), row)
        with partitions.open_table(key, day, footer, "attempts") as attempts:
            for number, row in enumerate(attempts.rows()):
                self.add(ATTEMPT, (row["pass"], number), row)
        roots = []
        with partitions.open_table(key, day, footer, "queries") as queries:
            for row in queries.rows():
                self._keep_better(JudgedQuery(_restored(QueryResult, {**row, "id": row["query"]}), row["run"]))
                roots += [row["query"]] if row["planned"] and row["parent"] is None else []
        self.plan = _restored(Plan, {**footer.raw.plan, "roots": roots, "inputs": footer.inputs})
        self.meter = footer.raw.meter
        if footer.raw.remember:
            self.asked = _by_key(partitions.table(key, day, footer, "asked").iter_rows())
            self.answers, self.reused = partitions.table(key, day, footer, "answers"), footer.raw.reused
        return footer

    def absorb(self, other: "RawDay") -> list[str]:
        """Take in the rows and attempts of another day on the same spool. Returns the queries that gained any."""
        gained = []
        for mine, theirs in ((self.attempts, other.attempts), (self.rows, other.rows)):
            gained += [entry.query for identity, entry in theirs.items() if mine.setdefault(identity, entry) is entry]
        return list(dict.fromkeys(gained))

    def unanswered(self) -> list[SpooledRow]:
        """The last attempts of the requests that were lost, and have not been made good since."""
        answered = {entry.slot for entry in self.rows.values()}
        return [entry for entry in self.attempts.values() if entry.lost and entry.slot not in answered]

    def finished(self, query: str) -> bool:
        """Whether a live run has fetched the query to its end, with nothing missing."""
        judged = self.results.get(query)
        if judged is None or judged.result.verdict is Verdict.SHORT or walk_of(judged.run) == IMPORT:
            return False
        if judged.result.verdict is Verdict.UNKNOWN and judged.result.passes > 1:
            return False  # it was in doubt in a way that asking again can mend
        return all(map(self.finished, judged.result.parts))

    def planned(self) -> Iterator[JudgedQuery]:
        """The day's queries, each followed by its parts."""
        waiting = list(reversed(self.plan.roots))
        while waiting:
            if judged := self.results.get(waiting.pop()):
                yield judged
                waiting += reversed(judged.result.parts)

    def _keep_better(self, judged: JudgedQuery) -> None:
        known = self.results.get(judged.result.id)
        if known is None or not known.result.passes or judged.worth >= known.worth:
            self.results[judged.result.id] = judged


def by_queries(asked: Mapping[str, tuple[str, ...]]) -> dict[tuple[str, ...], list[str]]:
    """The keys that were asked about together."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for key, queries in asked.items():
        groups.setdefault(queries, []).append(key)
    return groups


def _by_key(groups: Iterable[Sequence[Sequence[str]]]) -> dict[str, tuple[str, ...]]:
    return {key: shared for queries, keys in groups for shared in [tuple(queries)] for key in keys}


_Stored = TypeVar("_Stored", Plan, QueryResult)


def _restored(kind: type[_Stored], stored: Row) -> _Stored:
    """From the plain values that a journal or a table holds."""
    values = {field.name: stored[field.name] for field in fields(kind) if field.name in stored}
    values |= {name: tuple(value) for name, value in values.items() if isinstance(value, list)}
    values |= {name: Verdict(values[name]) for name in values.keys() & {"verdict", "upstream"}}
    return kind(**values)


def _with_body(row: Row, body: bytes) -> Row:
    return row | {"body": body} if body else row


def summarize_queries(raw: RawDay) -> tuple[Verdict, dict[str, Any]]:
    """The day's verdict, and the counts and reasons behind it."""
    plan, planned = raw.plan, list(raw.planned())
    roots = [raw.results[query].result for query in plan.roots]
    unvouched = [] if plan.run or roots or plan.upstream_reasons else ["no capture has any entry for it"]
    parts = [Judgement(verdict) for verdict in {plan.upstream, *(judged.result.verdict for judged in planned)}]
    stated = [result.stated for result in roots if result.stated is not None]
    worst_first = sorted(planned, key=lambda judged: -judged.result.verdict.badness)
    return judge(Evidence(parts=parts, doubts=unvouched)).verdict, {
        "queries": len(roots),
        "short_queries": sum(result.verdict is Verdict.SHORT for result in roots),
        "unfinished": sum(not raw.finished(query) for query in plan.roots),
        "stated": sum(stated) if stated else None,
        "received": sum(result.received for result in roots),
        "distinct": sum(result.distinct for result in roots),
        "tolerated": sum(judged.result.tolerated for judged in planned),
        "reasons": list(dict.fromkeys([*plan.upstream_reasons, *_told(worst_first, "reasons"), *unvouched])),
        "notes": _told(planned, "notes"),
        "tracking": "instrumented" if all(result.instrumented for result in roots) else "uninstrumented",
    }


def _told(queries: Sequence[JudgedQuery], kind: str) -> list[str]:
    """If the queries go to several hosts, each text names its own."""
    hosts = [found[1] if (found := _HOST.match(judged.result.request)) else "" for judged in queries]
    are_several = len(set(hosts) - {""}) > 1
    counts = Counter(
        f"{host}: {text}" if are_several and host not in text and text != IMPORTED else text
        for host, judged in zip(hosts, queries, strict=True)
        for text in getattr(judged.result, kind)
    )
    listed = [
        _shortened(text) + (f" ({count:,} queries)" if count > 1 and text != IMPORTED else "")
        for text, count in list(counts.items())[:_LISTED]
    ]
    return listed + ([f"and {len(counts) - _LISTED:,} more, in the queries table"] if len(counts) > _LISTED else [])


def _shortened(text: str) -> str:
    """A long address gives way first, since the cause comes after it."""
    return (_LONG_ADDRESS.sub(r"\1…", text) if len(text) > _TEXT else text)[:_TEXT]


def publish(
    raw: RawDay, source: Source, partitions: Partitions, key: str, day: date, *, replacing: Footer | None
) -> Footer:
    """Commit a day that holds all of `replacing`. Raises `ConflictError` if another run has written since."""

    def keeps(current: Footer, _: Footer) -> bool:
        if replacing is None or current.fingerprint != replacing.fingerprint:
            raise ConflictError(f"Another run wrote {key} for {day} first.")
        return False

    return commit(partitions, key, day, partial(_write, raw, source), keeps)


def publish_better(
    raw: RawDay, source: Source, partitions: Partitions, key: str, day: date, *, holding: Footer | None
) -> Footer:
    """Commit a day over `holding`, all of which it holds, or over a version that is no better. Else set it aside."""

    def keeps(current: Footer, new: Footer) -> bool:
        if _worth(new) >= _worth(current) or (current == holding and not overtaken(raw.plan, current, partitions, day)):
            return False
        log.warning("%s keeps its earlier raw for %s. The new fetch went worse, and is set aside.", key, day)
        return True

    return commit(partitions, key, day, partial(_write, raw, source), keeps)


def overtaken(plan: Plan, stored: Footer, partitions: Partitions, day: date) -> bool:
    """Whether `plan` comes from a short upstream that another run has since mended, and completed the day from."""
    doubtful = stored.verdict is Verdict.COMPLETE and plan.upstream is not Verdict.COMPLETE
    return doubtful and _replaced(plan.inputs, partitions, day)


def _replaced(inputs: Mapping[str, str], partitions: Partitions, day: date) -> bool:
    for key, fingerprint in inputs.items():
        now = partitions.footer(key, day)
        if now and (now.fingerprint != fingerprint or (not is_raw(key) and _replaced(now.inputs, partitions, day))):
            return True
    return False


def _worth(footer: Footer) -> tuple[int, ...]:
    if footer.verdict is Verdict.COMPLETE:
        return (1,)
    details = footer.raw
    return 0, details.distinct > 0, -footer.verdict.badness, details.distinct


def _write(raw: RawDay, source: Source, draft: Draft) -> Footer:
    data = draft.rows(RAW)
    planned = {judged.result.id: judged for judged in raw.planned()}
    table = planned[TABLE].result if TABLE in planned else None
    for entry in sorted(raw.rows.values(), key=attrgetter("order")):
        # A table could only put records back that the fetch which followed it knows to be gone.
        if table or entry.query != TABLE:
            data.append(raw.read(entry) | {"records": entry.records})
    queries = draft.rows(QUERIES, "queries")
    names = [column.name for column in fields(QueryResult)]
    for query, (result, run) in {**planned, **dict(sorted(raw.results.items()))}.items():
        row = {name: getattr(result, name) for name in names}
        queries.append(row | {"query": query, "verdict": str(result.verdict), "run": run, "planned": query in planned})
    verdict, counts = summarize_queries(raw)
    plan = raw.plan
    if source.remember:
        groups = by_queries(raw.asked)
        draft.frame(pl.DataFrame({"queries": list(map(list, groups)), "keys": list(groups.values())}, ASKED), "asked")
        draft.frame(raw.answers, "answers")
        if passed_over := groups.get(()):
            counts["notes"].append(
                f"no request names {counted(len(passed_over), 'key')}, such as {passed_over[0][:50]}"
            )
    details = RawDetails(
        **counts,
        **_write_attempts(raw, draft, {query: walk_of(judged.run) for query, judged in planned.items()}),
        meter=dict(raw.meter),
        plan=PlanDetails(run=plan.run, upstream=str(plan.upstream), upstream_reasons=list(plan.upstream_reasons)),
        plan_digest=plan.digest,
        declaration=judging_fingerprint(source),
        judge=JUDGE,
        remember=source.remember or "",
        reused=raw.reused,
        table=table.request if table else "",
        vouched=table is not None and table.verdict is Verdict.COMPLETE,
    )
    return Footer(verdict, inputs=plan.inputs, details=details, rows=data.rows)


def _write_attempts(raw: RawDay, draft: Draft, counting: dict[str, str]) -> dict[str, Any]:
    """Write the table, and return its summary. `counting` has the walk whose verdict stands for each query."""
    table, seconds, refused = draft.rows(ATTEMPTS, "attempts"), array("d"), 0
    statuses, endpoints = Counter[str](), Counter[str]()
    patterns: dict[str, dict[tuple[Any, Any], Row]] = {"failures": {}, "retried": {}}
    unanswered = {entry.slot: entry for entry in raw.unanswered()}
    for entry in sorted(raw.attempts.values(), key=attrgetter("order")):
        row = raw.read(entry)
        table.append(row)
        seconds.append(row["seconds"])
        statuses[str(row["status"] or "no answer")] += 1
        endpoint = f"{row['method']} {row['url'].partition('?')[0]}"[:_TEXT]
        if endpoint in endpoints or len(endpoints) < 100:
            endpoints[endpoint] += 1
        if row["error"]:
            # A failure is a request that the day still lacks; any other error was retried or made good.
            lacking = counting.get(entry.query) == walk_of(entry.run) and unanswered.get(entry.slot) is entry
            new = {"status": row["status"], "error": row["error"], "count": 0, "sample": _shortened(row["message"])}
            patterns["failures" if lacking else "retried"].setdefault((row["status"], row["error"]), new)["count"] += 1
        refused += entry.slot in unanswered and row["body"] is not None and not raw.finished(entry.query)
    ordered, shares = sorted(seconds), {"median": 0.5, "p95": 0.95, "max": 1.0} if seconds else {}
    return {
        "endpoint": next((name for name, _ in endpoints.most_common(1)), None),
        "attempts": len(seconds),
        "statuses": dict(sorted(statuses.items())),
        "latency": {name: round(ordered[int(share * (len(ordered) - 1))], 4) for name, share in shares.items()},
        "failed_requests": sum(pattern["count"] for pattern in patterns["failures"].values()),
        "refused": refused,
        **{name: sorted(found.values(), key=lambda one: -one["count"])[:_LISTED] for name, found in patterns.items()},
    }
