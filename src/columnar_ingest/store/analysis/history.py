"""`Store.history`."""

import polars as pl

from columnar_ingest.errors import ConfigurationError, nearest
from columnar_ingest.frames.history import DAY, sightings, true_changes
from columnar_ingest.frames.identity import ID
from columnar_ingest.frames.stack import stack
from columnar_ingest.store.analysis.entities import Entities


def history(entities: Entities, track: str | None) -> pl.LazyFrame:
    if track and track not in entities.fields:
        raise ConfigurationError(f"{entities.key} has no field {track!r}. {nearest(track, entities.fields)}")
    seen = sightings(entities.rows).cache()
    result = seen.join(entities.gone_on(seen), on=ID, how="left")
    result = result.select(pl.exclude("gone_on"), gone=pl.col("gone_on").is_not_null(), gone_on="gone_on")
    if (field := track or "price") in entities.fields:
        changes = true_changes(_statements(entities, field))
        none = pl.lit([], changes.collect_schema()["changes"])
        result = result.join(changes, on=ID, how="left").with_columns(pl.col("changes").fill_null(none))
        result = result.rename({"changes": f"{field}_changes"})
    return result.join(entities.rows, left_on=[ID, "last_seen"], right_on=[ID, DAY], suffix="_value").sort(ID)


def _statements(entities: Entities, field: str) -> pl.LazyFrame:
    """The winners speak through the merged rows, which hold even where a source has been rebuilt since."""
    winners = entities.winners.select(ID, DAY, source=pl.col(field).cast(pl.String)).cache()
    won = entities.rows.select(ID, DAY, value=field).join(winners, on=[ID, DAY]).with_columns(won=True)
    lost = [
        rows.select(ID, DAY, value=field)
        .join(winners.filter(pl.col("source").ne_missing(source)), on=[ID, DAY], how="semi")
        .with_columns(source=pl.lit(source), won=False)
        for source, rows in entities.said().items()
        if field in rows.collect_schema()
    ]
    return stack([won, *lost])
