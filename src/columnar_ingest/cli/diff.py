"""`columnar-ingest diff`."""

from datetime import date

import click

from columnar_ingest.cli._common import DayType, console, emit_json, json_option, store_option


@click.command("diff")
@click.argument("key")
@click.argument("before", type=DayType(), required=False, metavar="[FROM")
@click.argument("after", type=DayType(), required=False, metavar="[TO]]")
@click.option(
    "--examples", type=click.IntRange(0), default=10, show_default=True, help="How many of each kind --json lists."
)
@store_option
@json_option
def command(key: str, before: date | None, after: date | None, examples: int, store: str | None, as_json: bool) -> None:
    """Show what was added, removed and changed between two days.

    KEY is an asset key, or an oem or oem/market for its inventory. TO defaults to the latest day, and FROM to the
    stored day before it.
    """
    from columnar_ingest.store import Store

    diff = Store(store).diff(key, before, after)
    if as_json:
        emit_json(diff.summary(examples))
    else:
        console().print(diff)
