"""What a partition's file says about itself."""

import hashlib
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import orjson

from columnar_ingest.errors import StoreError
from columnar_ingest.verdict import Verdict

FORMAT = 1
_NAME = "columnar_ingest"


@dataclass(frozen=True)
class Footer:
    """`fingerprint` names this version; `inputs` has the fingerprint of each asset that it was made from.

    `details` is a small JSON summary. `rows` is filled in when a footer is read.
    """

    verdict: Verdict
    fingerprint: str = field(default_factory=lambda: uuid.uuid4().hex)
    inputs: Mapping[str, str] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)
    written_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    rows: int = 0

    def encode(self) -> dict[str, str]:
        """The footer as Parquet key-value metadata."""
        document = {
            "format": FORMAT,
            "verdict": self.verdict,
            "fingerprint": self.fingerprint,
            "inputs": dict(self.inputs),
            "details": dict(self.details),
            "written_at": self.written_at,
        }
        return {_NAME: orjson.dumps(document).decode()}

    @classmethod
    def decode(cls, metadata: Mapping[bytes, bytes] | None, *, rows: int, where: str) -> "Footer":
        if not metadata or _NAME.encode() not in metadata:
            raise StoreError(f"{where} was not written by columnar-ingest: its footer has no verdict.")
        document = orjson.loads(metadata[_NAME.encode()])
        if document["format"] > FORMAT:
            raise StoreError(
                f"{where} has format version {document['format']}, and this release reads up to {FORMAT}. "
                "Upgrade columnar-ingest."
            )
        return cls(
            Verdict(document["verdict"]),
            document["fingerprint"],
            document["inputs"],
            document["details"],
            datetime.fromisoformat(document["written_at"]),
            rows,
        )


def derived_fingerprint(inputs: Mapping[str, str], declaration: str) -> str:
    """The same for the same inputs and declaration, so rebuilding a tier does not make the next one stale."""
    return hashlib.sha256(orjson.dumps([sorted(inputs.items()), declaration])).hexdigest()[:32]
