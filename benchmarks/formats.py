"""One generated catalogue in each format, mapped to batches. The target is twice the time of the Shopify CSV.

python -m benchmarks formats [--skus 100000] [--times 10] [--rounds 3] [FORMAT]...
"""

import argparse
import asyncio
import io
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.feeds import Product, catalogue
from benchmarks.measure import Measured, interleaved
from benchmarks.platforms import FORMATS

_BASE, _WORKBOOK = "shopify_csv", "workbook"


def products_with(skus: int) -> Iterator[Product]:
    """The first products of the generated catalogue that have that many SKUs, or up to two more."""
    for product in catalogue(skus, 0.0, 0):
        yield product
        if (skus := skus - len(product.variants)) <= 0:
            return


def expected(name: str, products: list[Product]) -> tuple[int, int, Decimal, int]:
    """Products, SKUs, the sum of prices, and images. PrestaShop's file makes each SKU a product."""
    prices = [Decimal(variant.price) for product in products for variant in product.variants]
    count = len(prices) if name == "prestashop_csv" else len(products)
    return count, len(prices), sum(prices, Decimal()), count


def _write(path: Path, name: str, products: list[Product]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        FORMATS[_BASE if name == _WORKBOOK else name](file, products)
    if name == _WORKBOOK:
        import csv

        import xlsxwriter  # type: ignore[import-untyped]

        options = {"constant_memory": True, "strings_to_numbers": True, "strings_to_urls": False}
        with path.open(encoding="utf-8", newline="") as file, xlsxwriter.Workbook(f"{path}.xlsx", options) as book:
            sheet = book.add_worksheet()
            for number, row in enumerate(csv.reader(file)):
                sheet.write_row(number, 0, row)
        Path(f"{path}.xlsx").replace(path)
    return path


def _mapping(path: Path, warm_up: Path) -> Callable[[], Any]:
    from columnar_ingest.catalog.registry import parse_config
    from columnar_ingest.catalog.transform import transform
    from columnar_ingest.http.models import Response
    from columnar_ingest.raw.snapshots import Fetched
    from columnar_ingest.verdict import Verdict

    config = parse_config({"client": "file", "url": str(path), "max_bytes": 2_000_000_000})

    def work(body: bytes) -> tuple[tuple[object, ...], float]:
        began, fetched = time.process_time(), Fetched(feeds=[Response(url="feed", body=body)], verdict=Verdict.COMPLETE)
        mapped = asyncio.run(transform(fetched, config, now=datetime.now(UTC), parallelism=os.cpu_count() or 1))
        assert mapped.verdict == Verdict.COMPLETE, mapped.reasons
        parts = [
            (b.products.height, b.skus.height, b.skus["price"].sum(), b.products["images"].list.len().sum())
            for b in mapped.batches
        ]
        return tuple(map(sum, zip(*parts, strict=True))), time.process_time() - began

    work(warm_up.read_bytes())
    body = path.read_bytes()
    return lambda: work(body)


def _reading(path: Path) -> Callable[[], Any]:
    from python_calamine import CalamineWorkbook

    body = path.read_bytes()

    def work() -> tuple[int, float]:
        began = time.process_time()
        rows = len(CalamineWorkbook.from_filelike(io.BytesIO(body)).get_sheet_by_index(0).to_python())
        return rows, time.process_time() - began

    return work


def _compare(names: list[str], skus: int, rounds: int, folder: Path) -> dict[str, Measured]:
    products, runs = list(products_with(skus)), {}
    print(
        f"\n{skus:,} SKUs\n{'format':18}{'file MB':>8}{'seconds':>9}{'CPU s':>7}{'peak MB':>9}{'ratio':>7}{'by CPU':>8}"
    )
    shopify = partial(_mapping, _write(folder / "base", _BASE, products), _write(folder / "few", _BASE, products[:50]))
    for name in names:
        path = _write(folder / "feed", name, products)
        ours = partial(_mapping, path, _write(folder / "small", name, products[:50]))
        found = interleaved(rounds, ours=ours, base=partial(_reading, path) if name == _WORKBOOK else shopify)
        runs[name], base = (run := found["ours"]), found["base"]
        figures, cpu = run.result
        assert figures == expected(name, products), (name, figures)
        print(
            f"{name:18}{path.stat().st_size / 1e6:8.0f}{run.seconds:9.2f}{cpu:7.2f}{run.peak_mb:9,.0f}"
            f"{run.seconds / base.seconds:7.2f}{cpu / base.result[1]:8.2f}"
            f"{' of its library alone' * (name == _WORKBOOK)}",
            flush=True,
        )
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", help=f"by default all: {', '.join([*FORMATS, _WORKBOOK])}")
    parser.add_argument("--skus", type=int, default=100_000)
    parser.add_argument("--times", type=int, help="also map that many times as much, once")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.formats) - {*FORMATS, _WORKBOOK}:
        parser.error(f"there is no format {min(unknown)}")
    names = list(dict.fromkeys([_BASE, *(arguments.formats or [*FORMATS, _WORKBOOK])]))
    with tempfile.TemporaryDirectory() as folder:
        small = _compare(names, arguments.skus, arguments.rounds, Path(folder))
        if arguments.times:
            large = _compare(names, arguments.skus * arguments.times, 1, Path(folder))
            print(f"\nGrowth at {arguments.times} times the SKUs")
            for name, run in large.items():
                seconds, memory = run.seconds / small[name].seconds, run.peak_mb / small[name].peak_mb
                print(f"{name:18} time {seconds:4.1f}, memory {memory:4.1f}")
