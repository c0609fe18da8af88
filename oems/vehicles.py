"""What all makers share: the schemas, so that one query spans them, and a few spellings. What a maker lacks is null."""

from collections.abc import Callable

import polars as pl

from columnar_ingest.http import InvalidResponseError, Response
from columnar_ingest.paths import parse_path

MONEY = pl.Decimal(12, 2)

DEALERS = {
    "dealer_id": pl.String,
    "outlet_id": pl.String,  # where one dealer has several showrooms
    "make": pl.String,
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
    "outlet_id": pl.String,
    "dealer_name": pl.String,
    "dealer_postal_code": pl.String,
    "make": pl.String,
    "model_id": pl.String,
    "model": pl.String,
    "model_year": pl.Int16,
    "trim": pl.String,
    "exterior_color": pl.String,
    "interior_color": pl.String,
    "stock_number": pl.String,
    "condition": pl.String,  # new or used
    "mileage": pl.Int32,
    "mileage_unit": pl.String,  # mi or km
    "msrp": MONEY,  # the total on the sticker
    "price": MONEY,  # what the dealer asks
    "currency": pl.String,
}

INVENTORY_RULES = {"msrp_is_positive": pl.col("msrp") > 0, "price_is_positive": pl.col("price") > 0}


def unless_zero(amount: pl.Expr) -> pl.Expr:
    """Makers write 0 for a price or a coordinate that they do not know."""
    return pl.when(~amount.str.contains(r"^0*\.?0*$")).then(amount)


def dollars(text: pl.Expr) -> pl.Expr:
    """An amount written as `48770` or as `$48,770.00`. Zero is unknown."""
    return unless_zero(text.str.replace_all(r"^\$|,", ""))


def zip_code(text: pl.Expr) -> pl.Expr:
    """The five digits of a ZIP code. One feed adds the other four, and the next does not."""
    return text.str.strip_chars().str.replace(r"^(\d{5})-?\d{4}$", "$1")


def web_address(text: pl.Expr) -> pl.Expr:
    """A link that a browser can follow. Dealers type them without a scheme, or escaped for HTML."""
    link = text.str.strip_chars().str.replace_all("&amp;", "&", literal=True)
    return pl.when(link.str.contains("(?i)^https?://")).then(link).when(link != "").then("https://" + link)


def never_empty(records: str) -> Callable[[Response], None]:
    """A `validate` hook for a country's dealer list, which states no total: a list of none is a fault."""

    def validate(response: Response) -> None:
        if parse_path(records).first(response.json()) == []:
            raise InvalidResponseError(f"The list at {records!r} is empty, and a whole country's cannot be.")

    return validate
