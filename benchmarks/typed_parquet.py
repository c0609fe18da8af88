"""Raw JSON to typed Parquet, beside dlt.

Every contender starts from the same stored responses and writes the same eight typed columns. dlt is given only
those columns, already flat, which is far quicker than letting it normalise the records. For Arrow, its resource
decodes with Polars' `json_decode`.
"""

import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import orjson
import polars as pl
import pyarrow.parquet as pq

from benchmarks.cars import DAY, graph, inventory, pipeline, write_raw
from benchmarks.measure import Measured, interleaved
from benchmarks.tracked import scaled
from columnar_ingest.pipeline.tiers import extract_records
from columnar_ingest.store import layout
from columnar_ingest.store.partitions import Partitions

RAW = pipeline.raw_key(graph.source)
_MONEY = {"data_type": "decimal", "precision": 12, "scale": 2}


def ours(store: Path) -> Callable[[], list[Path]]:
    def work() -> list[Path]:
        with Partitions(store).open(RAW, DAY) as raw:
            rows = extract_records(inventory.extractors[graph], raw).rows
        rows.select(*graph.fields).write_parquet(store / "ours.parquet", compression="snappy")
        return [store / "ours.parquet"]

    return work


def dlt_dicts(store: Path) -> Callable[[], list[Path]]:
    def flat(car: dict) -> dict:
        prices, model = {price["type"]: price["value"] for price in car["prices"]}, car["model"]
        values = (car["vin"], car["dealer"]["id"], model["name"], model["year"], model["trim"])
        return dict(
            zip(graph.fields, (*values, car["colors"]["exterior"], prices.get("list"), prices.get("sale")), strict=True)
        )

    def batches() -> Iterator[list[dict]]:
        for bodies in _bodies(store):
            yield [flat(car) for body in bodies for car in orjson.loads(body)["data"]["cars"]]

    return _dlt(
        store,
        batches,
        {"msrp": {**_MONEY}, "price": {**_MONEY}, "model_year": {"data_type": "bigint", "precision": 16}},
    )


def dlt_arrow(store: Path) -> Callable[[], list[Path]]:
    car = {
        "vin": pl.String,
        "dealer": pl.Struct({"id": pl.String}),
        "model": pl.Struct({"name": pl.String, "year": pl.Int16, "trim": pl.String}),
        "colors": pl.Struct({"exterior": pl.String}),
        "prices": pl.List(pl.Struct({"type": pl.String, "value": pl.Float64})),
    }
    document = pl.Struct({"data": pl.Struct({"cars": pl.List(pl.Struct(car))})})

    def price(kind: str) -> pl.Expr:
        chosen = pl.col("prices").list.filter(pl.element().struct["type"] == kind).list.first()
        return chosen.struct["value"].cast(inventory.columns["price"])

    def batches() -> Iterator[Any]:
        for bodies in _bodies(store):
            cars = bodies.cast(pl.String).str.json_decode(document).struct["data"].struct["cars"].explode()
            model = pl.col("model").struct
            yield (
                cars.struct.unnest()
                .select(
                    "vin",
                    dealer_id=pl.col("dealer").struct["id"],
                    model=model["name"],
                    model_year=model["year"],
                    trim=model["trim"],
                    exterior_color=pl.col("colors").struct["exterior"],
                    msrp=price("list"),
                    price=price("sale"),
                )
                .to_arrow()
            )

    return _dlt(store, batches, {})


def _bodies(store: Path) -> Iterator[pl.Series]:
    file = pq.ParquetFile(store / layout.data_path(RAW, DAY))
    return (pl.Series(file.read_row_group(number, ["body"])["body"]) for number in range(file.num_row_groups))


def _dlt(store: Path, batches: Callable[[], Iterator[Any]], columns: dict) -> Callable[[], list[Path]]:
    os.environ |= {"RUNTIME__DLTHUB_TELEMETRY": "false", "DATA_WRITER__BUFFER_MAX_ITEMS": "100000"}
    if columns:  # dicts are normalised in Python, so that is spread over the cores
        os.environ |= {"NORMALIZE__WORKERS": str(os.cpu_count()), "DATA_WRITER__FILE_MAX_ITEMS": "50000"}
    import dlt

    folder = Path(tempfile.mkdtemp(dir=store))
    loader = dlt.pipeline(
        "bench", str(folder / "work"), destination=dlt.destinations.filesystem(str(folder / "out")), dataset_name="cars"
    )

    def work() -> list[Path]:
        loader.run(dlt.resource(batches(), name="cars", columns=columns), loader_file_format="parquet")
        return list(folder.glob("out/cars/cars/*.parquet"))

    return work


def compare(records: int, rounds: int) -> dict[str, Measured]:
    with tempfile.TemporaryDirectory() as folder:
        write_raw(Path(folder), records)
        results = interleaved(rounds, Path(folder), ours=ours, **{"dlt, dicts": dlt_dicts, "dlt, Arrow": dlt_arrow})
        first, *others = (
            pl.read_parquet(one.result, columns=[*graph.fields]).sort(pl.all()) for one in results.values()
        )
        if first.height != records or not all(map(first.equals, others)):
            raise AssertionError("The outputs differ.")
    return results


def main() -> None:
    records = scaled(500_000)
    results = compare(records, 3)
    print(f"raw JSON to typed Parquet, {records:,} records")
    for name, measured in results.items():
        print(f"  {name}: {measured}, {measured.seconds / results['ours'].seconds:.1f}x our time")
