import shutil
from dataclasses import replace
from datetime import UTC, datetime, time
from pathlib import Path

import pytest

import columnar_ingest as ci
from chaos.daily.stages import run_day
from columnar_ingest.pipeline.checks import CheckResult, Subject, cross_source_overlap
from columnar_ingest.store.partitions import Partitions
from tests import acme as maker
from tests.acme import GRAPH, INVENTORY, RAW_SEARCH, RAW_STOCK
from tests.analysis.helpers import D1, D2, D3, D4, D5, put


def at(day, hour=20):
    return datetime(2026, 3, day, hour, tzinfo=UTC)


def judged(store, now, **options):
    [pipeline] = store.status(now=now, **options).pipelines
    return pipeline


def alarms(pipeline):
    return [(one.day, one.state, one.asset) for one in pipeline.findings if one.alarm]


def put_day(store, name, day, verdict="complete", **details):
    keys = [f"{name}/raw/feed", f"{name}/consolidated/inventory"]
    for key in keys:
        put(store, key, day, verdict=verdict, details={"timezone": "UTC", "fetched": True, "assets": keys, **details})


def test_past_gaps_are_shown_but_stop_alarming_once_a_later_day_is_whole(store):
    pipeline = judged(store, at(5), days=6)
    assert list(pipeline.days.values()) == ["idle", "complete", "complete", "short", "missing", "complete"]
    assert (pipeline.ok, pipeline.state, pipeline.rows[INVENTORY]) == (True, "complete", 11)
    assert [(one.day, one.state, one.asset) for one in pipeline.news[:2]] == [
        (D4, "missing", None),
        (D3, "short", RAW_SEARCH),
    ]
    assert pipeline.warnings == store.checks(day=D5).filter(passed=False).collect().height > 0


def test_today_is_pending_until_it_is_due_and_then_missing(store):
    early = judged(store, at(6, 11))
    assert (early.ok, list(early.days.values())[-1]) == (True, "pending")
    for late in (judged(store, at(6, 12)), judged(store, at(6, 7), due=time(7))):
        assert (late.state, [one.message for one in late.findings if one.alarm]) == (
            "missing",
            ["nothing was stored; the last stored day is 2026-03-05"],
        )


@pytest.mark.parametrize("days", [1, 7])
def test_a_pending_day_does_not_hide_that_yesterday_is_missing(store, days):
    assert judged(store, at(7, 1), days=days).state == "missing"


def test_days_are_those_of_the_pipelines_zone(tmp_path):
    put_day(tmp_path, "west/us", D1, timezone="America/Los_Angeles")
    put_day(tmp_path, "east/jp", D1, timezone="Asia/Tokyo")
    status = ci.Store(tmp_path).status(now=at(2, 6))
    assert [(one.name, one.state, max(one.days)) for one in status.pipelines] == [
        ("east/jp", "missing", D2),
        ("west/us", "complete", D1),
    ]


def test_days_without_a_capture_are_no_alarm_for_a_pipeline_fed_by_import(tmp_path):
    for day in (D1, D3):
        put_day(tmp_path, "toy/us", day, "unknown", fetched=False)
    pipeline = judged(ci.Store(tmp_path), at(30), days=3)
    assert (pipeline.ok, pipeline.days) == (True, {D1: "unknown", D2: "idle", D3: "unknown"})


def test_the_worst_pipeline_comes_first_and_feed_snapshots_are_no_pipeline(tmp_path):
    for name, verdict in (("a/us", "complete"), ("b/us", "unknown"), ("c/us", "short")):
        put_day(tmp_path, name, D2, verdict)
    put_day(tmp_path, "d/us", D1)
    put(tmp_path, "flows/shop", D1)
    store = ci.Store(tmp_path)
    status = store.status(now=at(2))
    assert [(one.name, one.ok) for one in status.pipelines] == [
        ("d/us", False),
        ("c/us", False),
        ("b/us", True),
        ("a/us", True),
    ]
    assert repr(status).endswith("Needs attention: d/us, c/us.")
    assert store.status(["a", "b/us"], now=at(2)).ok


def test_a_new_raw_makes_every_tier_after_it_stale_until_it_is_rebuilt(copy):
    put(copy.location, RAW_STOCK, D2)
    pipeline = judged(copy, at(5))
    assert set(alarms(pipeline)) == {(D2, "stale", GRAPH), (D2, "stale", INVENTORY)}
    assert "run acme/us --day 2026-03-02 --from-raw" in pipeline.findings[0].message


def test_raw_is_never_stale(copy):
    partitions = Partitions(copy.location)
    footer = replace(partitions.footer(RAW_SEARCH, D5), inputs={GRAPH: "an older version"})
    put(copy.location, RAW_SEARCH, D5, fingerprint=footer.fingerprint, inputs=footer.inputs)
    assert judged(copy, at(5)).ok


def test_a_tier_that_was_never_built_alarms_unless_its_run_may_be_under_way(copy):
    shutil.rmtree(Path(copy.location, INVENTORY, f"day={D5}"))
    assert alarms(judged(copy, at(5))) == [(D5, "failed", INVENTORY)]
    assert judged(copy, at(5, 6)).days[D5] == "pending"


def test_a_pipeline_that_never_consolidated_alarms(tmp_path):
    put(tmp_path, RAW_STOCK, D1)
    assert alarms(judged(ci.Store(tmp_path), at(1))) == [(D1, "failed", "acme/us/consolidated")]


def test_an_asset_that_was_retired_is_not_missed(tmp_path):
    put_day(tmp_path, "a/us", D1, assets=["a/us/raw/feed", "a/us/raw/old"])
    put(tmp_path, "a/us/raw/old", D1)
    put_day(tmp_path, "a/us", D2)
    assert judged(ci.Store(tmp_path), at(2)).findings == []


def test_a_failed_blocking_check_and_a_damaged_file_alarm(copy):
    partitions = Partitions(copy.location)
    blocked = replace(cross_source_overlap, compute=lambda _: CheckResult(False, "scs is empty", severity="ERROR"))
    blocked.run(Subject(partitions, GRAPH, D5, partitions.footer(GRAPH, D5)))
    Path(copy.location, INVENTORY, f"day={D1}", "data.parquet").write_text("damaged")
    assert alarms(judged(copy, at(5))) == [(D5, "failed", GRAPH), (D1, "failed", INVENTORY)]


def test_an_empty_store_is_not_ok(tmp_path):
    assert not ci.Store(tmp_path / "misspelt").status().ok


def test_a_missing_day_that_left_a_journal_says_how_to_recover_it(copy):
    segment = Path(copy.location, "_journal", RAW_STOCK, f"day={D4}", "segment")
    segment.parent.mkdir(parents=True)
    segment.touch()
    advised = [one.day for one in judged(copy, at(6)).findings if f"--day {one.day} --from-raw recovers" in one.message]
    assert advised == [D4]


@pytest.mark.parametrize("daily", [True, False])
def test_only_a_daily_pipeline_is_missed_on_the_next_day(acme, tmp_path, daily):
    run_day(replace(maker.pipeline, daily=daily), tmp_path, D1, origin=acme.url)
    assert judged(ci.Store(tmp_path), at(2)).state == ("missing" if daily else "complete")
