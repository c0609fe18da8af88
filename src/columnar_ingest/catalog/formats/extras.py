"""Columns of a known format that a flow keeps as attributes."""

import re
from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from columnar_ingest.catalog.formats.base import IS_FIRST, Attribute, Rows
from columnar_ingest.catalog.syntax.base import NO_TEXT, Table
from columnar_ingest.catalog.syntax.json import Records
from columnar_ingest.catalog.syntax.xml_table import XmlTable
from columnar_ingest.errors import ConfigurationError, DeclarationError, InputError, nearest
from columnar_ingest.paths import parse_path

ALL = "*"
_VARIANTS = re.compile(r"(?:variants|variations)\[\*\]\.")
_ID = r"^gid://shopify/\w+/"


def with_attributes(rows: Rows, content: Table | Records, wanted: Mapping[str, str]) -> Rows:
    """`wanted` has a header or a path for each name. `"*"` stands for every column that the format does not map."""
    if not wanted:
        return rows
    named = {name: source for name, source in wanted.items() if name != ALL}
    if isinstance(content, Table):
        rows, added = _of_table(rows, content, named, keep_all=ALL in wanted)
    else:
        rows, added = _of_records(rows, content, named, keep_all=ALL in wanted)
    return replace(rows, attributes=[*rows.attributes, *added])


def no_record_has(path: str, purpose: str, content: XmlTable | Records) -> str:
    """What to say of a `path` that gives nothing."""
    if isinstance(content, XmlTable) and (cause := content.why_unread(path)):
        return f"{path!r}, {purpose}, cannot be read: {cause}."
    known = content.header if isinstance(content, XmlTable) else content.paths
    return f"No record has {path!r}, {purpose}.{'' if path in known else f' {nearest(path, known)}'}"


def _of_table(rows: Rows, table: Table, named: dict[str, str], *, keep_all: bool) -> tuple[Rows, list[Attribute]]:
    columns = {}
    for name, header in named.items():
        if table.has(header):
            columns[name] = table.column(header)
        elif not isinstance(table, XmlTable):
            raise InputError(f"The feed has no column {header!r}, named for {name}. {nearest(header, table.header)}")
        elif (chosen := table.every(header).list.first().alias(f"_kept{len(columns)}")).count():
            rows, columns[name] = replace(rows, frame=rows.frame.with_columns(chosen)), pl.col(chosen.name)
        else:  # XML has no header, so there a field may just be absent today
            table.findings.notes.append(no_record_has(header, f"named for {name}", table))
    if keep_all:
        used = {*rows.used, *rows.columns(), *(name for one in columns.values() for name in one.meta.root_names())}
        holders = {name.rpartition("/")[0] for name in table.header if "@" not in name and isinstance(table, XmlTable)}
        for header, name in zip(table.header, table.frame.columns, strict=False):
            if header and name not in used and header not in holders and table.frame[name].count():
                columns.setdefault(header, pl.col(name))
    kept = (_owned(rows, name, column) for name, column in columns.items() if column is not NO_TEXT)
    return rows, [attribute for attributes in kept for attribute in attributes]


def _owned(rows: Rows, name: str, value: pl.Expr) -> list[Attribute]:
    """A value is the product's on the product's own row, and else the SKU's."""
    if rows.is_product is not None:
        return [
            Attribute(pl.lit(name), pl.when(rows.is_product != of_sku).then(value), of_sku) for of_sku in (False, True)
        ]
    # Where a product's row is also its first SKU's, only the rows below show whose a column is.
    below = ~rows.product.is_first_distinct() & rows.is_sku & value.is_not_null()
    of_sku = rows.flat or name.startswith("Variant ") or rows.frame.select(below.any()).item()
    return [Attribute(pl.lit(name), value, of_sku)]


def _of_records(rows: Rows, records: Records, named: dict[str, str], *, keep_all: bool) -> tuple[Rows, list[Attribute]]:
    asked = {*named}
    if keep_all:
        named = _unmapped(records, {*rows.used, *named.values()}) | named
    try:
        lists = {name for name, path in named.items() if parse_path(_VARIANTS.sub("", path, 1)).many}
    except DeclarationError as error:
        raise ConfigurationError(str(error)) from None
    key, added = "id" if any("id" in record for record in records.sample) else "entity_id", []
    for number, (name, path) in enumerate(named.items()):
        inner, column = _VARIANTS.match(path), f"_kept{number}"
        paths = {"key": key, "value": path[inner.end() :] if inner else path}
        found = records.read_children(inner[0].partition("[")[0] if inner else "$", paths)
        value = pl.col("value").list.join(", ") if name in lists else pl.col("value")
        found = found.select(pl.col("key").str.replace(_ID, ""), value).drop_nulls().unique("key", keep="last")
        if found.is_empty() and name in asked:
            _report_nothing(path, name, records)
        own = rows.sku if inner else rows.product if rows.is_product is None else _own_id(rows, rows.is_product)
        kept = own.replace_strict(found["key"], found["value"], default=None, return_dtype=pl.String)
        rows = replace(rows, frame=rows.frame.with_columns(kept.alias(column)))
        added += [Attribute(pl.lit(name), pl.col(column), of_sku=True)] if inner else _of_record(name, column)
    return rows, added


def _report_nothing(path: str, name: str, records: Records) -> None:
    if path not in records.paths:
        records.findings.notes.append(no_record_has(path, f"named for {name}", records))
    elif not records.paths[path]:
        records.findings.notes.append(f"{path!r}, named for {name}, is an object or a list. Name a value inside it.")


def _own_id(rows: Rows, is_product: pl.Expr) -> pl.Expr:
    return pl.when(is_product).then(rows.product).otherwise(rows.sku)


def _of_record(name: str, column: str) -> list[Attribute]:
    of_variant = Attribute(pl.lit(name), pl.when(~pl.col(IS_FIRST)).then(column), of_sku=True)
    return [Attribute(pl.lit(name), pl.col(column), of_sku=False), of_variant]


def _unmapped(records: Records, used: set[str]) -> dict[str, str]:
    """The path of each plain value of the first records and their variants that is not among the `used` paths."""
    found = {}
    for record in records.sample:
        holders = [("", record)]
        for key in ("variants", "variations"):
            if isinstance(inner := record.get(key), list):
                holders += [(f"{key}[*].", one) for one in inner if isinstance(one, dict)]
        for prefix, holder in holders:
            for key, value in holder.items():
                is_mapped = prefix + key in used or (prefix.startswith("variations") and key in used)
                if key.isidentifier() and not isinstance(value, dict | list) and not is_mapped:
                    found[prefix.replace("s[*]", "") + key] = prefix + key
    return found
