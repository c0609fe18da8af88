import pytest

import columnar_ingest as ci
from columnar_ingest.testing.servers import temporary_servers

pytest.register_assert_rewrite("tests.release.helpers")

from tests.release.helpers import unpacked  # noqa: E402


@pytest.fixture(scope="session")
def private_servers():
    with temporary_servers() as servers:
        yield servers


@pytest.fixture
def store(tmp_path):
    return ci.Store(unpacked("store", tmp_path / "store"))
