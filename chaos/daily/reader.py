"""Somebody who reads the store while it is written, with a plain glob and none of the product's code."""

import json
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from chaos.daily.maker import rows_of
from chaos.trial import Invariant, Trial, ViolationError, difference

_SIDE_TABLES = {"raw": ("attempts", "queries"), "transformed": ("rejects",), "consolidated": ("winners", "unresolved")}


class Reader:
    def __init__(self, trial: Trial, store: Path, truth: dict[str, set[object]]) -> None:
        self._trial, self._store, self._truth = trial, store, truth
        self._versions: dict[Path, object] = {}
        self._footers: dict[str, dict[str, str]] = {}
        self._tables: dict[str, pa.Table] = {}
        self._side_folders: dict[str, Path] = {}

    def look(self) -> None:
        """Check each file that has changed since the last look."""
        for path in self._store.glob("acme/*/*/*/*/*.parquet"):
            with path.open("rb") as file:
                stat = os.fstat(file.fileno())
                if self._versions.get(path) != (version := (stat.st_ino, stat.st_mtime_ns, stat.st_size)):
                    self._versions[path] = version
                    self._check(path.relative_to(self._store), file.read())

    def look_at_rest(self) -> None:
        self.look()
        for key, folder in self._side_folders.items():
            for table in _SIDE_TABLES[key.split("/")[2]]:
                Invariant.WHOLE.require((folder / f"{table}.parquet").exists(), f"{key} lacks its {table}")

    def require_clean(self) -> None:
        self.look_at_rest()
        for key in self._truth:
            verdict = self._footers.get(key, {}).get("verdict", "missing")
            Invariant.CONVERGES.require(verdict == "complete", f"{key} is {verdict}")
        cars = self._tables["acme/us/consolidated/inventory"]
        Invariant.CONVERGES.require(
            cars["dealers_ref"].to_pylist() == cars["dealer_id"].to_pylist(), "stale references"
        )
        litter = [path.name for path in self._store.glob("_tmp/*/*")]
        Invariant.CONVERGES.require(not litter, f"scratch files are left: {litter}")

    def _check(self, path: Path, content: bytes) -> None:
        key = path.parent.parent.as_posix()
        try:
            file = pq.ParquetFile(pa.BufferReader(content))
            table, footer = file.read(use_threads=False), json.loads(file.metadata.metadata[b"columnar_ingest"])
        except (pa.ArrowException, OSError) as error:
            raise ViolationError(Invariant.WHOLE, f"{path} cannot be read: {error}") from None
        if is_raw := "/raw/" in key:
            bodies = [json.loads(body) for body in table["body"].to_pylist()]
            rows = rows_of([record for body in bodies for record in body["items"]])
        else:
            columns = [table[name].to_pylist() for name in ("vin", "dealer_id", "price") if name in table.column_names]
            rows = set(zip(*columns, strict=True))
            Invariant.TRUTH.require(len(rows) == table.num_rows, f"{key} repeats rows")
        truth, verdict = self._truth[key], footer["verdict"]
        if verdict == "complete":
            Invariant.TRUTH.require(rows == truth, f"{key} is complete, with {difference(rows, truth)}")
        elif is_raw and key in self._footers:
            Invariant.KEPT.require(self._footers[key]["verdict"] != "complete", f"{key} was complete, and is {verdict}")
        self._trial.landed[f"partitions read, {verdict}"] += 1
        self._footers[key], self._tables[key] = footer, table
        self._side_folders[key] = self._store / "_meta" / path.parent / footer["fingerprint"]
