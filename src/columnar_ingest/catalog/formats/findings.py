"""What reading a snapshot has to report, and the signal to stop reading."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

from columnar_ingest.errors import CatalogError

_EXAMPLES = 3


@dataclass
class Findings:
    """Any reason makes the snapshot `short`. `cut` means that a document ends early, perhaps inside a product."""

    cancel: threading.Event = field(default_factory=threading.Event)
    reasons: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    cut: bool = False

    def cut_off(self, reason: str) -> None:
        self.cut = True
        self.reasons.append(reason)

    def check_cancelled(self) -> None:
        if self.cancel.is_set():
            raise CatalogError("The mapping was cancelled.")


def examples(values: Iterable[object]) -> str:
    """The first few values, quoted and short enough for a message."""
    shown = [repr(value)[:80] for value, _ in zip(values, range(_EXAMPLES + 1), strict=False)]
    return ", ".join([*shown[:_EXAMPLES], "…"] if len(shown) > _EXAMPLES else shown)
