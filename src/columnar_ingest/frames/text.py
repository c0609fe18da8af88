"""Typed values as text, for tables in which one column holds the values of many fields."""

import polars as pl


def as_text(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if isinstance(dtype, pl.List):
        return "[" + value.list.eval(pl.element().cast(pl.String).fill_null("null")).list.join(", ") + "]"
    return value.cast(pl.String)
