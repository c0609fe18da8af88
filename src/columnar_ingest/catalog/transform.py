"""A flow's second step: read a snapshot's syntax, recognise its format, and map it to canonical batches."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from datetime import datetime
from functools import partial
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

import polars as pl

from columnar_ingest.catalog.batches import Locale, arrange, build_batch, split
from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.catalog.formats.base import PRICE_FIELDS, Rows
from columnar_ingest.catalog.model import Batch, Mapped
from columnar_ingest.catalog.reading import read_rows
from columnar_ingest.catalog.syntax.base import Findings, examples
from columnar_ingest.catalog.tasks import uninterrupted
from columnar_ingest.catalog.values import AMBIGUOUS, decimal_separator
from columnar_ingest.errors import InputError
from columnar_ingest.http.judge import Evidence, Judgement, judge
from columnar_ingest.raw.snapshots import Fetched
from columnar_ingest.threads import in_background

T = TypeVar("T")
Narrow = Callable[[Rows, Locale], Rows]
"""Leaves out whole products that need not be mapped."""


async def transform(
    snapshot: Fetched,
    config: FlowConfig,
    *,
    now: datetime,
    parallelism: int,
    findings: Findings | None = None,
    narrow: Narrow | None = None,
) -> Mapped:
    """Map at most `parallelism` batches at a time, with prices as of `now`. Raises `InputError`.

    However it ends, its threads have stopped by then. Give it `findings` to learn how the feed was read.
    """
    findings = findings or Findings(config.max_records, config.footer)
    semaphore = asyncio.Semaphore(parallelism)
    begun: list[Future[Any]] = []

    async def in_pool(work: Callable[..., T], *arguments: object) -> T:
        async with semaphore:
            findings.check_cancelled()
            begun.append(outcome := in_background(partial(work, *arguments)))
            return await asyncio.wrap_future(outcome)

    try:
        parts = await in_pool(_prepare, snapshot, config, now, findings, parallelism, narrow)
        batches = await asyncio.gather(*(in_pool(build_batch, *part) for part in parts))
    finally:
        findings.cancel.set()
        if running := [asyncio.wrap_future(one) for one in begun if not one.done()]:
            await uninterrupted(asyncio.gather(*running, return_exceptions=True))
    _report_ambiguous_prices(batches, findings)
    found = judge(Evidence(parts=[Judgement(snapshot.verdict)], faults=findings.reasons))
    reasons, notes = (*snapshot.reasons, *found.reasons), (*dict.fromkeys(findings.notes),)
    return Mapped(batches, found.verdict, reasons, notes, min(parts[0][1].upcoming, default=None) if parts else None)


def _prepare(
    snapshot: Fetched, config: FlowConfig, now: datetime, findings: Findings, threads: int, narrow: Narrow | None
) -> list[tuple[Rows, Locale]]:
    rows = read_rows(snapshot.feeds, config, findings, threads)
    if rows is None:
        return []
    findings.check_cancelled()
    findings.check_count(rows.frame.height)
    rows = arrange(rows, findings)
    separator = rows.decimal_separator or config.decimal_separator
    if separator is None:
        separator = decimal_separator(rows.frame, [rows.field(name) for name in PRICE_FIELDS])
    locale = Locale(now, ZoneInfo(config.timezone), separator, snapshot.currency or config.currency)
    return [(part, locale) for part in split(narrow(rows, locale) if narrow else rows, config.batch_size)]


def _report_ambiguous_prices(batches: list[Batch], findings: Findings) -> None:
    if not any(batch.rejects.height for batch in batches):
        return
    texts = pl.concat(batch.rejects for batch in batches).filter(reason=AMBIGUOUS)["text"]
    if texts.len():
        message = f"Ambiguous prices, {texts.len():,} in all ({examples(texts)}): {AMBIGUOUS}."
        if not any(batch.products.height for batch in batches):
            raise InputError(message)
        findings.notes.append(message)
