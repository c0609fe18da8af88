"""Transformed to consolidated: merge by priority, resolve foreign keys."""

from collections.abc import Mapping
from datetime import date

import polars as pl

from columnar_ingest.errors import BlockedError
from columnar_ingest.frames import references
from columnar_ingest.frames.identity import id_order
from columnar_ingest.frames.merge import SideBySide, merge
from columnar_ingest.pipeline.compare import check_overlaps, join_sources, read_transforms
from columnar_ingest.pipeline.entity import Entity
from columnar_ingest.pipeline.pipeline import Pipeline
from columnar_ingest.pipeline.tier import Tier, filled
from columnar_ingest.pipeline.transform import Transform
from columnar_ingest.store.footer import Footer, TierDetails, derived_fingerprint
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict

_REFERENCES = pl.Schema({"column": pl.String, "key": pl.String, "references": pl.UInt32, "matches": pl.UInt32})


def consolidate(
    pipeline: Pipeline, entity: Entity, tiers: Mapping[Transform, Tier], targets: Mapping[Entity, Tier]
) -> Tier:
    """The entity's day, with the tables `winners`, `aliases` and `unresolved`.

    Raises `BlockedError` if one of its blocking overlaps fails.
    """
    joined, aliases = join_sources(entity, tiers)
    _require_overlap(entity, joined)
    frame, winners = _merged(entity, joined)

    rows, tallies = frame.lazy(), [pl.LazyFrame(schema=_REFERENCES)]
    for key in entity.foreign_keys:
        target = targets[key.entity].frame
        rows = references.resolve(rows, target, key.pairs, key.column)
        tallies.append(
            references.tally(frame.lazy(), target, key.pairs).select(pl.lit(key.column).alias("column"), pl.all())
        )
    frame, tally = pl.collect_all([rows, pl.concat(tallies)], engine="in-memory")

    sources = {one.name: pipeline.transformed_key(entity, one) for one in entity.transforms}
    inputs = {sources[one.name]: tiers[one].footer.fingerprint for one in entity.transforms}
    inputs |= {pipeline.consolidated_key(target): tier.footer.fingerprint for target, tier in targets.items()}
    details = TierDetails(
        sources=sources,
        timezone=pipeline.timezone,
        fetched=pipeline.scheduled,
        assets=pipeline.keys,
        filled=filled(frame),
        uncompared=list(entity.uncompared),
        references={
            key.column: int(tally.filter(column=key.column)["references"].sum()) for key in entity.foreign_keys
        },
    )
    keys = [(key.column, key.pairs) for key in entity.foreign_keys]
    declaration = repr([str(entity.columns), entity.key_groups, entity.together_groups, list(sources), keys])
    verdict = Verdict.worst(tier.footer.verdict for tier in tiers.values())
    footer = Footer(verdict, derived_fingerprint(inputs, declaration), inputs, details, rows=frame.height)
    tables = {"winners": winners, "aliases": aliases, "unresolved": tally.filter(pl.col("matches") != 1)}
    return Tier(frame.lazy(), footer, tables)


def require_targets_unblocked(pipeline: Pipeline, entity: Entity, partitions: Partitions, day: date) -> None:
    """Raise `BlockedError` if an entity that this one refers to is blocked, even if it has an older partition."""
    for target in {key.entity: None for key in entity.foreign_keys}:
        require_targets_unblocked(pipeline, target, partitions, day)
        if any(pair.blocking for pair in target.overlaps):
            tiers = read_transforms(pipeline, target, partitions, day)
            _require_overlap(target, join_sources(target, tiers, only=())[0])


def _require_overlap(entity: Entity, joined: SideBySide) -> None:
    if blocking := [pair for pair in entity.overlaps if pair.blocking]:
        result = check_overlaps(blocking, joined)
        if not result.passed:
            raise BlockedError(f"The blocking overlap of {entity.name} failed: {result.summary}.")


def _merged(entity: Entity, joined: SideBySide) -> list[pl.DataFrame]:
    plans = merge(joined, entity.columns, entity.together_groups, entity.key_groups[0])
    order, *frames = pl.collect_all([joined.wide.select(id_order()), *plans], engine="in-memory")
    return [frame[order.to_series()] for frame in frames]
