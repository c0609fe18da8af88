"""The schemas that all makers share, so that one query spans them. A column that a maker lacks is null."""

import polars as pl

MONEY = pl.Decimal(12, 2)

DEALERS = {
    "dealer_id": pl.String,
    "name": pl.String,
    "street": pl.String,
    "city": pl.String,
    "state": pl.String,
    "postal_code": pl.String,
    "latitude": pl.Float64,
    "longitude": pl.Float64,
    "phone": pl.String,
    "website": pl.String,
}

MODELS = {
    "model_id": pl.String,
    "make": pl.String,
    "name": pl.String,
    "model_year": pl.Int16,
    "base_msrp": MONEY,
    "currency": pl.String,
}

INVENTORY = {
    "vin": pl.String,
    "dealer_id": pl.String,
    "dealer_name": pl.String,
    "make": pl.String,
    "model_id": pl.String,
    "model": pl.String,
    "model_year": pl.Int16,
    "trim": pl.String,
    "exterior_color": pl.String,
    "interior_color": pl.String,
    "stock_number": pl.String,
    "msrp": MONEY,  # the total on the sticker
    "price": MONEY,  # what the dealer asks
    "currency": pl.String,
}

INVENTORY_RULES = {"msrp_is_positive": pl.col("msrp") > 0, "price_is_positive": pl.col("price") > 0}


def unless_zero(amount: pl.Expr) -> pl.Expr:
    """Makers write 0 for a price or a coordinate that they do not know."""
    return pl.when(~amount.str.contains(r"^0*\.?0*$")).then(amount)
