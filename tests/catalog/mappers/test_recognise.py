import gzip
from xml.sax.saxutils import escape

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from columnar_ingest.errors import InputError
from tests.catalog.mappers.helpers import delimited, item, json_lines, mapped, rss, shopify_product, woo_product

TABLES = {
    "google": lambda id, title, price: {"id": id, "title": title, "price": price},
    "shopify": lambda id, title, price: {"Handle": id, "Title": title, "Variant Price": price},
    "woo": lambda id, title, price: {"ID": id, "Type": "simple", "Name": title, "Regular price": price},
}
DOCUMENTS = {
    "rss": lambda rows: rss(*(item(id, price, title=escape(title)) for id, title, price in rows)),
    "shopify": lambda rows: orjson.dumps({"products": [shopify_product(i, p, title=t) for i, t, p in rows]}).decode(),
    "lines": lambda rows: json_lines(*(shopify_product(i, p, title=t) for i, t, p in rows)).decode(),
    "woo": lambda rows: orjson.dumps(
        [woo_product(i, p, name=t) for i, t, p in rows], option=orjson.OPT_INDENT_2
    ).decode(),
}
TITLES = st.text("aé<&,;|\t\"' \n", max_size=8).map(lambda text: f"a{text}z")
CATALOGUES = st.lists(
    st.tuples(st.integers(1, 99), TITLES, st.integers(1, 999).map(str)),
    min_size=1,
    max_size=4,
    unique_by=lambda row: row[0],
)


@st.composite
def feeds(draw):
    rows = draw(CATALOGUES)
    if draw(st.booleans()):
        return rows, DOCUMENTS[draw(st.sampled_from(list(DOCUMENTS)))](rows)
    row = TABLES[draw(st.sampled_from(list(TABLES)))]
    names = draw(st.permutations(list(row(*rows[0]))))
    case = draw(st.sampled_from([str, str.upper, str.lower]))
    dialect = {"delimiter": draw(st.sampled_from(",;\t|~")), "quoting": draw(st.sampled_from([0, 1]))}
    dialect["lineterminator"] = draw(st.sampled_from(["\n", "\r\n"]))
    above = draw(st.sampled_from(["", "\n", "Our products, June\n\n", "sep=;\n"]))
    return rows, above + delimited(map(case, names), *([row(*values)[n] for n in names] for values in rows), **dialect)


def seen(result):
    joined = result.products.join(result.skus, left_on="external_id", right_on="product_external_id")
    return {
        (int(id), title, str(int(price))) for id, title, price in joined.select("external_id", "title", "price").rows()
    }


@settings(max_examples=80)
@given(feeds(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "latin-1"]), st.sampled_from([bytes, gzip.compress]))
def test_a_catalogue_is_the_same_in_every_format_dialect_and_encoding(feed, encoding, pack):
    rows, text = feed
    result = mapped(pack(text.encode(encoding)))
    assert (seen(result), result.verdict, result.rejects.height) == (set(rows), "complete", 0)


@settings(max_examples=60)
@given(feeds(), st.floats(0, 1))
def test_a_cut_gzip_is_never_complete_and_never_gives_a_wrong_value(feed, share):
    rows, text = feed
    packed = gzip.compress(text.encode(), compresslevel=0)
    try:
        result = mapped(packed[: 2 + int(share * (len(packed) - 3))])
    except InputError:
        return
    assert result.verdict == "short"
    assert seen(result) <= set(rows)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("", "is empty"),
        ("<!DOCTYPE html><html><body>Checking your browser</body></html>", "a web page"),
        ("<goods><good/></goods>", "neither RSS nor Atom"),
        ("code;label;cost\n1;a;2\n", "'code', 'label', 'cost'.*columns"),
        ('[{"code": 1, "cost": 2}]', "'code', 'cost'.*columns"),
        ('{"errors": "Not Found"}', "no list of products.*Not Found"),
        ('{"products": null}', "no list of products"),
        (b"PK\x03\x04\x14\x00", "Excel"),
        (bytes(range(256)), "not in a format"),
    ],
)
def test_what_is_no_feed_is_refused_with_what_it_is(body, message):
    with pytest.raises(InputError, match=message):
        mapped(body)


@pytest.mark.parametrize("body", ["[]", '{"products": []}', rss(), "id,title,price\n", "Handle,Title,Variant Price"])
def test_a_feed_without_products_is_complete_and_empty(body):
    result = mapped(body)
    assert (result.ids, result.verdict) == ([], "complete")


def test_a_named_mapper_is_the_only_one_tried():
    both = "id,Handle,Title,Price,Option1 Value\n1,tee,Tee,5,S\n"
    assert (mapped(both).ids, mapped(both, mapper="google").ids) == (["tee"], ["1"])
    with pytest.raises(InputError, match="does not fit the flow's `mapper`"):
        mapped(both, mapper="shopify_json")


def test_several_documents_are_one_catalogue():
    assert mapped("id,title,price\n1,a,5\n", "price;id;title;brand\n6;2;b;X\n").prices == {"1": "5", "2": "6"}
