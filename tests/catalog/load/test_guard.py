"""The value guard and the preview."""

import re
from decimal import Decimal

import polars as pl
import pytest

from columnar_ingest.catalog import reports
from tests.catalog.load.helpers import Store, rows, stock

ALL = range(20)
GOOD, DEAR = stock(ALL), stock(ALL, "1000")
SOLD_OUT = {"availability": "out_of_stock"}


@pytest.mark.parametrize(
    ("before", "after", "verdict", "reason"),
    [
        (GOOD, DEAR, "complete", "20 would change price by a factor of more than 3"),
        (GOOD, stock(ALL, "0.10"), "complete", "factor"),
        (GOOD, stock(ALL, "0"), "complete", "20 would go to a price of zero"),
        (GOOD, stock(ALL, None, currency=None), "complete", "20 would lose their price."),
        (GOOD, stock(ALL, "11", currency="USD"), "complete", "20 would change currency"),
        (GOOD, stock(ALL, **SOLD_OUT), "complete", "20 would go out of stock"),
        (stock(ALL, availability=None, quantity=4), stock(ALL, availability=None, quantity=0), "complete", "stock"),
        (GOOD | stock(range(12), **SOLD_OUT), stock(ALL, **SOLD_OUT), "complete", "Of 8 live SKUs in stock, 8"),
        (GOOD, GOOD | stock(range(3), "0") | stock(range(3, 6), "1000"), "complete", "zero and 3 would change"),
        (GOOD, stock(range(2), "1000"), "short", "Of 2 live SKUs"),
        (GOOD, stock(range(200), "1000"), "complete", "Of 20 live SKUs"),
        (GOOD, stock(range(3), "1000"), "complete", "more than 3. The snapshot lacks 17 of 20"),
        (stock([1]), stock([1], "1000"), "complete", "Of 1 live"),
        (stock([1]), stock([1], "100"), "complete", "Of 1 live"),
        (stock(range(3)), stock(range(3), "100"), "complete", "Of 3 live SKUs with a price, 3 would change"),
        (stock(range(3)), stock([0]) | stock([1, 2], "2"), "complete", "Of 3 live SKUs with a price, 2 would change"),
    ],
)
def test_a_bad_feed_writes_nothing_and_its_hold_ends_when_it_recovers(database, before, after, verdict, reason):
    store = Store(database, before)
    untouched = (
        store.versions(),
        store.changes(),
        database.query("SELECT id, synced_at FROM catalog.data_flow ORDER BY 1"),
    )
    outcome = store.sync(after, verdict)
    assert reason in outcome.held
    assert outcome.counts.inserted == outcome.counts.updated == outcome.counts.archived == 0
    assert (
        store.versions(),
        store.changes(),
        database.query("SELECT id, synced_at FROM catalog.data_flow ORDER BY 1"),
    ) == untouched
    assert reports.current_hold(database, store.flow).changes.to_dicts() == outcome.changes != []
    assert not store.sync(before).held
    assert reports.current_hold(database, store.flow) is None


@pytest.mark.parametrize(
    ("before", "after", "guard"),
    [
        (GOOD, stock(ALL, "10.40"), {}),
        (GOOD, stock(ALL, "4.99"), {}),
        (stock(ALL, "4.99"), GOOD, {}),
        (stock(ALL, "0.10"), stock(ALL, "0.30"), {}),
        (GOOD, GOOD | stock(range(4), "1"), {}),
        (stock([1]), stock([1], "2"), {}),
        (stock(range(3)), stock(range(3), "4.99"), {}),
        (stock(range(3)), stock([0, 1]) | stock([2], "100"), {}),
        (stock(range(3)), stock(range(3), **SOLD_OUT), {}),
        (stock(range(5)), stock(range(5)) | stock(range(4), **SOLD_OUT), {}),
        (GOOD, GOOD | stock(range(10), **SOLD_OUT), {}),
        (stock(ALL, "0", **SOLD_OUT), GOOD, {}),
        (stock(ALL, None, currency=None), GOOD, {}),
        (stock(ALL, currency=None), GOOD, {}),
        (GOOD, DEAR, {"max_price_factor": 100}),
        (GOOD, stock(ALL, "0", **SOLD_OUT), {"max_price_fraction": 1, "max_sold_out_fraction": 1}),
    ],
)
def test_ordinary_business_loads_unasked(database, before, after, guard):
    outcome = Store(database, before, **guard).sync(after)
    assert (outcome.held, outcome.counts.updated) == (None, sum(before[n] != after[n] for n in after))


@pytest.mark.parametrize(
    "other", [stock(ALL, "0"), stock(ALL, "100"), stock(ALL, "1000", currency="USD"), stock(ALL, "1000", **SOLD_OUT)]
)
def test_approval_lets_no_other_bad_feed_in(database, other):
    store = Store(database, GOOD)
    store.sync(DEAR)
    assert store.sync(other, approve=True).held
    assert store.prices() == {10}
    assert store.sync(other, approve=True).counts.updated == 20


def test_approval_covers_drift_and_the_archive_that_was_held_with_it_and_is_spent(database):
    store = Store(database, stock(range(40)))
    store.sync(DEAR)
    assert store.sync(stock(ALL, "0"), approve=True).held
    assert store.live() == 40
    store.sync(DEAR)
    drifted = stock(ALL, "1030") | stock([0], "1500") | stock([1], "1000", **SOLD_OUT) | stock([99])
    counts = store.sync(drifted, approve=True).counts
    assert (counts.updated, counts.inserted, counts.archived) == (20, 1, 20)
    assert store.sync(GOOD).held


def test_approving_an_archive_lets_no_bad_prices_in(database):
    store = Store(database, stock(range(40)))
    store.sync(GOOD)
    assert store.sync(DEAR, approve=True).held
    assert (store.live(), store.prices()) == (40, {10})


def test_most_products_rejected_is_held_even_on_a_first_load_until_that_share_is_approved(database):
    store = Store(database)
    assert (
        '14 of 20 products are rejected, most often with "not a price"'
        in store.sync(stock(range(6)), rejected=range(6, 20)).held
    )
    assert (store.live(), len(reports.rejects(database, store.flow))) == (0, 14)
    assert store.sync(stock(range(6)), rejected=range(6, 20), approve=True).counts.inserted == 6
    assert not store.sync(stock(range(5)), rejected=range(5, 20)).held
    assert store.sync(stock(range(3)), rejected=range(3, 20)).held
    assert store.sync({}, rejected=ALL).held
    assert not store.sync(stock(range(10)), rejected=range(10, 20)).held
    assert store.sync(stock(range(6)), rejected=range(6, 20)).held


def test_odd_prices_of_skus_that_move_to_new_products_are_held_with_those_and_approved_at_once(database):
    store, dear = Store(database, GOOD), rows(DEAR)
    moved = dear._replace(
        products=dear.products.with_columns(pl.col("external_id") + "x"),
        skus=dear.skus.with_columns(pl.col("product_external_id") + "x"),
    )
    assert re.search("factor.*id scheme", store.load(moved).held)
    assert (store.load(moved, approve=True).held, store.prices()) == (None, {1000})


def test_a_snapshot_of_which_nothing_can_be_read_cannot_be_approved(database):
    store = Store(database, GOOD)
    store.sync({}, rejected=ALL)
    assert "cannot be approved" in store.sync({}, rejected=ALL, approve=True).held


@pytest.mark.parametrize("verdict", ["short", "unknown"])
def test_a_hold_outlasts_an_incomplete_snapshot_that_shows_too_little_of_it(database, verdict):
    store = Store(database, GOOD)
    reason = store.sync(DEAR).held
    outcome = store.sync(stock(range(2), "11"), verdict)
    assert (outcome.held, outcome.counts.updated, outcome.counts.held_updates) == (None, 2, 18)
    assert reports.current_hold(database, store.flow).reason == reason
    assert store.sync(DEAR, approve=True).counts.updated == 20
    store.sync(GOOD), store.sync(stock(range(10), "1000"), verdict)
    assert reports.current_hold(database, store.flow) is None


def test_a_preview_begins_with_the_cause_of_a_hold(database):
    store = Store(database, stock(range(130)))
    shown = store.sync(stock(range(130), "10.10") | stock(range(40, 130), "10.10", **SOLD_OUT), preview=True).changes
    assert [change["field"] for change in shown] == ["availability"] * 90 + ["price"] * 10


def test_a_preview_has_old_and_new_values_with_the_largest_moves_first(database):
    store = Store(database, stock(range(150), size="S"))
    after = stock(range(1, 151), "10.10", size="S") | stock([149], "2.125", size="S") | stock([148], "20", size="S")
    shown = store.sync(after, preview=True).changes
    assert len(shown) == 100
    assert shown[:2] == [
        {"product": "p149", "sku": "s149", "field": "price", "old": "10.00", "new": "2.125"},
        {"product": "p148", "sku": "s148", "field": "price", "old": "10.00", "new": "20.00"},
    ]
    after = stock(range(3, 151), size="S") | stock([1], title="Mug", tags=["a", "b"], size="S") | stock([2])
    assert {tuple(change.values()) for change in store.sync(after, preview=True).changes} == {
        ("p1", None, "title", None, "Mug"),
        ("p1", None, "tags", None, "a, b"),
        ("p2", "s2", "attributes.size", "S", None),
        *(("p0", sku, "state", "live", "archived") for sku in (None, "s0")),
        *(("p150", sku, "state", None, "live") for sku in (None, "s150")),
    }


@pytest.mark.parametrize("times", [100, 0])
@pytest.mark.parametrize("preview", [True, False])
def test_of_prices_that_move_by_one_factor_the_dearest_come_first(database, times, preview):
    prices = {n: 10 + n * Decimal("1.37") for n in range(150)}
    good, bad = ({n: stock([n], str(price * k))[n] for n, price in prices.items()} for k in (1, times))
    shown = Store(database, good).sync(bad, preview=preview).changes
    assert [change["sku"] for change in shown] == [f"s{n}" for n in range(149, 49, -1)]


def test_a_preview_says_that_a_guard_would_hold_and_holds_nothing(database):
    store = Store(database, GOOD)
    outcome = store.sync(DEAR, preview=True)
    assert ("factor" in outcome.held, outcome.changes[0]["new"], outcome.counts.held_updates) == (True, "1000.00", 20)
    assert reports.current_hold(database, store.flow) is None
