import re
from datetime import timedelta
from pathlib import Path

import pytest

from columnar_ingest.catalog import Settings
from columnar_ingest.errors import ConfigurationError


@pytest.mark.parametrize("text", ["5400", "5400.0", "01:30:00", "PT1H30M"])
def test_a_duration_is_seconds_or_a_clock_time(monkeypatch, text):
    monkeypatch.setenv("COLUMNAR_INGEST_LOCK_WAIT", text)
    assert Settings().lock_wait == timedelta(minutes=90)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("LOCK_WAIT", "soon", "COLUMNAR_INGEST_LOCK_WAIT: .*give seconds"),
        ("LOCK_LEASE", "0", "COLUMNAR_INGEST_LOCK_LEASE: .*greater than"),
        ("LOCK_SCOPE", "all", "'load' or 'flow'"),
        ("JOB_TIMEOUT", "08:00:00", r"JOB_TIMEOUT \(8:00:00\) must be longer than .*LOCK_WAIT.*\(9:00:00\)"),
        ("LOCK_HOLD", "06:00:00", "JOB_TIMEOUT"),
        ("JOB_HEARTBEAT", "11:00:00", "JOB_TIMEOUT"),
        ("LOAD_IDLE_TIMEOUT", "10", "LOCK_LEASE"),
    ],
)
def test_a_setting_that_is_wrong_or_at_odds_with_another_is_named(monkeypatch, name, text, message):
    monkeypatch.setenv(f"COLUMNAR_INGEST_{name}", text)
    with pytest.raises(ConfigurationError, match=message):
        Settings()


def test_the_wide_lock_must_be_held_long_enough_for_the_fetch():
    Settings(lock_hold=60)
    with pytest.raises(ConfigurationError, match="FETCH_TIMEOUT"):
        Settings(lock_hold=60, lock_scope="flow")


def test_the_urls_come_from_the_environment_before_the_private_servers(monkeypatch, tmp_path):
    monkeypatch.setenv("COLUMNAR_INGEST_SERVICES_DIR", str(tmp_path))
    with pytest.raises(ConfigurationError, match="services up"):
        Settings().url("database_url")
    (tmp_path / "services.env").write_text("COLUMNAR_INGEST_DATABASE_URL=hers\nCOLUMNAR_INGEST_REDIS_URL=hers\n")
    monkeypatch.setenv("COLUMNAR_INGEST_REDIS_URL", "mine")
    assert (Settings().url("database_url"), Settings().url("redis_url")) == ("hers", "mine")
    assert "hers" not in repr(Settings())


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs/flows.md").read_text()
    assert {name.upper() for name in Settings.model_fields} <= set(re.findall(r"`(?:COLUMNAR_INGEST_)?(\w+)`", page))
