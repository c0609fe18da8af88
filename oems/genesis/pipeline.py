"""Genesis, United States. Its failures arrive with status 200, so the envelope decides."""

import os
import re

import polars as pl

import columnar_ingest as ci
from columnar_ingest.http import Response
from oems import vehicles

API = "https://www.genesis.com/bin/api/v2"
HEADERS = {"referer": "https://www.genesis.com/us/en/inventory"}
MODELS = "g70,g80,g90,gv60,gv70,electrified-gv70,gv80,gv80-coupe"
COUNTRY = {"zip": "66952", "radius": 8000, "maxdealers": 5000}


def by_model() -> list[ci.Request]:
    names = re.findall(r"[\w-]+", os.getenv("GENESIS_MODELS", "")) or MODELS.split(",")
    return [ci.Request(f"{API}/inventory/search", params={"model": name, **COUNTRY}) for name in names]


def no_records(response: Response) -> bool:
    """The message's exact words are not on record."""
    return response.ok and re.search(rb'"status"\s*:\s*"no.records', response.body, re.IGNORECASE) is not None


locator_dealers = ci.Source(
    "locator_dealers",
    [ci.Request(f"{API}/alldealers")],
    matches=[f"{API}/alldealers", f"{API}/dealers"],
    headers=HEADERS,
    expect={"status.code": 200, "result.responseEnum.desc": "SUCCESS"},
    validate=vehicles.never_empty("result.dealers"),
    records="result.dealers",
    record_id="dealerCd",
    throttle=ci.distributed_throttle("genesis/dealers", 2.0),
)
locator = ci.Transform(
    "locator",
    locator_dealers,
    fields={
        "dealer_id": "dealerCd",
        "make": pl.lit("Genesis"),
        "name": "dealerNm",
        "street": "address1",
        "city": "city",
        "state": "state",
        "postal_code": vehicles.zip_code(ci.path("zipCd")),
        "latitude": "latitude",
        "longitude": "longitude",
        "phone": "phone",
        "website": vehicles.web_address(ci.path("dealerUrl")),
    },
)
dealers = ci.Entity("dealers", vehicles.DEALERS, key="dealer_id", transforms=[locator])

site_search = ci.Source(
    "site_search",
    by_model,
    matches=f"{API}/inventory/search",
    headers=HEADERS,
    expect={"result.status": "SUCCESS"},
    empty=no_records,
    records="result.vehicles",
    record_id="VIN",
    timeout=180,  # a model's whole stock is one answer
    throttle=ci.distributed_throttle("genesis/inventory", 2.0),
)
site = ci.Transform(
    "site",
    site_search,
    fields={
        "vin": "VIN",
        "dealer_id": "DealerCd",
        "dealer_name": "DlrName",
        "dealer_postal_code": vehicles.zip_code(ci.path("DlrZipCode")),
        "make": pl.lit("Genesis"),
        "model_id": "SAPModelCd",
        "model": ci.path("Model").str.replace(r"(?i)\bgv", "GV"),
        "model_year": "ModelYear",
        "trim": "TrimDesc",
        "exterior_color": "ExtColorDesc",
        "interior_color": "IntColor",
        "stock_number": "StockNumber",
        "condition": pl.when(ci.path("Mileage") == "New").then(pl.lit("new")),
        "msrp": vehicles.unless_zero(ci.path("msrp")),
        "price": vehicles.unless_zero(ci.path("SortablePrice")),
        "currency": pl.lit("USD"),
    },
)
inventory = ci.Entity(
    "inventory",
    vehicles.INVENTORY,
    key="vin",
    transforms=[site],
    foreign_keys=[ci.ForeignKey(dealers, on="dealer_id")],
    rules=vehicles.INVENTORY_RULES,
)

pipeline = ci.Pipeline("genesis", "us", [dealers, inventory], timezone="America/Los_Angeles")
