"""Raw to consolidated with every check on the later tiers, beside DuckDB. `python -m benchmarks.refine [RECORDS]`."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import polars as pl

from benchmarks.cars import DAY, dealers, inventory, pipeline, write_raw
from benchmarks.measure import Measured, interleaved
from benchmarks.refine_duckdb import by_hand
from columnar_ingest.pipeline.check import CheckResult, record_checks
from columnar_ingest.pipeline.checks import consolidated_checks, transformed_checks
from columnar_ingest.pipeline.compare import check_across, read_transforms
from columnar_ingest.pipeline.consolidate import consolidate
from columnar_ingest.pipeline.drift import baseline, drift_check
from columnar_ingest.pipeline.entity import Entity
from columnar_ingest.pipeline.refine import refine
from columnar_ingest.pipeline.tier import Tier
from columnar_ingest.pipeline.transform import Transform
from columnar_ingest.store import layout
from columnar_ingest.store.partitions import Partitions


def stages(store: Path) -> Callable[[], tuple]:
    """What the Dagster steps call, one after another, with each step reading its inputs from the store."""
    partitions, checks = Partitions(store), {}

    def keep(key: str, fingerprint: str, results: list[CheckResult]) -> None:
        record_checks(partitions, key, DAY, fingerprint, results)
        for result in results:
            checks[key.rpartition("/")[2], result.name] = result.metadata

    def transformed(entity: Entity, transform: Transform) -> None:
        key, tier = pipeline.transformed_key(entity, transform), refine(pipeline, entity, transform, partitions, DAY)
        tier.write(partitions, key, DAY)
        drift = drift_check(tier.footer, baseline(partitions, key, DAY), entity.max_drift)
        keep(key, tier.footer.fingerprint, [*transformed_checks(tier), drift])

    def consolidated(entity: Entity) -> None:
        targets = {
            one.entity: Tier.read(partitions, pipeline.consolidated_key(one.entity), DAY) for one in entity.foreign_keys
        }
        tier = consolidate(pipeline, entity, read_transforms(pipeline, entity, partitions, DAY), targets)
        tier.write(partitions, pipeline.consolidated_key(entity), DAY)
        keep(pipeline.consolidated_key(entity), tier.footer.fingerprint, consolidated_checks(tier))

    def work() -> tuple:
        for entity in pipeline.entities:
            for transform in entity.transforms:
                transformed(entity, transform)
        for key, fingerprint, result in check_across(pipeline, inventory, partitions, DAY):
            keep(key, fingerprint, [result])
        consolidated(dealers)
        consolidated(inventory)
        side = checks["graph_inventory", "cross_source_overlap"]["pairs"][0]["sides"][0]
        return (
            checks["graph_inventory", "discrepancies"]["entities"],
            checks["graph_inventory", "cross_source_discrepancies"]["entities"],
            side["entities"] - side["missing"],
            checks["inventory", "unresolved_refs"]["keys"]["dealers_ref"]["unresolved"],
        )

    return work


def compare(records: int = 500_000, rounds: int = 3) -> dict[str, Measured]:
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder)
        write_raw(store, records)
        results = interleaved(rounds, store, ours=stages, duckdb=by_hand)
        ours = pl.read_parquet(store / layout.data_path(pipeline.consolidated_key(inventory), DAY))
        if results["ours"].result != results["duckdb"].result or not ours.equals(
            pl.read_parquet(store / "inventory.parquet")
        ):
            raise AssertionError(f"The outputs differ: {results['ours'].result} and {results['duckdb'].result}")
    return results


def main(records: int = 500_000) -> None:
    results = compare(records)
    print(f"raw to consolidated, two feeds of {records:,} records")
    for name, measured in results.items():
        print(f"  {name}: {measured}")
    print(f"  ours takes {results['ours'].seconds / results['duckdb'].seconds:.2f}x DuckDB's time")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
