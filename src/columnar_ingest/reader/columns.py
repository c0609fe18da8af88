"""JSON documents to one row a record, with the text at each declared path. The kernel writes the Arrow buffers."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import count
from operator import sub

import orjson
import polars as pl
import pyarrow as pa

from columnar_ingest.errors import DeclarationError, nearest
from columnar_ingest.paths import Elements, Index, Key, NamedBy, Path, Values, parse_path
from columnar_ingest.reader import kernel
from columnar_ingest.reader.flaws import REASONS
from columnar_ingest.reader.kernel import (
    ANY_DEPTH,
    NO_COLUMN,
    CBuffer,
    CColumn,
    ColumnKind,
    Flaw,
    Level,
    Mode,
    Spelling,
    Texts,
    address_of,
    spans,
)
from columnar_ingest.reader.places import places_at, places_of, texts_at, without_nulls
from columnar_ingest.reader.plan import ColumnPlan, Steps, compile_plan, holder_depths

# A value that is not what its path takes it for or, with no `column` and no `record`, a document or part of one.
FLAWS = pl.Schema(
    {"document": pl.UInt32, "record": pl.UInt32, "column": pl.String, "text": pl.String, "reason": pl.String}
)
DOCUMENT, RECORD = "$document", "$record"

_LEVELS = {"": Level.RECORD, "$envelope": Level.DOCUMENT, "$key": Level.MEMBER}
_SCOPES = ("$envelope", "$parent", "$request", "$key")
_REQUEST_PARTS = ("url", "method", "params", "json", "context", "fetched_at")
_NO_FLAWS = pl.DataFrame(schema=FLAWS)
# A larger buffer changes hands, with its spare room.
_COPIED = 2**16
_NULLS_KEPT = 2**16
_NOT_JSON = "not JSON: "

_REASONS = pl.Series([REASONS[flaw] for flaw in Flaw])


@dataclass(frozen=True)
class Wanted:
    """A path, and where it starts: at the record (scope ""), at one of `_SCOPES`, or at `$parent.$parent` and so on.

    A `MARKED` string keeps its opening quote, which tells it from a number. A `VERBATIM` value is JSON, of any shape.
    """

    scope: str
    path: Path
    spelling: Spelling = Spelling.PLAIN

    @classmethod
    def parse(cls, text: str, *, as_list: bool = False) -> "Wanted":
        named = re.match(r"\$[A-Za-z]+", text)
        scope = named[0] if named else ""
        if scope and scope not in _SCOPES:
            raise DeclarationError(
                f"The path {text!r} starts at {scope!r}. {nearest(scope, _SCOPES)} "
                f'A key that really starts with $ is written ["{scope}"].'
            )
        if above := re.match(r"\$parent(\.\$parent(?![^.\[]))+", text):
            scope = above[0]
        path = parse_path("$" + text.removeprefix(scope) if scope else text)
        first = path.steps[0] if path.steps else None
        if scope == "$key" and (first or as_list):
            raise DeclarationError(f"The path {text!r} goes on after $key, which is plain text.")
        if scope == "$request" and not (isinstance(first, Key) and first.name in _REQUEST_PARTS):
            part = first.name if isinstance(first, Key) else ""
            raise DeclarationError(f"The path {text!r} names no part of a request. {nearest(part, _REQUEST_PARTS)}")
        return cls(scope, Path(path.text, (*path.steps, Elements())) if as_list and not path.many else path)

    @property
    def up(self) -> int:
        """How many times it says `$parent`."""
        return self.scope.count("$parent")

    @property
    def record_keys(self) -> list[Path]:
        """The paths in braces by which a record picks from what is outside it."""
        return [step.field for step in self.path.steps if self.scope and isinstance(step, NamedBy)]


@dataclass(frozen=True)
class Columns:
    """`records` has `DOCUMENT`, `RECORD`, and text for each path: a list of it where the path has a wildcard."""

    records: pl.DataFrame
    flaws: pl.DataFrame

    @classmethod
    def concat(cls, parts: Iterable["Columns"]) -> "Columns":
        records, flaws = zip(*((part.records, part.flaws) for part in parts), strict=True)
        return cls(pl.concat(records), pl.concat([_NO_FLAWS, *(part for part in flaws if part.height)]))


class ColumnReader:
    """Checks the paths when it is made, and can then be called from any number of threads.

    The kernel keeps one parent, here the one `up` levels above the record. Each further one has a reader of its own.
    """

    def __init__(self, records: str, wanted: Mapping[str, Wanted], up: int = 1) -> None:
        steps = parse_path(records).steps
        if Values() not in steps and any(one.scope == "$key" for one in wanted.values()):
            raise DeclarationError(f"$key needs records that are an object's values, like 'a.*', not {records!r}.")
        self._lookups = [_Lookup(name, one, steps) for name, one in wanted.items() if one.record_keys and one.up <= up]
        self._keys = {name: one for lookup in self._lookups for name, one in lookup.keys.items()}
        wanted = {**wanted, **self._keys}
        above = {name: one for name, one in wanted.items() if one.up > up}
        if beyond := [one.scope for one in above.values() if one.up > len(holder_depths(steps))]:
            raise DeclarationError(f"{beyond[0]} leads out of the response, whose records are at {records!r}.")
        self._above = ColumnReader(records, above, min(one.up for one in above.values())) if above else None
        self._columns = {name: _column(one) for name, one in wanted.items() if one.scope != "$request" and one.up <= up}
        self._plan = compile_plan(Mode.COLUMNS, steps, list(self._columns.values()), up)
        asked = {name: Wanted("", one.path) for name, one in wanted.items() if one.scope == "$request"}
        self.requests = ColumnReader("$", asked) if asked else None

    def __call__(self, documents: Texts, numbers: pl.Series | None = None, requests: Texts | None = None) -> Columns:
        """For each document, `numbers` has what the rows call it, and `requests` has a JSON object."""
        with kernel.read(self._plan, documents, ANY_DEPTH) as result:
            arrays = {DOCUMENT: _numbers(result.documents), RECORD: _numbers(result.numbers)}
            outer: dict[str, Level] = {
                name: column.level for name, column in self._columns.items() if column.level is not Level.RECORD
            }
            owners = {level: pl.Series(_numbers(result.owners[level])) for level in set(outer.values())}
            arrays |= {name: _array(result.columns[n]) for n, name in enumerate(self._columns)}
            flaws = (_numbers(result.flaws), _array(result.excerpts)) if result.flaws.size else None
        records = pl.DataFrame(pa.record_batch({name: array for name, array in arrays.items() if name not in outer}))
        if outer:
            records = records.hstack([pl.Series(name, arrays[name]).gather(owners[at]) for name, at in outer.items()])
        found = Columns(records, self._flaws(*flaws, records, owners) if flaws else _NO_FLAWS)
        if self._above:
            found = _side_by_side(found, self._above(documents))
        if self.requests:
            found = _with_requests(found, self.requests(requests or Texts()))
        if self._lookups:
            found = self._looked_up(found, documents, requests or Texts(), owners)
        return found if numbers is None else _renumbered(found, numbers)

    def _looked_up(
        self, found: Columns, documents: Texts, requests: Texts, owners: Mapping[Level, pl.Series]
    ) -> Columns:
        # `owners` counts neither a null nor anything in a document that is not JSON.
        broken = found.flaws.filter(pl.col("reason").str.starts_with(_NOT_JSON))["document"]
        whole = texts_at(places_of(documents).filter(~pl.int_range(pl.len(), dtype=pl.UInt32).is_in(broken.implode())))

        @cache
        def starts(steps: Steps | None) -> pl.DataFrame:
            return places_of(requests) if steps is None else without_nulls(places_at(steps, whole)[0])

        @cache
        def table(steps: Steps | None, head: Steps) -> pl.DataFrame:
            return _table(starts(steps), head)

        for lookup in self._lookups:
            rows = found.records[DOCUMENT] if lookup.start is None else owners[self._columns[lookup.name].level]
            found = lookup(found, starts(lookup.start)["address"].gather(rows), table(lookup.start, lookup.head))
        of_keys = pl.col("column").is_in(list(self._keys)).fill_null(False)
        return Columns(found.records.drop(self._keys), found.flaws.filter(~of_keys))

    def _flaws(
        self, numbers: pa.Array, excerpts: pa.Array, records: pl.DataFrame, owners: Mapping[Level, pl.Series]
    ) -> pl.DataFrame:
        column, row, flaw, offset = (pl.Series(numbers).gather_every(4, start) for start in range(4))
        reasons = _REASONS.gather(flaw - 1)
        if (is_fault := flaw < Flaw.NO_RECORDS.value).any():
            reasons = (_NOT_JSON + reasons + " at byte " + offset.cast(pl.String)).zip_with(is_fault, reasons)
        flaws = pl.DataFrame({"number": column, "row": row, "text": pl.Series(excerpts), "reason": reasons})
        parts = [_NO_FLAWS]
        if (of_documents := flaws.filter(column == NO_COLUMN)).height:
            parts.append(of_documents.select("text", "reason", document="row").unique(maintain_order=True))
            flaws = flaws.filter(column != NO_COLUMN)
        names = pl.Series("column", list(self._columns), pl.String)
        levels = pl.Series([column.level.value for column in self._columns.values()], dtype=pl.UInt8)
        for level in map(Level, levels.gather(flaws["number"]).unique().sort()):
            here = flaws.filter(levels.gather(flaws["number"]) == level.value)
            places = pl.DataFrame({"document": records[DOCUMENT], "record": records[RECORD]})
            if level is Level.RECORD:
                here = here.hstack(places[here["row"]])
            else:
                # Each is repeated for every record below it, so only the first of a list's flaws is kept.
                here = here.unique(["number", "row"], keep="first", maintain_order=True)
                here = places.with_columns(row=owners[level]).join(here, on="row", maintain_order="left_right")
            parts.append(here.hstack([names.gather(here["number"])]).drop("number", "row"))
        return pl.concat(parts, how="diagonal")


class _Lookup:
    """A path that starts outside the record, and has a key in braces that the record names.

    The kernel reads such a path once for each object that it starts at, with that object's fields as the keys. Where
    this gives nothing, the records are joined to the members at the first braces, and `_tail` reads on from there.
    """

    def __init__(self, name: str, wanted: Wanted, records: Steps) -> None:
        self.name, steps = name, wanted.path.steps
        depth = holder_depths(records)[wanted.up - 1] if wanted.up else 0
        self.start = None if wanted.scope == "$request" else records[:depth]
        self._pairs = [(f"$own {n} {name}", f"$outer {n} {name}") for n in range(len(wanted.record_keys))]
        self.keys = {
            column: Wanted(scope, path)
            for pair, path in zip(self._pairs, wanted.record_keys, strict=True)
            for column, scope in zip(pair, ("", wanted.scope), strict=True)
        }
        cut = next(n for n, step in enumerate(steps) if isinstance(step, NamedBy | Elements | Values))
        self._joins = isinstance(steps[cut], NamedBy)
        self.head = (*steps[:cut], Values()) if self._joins else steps[:cut]
        further = (NamedBy(Path("", (Key("keys"), Index(n)))) for n in count(self._joins))
        tail = [next(further) if isinstance(step, NamedBy) else step for step in steps[len(self.head) :]]
        self._tail = ColumnReader("$", {name: Wanted("", Path("", (Key("value"), *tail)), wanted.spelling)})

    def __call__(self, found: Columns, starts: pl.Series, table: pl.DataFrame) -> Columns:
        """`starts` has, for each record, the address of the object that the path starts at."""
        known = found.records[self.name]
        is_open = known.list.drop_nulls().list.len().fill_null(0) == 0 if known.dtype.is_nested() else known.is_null()
        keys = [pl.coalesce(pair) for pair in self._pairs]
        rows = (
            found.records.with_row_index("$row")
            .select(row="$row", document=DOCUMENT, record=RECORD, start=starts, key=keys[0], keys=pl.concat_list(keys))
            .filter(is_open)
            .join(found.flaws.filter(column=self.name), on=["document", "record"], how="anti")
            .join(table, on=["start", "key"] if self._joins else "start")
        )
        asked = rows.select("address", "size", "keys").unique().with_row_index("asked")
        pairs = zip(map(orjson.dumps, asked["keys"].to_list()), texts_at(asked), strict=True)
        answers = self._tail(Texts.of([b'{"keys":%b,"value":%b}' % pair for pair in pairs]))
        rows = rows.join(asked, on=["address", "keys"]).select("row", "document", "record", "asked").sort("row")
        chosen = pl.repeat(None, known.len(), dtype=pl.UInt32, eager=True).scatter(rows["row"], rows["asked"])
        values = pl.coalesce(answers.records[self.name].gather(chosen), known).alias(self.name)
        first = answers.flaws.unique("document", keep="first").select("column", "text", "reason", asked="document")
        flaws = rows.join(first, on="asked", maintain_order="left").select(*FLAWS)
        return Columns(found.records.with_columns(values), pl.concat([found.flaws, flaws]))


def _table(starts: pl.DataFrame, head: Steps) -> pl.DataFrame:
    """The places at `head`, each with the `start` that holds it and, if they are an object's members, its `key`."""
    starts = starts.unique().sort("address")
    places, keys = places_at(head, texts_at(starts))
    holders = starts["address"].search_sorted(places["address"], side="right") - 1
    places = places.with_columns(start=starts["address"].gather(holders))
    if head[-1:] != (Values(),):
        return places
    names = ColumnReader("$", {"key": Wanted.parse("$")})(Texts.of([b"[%b]" % b",".join(keys)]))
    return places.with_columns(names.records["key"]).unique(["start", "key"], keep="last")


def texts_in(bodies: pa.ChunkedArray) -> Texts:
    """The values of an Arrow binary column, where they stand."""
    texts = Texts(owners=[bodies])
    for chunk in filter(len, bodies.chunks):
        _, offsets, data = chunk.buffers()
        edges = memoryview(offsets).cast("i")[chunk.offset : chunk.offset + len(chunk) + 1].tolist()
        base, found = data.address if data else address_of(b""), spans([0, 0]) * len(chunk)
        found[0::2], found[1::2] = spans(map(base.__add__, edges[:-1])), spans(map(sub, edges[1:], edges))
        texts.spans += found
    return texts


def _column(wanted: Wanted) -> ColumnPlan:
    kind = ColumnKind.KEY if wanted.scope == "$key" else ColumnKind.LIST if wanted.path.many else ColumnKind.TEXT
    return ColumnPlan(wanted.path.steps, kind, Level.PARENT if wanted.up else _LEVELS[wanted.scope], wanted.spelling)


def _side_by_side(found: Columns, more: Columns) -> Columns:
    """Two readings of the same records. The first has the flaws of whole documents already."""
    flaws = pl.concat([found.flaws, more.flaws.drop_nulls("column")])
    return Columns(found.records.hstack(more.records.drop(DOCUMENT, RECORD)), flaws)


def _with_requests(found: Columns, requests: Columns) -> Columns:
    records = found.records.hstack(requests.records.drop(DOCUMENT, RECORD)[found.records[DOCUMENT]])
    if requests.flaws.is_empty():
        return Columns(records, found.flaws)
    places = records.select(document=DOCUMENT, record=RECORD)
    first = requests.flaws.unique(["document", "column"], keep="first", maintain_order=True)
    flaws = places.join(first.drop("record"), on="document", maintain_order="left_right")
    return Columns(records, pl.concat([found.flaws, flaws]))


def _renumbered(found: Columns, numbers: pl.Series) -> Columns:
    found.records.replace_column(0, numbers.gather(found.records[DOCUMENT]).alias(DOCUMENT))
    if found.flaws.is_empty():
        return found
    return Columns(found.records, found.flaws.with_columns(document=numbers.gather(found.flaws["document"])))


def _buffer(buffer: CBuffer) -> pa.Buffer:
    if buffer.size <= _COPIED:
        return pa.py_buffer(buffer.copy())
    taken = kernel.Taken(buffer)
    return pa.foreign_buffer(taken.address, taken.size, taken)


def _numbers(buffer: CBuffer) -> pa.Array:
    return pa.Array.from_buffers(pa.uint32(), buffer.size // 4, [None, _buffer(buffer)])


def _nulls(count: int) -> pa.Array:
    return _kept_nulls()[:count] if count <= _NULLS_KEPT else pa.nulls(count, pa.string_view())


@cache
def _kept_nulls() -> pa.Array:
    return pa.nulls(_NULLS_KEPT, pa.string_view())


def _array(column: CColumn) -> pa.Array:
    if column.first_nulls:
        texts = _nulls(column.first_nulls)
    else:
        buffers = [_buffer(column.valid), _buffer(column.views), _buffer(column.text)]
        texts = pa.Array.from_buffers(pa.string_view(), column.views.size // 16, buffers)
    if not column.offsets.size:
        return texts
    buffers = [_buffer(column.list_valid), _buffer(column.offsets)]
    return pa.Array.from_buffers(pa.large_list(texts.type), column.offsets.size // 8 - 1, buffers, children=[texts])
