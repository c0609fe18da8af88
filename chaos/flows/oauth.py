"""Shopify's expiring offline tokens, by its documentation, and a bulk export that needs them."""

import threading
from collections.abc import Callable
from secrets import token_hex
from typing import Any

import orjson

from columnar_ingest.testing import Origin, Received, Reply

CLIENT_ID, CLIENT_SECRET = "app-0a1b2c3d", "shpss_0123456789abcdef"
# A run that is killed may have sent only its headers.
_CUT = Reply({"error": "no body"}, 400)
TOKEN_PATH = "/admin/oauth/access_token"


class TokenShop:
    """An old refresh token can be sent again until its replacement is first used.

    Where the documentation is silent, this takes the harder reading: each answer has a new pair and ends the one
    before, and using either token of a pair is using the replacement.

    Attributes:
        issued: Every token that was ever given out.
        refreshes: How many pairs were granted.
        dead_sent: How many refresh tokens were refused.
        on_refresh: Is called once a pair is granted, before the answer is sent.
        on_query: Is called with the text of each query, before its token is checked.
    """

    def __init__(self, origin: Origin, *, expires_in: int = 3600) -> None:
        self.url, self.expires_in, self.price = origin.url, expires_in, 5
        self.issued: list[str] = []
        self.refreshes = self.dead_sent = 0
        self.on_refresh: Callable[[], object] = lambda: None
        self.on_query: Callable[[str], object] = lambda text: None
        self._access = self._refresh = self._in_grace = ""
        self._lock = threading.Lock()
        origin.add(TOKEN_PATH, self._grant, method="POST")
        origin.add("/admin/api/*/graphql.json", self._query, method="POST")
        origin.add("/export.jsonl", self._export)

    def authorise(self) -> str:
        """The merchant does, which ends all earlier tokens. Returns the refresh token."""
        with self._lock:
            self._issue()
            self._in_grace = ""
            return self._refresh

    def expire(self) -> None:
        """The access token's hour is over."""
        self._access = ""

    def _issue(self) -> None:
        self._access, self._refresh = f"shpat_{token_hex(16)}", f"shprt_{token_hex(16)}"
        self.issued += [self._access, self._refresh]

    def _grant(self, request: Received) -> Reply:
        if (sent := request.json) is None:
            return _CUT
        if (sent["client_id"], sent["client_secret"], sent["grant_type"]) != (
            CLIENT_ID,
            CLIENT_SECRET,
            "refresh_token",
        ):
            return Reply({"error": "invalid_client"}, 400)
        with self._lock:
            if sent["refresh_token"] not in (self._refresh, self._in_grace):
                self.dead_sent += 1
                return Reply({"error": "invalid_request", "error_description": f"{sent['refresh_token']} is dead"}, 401)
            self._in_grace = sent["refresh_token"]
            self._issue()
            self.refreshes += 1
            pair = {"access_token": self._access, "refresh_token": self._refresh}
        self.on_refresh()
        lives = {"expires_in": self.expires_in, "refresh_token_expires_in": 90 * 86_400}
        return Reply({**pair, **lives, "scope": "read_products"})

    def _query(self, request: Received) -> Any:
        if request.json is None:
            return _CUT
        self.on_query(text := request.json["query"])
        with self._lock:
            if request.headers.get("x-shopify-access-token") != self._access:
                return Reply({"errors": "[API] Invalid API key or access token"}, 401)
            self._in_grace = ""
        if "bulkOperationRunQuery" in text:
            return {"data": {"bulkOperationRunQuery": {"bulkOperation": {"id": "gid://shopify/BulkOperation/1"}}}}
        if "currencyCode" in text:
            return {"data": {"shop": {"currencyCode": "EUR"}}}
        return {"data": {"node": {"status": "COMPLETED", "objectCount": "2", "url": f"{self.url}/export.jsonl"}}}

    def _export(self, _: Received) -> bytes:
        product = {"id": "gid://shopify/Product/1", "title": "Tee", "status": "ACTIVE"}
        variant = {"id": "gid://shopify/ProductVariant/10", "price": str(self.price), "__parentId": product["id"]}
        return b"%b\n%b\n" % (orjson.dumps(product), orjson.dumps(variant))
