"""Looking at flows."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any
from uuid import UUID

import click

from columnar_ingest.cli._common import console, emit_json, json_option, plain, store_option, table
from columnar_ingest.cli.db import database, registry
from columnar_ingest.errors import IngestError

if TYPE_CHECKING:
    from columnar_ingest.catalog.reports import Health

_CELL = 200


@click.command("list")
@json_option
def list_(as_json: bool) -> None:
    """Show each flow's freshness, last result and held archives, and who holds the lock."""
    from columnar_ingest.catalog import reports

    flows, lock = reports.health(database()), _lock()
    if as_json:
        emit_json({"flows": [_health_document(flow) for flow in flows], "lock": lock})
        return
    columns = ["flow", "merchant", "state", "synced", "last result", "held", "rejected"]
    console().print(table(columns, map(_health_row, flows)) if flows else "There are no flows. Add one: `flow add`.")
    for health in flows:
        if problem := health.flow.invalid_because or (health.last_status == "failed" and health.last_message):
            click.echo(plain(f"{health.flow.name}: {problem}"))
    holder = lock.get("error") or (f"held by {lock['holder']}" if lock["holder"] else "free")
    click.echo(
        plain(f"Lock {lock['name']}: {holder}" + (f"; {len(lock['waiting'])} waiting" if lock["waiting"] else ""))
    )


def _lock() -> dict[str, Any]:
    import asyncio

    from columnar_ingest.catalog.settings import Settings
    from columnar_ingest.worker.direct import lock_state
    from columnar_ingest.worker.locks import EXECUTION_LOCK

    try:
        return {"name": EXECUTION_LOCK, **asdict(asyncio.run(lock_state(Settings())))}
    except IngestError as error:  # the flows are worth seeing without Redis
        return {"name": EXECUTION_LOCK, "holder": None, "waiting": [], "error": str(error)}


def _health_document(health: "Health") -> dict[str, Any]:
    flow = health.flow
    return {
        "name": flow.name,
        "merchant": flow.merchant.name,
        "paused": flow.paused,
        "unscheduled_because": flow.unscheduled_because,
        "invalid_because": flow.invalid_because,
        "synced_at": flow.synced_at,
        **{name: value for name, value in vars(health).items() if name != "flow"},
    }


def _health_row(health: "Health") -> list[object]:
    flow = health.flow
    state = "invalid" if flow.invalid_because else "paused" if flow.paused else flow.unscheduled_because or "scheduled"
    # Not "running": a process that was killed cannot say so.
    result = f"started {_ago(health.last_at)}" if health.last_status == "started" else health.last_status
    if health.completeness not in (None, "complete"):
        result = f"{result}, {health.completeness}"
    held = f"{health.held_products:,} products, {health.held_skus:,} SKUs" + (", inserts" * health.held_inserts)
    is_held = health.held_products or health.held_skus or health.held_inserts
    return [
        flow.name,
        flow.merchant.name,
        state,
        _ago(flow.synced_at),
        result,
        held if is_held else "",
        health.rejected,
    ]


def _ago(moment: datetime | None) -> str:
    if moment is None:
        return "never"
    seconds = max(0, int((datetime.now(UTC) - moment).total_seconds()))
    size, unit = next((pair for pair in ((86400, "d"), (3600, "h"), (60, "min")) if seconds >= 2 * pair[0]), (1, "s"))
    return f"{seconds // size} {unit} ago"


@click.command()
@click.argument("name")
def show(name: str) -> None:
    """Print a flow's configuration, as `--config` reads it."""
    emit_json(registry().flow(name).config)


@click.command()
@click.argument("name")
@click.option("--runs", type=click.IntRange(1, 10**6), default=5, show_default=True, help="How many of the latest.")
@click.option("--run", "run_id", type=click.UUID, metavar="ID", help="Only this flow_execution_id.")
@json_option
def timeline(name: str, runs: int, run_id: UUID | None, as_json: bool) -> None:
    """Show the steps of a flow's latest runs."""
    from columnar_ingest.catalog import reports

    events = reports.timeline(database(), registry().flow(name), runs=runs, flow_execution_id=run_id)
    if as_json:
        emit_json({"timeline": [asdict(event) for event in events]})
    elif not events:
        click.echo("There is no such run.")
    else:
        for run in dict.fromkeys(event.flow_execution_id for event in events):
            rows = [
                (f"{e.created_at.astimezone(UTC):%F %T}", e.step, e.status, e.seconds and f"{e.seconds:.2f}", e.message)
                for e in events
                if e.flow_execution_id == run
            ]
            console().print(table(["time (UTC)", "step", "status", "seconds", "message"], rows, title=f"Run {run}"))
            click.echo()


@click.command()
@click.argument("name")
@json_option
def held(name: str, as_json: bool) -> None:
    """List what `flow approve` would archive."""
    from columnar_ingest.catalog import reports

    _listing("held", reports.held(database(), registry().flow(name)), "No archive is held.", as_json)


@click.command()
@click.argument("name")
@json_option
def rejects(name: str, as_json: bool) -> None:
    """List the values that the latest load could not read, and why."""
    from columnar_ingest.catalog import reports

    _listing("rejects", reports.rejects(database(), registry().flow(name)), "Nothing is rejected.", as_json)


@click.command()
@click.argument("name")
@store_option
@json_option
def snapshots(name: str, store: str | None, as_json: bool) -> None:
    """List a flow's stored snapshots, oldest first."""
    from columnar_ingest.raw import snapshots
    from columnar_ingest.store.partitions import Partitions

    ids = snapshots.snapshot_ids(Partitions(store), registry().flow(name).raw_key)
    _listing("snapshots", [{"id": id_} for id_ in ids], "No snapshot is stored.", as_json)


def _listing(name: str, rows: Sequence[Mapping[str, Any]], when_empty: str, as_json: bool) -> None:
    if as_json:
        emit_json({name: rows})
    elif rows:
        console().print(table(list(rows[0]), ([plain(cell)[:_CELL] for cell in row.values()] for row in rows)))
    else:
        click.echo(when_empty)
