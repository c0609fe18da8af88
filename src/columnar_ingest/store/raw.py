"""The tables of the raw tier."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Protocol

import orjson
import pyarrow as pa

from columnar_ingest.reader.charset import other_charset

_TIME = pa.timestamp("us", tz="UTC")

# One row a response. `headers` and `context` are JSON text; `page` is an offset, a page number or a count from 0.
RAW = pa.schema(
    {
        "url": pa.string(),
        "method": pa.string(),
        "request_body": pa.string(),
        "status": pa.int64(),
        "fetched_at": _TIME,
        "body": pa.binary(),
        "headers": pa.string(),
        "query": pa.string(),
        "context": pa.string(),
        "records": pa.int64(),
        "run": pa.string(),
        "pass": pa.int64(),
        "page": pa.int64(),
    }
)

# One row an attempt. `body` is a whole body that was refused; `lost` marks the last attempt of a failed request.
ATTEMPTS = pa.schema(
    [
        *(column for column in RAW if column.name != "records"),
        ("attempt", pa.int64()),
        ("seconds", pa.float64()),
        ("error", pa.string()),
        ("message", pa.string()),
        ("lost", pa.bool_()),
    ]
)

# One row a query. Only those that are `planned` count towards the day's verdict; a part of a split has a `parent`.
QUERIES = pa.schema(
    {
        "query": pa.string(),
        "request": pa.string(),
        "verdict": pa.string(),
        "reasons": pa.list_(pa.string()),
        "notes": pa.list_(pa.string()),
        "stated": pa.int64(),
        "received": pa.int64(),
        "distinct": pa.int64(),
        "passes": pa.int64(),
        "tolerated": pa.int64(),
        "parent": pa.string(),
        "parts": pa.list_(pa.string()),
        "instrumented": pa.bool_(),
        "run": pa.string(),
        "planned": pa.bool_(),
    }
)


class Answer(Protocol):
    """What is stored of an `http.Response`."""

    @property
    def url(self) -> str: ...
    @property
    def method(self) -> str: ...
    @property
    def request_body(self) -> bytes | None: ...
    @property
    def status(self) -> int: ...
    @property
    def fetched_at(self) -> datetime: ...
    @property
    def body(self) -> bytes: ...
    @property
    def headers(self) -> Mapping[str, str]: ...
    def masked(self) -> "Answer": ...


def raw_row(
    response: Answer,
    *,
    query: str,
    records: int | None = None,
    headers: Iterable[str] = (),
    context: Mapping[str, Any] | None = None,
    run: str | None = None,
    pass_number: int = 1,
    page: int = 0,
) -> dict[str, Any]:
    """A row of `RAW`, with credentials masked. It has the named headers (in lower case), and any other charset's."""
    safe = response.masked()
    if other_charset(safe.headers.get("content-type")):
        headers = (*headers, "content-type")
    return {
        "url": safe.url,
        "method": safe.method,
        "request_body": safe.request_body.decode(errors="replace") if safe.request_body else None,
        "status": safe.status,
        "fetched_at": safe.fetched_at,
        "body": safe.body,
        "headers": _json({name: safe.headers[name] for name in headers if name in safe.headers}),
        "query": query,
        "context": _json(context),
        "records": records,
        "run": run,
        "pass": pass_number,
        "page": page,
    }


def response_fields(row: Mapping[str, Any]) -> dict[str, Any]:
    """A row of `RAW` or `ATTEMPTS` as the arguments of `http.Response`."""
    return {
        **{name: row[name] for name in ("url", "method", "status", "fetched_at")},
        "request_body": row["request_body"] and row["request_body"].encode(),
        "body": row["body"] or b"",
        "headers": orjson.loads(row["headers"] or "{}"),
    }


def _json(value: Mapping[str, Any] | None) -> str | None:
    return orjson.dumps(dict(value)).decode() if value else None
