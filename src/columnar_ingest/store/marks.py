"""What a person has said of a pipeline's days. It is kept apart from the data, so no rebuild touches it."""

from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from typing import Literal

import polars as pl

from columnar_ingest.errors import ConflictError
from columnar_ingest.store import layout
from columnar_ingest.store.partitions import Partition, Partitions

_TABLE = pl.Schema(
    {"day": pl.Date(), "kind": pl.String(), "reason": pl.String(), "marked_at": pl.Datetime("us", "UTC")}
)


@dataclass(frozen=True)
class Mark:
    """A `bad` day is struck out. On a `good` one, the number of rows is true however far it is from the usual."""

    kind: Literal["bad", "good"]
    reason: str = ""
    marked_at: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def is_bad(self) -> bool:
        return self.kind == "bad"

    def __str__(self) -> str:
        return f"marked {self.kind}" + (f": {self.reason}" if self.reason else "")


def read_marks(partitions: Partitions, pipeline: str) -> dict[date, Mark]:
    """The marks of an `oem/market`, oldest day first. They are one file, however many there are."""
    with partitions.open_path(layout.marks_path(pipeline)) as table:
        return _marks(table) if table else {}


def set_marks(partitions: Partitions, pipeline: str, days: Iterable[date], mark: Mark | None) -> dict[date, Mark]:
    """Give `days` the `mark`, or none. Returns all of the pipeline's marks."""
    changes = dict.fromkeys(days, mark)
    while True:
        with suppress(ConflictError):  # somebody else marked a day meanwhile
            return _change(partitions, layout.marks_path(pipeline), changes)


def _change(partitions: Partitions, path: str, changes: Mapping[date, Mark | None]) -> dict[date, Mark]:
    stored = {}
    if blob := partitions.blobs.open(path):
        with closing(blob.file):
            stored = _marks(Partition(blob.file, partitions.uri(path)))
    marks = {day: mark for day, mark in sorted({**stored, **changes}.items()) if mark}
    if marks != stored:
        with partitions.blobs.scratch() as folder:
            file = folder / "marks.part"
            pl.DataFrame([{"day": day, **vars(mark)} for day, mark in marks.items()], _TABLE).write_parquet(file)
            partitions.blobs.swap(path, file, tag=blob.tag if blob else None, keep_as=None)
    return marks


def _marks(table: Partition) -> dict[date, Mark]:
    return {day: Mark(*rest) for day, *rest in table.read(list(_TABLE)).iter_rows()}
