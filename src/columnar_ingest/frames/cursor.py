"""Walking a path through shredded documents, for all rows at once."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import polars as pl

from columnar_ingest.frames import tokens
from columnar_ingest.frames.shape import Use
from columnar_ingest.frames.shred import Shredded
from columnar_ingest.paths import Elements, Index, Key, NamedBy, Path, Pick, Step, Values

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Level:
    """What a wildcard made: for each row its owner in the level `above`, and the key that it stood under."""

    above: "Level | None"
    owners: pl.Series
    keys: pl.Series | None = None


@dataclass(frozen=True, eq=False)
class Cursor:
    """Some `rows` of a place: None for all of them, and a null where the path found nothing.

    `misfits` has a token for each row that met a wrong shape on the way here, and is None if no row did.
    """

    place: Shredded
    rows: pl.Series | None = None
    level: Level | None = None
    misfits: pl.Series | None = None
    _known: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return self.place.rows if self.rows is None else len(self.rows)

    def follow(self, steps: tuple[Step, ...], record: "Cursor") -> "Cursor":
        """Walk `steps`. `record` is where the paths in `{braces}` start."""
        if not steps:
            return self
        return self._once((steps[0], id(record)), lambda: self._step(steps[0], record)).follow(steps[1:], record)

    def tokens(self) -> pl.Series:
        own = self._own(tokens.column(self.place.tokens))
        return own if self.misfits is None else self.misfits.fill_null(own)

    def owners_in(self, level: Level | None) -> pl.Series:
        """For each row, its owner in an outer `level`."""
        owners, here = _numbers(len(self)), self.level
        while here is not level and here is not None:
            owners, here = here.owners.gather(owners), here.above
        return owners

    def present(self) -> pl.Series:
        """Whether each row has anything but null here. The place must be `watched`."""
        return self._own(~_numbers(self.place.rows).is_in(self.place.nulls)).fill_null(False)

    def keep(self, mask: pl.Series) -> "Cursor":
        if mask.all():
            return self
        kept = mask.arg_true()
        misfits = None if self.misfits is None else self.misfits.gather(kept)
        return Cursor(
            self.place, kept if self.rows is None else self.rows.gather(kept), Level(self.level, kept), misfits
        )

    def spread(self, use: Use) -> "Cursor":
        """Every item of each row. A row of the wrong shape gives one misfit."""
        return self._once(use, lambda: self._spread(use))

    def _step(self, step: Step, record: "Cursor") -> "Cursor":
        match step:
            case Key(name):
                return Cursor(self.place.keys[name], self.rows, self.level, self._misfits_as(Use.KEYS))
            case Elements():
                return self.spread(Use.ELEMENTS)
            case Values():
                return self.spread(Use.VALUES)
            case Index(position):
                owner = pl.col("owner")
                edge = owner.search_sorted(owner, "left" if position >= 0 else "right")
                return self._first(Use.ELEMENTS, pl.int_range(pl.len(), dtype=pl.Int64) - edge == position)
            case Pick(path, equals):
                return self._first(Use.ELEMENTS, pl.lit(self.spread(Use.ELEMENTS)._text(path)) == equals)
            case NamedBy(path):
                members = self.spread(Use.VALUES)
                wanted = record._text(path).gather(members.owners_in(record.level))
                return self._first(Use.VALUES, pl.lit(cast(Level, members.level).keys) == pl.lit(wanted))

    def _text(self, path: Path) -> pl.Series:
        def read() -> pl.Series:
            found = self.follow(path.steps, self).tokens().alias("token")
            return found.to_frame().select(tokens.text_of(found)).to_series()

        return self._once(path, read)

    def _first(self, use: Use, matches: pl.Expr) -> "Cursor":
        """For each row, the first of its items that `matches`."""
        items, owner = self.spread(use), pl.col("owner")
        rows = _numbers(len(items)) if items.rows is None else items.rows
        found = pl.DataFrame({"owner": cast(Level, items.level).owners, "row": rows}).filter(matches)
        found = found.filter(owner.ne_missing(owner.shift()))
        chosen = pl.Series(dtype=pl.UInt32).clear(len(self)).scatter(found["owner"], found["row"])
        return Cursor(items.place, chosen, self.level, self._misfits_as(use))

    def _spread(self, use: Use) -> "Cursor":
        sizes = pl.Series("size", self.place.sizes[use], pl.UInt32)
        spans = pl.DataFrame({"size": self._own(sizes), "end": self._own(sizes.cum_sum())}).with_row_index("owner")
        size, end = pl.col("size"), pl.col("end")
        items = spans.filter(size > 0).select("owner", row=pl.int_ranges(end - size, end, dtype=pl.UInt32))
        owners, rows = items.explode("row").get_columns()
        keys = pl.Series(self.place.names, dtype=pl.String).gather(rows) if use is Use.VALUES else None
        misfits = self._misfits_as(use)
        if misfits is not None:
            misfits = misfits.gather(owners)
        return Cursor(
            self.place.items[use], None if self.rows is None else rows, Level(self.level, owners, keys), misfits
        )

    def _misfits_as(self, use: Use) -> pl.Series | None:
        found = self.place.misfits[use]
        if not found:
            return self.misfits
        here = self._own(_numbers(self.place.rows)).replace_strict(found, default=None, return_dtype=pl.String)
        return here if self.misfits is None else self.misfits.fill_null(here)

    def _own(self, column: pl.Series) -> pl.Series:
        return column if self.rows is None else column.gather(self.rows)

    def _once(self, name: Hashable, make: Callable[[], T]) -> T:
        if name not in self._known:
            self._known[name] = make()
        return cast(T, self._known[name])


def _numbers(count: int) -> pl.Series:
    return pl.int_range(count, dtype=pl.UInt32, eager=True)
