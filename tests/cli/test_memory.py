"""What is said when memory runs out. Python's own MemoryError has no words at all."""

import pytest

from columnar_ingest.cli import main
from tests import acme as maker
from tests.catalog.shop import Shop, item
from tests.servers import database_url  # noqa: F401


def exhausted(*_, **__):
    bytearray(2**60)


def test_a_pipeline_names_the_limits_to_lower(acme, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr("columnar_ingest.pipeline.tiers.Tier.write", exhausted)
    assert main(["run", maker.__file__, "--store", str(tmp_path), "--origin", acme.url]) == 1
    said = " ".join("".join(capfd.readouterr()).split())
    assert "Memory ran out" in said
    assert "Limits(body=)" in said


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_command_says_so_with_no_traceback(tmp_path, monkeypatch, capsys, flags):
    monkeypatch.setattr("columnar_ingest.analysis.store.status", exhausted)
    assert main(["status", "--store", str(tmp_path), *flags]) == 1
    out, err = capsys.readouterr()
    assert err.startswith("Error: Memory ran out")
    assert ("Memory ran out" in out) == bool(flags)


def test_a_flow_and_its_timeline_name_the_limits_to_lower(database_url, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr("columnar_ingest.catalog.flow.hashed", exhausted)
    shop = Shop(database_url, tmp_path).offer([item(1)])
    with shop.database:
        message = shop.run().message
    assert all(words in message for words in ("Memory ran out", "max_bytes", "COLUMNAR_INGEST_CONCURRENCY"))
    assert shop.events("step, message")[-2:] == [("transform", message), ("flow", message)]
