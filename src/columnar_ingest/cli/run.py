"""`columnar-ingest run`."""

from datetime import date
from typing import Any

import click

from columnar_ingest.cli._common import DayType, json_option, store_option
from columnar_ingest.cli._runs import expect_report, finish, pipelines_named, progress, strict_option
from columnar_ingest.errors import IngestError
from columnar_ingest.pipeline.outcome import RunReport


@click.command("run")
@click.argument("pipeline")
@click.option("--day", type=DayType(), help="A past day needs --from-raw.  [default: today, in the pipeline's zone]")
@click.option("--from-raw", is_flag=True, help="Rebuild the later tiers from stored responses, with no network.")
@click.option("--refetch", is_flag=True, help="Ask for everything again. The earlier raw stays if the new is worse.")
@click.option("--origin", metavar="URL", help="Send the requests to this scheme, host and port.")
@strict_option
@store_option
@json_option
def command(
    pipeline: str,
    day: date | None,
    from_raw: bool,
    refetch: bool,
    origin: str | None,
    strict: bool,
    store: str | None,
    as_json: bool,
) -> None:
    """Fetch a day of a pipeline, and build and check its tiers.

    PIPELINE is a registered oem/market, a bare oem for all its markets, or a Python file that defines `pipeline`.
    A rerun repeats only the queries that did not finish.
    """
    expect_report(day)
    if from_raw and (refetch or origin):
        raise click.UsageError("--from-raw fetches nothing, so it goes with neither --refetch nor --origin.")
    pipelines = pipelines_named(pipeline)

    from columnar_ingest.assets import materialize

    how: dict[str, Any] = {"day": day, "store": store, "from_raw": from_raw, "refetch": refetch, "origin": origin}
    reports = []
    with progress() as on_progress:
        for one in pipelines:
            try:
                reports.append(materialize(one, on_progress=on_progress, **how))
            except IngestError as error:
                if len(pipelines) == 1:
                    raise
                reports.append(RunReport(day or one.today(), {}, [], {one.name: str(error)}, one.keys))
    finish(reports, strict=strict, as_json=as_json)
