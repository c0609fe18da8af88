"""JSON and JSON Lines feeds: finding the records, even before a cut, and reading them as columns of text."""

import re
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from math import ceil
from typing import Any

import polars as pl
import pyarrow as pa

from columnar_ingest.catalog.syntax.base import FAULT, FAULT_TYPE, Envelope, Findings, UnknownLayoutError, examples
from columnar_ingest.catalog.syntax.messages import is_error_object, report_error
from columnar_ingest.errors import InputError
from columnar_ingest.frames.values import exact_decimal
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.signs import NO_SIGNS, read_signs
from columnar_ingest.paths import parse_path
from columnar_ingest.reader import flaws
from columnar_ingest.reader.columns import DOCUMENT, RECORD, ColumnReader, Columns, Wanted, texts_in
from columnar_ingest.reader.document import Json, read_document, read_lines, read_list
from columnar_ingest.reader.kernel import Flaw, Oddity, Spelling, Texts

SOURCE = "_source"
_WRAPPERS = ("products", "data", "items", "results")
_LIST = re.compile(rb"[ \t\r\n]*\[")
_FIRST_LINES = re.compile(rb"\s*(\{[^\r\n]*)[\r\n]\s*(\{[^\r\n]*)")
_CHUNK = 20_000
_SAMPLE = 20
_LONGEST_REMARK = 2**18


@dataclass
class Records:
    """The records of any number of documents, and the URL that each came from."""

    findings: Findings
    threads: int
    limits: Limits
    texts: Texts = field(default_factory=Texts)
    sources: list[str] = field(default_factory=list)
    _oddities: int = 0

    def add(self, text: bytes, source: str, path: str | None, *, skipped: int = 0) -> Envelope:
        """Add the records at `path`, or where feeds usually have them. The feed has `skipped` bytes before `text`."""
        envelope, is_lines = Envelope(), False
        if path is None and _LIST.match(text):
            document, found, fault = read_list(text, self.limits.nesting)
            found = _in_pages(document, found)
        else:
            document, fault = read_document(text, self.limits.nesting)
            if not (is_lines := bool(fault) and _is_lines(text)):
                found, envelope = _unwrapped(document, path, is_whole=not fault)
        faults = {0: fault} if fault else {}
        if is_lines:
            if len(text) > self.findings.max_records:
                self.findings.check_count(text.count(b"\n"))
            document, found, faults = read_lines(text, self.limits.nesting)
        self.findings.check_count(len(self.texts) + len(found))
        lines = len(found) if is_lines else 0
        found, envelope = self._without_remarks(found, envelope)
        if len(found) == 1 < lines and not faults and _is_wrapped(first := next(iter(found)), path):
            self.add(first, source, path)  # one document, and not one record, stood before them
            return envelope
        faults = {line: replace(one, offset=one.offset + skipped) for line, one in faults.items()}
        for one in faults.values():
            if one.flaw is Flaw.TOO_DEEP:
                raise self.limits.too_deep(one.offset)
        objects, firsts = found, document.first_bytes(found)
        if firsts.strip(b"{"):
            objects = found.take([index for index, first in enumerate(firsts) if first == ord("{")])
            odd = examples(other.decode()[:80] for other in found if not other.startswith(b"{"))
            self.findings.reasons.append(f"The list of records also holds other things: {odd}.")
        if 0 in faults:
            where = f"after {len(objects):,} whole records: {faults[0]}"
            self.findings.cut_off(f"The JSON is cut off or damaged {where}.{_cause(text, faults[0].offset - skipped)}")
        elif faults:
            where = f"record {examples(faults)}: {next(iter(faults.values()))}"
            self.findings.cut_off(f"The JSON Lines file is cut off or damaged at {where}.")
        self.findings.notes += flaws.notes(document.oddities)
        if document.oddities & Oddity.NUL:
            self.findings.notes.append("NUL characters were dropped.")
        self._oddities |= document.oddities
        self.texts.extend(objects)
        self.sources += [source] * len(objects)
        return envelope

    def _without_remarks(self, found: Texts, envelope: Envelope) -> tuple[Texts, Envelope]:
        """The last objects may be an error, or tell of further pages in place of an envelope."""
        while len(found) > 1 and found.spans[-1] <= _LONGEST_REMARK:
            first, last = (read_document(next(iter(found.slice(n, n + 1))))[0] for n in (0, len(found) - 1))
            if not (first.is_object and last.is_object):
                break
            usual, members = {key for key, _ in first.members()}, last.load()
            if is_error_object(members, usual):
                report_error(last.body.decode(errors="replace"), self.findings)
            elif not members.keys() & {*usual, "id", "__parentId"} and read_signs({}, members) != NO_SIGNS:
                envelope = Envelope(members.copy)
            else:
                break
            found = found.slice(0, len(found) - 1)
        return found, envelope

    @cached_property
    def sample(self) -> list[dict[str, Any]]:
        """The first few records, decoded, to tell their kind by."""
        return [read_document(text)[0].load() for text in self.texts.slice(0, _SAMPLE)]

    @cached_property
    def paths(self) -> dict[str, bool]:
        """Each path in the first levels of the `sample`, and whether a single value is there."""
        return dict(pair for record in self.sample for pair in _paths(record))

    def read(
        self,
        paths: Mapping[str, str],
        *,
        optional: Collection[str] = (),
        numeric: Collection[str] = (),
        verbatim: Collection[str] = (),
        lone: Collection[str] = ("tags",),
    ) -> pl.DataFrame:
        """A row for each record, with the text at each path (a list where it has a wildcard), `SOURCE` and `FAULT`.

        A value of the wrong shape is a fault, unless its field is `optional`. In a `numeric` field, a JSON number is
        spelt so that no way of writing amounts can read it otherwise. A `verbatim` field is JSON, of any shape.
        A `lone` field's list may also be a single value.
        """
        numeric = tuple(name for name in paths if name in numeric)
        spellings = dict.fromkeys(numeric, Spelling.MARKED) | dict.fromkeys(verbatim, Spelling.VERBATIM)
        found = self._columns("$", paths, spellings)
        for name in lone:
            if paths.get(name, "").endswith("[*]") and paths[name].count("*") == 1 and name in found.flaws["column"]:
                found = self._with_lone_values(found, name, paths[name].removesuffix("[*]"))
        # A Series would have every column's chunks joined.
        sources = pl.lit(self.sources[0] if len({*self.sources}) == 1 else pl.Series(self.sources, dtype=pl.String))
        frame = found.records.with_columns(*(_unmarked(found.records[name]) for name in numeric), sources.alias(SOURCE))
        if found.flaws.is_empty():
            return frame.drop(DOCUMENT, RECORD).with_columns(pl.lit(None, FAULT_TYPE).alias(FAULT))
        fault = pl.struct(field=pl.col("column").replace(dict(paths)), text="text", reason="reason").alias(FAULT)
        faults = found.flaws.filter(~pl.col("column").is_in(list(optional))).unique("document", keep="first")
        faults = faults.select(pl.col("document").alias(DOCUMENT), fault)
        return frame.join(faults, on=DOCUMENT, how="left", maintain_order="left").drop(DOCUMENT, RECORD)

    def read_children(self, key: str, paths: Mapping[str, str]) -> pl.DataFrame:
        """A row for each element of each record's list `key`. Paths reach the record as `$parent`."""
        return self._columns(key, paths).records

    def read_inside(self, lists: pl.Series, paths: Mapping[str, str]) -> pl.DataFrame:
        """A row for each element of `lists`, which were read `verbatim`, with the list that it is in."""
        inner = replace(self, texts=texts_in(pa.chunked_array([lists.to_arrow().cast(pa.binary())])))
        found = inner._columns("$", paths).records
        return found.hstack([lists[found[DOCUMENT]]])

    def _with_lone_values(self, found: Columns, name: str, path: str) -> Columns:
        """A shop that lists its tags may write a single one without the brackets."""
        lone = self._columns("$", {name: path}).records[name]
        values = pl.when(lone.is_null()).then(name).otherwise(pl.concat_list(lone)).alias(name)
        mended = (pl.col("column") == name) & pl.col("document").is_in(lone.is_not_null().arg_true().implode())
        return Columns(found.records.with_columns(values), found.flaws.remove(mended))

    def _columns(self, records: str, paths: Mapping[str, str], spellings: Mapping[str, Spelling] = {}) -> Columns:
        reader = _reader(records, *((name, path, spellings.get(name, Spelling.PLAIN)) for name, path in paths.items()))
        size = _CHUNK
        if len(self.texts) > size:  # as many equal chunks for each thread
            size = ceil(len(self.texts) / (ceil(len(self.texts) / (size * self.threads)) * self.threads))

        def chunk(start: int) -> Columns:
            self.findings.check_cancelled()
            texts = self.texts.slice(start, start + size)
            return reader(texts, pl.int_range(start, start + len(texts), dtype=pl.UInt32, eager=True))

        with ThreadPoolExecutor(self.threads, thread_name_prefix="transform") as pool:
            found = Columns.concat(pool.map(chunk, range(0, len(self.texts) or 1, size)))
        if not self._oddities & Oddity.NUL:
            return found
        return Columns(*(_without_nul(frame) for frame in (found.records, found.flaws)))


def _paths(value: object, path: str = "", depth: int = 0) -> Iterator[tuple[str, bool]]:
    if path:
        yield path, not isinstance(value, dict | list)
    if isinstance(value, list) and depth < 4:
        for element in value[:3]:
            yield from _paths(element, f"{path}[*]", depth + 1)
    elif isinstance(value, dict) and depth < 4:
        for key, inner in value.items():
            if key.strip() and not {*key} & {*".[]{}*$#"}:
                yield from _paths(inner, f"{path}.{key}".removeprefix("."), depth + 1)


def _cause(text: bytes, offset: int) -> str:
    """What people and their tools write into JSON, if that stands at the fault."""
    if text.startswith((b"```", b"~~~"), offset):
        return " A Markdown code fence stands there: delete it."
    return (
        " A comment stands there, which JSON does not allow." if text.startswith((b"//", b"/*", b"#"), offset) else ""
    )


def _in_pages(document: Json, found: Texts) -> Texts:
    """The records of a list of pages, as a script saves them that appends each answer. Other lists stay as they are."""
    if found and all(one.is_list for one in document.each(found)):
        inside = document.values("[*][*]", only_whole=True)
        if ord("{") in document.first_bytes(inside):
            return inside
    return found


def _is_lines(text: bytes) -> bool:
    """Whether the first two lines each start an object, and one of them is a whole one."""
    lines = _FIRST_LINES.match(text)
    return lines is not None and any(read_document(line)[1] is None for line in lines.groups())


def _is_wrapped(line: bytes, path: str | None) -> bool:
    document = read_document(line)[0]
    return document.first("id") is None and any(map(document.first, [path] if path else _WRAPPERS))


def _unwrapped(document: Json, path: str | None, *, is_whole: bool) -> tuple[Texts, Envelope]:
    """In a document with a fault, the records that are whole before it."""
    found, keys = document if path is None else document.first(path), []
    while path is None and found and found.is_object:
        members = {key: value for key, value in found.members() if key in ("id", *_WRAPPERS)}
        if "id" in members and "products" not in members and is_whole:  # JSON Lines of one line
            return document.texts, Envelope()
        inner = ((key, members[key]) for key in _WRAPPERS if key in members)
        key, found = next(((key, value) for key, value in inner if value.is_list or value.is_object), ("", None))
        keys.append(key)
    if found and (found.is_list or found.is_object):
        around = Envelope(partial(document.load_around, found), parse_path(path or ".".join(keys) or "$").steps)
        return found.values("[*]" if found.is_list else "*", only_whole=True), around if is_whole else Envelope()
    if not is_whole:
        return Texts(), Envelope()
    if path is not None:
        raise InputError(f"The JSON has no list at {path!r}. Check `records` in the flow's configuration.")
    raise UnknownLayoutError(
        f"The JSON has no list of products; it starts {document.body[:200].decode(errors='replace')!r}. "
        "If the list is under another key, name it as `records` in the flow's configuration."
    )


@lru_cache(maxsize=256)
def _reader(records: str, *columns: tuple[str, str, Spelling]) -> ColumnReader:
    return ColumnReader(records, {name: replace(Wanted.parse(path), spelling=how) for name, path, how in columns})


def _unmarked(marked: pl.Series) -> pl.Expr:
    """`1.5e3` becomes 1500, `12.000` 12, and `1.299`, which would read as thousands, 1.2990."""
    is_list = marked.dtype != pl.String
    text = pl.element() if is_list else pl.col(marked.name)
    plain = text.str.strip_prefix('"')
    texts = (marked.explode() if is_list else marked).drop_nulls()
    if texts.str.contains(r"^[-0-9]+(?:\.[0-9]{3}|[.0-9]*[eE])").any():
        number = exact_decimal(pl.when(~text.str.starts_with('"')).then(text), pl.Decimal(38, 20)).cast(pl.String)
        plain = number.str.replace(r"\.?0*$", "").str.replace(r"(\.[0-9]{3})$", "${1}0").fill_null(plain)
    return pl.col(marked.name).list.eval(plain) if is_list else plain


def _without_nul(frame: pl.DataFrame) -> pl.DataFrame:
    """PostgreSQL cannot store it."""
    return frame.with_columns(
        pl.col(pl.String).str.replace_all("\0", ""),
        pl.col(pl.List(pl.String)).list.eval(pl.element().str.replace_all("\0", "")),
    )
