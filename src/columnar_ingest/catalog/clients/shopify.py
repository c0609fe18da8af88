"""The `shopify` client: the storefront's `products.json` or, with credentials, a bulk export of the Admin API."""

import re
import time
from dataclasses import dataclass, field, replace
from typing import Any, Self
from urllib.parse import urljoin, urlsplit

from pydantic import Field, model_validator

from columnar_ingest.catalog.clients.base import Client, Context
from columnar_ingest.catalog.clients.shopify_auth import TOKEN_HEADER, AppCredentials, ExpiringToken
from columnar_ingest.catalog.clients.tokens import TokenStore
from columnar_ingest.catalog.clients.web import Pages, Variable, WebOptions, page_size, shop_address, under
from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.errors import ConfigurationError, FetchError
from columnar_ingest.http.auth import AllOf, Auth, HeaderKey
from columnar_ingest.http.errors import HTTPStatusError, RateLimitError, RefusedResponseError, TransientHTTPError
from columnar_ingest.http.evidence import PageEvidence, Pass
from columnar_ingest.http.fetch import fetch
from columnar_ingest.http.judge import Evidence, judge
from columnar_ingest.http.models import Request, Response
from columnar_ingest.http.paging import PageNumber
from columnar_ingest.http.queries import Page
from columnar_ingest.http.redaction import excerpt
from columnar_ingest.http.retry import Decision, default_request_error_handler
from columnar_ingest.http.session import HttpSession
from columnar_ingest.http.waiting import sleep
from columnar_ingest.paths import parse_path
from columnar_ingest.raw.snapshots import Fetched

_USE_ADMIN = "Give options.token_env, to use the Admin API instead."
_SIGN = (
    "Shopify holds back unsigned programs. The merchant can issue a signature, which lasts three months at most: "
    "give options.signature_env and options.signature_input_env."
)
_STOREFRONT_ADVICE = {
    401: f"The shop is behind a password. {_USE_ADMIN}",
    404: f"Some shops switch products.json off on their own domain: try NAME.myshopify.com. {_USE_ADMIN}",
    **dict.fromkeys((403, 429, 430), _SIGN),
}
_PAGE_SIZE, _CEILING = 250, 25_000
_CURRENCY_COOKIE = re.compile(r"\bcart_currency=([A-Z]{3})\b")
_PICK_MARKET = "Prices follow the caller's country: pick one in the flow's url, as in ?country=DE."

_PRODUCTS = """{ products { edges { node {
  id title handle descriptionHtml vendor productType tags status publishedAt onlineStoreUrl
  featuredMedia { preview { image { url } } }
  media { edges { node { id mediaContentType preview { image { url } } } } }
  variants { edges { node {
    id title sku barcode price compareAtPrice availableForSale inventoryQuantity selectedOptions { name value }
  } } }
} } } }"""
_START = """mutation ($query: String!) {
  bulkOperationRunQuery(query: $query) { bulkOperation { id status } userErrors { code field message } }
}"""
_POLL = """query ($id: ID!) {
  node(id: $id) { ... on BulkOperation { id status errorCode objectCount url partialDataUrl } }
}"""
_CURRENCY = "{ shop { currencyCode } }"
_UNDER_WAY = ("CREATED", "RUNNING", "CANCELING")
_ADMIN_ADVICE = {
    401: "The token is wrong or has expired.",
    402: "The shop's bill is unpaid.",
    403: "The token needs the scope read_products.",
    404: "The flow's url must be the shop's NAME.myshopify.com.",
    423: "The shop is locked.",
}


class ShopifyOptions(WebOptions):
    """`poll_interval` and `export_timeout`, in seconds, are for the bulk export."""

    token_env: Variable | None = None
    client_id_env: Variable | None = None
    client_secret_env: Variable | None = None
    refresh_token_env: Variable | None = None
    signature_env: Variable | None = None
    signature_input_env: Variable | None = None
    api_version: str = Field(default="2026-10", pattern=r"^(\d{4}-\d\d|unstable)$")
    poll_interval: float = Field(default=2, gt=0)
    export_timeout: float = Field(default=1800, gt=0)

    @model_validator(mode="after")
    def _has_one_login(self) -> Self:
        self.require_both("client_id_env", "client_secret_env")
        self.require_both("signature_env", "signature_input_env")
        if self.refresh_token_env and not self.client_id_env:
            raise ValueError("a refresh token needs the app's client_id_env and client_secret_env beside it")
        if self.signature_env and (self.token_env or self.client_id_env):
            raise ValueError("a signature is for the storefront, and credentials are for the Admin API: give one")
        if self.token_env and self.client_id_env:
            raise ValueError("give token_env or client_id_env, not both")
        return self


class ShopifyClient(Client):
    Options = ShopifyOptions

    @classmethod
    def checked_url(cls, url: str) -> str:
        return shop_address(url, r"/products\.json|/admin\b")

    @classmethod
    def checked_config(cls, config: FlowConfig) -> FlowConfig:
        config, options = super().checked_config(config), ShopifyOptions(**config.options)
        if (query := urlsplit(config.url).query) and (options.token_env or options.client_id_env):
            raise ConfigurationError(
                f"The Admin API exports the shop's own language and prices, so the url's ?{query} cannot be "
                "used. Leave it out, or leave out the credentials to read the storefront."
            )
        page_size(config.url, "limit", _PAGE_SIZE)
        return config

    def fetch(self, context: Context) -> Fetched:
        options, limits = ShopifyOptions(**self.config.options), self.config.limits
        auth, address = self._auth(options, context), urlsplit(self.config.url)
        if auth is None:
            return self._storefront(options, context)
        # `anonymous` downloads the export, whose host must not see the token.
        with (
            HttpSession(**options.session_options(None, limits)) as anonymous,
            HttpSession(**options.session_options(auth, limits)) as admin,
        ):
            url = urljoin(self.config.url, f"/admin/api/{options.api_version}/graphql.json")
            export = BulkExport(url, admin, anonymous, options.poll_interval, options.export_timeout, context)
            fetched = export.run(ask_currency=self.config.currency is None)
        unused = f"The Admin API exports the whole shop in its own language, so the url's {address.path} is not used."
        return replace(fetched, notes=[*fetched.notes, unused]) if address.path else fetched

    def _storefront(self, options: ShopifyOptions, context: Context) -> Fetched:
        settings = options.session_options(None, self.config.limits) | {"error_handler": _decide}
        if options.signature_env and options.signature_input_env:
            signature = {"Signature": options.signature_env, "Signature-Input": options.signature_input_env}
            settings["auth"] = AllOf(*(HeaderKey(*pair) for pair in signature.items()))
            settings["headers"] = {"signature-agent": '"https://shopify.com"', **options.headers}
        pages, seen = Pages(_STOREFRONT_ADVICE), list[Page]()
        size = page_size(self.config.url, "limit", _PAGE_SIZE) or _PAGE_SIZE
        with HttpSession(**settings) as session:
            run = fetch(
                under(self.config.url, "products.json"),
                paging=PageNumber("page", size_param="limit", size=size),
                records="products",
                record_id="id",
                empty=_is_past_ceiling,
                session=session,
                cancel=context.cancel,
            )
            pages.collect(run, seen.append)
            currency = self._currency(pages, session, context)
        # A thin page before the ceiling is the last. After a full one, only the next could have told.
        counts = {page.place.position: page.count for page in seen}
        refused = [page.place.position for page in seen if _is_past_ceiling(page.response)]
        if refused and counts.get(last := min(refused) - 1) == size:
            pages.reasons.append(
                f"The storefront serves at most {last * size:,} products, and that many came, so nothing shows "
                f"whether the shop has more. {_USE_ADMIN}"
            )
        return pages.fetched(currency)

    def _currency(self, pages: Pages, session: HttpSession, context: Context) -> str | None:
        """That of the market which the storefront chose for us. It may not be the flow's, and then it counts."""
        cookies = " ".join(feed.headers.get("set-cookie", "") for feed in pages.feeds)
        named = sorted(set(_CURRENCY_COOKIE.findall(cookies)))
        if len(named) > 1:
            raise FetchError(f"The storefront priced its pages in {' and '.join(named)}. {_PICK_MARKET}")
        own, last_known = self.config.currency, context.validators.get("currency")
        assumed = last_known or own
        currency = next(iter(named), None) or pages.ask_currency(
            lambda: session.send(under(self.config.url, "cart.js"), expect_json=True, cancel=context.cancel),
            "currency",
            last_known,
            advice=assumed and f"Its prices are taken to be in {assumed}. {_PICK_MARKET}",
        )
        if currency and own and currency != own:
            pages.notes.append(f"The storefront's prices are in {currency}, not in the flow's {own}. {_PICK_MARKET}")
        return currency

    def _auth(self, options: ShopifyOptions, context: Context) -> Auth | None:
        if not (options.client_id_env and options.client_secret_env):
            return HeaderKey(TOKEN_HEADER, options.token_env) if options.token_env else None
        app = urljoin(self.config.url, "/admin/oauth/access_token"), options.client_id_env, options.client_secret_env
        if options.refresh_token_env:
            return ExpiringToken(*app, given=options.refresh_token_env, store=TokenStore(context, options.timeout))
        return AppCredentials(*app)


def _is_past_ceiling(response: Response) -> bool:
    params = response.stored_request().params
    page, size = int(params.get("page", 1)), int(params.get("limit", _PAGE_SIZE))
    return response.status == 400 and page > 1 and (page * size > _CEILING or b"Page * Limit" in response.body)


def _decide(error: Exception) -> Decision:
    """430 is the storefront's own "slow down"."""
    throttled = isinstance(error, HTTPStatusError) and error.status == 430
    return Decision.PAUSE if throttled else default_request_error_handler(error)


@dataclass
class BulkExport:
    """One bulk operation of the Admin GraphQL: start it, wait for it, download it, count it."""

    url: str
    admin: HttpSession
    anonymous: HttpSession
    poll_interval: float
    timeout: float
    context: Context
    _pages: Pages = field(default_factory=lambda: Pages(_ADMIN_ADVICE), init=False)
    _began: float = field(default_factory=time.monotonic, init=False)

    def run(self, *, ask_currency: bool) -> Fetched:
        self._download(self._finished(self._started()))
        if not ask_currency:
            return self._pages.fetched()
        last_known = self.context.validators.get("currency")
        currency = self._pages.ask_currency(lambda: self._ask(_CURRENCY), "data.shop.currencyCode", last_known)
        return self._pages.fetched(currency)

    def _started(self) -> str:
        while True:
            response = self._ask(_START, query=_PRODUCTS)
            if id := _at(response, "data.bulkOperationRunQuery.bulkOperation.id"):
                self._pages.context.append(response)
                return str(id)
            refusal = str(_at(response, "data.bulkOperationRunQuery.userErrors[0].message"))
            code = _at(response, "data.bulkOperationRunQuery.userErrors[0].code")
            if code not in ("LIMIT_REACHED", "OPERATION_IN_PROGRESS") and "in progress" not in refusal:
                raise FetchError(f"Shopify did not start the export: {_said(response)}")
            self._wait("another export of this app to end")

    def _finished(self, id: str) -> dict[str, Any]:
        while True:
            response = self._ask(_POLL, id=id)
            operation = _at(response, "data.node")
            if not isinstance(operation, dict):
                raise FetchError(f"Shopify no longer knows the export {id}: {_said(response)}")
            if operation.get("status") not in _UNDER_WAY:
                break
            self._wait("the export")
        # Whoever has the signed link can read the export for a week.
        signatures = Request(link).secrets if (link := _link(operation)) else frozenset()
        self._pages.context.append(replace(response, secrets=response.secrets | signatures))
        return operation

    def _download(self, operation: dict[str, Any]) -> None:
        link, stated, lines = _link(operation), str(operation.get("objectCount")), 0
        if operation.get("status") != "COMPLETED":
            reason = f"Shopify's export ended as {operation.get('status')} ({operation.get('errorCode')})."
            if not link:
                raise FetchError(reason)
            self._pages.reasons.append(reason)
        if link:
            response = self.anonymous.send(link, validate=_is_json_lines, cancel=self.context.cancel)
            self._pages.feeds.append(response)
            lines = response.body.count(b"\n") + (not response.body.endswith(b"\n"))
        counted = stated.isdecimal() and lines >= int(stated)
        faults = [] if counted else [f"Shopify counted {stated} objects, but its export has {lines} lines."]
        self._pages.parts.append(judge(Evidence(passes=[Pass([PageEvidence(0, lines)])], faults=faults)))

    def _ask(self, text: str, **variables: str) -> Response:
        request = Request(self.url, json={"query": text, "variables": variables})
        try:
            return self.admin.send(request, expect_json=True, validate=_has_data, cancel=self.context.cancel)
        except HTTPStatusError as error:
            raise FetchError(f"{error} {self._pages.advice_on(error)}".strip()) from None

    def _wait(self, what: str) -> None:
        if time.monotonic() - self._began > self.timeout:
            raise FetchError(f"Gave up waiting for {what} after {self.timeout:g} s. Raise options.export_timeout.")
        sleep(self.poll_interval, self.context.cancel)


def _link(operation: dict[str, Any]) -> str | None:
    return operation.get("url") or operation.get("partialDataUrl")


def _at(response: Response, path: str) -> Any:
    return parse_path(path).first(response.json())


def _said(response: Response) -> str:
    return excerpt(response.body, response.secrets, 400)


def _has_data(response: Response) -> None:
    """GraphQL fails with status 200."""
    code = _at(response, "errors[0].extensions.code")
    if code == "THROTTLED":
        paths = ("requestedQueryCost", "throttleStatus.currentlyAvailable", "throttleStatus.restoreRate")
        cost, available, rate = (_at(response, f"extensions.cost.{path}") or 0 for path in paths)
        raise RateLimitError(
            "Shopify throttled the query.", retry_after=max(cost - available, 1) / rate if rate else None
        )
    if code == "INTERNAL_SERVER_ERROR":
        raise TransientHTTPError(f"Shopify failed: {_said(response)}")
    if _at(response, "data") is None:
        raise RefusedResponseError(f"Shopify refused the query: {_said(response)}")


def _is_json_lines(response: Response) -> None:
    if not response.body.startswith(b"{"):
        raise TransientHTTPError(f"The export is not JSON Lines: {_said(response)}")
