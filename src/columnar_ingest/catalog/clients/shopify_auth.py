"""How an app gets its access token for Shopify's Admin API."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

import httpx

from columnar_ingest.catalog.clients.tokens import TokenPair, TokenStore
from columnar_ingest.http.auth import Flow, OAuthClientCredentials, Secret, read_secret

TOKEN_HEADER = "X-Shopify-Access-Token"


@dataclass(eq=False, kw_only=True)
class AppCredentials(OAuthClientCredentials):
    """The app's own id and secret, which Shopify takes only in shops of the app's organisation."""

    header: str = TOKEN_HEADER
    prefix: str = ""

    def _advice(self, refusal: httpx.Response) -> str:
        if "shop_not_permitted" not in refusal.text:
            return super()._advice(refusal)
        return (
            "Shopify says shop_not_permitted: an app's own credentials work only in shops of its own organisation. "
            "Have the merchant authorise the app, and give the refresh token as options.refresh_token_file."
        )


@dataclass(eq=False, kw_only=True)
class ExpiringToken(AppCredentials):
    """An offline token that lasts an hour, with a refresh token that changes on each use.

    Shopify takes the old refresh token again until its replacement is used. So a new pair is used only once it is
    committed, and whoever finds the old one after a kill or a lost answer just refreshes again.

    Attributes:
        given: The refresh token of the merchant's authorisation. It is sent only until it has brought a pair.
        store: Where the pair is kept.
    """

    given: Secret
    store: TokenStore
    _handled: set[str] = field(default_factory=set, init=False, repr=False)

    def secrets(self) -> Collection[str]:
        return *super().secrets(), read_secret(self.given), *self._handled

    def _renew(self, refused: str | None) -> Flow:
        given, client = read_secret(self.given), read_secret(self.client_id)
        with self.store.locked(httpx.URL(self.token_url).netloc.decode(), client, given) as slot:
            if pair := slot.read():
                self._handled.update((pair.access, pair.refresh))
            if pair is None or pair.access == refused or pair.seconds <= 0:
                spent = pair.refresh if pair else given
                access, seconds, grant = self._granted((yield self._refresh_request(client, spent)))
                pair = TokenPair(access, str(grant.get("refresh_token") or spent), seconds)
                self._handled.update((pair.access, pair.refresh))
                slot.write(pair)
        self._use(pair.access, pair.seconds)

    def _refresh_request(self, client: str, refresh_token: str) -> httpx.Request:
        app = {"client_id": client, "client_secret": read_secret(self.client_secret)}
        grant = {"grant_type": "refresh_token", "refresh_token": refresh_token}
        return httpx.Request("POST", self.token_url, json=app | grant, headers={"accept": "application/json"})

    def _advice(self, refusal: httpx.Response) -> str:
        if refusal.status_code == 404:
            return "The flow's url must be the shop's NAME.myshopify.com."
        is_dead = refusal.status_code == 401 or re.search("invalid_(grant|request)", refusal.text)
        if not is_dead or re.search("invalid_client|client.secret", refusal.text):
            return super()._advice(refusal)
        return (
            "The refresh token has expired or was revoked, so the merchant must authorise again. "
            "Put the new refresh token where options.refresh_token_env or options.refresh_token_file points."
        )
