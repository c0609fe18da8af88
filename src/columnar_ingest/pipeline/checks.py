"""Every built-in check. Each is one object, from which Dagster's specs, the steps, `status` and the report all derive.

To add one, write a function here under `@check`. Its name is the check's.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from statistics import median
from typing import TYPE_CHECKING, Any, Literal

import orjson
import polars as pl

from columnar_ingest.errors import counted
from columnar_ingest.frames.compare import SAMPLES, conflicts_across, coverage, summarize_conflicts, summarize_coverage
from columnar_ingest.frames.identity import ID
from columnar_ingest.frames.merge import SideBySide
from columnar_ingest.store import layout, schemas
from columnar_ingest.store.absence import Absence
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict

if TYPE_CHECKING:  # `status` reads this module, and should not wait for the HTTP client to load
    from columnar_ingest.pipeline.entity import Entity, Overlap, Transform

Stage = Literal["raw", "transformed", "cross_source", "consolidated"]
Condition = Callable[["Entity", "Transform"], bool]

_COUNTS = ("stated", "received", "distinct", "queries", "short_queries", "tolerated")
_SAMPLES_OF_A_KIND = 5
_PATHS_TOLD = 5
# Fewer records than this may all lack a field by chance.
_FEW_RECORDS = 20
# A sparse column's rate jumps by chance, so a fall counts only from this many values, or from most rows to none.
_VALUES_LOST = 10


@dataclass(frozen=True)
class Subject:
    """What a check on `raw` is given: one stored day of the asset `key`."""

    partitions: Partitions
    key: str
    day: date
    footer: Footer


@dataclass(frozen=True)
class TierSubject(Subject):
    """What a check on `transformed` or `consolidated` is given: also the rows, and the side tables by name."""

    entity: "Entity"
    frame: pl.LazyFrame
    tables: Mapping[str, pl.DataFrame]


@dataclass(frozen=True)
class CrossSubject(Subject):
    """What a `cross_source` check on one `transform` is given. `joined` has the sources side by side."""

    entity: "Entity"
    transform: "Transform"
    joined: SideBySide


@dataclass(frozen=True)
class CheckResult:
    """`summary` is one sentence for a person. `metadata` holds only JSON values."""

    passed: bool
    summary: str
    metadata: Mapping[str, Any] = field(default_factory=dict)
    severity: Literal["WARN", "ERROR"] = "WARN"


@dataclass(frozen=True)
class AssetCheck:
    """The result of one check on one day of one asset.

    Attributes:
        asset: The asset's key.
        name: The check's.
        passed: Whether it found nothing wrong.
        severity: "WARN", or "ERROR" if a failure blocks later steps.
        summary: One sentence for a person.
        metadata: Its counts and samples, as JSON values.
    """

    asset: str
    name: str
    passed: bool
    severity: str
    summary: str
    metadata: Mapping[str, Any]


def urgency(check: AssetCheck) -> tuple[bool, bool, str, str]:
    return not layout.is_raw(check.asset), check.severity != "ERROR", check.asset, check.name


@dataclass(frozen=True)
class CheckDefinition:
    """One question that is asked of every day of some assets.

    Attributes:
        name: Names it in Dagster, in the store and in all output.
        on: The tier whose assets it runs on, or "cross_source" for the transforms of an entity that has several.
        passes_when: Ends the sentence "Passes when".
        advice: What to do about a failure.
        compute: Is given the kind of `Subject` that goes with `on`.
        applies: Across sources only: whether it runs on this transform.
        blocks: Across sources only: whether Dagster holds back later steps when it fails as an ERROR.
    """

    name: str
    on: Stage
    passes_when: str
    advice: str
    compute: Callable[[Any], CheckResult]
    applies: Condition = lambda *_: True
    blocks: Condition = lambda *_: False

    def result(self, subject: Subject) -> AssetCheck:
        return AssetCheck(subject.key, self.name, **vars(self.compute(subject)))

    def run(self, subject: Subject) -> AssetCheck:
        """Compute the result, and keep it in the store in place of this check's last one for the day."""
        return _kept([self.result(subject)], subject)[0]


def _kept(results: list[AssetCheck], subject: Subject) -> list[AssetCheck]:
    folder, stamp = layout.checks_folder(subject.key, subject.day), (subject.day, subject.footer.fingerprint)
    subject.partitions.put_tables({f"{folder}/{one.name}.parquet": result_table([one], *stamp) for one in results})
    return results


def result_table(results: Sequence[AssetCheck], day: date, fingerprint: str) -> pl.DataFrame:
    """The results as they are stored, with the version that was checked."""
    stamp = {"day": day, "fingerprint": fingerprint, "checked_at": datetime.now(UTC)}
    rows = [vars(one) | stamp | {"metadata": orjson.dumps(dict(one.metadata)).decode()} for one in results]
    return pl.DataFrame(rows, schemas.CHECKS)


CHECKS: list[CheckDefinition] = []


def check(
    *, on: Stage, passes_when: str, advice: str, **conditions: Condition
) -> Callable[[Callable[[Any], CheckResult]], CheckDefinition]:
    """Make a function a `CheckDefinition` of the same name, and add it to `CHECKS`."""

    def declare(compute: Callable[[Any], CheckResult]) -> CheckDefinition:
        CHECKS.append(CheckDefinition(compute.__name__, on, passes_when, advice, compute, **conditions))
        return CHECKS[-1]

    return declare


def checks_on(key: str, entity: "Entity | None" = None) -> list[CheckDefinition]:
    """The checks that run when the asset `key` has been built, with those that its `entity` declares."""
    own = [one.definition for one in entity.checks] if entity else []
    return [one for one in (*CHECKS, *own) if one.on == layout.tier_of(key)]


def checks_across(entity: "Entity") -> list[tuple[CheckDefinition, "Transform"]]:
    """The checks that run when all of an entity's transforms have been built, each with the one that it is on."""
    across = [one for one in CHECKS if one.on == "cross_source" and len(entity.transforms) > 1]
    return [(one, transform) for one in across for transform in entity.transforms if one.applies(entity, transform)]


def run_checks(subject: Subject) -> list[AssetCheck]:
    entity = subject.entity if isinstance(subject, TierSubject) else None
    return _kept([one.result(subject) for one in checks_on(subject.key, entity)], subject)


@check(
    on="raw",
    passes_when="every request ended in a whole 2xx, or in the source's declared empty answer.",
    advice="Read the patterns, or `Store.attempts`. Mend the key, pace or request, and run again today: only "
    "unfinished queries are repeated. If an envelope was renamed, mend the declaration and use `--from-raw`.",
)
def fetch_attempts(subject: Subject) -> CheckResult:
    details = subject.footer.raw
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
    return CheckResult(not failed, summary, metadata)


@check(
    on="raw",
    passes_when="nothing is known to be missing.",
    advice="Read the reasons. A lost page or a shifting total: run again today. A cap: declare `split`. "
    "An origin that never holds still: declare a `tolerance`.",
)
def completeness(subject: Subject) -> CheckResult:
    footer, details = subject.footer, subject.footer.raw
    stated = "" if details.stated is None else f" of {details.stated:,} stated"
    counts = f"{counted(details.distinct, 'distinct record')}{stated}"
    counts += f", and earlier answers for {counted(details.reused, 'key')}" if details.reused else ""
    why = next((f": {text.rstrip('.')}" for text in (*details.reasons, *details.notes)), "")
    metadata = {
        "verdict": str(footer.verdict),
        **{name: getattr(details, name) for name in (*_COUNTS, "reasons", "notes")},
        **({"reused": details.reused} if details.remember else {}),
    }
    summary = f"{footer.verdict.capitalize()}, with {counts}{why}."
    return CheckResult(footer.verdict is not Verdict.SHORT, summary, metadata)


@check(
    on="transformed",
    passes_when="no rows of one entity conflict.",
    advice="If many do, the key is too coarse. A field that differs by nature belongs in `uncompared`.",
)
def discrepancies(subject: TierSubject) -> CheckResult:
    return _conflicts(subject.tables["discrepancies"], "repeated records conflict")


def _conflicts(table: pl.DataFrame, what: str) -> CheckResult:
    found = summarize_conflicts(table)
    if not found["entities"]:
        return CheckResult(True, "no conflicts", found)
    commonest = sorted(found["by_field"].items(), key=lambda item: -item[1])[:4]
    fields = ", ".join(f"{field} {count:,}" for field, count in commonest)
    return CheckResult(False, f"{what} on {found['entities']:,} entities ({fields})", found)


@check(
    on="transformed",
    passes_when="no value, rule or document was rejected.",
    advice="Read the samples, or `Store.rejects`. Mend the path, type or expression, and use `--from-raw`.",
)
def rejects(subject: TierSubject) -> CheckResult:
    table, kind = subject.tables["rejects"], ["kind", "field", "reason"]
    counts = table.group_by(kind).len("count").sort("count", *kind, descending=[True, False, False, False])
    samples = table.group_by(kind, maintain_order=True).head(_SAMPLES_OF_A_KIND).head(SAMPLES)
    metadata = {"rejects": table.height, "counts": counts.head(SAMPLES).to_dicts(), "samples": samples.to_dicts()}
    if table.is_empty():
        return CheckResult(True, "nothing was rejected", metadata)
    commonest = "; ".join(
        f"{field or kind}: {reason} ({count:,})" for kind, field, reason, count in counts.head(3).rows()
    )
    return CheckResult(False, f"{table.height:,} rejected. {commonest}", metadata)


@check(
    on="transformed",
    passes_when="the row count and each column's fill rate are in line with recent complete days.",
    advice="A column that is suddenly null was renamed: mend its path, and use `--from-raw`. "
    "Fewer rows on a complete day mean that the query matches less, or that the origin has lost some: nothing is "
    "called gone until the new level has lasted.",
)
def drift(subject: TierSubject) -> CheckResult:
    today, max_drift, absence = subject.footer, subject.entity.max_drift, Absence(subject.partitions)
    standing = absence.standing(subject.key, subject.day, today, max_drift)
    stored = absence.earlier(subject.key, subject.day)
    earlier = [stored[one.day] for one in standing.baseline]
    metadata: dict[str, Any] = {"rows": today.rows, "baseline_days": [str(one.day) for one in standing.baseline]}
    if not earlier:
        return CheckResult(True, "no earlier day to compare with", metadata)
    columns = _fallen_columns(today, [one for one in earlier if one.verdict is not Verdict.SHORT], max_drift)
    findings = [f"{name} is {one['rate']:.0%} filled, usually {one['usual_rate']:.0%}" for name, one in columns.items()]
    if standing.drifts:
        findings.insert(0, standing.drift)
    summary = "; ".join(findings) or f"in line with the last {len(earlier)} days"
    return CheckResult(not findings, summary, metadata | {"usual_rows": standing.usual_rows, "columns": columns})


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


@check(
    on="transformed",
    passes_when="some record has each declared path, if only as null.",
    advice="Mend the path, and use `--from-raw`. A field that the origin may leave out for a whole day belongs in the "
    "transform's `optional`.",
)
def unmatched_paths(subject: TierSubject) -> CheckResult:
    today = subject.footer
    found = today.tier.unmatched
    earlier = list(Absence(subject.partitions).earlier(subject.key, subject.day).values()) if found else []

    def is_expected(name: str) -> bool:
        """False for a field that has been seen, and too seldom for a day without it to be news."""
        rates = [one.tier.filled.get(name, 0) / one.rows for one in earlier if one.rows]
        return today.tier.records >= _FEW_RECORDS and not (
            any(rates) and max(rates) < 1 and max(rates) * today.rows < _VALUES_LOST
        )

    # Where the lack may be chance, or the path is one of several or only in `where`, it takes a likely slip to fail.
    wrong = [one for one in found if one["alike"] or any(map(is_expected, one["only_path_of"]))]
    told = [
        f"no record has {one['path']!r}" + (f", and the nearest path is {one['nearest']!r}" if one["nearest"] else "")
        for one in sorted(wrong or found, key=lambda one: not one["alike"])
    ]
    shown = [*told[:_PATHS_TOLD], *([f"and {len(told) - _PATHS_TOLD} more"] if told[_PATHS_TOLD:] else [])]
    summary = ("This may be chance: " if found and not wrong else "") + "; ".join(shown)
    paths = [{name: one[name] for name in ("path", "fields", "nearest")} for one in found]
    return CheckResult(not wrong, summary or "no path is unmatched", {"paths": paths})


@check(
    on="cross_source",
    applies=lambda entity, transform: transform is entity.transforms[0],
    passes_when="the sources agree on every shared field.",
    advice="One pattern on most entities means that the fields differ in meaning or unit. "
    "Scattered ones are the sources' own lag.",
)
def cross_source_discrepancies(subject: CrossSubject) -> CheckResult:
    """The whole table of them is kept under the check's name, for `Store.discrepancies`."""
    entity, sides = subject.entity, subject.joined.sides
    compared = {name: sides[name] for name in entity.columns if name in sides and name not in entity.uncompared}
    table = conflicts_across(subject.joined.wide, compared).collect(engine="in-memory")
    path = layout.table_path(subject.key, subject.day, subject.footer.fingerprint, cross_source_discrepancies.name)
    subject.partitions.put_table(path, table)
    return _conflicts(table, "the sources disagree")


@check(
    on="cross_source",
    applies=lambda entity, transform: any(pair.first is transform for pair in entity.overlaps),
    blocks=lambda entity, transform: any(pair.first is transform and pair.blocking for pair in entity.overlaps),
    passes_when="each side's coverage by the other is within the declared range.",
    advice="See `missing_by`. Gaps in a few groups point to queries that are not made; no overlap at all, "
    "to keys that are spelled differently.",
)
def cross_source_overlap(subject: CrossSubject) -> CheckResult:
    return measure_overlaps([one for one in subject.entity.overlaps if one.first is subject.transform], subject.joined)


def measure_overlaps(pairs: Sequence["Overlap"], joined: SideBySide) -> CheckResult:
    """One result for the overlaps that share their first transform. It is an ERROR if a blocking one fails."""
    measured = [_measure(pair, joined) for pair in pairs]
    failed = [pair for pair, result in zip(pairs, measured, strict=True) if not result["passed"]]
    sides = [side for result in measured for side in result["sides"]]
    summary = "; ".join(map(_sentence, [side for side in sides if not side["passed"]] or sides))
    blocking = any(pair.blocking for pair in failed or pairs)
    return CheckResult(not failed, summary, {"pairs": measured}, "ERROR" if blocking else "WARN")


def _measure(pair: "Overlap", joined: SideBySide) -> dict[str, Any]:
    directions = [(pair.first.name, pair.second.name), (pair.second.name, pair.first.name)]
    groups = pl.collect_all([coverage(joined, *names, pair.by) for names in directions], engine="in-memory")
    sides = []
    for (source, other), own, others, (low, high) in zip(directions, groups, groups[::-1], pair.ranges, strict=True):
        side = summarize_coverage(own, other_entities=int(others["entities"].sum()), by=pair.by)
        bounds = {"at_least": low, "at_most": high, "passed": low <= side["coverage"] <= high}
        sides.append({"source": source, "covered_by": other, **side, **bounds})
    return {"passed": all(side["passed"] for side in sides), "blocking": pair.blocking, "by": pair.by, "sides": sides}


def _sentence(side: Mapping[str, Any]) -> str:
    if not side["entities"]:
        return f"{side['source']} is empty"
    wanted = "" if side["passed"] else f" (declared {side['at_least']:.1%} to {side['at_most']:.1%})"
    return f"{side['covered_by']} has {side['coverage']:.1%} of the {side['entities']:,} in {side['source']}{wanted}"


@check(on="consolidated", passes_when="no entity_id is null.", advice="Mend the key's path, or add a key group.")
def integrity(subject: TierSubject) -> CheckResult:
    rows = subject.footer.rows
    keyless = rows - subject.footer.tier.filled[ID]
    summary = f"{keyless:,} of {rows:,} rows have no key" if keyless else f"all {rows:,} rows have a key"
    return CheckResult(not keyless, summary, {"rows": rows, "null_ids": keyless})


@check(
    on="consolidated",
    passes_when="every non-null reference resolved.",
    advice="See the commonest orphans: the target is short, or the two sides spell the key differently.",
)
def unresolved_refs(subject: TierSubject) -> CheckResult:
    keys = {}
    for column, references in subject.footer.tier.references.items():
        orphans = subject.tables["unresolved"].filter(column=column).drop("column")
        keys[column] = {
            "references": references,
            "unresolved": orphans["references"].sum(),
            "ambiguous": orphans.filter(pl.col("matches") > 1)["references"].sum(),
            "orphans": orphans.head(SAMPLES).to_dicts(),
        }
    failed = [
        f"{name}: {key['unresolved']:,} of {key['references']:,}" for name, key in keys.items() if key["unresolved"]
    ]
    summary = f"unresolved in {'; '.join(failed)}" if failed else "every reference resolved"
    return CheckResult(not failed, summary, {"keys": keys})
