"""Checks that a correctly framed body is whole. Cuts in the framing itself are the transports' to notice."""

import re
from codecs import BOM_UTF8
from typing import TYPE_CHECKING

import httpx

from columnar_ingest.http.errors import InvalidResponseError, TruncatedResponseError
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.redaction import excerpt
from columnar_ingest.reader import flaws
from columnar_ingest.reader.charset import as_utf8
from columnar_ingest.reader.document import Json, read_document
from columnar_ingest.reader.kernel import ANY_DEPTH, Flaw

if TYPE_CHECKING:
    from columnar_ingest.http.models import Response

_PEEK = 4096
_PARTNER = {b"{": b"}", b"[": b"]"}
# Text such as "[INFO] done" or "{{name}}" opens with a bracket too, but does not go on as JSON would.
_OPENS_JSON = re.compile(rb'\{\s*(["}]|$)|\[\s*([-\d"{}\[\]]|true|false|null|[a-z]{0,4}$)')


def raise_for_incomplete_body(response: "Response | httpx.Response") -> None:
    """Raise TruncatedResponseError if a 2xx body opens JSON that its end does not close.

    It decides by the two ends only, so a whole body takes constant time, and in doubt it lets the body through.
    """
    if isinstance(response, httpx.Response):
        ok, body = response.is_success, response.content
    else:
        ok, body = response.ok, response.body
    head, tail = _head(body), body[-_PEEK:].rstrip()
    if ok and tail and _OPENS_JSON.match(head) and tail[-1:] != _PARTNER[head[:1]]:
        fault = read_document(as_utf8(body, response.headers.get("content-type"))[0])[1]
        raise _truncated(body, f" Before that, {fault}." if fault and fault.flaw is not Flaw.CUT else "")


def read_json(response: "Response", limits: Limits | None = None) -> tuple[Json, tuple[str, ...]]:
    """The body, checked to its last byte whatever its label says, and a note for each oddity that was let through.

    Raises TruncatedResponseError for a stump, InvalidResponseError for other text, and LimitError.
    """
    body, charset = as_utf8(response.body, response.headers.get("content-type"))
    document, fault = read_document(body, limits.nesting if limits else ANY_DEPTH)
    if fault is None:
        return document, flaws.notes(document.oddities, charset)
    if limits and fault.flaw is Flaw.TOO_DEEP:
        raise limits.too_deep(fault.offset)
    if fault.flaw is Flaw.CUT and (document.is_object or document.is_list):
        raise _truncated(response.body)
    raise_for_incomplete_body(response)
    if not (start := excerpt(body, response.secrets)):
        raise InvalidResponseError(f"HTTP {response.status} came with an empty body, where JSON was expected.")
    raise InvalidResponseError(f"HTTP {response.status} came with a body that is not JSON ({fault}): {start}")


def _head(body: bytes) -> bytes:
    return body[:_PEEK].removeprefix(BOM_UTF8).lstrip()


def _truncated(body: bytes, more: str = "") -> TruncatedResponseError:
    return TruncatedResponseError(f"The JSON is cut off after {len(body):,} bytes.{more}")
