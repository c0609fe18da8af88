"""What all the Dagster definitions of one pipeline share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

import dagster as dg

from columnar_ingest.errors import IngestError
from columnar_ingest.pipeline.check import CheckResult, record_checks
from columnar_ingest.pipeline.pipeline import Pipeline
from columnar_ingest.store.layout import as_day
from columnar_ingest.store.partitions import Partitions

Context = dg.AssetExecutionContext | dg.AssetCheckExecutionContext

_PASSES_WHEN = {
    "fetch_attempts": "every request ended in a whole 2xx, or in the source's declared empty answer.",
    "completeness": "nothing is known to be missing.",
    "discrepancies": "no rows of one entity conflict.",
    "rejects": "no value, rule or document was rejected.",
    "drift": "the row count and each column's fill rate are in line with recent complete days.",
    "cross_source_discrepancies": "the sources agree on every shared field.",
    "cross_source_overlap": "each side's coverage by the other is within the declared range.",
    "integrity": "no entity_id is null.",
    "unresolved_refs": "every non-null reference resolved.",
}


def asset_key(key: str) -> dg.AssetKey:
    return dg.AssetKey(key.split("/"))


@dataclass(frozen=True)
class Scope:
    pipeline: Pipeline

    @property
    def name(self) -> str:
        """The job's name, and the start of the other names."""
        return f"{self.pipeline.oem}_{self.pipeline.market}"

    @property
    def store_key(self) -> str:
        return f"{self.name}_store"

    @cached_property
    def days(self) -> dg.DailyPartitionsDefinition:
        start = as_day(self.pipeline.start).isoformat()
        return dg.DailyPartitionsDefinition(start_date=start, timezone=self.pipeline.timezone, end_offset=1)

    def spec(self, key: str) -> dict[str, Any]:
        """The arguments that every asset has."""
        return {
            "key": asset_key(key),
            "group_name": key.split("/")[2],
            "tags": {"oem": self.pipeline.oem, "market": self.pipeline.market},
            "partitions_def": self.days,
        }

    def stored(self, key: str, checks: Iterable[str], **options: Any) -> Callable[[Any], dg.AssetsDefinition]:
        """The decorator of an asset that is kept in the store."""
        decorator: Callable[[Any], dg.AssetsDefinition] = dg.asset(
            **self.spec(key),
            kinds={"polars", "parquet"},
            io_manager_key=self.store_key,
            required_resource_keys={self.store_key},
            check_specs=[self.check(key, name) for name in checks],
            **options,
        )
        return decorator

    def check(self, key: str, name: str, **options: Any) -> dg.AssetCheckSpec:
        return dg.AssetCheckSpec(
            name,
            asset=asset_key(key),
            description=f"Passes when {_PASSES_WHEN[name]}",
            partitions_def=self.days,
            **options,
        )

    @contextmanager
    def step(self, context: Context) -> Iterator["Step"]:
        """An error that we raised on purpose fails the step with its message and no traceback."""
        try:
            yield Step(getattr(context.resources, self.store_key).partitions, as_day(context.partition_key))
        except IngestError as error:
            raise dg.Failure(str(error)) from None


@dataclass(frozen=True)
class Step:
    partitions: Partitions
    day: date

    def report(self, key: str, fingerprint: str | None, results: list[CheckResult]) -> Iterator[dg.AssetCheckResult]:
        """Keep the results in the store, and give them to Dagster."""
        if fingerprint:
            record_checks(self.partitions, key, self.day, fingerprint, results)
        for result in results:
            yield dg.AssetCheckResult(
                asset_key=asset_key(key),
                check_name=result.name,
                passed=result.passed,
                severity=dg.AssetCheckSeverity[result.severity],
                description=result.summary,
                metadata=result.metadata,
            )
