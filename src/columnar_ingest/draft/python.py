"""Python source from values, laid out as ruff leaves it at any line length from 88 to 120.

Outside text only ever becomes a string literal.
"""

import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rich.cells import cell_len

_WIDTH, _LONGEST = 88, 120
INDENT = "    "


@dataclass(frozen=True)
class Code:
    """Source of our own, such as a name."""

    text: str


@dataclass(frozen=True)
class Call:
    function: str
    arguments: Sequence[Any] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Formatted:
    """An f-string: text, and the names of variables."""

    parts: Sequence[str | Code]


@dataclass(frozen=True)
class Commented:
    """An argument or an element with a comment of our own above it."""

    value: Any
    comment: str | None


def comment(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")


def lines(value: Any, before: str = "", after: str = "", indent: str = "") -> list[str]:
    """`value` on one line if it fits, and else with each of its members on a line of its own."""
    if isinstance(value, Commented):
        return [*comment(value.comment or "", indent), *lines(value.value, before, after, indent)]
    flat, brackets = _flat(value), _brackets(value)
    line = f"{indent}{before}{flat}{after}"
    if flat is not None and cell_len(line) <= (_WIDTH if brackets and brackets[1] else _LONGEST):
        return [line]
    if brackets:
        opening, members, closing = brackets
        inner = [one for label, member in members for one in lines(member, label, ",", indent + INDENT)]
    elif isinstance(value, str | Formatted):
        is_one = cell_len(f"{indent}{INDENT}{flat}") <= _LONGEST
        pieces = [str(flat)] if is_one else _pieces(value, _WIDTH - len(indent) - len(INDENT))
        opening, inner, closing = "(", [indent + INDENT + piece for piece in pieces], ")"
    else:
        return [line]
    return [f"{indent}{before}{opening}", *inner, f"{indent}{closing}{after}"]


def _brackets(value: Any) -> tuple[str, list[tuple[str, Any]], str] | None:
    match value:
        case Call(function, arguments, keywords):
            named = [(f"{name}=", member) for name, member in keywords.items()]
            return f"{function}(", [*(("", member) for member in arguments), *named], ")"
        case dict():
            return "{", [(f"{_flat(key)}: ", member) for key, member in value.items()], "}"
        case list():
            return "[", [("", member) for member in value], "]"
    return None


def _flat(value: Any) -> str | None:
    """None if it has a comment."""
    if brackets := _brackets(value):
        opening, members, closing = brackets
        flats = [(label, _flat(member)) for label, member in members]
        whole = all(text is not None for _, text in flats)
        return opening + ", ".join(f"{label}{text}" for label, text in flats) + closing if whole else None
    match value:
        case Commented():
            return None if value.comment else _flat(value.value)
        case Code(text):
            return text
        case str():
            return _literal([value])
        case Formatted(parts):
            return _literal(parts)
        case float():
            return repr(value).replace("e+", "e") if math.isfinite(value) else "None"
    return str(value)


def _literal(parts: Sequence[str | Code]) -> str:
    text = "".join(part for part in parts if isinstance(part, str))
    is_formatted = any(isinstance(part, Code) for part in parts)
    quote = "'" if text.count('"') > text.count("'") else '"'
    if "\\" in text and not is_formatted and text.isprintable() and not re.search(r"""["']|\\$""", text):
        return f'r"{text}"'

    def escaped(character: str) -> str:
        if character in "{}":
            return character * (1 + is_formatted)
        return f"\\{character}" if character == quote else character if character in "'\"" else repr(character)[1:-1]

    spelt = (f"{{{part.text}}}" if isinstance(part, Code) else "".join(map(escaped, part)) for part in parts)
    return "f" * is_formatted + quote + "".join(spelt) + quote


def _pieces(value: str | Formatted, width: int) -> list[str]:
    """Literals that stand for it when they are written one after the other."""
    atoms: list[str | Code] = []
    for part in [value] if isinstance(value, str) else value.parts:
        atoms += re.findall(r"[^ /,&]{0,20}[ /,&]|.{1,20}", part, re.DOTALL) if isinstance(part, str) else [part]
    pieces: list[list[str | Code]] = [[]]
    for atom in atoms:
        if pieces[-1] and cell_len(_literal([*pieces[-1], atom])) > max(width, 30):
            pieces.append([])
        pieces[-1].append(atom)
    return list(map(_literal, pieces))
