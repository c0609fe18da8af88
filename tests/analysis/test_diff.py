import pytest

import columnar_ingest as ci
from columnar_ingest.errors import ConfigurationError, MissingPartitionError
from tests.acme import GRAPH, INVENTORY, RAW_STOCK, SCS
from tests.analysis.helpers import D1, D2, D3, D4, D5, HOSTILE, put
from tests.lot import STOCK, Lot, cars, declared


def test_diff_lists_added_removed_and_changed_and_marks_a_mere_switch_of_source(store):
    diff = store.diff(INVENTORY, D1, D2)
    assert diff.added.select("entity_id", "price").collect().rows() == [("N1", 70)]
    assert diff.removed.select("entity_id", "price", "gone").collect().rows() == [("V9", 109, True)]
    assert diff.changed.collect().rows() == [
        ("V1", "price", "101.00", "95.00", "graph", "scs", True),
        ("V2", "price", "102.00", "90.00", "graph", "graph", False),
        ("V4", "price", "104.00", "99.00", "graph", "graph", False),
        ("V6", "dealer_id", "d0", HOSTILE, "graph", "graph", False),
    ]
    assert diff.warnings == []


def test_a_car_missing_on_a_short_day_is_gone_only_if_its_own_query_ran_complete(store):
    diff = store.diff("acme", D2, D3)
    assert diff.removed.select("entity_id", "gone").collect().rows() == [("S0", True), ("S1", False), ("S2", False)]
    assert diff.warnings == ["2026-03-03 is short, not complete: some of the removed may still be there."]
    assert "perhaps only missed" in repr(diff)


def test_the_days_default_to_the_two_latest(store):
    diff = store.diff("acme/us")
    assert (diff.asset, diff.before.day, diff.after.day) == (INVENTORY, D3, D5)
    assert "some of the added may have been there already" in diff._repr_html_()
    assert store.diff("acme", after=D3).before.day == D2
    assert store.diff("acme", D1).after.day == D5


def test_a_day_does_not_differ_from_itself(store):
    summary = store.diff(INVENTORY, D2, D2).summary()
    assert (summary["added"], summary["removed"], summary["fields"]) == (0, 0, {})


def test_a_transformed_asset_is_its_own_source(store):
    diff = store.diff(GRAPH, D1, D2)
    assert diff.removed.select("entity_id", "gone").collect().rows() == [("V1", True), ("V9", True)]
    changed = diff.changed.filter(field="price").select("entity_id", "after", "source_switch").collect()
    assert changed.rows() == [("V2", "90.00", False), ("V3", None, False), ("V4", "99.00", False)]


def test_a_source_that_was_rebuilt_since_is_no_evidence(copy):
    put(copy.location, SCS, D3)
    diff = copy.diff(INVENTORY, D2, D3)
    assert not diff.removed.collect()["gone"].any()
    assert "2026-03-03 is stale: scs changed" in diff.warnings[1]


def test_changed_columns_and_rows_with_no_key_are_told_and_not_counted(tmp_path):
    details = {"details": {"filled": {"entity_id": 2}}}
    put(tmp_path, GRAPH, D1, {"entity_id": ["a", "b", None], "price": [1, 2, 3], "old": 0}, **details)
    put(tmp_path, GRAPH, D2, {"entity_id": ["a", "b"], "price": [1.0, 2.5], "new": 0}, **details)
    summary = ci.Store(tmp_path).diff(GRAPH).summary()
    assert (summary["removed"], summary["changed"], list(summary["fields"])) == (0, 1, ["price"])
    assert summary["warnings"] == [
        "2026-03-01 has 1 row with no key, which cannot be compared.",
        "Not compared, since only 2026-03-01 has the column: old.",
        "Not compared, since only 2026-03-02 has the column: new.",
    ]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((INVENTORY, D2, D1), ConfigurationError, "earlier day first"),
        ((INVENTORY, D4), MissingPartitionError, "no partition for 2026-03-04"),
        ((INVENTORY, None, D4), MissingPartitionError, "no partition for 2026-03-04"),
        ((INVENTORY, None, D1), MissingPartitionError, "no day before 2026-03-01"),
        ((RAW_STOCK,), ConfigurationError, "holds no entities"),
        (("acme/us/consolidated/*",), ConfigurationError, "several assets"),
    ],
)
def test_what_cannot_be_compared_is_refused(store, arguments, error, message):
    with pytest.raises(error, match=message):
        store.diff(*arguments)


def test_an_entitys_own_column_named_gone_is_not_taken_for_the_proof(tmp_path):
    with Lot(tmp_path) as lot:
        for number, count in ((1, 10), (2, 9)):
            lot.run(number, declared({"gone": "gone"}), site=cars(count, gone="no"))
    for found in (lot.store.diff(STOCK).removed, lot.store.history(STOCK)):
        assert found.filter(vin="V009").select("gone", "gone_value").collect().rows() == [(True, "no")]
