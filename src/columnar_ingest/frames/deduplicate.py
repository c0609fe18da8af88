"""Rows of one entity to one row."""

from collections.abc import Sequence

import polars as pl

from columnar_ingest.frames.identity import ID

REPEATED = "$repeated"


def mark_repeats(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Add `REPEATED`. Few entities repeat, and only those need grouping."""
    suspects = pl.when(pl.col(ID).hash().is_duplicated()).then(ID)  # hashes compare three times faster than text
    return rows.with_columns((suspects.is_not_null() & suspects.is_duplicated()).alias(REPEATED))


def deduplicate(marked: pl.LazyFrame, fields: Sequence[str], first_group: Sequence[str] = ()) -> pl.LazyFrame:
    """One row an entity: for each field, the last non-null value. Rows with no id are all kept.

    The columns of `first_group` come from the rows that have all of them, so that they agree with the id.
    """
    key = [name for name in first_group if name in fields]

    def last(name: str) -> pl.Expr:
        value = pl.col(name).last(ignore_nulls=True)
        if name in key and len(key) > 1:
            whole = pl.all_horizontal(pl.col(key).is_not_null())
            return pl.coalesce(pl.col(name).filter(whole).last(), value)
        return value

    folded = marked.filter(REPEATED).group_by(ID, maintain_order=True).agg(map(last, fields))
    return pl.concat([marked.filter(~pl.col(REPEATED)).select(ID, *fields), folded])
