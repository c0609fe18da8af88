"""`columnar-ingest import`."""

from datetime import date
from pathlib import Path

import click

from columnar_ingest.cli._common import DayType, console, json_option, plain, store_option
from columnar_ingest.cli._runs import expect_report, finish, pipelines_named, progress, strict_option


@click.command("import")
@click.argument("pipeline")
@click.argument(
    "files", metavar="FILE.har...", nargs=-1, required=True, type=click.Path(True, dir_okay=False, path_type=Path)
)
@click.option("--day", type=DayType(), help="The day to file it under.  [default: the day on which it was captured]")
@strict_option
@store_option
@json_option
def command(
    pipeline: str, files: tuple[Path, ...], day: date | None, strict: bool, store: str | None, as_json: bool
) -> None:
    """File a browser's HAR capture as a day's raw, and build the later tiers.

    It uses no network, and drops cookies and credentials. Files may be gzipped.
    """
    expect_report(day)
    pipelines = pipelines_named(pipeline)

    from columnar_ingest.assets import materialize
    from columnar_ingest.pipeline.importing import import_day

    with progress() as on_progress:
        on_progress("reading the capture", None)
        imported = import_day(pipelines, files, store, day)
        reports = [
            materialize(one, day=imported.day, store=store, from_raw=True, on_progress=on_progress)
            for one in imported.pipelines
        ]
    say = console(stderr=as_json).print
    for line in imported.sentences():
        say(plain(line))
    finish(reports, strict=strict, as_json=as_json, more=imported.counts())
