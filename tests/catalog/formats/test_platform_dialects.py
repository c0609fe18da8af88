"""Each platform's files as other versions, languages and scripts write them."""

import orjson
import pytest

from columnar_ingest.errors import InputError
from tests.catalog.feeds import delimited, mapped, woo_product

POLISH = (
    "ID;Aktywny (0 lub 1);Nazwa*;Kategorie (x,y,z…);Cena zawiera podatek. (brutto);Procent rabatu;Indeks #;kod EAN13"
)
SWEDISH = (
    "Nr;Aktiverad (0/1);Namn*;Kategorier (x,y,z...);Pris;Momsregel;Inköpspris;Rea (0/1);Belopp;Procent;"
    "Från (åååå-mm-dd);Till (åååå-mm-dd);Referens;Visa pris (0 = Nej, 1 = Ja);Bilder (x,y,z...)"
)


@pytest.mark.parametrize(
    ("header", "row", "note"),
    [
        (POLISH, "7;0;Mug;Home|Cups;10,00;10;M;", ""),
        (SWEDISH, "7;0;Mug;Home;10;1;4;0;;10;2026-01-01;2026-12-31;M;1;a.jpg", "whether its prices include tax"),
        (
            "ID;Active (0/1);Name *;Categories (x,y,z...);Price tax excluded or Price tax included;Reference #",
            "7;0;Mug;Home,Cups;9;M",
            "whether its prices include tax",
        ),
        (
            "ID produit;Image;Nom;Référence;Catégorie;Montant HT;Montant TTC;Quantité;État;Position",
            "7;a.jpg;Mug;M;Home;7,50 €;9,00 €;3;0;1",
            "",
        ),
        ("ID;Actif (0/1);Nom *;Catégorie;Prix hors taxe;Prix TTC;Référence #", "7;0;Mug;Home;9;0;M", "without tax"),
    ],
)
def test_prestashop_in_other_languages_and_versions(header, row, note):
    result = mapped(f"{header}\n{row}\n")
    assert result.products.select("title", "category", "status").rows() == [("Mug", "Home", "draft")]
    assert (result.prices, result.sku("7")["code"], bool(result.notes)) == ({"7": "9"}, "M", bool(note))
    assert note in result.notes


def test_prestashop_says_when_it_passes_over_what_may_be_a_discount():
    result = mapped("ID;Active (0/1);Name *;Prix TTC;Remise spéciale\n1;1;Mug;10;2\n")
    assert (result.prices, "'Remise spéciale'" in result.notes) == ({"1": "10"}, True)


def test_a_french_condition_is_no_status():
    result = mapped("ID;Nom*;Catégories (x,y,z...);Prix TTC;État\n1;Mug;Home;10;used\n")
    assert (result.product("1")["status"], result.attributes.rows()) == ("active", [("1", None, "condition", "used")])


def test_prestashops_new_rows_are_known_by_their_reference_or_name():
    rows = "1;Mug;1;\n;Cup;2;C\n;Jug;3;\n;Jug;4;\n;Lid;5;1\n"
    result = mapped("ID;Name *;Price tax included;Reference #\n" + rows)
    assert result.prices == {"1": "1", "C": "2", "Jug": "3", "Jug/2": "4", "Lid": "5"}
    assert "3 products have no ID" in result.notes


@pytest.mark.parametrize("features", ["Depth:1,5 cm:0;Wood:Oak:1", "Depth:1,5 cm:0:1,Wood:Oak:1:0"])
def test_prestashops_features_keep_their_commas(features):
    header = ["ID", "Name *", "Price tax included", "Feature(Name:Value:Position)"]
    result = mapped(delimited(header, [1, "Mug", 5, features], [2, "Cup", 5, "Size:S|Wood:Ash"]))
    assert result.attributes["value"].to_list() == ["1,5 cm", "Oak", "S", "Ash"]


def test_squarespaces_older_template_needs_no_codes():
    result = mapped(
        "Product URL,Title,Hosted Image URLs,SKU,Option Name 1,Option Value 1,Price\n"
        "mug,Mug,https://a.example/1.jpg,,Size,S,5\n,,,,Size,M,6\ncup,Cup,,,,,7\n"
    )
    assert (result.ids, result.prices) == (["cup", "mug"], {"cup": "7", "mug/M": "6", "mug/S": "5"})


def test_bigcommerce_rows_that_were_added_for_import_are_known_by_their_codes():
    result = mapped(
        "Item,ID,Name,Type,SKU,Price\nProduct,1,Mug,physical,M,5\nVariant,,,,MS,\nProduct,,Cup,physical,C,7\n"
    )
    assert (result.ids, result.prices) == (["1", "C"], {"C": "7", "MS": "5"})
    assert mapped("Item,Name,Type,SKU,Price\nProduct,Mug,physical,,5\n").prices == {"Mug": "5"}


def test_wix_variants_without_choices_stay_apart():
    result = mapped("handleId,fieldType,name,sku,price,surcharge\na,Product,Mug,,5,\na,Variant,,S,,\na,Variant,,L,,1\n")
    assert result.prices == {"a/L": "6", "a/S": "5"}


def test_a_wix_discount_of_no_kind_is_not_guessed():
    result = mapped("handleId,fieldType,name,price,discountValue\na,Product,Mug,50,10\n")
    assert (result.prices, "neither a PERCENT nor an AMOUNT" in result.notes) == ({"a": "50"}, True)


@pytest.mark.parametrize("named", ["sku=A;size=S|sku=B;size=M", "sku=A, size=S |\n sku=B, size=M"])
def test_magentos_variations_as_people_type_them(named):
    result = mapped(
        delimited(
            ["sku", "product_websites", "product_type", "name", "price", "status", "configurable_variations"],
            ["T", "base", "configurable", "Tee", "", "1", named],
            ["A", "base", "simple", "Tee", "5", "1", ""],
            ["B", "base", "simple", "Tee", "6", "2", ""],
        )
    )
    assert (result.ids, result.skus.select("options", "status").rows()) == (["T"], [("S", "active"), ("M", "disabled")])


def test_a_magento_bundle_that_is_priced_by_its_parts_gets_a_note():
    result = mapped("sku,attribute_set_code,product_type,name,price,bundle_price_type\nK,Gear,bundle,Kit,,dynamic\n")
    assert (result.prices, "buyer's choices" in result.notes) == ({"K": None}, True)


def test_yml_offers_take_the_shops_only_currency_and_group_0_is_none():
    offers = "".join(
        f'<offer id="{n}" group_id="0"><name>Mug</name><price>5</price><param name="Fits">A</param>'
        '<param name="Fits">B</param></offer>'
        for n in (1, 2)
    )
    currencies = '<currencies><currency id="UAH" rate="1"/></currencies>'
    result = mapped(f"<yml_catalog><shop>{currencies}<offers>{offers}</offers></shop></yml_catalog>")
    assert (result.ids, result.skus["currency"].to_list()) == (["1", "2"], ["UAH", "UAH"])
    assert result.attributes["value"].to_list() == ["A, B", "A, B"]


def test_a_heureka_parameter_keeps_all_its_values_and_those_that_all_share_are_no_option():
    items = "".join(
        f"<SHOPITEM><ITEM_ID>{size}</ITEM_ID><ITEMGROUP_ID>g</ITEMGROUP_ID><PRODUCT>Mug</PRODUCT><PRICE_VAT>5</PRICE_VAT>"
        "<PARAM><PARAM_NAME>Fits</PARAM_NAME><VAL>A</VAL><VAL>B</VAL></PARAM>"
        f"<PARAM><VAL>{size}</VAL><PARAM_NAME>Size</PARAM_NAME></PARAM></SHOPITEM>"
        for size in "MS"
    )
    result = mapped(f"<SHOP>{items}</SHOP>")
    assert result.skus["options"].to_list() == ["M", "S"]
    assert result.attributes["value"].to_list() == ["A, B", "M", "A, B", "S"]


@pytest.mark.parametrize("key", ["variations", "variations_data", "product_variations"])
def test_woocommerce_variations_under_any_name_and_without_price(key):
    variations = [
        {"id": 2, "regular_price": "9", "sale_price": "7", "attributes": [{"name": "Size", "option": "S"}]},
        {"id": 3, "regular_price": "9", "sale_price": "", "in_stock": False, "image": [{"src": "https://a.example/3"}]},
    ]
    result = mapped([woo_product(1, "", type="variable", **{"variations": [2, 3], key: variations}), woo_product(4)])
    assert (result.prices, result.verdict) == ({"2": "7", "3": "9", "4": "5"}, "complete")
    assert (result.sku("2")["options"], result.sku("3")["availability"]) == ("S", "out_of_stock")
    assert result.product("1")["images"] == ["https://a.example/3"]


def test_woocommerce_is_short_if_the_saved_variations_lack_one():
    result = mapped([woo_product(1, "", type="variable", variations=[2, 3], variants=[{"id": 2, "price": "5"}])])
    assert (result.prices, result.verdict) == ({"2": "5"}, "short")


@pytest.mark.parametrize(("categories", "tags"), [("Cups; Home", "new; red"), (["Cups", "Home"], ["new", "red"])])
def test_a_woocommerce_dump_that_was_cut_down_to_names(categories, tags):
    record = {"id": 1, "title": "Mug", "type": "simple", "price": "5", "permalink": "https://a.example/mug"}
    product = mapped([record | {"categories": categories, "tags": tags}]).product("1")
    assert (product["title"], product["category"], product["tags"]) == ("Mug", "Cups", ["new", "red"])


@pytest.mark.parametrize(
    "feed",
    [
        [{"id": "MLA1", "title": "Mug", "price": 5, "permalink": "https://a.example/1", "variations": []}],
        "ID;Image;Name;Category;Price;Quantity\n1;a.jpg;Mug;Home;5\n",
        "ID;Name;Price;Valid from (yyyy-mm-dd)\n1;Mug;5;2026-01-01\n",
        "Item,Name,Type,SKU,Price\n1,Mug,cup,M,5\n",
        "Title,Product URL,Price\nMug,https://a.example/1,5\n",
    ],
)
def test_further_lookalikes_are_refused(feed):
    with pytest.raises(InputError, match="not in a format that is known"):
        mapped(feed)


@pytest.mark.parametrize(
    ("ends", "prices"), [("30/06/2026", {"1": "9", "2": "9"}), ("6/30/26", {"1": "10", "2": "9"}), ("", {"2": "9"})]
)
def test_prestashops_dates_as_a_spreadsheet_saves_them_are_settled_by_the_others_or_rejected(ends, prices):
    header = "ID;Name *;Price tax included;Discount amount;Discount to (yyyy-mm-dd)"
    assert mapped(f"{header}\n1;Mug;10;1;01/07/2026\n2;Cup;10;1;{ends}\n").prices == prices


def test_magentos_sale_dates_outrank_its_other_dates():
    result = mapped(
        "sku,attribute_set_code,product_type,price,special_price,special_from_date,special_to_date,created_at\n"
        "A,Top,simple,5,4,01/07/2026,31/12/2026,10/21/16\n"
    )
    assert (result.prices, result.notes) == ({"A": "5"}, "")


@pytest.mark.parametrize(
    ("ends", "created", "price"),
    [
        ("26. 6. 14.", "25. 10. 21. 오전 2:10", "5"),
        ("26. 6. 14.", "", None),
        ("14. 06. 27.", "", "4"),
        ("26. 6. 15. 오전 2:10", "", "4"),
        ("27. 1. 5.", "", "4"),
        ("26/6/14", "25/10/21 (02:10)", "5"),
        ("27/1/5", "25/10/21 (02:10)", "4"),
        ("14. 06. 27", "", "4"),
        ("16. 06. 2026.", "", "4"),
    ],
)
def test_magentos_korean_and_basque_dates_have_the_year_first(ends, created, price):
    header = "sku,attribute_set_code,product_type,price,special_price,special_to_date,created_at"
    assert mapped(f"{header}\nA,Top,simple,5,4,{ends},{created}\n").prices == ({"A": price} if price else {})


def test_a_heureka_item_with_only_a_price_before_tax_gets_a_note():
    items = "".join(
        f"<SHOPITEM><ITEM_ID>{name}</ITEM_ID><PRODUCT>Mug</PRODUCT><{name}>5</{name}></SHOPITEM>"
        for name in ("PRICE", "PRICE_VAT")
    )
    result = mapped(f"<SHOP>{items}</SHOP>")
    assert (result.prices, "no PRICE_VAT ('PRICE')" in result.notes) == ({"PRICE": None, "PRICE_VAT": "5"}, True)


def test_numbers_that_a_spreadsheet_or_a_data_frame_respelt():
    header = ["Item", "ID", "Name", "Type", "SKU", "Price", "Brand ID", "UPC/EAN"]
    rows = [
        ["Product", "1.0", "Mug", "", "364215.0", 5, "36.0", "4,006,381,333,931"],
        ["Product", 2, "Cup", "", "2.0", 5],
    ]
    result = mapped(delimited(header, *rows))
    assert result.products.select("external_id", "brand").rows() == [("1", "36"), ("2", None)]
    assert result.skus.select("code", "gtin").rows() == [("364215", "4006381333931"), ("2.0", None)]
    dump = mapped([woo_product(1.0, "", type="Variable", variations=[{"id": 2.0, "price": "5"}])])
    assert (dump.ids, dump.prices) == (["1"], {"2": "5"})


def test_magentos_dates_in_both_orders_settle_nothing():
    rows = "".join(
        f"{sku},Top,simple,5,4,{end}\n" for sku, end in zip("ABC", ["31/12/26", "12/31/26", "1/7/26"], strict=True)
    )
    result = mapped("sku,attribute_set_code,product_type,price,special_price,special_to_date\n" + rows)
    assert (result.prices, result.rejects["external_id"].to_list()) == ({"A": "4", "B": "4"}, ["C"])


def test_a_woocommerce_product_with_variations_is_no_sku_though_its_type_was_left_out():
    record = {"id": 1, "name": "Mug", "price": "5", "regular_price": "", "permalink": "https://a.example/mug"}
    assert mapped([record | {"variations": [{"id": 2, "price": "5"}]}, record | {"id": 3}]).prices == {
        "2": "5",
        "3": "5",
    }


def test_a_woocommerce_dump_is_short_if_only_its_first_products_have_their_variations_inside():
    inline = [woo_product(n, "", type="variable", variations=[{"id": 100 + n, "price": "5"}]) for n in range(1, 25)]
    result = mapped([*inline, woo_product(30, "", type="variable", variations=[31])])
    assert (result.skus.height, result.verdict, "'31'" in result.reasons) == (24, "short", True)


@pytest.mark.parametrize(
    ("clock", "price"),
    [("11:00:00.000", "10"), ("13:00 +02:00", "10"), ("11:00Z", "10"), ("11:00 GMT", "10"), ("1:00 PM UTC", "9")],
)
@pytest.mark.parametrize("day", ["15/06/2026", "6/15/26"])
def test_a_time_counts_though_a_fraction_or_a_zone_follows_it(day, clock, price):
    header = "ID;Name *;Price tax included;Discount amount;Discount to (yyyy-mm-dd)"
    assert mapped(f"{header}\n1;Mug;10;1;{day} {clock}\n").prices == {"1": price}


@pytest.mark.parametrize("end", ["15/06/2026 11:00:00.000", "15/06/2026 11:00 +02:00", "2026-06-15T11:00:00Z"])
def test_magento_honours_a_sales_last_day_however_its_time_is_written(end):
    header = "sku,attribute_set_code,product_type,price,special_price,special_from_date,special_to_date"
    rows = f"A,Top,simple,5,4,,{end}\nB,Top,simple,5,4,15/06/2026 13:00:00.000 UTC,\n"
    assert mapped(f"{header}\n{rows}").prices == {"A": "4", "B": "5"}


SALE = "ID;Name *;Price tax included;Discount amount;Discount to (yyyy-mm-dd)"
MAGENTO = "sku;attribute_set_code;product_type;price"


@pytest.mark.parametrize(
    "clock", [" {}:00 Uhr", ", {} Uhr", " um {}.00 Uhr", " à {}h00", " {} h 00", " klo {}.00", " г., {}:00", ". {}:00"]
)
@pytest.mark.parametrize("day", ["15.06.2026", "15/06/26", "2026-06-15", "2026. 06. 15", "Jun 15, 2026"])
def test_a_time_counts_as_other_languages_write_it(day, clock):
    rows = "".join(f"{hour};Mug;10;1;{day}{clock.format(hour)}\n" for hour in (11, 13))
    assert mapped(f"{SALE}\n{rows}").prices == {"11": "10", "13": "9"}
    rows = "".join(f"{hour};Top;simple;5;4;{day}{clock.format(hour)};{day}{clock.format(9)}\n" for hour in (11, 13))
    assert mapped(f"{MAGENTO};special_price;special_from_date;special_to_date\n{rows}").prices == {"11": "4", "13": "5"}


def test_what_follows_a_day_is_read_or_rejected_and_never_dropped():
    ends = ["15.06.2026 г.", "15.06.2026.", "15/06/2026, 1:00 p. m.", "15/06/2026 11 a.m.", "15.06.2026 mittags"]
    result = mapped(SALE + "".join(f"\n{n};Mug;10;1;{end}" for n, end in enumerate([*ends, "15.06.2026 11"])) + "\n")
    assert result.prices == {"0": "9", "1": "9", "2": "9", "3": "10"}
    assert result.rejects["external_id"].to_list() == ["4", "5"]


@pytest.mark.parametrize(
    ("ends", "price"),
    [
        ("2026-06-15T13:00:00+00:00", "4"),
        ("2026-06-15T13:00:00+02:00", "5"),
        ("2026-06-15T11:00:00.000-0200", "4"),
        ("2026-06-15 11:00:00 UTC", "5"),
        ("2026-06-15T13:00:00", "4"),
        ("2026-06-15", "4"),
        ("2026-06-14", "5"),
        (False, "4"),
    ],
)
def test_woocommerces_gmt_dates_may_name_their_zone_or_lack_a_time(ends, price):
    product = woo_product(1, "4", regular_price="5", sale_price="4", date_on_sale_to_gmt=ends)
    assert mapped([product], timezone="Pacific/Kiritimati").prices == {"1": price}


def test_a_magento_bundles_percentage_is_read_or_rejected():
    paid = ["80%", "80,0 %", "80", "half", "120"]
    rows = "".join(f"{n};Gear;bundle;50;{text}\n" for n, text in enumerate(paid))
    result = mapped(f"{MAGENTO};special_price\n{rows}")
    assert (result.prices, result.rejects["text"].to_list()) == (dict.fromkeys("012", "40"), ["half", "120"])


def test_magentos_types_and_stock_as_its_admin_words_them():
    result = mapped(
        f"{MAGENTO};qty;is_in_stock;categories;configurable_variations\n"
        "T;Top;Configurable Product;9;;;Shop/Tops | Tees|Shop/Sale;sku=A,size=S|sku=B,size=M|sku=C,size=L\n"
        "A;Top;Simple Product;5;3;Out of Stock;;\nB;Top;Simple Product;6;3;In Stock;;\nC;Top;simple;7;3;soon;;\n"
    )
    assert (result.prices, result.product("T")["category"]) == ({"A": "5", "B": "6", "C": "7"}, "Shop/Tops | Tees")
    assert (result.skus["availability"].to_list(), "'soon'" in result.notes) == (
        ["out_of_stock", "in_stock", None],
        True,
    )


def yml(*offers):
    texts = (
        f'<offer id="{n}" {own}><name>Mug</name><price>5</price>{more}</offer>' for n, (own, more) in enumerate(offers)
    )
    return mapped(f"<yml_catalog><shop><offers>{''.join(texts)}</offers></shop></yml_catalog>")


def test_a_yml_offer_is_as_available_as_its_word_says():
    words = ["", "под заказ", "немає в наявності", "склад", "true", "later"]
    result = yml(*((f'available="{word}"', "") for word in words), ("", ""))
    expected = ["out_of_stock", "backorder", "out_of_stock", "in_stock", "in_stock", None, "in_stock"]
    assert (result.skus["availability"].to_list(), "'later'" in result.notes) == (expected, True)
    result = yml(('available=""', ""), ('available=""', "<count>2</count>"))
    assert result.skus["availability"].to_list() == ["out_of_stock", "in_stock"]
    assert "1 offers have an empty `available`" in result.notes
    assert yml(('available="в наличии"', "<count>0</count>")).sku("0")["availability"] == "out_of_stock"


def test_a_yml_offer_without_a_count_has_the_stock_of_its_outlets():
    def outlets(*counts):
        return "<outlets>" + "".join(f'<outlet id="{n}" instock="{c}"/>' for n, c in enumerate(counts)) + "</outlets>"

    result = yml(
        ("", outlets(2, "3.0", -1)), ("", outlets(0)), ("", outlets(0) + "<count>7</count>"), ("", outlets(""))
    )
    expected = [(5, "in_stock"), (0, "out_of_stock"), (7, "in_stock"), (None, "in_stock")]
    assert result.skus.select("quantity", "availability").rows() == expected


def test_a_yml_promotion_is_the_price_and_a_bare_discount_gets_a_note():
    result = yml(("", "<price_promo>4</price_promo>"), ("", "<price_promo>0</price_promo><discount>0</discount>"))
    assert (result.prices, result.sku("0")["regular_price"], result.notes) == ({"0": "4", "1": "5"}, 5, "")
    result = yml(("", "<discount>10%</discount>"), ("", "<oldprice>6</oldprice><discount>1</discount>"))
    assert (result.prices, "1 offers have a `discount`" in result.notes) == ({"0": "5", "1": "5"}, True)


def test_heurekas_days_with_a_fraction_or_a_unit_and_its_words():
    expected = {"0.0": "in_stock", "1.0": "backorder", "3 dny": "backorder", "do 14 dnů": "backorder"}
    expected |= {"0 dní": "in_stock", "skladom": "in_stock", "ihned": "in_stock", "Vyprodáno": "out_of_stock"}
    items = "".join(
        f"<SHOPITEM><ITEM_ID>{days}</ITEM_ID><PRODUCT>Mug</PRODUCT><PRICE_VAT>5</PRICE_VAT>"
        f"<DELIVERY_DATE>{days}</DELIVERY_DATE></SHOPITEM>"
        for days in expected
    )
    assert dict(mapped(f"<SHOP>{items}</SHOP>").skus.select("external_id", "availability").rows()) == expected


def test_a_wix_variant_without_a_price_has_its_products():
    result = mapped(
        "handle,fieldType,name,price,strikethroughPrice,productOptionChoices1\n"
        "a,PRODUCT,Mug,5,7,S;M\na,VARIANT,,,,S\na,VARIANT,,6,,M\n"
    )
    assert result.skus.select("options", "price", "regular_price").rows() == [("M", 6, 6), ("S", 5, 7)]


def test_a_price_on_an_older_wix_variant_is_not_passed_over_in_silence():
    feed = "handleId,fieldType,name,price,productOptionDescription1\na,Product,Mug,5,S\na,Variant,,{},S\n"
    result = mapped(feed.format(7))
    assert (result.prices, "price of their own" in result.notes) == ({"a/S": "5"}, True)
    assert mapped(feed.format("5.00")).notes == ""


@pytest.mark.parametrize("separator", [",", ", ", ";", "; ", "|", "\n"])
@pytest.mark.parametrize(
    "header",
    ["handleId,fieldType,name,price,productImageUrl", "Product URL,Product Page,Title,Price,Hosted Image URLs"],
)
def test_image_urls_are_parted_whatever_stands_between_them(header, separator):
    urls = ["https://a.example/w_1,h_2/1.jpg", "https://a.example/2.jpg"]
    result = mapped(delimited(header.split(","), ["a", "Product", "Mug", 5, separator.join(urls)]))
    assert result.product("a")["images"] == urls


def test_wixs_own_image_addresses_become_urls():
    result = mapped(
        "handleId,fieldType,name,price,productImageUrl\na,Product,Mug,5,wix:image://v1/a~mv2.jpg/Mug.jpg#w=1\n"
    )
    assert result.product("a")["images"] == ["https://static.wixstatic.com/media/a~mv2.jpg"]


def test_a_variation_that_an_older_woocommerce_hides_is_switched_off():
    variations = [{"id": n, "price": "5", "in_stock": True, "visible": n == 2} for n in (2, 3)]
    result = mapped([woo_product(1, "", type="variable", variations=variations)])
    assert result.skus.select("status", "availability").rows() == [("active", "in_stock"), ("disabled", "out_of_stock")]


def test_pages_that_were_saved_as_a_list_of_lists_are_one_list():
    pages = [[woo_product(1), woo_product(2)], [woo_product(3)], []]
    result = mapped(pages)
    assert (result.ids, result.verdict) == (["1", "2", "3"], "complete")
    cut = mapped(orjson.dumps(pages)[:-20])
    assert (cut.ids, cut.verdict) == (["1", "2"], "short")
    assert mapped([pages[0], [woo_product(3), None]]).verdict == "short"


@pytest.mark.parametrize("opening", [b"", b"\n"])
def test_an_error_at_the_end_of_the_last_saved_page_is_a_cut(opening):
    pages = [[woo_product(1)], [woo_product(2), {"code": "rest_error", "message": "Internal Server Error"}]]
    result = mapped(opening + orjson.dumps(pages))
    assert (result.ids, result.rejects.height, result.verdict) == (["1", "2"], 0, "short")
