"""A pipeline's assets, job, schedule and sensor as one `Definitions`."""

import os
import warnings

import dagster as dg

from columnar_ingest.assets.cross_checks import cross_checks
from columnar_ingest.assets.io_manager import StoreIOManager
from columnar_ingest.assets.scope import Scope, asset_key
from columnar_ingest.assets.sensor import failed_checks_sensor
from columnar_ingest.assets.tiers import OnProgress, consolidated_asset, raw_asset, source_spec, transformed_asset
from columnar_ingest.pipeline.pipeline import Pipeline
from columnar_ingest.store.blobs import Location

DAILY = "0 6 * * *"


def definitions(*pipelines: Pipeline, store: Location | None = None, cron: str | None = DAILY) -> dg.Definitions:
    """Everything that Dagster needs to run `pipelines`.

    `store` defaults to the setting COLUMNAR_INGEST_STORE, read where each step runs. `cron` is in each pipeline's
    time zone; None gives no schedule, nor has a pipeline that is only imported or not `daily`. Schedules start off.
    """
    return dg.Definitions.merge(dg.Definitions(), *(build(Scope(one), store, cron) for one in pipelines))


def build(
    scope: Scope, store: Location | None, cron: str | None, on_progress: OnProgress = lambda *_: None
) -> dg.Definitions:
    pipeline = scope.pipeline
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.PreviewWarning)  # for checks that are kept by partition
        assets: list[dg.AssetSpec | dg.AssetsDefinition] = [
            *(source_spec(scope, source) for source in pipeline.sources),
            *(raw_asset(scope, source, on_progress) for source in pipeline.sources),
            *(
                transformed_asset(scope, entity, transform, on_progress)
                for entity in pipeline.entities
                for transform in entity.transforms
            ),
            *(consolidated_asset(scope, entity, on_progress) for entity in pipeline.entities),
        ]
        checks = [cross_checks(scope, entity) for entity in pipeline.entities if len(entity.transforms) > 1]
    job = dg.define_asset_job(
        scope.name, list(map(asset_key, pipeline.keys)), description=f"One day of {pipeline.name}."
    )
    return dg.Definitions(
        assets=assets,
        asset_checks=checks,
        jobs=[job],
        schedules=[_schedule(scope, cron)] if cron and pipeline.scheduled else [],
        sensors=[failed_checks_sensor(scope)],
        resources={scope.store_key: StoreIOManager(base_dir=os.fspath(store) if store else None)},
    )


def _schedule(scope: Scope, cron: str) -> dg.ScheduleDefinition:
    def today(context: dg.ScheduleEvaluationContext) -> dg.RunRequest:
        return dg.RunRequest(partition_key=scope.pipeline.today(context.scheduled_execution_time).isoformat())

    return dg.ScheduleDefinition(
        f"{scope.name}_daily",
        job_name=scope.name,
        cron_schedule=cron,
        execution_timezone=scope.pipeline.timezone,
        execution_fn=today,
    )
