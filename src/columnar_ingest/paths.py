"""The path language that names places in a JSON document.

$                       the document itself
dealer.id               a key of a key
images[0], images[-1]   a list element by position
prices[type=list]       the first list element whose `type` is `list`
cars[*].stockCar        every list element
carlines.*              every value of an object
offers.{dealer.no}      the key that another field of the record names
["key.with.dots"]       any key, written as a JSON string
"""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from columnar_ingest.errors import DeclarationError

_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
_STEP = re.compile(
    rf"""\.(?P<values>\*)
       | \.\{{(?P<named>[^{{}}]+)\}}
       | \.(?P<key>[^.\[\]{{}}*]+)
       | \[(?P<elements>\*)\]
       | \[(?P<index>-?[0-9]{{1,9}})\]
       | \[(?P<quoted>{_STRING})\]
       | \[(?P<field>[^\[\]="]+)=(?P<equals>{_STRING}|[^\[\]"]*)\]""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Key:
    name: str


@dataclass(frozen=True)
class Index:
    position: int


@dataclass(frozen=True)
class Pick:
    field: "Path"
    equals: str


@dataclass(frozen=True)
class Elements:
    pass


@dataclass(frozen=True)
class Values:
    pass


@dataclass(frozen=True)
class NamedBy:
    field: "Path"


Step = Key | Index | Pick | Elements | Values | NamedBy


@dataclass(frozen=True)
class Path:
    """A parsed path. Build one with `parse_path`."""

    text: str
    steps: tuple[Step, ...]

    @property
    def many(self) -> bool:
        """Whether the path has a wildcard, and so can name several values."""
        return self.wildcard is not None

    @property
    def wildcard(self) -> Elements | Values | None:
        """The first one."""
        return next((step for step in self.steps if isinstance(step, Elements | Values)), None)

    @property
    def lone(self) -> "Path | None":
        """The path for a document that has one element in place of the list, if the first wildcard is `[*]`."""
        # An object in place of a list that is the whole document is more likely an error.
        if not isinstance(self.wildcard, Elements) or self.steps[0] == self.wildcard:
            return None
        return parse_path(re.sub(rf"((?:{_STRING}|[^\"])*?)\[\*\]", r"\1", self.text, count=1))

    def find(self, document: Any) -> list[Any]:
        """The non-null values at this path in a decoded document."""
        found = [] if document is None else [document]
        for step in self.steps:
            found = [child for value in found for _, child in children(step, value, document) if child is not None]
        return found

    def first(self, document: Any) -> Any:
        """The first non-null value at this path, or None."""
        return next(iter(self.find(document)), None)


@lru_cache(maxsize=4096)
def parse_path(text: str) -> Path:
    """Parse `text`, or raise a `DeclarationError` that points at the mistake."""
    if not isinstance(text, str):
        raise DeclarationError(f"A path is text such as 'dealer.id', not {text!r}.")
    if text in ("", "$"):
        return Path(text, ())
    rest = text[1:] if text.startswith(("$.", "$[")) else text if text.startswith("[") else f".{text}"
    steps: list[Step] = []
    while rest:
        match = _STEP.match(rest)
        if match is None:
            raise DeclarationError(
                f"The path {text!r} cannot be read at {rest!r}. Steps look like "
                'a.b, a[0], a[*], a.*, a[type=list], a.{other.field} and a["odd.key"].'
            )
        steps.append(_step(match, text))
        rest = rest[match.end() :]
    return Path(text, tuple(steps))


def scalar_text(value: Any) -> str | None:
    """A decoded JSON scalar as the text that paths compare by; None for anything else."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return None if value is None or isinstance(value, dict | list) else str(value)


def _step(match: re.Match[str], text: str) -> Step:
    if match["values"]:
        return Values()
    if match["elements"]:
        return Elements()
    if match["index"]:
        return Index(int(match["index"]))
    if match["key"] or match["quoted"]:
        return Key(match["key"] or json.loads(match["quoted"]))
    field = parse_path((match["named"] or match["field"]).strip())
    if field.many:
        raise DeclarationError(f"In the path {text!r}, {field.text!r} must name one value, so it can have no wildcard.")
    if match["named"]:
        return NamedBy(field)
    equals = match["equals"]
    return Pick(field, json.loads(equals) if equals.startswith('"') else equals.strip())


def key_text(key: str | int) -> str:
    """The step to a member or an element, as a path writes it after another step."""
    if isinstance(key, int):
        return f"[{key}]"
    return f".{key}" if re.fullmatch(r"[^.\[\]{}*]+", key) else f"[{json.dumps(key)}]"


def spelled_path(steps: Sequence[Step], scope: str = "") -> str:
    """The text that `parse_path` reads as these steps, after a `scope` such as `$parent`."""

    def spelled(step: Step) -> str:
        match step:
            case Key(name):
                return f".{name}" if re.fullmatch(r"[^.\[\]{}*$]+", name) else f"[{json.dumps(name)}]"
            case Index(position):
                return f"[{position}]"
            case Pick(path, equals):
                return f"[{path.text}={json.dumps(equals) if re.search(r'[][]', equals) else equals}]"
            case NamedBy(path):
                return f".{{{path.text}}}"
        return ".*" if isinstance(step, Values) else "[*]"

    return (scope + "".join(map(spelled, steps))).removeprefix(".")


def children(step: Step, value: Any, root: Any) -> Iterable[tuple[str | int, Any]]:
    """The keys or positions that one step leads to, each with its value."""
    match step, value:
        case Key(name), dict():
            return [(name, value.get(name))]
        case NamedBy(field), dict() if (named := scalar_text(field.first(root))) is not None:
            return [(named, value.get(named))]
        case Values(), dict():
            return value.items()
        case Elements(), list():
            return enumerate(value)
        case Index(position), list() if -len(value) <= position < len(value):
            return [(position, value[position])]
        case Pick(field, equals), list():
            return [(n, element) for n, element in enumerate(value) if scalar_text(field.first(element)) == equals][:1]
    return []
