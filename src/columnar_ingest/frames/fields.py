"""Text to typed fields, and a reject for each value that did not fit."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from columnar_ingest.errors import DeclarationError, nearest
from columnar_ingest.frames import values
from columnar_ingest.reader.columns import DOCUMENT, Columns, Wanted
from columnar_ingest.reader.columns import RECORD as RECORD

Field = str | pl.Expr

REJECTS = pl.Schema(
    {
        "kind": pl.String,
        "field": pl.String,
        "path": pl.String,
        "text": pl.String,
        "reason": pl.String,
        "response": pl.UInt32,
        "record": pl.UInt32,
    }
)
# The row's place in raw. An entity may itself have a column named `response` or `record`.
RESPONSE = "$response"

_PATH, _LIST, _TEXT, _FAILURE = "$path:", "$list:", "$text:", "$failure:"


def path(text: str) -> pl.Expr:
    """The text at a JSON path, for use in a Polars expression: `ci.path("price").str.strip_chars("$")`.

    A path with a wildcard gives a list of texts.
    """
    Wanted.parse(text)
    return pl.col(_PATH + text)


@dataclass(frozen=True)
class _Column:
    """`inputs` are the path columns that it reads; `computed` is None if it is just its one path."""

    name: str
    dtype: pl.DataType
    inputs: tuple[str, ...]
    computed: pl.Expr | None

    @property
    def text(self) -> str:
        return self.inputs[0] if self.computed is None else _TEXT + self.name


class Fields:
    """A transform's fields, checked against their types. Expressions see the paths and the fields before them."""

    def __init__(self, fields: Mapping[str, Field], schema: pl.Schema, where: pl.Expr | None = None) -> None:
        self.schema = pl.Schema({name: dtype for name, dtype in schema.items() if name in fields})
        self.wanted: dict[str, Wanted] = {}
        self._where = where
        columns = [self._declare(name, field, schema[name]) for name, field in fields.items()]
        self._plain = [column for column in columns if column.computed is None]
        self._computed = [column for column in columns if column.computed is not None]
        self._want_inputs(pl.lit(True) if where is None else where)
        self._try_expressions()

    def __call__(self, found: Columns) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The typed rows, and the rejects of their values."""
        frame = self._with_plain(found.records)
        for column in self._computed:
            frame = _with_computed(frame, column)
        flaws = found.flaws.rename({"document": RESPONSE, "record": RECORD})
        if self._where is not None:
            frame = frame.filter(_row_by_row(frame, self._where, pl.Boolean())["value"].fill_null(True))
            flaws = flaws.join(frame, on=[RESPONSE, RECORD], how="semi", maintain_order="left")
        rejects = [one for column in (*self._plain, *self._computed) for one in _rejects(frame, flaws, column)]
        return frame.select(RESPONSE, RECORD, *self.schema), pl.concat([pl.DataFrame(schema=REJECTS), *rejects])

    def _declare(self, name: str, field: Field, dtype: pl.DataType) -> _Column:
        if isinstance(field, pl.Expr):
            return _Column(name, dtype, self._want_inputs(field), field)
        is_list = isinstance(dtype, pl.List)
        wanted = Wanted.parse(field, as_list=is_list)
        if wanted.path.many and not is_list:
            raise DeclarationError(
                f"The path {field!r} has a wildcard, so it gives a list, but {name!r} is {dtype}. "
                "Declare a pl.List, or pick one element with [0] or [key=value]."
            )
        source = (_LIST if is_list else _PATH) + field
        self.wanted[source] = wanted
        return _Column(name, dtype, (source,), None)

    def _want_inputs(self, expression: pl.Expr) -> tuple[str, ...]:
        inputs = tuple(dict.fromkeys(name for name in expression.meta.root_names() if name.startswith(_PATH)))
        self.wanted |= {name: Wanted.parse(name.removeprefix(_PATH)) for name in inputs}
        return inputs

    def _try_expressions(self) -> None:
        kinds = {name: pl.List(pl.String) if one.path.many else pl.String() for name, one in self.wanted.items()}
        frame = self._with_plain(pl.DataFrame(schema={DOCUMENT: pl.UInt32, RECORD: pl.UInt32, **kinds}))
        for column in self._computed:
            assert column.computed is not None
            gives = try_expression(column.computed, frame, f"the field {column.name!r}")
            if gives != pl.Null and (gives.is_nested() or column.dtype.is_nested()):
                lists = isinstance(gives, pl.List) and isinstance(column.dtype, pl.List)
                if not lists or values.element_type(gives).is_nested():
                    raise DeclarationError(f"The expression of {column.name!r} gives {gives}, not {column.dtype}.")
            frame = _with_computed(frame, column)
        if self._where is not None:
            try_expression(self._where, frame, "`where`", must_give=pl.Boolean())

    def _with_plain(self, records: pl.DataFrame) -> pl.DataFrame:
        typed = [values.typed(records[column.text], column.dtype).alias(column.name) for column in self._plain]
        return pl.DataFrame([records[DOCUMENT].alias(RESPONSE), *records.get_columns()[1:], *typed])


def try_expression(
    expression: pl.Expr, frame: pl.DataFrame, what: str, *, must_give: pl.DataType | None = None
) -> pl.DataType:
    """The type that an expression gives on an empty `frame`, or a `DeclarationError`."""
    for name in expression.meta.root_names():
        if name not in frame.columns:
            known = [column for column in frame.columns if not column.startswith("$")]
            raise DeclarationError(f"The expression of {what} reads the column {name!r}. {nearest(name, known)}")
    try:
        gives = frame.with_columns(expression.alias("$tried")).schema["$tried"]
    except pl.exceptions.PolarsError as error:
        raise DeclarationError(f"The expression of {what} cannot run: {str(error).splitlines()[0]}") from error
    if must_give is not None and gives != must_give:
        raise DeclarationError(f"The expression of {what} gives {gives}, not {must_give}.")
    return gives


def _with_computed(frame: pl.DataFrame, column: _Column) -> pl.DataFrame:
    """An expression's result is typed from its text like any other value, so it is not coerced either."""
    assert column.computed is not None
    as_text = pl.List(pl.String) if isinstance(column.dtype, pl.List) else pl.String()
    result = _row_by_row(frame, column.computed, as_text)
    text, failure = result["value"].alias(column.text), result["failure"].alias(_FAILURE + column.name)
    return frame.hstack([text, failure, values.typed(text, column.dtype).alias(column.name)])


def _row_by_row(frame: pl.DataFrame, expression: pl.Expr, dtype: pl.DataType) -> pl.DataFrame:
    """`value` and `failure` for each row. If the expression raises, halving finds the rows that make it."""
    try:
        result = frame.with_columns(expression.cast(dtype).alias("$value"))
        return result.select(value="$value", failure=pl.lit(None, pl.String))
    except pl.exceptions.PolarsError as error:
        if frame.height <= 1:
            return pl.select(value=pl.lit(None, dtype), failure=pl.lit(type(error).__name__)).head(frame.height)
    halves = frame.head(frame.height // 2), frame.slice(frame.height // 2)
    return pl.concat([_row_by_row(half, expression, dtype) for half in halves])


def _rejects(frame: pl.DataFrame, flaws: pl.DataFrame, column: _Column) -> list[pl.DataFrame]:
    paths = ", ".join(name.partition(":")[2] for name in column.inputs) or None
    found = []

    def add(rows: pl.DataFrame, path: str | None, text: pl.Expr, reason: pl.Expr) -> None:
        if rows.height:
            labels = {"kind": pl.lit("value"), "field": pl.lit(column.name), "path": pl.lit(path, pl.String)}
            found.append(rows.select(**labels, text=text, reason=reason, response=RESPONSE, record=RECORD))

    for name in column.inputs if flaws.height else ():
        add(flaws.filter(column=name), name.partition(":")[2], pl.col("text"), pl.col("reason"))
    element = values.element_type(column.dtype)
    if element != pl.String and (column.dtype != element or frame[column.name].count() < frame[column.text].count()):
        text = pl.col(column.text)
        texts = frame.filter(text.is_not_null())
        lost = _flat(texts, column.text, column.name).filter(pl.col(column.name).is_null(), ~values.is_blank(text))
        add(lost, paths, text.str.head(500), pl.lit(f"not {values.describe(element)}"))
    if column.computed is not None and frame[_FAILURE + column.name].count():
        failure = pl.col(_FAILURE + column.name)
        read = [pl.col(name) for name in column.inputs if frame[name].dtype == pl.String] or [pl.lit(None, pl.String)]
        shown = pl.concat_str(read, separator=", ", ignore_nulls=True).str.head(500)
        add(frame.filter(failure.is_not_null()), paths, shown, "the expression raised " + failure)
    return found


def _flat(frame: pl.DataFrame, *names: str) -> pl.DataFrame:
    chosen = frame.select(RESPONSE, RECORD, *names)
    return chosen.explode(*names) if chosen[names[0]].dtype.is_nested() else chosen
