"""BMW, Germany: used cars from STOLO, the stock locator."""

import polars as pl

import columnar_ingest as ci
from columnar_ingest.http import Decision, HTTPStatusError, ZyteSessionFactory, default_request_error_handler
from oems import vehicles

STOLO = "https://stolo-data-service.prod.stolo.eu-central-1.aws.bmw.cloud"
SEARCH = "/vehiclesearch/search/de-de/gebrauchtwagen"
SESSION = ZyteSessionFactory("BMW_STOLO", optional=True)
# About 15 calls in 65 seconds are tolerated, and the retries outlast a ban of that length.
THROTTLE = ci.distributed_throttle("bmw/stolo", 4.5)
RETRY = ci.Retry(attempts=7, backoff=2, max_backoff=70)

MODEL = "vehicleSpecification.modelAndOption"
DEALER_NUMBERS = ("ordering.retailData.buNo", "ordering.distributionData.destinationLocationDomesticDealerBuno")


def pause_on_403(error: Exception) -> Decision:
    rate_limited = isinstance(error, HTTPStatusError) and error.status == 403
    return Decision.PAUSE if rate_limited else default_request_error_handler(error)


def whole_country(dealers: pl.DataFrame) -> list[ci.Request]:
    """Everything is asked for first, so that its total shows any car which no dealer's search returns."""
    outlets = dealers["outlet_id"].drop_nulls().to_list()
    return [ci.Request(STOLO + SEARCH, params={"brand": "BMW"}, json={}, context={"outlets": outlets})]


def by_outlet(search: ci.Request) -> list[ci.Request]:
    return [
        search.replace(json={"searchContext": [{"buNos": [outlet]}]}, context={"outlets": []})
        for outlet in search.context["outlets"]
    ]


def partner(number: pl.Expr) -> pl.Expr:
    """`00123`, from that or from the outlet `00123_2`."""
    return number.str.replace(r"_\d+$", "")


stolo_dealers = ci.Source(
    "stolo_dealers",
    [
        ci.Request(
            f"{STOLO}/dealer/showAll",
            params={"country": "DE", "category": "BM", "clientid": "66_STOCK_DLO", "language": "de_DE"},
        )
    ],
    matches=f"{STOLO}/dealer/showAll?country=DE",
    records="includedDealers",
    record_id="key",
    validate=vehicles.never_empty("includedDealers"),
    session=SESSION,
    throttle=THROTTLE,
    retry=RETRY,
    error_handler=pause_on_403,
)
outlets = ci.Transform(
    "stolo",
    stolo_dealers,
    fields={
        "outlet_id": "key",
        "dealer_id": pl.coalesce(ci.path("attributes.distributionPartnerId"), partner(pl.col("outlet_id"))),
        "make": pl.lit("BMW"),
        "name": "name",
        "street": "street",
        "city": "city",
        "postal_code": "postalCode",
        "latitude": "lat",
        "longitude": "lng",
        "website": vehicles.web_address(ci.path("attributes.homepage")),
    },
)
dealers = ci.Entity("dealers", vehicles.DEALERS, key="outlet_id", transforms=[outlets])

stolo_search = ci.Source(
    "stolo_search",
    whole_country,
    after=[outlets],
    matches=f"https://*.stolo.eu-central-1.aws.bmw.cloud{SEARCH}",
    paging=ci.Offset("startIndex", size_param="maxResults", size=12),
    records="hits[*].vehicle",
    total="metadata.totalCount",
    record_id="vssId",
    cap=1_200,
    split=by_outlet,
    concurrency=2,
    session=SESSION,
    throttle=THROTTLE,
    retry=RETRY,
    error_handler=pause_on_403,
)
range_name = ci.path(f"{MODEL}.modelRange.description.de_DE").str.strip_prefix("BMW ")
ranges = ci.Transform(
    "stolo", stolo_search, fields={"model_id": f"{MODEL}.modelRange.name", "make": pl.lit("BMW"), "name": range_name}
)
models = ci.Entity("models", vehicles.MODELS, key="model_id", transforms=[ranges])

sales_price, list_price = ci.path("price.grossSalesPrice"), ci.path("price.grossListPrice")
hits = ci.Transform(
    "stolo",
    stolo_search,
    fields={
        "vin": "ordering.productionData.vin17",
        "dealer_id": partner(pl.coalesce(map(ci.path, DEALER_NUMBERS))),
        "dealer_name": "ordering.distributionData.destinationLocationDomesticDealerName",
        "dealer_postal_code": "ordering.retailData.locationOutletAddress.postalCode",
        "make": pl.lit("BMW"),
        "model_id": f"{MODEL}.modelRange.name",
        "model": range_name,
        "trim": ci.path(f"{MODEL}.model.modelName").str.strip_prefix(pl.col("model").fill_null("") + " "),
        "exterior_color": ci.path(f"{MODEL}.color.clusterRough").str.to_titlecase(),
        "condition": pl.lit("used"),
        "mileage": "vehicleLifeCycle.mileage.km",
        "mileage_unit": pl.lit("km"),
        "msrp": vehicles.unless_zero(list_price),
        "price": vehicles.unless_zero(
            pl.coalesce(
                *(ci.path(f"offering.offerPrices.{{{number}}}.offerGrossPrice") for number in DEALER_NUMBERS),
                # The "sales" price is sometimes only the list price again.
                pl.when(sales_price.cast(pl.Float64).ne_missing(list_price.cast(pl.Float64))).then(sales_price),
            )
        ),
        "currency": pl.coalesce(ci.path("price.listPriceCurrency"), pl.lit("EUR")),
    },
)
inventory = ci.Entity(
    "inventory",
    vehicles.INVENTORY,
    key="vin",
    transforms=[hits],
    foreign_keys=[
        ci.ForeignKey(dealers, on={"dealer_id": "dealer_id", "dealer_postal_code": "postal_code"}),
        ci.ForeignKey(models, on="model_id"),
    ],
    rules=vehicles.INVENTORY_RULES,
)

pipeline = ci.Pipeline("bmw", "de", [dealers, models, inventory], timezone="Europe/Berlin")
