"""What holds for every shop's format, on the generated catalogue."""

import csv
import io
import re

import pytest

from benchmarks.formats import expected, products_with
from benchmarks.platforms import FORMATS
from columnar_ingest.errors import InputError
from tests.catalog.feeds import delimited, mapped

PRODUCTS = list(products_with(14))
XML = ["yandex_yml", "heureka_xml"]
TABLES = ["wix_csv", "wix_csv_newer", "squarespace_csv", "bigcommerce_csv", "magento2_csv", "prestashop_csv"]


def feed(name):
    file = io.StringIO()
    FORMATS[name](file, PRODUCTS)
    return file.getvalue()


def rows_of(name):
    return list(csv.reader(io.StringIO(feed(name)), delimiter=";" if name == "prestashop_csv" else ","))


@pytest.mark.parametrize("name", FORMATS)
def test_the_catalogue_arrives_whole_whatever_the_size_of_a_batch(name):
    result = mapped(feed(name))
    images = result.products["images"].list.len().sum()
    assert (result.products.height, result.skus.height, result.skus["price"].sum(), images) == expected(name, PRODUCTS)
    assert (result.verdict, result.notes, result.rejects.height) == ("complete", "", 0)
    assert mapped(feed(name), batch_size=3).content() == result.content()


@pytest.mark.parametrize("name", TABLES)
def test_a_table_saved_by_a_european_spreadsheet_reads_the_same(name):
    def saved(cell):
        cell = re.sub(r"^([0-9]+)\.([0-9]+)$", r"\1,\2", cell)
        return {"true": "WAHR", "TRUE": "WAHR"}.get(cell, cell)

    header, *rows = rows_of(name)
    text = delimited(
        ["Export"], [h.upper() for h in header[::-1]], *(map(saved, row[::-1]) for row in rows), delimiter=";"
    )
    assert mapped(text.encode("utf-16")).content() == mapped(feed(name)).content()


@pytest.mark.parametrize("name", TABLES)
def test_without_any_one_column_a_table_is_refused_or_keeps_its_products(name):
    rows, whole = rows_of(name), mapped(feed(name))
    for place, header in enumerate(rows[0]):
        try:
            result = mapped(delimited(*(row[:place] + row[place + 1 :] for row in rows)))
        except InputError:
            assert re.match(r"(?i)handle|fieldType|name|title|price|item$|sku|product_type", header)
        else:
            assert result.products.height >= whole.products.height, header


@pytest.mark.parametrize("name", TABLES + XML)
@pytest.mark.parametrize("share", [0.45, 0.7])
def test_a_feed_that_ends_in_an_error_is_short_and_has_nothing_that_the_whole_one_lacks(name, share):
    text, whole = feed(name), mapped(feed(name))
    end = text.index("\n", int(len(text) * share)) + 1
    result = mapped(text[:end] + "<br />\n<b>Fatal error</b>: Allowed memory size exhausted in <b>x.php</b> on line 3")
    assert result.verdict == "short"
    assert result.skus.height
    assert set(result.skus.rows()) < set(whole.skus.rows())


@pytest.mark.parametrize(
    "text",
    [
        "Item,ID,Name,Type,Price\n10-A,1,Mug,cup,5\n",
        "Category ID;Active (0/1);Name *;Parent category\n1;1;Mugs;Home\n",
        "Product ID*;Attribute (Name:Type:Position)*;Impact on price;Quantity\n1;Size:select:0;2;5\n",
        "ID,Name,Price tax included\n1,Mug,5\n",
        "sku,product_type,name,price\nA,simple,Mug,5\n",
        "handle,name,price\na,Mug,5\n",
        "Product ID,Variant ID,Title,Price\n1,2,Mug,5\n",
        "Item Type,Product ID,Product Name,Product Code/SKU,Price\nProduct,1,Mug,M,5\n",
        "<SHOP><SHOPITEM><NAME>Mug</NAME><CODE>1</CODE><PRICE_VAT>5</PRICE_VAT></SHOPITEM></SHOP>",
        '<catalog><offer id="1"><name>Mug</name><price>5</price></offer></catalog>',
    ],
)
def test_a_file_that_only_resembles_a_format_is_not_taken_for_it(text):
    with pytest.raises(InputError):
        mapped(text)


WIX = (
    "handleId,fieldType,name,price,surcharge,visible,discountMode,discountValue,inventory,"
    "productOptionName1,productOptionDescription1\n"
)


def test_wix_takes_its_discount_from_price_and_surcharge_and_says_so():
    result = mapped(
        WIX + "a,Variant,,,-2.5,false,,,4,,#fff:White\n"
        "b,Product,Cup,10,,false,AMOUNT,3,OutOfStock,,\n"
        "a,Product,Mug,10.05,,true,PERCENT,50,InStock,Colour,#fff:White;#000:Black\n"
        "a,Variant,,,,true,,,0,,#000:Black\n"
        "c,Product,Jug,10,,true,AMOUNT,11,,,\n"
        ",Product,Lid,1,,true,,,,,\n"
    )
    assert result.prices == {"a/Black": "5.03", "a/White": "3.78", "b": "7"}
    assert result.skus.select("status", "availability", "quantity").rows() == [
        ("active", "out_of_stock", 0),
        ("disabled", "out_of_stock", 4),
        ("active", "out_of_stock", None),
    ]
    assert (str(result.sku("a/White")["regular_price"]), result.product("b")["status"]) == ("7.550000", "draft")
    assert result.rejects.select("external_id", "field").rows() == [(None, "id"), ("c", "discount")]
    assert "surcharge" in result.notes


SQUARESPACE = (
    "Product ID [Non Editable],Variant ID [Non Editable],Title,SKU,Option Value 1,Price,Sale Price,On Sale,Stock\n"
)


def test_squarespace_gives_no_row_to_a_product_that_is_not_its_own():
    result = mapped(
        SQUARESPACE + "p,v1,Mug,A,S,10,5,No,Unlimited\n,v2,,B,M,10,5,Yes,0\n"
        ",v3,Cup,p,S,7,,No,1\nq,v4,Jug,D,S,7,,No,1\n,,,,M,7,,No,1\n,,Lid,L,,2,,No,1\n"
    )
    assert (result.ids, result.prices) == (["L", "p"], {"L": "2", "v1": "10", "v2": "5"})
    assert result.skus["availability"].to_list() == ["in_stock", "in_stock", "out_of_stock"]
    assert result.rejects.select("external_id", "field").rows() == [(None, "id"), ("q", "sku_id")]


def test_a_squarespace_sale_counts_only_above_zero_and_below_the_price():
    sales = {"a": "0.00", "b": "12", "c": "", "d": "8"}
    result = mapped(SQUARESPACE + "".join(f"{id},{id},{id},,,10,{sale},Yes,1\n" for id, sale in sales.items()))
    assert result.prices == {"a": "10", "b": "10", "c": "10", "d": "8"}
    assert result.sku("d")["regular_price"] == 10


def test_a_squarespace_file_for_import_is_keyed_by_its_codes():
    result = mapped(SQUARESPACE + ",,Mug,A,S,10,,,\n,,,B,M,11,,,\n,,Cup,C,,7,,,\n")
    assert result.skus.select("product_external_id", "external_id").rows() == [("A", "A"), ("A", "B"), ("C", "C")]


def test_bigcommerce_variants_take_what_they_lack_from_their_product():
    result = mapped(
        "Item,ID,Name,Type,Options,Inventory Tracking,Current Stock,Price,Sale Price\n"
        "Product,1,Mug,physical,,product,0,10,8\n"
        "Variant,2,,,Type=Radio|Name=Size|Value=XSType=Swatch|Name=Color|Value=Tan[#DDD4BA;#846F36],,9,,\n"
        "Variant,3,,,Type=Radio|Name=Size|Value=L,,9,12,0.00\nVideo,1,,,,,,,\n"
        "Product,2,Cup,physical,,none,0,5,0.00\n"
        "Product,,Jug,physical,,none,0,5,\nVariant,4,,,,,,,\n"
    )
    assert result.prices == {"2": "8", "3": "12", "product/2": "5"}
    assert result.skus.select("options", "availability", "quantity").rows() == [
        ("XS / Tan", "out_of_stock", None),
        ("L", "out_of_stock", None),
        (None, "in_stock", None),
    ]
    assert result.rejects["external_id"].to_list() == [None, None]


MAGENTO = ["sku", "attribute_set_code", "product_type", "name", "price"]


@pytest.mark.parametrize(
    ("ends", "created", "price", "is_noted"),
    [
        ("6/15/26, 12:00\u202fAM", "", "4", False),
        ("14/06/2026", "", "5", False),
        ("01/07/2026", "21/10/2016 09:11", "4", False),
        ("01/07/2026", "10/21/16, 9:11 AM", "5", False),
        ("01/07/2026", "", "5", True),
        ("01.07.26, 02:10", "", "4", False),
        ("2026-06-15 00:00:00", "", "4", False),
        ("15 June 2026", "", "4", False),
        ("14-Jun-26", "", "5", False),
    ],
)
def test_magentos_dates_are_read_as_the_files_other_dates_show(ends, created, price, is_noted):
    header = [*MAGENTO, "special_price", "special_price_to_date", "created_at"]
    result = mapped(delimited(header, ["A", "Default", "simple", "Mug", "5.000000", "4.000000", ends, created]))
    assert (result.prices, bool(result.notes)) == ({"A": price}, is_noted)


def test_magentos_children_are_the_skus_of_the_product_that_names_them():
    header = [*MAGENTO, "store_view_code", "product_online", "additional_attributes", "configurable_variations"]
    result = mapped(
        delimited(
            header,
            ["A", "Top", "simple", "Tee", "5", "", "1", "color=Red,note=Wash, then dry,size=S", ""],
            ["A", "Top", "simple", "", "9", "de", "", "", ""],
            ["T", "Top", "configurable", "Tee", "1", "", "1", 'manufacturer="Acme"', "sku=A,size=S|sku=B,size=S|sku=X"],
            ["B", "Top", "simple", "Tee", "6", "", "2", "color=Blue,size=S", ""],
            ["G", "Top", "grouped", "Set", "", "", "2", "", ""],
        )
    )
    assert result.products.select("external_id", "status", "brand").rows() == [
        ("G", "draft", None),
        ("T", "active", "Acme"),
    ]
    assert result.skus.select("options", "status").rows() == [("S / Red", "active"), ("S / Blue", "disabled")]
    assert result.prices == {"A": "5", "B": "6"}
    assert ("T", "A", "note", "Wash, then dry") in result.attributes.rows()
    assert "store view" in result.notes
    assert "'X'" in result.notes


@pytest.mark.parametrize(
    ("column", "discounts", "price", "note"),
    [
        ("Price tax included", "12;50;", "88", ""),
        ("Price tax included", ";12,345;", "87.66", ""),
        ("Price tax included", "12;;2026-06-14", "100", ""),
        ("Prix TTC", "0;0;0000-00-00", "100", ""),
        ("Price tax excluded", "12;50;", "50", "the percentage was taken"),
        ("Price tax excluded", "12;;2026-06-15", "88", "as it stands"),
    ],
)
def test_prestashops_discount(column, discounts, price, note):
    header = f"ID;Active (0/1);Name *;{column};Discount amount;Discount percent;Discount to (yyyy-mm-dd)"
    result = mapped(f"{header}\n007;1;Mug;100;{discounts}\n")
    assert (result.prices, bool(result.notes)) == ({"007": price}, bool(note))
    assert note in result.notes


def test_yml_in_windows_1251():
    offers = (
        '<offer id="1" group_id="9" type="vendor.model" available="false"><typePrefix>Чайник</typePrefix>'
        "<vendor>Acme</vendor><model>X</model><price>1 299,50</price><oldprice>1500</oldprice>"
        "<categoryId>2</categoryId>"
        '<currencyId>RUR</currencyId><param name="Объём" unit="л">1</param><param name="Цвет">белый</param></offer>'
        "<offer group_id='9' id='2'><price>5</price><count>300</count><disabled>true</disabled>"
        '<param name="Объём" unit="л">2</param><param name="Цвет">белый</param></offer>'
        "<offer><name>Без номера</name></offer>"
    )
    text = (
        '<?xml version="1.0" encoding="windows-1251"?><yml_catalog><shop><categories><category id="2">Кухня</category>'
        f"</categories><offers>{offers}</offers></shop></yml_catalog>"
    )
    result = mapped(text.encode("cp1251"))
    assert result.products.select("external_id", "title", "category").rows() == [("9", "Чайник Acme X", "Кухня")]
    assert result.skus.select("options", "currency", "availability", "status").rows() == [
        ("1 л", "RUB", "out_of_stock", "active"),
        ("2 л", None, "out_of_stock", "disabled"),
    ]
    assert (result.prices, result.rejects["field"].to_list()) == ({"1": "1299.5", "2": "5"}, ["id"])
    assert result.verdict == "complete"


@pytest.mark.parametrize(
    ("days", "availability"), [("0", "in_stock"), ("3", "backorder"), ("2027-01-31", "preorder"), ("", None)]
)
def test_heureka_reads_an_items_own_price_and_its_delivery_date(days, availability):
    text = (
        "<SHOP><SHOPITEM><DELIVERY><DELIVERY_PRICE>99</DELIVERY_PRICE></DELIVERY><ITEM_ID>1</ITEM_ID><PRODUCT>Hrnek"
        f"</PRODUCT><URL>https://a.example.sk/1</URL><PRICE_VAT>1 234,5</PRICE_VAT>"
        f"<DELIVERY_DATE>{days}</DELIVERY_DATE></SHOPITEM></SHOP>"
    )
    result = mapped(text)
    assert (result.prices, result.sku("1")["availability"]) == ({"1": "1234.5"}, availability)
    assert (result.sku("1")["currency"], "EUR was taken" in result.notes) == ("EUR", True)
    assert mapped(text, currency="CZK").sku("1")["currency"] == "CZK"
