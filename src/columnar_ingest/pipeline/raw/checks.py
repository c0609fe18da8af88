"""The two checks on raw, and what is observed of the source behind it. All come from the footer."""

from collections.abc import Mapping
from datetime import date
from typing import Any

from columnar_ingest.pipeline.check import CheckResult
from columnar_ingest.pipeline.source import Source
from columnar_ingest.store.analysis.display import counted
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict

_COUNTS = ("stated", "received", "distinct", "queries", "short_queries", "tolerated")


def raw_checks(partitions: Partitions, key: str, day: date) -> list[CheckResult]:
    """`fetch_attempts` and `completeness`. Raises `MissingPartitionError`."""
    with partitions.open(key, day) as partition:
        footer = partition.footer
    return [_fetch_attempts(footer.details), _completeness(footer)]


def observation(source: Source, footer: Footer) -> dict[str, Any]:
    """How the outside API behaved. Latency is in seconds."""
    details = footer.details
    return {
        "endpoint": details["endpoint"] or next((rule.url.partition("?")[0] for rule in source.match_rules), None),
        "statuses": details["statuses"],
        "latency": details["latency"],
        "stated_total": details["stated"],
        "meter": details["meter"],
    }


def _fetch_attempts(details: Mapping[str, Any]) -> CheckResult:
    failed = details["failed_requests"]
    if failed:
        summary = f"{counted(failed, 'request')} failed. {details['failures'][0]['sample']}"
    elif details["tracking"] == "uninstrumented":
        summary = "The fetcher records no attempts, so a failure would not show here."
    else:
        summary = f"Every request was answered, in {counted(details['attempts'], 'attempt')}."
    metadata = {name: details[name] for name in ("tracking", "attempts", "failed_requests", "failures", "retried")}
    return CheckResult("fetch_attempts", not failed, summary, metadata)


def _completeness(footer: Footer) -> CheckResult:
    details = footer.details
    stated = "" if details["stated"] is None else f" of {details['stated']:,} stated"
    counts = f"{counted(details['distinct'], 'distinct record')}{stated}"
    why = next((f": {text.rstrip('.')}" for text in (*details["reasons"], *details["notes"])), "")
    metadata = {"verdict": str(footer.verdict), **{name: details[name] for name in (*_COUNTS, "reasons", "notes")}}
    summary = f"{footer.verdict.capitalize()}, with {counts}{why}."
    return CheckResult("completeness", footer.verdict is not Verdict.SHORT, summary, metadata)
