"""BMW, United States: cars, dealers and models in one GraphQL answer, and the configurator's list of models."""

import polars as pl

import columnar_ingest as ci
from oems import vehicles

GRAPHQL = "https://www.bmwusa.com/inventory/graphql"
INVENTORY = """query Cars($zip: String!, $bucket: BucketType!, $filter: FilterInput, $pagination: PaginationInput) {
  getInventory(zip: $zip, bucket: $bucket, filter: $filter, pagination: $pagination) {
    numberOfFilteredVehicles errorCode
    filter { modelsWithSeries { model { code name } } }
    dealerInfo {
      centerID
      newVehicleSales { locationID dealerName dealerURL phoneNumber address { lineOne city state zipcode } }
    }
    result { vin code name modelYear totalMsrp dealerId dealerLocation exteriorGenericColor interiorGenericColor }
  }
}"""
COUNTRY = {"zip": "66952", "filter": {"locatorRange": 7000}}
BMW = pl.lit("BMW")

graphql_search = ci.Source(
    "graphql_search",
    [
        ci.Request(GRAPHQL, json={"query": INVENTORY, "variables": {**COUNTRY, "bucket": bucket}})
        for bucket in ("STOCK", "PIPELINE")
    ],
    matches=ci.Match(GRAPHQL, "getInventory"),
    headers={"origin": "https://www.bmwusa.com"},
    # Large pages, since each repeats the dealers, and a sale between two of them shifts the rest.
    paging=ci.PageNumber("pagination.pageIndex", size_param="pagination.pageSize", size=2000),
    expect={"data.getInventory.errorCode": [None, "", 0]},
    records="data.getInventory.result",
    total="data.getInventory.numberOfFilteredVehicles",
    record_id="vin",
    timeout=180,
    throttle=ci.distributed_throttle("bmw/inventory", 2.0),
)
configurator_models = ci.Source(
    "configurator_models",
    [ci.Request("https://configure.bmwusa.com/UBYOConfigurator/v4/BM/modellist")],
    records="*.bodyStyles[*].models[*]",
    record_id="code",
    throttle=ci.distributed_throttle("bmw/models", 2.0),
)

showrooms = ci.Transform(
    "graphql",
    graphql_search,
    records="data.getInventory.dealerInfo[*].newVehicleSales",
    fields={
        "dealer_id": "$parent.centerID",
        "outlet_id": "locationID",
        "make": BMW,
        "name": "dealerName",
        "street": "address.lineOne",
        "city": "address.city",
        "state": "address.state",
        "postal_code": vehicles.zip_code(ci.path("address.zipcode")),
        "phone": "phoneNumber",
        "website": vehicles.web_address(ci.path("dealerURL")),
    },
)
dealers = ci.Entity("dealers", vehicles.DEALERS, key=["dealer_id", "outlet_id"], transforms=[showrooms])

on_sale = ci.Transform(
    "configurator",
    configurator_models,
    fields={
        "model_id": "code",
        "make": BMW,
        "name": "name",
        "model_year": "year",
        "base_msrp": "price",
        "currency": pl.lit("USD"),
    },
)
in_stock = ci.Transform(
    "graphql",
    graphql_search,
    records="data.getInventory.filter.modelsWithSeries[*].model",
    fields={"model_id": "code", "make": BMW, "name": "name"},
)
models = ci.Entity("models", vehicles.MODELS, key="model_id", transforms=[on_sale, in_stock])

cars = ci.Transform(
    "graphql",
    graphql_search,
    fields={
        "vin": "vin",
        "dealer_id": "dealerId",
        "outlet_id": "dealerLocation",
        "make": BMW,
        "model_id": "code",
        "model": ci.path("name").str.extract(r"^(\S+)"),
        "model_year": "modelYear",
        "trim": ci.path("name").str.extract(r"^\S+ (.+)"),
        "exterior_color": "exteriorGenericColor",
        "interior_color": "interiorGenericColor",
        "condition": pl.lit("new"),
        "msrp": vehicles.unless_zero(ci.path("totalMsrp")),
        "currency": pl.lit("USD"),
    },
)
inventory = ci.Entity(
    "inventory",
    vehicles.INVENTORY,
    key="vin",
    transforms=[cars],
    foreign_keys=[ci.ForeignKey(dealers, on=["dealer_id", "outlet_id"]), ci.ForeignKey(models, on="model_id")],
    rules=vehicles.INVENTORY_RULES,
)

pipeline = ci.Pipeline("bmw", "us", [dealers, models, inventory], timezone="America/New_York")
