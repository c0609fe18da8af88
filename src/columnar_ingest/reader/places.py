"""Where values stand in memory, as frames, so that Polars can join a member to the object that holds it."""

from ctypes import string_at
from functools import lru_cache

import polars as pl

from columnar_ingest.reader import kernel
from columnar_ingest.reader.kernel import ANY_DEPTH, CPlan, Mode, Texts, spans
from columnar_ingest.reader.plan import Steps, compile_plan


def places_of(texts: Texts) -> pl.DataFrame:
    """The `address` and `size` of each text."""
    numbers = pl.Series(texts.spans.tolist(), dtype=pl.UInt64)
    return pl.DataFrame({"address": numbers.gather_every(2), "size": numbers.gather_every(2, 1)})


def places_at(steps: Steps, documents: Texts) -> tuple[pl.DataFrame, Texts]:
    """The places of the values at a path, nulls too, and their keys as they are written."""
    with kernel.read(_plan(steps), documents, ANY_DEPTH) as result:
        return places_of(Texts(spans(result.found.copy()))), Texts(spans(result.keys.copy()), [documents])


def texts_at(places: pl.DataFrame) -> Texts:
    """They last only as long as the documents in which they were found."""
    return Texts(spans(places.select(pl.concat_list("address", "size")).to_series().explode().drop_nulls().to_list()))


def without_nulls(places: pl.DataFrame) -> pl.DataFrame:
    rows = places.iter_rows()
    return places.filter(pl.Series([size != 4 or string_at(at, 4) != b"null" for at, size in rows], dtype=pl.Boolean))


@lru_cache(maxsize=256)
def _plan(steps: Steps) -> CPlan:
    return compile_plan(Mode.VALUES, steps)
