"""Finding rows by key. Most of a small flow's time is Polars' cost for each plan, so few are made."""

import polars as pl


def is_in(values: pl.Series, others: pl.Series) -> pl.Series:
    if values.is_empty() or others.is_empty():
        return pl.Series([False]).new_from_index(0, len(values))
    return values.is_in(others.implode())


def where(rows: pl.DataFrame, mask: pl.Series) -> pl.DataFrame:
    kept = mask.sum()
    return rows if kept == rows.height else rows.filter(mask) if kept else rows.clear()


def among(rows: pl.DataFrame, column: str, values: pl.Series, *, keep: bool = True) -> pl.DataFrame:
    """The rows whose `column` is one of `values`; without `keep`, the others."""
    if values.is_empty() or rows.is_empty():
        return rows.clear() if keep else rows
    return rows.filter(pl.col(column).is_in(values.implode()) == keep)


def look_up(rows: pl.DataFrame, key: str, table: pl.DataFrame) -> pl.DataFrame:
    """`rows` with the other columns of the row of `table` whose `external_id` is their `key`, or nulls."""
    # Only the key goes through the join, so the wide columns are not copied.
    found = rows.lazy().select(external_id=key).join(table.lazy(), on="external_id", how="left", maintain_order="left")
    return rows.hstack(found.drop("external_id").collect(engine="in-memory"))
