"""The `drift` check: a day against the days before it. It notices a renamed field, which no single day can."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from statistics import median
from typing import Any

from columnar_ingest.errors import StoreError
from columnar_ingest.pipeline.check import CheckResult
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict

_BASELINE_DAYS = 7
_DAYS_SEARCHED = 30
# A sparse column's rate jumps by chance, so a fall counts only from this many values, or from most rows to none.
_VALUES_LOST = 10


def baseline(partitions: Partitions, key: str, day: date) -> dict[date, Footer]:
    """The latest complete days before `day`. A source that is only ever imported has to do with `unknown` ones."""
    found: dict[Verdict, dict[date, Footer]] = {verdict: {} for verdict in Verdict}
    for earlier in [one for one in partitions.days(key) if one < day][: -_DAYS_SEARCHED - 1 : -1]:
        # A damaged file of last week must not fail today's step, and with it the fetches that come after.
        with suppress(StoreError):
            if footer := partitions.footer(key, earlier):
                found[footer.verdict][earlier] = footer
        if len(found[Verdict.COMPLETE]) == _BASELINE_DAYS:
            break
    return found[Verdict.COMPLETE] or dict(list(found[Verdict.UNKNOWN].items())[:_BASELINE_DAYS])


def drift_check(today: Footer, earlier: dict[date, Footer], max_drift: float) -> CheckResult:
    metadata: dict[str, Any] = {"rows": today.rows, "baseline_days": sorted(map(str, earlier))}
    if not earlier:
        return CheckResult("drift", True, "no earlier day to compare with", metadata)
    usual_rows = median(footer.rows for footer in earlier.values())
    columns = _fallen_columns(today, list(earlier.values()), max_drift)
    findings = [f"{name} is {one['rate']:.0%} filled, usually {one['usual_rate']:.0%}" for name, one in columns.items()]
    if usual_rows and not usual_rows * (1 - max_drift) < today.rows < usual_rows * 2:
        findings.insert(0, f"{today.rows:,} rows, usually {usual_rows:,.0f}")
    summary = "; ".join(findings) or f"in line with the last {len(earlier)} days"
    return CheckResult("drift", not findings, summary, metadata | {"usual_rows": usual_rows, "columns": columns})


def _fallen_columns(today: Footer, earlier: Sequence[Footer], max_drift: float) -> dict[str, dict[str, float]]:
    fallen = {}
    for name, count in today.tier.filled.items():
        rates = [one.tier.filled[name] / one.rows for one in earlier if one.rows and name in one.tier.filled]
        if not rates or not today.rows:
            continue
        rate, usual = count / today.rows, median(rates)
        noticeable = (usual - rate) * today.rows >= _VALUES_LOST or (not count and usual >= 0.5)
        if rate <= usual * (1 - max_drift) and noticeable:
            fallen[name] = {"rate": rate, "usual_rate": usual}
    return fallen
