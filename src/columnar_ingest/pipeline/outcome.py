"""What a run of one day came to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from columnar_ingest.store.layout import is_raw
from columnar_ingest.verdict import Verdict


@dataclass(frozen=True)
class AssetOutcome:
    rows: int
    completeness: Verdict


@dataclass(frozen=True)
class AssetCheck:
    asset: str
    name: str
    passed: bool
    severity: str
    summary: str
    metadata: Mapping[str, Any]


@dataclass(frozen=True)
class RunReport:
    """`assets` has what was written, `unwritten` the rest, and `errors` a message for each step that raised."""

    day: date
    assets: Mapping[str, AssetOutcome]
    checks: Sequence[AssetCheck]
    errors: Mapping[str, str]
    unwritten: Sequence[str]

    @property
    def failed_checks(self) -> list[AssetCheck]:
        """Raw trouble first, since only raw gaps are permanent."""
        return sorted((check for check in self.checks if not check.passed), key=urgency)

    @property
    def remarks(self) -> dict[str, list[str]]:
        """What is said of raw that is not short, such as why it is unknown, and the assets that it is said of."""
        said: dict[str, list[str]] = {}
        for check in self.checks:
            if check.name == "completeness" and check.passed:
                for text in (*check.metadata["reasons"], *check.metadata["notes"]):
                    said.setdefault(text, []).append(check.asset)
        return said

    @property
    def ok(self) -> bool:
        """False if a step failed or was blocked, or if a source gave nothing at all."""
        lost = any(is_raw(key) and one == AssetOutcome(0, Verdict.SHORT) for key, one in self.assets.items())
        blocked = any(check.severity == "ERROR" for check in self.failed_checks)
        return not (self.errors or self.unwritten or lost or blocked)


def urgency(check: AssetCheck) -> tuple[bool, bool, str, str]:
    return not is_raw(check.asset), check.severity != "ERROR", check.asset, check.name
