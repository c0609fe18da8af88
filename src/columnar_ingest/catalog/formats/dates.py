"""Dates such as 01/07/26, which only a file's other dates can settle."""

from collections.abc import Sequence

import polars as pl

from columnar_ingest.catalog.syntax.base import NO_TEXT, Findings, examples

_DATE = r"^(?P<a>[0-9]{1,2})(?P<sign>[-/.]) ?(?P<b>[0-9]{1,2})[-/.] ?(?P<year>[0-9]{4}|[0-9]{2})\b"
# Korean and Basque write the year first. That shows in a day of one digit, or in how they write the time.
_YEAR_FIRST = r"^[0-9]{2}(?:\. [0-9]{1,2}\. (?:[0-9]\.|[0-9]{2}\. 오)|/[0-9]{1,2}/[0-9]{1,2} \([0-9]+:)"
_KOREAN_OR_CROATIAN = r"^[1-9][0-9]\. [1-9][0-9]?\. [1-9][0-9]\.$"
_A, _B, _YEAR, _SIGN = map(pl.col, ("a", "b", "year", "sign"))


def in_iso_order(
    frame: pl.DataFrame, dates: Sequence[pl.Expr], others: Sequence[pl.Expr] = (), guesses: Findings | None = None
) -> list[pl.Expr]:
    """`dates` with the year first. One with a day past the 12th shows their order, or else one among `others`.

    If none does, they stay as they are; or with `guesses`, which gets a note, the month is taken to come first.
    Nothing is guessed among `dates` that show both orders.
    """
    if (written := _distinct(frame, dates)).is_empty():
        return list(dates)
    samples = pl.concat([written, _distinct(frame, [text.first(ignore_nulls=True) for text in others])])
    if samples["text"].str.contains(_YEAR_FIRST).any():
        return [date if date is NO_TEXT else date.str.replace(r"^[0-9]{2}(?:\. |/[1-9])", "20$0") for date in dates]
    if (own := _parts(written.remove(pl.col("text").str.contains(_KOREAN_OR_CROATIAN)))).is_empty():
        return list(dates)
    if own.select((_A > 12).any() & (_B > 12).any()).item():
        day_first = guesses = None
    elif (day_first := _is_day_first(own)) is None:
        day_first = _is_day_first(_parts(_distinct(frame, [text.str.head(10) for text in others])))
    is_open = (_A <= 12) & (_B <= 12) & (_A != _B) & (_SIGN != ".")
    if day_first is None and guesses is None:
        own = own.remove(is_open)
    elif day_first is None and guesses and (texts := own.filter(is_open, _SIGN == "/")["text"].sort()).len():
        guesses.notes.append(
            f"No date shows whether the day or the month comes first, and the month was taken: {examples(texts)}."
        )
    swapped = (_A > 12) | ((_B <= 12) & (_SIGN != "/" if day_first is None else pl.lit(day_first)))
    month, day = pl.when(swapped).then(_B).otherwise(_A), pl.when(swapped).then(_A).otherwise(_B)
    iso = pl.format("{}-{}-{}", pl.when(_YEAR < 100).then(_YEAR + 2000).otherwise(_YEAR), month, day)
    spelt = own.select("text", iso=iso + pl.col("text").str.replace(_DATE, ""))
    return [date if date is NO_TEXT else date.replace(spelt["text"], spelt["iso"]) for date in dates]


def _distinct(frame: pl.DataFrame, texts: Sequence[pl.Expr]) -> pl.DataFrame:
    return pl.concat(frame.select(text=text.unique()) for text in (NO_TEXT, *texts)).drop_nulls().unique()


def _parts(distinct: pl.DataFrame) -> pl.DataFrame:
    found = distinct.with_columns(part=pl.col("text").str.extract_groups(_DATE)).unnest("part").drop_nulls()
    return found.with_columns(pl.col("a", "b", "year").cast(pl.Int32))


def _is_day_first(parts: pl.DataFrame) -> bool | None:
    day_first, month_first = parts.select(a=(_A > 12).any(), b=(_B > 12).any()).row(0)
    return None if day_first == month_first else bool(day_first)
