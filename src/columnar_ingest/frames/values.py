"""Text to typed values. What does not fit exactly becomes null: nothing is rounded, truncated or guessed."""

import polars as pl

_DAY = r"^\d{4}-\d\d-\d\d"


def is_supported(dtype: pl.DataType) -> bool:
    inner = dtype.inner if isinstance(dtype, pl.List) else dtype
    return inner.is_numeric() or inner.base_type() in (pl.String, pl.Boolean, pl.Date, pl.Datetime, pl.Time, pl.Enum)


def is_blank(text: pl.Expr) -> pl.Expr:
    return text.str.strip_chars() == ""


def typed(text: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """`text` as `dtype`, or null."""
    if isinstance(dtype, pl.List):
        return text.list.eval(typed(pl.element(), element_type(dtype)))
    if dtype == pl.String:
        return text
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


def _decimal(text: pl.Expr, dtype: pl.Decimal) -> pl.Expr:
    """Nearly all numbers are plainly written, and only the others pay for being checked."""
    fraction = rf"(?:\.[0-9]{{1,{dtype.scale}}})?" if dtype.scale else ""
    is_plain = text.str.contains(rf"^[0-9]+{fraction}$")
    others = _checked_decimal(pl.when(~is_plain).then(text).str.strip_chars(), dtype)
    return pl.when(is_plain).then(text.cast(dtype, strict=False)).otherwise(others)


def _checked_decimal(text: pl.Expr, dtype: pl.Decimal) -> pl.Expr:
    # The cast rounds, so digits past the scale are looked for in the text.
    number = text.cast(dtype, strict=False)
    too_fine = text.str.contains(rf"\.\d{{{dtype.scale}}}0*[1-9]\d*$")
    scientific = pl.when(text.str.contains("[eE]")).then(text).cast(pl.Float64, strict=False)
    as_stored = pl.when(scientific.is_not_null()).then(number).cast(pl.String).cast(pl.Float64)
    return pl.when(~too_fine & scientific.eq_missing(as_stored)).then(number)


def _datetime(text: pl.Expr, dtype: pl.Datetime) -> pl.Expr:
    """A time with no offset is taken to be in the column's zone; a column with no zone holds UTC."""
    zone = dtype.time_zone or "UTC"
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
