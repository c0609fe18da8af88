"""The chaos harness in its short form. `make chaos` is the long one."""

import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

from chaos.guards import GUARDS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the harness needs Linux")


def chaos(scratch, *arguments):
    done = subprocess.run(
        [sys.executable, "-m", "chaos", *arguments],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"TMPDIR": str(scratch)},
        capture_output=True,
        text=True,
    )
    return done.returncode, done.stdout + done.stderr


def landed_in(said):
    return set(re.findall(r"^ *[1-9][\d,]*  (.*)", said, re.MULTILINE))


def test_both_jobs_hold_under_faults_that_really_land(tmp_path):
    code, said = chaos(tmp_path, "--schedules", "4")
    assert code == 0, said
    assert "4 schedules (1 command, 2 daily, 1 flows)" in said
    faults = {"answers spoiled", "runs killed", "runs that met a full disk"}
    assert landed_in(said) >= {*faults, "partitions read, complete", "loads read, complete", "archivings checked"}, said


def test_both_jobs_hold_against_lies_on_s3_and_with_a_silent_server(tmp_path):
    code, said = chaos(tmp_path, "--seed", "4", "--schedules", "4")
    assert code == 0, said
    assert "4 schedules (1 days, 1 feeds, 1 s3, 1 silence)" in said
    kinds = {what.partition(":")[0] for what in landed_in(said)}
    assert kinds >= {"lies in paging", "lies in a day", "lies in a feed", "honest lists", "honest days"}, said
    assert kinds >= {"scans on S3 with the day replaced", "scans on S3 with a read cut"}, said
    assert kinds >= {"silent connections to PostgreSQL", "holders that ended themselves"}, said


def test_a_kill_in_the_middle_of_a_refresh_loses_no_token(tmp_path):
    code, said = chaos(tmp_path, "--only", "tokens", "--schedules", "1")
    assert code == 0, said
    assert "token refreshes: killed at the grant" in landed_in(said)


def test_an_undo_that_is_killed_is_whole_or_absent(tmp_path):
    code, said = chaos(tmp_path, "--only", "undo", "--schedules", "1")
    assert code == 0, said
    assert "undos killed while writing" in landed_in(said), said


@pytest.mark.parametrize("name", [name for guard in GUARDS.values() for name in guard.replacements])
def test_a_guard_names_something_that_the_product_has(name):
    assert pkgutil.resolve_name(f"columnar_ingest.{name}")


@pytest.mark.parametrize(("guard", "seed"), [("signs", 4), ("feed-ids", 5)])
def test_a_lie_is_noticed_once_the_product_believes_it(tmp_path, guard, seed):
    code, said = chaos(tmp_path, "--seed", str(seed), "--schedules", "1", "--without", guard)
    assert code == 1
    assert f"FAILED seed {seed}: {GUARDS[guard].upholds.name}" in said


def test_it_fails_without_a_guard_and_says_how_to_replay(tmp_path):
    code, said = chaos(tmp_path, "--seed", "13", "--schedules", "1", "--without", "counting")
    assert code == 1
    assert "FAILED seed 13: TRUTH" in said
    assert "Replay: python -m chaos --seed 13 --schedules 1 --without counting" in said
