"""`columnar-ingest status`."""

from datetime import datetime

import click

from columnar_ingest.cli._common import (
    console,
    emit_json,
    json_option,
    on_failure,
    store_option,
    stored_pipelines_argument,
)


@click.command("status")
@stored_pipelines_argument
@click.option("--days", type=click.IntRange(1), default=7, show_default=True, help="How many days to look back on.")
@click.option(
    "--due",
    type=click.DateTime(["%H:%M"]),
    default="12:00",
    show_default=True,
    metavar="HH:MM",
    help="From this time on, in each pipeline's zone, today counts as missing.",
)
@click.option("--strict", is_flag=True, help="Exit 1 for any finding on those days, failed WARN checks included.")
@store_option
@json_option
def command(
    pipelines: tuple[str, ...], days: int, due: datetime, strict: bool, store: str | None, as_json: bool
) -> None:
    """Show each pipeline's recent days, worst first.

    PIPELINE is as for `run`; by default, all that are in the store. Exits 1 if a pipeline's current day is missing
    or short, if any day shown has a failed or stale tier, or if the store is empty.
    """
    on_failure({"ok": False, "pipelines": []})

    from columnar_ingest.store import Store

    status = Store(store).status(pipelines or None, days=days, due=due.time())
    if as_json:
        emit_json(status.summary())
    else:
        console().print(status)
    if not status.ok or (strict and any(one.findings for one in status.pipelines)):
        click.get_current_context().exit(1)
