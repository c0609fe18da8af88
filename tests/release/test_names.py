"""Public names, signatures, entry points and Dagster's names may grow, and may not break."""

from importlib import import_module
from importlib.metadata import entry_points
from pkgutil import resolve_name

import pytest

from columnar_ingest import http
from columnar_ingest.testing import Origin
from tests.release.helpers import dagster_names, released
from tests.release.signatures import breaks

NAMES = released("names")


@pytest.mark.parametrize("module", sorted({path.partition(":")[0] for path in NAMES}))
def test_names_and_signatures_still_take_what_they_took(module):
    found = []
    for path in (path for path in NAMES if path.startswith(f"{module}:")):
        try:
            thing = resolve_name(path)
        except (ImportError, AttributeError):
            found.append(f"{path} is gone")
            continue
        found += [f"{path}: {problem}" for problem in breaks(NAMES[path], thing)]
    assert not found, "\n".join(found)


def test_exported_names_are_still_exported():
    for module, names in released("exports").items():
        assert set(names) <= set(import_module(module).__all__), module


def test_options_that_no_signature_shows_are_still_taken(monkeypatch):
    monkeypatch.setenv("ACME_ZYTE_API_KEY", "generated-key")
    unset = dict.fromkeys(("auth", "throttle", "retry", "timeout", "headers", "limits", "error_handler"))
    judging = dict.fromkeys(("paging", "total", "record_id", "validate", "cap", "split", "fetcher", "session"))
    judging |= {"records": "$", "expect": {}, "empty": (), "tolerance": 0, "max_pages": 1, "concurrency": 1}
    with Origin({"/cars": [1]}) as origin:
        url, options = f"{origin.url}/cars", unset | {"origin": origin.url}
        assert list(http.fetch(url, **options, **judging, abort_on_failure=True).records()) == [1]
        assert http.http_get_with_retry(url, **options, transport=http.HttpxTransport()).ok
        assert http.http_post_with_retry(url, **options, transport=http.HttpxTransport()).ok
        with http.ZyteSession("ACME", **options, transport=http.HttpxTransport()):
            pass
        with http.ZyteSessionFactory("ACME")(**options, transport=http.HttpxTransport()):
            pass
        with http.CurlSessionFactory()(**options) as session:
            assert session.send(url, expect_json=True, validate=None, accept=(), cancel=None).ok


def test_entry_points_load():
    for group, name in released("entry_points"):
        assert entry_points(group=group)[name].load(), name


@pytest.mark.parametrize(("maker", "before"), released("dagster").items(), ids=released("dagster"))
def test_a_maker_keeps_its_asset_keys_checks_jobs_schedules_and_sensors(maker, before):
    now = dagster_names(maker)
    assert [name for kind, names in before.items() for name in names if name not in now[kind]] == []
