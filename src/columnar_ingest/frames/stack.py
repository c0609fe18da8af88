"""Frames of different days, one below the other, whatever happened to their columns."""

from collections.abc import Sequence

import polars as pl

from columnar_ingest.frames.values import element_type


def stack(frames: Sequence[pl.LazyFrame], *, last: Sequence[str] = ()) -> pl.LazyFrame:
    """By column name, each column in a type that holds all its values. The columns in `last` go to the end."""
    return pl.concat(harmonize(frames), how="diagonal").select(pl.exclude(last), *last)


def harmonize(frames: Sequence[pl.LazyFrame]) -> list[pl.LazyFrame]:
    """The frames, with each column that several of them have in one type."""
    schemas = [frame.collect_schema() for frame in frames]
    types: dict[str, dict[pl.DataType, None]] = {}
    for schema in schemas:
        for name, dtype in schema.items():
            types.setdefault(name, {})[dtype] = None
    wider = {name: _common_type(list(found)) for name, found in types.items() if len(found) > 1}
    return [
        frame.with_columns(_widened(name, schema[name], dtype) for name, dtype in wider.items() if name in schema)
        for frame, schema in zip(frames, schemas, strict=True)
    ]


def _common_type(types: Sequence[pl.DataType]) -> pl.DataType:
    """Polars' own supertype makes a number of a date, and has none for two enums, or for a value and a list."""
    types = [dtype for dtype in types if dtype != pl.Null] or types
    if any(isinstance(dtype, pl.List) for dtype in types):
        return pl.List(_common_type([element_type(dtype) for dtype in types]))
    zones = {dtype.time_zone for dtype in types if isinstance(dtype, pl.Datetime)}
    related = (
        all(dtype == types[0] for dtype in types)
        or all(dtype.is_numeric() for dtype in types)
        or all(dtype == pl.Struct for dtype in types)
        or (all(dtype in (pl.Date, pl.Datetime) for dtype in types) and len(zones) == 1)
    )
    if not related:
        return pl.String()
    return pl.concat([pl.DataFrame(schema={"": dtype}) for dtype in types], how="vertical_relaxed").dtypes[0]


def _widened(name: str, own: pl.DataType, wider: pl.DataType) -> pl.Expr:
    value = pl.col(name)
    if isinstance(wider, pl.List) and not isinstance(own, pl.List):
        value = pl.when(value.is_not_null()).then(pl.concat_list(value))
    return value.cast(wider)
