from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

import columnar_ingest as ci
from columnar_ingest.errors import ConfigurationError, MissingPartitionError, StoreError
from tests.analysis.helpers import D1, D2, D3, D4, put

KEY, OTHER = "acme/us/consolidated/inventory", "bolt/de/consolidated/inventory"


def filled(location):
    for day in (D1, D2, D3):
        put(location, KEY, day, {"price": [day.day]})
    return ci.Store(location)


def damage(store, day):
    Path(store.location, KEY, f"day={day}", "data.parquet").write_text("not Parquet")


def test_the_public_methods_are_few():
    assert {name for name in dir(ci.Store) if not name.startswith("_")} == {
        *("location", "scan", "partitions", "checks", "attempts", "rejects", "discrepancies"),
        *("diff", "history", "explain", "fields", "status"),
    }


@pytest.mark.parametrize(
    ("day", "days"),
    [
        (None, [D1, D2, D3]),
        (D2, [D2]),
        ("2026-03-02", [D2]),
        (datetime(2026, 3, 2, 9, tzinfo=UTC), [D2]),
        ("latest", [D3]),
        ((D2, "2026-04-01"), [D2, D3]),
        ((None, D2), [D1, D2]),
        ((D3, None), [D3]),
    ],
)
def test_scan_takes_a_day_a_range_or_the_latest(tmp_path, day, days):
    frame = filled(tmp_path).scan(KEY, day)
    assert frame.collect_schema() == {"price": pl.Int64, "day": pl.Date}
    assert frame.collect().rows() == [(one.day, one) for one in days]


@pytest.mark.parametrize("key", ["*/*/consolidated/inventory", [KEY, OTHER], ["acme", "bolt/de"], "*"])
def test_several_makers_are_told_apart_and_each_has_its_own_latest_day(tmp_path, key):
    store = filled(tmp_path)
    put(tmp_path, OTHER, D1, {"trim": ["GT"]})
    put(tmp_path, "bolt/de/consolidated/dealers", D1)
    assert store.scan(key, "latest").collect().to_dicts() == [
        {"price": 3, "day": D3, "trim": None, "oem": "acme", "market": "us"},
        {"price": None, "day": D1, "trim": "GT", "oem": "bolt", "market": "de"},
    ]
    assert store.scan(key, D2).collect()["oem"].to_list() == ["acme"]


def test_a_scan_survives_added_dropped_and_widened_columns(any_store):
    put(any_store, KEY, D1, {"price": pl.Series([1], dtype=pl.Int16), "old": ["x"]})
    put(any_store, KEY, D2, {"new": [True], "price": pl.Series([Decimal("2.50")], dtype=pl.Decimal(12, 2))})
    put(any_store, KEY, D3, {"price": pl.Series([3], dtype=pl.Int16), "old": ["y"]})
    frame = ci.Store(any_store).scan(KEY)
    assert frame.collect().rows() == [(1, "x", None, D1), (Decimal("2.5"), None, True, D2), (3, "y", None, D3)]
    assert frame.filter(day=D2).select("new").collect().item() is True


@pytest.mark.parametrize(
    ("before", "after", "values"),
    [
        (pl.Series([7], dtype=pl.Int8), pl.Series([2**40]), [7, 2**40]),
        (pl.Series([7]), pl.Series([0.5]), [7.0, 0.5]),
        (pl.Series([7]), pl.Series(["07"]), ["7", "07"]),
        (pl.Series(["a"], dtype=pl.Enum(["a"])), pl.Series(["b"], dtype=pl.Enum(["a", "b"])), ["a", "b"]),
        (pl.Series(["a", None]), pl.Series([["b", "c"]]), [["a"], None, ["b", "c"]]),
        (pl.Series([[1]]), pl.Series([["b"]]), [["1"], ["b"]]),
        (pl.Series([20260301]), pl.Series([D2]), ["20260301", "2026-03-02"]),
        (pl.Series([None]), pl.Series([D2]), [None, D2]),
        (
            pl.Series([D1]),
            pl.Series([datetime(2026, 3, 2, 9, tzinfo=UTC)]),
            [datetime(2026, 3, d, h, tzinfo=UTC) for d, h in ((1, 0), (2, 9))],
        ),
    ],
)
def test_a_changed_type_loses_no_value(tmp_path, before, after, values):
    put(tmp_path, KEY, D1, {"x": before})
    put(tmp_path, KEY, D2, {"x": after})
    assert ci.Store(tmp_path).scan(KEY).collect()["x"].to_list() == values


@pytest.mark.parametrize("folder", ["plain", "env=prod/a [b] *%20"])
def test_a_later_filter_on_the_day_opens_no_other_file(tmp_path, folder):
    store = filled(tmp_path / folder)
    put(store.location, KEY, D4, {"price": [4.5]})
    frames = store.scan(KEY), store.scan([KEY])
    for day in (D1, D3, D4):
        damage(store, day)
    for frame in frames:
        assert frame.filter(pl.col("day") == D2).select("price").collect().item() == 2
    assert store.scan(KEY, D2).collect().rows() == [(2, D2)]
    with pytest.raises(StoreError, match=r"day=2026-03-01/data\.parquet cannot be read"):
        store.scan(KEY)


def test_a_folder_above_the_store_is_not_taken_for_a_column(tmp_path):
    assert filled(tmp_path / "day=9" / "price=9").scan(KEY).collect().rows() == [(1, D1), (2, D2), (3, D3)]


def test_a_frame_that_is_held_while_a_day_is_rebuilt_reads_the_new_day(tmp_path):
    put(tmp_path, KEY, D1, {"price": range(50_000)})
    frame = ci.Store(tmp_path).scan(KEY)
    assert frame.collect().height == 50_000
    put(tmp_path, KEY, D1, {"price": [5]})
    assert frame.collect().rows() == [(5, D1)]


@pytest.mark.parametrize(
    ("key", "day", "error", "message"),
    [
        (KEY[:-1], None, MissingPartitionError, f"Did you mean '{KEY}'"),
        (KEY, date(2026, 3, 9), MissingPartitionError, "for 2026-03-09 .* from 2026-03-01 to 2026-03-03"),
        (KEY, (D4, None), MissingPartitionError, "a day from 2026-03-04"),
        ([KEY, OTHER], None, MissingPartitionError, f"There is no {OTHER}"),
        ("*/inventory", None, MissingPartitionError, "stands for one segment"),
        ("acme/us/consolidated", None, ConfigurationError, f"Choose from: {KEY}"),
        ("../acme", None, ConfigurationError, "not an asset key"),
        ([], None, ConfigurationError, "empty"),
        (KEY, "yesterday", ConfigurationError, "YYYY-MM-DD"),
        (KEY, (D3, D1), ConfigurationError, "before it starts"),
        (KEY, [D1, D3], ConfigurationError, "A range of days is"),
    ],
)
def test_a_wrong_key_or_day_says_what_there_is(tmp_path, key, day, error, message):
    with pytest.raises(error, match=message):
        filled(tmp_path).scan(key, day)


def test_a_store_shows_its_assets_days_rows_and_verdicts(tmp_path):
    assert "(empty)" in repr(ci.Store(tmp_path))
    store = filled(tmp_path / "<b>")
    damage(store, D1)
    put(store.location, KEY, D4, {"price": range(1200)}, "short")
    assert repr(store).splitlines()[-1].split() == [KEY, "4", str(D1), str(D4), "1,200", "short", "F✓✓S"]
    html = store._repr_html_()
    assert all(text in html for text in ("<table>", KEY, "1,200", "short", "&lt;b&gt;"))
