"""`Store.status`: each pipeline's recent days, by their footers and checks, and whether someone should act."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import date, datetime, time, timedelta
from enum import StrEnum
from itertools import chain
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

import orjson

from columnar_ingest.analysis import tables
from columnar_ingest.analysis.display import Block, Grid, Shown, Span, Tone
from columnar_ingest.analysis.selection import Keys, Listing, Version, below, each, select
from columnar_ingest.errors import ConfigurationError, DamagedError, StoreError, counted
from columnar_ingest.pipeline.checks import completeness, drift
from columnar_ingest.store import layout
from columnar_ingest.store.footer import Footer, TierDetails
from columnar_ingest.store.layout import CONSOLIDATED, RAW, tier_of
from columnar_ingest.store.marks import Mark, read_marks
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict

if TYPE_CHECKING:
    from columnar_ingest.pipeline.pipeline import Pipeline

_FINDINGS_SHOWN = 6

_MAX_DAYS = 3660


class DayState(StrEnum):
    """What became of a day, worst first. Raw trouble leads, since only raw gaps are permanent.

    Only a finding is ever `warned`: real feeds fail some WARN check daily, which must not hide a day's verdict.
    """

    MISSING = "missing"
    SHORT = "short"
    FAILED = "failed"
    STALE = "stale"
    BAD = "bad"
    WARNED = "warned"
    UNKNOWN = "unknown"
    COMPLETE = "complete"
    PENDING = "pending"
    IDLE = "idle"

    @property
    def rank(self) -> int:
        return list(DayState).index(self)

    @property
    def is_trouble(self) -> bool:
        return self.rank <= DayState.STALE.rank

    @property
    def mark(self) -> Span:
        return Span(*_MARKS[self])

    @property
    def word(self) -> Span:
        return Span(self, self.mark.tone)


_MARKS: Mapping[DayState, tuple[str, Tone]] = {
    DayState.MISSING: ("M", "bad"),
    DayState.SHORT: ("S", "bad"),
    DayState.FAILED: ("F", "bad"),
    DayState.STALE: ("T", "bad"),
    DayState.BAD: ("x", "doubt"),
    DayState.WARNED: ("w", "doubt"),
    DayState.UNKNOWN: ("?", "doubt"),
    DayState.COMPLETE: ("✓", "good"),
    DayState.PENDING: ("…", "faint"),
    DayState.IDLE: ("·", "faint"),
}


@dataclass(frozen=True)
class Finding:
    """It is an `alarm` while acting on it can still help."""

    day: date
    state: DayState
    asset: str | None
    message: str
    alarm: bool = False


@dataclass(frozen=True)
class PipelineStatus:
    """`days` is oldest first and `findings` worst first. `rows` has each consolidated asset's on the `latest` day.

    `marks` has every day that a person has marked. `out_of_date` says why `run --stale` would rebuild a day,
    and is None if the pipeline's declaration was not at hand.
    """

    name: str
    timezone: str
    fetched: bool
    latest: date
    rows: Mapping[str, int]
    days: Mapping[date, DayState]
    findings: Sequence[Finding]
    marks: Mapping[date, Mark] = field(default_factory=dict)
    out_of_date: Mapping[date, str] | None = None

    @property
    def ok(self) -> bool:
        return not any(finding.alarm for finding in self.findings)

    @property
    def news(self) -> list[Finding]:
        """The findings without the warnings of earlier days, which recur day after day."""
        return [one for one in self.findings if one.state is not DayState.WARNED or one.day == self.latest]

    @property
    def warnings(self) -> int:
        """How many WARN checks failed on the latest day."""
        return sum(one.state is DayState.WARNED for one in self.news)

    @property
    def state(self) -> DayState:
        """That of its worst alarm, or else of its last day that is neither pending nor idle."""
        settled = [state for state in self.days.values() if state.rank < DayState.PENDING.rank]
        return next((one.state for one in self.findings if one.alarm), settled[-1] if settled else DayState.PENDING)


@dataclass(frozen=True, repr=False)
class Status(Shown):
    """The recent days of a store's pipelines.

    Attributes:
        location: The store's.
        pipelines: Each one's days and findings, worst first.
    """

    location: str
    pipelines: Sequence[PipelineStatus]

    @property
    def ok(self) -> bool:
        """False if there is an alarm, or no pipeline at all, which is what a wrong location looks like."""
        return bool(self.pipelines) and all(one.ok for one in self.pipelines)

    def summary(self) -> dict[str, Any]:
        """All of it as dictionaries and lists."""
        pipelines = [
            asdict(one)
            | {"ok": one.ok, "state": one.state, "days": {str(day): s for day, s in one.days.items()}}
            | {"marks": {str(day): asdict(mark) for day, mark in one.marks.items()}}
            | {"out_of_date": None if one.out_of_date is None else {str(d): why for d, why in one.out_of_date.items()}}
            for one in self.pipelines
        ]
        return {"store": self.location, "ok": self.ok, "pipelines": pipelines}

    def _blocks(self) -> Iterator[Block]:
        if not self.pipelines:
            yield Span(f"No pipeline has stored a day in {self.location}.", "bad")
            return
        yield Grid(
            ["pipeline", "state", "recent days", "up to", "warnings", "largest entity"], [*map(_line, self.pipelines)]
        )
        used = {state for one in self.pipelines for state in one.days.values()}
        yield Span("  ".join(f"{state.mark.text} {state}" for state in DayState if state in used), "faint")
        if findings := [row for one in self.pipelines for row in _findings(one)]:
            yield Grid(["pipeline", "day", "state", "what"], findings)
        for one in self.pipelines:
            if one.out_of_date:
                told = f"{one.name} is out of date on {layout.spelled_days(one.out_of_date)}"
                yield Span(f"{told}. Rebuild with run --from-raw --stale.", "doubt")
        alarmed = [one.name for one in self.pipelines if not one.ok]
        yield Span(f"Needs attention: {', '.join(alarmed)}.", "bad") if alarmed else Span("No alarms.", "good")


def _line(pipeline: PipelineStatus) -> Sequence[object]:
    marks = [span for state in pipeline.days.values() for span in (Span(" "), state.mark)][1:]
    largest = max(pipeline.rows.items(), key=lambda item: item[1], default=None)
    size = largest and f"{largest[1]:,} {largest[0].rpartition('/')[2]}"
    return pipeline.name, pipeline.state.word, marks, max(pipeline.days), pipeline.warnings, size


def _findings(pipeline: PipelineStatus) -> Iterator[Sequence[object]]:
    news = [one for one in pipeline.news if one.state is not DayState.BAD]
    for one in news[:_FINDINGS_SHOWN]:
        where = f"{one.asset.removeprefix(f'{pipeline.name}/')}: " if one.asset else ""
        state = one.state.word if one.alarm or not one.state.is_trouble else Span(one.state, "doubt")
        yield pipeline.name, one.day, state, where + one.message
    if more := len(news[_FINDINGS_SHOWN:]):
        yield pipeline.name, None, None, Span(f"and {more} more; --json lists all", "faint")
    for day, mark in reversed(list(pipeline.marks.items())):
        if day in pipeline.days:
            yield pipeline.name, day, pipeline.days[day].word, str(mark)


def status(
    partitions: Partitions,
    keys: Keys | None,
    *,
    days: int,
    due: time,
    now: datetime,
    declared: "Sequence[Pipeline]" = (),
    every_day: bool = False,
) -> Status:
    """The `declared` pipelines are compared with the days shown, or with `every_day` that is stored."""
    if not 1 <= days <= _MAX_DAYS:
        raise ConfigurationError(f"Status covers from 1 to {_MAX_DAYS} days, not {days}.")
    names = {layout.pipeline_of(key) for key in select(partitions, keys, None, below) if tier_of(key)}
    pipelines = [_StatusReader(partitions, name).status(days, due, now) for name in sorted(names)]
    code = {one.name: one for one in declared}
    pipelines = [
        _compared(one, code[one.name], partitions, every_day) if one.name in code else one for one in pipelines
    ]

    def badness(one: PipelineStatus) -> tuple[bool, int, int, int]:
        return one.ok, one.state.rank, min(state.rank for state in one.days.values()), -one.warnings

    return Status(partitions.location, sorted(pipelines, key=badness))


def _compared(found: PipelineStatus, pipeline: "Pipeline", partitions: Partitions, every_day: bool) -> PipelineStatus:
    """A day that is out of date raises no alarm: it is as good as it was before the declaration changed."""
    from columnar_ingest.pipeline.staleness import UNRECORDED, Staleness

    staleness = Staleness(pipeline, partitions)
    settled = [day for day, state in found.days.items() if state.rank < DayState.PENDING.rank]
    days = staleness.days_with_raw() if every_day else [day for day in settled if staleness.has_raw(day)]
    reasons = {day: one for day in days if (one := staleness.reason(day)) and (every_day or one[1] != UNRECORDED)}
    fine = (DayState.COMPLETE, DayState.UNKNOWN)
    news = [
        Finding(day, DayState.STALE, key, f"{why}; run {found.name} --from-raw --stale")
        for day, (key, why) in reasons.items()
        if found.days.get(day) in fine
    ]
    return replace(
        found,
        days={**found.days, **{one.day: one.state for one in news}},
        findings=sorted([*found.findings, *news], key=_urgency),
        out_of_date={day: f"{key} {why}" for day, (key, why) in reasons.items()},
    )


def _urgency(finding: Finding) -> tuple[bool, int, int]:
    return not finding.alarm, finding.state.rank, -finding.day.toordinal()


class _StatusReader:
    def __init__(self, partitions: Partitions, name: str) -> None:
        self._partitions, self._name = partitions, name
        self._listing: Listing = {key: days for key, days in partitions.listing(name).items() if tier_of(key)}
        self._days = sorted({day for days in self._listing.values() for day in days})
        self._merged = sorted(
            {day for key, days in self._listing.items() if tier_of(key) == CONSOLIDATED for day in days}
        )
        self._read: dict[date, Mapping[str, Footer | StoreError]] = {}
        self._marks = read_marks(partitions, name)

    def status(self, count: int, due: time, now: datetime) -> PipelineStatus:
        latest = self._days[-1]
        declared = self._declared(latest)
        zone, fetched = declared.timezone, declared.fetched
        local = now.astimezone(ZoneInfo(zone))
        until = min(local.date(), layout.as_day(declared.last_day or date.max))
        last = max(until, latest) if fetched else latest
        window = [last - timedelta(back) for back in reversed(range(count))]
        waiting = local.date() if fetched and local.time() < due else None

        states, findings = {}, list(self._failed_checks(window))
        marks = self._marks
        for day in window:
            if day in marks and marks[day].is_bad:  # somebody has looked into it, and there is nothing left to do
                findings = [one for one in findings if one.day != day]
                findings.append(Finding(day, DayState.BAD, None, str(marks[day])))
                states[day] = DayState.BAD
                continue
            findings += self._findings(day, expected=fetched and day > self._days[0], in_time=day == waiting)
            troubles = [one.state for one in findings if one.day == day and one.state.is_trouble]
            states[day] = min([*troubles, self._state(day, in_time=day == waiting)], key=lambda state: state.rank)
        if list(states.values()) == [DayState.PENDING]:  # a window of one day must not hide a dead pipeline
            findings += self._findings(last - timedelta(1), expected=last > self._days[0], in_time=False)
        current = max([day for day in window if states[day] is not DayState.PENDING], default=last - timedelta(1))
        findings = [replace(one, alarm=_is_alarm(one, current)) for one in findings]
        findings.sort(key=_urgency)
        rows = {key: one.rows for key, one in self._footers(latest).items() if tier_of(key) == CONSOLIDATED}
        return PipelineStatus(self._name, zone, fetched, latest, rows, states, findings, marks)

    def _state(self, day: date, *, in_time: bool) -> DayState:
        """What the day is if nothing is found."""
        footers = self._footers(day)
        if in_time and (not footers or self._unbuilt(day)):
            return DayState.PENDING
        return DayState(Verdict.worst(one.verdict for one in footers.values())) if footers else DayState.IDLE

    def _findings(self, day: date, *, expected: bool, in_time: bool) -> Iterator[Finding]:
        if day not in self._days:
            if expected and not in_time:
                since = f"; the last stored day is {self._days[-1]}" if day > self._days[-1] else ""
                yield Finding(day, DayState.MISSING, None, f"nothing was stored{since}{self._salvage(day)}")
            return
        footers, rebuild = self._footers(day), self._rebuild(day)
        for key, footer in footers.items():
            inherited = tier_of(key) != RAW and not footer.details.reasons
            if footer.verdict is Verdict.SHORT and not inherited:
                yield Finding(day, DayState.SHORT, key, _reason(footer))
        for key, error in self._stored(day).items():
            if isinstance(error, StoreError):
                yield Finding(day, DayState.FAILED, key, str(error).replace(self._partitions.uri(""), ""))
        if in_time and self._unbuilt(day):  # its run may be under way
            return
        for key in self._unbuilt(day):
            if tier_of(key) == RAW:
                yield Finding(day, DayState.MISSING, key, f"was not stored{self._salvage(day)}")
            else:
                yield Finding(day, DayState.FAILED, key, f"was not built; {rebuild}")
        for key in footers:
            if _is_stale(key, footers):
                yield Finding(day, DayState.STALE, key, f"older than its inputs; {rebuild}")

    def _salvage(self, day: date) -> str:
        """Advice for a day of which a fetch that was interrupted left a part."""
        folders = (layout.journal_folder(key, day) for key in self._listing if tier_of(key) == RAW)
        begun = any(map(self._partitions.blobs.list, folders))
        return f"; an interrupted fetch left a part, which {self._rebuild(day)} recovers" if begun else ""

    def _rebuild(self, day: date) -> str:
        return f"run {self._name} --day {day} --from-raw"

    def _failed_checks(self, window: Sequence[date]) -> Iterator[Finding]:
        found = [Version(key, day, footer) for day in window for key, footer in self._footers(day).items()]
        short = {(one.key, one.day) for one in found if one.footer.verdict is Verdict.SHORT}
        failed = tables.checks(self._partitions, found).filter(passed=False)
        for key, day, name, severity, summary, metadata in (
            failed.select("asset", "day", "name", "severity", "summary", "metadata").collect().rows()
        ):
            vouched = name == drift.name and day in self._marks and not orjson.loads(metadata)["columns"]
            if not (vouched or (name == completeness.name and (key, day) in short)):
                yield Finding(
                    day, DayState.FAILED if severity == "ERROR" else DayState.WARNED, key, f"{name}: {summary}"
                )

    def _unbuilt(self, day: date) -> list[str]:
        expected = self._declared(day).assets or [f"{self._name}/{CONSOLIDATED}"]
        return [key for key in expected if key not in self._stored(day)]

    def _declared(self, day: date) -> TierDetails:
        """The pipeline as its consolidated footers describe it: on that day, or else on the nearest one."""
        later = bisect_right(self._merged, day)
        for near in chain(reversed(self._merged[:later]), self._merged[later:]):
            footers = [one for key, one in self._footers(near).items() if tier_of(key) == CONSOLIDATED]
            if footers:
                return max(footers, key=lambda one: one.written_at).tier
        return TierDetails()

    def _footers(self, day: date) -> dict[str, Footer]:
        return {key: one for key, one in self._stored(day).items() if isinstance(one, Footer)}

    def _stored(self, day: date) -> Mapping[str, Footer | StoreError]:
        def read(key: str) -> Footer | StoreError:
            try:
                return self._partitions.footer(key, day) or self._partitions.missing(key, day)
            except DamagedError as error:
                return error

        if day not in self._read:
            keys = [key for key, days in self._listing.items() if day in days]
            found = dict(zip(keys, each(read, keys), strict=True))
            tiers = [one for key, one in found.items() if isinstance(one, Footer) and tier_of(key) == CONSOLIDATED]
            last = max(tiers, key=lambda one: one.written_at, default=None)
            self._read[day] = {key: one for key, one in found.items() if not (last and _is_left_over(key, one, last))}
        return self._read[day]


def _is_left_over(key: str, stored: Footer | StoreError, built: Footer) -> bool:
    """Whether the day has since been `built` without the asset: it is out of use then, or no longer declared."""
    is_undeclared = bool(built.tier.assets) and key not in built.tier.assets
    is_older = isinstance(stored, Footer) and stored.written_at < built.written_at
    return key in built.tier.unused or (is_undeclared and is_older)


def _reason(footer: Footer) -> str:
    first, *others = footer.details.reasons or ["something is missing"]
    return f"{first}; and {counted(len(others), 'more reason')}" if others else str(first)


def _is_stale(key: str, footers: Mapping[str, Footer]) -> bool:
    return tier_of(key) != RAW and any(
        name not in footers or footers[name].fingerprint != used or _is_stale(name, footers)
        for name, used in footers[key].inputs.items()
    )


def _is_alarm(finding: Finding, current: date) -> bool:
    """A past day cannot be fetched again, so its gaps stop alarming once a later day is in. A rebuild is always due."""
    mendable = finding.state in (DayState.FAILED, DayState.STALE)
    return mendable or (finding.state.is_trouble and finding.day >= current)
