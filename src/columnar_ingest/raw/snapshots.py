"""A flow's snapshots: what one fetch of a catalogue brought, and keeping it in the store.

A day's partition is its newest snapshot; the earlier ones are that partition's superseded versions.
"""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, date, datetime
from typing import Any, Self

import orjson

from columnar_ingest.errors import MissingPartitionError, StoreError, nearest
from columnar_ingest.http.judge import Evidence, judge
from columnar_ingest.http.models import Response
from columnar_ingest.http.signs import read_signs
from columnar_ingest.raw.commit import commit, delete_version, open_version, raw_row, response_of, versions
from columnar_ingest.store.footer import Footer, SnapshotDetails
from columnar_ingest.store.partitions import Draft, Partitions
from columnar_ingest.store.schemas import RAW
from columnar_ingest.verdict import Verdict

_KEPT_HEADERS = ("content-type", "etag", "last-modified", "x-wp-total", "x-shopify-api-version")
# One body is compressed by one thread. Beyond this size, zstd would take as long as all the mapping.
_LARGE = 16 * 2**20
_ID_TIME = "%Y%m%dT%H%M%S%fZ"


@dataclass(frozen=True, kw_only=True)
class Fetched:
    """What a client's fetch brought.

    Attributes:
        feeds: The responses that hold the products.
        verdict: Whether they hold all of them.
        reasons: Why it is not `complete`.
        notes: What is worth knowing although nothing is missing.
        context: The other answers of the conversation, which are only kept.
        currency: The shop's, where its records name none.
        validators: Come back to the client on its next fetch.
    """

    feeds: Sequence[Response]
    verdict: Verdict
    reasons: Sequence[str] = ()
    notes: Sequence[str] = ()
    context: Sequence[Response] = ()
    currency: str | None = None
    validators: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def judged(cls, evidence: Evidence, **brought: Any) -> Self:
        """With the judge's verdict and reasons on `evidence`. The other arguments are the class's own."""
        found = judge(evidence)
        return cls(verdict=found.verdict, reasons=list(found.reasons), **brought)

    @property
    def responses(self) -> Sequence[Response]:
        return (*self.feeds, *self.context)

    @property
    def size(self) -> int:
        """The bytes of all bodies, which are held in memory."""
        return sum(len(response.body) for response in self.responses)


@dataclass(frozen=True, kw_only=True)
class Snapshot(Fetched):
    """A fetch that is in the store. `reused` means that the same content already was, under this `id`."""

    id: str
    started_at: datetime
    reused: bool = False


def land(
    fetched: Fetched, url: str, started_at: datetime, newest: Footer | None, partitions: Partitions, key: str
) -> Snapshot:
    """Store what was fetched, unless the `newest` snapshot has the same content."""
    digest = _digest(fetched)
    if newest and newest.snapshot.digest == digest:
        notes = ("The snapshot is identical to the last one, so it was not stored again.",)
        snapshot = _snapshot(fetched, newest.fingerprint)
        return replace(snapshot, started_at=started_at, reused=True, notes=(*fetched.notes, *notes))
    told = {name: getattr(fetched, name) for name in ("reasons", "notes", "currency")}
    details = SnapshotDetails(**told, url=url, digest=digest, validators=dict(fetched.validators))
    footer = Footer(fetched.verdict, f"{started_at:{_ID_TIME}}-{digest[:8]}", details=details)

    def write(draft: Draft) -> Footer:
        is_large = any(len(feed.body) > _LARGE for feed in fetched.feeds)
        rows = draft.rows(RAW, compression="snappy" if is_large else "zstd")
        for query, responses in (("feeds", fetched.feeds), ("context", fetched.context)):
            for response in responses:
                rows.append(raw_row(response, query=query, headers=_KEPT_HEADERS))
        return footer

    commit(
        partitions,
        key,
        _day(footer.fingerprint),
        write,
        lambda current, new: current.fingerprint > new.fingerprint,
        newest,
    )
    return _snapshot(fetched, footer.fingerprint)


def snapshot_ids(partitions: Partitions, key: str) -> list[str]:
    """The stored snapshots, oldest first. An id starts with the time at which its fetch began."""
    return sorted(versions(partitions, key))


def find_id(partitions: Partitions, key: str, id: str | None = None) -> str:
    """That of a stored snapshot, by default the newest. Raises `MissingPartitionError`."""
    ids = snapshot_ids(partitions, key)
    if not ids or id not in (None, *ids):
        raise _missing(partitions, key, id)
    return id or ids[-1]


def reopen(partitions: Partitions, key: str, id: str | None = None) -> Snapshot:
    """A stored snapshot, by default the newest, ready for `transform`. Nothing is fetched."""
    return stored(partitions, key, find_id(partitions, key, id))


def stored(partitions: Partitions, key: str, id: str) -> Snapshot:
    with open_version(partitions, key, _day(id), id) as partition:
        if partition is None:
            raise _missing(partitions, key, id)
        responses: dict[str, list[Response]] = {"feeds": [], "context": []}
        for row in partition.rows():
            responses[row["query"]].append(response_of(row))
        footer = partition.footer
    told = {name: getattr(footer.snapshot, name) for name in ("reasons", "notes", "currency", "validators")}
    return _snapshot(
        Fetched(feeds=responses["feeds"], context=responses["context"], verdict=footer.verdict, **told), id
    )


def prune(partitions: Partitions, key: str, keep: int) -> int:
    """Delete all but the `keep` newest snapshots, and say how many. The newest and the newest complete one stay."""
    ids = snapshot_ids(partitions, key)
    whole = next((id for id in reversed(ids) if _verdict(partitions, key, id) is Verdict.COMPLETE), None)
    old = [id for id in ids[: -max(keep, 1)] if id != whole]
    for id in old:
        delete_version(partitions, key, _day(id), id)
    return len(old)


def newest_footer(partitions: Partitions, key: str) -> Footer | None:
    days = partitions.days(key)
    with suppress(StoreError):  # yesterday's damaged file must not stop today's fetch
        return partitions.footer(key, days[-1]) if days else None
    return None


def said_in_headers(response: Response) -> str:
    """The headers' signs of further records, as text that is equal when they are."""
    signs = read_signs(response.headers)
    return "".join(f"{kind} {sign.number} " for kind, sign in signs._asdict().items() if sign)


def _digest(fetched: Fetched) -> str:
    sizes = [len(feed.body) for feed in fetched.feeds]
    digest = hashlib.sha256(orjson.dumps([fetched.verdict, fetched.currency, sizes]))
    for feed in fetched.feeds:
        digest.update(feed.body)
    if len(fetched.feeds) == 1:  # the same body is not the same snapshot once its headers say that it is a part
        digest.update(said_in_headers(fetched.feeds[0]).encode())
    return digest.hexdigest()


def _snapshot(fetched: Fetched, id: str) -> Snapshot:
    told = {field.name: getattr(fetched, field.name) for field in fields(Fetched)}
    return Snapshot(**told, id=id, started_at=_started_at(id))


def _started_at(id: str) -> datetime:
    return datetime.strptime(id.partition("-")[0], _ID_TIME).replace(tzinfo=UTC)


def _day(id: str) -> date:
    return _started_at(id).date()


def _verdict(partitions: Partitions, key: str, id: str) -> Verdict | None:
    with open_version(partitions, key, _day(id), id) as partition:
        return partition.footer.verdict if partition else None


def _missing(partitions: Partitions, key: str, id: str | None) -> MissingPartitionError:
    if id is None:
        return MissingPartitionError(f"{key} has no snapshot in {partitions.location}. Run the flow first.")
    hint = nearest(id, snapshot_ids(partitions, key))
    return MissingPartitionError(f"{key} has no snapshot {id!r} in {partitions.location}. {hint}")
