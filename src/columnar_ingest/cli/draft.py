"""`columnar-ingest draft`."""

import shlex
from pathlib import Path
from typing import Any

import click

from columnar_ingest.cli._common import console, emit_json, json_option, plain, table
from columnar_ingest.errors import InputError


@click.command("draft")
@click.argument(
    "files", metavar="FILE.har...", nargs=-1, required=True, type=click.Path(True, dir_okay=False, path_type=Path)
)
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="The file to write.  [default: OEM.py]"
)
@click.option("--oem", help="The maker's name in asset keys.  [default: the output's name, or the capture's]")
@click.option("--market", default="us", show_default=True, help="The market's name in asset keys.")
@click.option("--only", multiple=True, metavar="NAME", help="Draft only this collection. Repeat it, or use commas.")
@click.option("--force", is_flag=True, help="Overwrite the file if it exists.")
@json_option
def command(
    files: tuple[Path, ...],
    output: Path | None,
    oem: str | None,
    market: str,
    only: tuple[str, ...],
    force: bool,
    as_json: bool,
) -> None:
    """Write a pipeline from a browser's HAR capture.

    It uses no network. Cookies, tokens and keys become the names of environment variables. Files may be gzipped.
    """
    from columnar_ingest.declarations import require_name
    from columnar_ingest.draft.exchanges import read_capture
    from columnar_ingest.draft.names import identifier
    from columnar_ingest.draft.plan import make_plan
    from columnar_ingest.draft.summary import summarise
    from columnar_ingest.draft.writer import write_pipeline

    oem = oem or identifier((output or files[0]).name.partition(".")[0], "acme")
    require_name(oem, "an oem")
    require_name(market, "a market")
    output = output or Path(f"{oem}.py")
    if output.suffix != ".py":
        raise click.BadParameter("A pipeline's file ends in .py.", param_hint="--output")
    if output.exists() and not force:
        raise InputError(f"{output} exists already, and is left as it is. Give another name with -o, or say --force.")
    plan = make_plan(read_capture(files, oem), [name.strip() for given in only for name in given.split(",")])
    code = write_pipeline(plan, oem, market)
    output.parent.mkdir(parents=True, exist_ok=True)
    with output.open("w" if force else "x", encoding="utf-8", newline="\n") as file:
        file.write(code)
    summary = {"file": str(output), "pipeline": f"{oem}/{market}", **summarise(plan)}
    if as_json:
        emit_json(summary)
    else:
        _show(summary, files)


def _show(summary: dict[str, Any], files: tuple[Path, ...]) -> None:
    say = console().print
    rows = [
        (
            one["name"],
            one["rows"],
            one["records"],
            ", ".join(one["key"]) or "all fields",
            " ".join(filter(None, [one["paging"], one["parameter"] and f"({one['parameter']})"])),
            one["total"] or "none",
            ", ".join(one["after"]),
        )
        for one in summary["collections"]
    ]
    say(plain(f"Wrote {summary['file']}. Its comments mark each guess.\n"))
    say(table(("collection", "rows", "records", "key", "paging", "total", "after"), rows))
    sections = {
        "Passed over; --only drafts any of them": [
            f"{one['name']} ({one['rows']:,}): {one['reason']}" for one in summary["passed_over"]
        ],
        "Entries with no data": [f"{count:,} {reason}" for reason, count in summary["unused"].items()],
        "Credentials that a run reads": [f"{name}, for {host}" for name, host in summary["variables"].items()],
        "Capture next": summary["next"],
    }
    day = ["--day", str(summary["days"][0])] * (len(summary["days"]) > 1)
    sections["Try it, with no network"] = [
        shlex.join(["columnar-ingest", "import", summary["file"], *map(str, files), *day])
    ]
    for title, items in sections.items():
        if items:
            say(plain("\n  ".join([f"\n{title}:", *items])))
