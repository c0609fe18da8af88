"""The generated maker whose days are in `fixtures/format_1.zip`: its pipeline, and a stand-in for its API."""

import polars as pl

import columnar_ingest as ci
from columnar_ingest.testing import Origin

API = "https://cars.example"
QUICK = ci.Retry(attempts=2, backoff=0.001)

dealer_list = ci.Source("locator_dealers", [ci.Request(f"{API}/dealers")], records="dealers", retry=QUICK)
locator = ci.Transform("locator", dealer_list, fields={"dealer_id": "id", "city": "address.city"})
dealers = ci.Entity("dealers", {"dealer_id": pl.String, "city": pl.String}, key="dealer_id", transforms=[locator])


def by_dealer(dealers):
    return [ci.Request(f"{API}/search", params={"dealer": dealer}) for dealer in dealers["dealer_id"]]


search = ci.Source(
    "scs_search",
    by_dealer,
    after=[locator],
    paging=ci.Offset("from", size_param="size", size=3),
    records="result.vehicles",
    total="result.total",
    record_id="vin",
    retry=QUICK,
)
stock = ci.Source(
    "graph_stock",
    [ci.Request(f"{API}/stock")],
    paging=ci.Cursor("after", next="page.next"),
    records="cars",
    retry=QUICK,
)
scs = ci.Transform(
    "scs", search, fields={"vin": "vin", "dealer_id": "dealer.id", "price": "price.total", "distance": "km"}
)
graph = ci.Transform("graph", stock, fields={"vin": "id", "dealer_id": "dealer", "price": "msrp", "distance": "km"})
inventory = ci.Entity(
    "inventory",
    schema={"vin": pl.String, "dealer_id": pl.String, "price": pl.Decimal(12, 2), "distance": pl.Int64},
    key="vin",
    transforms=[graph, scs],
    foreign_keys=[ci.ForeignKey(dealers, on="dealer_id")],
    overlap=ci.Overlap(graph, scs, at_least=0.7, by="dealer_id"),
    uncompared=["distance"],
    rules={"price_is_positive": pl.col("price") > 0},
)

INVENTORY, RAW_SEARCH = "acme/us/consolidated/inventory", "acme/us/raw/scs_search"


def pipeline(timezone="UTC"):
    return ci.Pipeline("acme", "us", [dealers, inventory], timezone=timezone)


def stand_in():
    """Answers every search with no cars."""
    return Origin({"/search": {"result": {"total": 0, "vehicles": []}}})
