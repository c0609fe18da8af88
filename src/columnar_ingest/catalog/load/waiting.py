"""Where a flow's rows wait for the lock."""

import logging
import tempfile
import threading
from contextlib import ExitStack
from typing import IO

import polars as pl

from columnar_ingest.catalog.load.incoming import Incoming

log = logging.getLogger(__name__)

_SPILL_AFTER = 1.0


class WaitingRoom:
    """Keeps rows until their turn. Those larger than `max_bytes` that have to wait do so on disk."""

    def __init__(self, incoming: Incoming, max_bytes: int) -> None:
        self._incoming: Incoming | None = incoming
        self._files: list[IO[bytes]] = []
        self._cleanup = ExitStack()
        self._mutex = threading.Lock()
        self._timer = threading.Timer(_SPILL_AFTER, self._spill)
        if sum(frame.estimated_size() for frame in incoming) > max_bytes:
            self._timer.start()

    def take(self) -> Incoming:
        self._timer.cancel()
        with self._mutex:
            for file in self._files:
                file.seek(0)
            self._incoming = self._incoming or Incoming(*(pl.read_ipc(file) for file in self._files))
            return self._incoming

    def close(self) -> None:
        self._timer.cancel()
        with self._mutex:
            self._incoming = None
            self._cleanup.close()

    def _spill(self) -> None:
        with self._mutex:
            try:
                for frame in self._incoming or ():
                    # These files have no name, so a killed worker leaves none behind.
                    self._files.append(self._cleanup.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
                    frame.write_ipc(self._files[-1], compression="lz4")
            except (OSError, pl.exceptions.PolarsError) as error:
                log.warning("A flow waits in memory, since it cannot be put on disk: %s", error)
            else:
                self._incoming = None
