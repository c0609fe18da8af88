"""What both jobs do to store raw: its rows, the one commit, and the versions of a partition."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import date, datetime
from typing import Any

import orjson

from columnar_ingest.errors import ConflictError
from columnar_ingest.http.errors import HTTPStatusError
from columnar_ingest.http.models import Attempt, Response
from columnar_ingest.http.signs import sign_headers
from columnar_ingest.reader.charset import other_charset
from columnar_ingest.store import layout
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Draft, Partition, Partitions
from columnar_ingest.store.schemas import RAW

_SUPERSEDED = re.compile(rf"/day=([\d-]+)/([\w-]+)/{layout.DATA}\.parquet$")
Row = dict[str, Any]

_MESSAGE = 1000


def raw_row(
    response: Response,
    *,
    query: str,
    records: int | None = None,
    headers: Collection[str] = (),
    context: Mapping[str, Any] | None = None,
    run: str | None = None,
    pass_number: int = 1,
    page: int = 0,
) -> dict[str, Any]:
    """A row of `RAW`, with credentials masked.

    It has the named headers, or all for "*", those that may tell of further pages, and any other charset's.
    """
    safe = response.masked()
    headers = safe.headers if "*" in headers else (*headers, *sign_headers(safe.headers))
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


def response_of(row: Mapping[str, Any]) -> Response:
    """A row of `RAW` or `ATTEMPTS` as a response again."""
    return Response(
        **{name: row[name] for name in ("url", "method", "status", "fetched_at")},
        request_body=row["request_body"] and row["request_body"].encode(),
        body=row["body"] or b"",
        headers=orjson.loads(row["headers"] or "{}"),
    )


def _json(value: Mapping[str, Any] | None) -> str | None:
    return orjson.dumps(dict(value)).decode() if value else None


def attempt_row(attempt: Attempt, *, lost: bool, at: datetime, **columns: Any) -> Row:
    """`columns` are those of `raw_row`. A body is kept here only if it was whole and was refused."""
    request, error, answer = attempt.request, attempt.error, attempt.response
    if answer is None:
        shown = Response(url=request.masked_url, method=request.method, request_body=request.masked_body, fetched_at=at)
    elif error:
        shown = answer
    else:
        shown = Response(
            url=answer.url, method=answer.method, request_body=answer.request_body, fetched_at=answer.fetched_at
        )
    row = raw_row(shown, **columns)
    del row["records"]
    return row | {
        "status": answer.status if answer else error.status if isinstance(error, HTTPStatusError) else None,
        "body": row["body"] if error and answer else None,
        "attempt": attempt.number,
        "seconds": attempt.elapsed,
        "error": error and type(error).__name__,
        "message": error and str(error)[:_MESSAGE].encode(errors="replace").decode(),
        "lost": lost,
    }


def promoted(attempt: Mapping[str, Any], records: int) -> Row:
    """The raw row for a refused body that is accepted after all."""
    return {name: attempt.get(name) for name in RAW.names} | {"records": records}


def commit(
    partitions: Partitions,
    key: str,
    day: date,
    write: Callable[[Draft], Footer],
    keeps: Callable[[Footer, Footer], bool],
    expected: Footer | None = None,
) -> Footer:
    """Store a new version of a partition, and return the footer that stands afterwards. No version is ever lost.

    `write` fills the draft. `keeps(current, new)` says whether the version that is there is the better one: the new
    one is then set aside. If another run commits first, it is asked again about that one. The version that
    is `expected` to be there need not be looked for first.
    """
    with partitions.draft(key, day) as draft:
        footer = write(draft)
        # No version is set aside for one that was only expected.
        current = expected if expected and not keeps(expected, footer) else partitions.footer(key, day)
        while not (current and keeps(current, footer)):
            with suppress(ConflictError):
                draft.commit(footer, replacing=current)
                return footer
            current = partitions.footer(key, day)
        draft.set_aside(footer)
        return current


def versions(partitions: Partitions, key: str) -> dict[str, date]:
    """The fingerprint and the day of every version of an asset: current, superseded or set aside."""
    footers = ((day, partitions.footer(key, day)) for day in partitions.days(key))
    others = filter(None, map(_SUPERSEDED.search, partitions.blobs.list(f"_meta/{layout.asset_folder(key)}")))
    return {one[2]: layout.as_day(one[1]) for one in others} | {one.fingerprint: day for day, one in footers if one}


@contextmanager
def open_version(partitions: Partitions, key: str, day: date, fingerprint: str) -> Iterator[Partition | None]:
    # In this order, a version that is superseded meanwhile is still found.
    for path in (layout.data_path(key, day), layout.table_path(key, day, fingerprint, layout.DATA)):
        with partitions.open_path(path) as partition:
            if partition and partition.footer.fingerprint == fingerprint:
                yield partition
                return
    yield None


def delete_version(partitions: Partitions, key: str, day: date, fingerprint: str) -> None:
    if (current := partitions.footer(key, day)) and current.fingerprint == fingerprint:
        partitions.blobs.delete(layout.day_folder(key, day))
    partitions.blobs.delete(layout.version_folder(key, day, fingerprint))
