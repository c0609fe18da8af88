"""The product's guards, and how to take each out of one child process, to show that the harness notices."""

import shutil
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from unittest.mock import patch

from chaos.trial import Invariant
from columnar_ingest.catalog.load.diff import diff
from columnar_ingest.catalog.load.tables import FlowTables
from columnar_ingest.store.blobs import DiskBlobs

Job = Literal["daily", "flows"]


@dataclass(frozen=True)
class Guard:
    job: Job
    upholds: Invariant
    replacements: Mapping[str, Callable[..., Any]]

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


GUARDS = {
    "counting": Guard("daily", Invariant.TRUTH, {"http.judge._shortfall": lambda *_, **__: (0, "")}),
    "rename": Guard("daily", Invariant.WHOLE, {"store.blobs.DiskBlobs.put": _write_in_place}),
    "better-raw": Guard("daily", Invariant.KEPT, {"raw.day._worth": lambda _: ()}),
    "resuming": Guard("daily", Invariant.CONVERGES, {"raw.landing._is_done": lambda *_: True}),
    "transaction": Guard("flows", Invariant.WHOLE, {"catalog.load.tables.FlowTables.upsert": _upsert_and_commit}),
    "locks": Guard(
        "flows",
        Invariant.ALONE,
        {
            "catalog.flow.Flow._locked": lambda *_, **__: nullcontext(),
            "catalog.load.loader.Loader._become_writer": lambda *_: None,
        },
    ),
    "verdict": Guard("flows", Invariant.ARCHIVE, {"catalog.load.loader.diff": _diff_as_if_complete}),
}
