"""An entity's sources set side by side, and the two checks across them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

import polars as pl

from columnar_ingest.errors import MissingPartitionError, StoreError
from columnar_ingest.frames import discrepancies, overlap
from columnar_ingest.frames.identity import ID
from columnar_ingest.frames.merge import SideBySide, align, side_by_side
from columnar_ingest.pipeline.check import CheckResult
from columnar_ingest.pipeline.checks import discrepancy_check
from columnar_ingest.pipeline.entity import Entity
from columnar_ingest.pipeline.pipeline import Pipeline
from columnar_ingest.pipeline.relations import Overlap
from columnar_ingest.pipeline.tier import Tier
from columnar_ingest.pipeline.transform import Transform
from columnar_ingest.store import layout
from columnar_ingest.store.partitions import Partitions

DISCREPANCIES = "cross_source_discrepancies"
OVERLAP = "cross_source_overlap"


def join_sources(
    entity: Entity, tiers: Mapping[Transform, Tier], *, only: Iterable[str] | None = None
) -> tuple[SideBySide, pl.DataFrame]:
    """The sources joined, with all their fields or `only` some, and the ids that joining them changed."""
    frames = {}
    for transform in entity.transforms:
        frame = tiers[transform].frame
        if frame.collect_schema() != pl.Schema({ID: pl.String(), **entity.extractors[transform].schema}):
            raise StoreError(
                f"{transform.name}_{entity.name} was built with other columns than are declared now. "
                "Rebuild the day with --from-raw."
            )
        frames[transform.name] = frame
    aligned, aliases = align(frames, entity.key_groups)
    if only is not None:
        kept = pl.selectors.by_name(ID, *only, require_all=False)
        aligned = {name: frame.select(kept) for name, frame in aligned.items()}
    changed, *sides = pl.collect_all([aliases, *aligned.values()], engine="in-memory")
    # A join gathers rows, which is ten times faster from one chunk than from several.
    sides = [sides.pop(0).rechunk() for _ in aligned]
    joined = side_by_side({name: side.lazy() for name, side in zip(aligned, sides, strict=True)})
    return replace(joined, wide=joined.wide.collect(engine="in-memory").lazy()), changed


def check_across(
    pipeline: Pipeline, entity: Entity, partitions: Partitions, day: date
) -> list[tuple[str, str | None, CheckResult]]:
    """Both checks on the stored transforms, each with the key and fingerprint of the partition that it is on."""
    keys = {one: pipeline.transformed_key(entity, one) for one in entity.transforms}
    best, overlaps = entity.transforms[0], overlaps_by_first(entity)
    try:
        tiers = read_transforms(pipeline, entity, partitions, day)
    except MissingPartitionError as error:
        names = [(best, DISCREPANCIES), *((first, OVERLAP) for first in overlaps)]
        return [(keys[one], None, CheckResult(name, False, f"could not compare: {error}")) for one, name in names]
    joined, _ = join_sources(entity, tiers, only=_compared_fields(entity))
    agreement, table = _check_discrepancies(entity, joined)
    partitions.put_table(layout.table_path(keys[best], day, tiers[best].footer.fingerprint, DISCREPANCIES), table)
    results = [(best, agreement), *((first, check_overlaps(pairs, joined)) for first, pairs in overlaps.items())]
    return [(keys[one], tiers[one].footer.fingerprint, result) for one, result in results]


def read_transforms(pipeline: Pipeline, entity: Entity, partitions: Partitions, day: date) -> dict[Transform, Tier]:
    return {one: Tier.read(partitions, pipeline.transformed_key(entity, one), day) for one in entity.transforms}


def _compared_fields(entity: Entity) -> set[str]:
    """The fields that the checks across sources read."""
    shared = {name for name in entity.columns if sum(name in one.fields for one in entity.transforms) > 1}
    return (shared - set(entity.uncompared)) | {pair.by for pair in entity.overlaps if pair.by}


def _check_discrepancies(entity: Entity, joined: SideBySide) -> tuple[CheckResult, pl.DataFrame]:
    sides = {name: joined.sides[name] for name in entity.columns if name in joined.sides}
    compared = {name: columns for name, columns in sides.items() if name not in entity.uncompared}
    table = discrepancies.across(joined.wide, compared).collect(engine="in-memory")
    return discrepancy_check(DISCREPANCIES, table, "the sources disagree"), table


def check_overlaps(pairs: Sequence[Overlap], joined: SideBySide) -> CheckResult:
    """One result for the overlaps that share their first transform. It is an ERROR if a blocking one fails."""
    measured = [_measure(pair, joined) for pair in pairs]
    failed = [pair for pair, result in zip(pairs, measured, strict=True) if not result["passed"]]
    sides = [side for result in measured for side in result["sides"]]
    summary = "; ".join(map(_sentence, [side for side in sides if not side["passed"]] or sides))
    blocking = any(pair.blocking for pair in failed or pairs)
    return CheckResult(OVERLAP, not failed, summary, {"pairs": measured}, "ERROR" if blocking else "WARN")


def overlaps_by_first(entity: Entity) -> dict[Transform, list[Overlap]]:
    grouped: dict[Transform, list[Overlap]] = {}
    for pair in entity.overlaps:
        grouped.setdefault(pair.first, []).append(pair)
    return grouped


def _measure(pair: Overlap, joined: SideBySide) -> dict[str, Any]:
    directions = [(pair.first.name, pair.second.name), (pair.second.name, pair.first.name)]
    groups = pl.collect_all([overlap.coverage(joined, *names, pair.by) for names in directions], engine="in-memory")
    sides = []
    for (source, other), own, others, (low, high) in zip(directions, groups, groups[::-1], pair.ranges, strict=True):
        side = overlap.summarize(own, other_entities=int(others["entities"].sum()), by=pair.by)
        bounds = {"at_least": low, "at_most": high, "passed": low <= side["coverage"] <= high}
        sides.append({"source": source, "covered_by": other, **side, **bounds})
    return {"passed": all(side["passed"] for side in sides), "blocking": pair.blocking, "by": pair.by, "sides": sides}


def _sentence(side: Mapping[str, Any]) -> str:
    if not side["entities"]:
        return f"{side['source']} is empty"
    wanted = "" if side["passed"] else f" (declared {side['at_least']:.1%} to {side['at_most']:.1%})"
    return f"{side['covered_by']} has {side['coverage']:.1%} of the {side['entities']:,} in {side['source']}{wanted}"
