"""Kia, United States. One address has answered in two shapes, each with a series' cars and their dealers."""

import os
import re

import polars as pl

import columnar_ingest as ci
from columnar_ingest.http import RefusedResponseError, Response
from oems import vehicles

API = "https://www.kia.com/us/services/en/inventory"
HEADERS = {"referer": "https://www.kia.com/us/en/inventory/result"}
SERIES = "NAE,PAE,GAE"
LOWER_48 = {"zipCode": "66952", "selectedRange": 3500, "currentRange": 3500, "status": ["DS", "IT"]}
LAST_OLD_DAY, FIRST_NEW_DAY = "2026-05-31", "2026-06-01"
PAGE_SIZE = 9999
THROTTLE = ci.distributed_throttle("kia/inventory", 2.0)


def by_series() -> list[ci.Request]:
    codes = re.findall(r"\w+", os.getenv("KIA_SERIES", "").upper()) or SERIES.split(",")
    search = LOWER_48 | {
        "zipLocation": {"latitude": 39.84, "longitude": -98.5},
        "page": 1,
        "pageSize": PAGE_SIZE,
        "sortOrder": "DISTANCE_ASC",
        "isInitialRequest": True,
    }
    return [ci.Request(API, json={"filterSet": {"series": code, **search}}) for code in codes]


def no_near_matches(response: Response) -> None:
    """Where it finds no dealer in range, the site offers some cars from anywhere, and names no dealer for them."""
    body = response.json()
    cars, dealers = body.get("inventoryVehicles"), (body.get("filterSet") or {}).get("dealers")
    if cars and not dealers and not any((car.get("dealer") or {}).get("code") for car in cars):
        raise RefusedResponseError("The site found no dealer in range, and sent near matches in place of the stock.")


def dealers_of(name: str, source: ci.Source) -> ci.Transform:
    fields: dict[str, str | pl.Expr] = {
        "dealer_id": "code",
        "make": pl.lit("Kia"),
        "name": "name",
        "street": ci.path("location.street1").str.strip_chars(),
        "city": "location.city",
        "state": "location.state",
        "postal_code": vehicles.zip_code(ci.path("location.zipCode")),
        "latitude": "location.latitude",
        "longitude": "location.longitude",
        "phone": "phones[type=business].number",
        "website": vehicles.web_address(ci.path("url")),
    }
    # Only the old shape is on record with more than a dealer's code and name.
    optional = [] if source.end else [column for column in fields if column not in ("dealer_id", "make", "name")]
    return ci.Transform(name, source, records="filterSet.dealers", fields=fields, optional=optional)


site_search = ci.Source(
    "site_search",
    by_series,
    start=FIRST_NEW_DAY,
    matches=[API, f"{API}/initial"],
    headers=HEADERS,
    validate=no_near_matches,
    empty=ci.NoMatch(without=["inventoryVehicles", "vehicleCount"]),
    records="inventoryVehicles",
    total="vehicleCount",
    record_id="vin",
    cap=PAGE_SIZE,
    timeout=180,  # a series' whole stock is one answer
    throttle=THROTTLE,
)
old_search = ci.Source(
    "old_search",
    [ci.Request(API, json={"filterSet": {"series": "N", "year": "2022", "isInitialRequest": "false", **LOWER_48}})],
    end=LAST_OLD_DAY,
    matches=[API, f"{API}/initial"],
    headers=HEADERS,
    empty=ci.NoMatch(without=["vehicles", "vehicleCount"]),
    records="vehicles",
    total="vehicleCount",
    record_id="vin",
    throttle=THROTTLE,
)

dealers = ci.Entity(
    "dealers",
    vehicles.DEALERS,
    key="dealer_id",
    transforms=[dealers_of("site", site_search), dealers_of("old", old_search)],
)

site = ci.Transform(
    "site",
    site_search,
    fields={
        "vin": "vin",
        "dealer_id": "dealer.code",
        "dealer_name": "dealer.name",
        "make": pl.lit("Kia"),
        "model": "model",
        "model_year": "year",
        "trim": "trim",
        "exterior_color": "extColor",
        "interior_color": "intColor",
        "condition": pl.lit("new"),
        "msrp": vehicles.dollars(ci.path("msrp")),
        "price": vehicles.dollars(ci.path("dealerPrice")),
        "currency": pl.lit("USD"),
    },
)
old = ci.Transform(
    "old",
    old_search,
    fields={
        "vin": "vin",
        "dealer_id": "dealerCode",
        "make": pl.lit("Kia"),
        "model_id": "modelCode",
        "model": "model.model",
        "model_year": "year.year",
        "trim": "trim.name",
        "exterior_color": "exteriorColor.name",
        "interior_color": "interiorColor.name",
        "condition": pl.lit("new"),
        "msrp": vehicles.dollars(ci.path("msrp")),
        "price": vehicles.dollars(ci.path("dealerPrice")),
        "currency": pl.lit("USD"),
    },
)
inventory = ci.Entity(
    "inventory",
    vehicles.INVENTORY,
    key="vin",
    transforms=[site, old],
    foreign_keys=[ci.ForeignKey(dealers, on="dealer_id")],
    rules=vehicles.INVENTORY_RULES,
)

pipeline = ci.Pipeline("kia", "us", [dealers, inventory], timezone="America/Los_Angeles")
