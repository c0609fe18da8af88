"""Judging each pipeline's recent days from their footers and check results."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from functools import cached_property
from zoneinfo import ZoneInfo

from columnar_ingest.errors import ConfigurationError, StoreError
from columnar_ingest.store import layout
from columnar_ingest.store.analysis import tables
from columnar_ingest.store.analysis.display import counted
from columnar_ingest.store.analysis.status import Finding, PipelineStatus, State, Status
from columnar_ingest.store.analysis.version import Version
from columnar_ingest.store.footer import Footer, TierDetails
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.store.scan import each
from columnar_ingest.store.selection import CONSOLIDATED, RAW, Keys, Listing, below, select, tier_of
from columnar_ingest.verdict import Verdict

_MAX_DAYS = 3660


def status(partitions: Partitions, keys: Keys | None, *, days: int, due: time, now: datetime) -> Status:
    if not 1 <= days <= _MAX_DAYS:
        raise ConfigurationError(f"Status covers from 1 to {_MAX_DAYS} days, not {days}.")
    names = {_pipeline_of(key) for key in select(partitions, keys, None, below).days if tier_of(key)}
    pipelines = [_Pipeline(partitions, name).status(days, due, now) for name in sorted(names)]

    def badness(one: PipelineStatus) -> tuple[bool, int, int, int]:
        return one.ok, one.state.rank, min(state.rank for state in one.days.values()), -one.warnings

    return Status(partitions.location, sorted(pipelines, key=badness))


def _pipeline_of(key: str) -> str:
    return "/".join(key.split("/")[:2])


class _Pipeline:
    def __init__(self, partitions: Partitions, name: str) -> None:
        self._partitions, self._name = partitions, name
        self._listing: Listing = {key: days for key, days in partitions.listing(name).items() if tier_of(key)}
        self._days = sorted({day for days in self._listing.values() for day in days})
        self._read: dict[date, Mapping[str, Footer | StoreError]] = {}

    def status(self, count: int, due: time, now: datetime) -> PipelineStatus:
        latest = self._days[-1]
        declared = self._declared(latest)
        zone, fetched = declared.timezone, declared.fetched
        local = now.astimezone(ZoneInfo(zone))
        last = max(local.date(), latest) if fetched else latest
        window = [last - timedelta(back) for back in reversed(range(count))]
        waiting = local.date() if fetched and local.time() < due else None

        states, findings = {}, list(self._failed_checks(window))
        for day in window:
            findings += self._findings(day, expected=fetched and day > self._days[0], in_time=day == waiting)
            troubles = [one.state for one in findings if one.day == day and one.state.is_trouble]
            states[day] = min([*troubles, self._state(day, in_time=day == waiting)], key=lambda state: state.rank)
        if list(states.values()) == [State.PENDING]:  # a window of one day must not hide a dead pipeline
            findings += self._findings(last - timedelta(1), expected=last > self._days[0], in_time=False)
        current = max([day for day in window if states[day] is not State.PENDING], default=last - timedelta(1))
        findings = [replace(one, alarm=_is_alarm(one, current)) for one in findings]
        findings.sort(key=lambda one: (not one.alarm, one.state.rank, -one.day.toordinal()))
        rows = {key: one.rows for key, one in self._footers(latest).items() if tier_of(key) == CONSOLIDATED}
        return PipelineStatus(self._name, zone, fetched, latest, rows, states, findings)

    def _state(self, day: date, *, in_time: bool) -> State:
        """What the day is if nothing is found."""
        footers = self._footers(day)
        if in_time and (not footers or self._unbuilt(day)):
            return State.PENDING
        return State(Verdict.worst(one.verdict for one in footers.values())) if footers else State.IDLE

    def _findings(self, day: date, *, expected: bool, in_time: bool) -> Iterator[Finding]:
        if day not in self._days:
            if expected and not in_time:
                since = f"; the last stored day is {self._days[-1]}" if day > self._days[-1] else ""
                yield Finding(day, State.MISSING, None, f"nothing was stored{since}{self._salvage(day)}")
            return
        footers, rebuild = self._footers(day), self._rebuild(day)
        for key, footer in footers.items():
            inherited = tier_of(key) != RAW and not footer.details.reasons
            if footer.verdict is Verdict.SHORT and not inherited:
                yield Finding(day, State.SHORT, key, _reason(footer))
        for key, error in self._stored(day).items():
            if isinstance(error, StoreError):
                yield Finding(day, State.FAILED, key, str(error).replace(self._partitions.uri(""), ""))
        if in_time and self._unbuilt(day):  # its run may be under way
            return
        for key in self._unbuilt(day):
            if tier_of(key) == RAW:
                yield Finding(day, State.MISSING, key, f"was not stored{self._salvage(day)}")
            else:
                yield Finding(day, State.FAILED, key, f"was not built; {rebuild}")
        for key in footers:
            if _is_stale(key, footers):
                yield Finding(day, State.STALE, key, f"older than its inputs; {rebuild}")

    def _salvage(self, day: date) -> str:
        """Advice for a day of which a fetch that was interrupted left a part."""
        folders = (layout.journal_folder(key, day) for key in self._listing if tier_of(key) == RAW)
        begun = any(path.startswith(folder) for folder in folders for path in self._journals)
        return f"; an interrupted fetch left a part, which {self._rebuild(day)} recovers" if begun else ""

    @cached_property
    def _journals(self) -> list[str]:
        return self._partitions.blobs.list(f"{layout.JOURNALS}/{self._name}")

    def _rebuild(self, day: date) -> str:
        return f"run {self._name} --day {day} --from-raw"

    def _failed_checks(self, window: Sequence[date]) -> Iterator[Finding]:
        found = [Version(key, day, footer) for day in window for key, footer in self._footers(day).items()]
        short = {(one.key, one.day) for one in found if one.footer.verdict is Verdict.SHORT}
        failed = tables.checks(self._partitions, found).filter(passed=False)
        for key, day, name, severity, summary in (
            failed.select("asset", "day", "name", "severity", "summary").collect().rows()
        ):
            if not (name == "completeness" and (key, day) in short):
                yield Finding(day, State.FAILED if severity == "ERROR" else State.WARNED, key, f"{name}: {summary}")

    def _unbuilt(self, day: date) -> list[str]:
        expected = self._declared(day).assets or [f"{self._name}/{CONSOLIDATED}"]
        return [key for key in expected if key not in self._stored(day)]

    def _declared(self, day: date) -> TierDetails:
        """The pipeline as its consolidated footers describe it: on that day, or else on the nearest one."""
        merged = {one for key, days in self._listing.items() if tier_of(key) == CONSOLIDATED for one in days}
        for near in sorted(merged, key=lambda one: (one > day, abs(one - day))):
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
            except StoreError as error:
                return error

        if day not in self._read:
            keys = [key for key, days in self._listing.items() if day in days]
            self._read[day] = dict(zip(keys, each(read, keys), strict=True))
        return self._read[day]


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
    mendable = finding.state in (State.FAILED, State.STALE)
    return mendable or (finding.state.is_trouble and finding.day >= current)
