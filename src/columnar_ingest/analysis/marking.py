"""Which pipeline and days a `mark` is meant for."""

from datetime import date

from columnar_ingest.analysis.selection import Listing, below, versions
from columnar_ingest.errors import ConfigurationError, MissingPartitionError
from columnar_ingest.store.layout import CONSOLIDATED, pipeline_of, spelled_days, tier_of
from columnar_ingest.store.marks import Mark, read_marks, set_marks
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict


def one_pipeline(partitions: Partitions, name: str) -> tuple[str, Listing]:
    """The `oem/market` that `name` stands for, and the days of its assets."""
    stored = {key: days for key, days in below(partitions, name).items() if tier_of(key)}
    names = sorted(set(map(pipeline_of, stored)))
    if not names:
        raise ConfigurationError(f"{name} is no pipeline. Name one as oem/market.")
    if len(names) > 1 or name.count("/") > 1:
        raise ConfigurationError(f"A mark is for all the assets of one pipeline. Name {' or '.join(names)}.")
    return names[0], stored


def mark_days(
    partitions: Partitions, name: str, stored: Listing, ends: tuple[date | None, date | None], mark: Mark | None
) -> list[str]:
    """Give the stored days between `ends` the `mark`, or none. Returns what was done, in sentences."""
    known = {day for days in stored.values() for day in days}
    first, last = ends[0] or date.min, ends[1] or date.max
    if mark is None:
        days = [day for day in read_marks(partitions, name) if first <= day <= last]
        set_marks(partitions, name, days, None)
        return [f"Cleared the mark of {name} on {spelled_days(days)}." if days else "There was no mark to clear."]
    if not (days := sorted(day for day in known if first <= day <= last)):
        asked = first if first == last else "those days"
        raise MissingPartitionError(
            f"{name} has nothing for {asked} in {partitions.location}. Its days run from {min(known)} to {max(known)}."
        )
    set_marks(partitions, name, days, mark)
    told = [f"Marked {name} {mark.kind} on {spelled_days(days)}."]
    merged = [(key, day) for key in stored if tier_of(key) == CONSOLIDATED and not mark.is_bad for day in days]
    partial = {one.day for one in versions(partitions, merged, lenient=True) if one.footer.verdict != Verdict.COMPLETE}
    if partial:
        told.append(f"That does not make {spelled_days(partial)} complete: what was not fetched is still not gone.")
    return told
