"""The demo's first half: past days by import, and today over HTTP.

It is the real `audi/us` pipeline under the name `audi_demo/us`, so that generated cars never mix with real ones.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from datetime import date, timedelta
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from columnar_ingest.assets import materialize
from columnar_ingest.assets.deployment import OnProgress
from columnar_ingest.demo import audi
from columnar_ingest.errors import IngestError
from columnar_ingest.pipeline.entity import Entity, Transform
from columnar_ingest.pipeline.importing import import_day
from columnar_ingest.pipeline.outcome import RunReport
from columnar_ingest.pipeline.pipeline import Pipeline, load_pipelines
from columnar_ingest.raw.source import Source
from columnar_ingest.store.blobs import Location
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.testing import Origin, faults
from columnar_ingest.testing.origin import Injection

_SHORT_DAY = timedelta(2)

# Each fault, the path that has it, and which of that path's requests meets it.
_FAULTS = {
    "a 503": (faults.status(503), audi.PSS, 1),
    "a 429": (faults.status(429, retry_after=0.2), audi.ONEGRAPH, 3),
    "a body cut in half": (faults.cut_length(), audi.ONEGRAPH, 7),
    "cut JSON, correctly framed": (faults.cut_json(), audi.SCS_SEARCH, 2),
    "a bot wall with status 200": (faults.bot_wall(), audi.ONEGRAPH, 9),
}


def live_pipeline() -> Pipeline:
    """It has Audi's own addresses, so it is only ever run with the stand-in as its origin."""
    return replace(load_pipelines("audi/us")[0], oem="audi_demo", daily=False)


def demo_pipeline() -> Pipeline:
    """The demo's assets with no requests to send: they can be shown and rebuilt, but never fetched."""
    live = live_pipeline()

    @cache
    def source(one: Source) -> Source:
        after = [transform(other) if isinstance(other, Transform) else source(other) for other in one.after]
        return replace(one, requests=None, after=after, matches="https://generated.invalid/")

    @cache
    def transform(one: Transform) -> Transform:
        return replace(one, source=source(one.source))

    @cache
    def entity(one: Entity) -> Entity:
        return replace(
            one,
            transforms=list(map(transform, one.transforms)),
            foreign_keys=[replace(key, entity=entity(key.entity)) for key in one.foreign_keys],
            overlap=[
                replace(pair, first=transform(pair.first), second=transform(pair.second)) for pair in one.overlaps
            ],
        )

    return replace(live, entities=list(map(entity, live.entities)))


def fill_store(store: Location | None = None, days: int = 14) -> RunReport:
    """Put generated cars under `audi_demo/us`, and return today's report.

    Args:
        store: A folder or `s3://bucket/prefix`; by default that of `COLUMNAR_INGEST_STORE`, or else `./data`.
        days: How many past days to generate, besides today.
    """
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
            file.write_bytes(audi.capture(pipeline, day, short=day == today - _SHORT_DAY))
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
