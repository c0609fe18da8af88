"""Any other table or JSON, by the flow's own `columns` and `attributes`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from columnar_ingest.catalog.formats.base import (
    EVERY_ROW,
    FIELDS,
    NUMERIC_FIELDS,
    PRODUCT_FIELDS,
    Attribute,
    Format,
    Rows,
    clean,
    unguarded,
    whole,
)
from columnar_ingest.catalog.syntax.base import Table
from columnar_ingest.catalog.syntax.json import Records
from columnar_ingest.errors import ConfigurationError, DeclarationError, InputError, nearest
from columnar_ingest.paths import parse_path

_ATTRIBUTE = "attribute "


def column_formats(columns: Mapping[str, str], attributes: Mapping[str, str]) -> list[Format[Any]]:
    """The formats that a column mapping describes: one for tables and one for JSON."""
    named = {**columns, **{_ATTRIBUTE + name: column for name, column in attributes.items()}}
    return [
        Format("columns", Table, partial(_is_header, named), partial(_table_rows, named)),
        Format("columns", Records, lambda _: True, partial(_json_rows, named)),
    ]


def _is_header(named: Mapping[str, str], table: Table) -> bool:
    """Two columns are enough, so that `_table_rows` can say which others it lacks."""
    return sum(map(table.has, named.values())) >= min(2, len(named))


def _table_rows(named: Mapping[str, str], table: Table) -> Rows:
    for field, name in named.items():
        if not table.has(name):
            raise InputError(f"The feed has no column {name!r}, named for {field}. {nearest(name, table.header)}")
    return _rows(table.frame, named, lambda field: table.column(named[field]))


def _json_rows(named: Mapping[str, str], records: Records) -> Rows:
    paths = dict(named)
    lists = _sku_lists(paths)
    if "tags" in paths and isinstance(_sampled(records, paths["tags"]), list):
        paths["tags"] += "[*]"
    frame = records.read(paths, numeric=NUMERIC_FIELDS)
    is_sku = EVERY_ROW
    if lists:
        frame = frame.with_columns(_listed=pl.col("sku_id").list.len() > 0).explode(*lists, empty_as_null=True)
        is_sku = pl.col("_listed")
    for field in ("id", "sku_id", "price"):
        if field in paths and not frame[field].count() and not frame["_fault"].count():
            keys = {key for record in records.sample for key in record}
            raise InputError(f"No record has {paths[field]!r}, named for {field}. {nearest(paths[field], keys)}")
    is_number = "price" in paths and type(_sampled(records, paths["price"])) in (int, float)
    rows = _rows(frame, named, pl.col)
    lacks = None if rows.lacks_sku_id is None else rows.lacks_sku_id & is_sku
    return replace(
        rows, is_sku=is_sku, lacks_sku_id=lacks, decimal_separator="." if is_number else None, nested=bool(lists)
    )


def _sampled(records: Records, path: str) -> object:
    return next((value for record in records.sample for value in parse_path(path).find(record)), None)


def _sku_lists(paths: Mapping[str, str]) -> list[str]:
    """The fields that stand in each product's list of SKUs."""
    try:
        lists = [field for field, path in paths.items() if parse_path(path).many and field != "tags"]
    except DeclarationError as error:
        raise ConfigurationError(str(error)) from None
    holders = {paths[field].rpartition("*")[0] for field in lists}
    if lists and (len(holders) > 1 or "sku_id" not in lists or {"id", *PRODUCT_FIELDS} & {*lists}):
        raise ConfigurationError(
            f"The paths of {', '.join(lists)} have a wildcard. Only a SKU's fields may, `sku_id` among them, and all "
            "in the same list, as in variants[*].id and variants[*].price. Pick a single element with [0]."
        )
    return lists


def _rows(frame: pl.DataFrame, named: Mapping[str, str], column: Callable[[str], pl.Expr]) -> Rows:
    attributes = [field.removeprefix(_ATTRIBUTE) for field in named if field.startswith(_ATTRIBUTE)]
    fields = {field: column(field) for field in named if not field.startswith(_ATTRIBUTE)}
    fields |= {field: tidy(fields[field]) for field, tidy in (("code", unguarded), ("gtin", whole)) if field in fields}
    has_skus = "sku_id" in fields
    return Rows(
        frame,
        product=fields["id"],
        sku=pl.coalesce(clean(fields.get("sku_id", fields["id"])), fields["id"]),
        fields={field: text for field, text in fields.items() if field in FIELDS},
        lacks_sku_id=clean(fields["sku_id"]).is_null() if has_skus else None,
        attributes=[Attribute(pl.lit(name), column(_ATTRIBUTE + name), of_sku=has_skus) for name in attributes],
    )
