import json
from pathlib import Path

import boto3
import polars as pl
import pytest

import columnar_ingest as ci
from columnar_ingest.errors import ConfigurationError
from columnar_ingest.report import write_report
from tests.acme import GRAPH, INVENTORY, RAW_SEARCH, RAW_STOCK
from tests.analysis.helpers import D1, D2, D3, D5, put

TABLES = ["partitions", "checks", "attempts", "rejects", "discrepancies"]


def test_partitions_give_each_days_rows_and_verdict(store):
    days = store.partitions(INVENTORY).select("day", "rows", "verdict").collect().rows()
    assert days == [(D1, 13, "complete"), (D2, 13, "complete"), (D3, 10, "short"), (D5, 11, "complete")]
    assert "500" in store.partitions(RAW_SEARCH, D3).collect()["reasons"].item()[0]


def test_checks_are_a_frame(store):
    failed = store.checks("acme/us/raw").filter(passed=False).collect()
    assert failed.select("asset", "day", "name").rows() == [
        (RAW_SEARCH, D3, "completeness"),
        (RAW_SEARCH, D3, "fetch_attempts"),
    ]
    assert json.loads(failed["metadata"][1])["failures"][0]["status"] == 500


def test_a_result_on_a_replaced_version_is_left_out(copy):
    put(copy.location, INVENTORY, D5)
    assert copy.checks(INVENTORY, (D3, D5)).collect()["day"].unique().to_list() == [D3]


def test_attempts_show_each_failed_try(store):
    failed = store.attempts().filter(pl.col("error").is_not_null()).collect()
    assert failed.select("asset", "day", "status").unique().rows() == [(RAW_SEARCH, D3, 500)]
    assert failed.select("attempt", "lost").rows()[:2] == [(1, False), (2, True)]


def test_a_later_tier_stands_for_what_it_was_made_from(store):
    assert set(store.attempts(INVENTORY, D1).collect()["asset"]) == {RAW_SEARCH, RAW_STOCK}
    rejects = store.rejects(INVENTORY, D2).select("asset", "entity_id", "field", "text", "url").collect()
    assert rejects.rows() == [(GRAPH, "V3", "price", "call us", "https://cars.example/stock")]
    with pytest.raises(ConfigurationError, match="Only transformed assets"):
        store.rejects(RAW_STOCK)


def test_discrepancies_are_between_sources_or_between_records(store):
    found = store.discrepancies("acme", D2).filter(entity_id="V4").select("between", "side", "value").collect()
    assert found.rows() == [
        ("sources", "graph", "99.00"),
        ("sources", "scs", "104.00"),
        ("records", "response 0, record 3", "104.00"),
        ("records", "response 2, record 1", "99.00"),
    ]


@pytest.mark.parametrize("table", TABLES)
def test_a_table_has_the_same_columns_when_the_store_is_empty(store, tmp_path, table):
    empty = getattr(ci.Store(tmp_path), table)().collect()
    assert (empty.height, empty.schema) == (0, getattr(store, table)().collect().schema)


@pytest.mark.parametrize("table", TABLES)
def test_a_table_reads_only_the_days_that_are_wanted(store, copy, table):
    whole = getattr(copy, table)()
    for file in Path(copy.location).rglob("*.parquet"):
        if f"day={D2}" not in file.parts:
            file.write_text("damaged")
    expected = getattr(store, table)(day=D2).collect()
    assert expected.height
    assert whole.filter(day=D2).collect().equals(expected)
    assert getattr(copy, table)(day=D2).collect().equals(expected)


def test_everything_reads_the_same_from_s3(store, s3_store, tmp_path):
    bucket, _, prefix = s3_store.removeprefix("s3://").partition("/")
    client = boto3.Session().client("s3")
    for file in Path(store.location).rglob("*.parquet"):
        if {f"day={D2}", f"day={D3}"} & set(file.parts) and "dealers" not in str(file.relative_to(store.location)):
            client.put_object(Bucket=bucket, Key=f"{prefix}/{file.relative_to(store.location)}", Body=file.read_bytes())
    remote = ci.Store(s3_store)
    for table in ("checks", "rejects", "history", "attempts", "discrepancies"):
        assert getattr(remote, table)(GRAPH).collect().equals(getattr(store, table)(GRAPH, (D2, D3)).collect())
    findings = remote.status(days=3660).pipelines[0].findings
    assert [(one.day, one.asset) for one in findings if one.state == "short"] == [(D3, "acme/us/raw/scs_search")]
    assert "scs_search on 2026-03-03: short" in write_report(remote, tmp_path / "page.html").read_text()
    assert remote.diff("acme").summary() == store.diff("acme", D2, D3).summary()
    assert remote.explain("acme", "V4").body("price") == store.explain("acme", "V4", D3).body("price")
