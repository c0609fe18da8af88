"""A feed's bytes as valid UTF-8, without NUL and without our credentials."""

import gzip
import io
import re
import zlib

import pyarrow as pa
from w3lib.encoding import html_to_unicode

from columnar_ingest.catalog.syntax.base import Findings
from columnar_ingest.catalog.syntax.messages import WINDOW, remarks_length, report_error, tells_of_error
from columnar_ingest.errors import InputError
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.models import Response
from columnar_ingest.http.redaction import is_distinctive, scrub_body
from columnar_ingest.reader import charset, flaws

_LEADING_BOM = re.compile(rb"\s*(?:\xef\xbb\xbf)+")
# Compressed data has a control character every ten bytes or so.
_PLAIN_TEXT = re.compile(rb"[^\x00-\x08\x0e-\x1f]*")
_UNREAD = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a ZIP archive or an Excel workbook",
    (b"BZh91AY", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"Rar!\x1a"): "compressed, but not with gzip",
    (b"%PDF-",): "a PDF",
    (b"PAR1\x15",): "a Parquet file",
}


def as_utf8(feed: Response, findings: Findings, *, encoding: str | None, limits: Limits) -> bytes:
    body, content_type = feed.body, feed.headers.get("content-type")
    if body.startswith(b"\x1f\x8b"):
        body = _gunzip(body, findings, limits)
    for openings, kind in _UNREAD.items():
        if body.startswith(openings):
            raise InputError(f"The feed is {kind}. Save it as CSV, plain or gzipped.")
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
    return scrub_body(body, filter(is_distinctive, feed.secrets))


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


def _gunzip(body: bytes, findings: Findings, limits: Limits) -> bytes:
    content, fault = _inflated(body, findings, limits)
    if fault:
        # What a server appends is not compressed, and would inflate to nonsense.
        plain = _PLAIN_TEXT.match(body[: -WINDOW - 1 : -1])
        appended = plain[0][::-1] if plain else b""
        if tells_of_error(said := appended.decode(errors="ignore")):
            report_error(said, findings)
            content, fault = _inflated(body[: -len(appended)], findings, limits)
        elif remarks := remarks_length(body):
            content, fault = _inflated(body[:-remarks].removesuffix(b"\n"), findings, limits)
    if isinstance(fault, EOFError):
        findings.cut_off(f"The gzip file is cut off after {len(content):,} bytes of content.")
    elif fault:
        raise InputError(f"The gzip file is damaged: {fault}. Export it again.")
    return content


def _inflated(body: bytes, findings: Findings, limits: Limits) -> tuple[bytes, Exception | None]:
    packed, inflated = io.BytesIO(body), io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=packed) as file:
            while chunk := file.read1(2**20):
                findings.check_cancelled()
                inflated.write(chunk)
                limits.check_size(inflated.tell(), packed.tell())
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        return inflated.getvalue(), error
    return inflated.getvalue(), None
