"""Which partitions a key and a day stand for, as an analyst writes them, and their files as one lazy frame."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase
from itertools import groupby, takewhile
from typing import TypeVar

import polars as pl

from columnar_ingest.errors import ConfigurationError, DamagedError, MissingPartitionError
from columnar_ingest.frames.history import DAY
from columnar_ingest.frames.values import stack
from columnar_ingest.store import layout
from columnar_ingest.store.blobs import Listing as Listing
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.layout import CONSOLIDATED, Day, tier_of
from columnar_ingest.store.partitions import Partitions

Keys = str | Sequence[str]
Days = Day | tuple[Day | None, Day | None] | None

LATEST = "latest"

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

log = logging.getLogger(__name__)


def assets(partitions: Partitions, pattern: str) -> Listing:
    """The assets whose key fits `pattern`. A bare `oem` or `oem/market` stands for its inventory."""
    if pattern.count("/") == 1 and layout.is_key(pattern):  # its other assets need not be listed then
        days = partitions.days(inventory := f"{pattern}/{CONSOLIDATED}/inventory")
        if days and not partitions.blobs.list(pattern, layout.day_names([date.min, date.max])):
            return {inventory: days}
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
) -> Listing:
    """The days of each asset, oldest first; no `keys` is the whole store.

    Raises `MissingPartitionError` for a key or a day that matches nothing.
    """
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
    return chosen


def places(listing: Listing) -> list[tuple[str, date]]:
    return [(key, day) for key, days in listing.items() for day in days]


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


def scan_data(partitions: Partitions, key: str, days: Iterable[date]) -> pl.LazyFrame:
    return scan_files(partitions, {layout.data_path(key, day): day for day in days})


def across(
    partitions: Partitions, keys: Keys, day: Days, frame_of: Callable[[str, list[date]], pl.LazyFrame]
) -> pl.LazyFrame:
    """Each selected asset's frame. If several were asked for, `oem` and `market` tell them apart."""
    frames = {key: frame_of(key, days) for key, days in select(partitions, keys, day).items()}
    # By what was asked and not by what was found, so that a query's columns never vary.
    if isinstance(keys, str) and "*" not in keys and (keys in frames or "/" in keys):
        return next(iter(frames.values()))

    def labelled(key: str) -> pl.LazyFrame:
        oem, market, *_ = [*key.split("/"), None]
        return frames[key].with_columns(oem=pl.lit(oem), market=pl.lit(market, pl.String))

    return stack([labelled(key) for key in frames], last=["oem", "market"])


def scan_files(partitions: Partitions, files: Mapping[str, date], *, respell: bool = False) -> pl.LazyFrame:
    """The files in order, with the `day` of each, whatever their columns."""
    schemas = dict(zip(files, partitions.schemas(list(files)), strict=True))
    runs = [
        scan_alike(partitions, {path: files[path] for path in paths}, schema)
        for schema, paths in groupby(files, key=schemas.__getitem__)
    ]
    return stack(runs, last=[DAY], respell=respell)


def scan_alike(partitions: Partitions, files: Mapping[str, date], schema: pl.Schema) -> pl.LazyFrame:
    """Files of one schema, with the `day` of each. A filter on it skips whole files."""
    if not files:
        return pl.LazyFrame(schema={**schema, DAY: pl.Date()})
    return partitions.scan(files, schema)


def each(read: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """`read` of every item, many at a time, since on S3 each is a round trip."""
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(read, items))


@dataclass(frozen=True)
class Version:
    """A partition as it was when its footer was read, with the side tables that belong to it."""

    key: str
    day: date
    footer: Footer

    def table(self, name: str) -> str:
        return layout.table_path(self.key, self.day, self.footer.fingerprint, name)


def versions(partitions: Partitions, places: Iterable[tuple[str, date]], *, lenient: bool = False) -> list[Version]:
    """Those of the keys and days that are stored. If `lenient`, a file that cannot be read is only warned of."""

    def read(place: tuple[str, date]) -> Footer | None:
        try:
            return partitions.footer(*place)
        except DamagedError as error:
            if not lenient:
                raise
            log.warning("Left out: %s", error)
            return None

    places = list(places)
    return [Version(*place, footer) for place, footer in zip(places, each(read, places), strict=True) if footer]


def table_files(found: Iterable[Version], name: str) -> dict[str, date]:
    return {version.table(name): version.day for version in found}
