"""The type of a field, guessed from its name and its values, and the cleaning that an amount of money needs."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import polars as pl

from columnar_ingest.draft.names import joined, vocabulary, words
from columnar_ingest.frames.values import is_blank, typed

_MONEY = vocabulary(
    "price msrp amount cost fee payment discount invoice subtotal rrp srp tsrp deposit rebate saving tax salary "
    "fare rent balance wage preis prix precio prezzo prijs"
)
_TEXT = vocabulary(
    "id uuid guid code zip zipcode postcode postal postalcode plz phone telephone tel fax mobile sku vin ean gtin upc "
    "isbn number no key ref version pk identifier barcode mpn asin fips gtin8 gtin12 gtin13 gtin14 ean13 isbn13"
)
_NOT_AMOUNTS = _TEXT | vocabulary("type count percent percentage pct rate rank rating score status term months order")
_QUANTITIES = vocabulary(
    "year mileage odometer miles km count quantity doors seats cylinders distance weight power horsepower hp kw "
    "rating latitude longitude lat lng lon"
)
_FRACTIONS = vocabulary("latitude longitude lat lng lon distance rating score weight rate ratio percent")
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₽₩₺₪円]|USD|EUR|GBP|CAD|AUD|CHF|SEK|NOK|DKK|PLN|CZK|JPY|zł|Kč|kr\.?)"
_AMOUNT = re.compile(rf"\s*-?({_CURRENCY})?\s*-?(\d[\d.,'’\s]*?)(,[-–]|\.-)?\s*({_CURRENCY})?\s*")
_POINT = re.compile(r"(\d+|\d{1,3}([,'’\s]\d{2,3})*[,'’\s]\d{3})(\.\d+)?")
_COMMA = re.compile(r"(\d+|[1-9]\d{0,2}([.\s]\d{3})+)(,\d{1,2})?")
_MEASURE = re.compile(r"(?:\d+|\d{1,3}(?:,\d{3})+) ?((?i:miles|mi|km|kg|lbs|hp|kw|ps))", re.ASCII)

# A method of an expression, and its arguments.
Step = tuple[str, tuple[Any, ...]]


@dataclass(frozen=True)
class Reading:
    """A type, the `steps` that clean the text for it, and what is in doubt. It lets `misfits`, a share, be rejects.

    `cleaner` names the function that is written for the steps.
    """

    dtype: pl.DataType
    steps: tuple[Step, ...] = ()
    guess: str | None = None
    misfits: float = 0
    cleaner: str = "money"

    def fits(self, texts: pl.Series) -> bool:
        cleaned = pl.col("text")
        for method, arguments in self.steps:
            cleaned = attrgetter(method)(cleaned)(*arguments)
        frame = texts.explode().to_frame("text").select(cleaned).filter(~is_blank(pl.col("text")))
        dtype = self.dtype.inner if isinstance(self.dtype, pl.List) else self.dtype
        return typed(frame["text"], dtype).null_count() <= self.misfits * frame.height  # type: ignore[arg-type]


TEXT = Reading(pl.String())


def readings(name: str, values: Sequence[Any]) -> list[Reading]:
    """The types to try for a field with these values, none of them blank. The last fits anything."""
    if isinstance(values[0], list):
        return [Reading(pl.List(pl.String))]
    kinds, named = {type(value) for value in values}, words(name)
    if kinds == {bool} or all(str(value).lower() in ("true", "false") for value in values):
        return [Reading(pl.Boolean()), TEXT]
    if is_money(name, values):
        return [*_money(values), TEXT]
    if _is_code(name):
        return [TEXT]
    is_quantity = not _QUANTITIES.isdisjoint(named[-1:] + named[:1])
    if is_quantity and (unit := _unit(values)):
        return [Reading(pl.Int64(), (("str.replace_all", (f",| ?{unit}$", "")),), cleaner=f"in_{unit.lower()}"), TEXT]
    if kinds <= {int, float} or (is_quantity and not any(re.match(r"0\d", str(value)) for value in values)):
        is_whole = float not in kinds and _FRACTIONS.isdisjoint(named)
        is_exact = all(len(str(value)) < 16 for value in values if not isinstance(value, float) and is_whole)
        return [*[Reading(pl.Int64())] * is_whole, *[Reading(pl.Float64())] * is_exact, TEXT]
    if kinds == {str} and re.match(r"\d{4}-\d\d-\d\d", values[0]):
        has_zone = re.search(r":\d\d(\.\d+)?(Z|[+-]\d\d:?\d\d)$", values[0])
        is_day = all(len(value) == 10 for value in values)
        dtype = pl.Date() if is_day else pl.Datetime("us", "UTC" if has_zone else None)
        unknown = tuple(sorted(set(filter(is_unknown_date, values))))
        return [Reading(dtype, (("replace", (unknown, None)),) if unknown else (), cleaner="known_date"), TEXT]
    return [TEXT]


def is_unknown_date(value: Any) -> bool:
    """What .NET, Go and MySQL write for a date that was never set."""
    return isinstance(value, str) and len(value) < 36 and value.startswith(("0001-01-01", "0000-00-00"))


def _unit(values: Sequence[Any]) -> str | None:
    """The one word that follows every number, as in "66,079 miles"."""
    units = {found[1] if (found := _MEASURE.fullmatch(str(value))) else None for value in values}
    return units.pop() if len(units) == 1 else None


def is_money(name: str, values: Sequence[Any]) -> bool:
    """By a sign of currency in its values, or by its name. Some may be words, such as "Call us"."""
    if isinstance(values[0], bool | list):
        return False
    named = [word.removesuffix("s") for word in words(name)]
    amounts = [found for value in values[:300] if (found := _AMOUNT.fullmatch(str(value)))]
    if len(amounts) < 0.5 * len(values[:300]):
        return False
    is_named = not _MONEY.isdisjoint(named) or any(word.endswith(("price", "msrp")) for word in named)
    # A total may as well be a count.
    is_named |= named[-1:] in (["total"], ["shipping"]) and any("." in found[2] for found in amounts)
    is_other = bool(named) and (named[-1] in _NOT_AMOUNTS or named[0] in ("is", "has", "show", "number", "num"))
    return any(found[1] or found[4] for found in amounts) or (is_named and not is_other)


def _is_code(name: str) -> bool:
    named = words(name)
    is_count = named[:1] in (("number",), ("no",)) and len(named) > 1
    marked = not _TEXT.isdisjoint(named[-1:]) or bool(re.search(r"zip|postal|postcode|phone|^\w{4,}id$", joined(name)))
    return marked and not is_count


def _money(values: Sequence[Any]) -> list[Reading]:
    texts = [value for value in values if isinstance(value, str)]
    amounts = [found for text in texts if (found := _AMOUNT.fullmatch(text))]
    digits = [found[2].strip() for found in amounts]
    marks = sorted(
        {mark for found in amounts for mark in (found[1], found[3], found[4]) if mark}, key=len, reverse=True
    )
    by_point = all(map(_POINT.fullmatch, digits))
    by_comma = all(map(_COMMA.fullmatch, digits)) and all(isinstance(value, str | int) for value in values)
    # 48.770 may be either, but no price has three decimals beside a sign of currency.
    is_open = by_point and by_comma and any("." in one for one in digits)
    has_comma = by_comma and (not by_point or (is_open and (bool(marks) or any(one[2:3].isdigit() for one in digits))))
    has_comma |= is_open and all(re.fullmatch(r"\d\d+\.\d{3}|\d+", one) for one in digits)
    if not (by_point or has_comma):
        return []
    separators = {character for one in digits for character in one if not character.isdigit()}
    removed = [re.escape(mark) for mark in marks if len(mark) > 1]
    signs = "".join(mark for mark in marks if len(mark) == 1) + "".join(sorted(separators & {"'", "’"}))
    if marks or separators - {"."} or has_comma:
        has_spaces = any(re.search(r"\s", found[0]) for found in amounts)
        removed.append(f"[{signs}{'.' if has_comma else ','}" + r"\s" * has_spaces + "]")
    placeholders = Counter(text for text in texts if not re.search(r"\d", text) and len(text) < 40)
    steps: list[Step] = [("replace", (tuple(sorted(placeholders)), None))] if 0 < len(placeholders) < 6 else []
    steps += [("str.replace_all", ("|".join(removed), ""))] if removed else []
    steps += [("str.replace", (",", "."))] if has_comma else []
    guess = f"its point {'separates thousands' if has_comma else 'is a decimal point'}" if is_open else None
    fine = "it is money, although some values have more than two decimals"
    scales = [(pl.Decimal(14, 2), guess), (pl.Decimal(20, 6), guess or fine), (pl.Decimal(38, 18), fine)]
    return [Reading(dtype, tuple(steps), doubt, misfits) for misfits in (0, 0.1) for dtype, doubt in scales]
