"""Any other table, XML or JSON, by the flow's own `columns`, `attributes` and `where`."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import polars as pl

from columnar_ingest.catalog.formats.base import (
    EVERY_ROW,
    FIELDS,
    NUMERIC_FIELDS,
    PRICE_FIELDS,
    PRODUCT_FIELDS,
    Attribute,
    Factor,
    Format,
    Rows,
    clean,
    references,
    unguarded,
    whole,
)
from columnar_ingest.catalog.formats.column_filter import kept_rows, parse_condition
from columnar_ingest.catalog.formats.column_values import (
    LIST_FIELDS,
    Lookup,
    MappedCells,
    Value,
    evaluate,
    factor_of,
    parse_value,
    position,
)
from columnar_ingest.catalog.formats.extras import ALL, no_record_has
from columnar_ingest.catalog.syntax.base import FAULT, NO_TEXT, Findings, Table, examples, plain_name
from columnar_ingest.catalog.syntax.json import Records
from columnar_ingest.catalog.syntax.xml_table import XmlTable, key_of
from columnar_ingest.errors import ConfigurationError, DeclarationError, InputError, counted, nearest
from columnar_ingest.paths import parse_path

_ATTRIBUTE, _WHERE, _LISTED, _EACH = "attribute ", "where ", "_listed", "[*]"
_ESSENTIAL = ("id", "sku_id", "price")
_NUMBER = r"^\W*[0-9][0-9.,\s]*\W*$"


class MappingConfig(Protocol):
    """What a mapping reads of a flow's configuration."""

    columns: dict[str, Any]
    attributes: dict[str, Any]
    where: dict[str, Any]
    allow_empty: bool

    @property
    def decimal_separator(self) -> str | None: ...


class _Use(NamedTuple):
    """A column, as a field reads it."""

    field: str
    column: str


@dataclass(frozen=True)
class _Read:
    """`frame` has the cells of each use, under its name in `names`, then `FAULT`, and `_LISTED` if SKUs were nested."""

    frame: pl.DataFrame
    names: dict[_Use, str]
    doubtful: pl.Expr
    whole_items: Collection[str] = ()

    def lookup(self, field: str) -> Lookup:
        def cells(column: str) -> MappedCells:
            name = self.names[_Use(field, column)]
            return MappedCells(pl.col(name), self.frame.schema[name] != pl.String)

        return cells


def column_formats(config: MappingConfig) -> list[Format[Any]]:
    """The formats that a column mapping describes: one for tables and XML, and one for JSON."""
    values = _values(config)
    return [
        Format("columns", Table, partial(_is_header, values), partial(_table_rows, config, values)),
        Format("columns", Records, lambda _: True, partial(_json_rows, config, values)),
    ]


def missing_column(config: MappingConfig, header: Sequence[str]) -> str:
    """A sentence and a space on the first of the mapping's columns that a table lacks, if any."""
    try:
        for use in _uses(_values(config)):
            _place(use, header)
    except InputError as error:
        return f"{error} "
    return ""


def _values(config: MappingConfig) -> dict[str, Value]:
    """By field. The columns that `where` tests come first."""
    values = {_WHERE + column: Value(column=column) for column in config.where}
    values |= {field: parse_value(data, field) for field, data in config.columns.items()}
    return values | {
        _ATTRIBUTE + name: parse_value(data, "") for name, data in config.attributes.items() if name != ALL
    }


def _uses(values: dict[str, Value]) -> list[_Use]:
    return list(dict.fromkeys(_Use(field, column) for field, value in values.items() for column in value.columns))


def _names(values: dict[str, Value]) -> dict[_Use, str]:
    return {use: f"#{number}" for number, use in enumerate(_uses(values))}


def _purpose(use: _Use) -> str:
    return "named in `where`" if use.field.startswith(_WHERE) else f"named for {use.field}"


def _with_unmapped(values: dict[str, Value], columns: Iterable[tuple[str, str]]) -> dict[str, Value]:
    """With an attribute for each name and column."""
    return values | {key: Value(column=column) for name, column in columns if (key := _ATTRIBUTE + name) not in values}


def _is_header(values: dict[str, Value], table: Table) -> bool:
    """Two names are enough, so that `_place` can say which others it lacks. With none, it is the first full line."""
    if isinstance(table, XmlTable) or table.frame.height:
        return True
    columns = {use.column for use in _uses(values)}
    places = [place for column in columns if column not in table.header and (place := position(column))]
    names = {plain_name(column) or column for column in columns if column in table.header or not position(column)}
    if names:
        return len(names & {plain_name(name) or name for name in table.header}) >= min(2, len(names))
    filled = [number for number, name in enumerate(table.header, 1) if name]
    width = max([*places, *filled], default=1)
    return len(table.header) >= width and len(filled) >= min(2, width) and len(filled) * 2 >= width


def _place(use: _Use, header: Sequence[str]) -> int:
    """A header that is spelt just so comes first: `Price €` and `Price $` have one plain name."""
    if use.column in header:
        return header.index(use.column)
    if place := position(use.column):
        if place > len(header):
            raise InputError(f"The feed has {counted(len(header), 'column')}, so no {use.column}, {_purpose(use)}.")
        return place - 1
    for spelling in (lambda name: "".join(name.casefold().split()), plain_name):
        if (wanted := spelling(use.column)) and wanted in (spelt := [*map(spelling, header)]):
            return spelt.index(wanted)
    hint = nearest(use.column, filter(None, header))
    raise InputError(f"The feed has no column {use.column!r}, {_purpose(use)}. {hint}")


def _table_rows(config: MappingConfig, values: dict[str, Value], table: Table) -> Rows:
    if isinstance(table, XmlTable):
        return _xml_rows(config, values, table)
    header, mapped = table.header, _uses(values)
    used = {_place(use, header) for use in mapped}
    if all(position(use.column) for use in mapped) and any(re.search(_NUMBER, header[place]) for place in used):
        raise InputError(
            f"The line that would be the header has numbers: {examples(header)}. If the table has no header, set "
            "`header` to false in the flow's configuration. Otherwise, name one column by its header."
        )
    for name in dict.fromkeys(use.column for use in mapped if header.count(use.column) > 1):
        places = " or ".join(f'"#{n}"' for n, other in enumerate(header, 1) if other == name)
        table.findings.notes.append(f"Of several columns {name!r}, the first was read. To choose, name it {places}.")
    if ALL in config.attributes:
        others = ((name, f"#{n + 1}") for n, name in enumerate(header) if n not in used)
        values = _with_unmapped(values, ((name or place, place) for name, place in others))
    amounts = table.frame if table.amounts is None else table.frame.with_columns(table.amounts)
    names, cells = _names(values), []
    for use, name in names.items():
        is_amount = use.field in NUMERIC_FIELDS or _is_compared(use, config)
        cells.append((amounts if is_amount else table.frame).to_series(_place(use, header)).alias(name))
    read = _Read(pl.DataFrame([*cells, table.frame[FAULT]]), names, pl.col(FAULT).is_not_null())
    return _rows(config, values, read, table.findings)


def _is_compared(use: _Use, config: MappingConfig) -> bool:
    return use.field.startswith(_WHERE) and parse_condition(config.where[use.column]).compares


def _xml_rows(config: MappingConfig, values: dict[str, Value], table: XmlTable) -> Rows:
    if ALL in config.attributes:
        used = {key_of(use.column.replace(_EACH, "")).replace("@", "") for use in _uses(values)}
        # What stands in an element that is mapped in part, such as one of the SKUs, is not the record's own.
        others = [name for name in table.header if key_of(name).replace("@", "") not in used]
        lists = tuple(key_of(use.column.partition("[")[0]) + "/" for use in _uses(values) if "[" in use.column)
        others = [name for name in others if not f"{key_of(name)}/".startswith(lists)]
        values = _with_unmapped(values, ((name, name) for name in others))
    names = _names(values)
    nested = [use for use in names if _EACH in use.column and use.field not in LIST_FIELDS]
    holder = _holder(nested, _EACH, "variants/variant[*]/id and variants/variant[*]/price")
    cells = []
    for use, name in names.items():
        _refuse_position(use, "XML")
        path = use.column.replace(_EACH, "")
        found = table.every(path, per=holder if use in nested else None)
        is_list = use in nested or use.field in LIST_FIELDS
        cells.append((found if is_list else _first_element(found, use, table.findings)).alias(name))
    frame = _exploded(pl.DataFrame([*cells, table.frame[FAULT]]), [names[use] for use in nested])
    unknown = [use for use in names if not table.has(use.column.replace(_EACH, ""))]
    _report_absent(values, frame, names, unknown, table)
    return _rows(config, values, _Read(frame, names, pl.col(FAULT).is_not_null()), table.findings)


def _first_element(found: pl.Series, use: _Use, findings: Findings) -> pl.Series:
    """Of each record's values. Further SKUs are not dropped, nor further prices in silence."""
    if use.field in ("sku_id", *PRICE_FIELDS) and (several := (found.list.unique().list.len() > 1).sum()):
        told = f"{use.column!r}, {_purpose(use)}, has several values in {counted(int(several), 'record')}."
        if use.field == "sku_id":
            raise InputError(f"{told} Put [*] after the element of each SKU, as in variants/variant[*]/id.")
        findings.notes.append(f"{told} The first was read. A path such as price[@type=gross] chooses.")
    return found.list.first()


def _json_rows(config: MappingConfig, values: dict[str, Value], records: Records) -> Rows:
    known = records.paths
    if ALL in config.attributes:
        used = {use.column for use in _uses(values)}
        plain = (path for path, is_plain in known.items() if is_plain and "*" not in path and path not in used)
        values = _with_unmapped(values, ((path, path) for path in plain))
    names = _names(values)
    try:
        many = [use for use in names if parse_path(use.column).many]
    except DeclarationError as error:
        raise ConfigurationError(str(error)) from None
    nested = [use for use in many if use.field not in LIST_FIELDS]
    _holder(nested, "*", "variants[*].id and variants[*].price")
    paths, lists = {}, [name for use, name in names.items() if use.field in LIST_FIELDS]
    whole_items = set()
    for use, name in names.items():
        _refuse_position(use, "JSON")
        sampled = (found for record in records.sample for found in parse_path(use.column).find(record))
        seen = [isinstance(found, list) for found in sampled if found is not None]
        # Where the first records have nothing, the others may have lists or texts.
        paths[name] = use.column + _EACH * (name in lists and (any(seen) or not (seen or use in many)))
        if name in lists and (any(seen) or use in many):
            whole_items.add(use.field)
    numeric = [name for use, name in names.items() if use.field in NUMERIC_FIELDS or _is_compared(use, config)]
    frame = _exploded(records.read(paths, numeric=numeric, lone=lists), [names[use] for use in nested])
    unknown = [use for use in names if use.column not in known or use.field in _ESSENTIAL]
    _report_absent(values, frame, names, unknown, records)
    doubtful = pl.col(FAULT).struct.field("field").is_in(list(config.where))
    return _rows(config, values, _Read(frame, names, doubtful, whole_items), records.findings)


def _refuse_position(use: _Use, syntax: str) -> None:
    if position(use.column):
        raise InputError(
            f"The feed is {syntax}, which has no positions. Give a path for {use.column}, {_purpose(use)}."
        )


def _holder(nested: Sequence[_Use], wildcard: str, example: str) -> str | None:
    """The path of each product's list of SKUs, in which all `nested` columns must stand."""
    holders, fields = {use.column.rpartition(wildcard)[0] for use in nested}, [use.field for use in nested]
    if nested and (len(holders) > 1 or "sku_id" not in fields or {"id", *PRODUCT_FIELDS} & {*fields}):
        raise ConfigurationError(
            f"The paths of {', '.join(dict.fromkeys(fields))} have a wildcard. Only `images`, `tags` and a SKU's "
            f"fields may: those with `sku_id` among them, and all in the same list, as in {example}. "
            + ("Pick a single element with [0]." if wildcard == "*" else "Without [*], the first element is read.")
        )
    return holders.pop().replace(_EACH, "") if holders else None


def _exploded(frame: pl.DataFrame, lists: Sequence[str]) -> pl.DataFrame:
    if not lists:
        return frame
    is_listed = (pl.col(lists[0]).list.len() > 0).fill_null(False).alias(_LISTED)
    return frame.with_columns(is_listed).explode(*lists, empty_as_null=True)


def _report_absent(
    values: dict[str, Value],
    frame: pl.DataFrame,
    names: dict[_Use, str],
    unknown: Iterable[_Use],
    content: XmlTable | Records,
) -> None:
    """Without a header, a field may just be absent today. Only a feed without ids or prices is refused."""

    def is_empty(use: _Use) -> bool:
        cells = frame[names[use]]
        return not (cells.count() if cells.dtype == pl.String else cells.list.len().sum())

    for use in filter(is_empty, unknown):
        message = no_record_has(use.column, _purpose(use), content)
        is_only_source = all(is_empty(other) for other in names if other.field == use.field)
        has_default = any(part.constant for part in values[use.field].first)
        if use.field in _ESSENTIAL and is_only_source and not has_default and not frame[FAULT].count():
            raise InputError(message)
        if isinstance(content, XmlTable) or use.column not in content.paths:
            content.findings.notes.append(message)


def _rows(config: MappingConfig, values: dict[str, Value], read: _Read, findings: Findings) -> Rows:
    frame = read.frame
    if config.where:
        where = {
            column: (read.lookup(_WHERE + column)(column).expr, parse_condition(data))
            for column, data in config.where.items()
        }
        separator, allow_empty = config.decimal_separator, config.allow_empty
        frame = kept_rows(frame, where, findings, doubtful=read.doubtful, separator=separator, allow_empty=allow_empty)
    values = {field: value for field, value in values.items() if not field.startswith(_WHERE)}
    scaled = [field for field, value in values.items() if any(p.factor or p.round is not None for p in value.parts())]
    frame = frame.with_columns(
        *(_field(field, value, read).alias(field) for field, value in values.items()),
        *(factor_of(values[field], read.lookup(field)).alias(f"_factor {field}") for field in scaled),
    )
    for field, value in values.items():
        _report_unmatched(frame, field, value, read, findings)
    frame = frame.drop(read.names.values())
    fields = {field: pl.col(field) if frame[field].count() else NO_TEXT for field in values if field in FIELDS}
    has_skus, is_sku = "sku_id" in values, pl.col(_LISTED) if _LISTED in frame else EVERY_ROW
    return Rows(
        frame,
        product=pl.col("id"),
        sku=pl.coalesce(clean(pl.col("sku_id")), "id") if has_skus else pl.col("id"),
        fields=fields,
        factors={field: Factor(pl.col(f"_factor {field}"), values[field].round) for field in scaled},
        is_sku=is_sku,
        lacks_sku_id=clean(pl.col("sku_id")).is_null() & is_sku if has_skus else None,
        attributes=[
            Attribute(pl.lit(field.removeprefix(_ATTRIBUTE)), pl.col(field), of_sku=has_skus)
            for field in values
            if field.startswith(_ATTRIBUTE)
        ],
        nested=_LISTED in frame,
    )


def _field(field: str, value: Value, read: _Read) -> pl.Expr:
    cells = evaluate(value, read.lookup(field))
    if cells.is_list and field not in read.whole_items and not any(part.split for part in value.parts()):
        cells = cells.cut(references if field == "images" else lambda text: text.str.split(","))
    return unguarded(cells.expr) if field == "code" else whole(cells.expr) if field == "gtin" else cells.expr


def _report_unmatched(frame: pl.DataFrame, field: str, value: Value, read: _Read, findings: Findings) -> None:
    if not value.regex:
        return
    source = evaluate(replace(value, regex=None, split=None, words=None, around=()), read.lookup(field))
    texts = frame.select(source.items().explode(empty_as_null=False) if source.is_list else clean(source.expr))
    if (missed := texts.to_series().filter(~texts.to_series().str.contains(value.regex))).len():
        findings.notes.append(
            f"The `regex` of {field} found nothing in {counted(missed.len(), 'value')}: {examples(missed)}."
        )
