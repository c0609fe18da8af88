import pytest

from columnar_ingest.errors import ConfigurationError, InputError
from tests.catalog.feeds import config_of, mapped

FEED = "no;state;stock;cost\n1;Aktiv;5;1\n2; aktiv ;0;2\n3;Muster;-2;3\n4;;;4\n5;neu;1.200,5;5\n"
COLUMNS = {"id": "no", "price": "cost"}


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ({"state": "AKTIV"}, "12"),
        ({"#2": ["neu", "muster"]}, "35"),
        ({"state": ""}, "4"),
        ({"stock": 0}, "2"),
        ({"state": {"not": "aktiv"}}, "345"),
        ({"state": {"filled": True, "not": {"regex": "^M"}}}, "125"),
        ({"state": {"filled": False}}, "4"),
        ({"stock": {"above": 0}}, "15"),
        ({"stock": {"above": "-2.5", "below": 1200.5}}, "123"),
        ({"stock": {"not": {"above": 0}}}, "234"),
        ({"state": "aktiv", "stock": {"above": 0}}, "1"),
    ],
)
def test_rows_that_fail_a_test_are_counted_and_are_no_rejects(where, kept):
    result = mapped(FEED, columns=COLUMNS, where=where)
    assert ("".join(result.ids), result.rejects.height, result.verdict) == (kept, 0, "complete")
    assert result.notes == f"`where` left out {5 - len(kept)} of 5 rows."


def test_a_row_that_is_left_out_neither_replaces_nor_rejects_another():
    result = mapped(FEED + "1;alt;1;9\n2;alt;1;none\n;alt;1;1\n", columns=COLUMNS, where={"state": "aktiv"})
    assert (result.prices, result.rejects.height) == ({"1": "1", "2": "2"}, 0)


def test_a_row_that_cannot_be_judged_is_a_reject_and_so_is_not_archived():
    feed = FEED + "6;aktiv;viele;6\n7;alt;viele;7\n8;Tasse; rot;aktiv;1;8\n9;aktiv;1;9\n"
    result = mapped(feed, columns=COLUMNS, where={"state": "aktiv", "stock": {"above": 0}})
    assert result.ids == ["1", "9"]
    assert result.rejects["external_id", "field"].rows() == [("6", "stock"), ("8", "price"), ("8", "row")]


def test_leaving_nothing_is_an_error_unless_the_shop_may_be_empty():
    where = {"stock": {"filled": True}, "state": "active"}
    with pytest.raises(InputError, match="leaves none of the feed's 5 rows: 'state' has 'Aktiv', 'aktiv'"):
        mapped(FEED, columns=COLUMNS, where=where)
    result = mapped(FEED, columns=COLUMNS | {"title": {"constant": "a"}}, where=where, allow_empty=True)
    assert (result.ids, result.verdict) == ([], "complete")


def test_a_misspelt_column_names_the_nearest():
    with pytest.raises(InputError, match=r"'stat', named in `where`. Did you mean 'state'"):
        mapped(FEED, columns=COLUMNS, where={"stat": {"not": "alt"}})


def test_json_is_filtered_by_product_and_by_sku():
    records = [
        {"id": 1, "on": True, "v": [{"id": "a", "n": 1.001}, {"id": "b", "n": 0}]},
        {"id": 2, "on": False, "name": {}, "v": [{"id": "c", "n": 1}]},
        {"id": 3, "on": {}, "v": [{"id": "d", "n": 1}]},
    ]
    columns = {"id": "id", "title": "name", "sku_id": "v[*].id"}
    result = mapped(records, columns=columns, where={"on": True, "v[*].n": {"above": 0, "below": 2}})
    assert (list(result.prices), result.rejects["external_id", "field"].rows()) == (["a"], [("3", "on")])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"where": {"a": {"abov": 1}}}, "where: a: .*Did you mean 'above'"),
        ({"where": {"a": {"above": "x"}}}, "not a number"),
        ({"where": {"a": []}}, "give a text"),
        ({"where": {"a": {"filled": "yes"}}}, "true or false"),
        ({"where": {"a": {"regex": "("}}}, "no regular expression"),
        ({"where": "a > 1"}, "where: give a test for each column"),
        ({"where": {"a": "b"}, "columns": {}}, "give it `columns` too"),
    ],
)
def test_a_wrong_test_is_refused_with_the_configuration(settings, message):
    with pytest.raises(ConfigurationError, match=message):
        config_of(**{"columns": COLUMNS, **settings})


def test_tests_and_words_hold_for_numbers_and_truth_values_as_a_spreadsheet_spells_them():
    feed = "no;on;stock\n1;WAHR;1,00\n2;yes;0.0\n3;FALSCH;1\n4;1;1.000\n"
    columns = {"id": "no", "title": {"column": "stock", "words": {"1": "one"}}}
    result = mapped(feed, columns=columns, where={"on": True, "stock": {"not": 0}})
    assert result.products["external_id", "title"].rows() == [("1", "one"), ("4", "1.000")]


def test_a_number_that_reads_two_ways_is_a_reject_only_if_that_matters():
    feed = "no;stock\n1;1,500\n2;3\n"
    assert mapped(feed, columns={"id": "no"}, where={"stock": {"above": 0}}).ids == ["1", "2"]
    result = mapped(feed, columns={"id": "no"}, where={"stock": {"above": 2}})
    assert (result.ids, result.rejects["external_id"].to_list()) == (["2"], ["1"])


def test_a_word_matches_with_any_kind_of_space_or_accent():
    feed = "no;state\n1;Jetzt\xa0verfu\u0308gbar\n2;alt\n"
    assert mapped(feed, columns={"id": "no"}, where={"state": "jetzt verfügbar"}).ids == ["1"]
