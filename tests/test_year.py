"""A generated maker through a year of changes, against what the generator knows to have happened."""

import json
import random
from dataclasses import dataclass, field
from itertools import pairwise

import polars as pl
import pytest

from columnar_ingest.cli import main
from columnar_ingest.pipeline.pipeline import load_pipelines
from tests import lot as stand_in
from tests.lot import STOCK, Lot

YEAR = range(1, 366)
IMPORTED, NEW_COLUMN, BAD, MISSED, IMPORT, PARTNER_STARTS, SITE_ENDS, CLEARANCE = (
    range(1, 8),
    45,
    100,
    150,
    200,
    240,
    270,
    320,
)


def day(number):
    return stand_in.day(number - len(YEAR))


def in_use(number):
    return {name for name, used in (("site", number <= SITE_ENDS), ("partner", number >= PARTNER_STARTS)) if used}


@dataclass
class Car:
    vin: str
    color: str
    listed_by: set[str]
    prices: dict[int, int] = field(default_factory=dict)

    def record(self, number):
        return {"vin": self.vin, "paint": {"name": self.color}, "price": self.prices[number]}


def generated_cars():
    """Three arrive each day and stay for weeks, and on the day of the clearance most are sold."""
    chance, cars = random.Random(1), []
    for arrives in [number for number in range(-60, YEAR.stop) for _ in range(3)]:
        sources = chance.choice([{"site"}, {"partner"}, {"site", "partner"}])
        car = Car(f"V{len(cars):04}", chance.choice(["red", "blue"]), sources)
        price, leaves = chance.randrange(20_000, 50_000), arrives + chance.randrange(20, 60)
        if arrives < CLEARANCE < leaves and chance.random() < 0.6:
            leaves = CLEARANCE
        for number in range(arrives, leaves):
            price += chance.choice([-500, 500]) if chance.random() < 0.05 else 0
            car.prices[number] = price
        cars.append(car)
    return cars


def truth(cars):
    believed = [number for number in YEAR if number not in (BAD, MISSED)]
    for car in cars:
        if not (seen := [number for number in believed if number in car.prices and car.listed_by & in_use(number)]):
            continue
        after = next((number for number in believed if number > seen[-1]), None)
        gone = after is not None and bool(car.listed_by & in_use(seen[-1]) & in_use(after))
        changes = [(day(b), car.prices[a], car.prices[b]) for a, b in pairwise(seen) if car.prices[a] != car.prices[b]]
        yield {
            "vin": car.vin,
            "color": car.color,
            "price": car.prices[seen[-1]],
            "first_seen": day(seen[0]),
            "last_seen": day(seen[-1]),
            "days_seen": len(seen),
            "gone": gone,
            "gone_on": day(after) if gone else None,
            "gone_on_uncertain": gone and after > seen[-1] + 1,
            "price_changes": [dict(zip(("day", "before", "after"), one, strict=True)) for one in changes],
        }


def declaration(number):
    """The pipeline's file as it stands on a day. A source's period is declared a week ahead."""
    fields = {"price": "price"} | ({"color": "paint.name"} if number >= NEW_COLUMN else {})
    sources = [f"source(end='{day(SITE_ENDS)}')" if number >= SITE_ENDS - 7 else "source()"]
    sources += [f"source('partner', start='{day(PARTNER_STARTS)}')"] if number >= PARTNER_STARTS - 7 else []
    return (
        "import polars as pl\nfrom tests.lot import declared, source\n"
        f"pipeline = declared({fields}, {{'price': pl.Int64}}, sources=[{', '.join(sources)}])\n"
    )


@pytest.mark.timeout(600)
def test_the_history_of_a_year_of_changes_is_what_happened(tmp_path, capfd):
    cars, file, tables = generated_cars(), tmp_path / "maker.py", tmp_path / "tables"

    def listed(name, number):
        return [car.record(number) for car in cars if name in car.listed_by and number in car.prices]

    def command(name, *arguments):
        code = main([name, str(file), *map(str, arguments), "--store", str(tmp_path / "store"), "--json"])
        document = json.loads(capfd.readouterr().out)
        assert code == 0, document
        return document

    tables.mkdir()
    for number in IMPORTED:
        rows = pl.json_normalize(listed("site", number))
        rows.write_csv(tables / f"{day(number)}.csv") if number % 2 else rows.write_parquet(
            tables / f"{day(number)}.parquet"
        )

    rebuilt, failed = {}, {}
    with Lot(tmp_path / "store") as lot:
        for number in YEAR[len(IMPORTED) :]:
            if not file.exists() or file.read_text() != declaration(number):
                is_change = file.exists()
                file.write_text(declaration(number))
                [pipeline] = load_pipelines(str(file))
                if is_change:
                    rebuilt[number] = len(command("run", "--from-raw", "--stale")["days"])
            feeds = {name: listed(name, number) if name in in_use(number) else None for name in ("site", "partner")}
            if number == BAD:  # too few are missing for any check to notice
                feeds["site"] = [*(car | {"price": 1} for car in feeds["site"][5:]), {"vin": "TEST"}]
            if number != MISSED and (checks := lot.run(number - len(YEAR), pipeline, **feeds)):
                failed[number] = list(checks)
            if number == BAD + 3:
                command("mark", "--day", day(BAD), "--bad", "--reason", "the site showed test prices")
            if number == IMPORT:
                command("import", tables, "--source", "site", "--complete")
            if number == CLEARANCE:
                command("mark", "--day", day(CLEARANCE), "--good")

    assert rebuilt == {NEW_COLUMN: NEW_COLUMN - 1 - len(IMPORTED), PARTNER_STARTS - 7: 0, SITE_ENDS - 7: 0}
    assert failed == {CLEARANCE: ["drift"]}
    assert set(lot.store.partitions(STOCK).collect()["verdict"]) == {"complete"}
    expected = list(truth(cars))
    changes = pl.col("price_changes").list.eval(pl.element().struct.drop(["source"]))
    assert lot.store.history(STOCK).with_columns(changes).select(*expected[0]).collect().to_dicts() == expected
    assert sum(not one["gone"] and one["last_seen"] == day(SITE_ENDS) for one in expected) > 20
    assert sum(one["gone_on_uncertain"] for one in expected) > 1
