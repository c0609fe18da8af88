"""From values that name their row to a list for each row."""

import polars as pl


def gathered(values: pl.Series, rows: pl.Series, height: int) -> pl.Series:
    """For each of `height` rows a list of its `values`, or null. `rows` has the row of each value, and is sorted."""
    if (rows[1:] > rows[:-1]).all():
        return spread(values.reshape((values.len(), 1)).arr.to_list(), rows, height)
    lists = pl.DataFrame({"row": rows.set_sorted(), "value": values}).group_by("row", maintain_order=True).agg("value")
    return spread(lists["value"], lists["row"], height)


def spread(values: pl.Series, rows: pl.Series, height: int) -> pl.Series:
    """For each of `height` rows its value, or null. `rows` has the row of each value, and rises."""
    if values.len() == height:
        return values
    places = pl.repeat(None, height, dtype=pl.UInt32, eager=True)
    # Gathering from several chunks takes far longer than joining them first.
    return values.rechunk()[places.scatter(rows, pl.int_range(values.len(), dtype=pl.UInt32, eager=True))]
