"""Where things are in a store, and what a day is.

<key>/day=D/data.parquet                            the partition
_meta/<key>/day=D/<fingerprint>/<table>.parquet     the tables of one version of it
_meta/<key>/day=D/<fingerprint>/data.parquet        that version, once superseded (raw only)
_meta/<key>/day=D/checks/<check>.parquet            its latest check results
_journal/<key>/day=D/                               what an unfinished fetch has so far
_answers/<key>.parquet                              which day answered each key, of a source that remembers
_marks/<oem>/<market>.parquet                       the days of a pipeline that are marked bad or good
_posted/<oem>/<market>/day=D/                       a file for each failed check that went to the webhook
"""

import re
from collections.abc import Iterable
from datetime import date, datetime
from functools import cache
from itertools import groupby

from columnar_ingest.errors import ConfigurationError

DATA = "data"
META, JOURNALS = "_meta", "_journal"
ANSWERS = "_answers"
RAW, TRANSFORMED, CONSOLIDATED = TIERS = ("raw", "transformed", "consolidated")

_SEGMENT = r"[A-Za-z0-9][A-Za-z0-9_.-]*"
_KEY = re.compile(rf"{_SEGMENT}(/{_SEGMENT})*")
_PARTITION = re.compile(rf"(?P<key>{_KEY.pattern})/day=(?P<day>\d{{4}}-\d\d-\d\d)/{DATA}\.parquet")
_JOURNAL = re.compile(rf"{JOURNALS}/(?P<key>{_KEY.pattern})/day=(?P<day>\d{{4}}-\d\d-\d\d)/.+")

Day = date | str


def as_day(day: Day) -> date:
    """`day` as a date."""
    if isinstance(day, date):
        return day.date() if isinstance(day, datetime) else day
    try:
        return date.fromisoformat(day)
    except (TypeError, ValueError):
        raise ConfigurationError(f"{day!r} is not a day. Write it as YYYY-MM-DD.") from None


def spelled_days(days: Iterable[date]) -> str:
    """In order, with each stretch of days as `first..last`."""
    stretches = groupby(enumerate(sorted(days)), lambda numbered: numbered[1].toordinal() - numbered[0])
    ends = ([day for _, day in stretch] for _, stretch in stretches)
    return ", ".join(f"{own[0]}..{own[-1]}" if own[1:] else str(own[0]) for own in ends)


def is_key(text: str) -> bool:
    return bool(_KEY.fullmatch(text))


def asset_folder(key: str) -> str:
    if not is_key(key):
        raise ConfigurationError(f"{key!r} is not an asset key. Keys look like 'audi/us/consolidated/inventory'.")
    return key


def day_folder(key: str, day: date) -> str:
    return f"{asset_folder(key)}/day={day.isoformat()}"


def day_names(days: Iterable[date]) -> tuple[str, str]:
    """The names of the folders of the first of `days`, and of the last."""
    ordered = sorted(days)
    return f"day={ordered[0]}", f"day={ordered[-1]}"


@cache
def day_named(name: str) -> date | None:
    """The day whose folders have this name, if any."""
    return as_day(name[4:]) if re.fullmatch(r"day=\d{4}-\d\d-\d\d", name) else None


def data_path(key: str, day: date) -> str:
    return f"{day_folder(key, day)}/{DATA}.parquet"


def meta_folder(key: str, day: date) -> str:
    return f"{META}/{day_folder(key, day)}"


def version_folder(key: str, day: date, fingerprint: str) -> str:
    return f"{meta_folder(key, day)}/{fingerprint}"


def table_path(key: str, day: date, fingerprint: str, table: str) -> str:
    return f"{version_folder(key, day, fingerprint)}/{table}.parquet"


def checks_folder(key: str, day: date) -> str:
    return f"{meta_folder(key, day)}/checks"


def journal_folder(key: str, day: date) -> str:
    return f"{JOURNALS}/{day_folder(key, day)}"


def marks_path(pipeline: str) -> str:
    return f"_marks/{asset_folder(pipeline)}.parquet"


def pipeline_of(key: str) -> str:
    """The `oem/market` of an asset."""
    return "/".join(key.split("/")[:2])


def partition_at(path: str) -> tuple[str, date] | None:
    """The key and day whose data is at `path`, if any."""
    match = _PARTITION.fullmatch(path)
    return (match["key"], as_day(match["day"])) if match else None


def journal_at(path: str) -> tuple[str, date] | None:
    """The key and day whose journal has a part at `path`, if any."""
    match = _JOURNAL.fullmatch(path)
    return (match["key"], as_day(match["day"])) if match else None


def is_raw(key: str) -> bool:
    return key.split("/")[2:3] == ["raw"]


def tier_of(key: str) -> str | None:
    """None for what no pipeline made, such as a product feed's snapshots."""
    segments = key.split("/")
    return segments[2] if len(segments) == 4 and segments[2] in TIERS else None
