"""One place in many decoded documents at once.

Each step moves the whole column with `map`, `chain` and Polars, so no Python runs for each record unless a value
has the wrong shape.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from itertools import chain, repeat
from operator import length_hint, ne
from types import NoneType
from typing import Any, TypeVar, cast

import msgspec
import polars as pl

from columnar_ingest.frames import tokens
from columnar_ingest.frames.shape import Shape, Use
from columnar_ingest.paths import Elements, Index, Key, NamedBy, Path, Pick, Step, Values

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Level:
    """What a wildcard made: for each value its row in the level `above`, and the key that it stood under."""

    above: "Level | None"
    owners: pl.Series
    keys: pl.Series | None = None


@dataclass(frozen=True, eq=False)
class Cursor:
    """`misfits` has a token for each row that met a wrong shape on the way here, and is None if no row did."""

    shape: Shape
    values: list[Any]
    level: Level | None = None
    misfits: pl.Series | None = None
    _known: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def follow(self, steps: tuple[Step, ...], record: "Cursor") -> "Cursor":
        """Walk `steps`. `record` is where the paths in `{braces}` start."""
        if not steps:
            return self
        return self._once((steps[0], id(record)), lambda: self._step(steps[0], record)).follow(steps[1:], record)

    def tokens(self) -> pl.Series:
        return self._once("tokens", lambda: _either(self.misfits, tokens.column(self.values)))

    def owners_in(self, level: Level | None) -> pl.Series:
        """For each value, its row in an outer `level`."""
        owners, here = pl.int_range(len(self.values), dtype=pl.UInt32, eager=True), self.level
        while here is not level and here is not None:
            owners, here = here.owners.gather(owners), here.above
        return owners

    def present(self) -> pl.Series:
        """Whether each row has anything but null here."""
        absent = self.shape.absent
        if absent not in self.values:
            return pl.repeat(True, len(self.values), eager=True)
        return pl.Series(list(map(ne, self.values, repeat(absent))), dtype=pl.Boolean)

    def keep(self, mask: pl.Series) -> "Cursor":
        if mask.all():
            return self
        rows = mask.arg_true()
        misfits = None if self.misfits is None else self.misfits.gather(rows)
        return Cursor(self.shape, list(map(self.values.__getitem__, rows.to_list())), Level(self.level, rows), misfits)

    def spread(self, use: Use) -> "Cursor":
        """Every element or value of each row. A row of the wrong shape gives one misfit."""
        return self._once(("spread", use), lambda: self._spread(use))

    def _step(self, step: Step, record: "Cursor") -> "Cursor":
        match step:
            case Key(name):
                objects, child = self._as(Use.KEYS), self.shape.keys[name]
                values = map(getattr, objects.values, repeat(self.shape.attribute(name)), repeat(child.absent))
                return Cursor(child, list(values), self.level, objects.misfits)
            case Elements():
                return self.spread(Use.ELEMENTS)
            case Values():
                return self.spread(Use.VALUES)
            case Index(position):
                owner = pl.col("owner")
                place = pl.int_range(pl.len(), dtype=pl.Int64) - owner.search_sorted(
                    owner, "left" if position >= 0 else "right"
                )
                return self._first(Use.ELEMENTS, place == position)
            case Pick(path, equals):
                elements = self.spread(Use.ELEMENTS)
                return self._first(Use.ELEMENTS, pl.lit(elements._text(path)) == equals)
            case NamedBy(path):
                members = self.spread(Use.VALUES)
                wanted = record._text(path).gather(members.owners_in(record.level))
                return self._first(Use.VALUES, pl.lit(cast(Level, members.level).keys) == pl.lit(wanted))

    def _text(self, path: Path) -> pl.Series:
        def read() -> pl.Series:
            found = self.follow(path.steps, self).tokens().to_frame("token")
            return found.select(tokens.text(pl.col("token"))).to_series()

        return self._once(path, read)

    def _first(self, use: Use, matches: pl.Expr) -> "Cursor":
        """For each row, the first of its items that `matches`."""
        items = self.spread(use)
        owners = cast(Level, items.level).owners.to_frame("owner")
        found = owners.with_row_index("item").filter(matches).filter(pl.col("owner").is_first_distinct())
        rows = pl.repeat(len(items.values), len(self.values), dtype=pl.UInt32, eager=True)
        rows.scatter(found["owner"], found["item"])
        values = list(map([*items.values, items.shape.absent].__getitem__, rows.to_list()))
        return Cursor(items.shape, values, self.level, self._as(use).misfits)

    def _spread(self, use: Use) -> "Cursor":
        source, item = self._as(use), self.shape.items[use]
        containers = source.values
        if source.misfits is not None:
            containers = list(containers)
            for row in source.misfits.is_not_null().arg_true():
                containers[row] = {"": item.absent} if use is Use.VALUES else [item.absent]
        sizes = pl.Series("size", list(map(length_hint, containers)), pl.UInt32).to_frame()
        owners = sizes.select(pl.int_range(pl.len(), dtype=pl.UInt32).repeat_by("size").explode()).to_series()
        filled = list(filter(None, containers))
        keys = pl.Series(list(chain.from_iterable(filled)), dtype=pl.String) if use is Use.VALUES else None
        values = list(chain.from_iterable(map(dict.values, filled) if use is Use.VALUES else filled))
        misfits = None if source.misfits is None else source.misfits.gather(owners)
        return Cursor(item, values, Level(self.level, owners, keys), misfits)

    def _as(self, use: Use) -> "Cursor":
        """The values as the containers that `use` wants, with None and a misfit for those that are not."""
        return self._once(use, lambda: self._checked(use))

    def _checked(self, use: Use) -> "Cursor":
        values = self.values
        if self.shape.use is Use.TOKEN:
            values = _decode_again(values, self.shape.decoded_as(use))
        wanted = {Use.KEYS: self.shape.container(use), Use.VALUES: dict}.get(use, list)
        kinds = set(map(type, values)) - {NoneType}
        if kinds <= {wanted}:
            return replace(self, values=values)
        if use is Use.RECORDS:
            values = self._records_as_lists(values)
        reason = "not an object" if use in (Use.KEYS, Use.VALUES) else "not a list"
        odd = [value is not None and type(value) is not wanted for value in values]
        misfits = [
            tokens.misfit(reason, msgspec.json.encode(value)) if is_odd and value != "" else None
            for value, is_odd in zip(values, odd, strict=True)
        ]
        fitting = [None if is_odd else value for value, is_odd in zip(values, odd, strict=True)]
        return Cursor(self.shape, fitting, self.level, _either(self.misfits, pl.Series(misfits, dtype=pl.String)))

    def _records_as_lists(self, values: list[Any]) -> list[Any]:
        record = self.shape.items[Use.RECORDS]

        def listed(value: Any) -> Any:
            if record.use in (Use.KEYS, Use.VALUES):
                return [value]
            return _decode_again([msgspec.json.encode(value)], record.decoded_as())

        return [listed(value) if isinstance(value, dict | msgspec.Struct) else value for value in values]

    def records(self) -> "Cursor":
        """The records here: the elements of a list, or an object as it is."""
        record = self.shape.items[Use.RECORDS]
        decoded = self.shape.use is Use.RECORDS and record.use is Use.KEYS
        if decoded and set(map(type, self.values)) <= {record.container(Use.KEYS), NoneType}:
            return Cursor(record, self.values, self.level, self.misfits)
        return self.spread(Use.RECORDS)

    def _once(self, name: Hashable, make: Callable[[], T]) -> T:
        if name not in self._known:
            self._known[name] = make()
        return cast(T, self._known[name])


def _decode_again(texts: list[Any], shape: Any) -> list[Any]:
    return msgspec.json.decode(b"[" + b",".join(texts) + b"]", type=list[shape])


def _either(first: pl.Series | None, second: pl.Series) -> pl.Series:
    return second if first is None else first.fill_null(second)
