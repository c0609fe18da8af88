"""`Transform`: where an entity's fields are in one source's responses."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field

import polars as pl

from columnar_ingest.declarations import all_of, require_name
from columnar_ingest.errors import DeclarationError
from columnar_ingest.frames.fields import Field
from columnar_ingest.paths import parse_path
from columnar_ingest.raw.source import Source
from columnar_ingest.reader.columns import Wanted


@dataclass(frozen=True, eq=False)
class Transform:
    """One source's view of one entity. The types come from the `Entity` that lists it.

    fields:  for each column, a path in the record, or a Polars expression over `path(...)` and earlier fields.
             A path can also start at `$envelope`, `$parent`, `$request` or `$key`.
    records: where this entity's records are, if not at the source's `records`.
    where:   records for which this is false are left out.
    rules:   named expressions that a good row satisfies, besides the entity's.
    """

    name: str
    source: Source
    fields: Mapping[str, Field]
    _: KW_ONLY
    records: str | None = None
    where: pl.Expr | None = None
    rules: Mapping[str, pl.Expr] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_name(self.name, "a transform")
        all_of(Source, [self.source], f"The transform {self.name!r}")
        if not isinstance(self.fields, Mapping) or not self.fields:
            raise DeclarationError(f"The transform {self.name!r} needs `fields`, such as {{'vin': 'vehicle.vin'}}.")
        for name, value in self.fields.items():
            if isinstance(value, str):
                Wanted.parse(value)
            elif not isinstance(value, pl.Expr):
                raise DeclarationError(
                    f"The field {name!r} of the transform {self.name!r} is {value!r}. Give a path or a Polars "
                    "expression; a constant is pl.lit(...)."
                )
        all_of(pl.Expr, self.where, f"`where` of the transform {self.name!r}")
        if self.records is not None:
            parse_path(self.records)
