"""Responses to typed records, with a reject for each value that did not fit its type or broke a rule.

It works on all cores, in memory that does not grow with the bytes read.
"""

import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import polars as pl

from columnar_ingest.errors import DeclarationError
from columnar_ingest.frames import structs, values
from columnar_ingest.frames.expressions import reads_other_rows, try_condition, try_expression
from columnar_ingest.frames.structs import LEAF
from columnar_ingest.frames.structs import Field as Field
from columnar_ingest.frames.values import as_text
from columnar_ingest.paths import parse_path
from columnar_ingest.reader.columns import DOCUMENT, ColumnReader, Columns, Wanted
from columnar_ingest.reader.columns import RECORD as RECORD
from columnar_ingest.reader.flaws import REASONS
from columnar_ingest.reader.kernel import Flaw, Texts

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
_MISSHAPEN = [REASONS[Flaw.NOT_LIST], REASONS[Flaw.NOT_OBJECT]]

# Typing costs a few milliseconds a call, whatever the number of rows.
_VALUES_TYPED_AT_ONCE = 1_000_000


def path(text: str) -> pl.Expr:
    """The text at a JSON path, for use in a Polars expression: `ci.path("price").str.strip_chars("$")`.

    Args:
        text: A path in the record. One with a wildcard gives a list of texts.
    """
    Wanted.parse(text)
    return pl.col(_PATH + text)


@dataclass(frozen=True)
class _TypedField:
    """`inputs` are the path columns that it reads; `computed` is None if it is just its one path."""

    name: str
    dtype: pl.DataType
    inputs: tuple[str, ...]
    computed: pl.Expr | None

    @property
    def text(self) -> str:
        return self.inputs[0] if self.computed is None else _TEXT + self.name

    @property
    def label(self) -> str:
        return self.name.removeprefix(LEAF)

    @property
    def paths(self) -> list[str]:
        return [name.partition(":")[2] for name in self.inputs]


@dataclass(frozen=True)
class _StructField:
    """A struct or a list of them, as it was `declared`, and its `leaves`, each of which is typed by itself."""

    name: str
    dtype: pl.DataType
    declared: Field
    leaves: tuple[_TypedField, ...]


class Fields:
    """A transform's fields, checked against their types. Expressions see the paths and the fields before them."""

    def __init__(self, fields: Mapping[str, Field], schema: pl.Schema, where: pl.Expr | None = None) -> None:
        self.schema = pl.Schema({name: dtype for name, dtype in schema.items() if name in fields})
        self.wanted: dict[str, Wanted] = {}
        self._where = where
        declared = [self._declare_whole(name, field, schema[name]) for name, field in fields.items()]
        self._structs = [one for one in declared if isinstance(one, _StructField)]
        columns = [leaf for one in declared for leaf in (one.leaves if isinstance(one, _StructField) else [one])]
        self._plain = [column for column in columns if column.computed is None]
        self._computed = [column for column in columns if column.computed is not None]
        self._want_inputs(pl.lit(True) if where is None else where)
        self.paths = {column.label: column.paths for column in columns}
        self.paths |= {one.name: [path for leaf in one.leaves for path in leaf.paths] for one in self._structs}
        self.need_all_rows = self._try_expressions()

    def __call__(self, found: Columns) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The typed rows, and the rejects of their values."""
        frame = self._with_plain(found.records)
        for column in self._computed:
            frame = self._with_structs(_with_computed(frame, column))
        flaws = found.flaws.rename({"document": RESPONSE, "record": RECORD})
        if self._where is not None:
            frame = frame.filter(_row_by_row(frame, self._where, pl.Boolean())["value"].fill_null(True))
            flaws = flaws.join(frame, on=[RESPONSE, RECORD], how="semi", maintain_order="left")
        whole = [column for column in (*self._plain, *self._computed) if column.name == column.label]
        rejects = [one for column in whole for one in _rejects(frame, flaws, column)]
        rejects += [one for struct in self._structs for one in _struct_rejects(frame, flaws, struct)]
        return frame.select(RESPONSE, RECORD, *self.schema), pl.concat([pl.DataFrame(schema=REJECTS), *rejects])

    def _declare_whole(self, name: str, field: Field, dtype: pl.DataType) -> _TypedField | _StructField:
        prefix = LEAF if values.members(dtype) else ""
        leaves = [self._declare(prefix + leaf, part, kind) for leaf, part, kind in structs.leaves(name, field, dtype)]
        return _StructField(name, dtype, field, tuple(leaves)) if prefix else leaves[0]

    def _declare(self, name: str, field: str | pl.Expr, dtype: pl.DataType) -> _TypedField:
        if isinstance(field, pl.Expr):
            return _TypedField(name, dtype, self._want_inputs(field), field)
        is_list = isinstance(dtype, pl.List)
        wanted = Wanted.parse(field, as_list=is_list)
        if wanted.path.many and not is_list:
            raise DeclarationError(
                f"The path {field!r} has a wildcard, so it gives a list, but {name.removeprefix(LEAF)!r} is {dtype}. "
                "Declare a pl.List, or pick one element with [0] or [key=value]."
            )
        source = (_LIST if is_list else _PATH) + field
        self.wanted[source] = wanted
        return _TypedField(name, dtype, (source,), None)

    def _want_inputs(self, expression: pl.Expr) -> tuple[str, ...]:
        inputs = tuple(dict.fromkeys(name for name in expression.meta.root_names() if name.startswith(_PATH)))
        self.wanted |= {name: Wanted.parse(name.removeprefix(_PATH)) for name in inputs}
        return inputs

    def _try_expressions(self) -> bool:
        """Whether any of them, such as a rank or a mean, reads more than its own row."""
        kinds = {name: pl.List(pl.String) if one.path.many else pl.String() for name, one in self.wanted.items()}
        frame = self._with_plain(pl.DataFrame(schema={DOCUMENT: pl.UInt32, RECORD: pl.UInt32, **kinds}))
        for column in self._computed:
            assert column.computed is not None
            for struct in self._structs:
                if column is struct.leaves[0] and isinstance(struct.declared, pl.Expr):
                    gives = try_expression(struct.declared, frame, f"the field {struct.name!r}")
                    structs.require_shape(struct.name, gives, struct.dtype)
            gives = try_expression(column.computed, frame, f"the field {column.label!r}")
            if gives != pl.Null and (gives.is_nested() or column.dtype.is_nested()):
                lists = isinstance(gives, pl.List) and isinstance(column.dtype, pl.List)
                if not lists or values.element_type(gives).is_nested():
                    raise DeclarationError(f"The expression of {column.label!r} gives {gives}, not {column.dtype}.")
            frame = self._with_structs(_with_computed(frame, column))
        if self._where is not None:
            try_condition(self._where, frame, "`where`")
        expressions = [self._where, *(column.computed for column in self._computed)]
        return any(one is not None and reads_other_rows(one, frame) for one in expressions)

    def _with_plain(self, records: pl.DataFrame) -> pl.DataFrame:
        typed = [values.typed(records[column.text], column.dtype).alias(column.name) for column in self._plain]
        return self._with_structs(pl.DataFrame([records[DOCUMENT].alias(RESPONSE), *records.get_columns()[1:], *typed]))

    def _with_structs(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Each is put together once its leaves are there, so that later expressions see it."""
        for struct in self._structs:
            if struct.name not in frame and all(leaf.name in frame for leaf in struct.leaves):
                leaves = frame.select(leaf.name for leaf in struct.leaves)
                whole, uneven = structs.assemble(leaves, struct.name, struct.dtype)
                frame = frame.hstack([whole, uneven.alias(_FAILURE + struct.name)])
        return frame


def _with_computed(frame: pl.DataFrame, column: _TypedField) -> pl.DataFrame:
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


def _rejects(frame: pl.DataFrame, flaws: pl.DataFrame, column: _TypedField) -> list[pl.DataFrame]:
    paths = ", ".join(column.paths) or None
    found = []

    def add(rows: pl.DataFrame, path: str | None, text: pl.Expr, reason: pl.Expr) -> None:
        if rows.height:
            labels = {"kind": pl.lit("value"), "field": pl.lit(column.label), "path": pl.lit(path, pl.String)}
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


def _struct_rejects(frame: pl.DataFrame, flaws: pl.DataFrame, struct: _StructField) -> list[pl.DataFrame]:
    found = [one for leaf in struct.leaves for one in _rejects(frame, flaws, leaf)]
    declared = pl.lit(struct.declared if isinstance(struct.declared, str) else None, pl.String)
    if found:
        # Every leaf below a value that is no object, or no list, finds that fault. It is one reject, of the column.
        same = ["response", "record", "text", "reason"]
        shared = pl.col("reason").is_in(_MISSHAPEN) & (pl.col("field").n_unique().over(same) > 1)
        kept = ~shared | (pl.col("field") == pl.col("field").first().over(same))
        field, path = (pl.when(shared).then(whole) for whole in (pl.lit(struct.name), declared))
        relabelled = {"field": field.otherwise("field"), "path": pl.coalesce(path, "path"), "$kept": kept}
        found = [pl.concat(found).with_columns(**relabelled).filter("$kept").drop("$kept")]
    if frame[_FAILURE + struct.name].any():
        lists = [leaf for leaf in struct.leaves if isinstance(leaf.dtype, pl.List)]
        lengths = [pl.lit(f"{leaf.label}: ") + pl.col(leaf.name).list.len().cast(pl.String) for leaf in lists]
        uneven = frame.filter(_FAILURE + struct.name).select(
            kind=pl.lit("value"),
            field=pl.lit(struct.name),
            path=declared,
            text=pl.concat_str(lengths, separator=", ", ignore_nulls=True).str.head(500),
            reason=pl.lit("its lists differ in length"),
            response=RESPONSE,
            record=RECORD,
        )
        found.append(uneven)
    return found


def _flat(frame: pl.DataFrame, *names: str) -> pl.DataFrame:
    chosen = frame.select(RESPONSE, RECORD, *names)
    return chosen.explode(*names) if chosen[names[0]].dtype.is_nested() else chosen


@dataclass(frozen=True)
class Responses:
    """Some bodies in UTF-8, and the `numbers` by which rows and rejects will refer to them.

    `empty` has the numbers of the answers that the source itself calls empty. `requests` has a JSON object for each
    body, and is needed only if a path starts at `$request`.
    """

    bodies: Texts
    numbers: pl.Series
    empty: pl.Series | None = None
    requests: Texts | None = None


@dataclass(frozen=True)
class Extracted:
    """`rows` is in raw order, with `RESPONSE` and `RECORD`. `rejects` has the schema `REJECTS`.

    `heard` has the paths that gave a value or a reject.
    """

    rows: pl.DataFrame
    rejects: pl.DataFrame
    heard: frozenset[str]


class Extractor:
    """Checks the declaration when it is made, and can then be called any number of times, from any thread.

    `wanted` has every path by its text, and `paths` has those of each field. If the records are those that the
    source `fetched`, a response that it found empty gives no row.
    """

    def __init__(
        self,
        records: str,
        fields: Mapping[str, Field],
        schema: pl.Schema,
        where: pl.Expr | None = None,
        *,
        fetched: str | None = None,
    ) -> None:
        self.records, self._counted = records, records == fetched
        self._fields = Fields(fields, schema, where)
        self._reader = ColumnReader(records, self._fields.wanted)
        # Only the fetch can tell that an object in place of a list is a record, so it has to be the same list.
        lone = parse_path(records).lone if fetched and _list_of(records) == _list_of(fetched) else None
        self._lone_reader = lone and ColumnReader(lone.text, self._fields.wanted)
        self.schema, self.paths = self._fields.schema, self._fields.paths
        self.wanted = {name.partition(":")[2]: wanted for name, wanted in self._fields.wanted.items()}
        self.reads_requests = self._reader.requests is not None

    def __call__(self, batches: Iterable[Callable[[], Responses]]) -> Extracted:
        """Each batch is a function, so that it is decompressed on the thread that reads it."""
        parts: list[Extracted] = []
        waiting: list[Columns] = []
        for columns in self._read_all(batches):
            waiting.append(columns)
            values_waiting = sum(part.records.height for part in waiting) * columns.records.width
            if values_waiting >= _VALUES_TYPED_AT_ONCE and not self._fields.need_all_rows:
                parts.append(self._typed(Columns.concat(waiting)))
                waiting = []
        if waiting or not parts:
            parts.append(self._typed(Columns.concat(waiting or [self._reader(Texts())])))
        rejects = pl.concat([part.rejects for part in parts]).sort("response", "record", maintain_order=True)
        heard = frozenset(path for part in parts for path in part.heard)
        return Extracted(pl.concat([part.rows for part in parts]), rejects, heard)

    def _read_all(self, batches: Iterable[Callable[[], Responses]]) -> Iterator[Columns]:
        threads = min(pl.thread_pool_size(), os.cpu_count() or 1)
        with ThreadPoolExecutor(threads, thread_name_prefix="columnar-ingest-read") as pool:
            running: deque[Future[Columns]] = deque()
            for batch in batches:
                running.append(pool.submit(self._read, batch))
                if len(running) > 4 * threads:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()

    def _read(self, batch: Callable[[], Responses]) -> Columns:
        responses = batch()
        found = self._reader(responses.bodies, responses.numbers, responses.requests)
        if self._lone_reader and found.flaws["column"].has_nulls():
            found = _mended(found, self._lone_reader(responses.bodies, responses.numbers, responses.requests))
        if responses.empty is None or responses.empty.is_empty():
            return found
        if self._counted:
            return _of_documents(found, responses.empty, keep=False)
        excused = pl.col("column").is_null() & pl.col("document").is_in(responses.empty.implode())
        return Columns(found.records, found.flaws.filter(~excused))

    def _typed(self, columns: Columns) -> Extracted:
        rows, rejects = self._fields(columns)
        flawed = set(columns.flaws["column"].unique())
        heard = frozenset(
            name.partition(":")[2]
            for name in self._fields.wanted
            if name in flawed or _has_value(columns.records[name])
        )
        if None not in flawed:
            return Extracted(rows, rejects, heard)
        documents = columns.flaws.filter(pl.col("column").is_null()).with_columns(
            response="document", kind=pl.lit("document"), path=pl.lit(self.records)
        )
        return Extracted(rows, pl.concat([rejects, documents], how="diagonal").select(*REJECTS), heard)


def _list_of(records: str) -> str:
    return records.partition("[*]")[0]


def _of_documents(found: Columns, numbers: pl.Series, *, keep: bool) -> Columns:
    return Columns(
        found.records.filter(pl.col(DOCUMENT).is_in(numbers.implode()) == keep),
        found.flaws.filter(pl.col("document").is_in(numbers.implode()) == keep),
    )


def _mended(found: Columns, lone: Columns) -> Columns:
    """With the second reading of the documents that only it could read."""
    unread, still = (one.flaws.filter(pl.col("column").is_null())["document"] for one in (found, lone))
    unread = unread.filter(~unread.is_in(pl.concat([still, found.records[DOCUMENT]]).implode()))
    both = Columns.concat([_of_documents(found, unread, keep=False), _of_documents(lone, unread, keep=True)])
    return Columns(both.records.sort(DOCUMENT, maintain_order=True), both.flaws)


def _has_value(texts: pl.Series) -> bool:
    if texts.dtype.is_nested():
        return any(part.explode().count() for part in (texts.head(100), texts))
    return texts.count() > 0


def apply_rules(
    rows: pl.LazyFrame, rules: Mapping[str, pl.Expr], *, protected: Collection[str]
) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    """The rows, all of them, and a reject for each rule that a row breaks.

    A rule on one column also nulls that value, unless the column is `protected`. A rule on several cannot tell
    which is wrong, so it changes nothing.
    """
    schema = rows.collect_schema()
    rejects = [pl.LazyFrame(schema=REJECTS)]
    nulled: dict[str, list[pl.Expr]] = {}
    for name, rule in rules.items():
        columns = list(dict.fromkeys(rule.meta.root_names()))
        broken = ~rule.fill_null(True)
        shown = [as_text(pl.col(column), schema[column]).fill_null("null") for column in columns]
        rejects.append(
            rows.filter(broken).select(
                kind=pl.lit("rule"),
                field=pl.lit(", ".join(columns)),
                path=pl.lit(None, pl.String),
                text=pl.concat_str(shown, separator=", ").str.head(500),
                reason=pl.lit(f"breaks the rule {name}"),
                response=RESPONSE,
                record=RECORD,
            )
        )
        if len(columns) == 1 and columns[0] not in protected:
            nulled.setdefault(columns[0], []).append(broken)
    cleared = (pl.when(~pl.any_horizontal(broken)).then(column) for column, broken in nulled.items())
    return rows.with_columns(cleared), pl.concat(rejects)
