"""`prune`: removing the files that no stored day refers to."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

import click

from columnar_ingest.cli._common import (
    console,
    emit_json,
    json_option,
    on_failure,
    store_option,
    stored_pipelines_argument,
    table,
)
from columnar_ingest.errors import MissingPartitionError, counted

if TYPE_CHECKING:
    from columnar_ingest.store.pruning import Leftover

_KINDS = {"raw": "superseded raw", "tables": "side tables", "journal": "journal"}


@click.command("prune")
@stored_pipelines_argument
@click.option("--yes", is_flag=True, help="Remove them. Without it, they are only listed.")
@click.option(
    "--older-than",
    type=click.IntRange(0, 1_000_000),
    default=0,
    metavar="HOURS",
    help="Pass over the days that were written since then, for a reader who still holds their old version.",
)
@store_option
@json_option
def command(pipelines: tuple[str, ...], yes: bool, older_than: int, store: str | None, as_json: bool) -> None:
    """List, or remove, the files that no stored day refers to.

    Those are the side tables and the raw of versions that were superseded, and journals that are spent. PIPELINE is as
    for `run`; by default, all that are in the store. It is safe beside a run, and leaves the files of flows alone.
    """
    on_failure({"removed": False, "leftovers": []})

    from rich.filesize import decimal

    from columnar_ingest.analysis.selection import below, select
    from columnar_ingest.store.layout import pipeline_of, tier_of
    from columnar_ingest.store.partitions import Partitions
    from columnar_ingest.store.pruning import find_leftovers, remove_leftovers

    for name in (name for name in pipelines if name.count("/") > 1):
        raise click.UsageError(f"{name} is not a pipeline. Name an oem, an oem/market or a Python file.")
    partitions = Partitions(store)
    if not (stored := select(partitions, pipelines or None, None, below)):
        raise MissingPartitionError(f"Nothing is stored in {partitions.location}.")
    names = sorted({pipeline_of(key) for key in stored if tier_of(key)})
    found = find_leftovers(partitions, names, timedelta(hours=older_than))
    if yes:
        found = remove_leftovers(partitions, found)
    files, size = sum(len(one.files) for one in found), sum(one.size for one in found)
    if as_json:
        leftovers = [vars(one) | {"files": [file.path for file in one.files], "bytes": one.size} for one in found]
        emit_json({"store": partitions.location, "removed": yes, "files": files, "bytes": size, "leftovers": leftovers})
    elif found:
        console().print(table(["asset", "what", "days", "files", "bytes"], _lines(found)))
        total = f"{counted(files, 'file')}, {decimal(size)}"
        console().print(f"\nRemoved {total}." if yes else f"\n--yes would remove {total}. --json lists each.")
    else:
        console().print("There is nothing to remove.")


def _lines(found: Sequence["Leftover"]) -> list[Sequence[object]]:
    from columnar_ingest.store.layout import spelled_days

    groups: dict[tuple[str, str], list[Leftover]] = {}
    for one in found:
        groups.setdefault((one.asset, _KINDS[one.kind]), []).append(one)
    return [
        (
            *group,
            spelled_days({one.day for one in own}),
            sum(len(one.files) for one in own),
            sum(one.size for one in own),
        )
        for group, own in sorted(groups.items())
    ]
