"""JSON records as columns of text."""

import json
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import compress
from typing import Any

import polars as pl

from columnar_ingest.catalog.formats.findings import Findings, examples
from columnar_ingest.catalog.formats.json import Record, opens, split_records
from columnar_ingest.catalog.formats.table import FAULT, FAULT_TYPE
from columnar_ingest.frames.extract import Extractor, Responses
from columnar_ingest.frames.fields import RECORD, RESPONSE
from columnar_ingest.paths import Elements, Index, Key, Step, parse_path

SOURCE = "_source"
_CHUNK = 2000
_SAMPLE = 20

Paths = tuple[tuple[str, str], ...]


@dataclass
class Records:
    """The records of any number of documents, and the URL that each came from."""

    findings: Findings
    threads: int
    texts: list[Record] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)

    def add(self, text: bytes, source: str, path: str | None) -> None:
        records = split_records(text, path, self.findings)
        self.texts += records
        self.sources += [source] * len(records)

    @cached_property
    def sample(self) -> list[dict[str, Any]]:
        """The first few records, decoded, to tell their kind by. Every number is a float."""
        return [json.loads(bytes(text), parse_int=float) for text in self.texts[:_SAMPLE] if opens(text, b"{")]

    def read(self, paths: Mapping[str, str], *, optional: Collection[str] = ()) -> pl.DataFrame:
        """A row for each record, with the text at each path (a list where it has a wildcard), `SOURCE` and `FAULT`.

        A value of the wrong shape is a fault, unless its field is `optional`.
        """
        wanted = tuple(paths.items())

        def chunk(start: int) -> pl.DataFrame:
            self.findings.check_cancelled()
            texts, sources = self.texts[start : start + _CHUNK], self.sources[start : start + _CHUNK]
            frame = _regular(texts, wanted)
            if frame is None:
                is_object = [opens(text, b"{") for text in texts]
                if odd := [bytes(text).decode() for text in texts if not opens(text, b"{")]:
                    self.findings.reasons.append(f"The list of records also holds other things: {examples(odd)}.")
                texts, sources = list(compress(texts, is_object)), list(compress(sources, is_object))
                frame = _irregular(texts, wanted, optional)
            return frame.with_columns(pl.Series(SOURCE, sources, pl.String))

        with ThreadPoolExecutor(self.threads, thread_name_prefix="transform") as pool:
            return pl.concat(pool.map(chunk, range(0, len(self.texts), _CHUNK)))

    def read_children(self, key: str, paths: Mapping[str, str]) -> pl.DataFrame:
        """A row for each element of each record's list `key`. Paths reach the record as `$parent`."""

        def chunks() -> Iterator[Responses]:
            for start in range(0, len(self.texts), _CHUNK):
                self.findings.check_cancelled()
                yield Responses([_as_list(self.texts[start : start + _CHUNK])], [0])

        return _extractor(f"[*].{key}", tuple(paths.items()))(chunks()).rows


def _as_list(texts: list[Record]) -> bytes:
    return b"[%b]" % b",".join(texts)


def _regular(texts: list[Record], paths: Paths) -> pl.DataFrame | None:
    """Polars' own decoder: five times faster and free of the interpreter lock, but one odd value fails it."""
    if (plan := _plan(paths)) is None:
        return None
    try:
        document = pl.Series([_as_list(texts)]).cast(pl.String)
        decoded = document.str.json_decode(pl.List(plan[0])).explode()
    except pl.exceptions.PolarsError:
        return None
    if decoded.has_nulls():
        return None
    return decoded.struct.unnest().select(*plan[1], pl.lit(None, FAULT_TYPE).alias(FAULT))


def _irregular(texts: list[Record], paths: Paths, optional: Collection[str]) -> pl.DataFrame:
    found = _extractor("$", paths)([Responses([_as_list(texts)], [0])])
    faults = (
        found.rejects.filter(pl.col("kind") == "value", ~pl.col("field").is_in(list(optional)))
        .unique("record", keep="first")
        .select(pl.col("record").alias(RECORD), pl.struct(field="path", text="text", reason="reason").alias(FAULT))
    )
    return found.rows.join(faults, on=RECORD, how="left", maintain_order="left").drop(RESPONSE, RECORD)


@lru_cache(maxsize=256)
def _extractor(records: str, paths: Paths) -> Extractor:
    schema = {name: pl.List(pl.String) if "*" in path else pl.String() for name, path in paths}
    return Extractor(records, dict(paths), pl.Schema(schema))


@lru_cache(maxsize=256)
def _plan(paths: Paths) -> tuple[pl.Struct, list[pl.Expr]] | None:
    """The nested type that holds all `paths`, and an expression for each. None if no type can."""
    walks = {name: parse_path(path).steps for name, path in paths}
    record = _type(list(walks.values()))
    if not isinstance(record, pl.Struct) or any(steps.count(Elements()) > 1 for steps in walks.values()):
        return None
    columns = [_walk(None, steps).alias(name) for name, steps in walks.items()]
    return record, columns


def _type(walks: list[tuple[Step, ...]]) -> pl.DataType | None:
    firsts = [steps[0] if steps else None for steps in walks]
    if all(step is None for step in firsts):
        return pl.String()
    if all(isinstance(step, Index | Elements) for step in firsts):
        inner = _type([steps[1:] for steps in walks])
        return None if inner is None else pl.List(inner)
    # Polars reads ^…$ as a pattern.
    names = [step.name for step in firsts if isinstance(step, Key) and step.name[:1] not in ("^", "*", "")]
    if len(names) < len(walks):
        return None
    types = {name: _type([steps[1:] for steps in walks if steps[0] == Key(name)]) for name in names}
    known = {name: dtype for name, dtype in types.items() if dtype is not None}
    return pl.Struct(known) if len(known) == len(types) else None


def _walk(value: pl.Expr | None, steps: tuple[Step, ...]) -> pl.Expr:
    for taken, step in enumerate(steps, 1):
        if isinstance(step, Key):
            value = pl.col(step.name) if value is None else value.struct.field(step.name)
        elif value is not None and isinstance(step, Index):
            value = value.list.get(step.position, null_on_oob=True)
        elif value is not None:
            return value.list.eval(_walk(pl.element(), steps[taken:]))
    assert value is not None
    return value
