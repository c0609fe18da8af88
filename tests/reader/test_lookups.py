"""A path that starts outside the record, and has a key in braces that the record names."""

import json
import random

import pytest

from columnar_ingest.reader.columns import ColumnReader, Wanted
from columnar_ingest.reader.kernel import Texts
from tests.reader.compare import check_columns

ACCOUNTS = {"a": {"name": "North", "tags": ["x", "y"]}, "7": {"name": "South"}, "é": {"name": "East"}, "gone": None}
CARS = [{"id": key} for key in ("a", 7, "é", "gone", "other", None, {}, "a")]
NAMES = ["North", "South", "East", None, None, None, None, "North"]


def read(path, *documents, records="cars", requests=()):
    bodies = [one if isinstance(one, bytes) else json.dumps(one).encode() for one in documents]
    asked = Texts.of([json.dumps(one).encode() for one in requests])
    found = ColumnReader(records, {"value": Wanted.parse(path)})(Texts.of(bodies), requests=asked)
    assert found.records.columns == ["$document", "$record", "value"]
    return found.records["value"].to_list(), found.flaws.drop_nulls("column").select("record", "reason").rows()


@pytest.mark.parametrize("scope", ["$envelope", "$parent"])
def test_each_record_gets_the_member_that_it_names_in_its_own_response(scope):
    first, second = {"accounts": ACCOUNTS, "cars": CARS}, {"cars": CARS[:2], "accounts": {"a": {"name": "Moved"}}}
    cut = json.dumps(first).encode()[:-1]
    found = read(scope + ".accounts.{id}.name", cut, None, first, {"accounts": ACCOUNTS}, second, {"cars": CARS[:1]})
    assert found == ([*NAMES, "Moved", None, None], [])
    assert read(scope + ".accounts.{id}.name") == ([], [])


def test_each_parent_has_members_of_its_own():
    def lot(name):
        return {"names": {"a": name}, "cars": CARS[:2]}

    areas = [{"names": {"7": "West"}, "lots": [lot("One"), None, lot("Two")]}, {"lots": [lot("Three")]}]
    records = "[*].lots[*].cars"
    assert read("$parent.names.{id}", areas, records=records)[0] == ["One", None, "Two", None, "Three", None]
    assert read("$parent.$parent.names.{id}", areas, records=records)[0] == [None, "West", None, "West", None, None]


def test_a_record_can_name_a_key_of_its_request():
    requests = [{"context": {"a": "One"}}, {"context": {"7": "Two"}}]
    found, _ = read("$request.context.{id}", {"cars": CARS[:2]}, {"cars": CARS[:2]}, requests=requests)
    assert found == ["One", None, None, "Two"]


@pytest.mark.parametrize(
    ("path", "values"),
    [
        ("accounts.{id}.tags[*]", [["x", "y"], None]),
        ("offers[*].{id}", [["1", None], ["2", "3"]]),
        ("texts.{id}.{locale}", ["rot", "blau"]),
        ("texts.{id}.{language}", ["red", "blau"]),
        ("accounts.{main}.name", ["South", "South"]),
    ],
)
def test_lists_further_braces_and_keys_that_the_envelope_names(path, values):
    document = {
        "accounts": ACCOUNTS,
        "offers": [{"a": 1, "7": 2}, {"7": 3}],
        "texts": {"a": {"de": "rot", "en": "red"}, "7": {"de": "blau"}},
        "locale": "de",
        "main": 7,
        "cars": [{"id": "a", "language": "en", "main": "a"}, {"id": 7, "language": "de"}],
    }
    assert read(f"$envelope.{path}", document) == (values, [])


def test_a_member_of_the_wrong_shape_is_a_flaw_of_the_records_that_name_it():
    document = {"accounts": {"a": "closed", "7": {"name": "South"}, "b": 5}, "cars": [CARS[0], CARS[1], CARS[0]]}
    flaws = [(0, "not an object"), (2, "not an object")]
    assert read("$envelope.accounts.{id}.name", document) == ([None, "South", None], flaws)


@pytest.mark.parametrize("seed", range(10))
def test_generated_lookups_agree_with_the_model(seed):
    pick = random.Random(seed).choice

    def value(depth):
        if not depth or pick(range(6)) == 0:
            return pick([None, "", "a", "b", 1])
        return pick(
            [[value(depth - 1)], *[{key: value(depth - 1) for key in ("a", "b", "1", "") if pick([0, 1, 1])}] * 4]
        )

    def holder(**more):
        return {"m": value(3), "k": pick([None, None, None, "a"]), **more}

    def cars():
        return [{"k": value(0), "j": value(0)} for _ in range(4)]

    bodies = [json.dumps(holder(lots=[holder(cars=cars()) for _ in range(3)])).encode() for _ in range(5)]
    tails = ["m.{k}", "m.{k}.a", "m.{k}.{j}.b", "m.*.{k}", "m.{j}.*", "m.a.{k}[*]", "m.{k}.*.{j}", "{j}", "*.{j}.a"]
    fields = [(f"{scope}.{tail}", seed % 2) for scope in ("$envelope", "$parent", "$parent.$parent") for tail in tails]
    assert check_columns([*bodies, bodies[0]], [b"{}"] * 6, "lots[*].cars", fields) == 72
