"""`columnar-ingest demo`."""

import os
import shlex
import shutil
import sys
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import click

from columnar_ingest.cli._common import console, plain, store_option
from columnar_ingest.cli.run import progress, show

if TYPE_CHECKING:
    from columnar_ingest.pipeline.outcome import RunReport

_INVENTORY = "audi_demo/us/consolidated/inventory"


@click.command("demo")
@click.option("--days", type=click.IntRange(0, 365), default=14, show_default=True, help="Past days to generate.")
@click.option("--no-sync", is_flag=True, help="Leave out the sync into PostgreSQL.")
@store_option
def command(days: int, no_sync: bool, store: str | None) -> None:
    """See it all work, on generated cars and with no network.

    Runs the real audi/us pipeline against a stand-in on loopback, and stores the result under audi_demo/us.
    """
    from columnar_ingest.demo.days import live_pipeline
    from columnar_ingest.store.partitions import Partitions

    location, today = Partitions(store).location, live_pipeline().today()
    _say("Every car and dealer in this demo is generated. Audi is not contacted: a stand-in on loopback answers.")
    _say(f"They go to {location}, under audi_demo/us, apart from any real ones.")
    if days:
        _past(location, today, days)
    report = _today(location, today)
    if not report.ok:
        click.get_current_context().exit(1)
    if not no_sync:
        _sync(location, today)
    _suggest(store, today)


def _past(store: str, today: date, days: int) -> None:
    from columnar_ingest.demo.days import import_past_days

    _heading("Past days, imported from HAR captures")
    with progress() as on_progress:
        imported = import_past_days(store, today, days, lambda day: on_progress(f"importing {day}", None))
    _say(f"Imported {len(imported)}; the store already had {days - len(imported)}.")


def _today(store: str, today: date) -> "RunReport":
    from columnar_ingest.demo.audi import serve
    from columnar_ingest.demo.days import fetch_today, plant_faults

    _heading("Today, fetched over HTTP")
    with serve(today) as origin, progress() as on_progress:
        planted = plant_faults(origin)
        report = fetch_today(store, today, origin, on_progress)
    met = [name for name, injection in planted.items() if injection.hits]
    _say(f"{len(origin.requests)} requests met {len(met)} planted faults: {'; '.join(met)}.\n")
    show(report)
    _say("Planted for the checks to find: stale prices in one feed, a mileage that is no number, an unlisted dealer.")
    return report


def _sync(store: str, today: date) -> None:
    from columnar_ingest.demo.audi import serve
    from columnar_ingest.demo.days import fetch_today, require_ok
    from columnar_ingest.demo.lot import DEALERS
    from columnar_ingest.demo.sync import sync_dealers

    def evening() -> None:
        _say(f"Dealer {DEALERS[0].code} sells one car and marks two down. Today is fetched again.")
        with serve(today, evening=True) as origin:
            require_ok(fetch_today(store, today, origin))

    _heading("Dealers' cars, synced into PostgreSQL")
    sync_dealers(store, _INVENTORY, [dealer.code for dealer in DEALERS[:3]], between=evening, say=_say)


def _suggest(store: str | None, today: date) -> None:
    from columnar_ingest.demo.lot import disputed_car

    _heading("Try next")
    option = f" --store {shlex.quote(store)}" if store else ""
    beside_python = Path(sys.executable).with_name("columnar-ingest")  # `make demo` activates no environment
    program = "columnar-ingest" if shutil.which("columnar-ingest") else shlex.quote(os.path.relpath(beside_python))
    for words in ("status", f"diff {_INVENTORY}", f"explain {_INVENTORY} {disputed_car(today).vin}", "report", "ui"):
        _say(f"  {program} {words}{option}")
    _say("\nOr in Python:\n")
    _say("  import columnar_ingest as ci")
    _say(f"  cars = ci.Store({repr(store) if store else ''}).scan({_INVENTORY!r})")
    _say("  print(cars.group_by('day', 'model').len().sort('day', 'model').collect())")


def _heading(text: str) -> None:
    console().print(f"\n{text}", style="bold")


def _say(text: str) -> None:
    console().print(plain(text), soft_wrap=True)
