"""A pipeline's assets, checks, job, schedule and sensor as one `Definitions`. `Stages` does the work."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

import dagster as dg
from pydantic import Field

from columnar_ingest.assets.io_manager import StoreIOManager, describe
from columnar_ingest.assets.sensor import failed_checks_sensor
from columnar_ingest.errors import IngestError
from columnar_ingest.pipeline.checks import AssetCheck, CheckDefinition, Subject, checks_across, checks_on, run_checks
from columnar_ingest.pipeline.entity import Entity, Transform
from columnar_ingest.pipeline.entity_checks import WithheldError
from columnar_ingest.pipeline.periods import entity_on, forms_of
from columnar_ingest.pipeline.pipeline import Pipeline, load_pipelines
from columnar_ingest.pipeline.stages import Stages, observation
from columnar_ingest.raw.landing import Progress
from columnar_ingest.raw.source import Source
from columnar_ingest.store.blobs import Location
from columnar_ingest.store.layout import as_day

DAILY = "0 6 * * *"
# Metadata, always false, of an asset or a check on a day on which its sources are not in use.
IN_USE = "in_use"

# Told when work on an asset begins, and as a fetch goes on.
OnProgress = Callable[[str, Progress | None], None]


def definitions(*pipelines: Pipeline, store: Location | None = None, cron: str | None = DAILY) -> dg.Definitions:
    """Everything that Dagster needs to run `pipelines`.

    Args:
        *pipelines: Each gets its assets, checks, job, schedule and sensor.
        store: By default that of `COLUMNAR_INGEST_STORE`, read where each step runs.
        cron: When to run, in each pipeline's zone. Schedules start off. None gives no schedule, nor has a pipeline
            that is only imported or not `daily`.
    """
    return dg.Definitions.merge(dg.Definitions(), *(Deployment(one).definitions(store, cron) for one in pipelines))


class PipelineComponent(dg.Component, dg.Model, dg.Resolvable):
    """A columnar-ingest pipeline, with its checks, job, schedule and sensor, for a project's `defs.yaml`.

    Attributes:
        pipeline: A registered `oem/market`, a bare `oem`, or a Python file, relative to `defs.yaml`.
        store: As for `definitions`.
        cron: As for `definitions`.
    """

    pipeline: str
    store: str | None = None
    cron: str | None = DAILY

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        """Dagster calls this, with the folder of `defs.yaml` in `context`."""
        spec = str(context.path / self.pipeline) if self.pipeline.endswith(".py") else self.pipeline
        return definitions(*load_pipelines(spec), store=self.store, cron=self.cron)


class FetchConfig(dg.Config):
    refetch: bool = Field(False, description="Ask for everything again. The earlier raw stays if the new is worse.")
    from_raw: bool = Field(False, description="Use no network: judge the stored responses again.")
    origin: str | None = Field(None, description="Send the requests to this scheme, host and port.")


def asset_key(key: str) -> dg.AssetKey:
    return dg.AssetKey(key.split("/"))


@dataclass(frozen=True)
class Deployment:
    """Makes one pipeline's definitions. `started_at` is for those of a single run that began before Dagster knew."""

    pipeline: Pipeline
    on_progress: OnProgress = lambda *_: None
    started_at: datetime | None = None

    @property
    def name(self) -> str:
        """The job's name, and the start of the other names."""
        return f"{self.pipeline.oem}_{self.pipeline.market}"

    def definitions(self, store: Location | None, cron: str | None) -> dg.Definitions:
        pipeline = self.pipeline
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", dg.PreviewWarning)  # for checks that are kept by partition
            assets: list[dg.AssetSpec | dg.AssetsDefinition] = [
                *map(self._source, pipeline.sources),
                *map(self._raw, pipeline.sources),
                *(self._transformed(entity, one) for entity in pipeline.entities for one in entity.transforms),
                *map(self._consolidated, pipeline.entities),
            ]
            checks = [self._cross_source(entity) for entity in pipeline.entities if _checks_across(entity)]
        keys = list(map(asset_key, pipeline.keys))
        return dg.Definitions(
            assets=assets,
            asset_checks=checks,
            jobs=[dg.define_asset_job(self.name, keys, description=f"One day of {pipeline.name}.")],
            schedules=[self._schedule(cron)] if cron and pipeline.scheduled else [],
            sensors=[failed_checks_sensor(pipeline.name, f"{self.name}_failed_checks", store)],
            resources={self._store_key: StoreIOManager(base_dir=os.fspath(store) if store else None)},
        )

    def _source(self, source: Source) -> dg.AssetSpec:
        fed = "fetched daily" if source.fetchable else "fed by import only"
        return dg.AssetSpec(**self._spec(self.pipeline.source_key(source)), description=f"An outside API, {fed}.")

    def _raw(self, source: Source) -> dg.AssetsDefinition:
        key, outside = self.pipeline.raw_key(source), self.pipeline.source_key(source)
        description = "The responses, verbatim. A past day is judged again, never fetched."

        @self._stored(key, [outside, *self.pipeline.upstream_keys(source)], description)
        def raw(context: dg.AssetExecutionContext, config: FetchConfig) -> Iterator[Any]:
            self.on_progress(key, None)
            with self._stages(context) as stages:
                if stages.leaves_out(key):
                    yield from _unused(key)
                    return
                started_at = self.started_at or _started_at(context)
                built = stages.raw(source, started_at, **dict(config), on_progress=partial(self.on_progress, key))
                seen = observation(source, built.footer)
                context.log_event(
                    dg.AssetObservation(asset_key(outside), partition=context.partition_key, metadata=seen)
                )
                yield from _events(built, **seen)

        return raw

    def _transformed(self, entity: Entity, transform: Transform) -> dg.AssetsDefinition:
        key = self.pipeline.transformed_key(entity, transform)
        description = f"The {entity.name} in {transform.source.name}: typed, and one row each."

        @self._stored(key, [self.pipeline.raw_key(transform.source)], description)
        def transformed(context: dg.AssetExecutionContext) -> Iterator[Any]:
            self.on_progress(key, None)
            with self._stages(context) as stages:
                yield from _unused(key) if stages.leaves_out(key) else _events(stages.transformed(entity, transform))

        return transformed

    def _consolidated(self, entity: Entity) -> dg.AssetsDefinition:
        key = self.pipeline.consolidated_key(entity)
        inputs = [self.pipeline.transformed_key(entity, one) for one in entity.transforms]
        inputs += [self.pipeline.consolidated_key(one.entity) for one in entity.foreign_keys]
        description = f"The {entity.name} of {', '.join(one.name for one in entity.transforms)}, merged by priority."

        @self._stored(key, inputs, description, entity)
        def consolidated(context: dg.AssetExecutionContext) -> Iterator[Any]:
            self.on_progress(key, None)
            with self._stages(context) as stages:
                if stages.leaves_out(key):
                    yield from _unused(key, entity)
                    return
                kept = (entity_on(entity, stages.day) or entity).checks
                try:
                    built = stages.consolidated(entity)
                except WithheldError as error:
                    yield from map(_check_result, error.results)
                    raise
                yield from _events(built)
                yield from (_not_run(asset_key(key), one.name) for one in entity.checks if one not in kept)

        return consolidated

    def _cross_source(self, entity: Entity) -> dg.AssetChecksDefinition:
        """The checks that need all of an entity's transforms, as one step that runs after them."""
        keys = {one: self.pipeline.transformed_key(entity, one) for one in entity.transforms}
        # Dagster would hold back every follower of a blocked transform, and deadlock if one is the pair's other side.
        # Consolidation enforces the block itself, so the flag can be left off there.
        followed = any(one in keys for source in self.pipeline.sources for one in source.after)
        specs = [
            self._check_spec(
                check,
                keys[one],
                additional_deps=[asset_key(key) for other, key in keys.items() if other is not one],
                blocking=check.blocks(entity, one) and not followed,
            )
            for check, one in _checks_across(entity)
        ]

        @dg.multi_asset_check(
            name=f"{self.name}__{entity.name}__cross_source",
            specs=specs,
            required_resource_keys={self._store_key},
            can_subset=True,
        )
        def checks(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
            def selected(key: str, name: str) -> bool:
                return dg.AssetCheckKey(asset_key(key), name) in context.selected_asset_check_keys

            with self._stages(context) as stages:
                results = stages.compare(entity, selected) if entity_on(entity, stages.day) else []
                yield from map(_check_result, results)
                made = {dg.AssetCheckKey(asset_key(one.asset), one.name) for one in results}
                yield from (
                    _not_run(one.asset_key, one.name) for one in sorted(context.selected_asset_check_keys - made)
                )

        return checks

    def _schedule(self, cron: str) -> dg.ScheduleDefinition:
        def today(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
            day = self.pipeline.today(context.scheduled_execution_time)
            if not self.pipeline.fetches_on(day):
                return dg.SkipReason(f"No source is fetched on {day}.")
            return dg.RunRequest(partition_key=day.isoformat())

        return dg.ScheduleDefinition(
            f"{self.name}_daily",
            job_name=self.name,
            cron_schedule=cron,
            execution_timezone=self.pipeline.timezone,
            execution_fn=today,
        )

    @property
    def _store_key(self) -> str:
        return f"{self.name}_store"

    @cached_property
    def _days(self) -> dg.DailyPartitionsDefinition:
        start = as_day(self.pipeline.start).isoformat()
        return dg.DailyPartitionsDefinition(start_date=start, timezone=self.pipeline.timezone, end_offset=1)

    def _spec(self, key: str) -> dict[str, Any]:
        """The arguments that every asset has."""
        return {
            "key": asset_key(key),
            "group_name": key.split("/")[2],
            "tags": {"oem": self.pipeline.oem, "market": self.pipeline.market},
            "partitions_def": self._days,
        }

    def _stored(
        self, key: str, inputs: Iterable[str], description: str, entity: Entity | None = None
    ) -> Callable[[Any], dg.AssetsDefinition]:
        """The decorator of an asset that is kept in the store."""
        decorator: Callable[[Any], dg.AssetsDefinition] = dg.asset(
            **self._spec(key),
            deps=list(map(asset_key, dict.fromkeys(inputs))),
            description=description,
            kinds={"polars", "parquet"},
            io_manager_key=self._store_key,
            required_resource_keys={self._store_key},
            check_specs=[self._check_spec(check, key) for check in checks_on(key, entity)],
        )
        return decorator

    def _check_spec(self, check: CheckDefinition, key: str, **options: Any) -> dg.AssetCheckSpec:
        return dg.AssetCheckSpec(
            check.name,
            asset=asset_key(key),
            description=f"Passes when {check.passes_when}",
            metadata={"advice": check.advice},
            partitions_def=self._days,
            **options,
        )

    @contextmanager
    def _stages(self, context: dg.AssetExecutionContext | dg.AssetCheckExecutionContext) -> Iterator[Stages]:
        """An error that we raised on purpose fails the step with its message and no traceback."""
        try:
            partitions = getattr(context.resources, self._store_key).partitions
            yield Stages(self.pipeline, partitions, as_day(context.partition_key))
        except IngestError as error:
            raise dg.Failure(str(error)) from None


def _events(built: Subject, **metadata: Any) -> Iterator[Any]:
    """A stage has written its asset, so there is no value left for the IO manager."""
    metadata |= describe(built.partitions, built.key, built.day)
    yield dg.MaterializeResult(asset_key=asset_key(built.key), metadata=metadata)
    yield from map(_check_result, run_checks(built))


def _unused(key: str, entity: Entity | None = None) -> Iterator[Any]:
    """Nothing is stored. Dagster is still told that the step is done, or it would hold back the assets that follow."""
    yield dg.MaterializeResult(asset_key=asset_key(key), metadata={IN_USE: False})
    yield from (_not_run(asset_key(key), check.name) for check in checks_on(key, entity))


def _not_run(key: dg.AssetKey, name: str) -> dg.AssetCheckResult:
    description = "Not run: a source is not in use on this day."
    return dg.AssetCheckResult(
        asset_key=key, check_name=name, passed=True, description=description, metadata={IN_USE: False}
    )


def _checks_across(entity: Entity) -> list[tuple[CheckDefinition, Transform]]:
    """Those that run on some day."""
    return list(dict.fromkeys(pair for form in forms_of(entity) for pair in checks_across(form)))


def _check_result(result: AssetCheck) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        asset_key=asset_key(result.asset),
        check_name=result.name,
        passed=result.passed,
        severity=dg.AssetCheckSeverity[result.severity],
        description=result.summary,
        metadata=result.metadata,
    )


def _started_at(context: dg.AssetExecutionContext) -> datetime:
    """When the run began, not the step: a run that crosses midnight finishes in its own day."""
    record = context.instance.get_run_record_by_id(context.run.run_id)
    return datetime.fromtimestamp(record.start_time, UTC) if record and record.start_time else datetime.now(UTC)
