"""Posting a pipeline's failed checks. The store remembers each, so commands and the sensor never post one twice."""

import hashlib
import logging
import time
from collections.abc import Iterable
from contextlib import suppress

from columnar_ingest.errors import ConflictError, StoreError
from columnar_ingest.pipeline.checks import AssetCheck, urgency
from columnar_ingest.store.blobs import Blobs
from columnar_ingest.store.layout import asset_folder
from columnar_ingest.store.marks import read_marks
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.webhook import WebhookError, post

log = logging.getLogger(__name__)

# A day, and a check that failed on it.
Failure = tuple[str, AssetCheck]

_POSTED = b"posted"
_TIMEOUT = 30
# After this many seconds, whoever set out to post a failure is taken to have been killed.
_CLAIM = 300
_LINES = 50


def mark_of(failure: Failure) -> str:
    """The same if a rerun finds just the same."""
    day, check = failure
    return hashlib.sha256(repr((check.asset, check.name, day, check.summary)).encode()).hexdigest()[:12]


def post_failures(url: str, pipeline: str, failures: Iterable[Failure], partitions: Partitions) -> tuple[int, bool]:
    """Post the new ones together. Returns how many, and whether another process is still posting any.

    A day that is marked bad has been looked into, and is passed over. Raises `WebhookError`, after which they are
    still new.
    """
    blobs, struck = partitions.blobs, set[str]()
    with suppress(StoreError, OSError):
        struck = {day.isoformat() for day, mark in read_marks(partitions, pipeline).items() if mark.is_bad}
    failures = [one for one in failures if one[0] not in struck]
    paths = {f"_posted/{asset_folder(pipeline)}/day={one[0]}/{mark_of(one)}": one for one in failures}
    claims = {path: _claim(blobs, path) for path in paths}
    mine = [path for path, claim in claims.items() if claim]
    try:
        if mine:
            _post(url, pipeline, sorted(map(paths.__getitem__, mine), key=lambda one: urgency(one[1])))
    except WebhookError:
        with suppress(StoreError, OSError):
            for path in mine:
                blobs.delete(path)
        raise
    with suppress(StoreError, OSError), blobs.scratch() as folder:
        for path in mine:
            (folder / "note").write_bytes(_POSTED)
            blobs.put(path, folder / "note")
    return len(mine), None in claims.values()


def _claim(blobs: Blobs, path: str) -> bool | None:
    """True if it is now ours to post, False if it has been posted, and None if another process is at it."""
    try:
        if blob := blobs.open(path):
            with blob.file:
                note = blob.file.read()
            if not note.isdigit():
                return False
            if time.time() - int(note) < _CLAIM:
                return None
        with blobs.scratch() as folder:
            (folder / "note").write_text(str(int(time.time())))
            blobs.swap(path, folder / "note", tag=blob.tag if blob else None, keep_as=None)
    except ConflictError:
        return None
    except (StoreError, OSError) as error:
        log.warning("The store cannot remember that a failed check was posted: %s", error)
    return True


def _post(url: str, pipeline: str, failures: list[Failure]) -> None:
    lines = [f"{check.severity} {day} {check.asset} {check.name}: {check.summary}" for day, check in failures[:_LINES]]
    lines += [f"and {len(failures) - _LINES:,} more"] if len(failures) > _LINES else []
    checks = [
        {"asset": one.asset, "day": day, "name": one.name, "severity": one.severity, "summary": one.summary}
        for day, one in failures
    ]
    text = "\n".join([f"{pipeline}: {len(failures)} failed checks", *lines])
    post(url, text, {"pipeline": pipeline, "checks": checks}, timeout=_TIMEOUT)
