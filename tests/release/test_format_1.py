"""A store written in format 1 keeps opening. The archive holds four generated days, and is never to be rewritten."""

import json
import shutil
from datetime import UTC, date, datetime, time
from pathlib import Path

import pytest

import columnar_ingest as ci
from columnar_ingest.assets import materialize
from tests.release.acme import INVENTORY, RAW_SEARCH, pipeline, stand_in
from tests.release.helpers import assert_kept, noon, redate, unpacked

D1, D2, D3, D5 = (date(2026, 3, number) for number in (1, 2, 3, 5))


@pytest.fixture
def store(tmp_path):
    return ci.Store(unpacked("format_1", tmp_path))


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
        materialize(pipeline(), store=store.location, day=day, from_raw=True)
    assert_kept(store.scan(INVENTORY).collect(), before)


def test_status_calls_no_day_stale_or_failed(store):
    [acme] = store.status(days=5, now=datetime.combine(D5, time(18), UTC)).pipelines
    assert list(acme.days.values()) == ["complete", "complete", "short", "missing", "complete"]


def test_a_short_day_resumes_with_only_its_unfinished_query(store):
    zone, today = noon()
    redate(store.location, D3, today)
    with stand_in() as origin:
        materialize(pipeline(zone), store=store.location, origin=origin.url)
    assert {asked.params.get("dealer") for asked in origin.requests} == {"d1"}
    assert store.partitions(RAW_SEARCH, today).collect()["verdict"].item() == "complete"
