"""All that is known of one source's day: responses, attempts and verdicts, from any number of runs and imports.

Adding the same thing twice changes nothing, so a partition, journals and new work can be poured in in any order.
"""

import hashlib
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, date, datetime
from typing import Any, NamedTuple, TypeVar

from columnar_ingest.frames.identity import ID
from columnar_ingest.http.fetch.events import QueryResult
from columnar_ingest.pipeline.raw.spool import Spool
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict

IMPORT = "import"
ROW, ATTEMPT, RESULT, PLAN = "row", "attempt", "result", "plan"
Row = dict[str, Any]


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
            if footer.rows and footer.details.get("filled", {}).get(ID) == 0:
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


class Settled(NamedTuple):
    result: QueryResult
    run: str

    @property
    def worth(self) -> tuple[int, int, str]:
        """Of two verdicts on one query the better counts, and of two complete ones the later."""
        verdict = self.result.verdict
        return -verdict.badness, self.result.distinct if verdict.badness else 0, self.run


@dataclass(slots=True)
class Entry:
    """A spooled row. Entries with the same `slot` answer the same request in the same pass."""

    order: tuple[Any, ...]
    start: int
    query: str
    slot: int
    records: int = 0
    lost: bool = False

    @property
    def run(self) -> str:
        return str(self.order[0])


class Ledger:
    def __init__(self, spool: Spool) -> None:
        self.spool = spool
        self.rows: dict[int, Entry] = {}
        self.attempts: dict[int, Entry] = {}
        self.results: dict[str, Settled] = {}
        self.plan = Plan()
        self.meter: Mapping[str, float] = {}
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
        entries[identity] = Entry((run, *order), start, query, slot, row.get("records") or 0, row.get("lost", False))
        if kind == ROW:
            self._pages[query, run] = self._pages.get((query, run), 0) + 1
        return True

    def read(self, entry: Entry) -> Row:
        record, body = self.spool.read(entry.start)
        return _with_body(record[2], body)

    def settle(self, result: QueryResult, run: str) -> None:
        """Record a run's verdict on a query."""
        self.spool.append((RESULT, self._pages.get((result.id, run), 0), (result, run)))
        self._keep_better(Settled(result, run))

    def adopt(self, plan: Plan, unjudged: list[QueryResult]) -> None:
        """Follow `plan`, unless a later one is known. `unjudged` stands in for queries that get no verdict."""
        self.spool.append((PLAN, plan, unjudged))
        self.plan = max(plan, self.plan, key=lambda candidate: candidate.run)
        for result in unjudged:
            self.results.setdefault(result.id, Settled(result, plan.run))

    def replay(self, record: list[Any], body: bytes) -> None:
        """Take in a record of another run's spool."""
        kind, head, rest = record
        if kind == PLAN:
            self.adopt(_restored(Plan, head), [_restored(QueryResult, result) for result in rest])
        elif kind == RESULT:
            result, run = _restored(QueryResult, rest[0]), rest[1]
            # A verdict is believed only with all its pages: another run may have cleared part of that journal.
            if self._pages.get((result.id, run), 0) >= head:
                self._keep_better(Settled(result, run))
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
                self._keep_better(Settled(_restored(QueryResult, {**row, "id": row["query"]}), row["run"]))
                roots += [row["query"]] if row["planned"] and row["parent"] is None else []
        self.plan = _restored(Plan, {**footer.details["plan"], "roots": roots, "inputs": footer.inputs})
        self.meter = footer.details["meter"]
        return footer

    def absorb(self, other: "Ledger") -> list[str]:
        """Take in the rows and attempts of a ledger on the same spool. Returns the queries that gained any."""
        gained = []
        for mine, theirs in ((self.attempts, other.attempts), (self.rows, other.rows)):
            gained += [entry.query for identity, entry in theirs.items() if mine.setdefault(identity, entry) is entry]
        return list(dict.fromkeys(gained))

    def unanswered(self) -> list[Entry]:
        """The last attempts of the requests that were lost, and have not been made good since."""
        answered = {entry.slot for entry in self.rows.values()}
        return [entry for entry in self.attempts.values() if entry.lost and entry.slot not in answered]

    def finished(self, query: str) -> bool:
        """Whether a live run has fetched the query to its end, with nothing missing."""
        settled = self.results.get(query)
        if settled is None or settled.result.verdict is Verdict.SHORT or walk_of(settled.run) == IMPORT:
            return False
        return all(map(self.finished, settled.result.parts))

    def planned(self) -> Iterator[Settled]:
        """The day's queries, each followed by its parts."""
        waiting = list(reversed(self.plan.roots))
        while waiting:
            if settled := self.results.get(waiting.pop()):
                yield settled
                waiting += reversed(settled.result.parts)

    def _keep_better(self, settled: Settled) -> None:
        known = self.results.get(settled.result.id)
        if known is None or not known.result.passes or settled.worth >= known.worth:
            self.results[settled.result.id] = settled


_Stored = TypeVar("_Stored", Plan, QueryResult)


def _restored(kind: type[_Stored], stored: Row) -> _Stored:
    """From the plain values that a journal or a table holds."""
    values = {field.name: stored[field.name] for field in fields(kind) if field.name in stored}
    values |= {name: tuple(value) for name, value in values.items() if isinstance(value, list)}
    values |= {name: Verdict(values[name]) for name in values.keys() & {"verdict", "upstream"}}
    return kind(**values)


def _with_body(row: Row, body: bytes) -> Row:
    return row | {"body": body} if body else row
