"""`merchant`: whose catalogues are synced."""

from dataclasses import asdict

import click

from columnar_ingest.cli._common import console, emit_json, json_option, table
from columnar_ingest.cli.db import registry

_STATUS = "online, offline, onboarding or suspended."
_PLAN = "billable, free or trial."


@click.group("merchant")
def command() -> None:
    """Add and change merchants. Workers sync those that are online and billable."""


@command.command()
@click.argument("name")
@click.option("--status", default="online", show_default=True, help=_STATUS)
@click.option("--plan", default="billable", show_default=True, help=_PLAN)
def add(name: str, status: str, plan: str) -> None:
    """Add a merchant."""
    merchant = registry().add_merchant(name, status=status, plan=plan)
    click.echo(f"Added merchant {merchant.name} ({merchant.status}, {merchant.plan}).")


@command.command("set")
@click.argument("name")
@click.option("--status", help=_STATUS)
@click.option("--plan", help=_PLAN)
def set_(name: str, status: str | None, plan: str | None) -> None:
    """Change a merchant's status or plan."""
    if status is None and plan is None:
        raise click.UsageError("Give --status, --plan or both.")
    merchant = registry().update_merchant(name, status=status, plan=plan)
    click.echo(f"Merchant {merchant.name} is now {merchant.status}, {merchant.plan}.")


@command.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the merchants."""
    merchants = registry().merchants()
    if as_json:
        emit_json({"merchants": [asdict(merchant) for merchant in merchants]})
    else:
        console().print(table(["merchant", "status", "plan"], [(m.name, m.status, m.plan) for m in merchants]))
