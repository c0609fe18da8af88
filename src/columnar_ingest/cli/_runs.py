"""What `run`, `import` and `demo` share: progress, the summary and the exit code."""

import gc
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import date
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from columnar_ingest.cli._common import console, emit_json, err_console, on_failure, plain, table
from columnar_ingest.pipeline.outcome import RunReport
from columnar_ingest.store.layout import is_raw

if TYPE_CHECKING:
    from columnar_ingest.assets.tiers import OnProgress
    from columnar_ingest.pipeline.pipeline import Pipeline
    from columnar_ingest.raw.landing import Progress

strict_option = click.option("--strict", is_flag=True, help="Exit 1 if any check fails.")

_SECONDS_BETWEEN_LOG_LINES = 10
_STYLES = {"complete": "green", "unknown": "yellow", "short": "bold red"}


def expect_report(day: date | None) -> None:
    on_failure({"day": day, "assets": {}, "checks": []})


def pipelines_named(spec: str) -> list["Pipeline"]:
    """It also imports Dagster, which running them takes."""
    with _only_importing():
        from columnar_ingest.pipeline.registry import UnknownPipelineError, load_pipelines

        try:
            pipelines = load_pipelines(spec)
        except UnknownPipelineError as error:
            raise click.UsageError(str(error)) from None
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
    errors, logged_at = err_console(), time.monotonic()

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


def finish(reports: Sequence[RunReport], *, strict: bool, as_json: bool, more: Mapping[str, Any] | None = None) -> None:
    if as_json:
        emit_json({**_document(reports), **(more or {})})
    for report in reports:
        show(report, only_errors=as_json)
    if not all(report.ok and not (strict and report.failed_checks) for report in reports):
        click.get_current_context().exit(1)


def show(report: RunReport, *, only_errors: bool = False) -> None:
    """Raw trouble comes first, since only raw gaps are permanent."""
    if not only_errors:
        _show_results(report)
    for key, message in report.errors.items():
        err_console().print(plain(f"Error: {key}: {message}"), soft_wrap=True)


def _show_results(report: RunReport) -> None:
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


def _document(reports: Sequence[RunReport]) -> dict[str, Any]:
    document: dict[str, Any] = {
        "day": reports[0].day,
        "assets": {key: asdict(one) for report in reports for key, one in report.assets.items()},
        "checks": [asdict(check) for report in reports for check in report.checks],
    }
    if errors := [f"{key}: {message}" for report in reports for key, message in report.errors.items()]:
        document["error"] = "\n".join(errors)
    return document
