"""XML as a row for each tag, with the text that follows it. Nothing is ever fetched, and no declared entity expanded.

It works on whole columns, since a parser that calls back for each element is several times slower than reading CSV,
and it is lenient, since many real feeds are not well-formed.
A Series is indexed as `series[rows]`, which takes a third of the time of `gather`.
"""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from html.entities import html5
from operator import and_, or_
from typing import NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from columnar_ingest.catalog.syntax.text import as_octets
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
_STEP = 2**20
_MOST_BYTES = 2 * 10**9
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
        texts: The text after each tag, with its entities.
        has_entities: Whether there is any "&".
        flaws: What is not well-formed.
        unfinished: Whether the piece ends inside a comment or a CDATA section.
        nested: Whether one of those holds the start of another.
    """

    written: pa.StringArray
    shape: pl.Series
    shapes: Sequence[TagShape]
    texts: pa.StringArray
    has_entities: bool
    flaws: list[str]
    unfinished: bool
    nested: bool

    def between(self, starts: pl.Series, ends: pl.Series) -> pl.Series:
        """All text from each tag of `starts` up to that of `ends`, stripped, or null. The ranges do not overlap."""
        places = _places(self.texts)
        return self._read(self.texts.buffers()[2], places[starts], places[ends])

    def attributes(self, rows: pl.Series, shape: TagShape) -> dict[str, pl.Series]:
        """The values in the tags at `rows`, which have that shape."""
        written = self.written.take(rows.to_arrow())
        octets = as_octets(content := written.buffers()[2])
        if (octets == ord("'")).any():
            quoted = pl.Series(written).str.extract_all(_QUOTED).list.eval(pl.element().str.slice(1).str.head(-1))
            values = _plain(quoted.explode(empty_as_null=False), self.flaws)
        else:
            quotes = _find(octets, b'"')
            # One that has no partner is its tag's last.
            if quotes.len() // rows.len() % 2:
                quotes = quotes.filter((_range(quotes.len()) + 1) % (quotes.len() // rows.len()) > 0)
            values = self._read(content, quotes.gather_every(2) + 1, quotes.gather_every(2, 1))
        return {
            name: values[_range(rows.len()) * (values.len() // rows.len()) + value]
            if isinstance(value, int)
            else pl.repeat(value, rows.len(), eager=True)
            for name, value in shape.attributes
        }

    def _read(self, content: pa.Buffer, starts: pl.Series, ends: pl.Series) -> pl.Series:
        """Each range as by `_plain`. Most are that already, and stay where they are."""
        texts, places = pl.Series(_slices(content, starts, ends)), _range(starts.len()) * 2
        octets = as_octets(content or b" ")
        # An empty range may be at either end of `content`. Any space begins and ends with one of these bytes.
        first, last = octets[starts - (starts == octets.len())], octets[ends - (ends > 0)]
        is_odd = (starts == ends) | (first <= 32) | (last <= 32) | (first > 127) | (last > 127)
        if self.has_entities:
            is_odd |= texts[places].str.contains(f"[&{_AMPERSAND}]")
        if (odd := where(is_odd)).len():
            plain = _plain(texts[odd * 2], self.flaws)
            places = places.scatter(odd, _range(odd.len()) + texts.len())
            texts = pl.concat([texts, plain], rechunk=True)
        return texts[places]


def check_fields(count: int) -> None:
    if count > MAX_FIELDS:
        raise LimitError(f"The XML's records have more than {MAX_FIELDS:,} different fields.")


def read_tags(block: bytes | memoryview, *, mended: bool = False) -> Tags:
    """`block` is UTF-8. What stands before its first tag is left out."""
    if len(block) > _MOST_BYTES:
        raise LimitError("The XML has 2 GB or more that cannot be parted into records. Check that its tags pair up.")
    flaws: list[str] = []
    octets = as_octets(text := b"".join([block, b" " * len(_CDATA)]))  # so that looking ahead needs no bounds
    if (controls := int((octets < 32).sum()) - int((octets == 10).sum())) and controls > (octets == 9).sum():
        text = text.replace(b"\r\n", b"\n")
        if len(plain := text.translate(None, _CONTROLS)) < len(text):
            flaws.append("it has control characters")
        octets = as_octets(text := plain)
    starts, ends, unended, unfinished, nested = _spans(octets, flaws)
    pieces, evens = _slices(pa.py_buffer(text), starts, ends, len(text)), _range(starts.len()) * 2
    written, texts = (pc.take(pieces, rows.to_arrow(), boundscheck=False) for rows in (evens, evens + 1))
    places, distinct = _coded(written)
    outlines = distinct.str.replace_all(_QUOTED, '""').zip_with(~distinct.str.contains("^<[!?]"), pl.Series(["<!"]))
    kinds, outlines = _coded(outlines.to_arrow(compat_level=pl.CompatLevel.oldest()))
    if outlines.len() > MAX_FIELDS:  # before any is looked at, with a margin for the names that are no field's
        check_fields(outlines.str.extract(r"^<([\w:.-]+)").n_unique() // 10)
    shapes = list(map(_shape, outlines))
    shape = kinds[places]
    torn = [n for n, outline in enumerate(outlines) if re.search("[\"']", outline.replace('""', ""))]
    if not mended and (torn or unended.len()):
        # An attribute's value may have a "<" or a ">", which then is not the end of its tag.
        escaped = _with_escaped_values(text, pl.concat([starts.filter(shape.is_in(torn)), unended]).sort())
        if len(escaped) > len(text):
            again = read_tags(escaped, mended=True)
            again.flaws.extend(flaws)
            return again
    flaws += filter(None, (one.flaw for one in shapes))
    if (has_entities := b"&" in text) and (is_cdata := distinct == _CDATA).any():
        texts = _with_plain_ampersands(texts, is_cdata[places])
    return Tags(written, shape, shapes, texts, has_entities, flaws, unfinished, nested)


def _range(length: int) -> pl.Series:
    if length > _STEP:
        return pl.int_range(length, dtype=pl.UInt32, eager=True)
    return _kept_range(length.bit_length())[:length]


@cache
def _kept_range(bits: int) -> pl.Series:
    return pl.int_range(min(2**bits, _STEP), dtype=pl.UInt32, eager=True)


def where(mask: pl.Series) -> pl.Series:
    """As `arg_true`, in a third of its time."""
    return _range(mask.len()).filter(mask)


def within(starts: pl.Series, ends: pl.Series, length: int) -> pl.Series:
    """For each of `length` rows, whether it is after one of `starts` and before the end of that range."""
    filled = ends > starts + 1
    edges = _interleaved(starts.filter(filled) + 1, ends.filter(filled), length + 1)
    is_inside = _range(len(edges)) % 2 == 1
    return pl.Series(pc.run_end_decode(pa.RunEndEncodedArray.from_arrays(edges, is_inside.to_arrow())))[:length]


def _find(octets: pl.Series, wanted: bytes) -> pl.Series:
    """Where any of the `wanted` bytes stand. Filtering a range that fits the cache is far quicker than `arg_true`."""
    places, found = _range(min(octets.len(), _STEP)), []
    for start in range(0, octets.len() or 1, _STEP):
        part = octets.slice(start, _STEP)
        found.append(places.slice(0, part.len()).filter(reduce(or_, (part == one for one in wanted))) + start)
    return pl.concat(found, rechunk=True)


class _Spans(NamedTuple):
    """Where each tag starts and ends, and where those start that meet another "<" first. The rest is as in `Tags`."""

    starts: pl.Series
    ends: pl.Series
    unended: pl.Series
    unfinished: bool = False
    nested: bool = False


def _spans(octets: pl.Series, flaws: list[str]) -> _Spans:
    """A comment counts as a tag, and so does either end of a CDATA section."""
    at = _find(octets, b"<>")
    is_end, first = octets[at] == ord(">"), octets[1:][at]
    letter, is_start = first | 32, ~is_end
    is_name = ((letter >= ord("a")) & (letter <= ord("z"))) | (first == ord("/")) | (first == ord("_")) | (first > 127)
    is_tag = is_start & is_name & is_end.shift(-1, fill_value=False)
    sections = None
    if (special := at.filter(is_start & ((first == ord("!")) | (first == ord("?"))))).len():
        sections = _sections(octets, special, at.filter(is_end))
        opening, closing = at.search_sorted(sections["start"]), at.search_sorted(sections["end"] - 1)
        is_start &= ~within(opening, closing, at.len()).scatter(opening, True)
        is_tag &= is_start
    unended = at.clear()
    if (is_stray := is_start & ~is_tag).any():
        flaws.append("a '<' starts no tag")
        unended = at.filter(is_stray & is_name)
    following = pl.concat([at[1:], at[:1]], rechunk=True)
    if sections is None:
        return _Spans(at.filter(is_tag), following.filter(is_tag) + 1, unended)
    start, end, _ = sections
    cdata = sections["cdata"] & (end <= octets.len())
    closing, last = closing.filter(cdata), end.filter(cdata) - 1
    is_tag = is_tag.scatter(opening, True).scatter(closing, True)
    following.scatter(opening, (start + len(_CDATA)).zip_with(cdata, end.clip(upper_bound=octets.len())) - 1)
    following.scatter(closing, last)
    at = at.scatter(closing, last - len("]]"))
    unfinished, nested = end[-1] > octets.len(), special.len() > sections.height
    return _Spans(at.filter(is_tag), following.filter(is_tag) + 1, unended, unfinished, nested)


def _sections(octets: pl.Series, starts: pl.Series, ends: pl.Series) -> pl.DataFrame:
    """Comments, CDATA sections and declarations. One that never ends does so past the last byte."""
    beyond = pl.Series([octets.len()], dtype=ends.dtype)

    def end_of(closing: bytes, least: int) -> pl.Series:
        found = ends[int(ends.search_sorted(len(closing))) :]
        for back, octet in enumerate(reversed(closing), 1):
            found = found.filter(octets[found - back] == octet)
        found = pl.concat([found, beyond], rechunk=True)
        return found[found.search_sorted(starts + least).clip(upper_bound=found.len() - 1)] + 1

    def opens_with(expected: bytes) -> pl.Series:
        return reduce(and_, (octets[n:][starts] == one for n, one in enumerate(expected, 2)))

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


def _interleaved(starts: pl.Series, ends: pl.Series, last: int) -> pa.Int32Array:
    """Each start and its end, and then `last`. Quickest as the halves of 64-bit numbers, the lower stored first."""
    pairs = starts.cast(pl.UInt64) + ends.cast(pl.UInt64) * 2**32
    pairs = pairs.extend_constant(last, 1).rechunk().to_arrow()
    return pa.Array.from_buffers(pa.int32(), 2 * len(pairs) - 1, [None, pairs.buffers()[1]])


def _slices(content: pa.Buffer, starts: pl.Series, ends: pl.Series, last: int | None = None) -> pa.StringArray:
    """Without a copy: each range of `content`, and after it what lies before the next, or before `last`."""
    offsets = _interleaved(starts, ends, last or (ends[-1] if ends.len() else 0))
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, [None, offsets.buffers()[1], content])


def _coded(texts: pa.StringArray) -> tuple[pl.Series, pl.Series]:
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
    for start in starts:
        if start >= done and (tag := _WHOLE_TAG.match(text, start) or _REGULAR_TAG.match(text, start)):
            parts += text[done : start + 1], tag[0][1:-1].replace(b"<", b"&lt;").replace(b">", b"&gt;")
            done = tag.end() - 1
    return b"".join([*parts, text[done:]])


def _with_plain_ampersands(texts: pa.StringArray, among: pl.Series) -> pa.StringArray:
    """In the texts `among`, which are those of CDATA sections."""
    _, offsets, content = texts.buffers()
    found = _find(octets := as_octets(content), b"&")
    found = found.filter(among[_places(texts).search_sorted(found, "right") - 1])
    if found.is_empty():
        return texts
    content = octets.scatter(found, ord(_AMPERSAND)).to_arrow().buffers()[1]
    return pa.Array.from_buffers(texts.type, len(texts), [None, offsets, content])


def _places(texts: pa.StringArray) -> pl.Series:
    """Where each text starts among their bytes, and where the last ends."""
    return pl.Series(pa.Array.from_buffers(pa.uint32(), len(texts) + 1, [None, texts.buffers()[1]]))


def _plain(texts: pl.Series, flaws: list[str]) -> pl.Series:
    """With entities resolved, stripped, and null if nothing is left."""
    if texts.str.contains("&", literal=True).any():
        texts = texts.str.replace_many(_PREDEFINED)
    if (escaped := texts.filter(texts.str.contains(f"[&{_AMPERSAND}]"))).len():
        texts = texts.str.replace_many({_AMPERSAND: "&", **_other_entities(escaped, flaws)})
    texts = texts.str.strip_chars()
    return pl.select(pl.when(texts != "").then(texts)).to_series()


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
