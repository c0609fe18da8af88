"""The result of one check on one partition."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from typing import Any, Literal

import orjson
import polars as pl

from columnar_ingest.store import layout
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.store.schemas import CHECKS


@dataclass(frozen=True)
class CheckResult:
    """`summary` is one sentence for a person. `metadata` holds only JSON values."""

    name: str
    passed: bool
    summary: str
    metadata: Mapping[str, Any] = field(default_factory=dict)
    severity: Literal["WARN", "ERROR"] = "WARN"


def record_checks(
    partitions: Partitions, key: str, day: date, fingerprint: str | None, results: Iterable[CheckResult]
) -> None:
    """Keep each result in the store, in place of that check's last one for the day."""
    for result in results:
        row = {
            "asset": key,
            "day": day,
            **vars(result),
            "metadata": orjson.dumps(dict(result.metadata)).decode(),
            "fingerprint": fingerprint,
            "checked_at": datetime.now(UTC),
        }
        partitions.put_table(f"{layout.checks_folder(key, day)}/{result.name}.parquet", pl.DataFrame([row], CHECKS))
