"""The generated shops whose flows are in `fixtures/catalog.sql`: one for each mapper, behind one stand-in."""

import json

from columnar_ingest.testing import Origin, Reply
from tests.release.zenith import INVENTORY

SHOP = "http://shop.example"
SECRETS = {"SHOP_KEY": "ck_generated0123456789", "SHOP_SECRET": "cs_generated0123456789"}
_WEB = {"timeout": 30, "attempts": 2, "backoff": 0.01, "interval": 0, "headers": {"X-From": "tests"}}


def _file(name, **config):
    return {"client": "file", "url": f"{SHOP}/{name}", **config}


FLOWS = {
    "google": _file("google.xml", options=_WEB | {"header_env": {"X-Key": "SHOP_KEY"}, "query_env": {"k": "SHOP_KEY"}}),
    "Shopify CSV": _file(
        "shopify.csv", currency="USD", options={"user_env": "SHOP_KEY", "password_env": "SHOP_SECRET"}
    ),
    "shopify-bulk": _file("bulk.jsonl", mapper="shopify_bulk"),
    "shopify": {
        "client": "shopify",
        "url": SHOP,
        "options": _WEB | {"api_version": "2026-10", "poll_interval": 1, "export_timeout": 60},
    },
    "woocommerce-csv": _file("woo.csv", decimal_separator=",", encoding="windows-1252", timezone="Europe/Paris"),
    "woocommerce-store": _file("store.json"),
    "woocommerce": {
        "client": "woocommerce",
        "url": SHOP,
        "options": {"key_env": "SHOP_KEY", "secret_env": "SHOP_SECRET", "auth": "oauth1"}
        | {"concurrency": 1, "page_size": 50, "max_pages": 10},
    },
    "columns": _file(
        "goods.json",
        records="result.goods",
        columns={"id": "no", "title": "name.en", "tags": "tags", "sku_id": "sizes[*].no", "price": "sizes[*].cost"},
        attributes={"size": "sizes[*].label"},
        max_bytes=10**6,
        max_inflation=100,
        max_nesting=50,
        batch_size=1,
        allow_empty=True,
        keep_snapshots=5,
    ),
    "cars": {"client": "inventory", "url": f"{INVENTORY}?dealer_id=d2"},
    "held": _file("held.xml", max_archive_fraction=0.1, min_archive_count=1),
}


def _rss(items):
    tags = ("".join(f"<g:{name}>{value}</g:{name}>" for name, value in item.items()) for item in items)
    body = "".join(f"<item>{item}</item>" for item in tags)
    return f'<?xml version="1.0"?><rss xmlns:g="http://base.google.com/ns/1.0"><channel>{body}</channel></rss>'


def _google(edition):
    mug = {"item_group_id": "mug", "title": "Mug &amp; lid ☕", "description": "Tall", "brand": "Zen", "size": "M"}
    mug |= {"link": f"{SHOP}/mug", "image_link": f"{SHOP}/mug.jpg", "product_type": "Home &gt; Cups"}
    over = {"sale_price": "1 EUR", "sale_price_effective_date": "2001-01-01/2001-02-01"}
    items = [
        mug | {"id": "mug-red", "price": "1.299,00 EUR", "color": "Red", "gtin": "0012", "availability": "in stock"},
        mug | {"id": "mug-blue", "price": f"{12 + edition}.50 EUR", "sale_price": "9.99 EUR", "color": "Blue"},
        {"id": "pot", "title": "Pot", "price": "5 EUR", "availability": "preorder", **over},
        {"id": "pan", "title": "Pan", "price": "7 EUR" if edition == 0 else "ask us"},
        {"id": f"season-{edition}", "title": "Of the season", "price": "3 EUR"},
    ]
    return _rss(items)


_SHOPIFY_CSV = """\
Handle,Title,Body (HTML),Vendor,Type,Tags,Status,Option1 Name,Option1 Value,Variant SKU,Variant Price,\
Variant Compare At Price,Variant Inventory Qty,Variant Barcode,Image Src
tee,Tée,"<p>Soft, ""light""</p>",Zen,Shirts,"a, b",active,Size,S,T-S,10.50,12.00,3,0042,http://shop.example/t.jpg
tee,,,,,,,,M,T-M,11,,0,,
cap,Cap,,,,,draft,Title,Default Title,,4.999999,,,,
"""
_BULK = """\
{"id":"gid://shopify/Product/1","title":"Tee \\u00e9\\ud83d\\ude97","status":"ACTIVE","vendor":"Zen","tags":["a","b"]}
{"id":"gid://shopify/ProductVariant/10","__parentId":"gid://shopify/Product/1","price":"7.00","compareAtPrice":"8.00",\
"inventoryQuantity":4,"availableForSale":true,"selectedOptions":[{"name":"Size","value":"S"}]}
"""
_SHOPIFY = b"""{"products":[{"id":9007199254740993,"title":"Sock","handle":"sock","body_html":"<b>Warm<\\/b>",
"vendor":"Zen","product_type":"Socks","tags":["x"],"options":[{"name":"Size","position":1}],
"images":[{"src":"http://shop.example/s.jpg"}],"variants":[
{"id":21,"sku":"S-1","price":"19.90","compare_at_price":"25.00","option1":"S","available":true},
{"id":22,"sku":null,"price":19.90,"option1":"M","available":false}]}]}"""
_WOO_CSV = """\
ID,Type,SKU,Name,Published,In stock?,Stock,Sale price,Regular price,Categories,Tags,Parent,\
Attribute 1 name,Attribute 1 value(s)
10,variable,tee,Thé,1,1,,,,A > B,"red, new",,Size,"S, M"
11,variation,tee-s,Thé S,1,1,2,"9,5","12,50",,,tee,Size,S
12,simple,song,Song,0,0,,,3,,,,,
""".encode("windows-1252")
_WOO_STORE = [
    {
        "id": 5,
        "name": "Hat &#8211; felt",
        "type": "simple",
        "sku": "H",
        "is_in_stock": True,
        "prices": {"price": "1250", "regular_price": "1500", "currency_code": "EUR", "currency_minor_unit": 2},
    }
]
_WOO = [
    {"id": 1, "name": "Belt", "type": "simple", "status": "publish", "price": "5", "regular_price": "6"}
    | {"sale_price": "5", "stock_quantity": 2, "stock_status": "instock", "tags": [{"name": "t"}]},
    {"id": 2, "name": "Coat", "type": "variable", "price": "", "regular_price": "", "variations": [3]}
    | {"categories": [{"name": "Coats"}], "attributes": [{"name": "Size", "options": ["S", "M"]}]},
]
_VARIATIONS = [{"id": 3, "price": "70.10", "regular_price": "70.10", "attributes": [{"name": "Size", "option": "S"}]}]
_GOODS = b"""{"result":{"goods":[
{"no":7,"name":{"en":19.90},"tags":["a",1.50],"sizes":[{"no":1.0,"cost":1.99e1,"label":1E2},{"no":"7b","cost":"0.10"}]},
{"no":123456789012345678901234567890,"name":{"en":"\\"Big\\"\\n"},"sizes":[{"no":"x","cost":5,"label":true}]}]}}"""


def _listed(records):
    def route(request):
        return Reply(records if request.params.get("page", "1") == "1" else [], headers={"X-WP-Total": len(records)})

    return route


class Shops(Origin):
    """To be used as a proxy. Edition 1 changes, rejects and archives in `google`, and drops most of `held`."""

    def __init__(self, edition=1):
        self.edition = edition
        things = [{"id": f"h{n}", "title": f"Thing {n}", "price": "1 EUR"} for n in range(4)]
        super().__init__(
            {
                "/google.xml": lambda _: _google(self.edition),
                "/held.xml": lambda _: _rss(things[: 1 if self.edition else 4]),
                "/shopify.csv": self._conditional,
                "/bulk.jsonl": _BULK,
                "/products.json": lambda asked: _SHOPIFY if asked.params.get("page", "1") == "1" else {"products": []},
                "/woo.csv": _WOO_CSV,
                "/store.json": json.dumps(_WOO_STORE),
                "/wp-json/wc/v3/products": _listed(_WOO),
                "/wp-json/wc/v3/products/2/variations": _listed(_VARIATIONS),
                "/wp-json/wc/v3/data/currencies/current": {"code": "SEK"},
                "/goods.json": _GOODS,
            }
        )

    def _conditional(self, request):
        if request.headers.get("if-none-match") == '"v1"':
            return Reply(status=304)
        return Reply(_SHOPIFY_CSV, headers={"ETag": '"v1"'})
