import base64
import hmac
from urllib.parse import parse_qsl, quote, urlencode

import orjson
import pytest

from columnar_ingest.errors import FetchError
from columnar_ingest.testing import Origin, Reply, faults
from tests.catalog.clients.helpers import stored_text, synced
from tests.catalog.feeds import woo_product

API = "/wp-json/wc/v3"
KEY, SECRET = "ck_0123456789abcdef", "cs_0123456789abcdef"


class Shop:
    """120 simple products, and a variable one with 130 variations in the older shape, which names no parent."""

    def __init__(self, origin):
        self.origin, self.nonces = origin, set()
        self.variations = [{"id": id, "price": "7", "regular_price": "7"} for id in range(1000, 1130)]
        self.products = [woo_product(id) for id in range(1, 121)]
        self.products.append(woo_product(500, "", type="variable", variations=[v["id"] for v in self.variations]))
        origin.add(f"{API}/products", lambda request: self.page(request, self.products))
        origin.add(f"{API}/products/500/variations", lambda request: self.page(request, self.variations))
        origin.add(f"{API}/data/currencies/current", {"code": "SEK"})

    def page(self, request, records):
        if not self.admits(request):
            return Reply({"code": "woocommerce_rest_cannot_view", "data": {"status": 401}}, 401)
        size, number = int(request.params.get("per_page", 10)), int(request.params.get("page", 1))
        assert size <= 100
        return Reply(records[(number - 1) * size :][:size], headers={"X-WP-Total": str(len(records))})

    def admits(self, request):
        params = request.params
        if signature := params.pop("oauth_signature", None):
            query = urlencode(sorted(params.items()), quote_via=quote)
            base = f"GET&{quote(self.origin.url + request.path, safe='')}&{quote(query, safe='')}"
            fresh = params["oauth_nonce"] not in self.nonces
            self.nonces.add(params["oauth_nonce"])
            return fresh and base64.b64decode(signature) == hmac.digest(f"{SECRET}&".encode(), base.encode(), "sha256")
        basic = "Basic " + base64.b64encode(f"{KEY}:{SECRET}".encode()).decode()
        return request.headers.get("authorization") == basic or params.get("consumer_secret") == SECRET

    def sync(self, store, **options):
        return synced(store, "woocommerce", self.origin.url, **({"key_env": "KEY", "secret_env": "SECRET"} | options))


@pytest.fixture
def shop(origin, monkeypatch):
    monkeypatch.setenv("KEY", KEY)
    monkeypatch.setenv("SECRET", SECRET)
    return Shop(origin)


@pytest.mark.parametrize("auth", [None, "basic", "query"])
def test_all_products_and_all_variations_come_and_no_key_is_stored(shop, tmp_path, auth):
    result = shop.sync(tmp_path, auth=auth)
    assert (len(result.ids), result.skus.height, result.verdict) == (121, 250, "complete")
    assert (result.sku("1129")["product_external_id"], set(result.skus["currency"])) == ("500", {"SEK"})
    assert len(shop.origin.requests) == 5
    assert "0123456789abcdef" not in stored_text(tmp_path)


def test_over_plain_http_the_secret_never_travels(shop, tmp_path):
    shop.sync(tmp_path)
    assert not any(SECRET in request.url or "authorization" in request.headers for request in shop.origin.requests)


def as_php_reads(query):
    params = {}
    for name, value in parse_qsl(query, keep_blank_values=True):
        base, _, key = name.removesuffix("]").partition("[")
        if base == name:
            params[name] = value
        else:
            array = params.setdefault(base, {})
            array[key or str(max((int(one) for one in array if one.isdecimal()), default=-1) + 1)] = value
    return params


@pytest.mark.parametrize(
    ("query", "name", "values"),
    [
        ("&".join(f"exclude[]={id}" for id in range(912, 900, -1)), "exclude", [*map(str, range(912, 900, -1))]),
        ("exclude%5B%5D=902&lang=sv&exclude%5B%5D=901&exclude2=1", "exclude", ["902", "901"]),
        ("exclude[1]=902&exclude[]=903&exclude[0]=901", "exclude", ["902", "903", "901"]),
        ("category=7&category=8", "category", "8"),
    ],
)
def test_a_repeated_parameter_reaches_the_shop_and_is_signed_as_the_shop_reads_it(shop, tmp_path, query, name, values):
    def admits(request):
        params = as_php_reads(request.query)
        signature = base64.b64decode(params.pop("oauth_signature"))
        pairs = []
        for base, value in sorted(params.items()):
            pairs += [(f"{base}[{key}]", one) for key, one in value.items()] if type(value) is dict else [(base, value)]
        signed = urlencode(pairs, quote_via=quote)
        base = f"GET&{quote(shop.origin.url + request.path, safe='')}&{quote(signed, safe='')}"
        return signature == hmac.digest(f"{SECRET}&".encode(), base.encode(), "sha256")

    shop.admits = admits
    result = synced(tmp_path, "woocommerce", f"{shop.origin.url}/?{query}", key_env="KEY", secret_env="SECRET")
    assert (len(result.ids), result.verdict) == (121, "complete")
    read = as_php_reads(shop.origin.requests[0].query)[name]
    assert ([*read.values()] if type(read) is dict else read) == values


def test_a_lost_page_of_variations_is_short_and_the_rest_loads(shop, tmp_path):
    shop.origin.inject(faults.status(503), path="*/variations", nth=2, times=None)
    result = shop.sync(tmp_path)
    assert (len(result.ids), result.skus.height, result.verdict) == (121, 220, "short")


@pytest.mark.parametrize(("max_pages", "products", "verdict"), [(1, 100, "short"), (2, 121, "complete")])
def test_the_limit_on_pages_can_be_set(shop, tmp_path, max_pages, products, verdict):
    result = shop.sync(tmp_path, max_pages=max_pages)
    assert (len(result.ids), result.verdict) == (products, verdict)


def test_a_product_deleted_between_pages_hides_no_other(shop, tmp_path):
    shop.origin.inject(lambda _, reply: (shop.products.pop(0), reply)[1], path=f"{API}/products")
    result = shop.sync(tmp_path)
    assert (set(result.ids), result.verdict) == ({str(product["id"]) for product in shop.products}, "complete")


def test_when_the_currency_cannot_be_had_the_last_one_stays(shop, tmp_path):
    shop.sync(tmp_path)
    shop.origin.inject(faults.status(403), path="*/current", times=None)
    result = shop.sync(tmp_path)
    assert (set(result.skus["currency"]), result.verdict) == ({"SEK"}, "complete")


def test_an_empty_shop_is_complete(shop, tmp_path):
    shop.products.clear()
    result = shop.sync(tmp_path)
    assert (result.ids, result.verdict) == ([], "complete")


def test_a_refused_key_fails_with_what_to_do(shop, tmp_path):
    with pytest.raises(FetchError, match=r"401.*options.key_env"):
        shop.sync(tmp_path, key_env=None, secret_env=None)


@pytest.mark.parametrize(("has_total", "verdict"), [(True, "complete"), (False, "short")])
def test_php_warnings_before_every_answer_are_passed_over_and_stored(shop, tmp_path, has_total, verdict):
    warning = b"<br />\n<b>Notice</b>:  Old plugin in <b>/var/www/a.php</b> on line <b>7</b><br />\n"
    page = shop.page

    def noisy(request, records):
        reply = page(request, records)
        # Once PHP has printed something, it can send no more headers.
        return Reply(warning + orjson.dumps(reply.body), headers=reply.headers if has_total else {})

    shop.page = noisy
    result = shop.sync(tmp_path)
    assert (result.products.height, result.skus.height, result.verdict) == (121, 250, verdict)
    assert "Old plugin" in stored_text(tmp_path)


def test_a_caches_comment_after_every_answer_is_passed_over_and_stored(shop, tmp_path):
    def commented(_, reply):
        return Reply(reply.content + b"<!-- Cached page -->", headers=reply.headers)

    shop.origin.inject(commented, times=None)
    result = shop.sync(tmp_path)
    assert (result.skus.height, result.verdict, "Cached page" in stored_text(tmp_path)) == (250, "complete", True)


HOME = Reply("<!doctype html><title>Acme</title>")


@pytest.mark.parametrize("pretty", [Reply(b"", 301, {"location": "/"}), HOME, Reply("<h1>Not Found</h1>", 404)])
def test_a_shop_with_plain_permalinks_is_read_by_its_other_address_which_is_remembered(shop, tmp_path, pretty):
    def home(request):
        lists = {"/wc/v3/products": shop.products, "/wc/v3/products/500/variations": shop.variations}
        route = request.params.get("rest_route")
        return shop.page(request, lists[route]) if route in lists else {"code": "SEK"} if route else HOME

    shop.origin.add("/", home)
    shop.origin.inject(lambda *_: pretty, path="/wp-json/*", times=None)
    result = shop.sync(tmp_path)
    assert (result.skus.height, result.sku("1129")["product_external_id"], result.verdict) == (250, "500", "complete")
    shop.origin.requests.clear()
    assert shop.sync(tmp_path).content() == result.content()
    assert {request.path for request in shop.origin.requests} == {"/"}


def test_a_shop_that_answers_at_neither_address_fails_and_permalinks_are_named(shop, tmp_path):
    shop.origin.inject(lambda *_: HOME, times=None)
    with pytest.raises(FetchError, match=r"wp-json.*permalinks.*rest_route"):
        shop.sync(tmp_path)


def test_the_urls_query_is_sent_and_a_filter_hides_no_variation(shop, tmp_path):
    synced(tmp_path, "woocommerce", shop.origin.url + "/?lang=fr&sku=A", key_env="KEY", secret_env="SECRET")
    sent = {(r.path.rpartition("/")[2], r.params["lang"], r.params.get("sku")) for r in shop.origin.requests}
    assert sent == {("products", "fr", "A"), ("variations", "fr", None), ("current", "fr", None)}


def test_a_redirect_that_loses_the_key_names_the_address_to_use(shop, tmp_path):
    with (
        Origin({"/*": lambda request: Reply(b"", 301, {"location": shop.origin.url + request.path})}) as bare,
        pytest.raises(FetchError, match=f"redirected to {shop.origin.url}{API}/products, and cred") as failure,
    ):
        synced(tmp_path, "woocommerce", bare.url, key_env="KEY", secret_env="SECRET", auth="basic")
    assert "key_env" not in str(failure.value)


@pytest.mark.parametrize(
    ("query", "order"),
    [("orderby=date&order=desc", ("date", "desc")), ("order=desc", ("id", "desc")), ("orderby=title", ("title", None))],
)
def test_the_urls_page_size_is_sent_and_its_order_is_the_products(shop, tmp_path, query, order):
    url = f"{shop.origin.url}{API}/products?per_page=50&{query}"
    result = synced(tmp_path, "woocommerce", url, key_env="KEY", secret_env="SECRET", auth="basic")
    assert (result.skus.height, result.verdict) == (250, "complete")
    for path, expected in (("products", order), ("variations", ("id", "asc"))):
        sent = [one.params for one in shop.origin.requests if one.path.endswith(path)]
        assert {(one["per_page"], one["orderby"], one.get("order")) for one in sent} == {("50", *expected)}
