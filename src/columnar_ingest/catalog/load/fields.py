"""Changes field by field, as text: what a preview shows and a hold keeps. No I/O."""

from collections.abc import Iterable

import polars as pl

from columnar_ingest.catalog.model import PRODUCTS, SKUS

# `product` and `sku` are external ids. The field `state` is `live`, `archived`, or null for a row that is not stored.
FIELD_CHANGES = pl.Schema(dict.fromkeys(("product", "sku", "field", "old", "new"), pl.String()))
NO_CHANGES = pl.DataFrame(schema=FIELD_CHANGES)
PRICES = ("price", "regular_price")
ATTRIBUTE = "attributes."
# A SKU belongs to one product at a time, which may change.
KEY = {"of_sku": pl.col("sku").is_not_null(), "id": pl.coalesce("sku", "product")}
OF_PRODUCT = {"product": pl.col("external_id"), "sku": pl.lit(None, pl.String)}
OF_SKU = {"product": pl.col("product_external_id"), "sku": pl.col("external_id")}

# Two prices are the same change if they differ by less than this part of the price, and of the way that it has moved.
_DRIFT = 0.1


def price_text(price: pl.Expr) -> pl.Expr:
    """With two decimals, or as many more as it has."""
    return price.cast(SKUS["price"]).cast(pl.String).str.replace(r"0{1,4}$", "")


def values(products: pl.DataFrame, skus: pl.DataFrame, attributes: pl.DataFrame, fields: Iterable[str]) -> pl.DataFrame:
    """The `product`, `sku`, `field` and `value` of those of `fields` that the rows have, and of all `attributes`."""
    parts = [
        rows.lazy().select(**ids, field=pl.lit(name), value=_text(name, schema[name]))
        for name in fields
        for rows, schema, ids in ((products, PRODUCTS, OF_PRODUCT), (skus, SKUS, OF_SKU))
        if name in schema
    ]
    named = attributes.lazy().select(
        product="product_external_id", sku="sku_external_id", field=ATTRIBUTE + pl.col("name"), value="value"
    )
    return pl.concat([*parts, named]).collect(engine="in-memory")


def _text(name: str, dtype: pl.DataType) -> pl.Expr:
    if name in PRICES:
        return price_text(pl.col(name))
    return pl.col(name).list.join(", ") if isinstance(dtype, pl.List) else pl.col(name).cast(pl.String)


def _number(name: str) -> pl.Expr:
    return pl.when(pl.col("field").is_in(PRICES)).then(pl.col(name).cast(pl.Float64, strict=False))


def factor(old: pl.Expr, new: pl.Expr) -> pl.Expr:
    """How many times dearer or cheaper: infinite for a price that is lost or zero, and null where there was none."""
    # Rounded, since 0.3 / 0.1 is not quite 3.
    moved = pl.when(new > 0).then(pl.max_horizontal(new / old, old / new).round(9)).otherwise(float("inf"))
    return pl.when(old > 0).then(moved)


def distance(old: pl.Expr, new: pl.Expr) -> pl.Expr:
    """In money. It orders the prices that move by one factor, as those of a broken feed do."""
    return (new.fill_null(0) - old.fill_null(0)).abs()


PRICE_FACTOR = factor(_number("old"), _number("new"))


def repeats(value: str) -> pl.Expr:
    """Whether the column `value` is the change from `old` to `new` once more, give or take the drift of a price."""
    old, new = _number("old").fill_null(0), _number("new")
    is_near = (_number(value) - new).abs() <= _DRIFT * pl.min_horizontal(new, (new - old).abs())
    return pl.col(value).eq_missing(pl.col("new")) | is_near.fill_null(False)


def largest_first(changes: pl.DataFrame) -> pl.DataFrame:
    """Prices by how far they move, a new currency as the farthest; then stock; then the rest, in their order."""
    field = pl.col("field")
    size = (
        pl.when(field == "price")
        .then(PRICE_FACTOR.fill_null(1))
        .when(field == "currency", pl.col("old").is_not_null())
        .then(float("inf"))
        .otherwise((field == "availability") / 2)
    )
    amount = pl.when(field == "price").then(distance(_number("old"), _number("new"))).otherwise(0)
    return changes.sort(size, amount, descending=True, maintain_order=True)
