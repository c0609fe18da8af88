"""The product's guards, and how to take each out of one child process, to show that the harness notices."""

import shutil
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

from chaos.trial import Invariant
from columnar_ingest.catalog.clients.tokens import _EXISTS
from columnar_ingest.catalog.load.diff import diff
from columnar_ingest.catalog.load.tables import FlowTables
from columnar_ingest.store.blobs import DiskBlobs


@dataclass(frozen=True)
class Guard:
    """`kind` is the kind of schedule that misses it."""

    kind: str
    upholds: Invariant
    replacements: Mapping[str, object]

    def switch_off(self) -> None:
        for name, replacement in self.replacements.items():
            patch(f"columnar_ingest.{name}", replacement).start()


def _write_in_place(blobs: DiskBlobs, path: str, file: Path) -> None:
    target = blobs.root / path
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as written, file.open("rb") as read:
        shutil.copyfileobj(read, written)


def _upsert_and_commit(tables: FlowTables, *arguments: Any, upsert: Any = FlowTables.upsert) -> None:
    upsert(tables, *arguments)
    tables._tx.execute("COMMIT AND CHAIN")


def _diff_as_if_complete(*found: Any, **how: Any) -> Any:
    how["complete"] = True
    return diff(*found, **how)


def _any_version(file: Any, start: int, stop: int) -> Any:
    return file.blobs.client.get_object(**file.blobs.address(file.path), Range=f"bytes={start}-{stop - 1}")["Body"]


def _nothing(*_: object, **__: object) -> None:
    return None


GUARDS = {
    "counting": Guard("daily", Invariant.TRUTH, {"http.judge._shortfall": lambda *_, **__: (0, "")}),
    "rename": Guard("daily", Invariant.WHOLE, {"store.blobs.DiskBlobs.put": _write_in_place}),
    "better-raw": Guard("daily", Invariant.KEPT, {"raw.day._worth": lambda _: ()}),
    "resuming": Guard("daily", Invariant.CONVERGES, {"raw.landing._is_done": lambda *_: True}),
    "transaction": Guard("flows", Invariant.WHOLE, {"catalog.load.tables.FlowTables.upsert": _upsert_and_commit}),
    "undo": Guard("undo", Invariant.WHOLE, {"catalog.load.undo._TOUCH": "COMMIT AND CHAIN; SELECT pg_sleep(1)"}),
    "locks": Guard(
        "flows",
        Invariant.ALONE,
        {
            "catalog.flow.Flow._locked": lambda *_, **__: nullcontext(),
            "catalog.load.transaction.Transaction._become_writer": _nothing,
        },
    ),
    "verdict": Guard("flows", Invariant.ARCHIVE, {"catalog.load.loader.diff": _diff_as_if_complete}),
    "signs": Guard(
        "days", Invariant.TRUTH, {"http.judge._pointer_onward": _nothing, "http.judge._count_unmet": _nothing}
    ),
    "endings": Guard("days", Invariant.TRUSTED, {"http.judge._is_idle_link": _nothing}),
    "drift": Guard("days", Invariant.GONE, {"store.absence.Standing.drifts": False}),
    "day-ids": Guard("days", Invariant.GONE, {"store.absence.Standing.hides": False}),
    "feed-ids": Guard("feeds", Invariant.ARCHIVE, {"catalog.load.diff.doubt": _nothing}),
    "feed-signs": Guard("feeds", Invariant.ARCHIVE, {"catalog.reading.signs_of_more": lambda *_: ()}),
    "cuts": Guard("feeds", Invariant.ARCHIVE, {"catalog.syntax.base.Findings.cut_off": _nothing}),
    "caps": Guard("feeds", Invariant.ARCHIVE, {"catalog.load.diff.past_a_cap": lambda _, skus: skus["id"].clear()}),
    "token-store": Guard("tokens", Invariant.AUTHORISED, {"catalog.clients.tokens.Slot.write": _nothing}),
    "token-lock": Guard("tokens", Invariant.AUTHORISED, {"catalog.clients.tokens._LOCK": _EXISTS}),
    "watch": Guard("silence", Invariant.BOUNDED, {"catalog.watch.Watch.check": _nothing}),
    "versions": Guard("s3", Invariant.WHOLE, {"store.s3.S3Object._body": _any_version}),
    "rereading": Guard("s3", Invariant.CONVERGES, {"store.s3.READ_ATTEMPTS": 1}),
}
