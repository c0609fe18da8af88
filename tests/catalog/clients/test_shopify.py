import pytest

from columnar_ingest.errors import ConfigurationError, FetchError
from columnar_ingest.testing import Origin, Reply, faults
from tests.catalog.clients.helpers import extracted, stored_text, synced
from tests.catalog.feeds import json_lines, mapped_snapshot, shopify_product

TOKEN = "shpat_0123456789abcdef"
GRAPHQL = "/admin/api/2026-10/graphql.json"


def storefront(origin, count, ceiling=25_000):
    @origin.route("/products.json")
    def page(request):
        limit, number = min(int(request.params.get("limit", 30)), 250), int(request.params.get("page", 1))
        if limit * number > ceiling:
            return Reply({"errors": f"Page * Limit exceeds the {ceiling} limit."}, 400)
        return {"products": [shopify_product(id) for id in range(1, count + 1)[(number - 1) * limit :][:limit]]}

    return origin.url


@pytest.mark.parametrize("count", [0, 1, 250, 600])
def test_the_storefront_is_paged_to_its_end(origin, tmp_path, count):
    result = synced(tmp_path, "shopify", storefront(origin, count))
    assert (len(result.ids), result.verdict, result.notes) == (count, "complete", "")
    assert set(result.products["url"]) == {f"{origin.url}/products/p-{id}" for id in result.ids}


def test_the_storefronts_ceiling_is_short_and_never_the_end(origin, tmp_path):
    result = synced(tmp_path, "shopify", storefront(origin, 600, ceiling=500))
    assert (len(result.ids), result.verdict) == (500, "short")
    assert "options.token_env" in result.reasons


@pytest.mark.parametrize(
    "fault", [faults.status(430), faults.status(429), faults.bot_wall(), faults.answer({"products": []})]
)
def test_a_passing_fault_in_the_middle_loses_nothing(origin, tmp_path, fault):
    origin.inject(fault, nth=2)
    result = synced(tmp_path, "shopify", storefront(origin, 600))
    assert (len(result.ids), result.verdict) == (600, "complete")


def test_a_lost_page_keeps_the_others_and_is_short(origin, tmp_path):
    origin.inject(faults.status(500), when=lambda request: request.params.get("page") == "2", times=None)
    result = synced(tmp_path, "shopify", storefront(origin, 600))
    assert (len(result.ids), result.verdict) == (350, "short")


def test_a_shop_behind_a_password_fails_with_what_to_do(origin, tmp_path):
    origin.add("/products.json", Reply("", 401))
    with pytest.raises(FetchError, match="behind a password"):
        synced(tmp_path, "shopify", origin.url)


@pytest.mark.parametrize(("count", "verdict"), [(24_751, "complete"), (24_999, "complete"), (25_000, "short")])
def test_a_thin_page_before_the_ceiling_is_the_end_and_a_full_one_shows_nothing(origin, tmp_path, count, verdict):
    snapshot, _ = extracted(tmp_path, "shopify", storefront(origin, count))
    assert (snapshot.verdict, len(snapshot.feeds)) == (verdict, 100)
    assert ("25,000 products, and that many came" in " ".join(snapshot.reasons)) == (verdict == "short")


def test_another_refusal_after_a_thin_page_is_no_end(origin, tmp_path):
    origin.inject(faults.status(400), when=lambda request: request.params.get("page") == "3", times=None)
    assert synced(tmp_path, "shopify", storefront(origin, 300)).verdict == "short"


def market(origin, currency):
    cookie = {"set-cookie": f"cart_currency={currency}; path=/"}
    return origin.inject(lambda _, reply: Reply(reply.body, headers=cookie), path="/products.json", times=None)


def test_the_urls_query_is_sent_and_prices_have_the_currency_of_its_market(origin, tmp_path):
    origin.add("/cart.js", lambda request: {"currency": {"CH": "CHF"}.get(request.params.get("country"), "USD")})
    result = synced(tmp_path, "shopify", storefront(origin, 300) + "/?country=CH")
    assert set(result.skus["currency"]) == {"CHF"}
    assert {request.params["country"] for request in origin.requests} == {"CH"}


def test_the_storefronts_currency_counts_over_the_flows_with_a_note(origin, tmp_path):
    market(origin, "USD")
    snapshot, config = extracted(tmp_path, "shopify", storefront(origin, 1), settings={"currency": "EUR"})
    assert mapped_snapshot(snapshot, config).sku("10")["currency"] == "USD"
    assert "in USD, not in the flow's EUR" in snapshot.notes[0]


def test_a_currency_that_the_storefront_does_not_confirm_has_a_note(origin, tmp_path):
    snapshot, config = extracted(tmp_path, "shopify", storefront(origin, 1), settings={"currency": "EUR"})
    assert mapped_snapshot(snapshot, config).sku("10")["currency"] == "EUR"
    assert "taken to be in EUR" in snapshot.notes[0]


def test_pages_in_two_currencies_are_not_loaded(origin, tmp_path):
    def page(request):
        number = int(request.params["page"])
        products = [shopify_product(number * 1000 + n) for n in range({1: 250, 2: 1}.get(number, 0))]
        return Reply({"products": products}, headers={"set-cookie": f"cart_currency={'USD' if number > 1 else 'EUR'}"})

    with pytest.raises(FetchError, match="EUR and USD"):
        synced(tmp_path, "shopify", origin.add("/products.json", page))


def test_a_signature_goes_with_every_request_and_is_not_stored(origin, tmp_path, monkeypatch):
    signed = {"signature": "sig1=:c2lnbmVk+/==:", "signature-input": 'sig1=("@authority");keyid="k3y"'}
    monkeypatch.setenv("SIGNATURE", signed["signature"])
    monkeypatch.setenv("INPUT", signed["signature-input"])
    synced(tmp_path, "shopify", storefront(origin, 1), signature_env="SIGNATURE", signature_input_env="INPUT")
    signed["signature-agent"] = '"https://shopify.com"'
    assert all(signed.items() <= request.headers.items() for request in origin.requests)
    assert "c2lnbmVk" not in stored_text(tmp_path)


class Admin:
    """Runs one bulk operation, whose result is on another host behind a signed link."""

    def __init__(self, origin, files):
        product = {"id": "gid://shopify/Product/1", "title": "Tee", "status": "DRAFT"}
        variant = {"id": "gid://shopify/ProductVariant/10", "price": "5.00", "__parentId": product["id"]}
        link = files.add("/export.jsonl", json_lines(product, variant)) + "?Expires=1&Signature=c2lnbmF0dXJl%2Bc2ln"
        self.origin, self.files, self.link, self.busy = origin, files, link, 0
        self.refusal = {"message": "A bulk query operation for this app and shop is already in progress."}
        self.states = [{"status": "RUNNING"}, {"status": "COMPLETED", "objectCount": "2", "url": link}]
        origin.add(GRAPHQL, self.answer, method="POST")

    def answer(self, request):
        if request.headers.get("x-shopify-access-token") != TOKEN:
            return Reply({"errors": "[API] Invalid API key or access token"}, 401)
        text = request.json["query"]
        if "bulkOperationRunQuery" in text:
            self.busy -= 1
            errors = [{key: value for key, value in self.refusal.items() if key in text}]
            started = {"bulkOperation": {"id": "gid://shopify/BulkOperation/7"}, "userErrors": []}
            return {"data": {"bulkOperationRunQuery": started if self.busy < 0 else {"userErrors": errors}}}
        if "currencyCode" in text:
            return {"data": {"shop": {"currencyCode": "CAD"}}}
        assert request.json["variables"] == {"id": "gid://shopify/BulkOperation/7"}
        return {"data": {"node": self.states.pop(0) if len(self.states) > 1 else self.states[0]}}

    def sync(self, store, **options):
        return synced(store, "shopify", self.origin.url, **({"token_env": "TOKEN", "poll_interval": 0.001} | options))


@pytest.fixture
def admin(origin, monkeypatch):
    monkeypatch.setenv("TOKEN", TOKEN)
    with Origin() as files:
        yield Admin(origin, files)


def test_a_bulk_export_is_started_awaited_and_downloaded_without_the_token(admin, tmp_path):
    admin.busy = 2
    result = admin.sync(tmp_path)
    assert (result.product("1")["status"], result.sku("10")["currency"], result.verdict) == ("draft", "CAD", "complete")
    (download,) = admin.files.requests
    assert (download.url, "x-shopify-access-token" in download.headers) == (admin.link, False)
    assert TOKEN not in stored_text(tmp_path)
    assert "c2lnbmF0dXJl" not in stored_text(tmp_path)


def test_a_client_id_and_secret_are_exchanged_for_a_token(admin, tmp_path, monkeypatch):
    monkeypatch.setenv("APP_ID", "app")
    monkeypatch.setenv("APP_SECRET", "s3cr3t")
    admin.origin.add("/admin/oauth/access_token", {"access_token": TOKEN, "expires_in": 86399})
    assert admin.sync(tmp_path, token_env=None, client_id_env="APP_ID", client_secret_env="APP_SECRET").ids == ["1"]
    assert admin.origin.requests[0].body == b"grant_type=client_credentials&client_id=app&client_secret=s3cr3t"


@pytest.mark.parametrize("status", [200, 429])
def test_a_throttled_query_is_asked_again(admin, tmp_path, status):
    cost = {"requestedQueryCost": 10, "throttleStatus": {"currentlyAvailable": 5, "restoreRate": 100.0}}
    admin.origin.inject(
        faults.answer({"errors": [{"extensions": {"code": "THROTTLED"}}], "extensions": {"cost": cost}}, status)
    )
    assert admin.sync(tmp_path).verdict == "complete"
    assert status == 429 or admin.origin.requests[1].at - admin.origin.requests[0].at >= 0.05


def test_an_export_with_fewer_lines_than_shopify_counted_is_short(admin, tmp_path):
    admin.states[1]["objectCount"] = "3"
    assert admin.sync(tmp_path).reasons == "Shopify counted 3 objects, but its export has 2 lines."


def test_a_failed_export_gives_its_partial_data_as_short(admin, tmp_path):
    admin.states = [{"status": "FAILED", "errorCode": "TIMEOUT", "objectCount": "2", "partialDataUrl": admin.link}]
    result = admin.sync(tmp_path)
    assert (result.ids, result.verdict, result.reasons) == (
        ["1"],
        "short",
        "Shopify's export ended as FAILED (TIMEOUT).",
    )


def test_an_export_of_nothing_is_complete_and_empty(admin, tmp_path):
    admin.states = [{"status": "COMPLETED", "objectCount": "0", "url": None}]
    result = admin.sync(tmp_path)
    assert (result.ids, result.verdict) == ([], "complete")


@pytest.mark.parametrize(
    ("state", "message"),
    [({"status": "FAILED", "errorCode": "ACCESS_DENIED"}, "ACCESS_DENIED"), ({"status": "RUNNING"}, "export_timeout")],
)
def test_an_export_that_gives_nothing_fails(admin, tmp_path, state, message):
    admin.states = [state]
    with pytest.raises(FetchError, match=message):
        admin.sync(tmp_path, export_timeout=0.05)


def test_a_wrong_token_fails_without_showing_it(admin, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "shpat_wrong")
    with pytest.raises(FetchError, match="wrong or has expired") as failure:
        extracted(tmp_path, "shopify", admin.origin.url, token_env="TOKEN")
    assert "shpat_" not in str(failure.value)


def test_the_limit_on_exports_is_waited_out(admin, tmp_path):
    admin.busy, admin.refusal = 2, {"code": "LIMIT_REACHED", "message": "Try again later."}
    assert admin.sync(tmp_path).ids == ["1"]


def test_a_shop_of_another_organisation_is_not_blamed_on_the_secret(admin, tmp_path):
    page = f"<html><head>{'<meta>' * 50}<title>400 - Oauth error shop_not_permitted</title></head></html>"
    admin.origin.add("/admin/oauth/access_token", Reply(page, 400))
    with pytest.raises(FetchError, match="its own organisation") as failure:
        admin.sync(tmp_path, token_env=None, client_id_env="TOKEN", client_secret_env="TOKEN")
    assert "secret" not in str(failure.value)


def test_what_the_admin_api_cannot_use_of_the_url_is_named(admin, tmp_path):
    with pytest.raises(ConfigurationError, match=r"\?country=DE cannot be used"):
        extracted(tmp_path, "shopify", admin.origin.url + "?country=DE", token_env="TOKEN")
    snapshot, _ = extracted(tmp_path, "shopify", admin.origin.url + "/de", token_env="TOKEN", poll_interval=0.001)
    assert "/de is not used" in snapshot.notes[0]


@pytest.mark.parametrize(("count", "verdict"), [(70, "complete"), (101, "short")])
def test_the_urls_page_size_and_order_are_sent(origin, tmp_path, count, verdict):
    result = synced(tmp_path, "shopify", f"{storefront(origin, count, ceiling=100)}/products.json?limit=20&order=title")
    assert (len(result.ids), result.verdict) == (min(count, 100), verdict)
    assert {(one.params["limit"], one.params["order"]) for one in origin.requests} == {("20", "title")}
