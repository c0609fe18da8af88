"""The daily pipeline at ten times the size and in awkward shapes, each beside DuckDB on the same input."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks import refine
from benchmarks.cars import DAY, graph, inventory, pipeline, write_raw
from benchmarks.measure import Measured, measure
from benchmarks.tracked import scaled
from columnar_ingest.pipeline.tiers import extract_records
from columnar_ingest.store.partitions import Partitions


def extraction(store: Path) -> Callable[[], int]:
    def work() -> int:
        with Partitions(store).open(pipeline.raw_key(graph.source), DAY) as raw:
            return extract_records(inventory.extractors[graph], raw).rows.height

    return work


def padded() -> dict[str, Measured]:
    """The same records in five times the raw bytes, which should not change the memory."""
    results = {}
    for padding in (0, 4000):
        with tempfile.TemporaryDirectory() as folder:
            write_raw(Path(folder), scaled(500_000), padding=padding)
            results[f"extraction, {1 + padding // 1000} KB a record"] = measure(extraction, Path(folder))
    return results


CASES: dict[str, Callable[[], dict[str, Measured]]] = {
    "plain": lambda: refine.compare(scaled(500_000), 1),
    "tenfold": lambda: refine.compare(scaled(5_000_000), 1),
    "padded": padded,
    "huge": lambda: refine.compare(scaled(210_000), 1, page=scaled(210_000)),
    "tiny": lambda: refine.compare(scaled(50_000), 3, page=1),
    "bad": lambda: refine.compare(scaled(500_000), 3, bad_pages=0.1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="|".join(CASES))
    for case in parser.parse_args().cases:
        for name, measured in CASES[case]().items():
            print(f"{case}, {name}: {measured}", flush=True)
