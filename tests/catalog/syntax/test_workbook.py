import json
import random
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal

import pytest

from columnar_ingest.errors import InputError, LimitError
from tests.catalog.feeds import delimited, mapped
from tests.catalog.packing import edited, workbook

HEADER = ["id", "title", "price"]
MUG, CAP = [HEADER, [1, "Mug", 5]], [HEADER, [9, "Cap", 3]]
COLUMNS = {name: name for name in HEADER}
SHOPIFY = [
    [
        "Handle",
        "Title",
        "Published",
        "Option1 Name",
        "Option1 Value",
        "Variant SKU",
        "Variant Price",
        "Variant Barcode",
    ],
    ["bolt", "Bolt\r\nM8", True, "Size", 1.125, 1001, 19.9, 4006381333931],
    ["bolt", "", "", "", 2, "007", 20, ""],
    ["nut", "Nut", False, "Size", "S", "", 0.5, ""],
]


@pytest.mark.parametrize("at", [(0, 0), (3, 2)])
def test_an_export_saved_as_a_workbook_loads_like_its_csv(at):
    rows = [["Export of today"], [], *SHOPIFY[:2], [], *SHOPIFY[2:], [], ["All prices with tax"]]
    result = mapped(workbook(rows, at=at))
    assert result.content() == mapped(delimited(*SHOPIFY)).content()
    assert result.prices == {"bolt/1.125": "19.9", "bolt/2": "20", "nut/S": "0.5"}
    assert "All prices with tax" in result.notes


@pytest.mark.parametrize("settings", [{}, {"columns": COLUMNS}])
def test_numbers_are_as_excel_shows_them(settings):
    numbers = {1: 0.1 + 0.2, 10**15 + 1: 19.9 * 1.19, 3100.046: 99999999.99, 1.299: 1.299, 1e-7: 1e-5, "x": "2,50"}
    book = workbook([HEADER, *([id, "Mug", price] for id, price in numbers.items())])
    for separator in (None, ".", ","):
        assert mapped(book, decimal_separator=separator, **settings).prices == {
            "1": "0.3",
            "1000000000000001": "23.681",
            "3100.046": "99999999.99",
            "1.299": "1.299",
            "0.0000001": "0.00001",
            "x": "2.5",
        }


def test_text_and_numbers_of_one_spelling_are_each_read_their_way():
    book = workbook([[*HEADER, "stock"], [1, "a", 1.299, 2.125], [2, "b", "1.299", "2.125"]])
    result = mapped(book, columns=COLUMNS | {"quantity": "stock"}, decimal_separator=",")
    assert (result.prices, result.skus["quantity"].to_list()) == ({"1": "1.299", "2": "1299"}, [2, 2125])


def test_dates_bound_a_sale():
    ends = [date(2026, 6, 15), date(2026, 6, 14), datetime.fromisoformat("2026-06-15T11:30")]
    book = workbook([[*HEADER, "sale", "to"], *([n, "Mug", 5, 4, end] for n, end in enumerate(ends))])
    result = mapped(book, columns=COLUMNS | {"sale_price": "sale", "sale_ends": "to"})
    assert result.prices == {"0": "4", "1": "5", "2": "5"}


@pytest.mark.parametrize("at", [(0, 0), (2, 1)])
def test_an_error_cell_is_no_missing_price(at):
    result = mapped(workbook([*MUG, [2, "Tee", "#N/A"], [3, "Cap", "#DIV/0!"]], at=at))
    assert (result.ids, result.rejects["text"].to_list()) == (["1"], ["#N/A", "#DIV/0!"])


def test_a_formula_without_its_result_gets_a_note():
    assert "never computed" in mapped(edited(workbook(MUG), b"<v>5</v>", b"<f>2+3</f><v></v>")).notes
    assert mapped(edited(workbook(MUG), b"<v>5</v>", b"<f>2+3</f><v>5</v>")).notes == ""


def test_empty_and_hidden_sheets_and_a_cover_are_no_candidates():
    book = workbook(Cover=[["Prices"], ["2026"]], Blank=[], Old=CAP, Goods=MUG, hidden=["Old"])
    assert (mapped(book).ids, mapped(book, sheet="old").ids) == (["1"], ["9"])
    with pytest.raises(InputError, match="'Blank' is empty"):
        mapped(book, sheet="Blank")


def test_several_sheets_are_listed_and_one_is_named():
    book = workbook(Mugs=MUG, Caps=CAP)
    with pytest.raises(InputError, match=r"2 sheets.*'Mugs', 'Caps'.*`sheet`"):
        mapped(book)
    with pytest.raises(InputError, match=r"no `sheet` 'Tees'.*'Mugs', 'Caps'"):
        mapped(book, sheet="Tees")
    assert mapped(book, sheet="Caps").ids == ["9"]


def test_a_huge_range_is_refused_unless_it_is_only_claimed_or_formatted():
    def with_last(cell):
        return edited(workbook(MUG), b"</sheetData>", b'<row r="1048576">%b</row></sheetData>' % cell)

    assert mapped(edited(workbook(MUG), b"A1:C2", b"A1:XFD1048576")).ids == ["1"]
    assert mapped(with_last(b'<c r="XFD1048576" s="0"/>')).ids == ["1"]
    for cell in (b"XFD1048576", b"Z1048576"):
        with pytest.raises(LimitError, match=r"'Sheet1'.*1,048,576 rows.*stray cells"):
            mapped(with_last(b'<c r="%b"><v>1</v></c>' % cell))


def test_the_limits_hold_inside_a_workbook():
    book = workbook([HEADER, *([n, "long " * 6000, 5] for n in range(100))])
    assert len(mapped(book, max_records=100).ids) == 100
    for limit in ({"max_records": 99}, {"max_records": 5}, {"max_bytes": 20_000}, {"max_bytes": 10**6}):
        with pytest.raises(LimitError, match=f"`{next(iter(limit))}`"):
            mapped(book, **limit)


def test_a_sheet_that_was_cut_before_it_was_packed_is_refused():
    with pytest.raises(InputError, match="cut off or damaged"):
        mapped(edited(workbook(MUG), b"</sheetData>", b""))


def test_damage_anywhere_is_refused_or_harmless():
    book, chance = workbook(SHOPIFY), random.Random(1)
    whole = mapped(book).content()
    for place in chance.sample(range(4, len(book)), 150):
        with suppress(InputError, LimitError):
            assert mapped(book[:place] + bytes([book[place] ^ 0x55]) + book[place + 1 :]).content() == whole


def test_a_real_zip_gives_its_figures(shared):
    facts = json.loads((shared / "feeds/more/expected.json").read_text())["files"]["more/shopify-export.zip"]
    result = mapped((shared / "feeds/more/shopify-export.zip").read_bytes())
    assert (len(result.ids), len(result.prices)) == (facts["products"], facts["skus"])
    assert result.skus["price"].sum() == Decimal(facts["price_sum"])
