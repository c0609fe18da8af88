"""`python -m chaos`."""

import os
import shutil
import signal
import sys
import tempfile
import time
from itertools import count, islice
from pathlib import Path

import click

from chaos.guards import GUARDS
from chaos.lanes import KINDS, Lanes, kind_of
from chaos.trial import Trial


@click.command()
@click.option("--schedules", default=200, type=click.IntRange(1), show_default=True)
@click.option("--seed", default=0, show_default=True, help="The first schedule's. Each next one has the next number.")
@click.option("--without", type=click.Choice(list(GUARDS)), help="Switch a guard off, and stop at the first failure.")
@click.option("--only", type=click.Choice(sorted(set(KINDS))), help="Skip the seeds of other kinds of schedule.")
@click.option("--lanes", default=4, type=click.IntRange(1), show_default=True, help="Schedules at once.")
@click.option("--mount/--no-mount", default=True, help="Fill a tmpfs where one may be mounted, or limit file sizes.")
def main(schedules: int, seed: int, without: str | None, only: str | None, lanes: int, mount: bool) -> None:
    """Run both jobs under random faults. Exit 1 if an invariant is broken."""
    _isolate()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    only = only or (without and GUARDS[without].kind)
    seeds = (one for one in count(seed) if only in (None, kind_of(one)))
    scratch, began = Path(tempfile.mkdtemp(prefix="chaos-")).resolve(), time.monotonic()
    flags = (f" --without {without}" if without else "") + ("" if mount else " --no-mount")

    def on_end(trial: Trial, failure: str | None) -> None:
        if failure:
            click.echo(f"FAILED seed {trial.seed}: {failure}")
            click.echo("".join(f"  {line}\n" for line in trial.story) + f"  Logs and store: {trial.folder}")
            click.echo(f"  Replay: python -m chaos --seed {trial.seed} --schedules 1{flags}\n")
        elif work.ran.total() % 20 == 0:
            click.echo(f"{work.ran.total()} of {schedules} schedules", err=True)

    work = Lanes(scratch, without, on_end, mount=mount)
    try:
        work.run(islice(seeds, schedules), min(lanes, schedules))
    finally:
        if not work.failed:
            shutil.rmtree(scratch)
    for what, number in sorted(work.landed.items(), key=lambda item: item[0].lower()):
        click.echo(f"{number:>7,}  {what}")
    limited = "a limit on file sizes (EFBIG), and was not tried under PostgreSQL"
    click.echo(f"A full disk was {'a full tmpfs (ENOSPC)' if work.mounted else limited}.")
    kinds = ", ".join(f"{number} {kind}" for kind, number in sorted(work.ran.items()))
    click.echo(f"{work.ran.total()} schedules ({kinds}) in {time.monotonic() - began:.0f} s: {work.failed} failed.")
    if without and not work.failed:
        click.echo(f"This should have been broken, and was not: {GUARDS[without].upholds}. Try more schedules.")
    sys.exit(bool(work.failed))


def _isolate() -> None:
    """Nothing here may touch the user's own store, servers or Dagster, or go through a proxy."""
    for name in list(os.environ):
        if name.startswith(("COLUMNAR_INGEST_", "DISTRIBUTED_THROTTLE_", "DAGSTER_", "AWS_")):
            del os.environ[name]
    os.environ.update(DAGSTER_DISABLE_TELEMETRY="1", AWS_EC2_METADATA_DISABLED="true")
    os.environ["no_proxy"] = f"127.0.0.1,{os.environ.get('no_proxy', '')}"


if __name__ == "__main__":
    main()
