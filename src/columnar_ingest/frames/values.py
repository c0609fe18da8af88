"""Values and their types: from text, to text, and from one day's type to another's.

Text that does not fit its type exactly becomes null: nothing is rounded, truncated or guessed.
"""

from collections.abc import Callable, Sequence

import polars as pl

_DAY = r"^\d{4}-\d\d-\d\d"


def is_supported(dtype: pl.DataType) -> bool:
    """Whether it is a scalar that text can be typed as, a struct, or a list of either with no list inside."""
    inner = element_type(dtype)
    if isinstance(inner, pl.Struct):
        parts = members(inner).values()
        return bool(parts) and all(map(is_supported, parts)) and (inner == dtype or not _has_list(inner))
    return inner.is_numeric() or inner.base_type() in (pl.String, pl.Boolean, pl.Date, pl.Datetime, pl.Time, pl.Enum)


def _has_list(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.List) or any(map(_has_list, members(dtype).values()))


def members(dtype: pl.DataType) -> dict[str, pl.DataType]:
    """The fields of a struct, or of a list's structs. Any other type has none."""
    inner = element_type(dtype)
    return dict(pl.Schema(inner.to_schema())) if isinstance(inner, pl.Struct) else {}


def is_blank(text: pl.Expr) -> pl.Expr:
    return text.str.strip_chars() == ""


def typed(texts: pl.Series, dtype: pl.DataType) -> pl.Series:
    """`texts` as `dtype`, or null. A column that is all plainly written is only cast."""
    if element_type(dtype) == pl.String:
        return texts
    if not texts.count():
        return pl.Series(texts.name, dtype=dtype).clear(texts.len())
    is_number = dtype.is_integer() or (isinstance(dtype, pl.Decimal) and texts.str.contains(_plain(dtype)).all())
    if is_number and (numbers := texts.cast(dtype, strict=False)).count() == texts.count():
        return numbers
    plan = texts.to_frame("text").lazy().select(_typed(pl.col("text"), dtype))
    return plan.collect(engine="in-memory").to_series()


def _typed(text: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if isinstance(dtype, pl.List):
        return text.list.eval(_typed(pl.element(), element_type(dtype)))
    if dtype.is_integer():
        return _integer(text, dtype)
    if isinstance(dtype, pl.Decimal):
        return _decimal(text, dtype)
    text = text.str.strip_chars()
    if dtype.is_float():
        number = text.cast(dtype, strict=False)
        return pl.when(number.is_finite()).then(number)
    if dtype == pl.Boolean:
        return text.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)
    if dtype == pl.Date:
        day = text.str.extract(rf"({_DAY})(?:[T ]00:00(?::00(?:\.0+)?)?(?:Z|[+-]\d\d:?\d\d)?)?$")
        return day.str.to_date("%Y-%m-%d", strict=False)
    if dtype == pl.Time:
        return text.str.replace(r"^(\d\d?:\d\d)$", "${1}:00").str.to_time("%H:%M:%S%.f", strict=False)
    if isinstance(dtype, pl.Datetime):
        return _datetime(text, dtype)
    return text.cast(dtype, strict=False)


def element_type(dtype: pl.DataType) -> pl.DataType:
    """A list's element type, or a scalar type itself."""
    return pl.Schema({"": dtype.inner})[""] if isinstance(dtype, pl.List) else dtype


def describe(dtype: pl.DataType) -> str:
    """What a value must be, for a reject's reason."""
    if isinstance(dtype, pl.Decimal):
        return f"a number that fits Decimal({dtype.precision}, {dtype.scale})"
    if dtype.is_integer():
        return f"an integer that fits {dtype}"
    if isinstance(dtype, pl.Enum):
        return "one of the declared values"
    names = {pl.Boolean: "true or false", pl.Date: "an ISO date", pl.Datetime: "an ISO time", pl.Time: "a time of day"}
    return names.get(dtype.base_type(), "a finite number")


def _integer(text: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    plain = text.cast(dtype, strict=False)
    others = pl.when(plain.is_null()).then(text)
    return pl.coalesce(plain, others.str.strip_chars().str.replace(r"\.0*$", "").cast(dtype, strict=False))


def _plain(dtype: pl.Decimal) -> str:
    return rf"^[0-9]+(?:\.[0-9]{{1,{dtype.scale}}})?$" if dtype.scale else "^[0-9]+$"


def _decimal(text: pl.Expr, dtype: pl.Decimal) -> pl.Expr:
    """Nearly all numbers are plainly written, and only the others pay for being checked."""
    is_plain = text.str.contains(_plain(dtype))
    others = exact_decimal(pl.when(~is_plain).then(text).str.strip_chars(), dtype)
    return pl.when(is_plain).then(text.cast(dtype, strict=False)).otherwise(others)


def exact_decimal(text: pl.Expr, dtype: pl.Decimal) -> pl.Expr:
    """The cast rounds, so the place of the last digit that is not zero is worked out from the text."""
    mantissa = text.str.replace("[eE].*", "")
    exponent = text.str.extract("[eE](.*)").fill_null("0").cast(pl.Int32, strict=False)
    fraction = mantissa.str.extract(r"\.(\d*)").str.len_bytes().fill_null(0).cast(pl.Int64)
    digits = mantissa.str.replace_all(r"\D", "")
    significant = digits.str.strip_chars_end("0")
    places = fraction - (digits.str.len_bytes() - significant.str.len_bytes()) - exponent
    return pl.when((significant == "") | (places <= dtype.scale)).then(text.cast(dtype, strict=False))


def _datetime(text: pl.Expr, dtype: pl.Datetime) -> pl.Expr:
    """A time with no offset is taken to be in the column's zone; a column with no zone holds UTC."""
    zone = dtype.time_zone or "UTC"
    if dtype.time_unit == "ns":  # outside these years Polars wraps around, and makes 1816 of 9999-12-31
        text = pl.when(text.str.head(4).is_between(pl.lit("1678"), pl.lit("2261"))).then(text)
    iso = (
        pl.when(text.str.contains(_DAY))
        .then(text)
        .str.replace(rf"({_DAY})$", "${1}T00:00")
        .str.replace(rf"({_DAY})[T ](\d\d:\d\d)($|[Z+-])", "${1}T${2}:00${3}")
        .str.replace(rf"({_DAY}) ", "${1}T")
    )
    with_offset = iso.str.to_datetime("%+", time_unit=dtype.time_unit, strict=False).dt.convert_time_zone(zone)
    local = iso.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit=dtype.time_unit, strict=False)
    moment = pl.coalesce(with_offset, local.dt.replace_time_zone(zone, ambiguous="null", non_existent="null"))
    return moment if dtype.time_zone else moment.dt.replace_time_zone(None)


def as_text(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """A typed value as text, for tables in which one column holds the values of many fields."""
    if isinstance(dtype, pl.List):
        return "[" + value.list.eval(as_text(pl.element(), element_type(dtype)).fill_null("null")).list.join(", ") + "]"
    if isinstance(dtype, pl.Struct):
        return pl.when(value.is_not_null()).then(value.struct.json_encode())
    return value.cast(pl.String)


def stack(frames: Sequence[pl.LazyFrame], *, last: Sequence[str] = (), respell: bool = False) -> pl.LazyFrame:
    """By column name, each column in a type that holds all its values. The columns in `last` go to the end."""
    return pl.concat(harmonize(frames, respell=respell), how="diagonal").select(pl.exclude(last), *last)


def harmonize(frames: Sequence[pl.LazyFrame], *, respell: bool = False) -> list[pl.LazyFrame]:
    """The frames, with each column that several of them have in one type.

    To be compared, they `respell`: a value comes out the same whichever type held it, so the text `100` is `100.00`
    beside a column of decimals. A struct then keeps only the members that it has in all of them.
    """
    schemas = [frame.collect_schema() for frame in frames]
    types: dict[str, dict[pl.DataType, None]] = {}
    for schema in schemas:
        for name, dtype in schema.items():
            types.setdefault(name, {})[dtype] = None
    wider = {name: _common_type(list(found), shared=respell) for name, found in types.items() if len(found) > 1}

    def widened(name: str, own: pl.DataType) -> pl.Expr:
        if respell:
            return _respelled(pl.col(name), own, wider[name], list(types[name]))
        return _widened(pl.col(name), own, wider[name])

    return [
        frame.with_columns(widened(name, schema[name]).alias(name) for name in wider if name in schema)
        for frame, schema in zip(frames, schemas, strict=True)
    ]


def _is_text(dtype: pl.DataType) -> bool:
    return element_type(dtype).base_type() in (pl.String, pl.Enum, pl.Null)


def _respelled(column: pl.Expr, own: pl.DataType, wider: pl.DataType, types: Sequence[pl.DataType]) -> pl.Expr:
    if members(own) and members(wider):

        def member(value: pl.Expr, name: str, dtype: pl.DataType) -> pl.Expr:
            return _respelled(value, members(own)[name], dtype, [members(one)[name] for one in types if members(one)])

        return _restructured(column, own, wider, member)
    if any(map(members, types)):
        return _widened(column, own, wider)
    typed_as = [one for one in types if not _is_text(one)]
    meant, element = element_type(_common_type(typed_as or [wider])), element_type(own)

    def respelled(value: pl.Expr) -> pl.Expr:
        if _is_text(meant) or not is_supported(meant):
            return value
        if not (_is_text(element) or meant.is_float()):
            return value.cast(meant)
        text = value.cast(pl.String)  # also of a narrower float, whose bits would widen to another number
        number = _typed(text, meant)
        return pl.coalesce(number.cast(pl.String), text) if _is_text(wider) else number

    return _widened(column.list.eval(respelled(pl.element())) if own == pl.List else respelled(column), own, wider)


def _common_type(types: Sequence[pl.DataType], *, shared: bool = False) -> pl.DataType:
    """Polars' own supertype makes a number of a date, and has none for two enums, or for a value and a list."""
    types = [dtype for dtype in types if dtype != pl.Null] or types
    if any(isinstance(dtype, pl.List) for dtype in types):
        return pl.List(_common_type([element_type(dtype) for dtype in types], shared=shared))
    if all(isinstance(dtype, pl.Struct) for dtype in types):
        each = [members(dtype) for dtype in types]
        found = {name: [one[name] for one in each if name in one] for struct in each for name in struct}
        kept = {name: kinds for name, kinds in found.items() if not shared or len(kinds) == len(each)}
        return (
            pl.Struct({name: _common_type(kinds, shared=shared) for name, kinds in kept.items()})
            if kept
            else pl.String()
        )
    zones = {dtype.time_zone for dtype in types if isinstance(dtype, pl.Datetime)}
    related = (
        all(dtype == types[0] for dtype in types)
        or all(dtype.is_numeric() for dtype in types)
        or (all(dtype in (pl.Date, pl.Datetime) for dtype in types) and len(zones) == 1)
    )
    if not related:
        return pl.String()
    return pl.concat([pl.DataFrame(schema={"": dtype}) for dtype in types], how="vertical_relaxed").dtypes[0]


def _widened(value: pl.Expr, own: pl.DataType, wider: pl.DataType) -> pl.Expr:
    if members(own) and members(wider) and own != wider:
        return _restructured(value, own, wider, lambda part, name, dtype: _widened(part, members(own)[name], dtype))
    if members(own) and not members(wider):
        value = _each(value, own, lambda struct: as_text(struct, element_type(own)))
    return _as_listed(value, own, wider).cast(wider)


def _restructured(
    value: pl.Expr, own: pl.DataType, wider: pl.DataType, member: Callable[[pl.Expr, str, pl.DataType], pl.Expr]
) -> pl.Expr:
    """Structs with the members of `wider`: by `member` those that they have, and the others null."""

    def rebuilt(struct: pl.Expr) -> pl.Expr:
        parts = (
            (member(struct.struct.field(name), name, dtype) if name in members(own) else pl.lit(None, dtype)).alias(
                name
            )
            for name, dtype in members(wider).items()
        )
        return pl.when(struct.is_not_null()).then(pl.struct(parts))

    return _as_listed(_each(value, own, rebuilt), own, wider)


def _each(value: pl.Expr, dtype: pl.DataType, change: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
    return value.list.eval(change(pl.element())) if isinstance(dtype, pl.List) else change(value)


def _as_listed(value: pl.Expr, own: pl.DataType, wider: pl.DataType) -> pl.Expr:
    if isinstance(wider, pl.List) and not isinstance(own, pl.List):
        return pl.when(value.is_not_null()).then(pl.concat_list(value))
    return value
