"""A role that owns nothing, with the grants that the manual lists."""

import asyncio
import re
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

import pytest

from columnar_ingest.catalog import history, migrations, reports
from columnar_ingest.errors import CatalogError
from tests.catalog.shop import Shop, item, items
from tests.servers import create_database, sql

MANUAL = Path(__file__).parents[2] / "docs/production.md"


@pytest.fixture
def role(servers):
    """The owner's URL, the role's name, and its URL."""
    owner, name = create_database(servers), f"sync_{uuid4().hex}"
    database = owner.rpartition("/")[2]
    [grants] = re.findall(r"```sql\n(GRANT.*?)```", MANUAL.read_text(), re.DOTALL)
    sql(owner, f"CREATE ROLE {name} LOGIN PASSWORD 'word'; REVOKE ALL ON DATABASE {database} FROM PUBLIC")
    sql(owner, grants.replace("TO sync", f"TO {name}").replace("DATABASE shop", f"DATABASE {database}"))
    return owner, name, re.sub(r"//.*@", f"//{name}:word@", owner)


def test_the_manuals_grants_are_enough_for_all_that_a_flow_and_its_operator_do(role, tmp_path):
    shop = Shop(role[2], tmp_path)
    with shop.database:
        assert shop.sync(items(range(30), color="red")).counts.inserted == 30
        changed = shop.sync([*items(range(28), color="blue", price="11.00 EUR"), item(28, price="ask us")]).counts
        assert (changed.updated, changed.rejected, changed.archived) == (28, 1, 1)
        assert [shop.sync(items(range(left))).status for left in (5, 4)] == ["held", "held"]
        assert shop.approve().counts.archived == 25
        assert shop.run(dry_run=True).status == "completed"
        assert reports.health(shop.database)[0].last_status == "completed"
        assert asyncio.run(shop.flow().undo()).counts.updated == 25
        assert shop.run().status == "held"
        assert asyncio.run(shop.flow().retire()).counts.archived == 29
        assert history.history(shop.database, shop.registry.flow("shop"), "p1", limit=1)[0]["kind"] == "archived"
        assert history.prune_changes(shop.database, timedelta(0)) > 0
        shop.registry.update_flow("shop", paused=True)
        shop.registry.update_merchant("shop", plan="free")
        assert reports.prune_timeline(shop.database, timedelta(0)) > 0
        with pytest.raises(CatalogError, match="permission denied"):
            shop.database.query("DELETE FROM catalog.product")
        before, after = migrations.migrate(shop.database)
        assert before == after


def test_a_missing_grant_is_named(role, tmp_path):
    owner, name, url = role
    shop = Shop(url, tmp_path)
    shop.sync([item(1)])
    shop.offer([item(1, price="2.00 EUR", color="red"), item(2)])
    for grant, named in [
        (f"TEMPORARY ON DATABASE {owner.rpartition('/')[2]}", "needs TEMPORARY on the database"),
        ("UPDATE ON SEQUENCE catalog.sku_id_seq", "needs UPDATE ON SEQUENCE catalog.sku_id_seq"),
        ("INSERT ON catalog.attribute", "needs SELECT, INSERT, DELETE ON catalog.attribute"),
        ("UPDATE ON catalog.sku", "needs SELECT, INSERT, UPDATE ON catalog.sku"),
        ("USAGE ON SCHEMA catalog", "needs USAGE ON SCHEMA catalog"),
    ]:
        flow = shop.flow()
        sql(owner, f"REVOKE {grant} FROM {name}")
        with shop.database:
            assert named in asyncio.run(flow.run()).message
        sql(owner, f"GRANT {grant} TO {name}")
    with shop.database:
        assert shop.run().counts.inserted == 1
