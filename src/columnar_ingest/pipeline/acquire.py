"""How a source's raw for a day is had: fetched while the day lasts, and afterwards only judged again."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import polars as pl

from columnar_ingest.errors import ConfigurationError, MissingPartitionError
from columnar_ingest.http.session import stand_in_site
from columnar_ingest.pipeline.pipeline import Pipeline
from columnar_ingest.raw.landing import Progress, land, land_nothing
from columnar_ingest.raw.rebuild import rebuild
from columnar_ingest.raw.source import Source
from columnar_ingest.store import layout
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict

log = logging.getLogger(__name__)

_IMPORT_INSTEAD = "That day cannot be fetched; import a capture that was made on it."


@dataclass(frozen=True)
class Acquisition:
    """`started_at` is when the run began, which decides whether its day is today."""

    started_at: datetime
    from_raw: bool = False
    refetch: bool = False
    origin: str | None = None


def acquire(
    pipeline: Pipeline,
    source: Source,
    partitions: Partitions,
    day: date,
    how: Acquisition,
    on_progress: Callable[[Progress], None] | None = None,
) -> Footer:
    key, is_today = pipeline.raw_key(source), day == pipeline.today(how.started_at)
    if how.refetch and not is_today:
        raise _not_today(pipeline, day)
    if source.fetchable and is_today and not how.from_raw:
        inputs, frames = _upstream(pipeline, source, partitions, day)
        requests = source.build_requests(*frames)
        options: dict[str, Any] = {"refetch": how.refetch, "origin": how.origin, "on_progress": on_progress}
        try:
            return land(source, requests, partitions, key, day, inputs=inputs, **options)
        except ConfigurationError as error:
            if (stored := partitions.footer(key, day)) and (stored.rows or stored.verdict is not Verdict.SHORT):
                raise
            # Without its key, a source is as one whose every request failed: the others still consolidate.
            log.error("%s: %s", key, error)
            return land_nothing(source, partitions, key, day, why=str(error))
    _require_some_raw(pipeline, partitions, day)
    inputs, frames = _upstream(pipeline, source, partitions, day)
    known = source.build_requests(*frames) if source.fetchable and source.after else None
    judged = rebuild(source, partitions, key, day, inputs=inputs, requests=known)
    return judged or land_nothing(source, partitions, key, day)


def require_runnable(
    pipeline: Pipeline, partitions: Partitions, day: date, *, from_raw: bool, refetch: bool, origin: str | None
) -> None:
    """Refuse, before anything starts, a run that could not do what was asked."""
    pipeline.require_day(day)
    if from_raw:
        if refetch or origin:
            raise ConfigurationError("A rebuild from raw fetches nothing, so it takes neither refetch nor origin.")
        _require_some_raw(pipeline, partitions, day)
    elif not pipeline.fetchable:
        raise ConfigurationError(
            f"{pipeline.name} is fed by import only. Use `columnar-ingest import {pipeline.name} FILE.har`, "
            "or rebuild an imported day with --from-raw."
        )
    elif day != pipeline.today():
        raise _not_today(pipeline, day)
    elif origin:
        stand_in_site(origin)


def _not_today(pipeline: Pipeline, day: date) -> ConfigurationError:
    return ConfigurationError(
        f"Refusing a live fetch for the past day {day}: the origin answers with today's data "
        f"({pipeline.today()} in {pipeline.timezone}), which would be filed under the wrong date. "
        "Rebuild that day with --from-raw, or import a capture that was made on it."
    )


def _require_some_raw(pipeline: Pipeline, partitions: Partitions, day: date) -> None:
    for key in map(pipeline.raw_key, pipeline.sources):
        if partitions.footer(key, day) or partitions.blobs.list(layout.journal_folder(key, day)):
            return
    raise MissingPartitionError(
        f"{pipeline.name} has no raw for {day} in {partitions.location}, so there is nothing to rebuild from. "
        + ("Run it without --from-raw." if pipeline.fetchable and day == pipeline.today() else _IMPORT_INSTEAD)
    )


def _upstream(
    pipeline: Pipeline, source: Source, partitions: Partitions, day: date
) -> tuple[dict[str, Footer], list[pl.DataFrame]]:
    """From one opening each, or another run could put a complete verdict beside a short version's rows."""
    inputs, frames = {}, []
    for key in pipeline.upstream_keys(source):
        with partitions.open(key, day) as upstream:
            inputs[key] = upstream.footer
            frames.append(upstream.read())
    return inputs, frames
