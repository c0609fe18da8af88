"""The checks on one tier, from its footer and its own tables."""

from datetime import date
from typing import Any

import polars as pl

from columnar_ingest.frames import discrepancies
from columnar_ingest.frames.identity import ID
from columnar_ingest.pipeline.check import CheckResult
from columnar_ingest.pipeline.tier import Tier
from columnar_ingest.raw.source import Source
from columnar_ingest.store.analysis.display import counted
from columnar_ingest.store.footer import Footer, RawDetails
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict

_COUNTS = ("stated", "received", "distinct", "queries", "short_queries", "tolerated")


def raw_checks(partitions: Partitions, key: str, day: date) -> list[CheckResult]:
    """`fetch_attempts` and `completeness`. Raises `MissingPartitionError`."""
    with partitions.open(key, day) as partition:
        footer = partition.footer
    return [_fetch_attempts(footer.raw), _completeness(footer)]


def observation(source: Source, footer: Footer) -> dict[str, Any]:
    """How the outside API behaved. Latency is in seconds."""
    details = footer.raw
    return {
        "endpoint": details.endpoint or next((rule.url.partition("?")[0] for rule in source.match_rules), None),
        "statuses": details.statuses,
        "latency": details.latency,
        "stated_total": details.stated,
        "meter": details.meter,
    }


def _fetch_attempts(details: RawDetails) -> CheckResult:
    failed = details.failed_requests
    if failed:
        summary = f"{counted(failed, 'request')} failed. {details.failures[0]['sample']}"
    elif details.tracking == "uninstrumented":
        summary = "The fetcher records no attempts, so a failure would not show here."
    else:
        summary = f"Every request was answered, in {counted(details.attempts, 'attempt')}."
    metadata = {
        name: getattr(details, name) for name in ("tracking", "attempts", "failed_requests", "failures", "retried")
    }
    return CheckResult("fetch_attempts", not failed, summary, metadata)


def _completeness(footer: Footer) -> CheckResult:
    details = footer.raw
    stated = "" if details.stated is None else f" of {details.stated:,} stated"
    counts = f"{counted(details.distinct, 'distinct record')}{stated}"
    why = next((f": {text.rstrip('.')}" for text in (*details.reasons, *details.notes)), "")
    metadata = {
        "verdict": str(footer.verdict),
        **{name: getattr(details, name) for name in (*_COUNTS, "reasons", "notes")},
    }
    summary = f"{footer.verdict.capitalize()}, with {counts}{why}."
    return CheckResult("completeness", footer.verdict is not Verdict.SHORT, summary, metadata)


_SAMPLES = 50
_SAMPLES_OF_A_KIND = 5


def transformed_checks(tier: Tier) -> list[CheckResult]:
    conflicts = discrepancy_check("discrepancies", tier.tables["discrepancies"], "repeated records conflict")
    return [conflicts, _rejects(tier.tables["rejects"])]


def consolidated_checks(tier: Tier) -> list[CheckResult]:
    return [_integrity(tier), _unresolved_refs(tier)]


def discrepancy_check(name: str, table: pl.DataFrame, what: str) -> CheckResult:
    found = discrepancies.summarize(table)
    if not found["entities"]:
        return CheckResult(name, True, "no conflicts", found)
    commonest = sorted(found["by_field"].items(), key=lambda item: -item[1])[:4]
    fields = ", ".join(f"{field} {count:,}" for field, count in commonest)
    return CheckResult(name, False, f"{what} on {found['entities']:,} entities ({fields})", found)


def _rejects(rejects: pl.DataFrame) -> CheckResult:
    kind = ["kind", "field", "reason"]
    counts = rejects.group_by(kind).len("count").sort("count", *kind, descending=[True, False, False, False])
    samples = rejects.group_by(kind, maintain_order=True).head(_SAMPLES_OF_A_KIND).head(_SAMPLES)
    metadata = {"rejects": rejects.height, "counts": counts.head(_SAMPLES).to_dicts(), "samples": samples.to_dicts()}
    if rejects.is_empty():
        return CheckResult("rejects", True, "nothing was rejected", metadata)
    commonest = "; ".join(
        f"{field or kind}: {reason} ({count:,})" for kind, field, reason, count in counts.head(3).rows()
    )
    return CheckResult("rejects", False, f"{rejects.height:,} rejected. {commonest}", metadata)


def _integrity(tier: Tier) -> CheckResult:
    rows = tier.footer.rows
    keyless = rows - tier.footer.tier.filled[ID]
    summary = f"{keyless:,} of {rows:,} rows have no key" if keyless else f"all {rows:,} rows have a key"
    return CheckResult("integrity", not keyless, summary, {"rows": rows, "null_ids": keyless})


def _unresolved_refs(tier: Tier) -> CheckResult:
    keys = {}
    for column, references in tier.footer.tier.references.items():
        orphans = tier.tables["unresolved"].filter(column=column).drop("column")
        keys[column] = {
            "references": references,
            "unresolved": orphans["references"].sum(),
            "ambiguous": orphans.filter(pl.col("matches") > 1)["references"].sum(),
            "orphans": orphans.head(_SAMPLES).to_dicts(),
        }
    failed = [
        f"{name}: {key['unresolved']:,} of {key['references']:,}" for name, key in keys.items() if key["unresolved"]
    ]
    summary = f"unresolved in {'; '.join(failed)}" if failed else "every reference resolved"
    return CheckResult("unresolved_refs", not failed, summary, {"keys": keys})
