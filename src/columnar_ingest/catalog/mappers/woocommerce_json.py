"""WooCommerce's JSON: products and variations of REST v3, and products of the Store API."""

import polars as pl

from columnar_ingest.catalog.formats.findings import examples
from columnar_ingest.catalog.formats.json import SOURCE, Records
from columnar_ingest.catalog.mappers.rows import Attribute, Rows, clean

_COMMON = {
    "id": "id",
    "type": "type",
    "title": "name",
    "description": "description",
    "summary": "short_description",
    "url": "permalink",
    "code": "sku",
    "brand": "brands[0].name",
    "category": "categories[0].name",
    "image_url": "images[0].src",
    "tags": "tags[*].name",
}
_V3 = {
    "parent": "parent_id",
    "up": "_links.up[0].href",
    "status": "status",
    "variations": "variations[*]",
    "charged": "price",
    "regular_price": "regular_price",
    "sale": "sale_price",
    "starts": "date_on_sale_from_gmt",
    "ends": "date_on_sale_to_gmt",
    "gtin": "global_unique_id",
    "availability": "stock_status",
    "quantity": "stock_quantity",
}
_STORE = {
    "parent": "parent",
    "variations": "variations[*].id",
    "charged": "prices.price",
    "regular": "prices.regular_price",
    "currency": "prices.currency_code",
    "decimals": "prices.currency_minor_unit",
    "in_stock": "is_in_stock",
    "on_backorder": "is_on_backorder",
}
# Plugins reshape these, and none decides what a product costs.
_OPTIONAL = ("brand", "category", "image_url", "tags", "variations", "up")
_NUMERIC = ("charged", "regular", "regular_price", "sale", "quantity")
# Older versions give a variation no type.
_IS_VARIATION = pl.col("type").str.ends_with("variation").fill_null(True)


def recognises(records: Records) -> bool:
    return any("regular_price" in r and r.keys() & {"permalink", "stock_status", "type"} for r in records.sample)


def rows(records: Records) -> Rows:
    frame = records.read({**_COMMON, **_V3}, optional=_OPTIONAL, numeric=_NUMERIC)
    parent = pl.coalesce(
        pl.col("parent").replace("0", None),
        pl.col("up").str.extract(r"/products/([0-9]+)"),
        pl.col(SOURCE).str.extract(r"/products/([0-9]+)/variations"),
    )
    sale, starts, ends = (clean(pl.col(name)) for name in ("sale", "starts", "ends"))
    # `price` was right when it was fetched, and may be a plugin's. Only a dated sale is worked out again.
    dated = sale.is_not_null() & pl.coalesce(starts, ends).is_not_null()
    fields = {
        "price": pl.when(dated).then("regular_price").otherwise("charged"),
        "sale_price": pl.when(dated).then(sale),
        "sale_starts": starts.str.strip_suffix("Z") + "Z",
        "sale_ends": ends.str.strip_suffix("Z") + "Z",
    }
    return _rows(records, frame, parent, fields, values="options[*]")


def recognises_store(records: Records) -> bool:
    return any(isinstance(prices := r.get("prices"), dict) and "currency_minor_unit" in prices for r in records.sample)


def store_rows(records: Records) -> Rows:
    frame = records.read({**_COMMON, **_STORE}, optional=_OPTIONAL, numeric=_NUMERIC)
    fields = {
        "price": _major_units(pl.col("charged")),
        "regular_price": _major_units(pl.col("regular")),
        "availability": pl.when(on_backorder="true").then(pl.lit("backorder")).otherwise("in_stock"),
    }
    return _rows(records, frame, pl.col("parent").replace("0", None), fields, values="terms[*].name")


def _major_units(minor: pl.Expr) -> pl.Expr:
    decimals = pl.col("decimals").cast(pl.Int8, strict=False).fill_null(0).clip(0, 9)
    digits = clean(minor).str.zfill(decimals + 1)
    return pl.when(decimals > 0).then(digits.str.head(-decimals) + "." + digits.str.tail(decimals)).otherwise(minor)


def _rows(records: Records, frame: pl.DataFrame, parent: pl.Expr, fields: dict[str, pl.Expr], values: str) -> Rows:
    named = frame["variations"].explode().drop_nulls()
    if (absent := named.filter(~named.is_in(frame["id"].implode()))).len():
        records.findings.reasons.append(
            f"Products name {absent.len():,} variations that did not come ({examples(absent)}). "
            "A saved page of products never has them; the `woocommerce` client fetches them."
        )
    attributes = (
        records.read_children("attributes", {"id": "$parent.id", "name": "name", "option": "option", "all": values})
        .unique(["id", "name"], keep="last", maintain_order=True)
        .group_by("id")
        .agg(names="name", values=pl.coalesce("option", pl.col("all").list.join(", ")))
    )
    is_variation = _IS_VARIATION & parent.is_not_null()
    return Rows(
        frame.join(attributes, on="id", how="left", maintain_order="left"),
        product=pl.when(is_variation).then(parent).otherwise("id"),
        sku=pl.col("id"),
        is_product=~is_variation,
        is_sku=is_variation | ~pl.col("type").str.contains("^(variable|grouped)").fill_null(False),
        fields={
            **{name: pl.col(name) for name in frame.columns},
            **{name: pl.col(name).str.replace_all("&amp;", "&") for name in ("title", "brand", "category")},
            "description": pl.coalesce(pl.col("description").replace("", None), "summary"),
            "options": pl.when(is_variation).then(pl.col("values").list.join(" / ")),
            **fields,
        },
        attributes=[
            Attribute(pl.col("names"), pl.when(is_variation == of_sku).then("values"), of_sku)
            for of_sku in (False, True)
        ],
        decimal_separator=".",
        nested=True,
    )
