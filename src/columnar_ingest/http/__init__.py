"""Responses that arrive whole."""

from columnar_ingest.http.auth import AllOf, Auth, Basic, Bearer, HeaderKey, OAuthClientCredentials, QueryKey
from columnar_ingest.http.curl import CurlSessionFactory, CurlTransport
from columnar_ingest.http.dynamo import DynamoThrottleBackend, distributed_throttle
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
from columnar_ingest.http.fetch import Fetch, fetch
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.models import Attempt, Request, Response, raise_for_incomplete_body
from columnar_ingest.http.options import NoMatch, PastEnd
from columnar_ingest.http.paging import Cursor, Header, LinkHeader, NextLink, Offset, PageNumber, Paging
from columnar_ingest.http.queries import Page, QueryResult
from columnar_ingest.http.retry import Decision, RequestErrorHandler, Retry, default_request_error_handler
from columnar_ingest.http.session import HttpSession, SessionFactory, http_get_with_retry, http_post_with_retry
from columnar_ingest.http.throttle import LocalBackend, RequestMeter, Throttle, ThrottleBackend
from columnar_ingest.http.transport import HttpxTransport
from columnar_ingest.http.zyte import ZyteSession, ZyteSessionFactory, zyte_throttle

__all__ = [
    "AllOf",
    "Attempt",
    "AttemptTimeoutError",
    "Auth",
    "AuthError",
    "Basic",
    "Bearer",
    "CurlSessionFactory",
    "CurlTransport",
    "Cursor",
    "Decision",
    "DynamoThrottleBackend",
    "Fetch",
    "FetchCancelledError",
    "HTTPStatusError",
    "Header",
    "HeaderKey",
    "HttpSession",
    "HttpxTransport",
    "InvalidResponseError",
    "Limits",
    "LinkHeader",
    "LocalBackend",
    "NextLink",
    "NoMatch",
    "OAuthClientCredentials",
    "Offset",
    "Page",
    "PageNumber",
    "Paging",
    "PastEnd",
    "QueryKey",
    "QueryResult",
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
    "ZyteSession",
    "ZyteSessionFactory",
    "default_request_error_handler",
    "distributed_throttle",
    "fetch",
    "http_get_with_retry",
    "http_post_with_retry",
    "raise_for_incomplete_body",
    "zyte_throttle",
]
