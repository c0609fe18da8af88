"""Values as shops spell them: amounts of money, the dates of a sale, and words for stock and status."""

import re
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, tzinfo

import polars as pl

from columnar_ingest.catalog.model import PRICE
from columnar_ingest.catalog.syntax.base import plain_name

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

_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(.*)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})(.*)")
_CLOCK = re.compile(r"[T ]\s*(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?)\s*([AP]M)?\s*(Z|UTC|[+-]\d\d(?::?\d\d)?)?")

NOT_A_DATE = "not a date, or its day and month could be swapped; write it as 2026-12-31 or 2026-12-31T23:59+01:00"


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


def has_passed(texts: pl.Series, now: datetime, zone: tzinfo, *, end: bool) -> pl.Series:
    """Whether each moment has come; null if it cannot be read. A bare day as an `end` lasts to its last instant."""
    moments = {text: _moment(text, zone, time.max if end else time.min) for text in texts.drop_nulls().unique()}
    passed = {text: moment < now if end else moment <= now for text, moment in moments.items() if moment}
    passed |= {text: not end for text in moments if text.startswith("0000-00-00")}  # MySQL's "no date"
    return texts.replace_strict(passed, default=None, return_dtype=pl.Boolean)


def _moment(text: str, zone: tzinfo, default: time) -> datetime | None:
    try:
        day, rest = _day(text.upper())
        clock = _clock(rest) if rest else default
    except ValueError:
        return None
    return datetime.combine(day, clock, clock.tzinfo or zone)


def _day(text: str) -> tuple[date, str]:
    if match := _YEAR_FIRST.fullmatch(text):
        return date(int(match[1]), int(match[2]), int(match[3])), match[4]
    if match := _YEAR_LAST.fullmatch(text):
        first, second, year = int(match[1]), int(match[3]), int(match[4])
        if match[2] == "." or first > 12 or first == second:
            return date(year, second, first), match[5]
        if second > 12:
            return date(year, first, second), match[5]
    raise ValueError(text)


def _clock(text: str) -> time:
    match = _CLOCK.fullmatch(text)
    if match is None:
        raise ValueError(text)
    hour = int(match[1]) % 12 + 12 * (match[3] == "PM") if match[3] else int(match[1])
    return time.fromisoformat(f"{hour:02}{match[2]}{(match[4] or '').replace('UTC', 'Z')}")


def _spellings(**meanings: str) -> dict[str, str]:
    return {plain_name(word): meaning for meaning, words in meanings.items() for word in [meaning, *words.split(",")]}


AVAILABILITY = _spellings(
    in_stock="true,yes,1,available,limited availability,auf Lager,lieferbar,en stock,disponible,disponibile,"
    "op voorraad,em estoque",
    out_of_stock="false,no,0,sold out,unavailable,discontinued,nicht auf Lager,vergriffen,ausverkauft,non disponible,"
    "en rupture de stock,épuisé,agotado,non disponibile,niet op voorraad,esgotado",
    preorder="vorbestellt,Vorbestellung,précommande",
    backorder="on backorder,available for order,bestellbar,Lieferrückstand",
)
STATUS = _spellings(active="publish,published,true,yes,1,enabled", draft="false,no,0,disabled,future", archived="trash")


def recoded(texts: pl.Series, vocabulary: Mapping[str, str], *, keep_unknown: bool) -> pl.Series:
    """Each text's meaning. An unknown one becomes lower case, or else null."""
    meanings = {
        text: vocabulary.get(plain_name(text), (text.strip().lower() or None) if keep_unknown else None)
        for text in texts.drop_nulls().unique()
    }
    return texts.replace_strict(meanings, default=None, return_dtype=pl.String)
