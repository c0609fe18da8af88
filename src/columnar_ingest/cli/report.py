"""`columnar-ingest report`."""

from pathlib import Path

import click

from columnar_ingest.cli._common import emit_json, json_option, plain, store_option, stored_pipelines_argument


@click.command("report")
@stored_pipelines_argument
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), default="report.html", show_default=True
)
@click.option("--days", type=click.IntRange(1), default=30, show_default=True, help="How many days to cover.")
@store_option
@json_option
def command(pipelines: tuple[str, ...], output: Path, days: int, store: str | None, as_json: bool) -> None:
    """Write one HTML page about the store, which works offline.

    PIPELINE is as for `run`; by default, all that are in the store. Prints the page's path.
    """
    from columnar_ingest.report import write_report
    from columnar_ingest.store import Store

    path = write_report(Store(store), output, pipelines=pipelines or None, days=days)
    if as_json:
        emit_json({"path": path})
    else:
        click.echo(plain(path))
