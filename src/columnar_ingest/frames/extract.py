"""Responses to typed records, on all cores, in memory that does not grow with the bytes read."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import polars as pl

from columnar_ingest.frames.fields import REJECTS, Field, Fields
from columnar_ingest.reader.columns import ColumnReader, Columns
from columnar_ingest.reader.kernel import Texts

# Typing costs a few milliseconds a call, whatever the number of rows.
_VALUES_TYPED_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Responses:
    """Some bodies in UTF-8, and the `numbers` by which rows and rejects will refer to them.

    `empty` has the numbers of the answers that the source itself calls empty. `requests` has a JSON object for each
    body, and is needed only if a path starts at `$request`.
    """

    bodies: Texts
    numbers: pl.Series
    empty: pl.Series | None = None
    requests: Texts | None = None


@dataclass(frozen=True)
class Extracted:
    """`rows` is in raw order, with `fields.RESPONSE` and `fields.RECORD`. `rejects` has the schema `REJECTS`."""

    rows: pl.DataFrame
    rejects: pl.DataFrame


class Extractor:
    """Checks the declaration when it is made, and can then be called any number of times, from any thread."""

    def __init__(
        self, records: str, fields: Mapping[str, Field], schema: pl.Schema, where: pl.Expr | None = None
    ) -> None:
        self._records = records
        self._fields = Fields(fields, schema, where)
        self._reader = ColumnReader(records, self._fields.wanted)
        self.schema = self._fields.schema
        self.reads_requests = self._reader.requests is not None

    def __call__(self, batches: Iterable[Callable[[], Responses]]) -> Extracted:
        """Each batch is a function, so that it is decompressed on the thread that reads it."""
        parts: list[Extracted] = []
        waiting: list[Columns] = []
        for columns in self._read_all(batches):
            waiting.append(columns)
            if sum(part.records.height for part in waiting) * columns.records.width >= _VALUES_TYPED_AT_ONCE:
                parts.append(self._typed(Columns.concat(waiting)))
                waiting = []
        if waiting or not parts:
            parts.append(self._typed(Columns.concat(waiting or [self._reader(Texts())])))
        rejects = pl.concat([part.rejects for part in parts]).sort("response", "record", maintain_order=True)
        return Extracted(pl.concat([part.rows for part in parts], rechunk=True), rejects)

    def _read_all(self, batches: Iterable[Callable[[], Responses]]) -> Iterator[Columns]:
        threads = min(pl.thread_pool_size(), os.cpu_count() or 1)
        with ThreadPoolExecutor(threads, thread_name_prefix="columnar-ingest-read") as pool:
            running: deque[Future[Columns]] = deque()
            for batch in batches:
                running.append(pool.submit(self._read, batch))
                if len(running) > 4 * threads:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()

    def _read(self, batch: Callable[[], Responses]) -> Columns:
        responses = batch()
        found = self._reader(responses.bodies, responses.numbers, responses.requests)
        if responses.empty is None or found.flaws.is_empty():
            return found
        excused = pl.col("column").is_null() & pl.col("document").is_in(responses.empty.implode())
        return Columns(found.records, found.flaws.filter(~excused))

    def _typed(self, columns: Columns) -> Extracted:
        rows, rejects = self._fields(columns)
        if not columns.flaws["column"].has_nulls():
            return Extracted(rows, rejects)
        documents = columns.flaws.filter(pl.col("column").is_null()).with_columns(
            response="document", kind=pl.lit("document"), path=pl.lit(self._records)
        )
        return Extracted(rows, pl.concat([rejects, documents], how="diagonal").select(*REJECTS))
