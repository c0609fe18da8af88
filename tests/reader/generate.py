"""Paths that fit a document, and damage to one, for the Hypothesis tests and the fuzzer alike."""

import json
import re

from columnar_ingest.paths import Values, parse_path
from columnar_ingest.reader.kernel import Spelling
from tests.reader import model

KEYS = ("a", "b", "id", "1", "true", "é", "😀", "", "a.b", 'q"\\', "\n", "\ufffd", "a_key_of_over_sixteen_bytes")
ESCAPES = rb"""\" \\ \/ \b \f \n \r \t \u0000 \u0061 \u007F \u0080 \u07ff \u0800 \uD7FF \uE000 \uFFFF \\ud800
    \ud800 \uDBFF \udc00 \uDFFF \ud83d\ude00 \uDBFF\uDFFF \ud800\udc00 \ud800\ud800 \ud800\n""".split()
UTF8 = [character.encode() for character in "\0\t\n\r\x1f \x7f\x80\u07ff\u0800\ud7ff\ue000\ufeff\U00010000\U0010ffff"]
NOT_UTF8 = b"""\x80 \xbf \xc0\x80 \xc1\xbf \xc2 \xe0\x9f\xbf \xe2\x82 \xed\xa0\x80 \xf0\x8f\xbf\xbf \xf0\x9f\x98
    \xf4\x90\x80\x80 \xf5\x80\x80\x80 \xff""".split()
BARE = b"""null true false 0 -0 1 -1 1.50 -0.0 1e2 1E+2 1e-99 1e100 1e999 999999999999999999 -9999999999999999999
    18446744073709551616 0.1234567890123456789012 NaN Infinity -Infinity""".split()
_TOKENS = (
    *rb'{ } [ ] , : " "" {} [] \ \u \u12 \x - + . e E 00 / nul -I -NaN "a": ,"a":1'.split(),
    *(b"\xef\xbb\xbf", b"\x0b", b"\x0c", b"\r\n", b"\n[\n", b"x" * 15, b"x" * 16),
    *ESCAPES,
    *UTF8,
    *NOT_UTF8,
    *BARE,
)
_PLAIN = re.compile(r"\w+")


def damaged(random, body, other=b""):
    start = random.randint(0, len(body))
    end = min(start + random.choice((0, 1, 1, 2, 8, 40)), len(body))
    match random.randrange(7):
        case 0:
            return body[:start]
        case 1:
            middle = b""
        case 2:
            middle = bytes([random.randrange(256)])
        case 3:
            middle = body[start:end] * random.choice((2, 3, 17))
        case 4:
            middle = other[random.randint(0, len(other)) :][: random.randint(1, 60)]
        case _:
            middle = random.choice(_TOKENS)
    return body[:start] + middle + body[end:]


def grafted(random, body, other):
    """With a value swapped for, or followed by, a scalar or a value of `other`. Valid JSON stays valid."""
    ours, theirs = (_all(model.parsed(one).root) for one in (body, other))
    if not ours or not theirs:
        return body
    old, new = random.choice(ours), random.choice((random.choice(theirs).source, random.choice(BARE), b'""'))
    if old is not ours[0] and random.randrange(2):
        new = old.source + b"," + (old.key.source + b":" if old.key else b"") + new
    return body[: old.start] + new + body[old.start + len(old.source) :]


def path(random, origin, *, many=True, longest=4):
    """A path that mostly follows what is there, and sometimes strays."""
    text, node = "$", origin
    for _ in range(longest):
        is_container = node is not None and node.kind in (dict, list)
        if random.randrange(6) >= (5 if is_container else 1):
            break
        child = random.choice(node.children) if node and node.children else None
        is_list = node.kind is list if is_container and random.randrange(10) < 9 else random.randrange(2)
        form = random.randrange(5 if many else 3)
        if form >= 3:
            text += "[*]" if is_list else ".*"
        elif is_list and form == 0:
            field, value = _field(random, child)
            text += f"[{field}={json.dumps(_name(random, value))}]"
        elif is_list:
            text += f"[{random.randint(-3, 2)}]"
        elif form == 0:
            text += f".{{{_field(random, origin, child and child.key, nested='[')[0]}}}"
        else:
            text += f"[{json.dumps(_name(random, child and child.key))}]"
        found = model.values(origin, parse_path(text).steps)
        node = random.choice(found) if found else None
    return text


def questions(random, body, request):
    """A path to records, the paths of their id, and fields of every scope."""
    root = model.parsed(body).root
    records = path(random, root, longest=random.randint(0, 3))
    steps = parse_path(records).steps
    record, trail = random.choice(model.records(root, steps)[0] or [(None, [None])])
    ids = [path(random, record, many=False) for _ in range(random.randint(0, 2))]
    origins = {"$": record, "$envelope": root, "$parent": random.choice(trail)}
    origins["$request.json"] = model.parsed(request).root
    scopes = [random.choice(["$", "$", *origins]) for _ in range(random.randint(0, 5))]
    fields = [scope + path(random, origins[scope])[1:] for scope in scopes] + ["$key"] * (Values() in steps)
    spellings = [one.value for one in (Spelling.PLAIN, *Spelling)]  # as numbers, so that a case can be saved
    return (
        records,
        ids,
        [(f, spellings[0] if f.startswith("$request") else spellings[random.randrange(4)]) for f in fields],
    )


def _all(node):
    return [node, *(below for child in node.children for below in _all(child))] if node else []


def _name(random, node):
    is_scalar = node is not None and node.kind not in (dict, list)
    return node.text.decode(errors="replace") if is_scalar and random.randrange(8) < 7 else random.choice(KEYS)


def _field(random, origin, like=None, nested="{"):
    """A path for the inside of a step, and its value: if it can, one with the text of `like`."""
    found = list(_fields(origin, "$", nested)) if origin else []
    alike = [(text, node) for text, node in found if like and node.text == like.text]
    text, node = random.choice(alike or found or [("a", None)])
    if random.randrange(8) == 7:
        return text + (".{a}" if nested == "{" else "[a=1]"), node
    return text, node


def _fields(node, text, nested):
    if node.kind not in (dict, list):
        yield text, node
    for position, child in enumerate(node.children[:8]):
        if child.key and _PLAIN.fullmatch(key := child.key.text.decode(errors="replace")):
            yield from _fields(child, f"{text}.{key}", nested)
        elif not child.key and nested == "[":
            yield from _fields(child, f"{text}[{position}]", nested)
