"""Identity, deduplication, merging and discrepancies, against plain-Python models."""

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from columnar_ingest.frames.compare import (
    conflicts_across,
    conflicts_within,
    summarize_conflicts,
)
from columnar_ingest.frames.identity import deduplicate, id_order, identify, mark_repeats
from columnar_ingest.frames.merge import align, merge, side_by_side

SCHEMA = pl.Schema({"vin": pl.String, "dealer": pl.String, "stock": pl.String, "price": pl.Int64})
GROUPS = [["vin"], ["dealer", "stock"]]
FIELDS = list(SCHEMA)

ROWS = st.lists(
    st.tuples(
        st.sampled_from([None, "A", "B", "C"]),
        st.sampled_from([None, "d1", "d2"]),
        st.sampled_from([None, "s1", "s2"]),
        st.sampled_from([None, 1, 2]),
    ),
    max_size=10,
)


def frame(rows):
    return pl.LazyFrame(rows, SCHEMA, orient="row")


def entities(rows, groups=(["vin"],)):
    return deduplicate(mark_repeats(identify(frame(rows), groups)), FIELDS, groups[0])


def merged(sources, groups=(["vin"],), together=()):
    aligned, _ = align({name: entities(rows, groups) for name, rows in sources.items()}, groups)
    return pl.collect_all(merge(side_by_side(aligned), SCHEMA, together, groups[0]))


def ids(rows, groups=GROUPS):
    return identify(frame(rows), groups).collect()["entity_id"].to_list()


def model_ids(rows):
    def own(vin, dealer, stock, _):
        if vin or not (dealer and stock):
            return vin
        owners = {row[0] for row in rows if row[0] and row[1:3] == (dealer, stock)}
        return owners.pop() if len(owners) == 1 else f"dealer={dealer}|stock={stock}"

    return [own(*row) for row in rows]


def model_fold(keys, rows):
    folded, keyless = {}, []
    for key, row in zip(keys, rows, strict=True):
        if key is None:
            keyless.append((None, *row))
        else:
            folded[key] = [old if new is None else new for old, new in zip(folded.get(key, row), row, strict=True)]
    return [(key, *row) for key, row in folded.items()] + keyless


def same(found, expected):
    return sorted(found, key=repr) == sorted(expected, key=repr)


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


def patterns(table):
    return {key: tuple(pattern) for key, pattern in table.collect().select("entity_id", "pattern").rows()}


def model_patterns(rows):
    found = {
        key: tuple(name for n, name in enumerate(FIELDS) if len({row[n] for row in rows if row[0] == key} - {None}) > 1)
        for key in {row[0] for row in rows} - {None}
    }
    return {key: pattern for key, pattern in found.items() if pattern}


@given(ROWS)
def test_a_pattern_is_the_fields_with_two_values(rows):
    assert patterns(conflicts_within(identify(frame(rows), [["vin"]]), FIELDS, pl.lit(""))) == model_patterns(rows)


@given(st.lists(ROWS, min_size=2, max_size=3))
def test_a_pattern_across_sources_is_the_same(sources):
    frames = {f"s{n}": entities(rows) for n, rows in enumerate(sources)}
    joined = side_by_side(frames)
    rows = [row for one in frames.values() for row in one.drop("entity_id").collect().rows()]
    assert patterns(conflicts_across(joined.wide, joined.sides)) == model_patterns(rows)


def test_a_summary_counts_every_entity_and_samples_fifty():
    joined = side_by_side(
        {name: entities([(f"V{n:02}", "d", None, price) for n in range(60)]) for name, price in [("a", 1), ("b", 2)]}
    )
    summary = summarize_conflicts(conflicts_across(joined.wide, joined.sides).collect())
    [pattern] = summary["patterns"]
    assert (summary["by_field"], pattern["fields"], pattern["entities"]) == ({"price": 60}, ["price"], 60)
    assert len(pattern["samples"]) == 50
    assert pattern["samples"][0] == {"entity_id": "V00", "values": {"price": {"a": "1", "b": "2"}}}


@given(st.lists(st.none() | st.builds(str.__add__, st.sampled_from(["", "x" * 15, "é" * 8]), st.text(max_size=4))))
def test_ids_are_ordered_by_their_bytes_with_the_keyless_last(values):
    order = pl.DataFrame({"entity_id": values}, {"entity_id": pl.String}).select(id_order()).to_series()
    expected = sorted(range(len(values)), key=lambda row: (values[row] is None, (values[row] or "").encode()))
    assert order.to_list() == expected
