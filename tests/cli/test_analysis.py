"""`status`, `diff`, `explain` and `report`."""

import json
import subprocess
import sys

import pytest

from chaos.daily.stages import run_day
from columnar_ingest.cli import main
from tests import acme as maker
from tests.acme import INVENTORY, RAW_STOCK, pipeline
from tests.analysis.helpers import HOSTILE, story


@pytest.fixture
def run(tmp_path_factory, capfd):
    def invoke(*arguments, store=None):
        store = store or story(tmp_path_factory)
        capfd.readouterr()
        code = main([*map(str, arguments), "--store", str(store)])
        out, err = capfd.readouterr()
        return code, json.loads(out) if "--json" in arguments else out, err

    return invoke


def test_status_exits_0_for_warnings_unless_strict(acme, run, tmp_path):
    acme.graph[0]["msrp"] = "call us"
    run_day(pipeline, tmp_path, origin=acme.url)
    code, out, _ = run("status", store=tmp_path)
    assert (code, "rejects: 1 rejected" in out, out.splitlines()[-1]) == (0, True, "No alarms.")
    assert run("status", "--strict", store=tmp_path)[0] == 1
    assert run("status", maker.__file__, store=tmp_path)[0] == 0


def test_status_exits_1_when_a_pipeline_has_stopped(run):
    code, document, _ = run("status", "acme", "--days", 3, "--due", "00:00", "--json")
    [one] = document["pipelines"]
    assert (code, document["ok"], one["state"], one["latest"]) == (1, False, "missing", "2026-03-05")
    assert list(one["days"].values()) == ["missing"] * 3


def test_status_exits_1_for_an_empty_store_or_an_unknown_pipeline(run, tmp_path):
    assert run("status", store=tmp_path)[:2] == (1, f"No pipeline has stored a day in {tmp_path}.\n")
    code, document, _ = run("status", "bolt", "--json")
    assert (code, document["ok"], "There is no bolt" in document["error"]) == (1, False, True)


def test_diff_defaults_to_the_two_latest_days_and_says_when_one_is_not_complete(run):
    code, out, _ = run("diff", "acme")
    assert code == 0
    assert "2026-03-03 (10 rows, short) to 2026-03-05 (11 rows, complete)" in out
    assert "2026-03-03 is short, not complete" in out


def test_diff_as_json_counts_by_field(run):
    _, document, _ = run("diff", INVENTORY, "2026-03-01", "2026-03-02", "--json", "--examples", 1)
    assert [document[name] for name in ("added", "removed", "gone", "changed")] == [1, 1, 1, 4]
    price = document["fields"]["price"]
    assert (price["changed"], price["source_switches"], len(price["examples"])) == (3, 1, 1)
    assert document["before"] == {"day": "2026-03-01", "rows": 13, "verdict": "complete"}


def test_explain_shows_the_winner_the_others_and_the_response(run):
    code, out, _ = run("explain", "acme/us", "V1", "--day", "2026-03-01")
    assert (code, f"[1] {RAW_STOCK}, row 0" in out) == (0, True)
    assert "price 101.00 graph [1] scs [2]: 95.00" in " ".join(out.split())
    assert json.loads(run("explain", "acme", "V9", "--body", "price")[1])["cars"][1]["msrp"] == 109


def test_a_makers_text_is_verbatim_in_json_and_harmless_on_a_terminal(run):
    assert run("explain", "acme", "V6", "--json")[1]["fields"]["dealer_id"]["value"] == HOSTILE
    out = run("explain", "acme", "V6")[1]
    assert ("\x1b" in out, "[bold]" in out) == (False, True)


def test_report_prints_where_it_wrote(run, tmp_path):
    page = tmp_path / "new" / "page.html"
    assert run("report", "-o", page, "--json")[:2] == (0, {"path": str(page)})
    assert "acme/us" in page.read_text()


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["diff", "acme", "03/01/2026"], 2, "YYYY-MM-DD"),
        (["diff", "acme", "2026-03-04"], 1, "no partition for 2026-03-04"),
        (["explain", "acme", "V404"], 1, "no entity 'V404'"),
        (["explain", "acme", "V1", "--body", "price"], 2, "does not go with --json"),
        (["status", "--days", "99999999"], 1, "from 1 to 3660 days"),
        (["report", "bolt"], 1, "There is no bolt"),
    ],
)
def test_a_failure_is_one_json_document_with_its_cause(run, arguments, code, message):
    found, document, err = run(*arguments, "--json")
    assert (found, message in document["error"], message in err) == (code, True, True)


def test_the_commands_load_no_dagster(tmp_path_factory, tmp_path):
    script = (
        "import sys; from columnar_ingest.cli import main\n"
        "assert [main(['--store', sys.argv[1], *one]) for one in (['report'], ['explain', 'acme', 'V1'])] == [0, 0]\n"
        "assert not {'dagster', 'boto3', 'httpx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, story(tmp_path_factory)], check=True, cwd=tmp_path)
