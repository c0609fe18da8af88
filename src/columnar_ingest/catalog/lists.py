"""From values that name their row to a list for each row."""

import polars as pl
import pyarrow as pa


def rises(rows: pl.Series) -> bool:
    """Whether each is above the one before, and so none repeats."""
    return (rows[1:] > rows[:-1]).all()


def has_values(lists: pl.Series) -> bool:
    """Whether any element is not null. Polars would copy them all to tell."""
    return any((values := chunk.flatten()).null_count < len(values) for chunk in pa.chunked_array(lists).chunks)


def gathered(values: pl.Series, rows: pl.Series, height: int) -> pl.Series:
    """For each of `height` rows a list of its `values`, or null. `rows` has the row of each value, and is sorted."""
    if rises(rows):
        return spread(values.reshape((values.len(), 1)).arr.to_list(), rows, height)
    lists = pl.DataFrame({"row": rows.set_sorted(), "value": values}).group_by("row", maintain_order=True).agg("value")
    return spread(lists["value"], lists["row"], height)


def firsts(values: pl.Series, rows: pl.Series, height: int) -> pl.Series:
    """As `gathered`, but only the first value that is not null."""
    if values.has_nulls():
        values, rows = values.filter(filled := values.is_not_null()), rows.filter(filled)
    if not rises(rows):
        values, rows = values.filter(is_first := rows.ne_missing(rows.shift())), rows.filter(is_first)
    return spread(values, rows, height)


def spread(values: pl.Series, rows: pl.Series, height: int) -> pl.Series:
    """For each of `height` rows its value, or null. `rows` has the row of each value, and rises."""
    if values.len() == height:
        return values
    places = pl.repeat(None, height, dtype=pl.UInt32, eager=True)
    # Gathering from several chunks takes far longer than joining them first.
    return values.rechunk()[places.scatter(rows, pl.int_range(values.len(), dtype=pl.UInt32, eager=True))]
