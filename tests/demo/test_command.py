import os
import re
import shlex
import subprocess
import sys
from datetime import timedelta

import pytest

import columnar_ingest as ci
from columnar_ingest.cli import main
from columnar_ingest.demo import fill_store
from columnar_ingest.demo.lot import stock
from columnar_ingest.testing import Origin

INVENTORY = "audi_demo/us/consolidated/inventory"

pytestmark = pytest.mark.timeout(600)


def test_the_demo_runs_whole_suggests_what_works_and_can_run_again(tmp_path, monkeypatch, capsys):
    with Origin() as dynamodb:
        settings = {
            "DISTRIBUTED_THROTTLE_TABLE": "distributed-throttle",
            "DYNAMODB_LOCAL_ENDPOINT": dynamodb.url,
            "AUDI_SCS_TOKEN": "the-users-own-token",
        }
        command = [sys.executable, "-m", "columnar_ingest", "demo", "--days", "2"]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert dynamodb.requests == []
    assert "is generated" in done.stdout.splitlines()[0]
    assert "met 5 planted faults" in done.stdout
    assert set(re.findall(r"WARN +\S+ +(\w+)", done.stdout)) == {
        "cross_source_discrepancies",
        "rejects",
        "unresolved_refs",
    }
    # Inserted, updated, unchanged and archived by the second sync.
    assert re.search(r"cars-90A01 +0 +2 +\d+ +1 ", done.stdout)

    monkeypatch.chdir(tmp_path)
    days = ci.Store().partitions(INVENTORY).sort("day").collect()
    assert days["verdict"].to_list() == ["short", "unknown", "complete"]
    today = days["day"][-1]
    for day, cars in ((today - timedelta(1), stock(today - timedelta(1))), (today, stock(today, evening=True))):
        stored = ci.Store().scan(INVENTORY, day).select("vin", "price").collect()
        assert dict(stored.rows()) == {car.vin: car.price for car in cars}

    *commands, ui = map(shlex.split, re.findall(r"^  \S*columnar-ingest (.+)", done.stdout, re.MULTILINE))
    assert ui == ["ui"]
    assert {words[0]: main(words) for words in commands} == {"status": 0, "diff": 0, "explain": 0, "report": 0}
    exec("\n".join(line.strip() for line in done.stdout.partition("Or in Python:")[2].splitlines()), {})
    assert "Q6 e-tron" in capsys.readouterr().out

    monkeypatch.delenv("AUDI_SCS_TOKEN", raising=False)
    past = {file: file.stat().st_mtime_ns for file in tmp_path.glob(f"data/{INVENTORY}/day={today - timedelta(1)}/*")}
    again = fill_store(days=1)
    assert again.assets[INVENTORY].rows == len(stock(again.day))
    assert [file.stat().st_mtime_ns == written for file, written in past.items()] == [True]
    assert "AUDI_SCS_TOKEN" not in os.environ
