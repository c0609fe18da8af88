"""`import`: a capture, a table, or a folder of tables."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from columnar_ingest.cli._common import DayType, console, emit_json, json_option, plain, store_option, table
from columnar_ingest.cli.outcomes import post_failed_checks, report_document
from columnar_ingest.cli.run import (
    expect_report,
    finish,
    pipelines_named,
    progress,
    strict_option,
)
from columnar_ingest.errors import IngestError, counted

if TYPE_CHECKING:
    from columnar_ingest.assets import RunReport
    from columnar_ingest.old_tables.importing import FoundFiles, ImportedTable
    from columnar_ingest.pipeline.pipeline import Pipeline


@click.command("import")
@click.argument("pipeline")
@click.argument("paths", metavar="FILE_OR_FOLDER...", nargs=-1, required=True, type=click.Path(True, path_type=Path))
@click.option(
    "--day", type=DayType(), help="The day to file it under.  [default: a capture's own; the date in a table's name]"
)
@click.option("--source", metavar="NAME", help="The source whose records a table's rows are.")
@click.option("--complete", is_flag=True, help="Vouch that a table has every record of its day.")
@click.option("--replace", is_flag=True, help="Put a table in place of what the source has for that day.")
@strict_option
@store_option
@json_option
def command(
    pipeline: str,
    paths: tuple[Path, ...],
    day: date | None,
    source: str | None,
    complete: bool,
    replace: bool,
    strict: bool,
    store: str | None,
    as_json: bool,
) -> None:
    """File a browser's HAR capture or an old table as a day's raw, and build the later tiers.

    A table is Parquet, CSV, JSON or JSON Lines. A folder of tables with dates in their names gives a day for each date.
    It uses no network, and drops a capture's cookies and credentials. Files may be gzipped.
    """
    expect_report(day)
    pipelines = pipelines_named(pipeline, with_dagster=not any(map(Path.is_dir, paths)))

    from columnar_ingest.old_tables.files import is_table

    if source is not None or any(map(is_table, paths)):
        _import_tables(
            pipelines, paths, source, day, store, complete=complete, replace=replace, strict=strict, as_json=as_json
        )
    elif complete or replace:
        raise click.UsageError("--complete and --replace are for tables, and not for a capture.")
    else:
        _import_capture(pipelines, paths, day, store, strict=strict, as_json=as_json)


def _import_capture(
    pipelines: Sequence["Pipeline"],
    files: Sequence[Path],
    day: date | None,
    store: str | None,
    *,
    strict: bool,
    as_json: bool,
) -> None:
    from columnar_ingest.assets import materialize
    from columnar_ingest.pipeline.importing import import_day

    with progress() as on_progress:
        on_progress("reading the capture", None)
        imported = import_day(pipelines, files, store, day)
        reports = [
            materialize(one, day=imported.day, store=store, from_raw=True, on_progress=on_progress)
            for one in imported.pipelines
        ]
    say = console(stderr=as_json).print
    for line in imported.sentences():
        say(plain(line))
    post_failed_checks(reports, store)
    finish(reports, strict=strict, as_json=as_json, more=imported.counts())


def _import_tables(
    pipelines: Sequence["Pipeline"],
    paths: Sequence[Path],
    source_name: str | None,
    day: date | None,
    store: str | None,
    *,
    complete: bool,
    replace: bool,
    strict: bool,
    as_json: bool,
) -> None:
    from columnar_ingest.old_tables.importing import find_tables, import_table, source_named
    from columnar_ingest.pipeline.rebuilding import rebuild_day
    from columnar_ingest.store.partitions import Partitions

    pipeline, source = source_named(pipelines, source_name)
    found, partitions = find_tables(paths, day), Partitions(store)
    is_one_day = len(found.days) == 1 and not found.undated and (day is not None or not any(map(Path.is_dir, paths)))

    def build(its_day: date) -> "RunReport":
        """Many days do without Dagster, as a range of rebuilds does."""
        if not is_one_day:
            return rebuild_day(pipeline, partitions, its_day)
        from columnar_ingest.assets import materialize

        return materialize(pipeline, day=its_day, store=store, from_raw=True)

    done: list[tuple[ImportedTable, RunReport]] = []
    failed: list[dict[str, Any]] = [{"day": None, "error": message} for message in found.undated]
    with progress() as on_progress:
        for number, (its_day, files) in enumerate(found.days.items(), 1):
            on_progress(f"{its_day}, day {number:,} of {len(found.days):,}", None)
            try:
                imported = import_table(
                    pipeline, source, files, partitions, its_day, complete=complete, replace=replace
                )
                done.append((imported, build(its_day)))
            except IngestError as error:
                if is_one_day:
                    raise
                failed.append({"day": its_day, "error": str(error)})
    post_failed_checks([report for _, report in done], store)
    say = console(stderr=as_json).print
    for note in dict.fromkeys(note for imported, _ in done for note in imported.notes):
        say(plain(note), style="yellow")
    if found.skipped:
        say(plain(f"Passed over {counted(len(found.skipped), 'file')} of another kind, such as {found.skipped[0]}."))
    if not is_one_day:
        return _finish_days(done, failed, found, pipeline.raw_key(source), strict=strict, as_json=as_json)
    [(imported, report)] = done
    verb = "Filed" if imported.written else "Already had these"
    say(f"{verb} {counted(imported.rows, 'row')} as {source.name} for {report.day}.\n")
    return finish([report], strict=strict, as_json=as_json, more=_counts(imported, found.days[report.day]))


def _counts(imported: "ImportedTable", files: Sequence[Path]) -> dict[str, Any]:
    return {"files": list(files), "rows": imported.rows, "written": imported.written, "notes": imported.notes}


def _finish_days(
    done: Sequence[tuple["ImportedTable", "RunReport"]],
    failed: list[dict[str, Any]],
    found: "FoundFiles",
    key: str,
    *,
    strict: bool,
    as_json: bool,
) -> None:
    reports = [report for _, report in done]
    errors = [f"{one['day']}: {one['error']}" if one["day"] else one["error"] for one in failed]
    errors += [f"{report.day}: {asset}: {message}" for report in reports for asset, message in report.errors.items()]
    if as_json:
        days = [report_document([report]) | _counts(imported, found.days[report.day]) for imported, report in done]
        error = {"error": "\n".join(errors)} if errors else {}
        emit_json({"days": days, "failed": failed, "skipped": found.skipped, **error})
    elif done:
        rows = [
            (
                report.day,
                imported.rows,
                report.assets[key].completeness if key in report.assets else "not written",
                ", ".join(dict.fromkeys(check.name for check in report.failed_checks)),
            )
            for imported, report in done
        ]
        console().print(table(["day", "rows", "completeness", "failed checks"], rows))
        console().print(f"\nImported {len(done):,} of {counted(len(found.days), 'day')}.")
    for message in errors:
        console(stderr=True).print(plain(f"Error: {message}"), soft_wrap=True)
    if failed or not all(report.ok and not (strict and report.failed_checks) for report in reports):
        click.get_current_context().exit(1)
