"""Where the tags of a piece of XML start and end. A comment, a declaration or a CDATA section counts as one."""

from typing import NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from columnar_ingest.catalog.syntax.ranges import STEP, all_false, buffer_of, followed, preceded, where, within

CDATA = "<![CDATA["
_NO_SECTIONS = pl.DataFrame(schema={"opening": pl.UInt32, "closing": pl.UInt32, "cdata": pl.Boolean})
_SPACE = pl.Series([ord(" ")], dtype=pl.UInt8)
# Stands for the end of the text: a tag of no length, in which a section ends that has no end of its own.
_LAST = pl.Series([False, True]), pl.Series(list(b"__"), dtype=pl.UInt8)


class Brackets(NamedTuple):
    """Each "<" and ">": the place `at` which its tag would start or end, and the next byte `inside` that tag.

    `marks` has those of "&" and the carriage return that occur.
    """

    at: pl.Series
    is_end: pl.Series
    inside: pl.Series
    has_controls: bool
    marks: set[str]


def find_brackets(octets: pl.Series) -> Brackets:
    """All that looks at every byte, a piece that fits the cache at a time."""
    parts, has_controls, marks = [], False, set()
    padded = pl.concat([_SPACE, octets, _SPACE])
    for start in range(0, octets.len(), STEP):
        part = octets.slice(start, STEP)
        closes = part == ord(">")
        is_bracket = closes | (part == ord("<"))
        found, is_end = where(is_bracket), closes.filter(is_bracket)
        inside = padded.slice(start, STEP + 2).rechunk()[found.zip_with(is_end, found + 2)]
        parts.append((found + start + is_end.cast(pl.UInt32), is_end, inside))
        if (others := (part < 32) ^ (part == ord("\n"))).any():
            if (returns := part == ord("\r")).any():
                marks.add("\r")
            has_controls = has_controls or (others ^ returns ^ (part == ord("\t"))).any()
        if "&" not in marks and (part == ord("&")).any():
            marks.add("&")
    parts.append((pl.Series([octets.len()] * 2, dtype=pl.UInt32), *_LAST))
    at, is_end, inside = (pl.concat(one, rechunk=True) for one in zip(*parts, strict=True))
    return Brackets(at, is_end, inside, has_controls, marks)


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
    at, is_end, first = brackets.at, brackets.is_end, brackets.inside
    letter, is_start = first | 32, ~is_end
    is_name = ((letter >= ord("a")) & (letter <= ord("z"))) | (first == ord("/")) | (first == ord("_")) | (first > 127)
    is_tag = is_start & is_name & followed(is_end[1:], False)
    special = where(is_start & ((first == ord("!")) | (first == ord("?"))))
    opening, closing, is_cdata = _sections(octets, brackets, special) if special.len() else _NO_SECTIONS
    if special.len():
        is_start &= ~within(opening, closing, at.len()).scatter(opening, True)
        is_tag &= is_start
    unended = at.clear()
    if (is_stray := is_start & ~is_tag).any():
        flaws.append("a '<' starts no tag")
        unended = at.filter(is_stray & is_name)
    is_edge, ended = is_tag | preceded(is_tag[:-1], False), closing < at.len() - 1
    edges = at.filter(is_edge.scatter(opening, True).scatter(closing, True))
    if unfinished := not ended.all():
        edges = followed(edges, octets.len(), octets.len())
    is_section = all_false(at.len()).scatter(opening, True)
    rows = where(is_section.filter(is_tag | is_section))
    return Spans(edges, rows, rows.filter(is_cdata & ended), unended, unfinished, special.len() > opening.len())


def _sections(octets: pl.Series, brackets: Brackets, opening: pl.Series) -> pl.DataFrame:
    """Those that are no element's tag, by their brackets' numbers. One that never ends does so at the last."""
    starts = brackets.at[opening]

    def end_of(mark: bytes, least: int) -> pl.Series:
        """For each, the first ">" after `mark` that leaves it that many bytes."""
        found = where(brackets.is_end & (brackets.inside == mark[-1]) if mark else brackets.is_end)
        found = found.filter(brackets.at[found] >= least)
        if mark:
            found = found.filter(octets[brackets.at[found] - 3] == mark[0])
        firsts = brackets.at[found].search_sorted(starts + least)
        return followed(found, brackets.at.len() - 1)[firsts]

    # Each runs up to the next, and only its first bytes are looked at.
    offsets = buffer_of(followed(starts, octets.len()))
    heads = pa.Array.from_buffers(pa.binary(), starts.len(), [None, offsets, buffer_of(octets)])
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
