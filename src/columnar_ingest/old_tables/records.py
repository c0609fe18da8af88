"""Flat rows as the nested records that a source's transforms read."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from columnar_ingest.catalog.syntax.base import listing
from columnar_ingest.errors import InputError
from columnar_ingest.old_tables.files import Row
from columnar_ingest.paths import Index, Key, Step
from columnar_ingest.pipeline.pipeline import Pipeline
from columnar_ingest.raw.documents import KEY
from columnar_ingest.raw.source import Source

Place = tuple[str | int, ...]

_STEP = re.compile(r"([^.\[\]]+)((?:\[\d{1,3}\])*)")


class Nesting:
    """Knows the paths that the transforms of one source read, and so where each column belongs."""

    def __init__(self, pipeline: Pipeline, source: Source) -> None:
        own = [(one, entity.extractors[one]) for entity in pipeline.entities for one in entity.transforms]
        own = [(transform, extractor) for transform, extractor in own if transform.source is source]
        direct = [one for _, one in own if one.records.removesuffix("[*]") == source.records.removesuffix("[*]")]
        wanted = [path for extractor in direct for path in extractor.wanted.values()]
        places = [_start(one.path.steps) for one in wanted if not one.scope]
        self._declared = {_dotted(place[:n]): place[:n] for place in places for n in range(1, len(place) + 1)}
        self._reads_key = any(one.scope == KEY for one in wanted)
        # A transform of other records reads paths that are not those of a row.
        self._reads_more = len(direct) < len(own) or not all(places)
        self._source = source.name

    @property
    def names(self) -> list[str]:
        """The columns that would be read."""
        return list(self._declared)

    def __call__(self, rows: Sequence[Row], notes: list[str]) -> list[Row]:
        names = list(dict.fromkeys(name for row in rows for name in row))
        places = {name: self._place(name, names, notes) for name in names}
        if rows and self._reads_key and KEY not in names:
            raise InputError(f"A transform of {self._source} reads {KEY}. Give the table a column of that name.")
        is_read = any(
            _dotted(place[:1]) in self._declared or place in self._declared.values() for place in places.values()
        )
        if rows and self._declared and not (is_read or self._reads_more):
            raise InputError(
                f"No column is one that the transforms of {self._source} read. It has {listing(names)}, and they read "
                f"{listing(self.names)}. Name the columns as the source's records do, or choose another --source."
            )
        if all(place == (name,) for name, place in places.items()):
            return list(rows)
        return [_nested(row, places, number) for number, row in enumerate(rows, 1)]

    def _place(self, name: str, names: Sequence[str], notes: list[str]) -> Place:
        """A path that is declared wins, since a key may have a dot of its own. Case and spaces around do not matter."""
        if name in self._declared:
            return self._declared[name]
        alike = [one for one in self._declared if one.casefold() == name.strip().casefold()]
        if len(alike) == 1 and alike[0] not in names:
            notes.append(f"The column {name!r} was read as {alike[0]!r}.")
            return self._declared[alike[0]]
        steps = [_STEP.fullmatch(part) for part in name.split(".")]
        if not all(steps):
            return (name,)
        return tuple(key for one in steps if one for key in (one[1], *map(int, re.findall(r"\d+", one[2]))))


def _start(steps: Iterable[Step]) -> Place:
    """As much of a path as a column's name can spell."""
    place: list[str | int] = []
    for step in steps:
        if not (isinstance(step, Key) or (place and isinstance(step, Index) and 0 <= step.position < 1000)):
            break
        place.append(step.name if isinstance(step, Key) else step.position)
    return tuple(place)


def _dotted(place: Place) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in place).removeprefix(".")


def _nested(row: Row, places: dict[str, Place], number: int) -> Row:
    record: Row = {}
    for name, value in sorted(row.items(), key=lambda cell: cell[1] is None):  # a null must not take a place first
        if not _put(record, places[name], value):
            other = next(
                one for one in row if one != name and row[one] is not None and _overlap(places[one], places[name])
            )
            raise InputError(
                f"Row {number:,} has values in both {other!r} and {name!r}, which name one place. Rename one."
            )
    return record


def _overlap(one: Place, other: Place) -> bool:
    differing = next(((a, b) for a, b in zip(one, other, strict=False) if a != b), None)
    return differing is None or type(differing[0]) is not type(differing[1])


def _put(holder: Any, place: Place, value: Any) -> bool:
    """Whether there was room. A null takes none: flattening puts `price` beside `price.msrp` if it can be null."""
    for depth, key in enumerate(place, 1):
        if isinstance(key, int) != (type(holder) is list) or not _is_nested(holder):
            return value is None
        if isinstance(key, int):
            holder.extend([None] * (key + 1 - len(holder)))
        there = holder[key] if isinstance(key, int) else holder.get(key)
        if depth == len(place):
            if not _is_nothing(there):
                return value is None
            holder[key] = there if value is None else value
        elif there is None:
            there = holder[key] = [] if isinstance(place[depth], int) else {}
        holder = there
    return True


def _is_nested(value: Any) -> bool:
    return isinstance(value, dict | list)


def _is_nothing(value: Any) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return value is None or (inner is not None and all(map(_is_nothing, inner)))
