"""Responses to typed records, in memory that does not grow with the bytes read."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, repeat

import polars as pl

from columnar_ingest.frames import tokens
from columnar_ingest.frames.decoding import Body
from columnar_ingest.frames.fields import REJECTS, Field, Fields
from columnar_ingest.frames.projection import Decoded, Projection

# Typing costs a few milliseconds a call, whatever the number of rows.
_VALUES_TYPED_AT_ONCE = 1_000_000
_BATCHES_AHEAD = min(4, os.cpu_count() or 1)


@dataclass(frozen=True)
class Responses:
    """Some bodies, and the `numbers` by which rows and rejects will refer to them.

    `may_be_empty` marks the answers that the source itself calls empty. `requests` has a JSON document for each
    body, and is needed only if a path starts at `$request`.
    """

    bodies: Iterable[Body]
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
            for decoded, responses in self._decoded(batches):
                running.append(pool.submit(self._typed, decoded, responses))
                if len(running) > _BATCHES_AHEAD:
                    done.append(running.popleft().result())
            done += [future.result() for future in running]
        rejects = pl.concat([part.rejects for part in done]).sort("response", "record", maintain_order=True)
        return Extracted(pl.concat([part.rows for part in done]), rejects)

    def _decoded(self, batches: Iterable[Responses]) -> Iterator[tuple[Decoded, dict[int, bool]]]:
        """Batches put together, each with its responses' numbers and whether they may be empty."""
        decoded, responses = self._projection.start(), dict[int, bool]()
        for batch in batches:
            self._projection.add(decoded, batch.bodies, batch.requests)
            responses.update(zip(batch.numbers, chain(batch.may_be_empty, repeat(False)), strict=False))
            if decoded.documents.values() >= _VALUES_TYPED_AT_ONCE:
                yield decoded, responses
                decoded, responses = self._projection.start(), {}
        yield decoded, responses

    def _typed(self, decoded: Decoded, responses: dict[int, bool]) -> Extracted:
        projected = self._projection.finish(decoded)
        numbers = pl.lit(pl.Series("response", list(responses), pl.UInt32)).gather("response")
        excused = pl.lit(pl.Series(list(responses.values()), dtype=pl.Boolean)).gather("response")
        rows, rejects = self._fields(projected.records.with_columns(numbers))
        token = pl.col("token")
        documents = projected.problems.filter(~excused).with_columns(
            numbers,
            kind=pl.lit("document"),
            path=pl.lit(self._records),
            text=tokens.shown(token),
            reason=tokens.reason(token),
        )
        return Extracted(rows, pl.concat([rejects, documents], how="diagonal").select(*REJECTS))
