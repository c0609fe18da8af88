"""Delimited text, as shops export it and as spreadsheets save it again."""

import importlib.util
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.csv

from columnar_ingest.catalog.syntax.base import FAULT, FAULT_TYPE, Findings, Table, column_names, examples
from columnar_ingest.catalog.syntax.tail import SAMPLE, Shape, tail_length, without_sums
from columnar_ingest.catalog.syntax.text import as_octets

DELIMITERS = ",\t;|~"
_LINE = re.compile(rb"[^\r\n]+")
_HEAD_BYTES = 2**18
HEAD_LINES = 30
_HEADER_LINES = 40
_BLOCK_BYTES = 4 * 2**20
_QUOTED_CELL = r'^"(?:[^"]|"")*"$'


def _unlimited_csv() -> Any:
    """A second instance of the module behind `csv`, whose limit on a cell's size is otherwise process-wide."""
    spec = importlib.util.find_spec("_csv")
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(2**31 - 1)
    return module


_csv = _unlimited_csv()


@dataclass(frozen=True)
class HeaderLine:
    names: Sequence[str]
    delimiter: str
    end: int


def header_candidates(text: bytes) -> Iterator[HeaderLine]:
    """The first lines, each read with every delimiter that it has: the most cells first."""
    matches = list(islice(_LINE.finditer(text, 0, _HEAD_BYTES), HEAD_LINES + _HEADER_LINES))
    lines = [match[0].decode(errors="replace") + "\n" for match in matches]
    for n, line in enumerate(lines[:HEAD_LINES]):
        readings = []
        for delimiter in (d for d in DELIMITERS if d in line or d == ","):
            names, length = _first_row(lines[n : n + _HEADER_LINES], delimiter)
            readings.append(HeaderLine(names, delimiter, matches[n + length - 1].end()))
        yield from sorted(readings, key=lambda header: -len(header.names))


def _first_row(lines: Sequence[str], delimiter: str) -> tuple[list[str], int]:
    """Its cells, and how many lines it takes: a spreadsheet's header may have line breaks."""
    reader = _csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        cells, length = next(reader), reader.line_num
    except _csv.Error:
        cells, length = next(_csv.reader(lines[:1], delimiter=delimiter, skipinitialspace=True)), 1
    return [cell.strip().replace("\n", " ") for cell in cells], length


def usual_delimiter(text: bytes) -> str:
    """The one that cuts the most of the first lines into the same number of cells."""
    lines = io.StringIO(text[:_HEAD_BYTES].decode(errors="replace"), newline="").readlines()

    def evenness(delimiter: str) -> tuple[float, int]:
        """As a share, since a wrong delimiter also cuts a quoted cell at its line breaks, and so finds more rows."""
        widths = Counter(map(len, islice(filter(None, _csv.reader(lines, delimiter=delimiter)), 200)))
        return max(((count / widths.total(), width) for width, count in widths.items() if width > 1), default=(0, 0))

    found = {delimiter: evenness(delimiter) for delimiter in ";\t|,~"}
    most = max(found.values())[0]
    return max(found, key=lambda delimiter: (found[delimiter][0] >= 0.8 * most, found[delimiter][1]))


def no_header(text: bytes) -> HeaderLine:
    """Blank names for the columns of a table that starts with its first row."""
    delimiter, lines = usual_delimiter(text), io.StringIO(text[:_HEAD_BYTES].decode(errors="replace"), newline="")
    width = max(map(len, islice(_csv.reader(lines, delimiter=delimiter), HEAD_LINES)), default=1)
    return HeaderLine([""] * width, delimiter, 0)


def read_delimited(text: bytes, header: HeaderLine, findings: Findings) -> Table:
    """Quotes are ordinary characters if that makes every line a whole row, and CSV quoting otherwise.

    Tab and semicolon feeds are mostly written without quoting, and there an inch mark would merge two products.
    """
    names = column_names(header.names)
    _check_count(text, header, findings, least_bytes=max(len(names), 2))
    frame, ends_in_quotes = _even_table(text, header, names)
    # A quote that was taken for a cell's end too early leaves the real one in a cell, or spoils the rows.
    if b"\\" in text and (frame is None or ends_in_quotes or _has_last_quote(frame)):
        mended = _with_doubled_quotes(text, header)
        if mended is not text:
            text, (frame, ends_in_quotes) = mended, _even_table(mended, header, names)
    if frame is None:
        _check_count(text, header, findings, least_bytes=2)
        return tidy_table(header.names, *_uneven_rows(text, header, names, findings), findings)
    findings.check_count(frame.height)
    shape = Shape.of(cells_of(frame.head(-1).head(SAMPLE)), len(names))
    tail = tail_length(cells_of(frame.tail(SAMPLE)), shape, text, header.delimiter, findings)
    if ends_in_quotes:
        findings.cut_off("The file is cut off: it ends inside a quoted cell.")
    frame = frame.head(max(frame.height - tail - findings.cut, 0))
    return tidy_table(header.names, frame.with_columns(pl.lit(None, FAULT_TYPE).alias(FAULT)), shape, findings)


def _check_count(text: bytes, header: HeaderLine, findings: Findings, *, least_bytes: int) -> None:
    """Refuse too many rows, each of `least_bytes` or more, before any is held."""
    most = findings.max_records
    if len(text) <= least_bytes * most:
        return
    body = as_octets(text)[header.end :]  # which counts several times quicker than `bytes.count`
    if (lines := int((body == ord("\n")).sum() or (body == ord("\r")).sum())) <= most + 1:
        return
    if b'"' in text or any(blank in text for blank in (b"\n\n", b"\n\r", b"\r\r")):
        (file := io.BytesIO(text)).seek(header.end)
        rows = _csv.reader(io.TextIOWrapper(file, "latin-1", newline=""), delimiter=header.delimiter)
        lines = sum(1 for _ in islice(filter(None, rows), most + 1))
    findings.check_count(lines)


def _even_table(text: bytes, header: HeaderLine, names: list[str]) -> tuple[pl.DataFrame | None, bool]:
    """The rows, if each is whole with or without quoting, and whether the last ends inside a quoted cell."""
    if (frame := _even_rows(text, header, names, quoted=False)) is not None:
        ends_in_quotes = frame.height > 0 and not text.endswith((b"\r", b"\n")) and _opens_a_quote(frame.row(-1))
        return _unquoted(frame) if b'"' in text else frame, ends_in_quotes
    frame = _even_rows(text, header, names, quoted=True)
    return frame, frame is not None and frame.height > 0 and _ends_in_quotes(text, frame[-1, -1])


def _with_doubled_quotes(text: bytes, header: HeaderLine) -> bytes:
    """PHP does not double a quote that follows a backslash. A file that keeps RFC 4180 as it is stays as it is."""
    ends = re.escape(header.delimiter.encode()) + rb"\r\n"
    if not re.search(rb'\\"(?!"[^"%b])' % ends, text):
        return text
    cells = re.compile(rb'(?:(?:"(?:[^"]++|"")*+"|[^"%b]*+)(?:[%b]|\Z))*+' % (ends, ends))

    def unread(body: bytes) -> int:
        """The quotes from the first cell that breaks the rules, but for those that mending may have added."""
        start = regular.end() if (regular := cells.match(body, header.end)) else 0
        return body.count(b'"', start) - body.count(b'\\""', start)

    if not (before := unread(text)):
        return text
    quoted = re.compile(rb'(?<![^%b])"((?:[^"\\]++|\\"|\\(?!")|"")*\\?)"(?![^%b])' % (ends, ends))
    body = quoted.sub(lambda cell: b'"%b"' % cell[1].replace(b'\\"', b'\\""'), text[header.end :])
    mended = text[: header.end] + body
    return mended if unread(mended) < before else text


def _has_last_quote(frame: pl.DataFrame) -> bool:
    return any(frame.select(pl.all().str.ends_with('"').any()).row(0))


def cells_of(frame: pl.DataFrame) -> list[list[str]]:
    return [[cell or "" for cell in row] for row in frame.rows()]


def tidy_table(header: Sequence[str], frame: pl.DataFrame, shape: Shape, findings: Findings) -> Table:
    """Without blank rows, repeats of the header, and sums."""
    named = dict(zip(frame.columns, header, strict=False))
    blank = _rows_where(frame, (~pl.col(column).str.contains(r"\S").fill_null(False) for column in named))
    header_again = _rows_where(frame, (pl.col(column) == name for column, name in named.items() if name))
    if skipped := blank + (header_again if any(header) else []):
        frame = frame.remove(pl.int_range(pl.len()).is_in(skipped))
    return Table(header, without_sums(frame, shape, findings), findings)


def _rows_where(frame: pl.DataFrame, conditions: Iterable[pl.Expr]) -> list[int]:
    """One condition at a time, as the first few nearly always leave no row."""
    frame = frame.with_row_index("_row")
    for condition in conditions:
        holds = frame.select(condition).to_series()
        if not holds.any():
            return []
        frame = frame.filter(holds)
    return frame["_row"].to_list()


def _even_rows(text: bytes, header: HeaderLine, names: list[str], *, quoted: bool) -> pl.DataFrame | None:
    """The rows, if each has as many cells as the header."""

    def read(body: pa.Buffer) -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES, use_threads=len(body) > _BLOCK_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=header.delimiter, quote_char='"' if quoted else False, newlines_in_values=quoted
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    body, probe_end = pa.py_buffer(text), text.rfind(b"\n", header.end, header.end + _HEAD_BYTES)
    try:
        if not quoted and len(text) > _BLOCK_BYTES and probe_end > header.end:
            read(body[header.end : probe_end + 1])  # most files fail here, before all their blocks are in work
        table = read(body[header.end :])
        return pl.DataFrame(table if len(text) > _BLOCK_BYTES else table.to_reader())  # the one on this thread alone
    except pa.ArrowInvalid:
        return None


def _opens_a_quote(row: Sequence[str | None]) -> bool:
    cells = list(filter(None, row))
    return any(cell.startswith('"') for cell in cells) and "".join(cells).count('"') % 2 == 1


def _ends_in_quotes(text: bytes, last_cell: str | None) -> bool:
    cell = last_cell or ""
    opened = ('"' + cell.replace('"', '""')).encode()
    return text.endswith(opened) and text[-len(opened) - 1 : -len(opened)].decode("latin-1") in DELIMITERS + "\r\n"


def _unquoted(frame: pl.DataFrame) -> pl.DataFrame:
    starts = frame.select(pl.all().str.starts_with('"').any()).row(0, named=True)
    cells = pl.col([name for name, any_quoted in starts.items() if any_quoted])
    content = cells.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"', literal=True)
    return frame.with_columns(
        pl.when(cells.str.contains(_QUOTED_CELL)).then(content.replace("", None)).otherwise(cells)
    )


def _uneven_rows(text: bytes, header: HeaderLine, names: list[str], findings: Findings) -> tuple[pl.DataFrame, Shape]:
    """The slow way. A short row is padded, since exporters leave out empty cells at the end of a row."""
    width, content = len(names), text[header.end :].decode(errors="replace")

    def read(quote: str | None) -> Iterator[list[str]]:
        return filter(None, _csv.reader(_lines(content, findings), delimiter=header.delimiter, quotechar=quote))

    quoted, literal = list(read('"')), list(read(None))
    ends_in_quotes = bool(quoted) and _ends_in_quotes(text, quoted[-1][-1])
    # Honouring quotes has joined lines that are whole rows by themselves, and not because the file is cut.
    as_written = len(literal) > len(quoted) and _whole(literal, width) > _whole(quoted, width)
    as_written &= content.endswith(("\r", "\n")) or not ends_in_quotes
    rows = literal if as_written else quoted
    shape = Shape.of(rows[: min(len(rows) - 1, SAMPLE)], width)
    is_unended = bool(rows) and len(rows[-1]) < width and content[-1] not in "\r\n" and bool("".join(rows[-1]).strip())
    # Without its line break, one word is more likely the start of a row than a footer.
    is_stump = is_unended and " " not in rows[-1][0] and len(rows) > 1 and not shape.is_lone(rows[-2])
    is_stump = is_stump and shape.is_lone(rows[-1])
    tail = 0 if is_stump else tail_length(rows, shape, text, header.delimiter, findings)
    if not findings.cut:
        if ends_in_quotes and not as_written:
            findings.cut_off("The file is cut off: it ends inside a quoted cell.")
        elif is_unended and not (tail and shape.keyed):
            findings.cut_off(f"The file is cut off: its last row has {len(rows[-1])} of {width} cells.")
    rows = rows[: max(len(rows) - tail - findings.cut, 0)]
    faults = list(_faults(rows, header))
    if misaligned := [fault["text"] for fault in faults if fault]:
        findings.reasons.append(
            f"{len(misaligned)} rows do not line up with the header, so their ids cannot be trusted: "
            f"{examples(misaligned)}. Quote the cells that hold the separator or a line break."
        )
    cells = [[cell or None for cell in row[:width]] + [None] * (width - len(row)) for row in rows]
    frame = pl.DataFrame(cells, dict.fromkeys(names, pl.String), orient="row")
    return (_unquoted(frame) if as_written else frame).with_columns(pl.Series(FAULT, faults, FAULT_TYPE)), shape


def _lines(content: str, findings: Findings) -> Iterator[str]:
    for line in io.StringIO(content, newline=""):
        findings.check_cancelled()
        yield line


def _whole(rows: list[list[str]], width: int) -> int:
    return sum(len(row) == width for row in rows)


def _faults(rows: list[list[str]], header: HeaderLine) -> Iterator[dict[str, str] | None]:
    width = len(header.names)
    for short, group in groupby(rows, key=lambda row: len(row) < width):
        run = list(group)
        broken = short and sum(len(row) - 1 for row in run) == width - 1
        for row in run:
            if broken or any(map(str.strip, row[width:])):
                cause = "a line break inside a cell" if broken else f"{len(row)} cells under {width} headers"
                yield {"field": "row", "text": header.delimiter.join(row), "reason": f"the row has {cause}"}
            elif len(row) == 1 < width - 1 and row[0].strip():
                yield {"field": "row", "text": row[0], "reason": "the line has no separator"}
            else:
                yield None
