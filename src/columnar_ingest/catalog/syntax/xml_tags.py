"""XML as a row for each tag, with the text that follows it. Nothing is ever fetched, and no declared entity expanded.

It works on whole columns, since a parser that calls back for each element is several times slower than reading CSV,
and it is lenient, since many real feeds are not well-formed.
A Series is indexed as `series[rows]`, which takes a third of the time of `gather`.
"""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from html.entities import html5
from operator import and_, or_
from typing import NamedTuple

import polars as pl
import pyarrow as pa

from columnar_ingest.catalog.syntax.text import as_octets

_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r"))
_QUOTED = "\"[^\"]*\"|'[^']*'"
_TAG = re.compile(r"<(/?)([^\W\d][\w:.-]*)((?:\s.*?)?)(/?)>", re.DOTALL)
_ATTRIBUTE = re.compile(r'(?:(?<![\w:.-])([\w:.-]++)\s*=\s*)?""|\s([\w:.-]++)\s*=\s*([^\s"]+)')
_WELL_QUOTED = re.compile(r'(?:\s+[\w:.-]+\s*=\s*"")*\s*')
_WHOLE_TAG = re.compile(rb"""<[^<>"']*+(?:(?:"[^"<]*+"|'[^'<]*+')[^<>"']*+)++>""")
_ENTITY = re.compile(r"&(#[0-9]{1,8}|#[xX][0-9a-fA-F]{1,8}|\w{1,32});")
_PREDEFINED = {"lt", "gt", "amp", "quot", "apos"}
_STEP = 2**18
_CDATA = "<![CDATA["


class TagShape(NamedTuple):
    """A tag apart from its attributes' values. An empty element both `opens` and `closes`; a comment does neither.

    An attribute has the place of its value among the quoted ones, or else the value, which has no quotes.
    """

    name: str = ""
    opens: bool = False
    closes: bool = False
    attributes: tuple[tuple[str, int | str], ...] = ()
    flaw: str | None = None


@dataclass(frozen=True)
class Tags:
    """A piece of XML.

    Attributes:
        written: Each tag as it stands.
        shape: The place of its shape in `shapes`.
        shapes: Those that occur.
        texts: The text after each tag, with entities resolved.
        flaws: What is not well-formed.
        unfinished: Whether the piece ends inside a comment or a CDATA section.
    """

    written: pa.LargeStringArray
    shape: pl.Series
    shapes: Sequence[TagShape]
    texts: pa.LargeStringArray
    flaws: list[str]
    unfinished: bool

    def between(self, starts: pl.Series, ends: pl.Series) -> pl.Series:
        """All text from each tag of `starts` up to that of `ends`, stripped, or null. The ranges do not overlap."""
        content, places = self.texts.buffers()[2], _places(self.texts)
        return _stripped(pl.Series(_slices(content, places[starts], places[ends])).gather_every(2))

    def attributes(self, rows: pl.Series, shape: TagShape) -> dict[str, pl.Series]:
        """The values in the tags at `rows`, which have that shape."""
        written = pl.Series(taken := self.written.take(rows.to_arrow()))
        if b"'" in (content := taken.buffers()[2].to_pybytes()):
            quoted = written.str.extract_all(_QUOTED).list.eval(pl.element().str.slice(1).str.head(-1))
            places = range(2**31)
        else:
            quoted, places = written.str.split('"'), range(1, 2**31, 2)

        def resolved(values: pl.Series) -> pl.Series:
            return _unescaped(values, self.flaws) if b"&" in content else values

        return {
            name: _stripped(resolved(quoted.list.get(places[value])))
            if isinstance(value, int)
            else pl.repeat(value, rows.len(), eager=True)
            for name, value in shape.attributes
        }


def read_tags(text: bytes, *, mended: bool = False) -> Tags:
    """`text` is UTF-8. What stands before its first tag is left out."""
    flaws: list[str] = []
    octets = as_octets(text)
    if (controls := int((octets < 32).sum()) - int((octets == 10).sum())) and controls > (octets == 9).sum():
        text = text.replace(b"\r\n", b"\n")
        if len(plain := text.translate(None, _CONTROLS)) < len(text):
            flaws.append("it has control characters")
        octets = as_octets(text := plain)
    spans, unfinished = _spans(octets, flaws)
    pieces = _slices(pa.py_buffer(text), spans["start"], spans["end"], len(text))
    written, texts = (pieces.take(pl.int_range(n, len(pieces), 2, eager=True).to_arrow()) for n in (0, 1))
    places, distinct = _coded(written)
    outlines = distinct.str.replace_all(_QUOTED, '""').zip_with(~distinct.str.contains("^<[!?]"), pl.Series(["<!"]))
    kinds, outlines = _coded(outlines.to_arrow(compat_level=pl.CompatLevel.oldest()))
    shapes = list(map(_shape, outlines))
    shape = kinds[places]
    if not mended and (
        torn := [n for n, outline in enumerate(outlines) if re.search("[\"']", outline.replace('""', ""))]
    ):
        # An attribute's value may have a ">", which then is not the end of its tag.
        starts = spans["start"].filter(shape.is_in(torn))
        again = read_tags(_with_escaped_values(text, starts), mended=True)
        again.flaws.extend(flaws)
        return again
    flaws += filter(None, (one.flaw for one in shapes))
    if b"&" in text:
        texts = _with_entities_resolved(texts, (distinct != _CDATA)[places], flaws)
    return Tags(written, shape, shapes, texts, flaws, unfinished)


def _find(octets: pl.Series, wanted: bytes) -> pl.Series:
    """Where any of the `wanted` bytes stand. Filtering a range that fits the cache is far quicker than `arg_true`."""
    places, found = pl.int_range(min(octets.len(), _STEP), dtype=pl.UInt32, eager=True), []
    for start in range(0, octets.len() or 1, _STEP):
        part = octets.slice(start, _STEP)
        found.append(places.slice(0, part.len()).filter(reduce(or_, (part == one for one in wanted))) + start)
    return pl.concat(found, rechunk=True)


def _spans(octets: pl.Series, flaws: list[str]) -> tuple[pl.DataFrame, bool]:
    """Where each tag starts and ends. A comment counts as one, and so does either end of a CDATA section."""
    at = _find(octets, b"<>")
    is_end = octets[at] == ord(">")
    marks = pl.DataFrame({"start": at, "end": at.shift(-1) + 1, "closed": is_end.shift(-1, fill_value=False)})
    marks = marks.filter(~is_end)
    marks = marks.with_columns(first=octets[(marks["start"] + 1).clip(upper_bound=max(octets.len() - 1, 0))])
    first, sections, unfinished = pl.col("first"), None, False
    if (special := marks.filter((first == ord("!")) | (first == ord("?")))).height:
        sections = _sections(octets, special, at.filter(is_end))
        unfinished = sections["end"][-1] > octets.len()
        before = sections["start"].search_sorted(marks["start"], "right")
        marks = marks.filter(marks["start"] >= pl.concat([pl.Series([0], dtype=at.dtype), sections["end"]])[before])
    is_name = (first | 32).is_between(ord("a"), ord("z")) | (first == ord("/")) | (first == ord("_")) | (first > 127)
    spans = marks.filter("closed", is_name).select("start", "end")
    if spans.height < marks.height:
        flaws.append("a '<' starts no tag")
    if sections is None:
        return spans, unfinished
    start, end = pl.col("start"), pl.col("end")
    sections = sections.with_columns(pl.col("cdata") & (end <= octets.len()), end.clip(upper_bound=octets.len()))
    openings = sections.select(start, end=pl.when("cdata").then(start + len(_CDATA)).otherwise(end))
    closings = sections.filter("cdata").select(start=end - len("]]>"), end=end)
    return spans.merge_sorted(openings.merge_sorted(closings, "start"), "start"), unfinished


def _sections(octets: pl.Series, marks: pl.DataFrame, ends: pl.Series) -> pl.DataFrame:
    """Comments, CDATA sections and declarations. One that never ends does so past the last byte."""
    starts, beyond = marks["start"], pl.Series([octets.len()], dtype=ends.dtype)

    def end_of(closing: bytes, least: int) -> pl.Series:
        found = ends[int(ends.search_sorted(len(closing))) :]
        for back, octet in enumerate(reversed(closing), 1):
            found = found.filter(octets[found - back] == octet)
        found = pl.concat([found, beyond], rechunk=True)
        return found[found.search_sorted(starts + least).clip(upper_bound=found.len() - 1)] + 1

    def opens_with(expected: bytes) -> pl.Series:
        first = (starts + 2).clip(upper_bound=max(octets.len() - len(expected), 0))
        same = (octets[first + n] == one for n, one in enumerate(expected[: octets.len()]))
        return reduce(and_, same) & (starts + 2 + len(expected) <= octets.len())

    cdata, comment, end = opens_with(b"[CDATA["), opens_with(b"--"), starts
    for kind, closing, least in ((cdata, b"]]", 11), (comment, b"--", 6), (~cdata & ~comment, b"", 0)):
        end = end_of(closing, least).zip_with(kind, end) if kind.any() else end
    sections = pl.DataFrame({"start": starts, "end": end, "cdata": cdata})
    if not (starts < end.shift()).any():
        return sections
    outermost, reached = [], 0
    for row, (start, stop) in enumerate(zip(starts.to_list(), end.to_list(), strict=True)):
        if start >= reached:
            outermost.append(row)
            reached = stop
    return sections[outermost]


def _slices(
    content: pa.Buffer | None, starts: pl.Series, ends: pl.Series, last: int | None = None
) -> pa.LargeStringArray:
    """Without a copy: each range of `content`, and after it what lies before the next, or before `last`."""
    if starts.is_empty():
        return pa.array([], pa.large_string())
    # The quickest way to interleave them: as the halves of 64-bit numbers, the lower of which is stored first.
    pairs = starts.cast(pl.UInt64) + ends.cast(pl.UInt64) * 2**32
    pairs = pairs.extend_constant(ends[-1] if last is None else last, 1).rechunk().to_arrow()
    offsets = pa.Array.from_buffers(pa.uint32(), 2 * len(pairs) - 1, [None, pairs.buffers()[1]]).cast(pa.int64())
    buffers = [None, offsets.buffers()[1], content or pa.py_buffer(b"")]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def _coded(texts: pa.LargeStringArray) -> tuple[pl.Series, pl.Series]:
    """Each text's place among the distinct ones, and those."""
    coded = texts.dictionary_encode()
    return pl.Series(coded.indices).cast(pl.UInt32), pl.Series(coded.dictionary)


@lru_cache(maxsize=4096)
def _shape(outline: str) -> TagShape:
    if not (tag := _TAG.fullmatch(outline)):
        return TagShape(flaw=None if outline in ("<!", "]]>") else f"{outline[:40]!r} is no tag")
    attributes: dict[str, int | str] = {}
    quoted = 0
    for name, unquoted, value in _ATTRIBUTE.findall(tag[3]):
        if (name or unquoted) and not name.startswith("xmlns"):
            attributes.setdefault(name or unquoted, value or quoted)
        quoted += not unquoted
    flaw = None if _WELL_QUOTED.fullmatch(tag[3]) else f"an attribute of <{tag[2][:40]}> is not in quotes"
    return TagShape(tag[2], not tag[1], bool(tag[1] or tag[4]), tuple(attributes.items()), flaw)


def _with_escaped_values(text: bytes, starts: pl.Series) -> bytes:
    parts: list[bytes] = []
    done = 0
    for tag in filter(None, (_WHOLE_TAG.match(text, start) for start in starts)):
        parts += text[done : tag.start()], tag[0][:-1].replace(b">", b"&gt;")
        done = tag.end() - 1
    return b"".join([*parts, text[done:]])


def _with_entities_resolved(texts: pa.LargeStringArray, among: pl.Series, flaws: list[str]) -> pa.LargeStringArray:
    """Few texts have one, and searching all their bytes at once finds those soonest."""
    places = _places(texts)
    found = _find(as_octets(texts.buffers()[2])[: places[-1]], b"&")
    rows = (places.search_sorted(found.cast(pl.Int64), "right") - 1).set_sorted().unique(maintain_order=True)
    if (rows := rows.filter(among[rows])).is_empty():
        return texts
    resolved = _unescaped(pl.Series(texts.take(rows.to_arrow())), flaws)
    picks = pl.int_range(len(texts), eager=True).scatter(rows, pl.int_range(rows.len(), eager=True) + len(texts))
    return pa.concat_arrays([texts, resolved.to_arrow(compat_level=pl.CompatLevel.oldest())]).take(picks.to_arrow())


def _places(texts: pa.LargeStringArray) -> pl.Series:
    """Where each text starts among their bytes, and where the last ends."""
    return pl.Series(pa.Array.from_buffers(pa.int64(), len(texts) + 1, [None, texts.buffers()[1]]))


def _unescaped(texts: pl.Series, flaws: list[str]) -> pl.Series:
    rows = texts.str.contains("&", literal=True).arg_true()
    if rows.is_empty():
        return texts
    escaped, characters = texts[rows], {}
    for written in escaped.str.extract_all(r"&(?:#?[0-9A-Za-z_]{1,32};)?").explode().unique().sort():
        name = entity[1] if (entity := _ENTITY.fullmatch(written)) else ""
        if name.startswith("#"):
            characters[written] = html.unescape(written)
        elif f"{name};" in html5:
            characters[written] = html5[f"{name};"]
        if characters.get(written, "") in ("", "\ufffd") or not (name.startswith("#") or name in _PREDEFINED):
            flaws.append(f"{written!r} is no entity of XML")
    return texts.clone().scatter(rows, escaped.str.replace_many(characters)) if characters else texts


def _stripped(texts: pl.Series) -> pl.Series:
    texts = texts.str.strip_chars()
    return pl.select(pl.when(texts != "").then(texts)).to_series()
