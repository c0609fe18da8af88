"""`columnar-ingest ui`."""

import click

from columnar_ingest.cli._common import store_option


@click.command("ui")
@click.argument("pipelines", metavar="[PIPELINE]...", nargs=-1)
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True)
@store_option
def command(pipelines: tuple[str, ...], port: int, store: str | None) -> None:
    """Open Dagster on loopback, with the runs that the command line made.

    It shows every installed maker, or the PIPELINEs that you name. Needs the extra `ui`.
    """
    from columnar_ingest.assets.ui import prepare

    serve = prepare(pipelines, store, port)
    click.echo(f"Dagster will be at http://127.0.0.1:{port}. Stop it with Ctrl-C.", err=True)
    serve()
