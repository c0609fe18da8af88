"""Yandex Market's YML: each `offer` is a SKU, and a `group_id` makes several one product."""

import polars as pl

from columnar_ingest.catalog.formats.base import Attribute, Format, Rows
from columnar_ingest.catalog.formats.parts import (
    IN_STOCK,
    OUT_OF_STOCK,
    Cells,
    by_quantity,
    group_id,
    is_no,
    is_yes,
    with_params,
)
from columnar_ingest.catalog.syntax.base import NO_TEXT, Table, plain_name
from columnar_ingest.catalog.syntax.xml_table import XmlTable

# Codes from before a currency reform, which feeds still use.
_CURRENCIES = {"RUR": "RUB", "BYR": "BYN"}


def _recognises(table: Table) -> bool:
    return isinstance(table, XmlTable) and plain_name(table.root) == "ymlcatalog" and table.record == "offer"


def _rows(table: Table) -> Rows:
    assert isinstance(table, XmlTable)
    cell = Cells(table)
    offer, group = cell("@id", "id"), group_id(cell("@group_id", "group_id"))
    params = table.inside("param", name="param/@name", value="param", unit="param/@unit")
    params = params.with_columns(value=pl.coalesce(pl.col("value") + " " + pl.col("unit"), "value"))
    frame = with_params(table.frame, params, group).with_columns(_images=table.every("picture"))
    model = pl.concat_str(
        *map(cell, ("typePrefix", "vendor", "model", "artist", "title")), separator=" ", ignore_nulls=True
    )
    count = cell("count", "quantity_in_stock", "stock_quantity", "quantity")
    categories = table.beside("categories.category")
    names = categories.inside("", id="@id", name="").drop_nulls().unique("id")
    category = cell("categoryId").replace_strict(names["id"], names["name"], default=None, return_dtype=pl.String)
    return Rows(
        frame,
        product=pl.coalesce(group, offer),
        sku=offer,
        fields={
            "title": pl.coalesce(cell("name", "name_ua"), pl.when(cell("model", "title").is_not_null()).then(model)),
            "description": pl.coalesce(cell.raw("description"), cell.raw("description_ua")),
            "brand": cell("vendor"),
            "category": pl.coalesce(category, cell("category", "market_category")),
            "url": cell("url"),
            "images": pl.col("_images"),
            "code": cell("vendorCode", "shop-sku", "article"),
            "options": pl.col("_options"),
            "price": cell("price"),
            "regular_price": cell("oldprice", "old_price", "price_old"),
            "currency": _currency(table, cell("currencyId")).str.to_uppercase().replace(_CURRENCIES),
            "gtin": cell.number("barcode").str.extract(r"^[^,]*", 0),
            "quantity": count,
            "availability": pl.when(is_no(cell("@available", "available")))
            .then(OUT_OF_STOCK)
            .otherwise(IN_STOCK if count is NO_TEXT else by_quantity(count).fill_null(IN_STOCK)),
            "sku_status": pl.when(is_yes(cell("archived")))
            .then(pl.lit("archived"))
            .when(is_yes(cell("disabled")))
            .then(pl.lit("disabled")),
        },
        attributes=[Attribute(pl.col("_names"), pl.col("_values"), of_sku=True)],
        flat=True,
        used={*cell.used, "picture", "param", "paramname", "paramunit"},
    )


def _currency(table: XmlTable, own: pl.Expr) -> pl.Expr:
    """An offer that names none has the shop's, if the shop lists only one."""
    if not table.frame.select(own.has_nulls()).item():
        return own
    listed = table.beside("currencies.currency").inside("", id="@id")["id"].drop_nulls().unique()
    return own.fill_null(pl.lit(listed.item())) if listed.len() == 1 else own


FORMATS = [Format("yandex_yml", Table, _recognises, _rows)]
