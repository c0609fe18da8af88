"""A column that is a struct, or a list of them: taken apart into leaves, typed like any field, and put together.

A leaf is named by its way from the column, as in `options.price`. Below a list, it is a list with one value an element.
"""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

import polars as pl

from columnar_ingest.errors import DeclarationError, nearest
from columnar_ingest.frames.values import element_type, members
from columnar_ingest.paths import key_text
from columnar_ingest.reader.columns import Wanted

Field: TypeAlias = str | pl.Expr | Mapping[str, "Field"]

LEAF = "$leaf:"
_ROW, _LENGTH = "$row", "$length"


def leaves(
    name: str, field: Field, dtype: pl.DataType, *, listed: bool = False
) -> Iterator[tuple[str, str | pl.Expr, pl.DataType]]:
    """The name, the path or expression, and the type of each leaf that `field` gives. Any other column is its own."""
    inner = members(dtype)
    if isinstance(field, Mapping):
        _require_members(name, field, dtype)
    elif not inner:
        yield name, field, pl.List(dtype) if listed else dtype
        return
    listed = listed or isinstance(dtype, pl.List)
    if isinstance(field, str):
        wanted = Wanted.parse(field)
        start = field or "$"
        start += "[*]" if isinstance(dtype, pl.List) and not wanted.path.many else ""
        field = {member: start + key_text(member) for member in inner}
    elif isinstance(field, pl.Expr):
        field = {
            member: field.list.eval(pl.element().struct.field(member)) if listed else field.struct.field(member)
            for member in inner
        }
    for member, part in field.items():
        yield from leaves(f"{name}.{member}", part, inner[member], listed=listed)


def _require_members(name: str, field: Mapping[str, Field], dtype: pl.DataType) -> None:
    if not (inner := members(dtype)):
        raise DeclarationError(f"The field {name!r} is a mapping, which is for a pl.Struct, but its type is {dtype}.")
    if not field:
        raise DeclarationError(f"The field {name!r} is an empty mapping. Give a path for some of {', '.join(inner)}.")
    for member in field.keys() - inner.keys():
        raise DeclarationError(f"The struct {name!r} has no {member!r}. {nearest(str(member), inner)}")


def require_shape(name: str, gives: pl.DataType, dtype: pl.DataType) -> None:
    """Raise `DeclarationError` unless an expression that `gives` this type has just the leaves of `dtype`."""
    if _shape(gives) != _shape(dtype):
        raise DeclarationError(f"The expression of {name!r} gives {gives}, not {dtype}.")


def _shape(dtype: pl.DataType) -> object:
    return isinstance(dtype, pl.List), {member: _shape(inner) for member, inner in members(dtype).items()}


def assemble(frame: pl.DataFrame, name: str, dtype: pl.DataType) -> tuple[pl.Series, pl.Series]:
    """The column from the typed leaves that `frame` has, and whether a row's lists of leaves differ in length.

    Such lists cannot be paired, and give null. So does a struct in which no leaf has a value.
    """
    uneven = pl.repeat(False, frame.height, eager=True)
    own = [column for column in frame.columns if f"{column}.".startswith(f"{LEAF}{name}.")]
    if not own:
        return pl.Series(name, dtype=dtype).clear(frame.height), uneven
    if not members(dtype):
        return frame[LEAF + name], uneven
    if isinstance(dtype, pl.List):
        return _zipped(frame.select(own), name, dtype)
    parts = {}
    for member, inner in members(dtype).items():
        parts[member], lost = assemble(frame, f"{name}.{member}", inner)
        uneven |= lost
    struct = pl.when(pl.any_horizontal(pl.all().is_not_null())).then(pl.struct(pl.all()))
    return pl.DataFrame(parts).select(struct.alias(name)).to_series(), uneven


def _zipped(lists: pl.DataFrame, name: str, dtype: pl.DataType) -> tuple[pl.Series, pl.Series]:
    names, length = lists.columns, pl.col(_LENGTH)
    longest, shortest = (bound(pl.all().list.len()) for bound in (pl.max_horizontal, pl.min_horizontal))
    rows = lists.with_columns(pl.when(longest == shortest).then(longest).alias(_LENGTH)).with_row_index(_ROW)
    padded = (pl.coalesce(one, pl.lit(None, element_type(lists[one].dtype)).repeat_by(length)) for one in names)
    flat = rows.filter(length > 0).select(_ROW, *padded).explode(names)
    elements = flat.select(_ROW).with_columns(assemble(flat, name, element_type(dtype))[0].alias(name))
    found = rows.select(_ROW, length).join(elements.group_by(_ROW).agg(name), _ROW, "left", maintain_order="left")
    whole = found.select(pl.when(length == 0).then(pl.lit([], dtype)).otherwise(name).alias(name)).to_series()
    return whole, lists.select((longest != shortest).fill_null(False)).to_series()


def having(name: str, value: pl.Expr, dtype: pl.DataType) -> Iterator[tuple[str, pl.Expr]]:
    """Each leaf below a column, with whether a row has a value for it."""
    if members(dtype):
        for leaf, part, kind in leaves(name, value, dtype):
            assert isinstance(part, pl.Expr)
            has = part.list.drop_nulls().list.len() > 0 if isinstance(kind, pl.List) else part.is_not_null()
            yield leaf, has


def compared(value: pl.Expr, dtype: pl.DataType) -> list[pl.Expr]:
    """The parts of a value in which two records can conflict: a struct's members, since one may lack some."""
    if not isinstance(dtype, pl.Struct):
        return [value]
    return [part for member, inner in members(dtype).items() for part in compared(value.struct.field(member), inner)]
