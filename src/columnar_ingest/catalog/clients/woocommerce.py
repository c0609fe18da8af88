"""The `woocommerce` client: REST v3, with every variation."""

import hmac
import secrets
import time
from base64 import b64decode, b64encode
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal, Self
from urllib.parse import quote

import httpx
from pydantic import Field, model_validator

from columnar_ingest.catalog.clients.base import Client, Context
from columnar_ingest.catalog.clients.web import AllOf, Pages, Variable, WebOptions, shop_address
from columnar_ingest.catalog.syntax.text import warnings_length
from columnar_ingest.http.auth import Auth, Basic, Flow, QueryKey, read_secret
from columnar_ingest.http.fetch import Fetch, fetch
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.models import Request, Response
from columnar_ingest.http.paging import Header, PageNumber
from columnar_ingest.http.queries import Page
from columnar_ingest.http.session import HttpSession
from columnar_ingest.http.transport import Answer, HttpxTransport
from columnar_ingest.http.waiting import Deadline
from columnar_ingest.raw.snapshots import Fetched

_ADVICE = {
    401: "Give options.key_env and options.secret_env for a key that may read. If the shop's server drops the "
    'Authorization header, set options.auth to "query".',
    403: "The key's user may not read products, or a firewall is in the way.",
    404: "Check the flow's url. The REST API needs permalinks other than WordPress's default.",
}

_SET_ASIDE = "x-columnar-ingest-warnings"


class WooCommerceOptions(WebOptions):
    """By default `auth` is `basic` over HTTPS and `oauth1` over plain HTTP, as WooCommerce demands."""

    key_env: Variable | None = None
    secret_env: Variable | None = None
    auth: Literal["basic", "query", "oauth1"] | None = None
    concurrency: int = Field(default=4, ge=1, le=32)
    page_size: int = Field(default=100, ge=1, le=100)
    max_pages: int = Field(default=100_000, ge=1)

    @model_validator(mode="after")
    def _has_whole_key(self) -> Self:
        self.require_both("key_env", "secret_env")
        return self


class WooCommerceClient(Client):
    Options = WooCommerceOptions

    @classmethod
    def checked_url(cls, url: str) -> str:
        return shop_address(url, r"/wp-json\b")

    def fetch(self, context: Context) -> Fetched:
        options = WooCommerceOptions(**self.config.options)
        api, pages = f"{self.config.url}/wp-json/wc/v3", Pages(_ADVICE)
        variable: set[int] = set()

        def note_variable(page: Page) -> None:
            products = (product for product in page.records if isinstance(product, dict))
            variable.update(p["id"] for p in products if p.get("variations") and isinstance(p.get("id"), int))

        session_options = options.session_options(_auth(options, api), self.config.limits)
        with HttpSession(transport=PastWarnings(), **session_options) as session:

            def listed(paths: list[str]) -> Fetch:
                return fetch(
                    # By id, a product that is added meanwhile goes to the end and shifts no page.
                    [Request(f"{api}/{path}", params={"orderby": "id", "order": "asc"}) for path in paths],
                    paging=PageNumber("page", size_param="per_page", size=options.page_size),
                    total=Header("X-WP-Total"),
                    record_id="id",
                    concurrency=options.concurrency,
                    max_pages=options.max_pages,
                    session=session,
                    cancel=context.cancel,
                )

            pages.collect(listed(["products"]), note_variable)
            if variable:
                pages.collect(listed([f"products/{id}/variations" for id in sorted(variable)]))
            currency = None
            if not self.config.currency:
                currency = pages.ask_currency(
                    lambda: session.send(f"{api}/data/currencies/current", expect_json=True, cancel=context.cancel),
                    "code",
                    context.validators.get("currency"),
                )
        pages.feeds, pages.context = list(map(verbatim, pages.feeds)), list(map(verbatim, pages.context))
        return pages.fetched(currency)


def _auth(options: WooCommerceOptions, api: str) -> Auth | None:
    key, secret = options.key_env, options.secret_env
    if not (key and secret):
        return None
    match options.auth or ("basic" if api.startswith("https:") else "oauth1"):
        case "basic":
            return Basic(key, secret)
        case "query":
            return AllOf([QueryKey("consumer_key", key), QueryKey("consumer_secret", secret)])
        case _:
            return _OneLeggedOAuth(key, secret)


@dataclass(frozen=True)
class _OneLeggedOAuth(Auth):
    """OAuth 1.0a with no token (RFC 5849), which keeps the secret off an unencrypted wire."""

    key: str
    secret: str

    def auth_flow(self, request: httpx.Request) -> Flow:
        params = {
            **{name: value for name, value in request.url.params.items() if not name.startswith("oauth_")},
            "oauth_consumer_key": read_secret(self.key),
            "oauth_nonce": secrets.token_hex(16),
            "oauth_signature_method": "HMAC-SHA256",
            "oauth_timestamp": str(int(time.time())),
        }
        query = "&".join(f"{quote(name, safe='')}={quote(value, safe='')}" for name, value in sorted(params.items()))
        signed = "&".join(quote(part, safe="") for part in (request.method, str(request.url).partition("?")[0], query))
        signature = hmac.digest(f"{read_secret(self.secret)}&".encode(), signed.encode(), "sha256")
        request.url = request.url.copy_with(params={**params, "oauth_signature": b64encode(signature).decode()})
        yield request

    def secrets(self) -> Collection[str]:
        return read_secret(self.key), read_secret(self.secret)


class PastWarnings(HttpxTransport):
    """Sets aside the warnings that WordPress plugins print before the JSON. `verbatim` puts them back."""

    def send(self, request: httpx.Request, deadline: Deadline, limits: Limits) -> Answer:
        answer = super().send(request, deadline, limits)
        start = warnings_length(answer.body)
        answer.headers[_SET_ASIDE] = b64encode(answer.body[:start]).decode()
        return replace(answer, body=answer.body[start:])


def verbatim(response: Response) -> Response:
    return replace(response, body=b64decode(response.headers.get(_SET_ASIDE, "")) + response.body)
