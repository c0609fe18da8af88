"""Columns that are structs, or lists of them."""

import json
from decimal import Decimal

import polars as pl
import pytest
import time_machine
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import columnar_ingest as ci
from columnar_ingest.assets import materialize
from columnar_ingest.cli import _cli
from columnar_ingest.errors import DeclarationError
from columnar_ingest.frames.extract import Extractor, Responses
from columnar_ingest.reader.kernel import Texts
from columnar_ingest.report import write_report
from columnar_ingest.store.partitions import Partitions
from tests.lot import SITE, STOCK, Lot, cars, day, declared, source

MONEY = pl.Decimal(12, 2)
OPTION = pl.Struct({"code": pl.String, "price": MONEY})
OPTIONS = pl.List(OPTION)
ENGINE = pl.Struct({"fuel": pl.Enum(["gas", "ev"]), "power": pl.Struct({"kw": pl.Int64}), "modes": pl.List(pl.String)})


def option(code, price=None):
    return {"code": code, "price": None if price is None else Decimal(price)}


def extracted(records, field, dtype):
    """The column, and each reject's record, field and text."""
    responses = Responses(Texts.of([json.dumps(records).encode()]), pl.Series([0], dtype=pl.UInt32))
    found = Extractor("$", {"it": field}, pl.Schema({"it": dtype}))([lambda: responses])
    assert found.rows.schema["it"] == dtype
    return found.rows["it"].to_list(), found.rejects.select("record", "field", "text").rows()


def equipped(options=OPTIONS, field="options", **more):
    return declared({"options": field, "engine": "engine"}, {"options": options, "engine": ENGINE}, **more)


@pytest.fixture
def lot(tmp_path):
    with Lot(tmp_path) as lot:
        yield lot


@pytest.mark.parametrize("field", ["o", "o[*]", {"code": "o[*].code", "price": "o[*].price"}], ids=str)
def test_a_list_is_typed_and_rejected_leaf_by_leaf(field):
    listed = [
        [{"code": "A", "price": "1.50", "more": 1}, {"price": 2}, {"code": 7, "price": "call"}],
        [],
        None,
        "none",
        [{"code": {"x": 1}, "price": 1.005}, "B", None, {"code": "C"}],
    ]
    rows, rejects = extracted([{"o": one} for one in listed], field, OPTIONS)
    assert rows == [[option("A", "1.5"), option(None, 2), option("7")], [], None, None, [None, None, None, option("C")]]
    assert sorted(rejects) == [
        (0, "it.price", "call"),
        (3, "it", '"none"'),
        (4, "it", '"B"'),
        (4, "it.code", '{"x": 1}'),
        (4, "it.price", "1.005"),
    ]


def test_a_struct_holds_structs_and_lists_and_is_null_without_a_value():
    engines = [{"fuel": "ev", "power": {"kw": "90"}, "modes": ["eco"]}, {"fuel": "coal", "power": {"kw": 1}}, {}, 5]
    rows, rejects = extracted([{"e": one} for one in engines], "e", ENGINE)
    whole, part = {"fuel": "ev", "power": {"kw": 90}, "modes": ["eco"]}, {"power": {"kw": 1}}
    assert rows == [whole, {"fuel": None, "modes": None} | part, None, None]
    assert rejects == [(1, "it.fuel", "coal"), (3, "it", "5")]
    assert extracted([{"e": {"all": [{"code": "A"}]}}, {}], "e", pl.Struct({"all": OPTIONS}))[0] == [
        {"all": [option("A")]},
        None,
    ]


def test_members_take_expressions_and_so_does_the_whole():
    records = [{"id": "A", "msrp": "$1,200", "o": [{"id": "B", "msrp": "$3"}, {"id": "C", "msrp": "tba"}]}]
    price = ci.path("msrp").str.replace_all("[$,]", "")
    for field in ({"code": "id", "price": price}, pl.struct(price=price, code=ci.path("id"))):
        assert extracted(records, field, OPTION) == ([option("A", 1200)], [])
    prices = ci.path("o[*].msrp").list.eval(pl.element().str.strip_chars("$"))
    assert extracted(records, {"code": "o[*].id", "price": prices}, OPTIONS) == (
        [[option("B", 3), option("C")]],
        [(0, "it.price", "tba")],
    )
    whole = ci.path("o[*].id").list.eval(pl.struct(code=pl.element(), price=pl.element().str.len_chars()))
    assert extracted(records, whole, OPTIONS)[0] == [[option("B", 1), option("C", 1)]]
    assert extracted(records, {"code": "o[*].id"}, OPTIONS)[0] == [[option("B"), option("C")]]


def test_lists_of_different_lengths_are_never_paired():
    records = [{"c": ["A", "B"], "p": [1, 2]}, {"c": ["A", "B"], "p": [2]}, {"c": ["A"]}]
    assert extracted(records, {"code": "c", "price": "p"}, OPTIONS) == (
        [[option("A", 1), option("B", 2)], None, [option("A")]],
        [(1, "it", "it.code: 2, it.price: 1")],
    )


LEAVES = st.fixed_dictionaries({}, optional={"code": st.sampled_from(["A", None]), "price": st.sampled_from([1, "x"])})


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.none() | st.lists(st.none() | LEAVES, max_size=4), max_size=6))
def test_every_leaf_stays_with_its_element(listed):
    def typed(one):
        found = option((one or {}).get("code"), 1 if (one or {}).get("price") == 1 else None)
        return found if any(found.values()) else None

    rows, rejects = extracted([{"o": one} for one in listed], "o", OPTIONS)
    assert rows == [one and list(map(typed, one)) for one in listed]
    assert len(rejects) == json.dumps(listed).count('"x"')


def test_sources_merge_by_whole_values_and_conflict_only_where_both_have_one(lot):
    site = [
        {"vin": "A", "options": [{"code": "X", "price": 1}], "engine": {"fuel": "ev"}},
        {"vin": "B", "engine": {"fuel": "coal"}},
        {"vin": "C", "options": [{"code": "X"}], "engine": {"fuel": "ev"}},
        {"vin": "C", "options": [{"code": "X"}], "engine": {"fuel": "ev", "power": {"kw": 1}}},
        {"vin": "D", "options": [{"code": "X"}]},
        {"vin": "D", "options": [{"code": "Y"}]},
    ]
    other = [
        {"vin": "A", "options": [{"code": "X", "price": 2}], "engine": {"fuel": "ev", "power": {"kw": 9}}},
        {"vin": "B", "options": [{"code": "Z"}], "engine": {"fuel": "gas"}},
        {"vin": "C", "options": [{"code": "X"}], "engine": {"fuel": "gas"}},
    ]
    lot.run(1, equipped(sources=[source(), source("other")]), site=site, other=other)
    assert lot.rows("options", pl.col("engine").struct.field("fuel")) == [
        ([option("X", 1)], "ev"),
        ([option("Z")], "gas"),
        ([option("X")], "ev"),
        ([option("Y")], None),
    ]
    found = lot.store.discrepancies(STOCK).collect()
    assert set(found.select("entity_id", "field", "between").rows()) == {
        ("A", "options", "sources"),
        ("C", "engine", "sources"),
        ("D", "options", "records"),
    }
    assert '[{"code":"X","price":"2.00"}]' in found["value"]


def test_diff_history_explain_and_the_report(lot, tmp_path):
    def stock(price):
        options = [{"code": "a rather long code of an option", "price": 1}, {"code": "<b>", "price": price}]
        return [{"vin": "A", "options": options}, {"vin": "B", "options": [{"code": "X"}], "engine": {"fuel": "ev"}}]

    for number, price in enumerate([5, 5, "call"], 1):
        lot.run(number, equipped(), site=stock(price))
    assert lot.store.diff(STOCK, after=day(2)).changed.collect().is_empty()
    diff = lot.store.diff(STOCK)
    assert diff.changed.select("entity_id", "field").collect().rows() == [("A", "options")]
    assert "5.00" in repr(diff)
    changes = lot.store.history(STOCK, track="options").collect()["options_changes"].to_list()
    assert [[(one["day"], one["before"][1], one["after"][1]) for one in own] for own in changes] == [
        [(day(3), option("<b>", 5), option("<b>"))],
        [],
    ]
    told = lot.store.explain(STOCK, "A")
    assert told.fields["options"].value[1] == option("<b>")
    assert b'"call"' in told.body("options")
    assert [(one.value, one.rejected[:17]) for one in told.fields["options"].others] == [("call", "price: not a numb")]
    assert "Decimal('" not in repr(told)
    for command in (["explain", STOCK, "A"], ["diff", STOCK]):
        assert (
            "options"
            in json.loads(CliRunner().invoke(_cli, [*command, "--json", "--store", str(lot.folder)]).stdout)["fields"]
        )
    with time_machine.travel(day(3)):
        assert "options.price" in write_report(lot.store, tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    "later",
    [
        pl.List(pl.Struct({"name": pl.String, "price": MONEY, "code": pl.String})),
        pl.List(pl.Struct({"code": pl.String, "price": pl.String})),
        pl.List(pl.Struct({"price": pl.Float64})),
    ],
    ids=str,
)
def test_members_that_come_go_or_are_retyped_are_no_change(lot, later):
    for number, (dtype, price) in enumerate([(OPTIONS, 1), (later, 2)], 1):
        stock = [{"vin": "A", "options": [{"code": "X", "name": "x", "price": 1}]}, {"vin": "C"}]
        lot.run(number, equipped(dtype), site=[*stock, {"vin": "B", "options": [{"code": "X", "price": price}]}])
    assert lot.store.diff(STOCK).changed.collect()["entity_id"].to_list() == ["B"]
    assert lot.store.history(STOCK, track="options").collect()["options_changes"].list.len().to_list() == [0, 1, 0]
    both = lot.store.scan(STOCK).filter(vin="A").collect()["options"].to_list()
    assert (len(both), both[0][0]["code"], both[0][0].get("name")) == (2, "X", None)
    assert len({Partitions(lot.folder).footer(SITE, day(number)).fingerprint for number in (1, 2)}) == 2


def test_a_column_that_becomes_a_struct_is_still_read_across_days(lot):
    stock = [{"vin": "A", "options": [{"code": "X", "price": 1}]}]
    lot.run(1, equipped(pl.List(pl.String), "options[*].code"), site=stock)
    lot.run(2, equipped(), site=stock)
    assert lot.store.scan(STOCK).collect()["options"].to_list() == [["X"], ['{"code":"X","price":"1.00"}']]
    assert lot.store.diff(STOCK).changed.collect()["before"].to_list() == ["[X]"]


def test_a_leaf_that_is_renamed_fails_checks_unless_it_is_optional(lot):
    engine = {"fuel": "ev", "power": {"kw": 1}, "modes": []}
    assert not lot.run(1, equipped(), site=cars(30, options=[{"code": "X", "price": 1}], engine=engine))
    failed = lot.run(2, equipped(), site=cars(30, options=[{"code": "X", "cost": 1}], engine=engine))
    assert "options.price is 0% filled" in failed["drift"]
    assert "no record has 'options[*].price'" in failed["unmatched_paths"]
    assert "unmatched_paths" not in lot.run(2, equipped(transform={"optional": ["options.price"]}))


def test_a_dagster_run_with_a_rule_and_a_field_that_read_a_struct(lot):
    total = pl.col("options").list.eval(pl.element().struct.field("price")).list.sum()
    types = {"options": OPTIONS, "total": MONEY}
    pipeline = declared({"options": "options", "total": total}, types, rules={"few": pl.col("options").list.len() < 3})
    lot.feeds["site"] = [{"vin": vin, "options": [{"code": "X", "price": 2}] * n} for vin, n in (("A", 2), ("B", 3))]
    report = materialize(pipeline, store=lot.folder, origin=lot.url)
    assert (report.ok, [one.name for one in report.failed_checks]) == (True, ["rejects"])
    assert lot.rows(pl.col("options").list.len(), "total") == [(2, 4), (None, 6)]


@pytest.mark.parametrize(
    ("field", "dtype", "told"),
    [
        ({"cod": "a"}, OPTION, "has no 'cod'.*'code'"),
        ({"code": "a"}, pl.String, "is for a pl.Struct"),
        ({}, OPTION, "empty mapping"),
        ({"code": 1}, OPTION, "Give a path"),
        ("o[*]", OPTION, "wildcard"),
        ("o", pl.List(ENGINE), "cannot hold a list again"),
        ("o", pl.Struct({"x": pl.Binary}), "Use a string"),
        (pl.struct(code=ci.path("a"), price=ci.path("b"), more=ci.path("c")), OPTION, "gives Struct"),
        (ci.path("a"), OPTION, "gives String"),
    ],
    ids=str,
)
def test_a_mistake_is_refused_when_it_is_declared(field, dtype, told):
    with pytest.raises(DeclarationError, match=told):
        declared({"it": field}, {"it": dtype})


def test_a_struct_is_no_key():
    with pytest.raises(DeclarationError, match="stable spelling"):
        equipped(key="engine")
    with pytest.raises(DeclarationError, match="on the struct"):
        equipped(foreign_keys=[ci.ForeignKey(equipped().entities[0], on="engine")])
