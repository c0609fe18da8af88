from decimal import Decimal

import pytest

from columnar_ingest.errors import InputError
from tests.catalog.feeds import delimited, json_lines, mapped, shopify_product

OLD = "Handle,Title,Body (HTML),Tags,Published,Option1 Name,Option1 Value,Option2 Name,Option2 Value,Variant SKU,"
OLD += "Variant Price,Variant Compare At Price,Variant Barcode,Variant Inventory Tracker,Variant Inventory Qty,"
OLD += "Variant Inventory Policy,Image Src,Price / Canada\n"
NEW = "URL handle,Title,Description,Tags,Published on online store,Option1 name,Option1 value,Option2 name,"
NEW += "Option2 value,SKU,Price,Compare-at price,Barcode,Inventory tracker,Inventory quantity,"
NEW += "Continue selling when out of stock,Product image URL,Price / Canada\n"
ROWS = [
    'tee,Tee,"<p>Soft,\nwarm</p>"," a, b c,",true,Size,S,Color,Red,\'001,10.00,12.00,\'0042,shopify,3,deny,a.jpg,99\n',
    "tee,,,,,,M,,Red,'001,11.00,9.00,4.00638E+12,shopify,-1,continue,,99\n",
    "tee,,,,,,,,,,,,,,,,b.jpg,\n",
    "mug,Mug,,,false,Title,Default Title,,,,5,,,shopify,0,deny,,\n",
]


@pytest.mark.parametrize("header", [OLD, NEW])
def test_csv_rows_of_a_handle_are_one_product(header):
    result = mapped(header + "".join(ROWS))
    assert result.products.select("external_id", "description", "status", "image_url", "tags").rows() == [
        ("mug", None, "draft", None, None),
        ("tee", "<p>Soft,\nwarm</p>", "active", "a.jpg", ["a", "b c"]),
    ]
    assert result.skus.drop("product_external_id", "currency").rows() == [
        ("mug/Default Title", None, None, 5, 5, None, "out_of_stock", 0, "active"),
        ("tee/M/Red", "001", "M / Red", 11, 11, None, "backorder", -1, "active"),
        ("tee/S/Red", "001", "S / Red", 10, 12, "0042", "in_stock", 3, "active"),
    ]
    assert result.attributes[:2, 1:].rows() == [("tee/M/Red", "Color", "Red"), ("tee/M/Red", "Size", "M")]


def test_csv_rows_may_be_sorted_any_way():
    shuffled = [ROWS[2], ROWS[1], ROWS[3], ROWS[0]]
    assert mapped(OLD + "".join(shuffled), batch_size=1).content() == mapped(OLD + "".join(ROWS)).content()


def test_a_repeated_variant_row_replaces_the_variant_and_keeps_the_product():
    result = mapped(OLD + ROWS[0] + "tee,,,,,,S,,Red,,7,,,,,,,\n")
    assert (result.prices, result.product("tee")["title"]) == ({"tee/S/Red": "7"}, "Tee")


def test_option_values_with_slashes_do_not_collide():
    header = ["Handle", "Option1 Value", "Option2 Value", "Variant Price"]
    assert mapped(delimited(header, ["a", "S/M", "L", 1], ["a", "S", "M/L", 2])).skus.height == 2


def test_a_csv_without_prices_is_refused_rather_than_clearing_them():
    with pytest.raises(InputError, match="no Variant Price"):
        mapped("Handle,Title,Option1 Value,Location\ntee,Tee,S,Shop\n")


@pytest.mark.parametrize("tags", ["a, b", ["a", " b", ""]])
def test_storefront_and_admin_json_give_the_same_product(tags):
    product = shopify_product(7_000_000_000_001, "19.90", 20, tags=tags, status="draft", options=[{"name": "Size"}])
    result = mapped({"products": [product]})
    assert result.products.select("external_id", "status", "tags").rows() == [("7000000000001", "draft", ["a", "b"])]
    assert result.prices == {"70000000000010": "19.9", "70000000000011": "20"}
    assert result.attributes["name"].to_list() == ["Size", "Size"]


def test_a_json_price_with_three_decimals_is_not_ambiguous():
    assert mapped([shopify_product(1, "1.299")], decimal_separator=",").prices == {"10": "1.299"}


def test_a_product_twice_is_its_last_record():
    result = mapped([shopify_product(1, "1", title="Old"), shopify_product(1, "2", title="New")])
    assert (result.products["title"].to_list(), result.prices) == (["New"], {"10": "2"})
    assert "1 duplicate product ids ('1')" in result.notes


def test_a_variant_under_two_products_belongs_to_the_last():
    result = mapped([shopify_product(1), shopify_product(2, variants=[{"id": 10, "price": "6"}])], batch_size=1)
    assert (result.ids, result.sku("10")["product_external_id"]) == (["1", "2"], "2")


@pytest.mark.parametrize(
    "variants",
    [None, "none", {"id": 1}, [{"price": "5"}], [{"id": 1, "price": {"amount": 5}}], [{"id": 1, "price": "x"}]],
)
def test_variants_of_the_wrong_shape_reject_their_product_alone(variants):
    result = mapped([shopify_product(1), shopify_product(2, variants=variants), shopify_product(3, variants=[])])
    assert (result.ids, set(result.rejects["external_id"]), result.prices) == (["1", "3"], {"2"}, {"10": "5"})


def test_an_odd_image_changes_nothing_else():
    plain = [shopify_product(1, "5.10", "6", tags=["a"], images=[{"src": "a.jpg"}]), shopify_product(2)]
    assert mapped([plain[0], plain[1] | {"images": {"src": 1}}]).content() == mapped(plain).content()


def bulk(kind, id, parent=None, **fields):
    return {
        "id": f"gid://shopify/{kind}/{id}",
        **fields,
        **({"__parentId": f"gid://shopify/Product/{parent}"} if parent else {}),
    }


BULK = [
    bulk("Product", 1, title="Tee", status="ARCHIVED", tags=["a"]),
    bulk("Product", 2, title="Mug", status="ACTIVE"),
    {"originalSrc": "a.jpg", "__parentId": "gid://shopify/Product/1"},
    bulk("ProductVariant", 20, 2, title="Default Title", price="5.00", availableForSale=False),
    bulk("Metafield", 1, 2, value="x"),
    bulk(
        "ProductVariant", 10, 1, price="7.00", compareAtPrice="8.00", selectedOptions=[{"name": "Size", "value": "S"}]
    ),
    {"originalSrc": "b.jpg", "__parentId": "gid://shopify/Product/2"},
]


def test_bulk_lines_are_joined_by_id_and_keyed_by_shopifys_number():
    result = mapped(json_lines(*BULK), batch_size=1)
    assert result.products.select("external_id", "status", "image_url").rows() == [
        ("1", "archived", "a.jpg"),
        ("2", "active", "b.jpg"),
    ]
    assert result.skus.select("external_id", "options", "regular_price", "availability").rows() == [
        ("10", "S", Decimal(8), None),
        ("20", None, Decimal(5), "out_of_stock"),
    ]
    assert result.attributes.rows() == [("1", "10", "Size", "S")]


def test_a_cut_bulk_file_leaves_out_the_products_whose_image_may_be_missing():
    result = mapped(json_lines(*BULK)[:-20])
    assert result.verdict == "short"
    assert "2" not in result.ids


def test_a_variant_whose_product_is_missing_makes_the_snapshot_short():
    result = mapped(json_lines(BULK[0], BULK[3]))
    assert (result.ids, result.rejects["external_id"].to_list(), result.verdict) == (["1"], ["2"], "short")


@pytest.mark.parametrize(
    ("cell", "gtin"),
    [
        ("ean:4006381333931; upc:036000291452", "4006381333931"),
        ("asin:B01ABCDEFG; UPC: 036000291452", "036000291452"),
        ("'036000291452;4006381333931", "036000291452"),
        ("asin:B01ABCDEFG", None),
        ("", None),
    ],
)
@pytest.mark.parametrize("name", ["Variant Barcodes", "Barcodes"])
def test_of_several_barcodes_the_first_gtin_counts(name, cell, gtin):
    assert mapped(delimited(["URL handle", "Price", name], ["tee", 5, cell])).skus["gtin"].item() == gtin


@pytest.mark.parametrize("name", ["MPN", "Manufacturer part number (MPN)"])
def test_the_mpn_is_read_under_both_headers(name):
    result = mapped(f"URL handle,Price,Google Shopping / {name}\ntee,5,X-1\n")
    assert result.attributes.rows() == [("tee", None, "mpn", "X-1")]


def test_tracked_stock_is_unknown_without_a_quantity_column():
    feed = "Handle,Variant Price,Variant Inventory Tracker,Variant Inventory Policy\n"
    result = mapped(feed + "a,5,shopify,continue\nb,5,shopify,deny\nc,5,,deny\n")
    assert result.skus["availability"].to_list() == [None, None, "in_stock"]


def test_an_unpublished_product_says_so_in_every_format():
    states = [(1, "active", "2026-01-01T00:00:00Z"), (2, "active", None), (3, "archived", None)]
    feeds = [
        delimited(["Handle", "Variant Price", "Status", "Published"], *([n, 5, s, bool(at)] for n, s, at in states)),
        [shopify_product(n, status=s, published_at=at) for n, s, at in states],
        json_lines(*(bulk("Product", n, status=s.upper(), publishedAt=at) for n, s, at in states)),
        json_lines(*(bulk("Product", n, status=s.upper(), onlineStoreUrl=at and "https://a") for n, s, at in states)),
    ]
    for feed in feeds:
        assert mapped(feed).products["status"].to_list() == ["active", "unpublished", "archived"]


def test_a_product_that_does_not_say_whether_it_is_published_is_active():
    rest = mapped([shopify_product(1, status="active"), shopify_product(2, status="active", published_at=None)])
    behind_a_password = mapped(json_lines(*(bulk("Product", n, status="ACTIVE", onlineStoreUrl=None) for n in (1, 2))))
    assert rest.products["status"].to_list() == ["active", "unpublished"]
    assert behind_a_password.products["status"].to_list() == ["active", "active"]


@pytest.mark.parametrize(("no", "yes"), [("FALSE", "TRUE"), ("FALSO", "VERDADERO"), ("ONWAAR", "WAAR")])
def test_flags_count_in_the_language_of_the_spreadsheet_that_saved_them(no, yes):
    result = mapped(f"{NEW}a,A,,,{no},Size,S,,,,5,,,shopify,0,{yes},,\nb,B,,,{yes},Size,S,,,,5,,,shopify,0,{no},,\n")
    assert result.products["status"].to_list() == ["draft", "active"]
    assert result.skus["availability"].to_list() == ["backorder", "out_of_stock"]
