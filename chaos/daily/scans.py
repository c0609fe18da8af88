"""Scans of a day on S3 while it is replaced, or while a read of it is cut or goes silent."""

from contextlib import closing
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from chaos.bucket import Bucket
from chaos.children import Child
from chaos.trial import PATIENCE, Invariant, Trial
from chaos.weather import silence
from columnar_ingest import Store
from columnar_ingest.testing import Received, Reply, faults

_KEY = "acme/us/consolidated/inventory"
_ROWS = 20_000


def run_scans(trial: Trial, bucket: Bucket, mirror: Path) -> None:
    random = trial.random("scans")
    [file] = mirror.glob(f"{_KEY}/*/*.parquet")
    path, old, new = file.relative_to(mirror).as_posix(), _version(file, "old"), _version(file, "new")

    def swap(request: Received, reply: Reply) -> Reply:
        bucket.put(path, new)
        return reply

    cut, replaced = ("a read cut", faults.cut_length()), ("the day replaced", swap)
    blows = [replaced, replaced, replaced, cut, random.choice([cut, ("a read silenced", silence)])]
    with closing(Child(trial, partial(_scan, bucket.store), bucket.env)) as child:
        for (blow, fault), nth in zip(blows, [*range(1, 4), *random.sample(range(1, 4), 2)], strict=True):
            bucket.put(path, old)
            bucket.heal()
            dealt = bucket.inject(fault, path=f"*/{path}", when=lambda one: one.method == "GET", nth=nth)
            trial.story.append(f"a scan with {blow}, at read {nth}")
            child.line.send(None)
            Invariant.BOUNDED.require(child.line.poll(PATIENCE), "a scan hangs")
            seen = child.line.recv()
            if isinstance(seen, str):
                Invariant.CONVERGES.require(fault is swap, f"the read is not tried again: {seen}")
                Invariant.EXPLAINED.require("replaced" in seen, seen)
            else:
                Invariant.WHOLE.require(seen in [[(mark, mark, _ROWS)] for mark in ("old", "new")], f"it saw {seen}")
            trial.landed[f"scans on S3 with {blow}"] += dealt.hits


def _version(file: Path, mark: str) -> bytes:
    """The day with `mark` in two columns. All versions are laid out alike, so a mix of them reads without an error."""
    day, written = pq.ParquetFile(file), pa.BufferOutputStream()
    table = day.read(use_threads=False).take([0] * _ROWS)
    for name in ("vin", "dealer_id"):
        table = table.set_column(table.column_names.index(name), name, pa.array([mark] * _ROWS, table[name].type))
    table = table.replace_schema_metadata({b"columnar_ingest": day.metadata.metadata[b"columnar_ingest"]})
    pq.write_table(table, written, row_group_size=_ROWS // 4, compression="none", use_dictionary=False)
    return bytes(written.getvalue())


def _scan(store: str, line: Connection) -> None:
    while line.recv() is None:
        try:
            line.send(Store(store).scan(_KEY).collect().group_by("vin", "dealer_id").len().rows())
        except Exception as error:  # Polars wraps what a source raises
            line.send(f"{type(error).__name__}: {error}")
