"""A check is declared once, and everything else follows."""

import polars as pl
import pytest

import columnar_ingest as ci
from chaos.daily.stages import run_day
from columnar_ingest.assets import definitions, materialize
from columnar_ingest.pipeline import checks
from columnar_ingest.pipeline.checks import CheckResult, TierSubject, check
from columnar_ingest.report import write_report
from tests.acme import INVENTORY, pipeline


@pytest.fixture
def not_empty(monkeypatch):
    monkeypatch.setattr(checks, "CHECKS", list(checks.CHECKS))

    @check(on="consolidated", passes_when="the day has a row.", advice="See whether the query still matches.")
    def not_empty(subject: TierSubject) -> CheckResult:
        rows = subject.footer.rows
        return CheckResult(rows > 0, f"{rows:,} rows", {"rows": rows})

    return not_empty


def test_a_new_check_reaches_dagster_the_store_status_and_the_report(acme, not_empty, tmp_path):
    acme.graph.clear()
    acme.scs.clear()
    graph = definitions(pipeline).resolve_asset_graph()
    specs = [graph.get_check_spec(key) for key in graph.asset_check_keys if key.name == not_empty.name]
    assert [(spec.description, spec.metadata) for spec in specs] == 2 * [
        ("Passes when the day has a row.", {"advice": "See whether the query still matches."})
    ]

    report, store = materialize(pipeline, store=tmp_path, origin=acme.url), ci.Store(tmp_path)
    assert [(one.asset, one.name) for one in report.failed_checks] == [(INVENTORY, "not_empty")]
    assert store.checks().filter(~pl.col("passed")).collect()["name"].to_list() == ["not_empty"]
    assert [one.message for one in store.status().pipelines[0].findings] == ["not_empty: 0 rows"]
    assert "not_empty: 0 rows" in write_report(store, tmp_path / "report.html").read_text()


def test_a_new_check_runs_without_dagster_too(acme, not_empty, tmp_path):
    assert run_day(pipeline, tmp_path, origin=acme.url)[INVENTORY, not_empty.name].metadata == {"rows": 10}
