"""Which format a snapshot is in, told by its content, and its rows."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import polars as pl

from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.catalog.formats.delimited import Header, header_candidates, read_delimited
from columnar_ingest.catalog.formats.findings import Findings
from columnar_ingest.catalog.formats.json import Records
from columnar_ingest.catalog.formats.php import warnings_length, without_messages
from columnar_ingest.catalog.formats.table import FAULT, Table, column_names
from columnar_ingest.catalog.formats.text import as_utf8, bom_length
from columnar_ingest.catalog.formats.xml import read_xml
from columnar_ingest.catalog.mappers import (
    columns,
    google,
    shopify_csv,
    shopify_json,
    vehicles,
    woocommerce_csv,
    woocommerce_json,
)
from columnar_ingest.catalog.mappers.rows import Rows
from columnar_ingest.errors import InputError
from columnar_ingest.http.models import Response
from columnar_ingest.reader import flaws
from columnar_ingest.reader.kernel import Oddity

Source = TypeVar("Source", Table, Records)

_OPENING = re.compile(rb"\s*(?:(?P<xml><)|(?P<json>\{|\[\s*(?:[{\[\]]|\Z))|(?P<nothing>\Z))")


@dataclass(frozen=True)
class _Mapper(Generic[Source]):
    name: str
    recognises: Callable[[Source], bool]
    rows: Callable[[Source], Rows]


def read_rows(feeds: Iterable[Response], config: FlowConfig, findings: Findings, threads: int) -> Rows | None:
    """The rows of all `feeds`, which are in one format; None if they have no records."""
    records, tables = Records(findings, threads, config.limits), []
    for feed in feeds:
        findings.check_cancelled()
        text = as_utf8(feed, findings, encoding=config.encoding, limits=config.limits)
        text = text[(bom := bom_length(text)) :]
        skipped = bom + warnings_length(text)
        text = without_messages(text, findings)
        opening = _OPENING.match(text)
        match opening and opening.lastgroup:
            case "json":
                records.add(text, feed.url, config.records, skipped=skipped)
                findings.notes += flaws.notes(Oddity.BOM if bom else 0)
            case "xml":
                tables.append(read_xml(text, findings))
            case "nothing":
                raise InputError(f"The feed {feed.url} is empty. Export it again.")
            case _:
                tables.append(read_delimited(text, _header(text, _table_mappers(config, findings)), findings))
    tables = [table for table in tables if table.frame.height]
    if records.texts and tables:
        raise InputError("The snapshot has both JSON and tables. A flow reads one format.")
    if records.texts:
        keys = list(dict.fromkeys(key for record in records.sample for key in record))
        return _mapped(records, _json_mappers(config), keys)
    return _mapped(table := _united(tables), _table_mappers(config, findings), table.header) if tables else None


def _table_mappers(config: FlowConfig, findings: Findings) -> list[_Mapper[Table]]:
    if config.columns:
        return [
            _Mapper("columns", partial(columns.recognises, config=config), partial(columns.table_rows, config=config))
        ]
    mappers: list[_Mapper[Table]] = [
        _Mapper("shopify_csv", shopify_csv.recognises, shopify_csv.rows),
        _Mapper("woocommerce_csv", woocommerce_csv.recognises, partial(woocommerce_csv.rows, findings=findings)),
        _Mapper("google", google.recognises, google.rows),
    ]
    return [mapper for mapper in mappers if config.mapper in (None, mapper.name)]


def _json_mappers(config: FlowConfig) -> list[_Mapper[Records]]:
    if config.columns:
        return [_Mapper("columns", lambda _: True, partial(columns.json_rows, config=config))]
    mappers: list[_Mapper[Records]] = [
        _Mapper("shopify_json", shopify_json.recognises, shopify_json.rows),
        _Mapper("shopify_bulk", shopify_json.recognises_bulk, shopify_json.bulk_rows),
        _Mapper("woocommerce_store", woocommerce_json.recognises_store, woocommerce_json.store_rows),
        _Mapper("woocommerce_json", woocommerce_json.recognises, woocommerce_json.rows),
        _Mapper("vehicles", vehicles.recognises, vehicles.rows),
    ]
    return [mapper for mapper in mappers if config.mapper in (None, mapper.name)]


def _header(text: bytes, mappers: Sequence[_Mapper[Table]]) -> Header:
    """The first line that a mapper knows, so that a title may stand above it."""
    widest: Sequence[str] = []
    for header in header_candidates(text):
        empty = Table(header.names, pl.DataFrame(schema=[*column_names(header.names), FAULT]))
        if any(mapper.recognises(empty) for mapper in mappers):
            return header
        widest = widest if len(widest) > 1 else header.names
    raise _unrecognised(widest, mappers)


def _mapped(source: Source, mappers: Sequence[_Mapper[Source]], names: Sequence[str]) -> Rows:
    for mapper in mappers:
        if mapper.recognises(source):
            return mapper.rows(source)
    raise _unrecognised(names, mappers)


def _unrecognised(names: Sequence[str], mappers: Sequence[_Mapper[Source]]) -> InputError:
    shown = ", ".join(repr(name[:40]) for name in names[:25]) or "none"
    if len(mappers) <= 1:
        return InputError(f"The feed does not fit the flow's `mapper` or `columns`. Its fields are: {shown}.")
    return InputError(
        f"The feed is not in a format of Shopify, WooCommerce or Google Merchant. Its fields are: {shown}. "
        'Map them in the flow\'s configuration, as in {"columns": {"id": "…", "title": "…", "price": "…"}}.'
    )


def _united(tables: Sequence[Table]) -> Table:
    if any(table.header != tables[0].header for table in tables):
        frame = pl.concat([table.frame for table in tables], how="diagonal").select(pl.exclude(FAULT), FAULT)
        return Table(frame.columns[:-1], frame)
    return Table(tables[0].header, pl.concat(table.frame for table in tables))
