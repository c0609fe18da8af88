"""`fields`: what a source's stored records hold."""

from datetime import date

import click

from columnar_ingest.cli._common import DayType, console, emit_json, json_option, on_failure, store_option


@click.command("fields")
@click.argument("pipeline")
@click.argument("source")
@click.option("--day", type=DayType(), help="[default: the source's latest]")
@store_option
@json_option
def command(pipeline: str, source: str, day: date | None, store: str | None, as_json: bool) -> None:
    """List every path in a source's stored records.

    Each has its type, fill rate and examples, the transforms that read it, and whether it appeared or vanished since
    the stored day before, which is how a renamed field shows. PIPELINE is as for `run`, and SOURCE is a source's name.
    """
    on_failure({"day": day, "fields": []})

    from columnar_ingest.analysis.fields import fields
    from columnar_ingest.pipeline.pipeline import UnknownPipelineError
    from columnar_ingest.store.partitions import Partitions

    try:
        found = fields(Partitions(store), pipeline, source, day)
    except UnknownPipelineError as error:
        raise click.UsageError(str(error)) from None
    if as_json:
        emit_json(found.summary())
    else:
        console().print(found)
