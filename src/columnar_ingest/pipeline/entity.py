"""`Entity` and its parts: where its fields are, how its sources are merged, and how it refers to other entities."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from columnar_ingest.declarations import all_of, require_distinct, require_known, require_name
from columnar_ingest.errors import DeclarationError, nearest
from columnar_ingest.frames import values
from columnar_ingest.frames.expressions import try_condition
from columnar_ingest.frames.extract import Extractor, Field
from columnar_ingest.frames.identity import ID, can_be_key
from columnar_ingest.frames.merge import SOURCES
from columnar_ingest.frames.structs import having
from columnar_ingest.frames.values import element_type
from columnar_ingest.paths import parse_path
from columnar_ingest.pipeline.entity_checks import Check
from columnar_ingest.raw.source import Source
from columnar_ingest.reader.columns import Wanted

RESERVED = (ID, SOURCES, "day", "oem", "market")


@dataclass(frozen=True, eq=False)
class Transform:
    """One source's view of one entity. The types come from the `Entity` that lists it.

    Args:
        name: Names the transformed asset, `<name>_<entity>`, and this source in a merged row.
        source: The source whose responses are read.
        fields: For each column, a path in the record, or a Polars expression over `path(...)` and earlier fields.
            A path can also start at `$envelope`, `$parent`, `$parent.$parent`, `$request` or `$key`. A struct takes
            the path of an object that has its members' names, or a mapping with a path or an expression for each.
        records: The path of this entity's records, if they are not at the source's `records`.
        where: Records for which this expression is false are left out.
        rules: Named expressions that a good row satisfies, besides the entity's. One of the same name replaces that.
        optional: Fields, or single paths, that the origin may leave out of every record of a day.
    """

    name: str
    source: Source
    fields: Mapping[str, Field]
    _: KW_ONLY
    records: str | None = None
    where: pl.Expr | None = None
    rules: Mapping[str, pl.Expr] = field(default_factory=dict)
    optional: Sequence[str] = ()

    def __post_init__(self) -> None:
        require_name(self.name, "a transform")
        all_of(Source, [self.source], f"The transform {self.name!r}")
        if not isinstance(self.fields, Mapping) or not self.fields:
            raise DeclarationError(f"The transform {self.name!r} needs `fields`, such as {{'vin': 'vehicle.vin'}}.")
        self._check_fields(self.fields)
        all_of(pl.Expr, self.where, f"`where` of the transform {self.name!r}")
        object.__setattr__(self, "optional", all_of(str, self.optional, f"`optional` of the transform {self.name!r}"))
        if self.records is not None:
            parse_path(self.records)

    def _check_fields(self, fields: Mapping[str, Field]) -> None:
        for name, value in fields.items():
            if isinstance(value, str):
                Wanted.parse(value)
            elif isinstance(value, Mapping):
                self._check_fields(value)
            elif not isinstance(value, pl.Expr):
                raise DeclarationError(
                    f"The field {name!r} of the transform {self.name!r} is {value!r}. Give a path or a Polars "
                    "expression; a constant is pl.lit(...)."
                )


@dataclass(frozen=True, eq=False)
class ForeignKey:
    """Adds a column with the `entity_id` of the one row of another entity that matches on that day, or else null.

    Args:
        entity: The entity that is referred to.
        on: A column, several, or a mapping from our columns to theirs. A list column of ours gives a list of
            references; a list column of theirs matches by any element.
        name: The column is `<name>_ref`; by default `<entity>_ref`.
    """

    entity: "Entity"
    on: str | Sequence[str] | Mapping[str, str]
    _: KW_ONLY
    name: str | None = None

    def __post_init__(self) -> None:
        all_of(Entity, [self.entity], "A ForeignKey")
        if self.name is not None:
            require_name(self.name, "a foreign key")
        if not self.pairs:
            raise DeclarationError(f"The foreign key to {self.entity.name!r} has no column in `on`.")
        require_known(self.pairs.values(), [ID, *self.entity.columns], f"The foreign key to {self.entity.name!r}")

    @property
    def pairs(self) -> dict[str, str]:
        """Our columns, each with theirs."""
        if isinstance(self.on, Mapping):
            return dict(self.on)
        return {name: name for name in all_of(str, self.on, "`on`")}

    @property
    def column(self) -> str:
        """The name of the column that it adds."""
        return (self.name or self.entity.name).removesuffix("_ref") + "_ref"

    def check_against(self, columns: pl.Schema, owner: str) -> None:
        """Raise `DeclarationError` unless this key fits the `columns` of the entity named `owner`."""
        what = f"The foreign key {self.column!r} of {owner!r}"
        require_known(self.pairs, columns, what)
        if sum(isinstance(columns[name], pl.List) for name in self.pairs) > 1:
            raise DeclarationError(f"{what} has more than one list column, so its references have no order.")
        for ours, theirs in self.pairs.items():
            left, right = element_type(columns[ours]), element_type(self.entity.columns.get(theirs, pl.String()))
            if left.is_nested():
                raise DeclarationError(f"{what} is on the struct {ours!r}. Give what it matches by its own column.")
            if left != right and not (left.is_integer() and right.is_integer()):
                raise DeclarationError(f"{what} compares {ours!r} ({left}) with {theirs!r} ({right}). Use one type.")


@dataclass(frozen=True, eq=False)
class Overlap:
    """The share of each transform's entities that the other must have too.

    Args:
        first: One transform of the entity. The check's result is on its asset.
        second: Another.
        at_least: The lowest share, from 0 to 1: one for both sides, or that of `first` and that of `second`.
        at_most: The highest share, likewise.
        by: The column by which missing entities are counted.
        blocking: On a failure, consolidate neither this entity nor those that refer to it.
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
        if any(isinstance(bound, Sequence) and len(bound) not in (1, 2) for bound in (self.at_least, self.at_most)):
            raise DeclarationError(f"{what} takes as a bound one share, or a pair with one for each side.")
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


@dataclass(frozen=True, eq=False)
class Entity:
    """One kind of thing, such as cars or dealers, with one row for each, merged from its sources.

    Args:
        name: Names the consolidated asset: letters, digits and underscores.
        schema: Each column's Polars type.
        key: A column, a list of columns, or key groups that are tried in order: `[["vin"], ["dealer", "stock"]]`.
        transforms: Its sources, highest priority first.
        foreign_keys: Its references to other entities of the pipeline.
        overlap: How much its sources must have in common: an `Overlap`, or several.
        together: Groups of fields that must come from one record of one source, such as a dealer and its price.
        uncompared: Fields that differ by nature, left out of discrepancies and of changes between days.
        rules: Named expressions that a good row satisfies, applied in each transform that has their columns.
        checks: Conditions on the whole consolidated table, each a `Check`.
        max_drift: The share by which the row count, or a column's fill rate, may fall against recent days.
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
    checks: Sequence[Check] = ()
    max_drift: float = 0.3

    def __post_init__(self) -> None:
        require_name(self.name, "an entity")
        listed = {"transforms": Transform, "foreign_keys": ForeignKey, "uncompared": str, "checks": Check}
        for name, kind in listed.items():
            object.__setattr__(self, name, all_of(kind, getattr(self, name), f"`{name}` of {self.name!r}"))
        self._check_columns()
        self._check_keys()
        self._check_transforms()
        self._check_relations()
        self._check_checks()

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
        """The rules that apply to `transform`: its own, and those of the entity whose columns it has."""
        shared = {
            name: rule for name, rule in self.rules.items() if set(rule.meta.root_names()) <= set(transform.fields)
        }
        return shared | dict(transform.rules)

    def _extractor(self, transform: Transform) -> Extractor:
        require_known(transform.fields, self.columns, f"The transform {transform.name!r} of {self.name!r}")
        records = transform.source.records if transform.records is None else transform.records
        try:
            return Extractor(records, transform.fields, self.columns, transform.where, fetched=transform.source.records)
        except DeclarationError as error:
            raise DeclarationError(f"In the transform {transform.name!r} of {self.name!r}: {error}") from None

    def _check_columns(self) -> None:
        for name, dtype in self.columns.items():
            if name in RESERVED:
                raise DeclarationError(f"{self.name!r} cannot have a column {name!r}: the store adds its own.")
            if not re.fullmatch(r"\w[\w .-]*", name):
                raise DeclarationError(f"{name!r} cannot name a column: use letters, digits and underscores.")
            if not values.is_supported(dtype):
                raise DeclarationError(
                    f"The column {name!r} of {self.name!r} is {dtype}. Use a string, enum, number, boolean, date or "
                    "time type, a struct, or a list of one. What is in a list cannot hold a list again: give that a "
                    "column of its own, with a path such as 'packages[*].options[*]'."
                )
        named = [leaf for name, dtype in self.columns.items() for leaf, _ in having(name, pl.col(name), dtype)]
        require_distinct([*self.columns, *named], f"With the members of its structs, {self.name!r}")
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
        mapped = [set(transform.fields) for transform in self.transforms]
        for name, rule in self.rules.items():
            if (read := set(rule.meta.root_names())) <= set().union(*mapped) and not any(map(read.issubset, mapped)):
                warnings.warn(
                    f"The rule {name!r} of {self.name!r} is never applied, since no one transform has all its columns. "
                    "Make it one of the entity's `checks`.",
                    stacklevel=4,
                )
        for transform, extractor in self.extractors.items():
            _check_rules(transform.rules, extractor.schema)
            known = {*extractor.paths, *extractor.wanted}
            for name in set(transform.optional) - known:
                raise DeclarationError(
                    f"`optional` of the transform {transform.name!r} names {name!r}, which is none of its fields or "
                    f"paths. {nearest(name, known)}"
                )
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

    def _check_checks(self) -> None:
        require_distinct((one.name for one in self.checks), f"`checks` of {self.name!r}")
        added: dict[str, pl.DataType] = {ID: pl.String(), SOURCES: pl.List(pl.String)}
        for key in self.foreign_keys:
            many = any(isinstance(self.columns[name], pl.List) for name in key.pairs)
            added[key.column] = pl.List(pl.String) if many else pl.String()
        for one in self.checks:
            one.check_against(pl.Schema({**self.columns, **added}), self.name)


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
        try_condition(rule, pl.DataFrame(schema=columns), f"the rule {name!r}")
        if not rule.meta.root_names():
            raise DeclarationError(f"The rule {name!r} reads no column.")
