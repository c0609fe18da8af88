"""`prune` removes what nothing refers to, and nothing else."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
import time_machine

import columnar_ingest as ci
from chaos.daily.stages import run_day
from columnar_ingest.cli import main
from columnar_ingest.errors import ConflictError
from columnar_ingest.http import Response
from columnar_ingest.pipeline.stages import Stages
from columnar_ingest.raw import snapshots
from columnar_ingest.store import layout, pruning
from columnar_ingest.store.blobs import DiskBlobs
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict
from tests import acme as maker
from tests.lot import SITE, STOCK, Lot, cars, day, declared
from tests.raw.test_remembering import Service, enriched
from tests.release import zenith
from tests.release.helpers import unpacked

RAW = "acme/us/raw/site"
WIDER = declared({"colour": "colour"})


@pytest.fixture(autouse=True)
def short_pause(monkeypatch):
    monkeypatch.setattr(pruning, "PAUSE", 0.05)


@pytest.fixture
def prune(capfd):
    def invoke(store, *arguments):
        capfd.readouterr()
        assert main(["prune", "--store", str(store), "--json", *arguments]) == 0
        return json.loads(capfd.readouterr().out)

    return invoke


def kinds(document):
    return sorted((one["kind"], one["asset"]) for one in document["leftovers"])


def paths(store):
    blobs = Partitions(store).blobs
    return {path for folder in ("", "_meta", "_journal", "_marks", "_answers") for path in blobs.list(folder)}


def readings(store, key, entity):
    opened = ci.Store(store)
    tables = opened.scan(key), opened.history(key), opened.checks(), opened.attempts(), opened.rejects()
    explained = opened.explain(key, entity)
    bodies = [explained.body(name) for name, origin in explained.fields.items() if origin.response]
    return [table.collect().rows() for table in tables], explained.summary(), bodies


def noon(on):
    return datetime(on.year, on.month, on.day, 12, tzinfo=UTC)


def refetch_raw_only(lot, number):
    pipeline = declared()
    stages = Stages(pipeline, Partitions(lot.folder), day(number))
    stages.raw(pipeline.sources[-1], noon(day(number)), refetch=True, origin=lot.url)


def age(folder, days):
    then = time.time() - days * 86400
    for file in Path(folder).rglob("*"):
        os.utime(file, (then, then))


def test_it_lists_first_and_then_removes_just_that(any_store, prune):
    with Lot(any_store) as lot:
        lot.run(1, site=cars(5, colour="red"))
        lot.run(2, site=cars(4, colour="red"))
        assert prune(any_store, "--yes")["leftovers"] == []
        run_day(WIDER, any_store, day(1), from_raw=True)
        run_day(WIDER, any_store, day(2), refetch=True, origin=lot.url)
    before, answers = paths(any_store), readings(any_store, STOCK, "V001")
    listed = prune(any_store)
    assert kinds(listed) == [("raw", RAW), *[("tables", STOCK)] * 2, *[("tables", SITE)] * 2]
    assert (listed["removed"], paths(any_store)) == (False, before)
    removed = prune(any_store, "acme", "--yes")
    assert removed == listed | {"removed": True}
    assert before - paths(any_store) == {path for one in listed["leftovers"] for path in one["files"]}
    assert readings(any_store, STOCK, "V001") == answers
    assert prune(any_store)["leftovers"] == []


def test_raw_that_a_day_was_made_from_stays_until_the_day_is_rebuilt(tmp_path, prune):
    with Lot(tmp_path) as lot:
        lot.run(1, site=cars(5, first=0))
        lot.feeds["site"] = cars(5, first=1)
        refetch_raw_only(lot, 1)
    assert prune(tmp_path, "--yes")["leftovers"] == []
    assert b"V000" in lot.store.explain(STOCK, "V000").body("vin")
    run_day(declared(), tmp_path, day(1), from_raw=True)
    assert ("raw", RAW) in kinds(prune(tmp_path))


def test_raw_that_a_later_day_remembers_stays(tmp_path, prune):
    with Service(tmp_path) as service:
        service.run(1, "AB")
        service.run(2, "ABC")
        service.run(1, "AB", refetch=True)
    assert ("raw", "acme/us/raw/decoder") not in kinds(prune(tmp_path, "--yes"))
    explained = service.store.explain(STOCK, "A", day(2))
    assert explained.fields["doors"].response.path.startswith("_meta/")
    assert b"doors" in explained.body("doors")
    run_day(enriched(), tmp_path, day(2), from_raw=True)
    assert ("raw", "acme/us/raw/decoder") in kinds(prune(tmp_path, "--yes"))
    assert service.decoded(2) == "ABC"
    assert b"doors" in service.store.explain(STOCK, "A", day(2)).body("doors")


@pytest.mark.parametrize(("key", "harm"), [(RAW, Path.unlink), (RAW, Path.touch), (SITE, Path.touch)])
def test_raw_stays_where_a_day_is_missing_or_damaged(tmp_path, prune, key, harm):
    with Lot(tmp_path) as lot:
        lot.run(1, site=cars(5))
        run_day(declared(), tmp_path, day(1), refetch=True, origin=lot.url)
    file = tmp_path / layout.data_path(key, day(1))
    file.write_bytes(b"not Parquet")
    harm(file)
    age(tmp_path, 30)
    assert RAW not in {asset for _, asset in kinds(prune(tmp_path))}


def test_a_version_on_its_way_stays_until_it_is_a_day_old(tmp_path, prune, monkeypatch):
    def killed(put):
        def before_the_partition(blobs, path, *arguments, **options):
            if not path.startswith("_"):
                raise KeyboardInterrupt
            put(blobs, path, *arguments, **options)

        return before_the_partition

    with Lot(tmp_path) as lot:
        lot.run(1, site=cars(5))
        age(tmp_path, 3)
        with monkeypatch.context() as patch:
            patch.setattr(DiskBlobs, "put", killed(DiskBlobs.put))
            with pytest.raises(KeyboardInterrupt):
                run_day(WIDER, tmp_path, day(1), from_raw=True)
            with pytest.raises(KeyboardInterrupt):
                lot.run(2)
    assert prune(tmp_path)["leftovers"] == []
    age(tmp_path / "_meta", 2)
    assert kinds(prune(tmp_path)) == [("tables", SITE)]


def test_a_version_that_comes_back_between_the_listing_and_the_removal_stays(tmp_path):
    with Lot(tmp_path) as lot:
        lot.run(1, site=cars(5))
    run_day(WIDER, tmp_path, day(1), from_raw=True)
    found = pruning.find_leftovers(Partitions(tmp_path), ["acme/us"])
    run_day(declared(), tmp_path, day(1), from_raw=True)
    assert len(found) == 2
    assert pruning.remove_leftovers(Partitions(tmp_path), found) == []
    assert lot.store.explain(STOCK, "V001").fields["vin"].response


def test_older_than_spares_the_tables_that_a_lazy_frame_still_reads(tmp_path, prune):
    with Lot(tmp_path) as lot:
        lot.run(1, site=cars(5))
    held = lot.store.rejects()
    run_day(WIDER, tmp_path, day(1), from_raw=True)
    age(tmp_path, 0.5)
    assert prune(tmp_path, "--yes", "--older-than", "13")["leftovers"] == []
    assert held.collect().is_empty()
    assert len(prune(tmp_path, "--older-than", "11")["leftovers"]) == 2


def test_only_the_journal_of_a_complete_day_that_is_over_goes(tmp_path, prune):
    with Lot(tmp_path) as lot:
        lot.run(1, site=cars(5))
        lot.run(2, site=None)
    for number in (1, 2, 3):
        (folder := tmp_path / layout.journal_folder(RAW, day(number))).mkdir(parents=True, exist_ok=True)
        (folder / f"20260301T130000.000000-abcdef-{0:016}.v1.zst").write_text("a part")
    with time_machine.travel(noon(day(2))):
        assert prune(tmp_path)["leftovers"] == []
    assert [(one["kind"], one["day"]) for one in prune(tmp_path, "--yes")["leftovers"]] == [("journal", str(day(1)))]
    assert len(Partitions(tmp_path).blobs.list("_journal")) == 2


def test_the_releases_store_reads_the_same_and_keeps_its_flows_and_its_interrupted_day(tmp_path, prune):
    store = unpacked("store", tmp_path / "store")
    (store / "_meta/zenith/us/notes.txt").write_text("somebody's own")
    age(store, 400)
    vin = ci.Store(store).scan(zenith.INVENTORY, zenith.SECOND).collect()["entity_id"][0]
    before, answers = paths(store), readings(store, zenith.INVENTORY, vin)
    assert any(path.startswith("_journal/") for path in before)
    assert any(path.startswith("catalog/") for path in before)
    assert "raw" in {kind for kind, _ in kinds(prune(store, "--yes"))}
    assert all(path.startswith("_meta/zenith/us/") and "/day=" in path for path in before - paths(store))
    assert readings(store, zenith.INVENTORY, vin) == answers


def test_a_flows_snapshots_stay_whatever_its_name(tmp_path, prune):
    partitions = Partitions(tmp_path)
    for key in ("catalog/shop/raw", "catalog/shop/raw/raw"):
        for hour in (1, 2):
            at = noon(day(1)) + timedelta(hours=hour)
            response = Response(url="https://shop.example/", method="GET", fetched_at=at, body=b"%d" % hour)
            snapshots.land(snapshots.Fetched(feeds=[response], verdict=Verdict.COMPLETE), "", at, None, partitions, key)
    age(tmp_path, 400)
    assert prune(tmp_path, "--yes")["leftovers"] == []


def test_a_wrong_name_or_an_empty_store_is_an_error(tmp_path, capfd):
    assert main(["prune", "--store", str(tmp_path)]) == 1
    with Lot(tmp_path) as lot:
        lot.run(1, site=cars(5))
    assert main(["prune", "acne", "--store", str(tmp_path)]) == 1
    assert main(["prune", STOCK, "--store", str(tmp_path)]) == 2
    run_day(WIDER, tmp_path, day(1), from_raw=True)
    capfd.readouterr()
    assert main(["prune", "--store", str(tmp_path)]) == 0
    out = capfd.readouterr().out
    assert SITE in out
    assert "--yes would remove 7 files" in out


def test_beside_a_real_run_and_a_reader(any_store, acme, tmp_path, monkeypatch):
    """The run is held in mid-fetch for one whole prune, and further ones go on until it has ended."""
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path / "dagster"))
    monkeypatch.setattr(pruning, "PAUSE", 0.3)
    store, partitions = ci.Store(any_store), Partitions(any_store)
    for refetch in (False, True):
        run_day(maker.pipeline, any_store, origin=acme.url, refetch=refetch)
    scan, held, go_on = store.scan(maker.INVENTORY), threading.Event(), threading.Event()

    def hold(request):
        if request.params.get("after") == "8":
            held.set()
            go_on.wait(60)
        return acme._stock(request)

    def prune_once():
        return pruning.remove_leftovers(partitions, pruning.find_leftovers(partitions, ["acme/us"]))

    acme.graph[0]["msrp"] = acme.scs[0]["price"]["total"] = 77
    acme.add("/stock", hold)
    command = ["run", maker.__file__, "--store", any_store, "--origin", acme.url, "--refetch", "--strict"]
    with subprocess.Popen([sys.executable, "-m", "columnar_ingest", *command], stdout=subprocess.DEVNULL) as run:
        try:
            assert held.wait(120)
            folder = layout.journal_folder(maker.RAW_STOCK, maker.pipeline.today())
            while not (journal := set(partitions.blobs.list(folder))):
                time.sleep(0.05)
            assert prune_once()
            assert journal <= set(partitions.blobs.list(folder))
            assert store.explain(maker.INVENTORY, "V0").fields["price"].value == 100
        finally:
            go_on.set()
        while run.poll() is None:
            prune_once()
            with suppress(ConflictError):  # S3 says so where a day is replaced in mid-read
                assert scan.select(pl.len()).collect().item() == 10
    assert run.returncode == 0
    prune_once()
    explained = store.explain(maker.INVENTORY, "V0")
    assert (explained.warnings, explained.fields["price"].value) == ([], 77)
    assert b"77" in explained.body("price")
    assert store.status(days=1).ok
    versions = [path.split("/")[6] for path in partitions.blobs.list(f"_meta/{maker.RAW_STOCK}")]
    assert set(versions) == {"checks", partitions.footer(maker.RAW_STOCK, maker.pipeline.today()).fingerprint}
