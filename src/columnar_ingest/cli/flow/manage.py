"""Adding and changing flows."""

import json
import tomllib
from pathlib import Path
from typing import Any

import click

from columnar_ingest.cli._common import store_option
from columnar_ingest.cli.db import registry
from columnar_ingest.errors import ConfigurationError, nearest

_client = click.option("--client", help="file, shopify, woocommerce, inventory, or an installed plug-in.")
_url = click.option(
    "--url", metavar="URL_OR_PATH", help="The shop, the feed, or for `inventory` ASSET_KEY?dealer_id=ID."
)
_config = click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="More settings, as JSON or, in a .toml file, TOML.",
)


def _settings(file: Path | None, **flags: str | None) -> dict[str, Any]:
    parse = tomllib.loads if file and file.suffix.lower() == ".toml" else json.loads
    try:
        given = parse(file.read_text(encoding="utf-8-sig")) if file else {}
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"{file} is not JSON (or TOML, in a .toml file): {error}") from None
    if not isinstance(given, dict):
        raise ConfigurationError(f'{file} must hold one object of settings, such as {{"currency": "EUR"}}.')
    return given | {name: value for name, value in flags.items() if value is not None}


@click.command()
@click.argument("name")
@click.option("--merchant", required=True, help="Whose products these are.")
@_client
@_url
@_config
def add(name: str, merchant: str, client: str | None, url: str | None, config: Path | None) -> None:
    """Add a flow."""
    settings = _settings(config, client=client, url=url)
    if missing := [f"--{option}" for option in ("client", "url") if option not in settings]:
        raise click.UsageError(f"Missing {' and '.join(missing)}.")
    flow = registry().add_flow(name, merchant=merchant, config=settings)
    click.echo(f"Added flow {flow.name} for {flow.merchant.name}.")


@click.command("set")
@click.argument("name")
@_client
@_url
@_config
@click.option("--unset", multiple=True, metavar="SETTING", help="Put a setting back to its default.")
def set_(name: str, client: str | None, url: str | None, config: Path | None, unset: tuple[str, ...]) -> None:
    """Change the given settings of a flow, and keep the others."""
    changes = _settings(config, client=client, url=url)
    if not changes and not unset:
        raise click.UsageError("Give --client, --url, --config or --unset.")
    flows = registry()
    current = flows.flow(name).config
    if unknown := [setting for setting in unset if setting not in current]:
        raise ConfigurationError(f"{name} does not set {unknown[0]!r}. {nearest(unknown[0], current)}")
    kept = {setting: value for setting, value in current.items() if setting not in unset}
    flows.update_flow(name, config=kept | changes)
    click.echo(f"Changed flow {name}.")


@click.command()
@click.argument("name")
def pause(name: str) -> None:
    """Have the workers leave a flow alone."""
    registry().update_flow(name, paused=True)
    click.echo(f"Paused {name}.")


@click.command()
@click.argument("name")
def resume(name: str) -> None:
    """Have the workers run a paused flow again."""
    registry().update_flow(name, paused=False)
    click.echo(f"Resumed {name}.")


@click.command()
@click.argument("name")
@click.option("--keep", type=click.IntRange(1), required=True, help="How many of the newest stay.")
@store_option
def prune(name: str, keep: int, store: str | None) -> None:
    """Delete a flow's old raw snapshots, for good."""
    from columnar_ingest.raw import snapshots
    from columnar_ingest.store.partitions import Partitions

    click.echo(f"Deleted {snapshots.prune(Partitions(store), registry().flow(name).raw_key, keep):,} snapshots.")
