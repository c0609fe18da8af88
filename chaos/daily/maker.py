"""A generated maker: its pipeline, its API, and in plain Python what each asset must hold."""

from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from random import Random
from typing import Any

import polars as pl

import columnar_ingest as ci
from columnar_ingest.http import LinkHeader, NextLink, PageNumber
from columnar_ingest.testing import Catalogue, Origin

_API = "https://cars.example"
_PAGINGS = {
    "offset": ci.Offset("offset", size_param="limit", size=10),
    "page": PageNumber("page", size_param="limit", size=10),
    "cursor": ci.Cursor("cursor", next="next_cursor"),
    "link": NextLink("next"),
    "header": LinkHeader(),
}
_COMMON: dict[str, Any] = {"records": "items", "record_id": "id", "retry": ci.Retry(attempts=3, backoff=0.002)}
_CAP = 25
_TRIMS = 4


@dataclass(frozen=True)
class Habits:
    """How the maker's API pages. `timezone` is one in which no schedule meets midnight."""

    search_paging: str
    stock_paging: str
    stock_total: bool
    capped: bool
    timezone: str

    @classmethod
    def draw(cls, random: Random) -> "Habits":
        search, stock = random.choices(list(_PAGINGS), k=2)
        zone = f"Etc/GMT{datetime.now(UTC).hour - 12:+d}"
        return cls(search, stock, random.random() < 0.6, random.random() < 0.3, zone)


def declare(habits: Habits) -> ci.Pipeline:
    def source(name: str, requests: Any, paging: str, **more: Any) -> ci.Source:
        return ci.Source(name, requests, paging=_PAGINGS[paging], timeout=2, **_COMMON, **more)

    dealer_list = source("dealer_list", [ci.Request(f"{_API}/dealers")], "offset", total="total")
    locator = ci.Transform("locator", dealer_list, fields={"dealer_id": "id"})
    dealers = ci.Entity("dealers", {"dealer_id": pl.String}, key="dealer_id", transforms=[locator])
    splitting = {"cap": _CAP, "split": _by_trim} if habits.capped else {}
    search = source("search", _by_dealer, habits.search_paging, after=[locator], total="total", **splitting)
    total = "total" if habits.stock_total else None
    stock = source("stock", [ci.Request(f"{_API}/stock")], habits.stock_paging, total=total)
    fields = {"vin": "id", "dealer_id": "dealer", "price": "price"}
    inventory = ci.Entity(
        "inventory",
        {"vin": pl.String, "dealer_id": pl.String, "price": pl.Decimal(12, 2)},
        key="vin",
        transforms=[ci.Transform("stock", stock, fields=fields), ci.Transform("search", search, fields=fields)],
        foreign_keys=[ci.ForeignKey(dealers, on="dealer_id")],
    )
    return ci.Pipeline("acme", "us", [dealers, inventory], timezone=habits.timezone)


def _by_dealer(dealers: pl.DataFrame) -> list[ci.Request]:
    return [ci.Request(f"{_API}/search", params={"dealer": dealer}) for dealer in dealers["dealer_id"]]


def _by_trim(request: ci.Request) -> list[ci.Request]:
    return [] if "trim" in request.params else [request.replace(params={"trim": trim}) for trim in range(_TRIMS)]


class Maker(Origin):
    """Two feeds that share most cars and differ on their prices. `truth` has the rows of each asset."""

    def __init__(self, habits: Habits, random: Random) -> None:
        dealers = [f"d{number}" for number in range(random.randint(2, 5))]
        cars = [(f"V{number:03}", random.choice(dealers), number % _TRIMS) for number in range(random.randint(20, 70))]
        search, stock = (
            [
                {"id": vin, "dealer": dealer, "trim": trim, "price": f"{random.randrange(10**6, 10**7) / 100:.2f}"}
                for vin, dealer, trim in cars
                if random.random() < 0.85
            ]
            for _ in range(2)
        )
        routes = {
            "/dealers": Catalogue([{"id": dealer} for dealer in dealers], page_cap=3),
            "/search": Catalogue([*search], page_size=10, page_cap=6, result_cap=_CAP if habits.capped else None),
            "/stock": Catalogue([*stock], page_size=10, state_total=habits.stock_total),
        }
        super().__init__(routes, latency=random.choice([0, 0.005, 0.02]))
        listed: set[object] = {(dealer,) for dealer in dealers}
        merged = {car["id"]: car for car in [*search, *stock]}
        self.truth = {
            "acme/us/raw/dealer_list": listed,
            "acme/us/raw/search": rows_of(search),
            "acme/us/raw/stock": rows_of(stock),
            "acme/us/transformed/locator_dealers": listed,
            "acme/us/transformed/search_inventory": rows_of(search),
            "acme/us/transformed/stock_inventory": rows_of(stock),
            "acme/us/consolidated/dealers": listed,
            "acme/us/consolidated/inventory": rows_of(list(merged.values())),
        }


def rows_of(records: list[Any]) -> set[object]:
    return {(one["id"], one["dealer"], Decimal(one["price"])) if "price" in one else (one["id"],) for one in records}
