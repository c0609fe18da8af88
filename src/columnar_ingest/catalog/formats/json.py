"""JSON and JSON Lines: finding the records, even before a cut, and reading paths from them."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import msgspec
import polars as pl

from columnar_ingest.catalog.formats.findings import Findings, examples
from columnar_ingest.catalog.formats.table import FAULT, FAULT_TYPE
from columnar_ingest.errors import InputError, LimitError
from columnar_ingest.frames.extract import Extracted, Extractor, Responses
from columnar_ingest.frames.fields import RECORD, RESPONSE
from columnar_ingest.paths import Key, parse_path

SOURCE = "_source"
_CHUNK = 2000
_SAMPLE = 20
_WRAPPERS = ("products", "data", "items", "results")
_ESCAPE = re.compile(rb"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|(\\u0000)|\\.", re.IGNORECASE)
_BETWEEN = re.compile(r"[\s,]*")
_LIST = msgspec.json.Decoder(list[msgspec.Raw])
_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_CONTAINER = msgspec.json.Decoder(list[msgspec.Raw] | dict[str, msgspec.Raw])

Record = msgspec.Raw | bytes


@dataclass
class Records:
    """The records of any number of documents, still as JSON text, in chunks. `sources` has each chunk's URL."""

    findings: Findings
    chunks: list[list[Record]] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)

    def add(self, text: bytes, source: str, path: str | None) -> None:
        try:
            records = _records(text, path, self.findings)
        except RecursionError:
            raise LimitError("The JSON nests far deeper than any catalogue does.") from None
        for start in range(0, len(records), _CHUNK):
            self.chunks.append(records[start : start + _CHUNK])
            self.sources.append(source)

    @cached_property
    def sample(self) -> list[dict[str, Any]]:
        """The first few records, decoded, to tell their kind by."""
        try:
            decoded = [json.loads(bytes(record), parse_int=float) for record in self.chunks[0][:_SAMPLE]]
        except RecursionError:
            raise LimitError("The JSON nests far deeper than any catalogue does.") from None
        return [record for record in decoded if isinstance(record, dict)]

    def read(self, paths: Mapping[str, str], *, optional: Collection[str] = ()) -> pl.DataFrame:
        """A row for each record, with the text at each path (a list where it has a wildcard), `SOURCE` and `FAULT`.

        A value of the wrong shape is a fault, unless its field is `optional`.
        """
        found = self._extracted("$", paths)
        misfits = found.rejects.filter(pl.col("kind") == "value", ~pl.col("field").is_in(list(optional)))
        frame = found.rows.with_columns(pl.Series(SOURCE, self.sources).gather(found.rows[RESPONSE]))
        if misfits.is_empty():
            return frame.with_columns(pl.lit(None, FAULT_TYPE).alias(FAULT))
        faults = misfits.unique(["response", "record"], keep="first").select(
            pl.col("response").alias(RESPONSE),
            pl.col("record").alias(RECORD),
            pl.struct(*FAULT_TYPE.to_schema()).alias(FAULT),
        )
        return frame.join(faults, on=[RESPONSE, RECORD], how="left", maintain_order="left")

    def read_children(self, key: str, paths: Mapping[str, str]) -> pl.DataFrame:
        """A row for each element of each record's list `key`. Paths reach the record as `$parent`."""
        return self._extracted(f"[*].{key}", paths).rows

    def _extracted(self, records: str, paths: Mapping[str, str]) -> Extracted:
        def batches() -> Iterator[Responses]:
            for number, chunk in enumerate(self.chunks):
                self.findings.check_cancelled()
                yield Responses([b"[%b]" % b",".join(chunk)], [number])

        found = _extractor(records, tuple(paths.items()))(batches())
        if records == "$" and (lost := found.rejects.filter(kind="document")).height:
            self.findings.reasons.append(f"Some records cannot be read: {examples(lost['reason'].unique())}.")
        return found


@lru_cache(maxsize=256)
def _extractor(records: str, paths: tuple[tuple[str, str], ...]) -> Extractor:
    schema = {name: pl.List(pl.String) if "*" in path else pl.String() for name, path in paths}
    return Extractor(records, dict(paths), pl.Schema(schema))


def _records(text: bytes, path: str | None, findings: Findings) -> list[Record]:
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
            if not isinstance(found, dict) or not _opens(found.get(step.name), b"[{"):
                raise InputError(f"The JSON has no list at {path!r}. Check `records` in the flow's configuration.")
            found = _CONTAINER.decode(found[step.name])
        return list(found.values() if isinstance(found, dict) else found)
    while isinstance(found, dict):
        if "id" in found and "products" not in found:  # JSON Lines of one line
            return [text]
        inner = next((found[key] for key in _WRAPPERS if _opens(found.get(key), b"[{")), None)
        if inner is None:
            raise InputError(
                f"The JSON has no list of products; it starts {text[:200].decode(errors='replace')!r}. "
                "If the list is under another key, name it as `records` in the flow's configuration."
            )
        found = _CONTAINER.decode(inner)
    return list(found)


def _opens(value: msgspec.Raw | None, brackets: bytes) -> bool:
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
    return [line for number, line in enumerate(lines, 1) if number not in bad]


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
