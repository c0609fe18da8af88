"""`flow diagnose`: why a shop is stale."""

from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from columnar_ingest.cli._common import emit_json, json_option, plain
from columnar_ingest.cli.db import database

if TYPE_CHECKING:
    from columnar_ingest.catalog.diagnosis import Diagnosis

_STATES = {
    "new": "has never run",
    "undone": "has had a load undone",
    "resumed": "has no live products",
    "failed": "is failing",
    "unscheduled": "is not scheduled",
    "unattended": "has no worker",
    "unreachable": "cannot reach Redis",
    "waiting": "is waiting for the lock",
}


@click.command("diagnose", epilog="Example: columnar-ingest flow diagnose acme")
@click.argument("name")
@json_option
def diagnose(name: str, as_json: bool) -> None:
    """Say why a flow is stale: its last good load, what has happened since, and what to do."""
    import asyncio

    from columnar_ingest.catalog import diagnosis
    from columnar_ingest.catalog.registry import Registry
    from columnar_ingest.catalog.settings import Settings
    from columnar_ingest.worker.process import workers_state

    settings, opened = Settings(), database()
    flow = Registry(opened).flow(name)
    workers = asyncio.run(workers_state(flow.name, settings))
    found = diagnosis.diagnose(opened, flow, workers, settings.stale_before(datetime.now(UTC)))
    if as_json:
        emit_json(asdict(found))
    else:
        click.echo("\n".join(plain(" ".join(line.split())) for line in _lines(found)))


def _lines(found: "Diagnosis") -> Iterator[str]:
    state = _STATES.get(found.state, f"is {found.state}") + ", and is stale" * (found.stale and found.state != "stale")
    yield f"{found.flow} {state}.{_age(found)}"
    if good := found.last_good_load:
        yield f"Last good load: {_time(good.at)}, run {good.flow_execution_id}: {good.message}"
    else:
        yield f"Last good load: {'none in the timeline' if found.synced_at else 'never'}."
    for one in found.since:
        runs = f"{one.runs:,} runs, from {_time(one.first_at)} to" if one.runs > 1 else "1 run, at"
        yield f"Since then, {one.result}: {runs} {_time(one.last_at)}. {one.message}"
    if step := found.unfinished:
        yield f"Run {step.flow_execution_id} began its {step.step} step at {_time(step.since)}."
    elif good and not found.since:
        yield "Since then: no run."
    for advice in found.advice:
        yield f"What to do: {advice}"


def _age(found: "Diagnosis") -> str:
    if found.synced_at is None:
        return ""
    reversals = [one for one in found.since if one.result in ("undone", "retired")]
    if reversals and reversals[-1].result == "undone" and reversals[-1].last_at > found.synced_at:
        return " Its data is as an undo left it."
    changed = f", and last changed at {_time(found.changed_at)}" if found.changed_at else ""
    return f" Its data is from {_time(found.synced_at)}{changed}."


def _time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%F %R} UTC"
