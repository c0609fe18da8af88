"""Bodies to shredded columns. This is the part of extraction that holds the interpreter lock."""

import codecs
import re
from collections.abc import Iterable
from typing import Any

import msgspec

from columnar_ingest.errors import DeclarationError
from columnar_ingest.frames import tokens
from columnar_ingest.frames.shape import Shape
from columnar_ingest.frames.shred import Shredded

Body = bytes | memoryview

_BYTES_SHREDDED_AT_ONCE = 2**17
_STRING_OR_NOT_A_NUMBER = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|-?Infinity|NaN')
_ESCAPE = re.compile(rb"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.", re.IGNORECASE)


class Decoder:
    """Decodes each document once, and builds nothing for the keys that the shape does not have."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        try:
            self._decode = msgspec.json.Decoder(shape.decoded_as()).decode
        except ValueError as error:
            raise DeclarationError(f"A key in a path cannot be used: {error}.") from error

    def add(self, bodies: Iterable[Body], into: Shredded, unreadable: dict[int, str]) -> None:
        """A body that is not JSON becomes an empty row, with a misfit in `unreadable`."""
        documents: list[Any] = []
        size = 0
        for row, body in enumerate(bodies, into.rows):
            try:
                documents.append(self._document(body))
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                documents.append(self._shape.absent)
                unreadable[row] = tokens.misfit(_cause(error), bytes(body[:500]))
            size += len(body)
            if size >= _BYTES_SHREDDED_AT_ONCE:
                into.add(documents)
                documents, size = [], 0
        into.add(documents)

    def _document(self, body: Body) -> Any:
        try:
            return self._decode(body)
        except msgspec.DecodeError:
            return self._decode(_mended(bytes(body).removeprefix(codecs.BOM_UTF8)))


def _cause(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "nested too deeply"
    return "not JSON: " + re.sub(r"^JSON is malformed: | \(byte \d+\)| - at `.*", "", str(error)).lower()


def _mended(body: bytes) -> bytes:
    """Turn what JavaScript writes and JSON forbids into values that are rejected one by one.

    NaN and Infinity become text, and half a surrogate pair becomes a byte that is not UTF-8.
    """

    def mend(match: re.Match[bytes]) -> bytes:
        if not match[0].startswith(b'"'):
            return b'"' + match[0] + b'"'
        return _ESCAPE.sub(lambda escape: b"\xff" if escape[1] else escape[0], match[0])

    suspect = any(mark in body for mark in (b"NaN", b"Infinity", rb"\ud", rb"\uD"))
    return _STRING_OR_NOT_A_NUMBER.sub(mend, body) if suspect else body
