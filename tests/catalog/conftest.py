import pytest

from tests.catalog.shop import Shop
from tests.servers import database_url, redis_url, servers  # noqa: F401


@pytest.fixture
def shop(database_url, tmp_path):  # noqa: F811
    shop = Shop(database_url, tmp_path)
    with shop.database:
        yield shop
