"""The JSON in which a source's paths are read, for rows of raw that are not simply that: parsed ones and tables."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import orjson

from columnar_ingest.errors import IngestError, InputError
from columnar_ingest.http.parsing import as_json
from columnar_ingest.paths import Elements, Index, Key, NamedBy, Pick, Step, Values, parse_path
from columnar_ingest.raw.commit import Row, response_of
from columnar_ingest.raw.source import Source
from columnar_ingest.reader.charset import as_utf8
from columnar_ingest.reader.document import dump, read_document

# The query of the rows that an imported table gave, and the column of one that names a record's key in an object.
TABLE, KEY = "table", "$key"


def document_of(source: Source, row: Row, records: str | None = None) -> bytes:
    """A row of raw as JSON in UTF-8, for a reader of the path `records`. It is empty if the parser refuses the body."""
    response = response_of(row)
    with suppress(IngestError):
        if row["query"] == TABLE:
            return _moved(response.body, orjson.loads(row["context"])["records"], _place(source.records, records))
        if source.parse:
            return as_json(response, source.parse)
        return as_utf8(response.body, response.headers.get("content-type"))[0]
    return b""


def holding(records: Sequence[dict[str, Any]], path: str) -> bytes:
    """A document that has `records` at `path`: spread over its last wildcard, or else as a list at its end."""
    steps = parse_path(path).steps
    at = max((n for n, step in enumerate(steps) if isinstance(step, Elements | Values)), default=None)
    document: Any
    if at is None:
        document = _around(steps, list(records))
    else:
        each = [_around(steps[at + 1 :], record) for record in records]
        keys = (str(record.get(KEY, number)) for number, record in enumerate(records))
        document = _around(steps[:at], each if steps[at] == Elements() else dict(zip(keys, each, strict=True)))
    for step in steps:
        if isinstance(step, NamedBy) and isinstance(document, dict):
            document = _merged(document, _around(step.field.steps, "0"))
    body = dump(document)
    if len(read_document(body)[0].records(path)) != len(records):
        raise InputError(f"The rows cannot be put at {path!r}: it picks only some, or their {KEY} repeats.")
    return body


def _place(fetched: str, read: str | None) -> str:
    """A source's `groups[*].cars` may be one car or a list of them. A transform's `groups[*].cars[*]` says which."""
    listed = f"{fetched or '$'}[*]"
    steps = parse_path(listed).steps
    return listed if read and parse_path(fetched).many and parse_path(read).steps[: len(steps)] == steps else fetched


def _moved(body: bytes, stored: str, wanted: str) -> bytes:
    """A table has no shape of its own, so its rows follow the declaration."""
    if stored == wanted:
        return body
    document = read_document(body)[0]
    return holding([record.load_exactly() for record in document.each(document.records(stored))], wanted)


def _around(steps: Sequence[Step], value: Any) -> Any:
    """The least that has `value` at the end of `steps`."""
    for step in reversed(steps):
        match step:
            case Key(name):
                value = {name: value}
            case Index(position):
                value = [*[None] * position, value, *[None] * (-position - 1)]
            case Pick(field, equals):
                value = [_merged(_around(field.steps, equals), value)]
            case Elements():
                value = [value]
            case _:
                value = {"0": value}
    return value


def _merged(under: Any, over: Any) -> Any:
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {name: _merged(under.get(name), value) for name, value in over.items()}
    return over
