"""Delimited text for a pipeline, which has no format to know its header by, and takes all of a table or none."""

import re
from collections.abc import Collection, Sequence

import polars as pl

from columnar_ingest.catalog.syntax.base import FAULT, Findings, examples, listing, plain_name
from columnar_ingest.catalog.syntax.delimited import HeaderLine, header_candidates, read_delimited, usual_delimiter
from columnar_ingest.catalog.syntax.messages import tells_of_error
from columnar_ingest.catalog.syntax.text import as_utf8, bom_length
from columnar_ingest.errors import InputError

_OTHER_SYNTAX = re.compile(rb'\s*(?:<[a-zA-Z!?]|\{\s*["}]|\[\s*[{\]])')
_ADVICE_FOR_FLOWS = re.compile(
    r" [^.]*flow's configuration\.|, at the end of the raw snapshot| or as an Excel workbook"
)


def read_whole_table(
    body: bytes,
    content_type: str | None,
    required: Sequence[str] = (),
    encoding: str | None = None,
    *,
    known: Collection[str] = (),
    notes: list[str] | None = None,
    footer: list[str] | None = None,
) -> pl.DataFrame:
    """The cells as text, under their headers as written. Raises `InputError` if any row may be missing or misread.

    The header is the line with all the `required` names, or else the one with the most of the `known` ones.
    `footer` is given the lines of text under the table.
    """
    findings = Findings(notes=[] if notes is None else notes, under_table=[] if footer is None else footer)
    try:
        text = as_utf8(body, content_type, findings, encoding=encoding)
        text = text[bom_length(text) :]
        if not text.strip() or _OTHER_SYNTAX.match(text):
            raise InputError(f"The feed is {'a web page, XML or JSON' if text.strip() else 'empty'}, and not CSV.")
        header = _header(text, required, known)
        frame = read_delimited(text, header, findings).frame.drop(FAULT)
        if findings.reasons:
            raise InputError(findings.reasons[0])
        if frame.is_empty() and (header.end == len(text) or (not required and _is_message(header.names))):
            raise InputError("The feed has no rows, and its one line is cut off or is a message.")
    except InputError as error:
        raise type(error)(_ADVICE_FOR_FLOWS.sub("", str(error)).replace("The feed", "The file")) from None
    spelt = {plain_name(name): name for name in required if name not in header.names}
    names = [spelt.get(plain_name(name), name) for name in header.names]
    if twice := [name for number, name in enumerate(names) if name and name in names[:number]]:
        raise InputError(f"The header has {examples(twice)} more than once. Give each column its own name.")
    if text[header.end : header.end + 2**16].count(f"{header.delimiter} ".encode()) >= min(frame.height, 20):
        frame = frame.select(pl.all().str.replace(r'^ +"(.*)"$', "${1}").str.strip_chars_start(" ").replace("", None))
    named = zip(frame, names, strict=True)
    return pl.DataFrame([cells.alias(name or cells.name) for cells, name in named if name or cells.count()])


def _header(text: bytes, required: Sequence[str], known: Collection[str]) -> HeaderLine:
    lines, wanted = list(header_candidates(text)), set(map(plain_name, required or known)) - {""}

    def fit(line: HeaderLine) -> int:
        return len(wanted.intersection(map(plain_name, line.names)))

    best = max(lines, key=fit, default=HeaderLine([], ",", 0))
    if required and fit(best) < len(wanted):
        raise InputError(f"The feed has no header with {listing(required)}. It starts with {listing(best.names)}.")
    if fit(best):
        return best
    delimiter = usual_delimiter(text)
    lines = [line for line in lines if line.delimiter == delimiter]
    filled = [sum(map(bool, line.names)) for line in lines]
    if max(filled, default=0) < 2:
        raise InputError('The feed has no header of several columns. If it has just one, name it: Csv("vin").')
    return next(line for line, count in zip(lines, filled, strict=True) if count >= 2 and count * 2 > max(filled))


def _is_message(names: Sequence[str]) -> bool:
    return len(names) < 4 and tells_of_error(" ".join(names))
