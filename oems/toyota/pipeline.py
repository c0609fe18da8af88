"""Toyota, United States. Its site turns automated clients away, so every source is fed by import."""

import polars as pl

import columnar_ingest as ci
from oems import vehicles

GRAPHQL = "https://api.search-inventory.toyota.com/graphql"
TOYOTA = {"make": pl.lit("Toyota"), "currency": pl.lit("USD")}


def label(path: str) -> pl.Expr:
    """A name without its footnote markers, such as `[extra_cost_color]`."""
    return ci.path(path).str.replace_all(r"\s*\[\w+\]", "")


locator_dealers = ci.Source(
    "locator_dealers",
    None,
    matches="https://www.toyota.com/ToyotaSite/rest/dealerLocator/locateDealers",
    records="dealers",
    record_id="code",
)
graphql_models = ci.Source("graphql_models", None, matches=ci.Match(GRAPHQL, "models"), records="data.models")
graphql_search = ci.Source(
    "graphql_search",
    None,
    matches=ci.Match(GRAPHQL, "locateVehiclesByZip"),
    paging=ci.PageNumber("pageNo", size_param="pageSize", size=250),
    records="data.locateVehiclesByZip.vehicleSummary",
    total="data.locateVehiclesByZip.pagination.totalRecords",
    record_id="vin",
    cap=10_000,
)
legacy_search = ci.Source(
    "legacy_search",
    None,
    matches="https://www.toyota.com/config/services/inventory/search/getInventory",
    paging=ci.Offset("pagestart", size_param="pagesize", size=300),
    expect={"header.status.statusTitle": "success"},
    records="body.response.docs",
    total="body.response.numFound",
    record_id="vin",
)

locator = ci.Transform(
    "locator",
    locator_dealers,
    fields={
        "dealer_id": "code",
        "name": "name",
        "street": "address1",
        "city": "city",
        "state": "state",
        "postal_code": "zipCode",
        "latitude": "latitude",
        "longitude": "longitude",
        "phone": "phone",
        "website": "url",
    },
)
dealers = ci.Entity("dealers", vehicles.DEALERS, key="dealer_id", transforms=[locator])

series = ci.Transform(
    "graphql",
    graphql_models,
    fields={"model_id": "modelCode", "name": "series", "model_year": "year", "base_msrp": "msrp", **TOYOTA},
)
models = ci.Entity("models", vehicles.MODELS, key="model_id", transforms=[series])

graphql = ci.Transform(
    "graphql",
    graphql_search,
    fields={
        "vin": "vin",
        "dealer_id": "dealerCd",
        "dealer_name": "dealerMarketingName",
        "model": "marketingSeries",
        "model_year": "year",
        "trim": label("model.marketingName").str.strip_prefix(pl.col("model").fill_null("") + " "),
        "exterior_color": label("extColor.marketingName"),
        "interior_color": label("intColor.marketingName"),
        "stock_number": "stockNum",
        "msrp": "price.totalMsrp",
        # A few prices carry a float's noise, such as 74666.01000000001.
        "price": vehicles.unless_zero(ci.path("price.advertizedPrice")).cast(pl.Float64).round(2),
        **TOYOTA,
    },
)
legacy = ci.Transform(
    "legacy",
    legacy_search,
    fields={
        "vin": "vin",
        # Only the request names the dealer, so a search of several dealers names none.
        "dealer_id": pl.when(ci.path("$request.json.filter.dealers[1]").is_null()).then(
            ci.path("$request.json.filter.dealers[0]")
        ),
        "model": "series.title",
        "model_year": "year.code",
        "trim": "grade.title",
        "exterior_color": label("exteriorcolor.title"),
        "interior_color": label("interiorcolor.title"),
        "msrp": ci.path("priceInfo.totalMSRP").str.replace_all("[$,]", ""),
        **TOYOTA,
    },
    optional=["model", "trim", "interior_color"],  # the records of 2023 were kept without them
)
inventory = ci.Entity(
    "inventory",
    vehicles.INVENTORY,
    key="vin",
    transforms=[graphql, legacy],
    foreign_keys=[ci.ForeignKey(dealers, on="dealer_id"), ci.ForeignKey(models, on={"model": "name"})],
    # The legacy feed is searched dealer by dealer, so it may know any share of the GraphQL feed's cars.
    overlap=ci.Overlap(graphql, legacy, at_least=(0.0, 0.5), by="dealer_id"),
    together=["dealer_id", "dealer_name"],
    rules=vehicles.INVENTORY_RULES,
)

pipeline = ci.Pipeline("toyota", "us", [dealers, models, inventory], timezone="America/Los_Angeles")
