"""Real PostgreSQL and Redis. Import the fixtures that you use, and those that they use, into a conftest or module."""

import atexit
from contextlib import ExitStack
from functools import cache
from uuid import uuid4

import psycopg
import pytest
import redis

from columnar_ingest.catalog.database import Database
from columnar_ingest.catalog.migrations import migrate
from columnar_ingest.testing.servers import temporary_servers


def sql(url, statement, *values):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else None


def create_database(servers, template="migrated"):
    """The URL of a new database. It goes with the servers: dropping each would wait for a checkpoint."""
    name = f"test_{uuid4().hex}"
    sql(servers.database_url, f"CREATE DATABASE {name} TEMPLATE {template}")
    return _url_of(servers, name)


def _url_of(servers, name):
    return f"{servers.database_url.rpartition('/')[0]}/{name}"


@cache
def shared_servers():
    """One pair for each process: a session fixture would start one for each module that imports it."""
    stack = ExitStack()
    atexit.register(stack.close)
    servers = stack.enter_context(temporary_servers())
    sql(servers.database_url, "ALTER SYSTEM SET fsync = off")
    sql(servers.database_url, "SELECT pg_reload_conf()")
    sql(servers.database_url, "CREATE DATABASE migrated")
    migrate(Database(_url_of(servers, "migrated")))
    return servers


@pytest.fixture(scope="session")
def servers():
    return shared_servers()


@pytest.fixture
def database_url():
    """A migrated database with nothing in it. Tests take turns in one, since each database is 300 files to delete."""
    url = _reused_database()
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    sql(url, f"SELECT pg_terminate_backend(pid) {others}; DROP SCHEMA catalog CASCADE")
    migrate(Database(url))
    return url


@cache
def _reused_database():
    return create_database(shared_servers())


@pytest.fixture
def redis_url():
    """An empty Redis."""
    with redis.from_url(shared_servers().redis_url) as client:
        client.flushall()
    return shared_servers().redis_url
