"""Entities over days: what differs between two, when each was seen and went, and how a value really changed.

Rows with no id take no part.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date

import polars as pl

from columnar_ingest.frames.identity import ID
from columnar_ingest.frames.values import as_text, harmonize, stack

DAY = "day"

# The queries that returned an entity on a day. `root` is the query that one was split from, or else itself.
RETURNED = pl.Schema(
    {ID: pl.String(), DAY: pl.Date(), "source": pl.String(), "query": pl.String(), "root": pl.String()}
)
# The queries that ran complete on a day.
FINISHED = pl.Schema({DAY: pl.Date(), "source": pl.String(), "query": pl.String()})

_SAME_ENTITY = pl.col(ID).eq_missing(pl.col(ID).shift())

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


def sightings(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Each entity's `first_seen`, `last_seen` and `days_seen`."""
    day = pl.col(DAY)
    return rows.drop_nulls(ID).group_by(ID).agg(first_seen=day.min(), last_seen=day.max(), days_seen=pl.len())


def gone_on(
    seen: pl.LazyFrame, complete: Sequence[date], returned: pl.LazyFrame, finished: pl.LazyFrame
) -> pl.LazyFrame:
    """Each entity of `seen` that is gone, with the first day after its `last_seen` that shows it.

    That is a `complete` day, or one by which every query that last returned it has run complete.
    """
    last = seen.select(ID, "last_seen")
    later = pl.col(DAY) > pl.col("last_seen")
    whole_days = pl.LazyFrame({DAY: complete}, {DAY: pl.Date})
    next_whole = last.select("last_seen").unique().join(whole_days, how="cross").filter(later)
    by_day = last.join(next_whole.group_by("last_seen").agg(pl.col(DAY).min()), on="last_seen")

    asked = last.join(returned, left_on=[ID, "last_seen"], right_on=[ID, DAY], build_side="force_left").cache()
    query = ["last_seen", "source", "query", "root"]
    distinct = asked.select(query).unique()
    runs = pl.concat(
        distinct.join(finished, left_on=["source", name], right_on=["source", "query"]).select(*query, DAY)
        for name in ("query", "root")
    )
    rerun = runs.filter(later).group_by(query).agg(pl.col(DAY).min())
    by_queries = (
        asked.join(rerun, on=query, how="left")
        .group_by(ID)
        .agg(pl.col(DAY).max(), waiting=pl.col(DAY).null_count())
        .filter(waiting=0)
    )
    return pl.concat([by_day.select(ID, DAY), by_queries.select(ID, DAY)]).group_by(ID).agg(gone_on=pl.col(DAY).min())


def still_watched(
    gone: pl.LazyFrame, listed: pl.LazyFrame, in_use: pl.LazyFrame, narrowed: pl.LazyFrame | None = None
) -> pl.LazyFrame:
    """Those of `gone` that a source which last `listed` them was still `in_use` to miss on the day that shows it.

    A source does not miss what it last had before a day on which it was `narrowed`, and so asked about less.
    """
    watched = gone.join(listed, on=ID).join(in_use, left_on=["source", "gone_on"], right_on=["source", DAY], how="semi")
    if narrowed is not None:
        across = watched.join(narrowed, on="source").filter(pl.col(DAY).is_between("last_seen", "gone_on", "right"))
        watched = watched.join(across, on=[ID, "source"], how="anti")
    return watched.select(ID, "gone_on").unique()


def true_changes(said: Mapping[str, pl.LazyFrame], winners: pl.LazyFrame) -> pl.LazyFrame:
    """Each entity's `changes`: the days on which the winning source's value differs from the last that it gave.

    `said` has each source's `value` by entity and day, and `winners` the `source` that won.
    """
    revised = stack([_revisions(rows).with_columns(source=pl.lit(source)) for source, rows in said.items()])
    heard = revised.join(winners, on=[ID, DAY, "source"], build_side="force_left").sort(ID, DAY)
    # A source that was away while another reported a change brings the same news when it returns.
    told = _SAME_ENTITY & (pl.col(DAY).shift() > pl.col("since"))
    change = pl.struct(DAY, "before", pl.col("value").alias("after"), "source")
    return heard.filter(~told).group_by(ID).agg(changes=change)


def _revisions(rows: pl.LazyFrame) -> pl.LazyFrame:
    """The days on which a source gave a new `value`, with the one `before` and the day `since` which it was silent.

    A year of rows is too many to sort. Each value's first and last day are enough, unless a value came back.
    """
    rows = rows.drop_nulls([ID, "value"]).select(ID, "value", DAY)
    spans = rows.group_by(ID, "value").agg(first=pl.min(DAY), last=pl.max(DAY)).sort(ID, "first")
    came_back = spans.filter(_SAME_ENTITY & (pl.col("first") < pl.col("last").shift()))
    ends = [spans.select(ID, "value", pl.col(end).alias(DAY)) for end in ("first", "last")]
    return (
        pl.concat([*ends, rows.join(came_back, on=ID, how="semi", build_side="force_right")])
        .sort(ID, DAY)
        .with_columns(before=pl.col("value").shift(), since=pl.col(DAY).shift())
        .filter(_SAME_ENTITY & (pl.col("value") != pl.col("before")))
    )


@dataclass(frozen=True)
class DayRows:
    """One day: its merged `rows`, the source that won each of their fields, and each source's own rows."""

    rows: pl.LazyFrame
    winners: pl.LazyFrame
    said: Mapping[str, pl.LazyFrame] = field(default_factory=dict)


def lacking(rows: pl.LazyFrame, other: pl.LazyFrame) -> pl.LazyFrame:
    """The entities of `rows` that `other` lacks."""
    return rows.drop_nulls(ID).join(other.select(ID), on=ID, how="anti").sort(ID)


def changes(before: DayRows, after: DayRows, fields: Sequence[str]) -> pl.LazyFrame:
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
    schemas = before.collect_schema(), after.collect_schema()
    shared = [name for name in fields if all(name in schema for schema in schemas)]
    if not shared:
        return pl.LazyFrame(schema=CHANGES).select(ID, "field", "before", "after")
    # A column whose type has changed is compared in one spelling, and shown as each day has it.
    retyped = [name for name in shared if schemas[0][name] != schemas[1][name]]
    before, after = harmonize(
        [
            before.select(ID, *shared, *(pl.col(name).alias(f"{name}:was") for name in retyped)),
            after.select(ID, *shared, *(pl.col(name).alias(f"{name}:is") for name in retyped)),
        ],
        respell=True,
    )
    differs = {name: pl.col(name).ne_missing(pl.col(f"{name}:after")) for name in shared}
    pairs = before.join(after, on=ID, suffix=":after").filter(pl.any_horizontal(differs.values())).cache()
    return pl.concat(
        pairs.filter(differs[name]).select(
            ID,
            field=pl.lit(name),
            before=as_text(pl.col(f"{name}:was" if name in retyped else name), schemas[0][name]),
            after=as_text(pl.col(f"{name}:is" if name in retyped else f"{name}:after"), schemas[1][name]),
        )
        for name in shared
    )


def _winners(side: DayRows, differing: pl.LazyFrame, fields: Sequence[str], into: str) -> pl.LazyFrame:
    concerned = side.winners.join(differing, on=ID, how="semi").select(ID, pl.col(fields).cast(pl.String))
    return concerned.unpivot(index=ID, variable_name="$field", value_name="$source").rename(
        {"$field": "field", "$source": into}
    )
