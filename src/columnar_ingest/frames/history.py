"""Entities over many days: when each was seen, when it went, and how a value really changed."""

from collections.abc import Mapping, Sequence
from datetime import date

import polars as pl

from columnar_ingest.frames.identity import ID
from columnar_ingest.frames.stack import stack

DAY = "day"

# The queries that returned an entity on a day. `root` is the query that one was split from, or else itself.
RETURNED = pl.Schema(
    {ID: pl.String(), DAY: pl.Date(), "source": pl.String(), "query": pl.String(), "root": pl.String()}
)
# The queries that ran complete on a day.
FINISHED = pl.Schema({DAY: pl.Date(), "source": pl.String(), "query": pl.String()})

_SAME_ENTITY = pl.col(ID).eq_missing(pl.col(ID).shift())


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
