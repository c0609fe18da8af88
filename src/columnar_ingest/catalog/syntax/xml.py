"""RSS and Atom: the direct children of each `item` or `entry`."""

import html
import io
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from html.entities import html5
from typing import Any

import polars as pl
from lxml import etree

from columnar_ingest.catalog.syntax.base import FAULT, FAULT_TYPE, Findings, Table, plain_name
from columnar_ingest.errors import InputError, LimitError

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

# An item's fields in order: the name as written, with its prefix, and the text.
Fields = list[tuple[str, str]]


def read_xml(text: bytes, findings: Findings) -> Table:
    root = _ROOT.search(text, 0, 2**16)
    if root is None:
        kind = "a web page" if re.search(rb"(?i)<(!doctype )?html", text[:2048]) else "XML, but neither RSS nor Atom"
        raise InputError(f"The feed is {kind}. Check the flow's `url`, and that the shop lets programs fetch it.")
    table = _items(text, root, findings)
    if table.frame.is_empty() and not findings.cut and _PRICE.search(text):
        raise InputError(
            "The XML has prices, but no <item> or <entry>. RSS and Atom hold each product in one of those."
        )
    return table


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
            (_prefixed(str(child.tag)), "".join(child.itertext()) if len(child) else child.text or _link(child.attrib))
            for child in item
        ]
        item.clear()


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
            content = _MARKUP.sub("", item[position:end]) or _link(dict(_ATTRIBUTE.findall(attributes)))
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
