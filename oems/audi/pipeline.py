"""Audi, United States: dealers from PSS, models from SCS, and inventory from OneGraph and SCS."""

import polars as pl

import columnar_ingest as ci
from columnar_ingest.http import HeaderKey
from oems import vehicles

PSS = "https://graphql.pss.audi.com/"
SCS = "https://scs.audi.de/api"
ONEGRAPH = "https://onegraph.audi.com/graphql"
SCS_TOKEN = HeaderKey("Token", "AUDI_SCS_TOKEN")
SCS_THROTTLE = ci.distributed_throttle("audi/scs", 1.0)

DEALERS = """query DealersByMarket($market: Market!) {
  dealersByMarket(market: $market) { dealers { dealerId name address latitude longitude phone url } }
}"""
# One trade-in of another make nulls its whole page if `model.id` or `exteriorColor.colorInfo` is selected.
STOCK = """query StockCarSearch($stock: StockIdentifierInput!, $search: StockCarSearchParameterInput) {
  stockCarSearch(stockIdentifier: $stock, searchParameter: $search) {
    resultNumber
    results { cars { stockCar {
      id vin titleText cartypeText
      carline { id name }
      modelInfo { genericModel { code text } modelyear }
      dealer { id name }
      carPrices { type price { value } }
      mileage { value { number } }
      colorInfo { exteriorColor { baseColorInfo { text } } interiorColor { baseColorInfo { text } } }
    } } }
  }
}"""


def dealer_code(path: str) -> pl.Expr:
    """`07B04`, which is what a search takes, from `USAA07B04` in the dealer list or `USA07B04` on a car."""
    return ci.path(path).str.replace(r"^USAA?(\w{5})$", "$1")


def carline(path: str) -> pl.Expr:
    return ci.path(path).str.strip_prefix("Audi ")


def by_dealer(dealers: pl.DataFrame) -> list[ci.Request]:
    market = {"brand": "A", "country": "us", "language": "en"}
    searches = (
        {
            "stock": {"marketIdentifier": market, "stockCarsType": kind},
            "search": {"criteria": [{"id": "dealer", "items": [dealer]}]},
        }
        for dealer in dealers["dealer_id"].drop_nulls()
        for kind in ("NEW", "USED")
    )
    return [ci.Request(ONEGRAPH, json={"query": STOCK, "variables": search}) for search in searches]


pss_dealers = ci.Source(
    "pss_dealers",
    [ci.Request(PSS, json={"query": DEALERS, "variables": {"market": "USA"}})],
    auth=HeaderKey("clientid", "AUDI_PSS_CLIENT_ID"),
    records="data.dealersByMarket.dealers",
    record_id="dealerId",
    validate=vehicles.never_empty("data.dealersByMarket.dealers"),
    throttle=ci.distributed_throttle("audi/dealers", 1.0),
)
town = ci.path("address[-1]").str.extract_groups(r"^(?<city>.+), (?<state>[A-Z]{2}) (?<zip>\d{5})").struct
pss = ci.Transform(
    "pss",
    pss_dealers,
    fields={
        "dealer_id": dealer_code("dealerId"),
        "make": pl.lit("Audi"),
        "name": "name",
        "street": "address[0]",
        "city": town["city"],
        "state": town["state"],
        "postal_code": town["zip"],
        "latitude": vehicles.unless_zero(ci.path("latitude")),
        "longitude": vehicles.unless_zero(ci.path("longitude")),
        "phone": "phone",
        "website": vehicles.web_address(ci.path("url")),
    },
    where=~pl.col("name").str.contains(r"(?i)\btest(\b|dealer)"),
    optional=["website"],  # a captured query may not select it
)
dealers = ci.Entity("dealers", vehicles.DEALERS, key="dealer_id", transforms=[pss])

scs_carlines = ci.Source(
    "scs_carlines",
    [ci.Request(f"{SCS}/v1/structure/carlines/us/en")],
    auth=SCS_TOKEN,
    records="carlines.*",
    throttle=SCS_THROTTLE,
)
carlines = ci.Transform(
    "scs",
    scs_carlines,
    fields={"model_id": pl.coalesce(ci.path("id"), ci.path("$key")), "make": pl.lit("Audi"), "name": carline("text")},
)
models = ci.Entity("models", vehicles.MODELS, key="model_id", transforms=[carlines])

onegraph_search = ci.Source(
    "onegraph_search",
    by_dealer,
    after=[pss],
    matches=[ci.Match(url, "stockCarSearch") for url in (ONEGRAPH, "https://omnigraph.audi.com/graphql")],
    headers={"apollographql-client-name": "columnar-ingest", "apollographql-client-version": "1"},
    paging=ci.Offset("search.paging.offset", size_param="search.paging.limit", size=200),
    records="data.stockCarSearch.results.cars[*].stockCar",
    total="data.stockCarSearch.resultNumber",
    record_id="id",
    throttle=ci.distributed_throttle("audi/onegraph", 0.5),
)
scs_search = ci.Source(
    "scs_search",
    [ci.Request(f"{SCS}/v2/search/filter/us/en", params={"sort": "prices.retail:asc"})],
    matches=f"{SCS}/v2/search/filter/us/en",
    auth=SCS_TOKEN,
    paging=ci.Offset("from", size_param="size", size=200),
    empty=ci.PastEnd(400),
    records="vehicleBasic",
    total="totalCount",
    record_id="carId",
    throttle=SCS_THROTTLE,
)

condition = ci.path("cartypeText").replace({"N": "new", "U": "used"})
make_in_title = ci.path("titleText").str.extract(r"^(?:\d{4} )?(Alfa Romeo|Aston Martin|Land Rover|\S+)")
is_audi, generic_model = pl.col("make") == "Audi", ci.path("modelInfo.genericModel.text")
onegraph = ci.Transform(
    "onegraph",
    onegraph_search,
    fields={
        "vin": "vin",
        "dealer_id": dealer_code("dealer.id"),
        "dealer_name": "dealer.name",
        "condition": condition,
        "make": pl.when(condition == "new").then(pl.lit("Audi")).otherwise(make_in_title),
        "model_id": pl.when(is_audi).then(ci.path("carline.id")),
        "model": pl.coalesce(
            pl.when(is_audi).then(carline("carline.name")),
            # For a model that Audi does not know, the text is only its code.
            pl.when(generic_model.ne_missing(ci.path("modelInfo.genericModel.code"))).then(generic_model),
        ),
        "model_year": "modelInfo.modelyear",
        "exterior_color": "colorInfo.exteriorColor.baseColorInfo.text",
        "interior_color": "colorInfo.interiorColor.baseColorInfo.text",
        "mileage": "mileage.value.number",
        "mileage_unit": pl.lit("mi"),
        "msrp": vehicles.unless_zero(ci.path("carPrices[type=list].price.value")),
        "price": vehicles.unless_zero(ci.path("carPrices[type=sale].price.value")),
        "currency": pl.lit("USD"),
    },
)
scs = ci.Transform(
    "scs",
    scs_search,
    fields={
        "vin": "vin",
        "dealer_id": dealer_code("dealer.id"),
        "dealer_name": "dealer.name",
        "dealer_postal_code": vehicles.zip_code(ci.path("dealer.zipCode")),
        "condition": pl.lit("new"),
        "make": pl.lit("Audi"),
        "model_id": "symbolicCarline.code",
        "model": carline("symbolicCarline.description"),
        "model_year": "modelYear",
        "trim": "trimline.description",
        "price": vehicles.unless_zero(ci.path("typedPrices[type=retail].amount")),
        "currency": pl.lit("USD"),
    },
)
inventory = ci.Entity(
    "inventory",
    vehicles.INVENTORY,
    key="vin",
    transforms=[onegraph, scs],
    foreign_keys=[ci.ForeignKey(dealers, on="dealer_id"), ci.ForeignKey(models, on="model_id")],
    # SCS has no used cars, but OneGraph should have nearly all of SCS's.
    overlap=ci.Overlap(onegraph, scs, at_least=(0.3, 0.95), by="dealer_id"),
    together=["dealer_id", "dealer_name"],
    rules=vehicles.INVENTORY_RULES,
)

pipeline = ci.Pipeline("audi", "us", [dealers, models, inventory], timezone="America/New_York")
