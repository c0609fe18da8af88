"""One schedule's seed, what happened in it, and the ways in which it can fail."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from random import Random

# No step of a schedule takes a tenth of this, even on a busy machine.
PATIENCE = 120.0


class Invariant(StrEnum):
    TRUTH = "what is complete equals the origin's truth"
    WHOLE = "a reader never sees half a partition or half a load"
    ALONE = "loads never overlap"
    ARCHIVE = "nothing is archived that the shop still has"
    GONE = "nothing is gone that the origin still has"
    TRUSTED = "an honest origin is believed"
    KEPT = "nothing is replaced by something worse or older"
    AUTHORISED = "a merchant's rotating token is never lost or shown"
    BOUNDED = "a silent server keeps nobody waiting for ever"
    CONVERGES = "once the faults stop, reruns converge"
    EXPLAINED = "a run that fails says why, with no traceback"

    def require(self, holds: object, otherwise: str) -> None:
        if not holds:
            raise ViolationError(self, otherwise)


class ViolationError(Exception):
    def __str__(self) -> str:
        invariant, detail = self.args
        return f"{invariant.name} ({invariant}): {detail}"


@dataclass
class Trial:
    """`landed` counts faults that met work, and what was checked. `folder` is for logs, and is never full."""

    seed: int
    without: str | None
    folder: Path
    landed: Counter[str] = field(default_factory=Counter)
    story: list[str] = field(default_factory=list)

    def random(self, *purpose: object) -> Random:
        """A stream for each purpose, so that the timing of one choice does not change another."""
        return Random(repr((self.seed, *purpose)))


def difference(found: set[object], expected: set[object]) -> str:
    missing, extra = (sorted(map(repr, rows)) for rows in (expected - found, found - expected))
    return f"{len(missing)} missing {missing[:2]}, {len(extra)} unexpected {extra[:2]}"
