"""`Entity`: one kind of thing, its types, and how its sources are merged."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from columnar_ingest.declarations import all_of, require_distinct, require_known, require_name
from columnar_ingest.errors import DeclarationError
from columnar_ingest.frames import values
from columnar_ingest.frames.extract import Extractor
from columnar_ingest.frames.fields import try_expression
from columnar_ingest.frames.identity import ID, can_be_key
from columnar_ingest.frames.merge import SOURCES
from columnar_ingest.pipeline.relations import ForeignKey, Overlap
from columnar_ingest.pipeline.transform import Transform

_RESERVED = (ID, SOURCES, "day", "oem", "market")


@dataclass(frozen=True, eq=False)
class Entity:
    """One row a thing, merged from `transforms`, highest priority first.

    key:        a column, a list of columns, or key groups that are tried in order: `[["vin"], ["dealer", "stock"]]`.
    together:   groups of fields that must come from one source, such as a dealer and its price.
    uncompared: fields that differ by nature, left out of discrepancies and of changes between days.
    rules:      named expressions that a good row satisfies, applied in each transform that has their columns.
    max_drift:  the share by which the row count, or a column's fill rate, may fall against recent days.
    """

    name: str
    schema: Mapping[str, Any]
    key: str | Sequence[str] | Sequence[Sequence[str]]
    transforms: Sequence[Transform]
    _: KW_ONLY
    foreign_keys: Sequence[ForeignKey] = ()
    overlap: Overlap | Sequence[Overlap] | None = None
    together: Sequence[str] | Sequence[Sequence[str]] = ()
    uncompared: Sequence[str] = ()
    rules: Mapping[str, pl.Expr] = field(default_factory=dict)
    max_drift: float = 0.3

    def __post_init__(self) -> None:
        require_name(self.name, "an entity")
        for name, kind in (("transforms", Transform), ("foreign_keys", ForeignKey), ("uncompared", str)):
            object.__setattr__(self, name, all_of(kind, getattr(self, name), f"`{name}` of {self.name!r}"))
        self._check_columns()
        self._check_keys()
        self._check_transforms()
        self._check_relations()

    @cached_property
    def columns(self) -> pl.Schema:
        try:
            return pl.DataFrame(schema=self.schema).schema
        except (TypeError, ValueError) as error:
            raise DeclarationError(f"The schema of {self.name!r} must map names to Polars types: {error}") from error

    @cached_property
    def key_groups(self) -> list[list[str]]:
        return _groups(self.key)

    @cached_property
    def together_groups(self) -> list[list[str]]:
        return _groups(self.together)

    @cached_property
    def overlaps(self) -> tuple[Overlap, ...]:
        return all_of(Overlap, self.overlap, f"`overlap` of {self.name!r}")

    @cached_property
    def extractors(self) -> dict[Transform, Extractor]:
        return {transform: self._extractor(transform) for transform in self.transforms}

    def rules_of(self, transform: Transform) -> dict[str, pl.Expr]:
        shared = {
            name: rule for name, rule in self.rules.items() if set(rule.meta.root_names()) <= set(transform.fields)
        }
        return shared | dict(transform.rules)

    def _extractor(self, transform: Transform) -> Extractor:
        require_known(transform.fields, self.columns, f"The transform {transform.name!r} of {self.name!r}")
        records = transform.source.records if transform.records is None else transform.records
        try:
            return Extractor(records, transform.fields, self.columns, transform.where)
        except DeclarationError as error:
            raise DeclarationError(f"In the transform {transform.name!r} of {self.name!r}: {error}") from None

    def _check_columns(self) -> None:
        for name, dtype in self.columns.items():
            if name in _RESERVED:
                raise DeclarationError(f"{self.name!r} cannot have a column {name!r}: the store adds its own.")
            if not re.fullmatch(r"\w[\w .-]*", name):
                raise DeclarationError(f"{name!r} cannot name a column: use letters, digits and underscores.")
            if not values.is_supported(dtype):
                raise DeclarationError(
                    f"The column {name!r} of {self.name!r} is {dtype}. Use a string, enum, number, boolean, date or "
                    "time type, or a list of one; give each part of a nested object its own column."
                )
        require_known(self.uncompared, self.columns, f"`uncompared` of {self.name!r}")
        together = [name for group in self.together_groups for name in group]
        require_known(together, self.columns, f"`together` of {self.name!r}")
        require_distinct(together, f"`together` of {self.name!r}")
        if not 0 < self.max_drift <= 1:
            raise DeclarationError(f"`max_drift` of {self.name!r} is a share above 0 and up to 1.")

    def _check_keys(self) -> None:
        if not self.key_groups or not all(self.key_groups):
            raise DeclarationError(f"{self.name!r} needs a `key`, with at least one column in each group.")
        for group in self.key_groups:
            require_known(group, self.columns, f"The key of {self.name!r}")
            for name in group:
                if not can_be_key(self.columns[name]):
                    raise DeclarationError(
                        f"The key column {name!r} of {self.name!r} is {self.columns[name]}, which has no one stable "
                        "spelling. Use a string, integer, decimal or date."
                    )

    def _check_transforms(self) -> None:
        if not self.transforms:
            raise DeclarationError(f"{self.name!r} needs at least one transform.")
        require_distinct((transform.name for transform in self.transforms), f"`transforms` of {self.name!r}")
        _check_rules(self.rules, self.columns)
        for transform, extractor in self.extractors.items():
            _check_rules(transform.rules, extractor.schema)
            if not any(set(group) <= set(transform.fields) for group in self.key_groups):
                keys = " or ".join(map(str, self.key_groups))
                raise DeclarationError(f"The transform {transform.name!r} of {self.name!r} has no key. Map {keys}.")

    def _check_relations(self) -> None:
        added = [key.column for key in self.foreign_keys]
        require_distinct([*self.columns, *added], f"With its foreign keys (see ForeignKey's `name`), {self.name!r}")
        for key in self.foreign_keys:
            key.check_against(self.columns, self.name)
        for overlap in self.overlaps:
            require_known([overlap.by] if overlap.by else [], self.columns, f"`by` of an overlap of {self.name!r}")
            for side in (overlap.first, overlap.second):
                if side not in self.transforms:
                    raise DeclarationError(f"An overlap names {side.name!r}, which is no transform of {self.name!r}.")


def _groups(declared: str | Sequence[str] | Sequence[Sequence[str]]) -> list[list[str]]:
    """A column or a flat list is one group; anything with a list inside is several."""
    if isinstance(declared, str):
        return [[declared]]
    if declared and all(isinstance(part, str) for part in declared):
        return [list(map(str, declared))]
    return [[part] if isinstance(part, str) else list(part) for part in declared or ()]


def _check_rules(rules: Mapping[str, pl.Expr], columns: pl.Schema) -> None:
    for name, rule in rules.items():
        all_of(pl.Expr, [rule], f"The rule {name!r}")
        if not rule.meta.root_names():
            raise DeclarationError(f"The rule {name!r} reads no column.")
        try_expression(rule, pl.DataFrame(schema=columns), f"the rule {name!r}", must_give=pl.Boolean())
