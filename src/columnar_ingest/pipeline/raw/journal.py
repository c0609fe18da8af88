"""What a fetch has so far, kept in the store, so that a killed run loses only its last moments."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import date

import pyarrow as pa

from columnar_ingest.errors import StoreError
from columnar_ingest.pipeline.raw.ledger import Ledger
from columnar_ingest.pipeline.raw.spool import Spool, records_in
from columnar_ingest.store import layout
from columnar_ingest.store.blobs import Blobs

log = logging.getLogger(__name__)

_SUFFIX = ".v1.zst"
# A segment is written this often: a fiftieth of the time so far, so that a kill costs about that share of the work.
_SHARE, _SHORTEST, _LONGEST = 0.02, 0.05, 5.0


class Journal:
    """Segments are pieces of a run's spool. `segments` are those that this run has read or written."""

    def __init__(self, blobs: Blobs, key: str, day: date) -> None:
        self._blobs = blobs
        self._folder = layout.journal_folder(key, day)
        self.segments = [path for path in blobs.list(self._folder) if path.endswith(_SUFFIX)]

    def replay_into(self, ledger: Ledger) -> None:
        for path in self.segments:
            if blob := self._blobs.open(path):
                try:
                    with closing(blob.file), pa.input_stream(blob.file, "zstd") as stream:
                        for record, body in records_in(stream):
                            ledger.replay(record, body)
                except (OSError, EOFError, ValueError, TypeError) as error:
                    log.warning("%s is damaged, so its queries count as unfinished: %s", path, error)

    @contextmanager
    def following(self, spool: Spool, run: str, start: int) -> Iterator[None]:
        """Copy the spool from `start` on to the store, in the background and once more when the block ends.

        Nothing is written until the spool grows, so a run that fails before its first request leaves no trace.
        """
        stop, began, quiet = threading.Event(), time.monotonic(), spool.end

        def save() -> None:
            nonlocal start
            if (end := spool.end) > max(start, quiet):
                try:
                    self._write(spool, f"{self._folder}/{run}-{start:016}{_SUFFIX}", start, end)
                    start = end
                except (OSError, StoreError) as error:
                    log.warning("The journal cannot be written, and the fetch goes on without it: %s", error)
                    stop.wait(_LONGEST)

        def keep_saving() -> None:
            while not stop.wait(min(max((time.monotonic() - began) * _SHARE, _SHORTEST), _LONGEST)):
                save()
            save()

        thread = threading.Thread(target=keep_saving, name="columnar-ingest-journal", daemon=True)
        try:
            thread.start()  # it waits for the thread, so Ctrl-C can fall inside it
            yield
        finally:
            stop.set()
            if thread.is_alive():
                thread.join()

    def clear(self) -> None:
        """Remove the segments, once what they hold is in a stored version. Those of a run still going stay."""
        for path in self.segments:
            self._blobs.delete(path)
        self.segments = []

    def _write(self, spool: Spool, path: str, start: int, end: int) -> None:
        file = spool.folder / "segment"
        with pa.output_stream(str(file), "zstd") as stream:
            spool.copy(start, end, stream)
        self._blobs.put(path, file)
        self.segments.append(path)
