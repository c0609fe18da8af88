"""Raw to consolidated with every check on the later tiers, beside DuckDB."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.cars import DAY, inventory, pipeline, write_raw
from benchmarks.measure import Measured, interleaved
from benchmarks.refine_duckdb import by_hand
from benchmarks.tracked import scaled
from columnar_ingest.pipeline.checks import run_checks
from columnar_ingest.pipeline.stages import Stages
from columnar_ingest.store import layout
from columnar_ingest.store.partitions import Partitions


def stages(store: Path) -> Callable[[], tuple]:
    def work() -> tuple:
        run, results = Stages(pipeline, Partitions(store), DAY), []
        for entity in pipeline.entities:
            for transform in entity.transforms:
                results += run_checks(run.transformed(entity, transform))
            results += run.compare(entity)
            results += run_checks(run.consolidated(entity))
        checks = {(result.asset.rpartition("/")[2], result.name): result.metadata for result in results}
        side = checks["graph_inventory", "cross_source_overlap"]["pairs"][0]["sides"][0]
        return (
            checks["graph_inventory", "discrepancies"]["entities"],
            checks["graph_inventory", "cross_source_discrepancies"]["entities"],
            side["entities"] - side["missing"],
            checks["inventory", "unresolved_refs"]["keys"]["dealers_ref"]["unresolved"],
        )

    return work


def compare(records: int, rounds: int, **shape: Any) -> dict[str, Measured]:
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder)
        write_raw(store, records, **shape)
        results = interleaved(rounds, store, ours=stages, duckdb=by_hand)
        ours = pl.read_parquet(store / layout.data_path(pipeline.consolidated_key(inventory), DAY))
        if results["ours"].result != results["duckdb"].result or not ours.equals(
            pl.read_parquet(store / "inventory.parquet")
        ):
            raise AssertionError(f"The outputs differ: {results['ours'].result} and {results['duckdb'].result}")
    return results


def main() -> None:
    records = scaled(500_000)
    results = compare(records, 5)
    print(f"raw to consolidated, two feeds of {records:,} records")
    for name, measured in results.items():
        print(f"  {name}: {measured}")
    print(f"  ours takes {results['ours'].seconds / results['duckdb'].seconds:.2f}x DuckDB's time")
