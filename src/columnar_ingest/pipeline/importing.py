"""A HAR capture to one day of the pipelines that it belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from columnar_ingest.errors import InputError
from columnar_ingest.pipeline.pipeline import Pipeline
from columnar_ingest.raw.capture import ImportReport, NothingMatchedError, import_capture
from columnar_ingest.raw.har import capture_days
from columnar_ingest.store.blobs import Location
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict


@dataclass(frozen=True)
class Imported:
    """`pipelines` are those that had entries."""

    day: date
    pipelines: Sequence[Pipeline]
    report: ImportReport

    def counts(self) -> dict[str, Any]:
        report = self.report
        return {"matched": sum(report.entries.values()), "unmatched": report.unmatched, "skipped": report.skipped}

    def sentences(self) -> list[str]:
        report = self.report
        lines = [
            f"Filed {sum(report.entries.values()):,} entries under {self.day}; {report.unmatched:,} matched no source."
        ]
        lines += [f"  unmatched: {url}" for url in report.samples]
        lines += [f"  skipped {count:,}: {reason}" for reason, count in report.skipped.items()]
        lines += [
            f"  {key} was complete already, and is left as it was."
            for key in report.kept
            if report.entries[key] and report.footers[key].verdict is Verdict.COMPLETE
        ]
        first, last = map(self.pipelines[0].today, report.span)
        if not first <= self.day <= last:
            lines.append(f"  The capture was made on {first} ({self.pipelines[0].timezone}), not on {self.day}.")
        return [*lines, ""]


def import_day(
    pipelines: Sequence[Pipeline], files: Sequence[Path], store: Location | None, day: date | None
) -> Imported:
    day = day or _captured_on(files, pipelines[0].timezone)
    pipelines = [one for one in pipelines if one.keys_on(day)] or pipelines
    for pipeline in pipelines:
        pipeline.require_day(day)
    sources = {pipeline.raw_key(source): source for pipeline in pipelines for source in pipeline.sources}
    targets = {key: source for key, source in sources.items() if source.in_use(day)}
    try:
        report = import_capture(targets, files, Partitions(store), day)
    except NothingMatchedError as error:
        unused = [f"{one.name} ({one.period})" for key, one in sources.items() if key not in targets and one.period]
        raise InputError(f"{error} Not in use on {day}: {', '.join(unused)}." if unused else str(error)) from None
    fed = [one for one in pipelines if any(report.entries.get(one.raw_key(source)) for source in one.sources)]
    return Imported(day, fed, report)


def _captured_on(files: Sequence[Path], timezone: str) -> date:
    days = capture_days(files, timezone)
    if len(days) != 1:
        found = f"was made on {', '.join(map(str, sorted(days)))} ({timezone})" if days else "has no dated entry"
        raise InputError(f"The capture {found}. Say which day it belongs to with --day.")
    return next(iter(days))
