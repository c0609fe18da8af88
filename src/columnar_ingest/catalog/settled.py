"""Knowing, without mapping a snapshot, that loading it would change nothing.

A load of a complete snapshot that leaves nothing held stores a `Settled` on its flow's row. Every other write to the
flow's products clears it, in the same transaction. A write that is not ours shows in the checksum of the live rows.
"""

import hashlib
import re
import sys
import zlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path
from typing import NamedTuple, Self

import orjson
from pydantic import BaseModel, ValidationError

from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.catalog.database import WRITER_LOCK, Database
from columnar_ingest.catalog.model import Batch, Mapped
from columnar_ingest.raw.snapshots import Fetched, Snapshot

TABLES = ("products", "skus", "attributes", "rejects")

# Whatever else a mapping depends on, such as the system's time zones, is picked up within this.
LONGEST = timedelta(days=1)
_OPENING_BYTES = 2**20

_LIVE = (
    "SELECT coalesce(bit_xor(content_hash), 0) FROM catalog.{} WHERE data_flow_id = %(flow)s AND archived_at IS NULL"
)
_INTACT = f"""
SELECT ({_LIVE.format("product")}) # ({_LIVE.format("sku")}) = %(checksum)s
AND (SELECT count(*) FROM catalog.reject WHERE data_flow_id = %(flow)s) = %(rejects)s AS intact
"""
# Waiting for another writer is left to a real load.
_CONFIRM = f"""
UPDATE catalog.data_flow f SET synced_at = least(%(started_at)s, clock_timestamp())
WHERE id = %(flow)s AND settled = %(settled)s::jsonb AND snapshot_id = %(snapshot)s AND synced_at <= %(started_at)s
AND retired_at IS NULL AND NOT EXISTS (SELECT FROM catalog.hold WHERE data_flow_id = f.id)
AND (SELECT pg_try_advisory_xact_lock({WRITER_LOCK}))
RETURNING id
"""


def _code() -> str:
    """Differs after any upgrade. Taken on import, since the files may be replaced under a running worker."""
    digest = hashlib.sha256(sys.version.encode())
    for requirement in requires("columnar-ingest") or ():
        if "extra ==" not in requirement:
            with suppress(PackageNotFoundError):
                digest.update(version(re.split(r"[^\w.-]", requirement)[0]).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*")):
        if path.suffix in (".py", ".c"):
            digest.update(path.read_bytes())
    return digest.hexdigest()


CODE = _code()


class Incoming(NamedTuple):
    """A mapped snapshot, its hashed rows, and how many each of `TABLES` has."""

    mapped: Mapped
    rows: Batch
    sizes: dict[str, int]


class Settled(BaseModel, frozen=True):
    """What mapping one snapshot gave, and for which `inputs` and between which times it would give that again.

    The load adds the `checksum` of the rows that it leaves live.
    """

    snapshot_id: str
    inputs: str
    since: datetime
    until: datetime
    sizes: dict[str, int]
    rejected: int
    notes: Sequence[str]
    checksum: int = 0

    @classmethod
    def of(cls, snapshot: Snapshot, inputs: str, mapping: Incoming, now: datetime) -> Self:
        """`now` is the time as of which it was mapped."""
        mapped = mapping.mapped
        return cls(
            snapshot_id=snapshot.id,
            inputs=inputs,
            since=now,
            until=min(mapped.valid_until or now + LONGEST, now + LONGEST),
            sizes=mapping.sizes,
            rejected=mapping.rows.rejected,
            notes=mapped.notes,
        )

    @classmethod
    def parsed(cls, stored: str | None) -> Self | None:
        try:
            return cls.model_validate_json(stored) if stored else None
        except ValidationError:  # another release wrote it
            return None

    def covers(self, fetched: Fetched, inputs: str, now: datetime) -> bool:
        """Until it has landed as a `Snapshot`, whose id stands for its content, this is a guess by its opening."""
        is_other = isinstance(fetched, Snapshot) and fetched.id != self.snapshot_id
        return not is_other and self.since <= now < self.until and self.inputs == inputs

    def is_intact(self, database: Database, data_flow_id: int) -> bool:
        """False if rows were added, deleted, archived or restored by hand, which a load would mend."""
        values = {"flow": data_flow_id, "checksum": self.checksum, **self.sizes}
        return bool(database.query(_INTACT, values)[0]["intact"])

    def confirm(self, database: Database, data_flow_id: int, started_at: datetime) -> bool:
        """If this still stands, mark the flow as synced by a fetch that `started_at` that time."""
        values = {"flow": data_flow_id, "settled": self.model_dump_json(), "snapshot": self.snapshot_id}
        return bool(database.query(_CONFIRM, {**values, "started_at": started_at}))


def sizes_of(incoming: Batch) -> dict[str, int]:
    return {name: getattr(incoming, name).height for name in TABLES}


def inputs_of(fetched: Fetched, config: FlowConfig) -> str:
    """What a mapping depends on, but the time and the rest of the bodies."""
    feeds = [(len(feed.body), feed.headers.get("content-type")) for feed in fetched.feeds]
    # New prices seldom change the size.
    opening = zlib.crc32(memoryview(fetched.feeds[0].body)[:_OPENING_BYTES]) if fetched.feeds else 0
    return hashlib.sha256(orjson.dumps([CODE, config.model_dump_json(), feeds, opening])).hexdigest()
