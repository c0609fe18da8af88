"""From a snapshot's bodies to a format's rows: unwrap each, read its syntax, and find the format that fits."""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, tee
from typing import Any, NamedTuple

import polars as pl

from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.catalog.formats import FORMATS
from columnar_ingest.catalog.formats.base import ADJUSTMENTS, NUMERIC_FIELDS, Content, Format, Rows
from columnar_ingest.catalog.formats.columns import column_formats, missing_column
from columnar_ingest.catalog.formats.extras import with_attributes
from columnar_ingest.catalog.partial import signs_of_more
from columnar_ingest.catalog.syntax.base import (
    FAULT,
    Envelope,
    Findings,
    Table,
    UnknownLayoutError,
    column_names,
    listing,
)
from columnar_ingest.catalog.syntax.delimited import header_candidates, no_header, read_delimited
from columnar_ingest.catalog.syntax.json import Records
from columnar_ingest.catalog.syntax.messages import warnings_length, without_messages
from columnar_ingest.catalog.syntax.text import as_utf8, bom_length
from columnar_ingest.catalog.syntax.workbook import Sheet, is_workbook, read_sheet
from columnar_ingest.catalog.syntax.wrappings import Unpacker
from columnar_ingest.catalog.syntax.xml import read_xml, xml_envelope
from columnar_ingest.catalog.syntax.xml_table import XmlTable
from columnar_ingest.errors import InputError
from columnar_ingest.http.models import Response
from columnar_ingest.http.redaction import is_distinctive, scrub_body
from columnar_ingest.paths import parse_path
from columnar_ingest.reader import flaws
from columnar_ingest.reader.kernel import Oddity

_JSON = rb"\{|\[\s*(?:[{\[\]]|\Z)"
_OPENING = re.compile(rb"\s*(?:(?P<xml><)|(?P<json>%b|\[\s*/[/*])|(?P<nothing>\Z))" % _JSON)
_BEFORE_JSON = re.compile(
    rb"(?:\s*+(?:(?P<fence>```|~~~)[^\r\n]*+|(?://|#)[^\r\n]*+|/\*.*?\*/)){1,50}+\s*+(?:%b)" % _JSON, re.DOTALL
)
_NO_CELLS = pl.Series()
# Where the records would be, among the values around them.
_XML_RECORDS = parse_path("records").steps


class Text(NamedTuple):
    """A feed in UTF-8. `skipped` bytes stood before it."""

    body: bytes
    syntax: str
    skipped: int = 0


def opened(feed: Response, config: FlowConfig, findings: Findings) -> Text | Sheet:
    """What is inside a feed's wrappings, without our credentials."""
    unpacker, secrets = Unpacker(len(feed.body), findings, config.limits), [*filter(is_distinctive, feed.secrets)]
    body = unpacker.unwrapped(feed.body, config.member)
    findings.read_as |= {"wrappings": unpacker.layers, "syntax": "workbook"}
    if is_workbook(body):
        return read_sheet(body, config.sheet, unpacker, secrets)
    text = scrub_body(as_utf8(body, feed.headers.get("content-type"), findings, encoding=config.encoding), secrets)
    text = text[(bom := bom_length(text)) :]
    skipped = bom + warnings_length(text)
    text = without_messages(text, findings)
    if before := _BEFORE_JSON.match(text, 0, 2**16):
        cause = "stands in a Markdown code fence" if before["fence"] else "starts with a comment"
        raise InputError(f"The feed is JSON that {cause}, which JSON does not allow. Delete what is around the JSON.")
    opening = _OPENING.match(text)
    syntax = findings.read_as["syntax"] = (opening and opening.lastgroup) or "delimited"
    if syntax == "nothing":
        raise InputError(f"The feed {feed.url} is empty. Export it again.")
    if syntax == "json" and bom:
        findings.notes += flaws.notes(Oddity.BOM)
    return Text(text, syntax, skipped)


def read_rows(feeds: Iterable[Response], config: FlowConfig, findings: Findings, threads: int) -> Rows | None:
    """The rows of all `feeds`, which are in one format; None if they have no records."""
    try:
        return _read_rows(feeds, config, findings, threads)
    except UnknownLayoutError as error:
        raise UnknownLayoutError(f"{error} This proposes a mapping: {inspect_command(config)}") from None


def _read_rows(feeds: Iterable[Response], config: FlowConfig, findings: Findings, threads: int) -> Rows | None:
    records = Records(findings, threads, config.limits)
    tables: list[Table] = []
    for feed in feeds:
        findings.check_cancelled()
        envelope = Envelope()
        match opened(feed, config, findings):
            case Sheet() as sheet:
                tables.append(_sheet_table(sheet, config, findings))
            case Text(text, "json", skipped):
                envelope = records.add(text, feed.url, config.records, skipped=skipped)
            case Text(text, "xml"):
                tables.append(xml := read_xml(text, findings, config.records, threads))
                envelope = Envelope(partial(xml_envelope, text, xml.record), _XML_RECORDS)
            case Text(text):
                tables.append(_delimited_table(text, config, findings))
        _report_unused(config, findings)
        # Any other client has paged, and its fetch was judged by these signs.
        if config.client == "file":
            count = len(records.texts) + sum(table.frame.height for table in tables)
            findings.reasons += signs_of_more(feed, envelope, findings.under_table, count, config.ignored_signs)
    tables = [table for table in tables if table.frame.height]
    if records.texts and tables:
        raise InputError("The snapshot has both JSON and tables. A flow reads one format.")
    if records.texts:
        keys = list(dict.fromkeys(key for record in records.sample for key in record))
        return _mapped(records, config, keys)
    return _mapped(table := _united(tables), config, table.header) if tables else None


def _report_unused(config: FlowConfig, findings: Findings) -> None:
    """Not refused, since a supplier may send today a plain file where it was an archive yesterday."""
    syntax, is_archive = findings.read_as["syntax"], any(one.startswith("ZIP") for one in findings.read_as["wrappings"])
    for name, kind, applies in (
        ("member", "a ZIP archive", is_archive),
        ("sheet", "a workbook", syntax == "workbook"),
        ("records", "JSON or XML", syntax in ("json", "xml")),
    ):
        if getattr(config, name) and not applies:
            findings.notes.append(f"The setting `{name}` was not used, since the feed is not {kind}.")


def _delimited_table(text: bytes, config: FlowConfig, findings: Findings) -> Table:
    if not config.header:
        return read_delimited(text, no_header(text), findings)
    headers, tried = tee(header_candidates(text))
    number = _header((one.names for one in tried), config, findings)
    return read_delimited(text, next(islice(headers, number, None)), findings)


def _sheet_table(sheet: Sheet, config: FlowConfig, findings: Findings) -> Table:
    if not config.header:
        return sheet.table([""] * sheet.cells.width, 0, findings)
    rows = sheet.first_rows()
    number = _header(rows, config, findings)
    return sheet.table(rows[number], number + 1, findings)


def _header(lines: Iterable[Sequence[str]], config: FlowConfig, findings: Findings) -> int:
    """The first line that a format knows, so that a title may stand above it."""
    formats, unknown = _formats(config, Table), []
    for number, names in enumerate(lines):
        empty = Table(names, pl.DataFrame(list(map(_NO_CELLS.alias, [*column_names(names), FAULT]))), findings)
        if found := next((one for one in formats if one.recognises(empty)), None):
            findings.read_as["format"] = found.name
            return number
        unknown.append(names)
    raise _unrecognised(unknown[likeliest_header(unknown)] if unknown else [], config)


def likeliest_header(lines: Sequence[Sequence[str]]) -> int:
    """The first line that has nearly as many cells filled as any, or that many words."""
    filled = [sum(map(bool, cells)) for cells in lines]
    return next(n for n, count in enumerate(filled) if count >= min(2, max(filled)) and count * 2 > max(filled))


def _formats(config: FlowConfig, reads: type[Content]) -> list[Format[Content]]:
    """Those that the flow allows, in the order in which they are tried."""
    known = column_formats(config) if config.columns else FORMATS
    return [one for one in known if issubclass(reads, one.reads) and config.mapper in (None, one.name)]


def _mapped(content: Content, config: FlowConfig, names: Sequence[str]) -> Rows:
    for one in _formats(config, type(content)):
        if one.recognises(content):
            content.findings.read_as["format"] = one.name
            rows = _table_rows(one, content) if isinstance(content, Table) else one.rows(content)
            return rows if config.columns else with_attributes(rows, content, config.attributes)
    raise _unrecognised(names, config)


def _table_rows(format: Format[Any], content: Table) -> Rows:
    """A workbook's number 1.299 is no thousand where it is an amount, and keeps its spelling where it is an id."""
    rows = format.rows(content)
    if content.amounts is None:
        return rows
    exact = format.rows(replace(content, frame=content.frame.with_columns(content.amounts), findings=Findings()))
    if exact.frame.shape != rows.frame.shape:
        return exact
    amounts = {column for name in (*NUMERIC_FIELDS, *ADJUSTMENTS) for column in rows.field(name).meta.root_names()}
    return replace(rows, frame=rows.frame.with_columns(column for column in exact.frame if column.name in amounts))


def _unrecognised(names: Sequence[str], config: FlowConfig) -> InputError:
    fields, command = listing([name for name in names if name]), inspect_command(config)
    if config.mapper or config.columns:
        cause = missing_column(config, names) if config.columns else ""
        return InputError(
            f"The feed does not fit the flow's `mapper` or `columns`. {cause}Its fields are: {fields}. "
            f"See what it holds with: {command}"
        )
    return UnknownLayoutError(
        f"The feed is not in a format that is known. Its fields are: {fields}. "
        "Map them with `columns` in the flow's configuration."
    )


def inspect_command(config: FlowConfig) -> str:
    picks = [f"--{name}={value}" for name in ("member", "sheet") if (value := getattr(config, name))]
    return shlex.join(["columnar-ingest", "inspect", config.url if config.client == "file" else "FILE_OR_URL", *picks])


def _united(tables: Sequence[Table]) -> Table:
    if len(tables) == 1:
        return tables[0]
    if len(documents := [table for table in tables if isinstance(table, XmlTable)]) == len(tables):
        return XmlTable.united(documents)
    tables = [
        replace(one, frame=one.frame.with_columns(one.amounts)) if one.amounts is not None else one for one in tables
    ]
    if any(table.header != tables[0].header for table in tables):
        frame = pl.concat([table.frame for table in tables], how="diagonal").select(pl.exclude(FAULT), FAULT)
        return Table(frame.columns[:-1], frame, tables[0].findings)
    return Table(tables[0].header, pl.concat(table.frame for table in tables), tables[0].findings)
