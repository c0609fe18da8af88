"""A path that no record has fails a check, and a field that is merely empty does not."""

import polars as pl
import pytest

import columnar_ingest as ci
from columnar_ingest.errors import DeclarationError
from columnar_ingest.frames.unmatched import unmatched
from columnar_ingest.pipeline import tiers
from columnar_ingest.reader.columns import Wanted
from tests.lot import Lot, cars, declared, source

CAR = {
    "model": {"name": "Comet", "trim": None},
    "listPrice": 5,
    "prices": [{"type": "list", "amount": 5}],
    "options": [{"code": "X"}],
    "tags": ["new"],
    "a.b": 1,
    "engine": None,
    "images": [],
    "extras": {},
}


@pytest.fixture
def lot(tmp_path):
    with Lot(tmp_path) as lot:
        yield lot


@pytest.fixture
def told(lot):
    def run(field, stock=None, dtype=pl.String, number=1, **transform):
        pipeline = declared({"x": field}, {"x": dtype}, transform=transform)
        return lot.run(number, pipeline, site=cars(30, **CAR) if stock is None else stock).get("unmatched_paths")

    return run


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("model.nmae", "model.name"),
        ("modle.name", "model.name"),
        ("list_price", "listPrice"),
        ("name", "model.name"),
        ("model.title", "model.trim"),
        ("prices[type=lits].amount", "prices[type=list].amount"),
        ("prices[0].amuont", "prices[0].amount"),
        ("options[*].cdoe", "options[*].code"),
        ("tgas", "tags"),
        ("a.b", '["a.b"]'),
        ("$envelope.totl", "$envelope.total"),
        ("$parent.totl", "$parent.total"),
        ("$request.params.fede", "$request.params.feed"),
    ],
)
def test_the_nearest_real_path_is_named_on_the_first_day(told, written, meant):
    dtype = pl.List(pl.String) if written in ("options[*].cdoe", "tgas") else pl.String
    assert told(written, dtype=dtype) == f"no record has {written!r}, and the nearest path is {meant!r}"


@pytest.mark.parametrize("path", ["model.trim", "engine.litres", "images[0].url", "tags[3]", "extras.roof"])
def test_what_is_there_and_null_or_empty_passes(told, path):
    assert told(path) is None


def test_an_empty_day_passes(told):
    assert told("model.nmae", []) is None


def test_one_null_at_the_end_of_a_long_day_is_enough(lot):
    stock = {"east": cars(2500, model={"name": "Comet"}), "west": cars(1, 2500, model={"nmae": None})}
    assert lot.run(1, declared({"x": "model.nmae"}, sources=[source("site", *stock)]), **stock) == {}


def test_a_few_records_may_lack_a_field_but_a_slip_is_still_one(told):
    assert told("sunroof", cars(3, **CAR)) is None
    assert told("motel.rooms", cars(3, **CAR)) is None
    assert "model.name" in told("model.nmae", cars(3, **CAR), number=2)


def test_a_fallback_may_go_unused_but_a_slip_in_an_expression_or_in_where_fails(told):
    assert told(pl.coalesce(ci.path("listPrice"), ci.path("list_price"), ci.path("msrp"))) is None
    assert "model.name" in told(ci.path("model.nmae").fill_null("none"))
    assert "model.name" in told(pl.concat_str(ci.path("vin"), ci.path("model.nmae"), ignore_nulls=True))
    assert told("vin", where=ci.path("withdrawn").is_null()) is None
    assert "model.name" in told("vin", where=ci.path("model.nmae") != "Test")


def test_a_field_that_was_rare_may_be_absent_and_one_that_was_common_may_not(told):
    stock = [*cars(2, sunroof="yes"), *cars(28, 2)]
    assert (told("sunroof", stock), told("sunroof", number=2)) == (None, None)
    assert told("sunroof", cars(30, sunroof="yes"), number=3) is None
    assert "no record has 'sunroof'" in told("sunroof", number=4)


@pytest.mark.parametrize(("field", "optional"), [("model.name", []), ("sunroof", ["x"]), ("sunroof", "sunroof")])
def test_raw_is_read_once_if_each_path_has_a_value_or_is_optional(told, monkeypatch, field, optional):
    reads, answers = [], tiers._answers
    monkeypatch.setattr(tiers, "_answers", lambda *arguments: reads.append(1) or answers(*arguments))
    assert (told(field, optional=optional), reads) == (None, [1])


def test_optional_must_name_a_field_or_a_path():
    with pytest.raises(DeclarationError, match="Did you mean 'sunroof'"):
        declared({"x": "sunroof"}, transform={"optional": ["sunrof"]})


def test_a_path_that_is_a_level_off_fails_on_a_small_day_too(told):
    assert "'pricing.price'" in told("price", cars(3, pricing={"price": 5}))
    assert "'price'" in told("pricing.price", cars(3, price=5), number=2)
    assert told("discount.amount", cars(3, price={"amount": 5}), number=3) is None


@pytest.mark.parametrize("scope", ["$envelope", "$parent"])
@pytest.mark.parametrize(
    ("written", "meant"),
    [("{seller}.phone", None), ("{seller}.nmae", "{seller}.name"), ("{sellr}.name", "a.name")],
)
def test_a_key_that_the_record_names_outside_it_is_followed(scope, written, meant):
    body = b'{"accounts": {"a": {"name": "North", "phone": null}}, "cars": [{"seller": "b"}, {"seller": "a"}]}'
    wanted = {written: Wanted.parse(f"{scope}.accounts.{written}")}
    found = unmatched("cars", wanted, wanted.values(), [(body, b"")])
    assert [one.nearest for one in found] == ([f"{scope}.accounts.{meant}"] if meant else [])
