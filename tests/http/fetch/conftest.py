import pytest

from columnar_ingest.testing import Origin


@pytest.fixture
def origin():
    with Origin() as served:
        yield served
