"""What a format is, and what it makes of a feed: which rows are products and SKUs, and where their values stand."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import polars as pl

from columnar_ingest.catalog.syntax.base import NO_TEXT, Table
from columnar_ingest.catalog.syntax.json import Records

Content = TypeVar("Content", Table, Records)

PRODUCT_FIELDS = ("title", "description", "brand", "category", "status", "url", "image_url", "tags")
PRICE_FIELDS = ("price", "regular_price", "sale_price")
NUMERIC_FIELDS = (*PRICE_FIELDS, "quantity")
SKU_FIELDS = (
    "code",
    "options",
    *PRICE_FIELDS,
    "sale_starts",
    "sale_ends",
    "currency",
    "gtin",
    "availability",
    "quantity",
)

# Columns that `arrange` adds: the two keys, and whether the row is its product's first and whether it is a SKU.
PRODUCT, SKU, IS_FIRST, IS_SKU = "_product", "_sku", "_is_first", "_is_sku"

EVERY_ROW = pl.lit(True)
# Built once, since that takes longer than cleaning a small feed's column.
_BLANK_TO_NULL = pl.lit("").implode(), NO_TEXT.implode()


@dataclass(frozen=True)
class Attribute:
    """`name` and `value` are both text, or both lists of the same length."""

    name: pl.Expr
    value: pl.Expr
    of_sku: bool


@dataclass(frozen=True)
class Rows:
    """A row of `frame` describes a product, a SKU or both. `fields` give text, by the names above.

    `price` is what is charged outside a sale, `sale_price` replaces it between its dates, and `regular_price` is
    a higher former price. Without `is_product`, a product's first row with a title describes it. `nested` says
    that a product and its SKUs were one record, so that a cut cannot part them.
    """

    frame: pl.DataFrame
    product: pl.Expr
    sku: pl.Expr
    fields: Mapping[str, pl.Expr]
    attributes: Sequence[Attribute] = ()
    is_product: pl.Expr | None = None
    is_sku: pl.Expr = EVERY_ROW
    decimal_separator: str | None = None
    nested: bool = False

    def field(self, name: str) -> pl.Expr:
        return self.fields.get(name, NO_TEXT)


@dataclass(frozen=True)
class Format(Generic[Content]):
    """One way in which shops write their products down.

    Attributes:
        name: What a flow's `mapper` calls it.
        reads: `Table` for CSV and XML, `Records` for JSON.
        recognises: Whether a feed is in this format. A table may be given with its header alone.
        rows: Says where the feed has each value.
        fallback: Try it only after the other formats of its module.
    """

    name: str
    reads: type[Content]
    recognises: Callable[[Content], bool]
    rows: Callable[[Content], Rows]
    fallback: bool = False


def clean(text: pl.Expr) -> pl.Expr:
    """Without the space around it, and null if nothing is left."""
    return NO_TEXT if text is NO_TEXT else text.str.strip_chars().replace(*_BLANK_TO_NULL)


def word(text: pl.Expr) -> pl.Expr:
    """A coded value, for comparing."""
    return clean(text).str.to_lowercase()


def unguarded(text: pl.Expr) -> pl.Expr:
    """Without the apostrophe that exports put before what a spreadsheet would take for a number or a formula."""
    return clean(text).str.strip_prefix("'")


def whole(text: pl.Expr) -> pl.Expr:
    """A coded number, without the ".0" that a round through a data frame adds."""
    return unguarded(text).str.replace(r"^(-?[0-9]+)\.0$", "$1")


def joined(*texts: pl.Expr) -> pl.Expr:
    """Option values as a variant's name."""
    return pl.concat_str(map(clean, texts), separator=" / ", ignore_nulls=True)


def of_product(text: pl.Expr) -> pl.Expr:
    """For each row, the value on the row that describes its product. Only for fields and attributes."""
    return pl.when(IS_FIRST).then(text.fill_null("")).forward_fill()


def fault(when: pl.Expr, field: str, text: pl.Expr, reason: str) -> pl.Expr:
    """A value for the `FAULT` column, which rejects the row's product."""
    return pl.when(when).then(pl.struct(field=pl.lit(field), text=text, reason=pl.lit(reason)))
