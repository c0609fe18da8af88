"""Every path that some records have, with its types, how many of the records fill it, and examples.

The values at one path are taken together, so that the loops over records run inside the interpreter's own functions.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import chain, compress, islice, repeat
from operator import ior, is_, is_not
from types import NoneType
from typing import Any

from columnar_ingest.errors import LimitError
from columnar_ingest.paths import Elements, Key, Step, Values, scalar_text

Steps = tuple[Step, ...]
Batches = Callable[[], Iterable[list[Any]]]

MOST_PATHS = 20_000
DEEPEST = 64
_ABSENT = object()
_EXAMPLES = 3
_WIDEST_EXAMPLE = 80
_TYPES = {str: "string", int: "integer", bool: "boolean", dict: "object", list: "list"}
# Digits, or a code with three in a row or with no small letter, or a long run of hexadecimal digits.
_ID = re.compile(r"\d+|[^a-z]*\d[^a-z]*|[a-z]{0,3}[\W_]?\d{3}[\d\W_]*|(?=.*\d).*[\da-f-]{12}.*|.*[/:]\d+")


@dataclass
class Found:
    """What stands at one path. `filled` counts the records that have a value there which is not null or empty."""

    filled: int = 0
    types: Counter[type] = field(default_factory=Counter)
    examples: dict[str, None] = field(default_factory=dict)
    # The keys of the objects that stand here, and how many they have together.
    names: dict[str, None] = field(default_factory=dict)
    members: int = 0

    @property
    def type_name(self) -> str:
        """Commonest first. Integers among other numbers are numbers."""
        names = [_TYPES.get(kind, "number") for kind, _ in self.types.most_common() if kind is not NoneType]
        names = [name for name in names if name != "integer" or "number" not in names]
        return " | ".join(dict.fromkeys(names)) or "null"


@dataclass
class Survey:
    """`paths` is in the order in which the records have them."""

    records: int = 0
    paths: dict[Steps, Found] = field(default_factory=dict)


class _NewMapError(Exception):
    """An object whose keys have been taken for field names turns out to be keyed by ids."""


def survey(sets: Sequence[Batches], declared: Callable[[Steps], bool | None]) -> list[Survey]:
    """A survey of each set of records. An object that is keyed by ids has one step, `*`, in all of them alike.

    `declared` says whether the object at a path is read as such a map, or by its keys' names, or gives None.
    """
    maps: set[Steps] = set()
    while True:
        try:
            named: set[Steps] = set()
            return [_Surveyor(maps, named, declared).survey(batches()) for batches in sets]
        except _NewMapError:
            continue


class _Surveyor:
    def __init__(self, maps: set[Steps], named: set[Steps], declared: Callable[[Steps], bool | None]) -> None:
        self._maps, self._named, self._declared = maps, named, declared
        self._survey = Survey()

    def survey(self, batches: Iterable[list[Any]]) -> Survey:
        for records in filter(None, batches):
            self._survey.records += len(records)
            self._take((), records, None)
        return self._survey

    def _take(self, steps: Steps, values: list[Any], owners: list[int] | None) -> None:
        """Below a wildcard, `owners` has the number of each value's record. Elsewhere each has its own."""
        if (found := self._survey.paths.get(steps)) is None:
            found = self._survey.paths[steps] = Found()
            if len(self._survey.paths) > MOST_PATHS or len(steps) > DEEPEST:
                raise LimitError(f"The records have more than {MOST_PATHS:,} paths, or nest over {DEEPEST} levels.")
        kinds = list(map(type, values))
        types = {kinds[0]: len(kinds)} if kinds.count(kinds[0]) == len(kinds) else Counter(kinds)
        found.types.update(types)
        filled = _filled(values, types)
        found.filled += sum(filled) if owners is None else len(set(compress(owners, filled)))
        if len(found.examples) < _EXAMPLES and types.keys() - {dict, list, NoneType}:
            texts = filter(None, map(scalar_text, islice(compress(values, filled), 50)))
            seen = dict.fromkeys([*found.examples, *(text[:_WIDEST_EXAMPLE] for text in texts)])
            found.examples = dict.fromkeys(islice(seen, _EXAMPLES))
        for kind in (kind for kind in (dict, list) if kind in types):
            own, their = values, owners
            if len(types) > 1:
                own, their = _only(list(map(is_, kinds, repeat(kind))), values, owners)
            if kind is list:
                self._spread((*steps, Elements()), own, own, their)
            elif (names := self._field_names(steps, found, own)) is None:
                self._spread((*steps, Values()), own, map(dict.values, own), their)
            else:
                self._members(steps, names, own, their)

    def _spread(self, steps: Steps, holders: list[Any], parts: Iterable[Any], owners: list[int] | None) -> None:
        if values := list(chain.from_iterable(parts)):
            numbers = range(len(holders)) if owners is None else owners
            self._take(steps, values, list(chain.from_iterable(map(repeat, numbers, map(len, holders)))))

    def _members(self, steps: Steps, names: Collection[str], objects: list[Any], owners: list[int] | None) -> None:
        all_have_all = sum(map(len, objects)) == len(names) * len(objects)
        for name in names:
            values, their = list(map(dict.get, objects, repeat(name), repeat(_ABSENT))), owners
            if not all_have_all:
                values, their = _only(list(map(is_not, values, repeat(_ABSENT))), values, owners)
            self._take((*steps, Key(name)), values, their)

    def _field_names(self, steps: Steps, found: Found, objects: list[Any]) -> Collection[str] | None:
        """The keys that any of the objects has, or None if those are ids."""
        if steps in self._maps:
            return None
        names: dict[str, Any] = reduce(ior, objects, {})
        found.names |= dict.fromkeys(names)
        found.members += sum(map(len, objects))
        kinds = set(map(type, islice(chain.from_iterable(map(dict.values, objects)), 1000))) - {NoneType}
        if not _is_keyed_by_ids(found, kinds, self._declared(steps)):
            self._named.update([steps] if names else [])
            return names
        self._maps.add(steps)
        if steps in self._named:
            raise _NewMapError
        return None


def _is_keyed_by_ids(found: Found, kinds: Collection[type], declared: bool | None) -> bool:
    """By the keys' spelling, or by how few of the objects share each. `kinds` are the types of their values."""
    names, uses, objects = found.names, found.members, found.types[dict]
    is_sparse, is_alike = uses * 10 < len(names) * objects, len(kinds) < 2 or set(kinds) == {int, float}
    if declared or (len(names) > 1000 and is_sparse):
        return True
    if declared is False or not names or not is_alike:
        return False
    if (len(names) > 200 and is_sparse) or (len(names) >= 20 and uses < 2 * len(names) and objects >= 10):
        return True
    sample = [name[:200] for name in islice(names, 100)]
    if len(sample) > 2 and set(kinds) == {dict} and all(re.search(r"\d", name) for name in sample):
        return True
    return all(map(_ID.fullmatch, sample)) and (len(sample) > 1 or len(sample[0]) > 3)


def _filled(values: list[Any], types: Collection[type]) -> list[bool]:
    if all(kind in (str, dict, list, NoneType) for kind in types):
        return list(map(bool, values))
    if not any(kind in (str, dict, list) for kind in types):
        return list(map(is_not, values, repeat(None)))
    return [bool(value) or value == 0 for value in values]


def _only(kept: list[bool], values: list[Any], owners: list[int] | None) -> tuple[list[Any], list[int] | None]:
    return list(compress(values, kept)), None if owners is None else list(compress(owners, kept))


def in_order(paths: Collection[Steps]) -> list[Steps]:
    """Each path before those below it, and otherwise in the order given."""
    numbers = {steps: number for number, steps in enumerate(paths)}
    return sorted(paths, key=lambda steps: [numbers[steps[: n + 1]] for n in range(len(steps))])
