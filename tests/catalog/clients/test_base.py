import pytest

from columnar_ingest.catalog import clients
from columnar_ingest.catalog.registry import parse_config
from columnar_ingest.errors import ConfigurationError
from tests.catalog.clients.helpers import synced

PLUGIN = """
from columnar_ingest.catalog.clients import Client, ClientOptions, Fetched
from columnar_ingest.http.models import Response
from columnar_ingest.verdict import Verdict

class Erp(Client):
    class Options(ClientOptions):
        attempts: int
        backoff: int

    def fetch(self, context):
        feed = Response(url=self.config.url, body=b"id,title,price\\n1,Mug,5\\n")
        return Fetched(feeds=[feed], verdict=Verdict.UNKNOWN)
"""


def test_the_public_names_are_pinned():
    assert clients.__all__ == ["Client", "ClientOptions", "Context", "Fetched"]


def test_another_package_adds_a_client_by_entry_point(tmp_path, monkeypatch):
    (tmp_path / "erp_plugin.py").write_text(PLUGIN)
    (info := tmp_path / "erp_plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: erp-plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[columnar_ingest.clients]\nerp = erp_plugin:Erp\nbroken = erp_plugin:Gone\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    result = synced(tmp_path / "store", "erp", "erp://stock")
    assert (result.prices, result.verdict) == ({"1": "5"}, "unknown")
    with pytest.raises(ConfigurationError, match="cannot be loaded from erp_plugin:Gone"):
        parse_config({"client": "broken", "url": "x"})
