import pytest

from columnar_ingest.demo import sync
from columnar_ingest.testing.servers import ServerError


def test_without_servers_the_sync_is_skipped_with_the_reason(monkeypatch, tmp_path):
    def find(*_):
        raise ServerError("No usable postgres is on the PATH.")

    monkeypatch.setattr("columnar_ingest.testing.servers.find", find)
    said = []
    assert not sync.sync_dealers(str(tmp_path), "a/b", ["1"], between=pytest.fail, say=said.append)
    assert "No usable postgres" in said[0]
    assert "redis-server" in said[1]
