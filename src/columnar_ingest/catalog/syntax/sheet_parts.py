"""The XML inside an .xlsx, for what its library does not tell: how much it would unpack, and which cells are errors.

The library makes room for every cell between a sheet's corners, and copies a shared string into each cell that has it.
"""

import html
import re
from collections import Counter
from functools import reduce

from columnar_ingest.catalog.syntax.delimited import HEAD_LINES
from columnar_ingest.catalog.syntax.wrappings import WORKBOOK_PART, Unpacker, open_zip
from columnar_ingest.errors import LimitError

# The texts of error cells by column and row, both from 0.
Errors = dict[int, dict[int, str]]

# Any sheet may span so many cells, and a larger one as many as its XML has bytes.
FREE_CELLS = 4_000_000
_SHORT_STRING = 500
_ROW = re.compile(rb'row r="([0-9]{1,10})')
_FAR_COLUMN = re.compile(rb' r="([A-Z]{2,7})')
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s(?:[^<>]*?\s)?r=["']([A-Za-z]{1,7})([0-9]{1,10})[^<>]*(?<!/)>(?!</)""")
_SHARED = re.compile(rb't="s"[^<>]*>\s*<(?:\w+:)?v>([0-9]{1,10})')
_ERROR = re.compile(rb' r="([A-Z]{1,3})([0-9]{1,7})"[^<>]* t="e"[^<>]*>(?:<f[^<>]*>(?:[^<>]*</f>)?)?<v>(#[^<>]{1,20})<')
_NO_RESULT = re.compile(rb'(?<!t="str")><f>[^<>]*</f>(?:<v ?/>|<v></v>)?</c>')
_TAG = re.compile(r"<(?:\w+:)?(?:sheet|Relationship)\s[^<>]*")
_ATTRIBUTE = re.compile(r"""(\w+)=(["'])(.*?)\2""")


class SheetParts:
    """Unpacks each part once, within the limits, before the library is let at any."""

    def __init__(self, body: bytes, unpacker: Unpacker) -> None:
        self._findings, self._limits, self._size = unpacker.findings, unpacker.limits, unpacker.size
        self._refusals: dict[str, LimitError] = {}
        self._errors: dict[str, Errors] = {}
        self._uncomputed: set[str] = set()
        self._string_sizes: list[int] = []
        archive, tags = open_zip(body), []
        self._limits.check_size(sum(info.file_size for info in archive.infolist()), self._size)
        for info in sorted(archive.infolist(), key=lambda info: "sharedstrings" not in info.filename.lower()):
            xml, name = unpacker.read(archive, info, packed=len(body)), _file_name(info.filename)
            if name == "sharedstrings.xml":
                self._string_sizes = list(map(len, xml.split(b"si>")[1::2]))
            elif info.filename in (WORKBOOK_PART, "xl/_rels/workbook.xml.rels"):
                tags += [_attributes(tag) for tag in _TAG.findall(xml.decode(errors="replace"))]
            elif b"sheetData" in xml:
                self._scan(name, xml)
        files = {tag.get("Id"): _file_name(tag.get("Target", "")) for tag in tags}
        self._files = {tag["name"]: files.get(tag.get("id"), "") for tag in tags if "name" in tag}

    def check(self, sheet: str) -> None:
        """Raise `LimitError` if reading the sheet would take more than the limits allow."""
        for file, refusal in self._refusals.items():
            if (self._files.get(sheet) or file) == file:
                raise LimitError(f"The workbook's sheet {sheet!r} is refused. {refusal}")

    def errors(self, sheet: str) -> Errors:
        """Notes the formulas without a result too, which also read as empty."""
        if self._files.get(sheet) in self._uncomputed:
            self._findings.notes.append(
                "The sheet has formulas that were never computed, and those cells were read as empty. "
                "Open the workbook in a spreadsheet program and save it."
            )
        return self._errors.get(self._files.get(sheet, ""), {})

    def _scan(self, name: str, xml: bytes) -> None:
        try:
            self._check_range(xml)
            self._check_copies(xml)
        except LimitError as refusal:
            self._refusals[name] = refusal
        for letters, row, text in _ERROR.findall(xml) if b't="e"' in xml else ():
            self._errors.setdefault(name, {}).setdefault(_column(letters) - 1, {})[int(row) - 1] = text.decode()
        if b"<f>" in xml and _NO_RESULT.search(xml):
            self._uncomputed.add(name)

    def _check_copies(self, xml: bytes) -> None:
        sizes = self._string_sizes
        if (longest := max(sizes, default=0)) <= _SHORT_STRING:
            return
        try:  # as if every cell had the longest, which spares most sheets the count
            self._limits.check_size(longest * xml.count(b't="s"'), self._size)
        except LimitError:
            uses = Counter(_SHARED.findall(xml))
            copied = sum(sizes[int(n)] * count for n, count in uses.items() if int(n) < len(sizes))
            self._limits.check_size(copied, self._size)

    def _check_range(self, xml: bytes) -> None:
        allowed, records = max(FREE_CELLS, len(xml)), self._findings.max_records + 2 * HEAD_LINES
        # A quick bound settles nearly every sheet. It also counts the cells that are only formatted.
        rows = max(map(int, _ROW.findall(xml)), default=0)
        columns = max(map(_column, set(_FAR_COLUMN.findall(xml))), default=26)
        is_bound = rows and not re.search(rb' r="[A-Z]+[0-9]{%d}' % (len(str(rows)) + 1), xml)
        if is_bound and rows * columns <= allowed and rows <= records:
            return
        filled: set[bytes] = set()
        letters: set[bytes] = set()
        for cell in _FILLED_CELL.finditer(xml):
            letters.add(cell[1])
            filled.add(cell[2])
            if len(filled) > records:
                self._findings.check_count(len(filled))
        rows, columns = max(map(int, filled), default=0), max(map(_column, letters), default=0)
        if rows * columns > allowed:
            raise LimitError(
                f"It spans {rows:,} rows and {columns:,} columns that are nearly all empty, which is past the limit of "
                f"{FREE_CELLS:,} cells. Delete the stray cells far from its table, or save it as CSV."
            )


def _attributes(tag: str) -> dict[str, str]:
    return {name: html.unescape(value) for name, _, value in _ATTRIBUTE.findall(tag)}


def _file_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1].lower()


def _column(letters: bytes) -> int:
    return reduce(lambda number, letter: number * 26 + letter - 64, letters.upper(), 0)
