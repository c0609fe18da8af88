"""`run` and `ui`, with the progress, summary, alerts and exit code that `import` and `demo` share."""

import gc
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from columnar_ingest.cli._common import (
    DayRange,
    DaysType,
    console,
    emit_json,
    json_option,
    on_failure,
    plain,
    store_option,
    table,
)
from columnar_ingest.cli.outcomes import post_failed_checks, report_document
from columnar_ingest.errors import IngestError
from columnar_ingest.store.layout import is_raw

if TYPE_CHECKING:
    from columnar_ingest.assets import RunReport
    from columnar_ingest.assets.deployment import OnProgress
    from columnar_ingest.pipeline.pipeline import Pipeline
    from columnar_ingest.raw.landing import Progress


strict_option = click.option("--strict", is_flag=True, help="Exit 1 if any check fails.")

_SECONDS_BETWEEN_LOG_LINES = 10
_STYLES = {"complete": "green", "unknown": "yellow", "short": "bold red"}


def expect_report(day: date | None) -> None:
    on_failure({"day": day, "assets": {}, "checks": []})


def pipelines_named(spec: str, *, with_dagster: bool = True) -> list["Pipeline"]:
    """It also imports what running them takes."""
    with _only_importing():
        from columnar_ingest.pipeline.pipeline import UnknownPipelineError, load_pipelines

        try:
            pipelines = load_pipelines(spec)
        except UnknownPipelineError as error:
            raise click.UsageError(str(error)) from None
        if with_dagster:
            import_module("columnar_ingest.assets")
            import_module("dagster._core.storage.sqlite_storage")
    return pipelines


@contextmanager
def _only_importing() -> Iterator[None]:
    """Modules are never garbage, and looking through them again and again is a fifth of a small day's time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def progress() -> Iterator["OnProgress"]:
    """A spinner on a terminal. In a log, a line now and then while work goes on."""
    errors, logged_at = console(stderr=True), time.monotonic()

    def update(key: str, fetched: "Progress | None") -> None:
        nonlocal logged_at
        text = key
        if fetched:
            text += f": {fetched.queries_done:,} of {fetched.queries:,} queries, {fetched.records:,} records"
        if errors.is_terminal:
            status.update(text)
        elif time.monotonic() - logged_at >= _SECONDS_BETWEEN_LOG_LINES:
            logged_at = time.monotonic()
            errors.print(text)

    with errors.status("starting") as status:
        yield update


def finish(
    reports: Sequence["RunReport"], *, strict: bool, as_json: bool, more: Mapping[str, Any] | None = None
) -> None:
    if as_json:
        emit_json({**report_document(reports), **(more or {})})
    for report in reports:
        show(report, only_errors=as_json)
    if not all(report.ok and not (strict and report.failed_checks) for report in reports):
        click.get_current_context().exit(1)


def show(report: "RunReport", *, only_errors: bool = False) -> None:
    """Raw trouble comes first, since only raw gaps are permanent."""
    if not only_errors:
        _show_results(report)
    for key, message in report.errors.items():
        console(stderr=True).print(plain(f"Error: {key}: {message}"), soft_wrap=True)


def _show_results(report: "RunReport") -> None:
    from rich.padding import Padding
    from rich.text import Text

    out, failed = console(), report.failed_checks

    def show_checks(heading: str, style: str, *, raw: bool) -> None:
        if checks := [check for check in failed if is_raw(check.asset) == raw]:
            out.print(heading, style=style)
            for check in checks:
                out.print(f"  {check.severity:<5} {check.asset}  {check.name}", style="bold")
                out.print(Padding(plain(check.summary), (0, 0, 0, 8), expand=False))
            out.print()

    show_checks("Raw trouble. What is missing can be fetched only while the day lasts:", "bold red", raw=True)
    rows: list[Sequence[object]] = [
        (key, one.rows, Text(one.completeness, _STYLES[one.completeness])) for key, one in report.assets.items()
    ]
    rows += [(key, None, Text("not written", "bold red")) for key in report.unwritten]
    out.print(table([report.day.isoformat(), "rows", "completeness"], rows))
    out.print()
    for text, keys in report.remarks.items():
        out.print(plain(f"{', '.join(key.split('/', 2)[2] for key in keys)}: {text}"), style="yellow")
    if report.remarks:
        out.print()
    show_checks("Other checks that failed:", "yellow", raw=False)
    if report.checks:
        out.print(f"{len(report.checks) - len(failed)} of {len(report.checks)} checks passed.")


@click.command("run")
@click.argument("pipeline")
@click.option(
    "--day",
    type=DaysType(),
    help="A past day, or an inclusive range, needs --from-raw.  [default: today, in the pipeline's zone]",
)
@click.option("--from-raw", is_flag=True, help="Rebuild the later tiers from stored responses, with no network.")
@click.option("--stale", is_flag=True, help="Rebuild only the days that are out of date; without --day, of all days.")
@click.option("--refetch", is_flag=True, help="Ask for everything again. The earlier raw stays if the new is worse.")
@click.option("--origin", metavar="URL", help="Send the requests to this scheme, host and port.")
@strict_option
@store_option
@json_option
def run_command(
    pipeline: str,
    day: date | DayRange | None,
    from_raw: bool,
    stale: bool,
    refetch: bool,
    origin: str | None,
    strict: bool,
    store: str | None,
    as_json: bool,
) -> None:
    """Fetch a day of a pipeline, and build and check its tiers.

    PIPELINE is a registered oem/market, a bare oem for all its markets, or a Python file that defines `pipeline`.
    A rerun repeats only the queries that did not finish. A range, FROM..TO with either end open, passes over days with
    no raw, and goes on after a day that fails.
    """
    expect_report(day if isinstance(day, date) else None)
    if from_raw and (refetch or origin):
        raise click.UsageError("--from-raw fetches nothing, so it goes with neither --refetch nor --origin.")
    if stale or isinstance(day, DayRange):
        if not from_raw:
            raise click.UsageError("--stale and a range of days need --from-raw, since only today can be fetched.")
        pipelines = pipelines_named(pipeline, with_dagster=False)

        from columnar_ingest.cli.rebuild import rebuild_days

        days = day if isinstance(day, DayRange) else DayRange(day, day)
        rebuild_days(pipelines, days, store, only_stale=stale, strict=strict, as_json=as_json)
        return
    pipelines = pipelines_named(pipeline)

    from columnar_ingest.assets import RunReport, materialize

    how: dict[str, Any] = {"day": day, "store": store, "from_raw": from_raw, "refetch": refetch, "origin": origin}
    reports = []
    with progress() as on_progress:
        for one in pipelines:
            try:
                reports.append(materialize(one, on_progress=on_progress, **how))
            except IngestError as error:
                if len(pipelines) == 1:
                    raise
                reports.append(RunReport(day or one.today(), {}, [], {one.name: str(error)}, one.keys))
    post_failed_checks(reports, store)
    finish(reports, strict=strict, as_json=as_json)


@click.command("ui")
@click.argument("pipelines", metavar="[PIPELINE]...", nargs=-1)
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True)
@store_option
def ui_command(pipelines: tuple[str, ...], port: int, store: str | None) -> None:
    """Open Dagster on loopback, with the runs that the command line made.

    It shows every installed maker, or the PIPELINEs that you name. Needs the extra `ui`.
    """
    from columnar_ingest.assets.ui import prepare

    serve = prepare(pipelines, store, port)
    click.echo(f"Dagster will be at http://127.0.0.1:{port}. Stop it with Ctrl-C.", err=True)
    serve()
