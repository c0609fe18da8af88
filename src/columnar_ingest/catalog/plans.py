"""Polars' operations on a frame, each in the way that is quickest for its size."""

import polars as pl

# Up to here, waking Polars' threads costs more than it saves.
_FEW_ROWS = 10_000


def computed(frame: pl.DataFrame, *unnamed: pl.Expr, **named: pl.Expr) -> pl.DataFrame:
    """As `with_columns`, but what several expressions share is worked out once."""
    add = frame.lazy().with_columns if frame.height > _FEW_ROWS else frame.lazy().with_columns_seq
    return add(*unnamed, **named).collect(engine="in-memory")


def selected(frame: pl.DataFrame, *unnamed: pl.Expr | str, **named: pl.Expr | pl.Series | str | bool) -> pl.LazyFrame:
    """A lazy `select`, which keeps a few rows on the calling thread."""
    return (frame.lazy().select if frame.height > _FEW_ROWS else frame.lazy().select_seq)(*unnamed, **named)


def without_empty(frame: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, pl.Expr]]:
    """And what puts the empty columns back, which is quicker than to move them with their rows."""
    counts = frame.null_count().row(0, named=True)
    empty = {name: pl.lit(None, dtype) for name, dtype in frame.schema.items() if 0 < counts[name] == frame.height}
    return frame.drop(*empty), empty
