"""Why a path gave no value on a whole day: it is there and null, or no record has it. Then, which one was meant."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import islice
from typing import Any

from columnar_ingest.errors import LimitError
from columnar_ingest.paths import (
    Elements,
    Key,
    NamedBy,
    Path,
    Pick,
    Step,
    parse_path,
    scalar_text,
    spelled_path,
)
from columnar_ingest.reader.columns import Wanted
from columnar_ingest.reader.document import read_document
from columnar_ingest.reader.plan import holder_depths

Steps = tuple[Step, ...]

# After this many records, a response is decoded only if it holds a name that is being looked for.
_SAMPLE = 2_000
_RECORDS_LISTED = 50
_MOST_NAMES = 2_000
_DEEPEST = 8
_ALIKE = 0.75


@dataclass(frozen=True)
class Unmatched:
    """`nearest` is a real path. It is `alike` if the two differ as by a slip, and the other is not read too."""

    path: str
    nearest: str | None
    alike: bool


@dataclass
class _Search:
    """`lacked` is the furthest step that something could have had and had not; `names` is what stood there instead."""

    wanted: Wanted
    present: bool = False
    lacked: int = -1
    names: set[str] = field(default_factory=set)
    reached: int = 0
    sample: list[Any] = field(default_factory=list)
    sample_keys: dict[Path, set[str | None]] = field(default_factory=dict)
    seen: int = 0

    @property
    def is_unmatched(self) -> bool:
        # A step that some record has is spelled rightly, even if nothing lies behind it.
        return not self.present and self.lacked >= self.reached

    def may_be_in(self, body: bytes) -> bool:
        if self.seen < _SAMPLE:
            return True
        name = _name(self.wanted.path.steps[self.lacked]) if self.is_unmatched else None
        return name is not None and (not re.fullmatch(r"[\w .-]+", name, re.ASCII) or f'"{name}"'.encode() in body)

    def look(self, start: Any, keys: Mapping[Path, set[str | None]]) -> None:
        """`keys` has what the response's records hold at each path in braces, if they are not the `start`."""
        self.seen += 1
        if self.seen <= _RECORDS_LISTED:
            self.sample.append(start)
            self.sample_keys |= {path: {*self.sample_keys.get(path, ()), *names} for path, names in keys.items()}
        values = [start]
        for number, step in enumerate(self.wanted.path.steps):
            children = []
            for value in values:
                offered = _offered(step, value)
                found = _children(step, value, start, keys)
                children += found
                if offered is not None and not found and number >= self.lacked:
                    self.names = self.names if number == self.lacked else set()
                    self.lacked = number
                    self.names.update(islice(offered, _MOST_NAMES - len(self.names)))
            if not children:
                return
            values, self.reached = children, max(self.reached, number + 1)
        self.present = True

    def result(self, text: str, declared: Collection[Wanted]) -> Unmatched:
        scope, steps = self.wanted.scope, self.wanted.path.steps
        step, before, after = steps[self.lacked], steps[: self.lacked], steps[self.lacked + 1 :]
        read = {(one.scope, one.path.steps) for one in declared}
        names = {_plain(name): name for name in sorted(self.names)}
        if close := get_close_matches(_plain(_name(step) or ""), names, n=1, cutoff=_ALIKE):
            mended = Pick(step.field, names[close[0]]) if isinstance(step, Pick) else Key(names[close[0]])
            meant = (*before, mended, *after)
            mended_search = _Search(Wanted(scope, Path(text, meant)))
            for start in self.sample:
                mended_search.look(start, self.sample_keys)
            leads_nowhere = mended_search.is_unmatched and mended_search.lacked > self.lacked
            listed = text.endswith(("*", "]")) or meant[-1] != Elements()
            if not leads_nowhere:
                return Unmatched(text, spelled_path(meant if listed else meant[:-1], scope), (scope, meant) not in read)
        real = sorted(
            {spelled_path(path) for start in self.sample for path in islice(_paths_in(start, ()), _MOST_NAMES)}
        )
        own, last = spelled_path(steps), spelled_path(steps[-1:])
        moved = [path for path in real if f".{path}".lower().endswith(f".{last}".lower())]
        if not (nearest := get_close_matches(own, moved or real, n=1, cutoff=0)):
            return Unmatched(text, None, False)
        meant = parse_path(nearest[0]).steps
        is_level_off = meant[-len(steps) :] == steps or steps[-len(meant) :] == meant
        return Unmatched(text, spelled_path(meant, scope), is_level_off and (scope, meant) not in read)


def unmatched(
    records: str, silent: Mapping[str, Wanted], declared: Collection[Wanted], responses: Iterable[tuple[bytes, bytes]]
) -> list[Unmatched]:
    """Those of the `silent` paths, by their text, that no record has. Each response is its body and its request."""
    searches = {text: _Search(wanted) for text, wanted in silent.items() if wanted.scope != "$key"}
    for body, request in responses if searches else ():
        wanted = [
            one
            for one in searches.values()
            if not one.present and one.may_be_in(request if one.wanted.scope == "$request" else body)
        ]
        starts = _starts(records, body, request) if wanted else {}
        for search in wanted:
            fields = search.wanted.record_keys
            keys = {path: {scalar_text(path.first(record)) for record in starts.get("", ())} for path in fields}
            for start in starts.get(search.wanted.scope, ()):
                search.look(start, keys)
                if search.present:
                    break
        if not any(one.is_unmatched or (one.seen < _SAMPLE and not one.present) for one in searches.values()):
            break
    return [search.result(text, declared) for text, search in searches.items() if search.is_unmatched]


def _starts(records: str, body: bytes, request: bytes) -> dict[str, list[Any]]:
    """Where the paths of each scope start, in a response that has records."""
    document, fault = read_document(body)
    try:
        if fault or not (found := document.load_records(records)):
            return {}
        whole, steps = document.load(), parse_path(records).steps
    except LimitError:
        return {}
    parents = {
        ".".join(["$parent"] * up): Path(records, steps[:depth]).find(whole)
        for up, depth in enumerate(holder_depths(steps), 1)
    }
    return {"": found, "$envelope": [whole], **parents, "$request": [json.loads(request or "null")]}


def _children(step: Step, value: Any, start: Any, keys: Mapping[Path, set[str | None]]) -> list[Any]:
    """Unlike a path's own, with the nulls."""
    if isinstance(step, Key | NamedBy):
        name = step.name if isinstance(step, Key) else scalar_text(step.field.first(start))
        if isinstance(step, NamedBy) and step.field in keys and isinstance(value, dict):
            return [member for key, member in value.items() if key == name or key in keys[step.field]]
        return [value[name]] if isinstance(value, dict) and name in value else []
    return Path("", (step,)).find(value)


def _offered(step: Step, value: Any) -> Iterable[str] | None:
    """The names that `value` has for such a step. None where its lack says nothing: a null, or an empty container."""
    if isinstance(step, Key | NamedBy) and isinstance(value, dict) and value:
        return value if isinstance(step, Key) else ()
    if isinstance(step, Pick) and isinstance(value, list) and value:
        return filter(None, (scalar_text(step.field.first(element)) for element in value))
    return None


def _name(step: Step) -> str | None:
    return step.name if isinstance(step, Key) else step.equals if isinstance(step, Pick) else None


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _paths_in(value: Any, steps: Steps) -> Iterator[Steps]:
    if isinstance(value, dict) and value and len(steps) < _DEEPEST:
        for name, inner in value.items():
            yield from _paths_in(inner, (*steps, Key(name)))
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        yield from _paths_in(value[0], (*steps, Elements()))
    elif steps:
        yield steps
