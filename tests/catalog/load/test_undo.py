"""The change feed, and undoing and retiring through it."""

from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from uuid import uuid4

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from columnar_ingest.catalog import history, migrations, reports
from columnar_ingest.catalog.load.change_feed import VALUES
from columnar_ingest.errors import CatalogError
from tests.catalog.load.helpers import Store, stock
from tests.catalog.load.test_loader import COLOUR, PRODUCT, SKU, SNAPSHOTS, as_batch, batch

ALL = range(20)
GOOD = stock(ALL)


def told(store, after):
    return [(c["sku_id"] is not None, c["kind"], c["before"], c["after"]) for c in store.changes(after)]


def test_the_feed_has_a_row_for_each_change_and_values_only_of_what_changed(database):
    store = Store(database, stock(range(3), size="S"))
    assert told(store, 0) == [(False, "inserted", None, None)] * 3 + [(True, "inserted", None, None)] * 3
    sizes = {"attributes": {"size": "S"}}, {"attributes": {}}
    for shop, expected in [
        (stock(range(3), size="S"), []),
        (stock([0, 1], size="S") | stock([2], "11", size="S"), [(True, "updated", {"price": 10}, {"price": 11})]),
        (stock([0, 1], size="S"), [(True, "archived", None, None), (False, "archived", None, None)]),
        (
            stock([0, 1], size="S") | stock([2], "11"),
            [(False, "restored", None, None), (True, "restored", *sizes)],
        ),
    ]:
        cursor = store.cursor()
        store.sync(shop)
        assert told(store, cursor) == expected
    [last, *_] = history.history(database, store.flow, "p2", limit=1)
    assert (last["product"], last["sku"], last["kind"]) == ("p2", "s2", "restored")
    assert [len(history.history(database, store.flow, id, limit=99)) for id in ("p2", "s2", None)] == [7, 4, 11]


def test_every_column_is_recorded_and_put_back_exactly(database):
    store = Store(database, max_price_fraction=1)
    full = batch([PRODUCT], [SKU], [COLOUR, COLOUR | {"name": "no'\"te", "value": None}])
    bare = batch([{"external_id": "p'1"}], [{"external_id": "s1", "product_external_id": "p'1"}])
    store.load(full)
    before = state(store)
    store.load(bare)
    sql = "SELECT (before ->> 'price')::numeric AS price FROM catalog.change WHERE seq = %s"
    assert database.query(sql, [store.cursor()]) == [{"price": SKU["price"]}]
    store.undo()
    assert state(store) == before
    assert store.load(full).counts.unchanged == 1
    store.load(bare), store.load(full), store.undo()
    undone = database.query("SELECT id FROM catalog.held_change WHERE data_flow_id = %s", [store.flow.id])
    assert f"{len(undone)} of the {len(undone)} changes" in store.load(full).held


def state(store):
    """Each row as the change feed spells it, with whether it is live."""
    found = {}
    for table, names in VALUES.items():
        owner = (
            "sku_id = t.id AND product_id = t.product_id" if table == "sku" else "product_id = t.id AND sku_id IS NULL"
        )
        for row in store.database.query(
            f"SELECT *, (SELECT json_agg(json_build_array(name, value)) FROM catalog.attribute WHERE {owner}) AS pairs "
            f"FROM catalog.{table} t WHERE data_flow_id = %s",
            [store.flow.id],
        ):
            pairs = row["pairs"] or []
            assert len(pairs) == len(dict(pairs))
            own = {"live": row["archived_at"] is None, "attributes": dict(pairs)}
            found[table, row["id"]] = {name: row[name] for name in names} | own
    return found


def test_undo_restores_any_earlier_state_and_replaying_the_feed_reaches_the_current_one(database):
    @settings(max_examples=20)
    @given(st.lists(SNAPSHOTS, min_size=2, max_size=4), st.lists(st.none() | st.integers(0, 3), min_size=1, max_size=3))
    def check(snapshots, undos):
        store, mirror, cursor = Store(database, allow_empty=True, max_reject_fraction=1), {}, 0

        def follow():
            nonlocal cursor
            now, changes = state(store), store.changes(cursor)
            for change in changes:
                key = ("sku", change["sku_id"]) if change["sku_id"] else ("product", change["product_id"])
                if change["kind"] == "inserted":
                    assert key not in mirror
                    mirror[key] = dict(now[key])
                    continue
                assert (change["before"] or {}).items() <= mirror[key].items()
                changed = mirror[key] | (change["after"] or {})
                changed["live"] = {"archived": False, "restored": True}.get(change["kind"], changed["live"])
                assert changed != mirror[key]
                mirror[key] = changed
            cursor = changes[-1]["seq"] if changes else cursor
            assert mirror == now
            return now, changes

        loads = []
        for snapshot in snapshots:
            came = {p: value for p, value in snapshot["products"].items() if p not in snapshot["rejected"]}
            skus = {s: value for s, value in snapshot["skus"].items() if value[0] in came}
            rows = as_batch(came, skus, snapshot["rejected"])
            store.load(rows, "complete" if snapshot["complete"] else "short")
            now, changes = follow()
            if changes:
                loads.append((changes[0]["flow_execution_id"], now, rows))

        standing = len(loads)
        for to in undos:
            wanted = standing - 1 if to is None else to + 1
            if not 0 <= wanted < len(loads) or wanted == standing:
                continue
            store.undo(None if to is None else loads[to][0])
            now, changes = follow()
            earlier = loads[wanted - 1][1] if wanted else {}
            assert {key: now[key] for key in earlier} == earlier
            assert not any(row["live"] for key, row in now.items() if key not in earlier)
            if wanted:  # the hashes are right: that load's snapshot would change nothing
                assert store.load(loads[wanted - 1][2], "short", preview=True).counts.updated == 0
            if not changes:
                break
            standing = wanted

    check()


ORDINARY = stock([0], "10.50") | stock([1], quantity=3) | stock([20])


@pytest.mark.parametrize(
    "bad",
    [
        stock(ALL, "1000"),
        stock(ALL, "13"),
        GOOD | stock([5], "1000"),
        stock(ALL, title="undefined"),
        stock(ALL, size="?"),
        stock(range(10)),
        stock(range(40)),
        GOOD | stock(range(2, 12), availability="out_of_stock") | stock(range(12, 20), quantity=0),
    ],
    ids=["x100", "a third more", "one price", "titles", "attributes", "archived", "inserted", "stock"],
)
def test_what_was_undone_stays_out_until_the_feed_recovers(database, bad):
    store = Store(database, GOOD)
    if store.sync(bad | ORDINARY).held:
        store.sync(bad | ORDINARY, approve=True)
    store.undo()
    versions = store.versions()
    for again in (bad | ORDINARY, bad | stock([1], "10.20") | stock([77])):
        assert "that were undone" in store.sync(again).held
    assert store.versions() == versions
    assert not store.sync(GOOD | ORDINARY).held
    assert store.prices() == {10, Decimal("10.5")}
    assert not database.query("SELECT id FROM catalog.held_change WHERE data_flow_id = %s", [store.flow.id])


def test_a_feed_that_is_mended_after_a_mistaken_approval_is_held_until_that_is_undone(database):
    store = Store(database, GOOD)
    store.sync(stock(ALL, "1000")), store.sync(stock(ALL, "1000"), approve=True)
    assert store.sync(GOOD | ORDINARY).held
    store.undo()
    assert not store.sync(GOOD | ORDINARY).held
    assert (store.prices(), reports.current_hold(database, store.flow)) == ({10, Decimal("10.5")}, None)


def test_the_memory_of_an_undo_outlasts_drift_a_short_feed_and_pruning_but_not_an_approval(database):
    store = Store(database, GOOD)
    store.sync(stock(ALL, "20")), store.undo()
    assert not store.sync(stock([0]), "short").held
    assert not store.sync(stock(range(2)), rejected=[2]).counts.archived
    history.prune_changes(database, timedelta(0))
    assert store.sync(stock(range(5), "20"), "short").held
    assert store.sync(stock(ALL, "20.30")).held
    assert store.sync(stock(ALL, "20.30"), approve=True).counts.updated == 20
    assert not store.sync(stock(ALL, "20")).held


@pytest.mark.parametrize("verdict", ["unknown", "short"])
def test_an_earlier_undo_does_not_outweigh_the_next_where_no_snapshot_is_complete(database, verdict):
    store, wrong = Store(database, GOOD), GOOD | stock([3], "12")
    store.sync(stock(ALL, "20"), verdict), store.undo()
    assert not store.sync(GOOD, verdict).held
    store.sync(wrong, verdict), store.undo()
    assert "that were undone" in store.sync(wrong, verdict).held


@pytest.mark.parametrize(
    ("wanted", "next_hour"),
    [
        (stock(range(15)), stock(range(15))),
        (stock(range(25)), stock(range(25), quantity=3)),
        (stock(ALL, "12"), stock(ALL, "12", quantity=3)),
        (stock(ALL, size="S"), stock(ALL, size="S", quantity=3)),
    ],
    ids=["archived", "inserted", "prices", "attributes"],
)
def test_a_load_that_was_undone_and_then_brought_back_is_not_held(database, wanted, next_hour):
    store = Store(database, GOOD)
    store.sync(wanted)
    run = store.changes()[-1]["flow_execution_id"]
    store.undo(), store.undo(run)
    assert (store.live(), store.sync(next_hour).held) == (len(wanted), None)


def test_changes_that_two_undos_cancel_out_do_not_outweigh_the_rest(database):
    store, bad = Store(database, GOOD), stock(ALL, title="ERR")
    store.sync(stock(ALL, "8")), store.sync(bad), store.undo(), store.undo()
    assert "20 of the 20 changes that were undone" in store.sync(bad).held
    assert store.sync(stock(ALL, "8")).held


def test_an_earlier_undo_that_is_still_remembered_does_not_outweigh_the_next(database):
    store, bad = Store(database, stock(range(40)), max_price_fraction=1), stock(ALL, title="ERR")
    store.sync(stock(range(40), "1000")), store.undo()
    assert store.sync(bad).counts.updated == 20
    store.undo()
    assert "20 of the 20 changes that were undone" in store.sync(bad).held


def test_an_ordinary_load_that_was_undone_on_the_way_to_a_bad_one_may_come_again(database):
    store, bad = Store(database, GOOD), stock(ALL, "20")
    store.sync(bad), store.sync(bad | ORDINARY), store.undo(), store.undo()
    assert store.sync(bad | ORDINARY).held
    assert not store.sync(GOOD | ORDINARY).held


def test_repricing_by_the_hour_neither_hides_what_was_undone_nor_keeps_a_mended_feed_out(database):
    store = Store(database, GOOD)
    store.sync(stock(ALL, "10.10", title="ERR")), store.undo()
    assert store.sync(stock(ALL, "10.20", title="ERR")).held
    assert store.sync(stock(ALL, "10.30")).counts.updated == 20
    assert not database.query("SELECT id FROM catalog.held_change WHERE data_flow_id = %s", [store.flow.id])


def test_a_mended_feed_that_is_repriced_is_not_held_for_one_ordinary_change(database):
    store, sold_out = Store(database, stock(range(40))), stock([0], availability="out_of_stock")
    store.sync(stock(range(40), "9.20") | sold_out), store.undo()
    assert store.sync(stock(range(40), "10.10") | sold_out).counts.updated == 40


def test_an_approval_forgets_nothing_that_its_snapshot_did_not_show(database):
    store, sold_out = Store(database, GOOD), stock([0], availability="out_of_stock")
    bad = GOOD | sold_out | stock(range(17, 20), "1000")
    store.sync(bad), store.undo()
    assert store.sync(sold_out, "short").held
    assert store.sync(sold_out, "short", approve=True).counts.updated == 1
    assert "that were undone" in store.sync(bad).held


def test_what_a_load_archived_is_remembered_when_a_retirement_is_undone_with_it(database):
    store = Store(database, GOOD)
    run = store.changes()[-1]["flow_execution_id"]
    store.sync(stock(range(15))), store.reverter().retire(), store.undo(run)
    assert "10 of the 10 changes that were undone" in store.sync(stock(range(15))).held


def test_undos_from_before_they_were_numbered_are_told_apart(database):
    store = Store(database, GOOD)
    for price in ("20", "24", "29"):
        store.sync(stock(ALL, price))
    store.undo(), store.undo(), store.undo()
    for table, column in (("held_change", "undo"), ("hold", "snapshot_id"), ("load", "rejected_share_before")):
        database.query(f"ALTER TABLE catalog.{table} DROP COLUMN {column}")
    database.query("UPDATE catalog.alembic_version SET version_num = '0005'")
    database.close()
    migrations.migrate(database)
    assert [bool(store.sync(stock(ALL, price)).held) for price in ("29", "24", "20", "10")] == [True] * 3 + [False]


def test_approving_one_undone_change_lets_no_other_in(database):
    store = Store(database, GOOD)
    store.sync(stock(ALL, "25")), store.sync(stock(ALL, "15")), store.undo(), store.undo()
    assert store.sync(stock(ALL, "15")).changes[0]["new"] == "15.00"
    assert store.sync(stock(ALL, "25"), approve=True).changes[0]["new"] == "25.00"
    assert store.prices() == {10}
    assert (store.sync(stock(ALL, "25"), approve=True).held, store.prices()) == (None, {25})


@pytest.mark.parametrize("wanted", [stock(range(15)), stock(range(25)), stock(ALL, size="S"), stock(ALL, "1000")])
def test_whatever_was_undone_can_be_approved(database, wanted):
    store = Store(database, GOOD)
    store.sync(wanted), store.sync(wanted, approve=True), store.undo()
    assert store.sync(wanted).held
    assert (store.sync(wanted, approve=True).held, store.sync(wanted).counts.unchanged) == (None, len(wanted))


@pytest.mark.parametrize("price", ["10", "11"], ids=["no row changes", "rows change"])
def test_an_approval_of_rejects_is_undone_and_no_earlier_load_with_it(database, price):
    store, rejected = Store(database, GOOD), range(4, 20)
    store.sync(stock(range(4), price), rejected=rejected)
    assert not store.sync(stock(range(4), price), rejected=rejected, approve=True).held
    store.undo()
    assert (store.live(), store.prices()) == (20, {10})
    assert "16 of 20 products are rejected" in store.sync(stock(range(4)), rejected=rejected).held
    assert store.undo().archived == 20


def test_an_approval_that_changed_no_row_has_none_to_be_pruned(database):
    store, rejected = Store(database, GOOD), range(4, 20)
    store.sync(stock(range(4)), rejected=rejected), store.sync(stock(range(4)), rejected=rejected, approve=True)
    history.prune_changes(database, timedelta(0))
    assert "withdrawn" in store.reverter().undo(None)[1]
    with pytest.raises(CatalogError, match="pruned"):
        store.undo()


def test_an_undone_first_load_may_come_again_with_other_prices(database):
    store = Store(database, stock(ALL, "1000"))
    assert (store.undo().archived, store.live("sku")) == (20, 0)
    with pytest.raises(CatalogError, match="nothing to undo"):
        store.undo()
    assert store.sync(stock(ALL, "1000")).held
    assert store.sync(GOOD).counts.updated == 20


def test_what_was_pruned_cannot_be_undone_and_the_rest_can(database):
    store = Store(database, GOOD)
    store.sync(stock(ALL, "11")), store.sync(stock(ALL, "12"))
    first, *_, last = (change["flow_execution_id"] for change in store.changes())
    database.query(
        "UPDATE catalog.change SET changed_at = now() - interval '9 days' WHERE data_flow_id = %s", [store.flow.id]
    )
    store.sync(stock(ALL, "13"))
    assert history.prune_changes(database, timedelta(days=7)) == 80
    for run in (first, uuid4()):
        with pytest.raises(CatalogError, match="pruned"):
            store.undo(run)
    assert (store.prices(), store.undo(last).updated, store.prices()) == ({13}, 20, {12})
    with pytest.raises(CatalogError, match="pruned"):
        store.undo()


def test_a_retired_flow_loads_nothing_and_leaves_other_flows_alone(database):
    store, other = Store(database, GOOD), Store(database, GOOD)
    store.sync(stock(ALL, "0"))
    assert store.reverter().retire()[0].archived == 20
    assert (store.live(), store.live("sku"), other.live(), reports.current_hold(database, store.flow)) == (
        0,
        0,
        20,
        None,
    )
    with pytest.raises(CatalogError, match="retired"):
        store.sync(GOOD)
    assert (store.undo().updated, store.live("sku")) == (20, 20)
    assert store.sync(GOOD).counts.unchanged == 20


def test_filling_in_images_after_the_upgrade_is_no_change(database):
    store = Store(database)
    sole = [{"external_id": name, "image_url": "a.jpg", "images": ["a.jpg"]} for name in "ABC"]
    store.load(batch(sole))
    database.query("UPDATE catalog.data_flow SET lacks_images = true WHERE id = %s", [store.flow.id])
    cursor, two = store.cursor(), {"images": ["a.jpg", "b.jpg"]}
    counts = store.load(batch([sole[0] | two, sole[1] | two | {"title": "B"}, sole[2]])).counts
    assert (counts.updated, told(store, cursor)) == (1, [(False, "updated", {"title": None}, {"title": "B"})])
    assert [len(row["images"]) for row in store.rows("product")] == [2, 2, 1]
    assert store.load(batch([sole[0] | two, sole[1] | two | {"title": "B"}, sole[2] | two])).counts.updated == 1


EDITS = st.tuples(
    st.sampled_from([range(12), range(6), range(3, 15), range(1)]),
    st.sampled_from(["10", "10.10", "10.20", "15", "1000", None]),
    st.sampled_from([{}, {"title": "ERR"}, {"size": "S"}, {"quantity": 3}, {"availability": "out_of_stock"}]),
    st.booleans(),
)


def test_after_any_undos_the_last_feed_changes_nothing_unasked_and_can_be_approved(database):
    @settings(max_examples=15)
    @example([((range(12), "10", {"title": "ERR"}, False), 2), ((range(12), None, {}, False), 1)])
    @example([((range(12), "10.10", {"title": "ERR"}, False), 0), ((range(6), "10", {}, False), 2)])
    @example([((range(6), None, {}, False), 2)])
    @example([((range(1), "10", {"title": "ERR"}, False), 0), ((range(12), "10", {}, False), 2)])
    @example([((range(1), "1000", {"title": "ERR"}, False), 0), ((range(6), "10", {"quantity": 3}, True), 2)])
    @given(st.lists(st.tuples(EDITS, st.integers(0, 2)), min_size=1, max_size=4))
    def check(steps):
        store = Store(database, stock(range(12)))
        for (numbers, price, fields, keeps_the_others), undos in steps:
            feed = stock(range(12) if keeps_the_others else ()) | stock(numbers, price, **fields)
            cursor = store.cursor()
            if store.sync(feed).held:
                assert not store.sync(feed, approve=True).held
            if undos and store.cursor() != cursor:
                store.undo()
                if undos > 1:
                    with suppress(CatalogError):
                        store.undo()
                versions = store.versions()
                store.sync(feed)
                assert store.versions() == versions

    check()
