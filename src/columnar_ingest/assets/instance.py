"""The Dagster instance that the command line's runs and `ui` share."""

import hashlib
import os
import shutil
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import dagster as dg
import platformdirs
from dagster import __version__
from dagster._core.storage.event_log.sqlite.sqlite_event_log import INDEX_SHARD_NAME, SqliteEventLogStorage
from dagster._core.storage.sqlite import SQLITE_BUSY_TIMEOUT_SECONDS
from filelock import FileLock
from sqlalchemy import Connection, Engine, create_engine, event, inspect
from sqlalchemy.exc import OperationalError

from columnar_ingest.errors import StoreError
from columnar_ingest.store.blobs import DiskBlobs
from columnar_ingest.store.partitions import Partitions

_WAITING = {"timeout": SQLITE_BUSY_TIMEOUT_SECONDS}

_SETTINGS = """\
telemetry:
  enabled: false
nux:
  enabled: false
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
"""


class PooledEventLog(SqliteEventLogStorage):
    """Dagster's SQLite event log, in the same files, with its connections kept for the length of a run.

    The stock class opens the database, compiles the statement and checkpoints the file for every event, which is half
    the time of a small day.
    """

    def __init__(self, base_dir: str, inst_data: Any = None) -> None:
        self._engines: dict[str, Engine] = {}
        super().__init__(base_dir, inst_data)

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> "PooledEventLog":
        return cls(config_value["base_dir"], inst_data)

    @contextmanager
    def run_connection(self, run_id: str | None = None) -> Iterator[Connection]:
        shard = run_id or INDEX_SHARD_NAME
        if shard not in self._engines:
            self._create(shard)
            engine = create_engine(self.conn_string_for_shard(shard), connect_args=_WAITING)
            event.listen(engine, "connect", _sync_less)
            self._engines[shard] = engine
        with self._engines[shard].begin() as connection:
            yield connection

    def _create(self, shard: str) -> None:
        """A run's database starts as a copy of an empty one, since making its tables takes as long as ten steps."""
        path, empty = Path(self.path_for_shard(shard)), Path(self._base_dir).with_name(f"empty-{__version__}.db")
        if shard == INDEX_SHARD_NAME or path.exists():
            with super().run_connection(shard):
                return
        if not empty.exists():
            with super().run_connection(unused := str(uuid.uuid4())):
                pass
            Path(self.path_for_shard(unused)).replace(empty)
        partial = path.with_name(f"{uuid.uuid4()}.part")
        try:
            shutil.copyfile(empty, partial)
            with suppress(FileExistsError):  # the web server may have been quicker
                path.hardlink_to(partial)
        except OSError:  # no room, or no links here: Dagster's own way then works, or says why not
            with super().run_connection(shard):
                pass
        finally:
            partial.unlink(missing_ok=True)

    def index_connection(self) -> AbstractContextManager[Connection]:
        return self.run_connection(INDEX_SHARD_NAME)

    def has_table(self, table_name: str) -> bool:
        with self.index_connection() as connection:
            return inspect(connection).has_table(table_name)

    def dispose(self) -> None:
        while self._engines:
            self._engines.popitem()[1].dispose()
        super().dispose()


def _sync_less(connection: sqlite3.Connection, _: object) -> None:
    """A power cut may then lose Dagster's last events, but cannot damage its database. The store is not affected."""
    connection.execute("PRAGMA synchronous = NORMAL")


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
