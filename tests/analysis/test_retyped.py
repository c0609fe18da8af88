"""A column that is declared with another type has not changed its values."""

import polars as pl
import pytest

from tests.lot import STOCK, Lot, declared

MONEY = pl.Decimal(12, 2)


@pytest.mark.parametrize(
    ("one", "other", "same", "moved"),
    [
        (MONEY, pl.String, 100, 90),
        (pl.Float64, pl.String, 100, 90),
        (pl.Int64, pl.String, 100.0, 90),
        (pl.Float32, pl.Float64, 19.99, 18.99),
        (pl.Float32, MONEY, 19.99, 18.99),
        (pl.Boolean, pl.String, "True", "False"),
        (pl.Datetime("us", "UTC"), pl.String, "2026-01-02T03:04:05Z", "2026-01-03T03:04:05Z"),
        (pl.List(MONEY), pl.List(pl.String), [100, 5], [100, 6]),
    ],
    ids=str,
)
def test_only_the_value_that_moved_is_a_change_there_and_back(tmp_path, one, other, same, moved):
    with Lot(tmp_path) as lot:
        for number, (dtype, price) in enumerate([(one, same), (other, moved), (one, moved)], 1):
            stock = [{"vin": "A", "price": same}, {"vin": "B", "price": price}]
            lot.run(number, declared({"price": "price"}, {"price": dtype}), site=stock)
    assert lot.store.diff(STOCK, after="2026-03-02").changed.collect()["entity_id"].to_list() == ["B"]
    assert lot.store.diff(STOCK).changed.collect().is_empty()
    assert lot.store.history(STOCK).collect()["price_changes"].list.len().to_list() == [0, 1]


def test_a_change_is_shown_as_each_day_has_it_and_text_that_is_no_number_is_one(tmp_path):
    with Lot(tmp_path) as lot:
        for number, (dtype, prices) in enumerate([(MONEY, [100, 100]), (pl.String, [90, "call"])], 1):
            stock = [{"vin": vin, "price": price} for vin, price in zip("AB", prices, strict=True)]
            lot.run(number, declared({"price": "price"}, {"price": dtype}), site=stock)
    changed = lot.store.diff(STOCK).changed.select("before", "after").collect()
    assert changed.rows() == [("100.00", "90"), ("100.00", "call")]
