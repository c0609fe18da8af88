"""Squarespace's product CSV: every row is a SKU, and only a product's first row says whose."""

import polars as pl

from columnar_ingest.catalog.formats.base import Attribute, Format, Rows, joined, of_product
from columnar_ingest.catalog.formats.parts import (
    Cells,
    by_quantity,
    figure,
    filled,
    first_item,
    from_above,
    id_or,
    is_yes,
    lacking,
)
from columnar_ingest.catalog.syntax.base import NO_TEXT, Table
from columnar_ingest.errors import InputError

_PRODUCT, _VARIANT, _TYPE = (f"{name} [Non Editable]" for name in ("Product ID", "Variant ID", "Product Type"))
# A comma belongs to a URL, unless the next "http" follows it.
_URL = r"(?:[^\s,;|]|[,;|]+(?:[^\s,;|h]|h[^\st]|ht[^\st]|htt[^\sp]))+"


def _recognises(table: Table) -> bool:
    is_template = table.has("Hosted Image URLs") and table.has("Product URL", "Product Page")
    return table.has("Title") and (is_template or table.has(_PRODUCT, _VARIANT, _TYPE))


def _rows(table: Table) -> Rows:
    if not table.has("Price"):
        raise InputError("The Squarespace CSV has no Price column. Export the products with all columns.")
    cell = Cells(table)
    code, title, slug = cell.code("SKU"), cell("Title"), cell("Product URL")
    product, variant = cell(_PRODUCT, "Product ID"), cell(_VARIANT, "Variant ID")
    starts = product.is_not_null()
    for name in (title, slug):
        starts |= name.is_not_null() & name.ne_missing(name.forward_fill().shift())
    # Of a product whose title every row repeats, the rows have options.
    numbers = list(cell.numbered("optionvalue"))
    values = [cell(f"Option Value {n}") for n in numbers]
    starts |= title.is_not_null() & pl.coalesce(NO_TEXT, *values).is_null()
    frame = table.frame.with_columns(_starts=starts)
    starts, owner, options = pl.col("_starts"), pl.col("_owner"), joined(NO_TEXT, *values)
    stand_in = pl.when(starts).then(pl.coalesce(slug, code, title))
    frame = frame.with_columns(_owner=from_above(id_or(frame, product, stand_in), starts))
    # Squarespace makes up a code that an imported row lacks.
    code_or_name = pl.coalesce(code, pl.concat_str(owner, filled(options), separator="/", ignore_nulls=True))
    on_sale = is_yes(cell("On Sale"))
    names = [cell(f"Option Name {n}") for n in numbers]
    return Rows(
        frame,
        product=owner,
        sku=code_or_name if variant is NO_TEXT else id_or(frame, variant, code),
        lacks_id=lacking(product, starts),
        lacks_sku_id=lacking(variant, code.is_not_null()),
        gallery=cell("Hosted Image URLs", "Hosted Image URL").str.extract_all(_URL),
        fields={
            "title": title,
            "description": cell.raw("Description"),
            "category": first_item(cell("Categories"), ",").str.strip_prefix("/"),
            "status": cell.number("Visible"),
            "tags": cell("Tags"),
            "code": code,
            "options": options,
            "price": cell("Price"),
            "sale_price": pl.when(on_sale).then(cell("Sale Price")),
            "gtin": cell.number("GTIN"),
            "quantity": figure(cell("Stock")),
            "availability": by_quantity(cell("Stock")),
        },
        attributes=[
            *(Attribute(pl.coalesce(n, of_product(n)), v, of_sku=True) for n, v in zip(names, values, strict=True)),
            Attribute(pl.lit("mpn"), cell("MPN"), of_sku=True),
        ],
        continued=True,
        used=cell.used - {"producturl"},
    )


FORMATS = [Format("squarespace_csv", Table, _recognises, _rows)]
