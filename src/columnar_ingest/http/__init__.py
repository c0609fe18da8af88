"""Responses that arrive whole."""

from columnar_ingest.http.auth import Auth, Basic, Bearer, HeaderKey, OAuthClientCredentials, QueryKey
from columnar_ingest.http.errors import (
    AttemptTimeoutError,
    AuthError,
    FetchCancelledError,
    HTTPStatusError,
    InvalidResponseError,
    RateLimitError,
    RefusedResponseError,
    TransientHTTPError,
    TransportError,
    TruncatedResponseError,
)
from columnar_ingest.http.integrity import raise_for_incomplete_body
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.meter import RequestMeter
from columnar_ingest.http.models import Attempt, Request, Response
from columnar_ingest.http.oneshot import http_get_with_retry, http_post_with_retry
from columnar_ingest.http.retry import Decision, RequestErrorHandler, Retry, default_request_error_handler
from columnar_ingest.http.session import HttpSession, SessionFactory
from columnar_ingest.http.throttle import LocalBackend, Throttle, ThrottleBackend, distributed_throttle
from columnar_ingest.http.transport_httpx import HttpxTransport

__all__ = [
    "Attempt",
    "AttemptTimeoutError",
    "Auth",
    "AuthError",
    "Basic",
    "Bearer",
    "Decision",
    "FetchCancelledError",
    "HTTPStatusError",
    "HeaderKey",
    "HttpSession",
    "HttpxTransport",
    "InvalidResponseError",
    "Limits",
    "LocalBackend",
    "OAuthClientCredentials",
    "QueryKey",
    "RateLimitError",
    "RefusedResponseError",
    "Request",
    "RequestErrorHandler",
    "RequestMeter",
    "Response",
    "Retry",
    "SessionFactory",
    "Throttle",
    "ThrottleBackend",
    "TransientHTTPError",
    "TransportError",
    "TruncatedResponseError",
    "default_request_error_handler",
    "distributed_throttle",
    "http_get_with_retry",
    "http_post_with_retry",
    "raise_for_incomplete_body",
]
