import json
import socket

import pytest

import columnar_ingest as ci
from columnar_ingest.cli import main
from columnar_ingest.testing import Catalogue, Origin
from tests.draft.helpers import cars, get
from tests.raw.helpers import write_har


@pytest.fixture
def capture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = {"items": cars(45)[:20], "total": 45, "note": "\x1b[2J"}
    entries = [
        get("/cars?offset=0&limit=20", page, headers={"x-api-key": "s3cr3t-key"}),
        get("/filters", [{"value": "a"}]),
    ]
    return write_har(tmp_path, entries).name


def test_a_capture_is_drafted_with_no_network_and_then_imported_and_run_unedited(capture, capfd, monkeypatch):
    with monkeypatch.context() as offline:
        offline.setattr(socket, "socket", None)
        assert main(["draft", capture, "-o", "acme.py", "--oem", "acme", "--market", "fr"]) == 0
    said = capfd.readouterr().out

    for part in ("offset (offset)", "filters (1): filters", "ACME_API_KEY", "a second page; the last page"):
        assert part in said
    assert main(said.splitlines()[-1].split()[1:]) == 0
    assert ci.Store().scan("acme/fr/consolidated/cars").collect().height == 20

    monkeypatch.setenv("ACME_API_KEY", "another")
    capfd.readouterr()
    with Origin({"/cars": Catalogue(cars(45))}) as origin:
        assert main(["run", "acme.py", "--origin", origin.url, "--strict", "--json"]) == 0
    assets = json.loads(capfd.readouterr().out)["assets"]
    assert assets["acme/fr/consolidated/cars"] == {"rows": 45, "completeness": "complete"}


def test_a_file_is_overwritten_only_with_force(capture, tmp_path, capfd):
    (file := tmp_path / "acme.py").write_text("mine")

    assert main(["draft", capture, "-o", "acme.py", "--json"]) == 1
    assert "--force" in json.loads(capfd.readouterr().out)["error"]
    assert file.read_text() == "mine"
    assert main(["draft", capture, "-o", "acme.py", "--force", "--json", "--only", "cars,filters"]) == 0
    summary = json.loads(capfd.readouterr().out)
    assert (summary["pipeline"], [one["name"] for one in summary["collections"]]) == ("acme/us", ["cars", "filters"])


@pytest.mark.parametrize(
    ("arguments", "code", "why"),
    [
        (["--oem", 'a"b'], 1, "cannot name an oem"),
        (["-o", "acme.har"], 2, "ends in .py"),
        (["--only", "vans"], 1, "cars"),
    ],
)
def test_a_wrong_argument_is_named_and_nothing_is_written(capture, tmp_path, capfd, arguments, code, why):
    assert main(["draft", capture, *arguments]) == code
    assert why in capfd.readouterr().err
    assert [file.name for file in tmp_path.iterdir()] == [capture]
