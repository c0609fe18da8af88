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
        changes = _changes(entities, field)
        none = pl.lit([], changes.collect_schema()["changes"])
        result = result.join(changes, on=ID, how="left").with_columns(pl.col("changes").fill_null(none))
        result = result.rename({"changes": f"{field}_changes"})
    return result.join(
        entities.rows, left_on=[ID, "last_seen"], right_on=[ID, DAY], suffix="_value", build_side="force_left"
    ).sort(ID)


def _changes(entities: Entities, field: str) -> pl.LazyFrame:
    winners = entities.winners.select(ID, DAY, source=pl.col(field).cast(pl.String))
    merged, own, said = entities.rows.select(ID, DAY, value=field), entities.said(), {}
    for source, days in entities.sources.items():
        # Where a source has been rebuilt since, the merged rows still show what it won with.
        otherwise = pl.col(DAY).is_in([day for day in entities.versions if day not in days])
        frames = [merged.filter(otherwise).join(winners.filter(otherwise, source=source), on=[ID, DAY], how="semi")]
        if source in own and field in own[source].collect_schema():
            frames.append(own[source].select(ID, DAY, value=field))
        said[source] = stack(frames)
    return true_changes(said, winners)
