import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from columnar_ingest.frames.merge import count_references, resolve_references, side_by_side
from tests.frames.helpers import GROUPS, ROWS, merged, model_fold, same


@given(st.lists(ROWS, min_size=1, max_size=3))
def test_merging_takes_the_best_non_null_value_and_loses_no_row(sources):
    folded = {f"s{n}": model_fold([row[0] for row in rows], rows) for n, rows in enumerate(sources)}
    flat = [(name, row) for name, rows in folded.items() for row in rows]
    groups = [[one] for one in flat if one[1][0] is None]
    groups += [[one for one in flat if one[1][0] == key] for key in {row[0] for _, row in flat} - {None}]
    best = [
        [next(((name, row[n]) for name, row in group if row[n]), (None, None)) for n in range(5)] for group in groups
    ]

    rows, winners = merged({f"s{n}": rows for n, rows in enumerate(sources)})

    expected = [
        (*(value for _, value in one), [name for name, _ in group]) for one, group in zip(best, groups, strict=True)
    ]
    assert same(rows.rows(), expected)
    assert same(winners.rows(), [(one[0][1], *(name for name, _ in one[1:])) for one in best])


def test_a_row_without_the_first_key_joins_its_entity_in_another_source():
    rows, _ = merged({"a": [(None, "d1", "s1", 5), (None, "d1", "s2", 6)], "b": [("V", "d1", "s1", 7)]}, GROUPS)
    assert same(
        rows.rows(), [("V", "V", "d1", "s1", 5, ["a", "b"]), ("dealer=d1|stock=s2", None, "d1", "s2", 6, ["a"])]
    )


def test_fields_declared_together_come_from_one_source():
    sources = {"a": [("V", "d1", None, None), ("W", None, None, None)], "b": [("V", "d2", "s", 9), ("W", "d2", "s", 8)]}
    rows, winners = merged(sources, together=[["dealer", "price"]])
    assert rows.select("dealer", "stock", "price").rows() == [("d1", "s", None), ("d2", "s", 8)]
    assert winners.select("dealer", "price").rows() == [("a", None), ("b", "b")]


DEALERS = pl.LazyFrame(
    {
        "entity_id": ["d1", "d2", "d3"],
        "name": ["Ace", "Ace", "Bay"],
        "zip": [1, 2, None],
        "codes": [["a", "b", "b"], ["b"], None],
    }
)
NAMES = st.lists(st.sampled_from([None, "x", "y", "z"]), max_size=6)


def refs(rows, on):
    return resolve_references(pl.LazyFrame(rows), DEALERS, on, "ref").collect()["ref"].to_list()


def test_a_composite_renamed_key_needs_every_part():
    rows = {"dealer": ["Ace", "Ace", "Bay", "Ace"], "postcode": pl.Series([2, 1, None, 3], dtype=pl.Int16)}
    assert refs(rows, {"dealer": "name", "postcode": "zip"}) == ["d2", "d1", None, None]


def test_our_list_gives_a_list_in_the_same_order():
    rows = {"names": [["Bay", "Nope", "Ace", "Bay"], [], None]}
    assert refs(rows, {"names": "name"}) == [["d3", None, None, "d3"], [], None]


def test_their_list_matches_by_any_element():
    assert refs({"code": ["a", "b", "c"]}, {"code": "codes"}) == ["d1", None, None]


def test_the_tally_tells_orphans_from_ambiguous_keys_and_skips_nulls():
    rows = pl.LazyFrame({"name": ["Ace", "Nope", "Nope", "Bay", None]})
    assert count_references(rows, DEALERS, {"name": "name"}).collect().rows() == [
        ("Nope", 2, 0),
        ("Ace", 1, 2),
        ("Bay", 1, 1),
    ]


@given(NAMES, NAMES)
def test_no_row_is_dropped_moved_or_multiplied(ours, theirs):
    schema = {"entity_id": pl.String, "name": pl.String}
    target = pl.LazyFrame({"entity_id": [str(n) for n in range(len(theirs))], "name": theirs}, schema)
    found = resolve_references(
        pl.LazyFrame({"name": ours}, {"name": pl.String}), target, {"name": "name"}, "ref"
    ).collect()
    assert found.rows() == [
        (name, str(theirs.index(name)) if name and theirs.count(name) == 1 else None) for name in ours
    ]


@pytest.mark.parametrize("weak_hash", [pl.col("entity_id").str.len_bytes(), pl.col("entity_id").str.head(1)])
def test_ids_with_one_hash_are_not_taken_for_one_entity(monkeypatch, weak_hash):
    monkeypatch.setattr("columnar_ingest.frames.merge._HASHED_ID", weak_hash)
    ids = {"one": ["a1", "b1", None], "two": ["b1", "a2", None]}
    wide = side_by_side({name: pl.LazyFrame({"entity_id": own, "n": [1, 2, 3]}) for name, own in ids.items()}).wide
    rows = wide.select("entity_id", "one:n", "two:n").collect().rows()
    assert rows == [("a1", 1, None), ("b1", 2, 1), (None, 3, None), ("a2", None, 2), (None, None, 3)]
