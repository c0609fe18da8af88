"""What a partition's file says about itself."""

import hashlib
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from typing import Any, TypedDict

import orjson

from columnar_ingest.errors import StoreError
from columnar_ingest.verdict import Verdict

FORMAT = 1
_NAME = "columnar_ingest"


@dataclass(frozen=True, kw_only=True)
class Details:
    """A small summary for the checks and `status`. `reasons` say why the verdict is not `complete`.

    Every field has a default, since a file of an earlier release may lack it.
    """

    reasons: Sequence[str] = field(default_factory=list)


class PlanDetails(TypedDict):
    """The run that chose a day's queries, or "" if it was only imported, and the worth of what they were made from."""

    run: str
    upstream: str
    upstream_reasons: list[str]


@dataclass(frozen=True, kw_only=True)
class RawDetails(Details):
    """Of a source's day."""

    notes: Sequence[str] = field(default_factory=list)
    # Its queries and records.
    queries: int = 0
    short_queries: int = 0
    unfinished: int = 0
    stated: int | None = None
    received: int = 0
    distinct: int = 0
    tolerated: int = 0
    # Its requests. `refused` counts the kept bodies that another declaration might accept.
    tracking: str = "instrumented"
    endpoint: str | None = None
    attempts: int = 0
    failed_requests: int = 0
    refused: int = 0
    statuses: Mapping[str, int] = field(default_factory=dict)
    latency: Mapping[str, float] = field(default_factory=dict)
    meter: Mapping[str, float] = field(default_factory=dict)
    failures: Sequence[Mapping[str, Any]] = field(default_factory=list)
    retried: Sequence[Mapping[str, Any]] = field(default_factory=list)
    # What it was asked and judged by.
    plan: PlanDetails = field(default_factory=lambda: PlanDetails(run="", upstream="complete", upstream_reasons=[]))
    plan_digest: str = ""
    declaration: str = ""
    judge: int = 1
    # The column by which its source remembers. It then has the tables `asked` and `answers`, and `reused` counts the
    # keys that earlier days answer.
    remember: str = ""
    reused: int = 0
    # If an imported table is part of it: a hash of that table, and whether a person said that it is complete.
    table: str = ""
    vouched: bool = False


@dataclass(frozen=True, kw_only=True)
class SnapshotDetails(Details):
    """Of one fetch of a flow. `digest` is a hash of its content."""

    notes: Sequence[str] = field(default_factory=list)
    url: str = ""
    digest: str = ""
    currency: str | None = None
    validators: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class TierDetails(Details):
    """Of a transformed or consolidated day. `filled` has each column's count of values that are not null."""

    records: int = 0
    filled: Mapping[str, int] = field(default_factory=dict)
    uncompared: Sequence[str] = field(default_factory=list)
    together: Sequence[Sequence[str]] = field(default_factory=list)
    max_drift: float = 0.3
    # The fingerprint of all that was declared for it. Empty in a file of the first release.
    declaration: str = ""
    # Transformed only: the entity's other transforms, of those in use, that its source comes after.
    follows: Sequence[str] = field(default_factory=list)
    # Transformed only: the paths that no record has.
    unmatched: Sequence[Mapping[str, Any]] = field(default_factory=list)
    # Also, if its source remembers: the version of each day of raw that it read, which `explain` needs.
    remembered: Mapping[str, str] = field(default_factory=dict)
    # Consolidated only: the key of each transform, the count of each kind of reference, and the pipeline as declared.
    sources: Mapping[str, str] = field(default_factory=dict)
    references: Mapping[str, int] = field(default_factory=dict)
    timezone: str = "UTC"
    fetched: bool = True
    assets: Sequence[str] = field(default_factory=list)
    # Also: the assets whose sources are not in use on the day, the last day on which any source is fetched, and the
    # transforms whose source is asked only about what another one has listed.
    unused: Sequence[str] = field(default_factory=list)
    last_day: str | None = None
    followers: Sequence[str] = field(default_factory=list)


@dataclass(frozen=True)
class Footer:
    """`fingerprint` names this version; `inputs` has the fingerprint of each asset that it was made from.

    `raw`, `snapshot` and `tier` are its `details` as that kind, and empty in a file of another kind.
    `rows` is filled in when a footer is read.
    """

    verdict: Verdict
    fingerprint: str = field(default_factory=lambda: uuid.uuid4().hex)
    inputs: Mapping[str, str] = field(default_factory=dict)
    details: Details = field(default_factory=Details)
    written_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    rows: int = 0

    @property
    def raw(self) -> RawDetails:
        return self.details if isinstance(self.details, RawDetails) else RawDetails()

    @property
    def snapshot(self) -> SnapshotDetails:
        return self.details if isinstance(self.details, SnapshotDetails) else SnapshotDetails()

    @property
    def tier(self) -> TierDetails:
        return self.details if isinstance(self.details, TierDetails) else TierDetails()

    def encode(self) -> dict[str, str]:
        """The footer as Parquet key-value metadata."""
        document = {
            "format": FORMAT,
            "verdict": self.verdict,
            "fingerprint": self.fingerprint,
            "inputs": dict(self.inputs),
            "details": vars(self.details),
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
            _details(document["details"]),
            datetime.fromisoformat(document["written_at"]),
            rows,
        )


def _details(stored: Mapping[str, Any]) -> Details:
    kind = RawDetails if "plan" in stored else SnapshotDetails if "digest" in stored else TierDetails
    return kind(**{one.name: stored[one.name] for one in fields(kind) if one.name in stored})


def derived_fingerprint(inputs: Mapping[str, str], declaration: str) -> str:
    """The same for the same inputs and declaration, so rebuilding a tier does not make the next one stale."""
    return hashlib.sha256(orjson.dumps([sorted(inputs.items()), declaration])).hexdigest()[:32]
