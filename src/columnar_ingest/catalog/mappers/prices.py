"""Amounts of money as shops spell them, read exactly."""

from collections.abc import Iterable

import polars as pl

from columnar_ingest.catalog.model import PRICE

_PLAIN = r"^[0-9]{1,12}(?:\.[0-9]{1,2})?$"
_LOCAL_NAMES = "kr|zł|zl|kč|ft|lei|лв|руб|р|грн|дин|din|kn|tl|rs|rp|rm|s?fr|dhs?|r|s/|円|元|원|đ|د.إ|ر.س|euros?"
# Any three capitals may stand beside an amount. These are known for currencies in lower case too, and by themselves.
CODES = "EUR|USD|GBP|CHF|SEK|NOK|DKK|PLN|CZK|HUF|RON|BGN|RUB|UAH|CAD|AUD|NZD|BRL|MXN|INR|JPY|CNY|ZAR|AED"
_CURRENCY = rf"(?:[A-Z]{{0,3}}\s?\p{{Sc}}\s?[A-Z]{{0,3}}|[A-Z]{{3}}|(?i:{_LOCAL_NAMES}|{CODES})\.?)"
_AMOUNT = rf"^'?{_CURRENCY}?\s*([0-9](?:[0-9.,'’\s]*[0-9])?|[.,][0-9]+)[.,]?\s*{_CURRENCY}?$"
# Only signs that one currency has; a dollar or a crown could be any of several.
_SIGNS = {
    "€": "EUR",
    "£": "GBP",
    "₹": "INR",
    "₽": "RUB",
    "₺": "TRY",
    "₴": "UAH",
    "zł": "PLN",
    "Kč": "CZK",
    "R$": "BRL",
    "US$": "USD",
}

AMBIGUOUS = (
    "the separator could mark thousands or decimals, and the feed's other prices do not settle it; "
    'set `decimal_separator` to "." or "," in the flow\'s configuration'
)


def read_prices(texts: pl.Series, separator: str | None) -> tuple[pl.Series, pl.Series]:
    """For each text an amount, or the reason why it has none. `separator` decides only what reads both ways."""
    if texts.str.contains(_PLAIN).all():
        return texts.cast(PRICE), texts.clear(texts.len())
    point, comma = pl.col("point"), pl.col("comma")
    unclear = (point != comma).fill_null(False) & (separator is None)
    number = pl.coalesce(comma, point) if separator == "," else pl.coalesce(point, comma)
    amount = pl.when(~unclear).then(number.cast(PRICE, strict=False))
    reason = (
        pl.when(unclear)
        .then(pl.lit(AMBIGUOUS))
        .when(number.is_not_null() & amount.is_null())
        .then(pl.lit("the amount is too large"))
        .when(pl.col("text").is_not_null() & number.is_null())
        .then(pl.lit("not an amount of money, such as 19.90 or 1.299,00 EUR"))
    )
    read = _readings(texts).select(amount=amount, reason=reason).collect()
    return read["amount"], read["reason"]


def decimal_separator(columns: Iterable[pl.Series]) -> str | None:
    """The separator that a feed's prices agree on. None if they do not, or if no price depends on it."""
    texts = pl.concat(column.drop_nulls() for column in columns)
    if not texts.str.contains(r"[.,][0-9]{3}(?:[^0-9]|$)").any():
        return None
    point, comma = pl.col("point").is_not_null(), pl.col("comma").is_not_null()
    shown = _readings(texts.unique()).select(point=(point & ~comma).any(), comma=(comma & ~point).any()).collect()
    return {(True, False): ".", (False, True): ","}.get(shown.row(0))


def currencies(texts: pl.Series) -> pl.Series:
    """The currency that each price names by its code or by a sign of its own."""
    if texts.str.contains(_PLAIN).all():
        return texts.clear(texts.len())
    sign = texts.str.extract("(" + "|".join(map(pl.escape_regex, _SIGNS)) + ")").replace(_SIGNS)
    return texts.str.extract(rf"([A-Z]{{3}}|(?i:{CODES}))").str.to_uppercase().fill_null(sign)


def _readings(texts: pl.Series) -> pl.LazyFrame:
    """Each text as a plain number, read with a decimal `point` and with a decimal `comma`; null where it cannot be."""
    text = pl.col("text").str.replace(r"([0-9][.,])[-–]+", "${1}0")  # 12,- has no cents
    digits = text.str.extract(_AMOUNT).str.replace_all(r"['’\s]", " ")
    frame = texts.to_frame("text").lazy().with_columns(digits=digits)
    return frame.with_columns(point=_reading(".", ","), comma=_reading(",", "."))


def _reading(decimal: str, thousands: str) -> pl.Expr:
    # Indian prices group by two before the last three.
    grouped = (
        rf"[1-9][0-9]{{0,2}}(?:[{s}][0-9]{{3}})+|[1-9][0-9]?(?:[{s}][0-9]{{2}})+[{s}][0-9]{{3}}"
        for s in (thousands, " ")
    )
    digits = pl.col("digits")
    number = digits.str.replace_all(rf"[{thousands} ]", "").str.replace(decimal, ".", literal=True)
    return pl.when(digits.str.contains(rf"^(?:[0-9]*|{'|'.join(grouped)})(?:[{decimal}][0-9]+)?$")).then(number)
