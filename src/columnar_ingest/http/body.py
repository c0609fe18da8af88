"""Collects a body as it arrives, undoing its content encoding.

Both HTTP libraries return the front of a cut gzip stream as if it were all, and inflate without bound, so
transports hand over the bytes as they came.
"""

import io
import zlib
from collections.abc import Iterable, Iterator, Mapping

from columnar_ingest.http.errors import RefusedResponseError, TruncatedResponseError
from columnar_ingest.http.limits import Limits

ACCEPT_ENCODING = "gzip"
_STEP = 1 << 20
_MAX_LAYERS = 2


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
