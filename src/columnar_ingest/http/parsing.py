"""A source's `parse=`: from a body that is not JSON to the JSON that everything after it reads."""

import html
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from decimal import Decimal
from functools import cache, partial
from typing import Any

import orjson

from columnar_ingest.errors import IngestError, LimitError
from columnar_ingest.http.errors import InvalidResponseError, TruncatedResponseError
from columnar_ingest.http.models import Response
from columnar_ingest.http.redaction import excerpt, scrub
from columnar_ingest.reader.document import Number

Parser = Callable[[Response], Any]

_HEAD = 2**18
_NOTICE = 2048
_PAGE = re.compile(rb"<(?:!doctype html|html|head|body)[\s>]", re.IGNORECASE)
_HEADING = re.compile(rb"<(?:title|h1)\b[^<>]{0,500}>([^<]{1,300})", re.IGNORECASE)
_BLOCKED = re.compile(
    rb"access (?:to this page has been |is )?denied|just a moment|attention required|pardon our interruption"
    rb"|request (?:rejected|unsuccessful|blocked)|you (?:have been|are) blocked|captcha|are you (?:a )?(?:robot|human)"
    rb"|verify (?:that )?you are|checking your browser|too many requests|403 forbidden|zugriff verweigert",
    re.IGNORECASE,
)
_TROUBLED = re.compile(
    rb"blocked|forbidden|error|maintenance|unavailable|security check|verif|sign in|log ?in|robot|went wrong",
    re.IGNORECASE,
)
_LINK = re.compile(rb"""<link(?=[^<>]{0,2000}?\srel\s*=\s*["']?next["'\s/>])[^<>]{0,4000}>""", re.IGNORECASE)
_HREF = re.compile(rb"""\shref\s*=\s*(?:"([^"]+)"|'([^']+)'|([^\s"'>]+))""", re.IGNORECASE)


def parsed(response: Response, parse: Parser | None) -> Response:
    """The response, whose JSON is what `parse` makes of it. That runs once, when the JSON is first wanted.

    A web page's `<link rel="next">` becomes the `Link` header that it stands for.
    """
    if parse is None:
        return response
    headers = response.headers
    if _is_page(response) and (link := _LINK.search(response.body, 0, _HEAD)) and (href := _HREF.search(link[0])):
        address = html.unescape(b"".join(href.groups(b"")).decode(errors="replace"))
        headers = {**headers, "link": ", ".join(filter(None, [headers.get("link"), f'<{address}>; rel="next"']))}
    return replace(response, headers=headers, to_json=cache(partial(as_json, response, parse)))


def as_json(response: Response, parse: Parser) -> bytes:
    """What `parse` makes of a response. Raises `InvalidResponseError`, so that the body is kept and asked for again."""
    _refuse_page(response, _BLOCKED, headings=1)  # a good page may have such words in an overlay
    try:
        made = parse(response)
        text = made.encode() if isinstance(made, str) else made if isinstance(made, bytes) else _dumped(made)
    except (InvalidResponseError, TruncatedResponseError, LimitError):
        raise
    except Exception as error:
        told = str(error) if isinstance(error, IngestError) else f"parse= raised {type(error).__name__}: {error}"
        told = scrub(told, response.secrets)[:600].rstrip(".")
        raise InvalidResponseError(f"{told}. The body starts: {excerpt(response.body, response.secrets)}") from None
    if made is None:
        raise InvalidResponseError(f"parse= returned None for: {excerpt(response.body, response.secrets)}")
    return text


def refuse_blank_page(response: Response, *, is_first: bool) -> None:
    """For an answer in which a parser found nothing. It would find nothing in a block page either."""
    _refuse_page(response, _BLOCKED, headings=3)
    _refuse_page(response, _TROUBLED, headings=2)
    is_notice = len(response.body) < _NOTICE and _BLOCKED.search(response.body)
    if is_notice or not response.body.strip() or (is_first and _is_page(response)):
        shown = excerpt(response.body, response.secrets) or "an empty body."
        raise InvalidResponseError(f'parse= found no records in: {shown} If that means "no match", declare empty=.')


def _is_page(response: Response) -> bool:
    return response.body[:256].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<") and bool(
        _PAGE.search(response.body, 0, 2048)
    )


def _refuse_page(response: Response, wording: re.Pattern[bytes], *, headings: int) -> None:
    first = _HEADING.findall(response.body, 0, _HEAD)[:headings] if _is_page(response) else []
    if heading := next(filter(wording.search, first), None):
        raise InvalidResponseError(f"The answer is a block or error page: {excerpt(heading, response.secrets)!r}.")


def _dumped(made: Any) -> bytes:
    try:
        return orjson.dumps(made, default=_plain, option=orjson.OPT_NON_STR_KEYS)
    except TypeError as error:
        # What a generator raises while it is being written is the parser's own error.
        raise error.__cause__ or error from None


def _plain(value: Any) -> Any:
    match value:
        case Number():
            return orjson.Fragment(value.text)
        case Decimal():
            return orjson.Fragment(f"{value:f}") if value.is_finite() else None
        case Mapping():
            return dict(value)
        case _ if hasattr(value, "to_dicts"):  # a Polars frame
            return value.to_dicts()
        # Any other frame would give the names of its columns.
        case Iterable() if not (isinstance(value, bytes | bytearray) or hasattr(value, "columns")):
            return list(value)
    raise TypeError(f"it returned a {type(value).__name__}, which JSON cannot hold")
