import asyncio
import re
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest
from alembic.script import ScriptDirectory

from columnar_ingest.catalog import Database, Registry, Settings, migrations
from columnar_ingest.catalog.database import REVISION
from columnar_ingest.errors import ConfigurationError, IngestError
from columnar_ingest.store.layout import asset_folder
from columnar_ingest.worker.process import lock_state
from tests.relay import Relay
from tests.servers import create_database, sql


def test_the_code_expects_the_newest_migration():
    assert ScriptDirectory(str(Path(migrations.__file__).parent)).get_heads() == [REVISION]


def test_an_unmigrated_database_says_what_to_run_and_migrating_twice_changes_nothing(servers):
    with Database(create_database(servers, "template1").replace("postgresql:", "postgresql+asyncpg:")) as database:
        with pytest.raises(ConfigurationError, match="db migrate"):
            Registry(database).flows()
        assert [migrations.migrate(database) for _ in range(2)] == [(None, REVISION), (REVISION, REVISION)]
        assert Registry(database).flows() == []


def test_threads_that_migrate_at_once_keep_to_their_own_databases(servers):
    databases = [Database(create_database(servers, "template1")) for _ in range(3)]
    with ThreadPoolExecutor() as threads:
        assert list(threads.map(migrations.migrate, databases)) == [(None, REVISION)] * 3
    assert [Registry(database).flows() for database in databases] == [[]] * 3


@pytest.mark.parametrize("pooled", [False, True])
def test_statements_are_prepared_only_on_a_direct_connection(database_url, pooled):
    """PgBouncer sends a BackendKeyData message of its own making, since a client has no one server process."""
    with Relay(database_url) as relay, Database(relay.url) as database:
        if pooled:
            relay.rewrite = lambda data: re.sub(rb"(?s)(?<=K\0\0\0\x0c)....", b"\x7f\0\0\1", data)
        counts = [database.query("SELECT count(*) FROM pg_prepared_statements")[0]["count"] for _ in range(10)]
    assert counts[-1] == (0 if pooled else 1)


def test_a_database_from_a_newer_release_is_left_alone(database_url):
    sql(database_url, "UPDATE catalog.alembic_version SET version_num = '9999'")
    with pytest.raises(ConfigurationError, match="newer columnar-ingest"):
        migrations.migrate(Database(database_url))


def test_many_threads_share_two_connections(database_url):
    with Database(database_url) as database, ThreadPoolExecutor(8) as threads:
        rows = threads.map(database.query, ["SELECT pg_backend_pid() AS pid, pg_sleep(0.01)"] * 16)
        assert len({row["pid"] for [row] in rows}) <= 2


def test_the_types_are_read_for_the_first_load_only(database_url):
    sent, counts = bytearray(), []
    with Relay(database_url) as relay, Database(relay.url) as database:
        relay.rewrite = lambda data: sent.extend(data) or data
        for _ in range(3):
            with database.session():
                counts.append(sent.count(b"typreceive"))
            database.close()
    assert counts[0] == counts[2] > 0


def test_the_lent_arrow_connection_commits_by_itself_and_knows_a_new_type(database_url):
    with Database(database_url) as database:
        with database.session():
            sql(database_url, "CREATE DOMAIN stock AS bigint; CREATE TABLE shelf (count stock)")
        with database.arrow() as connection, connection.cursor() as cursor:
            cursor.adbc_ingest("shelf", pl.DataFrame({"count": [7]}), mode="append")
            assert sql(database_url, "TABLE shelf") == [(7,)]
            assert cursor.execute("SELECT array_agg(count) FROM shelf").fetchall() == [([7],)]


@pytest.mark.parametrize("password", ["hunter2", "hunter2%zz", "a@hunter2", "hunter2/b", "hunter2 b", "hunter2?b"])
@pytest.mark.parametrize("server", ["postgresql", "redis"])
def test_no_error_shows_the_password(servers, server, password):
    postgres = f"postgresql://postgres:{password}@127.0.0.1:{servers.postgres.port}/postgres"
    redis = f"redis://:{password}@127.0.0.1:{servers.redis.port}/0"
    attempts = {
        "postgresql": lambda: Database(postgres).query("SELECT 1"),
        "redis": lambda: asyncio.run(lock_state(Settings(redis_url=redis))),
    }
    with pytest.raises(IngestError, match=r"COLUMNAR_INGEST_\w+_URL") as caught:
        attempts[server]()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_any_name_stays_text_and_has_a_folder_of_its_own(database_url):
    names = ["shop", "Shop", "../shop", "shop'; DROP TABLE catalog.sku; --", "店", "%s", "x" * 200]
    with Database(database_url) as database:
        registry = Registry(database)
        config = {"client": "file", "url": "/feed.csv"}
        flows = [registry.add_flow(name, merchant=registry.add_merchant(name).name, config=config) for name in names]
        with pytest.raises(ConfigurationError, match="printable"):
            registry.add_merchant("a\x1b[2Jb")
    assert [flow.name for flow in flows] == names
    assert len({asset_folder(flow.raw_key).lower() for flow in flows}) == len(names)
