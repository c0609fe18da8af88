"""The checks on one transformed or consolidated tier, from its own tables."""

import polars as pl

from columnar_ingest.frames import discrepancies
from columnar_ingest.frames.identity import ID
from columnar_ingest.pipeline.check import CheckResult
from columnar_ingest.pipeline.tier import Tier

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
    keyless = rows - tier.footer.details["filled"][ID]
    summary = f"{keyless:,} of {rows:,} rows have no key" if keyless else f"all {rows:,} rows have a key"
    return CheckResult("integrity", not keyless, summary, {"rows": rows, "null_ids": keyless})


def _unresolved_refs(tier: Tier) -> CheckResult:
    keys = {}
    for column, references in tier.footer.details["references"].items():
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
