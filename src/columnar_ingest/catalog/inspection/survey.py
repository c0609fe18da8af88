"""A feed of an unknown layout as columns of text, whatever its syntax, and what kind of values each has."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl

from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.catalog.formats.base import clean
from columnar_ingest.catalog.formats.column_values import position
from columnar_ingest.catalog.inspection.headers import is_header
from columnar_ingest.catalog.reading import Text, likeliest_header, opened
from columnar_ingest.catalog.syntax.base import Findings, Table, UnknownLayoutError
from columnar_ingest.catalog.syntax.delimited import header_candidates, no_header, read_delimited, usual_delimiter
from columnar_ingest.catalog.syntax.json import Records
from columnar_ingest.catalog.syntax.workbook import Sheet
from columnar_ingest.catalog.syntax.xml import read_xml
from columnar_ingest.catalog.syntax.xml_table import XmlTable
from columnar_ingest.catalog.values import read_prices
from columnar_ingest.http.models import Response
from columnar_ingest.reader.document import Json, read_document

EACH = "[*]"
_SAMPLE = 500
_MOST_COLUMNS = 500
_DEPTH = 4
_NUMBER = re.compile(r"\W{0,2}\d[\d.,\s]*(?:\W{1,2}|[A-Z]{3})?")
_MARKUP = re.compile(r"(?i)/(?:p|br|b|i|em|strong|ul|ol|li|div|span|a|h[1-6]|table)(?:[/@]|$)")
# The last step of a path such as `price.amount`, which says less than the one before it.
_INNER = re.compile(r"(?i)[./](?:name|title|value|amount|url|src|href|text|label|[a-z]{2}(?<!id|no|nr)(?:[-_]\w\w)?)$")


@dataclass(frozen=True, eq=False)
class FeedColumn:
    """Cells under one header or at one path, with null for those that are blank.

    Attributes:
        name: What a mapping calls it.
        header: What the feed calls it.
        cells: One for each record, or for each element of `holder`.
        holder: The path of the list inside a record that it belongs to.
    """

    name: str
    header: str
    cells: pl.Series
    holder: str | None = None

    @cached_property
    def sample(self) -> pl.Series:
        filled = self.cells.drop_nulls()
        return filled.gather_every(filled.len() // _SAMPLE + 1)

    @cached_property
    def filled(self) -> float:
        return self.cells.count() / max(self.cells.len(), 1)

    @cached_property
    def distinct(self) -> int:
        return self.cells.drop_nulls().n_unique()

    @property
    def uniqueness(self) -> float:
        return self.distinct / max(self.cells.count(), 1)

    @cached_property
    def amounts(self) -> pl.Series:
        """The sample as money, with null for what is none."""
        return read_prices(self.sample, ".")[0]

    def share(self, pattern: str) -> float:
        """Of the filled cells, those that match."""
        return float(self.sample.str.contains(pattern).sum()) / max(self.sample.len(), 1)


@dataclass(frozen=True)
class FeedLayout:
    """`settings` are those without which the feed's records are not found. A table's columns are `aligned` by row."""

    columns: Sequence[FeedColumn]
    settings: dict[str, Any] = field(default_factory=dict)
    aligned: bool = False


def survey(feed: Response, config: FlowConfig, findings: Findings) -> FeedLayout:
    """Raises `InputError`."""
    match opened(feed, config, findings):
        case Sheet() as sheet:
            rows = sheet.first_rows()
            if (number := _header_row(rows) if config.header else None) is None:
                return _of_table(sheet.table([""] * sheet.cells.width, 0, findings))
            return _of_table(sheet.table(rows[number], number + 1, findings))
        case Text(text, "json"):
            return _of_json(text, config, findings)
        case Text(text, "xml"):
            return _of_xml(read_xml(text, findings, config.records))
        case Text(text):
            delimiter = usual_delimiter(text)
            lines = [line for line in header_candidates(text) if line.delimiter == delimiter]
            number = _header_row([line.names for line in lines]) if lines and config.header else None
            return _of_table(read_delimited(text, no_header(text) if number is None else lines[number], findings))
    raise AssertionError


def _header_row(rows: Sequence[Sequence[str]]) -> int | None:
    """The line with the most known headers. Without one, the first full line, unless it has numbers as a row does."""
    first = likeliest_header(rows)
    numbers = [sum(bool(_NUMBER.fullmatch(cell)) for cell in row) for row in rows]
    known = [sum(map(is_header, row[:_MOST_COLUMNS])) - count for row, count in zip(rows, numbers, strict=True)]
    if max(known) >= 2 and max(known) > known[first]:
        return known.index(max(known))
    return None if known[first] < 1 and numbers[first] * 2 >= max(*numbers, 1) else first


def _cleaned(cells: pl.Series) -> pl.Series:
    return cells.to_frame("cells").select(clean(pl.col("cells"))).to_series()


def _of_table(table: Table) -> FeedLayout:
    columns = []
    for number, header in enumerate(table.header[:_MOST_COLUMNS]):
        is_usable = header and table.header.count(header) == 1 and not position(header) and not {*header} & {*"{}"}
        name = header if is_usable else f"#{number + 1}"
        columns.append(FeedColumn(name, header, _cleaned(table.frame.to_series(number))))
    return FeedLayout(columns, {} if any(table.header) else {"header": False}, aligned=True)


def _at_path(path: str, cells: pl.Series, holder: str | None) -> FeedColumn:
    own = path.removeprefix(f"{holder}{EACH}") if holder else ""
    header = own.strip("./@") or _INNER.sub("", path.replace(EACH, ""))
    return FeedColumn(path, header, _cleaned(cells), holder)


def _of_xml(table: XmlTable) -> FeedLayout:
    columns = []
    paths = [path for path in table.header[:_MOST_COLUMNS] if not _MARKUP.search(path)]
    # An element that has others inside reads as all their text.
    outer = {path[: step.start()] for path in paths for step in re.finditer("/(?!@)", path)}
    for path in (path for path in paths if path not in outer):
        columns.append(_at_path(path, table.every(path).list.first(), None))
        above = [path[: step.start()] for step in re.finditer("/?@|/", path) if step.start()]
        if holder := next((one for one in above if table.inside(one)["record"].is_duplicated().any()), None):
            nested = f"{holder}{EACH}/{path.removeprefix(holder).lstrip('/')}"
            columns.append(_at_path(nested, table.inside(holder, text=path)["text"], holder))
    return FeedLayout(columns)


def _of_json(text: bytes, config: FlowConfig, findings: Findings) -> FeedLayout:
    records, settings = Records(findings, 1, config.limits), {}
    with suppress(UnknownLayoutError):
        records.add(text, "", config.records)
    if not (records.texts or config.records) and (path := _largest_list(read_document(text, config.max_nesting)[0])):
        records.add(text, "", path)
        settings["records"] = path
    sample = [read_document(record)[0].load() for record in records.texts.slice(0, _SAMPLE)]
    paths = list(dict.fromkeys(path for record in sample for path in _paths(record)))[:_MOST_COLUMNS]
    if not paths:
        return FeedLayout([])
    names = {f"#{number}": path for number, path in enumerate(paths)}
    frame, columns = records.read(names, optional=names), []
    for name, path in names.items():
        cells = frame[name] if EACH not in path else frame[name].drop_nulls().explode(empty_as_null=False)
        column = _at_path(path, cells, path.rpartition(EACH)[0] or None)
        columns.append(replace(column, holder=None) if path.endswith(EACH) else column)
    return FeedLayout(columns, settings)


def _step(path: str, key: str) -> str:
    is_plain = key == key.strip() and re.fullmatch(r"[^.\[\]{}*$#]+", key)
    return f"{path}.{key}".removeprefix(".") if is_plain else f"{path}[{json.dumps(key)}]"


def _paths(value: object, path: str = "", depth: int = 0) -> Iterator[str]:
    """Those that lead to a text or a number."""
    if isinstance(value, list) and depth < _DEPTH:
        for element in value[:3]:
            yield from _paths(element, path + EACH, depth + 1)
    elif isinstance(value, dict) and depth < _DEPTH:
        for key, inner in value.items():
            yield from _paths(inner, _step(path, key), depth + 1)
    elif isinstance(value, str | int | float):
        yield path


def _largest_list(value: Json) -> str | None:
    """The path through the largest members, to a list or to an object that holds records under their ids."""
    path = ""
    for _ in range(2 * _DEPTH):
        if value.is_list:
            return path
        members = dict(value.members()) if value.is_object else {}
        if not (inner := [key for key, member in members.items() if member.is_list or member.is_object]):
            return None
        if len(members) > 1 and all(member.is_object for member in members.values()):
            first, second, *_ = members.values()
            if dict(first.members()).keys() & dict(second.members()).keys():
                return path or "$"
        key = max(inner, key=lambda key: members[key].end - members[key].start)
        path, value = _step(path, key), members[key]
    return None
