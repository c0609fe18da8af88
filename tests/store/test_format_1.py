"""A store written in format 1 keeps opening. The archive holds four generated days, and is never to be rewritten."""

import json
import shutil
from pathlib import Path

import pytest

import columnar_ingest as ci
from chaos.daily.stages import run_day
from tests.acme import INVENTORY, RAW_SEARCH, pipeline
from tests.store.analysis.helpers import D1, D2, D3, D5


@pytest.fixture
def store(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), tmp_path)
    return ci.Store(tmp_path)


def test_every_partition_and_table_is_read_whole(store):
    days = store.partitions(INVENTORY).select("day", "rows", "verdict").collect().rows()
    assert days == [(D1, 13, "complete"), (D2, 13, "complete"), (D3, 10, "short"), (D5, 11, "complete")]
    assert store.scan(INVENTORY).collect().height == 47
    tables = [store.partitions, store.checks, store.attempts, store.rejects, store.discrepancies]
    assert [table().collect().height for table in tables] == [32, 84, 37, 3, 24]


def test_lineage_still_leads_to_raw_and_to_the_queries(store):
    explanation = store.explain(INVENTORY, "V1", D1)
    assert json.loads(explanation.body("price"))["cars"][explanation.fields["price"].record]["msrp"] == 101
    gone = store.history(INVENTORY).filter("gone").select("entity_id", "gone_on").collect()
    assert dict(gone.rows()) == {"V9": D2, "S0": D3, "S2": D5}


def test_its_raw_rebuilds_the_same_days(store):
    before = store.scan(INVENTORY).collect()
    shutil.rmtree(Path(store.location, INVENTORY))
    for day in (D1, D2, D3, D5):
        run_day(pipeline, store.location, day, from_raw=True)
    assert store.scan(INVENTORY).collect().equals(before)


def test_a_short_day_resumes_with_only_its_unfinished_query(store, acme):
    run_day(pipeline, store.location, D3, origin=acme.url)
    assert {asked.params.get("dealer") for asked in acme.requests} == {"d1"}
    assert store.partitions(RAW_SEARCH, D3).collect()["verdict"].item() == "complete"
