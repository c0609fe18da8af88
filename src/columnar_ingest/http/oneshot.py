"""One request, without setting up a session."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, Unpack

from columnar_ingest.errors import DeclarationError
from columnar_ingest.http.models import Request, Response
from columnar_ingest.http.session import HttpSession, Validate
from columnar_ingest.http.settings import SessionOptions


def http_get_with_retry(
    url: str,
    *,
    params: Mapping[str, Any] | None = None,
    expect_json: bool = False,
    validate: Validate | None = None,
    session: HttpSession | None = None,
    **options: Unpack[SessionOptions],
) -> Response:
    """GET a whole response, through `session` or through one made from `options`."""
    request = Request(url, params=params, headers=options.pop("headers", None))
    return _send(request, expect_json, validate, session, options)


def http_post_with_retry(
    url: str,
    *,
    params: Mapping[str, Any] | None = None,
    json: Any = None,
    content: bytes | str | None = None,
    expect_json: bool = False,
    validate: Validate | None = None,
    session: HttpSession | None = None,
    **options: Unpack[SessionOptions],
) -> Response:
    """POST for a whole response. The request may be sent more than once, so it should only be a question."""
    headers = options.pop("headers", None)
    request = Request(url, method="POST", params=params, headers=headers, json=json, content=content)
    return _send(request, expect_json, validate, session, options)


def _send(
    request: Request, expect_json: bool, validate: Validate | None, session: HttpSession | None, options: SessionOptions
) -> Response:
    if session and options:
        raise DeclarationError(f"With session=, give {', '.join(options)} to the session itself.")
    with nullcontext(session) if session else HttpSession(**options) as sender:
        return sender.send(request, expect_json=expect_json, validate=validate)
