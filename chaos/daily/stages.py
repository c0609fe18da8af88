"""A pipeline's stages without Dagster, for the schedules, tests and benchmarks that are not about Dagster."""

from datetime import date, datetime, time
from typing import Any
from zoneinfo import ZoneInfo

from columnar_ingest.pipeline.acquire import Acquisition, acquire
from columnar_ingest.pipeline.check import CheckResult, record_checks
from columnar_ingest.pipeline.checks import consolidated_checks, raw_checks, transformed_checks
from columnar_ingest.pipeline.compare import check_across, read_transforms
from columnar_ingest.pipeline.consolidate import consolidate
from columnar_ingest.pipeline.drift import baseline, drift_check
from columnar_ingest.pipeline.entity import Entity
from columnar_ingest.pipeline.pipeline import Pipeline
from columnar_ingest.pipeline.refine import refine
from columnar_ingest.pipeline.tier import Tier
from columnar_ingest.pipeline.transform import Transform
from columnar_ingest.store.blobs import Location
from columnar_ingest.store.layout import Day, as_day
from columnar_ingest.store.partitions import Partitions


class Stages:
    """What the Dagster steps call. Each reads its inputs from the store, and adds to `checks`."""

    def __init__(self, pipeline: Pipeline, store: Location, day: date) -> None:
        self.pipeline, self.partitions, self.day = pipeline, Partitions(store), day
        self.checks: dict[tuple[str, str], CheckResult] = {}

    def transformed(self, entity: Entity, transform: Transform) -> None:
        key = self.pipeline.transformed_key(entity, transform)
        tier = refine(self.pipeline, entity, transform, self.partitions, self.day)
        tier.write(self.partitions, key, self.day)
        drift = drift_check(tier.footer, baseline(self.partitions, key, self.day), entity.max_drift)
        self.keep(key, tier.footer.fingerprint, [*transformed_checks(tier), drift])

    def consolidated(self, entity: Entity) -> None:
        pipeline, partitions, day = self.pipeline, self.partitions, self.day
        if entity.transforms[1:]:
            for key, fingerprint, result in check_across(pipeline, entity, partitions, day):
                self.keep(key, fingerprint, [result])
        targets = {
            one.entity: Tier.read(partitions, pipeline.consolidated_key(one.entity), day) for one in entity.foreign_keys
        }
        tier = consolidate(pipeline, entity, read_transforms(pipeline, entity, partitions, day), targets)
        tier.write(partitions, pipeline.consolidated_key(entity), day)
        self.keep(pipeline.consolidated_key(entity), tier.footer.fingerprint, consolidated_checks(tier))

    def keep(self, key: str, fingerprint: str | None, results: list[CheckResult]) -> None:
        record_checks(self.partitions, key, self.day, fingerprint, results)
        self.checks.update({(key, result.name): result for result in results})


def run_day(
    pipeline: Pipeline, store: Location, day: Day | None = None, **how: Any
) -> dict[tuple[str, str], CheckResult]:
    """Run as if it were noon on `day`, with from_raw, refetch or origin. Returns {(asset key, check): result}.

    Entities must be listed after those that they refer to.
    """
    day = as_day(day or pipeline.today())
    stages = Stages(pipeline, store, day)
    acquisition = Acquisition(datetime.combine(day, time(12), ZoneInfo(pipeline.timezone)), **how)
    for source in pipeline.sources:
        key, footer = pipeline.raw_key(source), acquire(pipeline, source, stages.partitions, day, acquisition)
        stages.keep(key, footer.fingerprint, raw_checks(stages.partitions, key, day))
        for entity in pipeline.entities:
            for transform in (one for one in entity.transforms if one.source is source):
                stages.transformed(entity, transform)
    for entity in pipeline.entities:
        stages.consolidated(entity)
    return stages.checks
