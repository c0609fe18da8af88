"""What a spreadsheet or an exporter puts under a table changes nothing, in any shop's format."""

import bz2
import re
from decimal import Decimal

import pytest

from tests.catalog.feeds import delimited, mapped
from tests.catalog.formats.test_platforms import TABLES, rows_of
from tests.catalog.packing import workbook, zipped

HEADER = ["id", "title", "price"]


@pytest.mark.parametrize("name", [*TABLES, "shopify_csv", "woocommerce_csv"])
def test_sums_and_a_mark_of_the_end_are_no_products(name):
    header, *rows = rows_of(name)
    place = next(n for n, cell in enumerate(header) if re.search("(?i)price", cell))
    total = str(sum(Decimal(row[place] or 0) for row in rows))

    def row(*cells, price=total):
        return [cells[n] if n < len(cells) else price if n == place else "" for n in range(len(header))]

    whole = mapped(delimited(header, *rows)).content()
    for tail in ([row()], [row("Total", "14 products")], [row("Subtotal"), row("Gesamtsumme"), row("END", price="")]):
        assert mapped(delimited(header, *rows, *tail)).content() == whole
    assert mapped(workbook([header, *rows, row("Total (14 items)"), row("EOF", price="")])).content() == whole


@pytest.mark.parametrize("last", [["", "", "4"], ["", "Jug", "3"]])
def test_a_last_row_that_is_more_or_other_than_a_sum_has_lost_its_id(last):
    assert mapped(delimited(HEADER, ["a", "Mug", "1"], ["b", "Pot", "2"], last)).rejects.height == 1


@pytest.mark.parametrize("id", ["END", "Total", "Suma"])
def test_a_product_may_be_called_as_they_are(id):
    assert id in mapped(delimited(HEADER, ["a", "Mug", "1"], ["b", "Pot", "2"], [id, "Jug", "3"])).ids


@pytest.mark.parametrize(
    ("ending", "verdict"), [(b"Internal Server Error", "short"), (b"\n<!-- cached -->", "complete")]
)
def test_an_error_counts_after_an_archive_or_a_workbook(ending, verdict):
    rows = [HEADER, ["a", "Mug", "1"], ["b", "Pot", "2"]]
    for body in (zipped({"a.csv": delimited(*rows)}), workbook(rows), bz2.compress(delimited(*rows).encode())):
        assert mapped(body + ending).verdict == verdict


@pytest.mark.parametrize(("free", "verdict"), [(1, "complete"), (0, "short")])
def test_a_sheet_that_is_full_may_have_lost_rows(free, verdict):
    result = mapped(workbook([HEADER, ["a", "Mug", "1"]], at=(2**20 - 2 - free, 0)))
    assert (result.ids, result.verdict) == (["a"], verdict)
