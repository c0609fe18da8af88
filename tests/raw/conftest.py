import pytest

from columnar_ingest.testing import Origin
from tests.raw.helpers import Day


@pytest.fixture
def origin():
    with Origin() as served:
        yield served


@pytest.fixture
def day(tmp_path):
    return Day(tmp_path / "store")
