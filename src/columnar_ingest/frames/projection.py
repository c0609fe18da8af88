"""JSON documents to one row a record, with a column of tokens for each declared path."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import cast

import msgspec
import polars as pl

from columnar_ingest.errors import DeclarationError, nearest
from columnar_ingest.frames import tokens
from columnar_ingest.frames.cursor import Cursor, Level
from columnar_ingest.frames.decoding import Body, Decoder
from columnar_ingest.frames.shape import Shape, Use
from columnar_ingest.frames.shred import Shredded
from columnar_ingest.paths import Elements, Key, Path, Step, Values, parse_path

_SCOPES = ("$envelope", "$parent", "$request", "$key")
_REQUEST_PARTS = ("url", "method", "params", "json", "context", "fetched_at")
_NO_RECORDS = tokens.misfit("no records where declared", b"")


@dataclass(frozen=True)
class Wanted:
    """A path, and where it starts: at the record (scope "") or at one of `_SCOPES`."""

    scope: str
    path: Path

    @classmethod
    def parse(cls, text: str, *, as_list: bool = False) -> "Wanted":
        named = re.match(r"\$[A-Za-z]+", text)
        scope = named[0] if named else ""
        if scope and scope not in _SCOPES:
            raise DeclarationError(
                f"The path {text!r} starts at {scope!r}. {nearest(scope, _SCOPES)} "
                f'A key that really starts with $ is written ["{scope}"].'
            )
        path = parse_path("$" + text.removeprefix(scope) if scope else text)
        first = path.steps[0] if path.steps else None
        if scope == "$key" and first:
            raise DeclarationError(f"The path {text!r} goes on after $key, which is plain text.")
        if scope == "$request" and not (isinstance(first, Key) and first.name in _REQUEST_PARTS):
            part = first.name if isinstance(first, Key) else ""
            raise DeclarationError(f"The path {text!r} names no part of a request. {nearest(part, _REQUEST_PARTS)}")
        return cls(scope, replace(path, steps=(*path.steps, Elements())) if as_list and not path.many else path)


@dataclass(frozen=True)
class Projected:
    """`records` has `response`, `record` and the tokens. `problems` has a misfit for what gave no records."""

    records: pl.DataFrame
    problems: pl.DataFrame


@dataclass(frozen=True)
class Decoded:
    """Documents and their requests, shredded and waiting to be projected."""

    documents: Shredded
    requests: Shredded
    unreadable: dict[int, str] = field(default_factory=dict)


class Projection:
    """Call it with bodies; or `start`, `add` and `finish`, so that finishing can be left to another thread."""

    def __init__(self, records: str, wanted: dict[str, Wanted]) -> None:
        self._records, self._wanted = parse_path(records), wanted
        steps = self._records.steps
        self._parent_steps = steps[: max((n for n, step in enumerate(steps) if isinstance(step, Key)), default=0)]
        self._document, self._request = Shape(), Shape()
        record = self._document.follow(steps, self._document).item(Use.RECORDS)
        record.watched = self._document.follow(_before_wildcard(steps), self._document).watched = True
        parent = self._document.follow(self._parent_steps, self._document)
        starts = {"": record, "$envelope": self._document, "$parent": parent, "$request": self._request}
        for one in wanted.values():
            if one.scope != "$key":
                start = starts[one.scope]
                start.read(one.path, start)
                start.follow(_before_wildcard(one.path.steps), start).watched |= one.path.many
            elif Values() not in steps:
                raise DeclarationError(f"$key needs records that are an object's values, like 'a.*', not {records!r}.")
        self._decoder, self._request_decoder = Decoder(self._document), Decoder(self._request)

    @property
    def reads_requests(self) -> bool:
        return bool(self._request.uses)

    def __call__(self, bodies: Iterable[Body], requests: Iterable[bytes] = ()) -> Projected:
        decoded = self.start()
        self.add(decoded, bodies, requests)
        return self.finish(decoded)

    def start(self) -> Decoded:
        return Decoded(Shredded(self._document), Shredded(self._request))

    def add(self, decoded: Decoded, bodies: Iterable[Body], requests: Iterable[bytes]) -> None:
        self._decoder.add(bodies, decoded.documents, decoded.unreadable)
        self._request_decoder.add(requests, decoded.requests, {})

    def finish(self, decoded: Decoded) -> Projected:
        unreadable = None
        if decoded.unreadable:
            unreadable = pl.Series(list(map(decoded.unreadable.get, range(decoded.documents.rows))), dtype=pl.String)
        documents = Cursor(decoded.documents, misfits=unreadable)
        found = documents.follow(self._records.steps, documents).spread(Use.RECORDS)
        problems = self._problems(documents, found)
        records = found.keep(found.present())
        parents = documents.follow(self._parent_steps, documents)
        starts = {"": records, "$envelope": documents, "$parent": parents, "$request": Cursor(decoded.requests)}
        columns = {
            name: _keys(records) if one.scope == "$key" else _read(starts[one.scope], one.path.steps, records)
            for name, one in self._wanted.items()
        }
        frame = pl.DataFrame({"response": records.owners_in(None), **columns})
        row, response = pl.int_range(pl.len(), dtype=pl.UInt32), pl.col("response")
        first = pl.when(response.ne_missing(response.shift())).then(row).forward_fill()
        return Projected(frame.with_columns(record=row - first), problems)

    def _problems(self, documents: Cursor, found: Cursor) -> pl.DataFrame:
        holders = documents.follow(_before_wildcard(self._records.steps), documents)
        absent = pl.select(pl.when(~holders.present()).then(pl.lit(_NO_RECORDS))).to_series()
        parts = [(holders, absent if holders.misfits is None else holders.misfits.fill_null(absent))]
        parts += [] if found.misfits is None else [(found, found.misfits)]
        problems = pl.concat(pl.DataFrame({"response": at.owners_in(None), "token": token}) for at, token in parts)
        return problems.drop_nulls().unique(maintain_order=True)


def _read(start: Cursor, steps: tuple[Step, ...], records: Cursor) -> pl.Series:
    end = start.follow(steps, start)
    column = end.tokens()
    if end.level is not start.level:
        column = _as_lists(column, end.owners_in(start.level), start.follow(_before_wildcard(steps), start))
    return column if start is records else column.gather(records.owners_in(start.level))


def _as_lists(items: pl.Series, owners: pl.Series, holders: Cursor) -> pl.Series:
    """A list for each row: empty where its holder is, and null where it has no holder."""
    lists = pl.DataFrame({"owner": owners, "items": items}).group_by("owner").agg("items")
    rows = holders.present().to_frame("held").with_row_index("owner")
    empty = pl.when("held").then(pl.lit([], pl.List(pl.String)))
    return rows.join(lists, "owner", "left", maintain_order="left").select(pl.coalesce("items", empty)).to_series()


def _keys(records: Cursor) -> pl.Series:
    level = cast(Level, records.level)
    while level.keys is None:  # the records' path has a `.*`, so some level has keys
        level = cast(Level, level.above)
    return tokens.column(list(map(msgspec.json.encode, level.keys))).gather(records.owners_in(level))


def _before_wildcard(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    return steps[: next((n for n, step in enumerate(steps) if isinstance(step, Elements | Values)), None)]
