"""Values as shops spell them: amounts of money, quantities, and the dates of a sale."""

import re
import unicodedata
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, tzinfo
from decimal import Decimal

import polars as pl

from columnar_ingest.catalog.model import PRICE
from columnar_ingest.catalog.words import AVAILABILITY, is_known

# Wide enough for a price times a factor.
EXACT = pl.Decimal(38, 14)

_NULL = pl.Series([None], dtype=pl.String)
_PLAIN = r"^[0-9]{1,12}(?:\.[0-9]{1,2})?$"
_WITH_CODE = _PLAIN.replace("$", " [A-Z]{3}$")  # as Google asks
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
# A bare 1e3 is more likely a code than a number.
_EXPONENT = r"[0-9]+(?:[.,][0-9]+[eE][+-]?|[eE][+-])[0-9]{1,2}"
_OTHER_SCRIPT = r"[\uFF01-\uFF5E\uFFE0-\uFFE6\u0660-\u066C\u06F0-\u06F9]"
_ARABIC = str.maketrans("٠١٢٣٤٥٦٧٨٩۰۱۲۳۴۵۶۷۸۹٫٬", "0123456789" * 2 + ".,")

_PIECES = r"(?i)\s*(?:pcs?|pieces?|units?|stk|stück|st|szt|ks|шт)\.?$"
EITHER_WAY = r"^'?-?[1-9][0-9]{0,2}[.,][0-9]{3}(?:\s*\pL+\.?)?$"
_NO_FIGURE = (
    r"(?i)^(?:(?:[<>≤≥~]=?|over|more than|less than|über|mehr als|ca\.?)\s*[0-9][0-9.,]*"
    r"|[0-9][0-9.,]*\s*(?:\+|[-–]\s*[0-9]+)|unlimited|infinite|∞|unbegrenzt|illimité|ilimitado|n/?a|[-–—])$"
)

AMBIGUOUS = (
    "the separator could mark thousands or decimals, and the feed's other prices do not settle it; "
    'set `decimal_separator` to "." or "," in the flow\'s configuration'
)

_YEAR_FIRST = re.compile(r"(\d{4})[-/.] ?(\d\d?)[-/.] ?(\d\d?)(.*)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})(.*)")
_MONTH_NAMED = re.compile(r"(\d\d?)[- ]([A-Z]{3})[A-Z]*[- ](\d{4}|\d\d)\b(.*)")
_MONTH_FIRST = re.compile(r"^([A-Z]{3,9})\.? (\d\d?),? (?=\d{4})")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_YEAR_MARK = re.compile(r"^(?:\s*[ГРR]\b)?\.?")  # 31.12.2026 г.
_CLOCK = re.compile(
    r"(?:T|,?\s)\s*(?:(?:AT|UM|OM|À|ÀS|A LAS|ALLE|ORE|KLO?|GODZ|В)\.?\s+)?"
    r"(?P<hour>\d\d?)(?:(?:[:.]|\s*H\s*)(?P<minute>\d\d)(?P<second>:\d\d(?:\.\d+)?)?)?"
    r"\s*(?P<word>(?P<half>[AP])\.?\s?M\.?|(?:UHR|UUR|HR?S?|HOD|Ч)\.?)?\s*(?P<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?"
)

NOT_A_DATE = "not a date, or its day and month could be swapped; write it as 2026-12-31 or 2026-12-31T23:59+01:00"


def _nulls(texts: pl.Series) -> pl.Series:
    """As many. `clear` would make a plan."""
    return _NULL.new_from_index(0, texts.len())


def read_prices(texts: pl.Series, separator: str | None) -> tuple[pl.Series, pl.Series]:
    """For each text an amount, or the reason why it has none. `separator` decides only what reads both ways."""
    if texts.str.contains(_PLAIN).all():
        return texts.cast(PRICE), _nulls(texts)
    if texts.str.contains(_WITH_CODE).all():
        return texts.str.head(-4).cast(PRICE), _nulls(texts)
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


def read_signed(texts: pl.Series, separator: str | None) -> tuple[pl.Series, pl.Series]:
    """As `read_prices`, of amounts that may have a sign."""
    amounts, reasons = read_prices(texts.str.replace(r"^'?[-+−]\s*", ""), separator)
    return (-amounts).zip_with(texts.str.contains("^'?[-−]"), amounts), reasons


def read_percentages(texts: pl.Series) -> tuple[pl.Series, pl.Series]:
    """As `read_prices`. None is in the thousands, so a separator is always a decimal one."""
    number = texts.str.strip_chars("'% \xa0").str.replace(",", ".", literal=True).cast(PRICE, strict=False)
    fits = number.is_between(0, 100).fill_null(False)
    reason = pl.when(texts.is_not_null() & ~fits).then(pl.lit("not a percentage from 0 to 100"))
    return pl.select(pl.when(fits).then(number)).to_series(), pl.select(reason).to_series()


def less_percent(price: pl.Expr, percent: pl.Expr) -> pl.Expr:
    """Rounded half up to the cent, as shops do."""
    return (
        (price.cast(EXACT) * (100 - percent.cast(EXACT)) / 100)
        .round(2, "half_away_from_zero")
        .cast(PRICE, strict=False)
    )


def multiplied(prices: pl.Series, factors: pl.Series, places: int | None) -> pl.Series:
    """Rounded half up, to `places` or to all that a price has. Null where the result is too large."""
    product = prices.cast(EXACT) * factors
    return product.round(PRICE.scale if places is None else places, "half_away_from_zero").cast(PRICE, strict=False)


def decimal_separator(frame: pl.DataFrame, prices: Sequence[pl.Expr]) -> str | None:
    """The separator that a feed's prices agree on. None if they do not, or if no price depends on it."""
    named = [price.alias(str(number)) for number, price in enumerate(prices)]
    depends = frame.select(price.str.contains(r"[.,，．٫٬]\d{3}(?:\D|$)").any() for price in named)
    return shown_separator(pl.concat(frame.select(named))) if any(depends.row(0)) else None


def shown_separator(texts: pl.Series) -> str | None:
    """The decimal separator of those prices that read only one way, if they agree."""
    point, comma = pl.col("point").is_not_null(), pl.col("comma").is_not_null()
    shown = _readings(texts.unique()).select(point=(point & ~comma).any(), comma=(comma & ~point).any()).collect()
    return {(True, False): ".", (False, True): ","}.get(shown.row(0))


def currencies(texts: pl.Series) -> pl.Series:
    """The currency that each price names by its code or by a sign of its own."""
    if texts.str.contains(_PLAIN).all():
        return _nulls(texts)
    if texts.str.contains(_WITH_CODE).all():
        return texts.str.tail(3)
    texts = _respelt(texts)
    sign = texts.str.extract("(" + "|".join(map(pl.escape_regex, _SIGNS)) + ")").replace(_SIGNS)
    return texts.str.extract(rf"([A-Z]{{3}}|(?i:{CODES}))").str.to_uppercase().fill_null(sign)


def read_quantities(texts: pl.Series, separator: str | None) -> tuple[pl.Series, pl.Series | None]:
    """Each text's whole part, and whether it is unreadable. One that gives no figure, such as >10, is just null.

    Unless `separator` says otherwise, a sign before the last three digits marks thousands.
    """
    numbers = texts.cast(pl.Int64, strict=False)
    if numbers.count() == texts.count():
        return numbers, None
    texts = _respelt(texts).str.replace(_PIECES, "")
    figures = texts.str.replace(rf"^('?-?[0-9]+)[{separator}][0-9]{{3}}$", "$1") if separator else texts
    grouped = figures.str.extract(r"^'?([-+]?[1-9][0-9]{0,2}(?:[.,'\s][0-9]{3})+)(?:[.,][0-9]{1,2}|[.,][0-9]{4,})?$")
    if separator:
        mixed = rf"^'?(-?[1-9][0-9]{{0,2}}(?:[^0-9{separator}][0-9]{{3}})+)[{separator}][0-9]+$"
        grouped = figures.str.extract(mixed).fill_null(grouped)
    whole = grouped.str.replace_all(r"[^0-9-]", "").fill_null(figures.str.extract(r"^'?(-?[0-9]+)(?:[.,][0-9]*)?$"))
    numbers = numbers.fill_null(whole.cast(pl.Int64, strict=False))
    unreadable = texts.is_not_null() & numbers.is_null() & ~texts.str.contains(_NO_FIGURE)
    words = [text for text in texts.filter(unreadable).unique() if is_known(text, AVAILABILITY)]
    return numbers, unreadable & ~texts.is_in(words)


def _respelt(texts: pl.Series) -> pl.Series:
    """With ASCII digits and signs, and with exponents written out."""
    odd = texts.str.contains(rf"[0-9][eE][-+0-9]|{_OTHER_SCRIPT}")
    return texts.replace({text: _in_ascii(text) for text in texts.filter(odd).unique()}) if odd.any() else texts


def _in_ascii(text: str) -> str:
    def written_out(number: re.Match[str]) -> str:
        whole, _, fraction = f"{Decimal(number[0].replace(',', '.')):f}".partition(".")
        # Four decimals cannot be taken for thousands.
        return f"{whole}{',' if ',' in number[0] else '.'}{fraction:0<4}" if fraction.strip("0") else whole

    plain = unicodedata.normalize("NFKC", text).translate(_ARABIC)
    return re.sub(rf"(?<![0-9.,]){_EXPONENT}(?![0-9.,])", written_out, plain)


def _readings(texts: pl.Series) -> pl.LazyFrame:
    """Each text as a plain number, read with a decimal `point` and with a decimal `comma`; null where it cannot be."""
    text = pl.col("text").str.replace(r"([0-9][.,])[-–]+", "${1}0")  # 12,- has no cents
    digits = text.str.extract(_AMOUNT).str.replace_all(r"['’\s]", " ")
    frame = _respelt(texts).to_frame("text").lazy().with_columns(digits=digits)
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


def has_passed(texts: pl.Series, now: datetime, zone: tzinfo, upcoming: list[datetime], *, end: bool) -> pl.Series:
    """Whether each moment has come; null if it cannot be read. A bare day as an `end` lasts to its last instant.

    The next of those that have not come is added to `upcoming`.
    """
    moments = {text: _moment(text, zone, time.max if end else time.min) for text in texts.drop_nulls().unique()}
    passed = {text: moment < now if end else moment <= now for text, moment in moments.items() if moment}
    upcoming += sorted(moment for text, moment in moments.items() if moment and not passed[text])[:1]
    passed |= {text: not end for text in moments if text.startswith("0000-00-00")}  # MySQL's "no date"
    return texts.replace_strict(passed, default=None, return_dtype=pl.Boolean)


def _moment(text: str, zone: tzinfo, default: time) -> datetime | None:
    try:
        day, rest = _day(_MONTH_FIRST.sub(r"\2 \1 ", text.upper()))
        clock = _clock(_YEAR_MARK.sub("", rest), default)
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
    if (match := _MONTH_NAMED.fullmatch(text)) and match[2] in _MONTHS:
        year = int(match[3])
        return date(year if year > 99 else 2000 + year, _MONTHS.index(match[2]) + 1, int(match[1])), match[4]
    raise ValueError(text)


def _clock(text: str, default: time) -> time:
    if text in ("", "Z"):
        return default.replace(tzinfo=UTC if text else None)
    match = _CLOCK.fullmatch(text)
    if match is None or not (match["minute"] or match["word"]):
        raise ValueError(text)
    hour = int(match["hour"]) % 12 + 12 * (match["half"] == "P") if match["half"] else int(match["hour"])
    rest = f":{match['minute'] or '00'}{match['second'] or ''}"
    # 24:00 is the end of its day.
    clock = time.max.isoformat() if hour == 24 and not rest.strip(":0.") else f"{hour:02}{rest}"
    return time.fromisoformat(clock + re.sub("UTC|GMT", "Z", match["zone"] or ""))
