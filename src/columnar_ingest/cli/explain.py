"""`columnar-ingest explain`."""

import sys
from datetime import date

import click

from columnar_ingest.cli._common import DayType, console, emit_json, json_option, plain, store_option


@click.command("explain")
@click.argument("key")
@click.argument("entity_id")
@click.option("--day", type=DayType(), help="[default: the last day that has the entity]")
@click.option("--body", "field", metavar="FIELD", help="Print only the raw response that this field came from.")
@store_option
@json_option
def command(key: str, entity_id: str, day: date | None, field: str | None, store: str | None, as_json: bool) -> None:
    """Show where each field of one entity came from.

    That is the source that won, what the others said, and the raw response. KEY is an asset key, or an oem or
    oem/market for its inventory. A car's ENTITY_ID is its VIN.
    """
    if field and as_json:
        raise click.UsageError("--body prints a response as it came, so it does not go with --json.")

    from columnar_ingest.store import Store

    explanation = Store(store).explain(key, entity_id, day)
    if as_json:
        emit_json(explanation.summary())
    elif field and sys.stdout.isatty():
        click.echo(plain(explanation.body(field).decode(errors="replace")))
    elif field:
        click.echo(explanation.body(field), nl=False)
    else:
        console().print(explanation)
