"""The Dagster instance that the command line's runs and `ui` share."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
import platformdirs
from filelock import FileLock
from sqlalchemy.exc import OperationalError

from columnar_ingest.assets.event_log import PooledEventLog
from columnar_ingest.errors import StoreError
from columnar_ingest.store.disk import DiskBlobs
from columnar_ingest.store.partitions import Partitions

_SETTINGS = """\
telemetry:
  enabled: false
nux:
  enabled: false
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
"""


def dagster_home(partitions: Partitions) -> Path:
    """$DAGSTER_HOME; else `_dagster` in a store on disk; else, as SQLite needs a disk, the user's state folder."""
    if chosen := os.environ.get("DAGSTER_HOME"):
        return Path(chosen).expanduser().resolve()
    if isinstance(partitions.blobs, DiskBlobs):
        return partitions.blobs.root / "_dagster"
    name = hashlib.sha256(partitions.location.encode()).hexdigest()[:16]
    return platformdirs.user_state_path("columnar-ingest") / "dagster" / name


def open_instance(home: Path) -> dg.DagsterInstance:
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / "setup.lock"):  # two first runs would both create the tables
        settings = home / "dagster.yaml"
        if not settings.exists():
            settings.with_suffix(".new").write_text(_SETTINGS)
            settings.with_suffix(".new").replace(settings)
        log = {"module": PooledEventLog.__module__, "class": PooledEventLog.__name__}
        pooled = {"event_log_storage": log | {"config": {"base_dir": str(home / "history" / "runs")}}}
        # Settings that somebody else wrote may name other storage.
        overrides = pooled if settings.read_bytes() == _SETTINGS.encode() else None
        instance = dg.DagsterInstance.local_temp(str(home), overrides)
        instance.get_runs_count()
    return instance


@contextmanager
def explained(home: Path) -> Iterator[None]:
    """Dagster writes its own records outside any step, and lets their database's errors through."""
    try:
        yield
    except (OperationalError, sqlite3.OperationalError) as error:
        raise StoreError(
            f"Dagster cannot write its records in {home}: {getattr(error, 'orig', error)}. If the disk is full, "
            "make room and run again; what had finished is kept."
        ) from error
