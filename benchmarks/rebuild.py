"""Rebuilding 30 small days with one command, beside the whole command for one of them.

The generated maker has a dealer list, a search for each dealer and a second feed: eight assets a day.
"""

import json
import subprocess
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import polars as pl

import columnar_ingest as ci

DAYS, CARS, DEALERS = 30, 200, 4
FIRST = date(2025, 3, 1)
API = "https://cars.example"

locator = ci.Transform("locator", ci.Source("dealers", [ci.Request(f"{API}/dealers")]), {"dealer_id": "id"})
search = ci.Source(
    "search",
    lambda dealers: [ci.Request(f"{API}/search", params={"dealer": one}) for one in dealers["dealer_id"]],
    after=[locator],
    records="cars",
    total="total",
)
feed = ci.Source("feed", [ci.Request(f"{API}/search")], records="cars", total="total")
fields = {"vin": "vin", "dealer_id": "dealer", "price": "price"}
transforms = [ci.Transform(one.name, one, fields) for one in (search, feed)]
dealers = ci.Entity("dealers", {"dealer_id": pl.String}, "dealer_id", [locator])
inventory = ci.Entity(
    "inventory",
    {"vin": pl.String, "dealer_id": pl.String, "price": pl.Decimal(12, 2)},
    "vin",
    transforms,
    foreign_keys=[ci.ForeignKey(dealers, "dealer_id")],
    overlap=ci.Overlap(*transforms, at_least=0.9),
)
pipeline = ci.Pipeline("generated", "us", [dealers, inventory])


def fill(store: str) -> None:
    from chaos.daily.stages import run_day
    from columnar_ingest.testing import Origin

    def cars(request: Any) -> dict[str, Any]:
        listed = [{"vin": f"V{n}", "dealer": f"d{n % DEALERS}", "price": 100 + n} for n in range(number, number + CARS)]
        own = [car for car in listed if request.params.get("dealer", car["dealer"]) == car["dealer"]]
        return {"cars": own, "total": len(own)}

    with Origin({"/dealers": lambda _: [{"id": f"d{n}"} for n in range(DEALERS)], "/search": cars}) as origin:
        for number in range(DAYS):
            run_day(pipeline, store, FIRST + timedelta(number), origin=origin.url)


def main() -> None:
    from benchmarks.startup import medians

    last = FIRST + timedelta(DAYS - 1)
    with tempfile.TemporaryDirectory() as store:
        fill(store)
        program = str(Path(sys.executable).with_name("columnar-ingest"))
        run = [program, "--store", store, "run", __file__, "--from-raw", "--day"]
        commands = {"one": [*run, str(last)], "all": [*run, f"{FIRST}..{last}"]}
        days = json.loads(subprocess.run([*commands["all"], "--json"], check=True, capture_output=True).stdout)["days"]
        if [one["assets"]["generated/us/consolidated/inventory"]["rows"] for one in days] != [CARS] * DAYS:
            raise AssertionError(f"Not all {DAYS} days were rebuilt with {CARS} cars.")
        seconds = medians(commands | {"none": [*commands["all"], "--stale"]}, rounds=5)
    print(f"run --from-raw, one day of {CARS} cars: {seconds['one']:.2f} s")
    print(f"{DAYS} days: {seconds['all']:.2f} s, {seconds['all'] / seconds['one']:.2f}x (target: at most 5x)")
    print(f"{DAYS} days with --stale, none of which is: {seconds['none']:.2f} s")
