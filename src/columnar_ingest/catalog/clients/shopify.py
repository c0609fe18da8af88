"""The `shopify` client: the storefront's `products.json` or, with credentials, a bulk export of the Admin API."""

from typing import Self
from urllib.parse import urljoin

from pydantic import Field, model_validator

from columnar_ingest.catalog.clients.base import Client, Context
from columnar_ingest.catalog.clients.paged import Pages
from columnar_ingest.catalog.clients.shopify_bulk import BulkExport
from columnar_ingest.catalog.clients.web import Variable, WebOptions, shop_address
from columnar_ingest.http.auth import Auth, HeaderKey, OAuthClientCredentials
from columnar_ingest.http.errors import HTTPStatusError
from columnar_ingest.http.fetch import fetch
from columnar_ingest.http.paging import PageNumber
from columnar_ingest.http.retry import Decision, default_request_error_handler
from columnar_ingest.http.session import HttpSession
from columnar_ingest.raw.snapshots import Fetched

_TOKEN_HEADER = "X-Shopify-Access-Token"
_USE_ADMIN = "Give options.token_env, to use the Admin API instead."
_STOREFRONT_ADVICE = {
    400: f"The storefront serves at most 25,000 products. {_USE_ADMIN}",
    401: f"The shop is behind a password. {_USE_ADMIN}",
    404: f"Some shops switch products.json off on their own domain: try NAME.myshopify.com. {_USE_ADMIN}",
}


class ShopifyOptions(WebOptions):
    """`poll_interval` and `export_timeout`, in seconds, are for the bulk export."""

    token_env: Variable | None = None
    client_id_env: Variable | None = None
    client_secret_env: Variable | None = None
    api_version: str = Field(default="2026-10", pattern=r"^(\d{4}-\d\d|unstable)$")
    poll_interval: float = Field(default=2, gt=0)
    export_timeout: float = Field(default=1800, gt=0)

    @model_validator(mode="after")
    def _has_one_login(self) -> Self:
        self.require_both("client_id_env", "client_secret_env")
        if self.token_env and self.client_id_env:
            raise ValueError("give token_env or client_id_env, not both")
        return self


class ShopifyClient(Client):
    Options = ShopifyOptions

    @classmethod
    def checked_url(cls, url: str) -> str:
        return shop_address(url, r"/products\.json|/admin\b")

    def fetch(self, context: Context) -> Fetched:
        options, limits = ShopifyOptions(**self.config.options), self.config.limits
        auth = self._auth(options)
        # `anonymous` also downloads the export, whose host must not see the token.
        with HttpSession(**options.session_options(None, limits) | {"error_handler": _decide}) as anonymous:
            if auth is None:
                return self._storefront(anonymous, context)
            with HttpSession(**options.session_options(auth, limits)) as admin:
                url = urljoin(self.config.url, f"/admin/api/{options.api_version}/graphql.json")
                export = BulkExport(url, admin, anonymous, options.poll_interval, options.export_timeout, context)
                return export.run(ask_currency=self.config.currency is None)

    def _storefront(self, session: HttpSession, context: Context) -> Fetched:
        pages = Pages(_STOREFRONT_ADVICE)
        paging = PageNumber("page", size_param="limit", size=250)
        url = f"{self.config.url}/products.json"
        pages.collect(
            fetch(url, paging=paging, records="products", record_id="id", session=session, cancel=context.cancel)
        )
        return pages.fetched()

    def _auth(self, options: ShopifyOptions) -> Auth | None:
        if options.client_id_env and options.client_secret_env:
            url = urljoin(self.config.url, "/admin/oauth/access_token")
            return OAuthClientCredentials(
                url, options.client_id_env, options.client_secret_env, header=_TOKEN_HEADER, prefix=""
            )
        return HeaderKey(_TOKEN_HEADER, options.token_env) if options.token_env else None


def _decide(error: Exception) -> Decision:
    """430 is the storefront's own "slow down"."""
    throttled = isinstance(error, HTTPStatusError) and error.status == 430
    return Decision.PAUSE if throttled else default_request_error_handler(error)
