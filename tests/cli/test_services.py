import shutil
import socket
import tempfile
from pathlib import Path

import pytest
import redis

from columnar_ingest.catalog import Settings
from columnar_ingest.cli import main
from columnar_ingest.testing.servers import Servers


@pytest.fixture
def folder(monkeypatch):
    # Under root, pytest's own folders are closed to the user who runs the servers.
    parent = Path(tempfile.mkdtemp(dir="/tmp"))
    parent.chmod(0o711)
    monkeypatch.setenv("COLUMNAR_INGEST_SERVICES_DIR", str(parent / "my services"))
    yield parent / "my services"
    Servers(parent / "my services").stop()
    shutil.rmtree(parent)


def test_the_other_commands_find_the_servers_and_their_data_outlives_them(folder, capsys):
    for line in ("services up", "services up", "db migrate", "merchant add acme"):
        assert main(line.split()) == 0
    assert (folder / "password").read_text() not in "".join(capsys.readouterr())
    redis.from_url(Settings().url("redis_url")).set("kept", "yes")
    servers = Servers(folder)

    assert main(["services", "down"]) == 0
    assert not servers.postgres.running()
    assert main(["merchant", "list"]) == 1
    assert "services up" in capsys.readouterr().err

    with socket.create_server(("127.0.0.1", servers.postgres.port)):
        assert main(["services", "up"]) == 0
    assert main(["merchant", "list"]) == main(["services", "env"]) == 0
    out = capsys.readouterr().out
    assert "acme" in out
    assert f"export COLUMNAR_INGEST_DATABASE_URL={servers.database_url}" in out
    assert redis.from_url(Settings().url("redis_url")).get("kept") == b"yes"


def test_with_both_urls_set_nothing_is_started(folder, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNAR_INGEST_DATABASE_URL", "postgresql://mine")
    monkeypatch.setenv("COLUMNAR_INGEST_REDIS_URL", "redis://mine")
    assert main(["services", "up"]) == main(["services", "down"]) == 0
    assert "none is started" in capsys.readouterr().out
    assert not folder.exists()
