"""Squarespace's product CSV: every row is a SKU, and only a product's first row says whose."""

import polars as pl

from columnar_ingest.catalog.formats.base import Attribute, Format, Rows, joined, of_product, unguarded, whole
from columnar_ingest.catalog.formats.parts import Cells, by_quantity, figure, first_item, from_above, is_yes
from columnar_ingest.catalog.syntax.base import NO_TEXT, Table
from columnar_ingest.errors import InputError

_PRODUCT, _VARIANT, _TYPE = (f"{name} [Non Editable]" for name in ("Product ID", "Variant ID", "Product Type"))


def _recognises(table: Table) -> bool:
    return table.has(_PRODUCT, _VARIANT, _TYPE) and table.has("Title")


def _rows(table: Table) -> Rows:
    if not table.has("Price"):
        raise InputError("The Squarespace CSV has no Price column. Export the products with all columns.")
    cell = Cells(table)
    code, title, slug = unguarded(cell("SKU")), cell("Title"), cell("Product URL")
    # A file that was written for import has no ids yet.
    product = cell(_PRODUCT) if cell(_PRODUCT) is not NO_TEXT else pl.coalesce(slug, code, title)
    starts = cell(_PRODUCT).is_not_null()
    for name in (title, slug):
        starts |= name.is_not_null() & name.ne_missing(name.forward_fill().shift())
    # Of a product whose title every row repeats, the rows have options.
    numbers = list(cell.numbered("optionvalue"))
    values = [cell(f"Option Value {n}") for n in numbers]
    starts |= title.is_not_null() & pl.coalesce(NO_TEXT, *values).is_null()
    frame = table.frame.with_columns(_owner=from_above(product, starts))
    on_sale = is_yes(cell("On Sale"))
    names = [cell(f"Option Name {n}") for n in numbers]
    return Rows(
        frame,
        product=pl.col("_owner"),
        sku=code if cell(_VARIANT) is NO_TEXT else cell(_VARIANT),
        gallery=cell("Hosted Image URLs").str.extract_all(r"\S*[^\s,]"),
        fields={
            "title": title,
            "description": cell.raw("Description"),
            "category": first_item(cell("Categories"), ",").str.strip_prefix("/"),
            "status": whole(cell("Visible")),
            "tags": cell("Tags"),
            "code": code,
            "options": joined(NO_TEXT, *values),
            "price": pl.coalesce(pl.when(on_sale).then(cell("Sale Price")), cell("Price")),
            "regular_price": pl.when(on_sale).then(cell("Price")),
            "gtin": whole(cell("GTIN")),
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
