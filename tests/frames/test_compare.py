import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from columnar_ingest.frames.compare import (
    conflicts_across,
    conflicts_within,
    summarize_conflicts,
)
from columnar_ingest.frames.identity import identify
from columnar_ingest.frames.merge import side_by_side
from tests.frames.helpers import FIELDS, ROWS, entities, frame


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
