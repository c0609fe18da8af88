"""What stands under a table's last row: a sum, a footer, or the error of a server that gave up."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile, zip_longest
from typing import Self

import polars as pl

from columnar_ingest.catalog.syntax.base import Findings, examples
from columnar_ingest.catalog.syntax.messages import WINDOW, has_report, report_error, tells_of_error

Row = Sequence[str]

# How many of the first rows show what a row looks like.
SAMPLE = 20
_LONGEST_TAIL = 5000
_MOST_SUMS = 3

_FIGURE = re.compile(r"\s*'?[^\d\sa-z]{0,3}\s?\d[\d.,'\s]{0,30}[^\d\s(){};]{0,3}\s*")
_CODE = re.compile(r"^\s|[{}<>();=]")
_MACHINE = re.compile(r"""\s*(?:<[a-zA-Z!?/]|\{\s*(?:"|$)|\[\s*\{)""")
_FRAME = re.compile(r"""\s+(?:(?:at|from) \S+(?: ?\(|:[0-9])|File \S+, line |\.\.\. [0-9]+ more)|#[0-9]+ [/{]""")
_COMMENT = re.compile(r"\s*(?:#+(?:\s|$)|//|/\*|--|\*|<!--|={3}|_{3})")
_FOOTER = re.compile(
    r"export|generat|creat|updat|print|erstellt|généré|\bstand\b|(?:page|seite) \d|\bend\b|\bende\b|\beof\b|\bfin\b"
    r"|\btotal|\bsum|gesamt|\bcount\b|\d (?:row|record|product|item|line|artikel|produ|zeilen)|\b(?:rows|records)\b"
    r"|©|\(c\)|copyright|rights reserved|confidential|price|preis|prix|\bvat\b|mwst|\bsource\b|\bnotes?\b|\bdone\b"
    r"|thank|powered by|\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}|^\W*$",
    re.IGNORECASE,
)
_LEVEL = re.compile(r"(?:error|fatal|exception)\W+(?!(?:error|fatal|exception)?\W*$)", re.IGNORECASE)
_SENTENCE_AFTER_FIGURE = re.compile(r"[\d.,]+[A-Z][a-z]{2,} \w")
_TOTAL = re.compile(
    r"(?:(?:grand |sub[- ]?|sous-)?tota[a]?l[se]?(?: général| general)?|(?:zwischen|gesamt|end)?summe|sum[am]?a?"
    r"|(?:ins)?gesamt(?:betrag|ergebnis)?|celkem|razem|итого|всего|合計|合计)(?: ?\([^()]*\d[^()]*\)|: ?\d.*| ?:)?",
    re.IGNORECASE,
)
_COUNTED = re.compile(r"\s*\d[\d., ]* (?:rows|records|products|items|produkte|artikel)\s*", re.IGNORECASE)
END_MARK = re.compile(r"\W*(?:end|ende|eof)\W*", re.IGNORECASE)
_WORD = re.compile(r"\s*(?![A-Z]{3}\b)[^\W\d]")


@dataclass(frozen=True)
class Shape:
    """What a table's first rows have in common.

    Attributes:
        width: The number of headers.
        figures: The columns that mostly hold numbers or amounts.
        filled: The columns in which every row has something.
        even: Whether every row is as wide as the header.
        keyed: Whether the first column never holds more than one word.
    """

    width: int
    figures: Sequence[int]
    filled: Sequence[int]
    even: bool
    keyed: bool

    @classmethod
    def of(cls, first_rows: Sequence[Row], width: int) -> Self:
        rows = list(takewhile(lambda row: len(row) >= min(width, 2) and not _MACHINE.match(row[0]), first_rows))
        rows = rows[: max(len(rows) - (len(rows) < len(first_rows)), 1)]  # an error may be glued to the last
        rows = [row for row in rows if not _TOTAL.fullmatch(_label(row)[1].strip())] or rows
        columns = [[*filter(None, cells)] for cells in zip_longest([""] * width, *rows)][:width]
        figures = [n for n, cells in enumerate(columns) if len([*filter(_FIGURE.fullmatch, cells)]) * 2 > len(cells)]
        filled = [n for n, cells in enumerate(columns) if len(cells) == len(rows)]
        keyed = not any(" " in row[0].strip() for row in rows)
        return cls(width, figures, filled, all(len(row) == width for row in rows), keyed)

    def fits(self, row: Row) -> bool:
        """Whether it is surely a row: it has numbers where the others do, and does not start as code does."""
        cells = self._figure_cells(row)
        return len(row) > 1 and bool(cells) and all(map(_is_figure, cells)) and not _CODE.search(row[0])

    def misfits(self, row: Row) -> list[str]:
        """Its cells that have text where the others have numbers."""
        return [cell for cell in self._figure_cells(row) if not _is_figure(cell)]

    def is_lone(self, row: Row) -> bool:
        """Whether it is a line of text, which a spreadsheet may have padded with empty cells."""
        if self.width == 1 or not row[0].strip() or any(map(str.strip, row[1:])):
            return False
        if END_MARK.fullmatch(row[0]):
            return True
        return len(row) == 1 < self.width - 1 or (" " in row[0].strip() and (self.keyed or len(row) == 1))

    def is_prose(self, row: Row) -> bool:
        """Whether it is a sentence or code that happens to hold the separator."""
        odd = len(row) != self.width or self.keyed or bool(self.misfits(row))
        return odd and bool(_MACHINE.match(row[0]) or re.search(r"\S\s+\S|:", row[0]))

    def _figure_cells(self, row: Row) -> list[str]:
        return [row[n] for n in self.figures if n < len(row) and row[n].strip()]


def tail_length(rows: Sequence[Row], shape: Shape, text: bytes, delimiter: str, findings: Findings) -> int:
    """How many of the last `rows` of `text` are none of the table's. Unless they are a footer, the feed is cut."""
    unsure = len(list(takewhile(lambda row: not shape.fits(row), reversed(rows[-_LONGEST_TAIL:]))))
    doubted = range(len(rows) - unsure, len(rows))
    start = next((n for n in doubted if _opens_tail(rows[n], shape, delimiter, findings)), len(rows))
    while len(rows) > start > doubted.start and rows[start - 1][0].startswith("  "):  # the source line of a frame
        start -= 1
    tail = [row for row in rows[start:] if any(map(str.strip, row))]
    lines = [delimiter.join(row).strip(delimiter) for row in tail]
    if findings.footer and lines and lines[0].strip().startswith(findings.footer):
        tail, lines = tail[:1], lines[:1] + [line for line in lines[1:] if tells_of_error(line)]
        is_error, is_footer = len(lines) > 1, True
    else:
        is_error = tells_of_error("\n".join(lines)) or any(_is_machines(delimiter.join(row)) for row in tail)
        is_footer = all(map(_reads_as_footer, lines[:1])) or _stands_apart(lines[0], text, delimiter)
    has_tail = bool(lines) and not _reads_as_footer(lines[0]) and not findings.footer
    is_closed = not tail and text[-9:].rstrip().endswith(b'"') and len(rows[-1] if rows else ()) == shape.width
    if start and not is_closed and _ends_in_report(rows[start - 1], shape, delimiter, has_tail=has_tail):
        report_error("\n".join([delimiter.join(rows[start - 1])[-WINDOW:], *lines]), findings)
    elif is_error:
        report_error("\n".join(lines), findings)
    elif not all(shape.is_lone(row) or shape.is_prose(row) or _CODE.search(row[0]) for row in tail):
        return 0  # text between rows
    elif not is_footer:
        findings.cut_off(
            f"The feed ends in text that is no row, and may be cut off by an error of its server: {examples(lines)}. "
            "If that is its usual footer, give its first words as `footer` in the flow's configuration."
        )
    elif lines:
        findings.leave_out(lines)
    return len(rows) - start


def _sum_label(row: Row, above: Row, shape: Shape) -> str | None:
    """The label of a spreadsheet's sum. A product of that name has words beside it, or all that the others have."""
    place, label = _label(row)
    if not _TOTAL.fullmatch(label.strip()) or label in above[place : place + 1]:
        return None
    beside = row[place + 1 :]
    lacks = not all(row[n] for n in shape.filled) or any(map(_COUNTED.fullmatch, beside))
    return label if place in shape.figures or (lacks and not any(map(_WORD.match, beside))) else None


def without_sums(frame: pl.DataFrame, shape: Shape, findings: Findings) -> pl.DataFrame:
    """Without the last rows, if they are a spreadsheet's sums."""
    for _ in range(_MOST_SUMS):
        *above, last = [[cell or "" for cell in row[:-1]] for row in frame.tail(2).rows()] or [[]]
        label = _sum_label(last, above[0] if above else [], shape)
        if not (label or _adds_up(last, frame, shape)):
            break
        shown = label or _label(last)[1]
        findings.notes.append(f"The last row, {shown!r}, was taken for a spreadsheet's sum and left out.")
        frame = frame.head(-1)
    return frame


def _adds_up(row: Row, frame: pl.DataFrame, shape: Shape) -> bool:
    """Whether a row with no label has nothing but the sums of the columns above it."""
    places = [n for n, cell in enumerate(row) if cell.strip()]
    lacks = {*shape.filled} - {*places}
    if frame.height < 3 or not places or len(lacks) < 2 or not all(_is_figure(row[n]) for n in places):
        return False
    figures = pl.nth(places).str.replace_all(r"[^\d.,-]|[.,](\d{3}\b)", "$1").str.replace(",", ".", literal=True)
    numbers = frame.select(figures.cast(pl.Float64, strict=False).fill_null(0))
    return all(column[-1] and abs(float(column[:-1].sum()) - column[-1]) < 0.01 for column in numbers)


def _label(row: Row) -> tuple[int, str]:
    return next(((n, cell) for n, cell in enumerate(row) if cell), (0, ""))


def _is_figure(cell: str) -> bool:
    return _FIGURE.fullmatch(cell) is not None


def _is_machines(line: str) -> bool:
    """Markup, JSON, or a frame of a stack trace."""
    return bool(_MACHINE.match(line) or _FRAME.match(line)) and not _COMMENT.match(line)


def _reads_as_footer(line: str) -> bool:
    return bool(_COMMENT.match(line) or _FOOTER.search(line[:1000]))


def _opens_tail(row: Row, shape: Shape, delimiter: str, findings: Findings) -> bool:
    line = delimiter.join(row)
    if shape.is_lone(row) or _FRAME.match(line) or (findings.footer and row[0].strip().startswith(findings.footer)):
        return True
    if not shape.is_prose(row):  # a program may write its error as a row: ERROR,connection lost
        return bool((level := _LEVEL.match(line)) and level.end() > len(row[0]) and tells_of_error(line[level.end() :]))
    # A row as wide as the header may be a product without a price, whose first column is its name.
    said = row[0] if len(row) == shape.width and not shape.misfits(row) else line
    is_narrow = len(row) < shape.width or bool(_COMMENT.match(line))
    return _is_machines(line) or tells_of_error(said) or (is_narrow and shape.keyed and _reads_as_footer(row[0]))


def _stands_apart(line: str, text: bytes, delimiter: str) -> bool:
    """Whether a blank row is above it, as people leave one and failing programs seldom do."""
    above = text[-WINDOW:].decode(errors="replace").replace("\r\n", "\n").rpartition(line[:20])[0]
    return above.rstrip(' \t"').replace(delimiter, "").endswith(("\n\n", "\r\r"))


def _ends_in_report(row: Row, shape: Shape, delimiter: str, *, has_tail: bool) -> bool:
    """Whether an error is glued to half of this row. If it `has_tail`, unknown text follows that may go on with it."""
    # An error's own separators spread it over the last cells.
    spread = delimiter.join(reversed(list(takewhile(lambda cell: not _is_figure(cell), reversed(row[1:])))))
    misfits = shape.misfits(row)
    if any(map(_is_complaint, misfits)) or (misfits and has_report(spread, glued=False)):
        return True
    if len(row) > shape.width:
        return tells_of_error(delimiter.join(row[1:])) and any(map(str.strip, row[shape.width :]))
    if len(row) < shape.width and shape.even:
        glued = row[-1].count(" ") > 1 and tells_of_error(row[-1])
        return glued or has_report(spread, glued=False)
    return has_report(spread, glued=not has_tail)


def _is_complaint(cell: str) -> bool:
    """Of a cell in which a number is due."""
    is_phrase = cell[:1].isdigit() or " " in cell.strip()
    return bool(_SENTENCE_AFTER_FIGURE.match(cell)) or (is_phrase and tells_of_error(cell))
