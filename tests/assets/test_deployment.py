"""Schedules, the sensor, the Component, and steps that share nothing but the store."""

import sys
from dataclasses import replace
from datetime import datetime, timedelta
from importlib import import_module
from zoneinfo import ZoneInfo

import dagster as dg
import pytest

import columnar_ingest as ci
from chaos.daily.stages import run_day
from columnar_ingest.assets import definitions, materialize
from columnar_ingest.assets.instance import open_instance
from columnar_ingest.pipeline.pipeline import registered
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.testing import Reply
from tests import acme as maker
from tests.acme import GRAPH, INVENTORY, RAW_SEARCH, pipeline

TODAY = pipeline.today()
ONE_SOURCE = ci.Pipeline("acme", "us", [maker.dealers])


@pytest.mark.parametrize("oem", sorted({name.partition("/")[0] for name in registered()}))
def test_each_maker_loads_alone_with_a_job_and_a_schedule_for_each_market(oem):
    defs = import_module(f"oems.{oem}.definitions").defs
    dg.Definitions.validate_loadable(defs)
    jobs = sorted(name.replace("/", "_") for name in registered() if name.startswith(f"{oem}/"))
    assert sorted(job.name for job in defs.jobs) == jobs
    assert sorted(schedule.job_name for schedule in defs.schedules or ()) == ([] if oem == "toyota" else jobs)
    assert {key.path[0] for key in defs.resolve_all_asset_keys()} == {oem}


def test_the_schedule_asks_for_the_day_that_it_is_in_the_pipelines_zone():
    defs = definitions(replace(pipeline, timezone="America/Los_Angeles"), cron="0 22 * * *")
    evening = datetime(2026, 3, 1, 22, tzinfo=ZoneInfo("America/Los_Angeles"))
    context = dg.build_schedule_context(scheduled_execution_time=evening, repository_def=defs.get_repository_def())
    [request] = defs.resolve_schedule_def("acme_us_daily").evaluate_tick(context).run_requests
    assert request.partition_key == "2026-03-01"


def test_the_sensor_posts_each_failure_once_raw_first_and_tries_again_if_the_webhook_is_down(
    acme, tmp_path, monkeypatch
):
    acme.inject(lambda *_: Reply(status=500), when=lambda request: request.params.get("from") == "3", times=None)
    acme.graph[0]["msrp"] = "call us"
    failed = materialize(pipeline, store=tmp_path, origin=acme.url).failed_checks
    monkeypatch.setenv("COLUMNAR_INGEST_WEBHOOK_URL", acme.add("/hook/s3cret", "ok"))
    sensor = definitions(pipeline).resolve_sensor_def("acme_us_failed_checks")

    def tick(cursor=None):
        acme.requests.clear()
        with open_instance(tmp_path / "_dagster") as instance:
            cursor = sensor.evaluate_tick(dg.build_sensor_context(instance, cursor)).cursor
        return cursor, [request.json for request in acme.requests]

    acme.inject(lambda *_: Reply(status=503), path="/hook/*")
    with pytest.raises(dg.Failure, match="answered 503") as raised:
        tick()
    assert "s3cret" not in str(raised.value)
    assert raised.value.__context__ is None

    cursor, [posted] = tick()
    assert [(check["asset"], check["name"], check["day"]) for check in posted["checks"]] == [
        (check.asset, check.name, str(TODAY)) for check in failed
    ]
    assert [check["asset"] for check in posted["checks"]][:3] == [RAW_SEARCH, RAW_SEARCH, GRAPH]
    materialize(pipeline, store=tmp_path, from_raw=True)
    assert tick(cursor)[1] == []


def test_a_project_adds_pipelines_from_defs_yaml(tmp_path, monkeypatch):
    folder = tmp_path / "plant" / "defs"
    folder.mkdir(parents=True)
    (folder / "__init__.py").touch()
    (tmp_path / "plant" / "__init__.py").touch()
    (folder / "cars").mkdir()
    (folder / "cars" / "mine.py").write_text("from tests.acme import pipeline")
    kind = "type: columnar_ingest.assets.PipelineComponent\nattributes:\n"
    (folder / "cars" / "defs.yaml").write_text(
        f"{kind}  pipeline: toyota\n---\n{kind}  pipeline: mine.py\n  cron: 0 7 * * *\n"
    )
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    defs = dg.ComponentTree.from_module(import_module("plant.defs"), tmp_path).build_defs()
    dg.Definitions.validate_loadable(defs)
    assert sorted(job.name for job in defs.jobs) == ["acme_us", "toyota_us"]
    assert [schedule.cron_schedule for schedule in defs.schedules] == ["0 7 * * *"]


def one_source_job():
    return definitions(ONE_SOURCE).resolve_job_def("acme_us")


def test_steps_in_processes_of_their_own_share_only_a_store_on_s3(acme, s3_store, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNAR_INGEST_STORE", s3_store)
    config = {"ops": {"acme__us__raw__locator_dealers": {"config": {"origin": acme.url}}}}
    tags = {"dagster/partition": str(TODAY)}
    with open_instance(tmp_path) as instance:
        with dg.execute_job(dg.reconstructable(one_source_job), instance, config, tags) as result:
            processes = {event.pid for event in result.get_asset_materialization_events()}
        assert (result.success, len(processes)) == (True, 3)
    assert ci.Store().scan("acme/us/consolidated/dealers").collect()["city"].to_list() == ["Reno", "Waco"]


def test_a_backfill_rebuilds_each_day_from_its_own_raw(acme, s3_store):
    days, simple = (
        [TODAY - timedelta(n) for n in (2, 1)],
        maker.inventory_with(transforms=[maker.graph], overlap=None, foreign_keys=[]),
    )
    for day in days:
        run_day(ci.Pipeline("acme", "us", [simple]), s3_store, day, origin=acme.url)
        acme.graph.pop()
    acme.requests.clear()
    Partitions(s3_store).blobs.delete("acme/us/transformed")

    mended = replace(simple, transforms=[replace(maker.graph, fields={"vin": "id", "price": "km"})])
    job = definitions(ci.Pipeline("acme", "us", [mended]), store=s3_store).resolve_job_def("acme_us")
    config = {"ops": {"acme__us__raw__graph_stock": {"config": {"origin": acme.url}}}}
    assert all(job.execute_in_process(config, partition_key=str(day)).success for day in days)
    totals = ci.Store(s3_store).scan(INVENTORY).group_by("day").agg("price").sort("day").collect()["price"].list.sum()
    assert (totals.to_list(), acme.requests) == ([10, 9], [])
