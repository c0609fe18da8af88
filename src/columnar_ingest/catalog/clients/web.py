"""What the clients that speak HTTP share."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlsplit

import httpx
from pydantic import AfterValidator, Field, field_validator

from columnar_ingest.catalog.clients.base import ClientOptions
from columnar_ingest.errors import ConfigurationError, DeclarationError
from columnar_ingest.http.auth import Auth, Flow, is_variable_name
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.models import Request, checked_headers
from columnar_ingest.http.redaction import is_secret
from columnar_ingest.http.retry import Retry
from columnar_ingest.http.session import SessionOptions
from columnar_ingest.http.throttle import Throttle


def _variable_name(name: str) -> str:
    if not is_variable_name(name):
        raise ValueError("give the name of an environment variable, such as ACME_TOKEN, and never the secret itself")
    return name


Variable = Annotated[str, AfterValidator(_variable_name)]


class WebOptions(ClientOptions):
    """`timeout` bounds one attempt, and `interval` is the least time between two requests, both in seconds."""

    timeout: float = Field(default=120, gt=0)
    attempts: int = Field(default=5, ge=1)
    backoff: float = Field(default=0.5, ge=0)
    interval: float = Field(default=0, ge=0)
    headers: dict[str, str] = Field(default_factory=dict)

    @field_validator("headers")
    @classmethod
    def _hold_no_secret(cls, headers: dict[str, str]) -> dict[str, str]:
        if secret := next(filter(is_secret, headers), None):
            raise ValueError(f"{secret} holds a secret, and a configuration is stored. Use an option ending in _env")
        try:
            return checked_headers(headers)
        except DeclarationError as error:
            raise ValueError(str(error)) from None

    def session_options(self, auth: httpx.Auth | None, limits: Limits) -> SessionOptions:
        return SessionOptions(
            auth=auth,
            timeout=self.timeout,
            retry=Retry(attempts=self.attempts, backoff=self.backoff),
            throttle=Throttle(self.interval),
            headers=self.headers,
            limits=limits,
        )

    def require_both(self, first: str, second: str) -> None:
        if (getattr(self, first) is None) != (getattr(self, second) is None):
            raise ValueError(f"give both {first} and {second}, or neither")


@dataclass(frozen=True)
class AllOf(Auth):
    """Several credentials, none of which needs an answer."""

    parts: list[Auth]

    def auth_flow(self, request: httpx.Request) -> Flow:
        for part in self.parts:
            request = next(part.auth_flow(request))
        yield request

    def secrets(self) -> Collection[str]:
        return [secret for part in self.parts for secret in part.secrets()]


def checked_address(url: str) -> str:
    try:
        return Request(url).url
    except DeclarationError as error:
        raise ConfigurationError(f"The flow's url is wrong. {error}") from None


def shop_address(url: str, api_paths: str) -> str:
    """A shop's home address, from its bare host name or from any URL that goes on with `api_paths`."""
    parts = urlsplit(checked_address(url if "://" in url else f"https://{url}"))
    if parts.username:
        raise ConfigurationError("The flow's url holds a secret, and a configuration is stored. Use the options.")
    return f"{parts.scheme}://{parts.netloc}{re.split(api_paths, parts.path)[0].rstrip('/')}"
