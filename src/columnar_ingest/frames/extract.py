"""Responses to typed records, in memory that does not grow with the bytes read."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import polars as pl

from columnar_ingest.frames import tokens
from columnar_ingest.frames.fields import REJECTS, Field, Fields
from columnar_ingest.frames.projection import Body, Projected, Projection

# Typing costs a few milliseconds a call, whatever the number of rows.
_RECORDS_TYPED_AT_ONCE = 30_000
_BATCHES_AHEAD = min(4, os.cpu_count() or 1)


@dataclass(frozen=True)
class Responses:
    """Some bodies, and the `numbers` by which rows and rejects will refer to them.

    `may_be_empty` marks the answers that the source itself calls empty. `requests` has a JSON document for each
    body, and is needed only if a path starts at `$request`.
    """

    bodies: Sequence[Body]
    numbers: Sequence[int]
    may_be_empty: Sequence[bool] = ()
    requests: Sequence[bytes] = ()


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
        self._projection = Projection(records, self._fields.wanted)
        self.schema = self._fields.schema
        self.reads_requests = self._projection.reads_requests

    def __call__(self, batches: Iterable[Responses]) -> Extracted:
        # Decoding holds the interpreter lock and typing does not, so the two run side by side.
        done: list[Extracted] = []
        with ThreadPoolExecutor(_BATCHES_AHEAD) as pool:
            running: deque[Future[Extracted]] = deque()
            for projected in self._projected(batches):
                running.append(pool.submit(self._typed, projected))
                if len(running) > _BATCHES_AHEAD:
                    done.append(running.popleft().result())
            done += [future.result() for future in running]
        rejects = pl.concat([part.rejects for part in done]).sort("response", "record", maintain_order=True)
        return Extracted(pl.concat([part.rows for part in done]), rejects)

    def _projected(self, batches: Iterable[Responses]) -> Iterator[list[Projected]]:
        waiting, count = [self._project(Responses([], []))], 0
        for batch in batches:
            waiting.append(self._project(batch))
            count += waiting[-1].records.height
            if count >= _RECORDS_TYPED_AT_ONCE:
                yield waiting
                waiting, count = [], 0
        if waiting:
            yield waiting

    def _project(self, batch: Responses) -> Projected:
        projected = self._projection(batch.bodies, batch.requests)
        problems = projected.problems
        if problems.height and batch.may_be_empty:
            excused = pl.Series(batch.may_be_empty).gather(problems["response"])
            problems = problems.filter(~excused)
        numbers = pl.Series("response", batch.numbers, pl.UInt32)
        return Projected(
            *(part.with_columns(numbers.gather(part["response"])) for part in (projected.records, problems))
        )

    def _typed(self, parts: list[Projected]) -> Extracted:
        rows, rejects = self._fields(pl.concat([part.records for part in parts], rechunk=True))
        token = pl.col("token")
        documents = pl.concat([part.problems for part in parts]).with_columns(
            kind=pl.lit("document"), path=pl.lit(self._records), text=tokens.shown(token), reason=tokens.reason(token)
        )
        return Extracted(rows, pl.concat([rejects, documents], how="diagonal").select(*REJECTS))
