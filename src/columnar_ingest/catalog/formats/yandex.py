"""Yandex Market's YML: each `offer` is a SKU, and a `group_id` makes several one product."""

import polars as pl

from columnar_ingest.catalog.formats.base import Attribute, Format, Rows, first_filled
from columnar_ingest.catalog.formats.parts import (
    IN_STOCK,
    OUT_OF_STOCK,
    Cells,
    above_zero,
    by_quantity,
    group_id,
    is_no,
    is_yes,
    note_items,
    with_params,
)
from columnar_ingest.catalog.syntax.base import NO_TEXT, Table, plain_name
from columnar_ingest.catalog.syntax.xml_table import XmlTable

# Codes from before a currency reform, which feeds still use.
_CURRENCIES = {"RUR": "RUB", "BYR": "BYN"}
_OUTLET = "outlets/outlet/@instock"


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
    if table.has(_OUTLET):
        frame, count = frame.with_columns(_outlets=_in_outlets(table)), pl.coalesce(count, "_outlets")
    available, regular = cell("@available", "available"), cell("oldprice", "old_price", "price_old")
    if (stated := table.inside("@available")["record"]).len() > frame.select(available.count()).item():
        # Prom.ua's feeds leave it empty for what is sold out.
        is_blank = pl.int_range(pl.len()).is_in(stated.implode()) & available.is_null() & count.is_null()
        frame = frame.with_columns(_available=pl.when(is_blank).then(OUT_OF_STOCK).otherwise(available))
        what = "offers have an empty `available`"
        note_items(table, frame, offer, is_blank, what, "They were read as out of stock.")
        available = pl.col("_available")
    if table.has("discount"):
        is_unread = above_zero(table.column("discount")) & regular.is_null()
        what = "offers have a `discount` and no former price"
        note_items(table, frame, offer, is_unread, what, "It was not taken off `price`.")
    barcode = cell.number("barcode")
    by_count = IN_STOCK if count is NO_TEXT else by_quantity(count).fill_null(IN_STOCK)
    categories = table.beside("categories.category")
    names = categories.inside("", id="@id", name="").drop_nulls().unique("id", keep="first")
    category = cell("categoryId").replace_strict(names["id"], names["name"], default=None, return_dtype=pl.String)
    frame = frame.with_columns(_category=category)
    return Rows(
        frame,
        product=first_filled(group, offer),
        sku=offer,
        fields={
            "title": pl.coalesce(cell("name", "name_ua"), pl.when(cell("model", "title").is_not_null()).then(model)),
            "description": pl.coalesce(cell.raw("description"), cell.raw("description_ua")),
            "brand": cell("vendor"),
            "category": pl.coalesce("_category", cell("category", "market_category")),
            "url": cell("url"),
            "images": pl.col("_images"),
            "code": cell("vendorCode", "shop-sku", "article"),
            "options": pl.col("_options"),
            "price": cell("price"),
            "regular_price": regular,
            "sale_price": cell("price_promo", "promo_price"),
            "currency": _currency(table, cell("currencyId")).str.to_uppercase().replace(_CURRENCIES),
            "gtin": barcode.str.extract(r"^[^,]*", 0)
            if frame.select(barcode.str.contains(",").any()).item()
            else barcode,
            "quantity": count,
            "availability": pl.when(is_no(available))
            .then(OUT_OF_STOCK)
            .when(available.is_not_null() & (by_count == IN_STOCK))
            .then(available)
            .otherwise(by_count),
            "sku_status": pl.when(is_yes(cell("archived")))
            .then(pl.lit("archived"))
            .when(is_yes(cell("disabled")))
            .then(pl.lit("disabled")),
        },
        attributes=[Attribute(pl.col("_names"), pl.col("_values"), of_sku=True)],
        flat=True,
        used={*cell.used, "picture", "param", "paramname", "paramunit"},
    )


def _in_outlets(table: XmlTable) -> pl.Series:
    """For each offer, what its outlets have between them."""
    counts = table.every(_OUTLET).list.eval(pl.element().cast(pl.Float64, strict=False).clip(0).drop_nulls())
    total = counts.list.sum().cast(pl.Int64, strict=False).cast(pl.String)
    return pl.select(pl.when(counts.list.len() > 0).then(total)).to_series()


def _currency(table: XmlTable, own: pl.Expr) -> pl.Expr:
    """An offer that names none has the shop's, if the shop lists only one."""
    if not table.frame.select(own.has_nulls()).item():
        return own
    listed = table.beside("currencies.currency").inside("", id="@id")["id"].drop_nulls().unique()
    return own.fill_null(pl.lit(listed.item())) if listed.len() == 1 else own


FORMATS = [Format("yandex_yml", Table, _recognises, _rows)]
