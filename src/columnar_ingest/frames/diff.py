"""What differs between two days of the same entities. Rows with no id take no part."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from columnar_ingest.frames.identity import ID
from columnar_ingest.frames.stack import harmonize
from columnar_ingest.frames.text import as_text

CHANGES = pl.Schema(
    {
        ID: pl.String(),
        "field": pl.String(),
        "before": pl.String(),
        "after": pl.String(),
        "source_before": pl.String(),
        "source_after": pl.String(),
        "source_switch": pl.Boolean(),
    }
)


@dataclass(frozen=True)
class Side:
    """One day: its merged `rows`, the source that won each of their fields, and each source's own rows."""

    rows: pl.LazyFrame
    winners: pl.LazyFrame
    said: Mapping[str, pl.LazyFrame] = field(default_factory=dict)


def lacking(rows: pl.LazyFrame, other: pl.LazyFrame) -> pl.LazyFrame:
    """The entities of `rows` that `other` lacks."""
    return rows.drop_nulls(ID).join(other.select(ID), on=ID, how="anti").sort(ID)


def changes(before: Side, after: Side, fields: Sequence[str]) -> pl.LazyFrame:
    """One row for each field of each entity that differs, as `CHANGES`.

    It is a `source_switch` if another source won, and neither winner is seen to have changed its own value.
    """
    if not fields:
        return pl.LazyFrame(schema=CHANGES)
    differing = _differing(before.rows, after.rows, fields).cache()
    revisions = [
        _differing(before.said[source].join(differing, on=ID, how="semi"), after.said[source], fields).select(
            ID, "field", source=pl.lit(source), restated=_both_filled()
        )
        for source in before.said
        if source in after.said
    ]
    won = differing.join(_winners(before, differing, fields, "source_before"), on=[ID, "field"], how="left").join(
        _winners(after, differing, fields, "source_after"), on=[ID, "field"], how="left"
    )
    switched = won.filter(pl.col("source_before").ne_missing(pl.col("source_after")))
    if revisions:
        by_a_winner = (pl.col("source") == pl.col("source_before")) | (pl.col("source") == pl.col("source_after"))
        # A winner that falls silent changes the entity only if no other source fills the gap.
        real = switched.join(pl.concat(revisions), on=[ID, "field"]).filter(
            by_a_winner, pl.col("restated") | ~_both_filled()
        )
        switched = switched.join(real, on=[ID, "field"], how="anti")
    marked = won.join(switched.select(ID, "field", source_switch=True), on=[ID, "field"], how="left")
    return marked.with_columns(pl.col("source_switch").fill_null(False)).select(*CHANGES).sort(ID, "field")


def _both_filled() -> pl.Expr:
    return pl.col("before").is_not_null() & pl.col("after").is_not_null()


def _differing(before: pl.LazyFrame, after: pl.LazyFrame, fields: Sequence[str]) -> pl.LazyFrame:
    before, after = harmonize([before, after])
    schema = before.collect_schema()
    shared = [name for name in fields if name in schema and name in after.collect_schema()]
    if not shared:
        return pl.LazyFrame(schema=CHANGES).select(ID, "field", "before", "after")
    differs = {name: pl.col(name).ne_missing(pl.col(f"{name}:after")) for name in shared}
    pairs = before.select(ID, *shared).join(after.select(ID, *shared), on=ID, suffix=":after")
    pairs = pairs.filter(pl.any_horizontal(differs.values())).cache()
    return pl.concat(
        pairs.filter(differs[name]).select(
            ID,
            field=pl.lit(name),
            before=as_text(pl.col(name), schema[name]),
            after=as_text(pl.col(f"{name}:after"), schema[name]),
        )
        for name in shared
    )


def _winners(side: Side, differing: pl.LazyFrame, fields: Sequence[str], into: str) -> pl.LazyFrame:
    concerned = side.winners.join(differing, on=ID, how="semi").select(ID, pl.col(fields).cast(pl.String))
    return concerned.unpivot(index=ID, variable_name="$field", value_name="$source").rename(
        {"$field": "field", "$source": into}
    )
