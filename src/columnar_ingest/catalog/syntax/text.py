"""A feed's bytes as valid UTF-8, without NUL and without what a failing PHP script printed around it."""

import gzip
import io
import re
import zlib

import pyarrow as pa
from w3lib.encoding import html_to_unicode

from columnar_ingest.catalog.syntax.base import Findings
from columnar_ingest.errors import InputError
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.models import Response
from columnar_ingest.reader import charset, flaws

_LEADING_BOM = re.compile(rb"\s*(?:\xef\xbb\xbf)+")

_BREAKS = rb"(?:\s|<br ?/?>)*+"
_MESSAGE = rb"(?:<b>|PHP )?(?:%b)(?:</b>)?: [^\0]{0,4000}? on line (?:<b>)?[0-9]+(?:</b>)?" + _BREAKS
_WARNINGS = re.compile(_BREAKS + rb"(?:%b)++" % (_MESSAGE % b"Warning|Notice|Deprecated|Strict Standards"))
_FATAL = re.compile(_MESSAGE % b"Fatal error" + rb"\Z")
_TAIL = 4200


def as_utf8(feed: Response, findings: Findings, *, encoding: str | None, limits: Limits) -> bytes:
    body, content_type = feed.body, feed.headers.get("content-type")
    if body.startswith(b"\x1f\x8b"):
        body = _gunzip(body, findings, limits)
    if body.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError("The feed is a ZIP archive or an Excel workbook. Save it as CSV, plain or gzipped.")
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
    return body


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
    packed, inflated = io.BytesIO(body), io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=packed) as file:
            while chunk := file.read1(2**20):
                findings.check_cancelled()
                inflated.write(chunk)
                limits.check_size(inflated.tell(), packed.tell())
    except EOFError:
        findings.cut_off(f"The gzip file is cut off after {inflated.tell():,} bytes of content.")
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"The gzip file is damaged: {error}. Export it again.") from None
    return inflated.getvalue()


def warnings_length(body: bytes) -> int:
    """How many bytes at the start of `body` are warnings."""
    return warnings.end() if (warnings := _WARNINGS.match(body)) else 0


def without_messages(text: bytes, findings: Findings) -> bytes:
    """A script goes on after a warning. After a fatal error it does not, even if that came between two rows."""
    if start := warnings_length(text):
        findings.notes.append("PHP warnings before the feed were passed over. They are in the raw snapshot.")
    fatal = _FATAL.search(text, max(start, len(text) - _TAIL))
    if fatal is None:
        return text[start:]
    findings.cut_off("The feed is cut off by a fatal error of PHP, which is at the end of the raw snapshot.")
    return text[start : fatal.start()].removesuffix(b"<br />\n")
