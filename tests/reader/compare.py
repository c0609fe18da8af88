"""One check for each kind of question: the kernel, the model and Python's `json` must give the same answer."""

import json
from codecs import BOM_UTF8
from collections import Counter
from contextlib import contextmanager
from decimal import Decimal
from unittest.mock import patch

from columnar_ingest.paths import parse_path
from columnar_ingest.reader import columns, document, plan
from columnar_ingest.reader.columns import ColumnReader, Wanted
from columnar_ingest.reader.document import read_document, read_lines, read_list
from columnar_ingest.reader.kernel import ANY_DEPTH, Flaw, Oddity, Texts, address_of
from tests.reader import model

REFUSED = object()


@contextmanager
def reading(*, portable):
    """Read on one of the two paths, and check every byte of each Arrow array before Polars trusts it."""

    def validated(column, unchecked=columns._array):
        (array := unchecked(column)).validate(full=True)
        return array

    document._plan.cache_clear()
    try:
        with patch.object(plan, "PORTABLE", portable), patch.object(columns, "_array", validated):
            yield
    finally:
        document._plan.cache_clear()


def by_json(body):
    """With every member of an object, and with numbers as their text."""
    numbers = dict.fromkeys(("parse_int", "parse_float", "parse_constant"), str.encode)
    text = body.removeprefix(BOM_UTF8).decode(errors="replace")
    try:
        return json.loads(text, strict=False, object_pairs_hook=tuple, **numbers)
    except json.JSONDecodeError:
        return REFUSED


def check_document(body, nesting=ANY_DEPTH):
    """Returns the fault."""
    expected, (found, fault) = model.parsed(body, nesting), read_document(body, nesting)
    assert fault == expected.fault
    if body.lstrip(b" \t\r\n").startswith(b"["):
        whole, elements, its_fault = read_list(body, nesting)
        assert (whole.oddities, its_fault) == (found.oddities, fault)
        assert list(elements) == [
            node.source for node in model.values(expected.root, parse_path("[*]").steps) if node.whole
        ]
    if fault:
        assert fault.flaw is Flaw.TOO_DEEP or by_json(body) is REFUSED
        return fault
    assert _mended(by_json(body)) == _decoded(expected.root)
    assert (found.start, body[found.start : found.end]) == (expected.root.start, expected.root.source)
    assert Oddity(found.oddities) == expected.oddities
    assert repr(found.load()) == repr(_loaded(by_json(body)))
    if found.is_object:
        members = [(key, value.start) for key, value in found.members()]
        assert members == [(_decoded(child.key), child.start) for child in expected.root.children]
    return None


def check_path(body, path, id_paths=(), nesting=ANY_DEPTH):
    """Values, records and ids, also of what stands before a fault. Returns how many values there were."""
    root, steps, found = model.parsed(body, nesting).root, parse_path(path).steps, read_document(body, nesting)[0]
    values = model.values(root, steps)
    assert _places(body, found.values(path)) == [(node.start, node.source) for node in values]
    assert list(found.values(path, only_whole=True)) == [node.source for node in values if node.whole]

    records, nulls, _ = model.records(root, steps)
    assert _places(body, found.records(path)) == [(node.start, node.source) for node, _ in records]

    ids, holder = found.ids(path, tuple(id_paths)), model.holder(root, steps)
    parts = [tuple(model.scalar(node, parse_path(one).steps) or b"" for one in id_paths) for node, _ in records]
    names = [part if any(part) else position for position, part in enumerate(parts)]
    assert [ids.hashes.index(one) for one in ids.hashes] == [names.index(name) for name in names]
    assert (ids.nulls, ids.without_id) == (nulls, sum(not any(part) for part in parts))
    assert (ids.holder and list(ids.holder.texts)) == (holder and [holder.source])
    return len(values)


def check_lines(body, nesting=ANY_DEPTH):
    whole, lines, faults = read_lines(body, nesting)
    assert (_places(body, lines), faults, whole.oddities) == model.lines(body, nesting)
    assert repr(whole.load_all(lines)) == repr([_loaded(by_json(line)) for line in lines])


def check_columns(bodies, requests, records, fields):
    """`fields` has each column's path, and its spelling. Returns how many rows there were."""
    parsed = [(Wanted.parse(path), spelling) for path, spelling in fields]
    wanted = {f"c{n}": Wanted(one.scope, one.path, spelling) for n, (one, spelling) in enumerate(parsed)}
    found = ColumnReader(records, wanted)(Texts.of(bodies), requests=Texts.of(requests))
    rows, flaws = model.columns(bodies, requests, parse_path(records).steps, wanted)
    assert found.records.to_dicts() == rows
    assert Counter(found.flaws.rows()) == Counter(flaws)
    return len(rows)


def _places(body, texts):
    return [(address - address_of(body), text) for address, text in zip(texts.spans[::2], texts, strict=True)]


def _decoded(node):
    if node.kind is dict:
        return tuple((_decoded(child.key), _decoded(child)) for child in node.children)
    if node.kind is list:
        return [_decoded(child) for child in node.children]
    if node.kind is str:
        return node.text.decode(errors="replace")
    return {b"true": True, b"false": False, b"null": None}.get(node.source, node.source)


def _mended(value):
    if isinstance(value, tuple | list):
        return type(value)(map(_mended, value))
    return model.mended(value) if isinstance(value, str) else value


def _loaded(value):
    if isinstance(value, tuple):
        return {_mended(key): _loaded(member) for key, member in value}
    if isinstance(value, list):
        return [_loaded(element) for element in value]
    if isinstance(value, bytes):
        return Decimal(value.decode()) if len(value) > 640 and value.lstrip(b"-").isdigit() else json.loads(value)
    return _mended(value)
