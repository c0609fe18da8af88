"""`status`, `diff`, `explain` and `report`: the commands that only read a store."""

import sys
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from columnar_ingest.cli._common import (
    DayType,
    console,
    emit_json,
    json_option,
    on_failure,
    plain,
    store_option,
    stored_pipelines_argument,
)

if TYPE_CHECKING:
    from columnar_ingest.pipeline.pipeline import Pipeline


@click.command("status")
@click.argument("pipelines", nargs=-1, metavar="[PIPELINE]...")
@click.option("--days", type=click.IntRange(1), default=7, show_default=True, help="How many days to look back on.")
@click.option(
    "--due",
    type=click.DateTime(["%H:%M"]),
    default="12:00",
    show_default=True,
    metavar="HH:MM",
    help="From this time on, in each pipeline's zone, today counts as missing.",
)
@click.option("--stale", is_flag=True, help="List every stored day that is out of date, and exit 1 if there is one.")
@click.option("--strict", is_flag=True, help="Exit 1 for any finding on those days, failed WARN checks included.")
@store_option
@json_option
def status_command(
    pipelines: tuple[str, ...], days: int, due: datetime, stale: bool, strict: bool, store: str | None, as_json: bool
) -> None:
    """Show each pipeline's recent days, worst first.

    PIPELINE is as for `run`; by default, all that are in the store. Exits 1 if a pipeline's current day is missing
    or short, if any day shown has a failed or stale tier, or if the store is empty. A named pipeline's days are also
    compared with its declaration, if that is at hand.
    """
    on_failure({"ok": False, "pipelines": []})

    from columnar_ingest.analysis.store import Store

    opened, names, declared = Store(store), [], []
    for spec in pipelines or (_stored_pipelines(opened.location) if stale else ()):
        found = _declared(spec, needed=stale and bool(pipelines))
        names.append(found[0].name if spec.endswith(".py") else spec)
        declared += found
    status = opened.status(names or None, days=days, due=due.time(), declared=declared, every_day=stale)
    if unknown := [one.name for one in status.pipelines if stale and one.out_of_date is None]:
        click.echo(f"Not installed, so not compared: {', '.join(unknown)}. Name the file that declares it.", err=True)
    if as_json:
        emit_json(status.summary())
    else:
        console().print(status)
    behind = stale and any(one.out_of_date != {} for one in status.pipelines)
    if not status.ok or behind or (strict and any(one.findings for one in status.pipelines)):
        click.get_current_context().exit(1)


def _stored_pipelines(location: str) -> list[str]:
    from columnar_ingest.store.layout import pipeline_of, tier_of
    from columnar_ingest.store.partitions import Partitions

    return sorted({pipeline_of(key) for key in Partitions(location).listing() if tier_of(key)})


def _declared(spec: str, *, needed: bool) -> list["Pipeline"]:
    """A monitor must go on working where a maker's code is not installed, or is broken."""
    from columnar_ingest.pipeline.pipeline import UnknownPipelineError, load_pipelines

    try:
        return load_pipelines(spec)
    except Exception as error:
        if needed or spec.endswith(".py"):
            raise
        if not isinstance(error, UnknownPipelineError):
            click.echo(plain(f"Warning: {spec} could not be loaded, so its days are not compared: {error}"), err=True)
        return []


@click.command("diff")
@click.argument("key")
@click.argument("before", type=DayType(), required=False, metavar="[FROM")
@click.argument("after", type=DayType(), required=False, metavar="[TO]]")
@click.option(
    "--examples", type=click.IntRange(0), default=10, show_default=True, help="How many of each kind --json lists."
)
@store_option
@json_option
def diff_command(
    key: str, before: date | None, after: date | None, examples: int, store: str | None, as_json: bool
) -> None:
    """Show what was added, removed and changed between two days.

    KEY is an asset key, or an oem or oem/market for its inventory. TO defaults to the latest day, and FROM to the
    stored day before it.
    """
    from columnar_ingest.analysis.store import Store

    diff = Store(store).diff(key, before, after)
    if as_json:
        emit_json(diff.summary(examples))
    else:
        console().print(diff)


@click.command("explain")
@click.argument("key")
@click.argument("entity_id")
@click.option("--day", type=DayType(), help="[default: the last day that has the entity]")
@click.option("--body", "field", metavar="FIELD", help="Print only the raw response that this field came from.")
@store_option
@json_option
def explain_command(
    key: str, entity_id: str, day: date | None, field: str | None, store: str | None, as_json: bool
) -> None:
    """Show where each field of one entity came from.

    That is the source that won, what the others said, and the raw response. KEY is an asset key, or an oem or
    oem/market for its inventory. A car's ENTITY_ID is its VIN.
    """
    if field and as_json:
        raise click.UsageError("--body prints a response as it came, so it does not go with --json.")

    from columnar_ingest.analysis.store import Store

    explanation = Store(store).explain(key, entity_id, day)
    if as_json:
        emit_json(explanation.summary())
    elif field and sys.stdout.isatty():
        click.echo(plain(explanation.body(field).decode(errors="replace")))
    elif field:
        click.echo(explanation.body(field), nl=False)
    else:
        console().print(explanation)


@click.command("report")
@stored_pipelines_argument
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), default="report.html", show_default=True
)
@click.option("--days", type=click.IntRange(1), default=30, show_default=True, help="How many days to cover.")
@store_option
@json_option
def report_command(pipelines: tuple[str, ...], output: Path, days: int, store: str | None, as_json: bool) -> None:
    """Write one HTML page about the store, which works offline.

    PIPELINE is as for `run`; by default, all that are in the store. Prints the page's path.
    """
    from columnar_ingest.analysis.store import Store
    from columnar_ingest.report import write_report

    path = write_report(Store(store), output, pipelines=pipelines or None, days=days)
    if as_json:
        emit_json({"path": path})
    else:
        click.echo(plain(path))
