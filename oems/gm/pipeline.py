"""General Motors, United States: four brand sites that run the same inventory search and dealer locator."""

import math
from datetime import UTC, datetime
from itertools import product

import polars as pl

import columnar_ingest as ci
from columnar_ingest.http import InvalidResponseError, Response
from oems import vehicles

MAKE_CODES = {"Chevrolet": "001", "Buick": "004", "Cadillac": "006", "GMC": "012"}
AEC = "https://www.{brand}.com/{brand}/shopping/api/aec-cp-discovery-api/p/v1/vehicles"
LOCATOR = "https://www.{brand}.com/bypass/pcf/quantum-dealer-locator/v1/getDealers"

COUNTRY = {"geo": {"zipCode": "66952", "radius": 4000}}
# Latitude, longitude and side, in degrees: the West, the East, Alaska and Hawaii.
SQUARES = [(37, -109, 32), (37, -77, 32), (62, -146, 32), (20.5, -157.5, 8)]
MILES_IN_A_DEGREE = 69.2
NOT_FOUND = ci.NoMatch(404, where={"errorDetails.key": "inventory.notFound"})
INVENTORY_THROTTLE = ci.distributed_throttle("gm/inventory", 0.5)

# The site that was asked, rather than the record's own spelling, so that the three entities agree.
make = ci.path("$request.url").str.extract(r"www\.(\w+)\.com").replace({name.lower(): name for name in MAKE_CODES})


def around(search: ci.Request, latitude: float, longitude: float, side: float) -> ci.Request:
    """A dealer search of the circle that holds a square of the map."""
    widest = math.cos(math.radians(latitude - side / 2))
    miles = math.ceil(MILES_IN_A_DEGREE * side / 2 * math.hypot(1, widest))
    return search.replace(
        params={"latitude": latitude, "longitude": longitude, "distance": miles}, context={"side": side}
    )


def quarters(search: ci.Request) -> list[ci.Request]:
    latitude, longitude = float(search.params["latitude"]), float(search.params["longitude"])
    side = search.context["side"] / 2
    steps = product((-side / 2, side / 2), repeat=2) if search.params["distance"] != "1" else ()
    return [around(search, latitude + north, longitude + east, side) for north, east in steps]


def dealer_search(name: str) -> ci.Request:
    params = {"desiredCount": 50, "makeCodes": MAKE_CODES[name], "searchType": "latLongSearch"}
    return ci.Request(LOCATOR.format(brand=name.lower()), params=params)


def all_counted(response: Response) -> None:
    """`resultCount` cannot be the `total`: a circle holds dealers that the quarters of its square do not."""
    body = response.json()
    if (sent := len((body.get("payload") or {}).get("dealers") or ())) < int(body["resultCount"]):
        raise InvalidResponseError(f"The answer counts {body['resultCount']} dealers, and lists {sent}.")


def no_error(response: Response) -> None:
    """What `status` says of a good answer is not on record, so only a plain failure is refused."""
    body = response.json()
    if body.get("errorDetails") or str(body.get("status")).lower().startswith(("err", "fail", "4", "5")):
        raise InvalidResponseError(f"The envelope says it failed: {body.get('errorDetails') or body['status']!r:.200}")


def aec(name: str, operation: str, **body: object) -> ci.Request:
    headers = {"client": "T1_VSR", "oemId": "GM", "programId": name.upper(), "tenantId": "0", "dealerId": "0"}
    return ci.Request(
        f"{AEC.format(brand=name.lower())}/{operation}", headers=headers, json={"filters": COUNTRY, **body}
    )


def by_brand(models: pl.DataFrame) -> list[ci.Request]:
    """A whole brand is asked for first, so that its total shows any car which no model's search returns."""
    return [
        aec(name, "search", sort={"name": "distance", "order": "ASC"}, paymentTypes=["CASH"]).replace(
            context={"models": models.filter(make=name)["name"].drop_nulls().to_list()}
        )
        for name in MAKE_CODES
    ]


def by_model_then_year(search: ci.Request) -> list[ci.Request]:
    body, this_year = search.json, datetime.now(UTC).year
    if "year" in body["filters"]:
        return []
    years = map(str, range(this_year - 8, this_year + 3))
    facet, values = ("year", years) if "model" in body["filters"] else ("model", search.context["models"])
    narrower = (body["filters"] | {facet: {"values": [value]}} for value in values)
    return [search.replace(json=body | {"filters": filters}, context={"models": None}) for filters in narrower]


locator_dealers = ci.Source(
    "locator_dealers",
    [around(dealer_search(name), *square) for name in MAKE_CODES for square in SQUARES],
    matches=LOCATOR.format(brand="*"),
    headers={"clientapplicationid": "quantum", "locale": "en-US"},
    expect={"status": "success", "errorCode": ""},
    validate=all_counted,
    empty=ci.NoMatch(where={"status": "success", "resultCount": 0}),
    records="payload.dealers",
    record_id="bac",
    cap=50,
    split=quarters,
    throttle=ci.distributed_throttle("gm/dealers", 1.0),
)
locator = ci.Transform(
    "locator",
    locator_dealers,
    fields={
        "make": make,
        "dealer_id": "bac",
        "name": ci.path("dealerName").str.strip_chars().str.to_uppercase(),
        "street": "address.addressLine1",
        "city": "address.cityName",
        "state": "address.countrySubdivisionCode",
        "postal_code": vehicles.zip_code(ci.path("address.postalCode")),
        "latitude": "geolocation.latitude",
        "longitude": "geolocation.longitude",
        "phone": "generalContact.phone1",
        "website": vehicles.web_address(ci.path("dealerUrl")),
    },
)
# A site has one BAC, and another name for each brand that it sells.
dealers = ci.Entity("dealers", vehicles.DEALERS, key=["make", "dealer_id"], transforms=[locator])

aec_facets = ci.Source(
    "aec_facets",
    [aec(name, "facets") for name in MAKE_CODES],
    matches=AEC.format(brand="*") + "/facets",
    validate=no_error,
    empty=NOT_FOUND,
    records="data.model",
    throttle=INVENTORY_THROTTLE,
)
facets = ci.Transform(
    "aec", aec_facets, fields={"make": make, "name": "values[0]", "model_id": pl.col("name").str.to_lowercase()}
)
models = ci.Entity("models", vehicles.MODELS, key=["make", "model_id"], transforms=[facets])

aec_search = ci.Source(
    "aec_search",
    by_brand,
    after=[facets],
    matches=AEC.format(brand="*") + "/search",
    paging=ci.Offset("pagination.from", size_param="pagination.size", size=20),
    validate=no_error,
    empty=NOT_FOUND,
    records="data.hits",
    total="data.count",
    record_id="id",
    cap=10_000,
    split=by_model_then_year,
    throttle=INVENTORY_THROTTLE,
)
hits = ci.Transform(
    "aec",
    aec_search,
    fields={
        "vin": "id",
        "dealer_name": ci.path("dealer.name").str.strip_chars().str.to_uppercase(),
        "dealer_postal_code": vehicles.zip_code(ci.path("dealer.postalCode")),
        "make": make,
        "model": "model",
        "model_id": pl.col("model").str.to_lowercase(),
        "model_year": "year",
        "trim": "variant.name",
        "exterior_color": "baseExteriorColor",
        "stock_number": "stockDetails.stockNumber",
        "condition": ci.path("stockDetails.condition").str.to_lowercase(),
        "mileage": "mileage",
        "mileage_unit": pl.lit("mi"),
        "msrp": vehicles.unless_zero(ci.path("pricing.cash.msrp.value")),
        # Not `netPrice`, which counts incentives that few buyers get.
        "price": vehicles.unless_zero(ci.path("pricing.cash.dealerFeaturedPrice.value")),
        "currency": pl.lit("USD"),
    },
)
inventory = ci.Entity(
    "inventory",
    vehicles.INVENTORY,
    key="vin",
    transforms=[hits],
    foreign_keys=[
        ci.ForeignKey(dealers, on={"make": "make", "dealer_name": "name", "dealer_postal_code": "postal_code"}),
        ci.ForeignKey(models, on=["make", "model_id"]),
    ],
    rules=vehicles.INVENTORY_RULES,
)

pipeline = ci.Pipeline("gm", "us", [dealers, models, inventory], timezone="America/Detroit")
