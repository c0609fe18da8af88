"""`db`: the catalogue's schema."""

from datetime import timedelta
from typing import TYPE_CHECKING

import click

from columnar_ingest.cli._common import emit_json, json_option

if TYPE_CHECKING:
    from columnar_ingest.catalog.database import Database
    from columnar_ingest.catalog.registry import Registry


def database() -> "Database":
    """The configured database, closed when the command ends."""
    from columnar_ingest.catalog.database import Database
    from columnar_ingest.catalog.settings import Settings

    return click.get_current_context().with_resource(Database(Settings().url("database_url")))


def registry() -> "Registry":
    from columnar_ingest.catalog.registry import Registry

    return Registry(database())


@click.group("db")
def command() -> None:
    """Look after the catalogue's database."""


@command.command()
def migrate() -> None:
    """Create the `catalog` schema, or bring it up to date."""
    from columnar_ingest.catalog import migrations

    before, now = migrations.migrate(database())
    click.echo(f"The database is up to date, at revision {now}." if before == now else f"Migrated to revision {now}.")


@command.command("prune-timeline")
@click.option("--keep-days", type=click.IntRange(1, 36500), required=True, help="Younger events stay.")
def prune_timeline(keep_days: int) -> None:
    """Delete old events from the timeline."""
    from columnar_ingest.catalog import reports

    click.echo(f"Deleted {reports.prune_timeline(database(), timedelta(days=keep_days)):,} events.")


@command.command("prune-changes")
@click.option("--keep-days", type=click.IntRange(0, 36500), required=True, help="Younger changes stay.")
@json_option
def prune_changes(keep_days: int, as_json: bool) -> None:
    """Delete old changes from the change feed. Their loads cannot be undone afterwards.

    Example: columnar-ingest db prune-changes --keep-days 30
    """
    from columnar_ingest.catalog import history

    deleted = history.prune_changes(database(), timedelta(days=keep_days))
    if as_json:
        emit_json({"deleted": deleted})
    else:
        click.echo(f"Deleted {deleted:,} changes.")
