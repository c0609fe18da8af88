import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from columnar_ingest.frames.identity import id_order
from tests.frames.helpers import GROUPS, ROWS, entities, ids, merged, model_fold, model_ids, same


@given(ROWS)
def test_deduplication_is_last_non_null_by_key_group(rows):
    assert same(entities(rows, GROUPS).collect().rows(), model_fold(model_ids(rows), rows))


@given(ROWS)
def test_deduplicating_twice_changes_nothing(rows):
    once = entities(rows).collect()
    assert same(entities(once.drop("entity_id").rows()).collect().rows(), once.rows())


@given(ROWS, st.randoms(use_true_random=False))
def test_order_does_not_change_ids(rows, random):
    shuffled = random.sample(rows, len(rows))
    assert dict(zip(rows, ids(rows), strict=True)) == dict(zip(shuffled, ids(shuffled), strict=True))


@given(st.lists(st.tuples(*[st.text("a|\\=", min_size=1, max_size=3)] * 2), unique=True, max_size=20))
def test_different_keys_never_share_an_id(pairs):
    by_stock = ids([(None, *pair, None) for pair in pairs])
    lookalikes = ids([(one, None, None, None) for one in by_stock])
    assert len({*by_stock, *lookalikes}) == 2 * len(pairs)


def test_ids_are_spelled_the_same_for_ever():
    rows = [("V1", "d", "s", 1), (" ", "d|1", "s\\", 1), ("", "d", " ", 1)]
    assert ids(rows) == ["V1", "dealer=d\\|1|stock=s\\\\", None]
    assert ids(rows[:1], [["dealer", "price"]]) == ["dealer=d|price=1"]


def test_part_of_a_key_never_overwrites_the_whole_one():
    whole, part, groups = ("A", "d1", "s1", 1), ("A", "d2", None, 2), [["dealer", "stock"], ["vin"]]
    expected = ("dealer=d1|stock=s1", "A", "d1", "s1", 2)
    assert entities([whole, part], groups).collect().rows() == [expected]
    assert merged({"best": [part], "other": [whole]}, groups)[0].drop("sources").rows() == [expected]


@given(st.lists(st.none() | st.builds(str.__add__, st.sampled_from(["", "x" * 15, "é" * 8]), st.text(max_size=4))))
def test_ids_are_ordered_by_their_bytes_with_the_keyless_last(values):
    order = pl.DataFrame({"entity_id": values}, {"entity_id": pl.String}).select(id_order()).to_series()
    expected = sorted(range(len(values)), key=lambda row: (values[row] is None, (values[row] or "").encode()))
    assert order.to_list() == expected
