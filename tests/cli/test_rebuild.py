"""`run --from-raw` over many days, `--stale`, and what `status` says of days that are out of date."""

import json
import os
import pty
import shutil
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime, time

import dagster as dg
import polars as pl
import pytest

import columnar_ingest as ci
from chaos.daily.stages import run_day
from columnar_ingest.assets import definitions, materialize
from columnar_ingest.cli import main
from columnar_ingest.pipeline import checks
from columnar_ingest.pipeline.pipeline import load_pipelines
from columnar_ingest.pipeline.rebuilding import rebuild_day
from columnar_ingest.pipeline.staleness import Staleness
from columnar_ingest.store.partitions import Partitions
from tests import acme as maker
from tests.lot import STOCK, Lot, cars, day, declared, source
from tests.raw.test_remembering import Service, enriched, in_threes

PRICED = "declared({'price': 'price'})"


class Project:
    """Three days, the third of March left out, and a file that declares the pipeline."""

    def __init__(self, lot, folder, capfd):
        self.lot, self.file, self._capfd = lot, folder / "maker.py", capfd

    def declare(self, code):
        imports = "import polars as pl\nimport columnar_ingest as ci\nfrom tests.lot import declared, source\n"
        self.file.write_text(f"{imports}pipeline = {code}\n")

    def command(self, name, *arguments):
        code = main([name, str(self.file), "--store", str(self.lot.folder), *arguments])
        out, errors = self._capfd.readouterr()
        return code, json.loads(out) if "--json" in arguments else out + errors

    def rebuilt(self, *arguments):
        code, document = self.command("run", "--from-raw", "--json", *arguments)
        assert code == 0, document
        return [int(one["day"][-2:]) for one in document["days"]]


@pytest.fixture(scope="module")
def three_days(tmp_path_factory):
    with Lot(tmp_path_factory.mktemp("days")) as lot:
        for number in (1, 2, 4):
            lot.run(number, site=cars(30, price=f"{number}00"))
    return lot.folder


@pytest.fixture
def project(three_days, tmp_path, capfd):
    with Lot(shutil.copytree(three_days, tmp_path / "store")) as lot:
        project = Project(lot, tmp_path, capfd)
        project.declare("declared()")
        yield project


def test_a_range_gives_every_day_the_new_column_and_lists_those_without_raw(project):
    project.declare(PRICED)
    code, document = project.command("run", "--from-raw", "--day", "2026-03-01..2026-03-05", "--json")
    assert (code, document["skipped"], document["failed"]) == (0, ["2026-03-03", "2026-03-05"], [])
    assert [one["assets"][STOCK] for one in document["days"]] == [{"rows": 30, "completeness": "complete"}] * 3
    assert project.lot.store.scan(STOCK).filter(vin="V000").collect()["price"].to_list() == ["100", "200", "400"]
    assert project.command("run", "--from-raw", "--day", "2026-03-02..")[1].splitlines() == [
        "acme/us: rebuilt 2 days.",
        "  complete (2): 2026-03-02, 2026-03-04",
        "  passed over, with no raw (1): 2026-03-03",
    ]
    assert project.lot.requests == []


def test_a_day_that_fails_stops_no_other_and_stays_out_of_date(project):
    project.declare(
        "declared({'price': 'price'}, checks=[ci.Check('odd', (pl.col('price') != '200').all(), blocking=True)])"
    )
    (project.lot.folder / "acme/us/raw/site/day=2026-03-01/data.parquet").write_bytes(b"cut")
    code, document = project.command("run", "--from-raw", "--day", "..", "--json")
    assert (code, [one["day"] for one in document["days"]]) == (1, ["2026-03-04"])
    assert ["Parquet" in one["error"] for one in document["failed"]] == [True, False]
    assert document["error"] == "2 days failed: 2026-03-01..2026-03-02."
    code, out = project.command("run", "--from-raw", "--stale")
    assert (code, "rebuilt 0 days" in out) == (1, True)
    assert "Error: 2026-03-02 failed: acme/us/consolidated/stock: The blocking check odd" in out
    project.command("mark", "--day", "2026-03-01..2026-03-02", "--bad", "--reason", "the site was down")
    assert project.rebuilt("--stale") == []
    project.command("mark", "--day", "2026-03-02", "--clear")
    assert [one["day"] for one in project.command("run", "--from-raw", "--stale", "--json")[1]["failed"]] == [
        str(day(2))
    ]


@pytest.mark.parametrize(
    ("code", "days"),
    [
        (PRICED, [1, 2, 4]),
        ("declared(sources=[source(total='total')])", [1, 2, 4]),
        ("declared(transform={'where': ci.path('vin') != 'V000'})", [1, 2, 4]),
        ("declared(checks=[ci.Check('plenty', pl.len() > 10)])", [1, 2, 4]),
        ("declared(sources=[source(), source('partner', start='2026-03-04')])", [4]),
        ("declared(sources=[source('partner', end='2026-03-01'), source()])", [1]),
        ("declared(sources=[source(), source('partner', start='2026-03-05')])", []),
        ("declared(sources=[source(start='2026-03-01', end='2026-03-04', concurrency=1, timeout=5)])", []),
    ],
)
def test_stale_rebuilds_the_days_that_a_change_touches_and_then_none(project, code, days):
    assert project.rebuilt("--stale") == []
    project.declare(code)
    [status] = project.command("status", "--stale", "--json")[1]["pipelines"]
    assert list(status["out_of_date"]) == [str(day(number)) for number in days]
    assert project.rebuilt("--stale") == days
    assert project.rebuilt("--stale", "--day", "2026-03-01..2026-03-04") == []


def test_days_that_a_new_source_makes_short_are_mended_by_the_start_that_is_advised(project):
    project.declare("declared(sources=[source(), source('partner')])")
    code, out = project.command("run", "--from-raw", "--stale")
    assert (code, "short (3): 2026-03-01..2026-03-02, 2026-03-04" in out, "give it a start=" in out) == (0, True, True)
    project.declare("declared(sources=[source(), source('partner', start='2026-03-05')])")
    assert project.rebuilt("--stale") == [1, 2, 4]
    assert set(project.lot.store.partitions().collect()["verdict"]) == {"complete"}


def test_a_day_whose_raw_has_changed_is_out_of_date(project):
    project.lot.feeds["site"] = cars(29)
    tiers = [folder for folder in project.lot.folder.glob("acme/us/*/*/day=2026-03-02") if "raw" not in folder.parts]
    kept = {file: file.read_bytes() for folder in tiers for file in folder.iterdir()}
    run_day(declared(), project.lot.folder, day(2), origin=project.lot.url, refetch=True)
    for file, content in kept.items():
        file.write_bytes(content)
    assert project.rebuilt("--stale") == [2]
    assert project.lot.store.scan(STOCK, day(2)).collect().height == 29


def with_a_second_list():
    """The decoder is also to be asked about a list that ended on the first day."""
    [stock] = enriched().entities
    site, specs = stock.transforms
    old = ci.Transform("old", source("old", end=day(1)), {"vin": "vin"})
    decoder = replace(specs.source, requests=lambda cars, _: in_threes(cars), after=[site, old])
    return ci.Pipeline("acme", "us", [replace(stock, transforms=[site, old, replace(specs, source=decoder)])])


def test_a_day_that_reuses_the_answers_of_one_that_is_rebuilt_follows_in_the_same_call(tmp_path, capfd):
    with Service(tmp_path / "store") as service:
        for number, listed in enumerate(("AB", "AC", "DE"), 1):
            service.run(number, listed)
    project = Project(service, tmp_path, capfd)
    project.file.write_text(f"from {__name__} import with_a_second_list\npipeline = with_a_second_list()\n")
    assert list(project.command("status", "--stale", "--json")[1]["pipelines"][0]["out_of_date"]) == [str(day(1))]
    assert (project.rebuilt("--stale"), project.rebuilt("--stale")) == ([1, 2], [])


@pytest.mark.parametrize("at", ["drift", "unresolved_refs"])
def test_an_interrupted_rebuild_resumes_with_the_day_that_it_was_at(project, monkeypatch, at):
    result = checks.CheckDefinition.result

    def interrupted(check, subject):
        if (check.name, subject.day) == (at, day(2)):
            raise KeyboardInterrupt
        return result(check, subject)

    project.declare(PRICED)
    with monkeypatch.context() as patch:
        patch.setattr(checks.CheckDefinition, "result", interrupted)
        code, document = project.command("run", "--from-raw", "--stale", "--json")
    assert (code, document["error"], len(document["days"])) == (1, "Interrupted.", 1)
    assert project.rebuilt("--stale") == [2, 4]


def test_status_shows_a_changed_declaration_and_raises_no_alarm_for_it(project):
    def status(pipeline):
        now = datetime.combine(day(4), time(18), UTC)
        return project.lot.store.status(days=4, now=now, declared=[pipeline]).pipelines[0]

    assert status(declared()).out_of_date == {}
    changed = status(declared({"price": "price"}))
    assert (list(changed.days.values()), changed.ok) == (["stale", "stale", "missing", "stale"], True)
    project.declare("declared({'price': 'price'}, sources=[source(end='2026-03-04')])")
    project.rebuilt("--day", "2026-03-04..2026-03-04")
    assert project.command("status")[0] == 0
    code, out = project.command("status", "--stale")
    assert (code, "acme/us is out of date on 2026-03-01..2026-03-02." in out) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "code", "told"),
    [
        (["--day", "2026-03-01..2026-03-02"], 2, "need --from-raw"),
        (["--stale"], 2, "need --from-raw"),
        (["--from-raw", "--day", "2026-03-02..2026-03-01"], 2, "before it starts"),
        (["--from-raw", "--day", "2026-03-01..March"], 2, "'March' is not a day"),
        (["--from-raw", "--day", "0001-01-01..2026-02-28"], 1, "no raw of acme/us for 0001-01-01..2026-02-28"),
    ],
)
def test_a_range_that_cannot_be_meant_is_refused(project, arguments, code, told):
    found, document = project.command("run", *arguments, "--json")
    assert (found, told in document["error"]) == (code, True)


def test_a_backfill_in_dagster_brings_days_up_to_date_too(project):
    project.declare("declared({'price': 'price'}, sources=[source(), source('partner', start='2026-03-05')])")
    [pipeline] = load_pipelines(str(project.file))
    job = definitions(pipeline, store=project.lot.folder).resolve_job_def("acme_us")
    with dg.instance_for_test() as instance:
        assert job.execute_in_process(partition_key="2026-03-02", instance=instance).success
    assert project.rebuilt("--stale") == [1, 4]


def test_a_day_is_rebuilt_as_dagster_would(acme, any_store):
    acme.graph[0]["msrp"] = "call us"
    pipeline = ci.Pipeline("acme", "us", [maker.inventory_with(), maker.dealers])
    materialize(pipeline, store=any_store, origin=acme.url)
    partitions, today = Partitions(any_store), pipeline.today()
    assert Staleness(pipeline, partitions).reason(today) is None
    theirs, ours = materialize(pipeline, store=any_store, from_raw=True), rebuild_day(pipeline, partitions, today)
    assert (ours.assets, ours.errors, ours.unwritten) == (theirs.assets, {}, [])
    assert sorted(map(summary, ours.checks)) == sorted(map(summary, theirs.checks))


def summary(check):
    return check.asset, check.name, check.passed, check.summary


def test_a_terminal_gets_a_bar_and_another_process_finds_nothing_to_do(project):
    project.declare("declared({'price': ci.path('price').str.strip_chars('$')}, {'price': pl.Int64})")
    reader, writer = pty.openpty()
    command = [sys.executable, "-m", "columnar_ingest", "--store", project.lot.folder, "run", project.file]
    terminal = os.environ | {"TERM": "xterm"}
    subprocess.run(
        [*command, "--from-raw", "--stale"], stdout=subprocess.DEVNULL, stderr=writer, env=terminal, check=True
    )
    os.close(writer)
    with os.fdopen(reader, "rb", buffering=0) as screen:
        assert b"/3" in screen.read(2**16)
    assert project.rebuilt("--stale") == []
    assert project.lot.store.scan(STOCK).collect_schema()["price"] == pl.Int64
