"""Rows and ranges of bytes, by the million and without copies.

A Series is indexed as `series[rows]`, which takes a third of the time of `gather`.
"""

from functools import cache

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

# So many bytes fit the processor's cache.
STEP = 2**20
_KEPT_BITS = 21


def up_to(length: int) -> pl.Series:
    if length.bit_length() > _KEPT_BITS:
        return pl.int_range(length, dtype=pl.UInt32, eager=True)
    return _kept_range(length.bit_length())[:length]


@cache
def _kept_range(bits: int) -> pl.Series:
    return pl.int_range(2**bits, dtype=pl.UInt32, eager=True)


def all_false(length: int) -> pl.Series:
    return pl.repeat(False, length, eager=True)


def where(mask: pl.Series) -> pl.Series:
    """As `arg_true`, in a third of its time."""
    return up_to(mask.len()).filter(mask)


def within(starts: pl.Series, ends: pl.Series, length: int) -> pl.Series:
    """For each of `length` rows, whether it is after one of `starts` and before the end of that range."""
    filled = ends > starts + 1
    starts, ends = (starts.filter(filled) + 1).extend_constant(length + 1, 1), ends.filter(filled).extend_constant(0, 1)
    edges = pa.Array.from_buffers(pa.int32(), 2 * starts.len() - 1, [None, _interleaved(starts, ends)])
    is_inside = up_to(len(edges)) % 2 == 1
    return pl.Series(pc.run_end_decode(pa.RunEndEncodedArray.from_arrays(edges, is_inside.to_arrow())))[:length]


def places_of(octets: pl.Series, wanted: bytes) -> pl.Series:
    """Where the `wanted` byte stands. Filtering a range that fits the cache is far quicker than `arg_true`."""
    starts = range(0, octets.len() or 1, STEP)
    return pl.concat([where(octets.slice(start, STEP) == ord(wanted)) + start for start in starts], rechunk=True)


def _interleaved(starts: pl.Series, ends: pl.Series) -> pa.Buffer:
    """Each start and its end, in 32 bits. Quickest as the halves of 64-bit numbers, the lower stored first."""
    return (starts.cast(pl.UInt64) + ends.cast(pl.UInt64) * 2**32).rechunk().to_arrow().buffers()[1]


def slices(content: pa.Buffer, starts: pl.Series, ends: pl.Series) -> pa.StringArray:
    """Without a copy: each range of `content`, and between two of them what lies there."""
    if starts.is_empty():
        return pa.array([], pa.string())
    return pa.Array.from_buffers(pa.string(), 2 * starts.len() - 1, [None, _interleaved(starts, ends), content])


def texts_at(content: pa.Buffer, starts: pl.Series, ends: pl.Series) -> pl.Series:
    # Polars would make the views itself, but holds the interpreter lock meanwhile.
    return pl.Series(slices(content, starts, ends).cast(pa.string_view()))[up_to(starts.len()) * 2]


def bounds_of(texts: pa.StringArray) -> pl.Series:
    """Where each text starts among their bytes, and where the last ends."""
    return pl.Series(pa.Array.from_buffers(pa.uint32(), len(texts) + 1, [None, texts.buffers()[1]]))
