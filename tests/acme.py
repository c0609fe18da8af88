"""A small maker: its pipeline, which the command line can load from this file, and a stand-in for its API."""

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


def inventory_with(**options):
    return ci.Entity(
        "inventory",
        schema={"vin": pl.String, "dealer_id": pl.String, "price": pl.Decimal(12, 2), "distance": pl.Int64},
        **{
            "key": "vin",
            "transforms": [graph, scs],
            "foreign_keys": [ci.ForeignKey(dealers, on="dealer_id")],
            "overlap": ci.Overlap(graph, scs, at_least=0.7, by="dealer_id"),
            "uncompared": ["distance"],
            "rules": {"price_is_positive": pl.col("price") > 0},
            **options,
        },
    )


pipeline = ci.Pipeline("acme", "us", [dealers, inventory_with()])

INVENTORY = "acme/us/consolidated/inventory"
GRAPH, SCS = "acme/us/transformed/graph_inventory", "acme/us/transformed/scs_inventory"
RAW_STOCK, RAW_SEARCH = "acme/us/raw/graph_stock", "acme/us/raw/scs_search"


class Acme(Origin):
    """Two dealers and ten generated cars, on which both feeds agree until a test edits the lists."""

    def __init__(self):
        super().__init__(
            {"/dealers": lambda _: {"dealers": self.dealers}, "/search": self._search, "/stock": self._stock}
        )
        self.dealers = [{"id": f"d{n}", "address": {"city": city}} for n, city in enumerate(["Reno", "Waco"])]
        self.graph = [{"id": f"V{n}", "dealer": f"d{n % 2}", "msrp": 100 + n, "km": 1} for n in range(10)]
        self.scs = [
            {"vin": car["id"], "dealer": {"id": car["dealer"]}, "price": {"total": f"{car['msrp']}.00"}, "km": 2}
            for car in self.graph
        ]

    def _search(self, request):
        cars, start = (
            [car for car in self.scs if car["dealer"]["id"] == request.params["dealer"]],
            int(request.params["from"]),
        )
        return {"result": {"total": len(cars), "vehicles": cars[start : start + int(request.params["size"])]}}

    def _stock(self, request):
        end = int(request.params.get("after", 0)) + 4
        return {"cars": self.graph[end - 4 : end], "page": {"next": str(end) if end < len(self.graph) else None}}
