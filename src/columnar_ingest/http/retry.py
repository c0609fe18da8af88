"""Whether to ask again, and after how long."""

import random
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from enum import Enum
from typing import TypeAlias

import httpx

from columnar_ingest.errors import DeclarationError
from columnar_ingest.http.errors import (
    HTTPStatusError,
    RateLimitError,
    TooManyRequestsError,
    TransientHTTPError,
    TransientStatusError,
)
from columnar_ingest.http.models import Response
from columnar_ingest.http.redaction import excerpt

_PASSING_HTTPX = (httpx.RemoteProtocolError, httpx.NetworkError, httpx.TimeoutException, httpx.ProxyError)
# Name lookup (5, 6), connect (7), a garbled reply (8), HTTP/2 (16, 92), a cut body (18), timeout (28),
# handshake (35), an empty reply (52), send (55) and receive (56).
_PASSING_CURL = frozenset({5, 6, 7, 8, 16, 18, 28, 35, 52, 55, 56, 92})
_LASTING_5XX = frozenset({501, 505, 506, 508, 510, 511})


@dataclass(frozen=True)
class Retry:
    """How often and how soon a failed request is sent again.

    Args:
        attempts: The most attempts, counting the first.
        backoff: The seconds of the first wait. Waits double, with jitter.
        max_backoff: The longest such wait.
        max_retry_after: The longest `Retry-After` that is obeyed. A longer one fails the request.
    """

    attempts: int = 5
    backoff: float = 0.5
    max_backoff: float = 30.0
    max_retry_after: float = 300.0

    def __post_init__(self) -> None:
        if not isinstance(self.attempts, int) or self.attempts < 1:
            raise DeclarationError(f"Retry(attempts={self.attempts!r}) must be a whole number of at least 1.")
        for name, value in vars(self).items():
            if not isinstance(value, int | float) or not value >= 0:
                raise DeclarationError(f"Retry({name}={value!r}) must be a number of seconds, 0 or more.")

    def wait_after(self, attempt: int) -> float:
        """Seconds to wait after that attempt, counted from 1."""
        cap = max(self.max_backoff, self.backoff)
        shortest = min(self.backoff * 2.0 ** min(attempt - 1, 64), max(cap / 1.5, self.backoff))
        return random.uniform(shortest, min(shortest * 1.5, cap))


class Decision(Enum):
    """What follows a failed attempt."""

    FAIL = "fail"
    RETRY = "retry"
    PAUSE = "pause"
    """Make the whole pool wait, then retry."""


RequestErrorHandler: TypeAlias = Callable[[Exception], Decision]


def default_request_error_handler(error: Exception) -> Decision:
    """Decides by the exception's type, never by status alone: a cut body comes with a 2xx.

    Args:
        error: Why an attempt failed.
    """
    if isinstance(error, RateLimitError):
        return Decision.PAUSE
    if isinstance(error, (TransientHTTPError, *_PASSING_HTTPX)):
        # A certificate that is wrong now will be wrong in a second too.
        return Decision.FAIL if "CERTIFICATE_VERIFY_FAILED" in str(error) else Decision.RETRY
    return Decision.RETRY if curl_code(error) in _PASSING_CURL else Decision.FAIL


def curl_code(error: Exception) -> int | None:
    """libcurl's number for the error, if it is one of curl-cffi's."""
    curl = sys.modules.get("curl_cffi")
    return int(error.code) if curl and isinstance(error, curl.CurlError) else None


def status_error(response: Response, speaker: str = "The origin") -> HTTPStatusError:
    """The exception for an error status, whose type says whether it may pass."""
    kind = HTTPStatusError
    if response.status == 429:
        kind = TooManyRequestsError
    elif response.status in (408, 425) or (response.status >= 500 and response.status not in _LASTING_5XX):
        kind = TransientStatusError
    status = f"HTTP {response.status} {httpx.codes.get_reason_phrase(response.status)}".strip()
    said = excerpt(response.body, response.secrets)
    return kind(f"{speaker} answered {status}{': ' + said if said else '.'}", response=response.masked())


def retry_after(error: Exception, response: Response | None) -> float | None:
    """The seconds that the origin asked us to wait, if it did so legibly."""
    if isinstance(error, RateLimitError) and error.retry_after is not None:
        return error.retry_after
    if isinstance(error, HTTPStatusError):
        response = error.response
    if response is None or not (value := response.headers.get("retry-after", "").strip()):
        return None
    if value.replace(".", "", 1).isdecimal():
        return float(value)
    if (until := _date(value)) is None:
        return None
    # The origin's own clock, where it shows it, makes the wait independent of ours.
    return max((until - (_date(response.headers.get("date", "")) or datetime.now(UTC))).total_seconds(), 0)


def _date(text: str) -> datetime | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
