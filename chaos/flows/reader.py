"""Somebody who reads the catalogue while it is loaded, and afterwards goes through PostgreSQL's record."""

import time
from itertools import pairwise
from typing import Any, LiteralString

import psycopg

from chaos.disk import tells_of_full_disk
from chaos.flows.shops import Shop
from chaos.trial import Invariant, Trial, difference

_WRITING = "SELECT FROM pg_locks WHERE relation = 'catalog.product'::regclass AND mode = 'RowExclusiveLock'"
_ARCHIVED = """
SELECT flow, external_id, extract(epoch FROM fetched)::float, extract(epoch FROM loads.at)::float
FROM archivings JOIN loads USING (xid)
"""
_OPEN_RUNS = """
SELECT count(*) FILTER (WHERE status = 'started'), count(*) FILTER (WHERE status NOT IN ('started', 'note'))
FROM catalog.data_flow_timeline WHERE step = 'flow'
"""


class Reader:
    def __init__(self, trial: Trial, url: str, shops: list[Shop]) -> None:
        self._trial, self._url, self._shops = trial, url, {shop.name: shop for shop in shops}
        self._connection = psycopg.connect(url, autocommit=True)
        self._seen: dict[str, tuple[float | None, set[object]]] = {shop.name: (None, set()) for shop in shops}

    def close(self) -> None:
        self._connection.close()

    def reconnect(self) -> None:
        self.close()
        self._connection = psycopg.connect(self._url, autocommit=True)

    def look(self) -> None:
        """A load marks its flow as synced, so rows that change without that mark are half a load."""
        for name, fetched, verdict, live in self._query("SELECT * FROM seen"):
            rows: set[object] = set(map(tuple, live or ()))
            mark, before = self._seen[name]
            self._seen[name] = fetched, rows
            if fetched == mark:
                Invariant.WHOLE.require(rows == before, f"{name} changed within a load: {difference(rows, before)}")
                continue
            self._trial.landed[f"loads read, {verdict or 'verdict lost in a crash'}"] += 1
            if verdict == "complete":
                truths = [edition.rows for edition in self._shops[name].editions_between(fetched, time.time())]
                whole = rows in truths and len(rows) == len(live)
                Invariant.TRUTH.require(whole, f"{name} is complete, with {difference(rows, truths[-1])}")

    def stale(self, since: float) -> list[str]:
        """The flows that are not in step with their shops, by a fetch begun after `since`."""
        return [
            name
            for name, (fetched, rows) in self._seen.items()
            if (fetched or 0) < since or rows != self._shops[name].editions[-1].rows
        ]

    def loading(self) -> bool:
        return bool(self._query(_WRITING))

    def runs(self) -> tuple[int, int]:
        """How many have begun, and how many have ended."""
        [(begun, ended)] = self._query(_OPEN_RUNS)
        return begun, ended

    def audit(self) -> None:
        spans = self._query("SELECT min(at), max(at) FROM writes GROUP BY xid ORDER BY 1")
        for earlier, later in pairwise(spans):
            Invariant.ALONE.require(earlier[1] < later[0], f"one load wrote from {later[0]}, another to {earlier[1]}")
        for name, external_id, fetched, loaded in self._query(_ARCHIVED):
            gone = any(not one.has(external_id) for one in self._shops[name].editions_between(fetched, loaded))
            Invariant.ARCHIVE.require(gone, f"{name} archived {external_id}")
        older = self._query("SELECT flow FROM loads WHERE fetched < earlier")
        Invariant.KEPT.require(not older, f"an older snapshot was loaded over a newer one: {older}")

    def count(self) -> None:
        failures = self._query("SELECT message FROM catalog.data_flow_timeline WHERE step = 'flow'")
        self._trial.landed["flows that met a full disk"] += sum(tells_of_full_disk(text) for (text,) in failures)
        self._trial.landed["archivings checked"] += len(self._query(_ARCHIVED))

    def _query(self, sql: LiteralString) -> list[Any]:
        return self._connection.execute(sql).fetchall()
