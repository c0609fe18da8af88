"""The demo's first half: past days by import, and today over HTTP."""

import os
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from columnar_ingest.assets import materialize
from columnar_ingest.assets.tiers import OnProgress
from columnar_ingest.demo import audi
from columnar_ingest.demo.capture import capture
from columnar_ingest.demo.pipeline import live_pipeline
from columnar_ingest.errors import IngestError
from columnar_ingest.pipeline.importing import import_day
from columnar_ingest.pipeline.outcome import RunReport
from columnar_ingest.store.blobs import Location
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.testing import Origin, faults
from columnar_ingest.testing.origin import Injection

# Each fault, the path that has it, and which of that path's requests meets it.
_FAULTS = {
    "a 503": (faults.status(503), audi.PSS, 1),
    "a 429": (faults.status(429, retry_after=0.2), audi.ONEGRAPH, 3),
    "a body cut in half": (faults.cut_length(), audi.ONEGRAPH, 7),
    "cut JSON, correctly framed": (faults.cut_json(), audi.SCS_SEARCH, 2),
    "a bot wall with status 200": (faults.bot_wall(), audi.ONEGRAPH, 9),
}
_SHORT_DAY = timedelta(2)


def fill_store(store: Location | None = None, days: int = 14) -> RunReport:
    """Put generated cars under `audi_demo/us`: that many past days, and today. Returns today's report."""
    today = live_pipeline().today()
    import_past_days(store, today, days)
    with audi.serve(today) as origin:
        return require_ok(fetch_today(store, today, origin))


def import_past_days(
    store: Location | None, today: date, days: int, on_day: Callable[[date], None] = lambda _: None
) -> list[date]:
    """Import those of the past `days` that the store lacks, and return them. The day before yesterday is short."""
    pipeline = live_pipeline()
    pipeline.require_day(today - timedelta(days))
    listing = Partitions(store).listing(pipeline.name)
    wanted = (today - timedelta(ago) for ago in range(days, 0, -1))
    missing = [day for day in wanted if not all(day in listing.get(key, ()) for key in pipeline.keys)]
    with TemporaryDirectory() as folder:
        for day in missing:
            on_day(day)
            file = Path(folder, f"{day}.har")
            file.write_bytes(capture(pipeline, day, short=day == today - _SHORT_DAY))
            import_day([pipeline], [file], store, day)
            require_ok(materialize(pipeline, day=day, store=store, from_raw=True))
    return missing


def fetch_today(
    store: Location | None, today: date, origin: Origin, on_progress: OnProgress = lambda *_: None
) -> RunReport:
    """Fetch everything from the stand-in, also if an earlier demo has been here today."""
    with mock.patch.dict(os.environ, audi.SETTINGS):
        pipeline = live_pipeline()
        return materialize(pipeline, day=today, store=store, refetch=True, origin=origin.url, on_progress=on_progress)


def plant_faults(origin: Origin) -> dict[str, Injection]:
    return {name: origin.inject(fault, path=path, nth=nth) for name, (fault, path, nth) in _FAULTS.items()}


def require_ok(report: RunReport) -> RunReport:
    if not report.ok:
        causes = [f"{key}: {message}" for key, message in report.errors.items()]
        causes = causes or [f"{check.asset}: {check.summary}" for check in report.failed_checks]
        raise IngestError(f"The generated day {report.day} could not be built. {causes[0]}")
    return report
