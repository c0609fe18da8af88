"""An XML document: which of its elements are the records, what stands around them, and whether it is whole."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import polars as pl

from columnar_ingest.catalog.lists import firsts, spread
from columnar_ingest.catalog.syntax.base import FAULT, FAULT_TYPE, Findings, column_names
from columnar_ingest.catalog.syntax.messages import WINDOW, report_error, tells_of_error
from columnar_ingest.catalog.syntax.xml_records import VALUES, Path, Piece, local_name, read_records
from columnar_ingest.catalog.syntax.xml_table import XmlTable, key_of, moved
from columnar_ingest.catalog.syntax.xml_tags import check_fields, read_tags
from columnar_ingest.errors import InputError, counted
from columnar_ingest.http.redaction import excerpt

_BLOCK = 32 * 2**20
_LEAST_BLOCK = 2**21
_HEAD = 2**16
_SAMPLE = 2**19

_NEWS = ("rss", "feed", "rdf", "channel")
_ITEMS = ("item", "entry")
_RECORDS = {**dict.fromkeys(_NEWS, _ITEMS), "ymlcatalog": ("offer",), "shop": ("SHOPITEM",)}
_USUAL = ("product", "item", "offer", "article", "artikel", "produkt", "produit", "entry", "record", "row")
_PRICE = re.compile(rb"(?i)<(?:\w+:)?price>")
_INNER_ROOT = re.compile(r"<((?:\w+:)?(?:rss|yml_catalog|RDF|feed(?=\s+xmlns)))[\s>/]")
_HIDDEN = re.compile(r"<!\[CDATA\[(.*?)(?:\]\]>|\Z)|<!--.*?(?:-->|\Z)|<!ENTITY\s(?:[^\">]|\"[^\"]*\")*+", re.DOTALL)
_OPENING = re.compile(r"<([^\W\d][\w:.-]*)(\s[^<>]*|/)?>")
_ATTRIBUTE = re.compile(r"""\s(?:\w+:)?([\w-]+)\s*=\s*["']([^"']*)""")
_GOOGLES_PREFIX = re.compile(rb"""xmlns:(\w+)\s*=\s*["'][^"']*google\.com""")
_SHORT_VALUE = re.compile(r"<(?:\w+:)?(\w+)(?:\s[^<>]*)?>\s*([^<>\s][^<>]{0,2000})</")
_PAGE = re.compile(r"(?i)html|head|body|title|meta|script|div|center|h[1-6]|p|pre|br?|font|table")
# An element of the channel or the shop, such as its title, which may stand after the records and say anything.
_METADATA = re.compile(
    r"<(\w+:\w+|title|subtitle|description|link|id|category|copyright|rights|generator|author|image|name|url|picture"
    r"|company|platform|agency|email|label)\b[^<>]*(?<!/)>.{0,4000}?</\1>",
    re.DOTALL,
)
# Their counts and their wording are their own.
_OTHER_LISTS = re.compile(
    r"<(categories|collections|promos|gifts|brands|manufacturers|vendors|currencies|stores|warehouses|shipping|filters"
    r"|facets)\b[^<>]*(?:(?<=/)>|>.*?(?:</\1>|\Z))",
    re.DOTALL | re.IGNORECASE,
)
_NOTHING_WRONG = re.compile(
    r"""<((?:error|warning|fault|exception)\w*)(?:\s+\w+=["']0["'])?\s*(?:/>|>\s*(?:0|false|no|none)?\s*</\1>)""",
    re.IGNORECASE,
)
# These tell of an error in JSON. Around XML they are as likely a currency's code or a word to the customers.
_VAGUE = ("code", "type", "level", "result", "message", "msg", "detail", "reason", "stack", "trace")


def read_xml(text: bytes, findings: Findings, records: str | None = None, threads: int = 1) -> XmlTable:
    """The elements named by `records`, as in `offer` or `shop.offers.offer`.

    By default they are those of the format that has such a root, or else those that most of the document is.
    """
    root, is_empty = _root(text)
    is_news = local_name(root) in _NEWS
    parent, names = _named(records) if records else _records(text, root)
    closing = text.rfind(f"</{root}".encode())
    is_cut = not is_empty and (
        closing < 0
        or not re.match(rb"\s*>", text[closing + len(root.encode()) + 2 :][:99])
        or _start(names).search(text, closing)
    )
    pieces = _pieces(text, parent, names, findings, threads, is_cut=bool(is_cut))
    table = _table(text, root, names[0], pieces, findings)
    if parent and not records:
        _report_others(text, parent, names[0], findings)
    if b"<!ENTITY" in text[:_HEAD]:
        findings.notes.append("The XML's DOCTYPE declares entities. It was ignored, and none was fetched or expanded.")
    elif not is_cut and (flaw := next((flaw for piece in pieces for flaw in piece.flaws), None)):
        findings.notes.append(f"The XML is not well-formed, and was read leniently: {flaw}.")
    if is_cut:
        findings.cut_off(f"The XML is cut off after {table.frame.height:,} items: </{root}> never comes.")
    elif pieces[-1].hides_more:
        findings.cut_off(
            f"The XML is damaged after {table.frame.height:,} items: a comment or a CDATA section never ends."
        )
    if unopened := sum(piece.unopened for piece in pieces):
        findings.reasons.append(f"The XML is damaged: {counted(unopened, 'item')} with no start tag could not be read.")
    if tells_of_error(tail := _METADATA.sub("", _NOTHING_WRONG.sub("", _after_records(text, names)))):
        report_error(tail, findings)
    if table.frame.is_empty() and not findings.cut:
        if records and _SHORT_VALUE.search(text[:_HEAD].decode(errors="replace")) and local_name(root) not in _RECORDS:
            raise InputError(f"The XML has no <{names[0]}>. Check `records` in the flow's configuration.")
        if _PRICE.search(text):
            usual = "<item> or <entry>" if is_news else f"<{names[0]}>"
            raise InputError(
                f"The XML has prices, but no {usual}. Name the element that holds each product as `records` in the "
                "flow's configuration."
            )
    return table


def xml_envelope(text: bytes, record: str) -> dict[str, Any]:
    """The links, attributes and short values around the records, as JSON would hold them."""
    names = _ITEMS if record in _ITEMS else (record,)
    head = text[: first.start() if (first := _start(names).search(text, 0, WINDOW)) else WINDOW]
    around = _OTHER_LISTS.sub("", _HIDDEN.sub("", head.decode(errors="replace")))
    around += _HIDDEN.sub("", _after_records(text, names))
    tags = [(local_name(tag[1]), dict(_ATTRIBUTE.findall(tag[2] or ""))) for tag in _OPENING.finditer(around)]
    values = {name: value for tag, attributes in tags if tag != "link" for name, value in attributes.items()}
    values |= _SHORT_VALUE.findall(around)
    links = [attributes for tag, attributes in tags if tag == "link"]
    return {name: value.strip() for name, value in values.items() if name.lower() not in _VAGUE} | {"link": links}


def _any_of(names: Sequence[str]) -> bytes:
    return rb"(?:\w+:)?(?i:%b)" % b"|".join(re.escape(name.encode()) for name in names)


def _start(names: Sequence[str]) -> re.Pattern[bytes]:
    return re.compile(rb"<%b[\s/>]" % _any_of(names))


def _after_records(text: bytes, names: Sequence[str]) -> str:
    *before, tail = re.split(rb"</%b\s*>" % _any_of(names), text[-WINDOW:])
    if _start(names).search(tail) or (len(text) > WINDOW and not before):
        return ""
    return _OTHER_LISTS.sub("", tail.decode(errors="replace"))


def _root(text: bytes) -> tuple[str, bool]:
    """Its name as written, and whether it is an empty element."""
    head = _HIDDEN.sub("", text[:_HEAD].decode(errors="replace"))
    first = _OPENING.search(head)
    name = first[1] if first else ""
    if local_name(name) not in _RECORDS and (inner := _INNER_ROOT.search(head)):
        return inner[1], False
    if _PAGE.fullmatch(name) or re.search("(?i)<!doctype html", head[: first.start() if first else None]):
        raise InputError("The feed is a web page. Check the flow's `url`, and that the shop lets programs fetch it.")
    if not first or tells_of_error(name):
        raise _message(text)
    return name, first[0].endswith("/>")


def _message(text: bytes) -> InputError:
    return InputError(f"The feed is no catalogue, but a message: {excerpt(text, ())!r}. Check the flow's `url`.")


def _named(records: str) -> tuple[str | None, tuple[str, ...]]:
    *above, name = re.split(r"[./]", records.strip("./$"))
    return above[-1] if above else None, (name.rpartition(":")[2],)


@dataclass
class _Kind:
    """The elements at one path: how many there are, and how many tags they hold."""

    count: int = 0
    size: int = 0
    has_fields: bool = False
    children: dict[str, "_Kind"] = field(default_factory=dict)


def _records(text: bytes, root: str) -> tuple[str | None, tuple[str, ...]]:
    """The name of the records' parent, if that matters, and the records' own."""
    known = _RECORDS.get(local_name(root))
    if known and (local_name(root) not in ("feed", "shop") or _start(known).search(text)):
        return None, known
    parent, name = _guess(text[:_SAMPLE].decode(errors="ignore").encode())
    # A long list of something else may come first.
    if len(text) > _SAMPLE and text.rfind(f"</{name}>".encode()) < len(text) // 2:
        parent, name = _guess(text[: 64 * _SAMPLE].decode(errors="ignore").encode())
    if name:
        return parent, (name.rpartition(":")[2],)
    head = _HIDDEN.sub("", text[:_HEAD].decode(errors="replace"))
    if known or len(_OPENING.findall(head)) == 1:
        return None, known or ("",)
    if _SHORT_VALUE.search(head):
        raise _message(text)
    raise InputError(
        f"The feed is XML with the root <{root[:80]}>, which is neither RSS nor Atom, and no element of it has fields. "
        "If that is an empty catalogue, name the element that holds a product as `records` in the flow's configuration."
    )


def _guess(text: bytes) -> tuple[str | None, str]:
    """From the root down through the largest children that have fields, to the first that repeats."""
    tags, stack = read_tags(text), [("", _Kind())]
    for shape in map(tags.shapes.__getitem__, tags.shape):
        if shape.opens:
            stack[-1][1].has_fields = True
            kind = stack[-1][1].children.setdefault(shape.name, _Kind())
            kind.count += 1
            kind.has_fields |= len(shape.attributes) > 1
            stack.append((shape.name, kind))
            for _, holder in stack[:8]:
                holder.size += 1 + len(shape.attributes)
        if shape.closes and shape.name in (names := [name for name, _ in stack[-8:]]):
            del stack[-1 - names[::-1].index(shape.name) :]
    path: list[str] = []
    kind = stack[0][1]
    while holders := {name: child for name, child in kind.children.items() if child.has_fields}:
        name = max(holders, key=lambda name: (local_name(name) in _USUAL, holders[name].size))
        path.append(name)
        if (kind := holders[name]).count > 1 or (len(path) > 1 and local_name(name) in _USUAL):
            break
    return (path[-2] if len(path) > 2 else None, path[-1]) if len(path) > 1 else (None, "")


def _inside(text: bytes, parent: str | None) -> tuple[int, int]:
    """From the first element `parent` to the end of the last."""
    if not (parent and (first := _start([parent.rpartition(":")[2]]).search(text))):
        return 0, len(text)
    last = text.rfind(b"</%b>" % first[0][1:-1])
    return first.end(), last if last > first.end() else len(text)


def _report_others(text: bytes, parent: str, name: str, findings: Findings) -> None:
    (start, end), closing = _inside(text, parent), re.compile(rb"</%b\s*>" % _any_of([name]))
    if closing.search(text, 0, start) or closing.search(text, end):
        findings.notes.append(
            f"The <{name}> elements outside <{parent}> were left out. If they are products too, set `records` to "
            f'"{name}" in the flow\'s configuration, and else to "{parent}.{name}".'
        )


def _pieces(
    text: bytes, parent: str | None, names: Sequence[str], findings: Findings, threads: int, *, is_cut: bool
) -> list[Piece]:
    """Read in blocks of whole records, which bounds memory. Only reading a block shows whether it was one."""
    (start, end), plain = _inside(text, parent), set(map(local_name, names))
    end = len(text) if is_cut else end
    between = re.compile(rb"</%b\s*>\s*(?=<%b[\s>])" % (_any_of(names), _any_of(names)))
    # Each block has a fixed cost, so there are few, and as many for each thread.
    size = (end - start) // threads // ((end - start) // (_BLOCK * threads) + 1)
    size = max(size, min(_BLOCK, _LEAST_BLOCK))

    def bounds() -> Iterator[int]:
        yield (at := start)
        while found := between.search(text, at + size, end):
            yield (at := found.end())
        yield end

    def read(span: tuple[int, int]) -> Piece | None:
        findings.check_cancelled()
        tags, is_last = read_tags(memoryview(text)[span[0] : span[1]]), span[1] == end
        hides_more = tags.unfinished and bool(
            re.search(rb"</?%b[\s/>]" % _any_of(names), tags.content[tags.edges[-4] :])
        )
        piece = read_records(tags, plain, is_cut=(is_cut and is_last) or hides_more)
        piece.hides_more = hides_more
        return piece if is_last or (piece.balanced and not tags.unfinished) else None

    pieces: list[Piece] = []
    pool = ThreadPoolExecutor(threads, thread_name_prefix="transform")
    try:
        spans = list(pairwise(bounds()))
        for span, piece in zip(spans, pool.map(read, spans), strict=True):
            pieces += filter(None, [piece or read((span[0], end))])
            findings.check_count(sum(one.count for one in pieces))
            if piece is None:
                break
    finally:
        pool.shutdown(cancel_futures=True)
    return pieces


def _table(text: bytes, root: str, record: str, pieces: Sequence[Piece], findings: Findings) -> XmlTable:
    count = tags = 0
    unclosed: dict[int, str] = {}
    parts: dict[Path, list[pl.DataFrame]] = {}
    for piece in pieces:
        for path, frames in piece.values.items():
            parts.setdefault(path, []).extend(moved(one, count, tags) for one in frames)
        unclosed |= {count + row: name for row, name in piece.unclosed.items()}
        count, tags = count + piece.count, tags + piece.tags
        check_fields(len(parts))
    googles = tuple(f"{prefix.decode()}:" for prefix in (b"g", *_GOOGLES_PREFIX.findall(text, 0, _HEAD)))
    values, header = _by_key({path: pl.concat(frames) for path, frames in parts.items()}, googles)
    if local_name(root) in _NEWS and record in _ITEMS:
        header = _as_news(values, header, is_googles=any(path[0].startswith(googles) for path in parts if path))
    # An element is named before an attribute that is called the same.
    keys = sorted(filter(None, header), key=lambda key: "@" in key)
    names = [header[key] for key in keys]
    cells = [
        firsts(values[key]["text"], values[key]["record"], count).alias(name)
        for key, name in zip(keys, column_names(names), strict=True)
    ]
    fields = spread(
        pl.Series(list(unclosed.values()), dtype=pl.String), pl.Series(list(unclosed), dtype=pl.UInt32), count
    )
    fault = pl.struct("field", text=pl.format("<{}>", "field"), reason=pl.lit("the element is never closed"))
    faults = fields.to_frame("field").select(pl.when(pl.col("field").is_not_null()).then(fault).cast(FAULT_TYPE))
    frame = pl.DataFrame([*cells, faults.to_series().alias(FAULT)]).rechunk()
    return XmlTable(names, frame, findings, root, record, values, partial(_beside, text, root, findings))


def _beside(text: bytes, root: str, findings: Findings, records: str) -> XmlTable:
    parent, names = _named(records)
    pieces, holder = [], (parent or names[0]).encode()
    if (start := text.find(b"<" + holder)) >= 0:
        end = text.find(b"</%b>" % holder, start) if parent else -1
        part = text[start : end + len(holder) + 3 if end > 0 else None]
        pieces = _pieces(part, parent, names, findings, 1, is_cut=False)
    return _table(text, root, names[0], pieces, findings)


def _by_key(
    parts: dict[Path, pl.DataFrame], googles: tuple[str, ...]
) -> tuple[dict[str, pl.DataFrame], dict[str, str]]:
    """The values and the name of each path. Google's own field hides one that lacks its namespace."""
    values: dict[str, pl.DataFrame] = {}
    header: dict[str, str] = {}
    for path in sorted(parts, key=lambda path: bool(path) and path[0].startswith(googles)):
        name = "/".join("@" * step.startswith("@") + step.removeprefix("@").rpartition(":")[2] for step in path)
        found, key = parts[path], key_of(name)
        if (other := values.get(key)) is not None:
            if path[0].startswith(googles):
                other = other.remove(pl.col("record").is_in(found.drop_nulls("text")["record"].implode()))
            found = pl.concat([found, other])
        values[key] = found if found["place"].is_sorted() else found.sort("place")
        header.setdefault(key, name)
    return values, header


def _as_news(values: dict[str, pl.DataFrame], header: dict[str, str], *, is_googles: bool) -> dict[str, str]:
    """Puts the values that RSS and Atom hold deeper at their fields, and gives the header."""
    for key in [key for key in values if key.endswith("/@href") and key.count("/") == 1]:
        name = key.removesuffix("/@href")
        links = values[name].join(
            values[key].select("place", href="text"), on="place", how="left", maintain_order="left"
        )
        others = values.get(f"{name}/@rel", links.clear()).filter(pl.col("text") != "alternate")["place"].implode()
        text = pl.coalesce("text", pl.when(~pl.col("place").is_in(others)).then("href"))
        values[name] = links.select("record", "place", text=text)
    # Google's, whose text is in a child, beside a word on how it was made.
    for name in ("structuredtitle", "structureddescription"):
        if (content := values.get(f"{name}/content")) is not None:
            plain = values[name].remove(pl.col("record").is_in(content["record"].implode()))
            values[name] = pl.concat([plain, content]).sort("place")
    # XML has no header, so a field that every item lacks must not make the feed look like another kind.
    telling = {name: name for name in ("id", "title", "price") if is_googles or name in values}
    for name in telling:
        values.setdefault(name, pl.DataFrame(schema=VALUES))
    return telling | {key: name for key, name in header.items() if values[key]["text"].count()}
