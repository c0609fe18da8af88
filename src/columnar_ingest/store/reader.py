"""`Store`: what analysts and operators read."""

from collections.abc import Iterator
from datetime import UTC, datetime, time

import polars as pl

from columnar_ingest.store.analysis import tables, triage
from columnar_ingest.store.analysis.diff import Diff, diff
from columnar_ingest.store.analysis.display import Block, Shown
from columnar_ingest.store.analysis.entities import Entities
from columnar_ingest.store.analysis.explain import Explanation, explain
from columnar_ingest.store.analysis.history import history
from columnar_ingest.store.analysis.overview import overview
from columnar_ingest.store.analysis.status import Status
from columnar_ingest.store.analysis.version import Version, versions
from columnar_ingest.store.blobs import Location
from columnar_ingest.store.layout import Day
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.store.scan import across, scan_data
from columnar_ingest.store.selection import Days, Keys, below, select


class Store(Shown):
    """A folder or `s3://bucket/prefix`; by default that of `COLUMNAR_INGEST_STORE`, or else `./data`.

    key: an asset key, one with `*` segments, or a list of keys. A bare `oem` or `oem/market` stands for its
         inventory where entities are read, and for all its assets elsewhere.
    day: a day, an inclusive `(first, last)` with None for an open end, "latest", or None for all.
    """

    def __init__(self, location: Location | None = None) -> None:
        self._partitions = Partitions(location)

    @property
    def location(self) -> str:
        return self._partitions.location

    def scan(self, key: Keys, day: Days = None) -> pl.LazyFrame:
        """An asset's rows with their `day`; those of several also have `oem` and `market`."""
        selection = select(self._partitions, key, day)
        return across(selection, lambda one, days: scan_data(self._partitions, one, days))

    def partitions(self, key: Keys | None = None, day: Days = None) -> pl.LazyFrame:
        """One row for each stored day of each asset, with its `rows`, its `verdict` and the `reasons` for it."""
        return tables.summaries(self._versions(key, day))

    def checks(self, key: Keys | None = None, day: Days = None) -> pl.LazyFrame:
        """The latest result of each check on what is stored now. `metadata` is JSON text."""
        return tables.checks(self._partitions, self._versions(key, day))

    def attempts(self, key: Keys | None = None, day: Days = None) -> pl.LazyFrame:
        """Every request that was sent, with its retries, errors and refused bodies."""
        return tables.attempts(self._partitions, key, day)

    def rejects(self, key: Keys | None = None, day: Days = None) -> pl.LazyFrame:
        """The values that did not fit their type or broke a rule, and the responses that could not be read."""
        return tables.rejects(self._partitions, key, day)

    def discrepancies(self, key: Keys | None = None, day: Days = None) -> pl.LazyFrame:
        """Each side's value of each field that disagrees, `between` "sources" or one source's "records"."""
        return tables.discrepancies(self._partitions, key, day)

    def diff(self, key: str, before: Day | None = None, after: Day | None = None) -> Diff:
        """What was added, removed and changed. `after` defaults to the latest day, and `before` to the one before."""
        return diff(self._partitions, key, before, after)

    def history(self, key: Keys, day: Days = None, *, track: str | None = None) -> pl.LazyFrame:
        """One row an entity: when it was seen, whether it is gone, its true changes, and its last known values.

        The changes are those of the field `track`; by default of `price`, if there is one.
        """
        selection = select(self._partitions, key, day)
        return across(selection, lambda one, days: history(Entities(self._partitions, one, days), track))

    def explain(self, key: str, entity_id: str, day: Day | None = None) -> Explanation:
        """Where each field of an entity came from; by default, on the last day that has it."""
        return explain(self._partitions, key, str(entity_id), day)

    def status(
        self, key: Keys | None = None, *, days: int = 7, due: time = time(12), now: datetime | None = None
    ) -> Status:
        """Each pipeline's last `days`, worst first. Today counts as missing from `due` on, in the pipeline's zone."""
        return triage.status(self._partitions, key, days=days, due=due, now=now or datetime.now(UTC))

    def _versions(self, key: Keys | None, day: Days) -> list[Version]:
        return versions(self._partitions, select(self._partitions, key, day, below).places, lenient=True)

    def _blocks(self) -> Iterator[Block]:
        return overview(self._partitions)
