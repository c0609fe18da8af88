"""`Store.status`: every pipeline's recent days, and whether someone should act."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import date
from enum import StrEnum
from typing import Any

from columnar_ingest.store.analysis.display import Block, Grid, Shown, Span, Tone

_FINDINGS_SHOWN = 6


class State(StrEnum):
    """What became of a day, worst first. Raw trouble leads, since only raw gaps are permanent.

    Only a finding is ever `warned`: real feeds fail some WARN check daily, which must not hide a day's verdict.
    """

    MISSING = "missing"
    SHORT = "short"
    FAILED = "failed"
    STALE = "stale"
    WARNED = "warned"
    UNKNOWN = "unknown"
    COMPLETE = "complete"
    PENDING = "pending"
    IDLE = "idle"

    @property
    def rank(self) -> int:
        return list(State).index(self)

    @property
    def is_trouble(self) -> bool:
        return self.rank <= State.STALE.rank

    @property
    def mark(self) -> Span:
        return Span(*_MARKS[self])

    @property
    def word(self) -> Span:
        return Span(self, self.mark.tone)


_MARKS: Mapping[State, tuple[str, Tone]] = {
    State.MISSING: ("M", "bad"),
    State.SHORT: ("S", "bad"),
    State.FAILED: ("F", "bad"),
    State.STALE: ("T", "bad"),
    State.WARNED: ("w", "doubt"),
    State.UNKNOWN: ("?", "doubt"),
    State.COMPLETE: ("✓", "good"),
    State.PENDING: ("…", "faint"),
    State.IDLE: ("·", "faint"),
}


@dataclass(frozen=True)
class Finding:
    """It is an `alarm` while acting on it can still help."""

    day: date
    state: State
    asset: str | None
    message: str
    alarm: bool = False


@dataclass(frozen=True)
class PipelineStatus:
    """`days` is oldest first and `findings` worst first. `rows` has each consolidated asset's on the `latest` day."""

    name: str
    timezone: str
    fetched: bool
    latest: date
    rows: Mapping[str, int]
    days: Mapping[date, State]
    findings: Sequence[Finding]

    @property
    def ok(self) -> bool:
        return not any(finding.alarm for finding in self.findings)

    @property
    def news(self) -> list[Finding]:
        """The findings without the warnings of earlier days, which recur day after day."""
        return [one for one in self.findings if one.state.is_trouble or one.day == self.latest]

    @property
    def warnings(self) -> int:
        """How many WARN checks failed on the latest day."""
        return sum(one.state is State.WARNED for one in self.news)

    @property
    def state(self) -> State:
        """That of its worst alarm, or else of its last day that is neither pending nor idle."""
        settled = [state for state in self.days.values() if state.rank < State.PENDING.rank]
        return next((one.state for one in self.findings if one.alarm), settled[-1] if settled else State.PENDING)


@dataclass(frozen=True, repr=False)
class Status(Shown):
    """`pipelines` is worst first."""

    location: str
    pipelines: Sequence[PipelineStatus]

    @property
    def ok(self) -> bool:
        """False if there is an alarm, or no pipeline at all, which is what a wrong location looks like."""
        return bool(self.pipelines) and all(one.ok for one in self.pipelines)

    def summary(self) -> dict[str, Any]:
        """All of it as dictionaries and lists."""
        pipelines = [
            asdict(one) | {"ok": one.ok, "state": one.state, "days": {str(day): s for day, s in one.days.items()}}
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
        yield Span("  ".join(f"{state.mark.text} {state}" for state in State if state in used), "faint")
        if findings := [row for one in self.pipelines for row in _findings(one)]:
            yield Grid(["pipeline", "day", "state", "what"], findings)
        alarmed = [one.name for one in self.pipelines if not one.ok]
        yield Span(f"Needs attention: {', '.join(alarmed)}.", "bad") if alarmed else Span("No alarms.", "good")


def _line(pipeline: PipelineStatus) -> Sequence[object]:
    marks = [span for state in pipeline.days.values() for span in (Span(" "), state.mark)][1:]
    largest = max(pipeline.rows.items(), key=lambda item: item[1], default=None)
    size = largest and f"{largest[1]:,} {largest[0].rpartition('/')[2]}"
    return pipeline.name, pipeline.state.word, marks, max(pipeline.days), pipeline.warnings, size


def _findings(pipeline: PipelineStatus) -> Iterator[Sequence[object]]:
    for one in pipeline.news[:_FINDINGS_SHOWN]:
        where = f"{one.asset.removeprefix(f'{pipeline.name}/')}: " if one.asset else ""
        state = one.state.word if one.alarm or not one.state.is_trouble else Span(one.state, "doubt")
        yield pipeline.name, one.day, state, where + one.message
    if more := len(pipeline.news[_FINDINGS_SHOWN:]):
        yield pipeline.name, None, None, Span(f"and {more} more; --json lists all", "faint")
