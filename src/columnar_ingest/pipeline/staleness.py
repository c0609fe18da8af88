"""Which stored days are out of date: not what a rebuild under today's declaration would make of them."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from datetime import date
from functools import cached_property

from columnar_ingest.errors import DamagedError
from columnar_ingest.fingerprint import fingerprint
from columnar_ingest.pipeline.checks import checks_on
from columnar_ingest.pipeline.entity import Entity, Overlap, Transform
from columnar_ingest.pipeline.entity_checks import Gate
from columnar_ingest.pipeline.periods import entity_on, lineage
from columnar_ingest.pipeline.pipeline import Pipeline
from columnar_ingest.raw.answers import indexed_versions
from columnar_ingest.raw.source import JUDGE, judging_fingerprint
from columnar_ingest.store import layout
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.marks import read_marks
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict

# A release before declarations were recorded built it, so nobody can tell whether its own has changed.
UNRECORDED = "was built by an earlier release"


def of_transform(entity: Entity, transform: Transform, day: date) -> str:
    """A fingerprint of all that is declared for a transformed day, down to how its raw is judged.

    Raw cannot say that itself: it is left as it is when judging it again finds the same.
    """
    sources = {one.name: judging_fingerprint(one) for one in lineage(transform.source) if one.in_use(day)}
    own = _options(entity, "transforms", "foreign_keys", "overlap", "checks"), _options(transform, "source")
    return fingerprint([own, sources, JUDGE, *filter(None, [transform.source.remember])])


def of_entity(entity: Entity) -> str:
    """The same for a consolidated day, given the entity as it is on that day."""
    overlaps = [(one.first.name, one.second.name, _options(one, "first", "second")) for one in entity.overlaps]
    keys = [(key.entity.name, key.column, key.pairs) for key in entity.foreign_keys]
    own = _options(entity, "transforms", "foreign_keys", "overlap")
    return fingerprint([own, [one.name for one in entity.transforms], overlaps, keys])


def _options(declared: Entity | Transform | Overlap, *besides: str) -> dict[str, object]:
    """Those that were given, so that one which a later release adds changes nothing."""
    values = ((one, getattr(declared, one.name)) for one in fields(declared) if one.name not in besides)
    return {one.name: value for one, value in values if repr(value) not in (repr(one.default), "()", "{}")}


class Staleness:
    """Reads footers only, and only those of the days that it is asked about."""

    def __init__(self, pipeline: Pipeline, partitions: Partitions) -> None:
        self._pipeline, self._partitions = pipeline, partitions
        self._versions: dict[str, dict[str, str]] = {}
        self._declared: dict[tuple[str, ...], dict[str, str]] = {}

    def days_with_raw(self) -> list[date]:
        """The days on which a source that is in use has raw, or the journal of an interrupted fetch."""
        stored = self._partitions.listing(f"{self._pipeline.name}/{layout.RAW}")
        journals = self._partitions.blobs.list(f"{layout.JOURNALS}/{self._pipeline.name}")
        places = {(key, day) for key, days in stored.items() for day in days}
        places.update(filter(None, map(layout.journal_at, journals)))
        sources = {self._pipeline.raw_key(source): source for source in self._pipeline.sources}
        return sorted({day for key, day in places if key in sources and sources[key].in_use(day)})

    def has_raw(self, day: date) -> bool:
        """Whether `days_with_raw` would have the day."""
        keys = list(filter(layout.is_raw, self._pipeline.keys_on(day)))
        return any(self._is_stored(key, day) or self._is_interrupted(key, day) for key in keys)

    def _is_stored(self, key: str, day: date) -> bool:
        return bool(self._partitions.blobs.list(layout.day_folder(key, day)))

    def reason(self, day: date) -> tuple[str, str] | None:
        """An asset that makes the day out of date, and why; None if a rebuild would change nothing.

        A day that cannot be built would stay out of date for ever, so marking it bad settles it.
        """
        footers, is_bad = {}, day in self._struck
        for key in self._pipeline.keys:
            try:
                if footer := self._partitions.footer(key, day):
                    footers[key] = footer
            except DamagedError:
                return None if is_bad and layout.is_raw(key) else (key, "is damaged")
        if is_bad and any(self._is_withheld(entity, day, footers) for entity in self._entities(day)):
            return None
        return next(self._reasons(day, footers), None)

    @cached_property
    def _struck(self) -> set[date]:
        return {day for day, mark in read_marks(self._partitions, self._pipeline.name).items() if mark.is_bad}

    def _is_withheld(self, entity: Entity, day: date, footers: Mapping[str, Footer]) -> bool:
        first = self._pipeline.transformed_key(entity, entity.transforms[0])
        return first in footers and Gate(self._partitions, first, day, footers[first]).is_shut

    def _reasons(self, day: date, footers: Mapping[str, Footer]) -> Iterator[tuple[str, str]]:
        in_use = self._pipeline.keys_on(day)
        for key in in_use:
            if key not in footers:
                yield key, "was not built"
            elif footers[key].verdict is not Verdict.COMPLETE and self._is_interrupted(key, day):
                yield key, "lacks what an interrupted fetch left"
        yield from ((key, "is no longer in use") for key in footers if key not in in_use and not layout.is_raw(key))
        for key, declaration in self._declarations(day).items():
            footer = footers[key]
            if any(name not in footers or footers[name].fingerprint != used for name, used in footer.inputs.items()):
                yield key, "is older than its inputs"
            elif self._has_other_answers(footer):
                yield key, "is older than the answers that it reuses"
            elif footer.tier.declaration != declaration:
                yield key, "has been declared differently since" if footer.tier.declaration else UNRECORDED
        for entity in self._entities(day):
            if not self._was_checked(key := self._pipeline.consolidated_key(entity), entity, day, footers[key]):
                yield key, "was not checked"
            if self._is_withheld(entity, day, footers):
                yield key, "was withheld by a blocking check"

    def _has_other_answers(self, footer: Footer) -> bool:
        for key in footer.inputs if footer.tier.remembered else ():
            if key not in self._versions:
                self._versions[key] = indexed_versions(self._partitions, key)
            return any(self._versions[key].get(day, used) != used for day, used in footer.tier.remembered.items())
        return False

    def _entities(self, day: date) -> list[Entity]:
        return [form for entity in self._pipeline.entities if (form := entity_on(entity, day))]

    def _declarations(self, day: date) -> dict[str, str]:
        pipeline = self._pipeline
        if (in_use := tuple(pipeline.keys_on(day))) not in self._declared:
            found = self._declared[in_use] = {}
            for entity in self._entities(day):
                for transform in entity.transforms:
                    found[pipeline.transformed_key(entity, transform)] = of_transform(entity, transform, day)
                found[pipeline.consolidated_key(entity)] = of_entity(entity)
        return self._declared[in_use]

    def _was_checked(self, key: str, entity: Entity, day: date, footer: Footer) -> bool:
        """An entity's last check is the last thing that a run writes for it."""
        path = f"{layout.checks_folder(key, day)}/{checks_on(key, entity)[-1].name}.parquet"
        with self._partitions.open_path(path) as result:
            return result is not None and footer.fingerprint in result.read(["fingerprint"])["fingerprint"]

    def _is_interrupted(self, key: str, day: date) -> bool:
        return layout.is_raw(key) and bool(self._partitions.blobs.list(layout.journal_folder(key, day)))
