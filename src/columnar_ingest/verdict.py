"""Whether a copy is whole."""

from collections.abc import Iterable
from enum import StrEnum


class Verdict(StrEnum):
    """`complete`: vouched for. `unknown`: nothing vouches for it. `short`: something is known to be missing."""

    COMPLETE = "complete"
    UNKNOWN = "unknown"
    SHORT = "short"

    @property
    def badness(self) -> int:
        """0 for the best verdict, and more for each worse one."""
        return list(Verdict).index(self)

    @staticmethod
    def worst(verdicts: Iterable["Verdict"]) -> "Verdict":
        """The worst of `verdicts`; of none, `complete`."""
        return max(verdicts, key=lambda verdict: verdict.badness, default=Verdict.COMPLETE)
