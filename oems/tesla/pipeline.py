"""Tesla, France and United States. One search serves both, and all that it is asked is JSON in one parameter."""

import json
from dataclasses import replace
from typing import Any

import polars as pl

import columnar_ingest as ci
from columnar_ingest.http import Response
from oems import vehicles

SEARCH = "https://www.tesla.com/{locale}inventory/api/{version}/inventory-results"
MODELS = {"m3": "Model 3", "my": "Model Y", "ms": "Model S", "mx": "Model X"}
FRANCE = {"market": "FR", "language": "fr", "region": "FR", "zip": "75000", "lat": 48.8566, "lng": 2.3522}
UNITED_STATES = {"market": "US", "language": "en", "region": "KS", "zip": "66952", "lat": 39.81, "lng": -98.556}
THROTTLE = ci.distributed_throttle("tesla/inventory", 2.0)

OUTSIDE = ci.Offset("query.outsideOffset")


class BothOffsets(ci.Offset):
    """A search beyond the ZIP code's own area is known to ignore `offset`, and to go by `outsideOffset`."""

    def at(self, request: ci.Request, position: Any) -> ci.Request:
        return OUTSIDE.at(super().at(request, position), position)

    def bare(self, request: ci.Request) -> ci.Request:
        return OUTSIDE.bare(super().bare(request))

    def position(self, request: ci.Request) -> int | None:
        is_outside = json.loads(request.params["query"]).get("outsideSearch")
        return OUTSIDE.position(request) if is_outside else super().position(request)


def search(place: dict[str, Any], model: str, condition: str) -> ci.Request:
    wanted = {"model": model, "condition": condition, "options": {}, "arrangeby": "Price", "order": "asc"}
    everywhere = {**place, "super_region": "north america", "range": 0}  # France's own pages send that region too
    query = {"query": wanted | everywhere, "offset": 0, "count": 24, "outsideOffset": 0, "outsideSearch": True}
    return ci.Request(
        SEARCH.format(locale="", version="v4"), params={"query": json.dumps(query, separators=(",", ":"))}
    )


def exact_matches(response: Response) -> Any:
    """`results` may be an object of lists, in which the others are cars that are only like those asked for."""
    answer = response.json()
    results = answer.get("results")
    if not isinstance(results, dict) or "exact" not in results:
        return response.body
    return answer | {"results": results["exact"], "no_match": results["exact"] == []}


FIELDS: dict[str, str | pl.Expr] = {
    "vin": "VIN",
    "dealer_id": "Trt",  # Tesla has no dealers; this looks like the id of a location
    "make": pl.lit("Tesla"),
    "model_id": "Model",
    "model": pl.col("model_id").replace(MODELS),
    "model_year": "Year",
    "trim": ci.path("TrimName").str.strip_chars(),
    "exterior_color": "PAINT[0]",
    "interior_color": "INTERIOR[0]",
    "condition": ci.path("TitleStatus").str.to_lowercase(),
    "mileage": "Odometer",
    "mileage_unit": ci.path("OdometerType").str.to_lowercase().replace({"miles": "mi"}),
    "msrp": vehicles.unless_zero(ci.path("TotalPrice")),
    # Not `PurchasePrice`, which is higher on a car that earns a state bonus.
    "price": vehicles.unless_zero(ci.path("InventoryPrice")),
    "currency": "CurrencyCode",
}


def market(place: dict[str, Any], timezone: str) -> ci.Pipeline:
    def captured(version: str) -> ci.Match:
        return ci.Match(SEARCH.format(locale="*", version=version), where={"query.query.market": place["market"]})

    v4_search = ci.Source(
        "v4_search",
        [search(place, model, condition) for model in MODELS for condition in ("new", "used")],
        start="2024-07-01",
        matches=captured("v4"),
        headers={"accept": "application/json"},
        paging=BothOffsets("query.offset", size_param="query.count", size=24),
        parse=exact_matches,
        empty=ci.NoMatch(where={"no_match": True}),
        records="results",
        total="total_matches_found",
        record_id="VIN",
        throttle=THROTTLE,
    )
    v1_search = replace(
        v4_search, name="v1_search", requests=None, start=None, end="2024-06-30", matches=captured("v1")
    )
    inventory = ci.Entity(
        "inventory",
        vehicles.INVENTORY,
        key="vin",
        transforms=[ci.Transform("v4", v4_search, FIELDS), ci.Transform("v1", v1_search, FIELDS)],
        rules=vehicles.INVENTORY_RULES,
    )
    return ci.Pipeline("tesla", place["market"].lower(), [inventory], timezone=timezone)


fr = market(FRANCE, "Europe/Paris")
us = market(UNITED_STATES, "America/Chicago")
