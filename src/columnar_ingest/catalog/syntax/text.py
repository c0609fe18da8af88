"""A feed's bytes as valid UTF-8, without NUL."""

import re

import polars as pl
import pyarrow as pa
from w3lib.encoding import html_to_unicode

from columnar_ingest.catalog.syntax.base import Findings
from columnar_ingest.errors import InputError
from columnar_ingest.reader import charset, flaws

_LEADING_BOM = re.compile(rb"\s*(?:\xef\xbb\xbf)+")
_UNREAD = {
    (b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"Rar!\x1a"): "compressed, but not with gzip, bzip2 or ZIP",
    (b"%PDF-",): "a PDF",
    (b"PAR1\x15",): "a Parquet file",
}
_TAR = re.compile(rb".{257}ustar(?:\x0000|  \0)", re.DOTALL)


def as_utf8(body: bytes, content_type: str | None, findings: Findings, *, encoding: str | None) -> bytes:
    used: str | None = None
    if _TAR.match(body):
        raise InputError("The feed is a tar archive. Pack it as a ZIP, or gzip the file by itself.")
    for openings, kind in _UNREAD.items():
        if body.startswith(openings):
            raise InputError(f"The feed is {kind}. Save it as CSV or as an Excel workbook.")
    # An XML declaration is the feed's own word, and a header often only its server's default.
    if not encoding and charset.other_charset(content_type) and not body.startswith(b"<?xml"):
        body, used = charset.as_utf8(body, content_type)
        findings.notes += flaws.notes(0, used)
    if encoding or not _is_utf8(body):
        used, text = html_to_unicode(encoding and f"charset={encoding}", body)
        body = text.encode()
        if not encoding:
            findings.notes.append(
                f"The feed is not valid UTF-8, and was read as {used}. If that is wrong, set `encoding`."
            )
    if b"\0" in body:
        findings.notes.append("NUL characters were dropped.")
        body = body.replace(b"\0", b"")
    findings.read_as["encoding"] = used or "utf-8"
    return body


def as_octets(text: bytes | memoryview | pa.Buffer) -> pl.Series:
    """A number for each byte, without a copy."""
    return pl.Series(pa.Array.from_buffers(pa.uint8(), len(text), [None, pa.py_buffer(text)]))


def bom_length(text: bytes) -> int:
    return bom.end() if (bom := _LEADING_BOM.match(text)) else 0


def _is_utf8(body: bytes) -> bool:
    # Arrow checks in place, so a large feed that needs no recoding is not copied twice.
    offsets = pa.array([0, len(body)], pa.int64()).buffers()[1]
    try:
        pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(body)]).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
