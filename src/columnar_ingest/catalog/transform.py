"""A flow's second step: read a snapshot's syntax, recognise its format, and map it to canonical batches."""

import asyncio
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from typing import TypeVar
from zoneinfo import ZoneInfo

import polars as pl

from columnar_ingest.catalog.batches import Locale, arrange, build_batch, split
from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.catalog.formats import FORMATS
from columnar_ingest.catalog.formats.base import PRICE_FIELDS, Content, Format, Rows
from columnar_ingest.catalog.formats.columns import column_formats
from columnar_ingest.catalog.model import Batch, Mapped
from columnar_ingest.catalog.syntax.base import FAULT, Envelope, Findings, Table, column_names, examples
from columnar_ingest.catalog.syntax.delimited import HeaderLine, header_candidates, read_delimited
from columnar_ingest.catalog.syntax.json import Records
from columnar_ingest.catalog.syntax.messages import complains, warnings_length, without_messages
from columnar_ingest.catalog.syntax.text import as_utf8, bom_length
from columnar_ingest.catalog.syntax.xml import read_xml, xml_envelope
from columnar_ingest.catalog.syntax.xml_table import XmlTable
from columnar_ingest.catalog.tasks import uninterrupted
from columnar_ingest.catalog.values import AMBIGUOUS, decimal_separator
from columnar_ingest.errors import InputError
from columnar_ingest.http.judge import Evidence, Judgement, judge
from columnar_ingest.http.models import Response
from columnar_ingest.http.redaction import excerpt
from columnar_ingest.http.signs import Signs, read_signs
from columnar_ingest.raw.snapshots import Fetched
from columnar_ingest.reader import flaws
from columnar_ingest.reader.kernel import Oddity

T = TypeVar("T")

_OPENING = re.compile(rb"\s*(?:(?P<xml><)|(?P<json>\{|\[\s*(?:[{\[\]]|\Z))|(?P<nothing>\Z))")


async def transform(snapshot: Fetched, config: FlowConfig, *, now: datetime, parallelism: int) -> Mapped:
    """Map at most `parallelism` batches at a time, with prices as of `now`. Raises `InputError`.

    However it ends, its threads have stopped by then.
    """
    findings = Findings(config.max_records, config.footer)
    semaphore = asyncio.Semaphore(parallelism)
    pool = ThreadPoolExecutor(parallelism, thread_name_prefix="transform")

    async def in_pool(work: Callable[..., T], *arguments: object) -> T:
        async with semaphore:
            findings.check_cancelled()
            return await asyncio.get_running_loop().run_in_executor(pool, work, *arguments)

    try:
        parts = await in_pool(_prepare, snapshot, config, now, findings, parallelism)
        batches = await asyncio.gather(*(in_pool(build_batch, *part) for part in parts))
    finally:
        findings.cancel.set()
        await uninterrupted(asyncio.to_thread(pool.shutdown, cancel_futures=True))
    _report_ambiguous_prices(batches, findings)
    found = judge(Evidence(parts=[Judgement(snapshot.verdict)], faults=findings.reasons))
    return Mapped(batches, found.verdict, (*snapshot.reasons, *found.reasons), (*dict.fromkeys(findings.notes),))


def _prepare(
    snapshot: Fetched, config: FlowConfig, now: datetime, findings: Findings, threads: int
) -> list[tuple[Rows, Locale]]:
    rows = _read_rows(snapshot.feeds, config, findings, threads)
    if rows is None:
        return []
    findings.check_cancelled()
    findings.check_count(rows.frame.height)
    rows = arrange(rows, findings)
    separator = rows.decimal_separator or config.decimal_separator
    if separator is None:
        separator = decimal_separator(rows.frame.select(rows.field(n).alias(n) for n in PRICE_FIELDS))
    locale = Locale(now, ZoneInfo(config.timezone), separator, snapshot.currency or config.currency)
    return [(part, locale) for part in split(rows, config.batch_size)]


def _report_ambiguous_prices(batches: list[Batch], findings: Findings) -> None:
    if not any(batch.rejects.height for batch in batches):
        return
    texts = pl.concat(batch.rejects for batch in batches).filter(reason=AMBIGUOUS)["text"]
    if texts.len():
        message = f"Ambiguous prices, {texts.len():,} in all ({examples(texts)}): {AMBIGUOUS}."
        if not any(batch.products.height for batch in batches):
            raise InputError(message)
        findings.notes.append(message)


def _read_rows(feeds: Iterable[Response], config: FlowConfig, findings: Findings, threads: int) -> Rows | None:
    """The rows of all `feeds`, which are in one format; None if they have no records."""
    records = Records(findings, threads, config.limits)
    tables: list[Table] = []
    for feed in feeds:
        findings.check_cancelled()
        text = as_utf8(feed, findings, encoding=config.encoding, limits=config.limits)
        text = text[(bom := bom_length(text)) :]
        skipped = bom + warnings_length(text)
        text = without_messages(text, findings)
        opening, envelope = _OPENING.match(text), Envelope()
        match opening and opening.lastgroup:
            case "json":
                envelope = records.add(text, feed.url, config.records, skipped=skipped)
                findings.notes += flaws.notes(Oddity.BOM if bom else 0)
            case "xml":
                tables.append(xml := read_xml(text, findings, config.records, threads))
                envelope = Envelope(partial(xml_envelope, text, xml.record))
            case "nothing":
                raise InputError(f"The feed {feed.url} is empty. Export it again.")
            case _:
                tables.append(read_delimited(text, _header(text, _formats(config, Table), findings), findings))
        # Any other client has paged, and its fetch was judged by these signs.
        if config.client == "file":
            count = len(records.texts) + sum(table.frame.height for table in tables)
            findings.reasons += _signs_of_more(feed, envelope, count, config.ignored_signs)
    tables = [table for table in tables if table.frame.height]
    if records.texts and tables:
        raise InputError("The snapshot has both JSON and tables. A flow reads one format.")
    if records.texts:
        keys = list(dict.fromkeys(key for record in records.sample for key in record))
        return _mapped(records, _formats(config, Records), keys)
    return _mapped(table := _united(tables), _formats(config, Table), table.header) if tables else None


def _signs_of_more(feed: Response, envelope: Envelope, count: int, ignored: Collection[str]) -> Iterator[str]:
    """Why a feed of `count` records is only a part, by what it says of itself."""
    around = envelope.load()
    signs = read_signs(feed.headers, around, envelope.steps)
    kinds = {"more": ("more", "link", "earlier"), "pages": ("pages",), "total": ("total", "at_least")}
    for kind, names in kinds.items():
        own = Signs(last=signs.last, **{name: getattr(signs, name) for name in names})
        said = own.beyond(count) or (own.earlier and f"points to an earlier page at {own.earlier.place!r}")
        if said and kind not in ignored:
            yield (
                f"The feed {said}, and the `file` client reads one answer only. Give the URL of the whole feed, or "
                f'use the shop\'s own client. If the sign means something else, add "{kind}" to `ignored_signs`.'
            )
            break
    if envelope.steps and "error" not in ignored and complains(around):
        yield (
            f"The feed tells of an error beside its records: {excerpt(repr(around).encode(), ())} "
            'If it always does, add "error" to `ignored_signs`.'
        )


def _formats(config: FlowConfig, reads: type[Content]) -> list[Format[Content]]:
    """Those that the flow allows, in the order in which they are tried."""
    known = column_formats(config.columns, config.attributes) if config.columns else FORMATS
    return [one for one in known if one.reads is reads and config.mapper in (None, one.name)]


def _header(text: bytes, formats: Sequence[Format[Table]], findings: Findings) -> HeaderLine:
    """The first line that a format knows, so that a title may stand above it."""
    widest: Sequence[str] = []
    for header in header_candidates(text):
        empty = Table(header.names, pl.DataFrame(schema=[*column_names(header.names), FAULT]), findings)
        if any(one.recognises(empty) for one in formats):
            return header
        widest = widest if len(widest) > 1 else header.names
    raise _unrecognised(widest, formats)


def _mapped(content: Content, formats: Sequence[Format[Content]], names: Sequence[str]) -> Rows:
    for one in formats:
        if one.recognises(content):
            return one.rows(content)
    raise _unrecognised(names, formats)


def _unrecognised(names: Sequence[str], formats: Sequence[Format[Content]]) -> InputError:
    shown = ", ".join(repr(name[:40]) for name in names[:25]) or "none"
    if len(formats) <= 1:
        return InputError(f"The feed does not fit the flow's `mapper` or `columns`. Its fields are: {shown}.")
    return InputError(
        f"The feed is not in a format of Shopify, WooCommerce or Google Merchant. Its fields are: {shown}. "
        'Map them in the flow\'s configuration, as in {"columns": {"id": "…", "title": "…", "price": "…"}}.'
    )


def _united(tables: Sequence[Table]) -> Table:
    if len(tables) == 1:
        return tables[0]
    if len(documents := [table for table in tables if isinstance(table, XmlTable)]) == len(tables):
        return XmlTable.united(documents)
    if any(table.header != tables[0].header for table in tables):
        frame = pl.concat([table.frame for table in tables], how="diagonal").select(pl.exclude(FAULT), FAULT)
        return Table(frame.columns[:-1], frame, tables[0].findings)
    return Table(tables[0].header, pl.concat(table.frame for table in tables), tables[0].findings)
