import csv

import pytest

from tests.catalog.feeds import delimited, mapped


def titles(result):
    return dict(result.products.select("external_id", "title").rows())


@pytest.mark.parametrize("delimiter", "\t;")
def test_stray_quotes_in_an_unquoted_file_merge_no_rows(delimiter):
    rows = [["id", "title", "price"], ["1", '"Big TV', "5"], ["2", 'Screen 24"', "6"], ["3", '"Best" mug', "7"]]
    result = mapped("".join(delimiter.join(row) + "\n" for row in rows))
    assert titles(result) == {"1": '"Big TV', "2": 'Screen 24"', "3": '"Best" mug'}


def test_stray_quotes_merge_no_rows_when_rows_are_uneven_too():
    result = mapped('id\ttitle\tprice\tbrand\n1\t"Big\t5\n2\tMug\t6\tX\n3\t24"\t7\n')
    assert titles(result) == {"1": '"Big', "2": "Mug", "3": '24"'}


def test_blank_rows_repeated_headers_and_old_mac_line_ends_are_passed_over():
    result = mapped("id,title,price\r1,a,5\r\r,,\r  \r , , \rid,title,price\r2,b,6,,\r")
    assert (result.prices, result.rejects.height, result.verdict) == ({"1": "5", "2": "6"}, 0, "complete")


@pytest.mark.parametrize(
    "ending", ['3,"Cut he', "3,Cut he", '3,c,7,"cut\nhere', '3,c,7,"cut', '3,c,7,"', '3,"c,7,x', '3,"c,7,x\ny', "3"]
)
def test_a_cut_file_is_short_and_its_last_row_is_left_out(ending):
    for first in ("a", '"a,\nb"'):
        result = mapped(f"id,title,price,description\n1,{first},5,x\n2,b,6,\n{ending}")
        assert (result.prices, result.verdict) == ({"1": "5", "2": "6"}, "short")
        assert "cut off" in result.reasons


@pytest.mark.parametrize("last", ['""', '"a, ""b"""', "x", '24"', '"a,"', '""""'])
def test_a_last_row_without_a_line_break_is_whole(last):
    result = mapped(f'id,title,price,description\n1,"a,b",5,\n2,b,6,{last}')
    assert (result.ids, result.verdict) == (["1", "2"], "complete")


def test_a_cut_leaves_out_the_product_whose_rows_it_may_have_parted():
    result = mapped("Handle,Title,Option1 Value,Variant Price\nmug,Mug,S,1\ntee,Tee,S,2\ntee,,M")
    assert (result.ids, result.verdict) == (["mug"], "short")


@pytest.mark.parametrize("row", ["2,Mug, large,6,x", "2,Mug\nlarge,6,x"])
def test_a_row_that_does_not_line_up_is_rejected_and_nothing_may_be_archived(row):
    result = mapped(f"id,title,price,brand\n1,a,5,x\n{row}\n3,c,7,x\n")
    assert (result.prices, result.verdict) == ({"1": "5", "3": "7"}, "short")
    assert "2" in result.rejects["external_id"]
    assert "do not line up" in result.reasons


@pytest.mark.parametrize("size", [200_000, 9_000_000])
def test_a_huge_description_loads(size):
    description = "word,\n" * (size // 6)
    result = mapped(delimited(["id", "title", "description", "price"], [1, "a", description, 5], [2, "b", "", 6]))
    assert result.products["description"].to_list() == [description, None]


def test_a_sum_under_the_table_is_no_product():
    result = mapped("id,title,price,quantity\n1,a,5,1 200\nTotal,,5,\n")
    assert (result.ids, result.sku("1")["quantity"]) == (["1"], 1200)
    assert "'Total'" in result.notes


def test_text_under_the_table_is_no_product():
    result = mapped("id,title,price\n1,a,5\n\nExported on Monday\nPage 1\n")
    assert (result.ids, result.rejects.height, result.verdict) == (["1"], 0, "complete")
    assert "'Exported on Monday'" in result.notes


def test_text_between_rows_is_no_product_and_nothing_may_be_archived():
    result = mapped("id,title,price\n1,a,5\nKitchen\n2,b,6\n")
    assert (result.ids, result.verdict) == (["1", "2"], "short")


def test_a_huge_cell_among_uneven_rows_leaves_the_csv_module_alone():
    before = csv.field_size_limit()
    result = mapped(f"id,title,price,brand\n1,{'x' * (before + 1)},5\n2,b,6,c\n")
    assert (result.ids, csv.field_size_limit()) == (["1", "2"], before)
