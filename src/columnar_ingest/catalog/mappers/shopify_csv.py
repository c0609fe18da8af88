"""Shopify's product CSV, under its older and its newer headers."""

import polars as pl

from columnar_ingest.catalog.formats.table import NO_TEXT, Table
from columnar_ingest.catalog.mappers.rows import Attribute, Rows, clean, joined, of_product, unguarded, word
from columnar_ingest.errors import InputError

NO_OPTIONS = "Default Title"
_HANDLE = ("Handle", "URL handle")
_PRICE = ("Variant Price", "Price")
_CODE = ("Variant SKU", "SKU")
_DETAILS = {"mpn": "Google Shopping / MPN", "condition": "Google Shopping / Condition"}


def recognises(table: Table) -> bool:
    own = table.has("URL handle", "Variant Price", "Variant SKU", "Option1 Value", "Body (HTML)")
    return table.has(*_HANDLE) and (own or (table.has("Title") and not table.has("id")))


def rows(table: Table) -> Rows:
    if not table.has(*_PRICE):
        raise InputError("The Shopify CSV has no Variant Price or Price column. Export products, not inventory.")
    column = table.column
    handle = clean(column(*_HANDLE))
    numbers = [n for n in (1, 2, 3) if n == 1 or column(f"Option{n} Value") is not NO_TEXT]
    values = [clean(column(f"Option{n} Value")) for n in numbers]
    # Escaped, so that ("a/b", "c") and ("a", "b/c") stay two SKUs.
    key_parts = [value.str.replace_all("/", "\\/", literal=True) for value in values]
    sku = pl.concat_str(handle, key_parts[0].fill_null(NO_OPTIONS), *key_parts[1:], separator="/", ignore_nulls=True)
    options = [without_default(value) for value in values]
    unpublished = word(column("Published", "Published on online store")).is_in(["false", "falsch", "faux", "no", "0"])
    quantity = clean(column("Variant Inventory Qty", "Inventory quantity"))
    return Rows(
        table.frame,
        product=handle,
        sku=sku,
        is_sku=pl.coalesce(values[0], clean(column(*_PRICE)), clean(column(*_CODE))).is_not_null(),
        fields={
            "title": column("Title"),
            "description": column("Body (HTML)", "Description"),
            "brand": column("Vendor"),
            "category": pl.coalesce(column("Type"), column("Product Category")),
            "status": pl.coalesce(clean(column("Status")), pl.when(unpublished).then(pl.lit("draft"))),
            "image_url": column("Image Src", "Product image URL"),
            "tags": column("Tags"),
            "code": unguarded(column(*_CODE)),
            "options": joined(*options),
            "price": column(*_PRICE),
            "regular_price": column("Variant Compare At Price", "Compare-at price"),
            "gtin": unguarded(column("Variant Barcode", "Barcode", "Variant Barcodes", "Barcodes")),
            "quantity": quantity,
            "availability": availability(
                quantity,
                tracked=column("Variant Inventory Tracker", "Inventory tracker").is_not_null(),
                policy=column("Variant Inventory Policy", "Continue selling when out of stock"),
            ),
        },
        attributes=[
            *(
                Attribute(of_product(column(f"Option{n} Name")), option, of_sku=True)
                for n, option in zip(numbers, options, strict=True)
            ),
            *(Attribute(pl.lit(name), column(h), of_sku=False) for name, h in _DETAILS.items() if table.has(h)),
        ],
    )


def without_default(option: pl.Expr) -> pl.Expr:
    """Shopify gives a product without options one made-up option."""
    return pl.when(option != NO_OPTIONS).then(option)


def availability(quantity: pl.Expr, *, tracked: pl.Expr, policy: pl.Expr) -> pl.Expr:
    return (
        pl.when(~tracked | quantity.str.contains(r"^'?[0-9.,]*[1-9]"))
        .then(pl.lit("in_stock"))
        .when(policy.str.contains(r"(?i)continue|true"))
        .then(pl.lit("backorder"))
        .when(quantity.is_not_null())
        .then(pl.lit("out_of_stock"))
    )
