"""The chaos harness in its short form. `make chaos` is the long one."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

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


def test_both_jobs_hold_under_faults_that_really_land(tmp_path):
    code, said = chaos(tmp_path, "--schedules", "4")
    assert code == 0, said
    assert "4 schedules (1 command, 2 daily, 1 flows)" in said
    landed = set(re.findall(r"^ *[1-9][\d,]*  (.*)", said, re.MULTILINE))
    faults = {"answers spoiled", "runs killed", "runs that met a full disk"}
    assert landed >= {*faults, "partitions read, complete", "loads read, complete", "archivings checked"}, said


def test_it_fails_without_a_guard_and_says_how_to_replay(tmp_path):
    code, said = chaos(tmp_path, "--seed", "13", "--schedules", "1", "--without", "counting")
    assert code == 1
    assert "FAILED seed 13: TRUTH" in said
    assert "Replay: python -m chaos --seed 13 --schedules 1 --without counting" in said
