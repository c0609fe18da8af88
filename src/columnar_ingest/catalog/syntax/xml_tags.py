"""XML as a row for each tag, with the text that follows it. Nothing is ever fetched, and no declared entity expanded.

It works on whole columns, since a parser that calls back for each element is several times slower than reading CSV,
and it is lenient, since many real feeds are not well-formed.
"""

import html
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from html.entities import html5
from operator import or_
from typing import NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from columnar_ingest.catalog.lists import rises
from columnar_ingest.catalog.syntax.ranges import (
    all_false,
    bounds_of,
    buffer_of,
    copies_at,
    followed,
    places_of,
    preceded,
    repeated,
    texts_at,
    up_to,
    where,
    with_bounds,
)
from columnar_ingest.catalog.syntax.text import as_octets
from columnar_ingest.catalog.syntax.xml_spans import CDATA, find_brackets, find_spans
from columnar_ingest.errors import LimitError

MAX_FIELDS = 1000
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r"))
_QUOTED = "\"[^\"]*\"|'[^']*'"
_TAG = re.compile(r"<(/?)([^\W\d][\w:.-]*)((?:\s.*?)?)(/?)>", re.DOTALL)
_ATTRIBUTE = re.compile(r'(?:(?<![\w:.-])([\w:.-]++)\s*=\s*)?""|\s([\w:.-]++)\s*=\s*([^\s"]+)')
_WELL_QUOTED = re.compile(r'(?:\s+[\w:.-]+\s*=\s*"")*\s*')
_WHOLE_TAG = re.compile(rb"""<[^<>"']*+(?:(?:"[^"<]*+"|'[^'<]*+')[^<>"']*+)++>""")
# Strict, since a quote that lacks its partner would else take in the tags that follow.
_REGULAR_TAG = re.compile(rb"""<[\w:.-]++(?:\s++[\w:.-]++\s*+=\s*+(?:"[^"\n]{0,2000}+"|'[^'\n]{0,2000}+'))++\s*+/?>""")
_ENTITY = re.compile(r"&(#[0-9]{1,8}|#[xX][0-9a-fA-F]{1,8}|\w{1,32});")
# Stands for an "&" that starts no entity. The text has lost its own control characters by then.
_AMPERSAND = "\x01"
_PREDEFINED = {"&lt;": "<", "&gt;": ">", "&quot;": '"', "&apos;": "'", "&amp;": _AMPERSAND}
_MOST_BYTES = 2 * 10**9
# Values of up to this mean length are copied together. Strewn over the document, each use of one would miss the cache.
_SHORT = 128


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
        content: Its bytes.
        edges: Where each tag starts and where it ends, in turn; then the end of `content` twice.
        spelling: The place of each tag in `spellings`. A comment, a declaration or a CDATA section counts as a tag.
        spellings: The distinct tags as they stand, and an empty text for those others.
        shape: The place of its shape in `shapes`.
        shapes: Those that occur.
        is_cdata: Whether it is a whole CDATA section.
        marks: Those of "&" and the carriage return that occur.
        flaws: What is not well-formed.
        unfinished: Whether the piece ends inside a comment or a CDATA section.
        nested: Whether one of those holds the start of another.
    """

    content: pa.Buffer
    edges: pl.Series
    spelling: pl.Series
    spellings: pa.StringArray
    shape: pl.Series
    shapes: Sequence[TagShape]
    is_cdata: pl.Series
    marks: set[str]
    flaws: list[str]
    unfinished: bool
    nested: bool

    def source(self, rows: pl.Series) -> pl.Series:
        """The tags at `rows` as they stand, whatever their kind."""
        return texts_at(self.content, self.edges[rows * 2], self.edges[1:][rows * 2])

    def between(self, starts: pl.Series, ends: pl.Series) -> pl.Series:
        """All text from each tag of `starts` up to that of `ends`, stripped, or null. The ranges do not overlap."""
        first, last = self.edges[1:][starts * 2], self.edges[ends * 2]
        # Most are one run of text, or one CDATA section and nothing else. Those need not be pieced together.
        holds = where(ends > starts + 1)
        inner = starts[holds] + 1
        is_lone = (ends[holds] == inner + 1) & self.is_cdata[inner]
        is_lone &= (self.edges[inner * 2] == first[holds]) & (self.edges[1:][inner * 2] == last[holds])
        lone, mixed = holds.filter(is_lone), holds.filter(~is_lone)
        if mixed.len() == starts.len():
            return self._joined(starts, ends)
        first = first.scatter(lone, first[lone] + len(CDATA))
        last = last.scatter(lone, last[lone] - len("]]>"))
        empty = pl.concat([mixed, where(last < first)], rechunk=True)
        texts = self._read(self.content, first, last.scatter(empty, first[empty]), literal=lone)
        return texts.scatter(mixed, self._joined(starts[mixed], ends[mixed])) if mixed.len() else texts

    def among(self, starts: pl.Series, ends: pl.Series) -> Callable[[pl.Series], pl.Series]:
        """Gives `between` for some rows of these ranges. The short texts of all are copied first, in one sweep."""
        first, last = self.edges[1:][starts * 2], self.edges[ends * 2]
        is_short = (ends == starts + 1) & (last - first <= _SHORT)
        copies = copies_at(self.content, first, last.zip_with(is_short, first))

        def of(rows: pl.Series) -> pl.Series:
            if is_short[rows].all():
                return self._tidy(pc.take(copies, rows.to_arrow(), boundscheck=False))
            return self.between(starts[rows], ends[rows])

        return of

    def attributes(self, rows: pl.Series, shape: TagShape) -> dict[str, pl.Series]:
        """The values in the tags at `rows`, which have that shape."""
        spelling = self.spelling[rows]
        distinct = spelling if rises(spelling) else spelling.unique().sort()
        written, count = self.spellings.take(distinct.to_arrow()), distinct.len()
        numbers = up_to(count) if distinct is spelling else distinct.search_sorted(spelling)
        octets = as_octets(content := written.buffers()[2])
        if (octets == ord("'")).any():
            quoted = pl.Series(written).str.extract_all(_QUOTED).list.eval(pl.element().str.slice(1).str.head(-1))
            values = _resolved(_with_line_feeds(quoted.explode(empty_as_null=False)), self.flaws)
        else:
            quotes = places_of(octets, b'"')
            # One that has no partner is its tag's last.
            if quotes.len() // count % 2:
                quotes = quotes.filter((up_to(quotes.len()) + 1) % (quotes.len() // count) > 0)
            values = self._read(content, quotes.gather_every(2) + 1, quotes.gather_every(2, 1))
        return {
            name: values[numbers * (values.len() // count) + value]
            if isinstance(value, int)
            else pl.repeat(value, rows.len(), eager=True)
            for name, value in shape.attributes
        }

    def _joined(self, starts: pl.Series, ends: pl.Series) -> pl.Series:
        """As `between`, by copying the text after each tag and inside each CDATA section."""
        rows = pl.int_ranges(starts, ends, dtype=pl.UInt32, eager=True).explode(empty_as_null=False)
        first, last = self.edges[1:][rows * 2], self.edges[2:][rows * 2]
        if (cdata := rows.filter(self.is_cdata[rows])).len():
            inside = self.edges[cdata * 2] + len(CDATA)
            first = pl.concat([first, inside], rechunk=True).sort()
            last = pl.concat([last, self.edges[1:][cdata * 2] - len("]]>")], rechunk=True).sort()
        pieces = copies_at(self.content, first, last)
        if cdata.len() and "&" in self.marks:
            pieces = _with_plain_ampersands(pieces, all_false(first.len()).scatter(first.search_sorted(inside), True))
        bounds = bounds_of(pieces)[followed(first.search_sorted(self.edges[1:][starts * 2]), first.len())]
        return self._tidy(with_bounds(bounds, pieces.buffers()[2]))

    def _read(
        self, content: pa.Buffer, starts: pl.Series, ends: pl.Series, literal: pl.Series | None = None
    ) -> pl.Series:
        if (ends - starts).sum() <= _SHORT * starts.len():
            return self._tidy(copies_at(content, starts, ends), literal)
        return self._finish(texts_at(content, starts, ends), as_octets(content), starts, ends, self.marks, literal)

    def _tidy(self, copies: pa.StringArray, literal: pl.Series | None = None) -> pl.Series:
        bounds, octets = bounds_of(copies), as_octets(copies.buffers()[2] or b" ")
        possible = {*self.marks, _AMPERSAND} if "&" in self.marks else self.marks
        marks = {mark for mark in possible if (octets == ord(mark)).any()}
        return self._finish(pl.Series(copies.cast(pa.string_view())), octets, bounds[:-1], bounds[1:], marks, literal)

    def _finish(
        self,
        texts: pl.Series,
        octets: pl.Series,
        starts: pl.Series,
        ends: pl.Series,
        marks: set[str],
        literal: pl.Series | None,
    ) -> pl.Series:
        """Each with its entities resolved, unless its row is `literal`; stripped; and null if nothing is left."""
        is_empty, ends = starts == ends, ends - 1
        if is_empty.any():  # such a range may be at either end of `octets`
            starts, ends = (places.zip_with(~is_empty, repeated(0, 1)) for places in (starts, ends))
        # Any space begins and ends with one of these bytes.
        first, last = octets[starts], octets[ends]
        is_odd = is_empty | (first <= 32) | (last <= 32) | (first > 0xE0) | (first == 0xC2)
        is_odd |= (last > 127) & (last <= 0xAF)
        if "\r" in marks:
            texts = _with_line_feeds(texts)
        if escapes := marks - {"\r"}:
            has_any = reduce(or_, (texts.str.contains(mark, literal=True) for mark in escapes))
            if (escaped := where(has_any if literal is None else has_any.scatter(literal, False))).len():
                texts.scatter(escaped, _resolved(texts[escaped], self.flaws))
                is_odd.scatter(escaped, False)
        if is_odd.all():
            return _stripped(texts)
        return texts.scatter(odd, _stripped(texts[odd])) if (odd := where(is_odd)).len() else texts


def check_fields(count: int) -> None:
    if count > MAX_FIELDS:
        raise LimitError(f"The XML's records have more than {MAX_FIELDS:,} different fields.")


def read_tags(block: bytes | memoryview, *, mended: bool = False) -> Tags:
    """`block` is UTF-8. What stands before its first tag is left out."""
    if len(block) > _MOST_BYTES:
        raise LimitError("The XML has 2 GB or more that cannot be parted into records. Check that its tags pair up.")
    flaws: list[str] = []
    brackets = find_brackets(as_octets(block))
    if brackets.has_controls:
        flaws.append("it has control characters")
        brackets = find_brackets(as_octets(block := bytes(block).translate(None, _CONTROLS)))
    content = pa.py_buffer(block)
    edges, sections, cdata, unended, unfinished, nested = find_spans(as_octets(content), brackets, flaws)
    count = edges.len() // 2 - 1
    rows = (up_to(count) * 2).scatter(sections, 2 * count)
    places, distinct = _coded(pc.take(with_bounds(edges, content), rows.to_arrow(), boundscheck=False))
    kinds, outlines = _coded(_outlines(distinct))
    outlines = pl.Series(outlines)
    if outlines.len() > MAX_FIELDS:  # before any is looked at, with a margin for the names that are no field's
        check_fields(outlines.str.extract(r"^<([\w:.-]+)").n_unique() // 10)
    shapes = list(map(_shape, outlines))
    shape = kinds[places]
    torn = [n for n, outline in enumerate(outlines) if re.search("[\"']", outline.replace('""', ""))]
    if not mended and (torn or unended.len()):
        # An attribute's value may have a "<" or a ">", which then is not the end of its tag.
        doubted = pl.concat([edges[where(shape.is_in(torn)) * 2], unended]).sort()
        if len(escaped := _with_escaped_values(bytes(block), doubted)) > len(block):
            again = read_tags(escaped, mended=True)
            again.flaws.extend(flaws)
            return again
    flaws += filter(None, (one.flaw for one in shapes))
    is_cdata = all_false(count).scatter(cdata, True)
    return Tags(content, edges, places, distinct, shape, shapes, is_cdata, brackets.marks, flaws, unfinished, nested)


def _coded(texts: pa.StringArray) -> tuple[pl.Series, pa.StringArray]:
    """Each text's place among the distinct ones, and those."""
    coded = texts.dictionary_encode()
    return pl.Series(coded.indices.view(pa.uint32())), coded.dictionary


def _outlines(tags: pa.StringArray) -> pa.StringArray:
    """Each tag with `""` for each quoted value."""
    bounds = bounds_of(tags)
    octets = as_octets(tags.buffers()[2] or b"")[: bounds[-1]]
    quotes = places_of(octets, b'"')
    before = quotes.search_sorted(bounds)
    if (octets == ord("'")).any() or (before % 2 == 1).any() or quotes.is_empty():
        return pl.Series(tags).str.replace_all(_QUOTED, '""').to_arrow(compat_level=pl.CompatLevel.oldest())
    # Where every record has its id in a tag, this takes a third of the time.
    starts, ends = quotes.gather_every(2), quotes.gather_every(2, 1)
    kept = copies_at(tags.buffers()[2], preceded(ends, 0), followed(starts + 1, octets.len()))
    removed = (preceded(ends, 0) - bounds_of(kept)[:-1])[before // 2]
    return with_bounds(bounds - removed, kept.buffers()[2])


@lru_cache(maxsize=4096)
def _shape(outline: str) -> TagShape:
    if not (tag := _TAG.fullmatch(outline)):
        return TagShape(flaw=f"{outline[:40]!r} is no tag" if outline else None)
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
    for start in starts:
        if start >= done and (tag := _WHOLE_TAG.match(text, start) or _REGULAR_TAG.match(text, start)):
            parts += text[done : start + 1], tag[0][1:-1].replace(b"<", b"&lt;").replace(b">", b"&gt;")
            done = tag.end() - 1
    return b"".join([*parts, text[done:]])


def _with_plain_ampersands(texts: pa.StringArray, among: pl.Series) -> pa.StringArray:
    """In the texts `among`, which are those of CDATA sections."""
    _, offsets, content = texts.buffers()
    found = places_of(octets := as_octets(content), b"&")
    found = found.filter(among[bounds_of(texts).search_sorted(found, "right") - 1])
    if found.is_empty():
        return texts
    content = buffer_of(octets.scatter(found, ord(_AMPERSAND)))
    return pa.Array.from_buffers(texts.type, len(texts), [None, offsets, content])


def _resolved(texts: pl.Series, flaws: list[str]) -> pl.Series:
    """With the characters that entities stand for, and `_stripped`."""
    # The items of a product often repeat its description.
    is_new = texts.ne_missing(texts.shift())
    distinct = texts.filter(is_new).str.replace_many(_PREDEFINED)
    if (escaped := distinct.filter(distinct.str.contains(f"[&{_AMPERSAND}]"))).len():
        distinct = distinct.str.replace_many({_AMPERSAND: "&", **_other_entities(escaped, flaws)})
    return _stripped(distinct)[is_new.cum_sum() - 1]


def _stripped(texts: pl.Series) -> pl.Series:
    """Null if nothing is left."""
    texts = texts.str.strip_chars()
    return texts.zip_with(filled, texts.clear(1)) if not (filled := texts != "").all() else texts


def _with_line_feeds(texts: pl.Series) -> pl.Series:
    return texts.str.replace_all("\r\n", "\n", literal=True)


def _other_entities(texts: pl.Series, flaws: list[str]) -> dict[str, str]:
    """Characters by their number, and those that HTML names."""
    characters = {}
    for written in texts.str.extract_all(r"&(?:#?[0-9A-Za-z_]{1,32};)?").explode().drop_nulls().unique().sort():
        name = entity[1] if (entity := _ENTITY.fullmatch(written)) else ""
        if name.startswith("#"):
            characters[written] = html.unescape(written)
        elif f"{name};" in html5:
            characters[written] = html5[f"{name};"]
        if characters.get(written, "") in ("", "\ufffd") or not name.startswith("#"):
            flaws.append(f"{written!r} is no entity of XML")
    return characters
