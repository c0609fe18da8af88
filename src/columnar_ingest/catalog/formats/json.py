"""JSON and JSON Lines: finding the records, even before a cut."""

import json
import re

import msgspec

from columnar_ingest.catalog.formats.findings import Findings, examples
from columnar_ingest.errors import InputError
from columnar_ingest.paths import Key, parse_path

_WRAPPERS = ("products", "data", "items", "results")
_ESCAPE = re.compile(rb"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|(\\u0000)|\\.", re.IGNORECASE)
_BETWEEN = re.compile(r"[\s,]*")
_LIST = msgspec.json.Decoder(list[msgspec.Raw])
_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_CONTAINER = msgspec.json.Decoder(list[msgspec.Raw] | dict[str, msgspec.Raw])

Record = msgspec.Raw | bytes


def split_records(text: bytes, path: str | None, findings: Findings) -> list[Record]:
    """The records at `path`, or where feeds usually have them, each still as JSON text."""
    if b"\\u0000" in text:
        text = _mended(text, findings)
    for last_try in (False, True):
        try:
            return _unwrapped(text, path)
        except msgspec.DecodeError:
            if last_try or not re.search(rb"\\u[dD][89a-fA-F]", text):
                break
            text = _mended(text, findings)
    first_line = re.match(rb"\s*(\{[^\r\n]*\})[ \t]*[\r\n]+\s*\{", text)
    if first_line and _is_json(first_line[1]):
        return _lines(text, findings)
    return _before_the_damage(text.decode(), path, findings)


def _mended(text: bytes, findings: Findings) -> bytes:
    mended = _ESCAPE.sub(lambda escape: b"\\ufffd" if escape[1] else b"" if escape[2] else escape[0], text)
    if mended != text:
        findings.notes.append("NUL characters were dropped, and halves of surrogate pairs replaced by \ufffd.")
    return mended


def _unwrapped(text: bytes, path: str | None) -> list[Record]:
    found = _CONTAINER.decode(text)
    if path is not None:
        for step in parse_path(path).steps:
            assert isinstance(step, Key)
            if not isinstance(found, dict) or not opens(found.get(step.name), b"[{"):
                raise InputError(f"The JSON has no list at {path!r}. Check `records` in the flow's configuration.")
            found = _CONTAINER.decode(found[step.name])
        return list(found.values() if isinstance(found, dict) else found)
    while isinstance(found, dict):
        if "id" in found and "products" not in found:  # JSON Lines of one line
            return [text.strip()]
        inner = next((found[key] for key in _WRAPPERS if opens(found.get(key), b"[{")), None)
        if inner is None:
            raise InputError(
                f"The JSON has no list of products; it starts {text[:200].decode(errors='replace')!r}. "
                "If the list is under another key, name it as `records` in the flow's configuration."
            )
        found = _CONTAINER.decode(inner)
    return list(found)


def opens(value: Record | None, brackets: bytes) -> bool:
    return value is not None and memoryview(value)[0] in brackets


def _is_json(line: bytes) -> bool:
    try:
        _OBJECT.decode(line)
    except msgspec.DecodeError:
        return False
    return True


def _lines(text: bytes, findings: Findings) -> list[Record]:
    lines = list(filter(bytes.strip, text.splitlines()))
    try:
        return list(_LIST.decode(b"[%b]" % b",".join(lines)))
    except msgspec.DecodeError:
        bad = {number for number, line in enumerate(lines, 1) if not _is_json(line)}
    findings.cut_off(f"The JSON Lines file is cut off or damaged at record {examples(sorted(bad))}.")
    return [line.strip() for number, line in enumerate(lines, 1) if number not in bad]


def _before_the_damage(text: str, path: str | None, findings: Findings) -> list[Record]:
    keys = [step.name for step in parse_path(path).steps[-1:] if isinstance(step, Key)] if path else _WRAPPERS
    opening = re.search(rf'\A\s*\[|"(?:{"|".join(map(re.escape, keys))})"\s*:\s*\[', text)
    records: list[Record] = []
    decoder, position = json.JSONDecoder(), opening.end() if opening else len(text)
    while (between := _BETWEEN.match(text, position)) and text.startswith("{", between.end()):
        findings.check_cancelled()
        try:
            _, position = decoder.raw_decode(text, between.end())
        except ValueError:
            break
        records.append(text[between.end() : position].encode())
    findings.cut_off(f"The JSON is cut off or damaged after {len(records):,} whole records.")
    return records
