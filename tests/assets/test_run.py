"""Real Dagster runs."""

from dataclasses import replace
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import dagster as dg
import polars as pl
import pytest
import time_machine

import columnar_ingest as ci
from chaos.daily.stages import run_day
from columnar_ingest.assets import definitions, materialize
from columnar_ingest.assets.deployment import asset_key
from columnar_ingest.assets.instance import open_instance
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.testing import Reply
from tests import acme as maker
from tests.acme import GRAPH, INVENTORY, RAW_STOCK, SCS, pipeline
from tests.lot import STOCK, Lot, cars, declared, source

TODAY = pipeline.today()
YESTERDAY = TODAY - timedelta(1)


def launch(defs, keys, day=TODAY, config=None, instance=None):
    """As Dagster's UI does: some assets, with their checks, in a run of their own."""
    job = defs.resolve_implicit_global_asset_job_def()
    selection = [asset_key(key) for key in keys]
    return job.execute_in_process(config, instance, str(day), raise_on_error=False, asset_selection=selection)


def test_keys_groups_tags_partitions_and_dependencies():
    graph = definitions(pipeline).resolve_asset_graph()
    nodes = {node.key.to_user_string(): node for node in graph.asset_nodes}
    assert set(nodes) == {*pipeline.keys, *map(pipeline.source_key, pipeline.sources)}
    assert all((node.group_name, node.tags["oem"]) == (key.split("/")[2], "acme") for key, node in nodes.items())
    [days] = {node.partitions_def for node in nodes.values()}
    assert days.get_last_partition_key() == str(TODAY)
    parents = {key: {parent.to_user_string() for parent in node.parent_keys} for key, node in nodes.items()}
    assert parents["acme/us/raw/scs_search"] == {"acme/us/sources/scs_search", "acme/us/transformed/locator_dealers"}
    assert parents[INVENTORY] == {GRAPH, SCS, "acme/us/consolidated/dealers"}
    assert {key.name for key in nodes[GRAPH].check_keys} - {key.name for key in nodes[SCS].check_keys} == {
        "cross_source_discrepancies",
        "cross_source_overlap",
    }


def test_a_run_leaves_materializations_observations_and_checks_by_partition(acme, tmp_path):
    acme.graph[0]["msrp"] = "call us"
    report = materialize(pipeline, store=tmp_path, origin=acme.url)
    assert report.ok
    assert [(check.asset, check.name, check.severity) for check in report.failed_checks] == [(GRAPH, "rejects", "WARN")]
    assert ci.Store(tmp_path).checks(GRAPH).filter(~pl.col("passed")).collect()["name"].to_list() == ["rejects"]

    with dg.DagsterInstance.from_config(str(tmp_path / "_dagster")) as instance:
        made = instance.get_latest_materialization_event(asset_key(INVENTORY)).asset_materialization
        [seen] = instance.fetch_observations(asset_key("acme/us/sources/scs_search"), 5).records
        history = instance.event_log_storage.get_asset_check_execution_history
        [checked] = history(dg.AssetCheckKey(asset_key(GRAPH), "rejects"), 5)
        [compared] = history(dg.AssetCheckKey(asset_key(GRAPH), "cross_source_overlap"), 5)
        assert not instance.telemetry_enabled
    assert (made.partition, made.metadata["dagster/row_count"].value) == (str(TODAY), 10)
    assert made.metadata["completeness"].value == "complete"
    assert made.metadata["preview"].records[0].data["vin"] == "V0"
    assert "dealers_ref" in [column.name for column in made.metadata["dagster/column_schema"].schema.columns]
    assert "cars.example/search" in str(seen.asset_observation.metadata["endpoint"].value)
    assert (checked.partition, checked.status.value) == (str(TODAY), "FAILED")
    assert (compared.partition, compared.status.value) == (str(TODAY), "SUCCEEDED")


def test_an_instance_of_the_users_own_keeps_its_storage(tmp_path):
    storage = f"storage: {{sqlite: {{base_dir: {tmp_path / 'theirs'}}}}}"
    (tmp_path / "dagster.yaml").write_text(f"telemetry: {{enabled: false}}\n{storage}\n")
    with open_instance(tmp_path) as instance:
        instance.report_runless_asset_event(dg.AssetMaterialization("car"))
    with dg.DagsterInstance.from_config(str(tmp_path)) as instance:
        assert instance.get_asset_keys() == [dg.AssetKey("car")]
    assert not (tmp_path / "history").exists()


def test_a_blocking_overlap_stops_its_entity_and_its_dependants_in_any_run(acme, tmp_path):
    inventory = maker.inventory_with(overlap=ci.Overlap(maker.graph, maker.scs, at_least=0.9, blocking=True))
    listed = ci.Transform("graph", maker.stock, {"vin": "id"})
    offers = ci.Entity("offers", {"vin": pl.String}, "vin", [listed], foreign_keys=[ci.ForeignKey(inventory, "vin")])
    strict = ci.Pipeline("acme", "us", [maker.dealers, inventory, offers])
    blocked, partitions = [INVENTORY, "acme/us/consolidated/offers"], Partitions(tmp_path)
    run_day(strict, tmp_path, origin=acme.url)
    before = [partitions.footer(key, TODAY) for key in blocked]

    del acme.scs[:5]
    report = materialize(strict, store=tmp_path, origin=acme.url, refetch=True)
    assert not report.ok
    assert report.unwritten == blocked
    assert [check.name for check in report.failed_checks if check.severity == "ERROR"] == ["cross_source_overlap"]
    for key in blocked:
        result = launch(definitions(strict, store=tmp_path), [key])
        assert "blocking overlap of inventory" in result.get_step_failure_events()[0].step_failure_data.error.message
    assert [partitions.footer(key, TODAY) for key in blocked] == before


def test_a_blocking_overlap_works_when_one_side_is_searched_by_the_other(acme, tmp_path):
    source = replace(maker.search, after=[maker.graph], requests=lambda cars: maker.by_dealer(cars.head(1)))
    scs = replace(maker.scs, source=source)
    overlap = ci.Overlap(maker.graph, scs, at_least=0.9, blocking=True)
    inventory = maker.inventory_with(transforms=[maker.graph, scs], overlap=overlap, foreign_keys=[])
    report = materialize(ci.Pipeline("acme", "us", [inventory]), store=tmp_path, origin=acme.url)
    assert (report.ok, report.unwritten) == (False, [INVENTORY])


def test_from_the_ui_a_rerun_asks_only_for_what_is_missing_and_a_past_day_for_nothing(acme, tmp_path):
    defs = definitions(pipeline, store=tmp_path)
    run_day(pipeline, tmp_path, YESTERDAY, origin=acme.url)

    def requests_made(day=TODAY, success=True, **config):
        acme.requests.clear()
        config = {"ops": {"acme__us__raw__graph_stock": {"config": {"origin": acme.url, **config}}}}
        assert launch(defs, [RAW_STOCK], day, config).success == success
        return len(acme.requests)

    acme.inject(lambda *_: Reply(status=500), nth=2, times=2)
    assert [requests_made(), requests_made(), requests_made(), requests_made(refetch=True)] == [3, 3, 0, 3]
    assert requests_made(YESTERDAY) == 0
    assert requests_made(YESTERDAY, success=False, refetch=True) == 0
    assert requests_made(YESTERDAY - timedelta(1), success=False) == 0
    assert Partitions(tmp_path).days(RAW_STOCK) == [YESTERDAY, TODAY]


def test_a_run_that_crosses_midnight_finishes_in_its_own_day(acme, tmp_path, monkeypatch):
    clock = ci.Pipeline.today

    def pass_midnight(request, reply):
        monkeypatch.setattr(
            ci.Pipeline, "today", lambda self, now=None: clock(self, now) if now else TODAY + timedelta(1)
        )
        return reply

    acme.inject(pass_midnight, path="/dealers")
    report = materialize(pipeline, store=tmp_path, origin=acme.url)
    assert (report.day, report.assets[SCS].rows) == (TODAY, 10)


def test_a_run_begun_just_before_midnight_fetches_its_own_day(acme, tmp_path, monkeypatch):
    def open_after_midnight(home):
        clock.shift(timedelta(minutes=2))
        return open_instance(home)

    monkeypatch.setattr("columnar_ingest.assets.run.open_instance", open_after_midnight)
    with time_machine.travel(datetime.combine(TODAY, time(23, 59), ZoneInfo(pipeline.timezone)).timestamp()) as clock:
        report = materialize(pipeline, store=tmp_path, origin=acme.url)
        assert pipeline.today() == TODAY + timedelta(1)
    assert report.errors == {}
    assert (report.day, report.assets[SCS].rows) == (TODAY, 10)


def test_a_users_asset_reads_and_writes_frames_through_the_io_manager(acme, tmp_path):
    for day in (YESTERDAY, TODAY):
        run_day(pipeline, tmp_path, day, origin=acme.url)
    defs = definitions(pipeline, store=tmp_path)
    window = dg.TimeWindowPartitionMapping(start_offset=-1)

    @dg.asset(
        key=asset_key("acme/us/reports/stock"),
        ins={
            "cars": dg.AssetIn(asset_key(INVENTORY), partition_mapping=window),
            "raw": dg.AssetIn(asset_key(RAW_STOCK)),
        },
        partitions_def=defs.resolve_assets_def(asset_key(INVENTORY)).partitions_def,
        io_manager_key="acme_us_store",
    )
    def stock(cars: pl.LazyFrame, raw: pl.DataFrame) -> pl.LazyFrame:
        return cars.select(cars=pl.len(), days=pl.col("day").n_unique(), responses=raw.height)

    assert launch(dg.Definitions.merge(defs, dg.Definitions([stock])), ["acme/us/reports/stock"]).success
    assert ci.Store(tmp_path).scan("acme/us/reports/stock").collect().rows() == [(20, 2, 3, TODAY)]


def test_a_users_asset_gets_only_the_days_that_it_asks_for(acme, tmp_path):
    days = [TODAY - timedelta(2), YESTERDAY, TODAY]
    for day in days:
        run_day(pipeline, tmp_path, day, origin=acme.url)
    defs, got = definitions(pipeline, store=tmp_path), []
    ends = dg.SpecificPartitionsPartitionMapping([str(days[2]), str(days[0])])

    @dg.asset(
        ins={"cars": dg.AssetIn(asset_key(INVENTORY), partition_mapping=ends)},
        partitions_def=defs.resolve_assets_def(asset_key(INVENTORY)).partitions_def,
    )
    def compared(cars: pl.DataFrame) -> None:
        got.extend(cars["day"].unique().sort())

    assert launch(dg.Definitions.merge(defs, dg.Definitions([compared])), ["compared"]).success
    assert got == days[::2]


def test_a_source_that_is_fed_by_import_does_not_fail_the_fetch_that_follows_it(tmp_path):
    by_hand = ci.Source("by_hand", None, matches="https://other.example/", records="cars")
    with Lot(tmp_path) as lot:
        lot.feeds["site"] = cars(3)
        report = materialize(declared(sources=[by_hand, source()]), store=tmp_path, origin=lot.url)
    assert report.errors == {}
    assert (report.assets[STOCK].rows, report.assets[STOCK].completeness) == (3, "short")


def test_a_step_that_raises_is_reported_and_the_others_finish(acme, tmp_path):
    broken = replace(maker.scs, source=replace(maker.search, requests=lambda dealers: dealers["code"]))
    inventory = maker.inventory_with(transforms=[maker.graph, broken], overlap=None)
    report = materialize(ci.Pipeline("acme", "us", [maker.dealers, inventory]), store=tmp_path, origin=acme.url)
    assert not report.ok
    assert "its function of requests raised" in report.errors["acme/us/raw/scs_search"]
    assert {RAW_STOCK, "acme/us/consolidated/dealers"} <= set(report.assets)


@pytest.mark.parametrize(
    ("days", "message"), [(-1, "past day"), (1, "has not come yet"), (-9999, "before acme/us starts")]
)
def test_only_today_is_fetched(acme, tmp_path, days, message):
    with pytest.raises(ci.IngestError, match=message):
        materialize(pipeline, day=TODAY + timedelta(days), store=tmp_path, origin=acme.url)
    assert (acme.requests, list(tmp_path.iterdir())) == ([], [])
