"""The `file` client: one feed at a path or a URL."""

import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, model_validator

from columnar_ingest.catalog.clients.base import Client, Context
from columnar_ingest.catalog.clients.web import AllOf, PastMessages, Variable, WebOptions, checked_address, verbatim
from columnar_ingest.errors import ConfigurationError, FetchError, InputError, LimitError
from columnar_ingest.http.auth import Auth, Basic, HeaderKey, QueryKey
from columnar_ingest.http.errors import HTTPStatusError, TransientHTTPError
from columnar_ingest.http.evidence import PageEvidence, Pass
from columnar_ingest.http.judge import Evidence
from columnar_ingest.http.models import Request, Response, read_json
from columnar_ingest.http.session import HttpSession
from columnar_ingest.raw.snapshots import Fetched, said_in_headers

_CONDITIONS = {"etag": "if-none-match", "last-modified": "if-modified-since"}
_ONE_PAGE = (
    "The feed seems to be one page of a Shopify storefront, and the `file` client reads one answer only. "
    "Use the client `shopify`, which reads every page."
)


class FileOptions(WebOptions):
    """`header_env` and `query_env` map the name of a header or parameter to the variable with its value."""

    timeout: float = Field(default=600, gt=0)
    user_env: Variable | None = None
    password_env: Variable | None = None
    header_env: dict[str, Variable] = Field(default_factory=dict)
    query_env: dict[str, Variable] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_whole_login(self) -> Self:
        self.require_both("user_env", "password_env")
        return self


class FileClient(Client):
    Options = FileOptions

    @classmethod
    def checked_url(cls, url: str) -> str:
        if url.lower().startswith(("http://", "https://")):
            return checked_address(url)
        if url.startswith("file://"):
            url = unquote(urlsplit(url).path)
        if "://" in url or "\0" in url:
            raise ConfigurationError("The `file` client reads a path, or an http or https URL.")
        return str(Path(url).expanduser().absolute())

    def fetch(self, context: Context) -> Fetched | None:
        return self._download(context) if "://" in self.config.url else self._read(Path(self.config.url))

    def _read(self, path: Path) -> Fetched:
        try:
            before = path.stat()
            if not stat.S_ISREG(before.st_mode):
                raise InputError(f"The feed {path} is not a file.")
            if before.st_size > self.config.max_bytes:
                raise LimitError(f"The feed {path} is larger than {self.config.max_bytes:,} bytes. Raise `max_bytes`.")
            feeds = [Response(url=path.as_uri(), body=path.read_bytes())]
            after = path.stat()
        except OSError as error:
            raise InputError(f"The feed {path} cannot be read: {error.strerror}.") from error
        if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
            raise InputError(f"The feed {path} was written to while it was read. Write it elsewhere and rename it.")
        return Fetched.judged(_arrived_whole(), feeds=feeds)

    def _download(self, context: Context) -> Fetched | None:
        options = FileOptions(**self.config.options)
        known, url = context.validators, self.config.url
        conditions = {header: known[name] for name, header in _CONDITIONS.items() if name in known}
        settings = options.session_options(_credentials(options), self.config.limits)
        with HttpSession(transport=PastMessages(), **settings) as session:
            send = partial(session.send, validate=_is_a_feed, cancel=context.cancel)
            response = send(Request(url, headers=conditions), accept=[304] if conditions else [])
            if response.status == 304:
                if said_in_headers(response) in ("", known.get("signs")):
                    return None
                response = send(url)  # the same body, under headers that tell of other pages
            if _may_be_storefront_page(Request(url), response):
                # No validators: this page may stay as it is while another one is added.
                faults = [] if _is_only_page(Request(url), response, send) else [_ONE_PAGE]
                return Fetched.judged(_arrived_whole(faults), feeds=[verbatim(response)])
        validators = {name: response.headers[name] for name in _CONDITIONS if name in response.headers}
        if validators and (signs := said_in_headers(response)):
            validators["signs"] = signs
        return Fetched.judged(_arrived_whole(), feeds=[verbatim(response)], validators=validators)


def _arrived_whole(faults: Sequence[str] = ()) -> Evidence:
    """One body that the disk or the transport saw to its end. What it holds and says is judged when it is mapped."""
    return Evidence(passes=[Pass([PageEvidence(0)])], faults=faults)


def _may_be_storefront_page(request: Request, response: Response) -> bool:
    """Shopify's `products.json` gives no sign of further pages. A full page may have some."""
    if not urlsplit(request.url).path.endswith("/products.json"):
        return False
    count, limit = len(_product_ids(response)), request.params.get("limit", "30")
    return count > 0 and (str(count) == limit or count == 250 or request.params.get("page", "1") != "1")


def _is_only_page(request: Request, response: Response, send: Callable[[Request], Response]) -> bool:
    """Whether a second page is empty or unknown, or the same again, as that of a plain file is."""
    if request.params.get("page", "1") != "1":
        return False
    try:
        return set(_product_ids(send(request.replace(params={"page": 2})))) <= set(_product_ids(response))
    except HTTPStatusError as error:
        return error.status in (400, 403, 404)
    except TransientHTTPError:
        return False


def _product_ids(response: Response) -> Sequence[int]:
    with suppress(FetchError):
        return read_json(response)[0].ids("products[*]", ("id",)).hashes
    return ()


def _is_a_feed(response: Response) -> None:
    if response.status != 200:
        raise TransientHTTPError(f"HTTP {response.status} came, where the whole feed was expected.")
    head = response.body[:512].lstrip().lower()
    if not head or head.startswith((b"<!doctype html", b"<html")):
        raise TransientHTTPError(f"{'A web page' if head else 'An empty body'} came, where a feed was expected.")


def _credentials(options: FileOptions) -> Auth:
    login = [Basic(options.user_env, options.password_env)] if options.user_env else []
    headers = [HeaderKey(name, variable) for name, variable in options.header_env.items()]
    return AllOf([*login, *headers, *(QueryKey(name, variable) for name, variable in options.query_env.items())])
