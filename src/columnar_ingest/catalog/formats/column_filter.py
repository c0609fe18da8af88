"""A column mapping's `where`: checking its stored tests, and leaving out the rows that fail one."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

import polars as pl

from columnar_ingest.catalog.formats.base import clean, fault
from columnar_ingest.catalog.formats.column_values import (
    MAX_DEPTH,
    check_keys,
    parse_number,
    parse_regex,
    parse_word,
    spellings,
)
from columnar_ingest.catalog.syntax.base import FAULT, Findings, examples
from columnar_ingest.catalog.values import EXACT, decimal_separator, read_signed
from columnar_ingest.catalog.words import NO, YES
from columnar_ingest.errors import InputError, counted

_KEYS = ("not", "regex", "filled", "above", "below")
_NO_NUMBER = "`where` compares it with a number, and it is none or could be read in two ways"


@dataclass(frozen=True)
class Condition:
    """What a cell must be for its row to be kept: all that is given. `among` is in lower case."""

    among: tuple[str, ...] = ()
    negated: "Condition | None" = None
    regex: str | None = None
    filled: bool | None = None
    above: Decimal | None = None
    below: Decimal | None = None

    @property
    def compares(self) -> bool:
        """Whether it reads the cell as a number."""
        return self.above is not None or self.below is not None or bool(self.negated and self.negated.compares)

    def holds(self, cells: pl.Series, separator: str | None) -> pl.Series:
        """Null where a number is due and cannot be read."""
        texts, tests = cells.fill_null(""), []
        if self.among:
            is_among = pl.any_horizontal(said.is_in(self.among) for said in spellings(pl.lit(cells)))
            tests.append(pl.select(is_among).to_series())
        if self.negated:
            tests.append(~self.negated.holds(cells, separator))
        if self.regex:
            tests.append(texts.str.contains(self.regex))
        if self.filled is not None:
            tests.append(cells.is_not_null() == self.filled)
        if self.above is not None or self.below is not None:
            separator = separator or decimal_separator(cells.to_frame(), [pl.first().str.strip_chars_start("'+-−")])
            # 1,500 is above zero, however it is read.
            one, *other = (self._is_between(read_signed(cells, sign)[0].cast(EXACT)) for sign in separator or ".,")
            tests.append(cells.is_not_null() & (one.set(one != other[0], None) if other else one))
        return pl.select(pl.all_horizontal(map(pl.lit, tests))).to_series()

    def _is_between(self, numbers: pl.Series) -> pl.Series:
        if self.above is None or self.below is None:
            return numbers < self.below if self.above is None else numbers > self.above
        return (numbers > self.above) & (numbers < self.below)


def parse_condition(data: object, depth: int = 0) -> Condition:
    """Raises `ValueError`."""
    if data in ([], {}) or depth > MAX_DEPTH:
        raise ValueError(f"give a text, a list of texts, or any of {', '.join(_KEYS)}, nested at most {MAX_DEPTH} deep")
    if isinstance(data, bool):
        return Condition(among=tuple((YES if data else NO).split(",")))
    if not isinstance(data, dict):
        texts = data if isinstance(data, list) else [data]
        return Condition(among=tuple(map(parse_word, texts)))
    check_keys(data, _KEYS)
    if not isinstance(data.get("filled", True), bool):
        raise ValueError("`filled` is true or false")
    return Condition(
        negated=parse_condition(data["not"], depth + 1) if "not" in data else None,
        regex=parse_regex(data["regex"]) if "regex" in data else None,
        filled=data.get("filled"),
        above=parse_number(data["above"]) if "above" in data else None,
        below=parse_number(data["below"]) if "below" in data else None,
    )


def kept_rows(
    frame: pl.DataFrame,
    where: Mapping[str, tuple[pl.Expr, Condition]],
    findings: Findings,
    *,
    doubtful: pl.Expr,
    separator: str | None,
    allow_empty: bool,
) -> pl.DataFrame:
    """`where` has the cells and the condition of each column. A row that cannot be judged stays, to be rejected."""
    cells = frame.with_columns(clean(text).alias(f"_{name}") for name, (text, _) in where.items())
    tests = {name: condition.holds(cells[f"_{name}"], separator) for name, (_, condition) in where.items()}
    unread = [
        fault(pl.lit(test).is_null(), name, pl.lit(cells[f"_{name}"]), _NO_NUMBER) for name, test in tests.items()
    ]
    passes = pl.all_horizontal(map(pl.lit, tests.values())).fill_null(True)
    keep = frame.select(passes.alias("keep") | doubtful.fill_null(False)).to_series()
    kept = frame.with_columns(pl.coalesce(FAULT, *unread)).filter(keep)
    findings.read_as["left_out"] = left_out = frame.height - kept.height
    if kept.is_empty() and not allow_empty:
        name = min(tests, key=lambda name: tests[name].sum())
        seen = examples(cells[f"_{name}"].fill_null("").unique(maintain_order=True))
        raise InputError(
            f"`where` leaves none of the feed's {counted(frame.height, 'row')}: {name!r} has {seen}. "
            "Correct it, or set `allow_empty` if the shop may have no product."
        )
    if left_out:
        findings.notes.append(f"`where` left out {left_out:,} of {counted(frame.height, 'row')}.")
    return kept
