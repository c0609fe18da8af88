"""Which partitions a key and a day, as an analyst writes them, stand for."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase
from itertools import takewhile

from columnar_ingest.errors import ConfigurationError, MissingPartitionError
from columnar_ingest.store import layout
from columnar_ingest.store.layout import Day
from columnar_ingest.store.partitions import Partitions

Keys = str | Sequence[str]
Days = Day | tuple[Day | None, Day | None] | None

LATEST = "latest"


@dataclass(frozen=True)
class Selection:
    """The days of each asset, oldest first. `several` is about what was asked, so a query's columns never vary."""

    days: dict[str, list[date]]
    several: bool

    @property
    def places(self) -> list[tuple[str, date]]:
        return [(key, day) for key, days in self.days.items() for day in days]


def select(partitions: Partitions, keys: Keys, day: Days) -> Selection:
    """Raises `MissingPartitionError` for a key that matches nothing, or if no asset has such a day."""
    patterns = [keys] if isinstance(keys, str) else list(keys)
    if not patterns:
        raise ConfigurationError("The list of asset keys is empty.")
    stored = {key: days for pattern in patterns for key, days in matching(partitions, pattern).items()}
    chosen = {key: wanted for key, days in stored.items() if (wanted := within(days, day))}
    if not chosen:
        first, last = min(days[0] for days in stored.values()), max(days[-1] for days in stored.values())
        raise MissingPartitionError(
            f"{', '.join(patterns)} has no partition for {_spelled(day)} in {partitions.location}. "
            f"Its days run from {first} to {last}."
        )
    return Selection(chosen, several=not isinstance(keys, str) or "*" in keys)


def matching(partitions: Partitions, pattern: str) -> dict[str, list[date]]:
    """The days of every asset that fits `pattern`, in which `*` stands for any part of one segment."""
    segments = pattern.split("/")
    layout.asset_folder(pattern.replace("*", "x") if "*" in pattern else pattern)
    listing = partitions.listing("/".join(takewhile(lambda segment: "*" not in segment, segments)))
    found = {
        key: days
        for key, days in listing.items()
        if key.count("/") == pattern.count("/") and all(map(fnmatchcase, key.split("/"), segments))
    }
    if not found:
        raise partitions.missing(pattern) if "*" not in pattern else _no_match(partitions, pattern)
    return found


def within(days: Sequence[date], day: Days) -> list[date]:
    """Those of `days` that `day` stands for."""
    if day == LATEST:
        return list(days[-1:])
    first, last = bounds(day)
    return [one for one in days if first <= one <= last]


def bounds(day: Days) -> tuple[date, date]:
    ends = day if isinstance(day, tuple | list) else (day, day)
    if len(ends) != 2:
        raise ConfigurationError(f"A range of days is (first, last), not {day!r}.")
    first = date.min if ends[0] is None else layout.as_day(ends[0])
    last = date.max if ends[1] is None else layout.as_day(ends[1])
    if first > last:
        raise ConfigurationError(f"The range of days ends on {last}, before it starts on {first}.")
    return first, last


def _spelled(day: Days) -> str:
    first, last = bounds(day)
    if first == last:
        return str(first)
    return "a day" + (f" from {first}" if first > date.min else "") + (f" up to {last}" if last < date.max else "")


def _no_match(partitions: Partitions, pattern: str) -> MissingPartitionError:
    return MissingPartitionError(
        f"No asset in {partitions.location} matches {pattern}. "
        "A * stands for one segment, as in '*/*/consolidated/inventory'."
    )
