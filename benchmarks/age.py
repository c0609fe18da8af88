"""The daily commands at 1,000 days beside 30, one VIN through a year beside DuckDB, and `fields` on a large day."""

import argparse
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from statistics import median

import orjson
import polars as pl

import columnar_ingest as ci
from benchmarks import refine
from benchmarks.cars import DAY, graph, inventory, pipeline, write_raw
from benchmarks.measure import interleaved
from benchmarks.refine_duckdb import find_vin
from benchmarks.tracked import scaled
from chaos.daily.stages import run_day
from columnar_ingest.demo import audi
from columnar_ingest.demo.days import live_pipeline
from columnar_ingest.store import layout
from columnar_ingest.store.footer import Footer, RawDetails
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.store.schemas import RAW

YOUNG, OLD = 30, 1000
INVENTORY = pipeline.consolidated_key(inventory)
# The days that `status` shows are really run. Those before them are links to the files of the first.
_RUN_DAYS = 8
_DECLARATION = "from columnar_ingest.demo.days import live_pipeline\n\npipeline = live_pipeline()\n"


def _folders(store: Path, day: date) -> list[Path]:
    return [*store.glob(f"*/*/*/*/day={day}"), *store.glob(f"_*/*/*/*/*/day={day}")]


def _link_day(store: Path, day: date, others: list[date]) -> None:
    """Give the `others` all that the store has for `day`."""
    for folder in _folders(store, day):
        for other in others:
            shutil.copytree(folder, folder.with_name(f"day={other}"), copy_function=os.link)


def _repeat_runs(store: Path, times: int) -> None:
    """Give Dagster's records that many more runs like the one that they have."""
    for file in ("runs.db", "runs/index.db"):
        with closing(sqlite3.connect(store / "_dagster/history" / file)) as database, database:
            for (table,) in database.execute("select name from sqlite_master where type = 'table'").fetchall():
                columns = [
                    f'"{name}"' for _, name, *_ in database.execute(f"pragma table_info({table})") if name != "id"
                ]
                if '"run_id"' in columns:
                    values = ", ".join(columns).replace('"run_id"', "run_id || '-' || again.value")
                    copies = f"select {values} from json_each(?) as again cross join (select * from {table}) as run"
                    copies = copies.replace('"key"', "run.key").replace('"value"', "run.value")
                    database.execute(f"insert into {table} ({', '.join(columns)}) {copies}", [str([*range(times)])])


def _stores(folder: Path, today: date) -> dict[int, Path]:
    """Of the demo's generated cars, each with that many days before today."""
    recent, first = folder / "recent", today - timedelta(_RUN_DAYS)
    for day in (first + timedelta(later) for later in range(_RUN_DAYS)):
        with audi.serve(day) as origin:
            run_day(live_pipeline(), recent, day, origin=origin.url)
    stores = {days: shutil.copytree(recent, folder / str(days)) for days in (YOUNG, OLD)}
    for days, store in stores.items():
        _link_day(store, first, [today - timedelta(ago) for ago in range(_RUN_DAYS + 1, days + 1)])
    return stores


def _command(store: Path, *arguments: str) -> None:
    program = Path(sys.executable).with_name("columnar-ingest")
    subprocess.run([program, "--store", store, *arguments], check=True, capture_output=True)


def _forget(store: Path, day: date) -> None:
    for folder in _folders(store, day):
        shutil.rmtree(folder)


def _compare(
    name: str, work: Callable[[Path], object], stores: dict[int, Path], rounds: int, before: Callable = lambda _: None
) -> None:
    taken: dict[int, list[float]] = {days: [] for days in stores}
    for _ in range(rounds):
        for days, store in stores.items():
            before(store)
            began = time.perf_counter()
            work(store)
            taken[days].append(time.perf_counter() - began)
    young, old = median(taken[YOUNG]), median(taken[OLD])
    print(f"{name}: {young:.3f} s at {YOUNG} days, {old:.3f} s at {OLD:,}, {old / young:.2f}x", flush=True)


def commands(rounds: int) -> None:
    os.environ.update(audi.SETTINGS)
    name, today = live_pipeline().name, live_pipeline().today()
    with tempfile.TemporaryDirectory() as folder, audi.serve(today) as origin:
        stores, file = _stores(Path(folder), today), Path(folder, "declared.py")
        file.write_text(_DECLARATION)
        run = ["run", str(file), "--origin", origin.url]
        for days, store in stores.items():
            _command(store, *run)
            _repeat_runs(store, days)
        _compare("run", lambda store: _command(store, *run), stores, rounds, partial(_forget, day=today))
        vin = ci.Store(stores[OLD]).scan(name, "latest").collect()["vin"][0]
        answers = [
            (
                one.status().summary()["pipelines"],
                one.diff(name).summary(),
                one.explain(name, vin).fields["price"].value,
            )
            for one in map(ci.Store, stores.values())
        ]
        if answers[0] != answers[1]:
            raise AssertionError("The two stores give different answers.")
        for label, arguments in {
            "status": ["status"],
            "status with the declaration": ["status", str(file)],
            "diff": ["diff", name],
            "explain": ["explain", name, vin],
        }.items():
            _compare(label, lambda store, arguments=arguments: _command(store, *arguments), stores, rounds)
        _compare("Store.status", lambda store: ci.Store(store).status(), stores, rounds)
        _compare("Store.diff", lambda store: ci.Store(store).diff(name).summary(), stores, rounds)
        _compare("Store.explain", lambda store: ci.Store(store).explain(name, vin), stores, rounds)


def follow_vin(store: Path, vin: str) -> Callable[[], list[tuple]]:
    opened = ci.Store(store)
    return lambda: opened.scan(INVENTORY).filter(vin=vin).select("day", "price").sort("day").collect().rows()


def year(rounds: int) -> None:
    for cars in (scaled(2_000), scaled(50_000)):
        with tempfile.TemporaryDirectory() as folder:
            store = Path(folder)
            write_raw(store, cars)
            refine.stages(store)()
            first = store / layout.data_path(INVENTORY, DAY)
            for later in range(1, 365):
                shutil.copytree(first.parent, (store / layout.data_path(INVENTORY, DAY + timedelta(later))).parent)
            vins = pl.read_parquet(first)["vin"]
            ours, duckdb = interleaved(rounds, store, vins[len(vins) // 2], ours=follow_vin, duckdb=find_vin).values()
        if len(ours.result) != 365 or ours.result != duckdb.result:
            raise AssertionError("The outputs differ.")
        ratio = ours.seconds / duckdb.seconds
        print(f"one VIN in a year of {cars:,} cars a day: {ours}; DuckDB {duckdb}; {ratio:.2f}x", flush=True)


def list_fields(store: Path) -> Callable[[], int]:
    return lambda: ci.Store(store).fields(pipeline, graph.source).collect().height


def decode_bodies(store: Path) -> Callable[[], int]:
    files = str(store / pipeline.raw_key(graph.source) / "*/data.parquet")
    return lambda: sum(len(orjson.loads(body)) for body in pl.read_parquet(files)["body"])


def fields(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_raw(store := Path(folder), scaled(100_000))
        with (partitions := Partitions(store)).open(key := pipeline.raw_key(graph.source), DAY) as raw:
            footer = Footer(raw.footer.verdict, details=RawDetails(received=scaled(100_000)))
            for day in (DAY, DAY + timedelta(1)):
                with partitions.draft(key, day) as draft:
                    rows = draft.rows(RAW)
                    for row in raw.rows():
                        rows.append(row)
                    draft.overwrite(footer)
        ours, decoding = interleaved(rounds, store, ours=list_fields, decoding=decode_bodies).values()
    ratio = ours.seconds / decoding.seconds
    print(f"fields of {scaled(100_000):,} records and the day before: {ours}; orjson alone {decoding}; {ratio:.2f}x")


CASES = {"commands": commands, "year": year, "fields": fields}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="|".join(CASES))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    for case in arguments.cases:
        CASES[case](arguments.rounds)
