"""What the kernel should answer, in plain Python. `compare` holds the parser here to Python's `json`."""

import json
import re
from codecs import BOM_UTF8
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from columnar_ingest.paths import Elements, Index, Key, NamedBy, Pick, Values
from columnar_ingest.reader.flaws import REASONS, Fault
from columnar_ingest.reader.kernel import Flaw, Oddity, Spelling

_BLANKS = re.compile(rb"[ \t\r\n]*")
_SPACES = re.compile(rb"[ \t]*")
_LINE = re.compile(rb"[^\r\n]*")
_STRING_START = re.compile(rb'"(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+')
_PLAIN = re.compile(rb"[^\\\x00-\x1f\x80-\xff]*")
_ESCAPE_START = re.compile(rb"\\(?:u[0-9a-fA-F]{0,3})?")
_NUMBER_START = re.compile(rb"-?(?:(0|[0-9]+)(?:\.(?![0-9])|(?:\.[0-9]+)?(?:[eE][-+]?([0-9]*))?))?")
_WORDS = (b"true", b"false", b"null", b"NaN", b"Infinity", b"-Infinity")
_SURROGATE = re.compile("[\ud800-\udfff]")
_REREADS = 4
_EXCERPT = 500


@dataclass
class Node:
    """A value. A container that is open at a fault is not `whole`, and runs to the document's end."""

    start: int
    source: bytes = b""
    whole: bool = True
    key: "Node | None" = None
    children: list = field(default_factory=list)

    @cached_property
    def kind(self):
        return {b"{": dict, b"[": list, b'"': str, b"n": None}.get(self.source[:1], "bare")

    @cached_property
    def text(self):
        """A scalar as paths compare it. Bytes that are not UTF-8 stay as they are."""
        if self.kind is not str:
            return self.source
        parts = re.split(rb"([\x80-\xff]+)", self.source[1:-1])
        parts[::2] = [mended(json.loads(f'"{part.decode()}"', strict=False)).encode() for part in parts[::2]]
        return b"".join(parts)


def mended(text):
    return _SURROGATE.sub("\ufffd", text)


def is_utf8(data):
    return data.decode(errors="ignore").encode() == data


class _Refused(Exception):
    pass


class Document:
    """`root` has what stands before the `fault`. Unless it is `alone`, more may follow the value, from `at` on."""

    def __init__(self, body, nesting=2**31, *, alone=True):
        self.body, self.nesting, self.fault = body, nesting, None
        self.at = len(BOM_UTF8) if body.startswith(BOM_UTF8) else 0
        self.oddities = Oddity.BOM if self.at else Oddity(0)
        found = []
        try:
            if not self._next():
                self.at = 0
                self._refuse(Flaw.EMPTY)
            self._value(found, None, 0)
            if alone and self._next():
                self._refuse(Flaw.TRAILING)
        except _Refused:
            pass
        self.root = found[0] if found else None

    def _refuse(self, flaw):
        self.fault = Fault(Flaw.CUT if self.at == len(self.body) and flaw is not Flaw.EMPTY else flaw, self.at)
        raise _Refused

    def _next(self):
        self.at = _BLANKS.match(self.body, self.at).end()
        return self.body[self.at : self.at + 1]

    def _take(self, byte, flaw):
        if self._next() != byte:
            self._refuse(flaw)
        self.at += 1

    def _value(self, siblings, key, depth):
        first = self._next()
        if first not in (b"{", b"["):
            node = self._string() if first == b'"' else self._bare()
            if depth and self.at == len(self.body) and node.source[-1:].isdigit():
                self._refuse(Flaw.CUT)
            node.key = key
            siblings.append(node)
            return
        if depth >= self.nesting:
            self._refuse(Flaw.TOO_DEEP)
        siblings.append(node := Node(self.at, self.body[self.at :], False, key))
        self.at += 1
        while self._next() != (b"}" if first == b"{" else b"]"):
            if node.children:
                self._take(b",", Flaw.COMMA)
            self._value(node.children, self._key() if first == b"{" else None, depth + 1)
        self.at += 1
        node.source, node.whole = self.body[node.start : self.at], True

    def _key(self):
        if self._next() != b'"':
            self._refuse(Flaw.KEY)
        key = self._string()
        self._take(b":", Flaw.COLON)
        return key

    def _string(self):
        start, self.at = self.at, _STRING_START.match(self.body, self.at).end()
        if escape := _ESCAPE_START.match(self.body, self.at):
            self.at = escape.end()
            self._refuse(Flaw.ESCAPE)
        self._take(b'"', Flaw.CUT)
        source = self.body[start : self.at]
        if _PLAIN.fullmatch(source):
            return Node(start, source)
        text = json.loads(source.decode(errors="replace"), strict=False)
        self._note(Oddity.ESCAPE, b"\\" in source)
        self._note(Oddity.CONTROL, min(source) < 32)
        self._note(Oddity.NUL, "\0" in text)
        self._note(Oddity.SURROGATE, _SURROGATE.search(text))
        self._note(Oddity.NOT_UTF8, not is_utf8(source))
        return Node(start, source)

    def _bare(self):
        start, number = self.at, _NUMBER_START.match(self.body, self.at)
        if number[0] and not self.body.startswith(b"-I", start):
            self.at = number.end()
            if not number[0][-1:].isdigit():
                self._refuse(Flaw.DIGIT)
            self._note(Oddity.WIDE_NUMBER, len(number[1]) > 18 or len(number[2] or b"") > 2)
        else:
            while self.at < len(self.body) and any(word.startswith(self.body[start : self.at + 1]) for word in _WORDS):
                self.at += 1
            if self.body[start : self.at] not in _WORDS:
                self._refuse(Flaw.VALUE)
            self._note(Oddity.NOT_FINITE, self.body[start : self.at] in _WORDS[3:])
        return Node(start, self.body[start : self.at])

    def _note(self, oddity, is_there):
        if is_there:
            self.oddities |= oddity


@lru_cache(maxsize=256)
def _parsed(body, nesting):
    return Document(body, nesting)


def parsed(body, nesting=2**31):
    return _parsed(body, nesting)


@lru_cache(maxsize=256)
def lines(body, nesting):
    """The offset and text of each good line, the fault of each other by its number, and the good ones' oddities."""
    good, faults, oddities, at, reread = [], {}, 0, 0, 0
    while (at := _BLANKS.match(body, at).end()) < len(body):
        end = _LINE.match(body, at).end()
        line = Document(body[at : end if reread // _REREADS > len(body) else None], nesting, alone=False)
        stop = at + line.at if line.fault else _SPACES.match(body, at + line.at).end()
        if not line.fault and body[stop : stop + 1] in b"\r\n":
            good.append((at + line.root.start, line.root.source))
            oddities, at = oddities | line.oddities, stop
            continue
        flaw = line.fault.flaw if line.fault else Flaw.TRAILING
        faults[len(good) + len(faults) + 1] = Fault(flaw, min(stop, end))
        if flaw is Flaw.TOO_DEEP:
            break
        at, reread = end, reread + max(stop - end, 0)
    return good, faults, oddities


@dataclass
class End:
    """Where one way along a path ended: `trail` has the start, and the value after each step that was taken.

    `node` is None if nothing is there. With a `flaw`, it is the value that has the wrong shape for the next step.
    """

    trail: list
    node: Node | None
    flaw: Flaw | None = None

    @property
    def is_null(self):
        return self.node is None or self.node.kind is None


def is_wildcard(step):
    return isinstance(step, Values | Elements)


def _wildcards(steps):
    return sum(map(is_wildcard, steps))


def ends(origin, steps, trail=None, record=None):
    trail = trail or [origin]
    node = trail[-1]
    if node is None or len(trail) > len(steps):
        return [End(trail, node)]
    if node.kind is None:
        return [End(trail, None)]
    step = steps[len(trail) - 1]
    shape, flaw = (list, Flaw.NOT_LIST) if isinstance(step, Index | Pick | Elements) else (dict, Flaw.NOT_OBJECT)
    if node.kind is not shape and node.source != b'""':
        return [End(trail, node, flaw)]
    named = record and isinstance(step, NamedBy) and scalar(record, step.field.steps)
    found = children(node, step, record if isinstance(named, bytes) else origin)
    return [end for child in found for end in ends(origin, steps, [*trail, child], record)]


def children(node, step, origin):
    match step:
        case Key(name):
            found = [child for child in node.children if child.key.text == name.encode()][-1:]
        case NamedBy(path):
            found = [child for child in node.children if child.key.text == scalar(origin, path.steps)][-1:]
        case Index(position):
            found = [node.children[position]] if -len(node.children) <= position < len(node.children) else []
        case Pick(path, equals):
            found = [child for child in node.children if scalar(child, path.steps) == equals.encode()][:1]
        case _:
            return node.children
    return found or [None]


def scalar(origin, steps):
    (end,) = ends(origin, steps)
    return None if end.flaw or end.is_null or end.node.kind in (dict, list) else end.node.text


def values(root, steps):
    return [end.node for end in ends(root, steps) if end.node and not end.flaw]


def holder(root, steps):
    """What stands before the first wildcard. A null cannot hold that wildcard's items."""
    before = next((n for n, step in enumerate(steps) if is_wildcard(step)), len(steps))
    found = values(root, steps[:before])
    return found[0] if found and (before == len(steps) or found[0].kind is not None) else None


def records(root, steps, *, as_rows=False):
    """Each record with its trail; how many were null; and each flaw with its node."""
    found, nulls, flaws = [], 0, []
    for end in ends(root, steps):
        among_others = _wildcards(steps[: len(end.trail) - 1]) > 0
        if end.flaw or end.is_null:
            nulls += among_others and _wildcards(steps) == 1
            if end.flaw or not among_others:
                flaws.append((end.flaw, end.node) if end.flaw else (Flaw.NO_RECORDS, None))
        elif end.node.kind is list:
            nulls += sum(child.kind is None for child in end.node.children)
            found += [(child, end.trail) for child in end.node.children if child.kind is not None]
        elif end.node.kind is dict or (among_others and (not as_rows or steps[-1] == Elements())):
            found.append((end.node, end.trail))
        else:
            flaws.append((Flaw.NOT_LIST, end.node))
    return [(node, trail) for node, trail in found if node.whole], nulls, flaws


def columns(bodies, requests, steps, wanted):
    """The rows, and the flaws as (document, record, column, text, reason)."""
    rows, flaws = [], []
    for number, (body, request) in enumerate(zip(bodies, requests, strict=True)):
        document = parsed(body)
        if fault := document.fault:
            reason = f"not JSON: {REASONS[fault.flaw]} at byte {fault.offset}"
            flaws.append((number, None, None, excerpt(body), reason))
            continue
        found, _, misfits = records(document.root, steps, as_rows=True)
        flaws += {(number, None, None, excerpt(node.source) if node else "", REASONS[flaw]) for flaw, node in misfits}
        asked = parsed(request).root
        for position, (record, trail) in enumerate(found):
            rows.append({"$document": number, "$record": position})
            for name, one in wanted.items():
                misfits = []
                origin = {"": record, "$request": asked}.get(one.scope) or _origin(one.scope, steps, trail)
                rows[-1][name] = _cell(origin, one, misfits)
                cell = rows[-1][name]
                if one.record_keys and not misfits and {*(cell if isinstance(cell, list) else [cell])} <= {None}:
                    looked_up = _cell(origin, one, misfits, record)
                    rows[-1][name] = cell if looked_up is None else looked_up
                misfits = misfits[:1] if one.scope else misfits
                flaws += [(number, position, name, excerpt(node.source), REASONS[flaw]) for flaw, node in misfits]
    return rows, flaws


def excerpt(source):
    text = mended(source[: _EXCERPT + 4].decode(errors="surrogateescape"))
    size = 0
    for length, character in enumerate(text):
        if size >= _EXCERPT:
            return text[:length]
        size += len(character.encode())
    return text


def _origin(scope, steps, trail):
    if scope == "$key":
        return [node for step, node in zip(steps, trail[1:], strict=True) if step == Values()][-1].key
    holders = [node for step, node in zip(steps, trail, strict=False) if isinstance(step, Key)]
    return holders[-1] if holders and scope == "$parent" else trail[0]


def _cell(origin, wanted, flaws, record=None):
    steps = wanted.path.steps
    found = ends(origin, steps, record=record)
    if not found or _wildcards(steps[: len(found[0].trail) - 1]):
        kept = [end for end in found if end.node or not _wildcards(steps[len(end.trail) - 1 :])]
        return [_text(end, wanted.spelling, flaws) for end in kept]
    return _text(found[0], wanted.spelling, flaws)


def _text(end, spelling, flaws):
    if end.is_null:
        return None
    refused = {} if spelling == Spelling.VERBATIM else {dict: Flaw.IS_OBJECT, list: Flaw.IS_LIST}
    flaw = end.flaw or refused.get(end.node.kind)
    if flaw or not is_utf8(end.node.source):
        flaws.append((flaw or Flaw.NOT_UNICODE, end.node))
        return None
    if spelling == Spelling.VERBATIM:
        return end.node.source.decode()
    return '"' * (spelling == Spelling.MARKED and end.node.kind is str) + end.node.text.decode()
