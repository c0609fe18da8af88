"""The checks that need all of an entity's transforms, as one step that runs after them."""

from collections.abc import Iterator

import dagster as dg

from columnar_ingest.assets.scope import Scope, asset_key
from columnar_ingest.pipeline.compare import DISCREPANCIES, OVERLAP, check_across, overlaps_by_first
from columnar_ingest.pipeline.entity import Entity


def cross_checks(scope: Scope, entity: Entity) -> dg.AssetChecksDefinition:
    pipeline = scope.pipeline
    keys = {one: pipeline.transformed_key(entity, one) for one in entity.transforms}
    # Dagster would hold back every follower of a blocked transform, and deadlock if one is the pair's other side.
    # Consolidation enforces the block itself, so the flag can be left off there.
    followed = any(one in keys for source in pipeline.sources for one in source.after)

    def spec(key: str, name: str, *, blocking: bool = False) -> dg.AssetCheckSpec:
        others = [asset_key(other) for other in keys.values() if other != key]
        return scope.check(key, name, additional_deps=others, blocking=blocking and not followed)

    overlaps = [
        spec(keys[first], OVERLAP, blocking=any(pair.blocking for pair in pairs))
        for first, pairs in overlaps_by_first(entity).items()
    ]

    @dg.multi_asset_check(
        name=f"{scope.name}__{entity.name}__cross_source",
        specs=[spec(keys[entity.transforms[0]], DISCREPANCIES), *overlaps],
        required_resource_keys={scope.store_key},
        can_subset=True,
    )
    def checks(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        with scope.step(context) as step:
            for key, fingerprint, result in check_across(pipeline, entity, step.partitions, step.day):
                if dg.AssetCheckKey(asset_key(key), result.name) in context.selected_asset_check_keys:
                    yield from step.report(key, fingerprint, [result])

    return checks
