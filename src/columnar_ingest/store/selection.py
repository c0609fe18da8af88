"""Which partitions a key and a day, as an analyst writes them, stand for."""

from collections.abc import Callable, Sequence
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
Listing = dict[str, list[date]]

LATEST = "latest"
RAW, TRANSFORMED, CONSOLIDATED = TIERS = ("raw", "transformed", "consolidated")


@dataclass(frozen=True)
class Selection:
    """The days of each asset, oldest first. `several` is about what was asked, so a query's columns never vary."""

    days: Listing
    several: bool

    @property
    def places(self) -> list[tuple[str, date]]:
        return [(key, day) for key, days in self.days.items() for day in days]


def tier_of(key: str) -> str | None:
    """None for what no pipeline made, such as a product feed's snapshots."""
    segments = key.split("/")
    return segments[2] if len(segments) == 4 and segments[2] in TIERS else None


def assets(partitions: Partitions, pattern: str) -> Listing:
    """The assets whose key fits `pattern`. A bare `oem` or `oem/market` stands for its inventory."""
    found, depth = below(partitions, pattern), pattern.count("/")
    if exact := {key: days for key, days in found.items() if key.count("/") == depth}:
        return exact
    entities = {key: days for key, days in found.items() if tier_of(key) == CONSOLIDATED and depth < 2}
    inventories = {key: days for key, days in entities.items() if key.endswith("/inventory")}
    if inventories or len(entities) == 1:
        return inventories or entities
    raise ConfigurationError(f"{pattern} is not one asset. Choose from: {', '.join(entities or found)}.")


def below(partitions: Partitions, pattern: str) -> Listing:
    """The assets whose key starts with the segments of `pattern`, in which `*` is any part of one segment."""
    segments = pattern.split("/")
    layout.asset_folder(pattern.replace("*", "x"))
    listing = partitions.listing("/".join(takewhile(lambda segment: "*" not in segment, segments)))
    found = {
        key: days
        for key, days in listing.items()
        if key.count("/") >= pattern.count("/") and all(map(fnmatchcase, key.split("/"), segments))
    }
    if not found:
        raise partitions.missing(pattern) if "*" not in pattern else _no_match(partitions, pattern)
    return found


def select(
    partitions: Partitions, keys: Keys | None, day: Days, find: Callable[[Partitions, str], Listing] = assets
) -> Selection:
    """No `keys` is the whole store. Raises `MissingPartitionError` for a key or a day that matches nothing."""
    patterns = [keys] if isinstance(keys, str) else list(keys or ())
    if keys is not None and not patterns:
        raise ConfigurationError("The list of asset keys is empty.")
    stored = {key: days for pattern in patterns for key, days in find(partitions, pattern).items()}
    stored = stored or partitions.listing()
    chosen = {key: wanted for key, days in stored.items() if (wanted := _within(days, day))}
    if stored and not chosen:
        first, last = min(days[0] for days in stored.values()), max(days[-1] for days in stored.values())
        raise MissingPartitionError(
            f"{', '.join(patterns) or 'The store'} has no partition for {_spelled(day)} in {partitions.location}. "
            f"Its days run from {first} to {last}."
        )
    one = isinstance(keys, str) and "*" not in keys and (keys in stored or "/" in keys)
    return Selection(chosen, several=not one)


def one_asset(partitions: Partitions, key: str) -> tuple[str, list[date]]:
    found = assets(partitions, key)
    if len(found) > 1:
        raise ConfigurationError(f"{key} stands for several assets. Choose from: {', '.join(found)}.")
    return found.popitem()


def _within(days: Sequence[date], day: Days) -> list[date]:
    if day == LATEST:
        return list(days[-1:])
    first, last = _bounds(day)
    return [one for one in days if first <= one <= last]


def _bounds(day: Days) -> tuple[date, date]:
    ends = day if isinstance(day, tuple) else (day, day)
    if len(ends) != 2 or isinstance(day, list):  # a list of two could as well mean just those days
        raise ConfigurationError(f"A range of days is a tuple, (first, last), not {day!r}.")
    first = date.min if ends[0] is None else layout.as_day(ends[0])
    last = date.max if ends[1] is None else layout.as_day(ends[1])
    if first > last:
        raise ConfigurationError(f"The range of days ends on {last}, before it starts on {first}.")
    return first, last


def _spelled(day: Days) -> str:
    first, last = _bounds(day)
    if first == last:
        return str(first)
    return "a day" + (f" from {first}" if first > date.min else "") + (f" up to {last}" if last < date.max else "")


def _no_match(partitions: Partitions, pattern: str) -> MissingPartitionError:
    return MissingPartitionError(
        f"No asset in {partitions.location} matches {pattern}. "
        "A * stands for one segment, as in '*/*/consolidated/inventory'."
    )
