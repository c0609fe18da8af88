"""A pipeline's stages without Dagster, for the schedules and tests that are not about Dagster."""

from datetime import datetime, time
from typing import Any
from zoneinfo import ZoneInfo

from columnar_ingest.pipeline.acquire import Acquisition, acquire
from columnar_ingest.pipeline.check import CheckResult, record_checks
from columnar_ingest.pipeline.checks import consolidated_checks, transformed_checks
from columnar_ingest.pipeline.compare import check_across, read_transforms
from columnar_ingest.pipeline.consolidate import consolidate
from columnar_ingest.pipeline.drift import baseline, drift_check
from columnar_ingest.pipeline.pipeline import Pipeline
from columnar_ingest.pipeline.raw import raw_checks
from columnar_ingest.pipeline.refine import refine
from columnar_ingest.pipeline.tier import Tier
from columnar_ingest.store.blobs import Location
from columnar_ingest.store.layout import Day, as_day
from columnar_ingest.store.partitions import Partitions


def run_day(
    pipeline: Pipeline, store: Location, day: Day | None = None, **how: Any
) -> dict[tuple[str, str], CheckResult]:
    """Run as if it were noon on `day`, with from_raw, refetch or origin. Returns {(asset key, check): result}.

    Entities must be listed after those that they refer to.
    """
    partitions, day = Partitions(store), as_day(day or pipeline.today())
    checks: dict[tuple[str, str], CheckResult] = {}
    acquisition = Acquisition(datetime.combine(day, time(12), ZoneInfo(pipeline.timezone)), **how)

    def keep(key: str, fingerprint: str, results: list[CheckResult]) -> None:
        record_checks(partitions, key, day, fingerprint, results)
        checks.update({(key, result.name): result for result in results})

    for source in pipeline.sources:
        footer = acquire(pipeline, source, partitions, day, acquisition)
        keep(pipeline.raw_key(source), footer.fingerprint, raw_checks(partitions, pipeline.raw_key(source), day))
        for entity in pipeline.entities:
            for transform in (one for one in entity.transforms if one.source is source):
                key, tier = (
                    pipeline.transformed_key(entity, transform),
                    refine(pipeline, entity, transform, partitions, day),
                )
                tier.write(partitions, key, day)
                drift = drift_check(tier.footer, baseline(partitions, key, day), entity.max_drift)
                keep(key, tier.footer.fingerprint, [*transformed_checks(tier), drift])
    for entity in pipeline.entities:
        for key, fingerprint, result in (
            check_across(pipeline, entity, partitions, day) if entity.transforms[1:] else ()
        ):
            keep(key, fingerprint, [result])
        targets = {
            one.entity: Tier.read(partitions, pipeline.consolidated_key(one.entity), day) for one in entity.foreign_keys
        }
        tier = consolidate(pipeline, entity, read_transforms(pipeline, entity, partitions, day), targets)
        tier.write(partitions, pipeline.consolidated_key(entity), day)
        keep(pipeline.consolidated_key(entity), tier.footer.fingerprint, consolidated_checks(tier))
    return checks
