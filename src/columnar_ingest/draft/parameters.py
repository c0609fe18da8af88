"""A request taken apart into the values that it carries, wherever they stand."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from columnar_ingest.draft.names import joined, vocabulary
from columnar_ingest.http import graphql
from columnar_ingest.http.models import Request
from columnar_ingest.paths import key_text
from columnar_ingest.reader.document import dump, read_document

# Its first step is "path", "query", "form", "json", or "content" for any other body.
Slot = tuple[str | int, ...]
Parameters = dict[Slot, Any]

_QUERY = re.compile(r"[\w.%\[\]$-]+=(?!=)[^&]*(&[\w.%\[\]$-]+=[^&]*)*")
_OF_THE_MOMENT = vocabulary(
    "cb cachebust cachebuster nocache rnd rand random requestid reqid traceid correlationid transactionid nonce"
)
_COUNTERS = vocabulary("draw secho callback jsonp")
_CLOCKS = frozenset(["", *vocabulary("t ts time timestamp now dc v r")])
_NESTING = 24


@dataclass(frozen=True)
class Packed:
    """A value that is sent as text: as JSON, or else as parameters like those of a query."""

    value: Any
    is_json: bool


@dataclass(frozen=True)
class Operation:
    """GraphQL text, and those of its arguments that are written out in it."""

    text: str
    arguments: Mapping[str, Any]


def take_apart(request: Request) -> dict[str, Any]:
    """The parts of a request, by the first step of their slots."""
    url = urlsplit(request.url)
    parts: dict[str, Any] = {"path": dict(enumerate(url.path.split("/")[1:])), "query": _pairs(url.query)}
    if request.body and isinstance(body := _json(request.body), dict | list):
        parts["json"] = _unpacked(body)
    elif request.body and request.has_form:
        parts["form"] = _pairs(request.body.decode())
    elif request.body:
        parts["content"] = request.body.decode(errors="replace")
    return parts


def parameters(value: Any, slot: Slot = ()) -> Iterator[tuple[Slot, Any]]:
    """Each scalar and each list of scalars."""
    inner = members(value)
    if inner is None:
        yield slot, value
    for key, member in inner or ():
        yield from parameters(member, (*slot, key))


def members(value: Any) -> list[tuple[str | int, Any]] | None:
    """None for a value that has no slots in it."""
    match value:
        case Packed():
            return members(value.value)
        case Operation():
            return list(value.arguments.items())
        case dict():
            return list(value.items())
        case list() if any(isinstance(item, dict | list | Packed | Operation) for item in value):
            return list(enumerate(value))
    return None


def single(value: Any) -> Any:
    """`["0"]` stands for `"0"`."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def whole_number(value: Any) -> int | None:
    text = str(single(value))
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else None


def name_of(slot: Slot) -> str:
    """The last name on the way to it. A segment of the path has none."""
    return next((step for step in reversed(slot[1:]) if isinstance(step, str)), "")


def path_of(slot: Slot) -> str:
    """As a pager or a `Match` names it."""
    is_plain = len(slot) == 2 and slot[0] in ("query", "form")
    return str(slot[1]) if is_plain else "".join(map(key_text, slot[1:])).removeprefix(".")


def is_of_the_moment(slot: Slot, value: Any) -> bool:
    """Whether it is a clock or a random number, which only keeps a cache from answering, or a counter."""
    if len(slot) != 2 or slot[0] not in ("query", "form", "json") or not isinstance(slot[1], str):
        return False
    name = joined(slot[1])
    return (
        is_counter(slot)
        or name in _OF_THE_MOMENT
        or (name in _CLOCKS and bool(re.fullmatch(r"1\d{9}(\d{3})?|0\.\d{6,}", str(value))))
    )


def is_counter(slot: Slot) -> bool:
    """Whether it numbers the requests, as a DataTables grid and a JSONP callback do. The origin may insist on it."""
    return joined(name_of(slot)) in _COUNTERS


def _pairs(query: str, depth: int = 0) -> dict[str, Any]:
    found: dict[str, list[str]] = {}
    for name, value in parse_qsl(query, keep_blank_values=True):
        found.setdefault(name, []).append(value)
    return {name: values if values[1:] else _unpacked(values[0], name, depth) for name, values in found.items()}


def _unpacked(value: Any, name: str = "", depth: int = 0) -> Any:
    if depth > _NESTING:
        return value
    if isinstance(value, dict):
        return {key: _unpacked(member, key, depth + 1) for key, member in value.items()}
    if isinstance(value, list):
        return [_unpacked(item, "", depth + 1) if isinstance(item, dict | list) else item for item in value]
    if not isinstance(value, str):
        return value
    if value.startswith(("{", "[")) and members(inner := _json(value.encode(errors="replace"))):
        return Packed(_unpacked(inner, "", depth + 1), True)
    if graphql.text_of({name: value}):
        written = {argument for arguments in graphql.selections(value).values() for argument in arguments}
        found = {argument: graphql.argument(value, argument) for argument in sorted(written)}
        return Operation(value, {argument: given for argument, given in found.items() if given is not None})
    if ("&" in value or name == "params") and _QUERY.fullmatch(value):
        return Packed(_pairs(value, depth + 1), False)
    return value


def _json(text: bytes) -> Any:
    """None also for JSON that a request could not write again, such as an integer above 64 bits."""
    document, fault = read_document(text, _NESTING)
    with suppress(TypeError):
        if fault is None and dump(value := document.load()):
            return value
    return None
