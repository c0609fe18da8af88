"""The little that paging and imports need to know about the text of a GraphQL request."""

import re
from functools import lru_cache
from itertools import pairwise
from typing import Any

import orjson

_TOKEN = re.compile(r'"""[\s\S]*?"""|"(?:[^"\\]|\\.)*"|#[^\n]*|[$@]?[\w.+-]+|[^\s,]')
_FRAGMENTS_DEEP = 3
_OPERATION = re.compile(r"\s*(#[^\n]*\n\s*)*(\{|query\b|mutation\b|fragment\b)")


def text_of(body: Any) -> str | None:
    """The GraphQL text in a request's JSON body, if it has one."""
    text = body.get("query") if isinstance(body, dict) else None
    return text if isinstance(text, str) and "{" in text and _OPERATION.match(text) else None


@lru_cache(maxsize=256)
def tokens(text: str) -> tuple[str, ...]:
    """`text` without what means nothing: spacing, commas and comments."""
    return tuple(token for token in _TOKEN.findall(text) if token[0] != "#")


def argument_text(text: str, name: str) -> str | None:
    """The value of the first argument called `name`, as it is written."""
    span = _argument_span(text, name)
    return text[slice(*span)] if span else None


def argument(text: str, name: str) -> Any:
    """The value of the first argument called `name`, if it is a number or a string."""
    try:
        return orjson.loads(argument_text(text, name) or "null")
    except orjson.JSONDecodeError:
        return None


def with_argument(text: str, name: str, value: str) -> str:
    span = _argument_span(text, name)
    return text[: span[0]] + value + text[span[1] :] if span else text


@lru_cache(maxsize=256)
def root_fields(text: str) -> frozenset[str]:
    """The fields that an operation selects at its top, by their real names."""
    words = (*tokens(text), "")
    fields, depth, arguments, in_fragment = set(), 0, 0, False
    for word, following in pairwise(words):
        arguments += (word == "(") - (word == ")")
        if arguments:
            continue
        if depth == 0 and word in ("fragment", "query", "mutation"):
            in_fragment = word == "fragment"
        depth += (word == "{") - (word == "}")
        in_fragment &= not (depth == 0 and word == "}")
        if depth == 1 and not in_fragment and word.isidentifier() and following != ":" and word != "__typename":
            fields.add(word)
    return frozenset(fields)


@lru_cache(maxsize=256)
def selections(text: str) -> dict[tuple[str, ...], dict[str, str]]:
    """Each field that an operation selects, by its path in the answer, with its plain arguments as they are written."""
    words = ("", *tokens(text), "", "")
    found: dict[tuple[str, ...], dict[str, str]] = {}
    spreads: list[tuple[tuple[str, ...], str]] = []
    path: tuple[str, ...] = ()
    outer: list[tuple[str, ...]] = []
    arguments = 0
    for before, word, after, value in zip(words, words[1:], words[2:], words[3:], strict=False):
        arguments += (word == "(") - (word == ")")
        if arguments:
            if after == ":" and word.isidentifier() and path in found and value not in "{[":
                found[path][word] = value
        elif word == "{":
            outer.append(path)
        elif word == "}":
            path = outer.pop()[:0] if outer else ()
        elif not outer:
            path = (f"...{word}",) if before == "fragment" else path
        elif word.startswith("..."):
            path = outer[-1]
            spreads.append((path, word if word != "..." else f"...{after}"))
        elif word.isidentifier() and before not in (":", "...", "...on") and not (before == "on" and path == outer[-1]):
            found.setdefault(path := (*outer[-1], word), {})
    for _ in range(_FRAGMENTS_DEEP):
        for at, name in spreads:
            found |= {
                (*at, *inner[1:]): given for inner, given in found.items() if inner[0] == name and at[:1] != (name,)
            }
    return {path: given for path, given in found.items() if not path[0].startswith("...")}


def compact(text: str) -> str:
    """`text` on one line."""
    tight = pairwise(("(", *tokens(text)))
    return "".join(word if before in "([" or word in "():!]" else f" {word}" for before, word in tight)


def written(value: Any) -> str:
    """A number or a string as an argument."""
    return orjson.dumps(value).decode()


def operation_name(text: str) -> str | None:
    named = (name for word, name in pairwise(tokens(text)) if word in ("query", "mutation"))
    return next(filter(str.isidentifier, named), None)


@lru_cache(maxsize=256)
def _argument_span(text: str, name: str) -> tuple[int, int] | None:
    found = [match for match in _TOKEN.finditer(text) if match[0][0] != "#"]
    depth = 0
    for word, colon, value in zip(found, found[1:], found[2:], strict=False):
        depth += (word[0] == "(") - (word[0] == ")")
        if depth and word[0] == name and colon[0] == ":" and value[0] not in "{[":
            return value.span()
    return None
