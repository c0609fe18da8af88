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


@pytest.mark.parametrize(
    "rows", ["total,Total,Red,9\n", "total,Total,,\n", "total,Total,41,9\ntotal,,42,9\n", "total,501,42,9\n"]
)
def test_a_last_product_named_total_is_no_sum(rows):
    result = mapped(f"Handle,Title,Option1 Value,Variant Price\nmug,Mug,Blue,5\n{rows}")
    assert (result.ids, result.notes) == (["mug", "total"], "")


BACKSLASHES = ['A 10\\" pan, in steel', '10\\", steel', 'Fits 10\\"', "C:\\ or D:\\", '{"a":"\\"b\\", c"}', 'a\\""\nb']


@pytest.mark.parametrize("php", [True, False])
@pytest.mark.parametrize("texts", [*([text] for text in BACKSLASHES), BACKSLASHES])
def test_a_quote_after_a_backslash_is_read_as_php_writes_it_and_as_the_rfc_does(texts, php):
    cells = [text.replace('"', '""') for text in [*texts, "A pot, in iron"]]
    cells = [cell.replace('\\""', '\\"') for cell in cells] if php else cells
    result = mapped("id,title,price\n" + "".join(f'{n},"{cell}",5\n' for n, cell in enumerate(cells)))
    assert (list(titles(result).values()), result.verdict) == ([*texts, "A pot, in iron"], "complete")


def test_a_quote_after_a_backslash_stays_in_a_file_without_quoting():
    assert titles(mapped('id\ttitle\tprice\n1\t10\\" pan\t5\n2\t8\\"\t6\n')) == {"1": '10\\" pan', "2": '8\\"'}
