"""Dealer.com, United States. It runs dealers' own sites, so each is a host, and `DEALER_COM_SITES` lists them."""

import os
import re
from dataclasses import replace

import polars as pl

import columnar_ingest as ci
from columnar_ingest.errors import ConfigurationError
from oems import vehicles

SERVICE = "/api/widget/ws-inv-data"
SITE = re.compile(r"(?:https?://)?(?P<host>[a-z0-9.-]+(?::\d+)?)(?:/[^=]*)?=(?P<id>[\w.-]+)", re.IGNORECASE)
HOW = "List each site as HOST=SITE_ID, such as www.dealer.example=exampletoyota; its pages' source has the `siteId`."
THROTTLE = ci.distributed_throttle("dealer_com/inventory", 0.5)


def by_site() -> list[ci.Request]:
    entries = re.findall(r"[^\s,;]+", re.sub(r"[ \t]*=[ \t]*", "=", os.getenv("DEALER_COM_SITES", "")))
    if not entries:
        raise ConfigurationError(f"DEALER_COM_SITES names no site. {HOW}")
    return [whole_stock(entry) for entry in entries]


def whole_stock(entry: str) -> ci.Request:
    """It has no filter: one that the service does not take is ignored, or matches nothing."""
    if not (site := SITE.fullmatch(entry)):
        raise ConfigurationError(f"DEALER_COM_SITES has {entry.rpartition('@')[2]!r:.100}. {HOW}")
    home = f"https://{site['host'].lower()}"
    body = {
        "siteId": site["id"],
        "locale": "en_US",
        "device": "DESKTOP",
        "widgetName": "ws-inv-data",
        "includePricing": True,
        "preferences": {"pageSize": "48"},
        "inventoryParameters": {"start": ["0"]},
    }
    return ci.Request(f"{home}{SERVICE}/getInventoryAndFacets", json=body, headers={"referer": f"{home}/"})


def amount(path: str) -> pl.Expr:
    """Words such as "Please Call" are no price."""
    text = ci.path(path)
    return vehicles.dollars(pl.when(text.str.contains(r"\d")).then(text.str.strip_chars()))


facets_search = ci.Source(
    "facets_search",
    by_site,
    start="2026-01-01",
    matches=[f"*{SERVICE}/getInventoryAndFacets", f"*{SERVICE}/getInventory"],
    paging=ci.Offset("inventoryParameters.start", size_param="preferences.pageSize", size=48),
    records="inventory",
    total="pageInfo.totalCount",
    record_id=["uuid", "vin"],  # a group's site can list one car for two of its dealers, and counts both
    throttle=THROTTLE,
)
service_search = replace(facets_search, name="service_search", requests=None, start="2024-01-01", end="2025-12-31")
widget_search = ci.Source(
    "widget_search",
    None,
    end="2023-12-31",
    matches="*/apis/widget/{listing}/getInventory",
    paging=ci.Offset("start"),
    records="pageInfo.trackingData",  # the same cars as `inventory`, but flat
    total="pageInfo.totalCount",
    record_id=["uuid", "vin"],
    throttle=THROTTLE,
)

ACCOUNT: dict[str, str | pl.Expr] = {
    "dealer_id": "$key",
    "name": "name",
    "street": "address.firstLineAddress",
    "city": "address.city",
    "state": "address.state",
    "postal_code": vehicles.zip_code(ci.path("address.postalCode")),
    "phone": "phone",
    "website": vehicles.web_address(ci.path("url")),
}
dealers = ci.Entity(
    "dealers",
    vehicles.DEALERS,
    key="dealer_id",
    transforms=[
        ci.Transform(name, source, ACCOUNT, records="accounts.*", optional=["phone", "website"])
        for name, source in {"facets": facets_search, "service": service_search, "widget": widget_search}.items()
    ],
)

EVERY_CAR: dict[str, str | pl.Expr] = {
    "vin": "vin",
    "dealer_id": "accountId",
    "dealer_name": "$envelope.accounts.{accountId}.name",
    "dealer_postal_code": vehicles.zip_code(ci.path("$envelope.accounts.{accountId}.address.postalCode")),
    "make": "make",
    "model_id": "modelCode",
    "model": "model",
    "trim": "trim",
    "stock_number": "stockNumber",
    "mileage_unit": pl.lit("mi"),
    "currency": pl.lit("USD"),
}
LISTED_CAR: dict[str, str | pl.Expr] = {
    **EVERY_CAR,
    "model_year": "year",
    "exterior_color": "attributes[name=exteriorColor].value",
    "interior_color": "attributes[name=interiorColor].value",
    "condition": ci.path("type").str.to_lowercase().replace({"certified": "used"}),
    "mileage": ci.path("attributes[name=odometer].value").str.replace_all(r",|\s*miles?$", ""),
    "msrp": amount("trackingPricing.msrp"),
    # The price that the site shows. No field of `trackingPricing` is that on every site.
    "price": amount("pricing.dprice[isFinalPrice=true].value"),
}
TRACKED_CAR: dict[str, str | pl.Expr] = {
    **EVERY_CAR,
    "model_year": "modelYear",
    "exterior_color": "exteriorColor",
    "interior_color": "interiorColor",
    "condition": "newOrUsed",
    "mileage": "odometer",
    "msrp": amount("msrp"),
    "price": amount("askingPrice"),
}
# Each site chooses what it shows. New cars have no mileage, and few used ones an MSRP.
UP_TO_THE_SITE = ["model_id", "stock_number", "interior_color", "mileage", "msrp"]
inventory = ci.Entity(
    "inventory",
    vehicles.INVENTORY,
    key=[["vin"], ["dealer_id", "stock_number"]],
    transforms=[
        ci.Transform("facets", facets_search, LISTED_CAR, optional=UP_TO_THE_SITE),
        ci.Transform("service", service_search, LISTED_CAR, optional=UP_TO_THE_SITE),
        ci.Transform("widget", widget_search, TRACKED_CAR, optional=UP_TO_THE_SITE),
    ],
    together=["dealer_id", "dealer_name", "dealer_postal_code", "stock_number", "price"],
    foreign_keys=[ci.ForeignKey(dealers, on="dealer_id")],
    rules=vehicles.INVENTORY_RULES,
)

pipeline = ci.Pipeline("dealer_com", "us", [dealers, inventory], timezone="America/New_York")
