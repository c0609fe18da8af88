"""`flow`: adding, running and inspecting a merchant's source of products."""

import logging
import re
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import UUID

import click

from columnar_ingest.cli._common import (
    config_option,
    console,
    emit_json,
    flow_settings,
    json_option,
    on_failure,
    plain,
    store_option,
    table,
)
from columnar_ingest.cli.db import database, registry
from columnar_ingest.cli.diagnose import diagnose
from columnar_ingest.errors import ConfigurationError, IngestError, nearest

if TYPE_CHECKING:
    from columnar_ingest.catalog.flow import Flow, FlowResult
    from columnar_ingest.catalog.reports import Health


_client = click.option("--client", help="file, shopify, woocommerce, inventory, or an installed plug-in.")
_url = click.option(
    "--url", metavar="URL_OR_PATH", help="The shop, the feed, or for `inventory` ASSET_KEY?dealer_id=ID."
)

_NOT_RUN = {"flow_execution_id": None, "status": "failed", "completeness": "short"} | dict.fromkeys(
    ("inserted", "updated", "unchanged", "archived", "rejected"), 0
)
_from_raw = click.option("--from-raw", is_flag=True, help="Use the newest stored snapshot; ask the source nothing.")

_CELL = 200
_EXAMPLES = 20


@click.group("flow")
def command() -> None:
    """Add, run and inspect product flows."""


command.add_command(diagnose)


@command.command()
@click.argument("name")
@click.option("--merchant", required=True, help="Whose products these are.")
@_client
@_url
@config_option
def add(name: str, merchant: str, client: str | None, url: str | None, config: Path | None) -> None:
    """Add a flow."""
    settings = flow_settings(config, client=client, url=url)
    if missing := [f"--{option}" for option in ("client", "url") if option not in settings]:
        raise click.UsageError(f"Missing {' and '.join(missing)}.")
    flow = registry().add_flow(name, merchant=merchant, config=settings)
    click.echo(f"Added flow {flow.name} for {flow.merchant.name}.")


@command.command("set")
@click.argument("name")
@_client
@_url
@config_option
@click.option("--unset", multiple=True, metavar="SETTING", help="Put a setting back to its default.")
def set_(name: str, client: str | None, url: str | None, config: Path | None, unset: tuple[str, ...]) -> None:
    """Change the given settings of a flow, and keep the others."""
    changes = flow_settings(config, client=client, url=url)
    if not changes and not unset:
        raise click.UsageError("Give --client, --url, --config or --unset.")
    flows = registry()
    current = flows.flow(name).config
    if unknown := [setting for setting in unset if setting not in current]:
        raise ConfigurationError(f"{name} does not set {unknown[0]!r}. {nearest(unknown[0], current)}")
    kept = {setting: value for setting, value in current.items() if setting not in unset}
    flows.update_flow(name, config=kept | changes)
    click.echo(f"Changed flow {name}.")


@command.command()
@click.argument("name")
def pause(name: str) -> None:
    """Have the workers leave a flow alone."""
    registry().update_flow(name, paused=True)
    click.echo(f"Paused {name}.")


@command.command()
@click.argument("name")
def resume(name: str) -> None:
    """Have the workers run a paused or retired flow again."""
    registry().update_flow(name, paused=False)
    click.echo(f"Resumed {name}.")


@command.command()
@click.argument("name")
@click.option("--keep", type=click.IntRange(1), required=True, help="How many of the newest stay.")
@store_option
def prune(name: str, keep: int, store: str | None) -> None:
    """Delete a flow's old raw snapshots, for good."""
    from columnar_ingest.raw import snapshots
    from columnar_ingest.store.partitions import Partitions

    click.echo(f"Deleted {snapshots.prune(Partitions(store), registry().flow(name).raw_key, keep):,} snapshots.")


@command.command()
@click.argument("name")
@click.option("--dry-run", is_flag=True, help="Show old and new values, and change nothing in the database.")
@_from_raw
@click.option("--snapshot", metavar="ID", help="Use this stored snapshot, even if newer ones have been loaded.")
@store_option
@json_option
def run(name: str, dry_run: bool, from_raw: bool, snapshot: str | None, store: str | None, as_json: bool) -> None:
    """Sync one flow now, under the same lock as the workers."""
    if snapshot == "":  # as from a variable that is not set
        raise click.UsageError("--snapshot needs an id. `flow snapshots` lists them.")
    raw = snapshot or ("latest" if from_raw else None)
    result = _execute(name, store, lambda flow: flow.run(dry_run=dry_run, from_raw=raw))
    _report(name, result, as_json=as_json, dry_run=dry_run)


@command.command()
@click.argument("name")
@_from_raw
@store_option
@json_option
def approve(name: str, from_raw: bool, store: str | None, as_json: bool) -> None:
    """Sync a held flow again, and let in what was held, but nothing else that a guard stops."""
    result = _execute(name, store, lambda flow: flow.approve(from_raw="latest" if from_raw else None))
    _report(name, result, as_json=as_json)


@command.command()
@click.argument("name")
@click.option("--to", type=click.UUID, metavar="EXECUTION", help="Take back all that has changed since this run.")
@json_option
def undo(name: str, to: UUID | None, as_json: bool) -> None:
    """Take back a flow's last load that changed anything. A second undo takes back the load before.

    The same changes are held if the feed brings them again.

    Example: columnar-ingest flow undo acme-feed
    """
    _report_reversal(name, _execute(name, None, lambda flow: flow.undo(to=to)), as_json)


@command.command()
@click.argument("name")
@json_option
def retire(name: str, as_json: bool) -> None:
    """Archive all of a flow's products, and stop it until `flow resume`.

    Example: columnar-ingest flow retire acme-feed
    """
    _report_reversal(name, _execute(name, None, lambda flow: flow.retire()), as_json)


def _report_reversal(name: str, result: "FlowResult", as_json: bool) -> None:
    if as_json:
        emit_json(result.as_json())
    else:
        counts = result.counts
        put_back = f"{counts.updated:,} products put back, " if counts.updated else ""
        click.echo(plain(f"{name}: {put_back}{counts.archived:,} products archived. {result.message}"))


@command.command()
@click.argument("name")
@click.argument("id", required=False)
@click.option("--limit", type=click.IntRange(1, 10**6), default=100, show_default=True, help="How many of the latest.")
@json_option
def history(name: str, id: str | None, limit: int, as_json: bool) -> None:
    """Show the changes of a flow, newest first, or of the product or SKU that the shop calls ID.

    Example: columnar-ingest flow history acme-feed mug
    """
    from columnar_ingest.catalog.history import history

    changes = history(database(), registry().flow(name), id, limit=limit + 1)
    changes, more = changes[:limit], len(changes) > limit
    if as_json:
        emit_json({"changes": changes, "more": more})
        return
    for (run, action, moment), own in groupby(changes, itemgetter("flow_execution_id", "action", "changed_at")):
        rows = [
            [change["product"], change["sku"], change["kind"], *(plain(cell)[:_CELL] for cell in values)]
            for change in own
            for values in _fields(change["before"], change["after"]) or [("", "", "")]
        ]
        title = f"{moment.astimezone(UTC):%F %T} UTC, {action} {run}"
        console().print(table(["product", "sku", "kind", "field", "old", "new"], rows, title=title))
        click.echo()
    if more or not changes:
        click.echo("There are more: raise --limit." if more else "No change is recorded.")


def _fields(before: Mapping[str, Any] | None, after: Mapping[str, Any] | None) -> list[tuple[str, object, object]]:
    def flat(values: Mapping[str, Any]) -> dict[str, Any]:
        own = {name: _shown(name, value) for name, value in values.items() if name != "attributes"}
        return own | {f"attributes.{name}": value for name, value in values.get("attributes", {}).items()}

    old, new = flat(before or {}), flat(after or {})
    return [(name, old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name)]


def _shown(name: str, value: object) -> object:
    """As a preview spells it."""
    if isinstance(value, list):
        return ", ".join(value)
    return re.sub("0{1,4}$", "", f"{value:.6f}") if name.endswith("price") and value is not None else value


@command.command()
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
    from columnar_ingest.worker.process import run_here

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
        headline, *rest = _summary(name, result, dry_run)
        click.echo(plain(headline))
        _show_changes(result.changes)
        for line in rest:
            click.echo(plain(line))
    click.get_current_context().exit(0 if result.status == "completed" else 1)


def _show_changes(changes: Sequence[Mapping[str, Any]]) -> None:
    if changes:
        _listing("changes", changes[:_EXAMPLES], "", as_json=False)
    if len(changes) > _EXAMPLES:
        click.echo(f"These are the largest {_EXAMPLES}; --json has more.")


def _summary(name: str, result: "FlowResult", dry_run: bool) -> list[str]:
    counts, quoted = result.counts, shlex.quote(name)
    lines = [f"{name} {'would be ' if dry_run else ''}{result.status}: {result}"]
    waiting = [
        f"archiving {counts.held_products:,} products and {counts.held_skus:,} SKUs"
        * bool(counts.held_products or counts.held_skus),
        f"inserting {counts.held_inserts:,} products" * bool(counts.held_inserts),
        f"updating {counts.held_updates:,} products" * bool(counts.held_updates),
    ]
    if dry_run:
        lines += [f"  {kind}, for example: {', '.join(ids)}" for kind, ids in result.examples.items()]
        if result.status != "held":
            lines.append("No guard would hold it.")
        elif any(waiting):
            lines.append(f"A guard would hold {', and '.join(filter(None, waiting))}.")
        return [*lines, "This was a dry run: the database is unchanged."]
    if counts.rejected:
        lines.append(f"See why with: columnar-ingest flow rejects {quoted}")
    if any(waiting):
        lines.append(f"Held: {', and '.join(filter(None, waiting))}.")
    has_products = counts.inserted or counts.updated or counts.unchanged or counts.held_inserts or counts.held_updates
    if (any(waiting) or result.status == "held") and (has_products or not counts.rejected):
        lines.append(f"Review with `columnar-ingest flow held {quoted}`, then `columnar-ingest flow approve {quoted}`.")
    return lines


@command.command("list")
@json_option
def list_(as_json: bool) -> None:
    """Show each flow's freshness, last result and hold, and who holds the lock."""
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
    from columnar_ingest.worker.locks import EXECUTION_LOCK
    from columnar_ingest.worker.process import lock_state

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
        "retired_at": flow.retired_at,
        "unscheduled_because": flow.unscheduled_because,
        "invalid_because": flow.invalid_because,
        "synced_at": flow.synced_at,
        **{name: value for name, value in vars(health).items() if name != "flow"},
    }


def _health_row(health: "Health") -> list[object]:
    flow = health.flow
    stopped = "retired" if flow.retired_at else "paused" if flow.paused else flow.unscheduled_because
    state = "invalid" if flow.invalid_because else stopped or "scheduled"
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
        "everything" if health.held_everything else held if is_held else "",
        health.rejected,
    ]


def _ago(moment: datetime | None) -> str:
    if moment is None:
        return "never"
    seconds = max(0, int((datetime.now(UTC) - moment).total_seconds()))
    size, unit = next((pair for pair in ((86400, "d"), (3600, "h"), (60, "min")) if seconds >= 2 * pair[0]), (1, "s"))
    return f"{seconds // size} {unit} ago"


@command.command()
@click.argument("name")
def show(name: str) -> None:
    """Print a flow's configuration, as `--config` reads it."""
    emit_json(registry().flow(name).config)


@command.command()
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


@command.command()
@click.argument("name")
@json_option
def held(name: str, as_json: bool) -> None:
    """Say why a flow is held, with the largest changes and all that `flow approve` would archive."""
    from columnar_ingest.catalog import reports
    from columnar_ingest.catalog.load.preview import SHOWN

    flow = registry().flow(name)
    hold, rows = reports.current_hold(database(), flow, changes=SHOWN), reports.held(database(), flow)
    reason, changes = (hold.reason, hold.changes.to_dicts()) if hold else (None, [])
    unread = reports.rejects(database(), flow)[:_EXAMPLES] if hold and hold.rejected_share else []
    if as_json:
        emit_json({"held": rows, "reason": reason, "changes": changes, "rejects": unread})
        return
    if reason or not hold:
        click.echo(plain(reason or "Nothing is held."))
    _show_changes(changes)
    for listed in filter(None, (unread, rows)):
        _listing("held", listed, "", as_json=False)


@command.command()
@click.argument("name")
@json_option
def rejects(name: str, as_json: bool) -> None:
    """List the values that the latest load could not read, and why."""
    from columnar_ingest.catalog import reports

    _listing("rejects", reports.rejects(database(), registry().flow(name)), "Nothing is rejected.", as_json)


@command.command()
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
