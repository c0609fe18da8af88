"""Whether a sale is on."""

import re
from datetime import date, datetime, time, tzinfo

import polars as pl

_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(.*)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})(.*)")
_CLOCK = re.compile(r"[T ]\s*(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?)\s*([AP]M)?\s*(Z|UTC|[+-]\d\d(?::?\d\d)?)?")

UNREADABLE = "not a date, or its day and month could be swapped; write it as 2026-12-31 or 2026-12-31T23:59+01:00"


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
