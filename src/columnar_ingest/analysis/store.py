"""`Store`: what analysts and operators read."""

from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time
from typing import TYPE_CHECKING

import polars as pl

from columnar_ingest.analysis import tables
from columnar_ingest.analysis.diff import Diff, diff
from columnar_ingest.analysis.display import Block, Grid, Shown, Span
from columnar_ingest.analysis.explain import Explanation, explain
from columnar_ingest.analysis.history import history
from columnar_ingest.analysis.selection import (
    Days,
    Keys,
    Version,
    across,
    below,
    each,
    places,
    scan_data,
    select,
    versions,
)
from columnar_ingest.analysis.status import DayState, Status, status
from columnar_ingest.errors import DamagedError
from columnar_ingest.store.blobs import Location
from columnar_ingest.store.layout import TIERS, Day, tier_of
from columnar_ingest.store.partitions import Partitions

if TYPE_CHECKING:
    from columnar_ingest.pipeline.pipeline import Pipeline
    from columnar_ingest.raw.source import Source

_RECENT = 7


class Store(Shown):
    """Reads what pipelines and flows have stored.

    A key is an asset key, one with `*` segments, or a list of keys. A bare `oem` or `oem/market` stands for its
    inventory where entities are read, and for all its assets elsewhere.

    Args:
        location: A folder or `s3://bucket/prefix`; by default that of `COLUMNAR_INGEST_STORE`, or else `./data`.
    """

    def __init__(self, location: Location | None = None) -> None:
        self._partitions = Partitions(location)

    @property
    def location(self) -> str:
        """The folder's absolute path, or the bucket's URL."""
        return self._partitions.location

    def scan(self, key: Keys, day: Days = None) -> pl.LazyFrame:
        """An asset's rows with their `day`; those of several also have `oem` and `market`.

        Args:
            key: The asset, or several.
            day: A day, "latest", an inclusive `(first, last)` with None for an open end, or None for all.
        """
        return across(self._partitions, key, day, lambda one, days: scan_data(self._partitions, one, days))

    def partitions(self, key: Keys | None = None, day: Days = None) -> pl.LazyFrame:
        """One row for each stored day of each asset, with its `rows`, its `verdict` and `reasons`, and any `mark`.

        Args:
            key: The assets; by default, all.
            day: The days, as for `scan`.
        """
        return tables.summaries(self._partitions, self._versions(key, day))

    def checks(self, key: Keys | None = None, day: Days = None) -> pl.LazyFrame:
        """The latest result of each check on what is stored now. `metadata` is JSON text.

        Args:
            key: The assets; by default, all.
            day: The days, as for `scan`.
        """
        return tables.checks(self._partitions, self._versions(key, day))

    def attempts(self, key: Keys | None = None, day: Days = None) -> pl.LazyFrame:
        """Every request that was sent, with its retries, errors and refused bodies.

        Args:
            key: Raw assets, or later ones for the raw that they were made from; by default, all.
            day: The days, as for `scan`.
        """
        return tables.attempts(self._partitions, key, day)

    def rejects(self, key: Keys | None = None, day: Days = None) -> pl.LazyFrame:
        """The values that did not fit their type or broke a rule, and the responses that could not be read.

        Args:
            key: Transformed assets, or consolidated ones for their sources; by default, all.
            day: The days, as for `scan`.
        """
        return tables.rejects(self._partitions, key, day)

    def discrepancies(self, key: Keys | None = None, day: Days = None) -> pl.LazyFrame:
        """Each side's value of each field that disagrees, `between` "sources" or one source's "records".

        Args:
            key: Transformed assets, or consolidated ones for their sources; by default, all.
            day: The days, as for `scan`.
        """
        return tables.discrepancies(self._partitions, key, day)

    def diff(self, key: str, before: Day | None = None, after: Day | None = None) -> Diff:
        """What was added, removed and changed between two days.

        Args:
            key: One transformed or consolidated asset.
            before: The earlier day; by default, the last stored day before `after` that is not marked bad.
            after: The later day; by default, the latest.
        """
        return diff(self._partitions.listed_once(), key, before, after)

    def history(self, key: Keys, day: Days = None, *, track: str | None = None) -> pl.LazyFrame:
        """One row an entity: when it was seen, whether it is gone, its true changes, and its last known values.

        Args:
            key: A transformed or consolidated asset, or several.
            day: The days, as for `scan`.
            track: The field whose changes are listed; by default `price`, if there is one.
        """
        return across(self._partitions, key, day, lambda one, days: history(self._partitions, one, days, track))

    def explain(self, key: str, entity_id: str, day: Day | None = None) -> Explanation:
        """Where each field of an entity came from.

        Args:
            key: One transformed or consolidated asset.
            entity_id: The entity, such as a car's VIN.
            day: By default, the last day that has the entity.
        """
        return explain(self._partitions.listed_once(), key, str(entity_id), day)

    def fields(self, pipeline: "Pipeline | str", source: "Source | str", day: Day | None = None) -> pl.LazyFrame:
        """One row for each path in a source's stored records, with what it holds and which transforms read it.

        Args:
            pipeline: A `Pipeline`, a registered `oem/market`, or a Python file that defines `pipeline`.
            source: One of its sources, or the name of one.
            day: By default, the source's latest. `change` compares it with the last day before it that has records.
        """
        from columnar_ingest.analysis.fields import fields

        return fields(self._partitions, pipeline, source, day).paths.lazy()

    def status(
        self,
        key: Keys | None = None,
        *,
        days: int = 7,
        due: time = time(12),
        now: datetime | None = None,
        declared: "Sequence[Pipeline]" = (),
        every_day: bool = False,
    ) -> Status:
        """Each pipeline's recent days, worst first.

        Args:
            key: The pipelines, as `oem` or `oem/market`; by default, all.
            days: How many days to look back on.
            due: From this time on, in each pipeline's zone, today counts as missing.
            now: The time at which to judge; by default, the present.
            declared: Pipelines as they are declared now, to learn which of their days are `out_of_date`.
            every_day: Ask that of all their stored days, and not only of the recent ones.
        """
        partitions, now = self._partitions.listed_once(), now or datetime.now(UTC)
        return status(partitions, key, days=days, due=due, now=now, declared=declared, every_day=every_day)

    def _versions(self, key: Keys | None, day: Days) -> list[Version]:
        return versions(self._partitions, places(select(self._partitions, key, day, below)), lenient=True)

    def _blocks(self) -> Iterator[Block]:
        listing = self._partitions.listing()
        yield Span(f"Store at {self.location}{'' if listing else ' (empty)'}", "title")
        if listing:
            keys = sorted(listing, key=lambda key: (key.split("/")[:2], (*TIERS, None).index(tier_of(key)), key))
            lines = each(lambda key: _line(self._partitions, key, listing[key]), keys)
            yield Grid(["asset", "days", "first", "latest", "rows", "verdict", f"last {_RECENT}"], lines)


def _line(partitions: Partitions, key: str, days: list[date]) -> list[object]:
    recent = [_outcome(partitions, key, day) for day in days[-_RECENT:]]
    rows, state = recent[-1]
    return [key, len(days), days[0], days[-1], rows, state.word, [state.mark for _, state in recent]]


def _outcome(partitions: Partitions, key: str, day: date) -> tuple[int | None, DayState]:
    try:
        with partitions.open(key, day) as partition:
            return partition.footer.rows, DayState(partition.footer.verdict)
    except DamagedError:
        return None, DayState.FAILED
