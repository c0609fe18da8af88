"""Rows and ranges of bytes, by the million and without copies.

Most methods of a Series make a plan, which costs a tenth of a millisecond and wakes other threads. Slicing, `filter`,
`scatter`, arithmetic and `series[rows]` do not, so the functions here are made of those.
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


def repeated(value: bool | int, length: int, dtype: type[pl.DataType] = pl.UInt32) -> pl.Series:
    return pl.Series([value], dtype=dtype).new_from_index(0, length)


def all_false(length: int) -> pl.Series:
    return repeated(False, length, pl.Boolean)


def followed(values: pl.Series, *last: bool | int) -> pl.Series:
    return pl.concat([values, pl.Series(last, dtype=values.dtype)], rechunk=True)


def preceded(values: pl.Series, first: bool | int) -> pl.Series:
    return pl.concat([pl.Series([first], dtype=values.dtype), values], rechunk=True)


def in_runs(values: pl.Series, ends: pl.Series) -> pl.Series:
    """Each of `values`, repeated up to the row at which its run `ends`. No run is empty."""
    ends32 = ends.to_arrow().view(pa.int32())
    return pl.Series(pc.run_end_decode(pa.RunEndEncodedArray.from_arrays(ends32, values.to_arrow())))


def where(mask: pl.Series) -> pl.Series:
    """As `arg_true`, in a third of its time."""
    return up_to(mask.len()).filter(mask)


def within(starts: pl.Series, ends: pl.Series, length: int) -> pl.Series:
    """For each of `length` rows, whether it is after one of `starts` and before the end of that range."""
    filled = ends > starts + 1
    starts, ends = followed(starts.filter(filled) + 1, length + 1), followed(ends.filter(filled), 0)
    edges = pl.Series(pa.Array.from_buffers(pa.uint32(), 2 * starts.len() - 1, [None, _interleaved(starts, ends)]))
    return in_runs(up_to(edges.len()) % 2 == 1, edges)[:length]


def places_of(octets: pl.Series, wanted: bytes) -> pl.Series:
    """Where the `wanted` byte stands. Filtering a range that fits the cache is far quicker than `arg_true`."""
    starts = range(0, octets.len() or 1, STEP)
    return pl.concat([where(octets.slice(start, STEP) == ord(wanted)) + start for start in starts], rechunk=True)


def buffer_of(numbers: pl.Series) -> pa.Buffer:
    """Their bytes. A Series may start anywhere in its memory, as when `filter` has left out only its first rows."""
    array = numbers.rechunk().to_arrow()
    return array.buffers()[1][array.offset * array.type.byte_width :]


def _interleaved(starts: pl.Series, ends: pl.Series) -> pa.Buffer:
    """Each start and its end, in 32 bits. Quickest as the halves of 64-bit numbers, the lower stored first."""
    return buffer_of(starts.cast(pl.UInt64) + ends.cast(pl.UInt64) * 2**32)


def slices(content: pa.Buffer, starts: pl.Series, ends: pl.Series) -> pa.StringArray:
    """Without a copy: each range of `content`, and between two of them what lies there."""
    if starts.is_empty():
        return pa.array([], pa.string())
    return pa.Array.from_buffers(pa.string(), 2 * starts.len() - 1, [None, _interleaved(starts, ends), content])


def texts_at(content: pa.Buffer, starts: pl.Series, ends: pl.Series) -> pl.Series:
    # Polars would make the views itself, but holds the interpreter lock meanwhile.
    return pl.Series(slices(content, starts, ends).cast(pa.string_view()))[up_to(starts.len()) * 2]


def copies_at(content: pa.Buffer, starts: pl.Series, ends: pl.Series) -> pa.StringArray:
    return pc.take(slices(content, starts, ends), (up_to(starts.len()) * 2).to_arrow(), boundscheck=False)


def with_bounds(bounds: pl.Series, content: pa.Buffer) -> pa.StringArray:
    """The reverse of `bounds_of`."""
    return pa.Array.from_buffers(pa.string(), bounds.len() - 1, [None, buffer_of(bounds), content])


def bounds_of(texts: pa.StringArray) -> pl.Series:
    """Where each text starts among their bytes, and where the last ends."""
    return pl.Series(pa.Array.from_buffers(pa.uint32(), len(texts) + 1, [None, texts.buffers()[1]]))
