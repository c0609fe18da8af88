"""A private PostgreSQL and Redis that can be crashed."""

import os
import shutil
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg
import redis

from chaos.trial import PATIENCE
from columnar_ingest.catalog import Database
from columnar_ingest.catalog.migrations import migrate
from columnar_ingest.testing.servers import Daemon, ServerError, Servers, temporary_servers


@contextmanager
def witnessed_servers() -> Iterator[Servers]:
    with temporary_servers() as servers:
        with Database(servers.database_url) as database:
            migrate(database)
        with psycopg.connect(servers.database_url, autocommit=True) as connection:
            connection.execute(Path(__file__).with_name("witness.sql").read_bytes())
            # Only processes crash here, so what they wrote survives in the kernel.
            connection.execute("ALTER SYSTEM SET fsync = off")
            connection.execute("SELECT pg_reload_conf()")
        yield servers


def wipe(servers: Servers) -> None:
    servers.start()
    with psycopg.connect(servers.database_url, autocommit=True) as connection:
        tables = "writes, loads, archivings, catalog.merchant, catalog.product, catalog.sku, catalog.attribute"
        connection.execute(f"TRUNCATE {tables} CASCADE")
    with redis.Redis.from_url(servers.redis_url) as client:
        client.flushall()


def crash_postgres(servers: Servers) -> None:
    """With no checkpoint, so that it comes back through recovery."""
    _crash(servers.postgres, "data/postmaster.pid", signal.SIGQUIT)


def crash_redis(servers: Servers, *, forget: bool) -> None:
    _crash(servers.redis, "server.pid", signal.SIGKILL, lose="appendonlydir" if forget else None)


def _crash(daemon: Daemon, pid_file: str, number: signal.Signals, lose: str | None = None) -> None:
    port, deadline = daemon.port, time.monotonic() + PATIENCE
    os.kill(int((daemon.folder / pid_file).read_text().split()[0]), number)
    while daemon.running() and time.monotonic() < deadline:
        time.sleep(0.05)
    time.sleep(0.2)
    if lose:
        shutil.rmtree(daemon.folder / lose)
    daemon.start()
    if daemon.port != port:
        raise ServerError(f"Another program took the port of {daemon.name} while it was down.")
