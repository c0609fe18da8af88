"""`mark`: what a person knows of a day, and the data cannot show."""

from dataclasses import asdict
from datetime import date

import click

from columnar_ingest.cli._common import (
    DayRange,
    DaysType,
    console,
    emit_json,
    json_option,
    on_failure,
    store_option,
    stored_name,
    table,
)


@click.command("mark")
@click.argument("pipeline", metavar="OEM/MARKET")
@click.option("--day", type=DaysType(), help="The stored day to mark, or an inclusive range.")
@click.option("--bad", is_flag=True, help="The origin was wrong: strike the day out. Needs --reason.")
@click.option("--good", is_flag=True, help="The day's number of rows is true, however far it fell.")
@click.option("--clear", is_flag=True, help="Remove the day's mark.")
@click.option("--reason", metavar="TEXT", default="", help="Why. It is shown wherever the mark is.")
@store_option
@json_option
def command(
    pipeline: str,
    day: date | DayRange | None,
    bad: bool,
    good: bool,
    clear: bool,
    reason: str,
    store: str | None,
    as_json: bool,
) -> None:
    """Strike out a bad day, or vouch for a true fall in stock.

    A bad day proves nothing gone, gives no price changes and is no baseline for drift. No data is changed, and a mark
    survives rebuilds. With no option, the marks are listed. A Python file that defines `pipeline` also names one.
    """
    on_failure({"marks": []})
    if bad + good + clear != (day is not None):
        raise click.UsageError("Give --day with one of --bad, --good and --clear.")
    if bad and not reason.strip():
        raise click.UsageError("Say with --reason why the day is bad.")
    if reason and not (bad or good):
        raise click.UsageError("--reason goes with --bad or --good.")

    from columnar_ingest.analysis.marking import mark_days, one_pipeline
    from columnar_ingest.store.marks import Mark, read_marks
    from columnar_ingest.store.partitions import Partitions

    partitions = Partitions(store)
    name, stored = one_pipeline(partitions, stored_name(pipeline))
    told = []
    if day is not None:
        mark = None if clear else Mark("bad" if bad else "good", " ".join(reason.split()))
        told = mark_days(partitions, name, stored, (day, day) if isinstance(day, date) else day, mark)
    marks = read_marks(partitions, name)
    for line in told:
        console(stderr=as_json).print(line, soft_wrap=True)
    if as_json:
        emit_json({"pipeline": name, "marks": [{"day": one, **asdict(mark)} for one, mark in marks.items()]})
    elif marks:
        console().print(
            table(["day", "mark", "reason"], [(one, mark.kind, mark.reason) for one, mark in marks.items()])
        )
    else:
        console().print(f"No day of {name} is marked.")
