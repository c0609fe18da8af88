"""`Store.diff`."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any

import polars as pl

from columnar_ingest.analysis.display import Block, Grid, Shown, Span
from columnar_ingest.analysis.history import Entities
from columnar_ingest.analysis.selection import LATEST, one_asset
from columnar_ingest.errors import ConfigurationError, MissingPartitionError, counted
from columnar_ingest.frames.history import DAY, DayRows, changes, lacking
from columnar_ingest.frames.identity import ID
from columnar_ingest.store.absence import Absence
from columnar_ingest.store.layout import Day, as_day
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict

_EXAMPLES = 3


@dataclass(frozen=True)
class Compared:
    day: date
    rows: int
    verdict: Verdict


@dataclass(frozen=True, repr=False, eq=False)
class Diff(Shown):
    """Two days of one asset.

    Attributes:
        asset: Its key.
        before: The earlier `day`, with its `rows` and `verdict`.
        after: The later one.
        added: The later day's rows of the entities that the earlier day lacks.
        removed: The earlier day's rows of those that the later day lacks. `gone` is false where that proves nothing.
        changed: One row for each field that differs. `source_switch` marks what is only another source winning.
        warnings: Sentences on what the figures cannot be trusted for.
    """

    asset: str
    before: Compared
    after: Compared
    added: pl.LazyFrame
    removed: pl.LazyFrame
    changed: pl.LazyFrame
    warnings: list[str]

    def summary(self, examples: int = _EXAMPLES) -> dict[str, Any]:
        """The counts, overall and by field, each with its first few `examples`."""
        added, removed, changed = pl.collect_all([self.added.select(ID), self.removed.select(ID, "gone"), self.changed])
        fields = {
            str(name): {
                "changed": own.height,
                "source_switches": own["source_switch"].sum(),
                "examples": own.sort("source_switch", ID).drop("field").head(examples).to_dicts(),
            }
            for (name,), own in sorted(changed.group_by("field"), key=lambda group: (-group[1].height, group[0]))
        }
        return {
            "asset": self.asset,
            "before": asdict(self.before),
            "after": asdict(self.after),
            "warnings": self.warnings,
            "added": added.height,
            "removed": removed.height,
            "gone": removed["gone"].sum(),
            "changed": changed[ID].n_unique(),
            "fields": fields,
            "examples": {"added": added[ID].head(examples).to_list(), "removed": removed[ID].head(examples).to_list()},
        }

    def _blocks(self) -> Iterator[Block]:
        found = self.summary()
        sides = (f"{one.day} ({counted(one.rows, 'row')}, {one.verdict})" for one in (self.before, self.after))
        yield Span(self.asset, "title")
        yield Span(" to ".join(sides))
        yield from (Span(warning, "doubt") for warning in self.warnings)
        ids = {name: ", ".join(examples) for name, examples in found["examples"].items()}
        rows = [("added", found["added"], ids["added"]), ("removed", found["removed"], ids["removed"])]
        if unproven := found["removed"] - found["gone"]:
            rows += [("  gone", found["gone"], ""), ("  perhaps only missed", unproven, "")]
        yield Grid(["", "entities", "such as"], [*rows, ("changed", found["changed"], "")])
        if found["fields"]:
            yield Grid(
                ["field", "changed", "only another source", "such as"],
                [
                    (name, one["changed"], one["source_switches"], _spelled(one["examples"][0]))
                    for name, one in found["fields"].items()
                ],
            )


def diff(partitions: Partitions, key: str, before: Day | None, after: Day | None) -> Diff:
    key, days = one_asset(partitions, key)
    last = days[-1] if after is None or after == LATEST else as_day(after)
    absence = Absence(partitions)
    later, struck = Entities(partitions, key, [last], absence), absence.struck(key)
    if before is None and last == days[0]:
        raise MissingPartitionError(f"{key} has no day before {last} to compare it with.")
    past = days[: days.index(last)]
    first = ([day for day in past if day not in struck] or past)[-1] if before is None else as_day(before)
    if first > last:
        raise ConfigurationError(f"{first} is after {last}. Give the earlier day first.")
    earlier, both = (Entities(partitions, key, sorted(one), absence) for one in ({first}, {first, last}))
    bad = sorted(struck.keys() & {first, last})

    old, new = (DayRows(one.rows.drop(DAY), one.winners, one.said()) for one in (earlier, later))
    removed = lacking(old.rows, new.rows).rename({"gone": "gone_value"}, strict=False)
    gone = both.gone_on(removed.select(ID, last_seen=first)).select(ID, gone=pl.lit(not bad))
    removed = removed.join(gone, on=ID, how="left", maintain_order="left")
    uncompared = {name for one in both.versions.values() for name in one.footer.tier.uncompared}
    fields = [name for name in later.fields if name in earlier.fields and name not in uncompared]
    return Diff(
        key,
        _compared(earlier, first),
        _compared(later, last),
        added=lacking(new.rows, old.rows),
        removed=removed.with_columns(pl.col("gone").fill_null(False)),
        changed=changes(old, new, [] if bad else fields),
        warnings=[
            *_doubts(earlier, first, "some of the added may have been there already"),
            *_doubts(later, last, "some of the removed may still be there"),
            *(f"{first} may lack some of the added: {doubt}." for doubt in both.losses(first) if first != last),
            *(f"{last} proves nothing gone: {doubt}." for doubt in both.doubts[last]),
            *(f"No field is compared, and nothing is gone, since {day} is marked bad." for day in bad[:1]),
            *(f"{day}, which lies between, is {mark}" for day, mark in struck.items() if first < day < last),
            *_gap(days, first, last),
            *_own_sources(earlier, later, first, last, "what only it listed is not known to be gone"),
            *_own_sources(later, earlier, last, first, "what only it lists may have been there already"),
            *_ended_upstreams(both),
            *_own_fields(earlier, later, first),
            *_own_fields(later, earlier, last),
        ],
    )


def _compared(entities: Entities, day: date) -> Compared:
    footer = entities.versions[day].footer
    return Compared(day, footer.rows, footer.verdict)


def _doubts(entities: Entities, day: date, consequence: str) -> Iterator[str]:
    footer = entities.versions[day].footer
    if footer.verdict is not Verdict.COMPLETE:
        yield f"{day} is {footer.verdict}, not complete: {consequence}."
    if keyless := footer.rows - footer.tier.filled.get(ID, footer.rows):
        yield f"{day} has {counted(keyless, 'row')} with no key, which cannot be compared."
    if rebuilt := entities.rebuilt(day):
        yield f"{day} is stale: {', '.join(rebuilt)} changed since it was built. Rebuild it with --from-raw."


def _gap(stored: Sequence[date], first: date, last: date) -> Iterator[str]:
    if (unstored := (last - first).days - 1 - sum(first < day < last for day in stored)) > 0:
        yield (
            f"The store lacks {counted(unstored, 'day')} between {first} and {last}, "
            "so the date on which an entity came or went is uncertain."
        )


def _own_sources(entities: Entities, other: Entities, day: date, other_day: date, consequence: str) -> Iterator[str]:
    for name in entities.declared(day):
        if name not in other.declared(other_day):
            yield f"{name} is not a source on {other_day}: {consequence}."


def _ended_upstreams(entities: Entities) -> Iterator[str]:
    for (name, day), keys in entities.ended_upstreams.items():
        ended = ", ".join(key.rpartition("/")[2] for key in keys)
        yield f"{name} no longer comes after {ended} on {day}: what it has ceased to ask about is not known to be gone."


def _own_fields(entities: Entities, other: Entities, day: date) -> Iterator[str]:
    if own := [name for name in entities.fields if name not in other.fields]:
        yield f"Not compared, since only {day} has the column: {', '.join(own)}."


def _spelled(change: dict[str, Any]) -> str:
    texts = ["null" if change[side] is None else change[side] for side in ("before", "after")]
    # Of long values, the place where they part is shown.
    alike = next((n for n, pair in enumerate(zip(*texts, strict=False)) if pair[0] != pair[1]), min(map(len, texts)))
    before, after = (text[:40] if alike < 30 else "…" + text[alike - 24 : alike + 16] for text in texts)
    return f"{change[ID]}: {before} → {after}"
