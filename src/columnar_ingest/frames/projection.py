"""JSON documents to one row a record, with a column of tokens for each declared path."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import msgspec
import polars as pl

from columnar_ingest.errors import DeclarationError, nearest
from columnar_ingest.frames import tokens
from columnar_ingest.frames.cursor import Cursor, Level
from columnar_ingest.frames.shape import Shape, Use
from columnar_ingest.paths import Elements, Key, Path, Step, Values, parse_path

Body = bytes | memoryview

_SCOPES = ("$envelope", "$parent", "$request", "$key")
_REQUEST_PARTS = ("url", "method", "params", "json", "context", "fetched_at")
_STRING_OR_NOT_A_NUMBER = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|-?Infinity|NaN')
_ESCAPE = re.compile(rb"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.", re.IGNORECASE)
_NO_RECORDS = tokens.misfit("no records where declared", b"")
_PROBLEMS = pl.Schema({"response": pl.UInt32, "token": pl.String})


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


class Projection:
    """Decodes each document once, and builds nothing for the keys that no path names."""

    def __init__(self, records: str, wanted: dict[str, Wanted]) -> None:
        self._records, self._wanted = parse_path(records), wanted
        steps = self._records.steps
        self._parent_steps = steps[: max((n for n, step in enumerate(steps) if isinstance(step, Key)), default=0)]
        self._document, self._request = Shape(), Shape()
        record = self._document.follow(steps, self._document).item(Use.RECORDS)
        parent = self._document.follow(self._parent_steps, self._document)
        starts = {"": record, "$envelope": self._document, "$parent": parent, "$request": self._request}
        for one in wanted.values():
            if one.scope != "$key":
                starts[one.scope].read(one.path, starts[one.scope])
            elif Values() not in steps:
                raise DeclarationError(f"$key needs records that are an object's values, like 'a.*', not {records!r}.")
        try:
            self._decoder = msgspec.json.Decoder(self._document.decoded_as())
            self._request_decoder = msgspec.json.Decoder(self._request.decoded_as())
        except ValueError as error:
            raise DeclarationError(f"A key in a path cannot be used: {error}.") from error

    @property
    def reads_requests(self) -> bool:
        return bool(self._request.uses)

    def __call__(self, bodies: Sequence[Body], requests: Sequence[bytes] = ()) -> Projected:
        decoded = list(map(self._decode, bodies))
        unreadable = pl.Series([problem for _, problem in decoded], dtype=pl.String)
        documents = Cursor(
            self._document, [document for document, _ in decoded], None, unreadable if unreadable.count() else None
        )
        found = documents.follow(self._records.steps, documents).records()
        problems = pl.concat([self._misfits(found), self._absences(documents)])
        records = found.keep(found.present())
        starts = {
            "": records,
            "$envelope": documents,
            "$parent": documents.follow(self._parent_steps, documents),
            "$request": Cursor(self._request, list(map(self._request_decoder.decode, requests))),
        }
        columns = {
            name: _keys(records) if one.scope == "$key" else _read(starts[one.scope], one.path.steps, records)
            for name, one in self._wanted.items()
        }
        frame = pl.DataFrame({"response": records.owners_in(None), **columns})
        position = pl.int_range(pl.len(), dtype=pl.UInt32) - pl.col("response").search_sorted(pl.col("response"))
        return Projected(frame.with_columns(record=position), problems)

    def _decode(self, body: Body) -> tuple[Any, str | None]:
        try:
            try:
                return self._decoder.decode(body[3:] if body[:3] == codecs.BOM_UTF8 else body), None
            except msgspec.DecodeError:
                return self._decoder.decode(_mended(bytes(body))), None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            cause = re.sub(r" \(byte \d+\)| - at `.*", "", str(error)).removeprefix("JSON is malformed: ")
            return self._document.absent, tokens.misfit(f"not JSON: {cause.lower()}", bytes(body[:500]))
        except RecursionError:
            return self._document.absent, tokens.misfit("nested too deeply", bytes(body[:500]))

    def _misfits(self, found: Cursor) -> pl.DataFrame:
        if found.misfits is None:
            return pl.DataFrame(schema=_PROBLEMS)
        return pl.DataFrame({"response": found.owners_in(None), "token": found.misfits}).drop_nulls()

    def _absences(self, documents: Cursor) -> pl.DataFrame:
        holders = documents.follow(_before_wildcard(self._records.steps), documents)
        absent = ~holders.present() if holders.misfits is None else ~holders.present() & holders.misfits.is_null()
        return absent.arg_true().to_frame("response").with_columns(token=pl.lit(_NO_RECORDS))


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


def _mended(body: bytes) -> bytes:
    """Turn what JavaScript writes and JSON forbids into values that are rejected one by one.

    NaN and Infinity become text, and half a surrogate pair becomes a byte that is not UTF-8.
    """

    def mend(match: re.Match[bytes]) -> bytes:
        if not match[0].startswith(b'"'):
            return b'"' + match[0] + b'"'
        return _ESCAPE.sub(lambda escape: b"\xff" if escape[1] else escape[0], match[0])

    if not re.search(rb"NaN|Infinity|\\u[dD]", body):
        return body.removeprefix(codecs.BOM_UTF8)
    return _STRING_OR_NOT_A_NUMBER.sub(mend, body.removeprefix(codecs.BOM_UTF8))
