import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import httpx

from columnar_ingest.assets import ui
from columnar_ingest.cli import main
from columnar_ingest.store.partitions import Partitions
from tests import acme as maker
from tests import clock

QUERY = """{
  runsOrError { ... on Runs { results { status } } }
  assetNodes { assetKey { path } assetMaterializations(limit: 1) { partition } }
}"""


def answer(port, server):
    with httpx.Client(timeout=60, trust_env=False) as client:
        while server.poll() is None:
            with suppress(httpx.TransportError):
                found = client.post(f"http://127.0.0.1:{port}/graphql", json={"query": QUERY}).json()["data"]
                if found["assetNodes"]:
                    return found
            time.sleep(0.3)
    raise AssertionError(f"The UI ended with {server.returncode}.")


def test_the_ui_shows_the_runs_that_the_command_line_made(acme, tmp_path):
    assert main(["run", maker.__file__, "--store", str(tmp_path), "--origin", acme.url]) == 0
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "columnar_ingest", "ui", maker.__file__, "--store", tmp_path, "--port", str(port)]
    # gRPC judges Python's deadlines by the machine's clock.
    with subprocess.Popen(command, env=clock.unshifted_environment(), start_new_session=True) as server:
        try:
            shown = answer(port, server)
        finally:
            os.killpg(server.pid, signal.SIGKILL)
    assert shown["runsOrError"]["results"] == [{"status": "SUCCESS"}]
    days = {"/".join(node["assetKey"]["path"]): node["assetMaterializations"] for node in shown["assetNodes"]}
    assert days[maker.INVENTORY] == [{"partition": str(maker.pipeline.today())}]


def test_each_maker_is_a_code_location_of_its_own(tmp_path):
    assert sorted(ui.locations([], Partitions(tmp_path))) == [
        "audi",
        "bmw",
        "dealer_com",
        "genesis",
        "gm",
        "hyundai",
        "kia",
        "tesla",
        "toyota",
    ]


def test_without_the_extra_the_message_names_it(monkeypatch, capsys):
    monkeypatch.setattr(ui, "find_spec", lambda _: None)
    assert main(["ui"]) != 0
    said = capsys.readouterr().err
    assert ".[ui]" in said
    assert "http://" not in said
