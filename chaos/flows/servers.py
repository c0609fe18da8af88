"""A private PostgreSQL and Redis that can be crashed."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg
import redis

from chaos.disk import Disk, small_disk
from chaos.trial import PATIENCE
from columnar_ingest.catalog import Database
from columnar_ingest.catalog.migrations import migrate
from columnar_ingest.testing.servers import Daemon, ServerError, Servers, temporary_servers


@contextmanager
def witnessed_servers(*, mount: bool) -> Iterator[tuple[Servers, Disk]]:
    """The servers, and the disk that has all of PostgreSQL's data and its write-ahead log."""
    with temporary_servers() as servers, small_disk(servers.folder / "disk", mount=mount, mebibytes=160) as disk:
        with Database(servers.database_url) as database:
            migrate(database)
        with psycopg.connect(servers.database_url, autocommit=True) as connection:
            connection.execute(Path(__file__).with_name("witness.sql").read_bytes())
            # Only processes crash here, so what they wrote survives in the kernel.
            connection.execute("ALTER SYSTEM SET fsync = off")
            connection.execute("ALTER SYSTEM SET max_wal_size = '48MB'")
            connection.execute("ALTER SYSTEM SET min_wal_size = '32MB'")
        servers.postgres.stop()
        data = servers.postgres.folder / "data"
        subprocess.run(["mv", data, disk.folder], check=True)  # shutil would not keep the owner
        disk.folder.chmod(0o755)
        data.symlink_to(disk.folder / "data")
        try:
            yield servers, disk
        finally:
            disk.free()
            servers.stop()


def wipe(servers: Servers) -> None:
    servers.start()
    with psycopg.connect(servers.database_url, autocommit=True) as connection:
        tables = "writes, loads, archivings, catalog.merchant, catalog.product, catalog.sku, catalog.attribute"
        connection.execute(f"TRUNCATE {tables}, catalog.change, catalog.held_change CASCADE")
    with redis.Redis.from_url(servers.redis_url) as client:
        client.flushall()


def revive_postgres(servers: Servers) -> None:
    """A full disk can end it, or send it through recovery."""
    deadline = time.monotonic() + PATIENCE
    while True:
        servers.postgres.start()
        try:
            with psycopg.connect(servers.database_url, autocommit=True) as connection:
                connection.execute("CHECKPOINT")
                return
        except psycopg.OperationalError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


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
