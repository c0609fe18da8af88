"""The daily pipeline at ten times the size and in awkward shapes, each beside DuckDB on the same input."""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import polars as pl

import columnar_ingest as ci
from benchmarks import refine
from benchmarks.cars import DAY, graph, inventory, pipeline, write_raw
from benchmarks.measure import Measured, interleaved, measure
from benchmarks.refine_duckdb import find_vin
from benchmarks.tracked import scaled
from columnar_ingest.pipeline.tiers import extract_records
from columnar_ingest.store import layout
from columnar_ingest.store.partitions import Partitions

INVENTORY = pipeline.consolidated_key(inventory)


def extraction(store: Path) -> Callable[[], int]:
    def work() -> int:
        with Partitions(store).open(pipeline.raw_key(graph.source), DAY) as raw:
            return extract_records(inventory.extractors[graph], raw).rows.height

    return work


def scan(store: Path, vin: str) -> Callable[[], list[tuple]]:
    opened = ci.Store(store)
    return lambda: opened.scan(INVENTORY).filter(vin=vin).select("day", "price").sort("day").collect().rows()


def padded() -> dict[str, Measured]:
    """The same records in five times the raw bytes, which should not change the memory."""
    results = {}
    for padding in (0, 4000):
        with tempfile.TemporaryDirectory() as folder:
            write_raw(Path(folder), scaled(500_000), padding=padding)
            results[f"extraction, {1 + padding // 1000} KB a record"] = measure(extraction, Path(folder))
    return results


def year() -> dict[str, Measured]:
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder)
        write_raw(store, scaled(50_000))
        refine.stages(store)()
        first = store / layout.data_path(INVENTORY, DAY)
        for later in range(1, 365):
            shutil.copytree(first.parent, (store / layout.data_path(INVENTORY, DAY + timedelta(later))).parent)
        vins = pl.read_parquet(first)["vin"]
        results = interleaved(3, store, vins[len(vins) // 2], ours=scan, duckdb=find_vin)
    if len(results["ours"].result) != 365 or results["ours"].result != results["duckdb"].result:
        raise AssertionError("The outputs differ.")
    return results


CASES: dict[str, Callable[[], dict[str, Measured]]] = {
    "plain": lambda: refine.compare(scaled(500_000), 1),
    "tenfold": lambda: refine.compare(scaled(5_000_000), 1),
    "padded": padded,
    "huge": lambda: refine.compare(scaled(210_000), 1, page=scaled(210_000)),
    "tiny": lambda: refine.compare(scaled(50_000), 3, page=1),
    "bad": lambda: refine.compare(scaled(500_000), 3, bad_pages=0.1),
    "year": year,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="|".join(CASES))
    for case in parser.parse_args().cases:
        for name, measured in CASES[case]().items():
            print(f"{case}, {name}: {measured}", flush=True)
