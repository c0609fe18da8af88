from dataclasses import replace
from datetime import UTC, date, datetime

import polars as pl
import pytest

import columnar_ingest as ci
from columnar_ingest.errors import DeclarationError
from tests.acme import dealers, graph, inventory_with, locator, pipeline, scs, stock

KEY = ci.ForeignKey(dealers, on="dealer_id")


def entity(schema, key="id"):
    return ci.Entity("cars", schema, key, [ci.Transform("graph", stock, {"id": "id"})])


MISTAKES = {
    "names 'prise'.*Did you mean 'price'": lambda: inventory_with(
        transforms=[ci.Transform("graph", stock, {"vin": "id", "prise": "msrp"})]
    ),
    "key of 'inventory' names 'vim'.*Did you mean 'vin'": lambda: inventory_with(key="vim"),
    "'graph' of 'inventory' has no key": lambda: inventory_with(
        transforms=[ci.Transform("graph", stock, {"price": "p"})]
    ),
    "takes Transform objects, not the name 'graph'": lambda: inventory_with(transforms=["graph"]),
    "has 'graph' 2 times": lambda: inventory_with(transforms=[graph, replace(scs, name="graph")]),
    "at least one transform": lambda: inventory_with(transforms=[]),
    "names 'dealerid'.*Did you mean 'dealer_id'": lambda: ci.ForeignKey(dealers, on="dealerid"),
    "compares 'price'.*Use one type": lambda: inventory_with(foreign_keys=[ci.ForeignKey(dealers, {"price": "city"})]),
    "'dealers_ref' 2 times": lambda: inventory_with(foreign_keys=[KEY, KEY]),
    "names 'locator', which is no transform": lambda: inventory_with(overlap=ci.Overlap(graph, locator, at_least=0.5)),
    "Ninety percent is 0.9": lambda: ci.Overlap(graph, scs, at_least=90),
    "one share, or a pair": lambda: ci.Overlap(graph, scs, at_least=(0.5, 0.9, 0.5)),
    "could never fail": lambda: ci.Overlap(graph, scs),
    "`together`.*'cost'": lambda: inventory_with(together=["dealer_id", "cost"]),
    "`uncompared`.*Did you mean 'distance'": lambda: inventory_with(uncompared=["distanse"]),
    "rule 'cheap' reads the column 'prize'.*'price'": lambda: inventory_with(rules={"cheap": pl.col("prize") < 1}),
    "gives Decimal.*not Boolean": lambda: inventory_with(rules={"cheap": pl.col("price")}),
    "cannot have a column 'day'": lambda: entity({"id": pl.String, "day": pl.Date}),
    "a column of its own": lambda: entity({"id": pl.String, "geo": pl.List(pl.Struct({"at": pl.List(pl.Float64)}))}),
    "must map names to Polars types": lambda: entity({"id": "text"}),
    "no one stable spelling": lambda: entity({"id": pl.Float64}),
    "cannot be read at": lambda: ci.Transform("graph", stock, {"vin": "a..b"}),
    "a constant is pl.lit": lambda: ci.Transform("graph", stock, {"year": 2026}),
    "takes Source objects, not the Entity 'dealers'": lambda: ci.Transform("graph", dealers, {"vin": "id"}),
    "cannot name an oem": lambda: ci.Pipeline("../acme", "us", [dealers]),
    "Did you mean 'Europe/Berlin'": lambda: ci.Pipeline("acme", "us", [dealers], timezone="Europe/Berlim"),
    "YYYY-MM-DD": lambda: ci.Pipeline("acme", "us", [dealers], start="yesterday"),
    "foreign key to 'dealers'. Add": lambda: ci.Pipeline(
        "acme", "us", [inventory_with(transforms=[graph], overlap=None)]
    ),
    "after the transform 'locator'": lambda: ci.Pipeline("acme", "us", [inventory_with(foreign_keys=[])]),
    "'acme/us/raw/graph_stock' 2 times": lambda: ci.Pipeline(
        "acme",
        "us",
        [entity({"id": pl.String}), replace(dealers, transforms=[replace(locator, source=replace(stock))])],
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_wrong_declaration_fails_when_it_is_made(message):
    with pytest.raises(DeclarationError, match=message):
        MISTAKES[message]()


def test_a_flat_list_is_one_composite_key_and_a_nested_one_is_groups():
    assert inventory_with(key=["dealer_id", "vin"]).key_groups == [["dealer_id", "vin"]]
    assert inventory_with(key=["vin", ["dealer_id", "price"]]).key_groups == [["vin"], ["dealer_id", "price"]]


def test_two_keys_to_one_entity_have_their_own_columns():
    keys = inventory_with(foreign_keys=[KEY, replace(KEY, name="seller")]).foreign_keys
    assert [key.column for key in keys] == ["dealers_ref", "seller_ref"]


def test_an_evening_in_california_is_still_that_day():
    evening = datetime(2026, 3, 2, 3, tzinfo=UTC)
    assert replace(pipeline, timezone="America/Los_Angeles").today(evening) == date(2026, 3, 1)
    assert pipeline.today(evening) == date(2026, 3, 2)


def test_a_rule_that_no_transform_can_apply_gives_a_warning():
    transforms = [
        replace(graph, fields={"vin": "id", "price": "msrp"}),
        replace(scs, fields={"vin": "vin", "distance": "km"}),
    ]
    rules = {"near": pl.col("distance") < pl.col("price"), "dear": pl.col("price") > 0}
    with pytest.warns(UserWarning, match="'near' of 'inventory' is never applied") as warned:
        inventory_with(transforms=transforms, rules=rules, overlap=None, foreign_keys=[], together=[])
    assert len(warned) == 1
