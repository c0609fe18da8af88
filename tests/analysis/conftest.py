import shutil

import pytest

import columnar_ingest as ci
from tests.analysis.helpers import story


@pytest.fixture
def store(tmp_path_factory):
    return ci.Store(story(tmp_path_factory))


@pytest.fixture
def copy(store, tmp_path):
    """The same days, to be changed."""
    return ci.Store(shutil.copytree(store.location, tmp_path / "copy"))
