"""`fields`: the paths in a source's stored records."""

import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import columnar_ingest as ci
from chaos.daily.stages import run_day
from columnar_ingest import parsers
from columnar_ingest.cli import main
from columnar_ingest.errors import ConfigurationError, MissingPartitionError
from columnar_ingest.frames.survey import survey
from columnar_ingest.paths import parse_path, spelled_path
from columnar_ingest.testing import Origin, Reply
from tests import acme as maker
from tests.lot import API, Lot, cars, day, declared, source
from tests.raw.test_remembering import Service, enriched


@pytest.fixture
def lot(tmp_path):
    with Lot(tmp_path) as origin:
        yield origin


def table(store, pipeline, *columns, name="site", on=None):
    rows = store.fields(pipeline, name, on).select("path", *columns).collect().rows()
    return {path: rest[0] if len(rest) == 1 else tuple(rest) for path, *rest in rows}


def test_each_path_has_its_type_fill_rate_and_examples(lot):
    stock = [
        {"vin": "A", "price": 10, "sold": False, "tags": ["x", "y"], "a.b": 1, "$id": "", "note": None},
        {"vin": "B", "price": 10.5, "sold": True, "tags": [], "packs": [{"items": [{"code": 0}, {"code": "Z"}]}]},
        {"vin": "C", "price": "call", "dealer": {"id": 7}, "packs": [{"items": [{"code": 1}]}, {"items": []}]},
        {"vin": "D", "price": None, "dealer": "none"},
    ]
    lot.run(1, site=stock)
    assert list(table(lot.store, declared(), "type", "fill_rate", "examples").items()) == [
        ("vin", ("string", 1, ["A", "B", "C"])),
        ("price", ("number | string", 0.75, ["10", "10.5", "call"])),
        ("sold", ("boolean", 0.5, ["false", "true"])),
        ("tags", ("list", 0.25, [])),
        ("tags[*]", ("string", 0.25, ["x", "y"])),
        ('["a.b"]', ("integer", 0.25, ["1"])),
        ('["$id"]', ("string", 0, [])),
        ("note", ("null", 0, [])),
        ("packs", ("list", 0.5, [])),
        ("packs[*].items", ("list", 0.5, [])),
        ("packs[*].items[*].code", ("integer | string", 0.5, ["0", "Z", "1"])),
        ("dealer", ("object | string", 0.5, ["none"])),
        ("dealer.id", ("integer", 0.25, ["7"])),
    ]


def test_a_path_is_read_by_a_field_an_expression_a_pick_a_struct_or_where(lot):
    fields = {
        "price": "prices[type=sale].value",
        "image": ci.path("images[0]").str.to_uppercase(),
        "tags": "tags",
        "engine": "engine",
        "offer": "offers.{dealer}.amount",
        "total": "$envelope.total",
    }
    types = {"tags": pl.List(pl.String), "engine": pl.Struct({"kw": pl.Int32})}
    pipeline = declared(fields, types, transform={"where": ci.path("new") == "true"})
    more = {"prices": [{"type": "sale", "value": 1, "tax": 0}], "images": ["a"], "tags": ["b"], "new": True}
    lot.run(
        1, pipeline, site=cars(2, **more, engine={"kw": 1, "ps": 2}, dealer="x", offers={"x": {"amount": 3}}, total=1)
    )
    found = table(lot.store, pipeline, "read", "read_by", "type")
    assert {path: by for path, (_, by, kind) in found.items() if kind not in ("object", "list")} == {
        "vin": ["site.vin"],
        "prices[*].type": ["site.price"],
        "prices[*].value": ["site.price"],
        "prices[*].tax": [],
        "images[*]": ["site.image"],
        "tags[*]": ["site.tags"],
        "new": ["site.where"],
        "engine.kw": ["site.engine.kw"],
        "engine.ps": [],
        "dealer": ["site.offer"],
        "offers.*.amount": ["site.offer"],
        "total": [],
    }
    assert all(read == bool(by) for read, by, _ in found.values())


def test_a_renamed_field_vanishes_and_appears_also_across_a_day_without_records(lot):
    pipeline = declared({"price": "price"})
    lot.run(1, pipeline, site=cars(3, price=1, km=5, old=1))
    lot.run(2, pipeline, site=None)
    lot.run(4, pipeline, site=cars(3, listPrice=1, km=5, old=None))
    assert table(lot.store, pipeline, "change", "read", "fill_rate", "fill_rate_before") == {
        "vin": (None, True, 1, 1),
        "listPrice": ("appeared", False, 1, 0),
        "km": (None, False, 1, 1),
        "old": ("vanished", False, 0, 1),
        "price": ("vanished", True, 0, 1),
    }
    assert set(table(lot.store, pipeline, "change", on=day(1)).values()) == {None}
    assert table(lot.store, pipeline, "change", on=day(2)) == {}


@pytest.mark.parametrize(
    ("key", "count"),
    [
        (str, 12),
        ("dealer{}".format, 3),
        ("[shop_9f993e21ac183746748f0763119a{:04}]".format, 2),
        ("USA{:05}".format, 2),
        ("2026-03-{:02}".format, 3),
        ("{:08x}-aaaa-4bbb-8ccc-0123456789ab".format, 2),
        (lambda n: "".join(chr(ord("a") + int(digit)) for digit in str(n)), 30),
    ],
)
def test_an_object_keyed_by_ids_is_one_step_and_new_ids_are_no_change(lot, key, count):
    for number in (1, 2):
        offers = [{key(number * count + n): {"amount": n}} for n in range(count)]
        address = {"line1": "a", "line2": "b"}
        lot.run(
            number, site=[car | {"offers": own, "to": address} for car, own in zip(cars(count), offers, strict=True)]
        )
    expected = ["vin", "offers", "offers.*.amount", "to", "to.line1", "to.line2"]
    assert table(lot.store, declared(), "change") == dict.fromkeys(expected)


def test_a_map_that_shows_only_in_a_later_batch_is_one_from_the_start():
    batches = [[{"by": {"a": 1}}], [{"by": {f"k{chr(1000 + n)}": 1}} for n in range(300)]]
    [found] = survey([lambda: batches], lambda _: None)
    assert {spelled_path(steps): one.filled for steps, one in found.paths.items()} == {"": 301, "by": 301, "by.*": 301}


_VALUES = st.recursive(
    st.sampled_from([None, 0, 1.5, False, "", "x"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["a", "b.c", "$d", "", "*", "1", "2", " e"]), inner, max_size=3)
    ),
)


@given(st.lists(_VALUES, min_size=1, max_size=6))
def test_each_path_as_it_is_spelled_finds_values_in_as_many_records_as_it_says(records):
    [found] = survey([lambda: [records[:2], records[2:]]], lambda _: None)
    for steps, one in found.paths.items():
        path = parse_path(spelled_path(steps))
        assert one.filled == sum(any(value not in ("", [], {}) for value in path.find(record)) for record in records)


def test_a_parsed_source_and_a_transform_with_records_of_its_own(tmp_path):
    with Origin({"/csv": lambda _: Reply("VIN,List Price\nA,1\nB,\n"), "/deep": lambda _: deep}) as origin:
        deep = {"groups": [{"name": "g", "cars": [{"vin": "A", "km": 1}]}]}
        sheet = ci.Source("sheet", [ci.Request(f"{API}/csv")], parse=parsers.Csv())
        grouped = ci.Source("grouped", [ci.Request(f"{API}/deep")], records="groups")
        transforms = [
            ci.Transform("sheet", sheet, {"vin": "VIN"}),
            ci.Transform("grouped", grouped, {"vin": "vin", "group": "$parent.name"}, records="groups[*].cars[*]"),
        ]
        entity = ci.Entity("stock", {"vin": pl.String, "group": pl.String}, "vin", transforms)
        run_day(pipeline := ci.Pipeline("acme", "us", [entity]), tmp_path, origin=origin.url)
    store = ci.Store(tmp_path)
    assert table(store, pipeline, "fill_rate", "read", name=sheet) == {"VIN": (1, True), "List Price": (0.5, False)}
    assert table(store, pipeline, "records", "read", name="grouped") == {
        "name": ("groups", True),
        "cars": ("groups", True),
        "cars[*].vin": ("groups", True),
        "cars[*].km": ("groups", False),
        "vin": ("groups[*].cars[*]", True),
        "km": ("groups[*].cars[*]", False),
    }


def test_a_day_that_asked_nothing_has_the_answers_that_it_remembers(tmp_path):
    with Service(tmp_path) as service:
        service.run(1, "AB")
        assert service.run(2, "AB") == ""
    assert table(service.store, enriched(), "change", name="decoder") == {"id": None, "doors": None}


def test_what_is_not_there_is_named(lot):
    with pytest.raises(MissingPartitionError, match="The store is empty"):
        lot.store.fields(declared(), "site")
    lot.run(1, site=cars(1))
    with pytest.raises(ConfigurationError, match="Did you mean 'site'"):
        lot.store.fields(declared(), source("sight"))
    with pytest.raises(MissingPartitionError, match="no partition for 2026-03-02"):
        lot.store.fields(declared(), "site", day(2))


def test_the_command_takes_a_file_or_a_registered_name(acme, tmp_path, capfd):
    acme.graph[0]["\x1b[2J[bold]"] = "\x1b[2J"
    run_day(maker.pipeline, tmp_path, origin=acme.url)
    command = ["--store", str(tmp_path), "fields"]
    assert main([*command, maker.__file__, "graph_stock"]) == 0
    out = capfd.readouterr().out
    assert ("10 records at cars" in out, "graph.price" in out, "[bold]" in out, "\x1b" in out) == (
        True,
        True,
        True,
        False,
    )
    assert main([*command, maker.__file__, "scs_search", "--json"]) == 0
    document = json.loads(capfd.readouterr().out)
    assert (document["records"], document["before"]) == ({"result.vehicles": 10}, None)
    assert document["fields"] == ci.Store(tmp_path).fields(maker.__file__, "scs_search").collect().to_dicts()
    assert main([*command, "audi/us", "scs_search", "--json"]) == 1
    assert "There is no audi/us/raw/scs_search" in json.loads(capfd.readouterr().out)["error"]
    assert main([*command, "nobody", "scs_search"]) == 2
