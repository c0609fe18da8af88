"""`run --from-raw` over a range of days, or over those that are out of date."""

import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import Any

import click
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from columnar_ingest.cli._common import DayRange, console, emit_json, on_failure, plain
from columnar_ingest.cli.outcomes import post_failed_checks, report_document
from columnar_ingest.errors import MissingPartitionError, counted
from columnar_ingest.pipeline.outcome import RunReport
from columnar_ingest.pipeline.pipeline import Pipeline
from columnar_ingest.pipeline.rebuilding import Rebuild
from columnar_ingest.raw.landing import NEVER_FETCHED
from columnar_ingest.store.layout import spelled_days
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict

_SECONDS_BETWEEN_LOG_LINES = 10


def rebuild_days(
    pipelines: Sequence[Pipeline], days: DayRange, store: str | None, *, only_stale: bool, strict: bool, as_json: bool
) -> None:
    """Exits 1 if a day failed. One that is as short as it was when it was fetched has not."""
    on_failure({"days": [], "failed": [], "skipped": [], "up_to_date": []})
    partitions = Partitions(store)
    rebuilds = [Rebuild.of(one, partitions, *days, only_stale=only_stale) for one in pipelines]
    if not any(one.due or one.current for one in rebuilds):
        names = ", ".join(one.name for one in pipelines)
        raise MissingPartitionError(f"There is no raw of {names} for {days} in {partitions.location} to rebuild from.")
    reports: dict[str, list[RunReport]] = {one.name: [] for one in pipelines}
    try:
        for name, report in _with_progress(rebuilds):
            reports[name].append(report)
    except KeyboardInterrupt:
        on_failure(_document(rebuilds, reports))
        click.echo("What was rebuilt is kept. Run again with --stale to go on.", err=True)
        raise
    post_failed_checks([one for own in reports.values() for one in own], store)
    if as_json:
        emit_json(_document(rebuilds, reports))
    for one in rebuilds:
        if not as_json:
            _show(one, reports[one.pipeline.name])
        _show_failures(reports[one.pipeline.name])
    if any(_failed(one) or (strict and one.failed_checks) for own in reports.values() for one in own):
        click.get_current_context().exit(1)


def _failed(report: RunReport) -> bool:
    return bool(report.errors or report.unwritten)


def _with_progress(rebuilds: Sequence[Rebuild]) -> Iterator[tuple[str, RunReport]]:
    """A bar on a terminal. In a log, a line now and then."""
    errors, logged_at = console(stderr=True), time.monotonic()
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task("")
        for done, (rebuild, day) in enumerate((one, day) for one in rebuilds for day in one.days()):
            total = sum(len(one.due) for one in rebuilds)
            bar.update(task, completed=done, total=total, description=f"{rebuild.pipeline.name} {day}")
            if not errors.is_terminal and time.monotonic() - logged_at >= _SECONDS_BETWEEN_LOG_LINES:
                logged_at = time.monotonic()
                errors.print(f"{rebuild.pipeline.name} {day}: {done:,} of {total:,} days done")
            yield rebuild.pipeline.name, rebuild.run(day)


def _document(rebuilds: Sequence[Rebuild], reports: Mapping[str, Sequence[RunReport]]) -> dict[str, Any]:
    """Each day has one entry for all the markets, as a single day has one document."""

    def by_day(*, failed: bool) -> list[dict[str, Any]]:
        found: dict[date, list[RunReport]] = {}
        for report in (one for own in reports.values() for one in own if _failed(one) == failed):
            found.setdefault(report.day, []).append(report)
        return [report_document(found[day]) for day in sorted(found)]

    due = {day for one in rebuilds for day in one.due}
    current = {day for one in rebuilds for day in one.current} - due
    document: dict[str, Any] = {
        "days": by_day(failed=False),
        "failed": by_day(failed=True),
        "skipped": sorted({day for one in rebuilds for day in one.without_raw} - due - current),
        "up_to_date": sorted(current),
    }
    if failed := [one["day"] for one in document["failed"]]:
        document["error"] = f"{counted(len(failed), 'day')} failed: {spelled_days(failed)}."
    return document


def _show(rebuild: Rebuild, reports: Sequence[RunReport]) -> None:
    out, built = console(), [one for one in reports if not _failed(one)]
    out.print(f"{rebuild.pipeline.name}: rebuilt {counted(len(built), 'day')}.", style="bold")
    worst = {one.day: Verdict.worst(asset.completeness for asset in one.assets.values()) for one in built}
    listed = {str(verdict): [day for day in worst if worst[day] is verdict] for verdict in Verdict}
    listed |= {"up to date already": rebuild.current, "passed over, with no raw": rebuild.without_raw}
    for label, days in listed.items():
        if days:
            out.print(f"  {label} ({len(days):,}): {spelled_days(days)}", soft_wrap=True)
    failed: dict[tuple[str, str], dict[date, str]] = {}
    for report in reports:
        for check in report.failed_checks:
            failed.setdefault((check.asset, check.name), {})[report.day] = check.summary
    if failed:
        out.print("Checks that failed:", style="yellow")
    for (asset, name), summaries in failed.items():
        out.print(f"  {asset}  {name}  on {spelled_days(summaries)}", style="bold", soft_wrap=True)
        out.print(plain(f"      {max(summaries)}: {summaries[max(summaries)]}"), soft_wrap=True)
    if any(NEVER_FETCHED in summary for summaries in failed.values() for summary in summaries.values()):
        out.print("If a source did not exist on those days, give it a start= and run again with --stale.")


def _show_failures(reports: Sequence[RunReport]) -> None:
    days: dict[tuple[str, str], list[date]] = {}
    for report in reports:
        for failure in report.errors.items():
            days.setdefault(failure, []).append(report.day)
    for (key, message), own in days.items():
        console(stderr=True).print(plain(f"Error: {spelled_days(own)} failed: {key}: {message}"), soft_wrap=True)
