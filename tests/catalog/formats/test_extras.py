import json

import pytest

from columnar_ingest.errors import InputError
from tests.catalog.feeds import item, mapped, rss, shopify_product, woo_product

SHOPIFY = (
    "Handle,Title,Option1 Value,Variant Price,Variant Grams,SEO Title,Empty\nmug,Mug,S,5,100,Buy,\nmug,,M,5,120,,\n"
)


def kept(feed, attributes):
    return mapped(feed, attributes=attributes).attributes.select("sku_external_id", "name", "value").rows()


def test_a_named_column_is_the_products_unless_further_variants_fill_it():
    assert kept(SHOPIFY, {"seo": "SEO Title", "grams": "variant grams"}) == [
        (None, "seo", "Buy"),
        ("mug/M", "grams", "120"),
        ("mug/S", "grams", "100"),
    ]


def test_a_column_that_the_feed_lacks_is_an_error():
    with pytest.raises(InputError, match="SEO Title"):
        kept(SHOPIFY, {"seo": "SEO Titel"})


@pytest.mark.parametrize(
    ("feed", "attributes"),
    [
        (SHOPIFY, [(None, "SEO Title", "Buy"), ("mug/M", "Variant Grams", "120"), ("mug/S", "Variant Grams", "100")]),
        (
            "handleId,fieldType,name,price,productOptionDescription1,cost\na,Product,Mug,5,,2\na,Variant,,,S,3\n",
            [(None, "cost", "2"), ("a/S", "cost", "3")],
        ),
        (rss(item(1, more="<g:shipping><g:country>DE</g:country></g:shipping>")), [("1", "shipping/country", "DE")]),
        (
            [shopify_product(1, variants=[{"id": 2, "price": "5", "grams": 7}], template_suffix="x")],
            [(None, "template_suffix", "x"), ("2", "variant.grams", "7")],
        ),
        ([woo_product(1, weight="3")], [(None, "weight", "3")]),
    ],
)
def test_a_star_keeps_every_column_that_the_format_does_not_map(feed, attributes):
    assert kept(feed, {"*": "*"}) == attributes


def test_a_path_reaches_into_a_known_json_format():
    feed = [woo_product(1, dimensions={"width": "3"}, meta_data=[{"value": "a"}, {"value": "b"}])]
    assert kept(feed, {"width": "dimensions.width", "meta": "meta_data[*].value"}) == [
        (None, "meta", "a, b"),
        (None, "width", "3"),
    ]


def test_a_star_changes_nothing_but_the_attributes_of_any_real_feed(shared):
    expected = json.loads((shared / "feeds/more/expected.json").read_text(encoding="utf-8"))["files"]
    for name in (name for name, facts in expected.items() if not facts["needs_mapping"]):
        body = (shared / "feeds" / name).read_bytes()
        plain, full = mapped(body), mapped(body, attributes={"*": "*"})
        assert (full.products.rows(), full.skus.rows()) == (plain.products.rows(), plain.skus.rows()), name
        assert set(plain.attributes.rows()) <= set(full.attributes.rows()), name
        assert not {"price", "sku", "name", "title"} & set(full.attributes["name"].str.to_lowercase()), name


@pytest.mark.parametrize(
    ("feed", "path", "note"),
    [
        ([woo_product(1, weight="3")], "wieght", "No record has 'wieght', named for x. Did you mean 'weight'?"),
        ([shopify_product(1)], "variants[*].gram", "No record has 'variants[*].gram', named for x."),
        ([woo_product(1, size={"width": "3"})], "size", "'size', named for x, is an object or a list"),
        (rss(item(1, more="<weight>3</weight>")), "wieght", "No record has 'wieght', named for x. Did you mean"),
    ],
)
def test_a_path_that_gives_nothing_gets_a_note(feed, path, note):
    assert note in mapped(feed, attributes={"x": path}).notes


def test_a_field_that_is_only_empty_today_gets_no_note():
    assert mapped([woo_product(1, weight=None)], attributes={"x": "weight", "*": "*"}).notes == ""


def test_a_path_chooses_among_the_elements_of_a_known_xml_format():
    details = "".join(f"<detail><name>{k}</name><value>{v}</value></detail>" for k, v in ("a1", "b2"))
    assert kept(rss(item(1), item(2, more=details)), {"x": "detail[name=b]/value"}) == [("2", "x", "2")]
