from datetime import date
from itertools import pairwise

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from columnar_ingest.frames.history import (
    FINISHED,
    RETURNED,
    DayRows,
    changes,
    gone_on,
    lacking,
    sightings,
    true_changes,
)

DAYS = [date(2026, 3, number) for number in range(1, 6)]
DAY, QUERY = st.sampled_from(DAYS), st.tuples(st.sampled_from(["best", "next"]), st.sampled_from("pq"))


@given(st.sets(st.tuples(st.sampled_from("abc"), DAY, QUERY)), st.sets(DAY, max_size=2), st.sets(st.tuples(DAY, QUERY)))
def test_gone_agrees_with_a_plain_model(returned, complete, finished):
    expected = {}
    for entity in {one for one, _, _ in returned}:
        last = max(day for one, day, _ in returned if one == entity)
        queries = {query for one, day, query in returned if (one, day) == (entity, last)}
        for today in (day for day in DAYS if day > last):
            if today in complete or queries <= {query for day, query in finished if last < day <= today}:
                expected.setdefault(entity, today)
    asked = pl.LazyFrame([(one, day, *query, query[1]) for one, day, query in returned], RETURNED, orient="row")
    ran = pl.LazyFrame([(day, *query) for day, query in finished], FINISHED, orient="row")
    assert dict(gone_on(sightings(asked), sorted(complete), asked, ran).collect().rows()) == expected


def changes_of(best, other):
    """The changes of one entity, given what two sources said on each day."""
    days = pl.LazyFrame({"entity_id": "a", "day": DAYS[: len(best)]})
    said = {
        name: days.with_columns(value=pl.Series(own, dtype=pl.Int64)).reverse()
        for name, own in (("best", best), ("next", other))
    }
    winners = days.with_columns(source=pl.Series(["next" if value is None else "best" for value in best]))
    found = true_changes(said, winners).collect()
    return [(one["before"], one["after"]) for changes in found["changes"] for one in changes]


PRICES = st.lists(st.none() | st.integers(1, 3), min_size=5, max_size=5)


@given(PRICES)
def test_with_one_source_every_new_value_is_a_change(prices):
    stated = [price for price in prices if price is not None]
    assert changes_of(prices, [None] * 5) == [pair for pair in pairwise(stated) if pair[0] != pair[1]]


@given(PRICES, PRICES)
def test_sources_that_each_hold_their_price_make_no_change_however_they_come_and_go(best, other):
    assert changes_of([one and 100 for one in best], [one and 90 for one in other]) == []


def test_a_change_made_while_the_best_source_was_away_counts_once():
    assert changes_of([110, None, 100], [105, 95, 95]) == [(105, 95)]
    assert changes_of([110, None, 100], [105, 105, 105]) == [(110, 100)]
    assert changes_of([110, 110, 110], [105, 95, 90]) == []


SOURCES, FIELDS = ["best", "next"], ["field", "source"]
VALUES = st.tuples(*[st.none() | st.integers(0, 2)] * len(FIELDS))
SAID = st.fixed_dictionaries({source: st.dictionaries(st.sampled_from("abc"), VALUES) for source in SOURCES})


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


@given(SAID, SAID)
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
