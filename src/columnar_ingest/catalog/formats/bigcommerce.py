"""BigCommerce's product CSV: a product's row, and below it those of its variants, images and videos."""

import polars as pl

from columnar_ingest.catalog.formats.base import Attribute, Format, Rows, clean, fault, listed, of_product
from columnar_ingest.catalog.formats.parts import (
    IN_STOCK,
    Cells,
    as_options,
    by_quantity,
    each_of,
    filled,
    first_item,
    from_above,
    id_or,
    is_yes,
    lacking,
    split_pairs,
    with_pairs,
)
from columnar_ingest.catalog.syntax.base import FAULT, NO_TEXT, Table, known_clean
from columnar_ingest.errors import InputError

_KINDS = ["product", "variant", "image", "video"]
_OWN = ("Options", "Inventory Tracking", "Is Visible", "Brand ID", "Internal Image URL (Export)", "Image URL (Import)")
# Nothing stands between one option's value and the next one's type.
_NEXT_OPTION = r"[\s|]*Type=[A-Za-z ]+\|Name="
_SWATCH = r"\[(?:#|https?:)[^\]]*\]$"


def _recognises(table: Table) -> bool:
    if _is_legacy(table):
        return True
    if not (table.has("Item") and table.has("Name") and table.has("ID", "SKU")):
        return False
    if table.frame.is_empty():
        return table.has("Type", *_OWN)
    # Any price list may have a column Item, for its numbers.
    return bool(table.frame.select(table.column("Item").str.contains(r"(?i)^\s*product\s*$").any()).item())


def _is_legacy(table: Table) -> bool:
    return table.has("Item Type") and table.has("Product Name") and table.has("Product Code/SKU")


def _rows(table: Table) -> Rows:
    if _is_legacy(table):
        raise InputError(
            "The file is in BigCommerce's legacy layout, whose variants are priced by rules. "
            "Export the products with its current import and export, whose first column is Item."
        )
    if not table.has("Price"):
        raise InputError("The BigCommerce CSV has no Price column. Export the products with all columns.")
    cell, kind, owner = Cells(table), pl.col("_kind"), pl.col("_owner")
    is_product, is_variant = kind == "product", kind == "variant"
    code = cell.code("SKU")
    ids, key = cell.number("ID"), pl.col("_key")
    frame = table.frame.rechunk().with_columns(
        _kind=cell("Item").str.to_lowercase().fill_null(""), _level=cell("Inventory Tracking").str.to_lowercase()
    )
    if ids is NO_TEXT:
        frame = frame.with_columns(_key=pl.coalesce(code, pl.when(is_product).then(cell("Name"))))
    else:
        frame = frame.with_columns(_key=id_or(frame, ids, code))
    frame = frame.with_columns(_owner=from_above(key, is_product), _block=is_product.cum_sum().set_sorted())
    has_variants = is_variant.any().over("_block")
    unknown = fault(~kind.is_in(_KINDS), "Item", cell("Item"), "neither a product, a variant, an image nor a video")
    url = cell("Internal Image URL (Export)", "Image URL (Import)")
    thumbnail = pl.when(is_yes(cell("Image is Thumbnail"))).then(url)
    frame = frame.with_columns(
        pl.coalesce(FAULT, unknown),
        _is_sku=is_variant | (is_product & ~has_variants),
        _main=pl.coalesce(
            *(one.first(ignore_nulls=True).over("_block") for one in (thumbnail, url) if url is not NO_TEXT), NO_TEXT
        ),
    ).remove(owner.is_null() & kind.is_in(["image", "video"]))
    frame = _with_options(frame, cell.raw("Options"))

    def inherited(name: str) -> pl.Expr:
        return known_clean(pl.coalesce(cell(name), filled(of_product(cell(name)))))

    sale, stock = inherited("Sale Price"), cell("Current Stock")
    level = of_product(pl.col("_level"))
    is_pooled, is_untracked = is_variant & (level == "product"), level == "none"
    counted = pl.when(is_pooled).then(of_product(stock)).otherwise(stock)
    return Rows(
        frame,
        product=known_clean(owner),
        # Products and variants are numbered apart.
        sku=pl.coalesce("product/" + pl.when(is_product & ids.is_not_null()).then(key), key),
        lacks_id=lacking(ids, is_product),
        lacks_sku_id=lacking(ids, is_variant & key.is_not_null()),
        is_product=is_product,
        is_sku=pl.col("_is_sku"),
        gallery=url,
        fields={
            "title": cell.raw("Name"),
            "description": cell.raw("Description"),
            "brand": cell.number("Brand Name", "Brand", "Brand ID"),
            "category": first_item(cell.number("Categories"), ";"),
            "status": cell.number("Is Visible"),
            "sku_status": pl.when(is_variant).then(cell.number("Is Visible")),
            "url": cell.raw("Product URL"),
            "image_url": pl.coalesce("_main", cell("Variant Image URL")),
            "images": listed(cell("Variant Image URL")),
            "tags": cell.raw("Search Keywords"),
            "code": code,
            "options": pl.col("_options"),
            "price": pl.when(sale.str.contains("^[^-]*[1-9]|^[^0-9]+$")).then(sale).otherwise(inherited("Price")),
            "regular_price": inherited("Price"),
            "gtin": cell.number("UPC/EAN", "Global Trade Number"),
            "quantity": pl.when(~is_untracked & ~is_pooled).then(stock),
            "availability": pl.when(is_untracked).then(IN_STOCK).otherwise(by_quantity(counted)),
        },
        attributes=[
            Attribute(pl.col("_names"), pl.col("_values"), of_sku=True),
            Attribute(pl.lit("mpn"), cell("Manufacturer Part Number"), of_sku=True),
            Attribute(pl.lit("condition"), cell("Product Condition"), of_sku=False),
        ],
        continued=True,
        used=cell.used,
    )


def _with_options(frame: pl.DataFrame, listing: pl.Expr) -> pl.DataFrame:
    """Most variants have the same options as many others, and each such text is read once."""
    frame = frame.with_columns(_listing=listing)
    distinct = frame.select(pl.col("_listing").drop_nulls().unique())
    options = distinct.select(clean(pl.col("_listing")).str.replace_all(_NEXT_OPTION, "\0").str.split("\0"))
    pairs = split_pairs(each_of(options.to_series()), "|Value=").drop_nulls()
    pairs = pairs.with_columns(pl.col("value").str.replace(_SWATCH, "").str.strip_chars())
    distinct = with_pairs(distinct, pairs).with_columns(_options=as_options(pairs, distinct.height))
    return frame.join(distinct, on="_listing", how="left", maintain_order="left")


FORMATS = [Format("bigcommerce_csv", Table, _recognises, _rows)]
