"""A file of Parquet, CSV, JSON or JSON Lines as flat rows, and the day that its name gives."""

import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

import polars as pl

from columnar_ingest.catalog.syntax.base import Findings, listing
from columnar_ingest.catalog.syntax.whole_table import read_whole_table
from columnar_ingest.catalog.syntax.wrappings import Unpacker
from columnar_ingest.errors import InputError
from columnar_ingest.http.limits import Limits
from columnar_ingest.paths import parse_path
from columnar_ingest.reader import flaws
from columnar_ingest.reader.charset import as_utf8
from columnar_ingest.reader.document import Json, read_document, read_lines
from columnar_ingest.reader.kernel import Oddity, Texts

Row = dict[str, Any]

_TABLE = re.compile(r"\.(parquet|pq|csv|tsv|json|jsonl|ndjson)(?:\.(?:gz|bz2|zip))?$", re.IGNORECASE)
_OPENS_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:\{|\[\s*[{\[\]])")
_DAY = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_./]?)(\d\d)\2(\d\d)(?=\D|$|\d{4}(?:\d\d)?(?!\d))")
_EXACT_FLOATS = 2**53


def kind_of(file: Path) -> str | None:
    """The ending that makes it a table, without that of its compression."""
    return found[1].lower() if (found := _TABLE.search(file.name)) else None


def is_table(path: Path) -> bool:
    """Or a folder. A capture may be saved as `.json` too, so of those only a list is taken for a table unasked."""
    if path.is_dir() or kind_of(path) != "json":
        return path.is_dir() or kind_of(path) is not None
    with suppress(OSError), path.open("rb") as file:
        return file.read(256).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
    return False


def day_in(name: str) -> date | None:
    """The one day that a name gives, year first. Any other order could be read in two ways."""
    days = set()
    for found in _DAY.finditer(name):
        with suppress(ValueError):
            days.add(date(int(found[1]), int(found[3]), int(found[4])))
    return days.pop() if len(days) == 1 else None


def read_rows(file: Path, records: str, known: Collection[str], limits: Limits, notes: list[str]) -> list[Row]:
    """All its rows, or `InputError`. The kind of file is told by its content.

    `known` are names that a header is likely to have, and `records` is where a saved response has its rows.
    """
    try:
        packed, findings = file.read_bytes(), Findings(notes=notes)
        body = Unpacker(len(packed), findings, limits).unwrapped(packed, None)
        if findings.reasons:
            raise InputError(findings.reasons[0])
        if body.startswith(b"PAR1") or kind_of(file) in ("parquet", "pq"):
            return _parquet_rows(body)
        if _OPENS_JSON.match(text := as_utf8(body, None)[0]) or "json" in (kind_of(file) or ""):
            return _json_rows(text, records, limits, notes, lines=kind_of(file) in ("jsonl", "ndjson"))
        if body.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise InputError("It is a workbook. Save its sheet as CSV.")
        return _csv_rows(read_whole_table(body, None, known=known, notes=notes))
    except InputError as error:
        raise type(error)(f"{file}: {str(error).replace('The feed', 'The file')}") from None
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None


def _parquet_rows(body: bytes) -> list[Row]:
    try:
        frame = pl.read_parquet(io.BytesIO(body))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"It is cut off, or is not Parquet: {str(error).splitlines()[0]}") from None
    columns = []
    for column in frame:
        values = column.to_frame("value").select(_spelt(pl.col("value"), column.dtype)).to_series().to_list()
        columns.append(list(map(_plain, values)) if column.dtype.is_nested() or column.dtype.is_float() else values)
    return [dict(zip(frame.columns, row, strict=True)) for row in zip(*columns, strict=True)]


def _spelt(value: pl.Expr, dtype: Any) -> pl.Expr:
    """Text for what JSON has no type for. A short float is widened by its digits, so that 19.99 stays that."""
    if isinstance(dtype, pl.Struct):
        fields = (_spelt(value.struct[n], one.dtype).alias(one.name) for n, one in enumerate(dtype.fields))
        return pl.when(value.is_not_null()).then(pl.struct(fields)) if dtype.fields else pl.lit(None)
    if isinstance(dtype, pl.List | pl.Array):
        return value.cast(pl.List(dtype.inner)).list.eval(_spelt(pl.element(), dtype.inner))
    if dtype.is_float():
        return value if dtype == pl.Float64 else value.cast(pl.String).cast(pl.Float64)
    if isinstance(dtype, pl.Datetime):
        return value.dt.to_string("%Y-%m-%dT%H:%M:%S%.f" + ("%:z" if dtype.time_zone else ""))
    if dtype.is_temporal():
        return value.dt.to_string()
    if dtype == pl.Binary:
        return value.map_batches(_decoded, pl.String, is_elementwise=True)
    return value.cast(pl.String) if dtype.is_decimal() or dtype == pl.Int128 else value


def _decoded(values: pl.Series) -> pl.Series:
    """Older writers do not mark text as text."""
    try:
        return values.cast(pl.String)
    except pl.exceptions.PolarsError:
        return values.bin.encode("hex")


def _plain(value: Any) -> Any:
    """A column of ids with a gap in it is often saved as floats, and 4711.0 is no longer the id 4711."""
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) <= _EXACT_FLOATS else value
    if isinstance(value, dict):
        return {name: _plain(inner) for name, inner in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value


def _csv_rows(frame: pl.DataFrame) -> list[Row]:
    columns = map(_cells, frame)
    return [dict(zip(frame.columns, row, strict=True)) for row in zip(*columns, strict=True)]


def _cells(column: pl.Series) -> list[Any]:
    """Text as it is, but for a column that is all lists or objects in JSON, or all ids that were written as floats."""
    if column.count() and column.str.contains(r"^[1-9]\d{3,}\.0$").all():
        column = column.str.strip_suffix(".0")
    cells = column.to_list()
    if column.count() and column.str.contains(r"^[\[{]").all():
        read = [read_document((cell or "null").encode()) for cell in cells]
        if not any(fault for _, fault in read):
            return [document.load_exactly() for document, _ in read]
    return cells


def _json_rows(text: bytes, records: str, limits: Limits, notes: list[str], *, lines: bool) -> list[Row]:
    document, fault = read_document(text, limits.nesting)
    if fault or (lines and not document.is_list):
        document, found, faults = read_lines(text, limits.nesting)
        if fault and (1 in faults or not len(found)) and not lines:
            raise InputError(f"It is cut off, or is not JSON ({fault}).")
        for number, flaw in faults.items():
            raise InputError(f"Its record {number:,} is cut off, or is not JSON ({flaw}).")
        if not len(found):
            raise InputError("It is empty.")
    else:
        found = _records_in(document, records)
    notes += flaws.notes(document.oddities & ~Oddity.BOM)
    rows = [record.load_exactly() for record in document.each(found)]
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise InputError(f"Its record {number:,} is not an object with names, as a row must be.")
    return [_whole_numbers(row) for row in rows]


def _whole_numbers(row: Row) -> Row:
    """A small one, such as the 2.0 of an engine, is meant as it is written."""
    return {name: _plain(value) if isinstance(value, float) and value >= 1000 else value for name, value in row.items()}


def _records_in(document: Json, records: str) -> Texts:
    """The list itself, the records of a saved response, the one list of an export, or a lone row."""
    if document.is_object and document.first("log.entries"):
        raise InputError("It is a HAR capture, which is imported without --source.")
    path = parse_path(records)
    if path.steps and set(document.first_bytes(found := document.records(records))) == set(b"{"):
        return found
    if path.steps and _is_without_records(document, records):
        return Texts()
    lists = dict(_lists(document)) if document.is_object else {}
    if len(lists) > 1:
        raise InputError(f"It has several lists ({listing(list(lists))}), and none at {records!r}.")
    return next(iter(lists.values()), document).records("$")


def _is_without_records(document: Json, records: str) -> bool:
    """Whether it is a saved response with nothing at `records`. Its other lists, such as of dealers, are no rows."""
    for holder in (records.removesuffix("[*]"), records.partition("[*]")[0]):
        values = list(document.each(document.values(holder))) if holder else []
        if values and all(value.is_null or value.is_empty for value in values):
            return True
    return False


def _lists(document: Json) -> Iterator[tuple[str, Json]]:
    for name, value in document.members():
        if value.is_list and value.first_bytes(value.values("[0]")) == b"{":
            yield name, value
