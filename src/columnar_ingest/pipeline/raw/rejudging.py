"""Judging a stored day again, with no network."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date

from columnar_ingest.errors import ConflictError
from columnar_ingest.http.fetch.queries import make_queries
from columnar_ingest.http.models import Request
from columnar_ingest.pipeline.raw.journal import Journal
from columnar_ingest.pipeline.raw.ledger import Ledger, Plan
from columnar_ingest.pipeline.raw.publish import overtaken, publish
from columnar_ingest.pipeline.raw.spool import open_spool
from columnar_ingest.pipeline.raw.stored import JUDGE, StoredJudge, judging_fingerprint
from columnar_ingest.pipeline.source import Source
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict


def rejudge(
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
            return _rejudge(source, partitions, key, day, now, may_heal=wanted is not None)


def _rejudge(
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
        ledger = Ledger(spool)
        stored = ledger.load(partitions, key, day) if stored else None
        if interrupted:
            journal.replay_into(ledger)
        judge, before = StoredJudge(source, ledger), ledger.plan
        judge.judge_all()
        ledger.plan = _with_upstream(before, now, may_heal=may_heal)
        if not (interrupted or judge.changed or ledger.plan != before):
            return stored
        footer = publish(ledger, source, partitions, key, day, replacing=stored)
    if interrupted:
        journal.clear()
    return footer


def _is_current(stored: Footer, source: Source, now: Plan) -> bool:
    details = stored.details
    same_upstream = not details["plan"]["run"] or details["plan"]["upstream"] == now.upstream
    same_requests = not (now.roots and details["plan"]["run"]) or details["plan_digest"] == now.digest
    return bool(
        same_upstream
        and same_requests
        and details["declaration"] == judging_fingerprint(source)
        and details.get("judge") == JUDGE
        and not details["refused"]
    )


def _with_upstream(plan: Plan, now: Plan, *, may_heal: bool) -> Plan:
    # Requests that merely differ say nothing: they may hold a date, or have been reworded since.
    if set(plan.roots) < set(now.roots):
        now = now.lacking(f"only {len(plan.roots):,} of the {len(now.roots):,} requests that it needs were made")
    worse = now.upstream.badness > plan.upstream.badness
    healed = now.upstream.badness < plan.upstream.badness and may_heal and set(now.roots) <= set(plan.roots)
    # A capture's requests were not made from the upstream, so its verdict has no bearing on them.
    return replace(now, run=plan.run, roots=plan.roots) if plan.run and (worse or healed) else plan
