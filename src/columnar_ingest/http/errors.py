"""Why a request did not end in a whole answer.

FetchError
├── TransientHTTPError          asking again may help
│   ├── TransportError          the connection failed, or ended before the response did
│   │   └── AttemptTimeoutError
│   ├── TruncatedResponseError  the body is a stump, although its framing was correct
│   ├── InvalidResponseError    a whole 2xx that is empty or not JSON
│   └── RateLimitError          the whole pool is to wait
├── HTTPStatusError             an error status
│   ├── TransientStatusError    408 and passing 5xx; also a TransientHTTPError
│   └── TooManyRequestsError    429; also a RateLimitError
├── RefusedResponseError        a whole answer that is of no use, and would be so again
├── AuthError                   no token could be had
├── PrivateAddressError         only public addresses may be dialled
└── FetchCancelledError
"""

from typing import TYPE_CHECKING

from columnar_ingest.errors import FetchError

if TYPE_CHECKING:
    from columnar_ingest.http.models import Response


class TransientHTTPError(FetchError):
    """Asking again may help. A validation hook raises it to have the request retried."""


class TransportError(TransientHTTPError):
    """The connection failed, or ended before the response did."""


class AttemptTimeoutError(TransportError):
    """The attempt ran past its deadline."""


class TruncatedResponseError(TransientHTTPError):
    """The body is a stump, although its framing was correct."""


class InvalidResponseError(TransientHTTPError):
    """A whole 2xx is empty, or is not the JSON that was expected."""


class RateLimitError(TransientHTTPError):
    """The origin wants a pause. A validation hook raises it to make the whole pool wait and then retry.

    Args:
        message: What the origin said.
        retry_after: The seconds to wait. By default, the answer's `Retry-After` or else the retry's own wait.
    """

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class HTTPStatusError(FetchError):
    """The origin answered with an error status.

    Attributes:
        response: The answer, with its secrets masked, if it is at hand.
        status: Its status.
    """

    def __init__(self, message: str, *, response: "Response | None" = None, status: int = 0) -> None:
        super().__init__(message)
        self.response = response
        self.status = response.status if response else status


class TransientStatusError(HTTPStatusError, TransientHTTPError):
    """An error status that usually passes."""


class TooManyRequestsError(HTTPStatusError, RateLimitError):
    """Status 429."""


class RefusedResponseError(FetchError):
    """A whole answer is of no use. A validation hook raises it to fail the request without a retry."""


class AuthError(FetchError):
    """The token endpoint refused our credentials, or gave no token."""


class PrivateAddressError(FetchError):
    """Only public addresses may be dialled, and this one is not, or cannot be checked."""


class FetchCancelledError(FetchError):
    """The caller's `cancel` event was set."""

    def __init__(self, message: str = "The fetch was cancelled.") -> None:
        super().__init__(message)
