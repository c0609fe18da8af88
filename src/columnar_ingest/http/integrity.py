"""Checks that a correctly framed body is whole. Cuts in the framing itself are the transports' to notice."""

import io
import json
import re
from codecs import BOM_UTF8
from collections import deque
from typing import TYPE_CHECKING, Any

import httpx
import ijson
import orjson

from columnar_ingest.http.errors import InvalidResponseError, TruncatedResponseError
from columnar_ingest.http.redaction import excerpt

if TYPE_CHECKING:
    from columnar_ingest.http.models import Response

_PEEK = 4096
_LARGE = 4 << 20
_PARTNER = {b"{": b"}", b"[": b"]"}
# Text such as "[INFO] done" or "{{name}}" opens with a bracket too, but does not go on as JSON would.
_OPENS_JSON = re.compile(rb'\{\s*(["}]|$)|\[\s*([-\d"{}\[\]]|true|false|null|[a-z]{0,4}$)')


def raise_for_incomplete_body(response: "Response | httpx.Response") -> None:
    """Raise TruncatedResponseError if a 2xx body opens JSON that its end does not close.

    It looks at the two ends only, so it takes constant time, and in doubt it lets the body through.
    """
    if isinstance(response, httpx.Response):
        ok, body = response.is_success, response.content
    else:
        ok, body = response.ok, response.body
    head, tail = _head(body), body[-_PEEK:].rstrip()
    if ok and tail and _OPENS_JSON.match(head) and tail[-1:] != _PARTNER[head[:1]]:
        raise _truncated(body)


def opens_json(body: bytes) -> bool:
    """Whether `body` starts as a JSON object or array does."""
    return _head(body)[:1] in _PARTNER


def raise_for_non_json(response: "Response", *, thorough: bool) -> None:
    """Raise unless the body starts as JSON or, if `thorough`, is JSON to its end."""
    if len(response.body) > _LARGE and thorough:
        _read_to_end(response)
    elif thorough or not opens_json(response.body):
        response.json()


def parse_json(response: "Response") -> Any:
    """The body's JSON, whatever its label says and past any BOM."""
    try:
        return orjson.loads(memoryview(response.body)[_start(response.body) :])
    except orjson.JSONDecodeError as error:
        cut = "end of data" in error.msg
    # Half an emoji, a stray Latin-1 byte or NaN is the origin's own, and must not cost us the page.
    try:
        return json.loads(response.body.decode("utf-8-sig", errors="replace"), strict=False)
    except json.JSONDecodeError as error:
        cut = cut or error.pos >= len(error.doc) or error.msg.startswith("Unterminated string")
        if cut and _OPENS_JSON.match(_head(response.body)):
            raise _truncated(response.body) from None
        raise _not_json(response, f"{error.msg} at character {error.pos:,}") from None
    except (ValueError, RecursionError) as error:
        raise _not_json(response, str(error)) from None


def _read_to_end(response: "Response") -> None:
    stream = io.BytesIO(response.body)
    stream.seek(_start(response.body))
    try:
        deque(ijson.basic_parse(stream), maxlen=0)
    except (ijson.JSONError, ValueError) as error:
        if "premature EOF" in str(error):
            raise _truncated(response.body) from None
        parse_json(response)


def _start(body: bytes) -> int:
    return len(BOM_UTF8) if body.startswith(BOM_UTF8) else 0


def _head(body: bytes) -> bytes:
    return body[_start(body) : _PEEK].lstrip()


def _truncated(body: bytes) -> TruncatedResponseError:
    return TruncatedResponseError(f"The JSON is cut off after {len(body):,} bytes.")


def _not_json(response: "Response", reason: str) -> InvalidResponseError:
    if not (start := excerpt(response.body, response.secrets)):
        return InvalidResponseError(f"HTTP {response.status} came with an empty body, where JSON was expected.")
    return InvalidResponseError(f"HTTP {response.status} came with a body that is not JSON ({reason}): {start}")
