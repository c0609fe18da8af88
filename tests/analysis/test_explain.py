import json
from datetime import UTC, datetime

import polars as pl
import pytest

import columnar_ingest as ci
from chaos.daily.stages import run_day
from columnar_ingest.errors import ConfigurationError, MissingPartitionError
from columnar_ingest.pipeline.stages import Stages
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.testing import Origin
from tests import acme as maker
from tests.acme import API, GRAPH, INVENTORY, RAW_SEARCH, RAW_STOCK, SCS, pipeline
from tests.analysis.helpers import D1, D2, D5, put


def others(origin):
    return [(claim.source, claim.value) for claim in origin.others]


def test_each_field_has_its_value_its_winner_the_others_and_its_raw_response(store):
    explanation = store.explain(INVENTORY, "V1", D1)
    price = explanation.fields["price"]
    assert list(explanation.fields) == ["vin", "dealer_id", "price", "distance"]
    assert (price.value, price.source, price.response.asset, others(price)) == (101, "graph", RAW_STOCK, [("scs", 95)])
    assert json.loads(explanation.body("price"))["cars"][price.record] == {
        "id": "V1",
        "dealer": "d1",
        "msrp": 101,
        "km": 1,
    }
    [loser] = price.others
    assert (loser.response.asset, "dealer=d1" in loser.response.url) == (RAW_SEARCH, True)
    assert json.loads(explanation.body(loser.response))["result"]["vehicles"][loser.record]["price"] == {"total": 95}


def test_the_fields_of_a_repeated_record_each_name_the_response_that_gave_them(store):
    explanation = store.explain("acme", "V4", D2)
    price, dealer = explanation.fields["price"], explanation.fields["dealer_id"]
    assert (price.value, price.response.row, others(price)) == (99, 2, [("graph", 104), ("scs", 104)])
    assert (dealer.value, dealer.response.row) == ("d0", 0)
    assert json.loads(explanation.body("price"))["cars"][price.record] == {"id": "V4", "msrp": 99}


def test_a_rejected_value_is_shown_as_it_came(store):
    explanation = store.explain("acme", "V3", D2)
    price = explanation.fields["price"]
    assert (price.value, price.source, others(price)) == (103, "scs", [("graph", "call us")])
    assert "'call us' was rejected (not a number" in repr(explanation)


def test_the_day_defaults_to_the_last_that_has_the_entity(store):
    assert (store.explain("acme", "V0").day, store.explain("acme", "V0").warnings) == (D5, [])
    sold = store.explain(GRAPH, "V9")
    assert (sold.day, sold.fields["price"].source) == (D1, "graph_inventory")
    assert "the latest day is 2026-03-05" in sold.warnings[0]


def test_a_makers_text_stays_text_in_a_notebook_and_a_terminal(store):
    explanation = store.explain("acme", "V6")
    assert "&lt;img src=x" in explanation._repr_html_()
    assert "<img" not in explanation._repr_html_()
    assert "[bold]\ufffd[2J" in repr(explanation)


def test_the_response_is_the_one_that_was_used_even_after_raw_is_superseded(acme, tmp_path):
    run_day(pipeline, tmp_path, D1, origin=acme.url)
    acme.graph[0]["msrp"] = 1
    again = datetime(2026, 3, 1, 13, tzinfo=UTC)
    Stages(pipeline, Partitions(tmp_path), D1).raw(maker.stock, again, refetch=True, origin=acme.url)
    store = ci.Store(tmp_path)
    assert json.loads(store.scan(RAW_STOCK).collect()["body"][0])["cars"][0]["msrp"] == 1
    assert json.loads(store.explain("acme", "V0").body("price"))["cars"][0]["msrp"] == 100


def test_a_source_that_was_rebuilt_since_is_not_quoted(copy):
    put(copy.location, SCS, D2)
    explanation = copy.explain("acme", "V1", D2)
    price = explanation.fields["price"]
    assert (price.value, price.source, price.response) == (95, "scs", None)
    assert "scs was rebuilt" in explanation.warnings[0]
    with pytest.raises(MissingPartitionError, match="No stored response"):
        explanation.body("price")


def test_a_source_that_knows_the_entity_by_another_key_is_found(tmp_path):
    fields = {name: name for name in ("vin", "stock", "price")}
    transforms = [
        ci.Transform(name, ci.Source(name, [ci.Request(f"{API}/{name}")], records="cars"), fields) for name in "ab"
    ]
    schema = {"vin": pl.String, "stock": pl.String, "price": pl.Int64}
    declared = ci.Pipeline("acme", "us", [ci.Entity("cars", schema, [["vin"], ["stock"]], transforms)])
    first, second = {"vin": "V", "stock": "7", "price": 10}, {"stock": "7", "price": 9}
    with Origin({"/a": lambda _: {"cars": [first]}, "/b": lambda _: {"cars": [second]}}) as origin:
        run_day(declared, tmp_path, D1, origin=origin.url)
        first["price"], second["price"] = None, 8
        run_day(declared, tmp_path, D2, origin=origin.url)
    store = ci.Store(tmp_path)
    assert others(store.explain("acme", "V", D1).fields["price"]) == [("b", 9)]
    assert store.diff("acme").changed.collect().rows() == [("V", "price", "10", "8", "a", "b", False)]
    [change] = store.history("acme").collect()["price_changes"].item()
    assert change == {"day": D2, "before": 9, "after": 8, "source": "b"}


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((INVENTORY, "v9 "), MissingPartitionError, "on any day. Did you mean 'V9'"),
        ((INVENTORY, "V9", D2), MissingPartitionError, "first seen on 2026-03-01 and last on 2026-03-01"),
        ((RAW_STOCK, "V1"), ConfigurationError, "holds no entities"),
    ],
)
def test_an_entity_that_is_not_there_is_told_where_it_is(store, arguments, error, message):
    with pytest.raises(error, match=message):
        store.explain(*arguments)
