"""Where a request carries its position and page size, and how they are read and written there."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl

import orjson

from columnar_ingest.errors import DeclarationError
from columnar_ingest.http import graphql
from columnar_ingest.http.models import Request
from columnar_ingest.http.urls import with_params
from columnar_ingest.paths import Index, Key, parse_path
from columnar_ingest.reader.document import dump

Where = Literal["query", "form", "json", "variables", "graphql", "path"]
Keys = tuple[str | int, ...]


class Location(NamedTuple):
    """In a query or a form, the first of the `keys` names the parameter, and any others lead into its text.

    In the path, they are the text before the number and the text after it.
    """

    where: Where
    keys: Keys


def is_in_path(name: str) -> bool:
    """Whether it is the end of a URL's path, with `{}` for the number: "/page/{}"."""
    return name.startswith("/") and name.count("{}") == 1


def locate(names: Sequence[str], request: Request, where: Where | None) -> dict[str, Location]:
    """Each name goes where the request already has it, or else with the other one."""
    body = request.json
    found = {name: _found(name, request, body, where) for name in names}
    dotted = isinstance(body, dict) and "." in names[0]
    places = [where, *(known.where for known in found.values() if known)]
    usual: Where = next((place for place in places if place and place != "path"), "json" if dotted else "query")
    return {name: _checked(name, known or _new(name, usual), request, body) for name, known in found.items()}


def read_at(request: Request, location: Location) -> Any:
    """The value there, or None."""
    match location:
        case "path", keys:
            return _around_number(request.url, keys)[1]
        case "graphql", (str(name),):
            return graphql.argument(request.json["query"], name)
        case where, keys:
            value = request.json if where == "json" else _parameters(request, where)
            for key in keys:
                value = _member(_decoded(value) if isinstance(value, str) else value, key)
            return value


def written(request: Request, values: Mapping[Location, Any], public: Sequence[str]) -> Request:
    """`request` with those values, each in the shape of the one that it replaces. None removes one."""
    body, in_body = request.json, False
    changed: dict[Where, dict[str, Any]] = {"query": {}, "form": {}}
    for location, value in values.items():
        where, (name, *inner) = location
        if where == "path":
            request = _with_number(request, location.keys, value)
        elif where == "graphql":
            shaped = _shaped(value, read_at(request, location))
            body["query"], in_body = graphql.with_argument(body["query"], str(name), dump(shaped).decode()), True
        elif where == "json":
            body, in_body = _put(body, location.keys, value), True
        elif inner:
            text = changed[where].get(str(name)) or _parameters(request, where).get(str(name), "{}")
            changed[where][str(name)] = _put(text, inner, value)
        else:
            changed[where][str(name)] = value
    form = _with_parameters((request.body or b"").decode(), changed["form"]) if changed["form"] else None
    return request.replace(params=changed["query"], json=body if in_body else None, content=form, public=public)


def _around_number(url: str, keys: Keys) -> tuple[str, str | None, str]:
    """The URL up to the end of its path that `keys` describe, the number in that end, and the rest."""
    address, mark, query = url.partition("?")
    stem = address.rstrip("/")
    rest = address[len(stem) :] + mark + query
    found = re.search(rf"(?<!/){re.escape(str(keys[0]))}([0-9]+){re.escape(str(keys[1]))}$", stem)
    return (stem[: found.start()], found[1], rest) if found else (stem, None, rest)


def _with_number(request: Request, keys: Keys, number: Any) -> Request:
    stem, _, rest = _around_number(request.url, keys)
    return request.replace(url=stem + ("" if number is None else f"{keys[0]}{number}{keys[1]}") + rest)


def _found(name: str, request: Request, body: Any, where: Where | None) -> Location | None:
    """A parameter of that name, or one whose text holds it; else its place in the JSON body."""
    if is_in_path(name):
        return Location("path", tuple(name.rstrip("/").split("{}")))
    where = None if where == "path" else where
    keys = _keys(name) or (name,)
    parts: list[Where] = [part for part in ("query", "form") if where in (None, part)]
    parameters = {part: _parameters(request, part) for part in parts}
    for part in parts:
        if name in parameters[part]:
            return Location(part, (name,))
    if where is None and (in_body := _found_in_body(name, keys, body)):
        return in_body
    for part in parts:
        for outer, text in parameters[part].items():
            if outer == keys[0] and (text.startswith(("{", "[")) or "=" in text):
                return Location(part, keys)
            if text.startswith("{") and keys[0] in _decoded(text):
                return Location(part, (outer, *keys))
    return None


def _found_in_body(name: str, keys: Keys, body: Any) -> Location | None:
    if text := graphql.text_of(body):
        if keys[0] in (body.get("variables") or ()) or re.search(rf"\${re.escape(str(keys[0]))}\b", text):
            return _new(name, "variables")
        if graphql.argument_text(text, name) is not None:
            return _new(name, "graphql")
    has_root = keys[0] in body if isinstance(body, dict) else isinstance(body, list) and isinstance(keys[0], int)
    return _new(name, "json") if has_root else None


def _new(name: str, where: Where) -> Location:
    if where in ("query", "form", "graphql"):
        return Location(where, (name,))
    if not (keys := _keys(name)):
        raise DeclarationError(f"Paging cannot write to {name!r}. Name keys and list positions, as in 'a[0].from'.")
    return Location(where, keys)


def _checked(name: str, location: Location, request: Request, body: Any) -> Location:
    where, keys = location
    if where == "form" and request.body and not request.has_form:
        raise DeclarationError(f"Paging puts {name!r} in a form, but the body of {request!r} is none.")
    if where in ("query", "form", "path"):
        return location
    if where == "variables" and body is None and "variables" in request.params:
        return Location("query", ("variables", *keys))
    if not isinstance(body, list if isinstance(keys[0], int) else dict):
        raise DeclarationError(f"Paging puts {name!r} in the JSON body, but {request!r} has no JSON object as one.")
    if where != "graphql":
        return location if where == "json" else Location("json", ("variables", *keys))
    argument = graphql.argument_text(graphql.text_of(body) or "", name)
    if argument is None:
        raise DeclarationError(
            f"Paging puts {name!r} in the GraphQL text, but that of {request!r} has no such argument. "
            f"Write it there, as in `{name}: null`."
        )
    return Location("json", ("variables", argument[1:])) if argument.startswith("$") else location


@lru_cache(maxsize=256)
def _keys(name: str) -> Keys:
    """Empty for a name that is no path, such as `page[offset]`."""
    with suppress(DeclarationError):
        steps = parse_path(name).steps
        keys = [
            step.name if isinstance(step, Key) else step.position for step in steps if isinstance(step, Key | Index)
        ]
        if len(keys) == len(steps):
            return tuple(keys)
    return ()


def _parameters(request: Request, where: Where) -> dict[str, str]:
    if where == "query":
        return request.params if "?" in request.url else {}
    return dict(parse_qsl(request.body.decode(), keep_blank_values=True)) if request.body and request.has_form else {}


def _with_parameters(text: str, values: Mapping[str, Any]) -> str:
    return with_params(f"?{text}", values).removeprefix("?")


def _decoded(text: str) -> Any:
    """Text that a path goes on into is JSON, or else parameters as in a query."""
    if not text.startswith(("{", "[")):
        return dict(parse_qsl(text, keep_blank_values=True))
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return ()


def _member(holder: Any, key: str | int) -> Any:
    if isinstance(holder, list) and isinstance(key, int):
        return holder[key] if -len(holder) <= key < len(holder) else None
    return holder.get(key) if isinstance(holder, dict) else None


def _put(holder: Any, keys: Sequence[str | int], value: Any) -> Any:
    """`holder` with `value` at `keys`."""
    if not keys:
        return _shaped(value, holder)
    key = keys[0]
    if isinstance(holder, str):
        decoded = _decoded(holder)
        if not holder.startswith(("{", "[")):
            return _with_parameters(holder, {str(key): _put(decoded.get(key), keys[1:], value)})
        if decoded == ():
            raise DeclarationError(f"Paging puts {key!r} inside a parameter, but its text is not JSON.")
        return dump(_put(decoded, keys, value)).decode()
    if isinstance(key, int):
        if not isinstance(holder, list) or not -len(holder) <= key < len(holder):
            raise DeclarationError(f"Paging writes to element {key} of a list, which the request does not have.")
        holder[key] = _put(holder[key], keys[1:], value)
    elif not isinstance(holder, dict):
        return holder if value is None else {key: _put(None, keys[1:], value)}
    elif value is None and len(keys) == 1:
        holder.pop(key, None)
    elif value is not None or key in holder:
        holder[key] = _put(holder.get(key), keys[1:], value)
    return holder


def _shaped(value: Any, like: Any) -> Any:
    """An origin that is sent `["0"]` for the first page wants `["10"]` for the next."""
    if value is None or isinstance(value, list):
        return value
    if isinstance(like, list) and len(like) == 1:
        return [_shaped(value, like[0])]
    return str(value) if type(value) is int and isinstance(like, str) and like.isdecimal() else value
