"""Attempts as rows, and rows as responses again."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from columnar_ingest.http.errors import HTTPStatusError
from columnar_ingest.http.models import Attempt, Response
from columnar_ingest.pipeline.raw.ledger import Row
from columnar_ingest.store.raw import RAW, raw_row, response_fields

_MESSAGE = 1000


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


def response_of(row: Mapping[str, Any]) -> Response:
    return Response(**response_fields(row))
