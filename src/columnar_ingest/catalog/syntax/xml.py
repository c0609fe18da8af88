"""RSS and Atom: the direct children of each `item` or `entry`."""

import html
import io
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from html.entities import html5
from itertools import islice
from typing import Any

import polars as pl
from lxml import etree

from columnar_ingest.catalog.syntax.base import FAULT, FAULT_TYPE, Findings, Table, plain_name
from columnar_ingest.catalog.syntax.messages import WINDOW, report_error, tells_of_error
from columnar_ingest.errors import InputError, LimitError
from columnar_ingest.http.redaction import excerpt

MAX_FIELDS = 1000
_MAX_UNCLOSED = 20

_ITEMS = ("{*}item", "{*}entry")
_PRICE = re.compile(rb"(?i)<(?:\w+:)?price>")
_ROOT = re.compile(rb"<(?:\w+:)?(rss|feed|RDF|channel)[\s>/]")
_HIDDEN = re.compile(r"<!\[CDATA\[(.*?)(?:\]\]>|\Z)|<!--.*?(?:-->|\Z)", re.DOTALL)
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_ITEM_START = re.compile(r"<(?:\w+:)?(?:item|entry)(?:\s[^<>]*)?>")
_ITEM_END = re.compile(r"</(?:\w+:)?(?:item|entry)\s*>")
_OPENING = re.compile(r"<([^\W\d][\w:.-]*)(\s[^<>]*|/)?>")
_MARKUP = re.compile(r"</?[^\W\d][\w:.-]*(?:\s[^<>]*|/)?>")
_ATTRIBUTE = re.compile(r"""\s(href|rel)\s*=\s*["']([^"']*)""")
_ENTITY = re.compile(r"&(#[0-9]{1,8}|#[xX][0-9a-fA-F]{1,8}|\w{1,32});")
# Google's, whose text is in a child, beside a word on how it was made.
_STRUCTURED = ("structured_title", "structured_description")
_CONTENT = re.compile(r"<(?:\w+:)?content(?:\s[^<>]*)?>(.*)</(?:\w+:)?content>", re.DOTALL)
_ANY_ITEM = re.compile(rb"<(?:\w+:)?(?:item|entry)[\s/>]")
_SHORT_VALUE = re.compile(r"<(?:\w+:)?(\w+)(?:\s[^<>]*)?>\s*([^<>\s][^<>]{0,2000})</")
_PAGE = re.compile(r"(?i)html|head|body|title|meta|script|div|center|h[1-6]|p|pre|br?|font|table")
# An element of the channel, such as its title, which may stand after the items and say anything.
_METADATA = re.compile(
    r"<(\w+:\w+|title|subtitle|description|link|id|category|copyright|rights|generator|author|image)\b[^<>]*"
    r"(?<!/)>.{0,4000}?</\1>",
    re.DOTALL,
)

# An item's fields in order: the name as written, with its prefix, and the text.
Fields = list[tuple[str, str]]


def read_xml(text: bytes, findings: Findings) -> Table:
    root = _ROOT.search(text, 0, 2**16)
    if root is None:
        raise _no_feed(text)
    if len(text) > findings.max_records and text.count(b"item") + text.count(b"entry") > findings.max_records:
        findings.check_count(sum(1 for _ in islice(_ANY_ITEM.finditer(text), findings.max_records + 1)))
    table = _items(text, root, findings)
    if tells_of_error(tail := _METADATA.sub("", _after_items(text))):
        report_error(tail, findings)
    if table.frame.is_empty() and not findings.cut and _PRICE.search(text):
        raise InputError(
            "The XML has prices, but no <item> or <entry>. RSS and Atom hold each product in one of those."
        )
    return table


def xml_envelope(text: bytes) -> dict[str, Any]:
    """The channel's own links and short values, such as OpenSearch's `totalResults`, as JSON would hold them."""
    head = text[: item.start() if (item := _ANY_ITEM.search(text, 0, WINDOW)) else WINDOW].decode(errors="replace")
    around = _HIDDEN.sub("", head + _after_items(text))
    links = [dict(_ATTRIBUTE.findall(tag[2] or "")) for tag in _OPENING.finditer(around) if _local(tag[1]) == "link"]
    return {**dict(_SHORT_VALUE.findall(around)), "link": links}


def _after_items(text: bytes) -> str:
    *before, tail = _ITEM_END.split(text[-WINDOW:].decode(errors="replace"))
    return "" if _ITEM_START.search(tail) or (len(text) > WINDOW and not before) else tail


def _no_feed(text: bytes) -> InputError:
    first = _OPENING.search(_HIDDEN.sub("", text[: 2**16].decode(errors="replace")))
    name = first[1][:80] if first else ""
    if _PAGE.fullmatch(name) or re.search(rb"(?i)<!doctype html", text[:2048]):
        return InputError("The feed is a web page. Check the flow's `url`, and that the shop lets programs fetch it.")
    if not name or tells_of_error(name):
        return InputError(f"The feed is no catalogue, but a message: {excerpt(text, ())!r}. Check the flow's `url`.")
    return InputError(
        f"The feed is XML with the root <{name}>, which is neither RSS nor Atom, and no other XML is read. "
        "Have the shop export a Google Merchant feed, or any CSV or JSON, whose fields `columns` can map."
    )


def _items(text: bytes, root: re.Match[bytes], findings: Findings) -> Table:
    if b"<!DOCTYPE" in text[: root.start()]:
        findings.notes.append("The XML has a DOCTYPE. It was ignored, and no entity was fetched or expanded.")
    else:
        try:
            return _table(_parsed_items(text), findings)
        except etree.XMLSyntaxError as error:
            findings.notes.append(f"The XML is not well-formed, and was read leniently: {error.msg[:200]}")
    return _table(_scanned_items(text[root.start() :].decode(), root[1].decode(), findings), findings)


def _parsed_items(text: bytes) -> Iterator[Fields]:
    events = etree.iterparse(
        io.BytesIO(text),
        tag=_ITEMS,
        encoding="utf-8",
        resolve_entities=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    for _, item in events:
        if next(item.iterancestors(*_ITEMS), None) is not None:
            continue
        yield [
            (_prefixed(str(child.tag)), _inner_text(child) if len(child) else child.text or _link(child.attrib))
            for child in item
        ]
        item.clear()


def _inner_text(element: Any) -> str:
    content = element.find("{*}content") if str(element.tag).endswith(_STRUCTURED) else None
    return "".join((element if content is None else content).itertext())


@lru_cache(maxsize=MAX_FIELDS)
def _prefixed(tag: str) -> str:
    namespace, _, name = tag.rpartition("}")
    return f"g:{name}" if "google.com" in namespace else name


def _link(attributes: Any) -> str:
    return str(attributes.get("href", "")) if attributes.get("rel", "alternate") == "alternate" else ""


def _scanned_items(text: str, root: str, findings: Findings) -> Iterator[Fields]:
    """Items by their tags alone. lxml's recovery drops entities, and nests what follows a `<br>` inside it."""
    text = _HIDDEN.sub(lambda hidden: html.escape(hidden[1] or "", quote=False), _CONTROL.sub("", text))
    head, *items = _ITEM_START.split(text.replace("\r\n", "\n"))
    if not re.search(rf"</(?:\w+:)?{root}\s*>", items[-1] if items else head):
        if items and not _ITEM_END.search(items[-1]):
            items.pop()
        findings.cut_off(f"The XML is cut off after {len(items):,} items: </{root}> never comes.")
    for item in items:
        yield list(_scanned_fields(_ITEM_END.split(item, maxsplit=1)[0]))


def _scanned_fields(item: str) -> Iterator[tuple[str, str]]:
    position = unclosed = 0
    while unclosed < _MAX_UNCLOSED and (opening := _OPENING.search(item, position)):
        name, attributes, position = opening[1], opening[2] or "", opening.end()
        if attributes.endswith("/"):
            yield name, _unescaped(_link(dict(_ATTRIBUTE.findall(attributes))))
        elif (end := item.find(f"</{name}>", position)) >= 0:
            inner = _CONTENT.search(item, position, end) if name.endswith(_STRUCTURED) else None
            content = _MARKUP.sub("", inner[1] if inner else item[position:end]) or _link(
                dict(_ATTRIBUTE.findall(attributes))
            )
            yield name, _unescaped(content)
            position = end
        else:
            unclosed += 1
            yield FAULT, name


def _unescaped(text: str) -> str:
    def resolve(entity: re.Match[str]) -> str:
        return html.unescape(entity[0]) if entity[1].startswith("#") else html5.get(f"{entity[1]};", entity[0])

    return _ENTITY.sub(resolve, text) if "&" in text else text


def _local(name: str) -> str:
    return plain_name(name.rpartition(":")[2])


def _table(items: Iterable[Fields], findings: Findings) -> Table:
    """Of a repeated field the first counts, and Google's own before one without its namespace."""
    columns: dict[str, dict[int, str]] = {}
    count = 0
    for fields in items:
        findings.check_cancelled()
        for name, value in fields:
            values = columns.setdefault(name, {})
            if value := value.strip():
                values.setdefault(count, value)
        if len(columns) > MAX_FIELDS:
            raise LimitError(f"The XML's items have more than {MAX_FIELDS:,} different fields.")
        count += 1
    unclosed = columns.pop(FAULT, {})
    # XML has no header, so a field that every item lacks must not make the feed look like another kind.
    is_googles = any(name.startswith("g:") for name in columns)
    telling = [name for name in ("id", "title", "price") if is_googles or name in map(_local, columns)]
    merged: dict[str, dict[int, str]] = {name: {} for name in telling}
    for name in sorted(filter(columns.get, columns), key=lambda name: name.startswith("g:")):
        merged.setdefault(_local(name), {}).update(columns[name])
    cells = [pl.Series(name, list(map(values.get, range(count))), pl.String) for name, values in merged.items()]
    faults = pl.Series("field", list(map(unclosed.get, range(count))), pl.String).to_frame()
    fault = pl.struct("field", text=pl.format("<{}>", "field"), reason=pl.lit("the element is never closed"))
    column = faults.select(pl.when(pl.col("field").is_not_null()).then(fault).cast(FAULT_TYPE).alias(FAULT))
    return Table(list(merged), pl.DataFrame([*cells, column.to_series()]), findings)
