"""Consolidated vehicles as products: one car, one product, one SKU."""

import polars as pl

from columnar_ingest.catalog.formats.base import Attribute, Format, Rows
from columnar_ingest.catalog.syntax.json import Records

_TITLE = ("model_year", "make", "model", "trim")
_ATTRIBUTES = ("vin", "stock_number", "dealer_id", "dealer_name", *_TITLE, "exterior_color", "interior_color")
# Nothing that changes without the car changing, such as which sources had it today.
COLUMNS = ("entity_id", *_ATTRIBUTES, "msrp", "price", "currency")


def _recognises(records: Records) -> bool:
    return any("entity_id" in record and record.keys() & {"vin", "price", "model"} for record in records.sample)


def _rows(records: Records) -> Rows:
    return Rows(
        records.read({name: name for name in COLUMNS}, numeric=("msrp", "price")),
        product=pl.col("entity_id"),
        sku=pl.col("entity_id"),
        fields={
            "title": pl.concat_str(_TITLE, separator=" ", ignore_nulls=True),
            "brand": pl.col("make"),
            "category": pl.col("model"),
            "code": pl.col("vin"),
            "price": pl.coalesce("price", "msrp"),
            "regular_price": pl.col("msrp"),
            "currency": pl.col("currency"),
            "availability": pl.lit("in_stock"),
        },
        attributes=[Attribute(pl.lit(name), pl.col(name), of_sku=False) for name in _ATTRIBUTES],
        decimal_separator=".",
        nested=True,
        used=COLUMNS,
    )


FORMATS = [Format("vehicles", Records, _recognises, _rows)]
