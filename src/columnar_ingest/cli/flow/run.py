"""Running flows, here or through the workers."""

import logging
import shlex
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import click

from columnar_ingest.cli._common import emit_json, json_option, on_failure, plain, store_option
from columnar_ingest.cli.db import database

if TYPE_CHECKING:
    from columnar_ingest.catalog.flow import Flow
    from columnar_ingest.catalog.result import FlowResult

_NOT_RUN = {"flow_execution_id": None, "status": "failed", "completeness": "short"} | dict.fromkeys(
    ("inserted", "updated", "unchanged", "archived", "rejected"), 0
)
_from_raw = click.option("--from-raw", is_flag=True, help="Use the newest stored snapshot; ask the source nothing.")


@click.command()
@click.argument("name")
@click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing in the database.")
@_from_raw
@click.option("--snapshot", metavar="ID", help="Use this stored snapshot, even if newer ones have been loaded.")
@store_option
@json_option
def run(name: str, dry_run: bool, from_raw: bool, snapshot: str | None, store: str | None, as_json: bool) -> None:
    """Sync one flow now, under the same lock as the workers."""
    raw = snapshot or ("latest" if from_raw else None)
    result = _execute(name, store, lambda flow: flow.run(dry_run=dry_run, from_raw=raw))
    _report(name, result, as_json=as_json, dry_run=dry_run)


@click.command()
@click.argument("name")
@_from_raw
@store_option
@json_option
def approve(name: str, from_raw: bool, store: str | None, as_json: bool) -> None:
    """Sync a held flow again, and archive what was held and is still absent."""
    result = _execute(name, store, lambda flow: flow.approve(from_raw="latest" if from_raw else None))
    _report(name, result, as_json=as_json)


@click.command()
@click.argument("name", required=False)
@click.option("--all", "everything", is_flag=True, help="Do now what the scheduler does on the hour.")
def enqueue(name: str | None, everything: bool) -> None:
    """Have a worker run a flow soon."""
    import asyncio

    from columnar_ingest.worker.jobs import enqueue_due_flows, enqueue_flow

    if everything == (name is not None):
        raise click.UsageError("Give a flow's name, or --all.")
    if name is not None:
        click.echo(f"Enqueued {name}." if asyncio.run(enqueue_flow(name)) else f"{name} is queued or running already.")
    elif (done := asyncio.run(enqueue_due_flows()))["skipped"]:
        click.echo("Another scheduler is at work.")
    else:
        counts = len(done["enqueued"]), len(done["already_queued"]), len(done["invalid"])
        click.echo("{:,} flows enqueued, {:,} queued already, {:,} invalid.".format(*counts))


def _execute(name: str, store: str | None, action: Callable[["Flow"], Awaitable["FlowResult"]]) -> "FlowResult":
    import asyncio

    from columnar_ingest.catalog.settings import Settings
    from columnar_ingest.worker.direct import run_here

    on_failure(_NOT_RUN)
    logging.getLogger("columnar_ingest.worker").setLevel(logging.INFO)
    try:
        return asyncio.run(run_here(name, action, database(), Settings(store=store) if store else Settings()))
    except asyncio.CancelledError:
        raise click.Abort from None


def _report(name: str, result: "FlowResult", *, as_json: bool, dry_run: bool = False) -> None:
    for remark in (*result.reasons, *result.notes):
        click.echo(plain(f"Note: {remark}"), err=True)
    if result.status == "failed":
        click.echo(plain(f"Error: {result.message}"), err=True)
    if as_json:
        emit_json({**result.as_json(), "dry_run": dry_run})
    elif result.status != "failed":
        click.echo(plain("\n".join(_summary(name, result, dry_run))))
    click.get_current_context().exit(0 if result.status == "completed" else 1)


def _summary(name: str, result: "FlowResult", dry_run: bool) -> list[str]:
    counts, quoted = result.counts, shlex.quote(name)
    lines = [f"{name} {'would be ' if dry_run else ''}{result.status}: {result}"]
    if dry_run:
        lines += [f"  {kind}, for example: {', '.join(ids)}" for kind, ids in result.examples.items()]
        return [*lines, "This was a dry run: the database is unchanged."]
    if counts.rejected:
        lines.append(f"See why with: columnar-ingest flow rejects {quoted}")
    if counts.held_products or counts.held_skus or counts.held_inserts:
        inserts = f", and inserting {counts.held_inserts:,} products" if counts.held_inserts else ""
        lines.append(f"Held: archiving {counts.held_products:,} products and {counts.held_skus:,} SKUs{inserts}.")
        lines.append(f"Review with `columnar-ingest flow held {quoted}`, then `columnar-ingest flow approve {quoted}`.")
    return lines
