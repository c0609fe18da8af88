from datetime import date

import pytest

from tests.draft.helpers import assert_passes_ruff, car, draft, get


def table(folder, records):
    drafted = draft(folder, [get("/cars", {"cars": records})])
    rows = drafted.imported()["cars"].sort("vin")
    assert "rejects" not in drafted.failed_checks
    assert ("def money" in drafted.code) == ("$" in str(records))
    assert_passes_ruff(drafted.file)
    return rows


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["66,079 miles", "9 miles", "1,200 miles"], [66_079, 9, 1200]),
        (["5 km", "5 miles", "7 km"], None),
        (["12.000 km", "5 km", "7 km"], None),
    ],
)
def test_a_quantity_loses_its_unit_if_it_has_only_one(folder, written, meant):
    rows = table(folder, [car(number, odometer=text) for number, text in enumerate(written)])
    assert rows["odometer"].to_list() == (meant or written)


@pytest.mark.parametrize("never", ["0001-01-01", "0000-00-00"])
def test_a_date_that_was_never_set_is_null(folder, never):
    rows = table(folder, [car(number, built=text) for number, text in enumerate([never, "2026-03-02", never])])
    assert rows["built"].to_list() == [None, date(2026, 3, 2), None]


def test_the_final_price_is_found_under_whichever_label_it_has(folder):
    def prices(label, final):
        return [{"type": "msrp", "value": "$40,000"}, {"type": label, "value": final, "isFinalPrice": True}]

    shown = [("asking", "$39,000"), ("internet", "$38,000"), ("sale", "$37,000")]
    rows = table(folder, [car(number, prices=prices(*one)) for number, one in enumerate(shown)])
    assert rows["final_price"].to_list() == [39_000, 38_000, 37_000]


def test_of_too_many_fields_the_paint_is_kept_and_dates_that_were_never_set_are_not(folder):
    filler = {f"spare{chr(97 + n // 26)}{chr(97 + n % 26)}": "same" for n in range(60)}
    more = {"WarrantyDate": "0001-01-01T00:00:00Z", **filler}
    rows = table(folder, [car(number, **more, PAINT=[paint]) for number, paint in enumerate(["RED", "BLUE", "RED"])])
    assert "paint" in rows.columns
    assert "warranty_date" not in rows.columns


def test_a_list_of_prices_with_no_labels_gives_its_amounts(folder):
    rows = table(folder, [car(n, prices=[{"currency": "USD", "value": 13.5 + n}]) for n in range(2)])

    assert rows["prices"].to_list() == [["13.5"], ["14.5"]]
