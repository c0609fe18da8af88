"""Wix's product CSV, in its older layout and its newer one: a product's row, then its variants' and its media's."""

import polars as pl

from columnar_ingest.catalog.formats.base import (
    Attribute,
    Format,
    Rows,
    fault,
    joined,
    of_product,
)
from columnar_ingest.catalog.formats.parts import (
    OUT_OF_STOCK,
    Cells,
    above_zero,
    by_quantity,
    figure,
    first_item,
    is_yes,
)
from columnar_ingest.catalog.syntax.base import FAULT, NO_TEXT, Table, examples
from columnar_ingest.errors import InputError

_MEDIA = "https://static.wixstatic.com/media/"
_KINDS = ["product", "variant", "media"]


def _recognises(table: Table) -> bool:
    return table.has("handleId", "handle") and table.has("fieldType") and table.has("name")


def _rows(table: Table) -> Rows:
    if not table.has("price"):
        raise InputError("The Wix CSV has no price column. Export the products with all columns.")
    cell, is_older = Cells(table), table.has("handleId", "surcharge", "discountValue")
    choices = "productOptionDescription" if table.has("productOptionDescription1") else "productOptionChoices"
    numbers = list(cell.numbered(choices.lower()))
    values = [pl.col(f"_choice{n}") for n in numbers]
    first_choice = pl.coalesce(NO_TEXT, *values)
    has_choices = first_choice.is_not_null()
    handle, kind = pl.col("_handle"), pl.col("_kind")
    is_product, is_variant = kind == "product", kind == "variant"
    frame = table.frame.rechunk().with_columns(
        # A swatch is written #800080:purple.
        *(
            cell(f"{choices}{n}").str.replace_all(r"(?:#[0-9a-fA-F]{3,8}|rgba?\([^)]*\)):\s*", "").alias(f"_choice{n}")
            for n in numbers
        ),
        _handle=cell("handleId", "handle"),
        _kind=cell("fieldType").str.to_lowercase(),
    )
    if frame["_kind"].has_nulls():  # a variant's row has no name, and is not its handle's first
        is_further = ~handle.is_first_distinct() & cell("name").is_null() & has_choices
        frame = frame.with_columns(
            kind.fill_null(pl.when(is_further).then(pl.lit("variant")).otherwise(pl.lit("product")))
        )
    unknown = fault(~kind.is_in(_KINDS), "fieldType", cell("fieldType"), "neither a product, a variant nor media")
    has_variants = handle.is_in(handle.filter(is_variant).implode()).fill_null(False)
    is_plain = is_product & ~has_variants
    frame = frame.with_columns(
        pl.coalesce(FAULT, unknown),
        _is_sku=is_variant | is_plain,
        # Its variants have lost their handle, so it only seems to have none.
        _stands_in=is_plain & (is_variant & handle.is_null()).shift(-1, fill_value=False),
    )
    # Escaped, so that ("a/b", "c") and ("a", "b/c") stay two SKUs.
    key = pl.concat_str(
        handle, *(v.str.replace_all("/", "\\/", literal=True) for v in values), separator="/", ignore_nulls=True
    )
    # Where the file lacks the choices, only their codes tell a product's variants apart.
    if (alike := frame.filter(is_variant, ~has_choices)["_handle"]).is_duplicated().any():
        several = handle.is_in(alike.filter(alike.is_duplicated()).implode()) & ~has_choices
        key = pl.coalesce(pl.when(several).then(handle + "/" + cell.code("sku")), key)
    stock = pl.coalesce(cell("inventory"), of_product(cell("inventory")))
    sold_out = pl.when(is_yes(cell("preOrderEnabled"))).then(pl.lit("preorder")).otherwise(OUT_OF_STOCK)
    media = _images(frame, cell("productImageUrl", "media"))
    fields = {
        "title": cell("name"),
        "description": pl.coalesce(cell.raw("description"), cell.raw("plainDescription")),
        "brand": cell("brand"),
        "category": first_item(cell("collection", "primaryCategorySlug", "categorySlugs"), ";"),
        "status": cell.number("visible"),
        "sku_status": pl.when(is_variant).then(cell.number("visible")),
        "code": cell.code("sku"),
        "options": pl.when(is_variant).then(joined(NO_TEXT, *values)),
        "gtin": cell.number("barcode"),
        "quantity": figure(cell("inventory")),
        "availability": pl.when(stock.str.contains("(?i)^out")).then(sold_out).otherwise(by_quantity(stock, sold_out)),
        **(_older_prices if is_older else _newer_prices)(cell, frame, is_variant),
    }
    attributes = [
        Attribute(
            pl.coalesce(cell(f"productOptionName{n}"), of_product(cell(f"productOptionName{n}"))),
            pl.when(is_variant).then(value) if of_sku else value.str.replace_all(";", ", ", literal=True),
            of_sku,
        )
        for n, value in zip(numbers, values, strict=True)
        for of_sku in (False, True)
    ]
    return Rows(
        frame,
        product=handle,
        sku=pl.when(is_variant).then(key).otherwise(handle),
        is_product=is_product,
        is_sku=pl.col("_is_sku"),
        lacks_sku_id=pl.col("_stands_in") | (is_variant & ~has_choices & (of_product(first_choice) != "")),
        gallery=pl.when(~is_variant).then(media),
        fields={**fields, "images": pl.when(is_variant).then(media)},
        attributes=attributes,
        free_sales=True,
        continued=True,
        used=cell.used,
    )


def _images(frame: pl.DataFrame, text: pl.Expr) -> pl.Expr:
    """An export has semicolons between them. Scripts part them as they like, and may use Wix's own addresses."""
    if frame.select(text.str.contains(r"wix:|[\s,|]http").any()).item():
        text = text.str.replace_all(r"wix:image://v1/([^/#;]+)[^;]*", "$1").str.replace_all(r"[\s,|]+http", ";http")
    return text.str.split(";").list.eval(_url(pl.element().str.strip_chars()))


def _url(name: pl.Expr) -> pl.Expr:
    return pl.when(name.str.contains(r"^[^/:]+$")).then(_MEDIA + name).otherwise(name)


def _older_prices(cell: Cells, frame: pl.DataFrame, is_variant: pl.Expr) -> dict[str, pl.Expr]:
    surcharge, value = cell("surcharge"), of_product(cell("discountValue"))
    is_percent = of_product(cell("discountMode")).str.contains("(?i)percent|%")
    is_amount = of_product(cell("discountMode")).str.contains("(?i)amount")
    unclear = above_zero(cell("discountValue")) & ~cell("discountMode").str.contains("(?i)percent|%|amount").fill_null(
        False
    )
    if (handles := frame.filter(unclear, ~is_variant)["_handle"]).len():
        cell.table.findings.notes.append(
            f"{handles.len():,} discounts are neither a PERCENT nor an AMOUNT, and were ignored: {examples(handles)}."
        )
    price = cell("price")
    if frame.select((is_variant & price.is_not_null()).any()).item():
        amount = price.str.replace(r"[.,]0+$|([.,][0-9]*[1-9])0+$", "$1")
        differs = is_variant & above_zero(price) & (amount != amount.filter(~is_variant).first().over("_handle"))
        if (handles := frame.filter(differs)["_handle"]).len():
            cell.table.findings.notes.append(
                f"{handles.len():,} variants have a price of their own ({examples(handles.unique().sort())}), which "
                "was ignored: in this layout a variant costs its product's price plus its `surcharge`."
            )
    both = is_variant & surcharge.str.contains("[1-9]")
    discounted = pl.col("_handle").filter(cell("discountValue").str.contains("[1-9]").fill_null(False) & ~is_variant)
    if surcharge is not NO_TEXT and frame.select((both & pl.col("_handle").is_in(discounted.implode())).any()).item():
        cell.table.findings.notes.append(
            "The file does not say whether a discount covers a variant's surcharge. It was taken from their sum."
        )
    return {
        "price": of_product(price),
        "surcharge": pl.when(is_variant).then(surcharge),
        "discount": pl.when(is_amount).then(value),
        "discount_percent": pl.when(is_percent).then(value),
    }


def _newer_prices(cell: Cells, frame: pl.DataFrame, is_variant: pl.Expr) -> dict[str, pl.Expr]:
    price, former = cell("price"), cell("strikethroughPrice")
    if frame.select((is_variant & price.is_null()).any()).item():
        former = pl.coalesce(former, pl.when(price.is_null()).then(of_product(former)))
        price = pl.coalesce(price, of_product(price))
    return {"price": price, "regular_price": former}


FORMATS = [Format("wix_csv", Table, _recognises, _rows)]
