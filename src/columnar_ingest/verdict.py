"""Whether a copy is whole, and whether it shows that something is gone."""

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


def hides_records(without_id: int, believed_without_id: int) -> bool:
    """Whether records that seem gone may be among those that have no id.

    `believed_without_id` is the count on the last day or run that was believed: a placeholder that always lacked an id
    hides nothing.
    """
    return without_id > believed_without_id
