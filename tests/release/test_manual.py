"""The Python examples of the release's manual still run. Each file has one page's, in order."""

import os
import runpy
import shutil
import time
from contextlib import chdir
from unittest import mock

import pytest

from tests.release.helpers import FIXTURES


def run(page, folder):
    folder.mkdir()
    with chdir(folder), mock.patch.dict(os.environ):
        runpy.run_path(str(shutil.copy(page, folder / "example.py")), run_name="__main__")


@pytest.mark.parametrize("page", sorted(FIXTURES.glob("manual/*.txt")), ids=lambda page: page.stem)
def test_examples_run(page, tmp_path):
    hour = time.time() // 3600
    try:
        run(page, tmp_path / "first")
    except Exception:
        # The examples fetch today in zones of their own, so one may have been overtaken by midnight.
        if time.time() // 3600 == hour:
            raise
        run(page, tmp_path / "again")
