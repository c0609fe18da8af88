"""The result of one check on one partition."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class CheckResult:
    """`summary` is one sentence for a person. `metadata` holds only JSON values."""

    name: str
    passed: bool
    summary: str
    metadata: Mapping[str, Any] = field(default_factory=dict)
    severity: Literal["WARN", "ERROR"] = "WARN"
