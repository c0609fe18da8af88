"""A rule, a `where` and a field each give one value for each row."""

import polars as pl
import pytest

import columnar_ingest as ci
from columnar_ingest.errors import DeclarationError
from columnar_ingest.frames import extract
from columnar_ingest.store.partitions import Partitions
from tests.frames.test_extract import batch
from tests.lot import SITE, Lot, day, declared

PRICE = pl.col("price")
STOCK = [
    {"vin": vin, "dealer": dealer, "price": n} for vin, dealer, n in zip("ABCD", "xxyy", (1, 1, 2, 96), strict=True)
]


def priced(fields=(), **options):
    return declared({"dealer": "dealer", "price": "price", **dict(fields)}, {"price": pl.Int64}, **options)


@pytest.mark.parametrize(
    "condition",
    [
        PRICE.mean() > 1000,
        pl.len() > 5,
        (PRICE > 0).all(),
        PRICE.null_count() == 0,
        PRICE.first() > 0,
        ((PRICE > 0) & (PRICE.mean() > 1000)).alias("both"),
        pl.all_horizontal(PRICE > 0, PRICE < 9, pl.len() > 5),
    ],
    ids=str,
)
def test_a_condition_on_the_whole_table_is_refused_wherever_it_stands(condition):
    rules = {"rules": {"dear": condition}}
    for options in (rules, {"transform": rules}, {"transform": {"where": condition}}):
        with pytest.raises(DeclarationError, match=r"(rule 'dear'|`where`) is true or false of the whole table"):
            priced(**options)


@pytest.mark.parametrize(
    "value",
    [PRICE.drop_nulls(), PRICE.filter(PRICE > 1), PRICE.unique(), PRICE.head(3), PRICE.repeat_by(2).explode()],
    ids=str,
)
def test_an_expression_that_changes_the_number_of_rows_is_refused(value):
    for options in ({"fields": {"x": value}}, {"rules": {"dear": value > 1}}, {"transform": {"where": value > 1}}):
        with pytest.raises(DeclarationError, match="changes the number of rows"):
            priced(**options)


@pytest.mark.parametrize(
    ("rule", "broken"),
    [
        (PRICE.is_unique(), "AB"),
        (PRICE.mean() > PRICE, "D"),
        (PRICE.mean().over("dealer") < 10, "CD"),
        ((pl.len() < 3) | (PRICE < 50), "D"),
        (PRICE.is_between(2, 50) & pl.lit(True), "ABD"),
        (PRICE.map_batches(lambda prices: prices < 50, return_dtype=pl.Boolean), "D"),
    ],
    ids=str,
)
def test_a_rule_may_compare_each_row_with_the_others(tmp_path, rule, broken):
    with Lot(tmp_path) as lot:
        lot.run(1, priced(rules={"sane": rule}, transform={"where": pl.lit(True)}), site=STOCK)
    assert "".join(lot.store.rejects().collect()["entity_id"]) == broken


def test_a_field_that_reads_other_rows_sees_the_whole_day_however_large(monkeypatch):
    monkeypatch.setattr(extract, "_VALUES_TYPED_AT_ONCE", 1)
    fields = {"n": pl.int_range(pl.len()), "most": ci.path("price").max()}
    extractor = extract.Extractor("$", fields, pl.Schema({"n": pl.Int64, "most": pl.Int64}))
    rows = extractor([batch([b'{"price": %d}' % number], [number]) for number in range(3)]).rows
    assert rows.select("n", "most").rows() == [(0, 2), (1, 2), (2, 2)]


def test_a_tier_is_another_version_when_an_argument_of_an_expression_changes(tmp_path):
    versions = []
    with Lot(tmp_path) as lot:
        for places in (0, 2, 0):
            lot.run(1, priced({"third": (PRICE / 3).round(places)}), site=STOCK)
            versions.append(Partitions(tmp_path).footer(SITE, day(1)).fingerprint)
    assert versions[0] == versions[2] != versions[1]
