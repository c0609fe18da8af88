"""Some days of a maker that sells a few cars on each, and on some of them lies. Then `history` and `diff` are asked."""

from datetime import date, timedelta
from random import Random
from typing import Any

import polars as pl

import columnar_ingest as ci
from chaos.daily.stages import run_day
from chaos.lies.api import LIES, Api, Style
from chaos.trial import Invariant, Trial, difference
from columnar_ingest.testing import Origin

_KEY = "acme/us/consolidated/inventory"
_FIRST = date(2026, 3, 1)
_NO_IDS, _RENAMED, _LOSS = "ids that go missing", "a key that is renamed", "most of the stock lost"
_PAGING, _SKIPPED = "a list that ends early", "a day that was never stored"


def run_days(trial: Trial) -> None:
    random, store = trial.random("days"), trial.folder / "store"
    # No lie comes twice, since a level that lasts is believed in the end.
    lies = [None, *random.sample([_NO_IDS, _RENAMED, _LOSS, _PAGING, _SKIPPED, None], 3), None]
    placeholder = [{"vin": None, "name": "Your car here"}] if random.random() < 0.3 else []
    stock, seen = [f"V{number:03}" for number in range(random.randint(50, 70))], set[str]()
    with Origin() as origin:
        for number, lie in enumerate(lies):
            day = _FIRST + timedelta(number)
            stock = [*random.sample(stock, len(stock) - 3), *(f"N{number}{new}" for new in range(random.randint(1, 4)))]
            style = Style.draw(random, random.choice(LIES) if lie == _PAGING else None)
            trial.story.append(f"{day}: {lie or 'honest'}, {len(stock)} cars and {placeholder}, {style}")
            trial.landed[f"lies in a day: {lie}" if lie else "honest days"] += 1
            if lie == _SKIPPED:
                continue
            origin.add("/cars", Api(style, [*placeholder, *_told(stock, lie, random)]))
            run_day(_declare(style), store, day, origin=origin.url)
            seen |= _judged(ci.Store(store), day, set(stock), lie)
            if number and (lie or day == _FIRST + timedelta(len(lies) - 1)):
                gone = _gone(ci.Store(store), set(stock))
    sold: set[object] = {*seen - set(stock)}
    Invariant.TRUSTED.require(gone == sold, f"after an honest day, what is gone has {difference(gone, sold)}")


def _declare(style: Style) -> ci.Pipeline:
    source = ci.Source("site", [style.request("https://cars.example/cars")], **style.options())
    transform = ci.Transform("site", source, fields={"vin": "vin", "name": "name"})
    inventory = ci.Entity("inventory", {"vin": pl.String, "name": pl.String}, key="vin", transforms=[transform])
    return ci.Pipeline("acme", "us", [inventory])


def _told(stock: list[str], lie: str | None, random: Random) -> list[dict[str, Any]]:
    cars = [{"vin": vin, "name": f"Car {vin}"} for vin in stock]
    some = random.choice([1, 5, len(cars)])
    if lie == _NO_IDS:
        return [*({**car, "vin": random.choice([None, ""])} for car in cars[:some]), *cars[some:]]
    if lie == _RENAMED:
        return [*({"VIN": car["vin"], "name": car["name"]} for car in cars[:some]), *cars[some:]]
    return cars[: int(len(cars) * random.uniform(0.05, 0.45))] if lie == _LOSS else cars


def _judged(store: ci.Store, day: date, stock: set[str], lie: str | None) -> set[str]:
    """The cars of the day, once its verdict is found fair."""
    verdict = store.partitions(_KEY, day).collect()["verdict"].item()
    reasons = store.partitions(day=day).collect()["reasons"].to_list()
    cars = set(store.scan(_KEY, day).collect()["vin"].drop_nulls())
    Invariant.TRUSTED.require(lie or verdict == "complete", f"{day} is {verdict}: {reasons}")
    if verdict == "complete" and lie in (None, _PAGING):
        Invariant.TRUTH.require(cars == stock, f"{day} is complete, with {difference({*cars}, {*stock})}")
    return cars


def _gone(store: ci.Store, stock: set[str]) -> set[object]:
    """What `history` calls gone, once neither it nor `diff` says so of a car in stock."""
    for name, rows in {"diff": store.diff(_KEY).removed, "history": store.history(_KEY)}.items():
        gone = set(rows.collect().filter("gone")["vin"])
        Invariant.GONE.require(not gone & stock, f"{name} calls {len(gone & stock)} cars gone that are in stock")
    return gone
