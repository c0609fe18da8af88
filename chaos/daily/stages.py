"""A pipeline's day without Dagster, for the schedules and tests that are not about Dagster."""

from datetime import datetime, time
from typing import Any
from zoneinfo import ZoneInfo

from columnar_ingest.pipeline.checks import AssetCheck, run_checks
from columnar_ingest.pipeline.pipeline import Pipeline
from columnar_ingest.pipeline.stages import Stages
from columnar_ingest.store.blobs import Location
from columnar_ingest.store.layout import Day, as_day
from columnar_ingest.store.partitions import Partitions


def run_day(
    pipeline: Pipeline, store: Location, day: Day | None = None, **how: Any
) -> dict[tuple[str, str], AssetCheck]:
    """Run as if it were noon on `day`, with from_raw, refetch or origin. Returns {(asset key, check): result}.

    Entities must be listed after those that they refer to.
    """
    stages = Stages(pipeline, Partitions(store), as_day(day or pipeline.today()))
    noon = datetime.combine(stages.day, time(12), ZoneInfo(pipeline.timezone))
    results = []
    unused = set(filter(stages.leaves_out, pipeline.keys))
    for source in (one for one in pipeline.sources if pipeline.raw_key(one) not in unused):
        results += run_checks(stages.raw(source, noon, **how))
        for entity in pipeline.entities:
            for transform in (one for one in entity.transforms if one.source is source):
                results += run_checks(stages.transformed(entity, transform))
    for entity in (one for one in pipeline.entities if pipeline.consolidated_key(one) not in unused):
        results += stages.compare(entity)
        results += run_checks(stages.consolidated(entity))
    return {(result.asset, result.name): result for result in results}
