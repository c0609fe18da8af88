"""NHTSA's VIN decoder, as an enrichment of any maker's cars. README.md says what is assumed of it."""

from dataclasses import replace
from urllib.parse import parse_qs, urlencode

import polars as pl

import columnar_ingest as ci
from columnar_ingest.errors import DeclarationError
from columnar_ingest.http import InvalidResponseError, Response

URL = "https://vpic.nhtsa.dot.gov/api/vehicles/DecodeVINValuesBatch?format=json"
BATCH = 50

SPECS = {
    "vin": pl.String,
    "make": pl.String,
    "model": pl.String,
    "model_year": pl.Int16,
    "trim": pl.String,
    "series": pl.String,  # some makers' trim is here
    "body": pl.String,
    "drive": pl.String,
    "fuel": pl.String,
    "engine": pl.Struct({"cylinders": pl.Int8, "litres": pl.Float64, "horsepower": pl.Float64}),
    "error_codes": pl.List(pl.Int16),  # [0] for a VIN that decoded clean
}


def text(path: str) -> pl.Expr:
    """What is unknown is an empty string, and some values end in a space."""
    return ci.path(path).str.strip_chars().replace("", None)


def batches(*listings: pl.DataFrame) -> list[ci.Request]:
    """A comma or a semicolon would be read as a separator, so what is not spelled like a VIN is left out."""
    vins = pl.concat(cars.select("vin") for cars in listings).filter(
        pl.col("vin").str.contains(r"^[A-Za-z0-9*]{3,17}$")
    )
    form = {"content-type": "application/x-www-form-urlencoded"}
    return [
        ci.Request(URL, content=urlencode({"DATA": ";".join(batch["vin"])}), headers=form)
        for batch in vins.unique().sort("vin").iter_slices(BATCH)
    ]


def has_every_vin(response: Response) -> None:
    """Even a bad VIN gets a row. An answer that lacks one is a fault, and must not be remembered."""
    sent = parse_qs((response.request_body or b"").decode()).get("DATA", [""])[0]
    rows = response.json().get("Results") or []
    if len(rows) < len(sent.split(";")):
        raise InvalidResponseError(f"{len(sent.split(';'))} VINs were sent, and {len(rows)} decoded.")


def decoder(*listings: ci.Transform) -> ci.Transform:
    """The `SPECS` of the cars that the `listings` have in their column `vin`."""
    source = ci.Source(
        "vpic_decode",
        batches,
        after=listings,
        remember="vin",
        matches=URL,
        records="Results",
        total="Count",
        record_id="VIN",
        validate=has_every_vin,
        concurrency=1,
        throttle=ci.distributed_throttle("vpic/decode", min_interval=0.5),
    )
    return ci.Transform(
        "vpic",
        source,
        fields={
            "vin": "VIN",
            "make": text("Make"),
            "model": text("Model"),
            "model_year": "ModelYear",
            "trim": text("Trim"),
            "series": text("Series"),
            "body": text("BodyClass"),
            "drive": text("DriveType"),
            "fuel": text("FuelTypePrimary"),
            "engine": {"cylinders": "EngineCylinders", "litres": "DisplacementL", "horsepower": "EngineHP"},
            "error_codes": text("ErrorCode").str.split(","),
        },
    )


def with_specs(pipeline: ci.Pipeline) -> ci.Pipeline:
    """A maker's `pipeline` with one more entity, `specs`, that has a row for each VIN of its `inventory`."""
    listings = [one for entity in pipeline.entities if entity.name == "inventory" for one in entity.transforms]
    if not (listings := [one for one in listings if "vin" in one.fields]):
        raise DeclarationError(f"{pipeline.name} has no entity `inventory` with a `vin` to decode.")
    specs = ci.Entity("specs", SPECS, key="vin", transforms=[decoder(*listings)])
    return replace(pipeline, entities=[*pipeline.entities, specs])
