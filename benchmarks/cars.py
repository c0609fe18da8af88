"""Two generated inventory feeds and their dealers, as a pipeline and as raw in a store.

Records are about 1 KB and nested like makers' own. Each feed lacks 3% of the cars and repeats 2%; 5% of prices
differ between the feeds, 1% of dealers are unknown, and some values are missing.
"""

import random
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime
from itertools import islice
from pathlib import Path

import orjson
import polars as pl

import columnar_ingest as ci
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.store.schemas import QUERIES, RAW

DAY = date(2026, 1, 1)
DEALERS = 1200
MONEY = pl.Decimal(12, 2)

_MODELS = ["Arden", "Brisa", "Corvo", "Dunlin", "Eider", "Fulmar", "Gannet", "Heron"]
_COLORS = ["Glacier White", "Basalt Grey", "Harbour Blue", "Ember Red", "Forest Green", None]
_OPTIONS = ["Heated steering wheel", "Roof rails and cross bars", "All-weather floor liners", "Towing package"]


def _source(name: str, records: str) -> ci.Source:
    return ci.Source(name, [ci.Request(f"https://cars.example/{name}")], records=records)


dealers = ci.Entity(
    "dealers",
    {"dealer_id": pl.String, "city": pl.String},
    key="dealer_id",
    transforms=[ci.Transform("locator", _source("locator_dealers", "dealers"), {"dealer_id": "id", "city": "city"})],
)
graph = ci.Transform(
    "graph",
    _source("graph_stock", "data.cars"),
    {
        "vin": "vin",
        "dealer_id": "dealer.id",
        "model": "model.name",
        "model_year": "model.year",
        "trim": "model.trim",
        "exterior_color": "colors.exterior",
        "msrp": "prices[type=list].value",
        "price": "prices[type=sale].value",
    },
)
scs = ci.Transform(
    "scs",
    _source("scs_search", "result.vehicles"),
    {
        "vin": "vin",
        "dealer_id": "seller.code",
        "model": "carline.description",
        "model_year": "modelYear",
        "trim": "trimline.description",
        "exterior_color": "paint.description",
        "msrp": "pricing.msrp",
        "price": "pricing.asking",
    },
)
inventory = ci.Entity(
    "inventory",
    dict.fromkeys(graph.fields, pl.String) | {"model_year": pl.Int16, "msrp": MONEY, "price": MONEY},
    key="vin",
    transforms=[graph, scs],
    foreign_keys=[ci.ForeignKey(dealers, on="dealer_id")],
    overlap=ci.Overlap(graph, scs, at_least=0.9, by="dealer_id"),
)
pipeline = ci.Pipeline("bench", "us", [dealers, inventory])


def write_raw(store: Path, records: int, *, page: int = 100, bad_pages: float = 0.0, padding: int = 0) -> None:
    """Both feeds, of `records` each, with `padding` more bytes that nobody reads.

    `bad_pages` is the share of responses with one value of the wrong shape.
    """
    listed = [{"id": f"D{n:04}", "city": f"Town {n}"} for n in range(DEALERS)]
    _write(store, dealers.transforms[0], iter([{"dealers": listed}]))
    for transform, shape, wrap in (
        (graph, _graph_car, lambda cars: {"data": {"total": records, "cars": cars}}),
        (scs, _scs_car, lambda cars: {"result": {"total": records, "vehicles": cars}}),
    ):
        pages = _pages(transform.name, shape, records, page, bad_pages)
        if padding:
            pages = ([car | {"small_print": "x" * padding} for car in cars] for cars in pages)
        _write(store, transform, map(wrap, pages))


def _pages(seed: str, shape: Callable[..., dict], records: int, size: int, bad: float) -> Iterator[list[dict]]:
    chance = random.Random(seed)
    cars = (shape(_car(number, chance), chance) for number in _numbers(records, chance))
    while page := list(islice(cars, size)):
        if chance.random() < bad:
            page[0] |= {"dealer": "closed", "seller": "closed"}
        yield page


def _numbers(records: int, chance: random.Random) -> Iterator[int]:
    number = 0
    for _ in range(records):
        roll = chance.random()
        number += 0 if roll < 0.02 else 2 if roll < 0.05 else 1
        yield chance.randrange(number + 1) if roll < 0.02 else number


def _car(number: int, chance: random.Random) -> dict:
    mixed = number * 0x9E3779B97F4A7C15 % 2**60
    msrp = 24_000 + mixed % 60_000
    return {
        "vin": f"WA{mixed:015X}",
        "dealer": f"D{mixed % 99_991 % (DEALERS + DEALERS // 100):04}",
        "model": _MODELS[mixed % 997 % len(_MODELS)],
        "year": 2024 + mixed % 3,
        "trim": f"Series {mixed % 7}",
        "color": _COLORS[mixed % 101 % len(_COLORS)],
        "msrp": msrp,
        "price": None if chance.random() < 0.1 else msrp - (250.5 if chance.random() < 0.03 else 0),
    }


def _unread(chance: random.Random) -> dict:
    """The two thirds of a record that the pipeline does not declare."""
    return {
        "options": [{"code": f"{chance.getrandbits(12):03X}", "name": name, "price": 450} for name in _OPTIONS],
        "images": [{"href": f"https://img.cars.example/{chance.getrandbits(96):024x}.png", "kind": "exterior"}] * 2,
        "engine": {"name": "2.0-litre turbocharged four", "fuel": "petrol", "kw": 150, "drive": "all-wheel"},
        "eta": {"from": "2026-01-05T00:00:00Z", "to": "2026-01-19T00:00:00Z"},
        "mpg": {"city": 24, "highway": 31, "combined": 27},
        "distance": chance.randrange(3000),
    }


def _graph_car(car: dict, chance: random.Random) -> dict:
    prices = [("list", car["msrp"]), ("fees", 995), ("sale", car["price"])]
    return {
        "vin": car["vin"],
        "dealer": {"id": car["dealer"], "name": f"Motors {car['dealer']}", "region": "west"},
        "model": {"name": car["model"], "year": car["year"], "trim": car["trim"]},
        "colors": {"exterior": car["color"], "interior": "Black"},
        "prices": [{"type": kind, "value": value} for kind, value in prices if value],
        **_unread(chance),
    }


def _scs_car(car: dict, chance: random.Random) -> dict:
    return {
        "vin": car["vin"],
        "seller": {"code": car["dealer"], "street": "1 Harbour Road"},
        "carline": {"code": car["model"].lower(), "description": car["model"]},
        "modelYear": str(car["year"]),
        "trimline": {"code": "t", "description": car["trim"]},
        "paint": car["color"] and {"code": "p", "description": car["color"]},
        "pricing": {"msrp": f"{car['msrp']}.00", "asking": car["price"] and str(car["price"])},
        **_unread(chance),
    }


def _write(store: Path, transform: ci.Transform, documents: Iterator[dict]) -> None:
    partitions, key = Partitions(store), pipeline.raw_key(transform.source)
    request = {"url": f"https://cars.example/{transform.source.name}", "method": "GET", "status": 200, "query": "all"}
    with partitions.draft(key, DAY) as draft:
        rows = draft.rows(RAW)
        for document in documents:
            rows.append({**request, "fetched_at": datetime.now(UTC), "body": orjson.dumps(document)})
        draft.rows(QUERIES, "queries").append({"query": "all", "verdict": "complete", "planned": True})
        draft.commit(Footer(ci.Verdict.COMPLETE), replacing=partitions.footer(key, DAY))
