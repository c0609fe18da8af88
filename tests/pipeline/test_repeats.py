"""One source gives a record several times: at two dealers, in a second pass, in a rerun, or across a split."""

import json

import polars as pl
import pytest

import columnar_ingest as ci
from columnar_ingest.testing import Reply
from tests.lot import STOCK, Lot, cars, declared, source

OFFER = {"dealer": "dealer", "price": "price"}
PRICE = {"price": pl.Int64}
PAGED = {"paging": ci.Offset("from", size_param="size", size=3), "total": "total", "record_id": "n"}


@pytest.fixture
def lot(tmp_path):
    with Lot(tmp_path) as lot:
        yield lot


@pytest.mark.parametrize(
    ("offers", "kept"),
    [
        ([("D1", 100), ("D2", None)], 0),
        ([("D1", None), ("D2", 90)], 1),
        ([("D1", 100), ("D2", 90)], 1),
        ([("D1", 100), ("D1", None)], 0),
        ([(None, 100), ("D2", None), (None, None)], 1),
    ],
)
@pytest.mark.parametrize("aliased", [False, True])
def test_fields_that_belong_together_come_from_one_record_and_explain_names_it(lot, offers, kept, aliased):
    stock = [{"vin": "A", "dealer": dealer, "price": price} for dealer, price in offers]
    if aliased:  # each record is known by another key, and only the partner can tell that they are one car
        stock = [car | {"vin": None, name: "x"} for car, name in zip(stock, "abc", strict=False)]
    pipeline = declared(
        OFFER | {name: name for name in "abc"},
        PRICE,
        sources=[source("site"), source("partner")],
        key=[["vin"], ["a"], ["b"], ["c"]],
        together=list(OFFER),
    )
    lot.run(1, pipeline, site=stock, partner=[{"vin": "A", **dict.fromkeys("abc", "x")}])
    assert lot.rows(*OFFER) == [offers[kept]]
    fields = lot.store.explain(STOCK, "A").fields
    assert {fields[name].record for name in OFFER if fields[name].value is not None} == {kept}


def numbered(*records):
    return [record | {"n": number} for number, record in enumerate(records)]


def paged(stock, request, total=None):
    start = int(request.params["from"])
    return {"cars": stock[start : start + 3], "total": total or len(stock)}


def test_rows_with_no_key_do_not_double_in_a_second_pass_even_if_they_change(lot):
    def answer(request):
        again = sum(one.params["from"] == "0" for one in lot.requests) > 1
        stock = numbered({"price": 5 + again}, {"price": 7}, {"price": 7}, *cars(3))
        return paged(stock if again else [*stock[:5], stock[4]], request)

    lot.add("/cars", answer)
    lot.run(1, declared({"price": "price"}, PRICE, sources=[source(**PAGED)]))
    assert set(lot.store.scan("acme/us/raw/site").collect()["pass"]) == {1, 2}
    assert lot.rows("vin", "price")[3:] == [(None, 6), (None, 7), (None, 7)]


def test_a_rerun_doubles_neither_rows_with_no_key_nor_rejects(lot):
    stock = numbered({"vin": "A", "price": "call"}, {"price": "ask"}, {"price": 7}, *cars(3))
    pipeline, broken = declared({"price": "price"}, PRICE, sources=[source(**PAGED)]), ["3"]
    lot.add("/cars", lambda request: Reply(status=500) if request.params["from"] in broken else paged(stock, request))
    assert "completeness" in lot.run(1, pipeline)
    broken.clear()
    failed = lot.run(1, pipeline)
    assert (set(failed), failed["integrity"]) == ({"rejects", "integrity"}, "2 of 6 rows have no key")
    assert lot.store.rejects().select("entity_id", "text").collect().rows() == [("A", "call"), (None, "ask")]
    [rejected] = lot.store.explain(STOCK, "A").fields["price"].others
    assert json.loads(lot.store.explain(STOCK, "A").body(rejected.response))["cars"][0]["price"] == "call"


def test_two_short_runs_keep_the_rows_of_each_ones_pages(lot):
    stock = numbered({"price": 1}, *cars(2), {"price": 2}, *cars(2, 2), {"price": 3})
    pipeline, broken = declared({"price": "price"}, PRICE, sources=[source(**PAGED)]), []
    lot.add("/cars", lambda request: Reply(status=500) if request.params["from"] in broken else paged(stock, request))
    for broken[:] in (["3"], ["6"]):
        lot.run(1, pipeline)
    assert sorted(price for vin, price in lot.rows("vin", "price") if not vin) == [1, 2, 3]


def test_a_query_that_is_split_does_not_double_them(lot):
    stock = numbered({"price": 1}, {"vin": "A", "price": "call"}, *cars(2))

    def answer(request):
        found = [car for car in stock if str(car["n"] % 2) in request.params.get("half", "01")]
        return {"cars": found[:3], "total": len(found)}

    lot.add("/cars", answer)
    halves = source(total="total", cap=3, split=lambda one: [one.replace(params={"half": half}) for half in "01"])
    lot.run(1, declared({"price": "price", "url": "$request.url"}, PRICE, sources=[halves]))
    assert (len(lot.rows("vin")), lot.store.rejects().collect().height) == (4, 1)


def test_equal_rows_and_rejects_of_different_queries_all_stay(lot):
    stock = [{"price": 1}, {"vin": "A", "price": "call"}]
    lot.run(1, declared({"price": "price"}, PRICE, sources=[source("site", "east", "west")]), east=stock, west=stock)
    assert (len(lot.rows("vin")), lot.store.rejects().collect().height) == (3, 2)
