import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from columnar_ingest.frames.merge import count_references, resolve_references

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
