"""A flow's first step: have its client fetch the catalogue."""

import threading
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from columnar_ingest.catalog.clients.base import Context
from columnar_ingest.catalog.clients.registry import client_class
from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.errors import CatalogError
from columnar_ingest.http.errors import FetchCancelledError
from columnar_ingest.raw import snapshots
from columnar_ingest.raw.snapshots import Fetched, Snapshot
from columnar_ingest.store.partitions import Partitions


class Arrival(NamedTuple):
    """`land` blocks until what was fetched is in the store. `unmodified`: the origin sent nothing but that word."""

    fetched: Fetched
    land: Callable[[], Snapshot]
    unmodified: bool = False


def fetch(
    config: FlowConfig, partitions: Partitions, key: str, *, cancel: threading.Event, afresh: bool = False
) -> Arrival:
    """Blocks. Raises an `IngestError` if nothing usable came, or once `cancel` is set."""
    started_at = datetime.now(UTC)
    newest = snapshots.newest_footer(partitions, key)
    client = client_class(config.client)(config)
    known = newest.snapshot.validators if newest and not afresh and newest.snapshot.url == config.url else {}
    try:
        fetched = client.fetch(Context(cancel, partitions, known))
        if cancel.is_set():
            raise FetchCancelledError
    except FetchCancelledError:
        raise CatalogError("The fetch was cancelled.") from None
    if fetched is None:
        if newest is None:
            raise CatalogError(f"The {config.client} client says that nothing changed, but no snapshot is stored.")
        notes = ("The origin says that the feed is not modified, so the stored snapshot is mapped again.",)
        stored = snapshots.stored(partitions, key, newest.fingerprint)
        return Arrival(
            stored, partial(replace, stored, started_at=started_at, reused=True, notes=notes), unmodified=True
        )
    return Arrival(fetched, partial(snapshots.land, fetched, config.url, started_at, newest, partitions, key))
