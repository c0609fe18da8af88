"""Where the tags of a piece of XML start and end. A comment, a declaration or a CDATA section counts as one."""

from typing import NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from columnar_ingest.catalog.syntax.ranges import (
    STEP,
    all_false,
    where,
    within,
)

CDATA = "<![CDATA["
_NO_SECTIONS = pl.DataFrame(schema={"opening": pl.UInt32, "closing": pl.UInt32, "cdata": pl.Boolean})
_SPACE = pl.Series([ord(" ")], dtype=pl.UInt8)


class Brackets(NamedTuple):
    """Each "<" and ">": the place `at` which its tag would start or end, and the bytes `before` and `after` it."""

    at: pl.Series
    is_end: pl.Series
    before: pl.Series
    after: pl.Series
    has_controls: bool
    has_entities: bool


def find_brackets(octets: pl.Series) -> Brackets:
    """All that looks at every byte, a piece that fits the cache at a time."""
    parts, has_controls, has_entities = [], False, False
    earlier, later = pl.concat([_SPACE, octets]), pl.concat([octets, _SPACE])[1:]
    for start in range(0, octets.len() or 1, STEP):
        part = octets.slice(start, STEP)
        closes = part == ord(">")
        is_end = closes.filter(found := closes | (part == ord("<")))
        around = (side.slice(start, part.len()).filter(found) for side in (earlier, later))
        parts.append((where(found) + start + is_end.cast(pl.UInt32), is_end, *around))
        if not has_controls and (others := (part < 32) ^ (part == ord("\n"))).any():
            has_controls = (others ^ (part == ord("\t"))).any()
        has_entities = has_entities or (part == ord("&")).any()
    at, is_end, before, after = (pl.concat(one, rechunk=True) for one in zip(*parts, strict=True))
    return Brackets(at, is_end, before, after, has_controls, has_entities)


class Spans(NamedTuple):
    """Which tags are `sections` and which `cdata`, and where those start that meet another "<" first.

    The rest is as in `Tags`.
    """

    edges: pl.Series
    sections: pl.Series
    cdata: pl.Series
    unended: pl.Series
    unfinished: bool
    nested: bool


def find_spans(octets: pl.Series, brackets: Brackets, flaws: list[str]) -> Spans:
    at, is_end, first = brackets.at, brackets.is_end, brackets.after
    letter, is_start = first | 32, ~is_end
    is_name = ((letter >= ord("a")) & (letter <= ord("z"))) | (first == ord("/")) | (first == ord("_")) | (first > 127)
    is_tag = is_start & is_name & is_end.shift(-1, fill_value=False)
    special = where(is_start & ((first == ord("!")) | (first == ord("?"))))
    opening, closing, is_cdata = _sections(octets, brackets, special) if special.len() else _NO_SECTIONS
    if special.len():
        is_start &= ~within(opening, closing, at.len()).scatter(opening, True)
        is_tag &= is_start
    unended = at.clear()
    if (is_stray := is_start & ~is_tag).any():
        flaws.append("a '<' starts no tag")
        unended = at.filter(is_stray & is_name)
    is_edge, ended = is_tag | is_tag.shift(fill_value=False), closing < at.len()
    unfinished = not ended.all()
    edges = at.filter(is_edge.scatter(opening, True).scatter(closing.filter(ended), True))
    edges = edges.extend_constant(octets.len(), 2 + unfinished).rechunk()
    is_section = all_false(at.len()).scatter(opening, True)
    rows = where(is_section.filter(is_tag | is_section))
    return Spans(edges, rows, rows.filter(is_cdata & ended), unended, unfinished, special.len() > opening.len())


def _sections(octets: pl.Series, brackets: Brackets, opening: pl.Series) -> pl.DataFrame:
    """Those that are no element's tag, by their brackets' numbers. One that never ends does so past the last."""
    starts = brackets.at[opening]

    def end_of(mark: bytes, least: int) -> pl.Series:
        """For each, the first ">" after `mark` that leaves it that many bytes."""
        found = where(brackets.is_end & (brackets.before == mark[-1]) if mark else brackets.is_end)
        found = found.filter(brackets.at[found] >= least)
        if mark:
            found = found.filter(octets[brackets.at[found] - 3] == mark[0])
        firsts = brackets.at[found].search_sorted(starts + least)
        return found.extend_constant(brackets.at.len(), 1).rechunk()[firsts]

    # Each runs up to the next, and only its first bytes are looked at.
    offsets = starts.extend_constant(octets.len(), 1).rechunk().to_arrow().buffers()[1]
    heads = pa.Array.from_buffers(pa.binary(), starts.len(), [None, offsets, octets.to_arrow().buffers()[1]])
    cdata, comment = (pl.Series(pc.starts_with(heads, mark)) for mark in (CDATA, "<!--"))
    closing = opening
    for kind, mark, least in ((cdata, b"]]", 12), (comment, b"--", 7), (~cdata & ~comment, b"", 1)):
        closing = end_of(mark, least).zip_with(kind, closing) if kind.any() else closing
    sections = pl.DataFrame({"opening": opening, "closing": closing, "cdata": cdata})
    if not (opening[1:] < closing[:-1]).any():
        return sections
    outermost, reached = [], 0
    for row, (start, stop) in enumerate(zip(opening.to_list(), closing.to_list(), strict=True)):
        if start >= reached:
            outermost.append(row)
            reached = stop
    return sections[outermost]
