"""Paths to a plan for the kernel: their steps, and the trie that tells its scan which values to keep."""

import secrets
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from columnar_ingest.errors import DeclarationError
from columnar_ingest.paths import Elements, Index, Key, NamedBy, Pick, Step, Values
from columnar_ingest.reader.kernel import ColumnKind, CPlan, Level, Mode, Spelling, StepKind, Texts

Steps = tuple[Step, ...]

# Tests set this to hold the portable path to what the vector path does.
PORTABLE = False
# Ids are compared only within a process, so an origin cannot choose ones that collide.
_SEED = secrets.randbits(64)
_MAX_STEPS = 200
_MAX_NAMES = 2**16


class ColumnPlan(NamedTuple):
    steps: Steps
    kind: ColumnKind = ColumnKind.TEXT
    level: Level = Level.RECORD
    spelling: Spelling = Spelling.PLAIN


def compile_plan(mode: Mode, records: Steps, columns: Sequence[ColumnPlan] = (), up: int = 1) -> CPlan:
    """A plan that reads `columns` of each record at `records`. It can be used by many threads at once.

    Its parent level is the object `up` levels above the record.
    """
    depths = {one.level: _depth(one.level, records, up) for one in columns if one.level is not Level.RECORD}
    document = _Branch()
    last = document.grow(records)
    for column in columns:
        if column.level is not Level.RECORD:
            document.grow(records[: depths[column.level]]).grow(column.steps)
    for record in () if mode in (Mode.VALUES, Mode.LINES) else (last, last.grow((Elements(),))):
        for column in columns:
            record.grow(column.steps if column.level is Level.RECORD else ())

    tables = _Tables()
    with_rows: list[Step | Level] = list(records)
    for level, depth in sorted(depths.items(), key=lambda item: -item[1]):
        with_rows.insert(depth, level)
    tables.add_path(with_rows)
    for column in columns:
        tables.columns.extend((column.kind, column.level, tables.add_path(column.steps), column.spelling))
    tables.add_places(document)
    if len(tables.names) > _MAX_NAMES:
        raise DeclarationError(f"The paths name more than {_MAX_NAMES:,} different keys.")
    names = Texts.of(tables.names)
    parts = (names.spans, tables.places, tables.keys, tables.steps, tables.columns)
    plan = CPlan(*(part.buffer_info()[0] for part in parts), _SEED, len(columns), mode, PORTABLE)
    plan.memory = names, parts
    return plan


def holder_depths(records: Steps) -> list[int]:
    """After how many steps of the records' path each object around a record stands, from its parent outwards."""
    return [n for n, step in enumerate(records) if isinstance(step, Key)][::-1] or [0]


def _depth(level: Level, records: Steps, up: int) -> int:
    """After how many steps of the records' path a level's columns start."""
    if level is Level.PARENT:
        return holder_depths(records)[up - 1]
    if level is Level.MEMBER:
        return max(n + 1 for n, step in enumerate(records) if isinstance(step, Values))
    return 0


@dataclass(eq=False)
class _Branch:
    """The paths as a tree. A key can lead both to a branch of its own and to `members`."""

    keys: dict[str, "_Branch"] = field(default_factory=dict)
    members: "_Branch | None" = None
    elements: "_Branch | None" = None

    def grow(self, steps: Steps) -> "_Branch":
        """Add a path that starts here, and return its end."""
        branch = self
        for step in steps:
            if isinstance(step, Key):
                branch = branch.keys.setdefault(step.name, _Branch())
            elif isinstance(step, Values | NamedBy):
                self.grow(step.field.steps if isinstance(step, NamedBy) else ())
                branch.members = branch.members or _Branch()
                branch = branch.members
            else:
                branch.elements = branch.elements or _Branch()
                branch = branch.elements
                branch.grow(step.field.steps if isinstance(step, Pick) else ())
        return branch


class _Tables:
    """The arrays of a plan, each a run of C structs."""

    def __init__(self) -> None:
        self.names: dict[bytes, int] = {b"\xff": 0}
        self.places, self.keys, self.steps, self.columns = (array("i") for _ in range(4))

    def add_path(self, steps: Sequence[Step | Level]) -> int:
        if len(steps) > _MAX_STEPS:
            raise DeclarationError(f"A path has more than {_MAX_STEPS} steps.")
        width, first = 5, len(self.steps)
        self.steps.extend([0] * width * (len(steps) + 1))
        for n, step in enumerate(steps):
            self.steps[first + n * width : first + (n + 1) * width] = array("i", self._step(step))
        return first // width

    def add_places(self, document: _Branch) -> None:
        """A place is the set of branches that one value is on, so the scan never has to try two."""
        numbers: dict[frozenset[_Branch], int] = {frozenset(): 0, frozenset([document]): 1}
        queue = list(numbers)

        def place(branches: Iterable[_Branch | None]) -> int:
            found = frozenset(filter(None, branches))
            if found not in numbers:
                numbers[found] = len(numbers)
                queue.append(found)
            return numbers[found]

        for branches in queue:
            members = [branch.members for branch in branches]
            keys = sorted({key for branch in branches for key in branch.keys})
            elements = place(branch.elements for branch in branches)
            self.places.extend((len(self.keys) // 3, len(keys), place(members), elements))
            for key in keys:
                own = [branch.keys.get(key) for branch in branches]
                self.keys.extend((self._name(key), len(_encoded(key)), place(own + members)))

    def _step(self, step: Step | Level) -> tuple[int, int, int, int, int]:
        match step:
            case Level():
                return StepKind.ROW, 0, 0, step, 0
            case Key(name):
                return StepKind.KEY, self._name(name), 0, 0, 0
            case NamedBy(path):
                return StepKind.NAMED_BY, 0, self.add_path(path.steps), 0, 0
            case Pick(path, equals):
                return StepKind.PICK, self._name(equals), self.add_path(path.steps), 0, 0
            case Index(position):
                return StepKind.INDEX, 0, 0, 0, position
            case _:
                return StepKind.VALUES if isinstance(step, Values) else StepKind.ELEMENTS, 0, 0, 0, 0

    def _name(self, text: str) -> int:
        return self.names.setdefault(_encoded(text), len(self.names))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
