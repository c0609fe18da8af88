"""The steps of one day of one pipeline. Dagster's assets call these, and so does anything that runs without it."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime
from pathlib import PurePosixPath
from typing import Any
from weakref import WeakKeyDictionary

import polars as pl

from columnar_ingest.errors import ConfigurationError, MissingPartitionError
from columnar_ingest.frames.identity import ID
from columnar_ingest.http.session import stand_in_site
from columnar_ingest.pipeline import staleness
from columnar_ingest.pipeline.checks import CHECKS, AssetCheck, CrossSubject, Subject, TierSubject, checks_across
from columnar_ingest.pipeline.entity import Entity, Transform
from columnar_ingest.pipeline.entity_checks import WITHHELD, Gate
from columnar_ingest.pipeline.periods import entity_on, followed
from columnar_ingest.pipeline.pipeline import Pipeline
from columnar_ingest.pipeline.tiers import Joined, Tier, consolidate, join_sources, refine, require_overlap
from columnar_ingest.raw.landing import Progress, land, land_nothing
from columnar_ingest.raw.rebuild import rebuild
from columnar_ingest.raw.remembering import RememberingDay
from columnar_ingest.raw.source import Source
from columnar_ingest.store import layout, schemas
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict

log = logging.getLogger(__name__)

_IMPORT_INSTEAD = "That day cannot be fetched; import a capture that was made on it."
# Each run has its own `Partitions`.
_LEFT_OVER: WeakKeyDictionary[Partitions, tuple[object, Joined]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Stages:
    """`raw`, `transformed` and `consolidated` each read the store, write one asset, and return it for `run_checks`."""

    pipeline: Pipeline
    partitions: Partitions
    day: date

    def require_runnable(self, started_at: datetime, *, from_raw: bool, refetch: bool, origin: str | None) -> None:
        """Refuse, before anything starts, a run that could not do what was asked."""
        pipeline = self.pipeline
        pipeline.require_day(self.day)
        if from_raw:
            if refetch or origin:
                raise ConfigurationError("A rebuild from raw fetches nothing, so it takes neither refetch nor origin.")
            self._require_some_raw()
        elif not pipeline.fetchable:
            raise ConfigurationError(
                f"{pipeline.name} is fed by import only. Use `columnar-ingest import {pipeline.name} FILE.har`, "
                "or rebuild an imported day with --from-raw."
            )
        elif self.day != pipeline.today(started_at):
            raise _not_today(pipeline, self.day)
        elif not pipeline.fetches_on(self.day):
            raise ConfigurationError(f"The sources of {pipeline.name} that are in use on {self.day} are fed by import.")
        elif origin:
            stand_in_site(origin)

    def leaves_out(self, key: str) -> bool:
        """Whether the asset has no source in use on the day. What an earlier declaration built of it is then removed.

        Responses are never removed, only the empty raw that stood for a source that was not fetched.
        """
        if key in self.pipeline.keys_on(self.day):
            return False
        stored = self.partitions.footer(key, self.day)
        if stored and not (layout.is_raw(key) and (stored.rows or stored.raw.attempts)):
            self.partitions.blobs.delete(layout.day_folder(key, self.day))
        return True

    def raw(
        self,
        source: Source,
        started_at: datetime,
        *,
        from_raw: bool = False,
        refetch: bool = False,
        origin: str | None = None,
        on_progress: Callable[[Progress], None] | None = None,
    ) -> Subject:
        """Fetch the source if the run `started_at` a time on its day. Otherwise, judge its stored responses again."""
        key, is_today = self.pipeline.raw_key(source), self.day == self.pipeline.today(started_at)
        if refetch and not is_today:
            raise _not_today(self.pipeline, self.day)
        is_live = is_today and not from_raw and self.pipeline.fetches_on(self.day)
        if not is_live:  # a live run may come to a source that is fed by import before it has fetched any other
            self._require_some_raw()
        if is_live and source.fetchable:
            self._fetch(source, key, refetch=refetch, origin=origin, on_progress=on_progress)
        else:
            self._rebuild(source, key)
        with self.partitions.open(key, self.day) as stored:
            return Subject(self.partitions, key, self.day, stored.footer)

    def transformed(self, entity: Entity, transform: Transform) -> TierSubject:
        tier = refine(self.pipeline, entity, transform, self.partitions, self.day)
        declaration = staleness.of_transform(entity, transform, self.day)
        tier = _noting(tier, declaration=declaration, follows=followed(self._on_the_day(entity), transform))
        return self._write(self.pipeline.transformed_key(entity, transform), entity, tier)

    def compare(self, entity: Entity, wanted: Callable[[str, str], bool] = lambda *_: True) -> list[AssetCheck]:
        """Run the checks across the entity's stored transforms: those whose asset key and name are `wanted`."""
        entity = self._on_the_day(entity)
        keys = {one: self.pipeline.transformed_key(entity, one) for one in entity.transforms}
        checks = [(check, one) for check, one in checks_across(entity) if wanted(keys[one], check.name)]
        if not checks:
            return []
        try:
            tiers = self.read_transforms(entity)
        except MissingPartitionError as error:
            summary = f"could not compare: {error}"
            return [AssetCheck(keys[one], check.name, False, "WARN", summary, {}) for check, one in checks]
        joined, _ = self._join(entity, tiers)
        return [
            check.run(CrossSubject(self.partitions, keys[one], self.day, tiers[one].footer, entity, one, joined))
            for check, one in checks
        ]

    def consolidated(self, entity: Entity) -> TierSubject:
        """Raises `BlockedError` if a blocking overlap or check fails, of this entity or of one that it refers to."""
        entity = self._on_the_day(entity)
        key_of, tiers = self.pipeline.consolidated_key, self.read_transforms(entity)
        self._drop_undeclared_results(entity, tiers)
        self._require_targets_unblocked(entity)
        targets = {one.entity: Tier.read(self.partitions, key_of(one.entity), self.day) for one in entity.foreign_keys}
        tier = consolidate(self.pipeline, entity, tiers, targets, *self._join(entity, tiers))
        assets, last_day = self.pipeline.keys_on(self.day), self.pipeline.last_day
        tier = _noting(
            tier,
            declaration=staleness.of_entity(entity),
            assets=assets,
            unused=[key for key in self.pipeline.keys if key not in assets],
            last_day=last_day.isoformat() if last_day else None,
            followers=[one.name for one in entity.transforms if followed(entity, one)],
        )
        return self._write(key_of(entity), entity, tier, self._gate(entity, tiers))

    def read_transforms(self, entity: Entity) -> dict[Transform, Tier]:
        key_of = self.pipeline.transformed_key
        return {one: Tier.read(self.partitions, key_of(entity, one), self.day) for one in entity.transforms}

    def _on_the_day(self, entity: Entity) -> Entity:
        if narrowed := entity_on(entity, self.day):
            return narrowed
        raise ConfigurationError(f"No source of {entity.name} is in use on {self.day}.")

    def _join(self, entity: Entity, tiers: Mapping[Transform, Tier]) -> Joined:
        """The checks across sources and the merge need the same join. In one run, the first leaves it for the other."""
        if len(tiers) == 1:
            return join_sources(entity, tiers)
        made_of = entity, [tier.footer for tier in tiers.values()]
        left = _LEFT_OVER.pop(self.partitions, None)
        if left is None or left[0] != made_of:
            left = _LEFT_OVER[self.partitions] = made_of, join_sources(entity, tiers)
        return left[1]

    def _write(self, key: str, entity: Entity, tier: Tier, gate: Gate | None = None) -> TierSubject:
        built = TierSubject(self.partitions, key, self.day, tier.footer, entity, tier.frame, tier.tables)
        if gate:
            gate.admit(built)
        tier.write(self.partitions, key, self.day)
        return built

    def _gate(self, entity: Entity, tiers: Mapping[Transform, Tier]) -> Gate:
        first, tier = next(iter(tiers.items()))
        return Gate(self.partitions, self.pipeline.transformed_key(entity, first), self.day, tier.footer)

    def _drop_undeclared_results(self, entity: Entity, tiers: Mapping[Transform, Tier]) -> None:
        """A transform's version does not change with the entity's overlaps or order, so their results would stand."""
        blobs, declared = self.partitions.blobs, checks_across(entity)
        for transform, tier in tiers.items():
            key = self.pipeline.transformed_key(entity, transform)
            names = [one.name for one in CHECKS if one.on == "cross_source" and (one, transform) not in declared]
            names += [] if transform is entity.transforms[0] else [WITHHELD]
            for path in blobs.list(layout.checks_folder(key, self.day)):
                if (name := PurePosixPath(path).stem) in names:
                    blobs.delete(layout.table_path(key, self.day, tier.footer.fingerprint, name))
                    blobs.delete(path)

    def _fetch(self, source: Source, key: str, **options: Any) -> None:
        inputs, frames = self._upstream(source)
        if source.remember:
            RememberingDay(source, self.partitions, key, self.day, inputs, frames).fetch(**options)
            return
        requests = source.build_requests(*frames)
        try:
            land(source, requests, self.partitions, key, self.day, inputs=inputs, **options)
        except ConfigurationError as error:
            stored = self.partitions.footer(key, self.day)
            if stored and (stored.rows or stored.verdict is not Verdict.SHORT):
                raise
            # Without its key, a source is as one whose every request failed: the others still consolidate.
            log.error("%s: %s", key, error)
            land_nothing(source, self.partitions, key, self.day, why=str(error))

    def _rebuild(self, source: Source, key: str) -> None:
        inputs, frames = self._upstream(source)
        stored = self.partitions.footer(key, self.day) if source.after else None
        # A day that reused answers needs them, also once its source no longer remembers.
        if column := source.remember or (stored and stored.raw.remember):
            remembering = source if source.remember else replace(source, remember=column)
            RememberingDay(remembering, self.partitions, key, self.day, inputs, frames).rebuild()
            return
        known = source.build_requests(*frames) if source.fetchable and source.after else None
        if not rebuild(source, self.partitions, key, self.day, inputs=inputs, requests=known):
            land_nothing(source, self.partitions, key, self.day)

    def _upstream(self, source: Source) -> tuple[dict[str, Footer], list[pl.DataFrame]]:
        """From one opening each, or another run could put a complete verdict beside a short version's rows."""
        inputs, frames = {}, []
        in_use = self.pipeline.keys_on(self.day)
        for entry, key in zip(source.after, self.pipeline.upstream_keys(source), strict=True):
            if key not in in_use:
                frames.append(self._no_rows(entry))
                continue
            with self.partitions.open(key, self.day) as upstream:
                inputs[key] = upstream.footer
                frames.append(upstream.read())
        return inputs, frames

    def _no_rows(self, upstream: Source | Transform) -> pl.DataFrame:
        if isinstance(upstream, Source):
            return pl.DataFrame(schemas.RAW.empty_table())
        [entity] = [one for one in self.pipeline.entities if upstream in one.transforms]
        return pl.DataFrame(schema={ID: pl.String(), **entity.extractors[upstream].schema})

    def _require_some_raw(self) -> None:
        pipeline, partitions, day = self.pipeline, self.partitions, self.day
        for key in filter(layout.is_raw, pipeline.keys_on(day)):
            if partitions.footer(key, day) or partitions.blobs.list(layout.journal_folder(key, day)):
                return
        raise MissingPartitionError(
            f"{pipeline.name} has no raw for {day} in {partitions.location}, so there is nothing to rebuild from. "
            + ("Run it without --from-raw." if pipeline.fetchable and day == pipeline.today() else _IMPORT_INSTEAD)
        )

    def _require_targets_unblocked(self, entity: Entity) -> None:
        """An entity that is blocked may still have an older partition, which must not be referred to."""
        for target in {self._on_the_day(key.entity): None for key in entity.foreign_keys}:
            self._require_targets_unblocked(target)
            if any(pair.blocking for pair in target.overlaps):
                require_overlap(target, join_sources(target, self.read_transforms(target), only=())[0])
            if any(one.blocking for one in target.checks):
                self._gate(target, self.read_transforms(target)).require_open()


def _noting(tier: Tier, **details: Any) -> Tier:
    return replace(tier, footer=replace(tier.footer, details=replace(tier.footer.tier, **details)))


def observation(source: Source, footer: Footer) -> dict[str, Any]:
    """How the outside API behaved. Latency is in seconds."""
    details = footer.raw
    return {
        "endpoint": details.endpoint or next((rule.url.partition("?")[0] for rule in source.match_rules), None),
        "statuses": details.statuses,
        "latency": details.latency,
        "stated_total": details.stated,
        "meter": details.meter,
    }


def _not_today(pipeline: Pipeline, day: date) -> ConfigurationError:
    return ConfigurationError(
        f"Refusing a live fetch for the past day {day}: the origin answers with today's data "
        f"({pipeline.today()} in {pipeline.timezone}), which would be filed under the wrong date. "
        "Rebuild that day with --from-raw, or import a capture that was made on it."
    )
