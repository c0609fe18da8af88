"""Finding and removing what no stored day refers to.

A writer puts a version's tables first and its partition last, and takes no lock that could be asked. So a version is
removed only on evidence that it is over: a later one was published after its last file was written.
"""

import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from typing import Literal

from columnar_ingest.store import layout
from columnar_ingest.store.blobs import StoredFile
from columnar_ingest.store.footer import Footer, RawDetails, SnapshotDetails
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict

# Seconds between the two looks. A reader that has just read a footer, or a writer about to put one, is done by then.
PAUSE = 2.0
# No writer is this long between a version's tables and its partition.
_ABANDONED = timedelta(days=1)
# A fetch begins on its day, in some zone, and may run past midnight.
_DAY_IS_OVER = timedelta(days=3)

_PLACE = r"(?P<key>[^=]+)/day=(?P<day>\d{4}-\d\d-\d\d)"
_SIDE_FILE = re.compile(rf"{layout.META}/{_PLACE}/(?P<name>[0-9a-f]{{32}}|checks)/[^/]+\.parquet")
_SEGMENT = re.compile(rf"{layout.JOURNALS}/{_PLACE}/(?P<name>[^/]+)-\d+\.v1\.zst")

Kind = Literal["raw", "tables", "journal"]
Place = tuple[str, date]
Groups = dict[Place, dict[str, list[StoredFile]]]


@dataclass(frozen=True)
class Leftover:
    """The files of one version of a day, or of one run's journal. Their paths start with `path`."""

    kind: Kind
    asset: str
    day: date
    path: str
    files: tuple[StoredFile, ...]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


def find_leftovers(
    partitions: Partitions, pipelines: Sequence[str], older_than: timedelta = timedelta(0)
) -> list[Leftover]:
    """Those of each `oem/market`, without any on a day that was written within `older_than`."""
    return [one for name in pipelines for one in _Survey(partitions, name).leftovers(older_than)]


def remove_leftovers(partitions: Partitions, found: Sequence[Leftover]) -> list[Leftover]:
    """Remove those that are still leftovers, and untouched, after a pause. Returns them."""

    def remove(one: Leftover) -> bool:
        # A later tier that is built as it once was takes up its old fingerprint again.
        if one.kind == "tables" and set(partitions.blobs.files(one.path)) != set(one.files):
            return False
        for file in sorted(one.files, key=_is_data):  # last, since it shows that the version is over
            partitions.blobs.delete(file.path)
        partitions.blobs.delete_if_empty(one.files[0].path.rpartition("/")[0])
        return True

    if not found:
        return []
    time.sleep(PAUSE)
    still = set(find_leftovers(partitions, sorted({layout.pipeline_of(one.asset) for one in found})))
    doomed = [one for one in found if one in still]
    with ThreadPoolExecutor(8) as pool:
        return [one for one, removed in zip(doomed, pool.map(remove, doomed), strict=True) if removed]


class _Survey:
    """One look at a pipeline. Footers are read after the listings, so that a version published meanwhile is kept."""

    def __init__(self, partitions: Partitions, name: str) -> None:
        self._partitions, self._now = partitions, datetime.now(UTC)
        self._versions = _grouped(_SIDE_FILE, partitions.blobs.files(f"{layout.META}/{name}"))
        self._journals = _grouped(_SEGMENT, partitions.blobs.files(f"{layout.JOURNALS}/{name}"))
        stored = ((layout.partition_at(file.path), file) for file in partitions.blobs.files(name))
        self._written = {place: file.written for place, file in stored if place}
        self._footers: dict[Place, Footer | None] = {}

    def leftovers(self, older_than: timedelta) -> list[Leftover]:
        # A day with one version has nothing to remove, and its footer is not read.
        several = [place for place, own in self._versions.items() if len(own.keys() - {"checks"}) > 1]
        self._read([*several, *self._journals])
        found = [
            *(one for place in several if place in self._written for one in self._superseded(place)),
            *(one for place in self._versions if place not in self._written for one in self._orphans(place)),
            *(one for place in self._journals for one in self._spent_journals(place)),
        ]
        recent = {day for (_, day), written in self._written.items() if older_than and self._now - written < older_than}
        return sorted((one for one in found if one.day not in recent), key=lambda one: one.path)

    def _superseded(self, place: Place) -> Iterator[Leftover]:
        current = self._footers[place]
        if current is None or isinstance(current.details, SnapshotDetails):  # a flow keeps its own count of those
            return
        for name, files in self._versions[place].items():
            if name in ("checks", current.fingerprint):
                continue
            if any(map(_is_data, files)):
                if not self._is_needed(place, name):
                    yield self._version("raw", place, name)
            elif layout.is_raw(place[0]):
                # Raw that lost a race waits here to be committed again, or set aside.
                if self._is_abandoned(files) and not self._is_needed(place, name):
                    yield self._version("tables", place, name)
            elif _latest(files) <= self._written[place] or self._is_abandoned(files):
                yield self._version("tables", place, name)

    def _orphans(self, place: Place) -> Iterator[Leftover]:
        """Where raw's partition is missing, what is beside it may be all that is left of the day."""
        files = [file for own in self._versions[place].values() for file in own]
        if not layout.is_raw(place[0]) and not any(map(_is_data, files)) and self._is_abandoned(files):
            yield from (self._version("tables", place, name) for name in self._versions[place])

    def _spent_journals(self, place: Place) -> Iterator[Leftover]:
        """A rebuild takes in the journal of any day but a complete one."""
        current = self._footers[place]
        if current and current.verdict is Verdict.COMPLETE and isinstance(current.details, RawDetails):
            is_over = self._now.date() - place[1] >= _DAY_IS_OVER
            for run, files in self._journals[place].items():
                if is_over or (run == current.raw.plan["run"] and _latest(files) <= self._written[place]):
                    yield Leftover("journal", *place, f"{layout.journal_folder(*place)}/{run}", tuple(files))

    def _is_needed(self, place: Place, fingerprint: str) -> bool:
        """Whether a stored day was made from this version of raw, or may have been, since it cannot be read."""
        key, day = place
        others = self._transformed if key in self._remembering else []
        return any(
            footer is None or fingerprint in (footer.inputs.get(key), footer.tier.remembered.get(str(day)))
            for footer in self._read([*self._of_day[day], *others])
        )

    @cached_property
    def _of_day(self) -> dict[date, list[Place]]:
        places = defaultdict(list)
        for key, day in self._written:
            if layout.tier_of(key) in (layout.RAW, layout.TRANSFORMED):
                places[day].append((key, day))
        return places

    @cached_property
    def _transformed(self) -> list[Place]:
        return [place for place in self._written if layout.tier_of(place[0]) == layout.TRANSFORMED]

    @cached_property
    def _remembering(self) -> set[str]:
        """The raw assets whose answers a later day may have used."""
        files = ((key, file) for (key, _), own in self._versions.items() for one in own.values() for file in one)
        return {key for key, file in files if file.path.endswith("/answers.parquet")}

    def _version(self, kind: Kind, place: Place, name: str) -> Leftover:
        return Leftover(kind, *place, layout.version_folder(*place, name), tuple(self._versions[place][name]))

    def _is_abandoned(self, files: Sequence[StoredFile]) -> bool:
        return self._now - _latest(files) > _ABANDONED

    def _read(self, places: Sequence[Place]) -> list[Footer | None]:
        if unread := [place for place in set(places) - self._footers.keys() if place in self._written]:
            self._footers |= self._partitions.readable_footers(unread)
        return [self._footers.setdefault(place, None) for place in places]


def _grouped(pattern: re.Pattern[str], files: Sequence[StoredFile]) -> Groups:
    """By day, and by version or run. A file that no pipeline would have written is in no group, and so stays."""
    groups: Groups = {}
    for file in files:
        if (match := pattern.fullmatch(file.path)) and layout.tier_of(match["key"]):
            place = match["key"], layout.as_day(match["day"])
            groups.setdefault(place, {}).setdefault(match["name"], []).append(file)
    return groups


def _is_data(file: StoredFile) -> bool:
    return file.path.endswith(f"/{layout.DATA}.parquet")


def _latest(files: Sequence[StoredFile]) -> datetime:
    return max(file.written for file in files)
