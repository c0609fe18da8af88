"""A flow's snapshots in the store.

A day's partition is its newest snapshot; the earlier ones are that partition's superseded versions.
"""

import hashlib
import re
from contextlib import suppress
from dataclasses import fields, replace
from datetime import UTC, date, datetime

import orjson

from columnar_ingest.catalog.snapshot import Fetched, Snapshot
from columnar_ingest.errors import ConflictError, MissingPartitionError, StoreError, nearest
from columnar_ingest.http.models import Response
from columnar_ingest.store import layout
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.store.raw import RAW, raw_row, response_fields
from columnar_ingest.verdict import Verdict

_KEPT_HEADERS = ("content-type", "etag", "last-modified", "x-wp-total", "x-shopify-api-version")
# One body is compressed by one thread. Beyond this size, zstd would take as long as all the mapping.
_LARGE = 16 * 2**20
_ID_TIME = "%Y%m%dT%H%M%S%fZ"
_SUPERSEDED = re.compile(rf"/(\d{{8}}T\d{{12}}Z-\w+)/{layout.DATA}\.parquet$")


def land(
    fetched: Fetched, url: str, started_at: datetime, newest: Footer | None, partitions: Partitions, key: str
) -> Snapshot:
    """Store what was fetched, unless the `newest` snapshot has the same content."""
    digest = _digest(fetched)
    if newest and newest.details["digest"] == digest:
        notes = ("The snapshot is identical to the last one, so it was not stored again.",)
        snapshot = _snapshot(fetched, newest.fingerprint)
        return replace(snapshot, started_at=started_at, reused=True, notes=(*fetched.notes, *notes))
    details = {name: getattr(fetched, name) for name in ("reasons", "notes", "currency")}
    details |= {"url": url, "digest": digest, "validators": dict(fetched.validators)}
    footer = Footer(fetched.verdict, f"{started_at:{_ID_TIME}}-{digest[:8]}", details=details)
    _write(fetched, partitions, key, footer)
    return _snapshot(fetched, footer.fingerprint)


def snapshot_ids(partitions: Partitions, key: str) -> list[str]:
    """The stored snapshots, oldest first. An id starts with the time at which its fetch began."""
    footers = filter(None, (partitions.footer(key, day) for day in partitions.days(key)))
    superseded = filter(None, map(_SUPERSEDED.search, partitions.blobs.list(f"_meta/{layout.asset_folder(key)}")))
    return sorted({footer.fingerprint for footer in footers} | {match[1] for match in superseded})


def reopen(partitions: Partitions, key: str, id: str | None = None) -> Snapshot:
    """A stored snapshot, by default the newest, ready for `transform`. Nothing is fetched."""
    ids = snapshot_ids(partitions, key)
    if not ids or id not in (None, *ids):
        raise _missing(partitions, key, id)
    return stored(partitions, key, id or ids[-1])


def stored(partitions: Partitions, key: str, id: str) -> Snapshot:
    # In this order, a snapshot that is superseded meanwhile is still found.
    for path in (layout.data_path(key, _day(id)), _superseded_path(key, id)):
        with partitions.open_path(path) as partition:
            if partition and partition.footer.fingerprint == id:
                responses: dict[str, list[Response]] = {"feeds": [], "context": []}
                for row in partition.rows():
                    responses[row["query"]].append(Response(**response_fields(row)))
                told = {name: partition.footer.details[name] for name in ("reasons", "notes", "currency", "validators")}
                fetched = Fetched(
                    feeds=responses["feeds"], context=responses["context"], verdict=partition.footer.verdict, **told
                )
                return _snapshot(fetched, id)
    raise _missing(partitions, key, id)


def prune(partitions: Partitions, key: str, keep: int) -> int:
    """Delete all but the `keep` newest snapshots, and say how many. The newest and the newest complete one stay."""
    ids = snapshot_ids(partitions, key)
    whole = next((id for id in reversed(ids) if _verdict(partitions, key, id) is Verdict.COMPLETE), None)
    old = [id for id in ids[: -max(keep, 1)] if id != whole]
    for id in old:
        if _path(partitions, key, id) != _superseded_path(key, id):
            partitions.blobs.delete(layout.day_folder(key, _day(id)))
        partitions.blobs.delete(layout.version_folder(key, _day(id), id))
    return len(old)


def newest_footer(partitions: Partitions, key: str) -> Footer | None:
    days = partitions.days(key)
    with suppress(StoreError):  # yesterday's damaged file must not stop today's fetch
        return partitions.footer(key, days[-1]) if days else None
    return None


def _digest(fetched: Fetched) -> str:
    sizes = [len(feed.body) for feed in fetched.feeds]
    digest = hashlib.sha256(orjson.dumps([fetched.verdict, fetched.currency, sizes]))
    for feed in fetched.feeds:
        digest.update(feed.body)
    return digest.hexdigest()


def _write(fetched: Fetched, partitions: Partitions, key: str, footer: Footer) -> None:
    day = _day(footer.fingerprint)
    with partitions.draft(key, day) as draft:
        is_large = any(len(feed.body) > _LARGE for feed in fetched.feeds)
        rows = draft.rows(RAW, compression="snappy" if is_large else "zstd")
        for query, responses in (("feeds", fetched.feeds), ("context", fetched.context)):
            for response in responses:
                rows.append(raw_row(response, query=query, headers=_KEPT_HEADERS))
        while not ((current := partitions.footer(key, day)) and current.fingerprint > footer.fingerprint):
            with suppress(ConflictError):
                draft.commit(footer, replacing=current)
                return
        draft.set_aside(footer)


def _snapshot(fetched: Fetched, id: str) -> Snapshot:
    told = {field.name: getattr(fetched, field.name) for field in fields(Fetched)}
    return Snapshot(**told, id=id, started_at=_started_at(id))


def _started_at(id: str) -> datetime:
    return datetime.strptime(id.partition("-")[0], _ID_TIME).replace(tzinfo=UTC)


def _day(id: str) -> date:
    return _started_at(id).date()


def _superseded_path(key: str, id: str) -> str:
    return layout.table_path(key, _day(id), id, layout.DATA)


def _path(partitions: Partitions, key: str, id: str) -> str:
    current = partitions.footer(key, _day(id))
    return layout.data_path(key, _day(id)) if current and current.fingerprint == id else _superseded_path(key, id)


def _verdict(partitions: Partitions, key: str, id: str) -> Verdict | None:
    with partitions.open_path(_path(partitions, key, id)) as partition:
        return partition.footer.verdict if partition else None


def _missing(partitions: Partitions, key: str, id: str | None) -> MissingPartitionError:
    if id is None:
        return MissingPartitionError(f"{key} has no snapshot in {partitions.location}. Run the flow first.")
    hint = nearest(id, snapshot_ids(partitions, key))
    return MissingPartitionError(f"{key} has no snapshot {id!r} in {partitions.location}. {hint}")
