"""What a declared Polars expression must be, tried when it is declared."""

from contextlib import suppress

import polars as pl

from columnar_ingest.errors import DeclarationError, nearest

_TRIAL_ROWS = 1_001


def try_expression(expression: pl.Expr, frame: pl.DataFrame, what: str) -> pl.DataType:
    """The type that an expression gives on an empty `frame`, or a `DeclarationError`."""
    for name in expression.meta.root_names():
        if name not in frame.columns:
            known = [column for column in frame.columns if not column.startswith("$")]
            raise DeclarationError(f"The expression of {what} reads the column {name!r}. {nearest(name, known)}")
    try:
        gives = frame.with_columns(expression.alias("$tried")).schema["$tried"]
        changes_rows = _changes_rows(expression, frame)
    except pl.exceptions.PolarsError as error:
        raise DeclarationError(f"The expression of {what} cannot run: {str(error).splitlines()[0]}") from error
    if changes_rows:
        raise DeclarationError(
            f"The expression of {what} changes the number of rows, so values would land in the wrong ones. "
            "Use pl.when(...).then(...) to leave a value out, `where=` to leave a record out, and .list for a list."
        )
    return gives


def try_condition(expression: pl.Expr, frame: pl.DataFrame, what: str) -> None:
    """As `try_expression`, for one that must be true or false of each row."""
    if (gives := try_expression(expression, frame, what)) != pl.Boolean:
        raise DeclarationError(f"The expression of {what} gives {gives}, not Boolean.")
    for part in _conjuncts(expression):
        if part.meta.is_scalar(schema=frame.schema) and reads_other_rows(part, frame):
            raise DeclarationError(
                f"The expression of {what} is true or false of the whole table, so it would hit every row or none. "
                "Write it for one row, as in pl.col('price') < 10 * pl.col('price').median(), or make it a Check."
            )


def try_table_condition(expression: pl.Expr, frame: pl.DataFrame, what: str) -> None:
    """As `try_expression`, for one that must be true or false of the whole table."""
    if (gives := try_expression(expression, frame, what)) != pl.Boolean:
        raise DeclarationError(f"The expression of {what} gives {gives}, not Boolean.")
    if not expression.meta.is_scalar(schema=frame.schema):
        raise DeclarationError(
            f"The expression of {what} gives a value for each row, not one for the table. "
            "End it with .all() or .any(), or make it one of the `rules`."
        )


def reads_other_rows(expression: pl.Expr, frame: pl.DataFrame) -> bool:
    return not expression.meta.is_row_separable(schema=frame.schema)


def _changes_rows(expression: pl.Expr, frame: pl.DataFrame) -> bool:
    meta, schema = expression.meta, frame.schema
    if meta.is_length_preserving(schema=schema) or meta.is_scalar(schema=schema):
        return False
    if meta.is_row_separable(schema=schema):  # a filter, or the elements of a list
        return True
    # Polars cannot tell of some that keep every row, such as a row number or a Python function, which may refuse nulls.
    with suppress(Exception):
        return frame.clear(_TRIAL_ROWS).select(expression).height != _TRIAL_ROWS
    return False


def _conjuncts(expression: pl.Expr) -> list[pl.Expr]:
    """Each of `a & b` can fail a row by itself."""
    expression = expression.meta.undo_aliases()
    parts = expression.meta.pop()
    for ordered in (parts, parts[::-1]) if len(parts) > 1 else ():
        if any(expression.meta.eq(joined) for joined in (ordered[0] & ordered[1], pl.all_horizontal(ordered))):
            return [inner for part in parts for inner in _conjuncts(part)]
    return [expression]
