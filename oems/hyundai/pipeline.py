"""Hyundai, United States: today's paged search, and the retired lists from which old captures are read."""

from datetime import UTC, datetime

import polars as pl

import columnar_ingest as ci
from columnar_ingest.http import Response
from oems import vehicles

SITE = "https://www.hyundaiusa.com"
SEARCH = "https://papp-bsi-api.hyundaiusa.com/inventory/item/v2/search"
VEHICLE_LIST = f"{SITE}/var/hyundai/services/inventory/vehicleList.json"
LOCATOR = "DealerServiceSSL.svc/content/v2/en-US"
COUNTRY = {"zipCode": "66952", "distance": -1, "sort": {"attributeName": "distance", "order": "asc"}}
LAST_OLD_DAY, FIRST_NEW_DAY = "2026-05-31", "2026-06-01"
INVENTORY_THROTTLE = ci.distributed_throttle("hyundai/inventory", 0.5)


def by_year(search: ci.Request) -> list[ci.Request]:
    this_year = datetime.now(UTC).year
    years = () if "modelYear" in search.json else range(this_year - 4, this_year + 3)
    return [search.replace(json=search.json | {"modelYear": [year]}) for year in years]


def no_success(response: Response) -> bool:
    """The status of a list with no match is not on record, only that it is another one."""
    body = response.json() if response.ok else None
    return isinstance(body, dict) and body.get("status") not in (None, "SUCCESS") and "data" not in body


bsi_search = ci.Source(
    "bsi_search",
    [ci.Request(SEARCH, json=COUNTRY)],
    start=FIRST_NEW_DAY,
    headers={"origin": SITE, "referer": f"{SITE}/"},
    paging=ci.PageNumber("page", size_param="pageSize", size=30, where="json"),
    empty=ci.NoMatch(without=["data.items", "data.total"]),
    records="data.items",
    total="data.total",
    pages="data.totalPages",
    record_id="vin",
    split=by_year,
    throttle=INVENTORY_THROTTLE,
)
vehicle_list = ci.Source(
    "vehicle_list",
    [ci.Request(VEHICLE_LIST, params={"zip": "10001", "year": 2022, "model": "Ioniq 5", "radius": 100})],
    start="2016-01-01",
    end=LAST_OLD_DAY,
    headers={"referer": f"{SITE}/us/en/vehicles"},
    expect={"status": "SUCCESS"},
    empty=no_success,
    records="data[*].dealerInfo[*].vehicles",
    record_id="vin",
    throttle=INVENTORY_THROTTLE,
)
locator_dealers = ci.Source(
    "locator_dealers",
    [ci.Request(f"https://prevapp.hyundaiusa.com/{LOCATOR}/60607/5000/json")],
    end=LAST_OLD_DAY,
    matches=f"https://*.hyundaiusa.com/{LOCATOR}/*/json",
    validate=vehicles.never_empty("GetDealerLocationNewJSONResult"),
    records="GetDealerLocationNewJSONResult",
    record_id="DealerCode",
    throttle=ci.distributed_throttle("hyundai/dealers", 2.0),
)

# No list of dealers is known today, so they are those that the cars name.
bsi_dealers = ci.Transform(
    "bsi",
    bsi_search,
    where=ci.path("dealerCode").fill_null("") != "",
    fields={
        "dealer_id": "dealerCode",
        "make": pl.lit("Hyundai"),
        "name": "dealerName",
        "state": ci.path("dealerCode").str.extract(r"^([A-Z]{2})\d"),
    },
)
list_dealers = ci.Transform(
    "list",
    vehicle_list,
    records="data[*].dealerInfo",
    fields={
        "dealer_id": "dealerCd",
        "make": pl.lit("Hyundai"),
        "name": "dealerNm",
        "street": "address1",
        "city": "city",
        "state": "state",
        "postal_code": vehicles.zip_code(ci.path("zip")),
        "latitude": "latitude",
        "longitude": "longitude",
        "phone": "phone",
        "website": vehicles.web_address(ci.path("dealerUrl")),
    },
)
locator = ci.Transform(
    "locator",
    locator_dealers,
    fields={
        "dealer_id": "DealerCode",
        "make": pl.lit("Hyundai"),
        "name": "DealerName",
        "street": "Address1",
        "city": "City",
        "state": "State",
        "postal_code": vehicles.zip_code(ci.path("Zip")),
        "latitude": vehicles.unless_zero(ci.path("Latitude")),
        "longitude": vehicles.unless_zero(ci.path("Longitude")),
        "phone": "SalesPhone",
        "website": vehicles.web_address(ci.path("DealerUrl")),
    },
)
dealers = ci.Entity("dealers", vehicles.DEALERS, key="dealer_id", transforms=[bsi_dealers, list_dealers, locator])

bsi = ci.Transform(
    "bsi",
    bsi_search,
    fields={
        "vin": "vin",
        "dealer_id": "dealerCode",
        "dealer_name": "dealerName",
        "make": pl.lit("Hyundai"),
        "model": pl.coalesce(ci.path("modelDisplayName"), ci.path("model")),
        "model_year": "modelYear",
        "trim": "trim",
        "exterior_color": "exteriorColor",
        "interior_color": "interiorColor",
        "condition": pl.lit("new"),
        "msrp": vehicles.dollars(ci.path("msrp")),
        "price": vehicles.dollars(ci.path("dealerInternetPrice")),
        "currency": pl.lit("USD"),
    },
    optional=["price"],
)
listed = ci.Transform(
    "list",
    vehicle_list,
    fields={
        "vin": "vin",
        "dealer_id": "$parent.dealerCd",
        "dealer_name": "$parent.dealerNm",
        "dealer_postal_code": vehicles.zip_code(ci.path("$parent.zip")),
        "make": pl.lit("Hyundai"),
        "model_id": "modelCd",
        "model": "modelNm",
        "model_year": "$parent.$parent.modelYear",
        "trim": "trimDesc",
        "exterior_color": "colors[0].ExtColorLongDesc",
        "condition": pl.lit("new"),
        "msrp": vehicles.dollars(ci.path("price")),  # the sticker's, whatever its name
        "currency": pl.lit("USD"),
    },
)
inventory = ci.Entity(
    "inventory",
    vehicles.INVENTORY,
    key="vin",
    transforms=[bsi, listed],
    foreign_keys=[ci.ForeignKey(dealers, on="dealer_id")],
    rules=vehicles.INVENTORY_RULES,
)

pipeline = ci.Pipeline("hyundai", "us", [dealers, inventory], timezone="America/Los_Angeles", start="2015-01-01")
