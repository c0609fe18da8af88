import polars as pl
import pytest

from columnar_ingest.catalog.formats.base import Rows
from columnar_ingest.errors import ConfigurationError, DeclarationError, InputError
from tests.catalog.feeds import mapped

TABLE = (
    "Price list\n\nArt.-Nr.;Modell;Bezeichnung;VK;Lager;Farbe\n001;m;Tasse;1.299,00;1.200;rot\n002;m;Tasse;5;viele;\n"
)
COLUMNS = {"id": "Art.-Nr.", "title": "bezeichnung", "price": "VK"}


def test_any_table_is_read_by_its_column_names():
    result = mapped(TABLE, columns=COLUMNS, attributes={"color": "Farbe"})
    assert (result.prices, result.product("001")["title"]) == ({"001": "1299", "002": "5"}, "Tasse")
    assert result.attributes.rows() == [("001", None, "color", "rot")]


def test_rows_of_one_id_are_its_skus():
    result = mapped(TABLE, columns=COLUMNS | {"id": "Modell", "sku_id": "Art.-Nr."}, attributes={"color": "Farbe"})
    assert (result.ids, result.skus.height, result.attributes.rows()) == (["m"], 2, [("m", "001", "color", "rot")])


def test_an_unreadable_quantity_is_a_reject():
    result = mapped(TABLE, columns=COLUMNS | {"quantity": "Lager"})
    assert (result.sku("001")["quantity"], result.rejects.rows()) == (
        1200,
        [("002", "quantity", "viele", "not a number")],
    )


def test_a_wrong_column_name_gets_the_nearest_right_one():
    with pytest.raises(InputError, match=r"no column 'Bezeichung'.*Did you mean 'Bezeichnung'"):
        mapped(TABLE, columns=COLUMNS | {"title": "Bezeichung"})


DOCUMENT = {
    "result": {
        "goods": [
            {"no": 1, "name": {"en": "Tee"}, "labels": ["a"], "sizes": [{"no": "s", "cost": 1.299}, {"no": "m"}]},
            {
                "no": 2,
                "name": {"en": "Mug"},
                "sizes": [],
                "prices": [{"kind": "net", "v": 1}, {"kind": "gross", "v": 2}],
            },
        ]
    }
}


def test_any_json_is_read_by_paths_with_nested_skus():
    columns = {"id": "no", "title": "name.en", "tags": "labels", "sku_id": "sizes[*].no", "price": "sizes[*].cost"}
    result = mapped(DOCUMENT, records="result.goods", columns=columns, attributes={"size": "sizes[*].no"})
    assert result.products.select("title", "tags").rows() == [("Tee", ["a"]), ("Mug", None)]
    assert (result.prices, result.attributes["value"].to_list()) == ({"m": None, "s": "1.299"}, ["m", "s"])


def test_a_path_can_pick_an_element():
    result = mapped(DOCUMENT, records="result.goods", columns={"id": "no", "price": "prices[kind=gross].v"})
    assert result.prices == {"1": None, "2": "2"}


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"columns": {"id": "no", "price": "price"}}, InputError, "No record has 'price'.*'prices'"),
        ({"columns": {"id": "no", "price": "sizes[*].cost"}}, ConfigurationError, "wildcard"),
        ({"columns": {"id": "no["}}, ConfigurationError, "cannot be read"),
        ({"columns": {"id": "no"}, "records": "result.things"}, InputError, "no list at 'result.things'"),
        ({"columns": {"id": "no"}, "records": None}, InputError, "name it as `records`"),
    ],
)
def test_a_mapping_that_does_not_fit_says_why(settings, error, message):
    with pytest.raises(error, match=message):
        mapped(DOCUMENT, **{"records": "result.goods", **settings})


def test_a_single_tag_may_stand_without_its_list():
    records = [{"id": 1, "labels": ["a", "b"]}, {"id": 2, "labels": "c"}, {"id": 3}, {"id": 4, "labels": {"d": 1}}]
    result = mapped(records, columns={"id": "id", "tags": "labels"})
    assert result.products["tags"].to_list() == [["a", "b"], ["c"], None]
    assert result.rejects["external_id"].to_list() == ["4"]


def test_a_mapping_can_switch_a_sku_off():
    feed = "no,on,stock\n1,yes,ja\n2,0,ja\n3,,ja\n4,Private,backorder\n5,Paused,ja\n"
    result = mapped(feed, columns={"id": "no", "sku_status": "on", "availability": "stock"})
    assert result.skus["status"].to_list() == ["active", "disabled", "active", "private", "paused"]
    assert result.skus["availability"].to_list() == ["in_stock", "out_of_stock", "in_stock"] + ["out_of_stock"] * 2
    assert result.notes.endswith("switched off: 'Paused'.")


def test_a_mapped_sale_price_counts_only_between_zero_and_the_price():
    feed = "no,cost,offer\na,10,0.00\nb,10,8\nc,10,12\nd,,8\n"
    result = mapped(feed, columns={"id": "no", "price": "cost", "sale_price": "offer"})
    assert result.prices == {"a": "10", "b": "8", "c": "10", "d": "8"}


def test_a_former_price_in_another_currency_is_ignored_with_a_note():
    result = mapped("no,cost,was\na,10 EUR,99 SEK\n", columns={"id": "no", "price": "cost", "regular_price": "was"})
    assert (result.sku("a")["regular_price"], "`regular_price`" in result.notes) == (10, True)


def test_a_format_with_a_misspelt_field_is_an_error():
    with pytest.raises(DeclarationError, match=r"'titel'.*Did you mean 'title'"):
        Rows(pl.DataFrame(), product=pl.col("a"), sku=pl.col("a"), fields={"titel": pl.col("b")})


def test_a_header_that_lacks_most_columns_still_gets_the_nearest_name():
    with pytest.raises(InputError, match=r"does not fit.*no column 'cst'.*Did you mean 'cost'"):
        mapped("no,cost\na,1\n", columns={"id": "no", "price": "cst"})


@pytest.mark.parametrize(
    ("feed", "settings"),
    [("Price list\n\nNo;;Cost\na;Mug;5\nb;Cup;6\n", {}), ("a;Mug;5\nb;Cup;6\n", {"header": False})],
)
def test_columns_may_all_be_named_by_position(feed, settings):
    result = mapped(feed, columns={"id": "#1", "title": "#2", "price": "#3"}, **settings)
    assert (result.prices, result.product("a")["title"]) == ({"a": "5", "b": "6"}, "Mug")


def test_a_first_row_is_not_lost_as_a_header():
    with pytest.raises(InputError, match="set `header` to false"):
        mapped("a;Mug;5\nb;Cup;6\n", columns={"id": "#1", "price": "#3"})


def test_headers_that_differ_only_in_a_sign_are_told_apart():
    assert mapped("no,Price €,Price $\na,1,2\n", columns={"id": "no", "price": "Price $"}).prices == {"a": "2"}


XML = """<export><created>2026-06-01</created><goods>
<good no="1"><name lang="de">Hemd</name><name lang="en">Shirt</name><maker><name>Acme</name></maker><season>S</season>
  <pictures><picture url="1.jpg"/><picture url="2.jpg"/></pictures><label>new</label><label>sale</label>
  <sizes><size no="s"><cents>1999</cents><stock>ja</stock></size><size no="m"><stock>nein</stock></size>
  <size no="l"><cents>2100</cents></size></sizes></good>
<good no="2"><name lang="en">Cap</name><sizes><size no="u"><cents>500</cents></size></sizes></good>
</goods></export>"""
NESTED = {"id": "@no", "sku_id": "sizes/size[*]/@no", "price": {"column": "sizes/size[*]/cents", "factor": 0.01}}


def test_any_xml_is_read_by_paths_with_nested_skus():
    columns = {"title": "name[@lang=en]", "brand": "maker/name", "images": "pictures/picture/@url", "tags": "label"}
    result = mapped(XML, columns=NESTED | columns)
    assert result.products.select("title", "brand", "images", "tags").rows() == [
        ("Shirt", "Acme", ["1.jpg", "2.jpg"], ["new", "sale"]),
        ("Cap", None, None, None),
    ]
    assert (result.prices, result.notes) == ({"s": "19.99", "m": None, "l": "21", "u": "5"}, "")


def test_xml_is_filtered_by_sku():
    assert [*mapped(XML, columns=NESTED, where={"sizes/size[*]/stock": {"not": "nein"}}).prices] == ["l", "s", "u"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [({"id": "nr"}, "No record has 'nr'"), ({"id": "#1"}, "XML, which has no positions")],
)
def test_a_mapping_that_does_not_fit_xml_says_why(columns, message):
    with pytest.raises(InputError, match=message):
        mapped(XML, columns=columns)


@pytest.mark.parametrize(
    "feed",
    [
        "no,cost,color\na,5,red\n",
        [{"no": "a", "cost": 5, "color": "red"}],
        "<all><item><no>a</no><cost>5</cost><color>red</color></item></all>",
    ],
)
def test_the_columns_that_are_not_mapped_can_all_be_kept(feed):
    result = mapped(feed, columns={"id": "no", "price": "cost"}, attributes={"*": "*"})
    assert result.attributes.rows() == [("a", None, "color", "red")]


def test_images_in_json_are_a_list_a_single_value_or_a_path_into_a_list():
    records = [{"id": 1, "a": ["1.jpg"], "b": [{"src": "2.jpg"}]}, {"id": 2, "a": "3.jpg"}]
    result = mapped(records, columns={"id": "id", "images": {"all": ["a", "b[*].src"]}})
    assert result.products["images"].to_list() == [["1.jpg", "2.jpg"], ["3.jpg"]]


def test_json_may_have_its_first_tags_late():
    records = [{"id": n} for n in range(30)] + [{"id": "a", "t": ["x", "y"]}, {"id": "b", "t": "x, y"}]
    result = mapped(records, columns={"id": "id", "tags": "t"})
    assert result.product("a")["tags"] == result.product("b")["tags"] == ["x", "y"]


def test_repeated_elements_lose_no_sku_and_no_price_in_silence():
    with pytest.raises(InputError, match=r"several values in 1 record. Put \[\*\] after"):
        mapped(XML, columns={"id": "@no", "sku_id": "sizes/size/@no"})
    result = mapped(XML, columns={"id": "@no", "price": "sizes/size/cents"})
    assert (result.prices, "The first was read" in result.notes) == ({"1": "1999", "2": "500"}, True)


@pytest.mark.parametrize("attributes", [{"*": False}, {"a\0": "a"}, {"a": {"colum": "a"}}])
def test_a_wrong_attribute_is_refused_with_the_configuration(attributes):
    with pytest.raises(ConfigurationError, match="attributes: "):
        mapped(TABLE, columns=COLUMNS, attributes=attributes)


@pytest.mark.parametrize("settings", [{"decimal_separator": ","}, {}])
def test_a_json_number_in_the_first_record_does_not_settle_how_text_is_read(settings):
    records = [{"id": id, "cost": cost} for id, cost in zip("abc", [12, "1.299", "1.299,50"], strict=True)]
    result = mapped(records, columns={"id": "id", "price": "cost"}, **settings)
    assert result.prices == {"a": "12", "b": "1299", "c": "1299.5"}


@pytest.mark.parametrize(("path", "cause"), [("/".join("cdefghjkl"), "8 elements deep"), ("group/sub", "as HTML")])
def test_an_xml_path_that_is_never_read_says_why(path, cause):
    steps = path.split("/")
    field = "".join(f"<{step}>" for step in steps) + "5" + "".join(f"</{step}>" for step in reversed(steps))
    feed = f"<all><product><id>1</id>{field}</product></all>"
    notes = mapped(feed, columns={"id": "id", "title": path}).notes
    assert (cause in notes, "No record has" in notes) == (True, False)
    with pytest.raises(InputError, match=cause):
        mapped(feed, columns={"id": "id", "price": path})
