"""Rebuilding many days from raw in one process. It does without Dagster, whose bookkeeping outweighs a small day."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta

from columnar_ingest.errors import OUT_OF_MEMORY, IngestError
from columnar_ingest.pipeline.checks import AssetCheck, Subject, run_checks
from columnar_ingest.pipeline.entity import Entity
from columnar_ingest.pipeline.entity_checks import WithheldError
from columnar_ingest.pipeline.outcome import AssetOutcome, RunReport
from columnar_ingest.pipeline.periods import entity_on
from columnar_ingest.pipeline.pipeline import Pipeline
from columnar_ingest.pipeline.stages import Stages
from columnar_ingest.pipeline.staleness import Staleness
from columnar_ingest.store.layout import as_day
from columnar_ingest.store.partitions import Partitions


def rebuild_day(pipeline: Pipeline, partitions: Partitions, day: date) -> RunReport:
    """Judge the day's raw again, and build and check its tiers. A step that fails stops only those that need it."""
    stages, now, steps = Stages(pipeline, partitions, day), datetime.now(UTC), _Steps()
    stages.require_runnable(now, from_raw=True, refetch=False, origin=None)
    in_use = [key for key in pipeline.keys if not stages.leaves_out(key)]
    for source in (one for one in pipeline.sources if one.in_use(day)):
        raw = pipeline.raw_key(source)
        if steps.wrote(key for key in pipeline.upstream_keys(source) if key in in_use):
            with steps.trying(raw):
                steps.check(stages.raw(source, now, from_raw=True))
        for entity in pipeline.entities:
            for transform in (one for one in entity.transforms if one.source is source and steps.wrote([raw])):
                with steps.trying(pipeline.transformed_key(entity, transform)):
                    steps.check(stages.transformed(entity, transform))
    for entity in _targets_first(pipeline.entities, day):
        inputs = [pipeline.transformed_key(entity, one) for one in entity.transforms]
        if steps.wrote(inputs):
            with steps.trying(pipeline.consolidated_key(entity)):
                steps.checks += stages.compare(entity)
                if steps.wrote(pipeline.consolidated_key(key.entity) for key in entity.foreign_keys):
                    steps.check(stages.consolidated(entity))
    written = {key: steps.assets[key] for key in in_use if key in steps.assets}
    return RunReport(day, written, steps.checks, steps.errors, [key for key in in_use if key not in written])


def _targets_first(entities: Iterable[Entity], day: date) -> list[Entity]:
    """Each entity as it is on the day, after those that it refers to."""
    ordered: list[Entity] = []
    for entity in filter(None, (entity_on(one, day) for one in entities)):
        ordered += [*_targets_first((key.entity for key in entity.foreign_keys), day), entity]
    return list(dict.fromkeys(ordered))


@dataclass
class _Steps:
    assets: dict[str, AssetOutcome] = field(default_factory=dict)
    checks: list[AssetCheck] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)

    def wrote(self, keys: Iterable[str]) -> bool:
        return all(key in self.assets and key not in self.errors for key in keys)

    def check(self, built: Subject) -> None:
        self.assets[built.key] = AssetOutcome(built.footer.rows, built.footer.verdict)
        self.checks += run_checks(built)

    @contextmanager
    def trying(self, key: str) -> Iterator[None]:
        try:
            yield
        except IngestError as error:
            self.checks += error.results if isinstance(error, WithheldError) else ()
            self.errors[key] = str(error)
        except MemoryError:
            self.errors[key] = f"{OUT_OF_MEMORY} lower POLARS_MAX_THREADS."
        except Exception as error:  # the user's own code may raise anything
            self.errors[key] = f"{type(error).__name__}: {error}"


@dataclass(frozen=True)
class Rebuild:
    """The work of a range: the days that are `due`, and those that have no raw or are `current`."""

    pipeline: Pipeline
    partitions: Partitions
    due: list[date]
    without_raw: list[date]
    current: list[date]

    @classmethod
    def of(
        cls, pipeline: Pipeline, partitions: Partitions, first: date | None, last: date | None, *, only_stale: bool
    ) -> "Rebuild":
        """An end that is None is the first or the last day with raw."""
        staleness = Staleness(pipeline, partitions)
        stored = [day for day in staleness.days_with_raw() if (first or day) <= day <= (last or day)]
        current = {day for day in stored if only_stale and not staleness.reason(day)}
        today = pipeline.today()
        since = max(first or min(stored, default=date.max), as_day(pipeline.start))
        until = min(last or max(stored, default=date.min), today)
        every = {since + timedelta(number) for number in range((until - since).days + 1)}
        due = [day for day in stored if day not in current]
        return cls(pipeline, partitions, due, sorted(every.difference(stored)), sorted(current))

    def days(self) -> Iterator[date]:
        """The days to `run`, oldest first, since a day's checks compare it with those before.

        A day that reuses the answers of an earlier one can become due when that has been rebuilt.
        """
        staleness, remembers = (
            Staleness(self.pipeline, self.partitions),
            any(one.remember for one in self.pipeline.sources),
        )
        due = set(self.due)
        for day in sorted([*due, *self.current]):
            if day in due:
                yield day
            elif remembers and min(due, default=day) < day and staleness.reason(day):
                self.current.remove(day)
                self.due.append(day)
                yield day

    def run(self, day: date) -> RunReport:
        try:
            return rebuild_day(self.pipeline, self.partitions, day)
        except IngestError as error:
            return RunReport(day, {}, [], {self.pipeline.name: str(error)}, self.pipeline.keys_on(day))
