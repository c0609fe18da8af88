"""`ForeignKey` and `Overlap`: how an entity relates to another, and its sources to each other."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

import polars as pl

from columnar_ingest.declarations import all_of, require_known, require_name
from columnar_ingest.errors import DeclarationError
from columnar_ingest.frames.identity import ID
from columnar_ingest.frames.values import element_type
from columnar_ingest.pipeline.transform import Transform

if TYPE_CHECKING:
    from columnar_ingest.pipeline.entity import Entity


@dataclass(frozen=True, eq=False)
class ForeignKey:
    """Adds `<entity>_ref`, or `<name>_ref`: the `entity_id` of the one row of `entity` that matches on that day.

    `on` is a column, several, or a mapping from our columns to theirs. A list column of ours gives a list of
    references; a list column of theirs matches by any element.
    """

    entity: "Entity"
    on: str | Sequence[str] | Mapping[str, str]
    _: KW_ONLY
    name: str | None = None

    def __post_init__(self) -> None:
        from columnar_ingest.pipeline.entity import Entity

        all_of(Entity, [self.entity], "A ForeignKey")
        if self.name is not None:
            require_name(self.name, "a foreign key")
        if not self.pairs:
            raise DeclarationError(f"The foreign key to {self.entity.name!r} has no column in `on`.")
        require_known(self.pairs.values(), [ID, *self.entity.columns], f"The foreign key to {self.entity.name!r}")

    @property
    def pairs(self) -> dict[str, str]:
        if isinstance(self.on, Mapping):
            return dict(self.on)
        return {name: name for name in all_of(str, self.on, "`on`")}

    @property
    def column(self) -> str:
        return (self.name or self.entity.name).removesuffix("_ref") + "_ref"

    def check_against(self, columns: pl.Schema, owner: str) -> None:
        what = f"The foreign key {self.column!r} of {owner!r}"
        require_known(self.pairs, columns, what)
        if sum(isinstance(columns[name], pl.List) for name in self.pairs) > 1:
            raise DeclarationError(f"{what} has more than one list column, so its references have no order.")
        for ours, theirs in self.pairs.items():
            left, right = element_type(columns[ours]), element_type(self.entity.columns.get(theirs, pl.String()))
            if left != right and not (left.is_integer() and right.is_integer()):
                raise DeclarationError(f"{what} compares {ours!r} ({left}) with {theirs!r} ({right}). Use one type.")


@dataclass(frozen=True, eq=False)
class Overlap:
    """The share of each transform's entities that the other must have too.

    `at_least` and `at_most` are one share for both sides, or a pair: that of `first`, then that of `second`.
    `by` is the column by which missing entities are counted. If `blocking`, nothing is consolidated on a failure.
    """

    first: Transform
    second: Transform
    _: KW_ONLY
    at_least: float | tuple[float, float] = 0.0
    at_most: float | tuple[float, float] = 1.0
    by: str | None = None
    blocking: bool = False

    def __post_init__(self) -> None:
        all_of(Transform, [self.first, self.second], "An Overlap")
        what = f"The overlap of {self.first.name!r} and {self.second.name!r}"
        if self.first is self.second:
            raise DeclarationError(f"{what} needs two different transforms.")
        if not all(0 <= low <= high <= 1 for low, high in self.ranges):
            raise DeclarationError(f"{what} needs 0 <= at_least <= at_most <= 1. Ninety percent is 0.9.")
        if all(bounds == (0, 1) for bounds in self.ranges):
            raise DeclarationError(f"{what} could never fail. Give `at_least` or `at_most`.")

    @property
    def ranges(self) -> list[tuple[float, float]]:
        """The lowest and highest coverage of `first`, then of `second`."""
        lows, highs = (
            bound if isinstance(bound, Sequence) else (bound,) * 2 for bound in (self.at_least, self.at_most)
        )
        return [(lows[0], highs[0]), (lows[-1], highs[-1])]
