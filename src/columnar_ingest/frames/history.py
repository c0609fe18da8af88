"""Entities over many days: when each was seen, when it went, and how a value really changed."""

from collections.abc import Sequence
from datetime import date

import polars as pl

from columnar_ingest.frames.identity import ID

DAY = "day"

# The queries that returned an entity on a day. `root` is the query that one was split from, or else itself.
RETURNED = pl.Schema(
    {ID: pl.String(), DAY: pl.Date(), "source": pl.String(), "query": pl.String(), "root": pl.String()}
)
# The queries that ran complete on a day.
FINISHED = pl.Schema({DAY: pl.Date(), "source": pl.String(), "query": pl.String()})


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
    last = seen.select(ID, "last_seen").cache()
    later = pl.col(DAY) > pl.col("last_seen")
    whole_days = pl.LazyFrame({DAY: complete}, {DAY: pl.Date})
    next_whole = last.select("last_seen").unique().join(whole_days, how="cross").filter(later)
    by_day = last.join(next_whole.group_by("last_seen").agg(pl.col(DAY).min()), on="last_seen")

    asked = last.join(returned, left_on=[ID, "last_seen"], right_on=[ID, DAY]).cache()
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


def true_changes(said: pl.LazyFrame) -> pl.LazyFrame:
    """Each entity's `changes`: the days on which the winning source's value differs from the last that it gave.

    `said` has each source's `value` by entity and day, and whether it `won`.
    """
    said = said.drop_nulls([ID, "value"]).cache()
    varied = said.group_by(ID, "source").agg(varies=pl.col("value").n_unique() > 1).filter("varies")
    same_voice = (pl.col(ID) == pl.col(ID).shift()) & (pl.col("source") == pl.col("source").shift())
    revised = (
        said.join(varied, on=[ID, "source"], how="semi")
        .sort(ID, "source", DAY)
        .with_columns(before=pl.col("value").shift(), since=pl.col(DAY).shift(), follows=same_voice)
        .filter("won", "follows", pl.col("value") != pl.col("before"))
        .sort(ID, DAY)
    )
    # A source that was away while another reported a change brings the same news when it returns.
    told = (pl.col(ID) == pl.col(ID).shift()) & (pl.col(DAY).shift() > pl.col("since"))
    change = pl.struct(DAY, "before", pl.col("value").alias("after"), "source")
    return revised.filter(~told.fill_null(False)).group_by(ID).agg(changes=change.sort_by(DAY))
