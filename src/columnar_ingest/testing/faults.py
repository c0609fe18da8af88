"""Ways for an answer to go wrong, for `Origin.inject`. Each is a function of the request and the healthy reply."""

import gzip
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, repeat
from typing import Any

from columnar_ingest.testing.origin import Fault, Received, Reply

_CHUNKED = {"transfer-encoding": "chunked"}
_GZIP = {"content-encoding": "gzip"}
_HTML = {"content-type": "text/html"}


def answer(body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Fault:
    """Another answer altogether, such as an error envelope with status 200.

    Args:
        body: Bytes, text or a JSON value.
        status: Its HTTP status.
        headers: Its headers.
    """
    return lambda request, reply: Reply(body, status, headers or {})


def status(code: int, *, retry_after: float | str | None = None) -> Fault:
    """The error status `code`, with `retry_after` (seconds or an HTTP date) as `Retry-After` if that is given."""
    return answer({"error": code}, code, {} if retry_after is None else {"retry-after": str(retry_after)})


def bot_wall() -> Fault:
    """Status 200, with a page meant for a browser."""
    return answer("<!doctype html><title>One moment</title><p>Checking that you are a person.</p>", headers=_HTML)


def empty() -> Fault:
    """Status 200, with nothing."""
    return answer(b"")


def thin(keep: int = 0, *, records: str = "items") -> Fault:
    """A page with too few records, though its total and cursor are right.

    Args:
        keep: How many stay.
        records: The key of their list in the body.
    """
    return lambda request, reply: replace(reply, body={**reply.body, records: reply.body[records][:keep]})


def redirect(to: str, status: int = 302) -> Fault:
    """A redirect with this `status`, to the URL or path `to`."""
    return answer(b"", status, {"location": to})


def bom() -> Fault:
    """The right body, after a byte order mark."""
    return lambda request, reply: replace(reply, body=BOM_UTF8 + reply.content)


def mislabel() -> Fault:
    """The right body, labelled as HTML."""
    return lambda request, reply: replace(reply, headers={**reply.headers, **_HTML})


def compress() -> Fault:
    """The right body, in gzip."""
    return lambda request, reply: replace(reply, body=gzip.compress(reply.content), headers={**reply.headers, **_GZIP})


def delay(seconds: float) -> Fault:
    """The right answer, `seconds` late."""
    return lambda request, reply: replace(reply, delay=reply.delay + seconds)


def hang_up() -> Fault:
    """The connection is closed without a byte."""
    return lambda request, reply: replace(reply, wire=[])


def cut_length() -> Fault:
    """Half the bytes that `Content-Length` promises."""
    return lambda request, reply: replace(
        reply, wire=[reply.head({"content-length": len(reply.content)}) + _half(reply.content)]
    )


def cut_chunks() -> Fault:
    """Half the body in one chunk, and no last chunk."""
    return lambda request, reply: replace(reply, wire=[reply.head(_CHUNKED) + _chunk(_half(reply.content))])


def cut_gzip() -> Fault:
    """Half a gzip stream, correctly framed."""
    return lambda request, reply: replace(
        reply, body=_half(gzip.compress(reply.content)), headers={**reply.headers, **_GZIP}
    )


def cut_json(*, on_inner_brace: bool = False) -> Fault:
    """The front of the body, correctly framed. With `on_inner_brace` it ends in `}`, so its two ends still match."""

    def cut(request: Received, reply: Reply) -> Reply:
        content = reply.content.rstrip()
        if on_inner_brace:
            return replace(reply, body=content[: content.rindex(b"}", 0, -1) + 1])
        return replace(reply, body=_half(content).rstrip(b"]} \n"))

    return cut


def drip(interval: float = 1.0, *, headers: bool = False) -> Fault:
    """One byte of the body every `interval` seconds; with `headers`, from the status line on."""

    def slow(request: Received, reply: Reply) -> Reply:
        head = reply.head({"content-length": len(reply.content)})
        at_once, dripped = (b"", head + reply.content) if headers else (head, reply.content)
        drops: Iterator[bytes | float] = (step for byte in dripped for step in (bytes([byte]), interval))
        return replace(reply, wire=chain([at_once], drops))

    return slow


def endless() -> Fault:
    """A body that never ends."""
    return lambda request, reply: replace(reply, wire=chain([reply.head(_CHUNKED)], repeat(_chunk(b" " * 65536))))


def gzip_bomb() -> Fault:
    """A gzip stream that inflates a thousandfold, without end."""

    def stream(reply: Reply) -> Iterator[bytes]:
        deflater = zlib.compressobj(wbits=zlib.MAX_WBITS | 16)
        first, again = (deflater.compress(b" " * (1 << 20)) + deflater.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
        yield reply.head(_CHUNKED | _GZIP) + _chunk(first)
        yield from repeat(_chunk(again))

    return lambda request, reply: replace(reply, wire=stream(reply))


def nesting_bomb(depth: int = 100_000) -> Fault:
    """Arrays inside one another, `depth` deep."""
    return answer(b"[" * depth + b"]" * depth)


def _half(content: bytes) -> bytes:
    return content[: max(len(content) // 2, 1)]


def _chunk(content: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(content), content)
