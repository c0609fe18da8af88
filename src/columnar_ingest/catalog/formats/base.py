"""What a format is, and what it makes of a feed: which rows are products and SKUs, and where their values stand."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import polars as pl

from columnar_ingest.catalog.syntax.base import NO_TEXT, Findings, Table, is_clean, known_clean
from columnar_ingest.catalog.syntax.json import Records
from columnar_ingest.errors import DeclarationError, nearest

Content = TypeVar("Content", Table, Records)

PRODUCT_FIELDS = ("title", "description", "brand", "category", "status", "url", "image_url", "images", "tags")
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
    "sku_status",
)
FIELDS = (*PRODUCT_FIELDS, *SKU_FIELDS)
# What a format may give in place of a price that it does not state: an amount to add, and an amount or a percentage
# to take off, which makes the sale price.
ADJUSTMENTS = ("surcharge", "discount", "discount_percent")

# Columns that `arrange` adds: the two keys, and whether the row is its product's first and whether it is a SKU.
PRODUCT, SKU, IS_FIRST, IS_SKU = "_product", "_sku", "_is_first", "_is_sku"


EVERY_ROW = pl.lit(True)
NO_LIST = pl.lit(None, pl.List(pl.String))
# Built once, since that takes longer than cleaning a small feed's column.
_BLANK_TO_NULL = pl.lit("").implode(), NO_TEXT.implode()


@dataclass(frozen=True)
class Attribute:
    """`name` and `value` are both text, or both lists of the same length. `of_sku` may differ from row to row."""

    name: pl.Expr
    value: pl.Expr
    of_sku: bool | pl.Expr


@dataclass(frozen=True)
class Cap:
    """On a product's row: whether its list of variants may be cut, and the option values of all that it has."""

    reached: pl.Expr
    option_values: pl.Expr


@dataclass(frozen=True)
class Factor:
    """What a price is multiplied `by` once it is read, and the decimal `places` to which it is then rounded."""

    by: pl.Expr
    places: int | None = None


@dataclass(frozen=True)
class Rows:
    """A row of `frame` describes a product, a SKU or both.

    Attributes:
        frame: The feed's records.
        product: The id of the row's product.
        sku: The id of its SKU.
        fields: Text, by the names in `FIELDS`. `price` is what is charged outside a sale, `sale_price` replaces it
            between its dates if it is lower, and `regular_price` is a higher former price. `tags` and `images` may be
            lists. A product has the `images` of its own row and of its SKUs, and by default the first as `image_url`.
        gallery: The product's images, as a list or one to a row, on any of its rows. They come before its `images`.
        attributes: Further named values.
        factors: By the names in `PRICE_FIELDS`.
        is_product: Whether the row describes its product. By default, the first one with a title does.
        is_sku: Whether the row is a SKU.
        decimal_separator: The one that the format always uses.
        nested: A product and its SKUs were one record, so a cut cannot part them.
        continued: Any product may have further rows below, so a cut may have parted the last one from them.
        flat: Every row is a whole item, which repeats what it has in common with the others of its product.
        likely_currency: The one that the feed suggests, if nothing names one.
        used: The columns, or the paths of JSON, that went into `frame`. The others may be kept as attributes.
        free_sales: A sale price of zero is a price. Elsewhere it stands for no sale.
        has_variants: Whether the row is a product that should have SKUs. One that has none gets a note.
        lacks_id: Whether `product` is a stand-in for an id that is missing.
        lacks_sku_id: Whether `sku` is.
        cap: Where the platform lists only so many variants.
        order: What to sort by, if that puts each product's own row before those of its SKUs.
        findings: Where the notes on values go. `arrange` sets it.
        shown_separator: The decimal separator that the prices show, if a quantity depends on it. `arrange` sets it.
    """

    frame: pl.DataFrame
    product: pl.Expr
    sku: pl.Expr
    fields: Mapping[str, pl.Expr]
    attributes: Sequence[Attribute] = ()
    factors: Mapping[str, Factor] = field(default_factory=dict)
    gallery: pl.Expr | None = None
    is_product: pl.Expr | None = None
    is_sku: pl.Expr = EVERY_ROW
    decimal_separator: str | None = None
    nested: bool = False
    continued: bool = False
    flat: bool = False
    likely_currency: str | None = None
    used: Collection[str] = ()
    free_sales: bool = False
    has_variants: pl.Expr | None = None
    lacks_id: pl.Expr | None = None
    lacks_sku_id: pl.Expr | None = None
    cap: Cap | None = None
    findings: Findings = field(default_factory=Findings)
    shown_separator: str | None = None
    order: pl.Expr | None = None

    def __post_init__(self) -> None:
        for name in self.fields:
            if name not in (*FIELDS, *ADJUSTMENTS):
                raise DeclarationError(f"A format's `fields` cannot have {name!r}. {nearest(name, FIELDS)}")

    def field(self, name: str) -> pl.Expr:
        return self.fields.get(name, NO_TEXT)

    def columns(self) -> set[str]:
        """Those of `frame` that any expression names."""
        parts = [self, *self.attributes, *self.factors.values(), *filter(None, [self.cap])]
        values = [*self.fields.values(), *(value for part in parts for value in vars(part).values())]
        return {name for value in values if isinstance(value, pl.Expr) for name in value.meta.root_names()}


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
    return text if is_clean(text) else known_clean(text.str.strip_chars().replace(*_BLANK_TO_NULL))


def first_filled(*texts: pl.Expr) -> pl.Expr:
    """The first that is not blank, as by `clean`."""
    given = [clean(text) for text in texts if text is not NO_TEXT]
    return known_clean(pl.coalesce(given)) if len(given) > 1 else next(iter(given), NO_TEXT)


def word(text: pl.Expr) -> pl.Expr:
    """A coded value, for comparing."""
    return clean(text).str.to_lowercase()


def unguarded(text: pl.Expr) -> pl.Expr:
    """Without the apostrophe that exports put before what a spreadsheet would take for a number or a formula."""
    return NO_TEXT if text is NO_TEXT else clean(text).str.strip_prefix("'")


def whole(text: pl.Expr) -> pl.Expr:
    """A coded number, without the ".0" that a round through a data frame adds."""
    return NO_TEXT if text is NO_TEXT else unguarded(text).str.replace(r"^(-?[0-9]+)\.0$", "$1")


def joined(*texts: pl.Expr) -> pl.Expr:
    """Option values as a variant's name."""
    return pl.concat_str(map(clean, texts), separator=" / ", ignore_nulls=True)


def references(text: pl.Expr) -> pl.Expr:
    """The URLs or file names in a cell, as a list. A URL may itself have a comma, so only the next one ends it."""
    if text is NO_TEXT:
        return NO_LIST
    has_urls = text.str.contains("://", literal=True)
    urls = pl.when(has_urls).then(text).str.strip_chars(",;| ").str.replace_all(r"[\s,;|]+http", "\0http")
    names = pl.when(~has_urls).then(text).str.replace_all(r"[,;|\n]", "\0")
    return pl.coalesce(urls, names).str.split("\0")


def listed(*parts: pl.Expr) -> pl.Expr:
    """Texts and lists of them, as one list."""
    given = [part for part in parts if part is not NO_TEXT and part is not NO_LIST]
    if len(given) == 1:
        return pl.concat_list(given)
    return pl.concat_list(pl.concat_list(part).fill_null([]) for part in given) if given else NO_LIST


def of_product(text: pl.Expr) -> pl.Expr:
    """For each row, the value on the row that describes its product. Only for fields and attributes."""
    return pl.when(IS_FIRST).then(text.fill_null("")).forward_fill()


def among_fields(names: Iterable[str]) -> dict[str, pl.Expr]:
    """The columns that are named as fields are."""
    return {name: pl.col(name) for name in names if name in FIELDS}


def fault(when: pl.Expr, field: str, text: pl.Expr, reason: str) -> pl.Expr:
    """A value for the `FAULT` column, which rejects the row's product."""
    return pl.when(when).then(pl.struct(field=pl.lit(field), text=text, reason=pl.lit(reason)))
