"""What every syntax shares: the findings of reading a feed, and the table that CSV and XML give."""

import re
import threading
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import polars as pl

from columnar_ingest.errors import CatalogError, InputError, LimitError
from columnar_ingest.paths import Step

_EXAMPLES = 3
_LISTED = 40
MAX_RECORDS = 5_000_000

# The column that says why a record cannot be trusted. No plain name has an underscore.
FAULT = "_fault"
FAULT_TYPE = pl.Struct({"field": pl.String, "text": pl.String, "reason": pl.String})
NO_TEXT = pl.lit(None, pl.String)

# By identity, since `==` on expressions builds another.
_CLEAN: WeakValueDictionary[int, pl.Expr] = WeakValueDictionary({id(NO_TEXT): NO_TEXT})


def known_clean(text: pl.Expr) -> pl.Expr:
    """Vouch that it is never blank and has no space around it, which saves copying it to make sure."""
    _CLEAN[id(text)] = text
    return text


def is_clean(text: pl.Expr) -> bool:
    return id(text) in _CLEAN


class UnknownLayoutError(InputError):
    """The feed can be read, and no format fits it."""


@dataclass
class Findings:
    """Any reason makes the snapshot `short`. `cut` means that a document ends early, perhaps inside a product.

    `max_records` and `footer` are the flow's settings. `read_as` has the feed's wrappings, encoding, syntax and format,
    and `under_table` the lines of the footer that was found.
    """

    max_records: int = MAX_RECORDS
    footer: str | None = None
    cancel: threading.Event = field(default_factory=threading.Event)
    reasons: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    cut: bool = False
    read_as: dict[str, Any] = field(default_factory=dict)
    under_table: list[str] = field(default_factory=list, kw_only=True)

    def cut_off(self, reason: str) -> None:
        self.cut = True
        self.reasons.append(reason)

    def leave_out(self, footer: Sequence[str]) -> None:
        self.under_table += footer
        self.notes.append(f"Text under the table was left out: {examples(footer)}.")

    def check_count(self, records: int) -> None:
        if records > self.max_records:
            raise LimitError(
                f"The feed has more than the limit of {self.max_records:,} records. "
                "Raise `max_records` in the flow's configuration."
            )

    def check_cancelled(self) -> None:
        if self.cancel.is_set():
            raise CatalogError("The mapping was cancelled.")


class Envelope(NamedTuple):
    """What a document has around its records. `load` gives it as Python objects, and `steps` lead to the records."""

    load: Callable[[], Any] = dict
    steps: Sequence[Step] = ()


def examples(values: Iterable[object]) -> str:
    """The first few values, quoted and short enough for a message."""
    shown = [repr(value)[:80] for value, _ in zip(values, range(_EXAMPLES + 1), strict=False)]
    return ", ".join([*shown[:_EXAMPLES], "…"] if len(shown) > _EXAMPLES else shown)


def listing(names: Sequence[str]) -> str:
    """Names to choose from, quoted."""
    shown = ", ".join(repr(name[:120]) for name in names[:_LISTED]) or "none"
    return shown if len(names) <= _LISTED else f"{shown} and {len(names) - _LISTED:,} more"


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """`name` without case, accents, spaces or punctuation, so that all spellings of a header are equal."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKD", name.casefold()).strip().removeprefix("g:"))


def column_names(header: Sequence[str]) -> list[str]:
    """Plain names. One that is blank or taken is replaced by its position."""
    names: dict[str, None] = {}
    for position, name in enumerate(map(plain_name, header)):
        names[name if name and name not in names else f"#{position}"] = None
    return list(names)


@dataclass(frozen=True)
class Table:
    """`frame` has a String column for each entry of `header`, named by `column_names`, and then `FAULT`.

    `amounts` has a workbook's columns with numbers such as 1.299 once more, spelt so that they cannot be thousands.
    """

    header: Sequence[str]
    frame: pl.DataFrame
    findings: Findings
    amounts: pl.DataFrame | None = field(default=None, kw_only=True)

    def has(self, *names: str) -> bool:
        return any(plain_name(name) in self.frame for name in names)

    def column(self, *names: str) -> pl.Expr:
        """The first of the named columns that the table has. `NO_TEXT` if there is none, or if it is empty."""
        name = next((name for name in map(plain_name, names) if name in self.frame), None)
        return pl.col(name) if name and self.frame[name].count() else NO_TEXT
