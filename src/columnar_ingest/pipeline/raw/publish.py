"""Writing a ledger as a partition, without ever replacing a better one."""

import logging
from collections.abc import Mapping
from dataclasses import fields
from datetime import date
from operator import attrgetter
from typing import Any

from columnar_ingest.errors import ConflictError
from columnar_ingest.http.fetch.events import QueryResult
from columnar_ingest.pipeline.outcome import is_raw
from columnar_ingest.pipeline.raw.ledger import Ledger, Plan, walk_of
from columnar_ingest.pipeline.raw.stored import JUDGE, judging_fingerprint
from columnar_ingest.pipeline.raw.summary import AttemptSummary, summarize_queries
from columnar_ingest.pipeline.source import Source
from columnar_ingest.store.draft import Draft
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.store.raw import ATTEMPTS, QUERIES, RAW
from columnar_ingest.verdict import Verdict

log = logging.getLogger(__name__)


def publish(
    ledger: Ledger, source: Source, partitions: Partitions, key: str, day: date, *, replacing: Footer | None
) -> Footer:
    """Commit a ledger that holds all of `replacing`. Raises `ConflictError` if another run has written since."""
    with partitions.draft(key, day) as draft:
        footer = _write(ledger, source, draft)
        draft.commit(footer, replacing=replacing)
    return footer


def publish_better(
    ledger: Ledger, source: Source, partitions: Partitions, key: str, day: date, *, holding: Footer | None
) -> Footer:
    """Commit a ledger over `holding`, all of which it holds, or over a version that is no better. Else set it aside."""
    with partitions.draft(key, day) as draft:
        footer = _write(ledger, source, draft)
        while True:
            current = partitions.footer(key, day)
            worse = current and _worth(footer) < _worth(current)
            if current and worse and (current != holding or overtaken(ledger.plan, current, partitions, day)):
                draft.set_aside(footer)
                log.warning("%s keeps its earlier raw for %s. The new fetch went worse, and is set aside.", key, day)
                return current
            try:
                draft.commit(footer, replacing=current)
            except ConflictError:
                continue
            return footer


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
    details = footer.details
    return 0, details["distinct"] > 0, -footer.verdict.badness, details["distinct"]


def _write(ledger: Ledger, source: Source, draft: Draft) -> Footer:
    data = draft.rows(RAW)
    for entry in sorted(ledger.rows.values(), key=attrgetter("order")):
        data.append(ledger.read(entry) | {"records": entry.records})
    planned = {settled.result.id: settled for settled in ledger.planned()}
    queries = draft.rows(QUERIES, "queries")
    names = [column.name for column in fields(QueryResult)]
    for query, (result, run) in {**planned, **dict(sorted(ledger.results.items()))}.items():
        row = {name: getattr(result, name) for name in names}
        queries.append(row | {"query": query, "verdict": str(result.verdict), "run": run, "planned": query in planned})
    verdict, counts = summarize_queries(ledger)
    plan = ledger.plan
    details = {
        **counts,
        **_write_attempts(ledger, draft, {query: walk_of(settled.run) for query, settled in planned.items()}),
        "meter": dict(ledger.meter),
        "plan": {"run": plan.run, "upstream": str(plan.upstream), "upstream_reasons": list(plan.upstream_reasons)},
        "plan_digest": plan.digest,
        "declaration": judging_fingerprint(source),
        "judge": JUDGE,
    }
    return Footer(verdict, inputs=plan.inputs, details=details, rows=data.rows)


def _write_attempts(ledger: Ledger, draft: Draft, counting: dict[str, str]) -> dict[str, Any]:
    table, summary, refused = draft.rows(ATTEMPTS, "attempts"), AttemptSummary(), 0
    unanswered = {entry.slot: entry for entry in ledger.unanswered()}
    for entry in sorted(ledger.attempts.values(), key=attrgetter("order")):
        row = ledger.read(entry)
        table.append(row)
        counts = counting.get(entry.query) == walk_of(entry.run)
        summary.add(row, failure=counts and unanswered.get(entry.slot) is entry)
        refused += entry.slot in unanswered and row["body"] is not None and not ledger.finished(entry.query)
    return {**summary.details(), "refused": refused}
