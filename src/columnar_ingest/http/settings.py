"""The options of a session, and their check. A source has the same ones, and checks them when it is declared."""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict

import httpx

from columnar_ingest.errors import ConfigurationError, DeclarationError
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.models import checked_headers
from columnar_ingest.http.redaction import mask_url
from columnar_ingest.http.retry import RequestErrorHandler, Retry
from columnar_ingest.http.throttle import Throttle
from columnar_ingest.http.urls import Site, site_of

# For each option, its type and how to say that.
Kinds = Mapping[str, tuple[Any, str]]

_KINDS: Kinds = {
    "retry": (Retry, "a Retry, such as Retry(attempts=5)"),
    "throttle": (Throttle, "a Throttle, such as Throttle(0.5)"),
    "auth": (httpx.Auth, "HeaderKey, QueryKey, Basic, Bearer or another httpx.Auth"),
    "limits": (Limits, "a Limits"),
    "headers": (Mapping, "a mapping of names to values"),
    "error_handler": (Callable, "a function"),
}


class SessionOptions(TypedDict, total=False):
    """What every kind of session takes. None means the default."""

    auth: httpx.Auth | None
    throttle: Throttle | None
    retry: Retry | None
    timeout: float | None
    headers: Mapping[str, str] | None
    limits: Limits | None
    error_handler: RequestErrorHandler | None
    origin: str | None


def check_session_options(options: SessionOptions) -> None:
    check_kinds(options, _KINDS)
    checked_headers(options.get("headers"))
    if (timeout := options.get("timeout")) is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise DeclarationError(f"timeout={timeout!r} must be a number of seconds above 0.")


def check_kinds(options: Mapping[str, object], kinds: Kinds) -> None:
    for name, (kind, wanted) in kinds.items():
        if (value := options.get(name)) is not None and not isinstance(value, kind):
            # The value is not quoted: a wrong auth= or headers= is likely to be a secret.
            raise DeclarationError(f"{name}= takes {wanted}, not a {type(value).__name__}.")


def stand_in_site(origin: str) -> Site:
    try:
        return site_of(origin)
    except ValueError as error:
        raise ConfigurationError(f"The origin {mask_url(origin)!r} is not an address: {error}.") from None
