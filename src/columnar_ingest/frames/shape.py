"""The shape of a document as far as the declared paths see it, and the decoder that skips all the rest."""

import sys
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Union

import msgspec

from columnar_ingest.paths import Elements, Index, Key, NamedBy, Path, Pick, Step, Values

NULL = msgspec.Raw(b"null")

# Every container also accepts what it should not be, so that one odd value cannot fail its document.
_SCALARS = (str, int, float, bool, None)
_ANY_LIST = list[msgspec.Raw]
_ANY_OBJECT = dict[str, msgspec.Raw]


class Use(Enum):
    """How a path reads one place in a document."""

    TOKEN = auto()  # as the JSON text that stands there
    KEYS = auto()  # as an object with known keys
    VALUES = auto()  # as an object with any keys
    ELEMENTS = auto()  # as a list
    RECORDS = auto()  # as a list of records, or one record


@dataclass(eq=False)
class Shape:
    """A place with one use is decoded as that. A place with several stays text, and is decoded again for each."""

    uses: set[Use] = field(default_factory=set)
    keys: dict[str, "Shape"] = field(default_factory=dict)
    items: dict[Use, "Shape"] = field(default_factory=dict)
    watched: bool = False  # whether somebody will ask which rows are null
    _types: dict[Use, Any] = field(default_factory=dict)

    @property
    def use(self) -> Use:
        return next(iter(self.uses)) if len(self.uses) == 1 else Use.TOKEN

    def item(self, use: Use) -> "Shape":
        self.uses.add(use)
        return self.items.setdefault(use, Shape())

    def follow(self, steps: tuple[Step, ...], record: "Shape") -> "Shape":
        """Add `steps` below this place. `record` is where the paths in `{braces}` start."""
        place = self
        for step in steps:
            match step:
                case Key(name):
                    place.uses.add(Use.KEYS)
                    place = place.keys.setdefault(name, Shape())
                case Values():
                    place = place.item(Use.VALUES)
                case NamedBy(path):
                    record.read(path, record)
                    place = place.item(Use.VALUES)
                case Elements() | Index():
                    place = place.item(Use.ELEMENTS)
                case Pick(path):
                    place = place.item(Use.ELEMENTS)
                    place.read(path, place)
        return place

    def read(self, path: Path, record: "Shape") -> None:
        self.follow(path.steps, record).uses.add(Use.TOKEN)

    def attribute(self, key: str) -> str:
        """The name under which the decoded object holds `key`."""
        return sys.intern(f"key_{list(self.keys).index(key)}")  # `getattr` is quicker with it

    def decoded_as(self, use: Use | None = None) -> Any:
        """The msgspec type of this place."""
        use = use or self.use
        if use is Use.TOKEN:
            return msgspec.Raw
        if use is Use.RECORDS:
            record = self.items[use]
            one = record.container(record.use) if record.use in (Use.KEYS, Use.VALUES) else _ANY_OBJECT
            return Union[(self.container(use), one, *_SCALARS)]
        return Union[(self.container(use), _ANY_OBJECT if use is Use.ELEMENTS else _ANY_LIST, *_SCALARS)]

    def container(self, use: Use) -> Any:
        if use not in self._types:
            self._types[use] = self._struct() if use is Use.KEYS else self._collection(use)
        return self._types[use]

    @property
    def absent(self) -> msgspec.Raw | None:
        """What stands for this place where a document does not have it."""
        return NULL if self.use is Use.TOKEN else None

    def _collection(self, use: Use) -> Any:
        item = self.items[use].decoded_as()
        return dict[str, item] if use is Use.VALUES else list[item]  # type: ignore[valid-type]

    def _struct(self) -> Any:
        fields = [(self.attribute(key), shape.decoded_as(), shape.absent) for key, shape in self.keys.items()]
        return msgspec.defstruct("Object", fields, rename={self.attribute(key): key for key in self.keys}, gc=False)
