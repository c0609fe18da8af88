"""How large, how compressed and how deep a response may be, and collecting a body within that."""

import io
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from columnar_ingest.errors import DeclarationError, LimitError
from columnar_ingest.http.errors import RefusedResponseError, TruncatedResponseError
from columnar_ingest.reader.document import read_document
from columnar_ingest.reader.kernel import Flaw

# A small body may inflate as much as it likes: a page of blanks harms nobody.
_FREE_INFLATION = 32 << 20

ACCEPT_ENCODING = "gzip"
_STEP = 1 << 20
_MAX_LAYERS = 2


@dataclass(frozen=True, kw_only=True)
class Limits:
    """How much of a body is accepted.

    Args:
        body: Its bytes after decoding.
        inflation: Decoded bytes for each byte received.
        nesting: Levels of JSON.
    """

    body: int = 512 << 20
    inflation: int = 500
    nesting: int = 200

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, int | float) or not value >= 1:
                raise DeclarationError(f"Limits({name}={value!r}) must be a number of at least 1.")

    def _advice(self, limit: str) -> str:
        return f"Raise it with Limits({limit}=)."

    def check_size(self, decoded: int, received: int) -> None:
        """Raise LimitError if a body is too large, or has grown too much from the bytes `received`."""
        if decoded > self.body:
            raise LimitError(f"The body is larger than the limit of {self.body:,} bytes. {self._advice('body')}")
        self.check_inflation(decoded, received)

    def check_inflation(self, decoded: int, received: int) -> None:
        if decoded > _FREE_INFLATION and decoded > received * self.inflation:
            raise LimitError(
                f"The body inflates to more than the limit of {self.inflation:,} times its size. "
                f"{self._advice('inflation')}"
            )

    def check_nesting(self, body: bytes) -> None:
        """Raise LimitError if JSON nests too deeply."""
        fault = read_document(body, self.nesting)[1]
        if fault and fault.flaw is Flaw.TOO_DEEP:
            raise self.too_deep(fault.offset)

    def too_deep(self, offset: int) -> LimitError:
        return LimitError(
            f"The JSON nests deeper than the limit of {self.nesting} levels, at byte {offset:,}. "
            f"{self._advice('nesting')}"
        )


class BodyReader:
    """Takes the chunks of one body, and refuses it as soon as it is past the limits."""

    def __init__(self, headers: Mapping[str, str], limits: Limits) -> None:
        codings = [coding.strip() for coding in headers.get("content-encoding", "").lower().split(",")]
        self._inflaters = [_Inflater() for coding in codings if coding in ("gzip", "x-gzip", "deflate")]
        if {"br", "zstd", "compress"}.intersection(codings) or len(self._inflaters) > _MAX_LAYERS:
            raise RefusedResponseError(f"The body is encoded as {codings!r}, though we asked for {ACCEPT_ENCODING}.")
        self._limits = limits
        self._received = 0
        self._buffer = io.BytesIO()

    def feed(self, chunk: bytes) -> None:
        self._received += len(chunk)
        self._limits.check_size(self._received, self._received)
        pieces: Iterable[bytes] = (chunk,)
        for inflater in self._inflaters:
            pieces = inflater.inflate(pieces)
        for piece in pieces:
            self._limits.check_size(self._buffer.tell() + len(piece), self._received)
            self._buffer.write(piece)

    def finish(self) -> bytes:
        if self._received and not all(inflater.ended for inflater in self._inflaters):
            raise TruncatedResponseError(f"The compressed body is cut off after {self._received:,} bytes.")
        return self._buffer.getvalue()


class _Inflater:
    def __init__(self) -> None:
        self._stream: zlib._Decompress | None = None

    @property
    def ended(self) -> bool:
        return self._stream is not None and self._stream.eof

    def inflate(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for data in chunks:
            while data:
                if self._stream is None or self._stream.eof:
                    # Another gzip member may follow the first; anything else there is padding.
                    if self._stream and not data.startswith(b"\x1f"):
                        break
                    self._stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
                yield from self._drain(self._stream, data)
                data = self._stream.unused_data

    @staticmethod
    def _drain(stream: "zlib._Decompress", data: bytes) -> Iterator[bytes]:
        try:
            while not stream.eof and (piece := stream.decompress(data, _STEP)):
                yield piece
                data = stream.unconsumed_tail
        except zlib.error as error:
            raise TruncatedResponseError(f"The compressed body is damaged: {error}.") from None
