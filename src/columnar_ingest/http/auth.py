"""Credentials. A declaration names environment variables; they are read when a request is sent.

Any `httpx.Auth` works in a session. Whatever it adds to a request's headers or query is treated as a secret.
"""

import os
import re
import stat
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Collection, Generator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeAlias
from urllib.parse import quote_plus

import httpx

from columnar_ingest.errors import ConfigurationError, DeclarationError
from columnar_ingest.http.errors import AuthError, HTTPStatusError, TransientHTTPError
from columnar_ingest.http.models import Request, Response
from columnar_ingest.http.redaction import mask_url
from columnar_ingest.http.retry import status_error
from columnar_ingest.http.urls import with_params

Secret: TypeAlias = str | Callable[[], str]
"""The name of an environment variable, or a function that returns the value."""
Flow: TypeAlias = Generator[httpx.Request, httpx.Response, None]


_LONGEST_SECRET = 2**16


@dataclass(frozen=True)
class SecretFile:
    """A `Secret` in a file. That is read once, so that one run sends and masks one value."""

    path: str

    def __call__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        file = Path(self.path).expanduser()
        try:
            if stat.S_ISREG((found := file.stat()).st_mode) and found.st_size <= _LONGEST_SECRET:
                return file.read_text("utf-8-sig")
            problem = f"it is not a plain file of at most {_LONGEST_SECRET:,} bytes"
        except OSError as error:
            problem = str(error.strerror)
        except UnicodeDecodeError:
            problem = "it is not UTF-8 text"
        raise ConfigurationError(f"The secret's file {self.path} cannot be read: {problem}. Mend it and run again.")


def read_secret(secret: Secret, *, lines: bool = False) -> str:
    """The secret's present value. Only with `lines` may it have several, as a private key does."""
    value = (secret() if callable(secret) else os.getenv(secret, "")).strip()
    if isinstance(secret, SecretFile):
        where, lack = f"The file {secret.path}", "is empty. Write the secret into it"
    else:
        where = "A credential" if callable(secret) else f"The environment variable {secret}"
        lack = "is not set, or is empty. Set it"
    if not value:
        raise ConfigurationError(f"{where} {lack} and run again.")
    if not (lines or value.isprintable()):
        raise ConfigurationError(f"{where} has a line break or another control character in it.")
    return value


class Auth(httpx.Auth):
    """An `httpx.Auth` that can also name secrets which its requests carry only in another form, or not at all."""

    def secrets(self) -> Collection[str]:
        """Values to mask, should the origin echo them."""
        return ()


@dataclass(frozen=True)
class HeaderKey(Auth):
    """Sends a key in a header.

    Args:
        name: The header's name.
        secret: The name of the environment variable that holds it, or a function that returns it.
        optional: Leave the header out while that variable is not set.
    """

    name: str
    secret: Secret
    optional: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        _check_names(self.secret)

    def auth_flow(self, request: httpx.Request) -> Flow:
        if not (self.optional and isinstance(self.secret, str) and not os.getenv(self.secret, "").strip()):
            request.headers[self.name] = read_secret(self.secret)
        yield request


@dataclass(frozen=True)
class QueryKey(Auth):
    """Sends a key in the query.

    Args:
        name: The parameter's name.
        secret: The name of the environment variable that holds it, or a function that returns it.
    """

    name: str
    secret: Secret

    def __post_init__(self) -> None:
        _check_names(self.secret)

    def auth_flow(self, request: httpx.Request) -> Flow:
        request.url = httpx.URL(with_params(str(request.url), {self.name: read_secret(self.secret)}))
        yield request

    def secrets(self) -> Collection[str]:
        return (read_secret(self.secret),)


@dataclass(frozen=True)
class Bearer(Auth):
    """Sends `Authorization: Bearer` with a fixed token.

    Args:
        token: The name of the environment variable that holds it, or a function that returns it.
    """

    token: Secret

    def __post_init__(self) -> None:
        _check_names(self.token)

    def auth_flow(self, request: httpx.Request) -> Flow:
        request.headers["authorization"] = f"Bearer {read_secret(self.token)}"
        yield request


@dataclass(frozen=True)
class Basic(Auth):
    """HTTP Basic. Without a password, the user name is the secret.

    Args:
        user: The name of the environment variable with the user name, or a function that returns it.
        password: Likewise for the password.
    """

    user: Secret
    password: Secret | None = None

    def __post_init__(self) -> None:
        _check_names(self.user, self.password)

    def auth_flow(self, request: httpx.Request) -> Flow:
        password = read_secret(self.password) if self.password else ""
        request.headers["authorization"] = basic_header(read_secret(self.user), password)
        yield request

    def secrets(self) -> Collection[str]:
        return (read_secret(self.password or self.user),)


class AllOf(Auth):
    """Sends several credentials with each request.

    Args:
        keys: Each a `HeaderKey`, `QueryKey`, `Bearer` or `Basic`.
    """

    def __init__(self, *keys: HeaderKey | QueryKey | Bearer | Basic) -> None:
        if not all(isinstance(key, HeaderKey | QueryKey | Bearer | Basic) for key in keys):
            raise DeclarationError("AllOf takes HeaderKey, QueryKey, Bearer and Basic objects.")
        self.keys = keys

    def auth_flow(self, request: httpx.Request) -> Flow:
        for key in self.keys:
            request = next(key.auth_flow(request))
        yield request

    def secrets(self) -> Collection[str]:
        return [secret for key in self.keys for secret in key.secrets()]


def key_names(auth: httpx.Auth | None, kind: type[HeaderKey | QueryKey]) -> set[str]:
    """The headers, in lower case, or the parameters in which `auth` sends a key."""
    names = {key.name for key in (auth.keys if isinstance(auth, AllOf) else [auth]) if isinstance(key, kind)}
    return set(map(str.lower, names)) if kind is HeaderKey else names


@dataclass(eq=False)
class OAuthClientCredentials(Auth):
    """Gets a token, and gets another when it nears its end or is refused: once, for all threads.

    Args:
        token_url: The token endpoint.
        client_id: The name of the environment variable that holds it, or a function that returns it.
        client_secret: Likewise.
        scope: The scope to ask for.
        fields: Further form fields, such as `audience`.
        credentials_in: Where the endpoint wants the client's id and secret: in the form, or as HTTP Basic.
        header: The header in which the token is sent.
        prefix: What stands before the token there.
    """

    token_url: str
    client_id: Secret
    client_secret: Secret
    _: KW_ONLY
    scope: str | None = None
    fields: Mapping[str, str] = field(default_factory=dict, repr=False)
    credentials_in: Literal["body", "basic"] = "body"
    header: str = "Authorization"
    prefix: str = "Bearer "

    def __post_init__(self) -> None:
        Request(self.token_url)
        _check_names(self.client_id, self.client_secret)
        if self.credentials_in not in ("body", "basic"):
            raise DeclarationError(f"credentials_in={self.credentials_in!r} must be 'body' or 'basic'.")
        self._lock = threading.Lock()
        self._token = ""
        self._good_until = 0.0

    def auth_flow(self, request: httpx.Request) -> Flow:
        refused = None
        for _ in range(2):
            with self._lock:
                if self._token == refused or time.monotonic() >= self._good_until:
                    self._good_until = 0.0
                    yield from self._renew(refused)
                token = self._token
            request.headers[self.header] = self.prefix + token
            if (yield request).status_code != 401:
                return
            refused = token
        if self._token != refused:
            raise TransientHTTPError("The access token was replaced again while the request was on its way.")

    def secrets(self) -> Collection[str]:
        return read_secret(self.client_secret), self._token

    def _renew(self, refused: str | None) -> Flow:
        """Get a token in place of one that has ended or was `refused`."""
        token, seconds, _ = self._granted((yield self._token_request()))
        self._use(token, seconds)

    def _use(self, token: str, seconds: float) -> None:
        self._token, self._good_until = token, time.monotonic() + seconds

    def _token_request(self) -> httpx.Request:
        client, secret = read_secret(self.client_id), read_secret(self.client_secret)
        form = {"grant_type": "client_credentials", **({"scope": self.scope} if self.scope else {}), **self.fields}
        headers = {"accept": "application/json"}
        if self.credentials_in == "basic":
            headers["authorization"] = basic_header(quote_plus(client), quote_plus(secret))
        else:
            form |= {"client_id": client, "client_secret": secret}
        return httpx.Request("POST", self.token_url, data=form, headers=headers)

    def _advice(self, refusal: httpx.Response) -> str:
        if refusal.has_redirect_location:
            moved = mask_url(refusal.headers["location"].partition("?")[0])
            return f"It redirects to {moved}, and credentials follow no redirect. If that is its own address, use it."
        if code := re.search(r"invalid_scope|unauthorized_client|unsupported_grant_type", refusal.text):
            return f"The id and secret are not at fault: see what {code[0]} means for this client."
        return "Check the client's id and secret."

    def _granted(self, answer: httpx.Response) -> tuple[str, float, dict[str, Any]]:
        """The access token, for how many seconds to use it, and the whole grant."""
        url = Request(self.token_url).masked_url
        if not answer.is_success:
            secrets = frozenset(self.secrets())
            whole = Response(
                url=url, status=answer.status_code, headers=dict(answer.headers), body=answer.content, secrets=secrets
            )
            error: HTTPStatusError = status_error(whole, f"The token endpoint {url}")
            if isinstance(error, TransientHTTPError):
                raise error
            raise AuthError(f"{error} {self._advice(answer)}")
        try:
            grant = answer.json()
            token, life = grant["access_token"], float(grant.get("expires_in") or "inf")
            if not token or not token.isprintable():
                raise ValueError
        except (ValueError, LookupError, TypeError, AttributeError):
            # The body is not quoted, as it may hold most of a token.
            raise TransientHTTPError(f"The token endpoint {url} gave no usable access_token.") from None
        return token, life - min(life / 10, 60), grant


def basic_header(user: str, password: str) -> str:
    return "Basic " + b64encode(f"{user}:{password}".encode()).decode()


def is_variable_name(text: str) -> bool:
    """Whether `text` is spelt as an environment variable is, and so is not a secret given by mistake."""
    return re.fullmatch(r"[A-Z_][A-Z0-9_]*", text) is not None


def _check_names(*secrets: Secret | None) -> None:
    for secret in secrets:
        if isinstance(secret, str) and not is_variable_name(secret):
            # The text is not quoted, as it is probably the secret itself.
            raise DeclarationError(
                "A secret is given as the name of an environment variable in capitals, such as 'ACME_API_KEY', "
                "or as a function that returns it; never as the value itself."
            )
