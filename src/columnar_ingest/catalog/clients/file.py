"""The `file` client: one feed at a path or a URL."""

import re
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Unpack
from urllib.parse import quote, unquote, urlsplit

from columnar_ingest.catalog.clients.base import Client, Context
from columnar_ingest.catalog.clients.file_options import FileOptions as FileOptions
from columnar_ingest.catalog.clients.file_options import notes_for_a_path
from columnar_ingest.catalog.clients.places.reading import MODULES, FileReading, locate
from columnar_ingest.catalog.clients.web import PastMessages, checked_address, verbatim
from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.catalog.syntax.messages import WINDOW, ends_in_error_object, has_report, tells_of_error
from columnar_ingest.errors import ConfigurationError, FetchError
from columnar_ingest.http.addresses import RULE, public_only
from columnar_ingest.http.auth import AllOf, Auth, Basic, HeaderKey, QueryKey, read_secret
from columnar_ingest.http.errors import HTTPStatusError, TransientHTTPError, TruncatedResponseError
from columnar_ingest.http.evidence import PageEvidence, Pass
from columnar_ingest.http.judge import Evidence
from columnar_ingest.http.models import Request, Response, read_json
from columnar_ingest.http.session import Accept, Expectations, HttpSession, Validate
from columnar_ingest.raw.snapshots import Fetched, said_in_headers
from columnar_ingest.reader.document import read_document
from columnar_ingest.reader.kernel import Flaw

_WEB = ("http", "https")
_CONDITIONS = {"etag": "if-none-match", "last-modified": "if-modified-since"}
_ONE_PAGE = (
    "The feed seems to be one page of a Shopify storefront, and the `file` client reads one answer only. "
    "Use the client `shopify`, which reads every page."
)


class FileClient(Client):
    Options = FileOptions

    @classmethod
    def checked_url(cls, url: str) -> str:
        if _scheme(url) in _WEB:
            return checked_address(url)
        if url.startswith("file://"):
            url = unquote(urlsplit(url).path)
        if _scheme(url) not in MODULES or url.startswith("://") or "\0" in url:
            raise ConfigurationError("The `file` client reads a path, or an sftp, ftp, ftps, s3, http or https URL.")
        return url if locate(url).scheme else str(Path(url).expanduser().absolute())

    @classmethod
    def checked_config(cls, config: FlowConfig) -> FlowConfig:
        config = super().checked_config(config)
        scheme = _scheme(config.url)
        names_user = scheme not in _WEB and bool(locate(config.url).user)
        options = FileOptions(**config.options)
        options.require_fit(scheme, names_user=names_user)
        for name in options.path_env:
            if f"{{{name}}}" not in urlsplit(config.url).path:
                raise ConfigurationError(f"Write {{{name}}} in the path of the flow's url, where that secret belongs.")
        return config

    def fetch(self, context: Context) -> Fetched | None:
        url, options, public = self.config.url, FileOptions(**self.config.options), context.settings.public_urls_only
        if _scheme(url) in _WEB:
            with public_only(public):
                return self._download(options, context)
        if public and not _scheme(url):
            raise ConfigurationError(f"The feed {url} is a local path, and {RULE}. Use a public URL.")
        unused = [] if _scheme(url) else notes_for_a_path(name for name, value in self.config.options.items() if value)
        if unused:  # so that no secret is looked for
            options = options.model_copy(update={"user_env": None})
        copy = FileReading(url, options, self.config.limits, context.cancel, context.validators, public).copy()
        if copy is None:
            return None
        return Fetched.judged(
            _arrived_whole(), feeds=[copy.feed], notes=[*copy.notes, *unused], validators=copy.validators
        )

    def _download(self, options: FileOptions, context: Context) -> Fetched | None:
        known, request = context.validators, _feed_request(self.config.url, options)
        conditions = {header: known[name] for name, header in _CONDITIONS.items() if name in known}
        settings = options.session_options(_credentials(options), self.config.limits)
        with _FeedSession(transport=PastMessages(), **settings) as session:
            send = partial(session.send, validate=_is_a_feed, cancel=context.cancel)
            response = send(request.replace(headers=conditions), accept=[304] if conditions else [])
            if response.status == 304:
                if said_in_headers(response) in ("", known.get("signs")):
                    return None
                response = send(request)  # the same body, under headers that tell of other pages
            if _may_be_storefront_page(request, response):
                # No validators: this page may stay as it is while another one is added.
                faults = [] if _is_only_page(request, response, send) else [_ONE_PAGE]
                return Fetched.judged(_arrived_whole(faults), feeds=[verbatim(response)])
        validators = {name: response.headers[name] for name in _CONDITIONS if name in response.headers}
        if validators and (signs := said_in_headers(response)):
            validators["signs"] = signs
        return Fetched.judged(_arrived_whole(), feeds=[verbatim(response)], validators=validators)


class _EndsInTextError(TransientHTTPError):
    """JSON breaks off, and other text follows: the server's error."""


class _FeedSession(HttpSession):
    """Asks again for JSON that ends in its server's error. If that stays so, its whole records load, as a file's do."""

    def send(self, request: Request | str, **expectations: Unpack[Expectations]) -> Response:
        (last,) = deque(self.request_events(request, **expectations), maxlen=1)
        if last.error and not isinstance(last.error, _EndsInTextError):
            raise last.error
        assert last.response is not None
        return last.response

    def _judge(self, response: Response, expect_json: bool, validate: Validate | None, accept: Accept) -> None:
        try:
            super()._judge(response, expect_json, validate, accept)
        except TruncatedResponseError as error:
            if response.status == 200 and _ends_in_text(response.body):
                raise _EndsInTextError(str(error)) from None
            raise


def _ends_in_text(body: bytes) -> bool:
    """Whether JSON or JSON Lines that lacks its end is more than cut off."""
    last_line = body[body.rfind(b"\n", 0, len(body.rstrip())) + 1 :]
    texts = (body, last_line) if last_line.startswith(b"{") else (body,)
    is_cut = any((fault := read_document(text)[1]) and fault.flaw is Flaw.CUT for text in texts)
    # Text that lands in an open string is no fault of syntax.
    rest = body[-WINDOW:].rpartition(b'"')[2].decode(errors="replace")
    if not is_cut or has_report(rest, glued=False) or tells_of_error(rest) or re.search(r"\n(?:<|[^\W\d]{2})", rest):
        return True
    return ends_in_error_object(body)


def _scheme(url: str) -> str:
    return url.partition("://")[0].lower() if "://" in url else ""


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


def _feed_request(url: str, options: FileOptions) -> Request:
    secrets = {name: read_secret(variable) for name, variable in options.path_env.items()}
    for name, secret in secrets.items():
        parts = urlsplit(url)
        url = parts._replace(path=parts.path.replace(f"{{{name}}}", quote(secret))).geturl()
    return Request(url, secret=list(secrets.values()))


def _credentials(options: FileOptions) -> Auth:
    login = [Basic(options.user_env, options.password_env)] if options.user_env else []
    headers = [HeaderKey(name, variable) for name, variable in options.header_env.items()]
    return AllOf(*login, *headers, *(QueryKey(name, variable) for name, variable in options.query_env.items()))
