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
