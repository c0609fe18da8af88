"""A feed's bytes as valid UTF-8 without NUL, which is what every reader after this takes."""

import codecs
import gzip
import io
import re
import zlib

import pyarrow as pa

from columnar_ingest.catalog.formats.findings import Findings
from columnar_ingest.errors import InputError, LimitError

_DECLARED = re.compile(rb"""\s*<\?xml[^>]{0,80}?encoding=["'](?!utf)([\w-]+)""", re.IGNORECASE)
_LEADING_BOM = re.compile(rb"\s*(?:\xef\xbb\xbf)+")
_LATIN = "columnar_ingest.latin"


def _as_latin(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_LATIN, _as_latin)


def as_utf8(body: bytes, findings: Findings, *, encoding: str | None, max_bytes: int) -> bytes:
    if body.startswith(b"\x1f\x8b"):
        body = _gunzip(body, findings, max_bytes)
    if body.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError("The feed is a ZIP archive or an Excel workbook. Save it as CSV, plain or gzipped.")
    if encoding := encoding or _stated_encoding(body):
        try:
            body = body.decode(encoding, "replace").encode(errors="replace")
        except (LookupError, UnicodeError):
            raise InputError(f"The feed declares the unknown encoding {encoding!r}. Set `encoding`.") from None
    elif not _is_utf8(body):
        findings.notes.append("Bytes that are not UTF-8 were read as Latin-1. If that is wrong, set `encoding`.")
        body = body.decode("utf-8", _LATIN).encode()
    if b"\0" in body:
        findings.notes.append("NUL characters were dropped.")
        body = body.replace(b"\0", b"")
    bom = _LEADING_BOM.match(body)
    return body[bom.end() :] if bom else body


def _stated_encoding(body: bytes) -> str | None:
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    declared = _DECLARED.match(body)
    return declared[1].decode() if declared else None


def _is_utf8(body: bytes) -> bool:
    # Arrow checks in place, ten times faster than decoding.
    offsets = pa.array([0, len(body)], pa.int64()).buffers()[1]
    try:
        pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(body)]).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _gunzip(body: bytes, findings: Findings, max_bytes: int) -> bytes:
    inflated = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
            while chunk := file.read1(2**20):
                findings.check_cancelled()
                inflated.write(chunk)
                if inflated.tell() > max_bytes:
                    raise LimitError(f"The feed inflates to more than {max_bytes:,} bytes. Raise `max_bytes`.")
    except EOFError:
        findings.cut_off(f"The gzip file is cut off after {inflated.tell():,} bytes of content.")
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"The gzip file is damaged: {error}. Export it again.") from None
    return inflated.getvalue()
