import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from columnar_ingest.frames.history import DayRows, changes, lacking

SOURCES, FIELDS = ["best", "next"], ["field", "source"]
VALUES = st.tuples(*[st.none() | st.integers(0, 2)] * len(FIELDS))
DAY = st.fixed_dictionaries({source: st.dictionaries(st.sampled_from("abc"), VALUES) for source in SOURCES})


def frame(rows, dtype=pl.Int64):
    schema = {"entity_id": pl.String, **dict.fromkeys(FIELDS, dtype)}
    return pl.LazyFrame([(entity, *values) for entity, values in rows.items()], schema, orient="row")


def winner(day, entity, column):
    """The source that wins a field, and its value."""
    said = ((source, day[source][entity][column]) for source in SOURCES if entity in day[source])
    return next((pair for pair in said if pair[1] is not None), (None, None))


def entities(day):
    return {entity for rows in day.values() for entity in rows}


def side(day):
    def merged(part):
        return {entity: [winner(day, entity, column)[part] for column in (0, 1)] for entity in entities(day)}

    return DayRows(frame(merged(1)), frame(merged(0), pl.String), {source: frame(rows) for source, rows in day.items()})


def model(before, after):
    for entity in sorted(entities(before) & entities(after)):
        for column, name in enumerate(FIELDS):
            (was, old), (now, new) = winner(before, entity, column), winner(after, entity, column)
            own = [
                (before[source][entity][column], after[source][entity][column])
                for source in {was, now} - {None}
                if entity in before[source] and entity in after[source]
            ]
            real = any(one != two and (None not in (one, two) or None in (old, new)) for one, two in own)
            if old != new:
                yield entity, name, *(None if one is None else str(one) for one in (old, new)), was, now, not real


@given(DAY, DAY)
def test_changes_agree_with_a_plain_model(before, after):
    assert changes(side(before), side(after), FIELDS).collect().rows() == list(model(before, after))


def test_a_switch_of_source_that_hides_a_real_change_is_not_marked():
    before = {"best": {"a": (10, 0), "b": (10, 0)}, "next": {"a": (9, 0), "b": (9, 0)}}
    after = {"best": {}, "next": {"a": (9, 0), "b": (8, 0)}}
    found = changes(side(before), side(after), FIELDS).select("entity_id", "source_switch").collect()
    assert found.rows() == [("a", True), ("b", False)]


def test_rows_with_no_id_are_never_lacking():
    assert lacking(frame({"a": (1, 1), "b": (1, 1), None: (1, 1)}), frame({"b": (2, 2)})).collect().rows() == [
        ("a", 1, 1)
    ]


def test_lists_and_nan_are_compared_by_value():
    def day(tags):
        rows = pl.LazyFrame({"entity_id": ["a"], "tags": [tags], "ratio": [float("nan")]})
        return DayRows(rows, rows.select("entity_id", tags=pl.lit("best"), ratio=pl.lit("best")))

    found = changes(day(["x"]), day(["x", "y"]), ["tags", "ratio"]).collect()
    assert found.rows() == [("a", "tags", "[x]", "[x, y]", "best", "best", False)]
