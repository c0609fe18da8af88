import socket
import subprocess
import sys
import time
from pathlib import Path

import psycopg
import pytest
import redis

from columnar_ingest.testing import servers as module
from columnar_ingest.testing import servers as package
from columnar_ingest.testing.servers import ServerError
from tests.servers import servers, sql  # noqa: F401


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_public_names():
    assert package.__all__ == ["ServerError", "Servers", "temporary_servers"]


def test_both_servers_are_on_loopback_and_want_a_password(servers):  # noqa: F811
    assert sql(servers.database_url, "SHOW listen_addresses") == [("127.0.0.1",)]
    assert redis.from_url(servers.redis_url).config_get("bind") == {"bind": "127.0.0.1"}
    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(f"postgresql://postgres:wrong@127.0.0.1:{servers.postgres.port}/postgres")
    with pytest.raises(redis.AuthenticationError):
        redis.Redis("127.0.0.1", servers.redis.port, retry=None).ping()
    for secret in (servers.env_file, servers.folder / "password", servers.folder / "redis/redis.conf"):
        assert secret.stat().st_mode & 0o077 == 0


def test_temporary_servers_do_not_outlive_a_killed_owner():
    script = (
        "from columnar_ingest.testing.servers import temporary_servers\n"
        "with temporary_servers() as s:\n"
        "    print(s.folder, s.postgres.port, s.redis.port, flush=True)\n"
        "    input()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        folder, *ports = owner.stdout.readline().decode().split()
        assert all(listening(int(port)) for port in ports)
        owner.kill()
    deadline = time.monotonic() + 90
    while Path(folder).exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not Path(folder).exists()
    assert not any(listening(int(port)) for port in ports)


def test_a_program_that_cannot_be_installed_says_how_to_provide_it(monkeypatch, tmp_path):
    empty_channel = tmp_path / "channel"
    empty_channel.mkdir()
    monkeypatch.setattr(module, "CHANNEL", empty_channel.as_uri())
    monkeypatch.setattr(module, "server_account", lambda: None)
    monkeypatch.setattr(module.platformdirs, "user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ServerError, match=r"(?s)No usable redis-server is on the PATH.*COLUMNAR_INGEST_REDIS_URL"):
        module.find("redis-server", "redis-server", range(7, 100))
