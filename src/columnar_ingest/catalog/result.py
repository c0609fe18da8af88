"""What a run came to."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal
from uuid import UUID

from columnar_ingest.catalog.load.diff import Counts
from columnar_ingest.verdict import Verdict

Status = Literal["completed", "held", "failed"]


@dataclass(frozen=True)
class FlowResult:
    """`message` says why a run failed, was held or loaded nothing. `examples` are a few ids for each kind of change."""

    flow_execution_id: UUID
    status: Status
    completeness: Verdict
    counts: Counts = field(default_factory=Counts)
    message: str = ""
    reasons: Sequence[str] = ()
    notes: Sequence[str] = ()
    examples: Mapping[str, list[str]] = field(default_factory=dict)
    error: Exception | None = field(default=None, repr=False)

    def __str__(self) -> str:
        if self.status == "failed":
            return self.message
        return f"{self.counts}; the snapshot is {self.completeness}. {self.message}".rstrip()

    def as_json(self) -> dict[str, Any]:
        return {
            "flow_execution_id": str(self.flow_execution_id),
            "status": self.status,
            "completeness": str(self.completeness),
            **asdict(self.counts),
            "message": self.message,
            "reasons": list(self.reasons),
            "notes": list(self.notes),
            "examples": dict(self.examples),
            **({"error": self.message} if self.status == "failed" else {}),
        }
