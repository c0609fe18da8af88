from decimal import Decimal

import orjson
import pytest

from columnar_ingest.errors import InputError
from tests.catalog.feeds import delimited, mapped, woo_product

HEADER = (
    "ID|Type|SKU|GTIN, UPC, EAN, or ISBN|Name|Published|Is featured?|Visibility in catalog|Short description|"
    "Description|Date sale price starts|Date sale price ends|Tax status|Tax class|In stock?|Stock|Low stock amount|"
    "Backorders allowed?|Sold individually?|Weight (kg)|Length (cm)|Width (cm)|Height (cm)|Allow customer reviews?|"
    "Purchase note|Sale price|Regular price|Categories|Tags|Shipping class|Images|Download limit|Download expiry days|"
    "Parent|Position|Attribute 1 name|Attribute 1 value(s)|Attribute 1 visible|Attribute 1 global"
)
NAMES = HEADER.split("|")
SIZE = {"Attribute 1 name": "Size", "Attribute 1 global": 1}
ROWS = [
    {
        "ID": 9,
        "Type": "variation",
        "Parent": "tee",
        "Regular price": "12,50",
        "Stock": "parent",
        "In stock?": "backorder",
    }
    | SIZE
    | {"Attribute 1 value(s)": "S"},
    {"ID": 10, "Type": "variable", "SKU": "tee", "Name": "Tee", "Published": "'-1", "Description": r"a\nb"}
    | SIZE
    | {"Attribute 1 value(s)": "S, M", "Tags": r"red\, warm, new", "Categories": "A > B, C", "Images": "a.jpg, b.jpg"},
    {"ID": 11, "Type": "simple, virtual", "Name": "Song", "Published": 1, "Regular price": "3", "Sale price": "2"}
    | {"Date sale price ends": "2026-06-14 23:59:59", "Stock": "'-2", "In stock?": 0},
    {"ID": 12, "Type": "grouped", "Name": "Set", "Published": 0},
    {"ID": 13, "Type": "variation, virtual", "Parent": "id:10", "Regular price": "14", "Sale price": "13"}
    | {"Date sale price starts": "2026-06-01 0:00:00"},
]


def export(rows=ROWS, names=NAMES, header=None):
    return delimited(header or names, *([row.get(name, "") for name in names] for row in rows))


def test_a_csv_export_joins_variations_to_parents_by_code_or_id():
    result = mapped(export(), batch_size=1)
    assert result.products.select("external_id", "status").rows() == [
        ("10", "draft"),
        ("11", "active"),
        ("12", "private"),
    ]
    assert result.products.select("description", "category", "image_url", "tags").row(0) == (
        "a\nb",
        "A > B",
        "a.jpg",
        ["red, warm", "new"],
    )
    assert result.skus.select("external_id", "product_external_id", "price", "availability", "quantity").rows() == [
        ("11", "11", 3, "out_of_stock", -2),
        ("13", "10", 13, None, None),
        ("9", "10", Decimal("12.5"), "backorder", None),
    ]
    assert result.attributes.rows() == [("10", None, "Size", "S, M"), ("10", "9", "Size", "S")]


@pytest.mark.parametrize("absent", [(), ("GTIN",), ("GTIN", "Low stock")])
def test_a_full_export_is_read_in_a_language_that_we_do_not_know(absent):
    names = [name for name in NAMES if not name.startswith(absent)]
    foreign = ["".join(chr(ord(c) + 0x3000) if c.isalpha() else c for c in name) for name in names]
    assert mapped(export(names=names, header=foreign)).content() == mapped(export()).content()


@pytest.mark.parametrize(
    "header",
    [
        "Kimlik|Tür|Stok kodu (SKU)|İsim|Yayımlanmış|İndirimli satış fiyatı|Normal fiyat|Ebeveyn",
        "ID|Typ|Artikelnummer|Name|Veröffentlicht|Angebotspreis|Regulärer Preis|Übergeordnetes Produkt",
        "ID|Type|UGS|Nom|Publié|Tarif promo|Tarif régulier|Parent",
    ],
)
def test_some_columns_are_read_by_their_translated_names(header):
    names = ["ID", "Type", "SKU", "Name", "Published", "Sale price", "Regular price", "Parent"]
    assert mapped(export(names=names, header=header.split("|"))).prices == {"9": "12.5", "11": "2", "13": "13"}


def test_rows_shorter_than_the_header_are_padded():
    trimmed = "".join(line.rstrip(",") + "\n" for line in export().splitlines())
    assert mapped(trimmed).content() == mapped(export()).content()


def test_a_variation_without_a_parent_is_its_own_product_unless_the_file_is_cut():
    feed = export([ROWS[0], ROWS[2], ROWS[1]])
    whole, cut = mapped(export([ROWS[0], ROWS[2]])), mapped(feed[: feed.index("Tee")])
    assert (whole.ids, whole.verdict) == (["11", "9"], "complete")
    assert "1 variations have no parent" in whole.notes
    assert (cut.ids, cut.verdict) == (["11"], "short")


@pytest.mark.parametrize("missing", ["Parent", "Regular price"])
def test_an_export_without_a_needed_column_is_refused(missing):
    with pytest.raises(InputError, match=f"no {missing} column"):
        mapped(
            export(names=[n for n in ("ID", "Type", "Name", "Published", "Regular price", "Parent") if n != missing])
        )


def test_rest_variations_join_their_product_in_the_new_shape_and_the_old():
    parent = woo_product(1, "", type="variable", variations=[2, 3], status="publish", name="A &amp; B")
    parent["attributes"] = [{"name": "Size", "options": ["S", "M"]}]
    new = woo_product(2, "7", type="variation", parent_id=1, attributes=[{"name": "Size", "option": "S"}])
    old = {"id": 3, "price": None, "stock_quantity": 16.5, "_links": {"up": [{"href": "https://a.example/products/1"}]}}
    result = mapped([parent], [new, old])
    assert result.products.select("title", "status").rows() == [("A & B", "active")]
    assert (result.prices, result.sku("3")["quantity"], result.verdict) == ({"2": "7", "3": None}, 16, "complete")
    assert result.attributes.rows() == [("1", None, "Size", "S, M"), ("1", "2", "Size", "S")]


def test_a_dated_rest_sale_is_worked_out_as_of_now_and_any_other_price_is_the_shops():
    sale = {"regular_price": "9", "sale_price": "7"}
    products = [
        woo_product(1, "7", **sale, date_on_sale_to_gmt="2026-06-15T11:00:00"),
        woo_product(2, "9", **sale, date_on_sale_from_gmt="2026-06-15T11:00:00"),
        woo_product(3, "6", **sale, images=False, brands=""),
    ]
    assert mapped(products, timezone="America/Chicago").prices == {"1": "9", "2": "7", "3": "6"}


def test_store_api_prices_are_in_minor_units():
    def product(id, price, decimals):
        prices = {"price": price, "currency_minor_unit": decimals, "currency_code": "KWD"}
        return {"id": id, "name": "A", "type": "simple", "prices": prices, "is_in_stock": True}

    result = mapped([product(1, "1299", 3), product(2, "5", 2), product(3, "1299", 0), product(4, "", 2)])
    assert result.prices == {"1": "1.299", "2": "0.05", "3": "1299", "4": None}
    assert set(result.skus.select("currency", "availability").rows()) == {("KWD", "in_stock")}


def test_whole_numbers_that_gained_a_decimal_point_mean_the_same():
    result = mapped("ID,Type,Name,Published,In stock?,Regular price\n7.0,simple,A,1.0,0.0,5\n8.0,simple,B,-1.0,1.0,5\n")
    assert result.products.select("external_id", "status").rows() == [("7", "active"), ("8", "draft")]
    assert result.skus["availability"].to_list() == ["out_of_stock", "in_stock"]


def variation(id, price="5", **more):
    return woo_product(id, price, type="variation", parent_id=1, **{"stock_status": "instock", **more})


def test_a_variation_that_is_switched_off_or_has_no_price_is_not_in_stock():
    states = [(2, "publish", 1, "5"), (3, "private", 0, "5"), (4, "draft", -1, "5"), (5, "publish", 1, "")]
    rest = [woo_product(1, type="variable"), *(variation(id, price, status=status) for id, status, _, price in states)]
    csv = [{"ID": 1, "Type": "variable"}] + [
        {"ID": id, "Type": "variation", "Parent": "id:1", "Published": code, "In stock?": 1, "Regular price": price}
        for id, _, code, price in states
    ]
    for feed in (rest, export(csv)):
        assert mapped(feed).skus.select("status", "availability").rows() == [
            ("active", "in_stock"),
            ("private", "out_of_stock"),
            ("draft", "out_of_stock"),
            ("active", "out_of_stock"),
        ]


@pytest.mark.parametrize(("sale", "price"), [("8", "8"), ("0", "0"), ("10", "10"), ("12", "10")])
def test_a_sale_price_counts_only_below_the_regular_one_and_zero_is_one(sale, price):
    rest = [woo_product(1, "10", sale_price=sale, date_on_sale_to_gmt="2099-01-01T00:00:00")]
    csv = export([{"ID": 1, "Type": "simple", "Regular price": 10, "Sale price": sale}])
    assert mapped(rest).prices == mapped(csv).prices == {"1": price}


def test_variations_do_not_each_count_their_parents_stock():
    pooled, own = (
        variation(2, manage_stock="parent", stock_quantity=5),
        variation(3, manage_stock=True, stock_quantity=2),
    )
    result = mapped([woo_product(1, type="variable", stock_quantity=5), pooled, own])
    assert result.skus.select("quantity", "availability").rows() == [(None, "in_stock"), (2, "in_stock")]


def store_product(id, **more):
    return {"id": id, "name": "A", "prices": {"price": "500", "currency_minor_unit": 2}, "is_in_stock": True, **more}


def test_html_entities_are_resolved_once_in_all_but_descriptions():
    text, plain = "R&amp;D &#8211; &amp;lt; &region; 5&quot;", 'R&D \N{EN DASH} &lt; &region; 5"'
    named = {"name": text, "description": text, "type": "variable"}
    named |= {key: [{"name": text}] for key in ("tags", "categories", "brands")}
    cells = dict.fromkeys(["Name", "Description", "Tags", "Categories"], text)
    pair = {"Attribute 1 name": text, "Attribute 1 value(s)": text}
    feeds = [
        [woo_product(1) | named, variation(2, attributes=[{"name": text, "option": text}])],
        [store_product(1) | named, store_product(2, type="variation", parent=1, variation=f"{text}: {text}")],
        export([{"ID": 1, "Type": "variable"} | cells, {"ID": 2, "Type": "variation", "Parent": "id:1"} | pair]),
    ]
    for feed in feeds:
        result = mapped(feed)
        assert result.products.select("title", "category", "tags", "description").row(0) == (
            plain,
            plain,
            [plain],
            text,
        )
        assert (result.sku("2")["options"], result.attributes.rows()) == (plain, [("1", "2", plain, plain)])


@pytest.mark.parametrize("described", ["Color: Red, Length: 1,5 m", ""])
def test_store_api_variations_keep_their_options(described):
    terms = [{"name": "Color", "terms": [{"name": "Red", "slug": "red"}]}]
    listed = [{"id": 2, "attributes": [{"name": "Color", "value": "red"}, {"name": "Length", "value": "1,5 m"}]}]
    parent = store_product(1, type="variable", attributes=terms, variations=listed)
    result = mapped([parent], [store_product(2, type="variation", parent=1, attributes=[], variation=described)])
    assert (result.sku("2")["options"], result.verdict) == ("Red / 1,5 m", "complete")
    assert result.attributes.drop_nulls()[:, 2:].rows() == [("Color", "Red"), ("Length", "1,5 m")]


def test_a_store_api_variation_that_cannot_be_bought_is_not_in_stock():
    feed = [store_product(1, type="variable"), store_product(2, type="variation", parent=1, is_purchasable=False)]
    assert mapped(feed).sku("2")["availability"] == "out_of_stock"


def test_variations_inside_their_product_read_as_they_do_beside_it():
    size = [{"name": "Size", "option": "S"}]
    variations = [variation(2, "7", attributes=size, stock_quantity=3), variation(3, status="private", sku="x")]
    simple = [woo_product(n) for n in range(10, 40)]
    beside = mapped([*simple, woo_product(1, type="variable", variations=[2, 3]), *variations])
    inside = mapped([*simple, woo_product(1, type="variable", variations=variations)])
    assert (inside.content(), inside.notes, inside.prices["2"]) == (beside.content(), "", "7")


def test_inline_variations_of_the_store_api_and_with_options_as_text_are_read():
    store = mapped([store_product(1, type="variable", variations=[store_product(2, variation="Size: S")])])
    rest = mapped(
        [woo_product(1, type="variable", variations=[{"id": 2, "price": 5, "attributes": "Size: S; Cut: V"}])]
    )
    assert (store.prices, store.sku("2")["options"], store.verdict) == ({"2": "5"}, "S", "complete")
    assert (rest.prices, rest.sku("2")["options"]) == ({"2": "5"}, "S / V")


def test_a_variable_product_without_variations_gets_a_note():
    rest = [woo_product(1, type="variable", variations=[]), woo_product(2, type="grouped"), woo_product(3)]
    csv = export([{"ID": 1, "Type": "variable"}, {"ID": 2, "Type": "grouped"}])
    for feed in (rest, csv):
        assert mapped(feed).notes == "1 variable products have no variation in the feed, and so no SKU or price: '1'."
    assert mapped(export()).notes == ""


def test_a_flattened_dump_is_not_taken_for_the_export():
    with pytest.raises(InputError, match=r"flattened.*columns"):
        mapped("id,name,type,status,price,regular_price\n1,Tee,variable,draft,5,\n")


def _variation(id, **more):
    return {"id": id, "price": "5", "regular_price": "5", **more}


def _options(*records):
    found = mapped(orjson.dumps(records))
    assert found.rejects.is_empty()
    return dict(found.skus.select("external_id", "options").rows())


@pytest.mark.parametrize("none", [False, 0, {}])
def test_a_simple_product_may_have_anything_in_place_of_its_variations(none):
    tee = woo_product(2, type="variable", variations=[_variation(21)])
    assert _options(tee, woo_product(1, variations=none)) == {"21": None, "1": None}


@pytest.mark.parametrize("stated", [[{"name": "Size", "option": "M"}], {"attribute_pa_size": "M"}, "Size: M"])
@pytest.mark.parametrize("where", ["inside", "beside", "only where it is named"])
def test_a_variations_options_are_found_in_every_shape_and_place(stated, where):
    own = _variation(21, type="variation", parent_id=2, attributes=stated if where == "beside" else [])
    tee = woo_product(2, type="variable", variations=[21 if where == "beside" else _variation(21, attributes=stated)])
    assert _options(tee, *[own] * (where != "inside")) == {"21": "M"}
