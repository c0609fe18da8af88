import pytest

from columnar_ingest.catalog.database import Database
from tests.servers import create_database


@pytest.fixture(scope="session")
def common_url(servers):
    return create_database(servers)


@pytest.fixture
def database(common_url):
    """Not emptied between tests, each of which has flows of its own."""
    with Database(common_url) as database:
        yield database
