"""What a run of one day came to, with Dagster or without."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from columnar_ingest.pipeline import checks
from columnar_ingest.pipeline.checks import AssetCheck, urgency
from columnar_ingest.store.layout import is_raw
from columnar_ingest.verdict import Verdict


@dataclass(frozen=True)
class AssetOutcome:
    """An asset's count of `rows`, and its verdict."""

    rows: int
    completeness: Verdict


@dataclass(frozen=True)
class RunReport:
    """What a run of one day came to.

    Attributes:
        day: The day that was built.
        assets: The `rows` and `completeness` of each asset that was written, by key.
        checks: The result of every check that ran.
        errors: A message for each step that raised, by key.
        unwritten: The keys of the assets that were not written.
    """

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
            if check.name == checks.completeness.name and check.passed:
                for text in (*check.metadata["reasons"], *check.metadata["notes"]):
                    said.setdefault(text, []).append(check.asset)
        return said

    @property
    def ok(self) -> bool:
        """False if a step failed or was blocked, or if a source gave nothing at all."""
        reusing = {check.asset for check in self.checks if check.metadata.get("reused")}
        empty = {key for key, one in self.assets.items() if is_raw(key) and one == AssetOutcome(0, Verdict.SHORT)}
        lost = bool(empty - reusing)
        blocked = any(check.severity == "ERROR" for check in self.failed_checks)
        return not (self.errors or self.unwritten or lost or blocked)
