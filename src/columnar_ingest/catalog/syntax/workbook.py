"""Excel workbooks: choosing the sheet, and its cells as the text that a CSV would have."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from itertools import islice
from typing import Any

import polars as pl
import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from columnar_ingest.catalog.syntax.base import FAULT, FAULT_TYPE, Findings, Table, column_names, examples, listing
from columnar_ingest.catalog.syntax.delimited import HEAD_LINES, cells_of, tidy_table
from columnar_ingest.catalog.syntax.sheet_parts import Errors, SheetParts
from columnar_ingest.catalog.syntax.tail import END_MARK, SAMPLE, Shape
from columnar_ingest.catalog.syntax.wrappings import ZIP, Unpacker
from columnar_ingest.errors import InputError
from columnar_ingest.http.redaction import scrub

XLS = b"\xd0\xcf\x11\xe0"
_ENCRYPTED = "The Excel workbook is encrypted. Save it without a password."
_CHUNK = 2000
_ROWS, _XLS_ROWS = 2**20, 2**16
# Ends a number such as 1.299, which as text could be thousands. No cell's own text has it.
_EXACT = "\0"
_EITHER_WAY = r"^(-?[0-9]+\.[0-9]{3})$"


@dataclass(frozen=True)
class Sheet:
    """`cells` has a String column for each of the sheet's from A on, and no blank row at the top."""

    name: str
    cells: pl.DataFrame

    def first_rows(self) -> list[list[str]]:
        """Those that may be the header."""
        rows = cells_of(self.cells.head(HEAD_LINES))
        return [[" ".join(cell.removesuffix(_EXACT).split()) for cell in row] for row in rows]

    def table(self, header: Sequence[str], start: int, findings: Findings) -> Table:
        """The rows from `start` on."""
        frame = self.cells.slice(start).rename(dict(zip(self.cells.columns, column_names(header), strict=True)))
        frame = _without_footer(frame, findings)
        shape = Shape.of(cells_of(frame.head(-1).head(SAMPLE)), frame.width)
        table = tidy_table(header, frame.with_columns(pl.lit(None, FAULT_TYPE).alias(FAULT)), shape, findings)
        findings.check_count(table.frame.height)
        marked = table.frame.select(pl.col(pl.String).str.ends_with(_EXACT).any()).row(0, named=True)
        if not (names := [name for name, is_marked in marked.items() if is_marked]):
            return table
        amounts = table.frame.select(pl.col(names).str.replace(_EXACT, "0", literal=True))
        return replace(table, frame=table.frame.with_columns(pl.col(names).str.strip_suffix(_EXACT)), amounts=amounts)


def is_workbook(body: bytes) -> bool:
    """Of a body without wrappings."""
    return body.startswith((*ZIP, XLS))


def read_sheet(body: bytes, name: str | None, unpacker: Unpacker, secrets: Sequence[str]) -> Sheet:
    """The sheet of that name, or else the only one that has a table."""
    if body.startswith(XLS) and "EncryptedPackage".encode("utf-16-le") in body:
        raise InputError(_ENCRYPTED)
    parts = SheetParts(body, unpacker) if body.startswith(ZIP) else None
    with _library_errors():
        book = CalamineWorkbook.from_filelike(io.BytesIO(body))

    def load(name: str) -> CalamineSheet:
        if parts:
            parts.check(name)
        with _library_errors():
            return book.get_sheet_by_name(name)

    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names, findings = [sheet.name for sheet in sheets], unpacker.findings
    if name is None:
        visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        sheet = _only_table(map(load, visible), names, findings)
    elif found := [one for one in names if one == name] or [one for one in names if _key(one) == _key(name)]:
        sheet = load(found[0])
    else:
        raise InputError(f"The workbook has no `sheet` {name!r}. Its sheets are: {listing(names)}.")
    if sheet.start is None:
        raise InputError(f"The workbook's sheet {sheet.name!r} is empty. Export it again.")
    if sheet.end and (last := sheet.end[0] + 1) == (_ROWS if parts else _XLS_ROWS):
        findings.cut_off(
            f"The sheet is full to its last row, {last:,}, so Excel may have dropped further ones. Export it as CSV."
        )
    unpacker.layers.append(f"Excel sheet {sheet.name!r}")
    cells = _cells(sheet, parts.errors(sheet.name) if parts else {}, findings)
    return Sheet(sheet.name, _without(cells, secrets))


def _key(name: str) -> str:
    return name.strip().casefold()


@contextmanager
def _library_errors() -> Iterator[None]:
    try:
        yield
    except PasswordError:
        raise InputError(_ENCRYPTED) from None
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # a panic in Rust is no `Exception`
        raise InputError(f"The Excel workbook is cut off or damaged: {str(error)[:200]}. Save it again.") from None


def _only_table(visible: Iterator[CalamineSheet], names: Sequence[str], findings: Findings) -> CalamineSheet:
    """A sheet of one row or one column, such as a cover or instructions, counts only where there is no other."""
    filled, kept = {}, None
    for sheet in visible:
        if sheet.start is not None:
            filled[sheet.name] = sheet.height > 1 and sheet.width > 1
            kept = sheet if kept is None or filled[sheet.name] else kept
    candidates = [name for name, is_table in filled.items() if is_table] or list(filled)
    if kept is None:
        raise InputError(
            f"The workbook's sheets are all empty or hidden: {listing(names)}. Name a hidden one as `sheet` to read it."
        )
    if len(candidates) > 1:
        raise InputError(
            f"The workbook has {len(candidates)} sheets that may be the feed: {listing(candidates)}. "
            "Name one as `sheet`."
        )
    if others := [name for name in filled if name != kept.name]:
        findings.notes.append(f"Sheets without a table were passed over: {examples(others)}.")
    return kept


def _cells(sheet: CalamineSheet, errors: Errors, findings: Findings) -> pl.DataFrame:
    assert sheet.start
    assert sheet.end
    rows, chunks = sheet.iter_rows(), []
    while chunk := list(islice(rows, _CHUNK)):
        findings.check_cancelled()
        chunks.append([_by_kind(cells) for cells in zip(*chunk, strict=True)])
    columns = [_texts(parts, findings) for parts in zip(*chunks, strict=True)]
    # The library leaves out the empty columns on the left, but not the empty rows at the top.
    columns[:0] = [columns[0].clear(columns[0].len())] * sheet.start[1]
    frame = pl.DataFrame({str(number): column for number, column in enumerate(columns)})
    for column, texts in errors.items():
        if column < frame.width and (texts := {row: text for row, text in texts.items() if row < frame.height}):
            frame = frame.with_columns(frame[str(column)].scatter(list(texts), list(texts.values())))
    return frame.filter(pl.any_horizontal(pl.all().is_not_null()))


def _by_kind(cells: Sequence[Any]) -> tuple[pa.Array, pa.Array]:
    """The texts and the numbers, each with null where the other is."""
    texts, numbers = pa.nulls(len(cells), pa.large_string()), pa.nulls(len(cells), pa.float64())
    kinds = set(map(type, cells))
    if kinds == {str}:
        return pa.array(cells, texts.type), numbers
    if kinds == {float}:
        return texts, pa.array(cells, numbers.type)
    others = [cell if type(cell) is str else None if type(cell) is float else _spelt(cell) for cell in cells]
    if float in kinds:
        numbers = pa.array([cell if type(cell) is float else None for cell in cells], numbers.type)
    return pa.array(others, texts.type), numbers


def _texts(parts: Sequence[tuple[pa.Array, pa.Array]], findings: Findings) -> pl.Series:
    texts, numbers = (pl.Series(pa.chunked_array(kind)) for kind in zip(*parts, strict=True))
    return _tidy(texts).fill_null(_numbers(numbers, findings)) if numbers.count() else _tidy(texts)


def _tidy(texts: pl.Series) -> pl.Series:
    """A workbook escapes the carriage return of a line break."""
    if texts.str.contains(r"_x000D_|\x00").any():
        texts = texts.str.replace_many({"_x000D_": "\r", "\0": ""})
    return texts.set(texts == "", None)


def _spelt(cell: object) -> str:
    return cell.isoformat() if isinstance(cell, datetime) else str(cell).lower()


def _numbers(numbers: pl.Series, findings: Findings) -> pl.Series:
    """With the 15 digits that Excel shows, which leaves out the noise of binary fractions."""
    texts = numbers.cast(pl.String).str.strip_suffix(".0")
    if (odd := texts.str.contains(r"e|^.{16}")).any():
        spelt = {number: _number(number, findings) for number in numbers.filter(odd).unique()}
        texts = texts.fill_null("").scatter(odd.arg_true(), [spelt[n] for n in numbers.filter(odd)]).replace("", None)
    return texts.str.replace(_EITHER_WAY, "${1}" + _EXACT)


def _number(number: float, findings: Findings) -> str:
    if number.is_integer() and abs(number) <= 2**53:
        return str(int(number))
    if abs(number) > 2**53:
        findings.notes.append("The workbook has numbers of more than 15 digits, whose last digits Excel has lost.")
    return f"{Decimal(f'{number:.15g}'):f}"


def _without(cells: pl.DataFrame, secrets: Sequence[str]) -> pl.DataFrame:
    if not secrets:
        return cells
    return pl.DataFrame(
        column.replace(
            {text: masked for text in column.drop_nulls().unique() if (masked := scrub(text, secrets)) != text}
        )
        for column in cells
    )


def _without_footer(frame: pl.DataFrame, findings: Findings) -> pl.DataFrame:
    """No server's error can cut into a workbook's row, so the lines of text under its table are its footer."""
    rows = [[cell for cell in row if cell.strip()] for row in cells_of(frame.tail(SAMPLE))]
    start = len(rows)
    while start and frame.width > 1 and _is_line_of_text(rows[start - 1]):
        start -= 1
    if findings.footer:
        start = next((n for n, row in enumerate(rows[:start]) if "".join(row).startswith(findings.footer)), start)
    if lines := [" ".join(row).replace(_EXACT, "") for row in rows[start:] if row]:
        findings.leave_out(lines)
    return frame.head(frame.height - len(rows) + start)


def _is_line_of_text(cells: Sequence[str]) -> bool:
    return not cells or (len(cells) == 1 and bool(re.search(r"\S\s+\S", cells[0]) or END_MARK.fullmatch(cells[0])))
