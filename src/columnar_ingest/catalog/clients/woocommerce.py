"""The `woocommerce` client: REST v3, with every variation."""

import hmac
import re
import secrets
import threading
import time
from base64 import b64encode
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, Self
from urllib.parse import parse_qsl, quote

import httpx
from pydantic import Field, model_validator

from columnar_ingest.catalog.clients.base import Client, Context
from columnar_ingest.catalog.clients.web import (
    Pages,
    PastMessages,
    Variable,
    WebOptions,
    page_size,
    shop_address,
    under,
    verbatim,
)
from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.errors import ConfigurationError, FetchError, IngestError
from columnar_ingest.http.auth import AllOf, Auth, Basic, Flow, QueryKey, Secret, read_secret
from columnar_ingest.http.errors import FetchCancelledError, HTTPStatusError, InvalidResponseError
from columnar_ingest.http.fetch import Fetch, fetch
from columnar_ingest.http.models import Request, Response
from columnar_ingest.http.paging import Header, PageNumber
from columnar_ingest.http.queries import Page
from columnar_ingest.http.session import HttpSession
from columnar_ingest.http.urls import without_params
from columnar_ingest.raw.snapshots import Fetched

_ADVICE = {
    401: "Give options.key_env and options.secret_env for a key that may read. If the shop's server drops the "
    'Authorization header, set options.auth to "query".',
    403: "The key's user may not read products, or a firewall is in the way.",
    404: "Check the flow's url, and that WooCommerce is active there.",
}

_PAGE_SIZE = 100
# A product that is added meanwhile then goes to the end, and shifts no page.
_BY_ID = {"orderby": "id", "order": "asc"}
_ROUTES = ("wp-json", "?rest_route=")
_NO_ROUTE = (
    "The API is under /wp-json only if the shop's permalinks are not the plain ones: choose others under Settings, "
    "Permalinks. Its other address failed too:"
)
# These pick products, or sort them. Sent for a product's variations, they would hide some.
_FILTER = re.compile(
    r"(order(by)?|include|exclude|search|parent|slug|status|type|sku|featured|category|tag|brand|shipping_class"
    r"|attribute|tax_class|on_sale|m(in|ax)_price|stock_status|in_stock|virtual|downloadable"
    r"|(modified_)?(after|before))(\b|_)"
)


class WooCommerceOptions(WebOptions):
    """By default `auth` is `basic` over HTTPS and `oauth1` over plain HTTP, as WooCommerce demands."""

    key_env: Variable | None = None
    secret_env: Variable | None = None
    auth: Literal["basic", "query", "oauth1"] | None = None
    concurrency: int = Field(default=4, ge=1, le=32)
    page_size: int = Field(default=_PAGE_SIZE, ge=1, le=_PAGE_SIZE)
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

    @classmethod
    def checked_config(cls, config: FlowConfig) -> FlowConfig:
        config = super().checked_config(config)
        size = page_size(config.url, "per_page", _PAGE_SIZE)
        if size and size != config.options.get("page_size", size):
            raise ConfigurationError(f"The flow's url has per_page={size}, and options.page_size differs. Give one.")
        return config

    def fetch(self, context: Context) -> Fetched:
        options, url = WooCommerceOptions(**self.config.options), self.config.url
        session_options = options.session_options(_auth(options, url), self.config.limits)
        with HttpSession(transport=PastMessages(), **session_options) as session:
            refusals = []
            for route in sorted(_ROUTES, key=lambda route: route != context.validators.get("route")):
                api = _Api(url, route, session, options, context.cancel)
                products = api.listed(["products"])
                try:
                    return self._catalogue(api, products, context)
                except FetchCancelledError:
                    raise
                except FetchError as error:
                    refusals.append(str(error))
                    if len(refusals) == 1 and not any(map(_is_elsewhere, products.errors)):
                        raise
        raise FetchError(f"{refusals[0]} {_NO_ROUTE} {refusals[1].removeprefix('No product came. ')}")

    def _catalogue(self, api: "_Api", products: Fetch, context: Context) -> Fetched:
        pages, currency = Pages(_ADVICE), None
        variable: set[int] = set()

        def note_variable(page: Page) -> None:
            products = (product for product in page.records if isinstance(product, dict))
            variable.update(p["id"] for p in products if p.get("variations") and isinstance(p.get("id"), int))

        pages.collect(products, note_variable)
        if variable:
            pages.collect(api.listed([f"products/{id}/variations" for id in sorted(variable)]))
        if not self.config.currency:
            currency = pages.ask_currency(api.currency, "code", context.validators.get("currency"))
        if currency and (asked := Request(api.shop).params.get("currency", currency).upper()) != currency:
            pages.notes.append(
                f"The url asks for {asked}, but the shop names {currency}, and its prices are labelled so. "
                f"If they are in {asked}, set `currency` for the flow."
            )
        pages.feeds, pages.context = list(map(verbatim, pages.feeds)), list(map(verbatim, pages.context))
        return pages.fetched(currency, route=api.route)


@dataclass(frozen=True)
class _Api:
    """REST v3 of a shop, by one of WordPress's two ways to spell a route."""

    shop: str
    route: str
    session: HttpSession
    options: WooCommerceOptions
    cancel: threading.Event

    def listed(self, paths: list[str]) -> Fetch:
        size = page_size(self.shop, "per_page", _PAGE_SIZE) or self.options.page_size
        given = Request(self.shop).params if paths == ["products"] else {}
        order = {name: value for name, value in _BY_ID.items() if name not in given and "orderby" not in given}
        return fetch(
            [Request(self._address(path), params=order) for path in paths],
            paging=PageNumber("page", size_param="per_page", size=size),
            total=Header("X-WP-Total"),
            record_id="id",
            concurrency=self.options.concurrency,
            max_pages=self.options.max_pages,
            session=self.session,
            cancel=self.cancel,
        )

    def currency(self) -> Response:
        return self.session.send(self._address("data/currencies/current"), expect_json=True, cancel=self.cancel)

    def _address(self, path: str) -> str:
        shop = self.shop if path == "products" else without_params(self.shop, lambda name, _: bool(_FILTER.match(name)))
        return under(shop, f"{self.route}/wc/v3/{path}")


def _is_elsewhere(error: IngestError) -> bool:
    """Whether the site answered in place of the API: with one of its pages, or that it has no such page."""
    if isinstance(error, HTTPStatusError):
        return error.status == 404 and "rest_no_route" not in str(error)
    return isinstance(error, InvalidResponseError)


def _auth(options: WooCommerceOptions, url: str) -> Auth | None:
    key, secret = options.key_env, options.secret_env
    if not (key and secret):
        return None
    match options.auth or ("basic" if url.startswith("https:") else "oauth1"):
        case "basic":
            return Basic(key, secret)
        case "query":
            return AllOf(QueryKey("consumer_key", key), QueryKey("consumer_secret", secret))
        case _:
            return _OneLeggedOAuth(key, secret)


@dataclass(frozen=True)
class _OneLeggedOAuth(Auth):
    """OAuth 1.0a with no token (RFC 5849), which keeps the secret off an unencrypted wire."""

    key: Secret
    secret: Secret

    def auth_flow(self, request: httpx.Request) -> Flow:
        params = {
            **_as_php_reads(request.url.query.decode()),
            "oauth_consumer_key": read_secret(self.key),
            "oauth_nonce": secrets.token_hex(16),
            "oauth_signature_method": "HMAC-SHA256",
            "oauth_timestamp": str(int(time.time())),
        }
        # WooCommerce sorts the names, but not the members of an array.
        pairs = sorted(params.items(), key=lambda pair: pair[0].partition("[")[0])
        query = "&".join(f"{quote(name, safe='')}={quote(value, safe='')}" for name, value in pairs)
        signed = "&".join(quote(part, safe="") for part in (request.method, str(request.url).partition("?")[0], query))
        signature = hmac.digest(f"{read_secret(self.secret)}&".encode(), signed.encode(), "sha256")
        request.url = request.url.copy_with(params={**params, "oauth_signature": b64encode(signature).decode()})
        yield request

    def secrets(self) -> Collection[str]:
        return read_secret(self.key), read_secret(self.secret)


def _as_php_reads(query: str) -> dict[str, str]:
    """The shop checks the signature against these: each `name[]` is numbered, and of other repeats the last counts."""
    read: dict[str, str] = {}
    for name, value in parse_qsl(query, keep_blank_values=True):
        if name.endswith("[]"):
            keys = (one.removeprefix(name[:-1])[:-1] for one in read if one.startswith(name[:-1]))
            name = f"{name[:-1]}{max((int(key) for key in keys if key.isdecimal()), default=-1) + 1}]"
        read[name] = value
    return {name: value for name, value in read.items() if not name.startswith("oauth_")}
