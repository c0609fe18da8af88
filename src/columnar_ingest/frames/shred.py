"""Decoded documents to flat columns, one for each place of a `Shape`.

Each place is moved whole with `map`, `chain` and `join`, so no Python runs for each record unless a value has the
wrong shape. Callers add a few documents at a time: walking objects that have left the processor's cache is five
times slower.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, compress, count, repeat
from operator import eq, is_, length_hint
from types import NoneType
from typing import Any

import msgspec

from columnar_ingest.frames import tokens
from columnar_ingest.frames.shape import NULL, Shape, Use


class Shredded:
    """What stood at one place, row by row.

    A key's rows are those of its object. An item's rows are those of all the containers, end to end, and `sizes`
    tells them apart. A row of the wrong shape is in `misfits`, and has one empty item.
    """

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.rows = 0
        self.tokens: list[bytes] = []
        self.nulls: list[int] = []
        self.names: list[str] = []
        self.sizes: dict[Use, list[int]] = defaultdict(list)
        self.misfits: dict[Use, dict[int, str]] = defaultdict(dict)
        self.keys = {key: Shredded(child) for key, child in shape.keys.items()}
        self.items = {use: Shredded(child) for use, child in shape.items.items()}
        self._as_text = shape.use is Use.TOKEN
        self._containers = [use for use in shape.uses if use is not Use.TOKEN]
        self._attributes = [(self.keys[key], shape.attribute(key), child.absent) for key, child in shape.keys.items()]

    def add(self, values: list[Any]) -> None:
        if not values:
            return
        if self._as_text:
            self.tokens.append(tokens.SEPARATOR.join(values))
        if self.shape.watched:
            is_null = map(eq, values, repeat(NULL)) if self._as_text else map(is_, values, repeat(None))
            self.nulls.extend(compress(count(self.rows), is_null))
        for use in self._containers:
            containers = self._fitting(use, _decoded(values, self.shape.decoded_as(use)) if self._as_text else values)
            if use is Use.KEYS:
                for child, attribute, absent in self._attributes:
                    child.add(list(map(getattr, containers, repeat(attribute), repeat(absent))))
            else:
                self._add_items(use, containers)
        self.rows += len(values)

    def values(self) -> int:
        """How many values are held, here and below."""
        return self.rows + sum(child.values() for child in (*self.keys.values(), *self.items.values()))

    def _add_items(self, use: Use, containers: list[Any]) -> None:
        self.sizes[use].extend(map(length_hint, containers))
        filled: Iterator[Any] = filter(None, containers)
        if use is Use.VALUES:
            self.names.extend(chain.from_iterable(filter(None, containers)))
            filled = map(dict.values, filled)
        self.items[use].add(list(chain.from_iterable(filled)))

    def _fitting(self, use: Use, values: list[Any]) -> list[Any]:
        """The values as the containers that `use` wants, or None."""
        wanted = self.shape.container(use) if use is Use.KEYS else dict if use is Use.VALUES else list
        kinds = set(map(type, values))
        kinds.discard(NoneType)
        if kinds <= {wanted}:
            return values
        if use is Use.RECORDS and all(issubclass(kind, msgspec.Struct) for kind in kinds):
            return list(zip(values))
        return [
            value if value is None or type(value) is wanted else self._instead(use, value, row)
            for row, value in enumerate(values, self.rows)
        ]

    def _instead(self, use: Use, value: Any, row: int) -> Any:
        if use is Use.RECORDS and isinstance(value, dict | msgspec.Struct):
            record = self.shape.items[use]
            is_decoded = record.use in (Use.KEYS, Use.VALUES)
            return [value] if is_decoded else _decoded([msgspec.json.encode(value)], record.decoded_as())
        if value == "" and use is not Use.RECORDS:
            return None
        reason = "not an object" if use in (Use.KEYS, Use.VALUES) else "not a list"
        self.misfits[use][row] = tokens.misfit(reason, msgspec.json.encode(value))
        if use is Use.KEYS:
            return None
        return {"": self.shape.items[use].absent} if use is Use.VALUES else [self.shape.items[use].absent]


def _decoded(texts: list[Any], shape: Any) -> list[Any]:
    try:
        return msgspec.json.decode(b"[" + b",".join(texts) + b"]", type=list[shape])
    except (msgspec.DecodeError, UnicodeDecodeError):  # text that was only skipped so far
        if len(texts) == 1:
            return [bytes(texts[0]).decode(errors="replace")]
        return [value for text in texts for value in _decoded([text], shape)]
