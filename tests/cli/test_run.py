import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import columnar_ingest as ci
from columnar_ingest import assets
from columnar_ingest.cli import main
from columnar_ingest.testing import Reply
from tests import acme as maker
from tests.acme import GRAPH, INVENTORY, RAW_SEARCH, RAW_STOCK


@pytest.fixture
def run(acme, tmp_path, capfd):
    def invoke(*arguments, pipeline=maker.__file__):
        origin = [] if "--from-raw" in arguments else ["--origin", acme.url]
        code = main(["run", pipeline, "--store", str(tmp_path), *origin, *arguments])
        out, err = capfd.readouterr()
        return code, json.loads(out) if "--json" in arguments else out, err

    return invoke


def test_warnings_exit_0_unless_strict_and_the_json_is_one_document(acme, run):
    acme.graph[0]["msrp"] = "call us"
    code, document, _ = run("--json")
    assert (code, list(document), document["day"]) == (0, ["day", "assets", "checks"], str(maker.pipeline.today()))
    assert document["assets"][INVENTORY] == {"rows": 10, "completeness": "complete"}
    [failed] = [check for check in document["checks"] if not check["passed"]]
    assert (failed["asset"], failed["name"], failed["severity"]) == (GRAPH, "rejects", "WARN")
    assert failed["metadata"]["samples"][0]["text"] == "call us"
    acme.requests.clear()
    assert (run("--from-raw", "--strict")[0], acme.requests) == (1, [])


def test_a_source_that_gave_nothing_exits_1_comes_first_and_stops_no_other(acme, run, tmp_path):
    acme.inject(lambda *_: Reply("\x1b[2J[bold]down", 503), path="/stock", times=None)
    code, out, _ = run()
    assert code == 1
    assert out.startswith("Raw trouble")
    assert out.index(RAW_STOCK) < out.index(RAW_SEARCH) < out.index("cross_source_overlap")
    assert "\x1b" not in out
    assert ci.Store(tmp_path).scan(INVENTORY).collect()["sources"].to_list() == [["scs"]] * 10


def test_a_missing_key_costs_only_its_own_source_and_doubts_are_told(acme, run, tmp_path):
    text = Path(maker.__file__).read_text().replace('total="result.total"', 'total="result.totl"')
    text = text.replace('records="cars",', 'records="cars", auth=Bearer("ACME_ABSENT_KEY"),')
    (file := tmp_path / "keyed.py").write_text(f"from columnar_ingest.http import Bearer\n{text}")
    code, out, _ = run(pipeline=str(file))
    assert code == 1
    assert "ACME_ABSENT_KEY is not set" in out
    assert "raw/scs_search: no page states a total at 'result.totl'" in out
    assert ci.Store(tmp_path).scan(INVENTORY).collect()["sources"].to_list() == [["scs"]] * 10


def test_a_market_that_cannot_start_stops_no_other(run, monkeypatch):
    unborn = replace(maker.pipeline, market="de", start="2999-01-01")
    monkeypatch.setattr("columnar_ingest.cli.run.pipelines_named", lambda _: [unborn, maker.pipeline])
    code, document, _ = run("--json")
    assert (code, document["assets"][INVENTORY]) == (1, {"rows": 10, "completeness": "complete"})
    assert "before acme/de starts" in document["error"]


@pytest.mark.parametrize(
    ("pipeline", "arguments", "code", "message"),
    [
        (maker.__file__, ["--day", "2024-01-01"], 1, "filed under the wrong date"),
        (maker.__file__, ["--day", "2024-01-01", "--from-raw"], 1, "has no raw for 2024-01-01"),
        (maker.__file__, ["--day", "01/02/2024"], 2, "YYYY-MM-DD"),
        (maker.__file__, ["--from-raw", "--refetch"], 2, "fetches nothing"),
        (maker.__file__, ["--origin", "127.0.0.1:9"], 1, "must start with http"),
        ("toyota", [], 1, "fed by import only"),
        ("toyoda", [], 2, "Did you mean 'toyota'"),
        ("absent.py", [], 2, "no file absent.py"),
        (ci.__file__, [], 1, "is not defined"),
    ],
)
def test_a_run_that_cannot_start_says_why_in_json_too(acme, run, pipeline, arguments, code, message):
    exit_code, document, err = run("--json", *arguments, pipeline=pipeline)
    assert (exit_code, acme.requests) == (code, [])
    assert message in document["error"]
    assert message in " ".join(err.split())


def loaded_by(source):
    script = f"import sys\n{source}\nprint(*sys.modules, file=sys.stderr)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr.split()
    )


def test_importing_and_help_load_nothing_heavy():
    heavy = {"dagster", "boto3", "saq", "adbc_driver_manager"}
    assert not loaded_by("from columnar_ingest import *") & heavy
    assert not loaded_by("from columnar_ingest.cli import main; assert main(['--help']) == 0") & {*heavy, "polars"}


def test_the_public_names_are_these():
    declaring = "Check Entity ForeignKey Match Overlap Pipeline Source Transform path"
    fetching = "Cursor Header LinkHeader NextLink NoMatch Offset PageNumber PastEnd Request Retry Throttle"
    names = f"{declaring} {fetching} distributed_throttle IngestError Store Verdict".split()
    assert sorted(getattr(ci, name).__name__ for name in ci.__all__) == sorted(names)
    assert assets.__all__ == ["PipelineComponent", "RunReport", "definitions", "materialize"]


def test_a_command_runs_when_its_output_began_as_a_file_and_is_now_a_pipe(tmp_path):
    script = "import os; from columnar_ingest.cli import main; os.dup2(2, 1); raise SystemExit(main(['--version']))"
    with (tmp_path / "out").open("w") as file:
        done = subprocess.run([sys.executable, "-c", script], stdout=file, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, "version" in done.stderr) == (0, True)
