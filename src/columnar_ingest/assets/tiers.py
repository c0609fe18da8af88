"""The assets of the four groups."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

import dagster as dg
from pydantic import Field

from columnar_ingest.assets.io_manager import describe
from columnar_ingest.assets.scope import Scope, asset_key
from columnar_ingest.pipeline.acquire import Acquisition, acquire
from columnar_ingest.pipeline.checks import consolidated_checks, observation, raw_checks, transformed_checks
from columnar_ingest.pipeline.consolidate import consolidate, require_targets_unblocked
from columnar_ingest.pipeline.drift import baseline, drift_check
from columnar_ingest.pipeline.entity import Entity
from columnar_ingest.pipeline.refine import refine
from columnar_ingest.pipeline.tier import Tier
from columnar_ingest.pipeline.transform import Transform
from columnar_ingest.raw.landing import Progress
from columnar_ingest.raw.source import Source

# Told when work on an asset begins, and as a fetch goes on.
OnProgress = Callable[[str, Progress | None], None]

_TIER = dg.PythonObjectDagsterType(Tier, name="Tier")


class FetchConfig(dg.Config):
    refetch: bool = Field(False, description="Ask for everything again. The earlier raw stays if the new is worse.")
    from_raw: bool = Field(False, description="Use no network: judge the stored responses again.")
    origin: str | None = Field(None, description="Send the requests to this scheme, host and port.")


def source_spec(scope: Scope, source: Source) -> dg.AssetSpec:
    fed = "fetched daily" if source.fetchable else "fed by import only"
    return dg.AssetSpec(**scope.spec(scope.pipeline.source_key(source)), description=f"An outside API, {fed}.")


def raw_asset(scope: Scope, source: Source, on_progress: OnProgress) -> dg.AssetsDefinition:
    pipeline = scope.pipeline
    key, outside = pipeline.raw_key(source), asset_key(pipeline.source_key(source))

    @scope.stored(
        key,
        ["fetch_attempts", "completeness"],
        deps=[outside, *map(asset_key, dict.fromkeys(pipeline.upstream_keys(source)))],
        description="The responses, verbatim. A past day is judged again, never fetched.",
    )
    def raw(context: dg.AssetExecutionContext, config: FetchConfig) -> Iterator[Any]:
        on_progress(key, None)
        with scope.step(context) as step:
            how = Acquisition(_started_at(context), config.from_raw, config.refetch, config.origin)
            footer = acquire(pipeline, source, step.partitions, step.day, how, lambda now: on_progress(key, now))
            seen = observation(source, footer)
            context.log_event(dg.AssetObservation(outside, partition=context.partition_key, metadata=seen))
            metadata = describe(step.partitions, key, step.day)
            # Raw is committed by compare-and-swap as it lands, so there is no value left for the IO manager.
            yield dg.MaterializeResult(asset_key=asset_key(key), metadata=seen | metadata)
            yield from step.report(key, footer.fingerprint, raw_checks(step.partitions, key, step.day))

    return raw


def transformed_asset(
    scope: Scope, entity: Entity, transform: Transform, on_progress: OnProgress
) -> dg.AssetsDefinition:
    key = scope.pipeline.transformed_key(entity, transform)

    @scope.stored(
        key,
        ["discrepancies", "rejects", "drift"],
        deps=[asset_key(scope.pipeline.raw_key(transform.source))],
        description=f"The {entity.name} in {transform.source.name}: typed, and one row each.",
    )
    def transformed(context: dg.AssetExecutionContext) -> Iterator[Any]:
        on_progress(key, None)
        with scope.step(context) as step:
            tier = refine(scope.pipeline, entity, transform, step.partitions, step.day)
            yield dg.Output(tier)
            drift = drift_check(tier.footer, baseline(step.partitions, key, step.day), entity.max_drift)
            yield from step.report(key, tier.footer.fingerprint, [*transformed_checks(tier), drift])

    return transformed


def consolidated_asset(scope: Scope, entity: Entity, on_progress: OnProgress) -> dg.AssetsDefinition:
    pipeline = scope.pipeline
    key = pipeline.consolidated_key(entity)
    sources = {f"source_{one.name}": one for one in entity.transforms}
    targets = {f"target_{one.entity.name}": one.entity for one in entity.foreign_keys}
    inputs = {name: pipeline.transformed_key(entity, one) for name, one in sources.items()}
    inputs |= {name: pipeline.consolidated_key(one) for name, one in targets.items()}

    @scope.stored(
        key,
        ["integrity", "unresolved_refs"],
        ins={name: dg.AssetIn(asset_key(one), dagster_type=_TIER) for name, one in inputs.items()},
        description=f"The {entity.name} of {', '.join(one.name for one in entity.transforms)}, merged by priority.",
    )
    def consolidated(context: dg.AssetExecutionContext, **tiers: Any) -> Iterator[Any]:
        on_progress(key, None)
        with scope.step(context) as step:
            require_targets_unblocked(pipeline, entity, step.partitions, step.day)
            own = {one: tiers[name] for name, one in sources.items()}
            tier = consolidate(pipeline, entity, own, {one: tiers[name] for name, one in targets.items()})
            yield dg.Output(tier)
            yield from step.report(key, tier.footer.fingerprint, consolidated_checks(tier))

    return consolidated


def _started_at(context: dg.AssetExecutionContext) -> datetime:
    """When the run began, not the step: a run that crosses midnight finishes in its own day."""
    record = context.instance.get_run_record_by_id(context.run.run_id)
    return datetime.fromtimestamp(record.start_time, UTC) if record and record.start_time else datetime.now(UTC)
