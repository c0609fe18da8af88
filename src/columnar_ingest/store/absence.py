"""Whether a day shows that what it lacks is gone: one rule for `drift`, `diff`, `history` and the `inventory` client.

It needs only footers, query tables and marks, so it holds for days of any release, and follows a rebuild.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from statistics import median

import polars as pl

from columnar_ingest.errors import counted
from columnar_ingest.frames.identity import ID
from columnar_ingest.store import layout
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.marks import Mark, read_marks
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict, hides_records

# A new level is believed on this day of it.
LASTING_DAYS = 3
_BASELINE_DAYS = 7
_DAYS_SEARCHED = 30
# In a small table, a few rows are a large share by chance.
_FEW_ROWS = 4


@dataclass(frozen=True)
class Size:
    """It is `vouched` for if the day is marked good."""

    day: date
    verdict: Verdict
    rows: int
    without_id: int = 0
    vouched: bool = False

    @classmethod
    def of(cls, key: str, day: date, footer: Footer) -> "Size":
        if layout.is_raw(key):
            return cls(day, footer.verdict, footer.raw.distinct)
        return cls(day, footer.verdict, footer.rows, footer.rows - footer.tier.filled.get(ID, footer.rows))


@dataclass(frozen=True)
class Standing:
    """A day's `size` beside the days that were believed before it, oldest first.

    If they are `partial`, they lacked rows, so having more than they had says nothing.
    """

    size: Size
    baseline: Sequence[Size]
    max_drift: float
    partial: bool = False

    @property
    def usual_rows(self) -> float:
        return median(one.rows for one in self.baseline)

    @property
    def fell(self) -> bool:
        return self.drifts and self.size.rows < self.usual_rows

    @property
    def drifts(self) -> bool:
        return self.is_unusual and not self.size.vouched

    @property
    def is_unusual(self) -> bool:
        if not self.baseline or (self.partial and self.size.rows >= self.usual_rows):
            return False
        rows, last = self.size.rows, self.baseline[-1].rows
        # The median lags behind a steady rise or decline, of which no single step is large.
        is_steady = last * (1 - self.max_drift / 2) < rows < last * 1.5
        return not (is_steady or _in_line(rows, self.usual_rows, self.max_drift))

    @property
    def believed_without_id(self) -> int:
        return max(one.without_id for one in self.baseline[0 if self.partial else -1 :])

    @property
    def hides(self) -> bool:
        size = self.size
        if self.baseline and hides_records(size.without_id, self.believed_without_id):
            return True
        return size.without_id == size.rows >= _FEW_ROWS

    @property
    def drift(self) -> str:
        return f"{counted(self.size.rows, 'row')}, usually {self.usual_rows:,.0f}"

    def doubts(self, *, only_losses: bool = False) -> list[str]:
        """Why the day proves nothing gone, each as what follows "has"."""
        found = [self.drift] if (self.fell if only_losses else self.drifts) else []
        if self.hides and self.size.without_id == self.size.rows:
            found.append("no row with a key")
        elif self.hides:
            found.append(f"{counted(self.size.without_id, 'row')} with no key, up from {self.believed_without_id:,}")
        return found


def _in_line(rows: int, usual: float, max_drift: float) -> bool:
    if not usual or (rows and abs(rows - usual) < _FEW_ROWS):
        return True
    return usual * (1 - max_drift) < rows < usual * 2


def weigh(size: Size, earlier: Sequence[Size], max_drift: float) -> Standing:
    """A day against the `earlier` ones, oldest first. Where none is complete, the best that there are have to do."""
    kinds = Verdict if size.verdict is Verdict.COMPLETE else (Verdict.COMPLETE, Verdict.UNKNOWN)
    verdict = next((kind for kind in kinds if any(one.verdict is kind for one in earlier)), None)
    believed: list[Size] = []
    doubted: list[Size] = []

    def standing(one: Size) -> Standing:
        if one.verdict is verdict and _lasts(one, doubted, believed, max_drift):
            believed[:] = doubted[1 - LASTING_DAYS :]
            return Standing(one, [replace(other, without_id=one.without_id) for other in believed], max_drift)
        partial = verdict is Verdict.SHORT and one.verdict is Verdict.COMPLETE
        return Standing(one, believed[-_BASELINE_DAYS:], max_drift, partial)

    for one in earlier:
        if one.verdict is not verdict:
            continue
        found = standing(one)
        if found.doubts():
            doubted.append(one)
            continue
        if found.is_unusual:  # a level that was vouched for is the usual one from then on
            believed.clear()
        believed.append(one)
        doubted.clear()
    return standing(size)


def _lasts(size: Size, doubted: Sequence[Size], believed: Sequence[Size], max_drift: float) -> bool:
    """Whether a day that is out of line is so in the same way as the ones just before it."""
    recent = doubted[1 - LASTING_DAYS :]
    usual = Standing(size, believed[-_BASELINE_DAYS:], max_drift)
    if len(recent) < LASTING_DAYS - 1 or not usual.doubts():
        return False
    if usual.hides and size.without_id * 2 > size.rows:  # that is no new level, but a key that has moved
        return False
    alike = not Standing(size, recent, max_drift).drifts and not Standing(recent[-1], recent[:-1], max_drift).drifts
    return alike and not hides_records(size.without_id, max(one.without_id for one in recent))


class Absence:
    """Reads each footer and query table of a store once."""

    def __init__(self, partitions: Partitions) -> None:
        self._partitions = partitions
        self._days: dict[str, list[date]] = {}
        self._footers: dict[tuple[str, date], Footer | None] = {}
        self._queries: dict[str, pl.DataFrame] = {}
        self._counts: dict[tuple[object, ...], dict[str, int]] = {}
        self._marks: dict[str, dict[date, Mark]] = {}

    def marks(self, key: str) -> Mapping[date, Mark]:
        """Those of the asset's pipeline."""
        if (pipeline := layout.pipeline_of(key)) not in self._marks:
            self._marks[pipeline] = read_marks(self._partitions, pipeline)
        return self._marks[pipeline]

    def struck(self, key: str) -> dict[date, Mark]:
        """The days that are marked bad. Nothing is concluded from them."""
        return {day: mark for day, mark in self.marks(key).items() if mark.is_bad}

    def earlier(self, key: str, day: date) -> dict[date, Footer]:
        """The stored days that `day` is compared with, oldest first."""
        return self._read(key, self._before(key, day))

    def standing(self, key: str, day: date, footer: Footer, max_drift: float | None = None) -> Standing:
        earlier = [self._size(key, *one) for one in self.earlier(key, day).items() if _fed_alike(one[1], footer)]
        return weigh(self._size(key, day, footer), earlier, max_drift or footer.tier.max_drift)

    def doubts(self, key: str, footers: Mapping[date, Footer], *, only_losses: bool = False) -> dict[date, list[str]]:
        """For each of these days of a transformed or consolidated asset, what speaks against it besides its verdict.

        With `only_losses`, that it has too many rows does not.
        """
        self._footers |= {(key, day): footer for day, footer in footers.items()}
        self._read_ahead(key, list(footers))
        return {
            day: list(dict.fromkeys(self._doubts(key, day, footer, only_losses))) for day, footer in footers.items()
        }

    def queries(self, day: date, transformed: Footer) -> pl.DataFrame:
        """Those of the raw that a transformed day was made from."""
        schema = pl.Schema({"query": pl.String, "parent": pl.String, "verdict": pl.String, "distinct": pl.Int64})
        for key, fingerprint in transformed.inputs.items():
            if (path := layout.table_path(key, day, fingerprint, "queries")) not in self._queries:
                with self._partitions.open_path(path) as table:
                    self._queries[path] = table.read(list(schema)) if table else schema.to_frame()
            return self._queries[path]
        return schema.to_frame()

    def upstreams(self, day: date, transformed: Footer) -> set[str]:
        """The raw assets that a transformed day's source came after, however indirectly."""
        found = {key for raw in transformed.inputs for key in self._inputs(raw, day)}
        waiting = list(found)
        while waiting:
            new = set(self._inputs(waiting.pop(), day)) - found
            found |= new
            waiting += new
        return set(filter(layout.is_raw, found))

    def _size(self, key: str, day: date, footer: Footer) -> Size:
        mark = self.marks(key).get(day)
        return replace(Size.of(key, day, footer), vouched=bool(mark and not mark.is_bad))

    def _doubts(self, key: str, day: date, footer: Footer, only_losses: bool) -> list[str]:
        if (mark := self.marks(key).get(day)) and mark.is_bad:
            return [f"it is {mark}".rstrip(".")]
        found = []
        for source in footer.tier.sources.values():
            own = self._read(source, [day]).get(day)
            if own and own.fingerprint == footer.inputs.get(source):
                found += self._doubts(source, day, own, only_losses)
        if footer.verdict is Verdict.COMPLETE and not found:
            standing = self.standing(key, day, footer)
            found = [f"{_name(key)} has {doubt}" for doubt in standing.doubts(only_losses=only_losses)]
            return found + ([] if footer.tier.sources else self._of_upstreams(day, footer, footer.tier.max_drift))
        if footer.verdict is Verdict.COMPLETE or footer.tier.sources:
            return found
        return [f"{_name(key)} has {doubt}" for doubt in self._of_finished_queries(key, day, footer)]

    def _of_upstreams(self, day: date, transformed: Footer, max_drift: float) -> list[str]:
        """A dealer that the dealer list has lost is not searched, and a search that is not made fails nowhere."""
        found = []
        waiting = [key for raw in transformed.inputs for key in self._inputs(raw, day)]
        while waiting:
            key = waiting.pop()
            if footer := self._read(key, [day]).get(day):
                standing = self.standing(key, day, footer, max_drift if layout.is_raw(key) else None)
                found += [f"its upstream {_name(key)} has {doubt}" for doubt in standing.doubts(only_losses=True)]
                raws = [key] if layout.is_raw(key) else footer.inputs
                waiting += [upstream for raw in raws for upstream in self._inputs(raw, day)]
        return found

    def _of_finished_queries(self, key: str, day: date, footer: Footer) -> list[str]:
        """A day that is not complete is small for a known reason. Its complete queries are held to their own past."""
        now = self._finished(day, footer)
        if not now:
            return []
        recent = list(self.earlier(key, day).items())[-_BASELINE_DAYS - LASTING_DAYS :]
        counts = [(self._size(key, *one), self._finished(*one)) for one in [*recent, (day, footer)]]
        # On a day when a query did not finish, it is taken to have had what it last had, or else first had.
        known = {query: count for _, then in reversed(counts) for query, count in then.items()}
        sizes = []
        for size, then in counts:
            known |= then
            if not then.keys().isdisjoint(now):
                sizes.append(replace(size, verdict=Verdict.COMPLETE, rows=sum(map(known.__getitem__, now))))
        standing = weigh(sizes[-1], sizes[:-1], footer.tier.max_drift)
        return [f"{doubt} in its complete queries" for doubt in standing.doubts(only_losses=True)]

    def _finished(self, day: date, footer: Footer) -> dict[str, int]:
        """The records of each complete query, apart from those that are part of another."""
        if (version := (day, *footer.inputs.values())) not in self._counts:
            whole = self.queries(day, footer).filter(verdict=str(Verdict.COMPLETE))
            outermost = whole.filter(~pl.col("parent").is_in(pl.col("query").implode()).fill_null(False))
            self._counts[version] = dict(outermost.select("query", "distinct").iter_rows())
        return self._counts[version]

    def _inputs(self, key: str, day: date) -> list[str]:
        return [name for footer in self._read(key, [day]).values() for name in footer.inputs]

    def _before(self, key: str, day: date) -> list[date]:
        if key not in self._days:
            struck = self.struck(key)
            self._days[key] = [one for one in self._partitions.days(key) if one not in struck]
        return self._days[key][: bisect_left(self._days[key], day)][-_DAYS_SEARCHED:]

    def _read_ahead(self, key: str, days: Sequence[date]) -> None:
        """Many footers at a time, since on S3 each is a round trip."""
        footers = self._read(key, days).values()
        for name in {name for one in footers for name in one.tier.sources.values() or one.inputs}:
            self._read_ahead(name, days)

    def _read(self, key: str, days: Sequence[date]) -> dict[date, Footer]:
        """A damaged file of last week must not fail today's step, and with it the fetches that come after."""
        if unread := [(key, day) for day in days if (key, day) not in self._footers]:
            self._footers |= self._partitions.readable_footers(unread)
        return {day: footer for day in days if (footer := self._footers[key, day])}


def _fed_alike(one: Footer, other: Footer) -> bool:
    """Rows come and go with a source, also in a table that follows it. Each source is still held to its own past."""
    first, second = ({*footer.tier.sources, *footer.tier.follows} for footer in (one, other))
    return first == second or not (first and second)


def _name(key: str) -> str:
    return key.rpartition("/")[2]
