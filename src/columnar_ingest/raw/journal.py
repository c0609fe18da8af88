"""Where responses wait until they are committed: a spool on disk, and a journal of it in the store.

With the journal, a killed run loses only its last moments.
"""

import logging
import os
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import fields
from datetime import date
from pathlib import Path
from typing import Any, BinaryIO

import msgpack
import pyarrow as pa

from columnar_ingest.errors import StoreError
from columnar_ingest.store import layout
from columnar_ingest.store.blobs import Blobs

# The lengths of a record and of its body, which follows it as it is, so that a large one is never copied.
_HEAD = struct.Struct(">QQ")
_CHUNK = 1 << 20

log = logging.getLogger(__name__)

_SUFFIX = ".v1.zst"
# A segment is written this often: a fiftieth of the time so far, so that a kill costs about that share of the work.
_SHARE, _SHORTEST, _LONGEST = 0.02, 0.05, 5.0


class Spool:
    """A file of records, each with a body. One thread appends; any may read what is before `end`."""

    def __init__(self, folder: Path, file: BinaryIO) -> None:
        self.folder = folder
        self.end = 0
        self._file = file

    def append(self, record: Any, body: bytes = b"") -> int:
        """Add a record, and return where it is."""
        start, packed = self.end, msgpack.packb(record, datetime=True, default=_as_map)
        try:
            self.end += self._file.write(_HEAD.pack(len(packed), len(body)) + packed) + self._file.write(body)
        except OSError as error:
            raise self._full(error) from error
        return start

    def read(self, start: int) -> tuple[Any, bytes]:
        size, body_size = _HEAD.unpack(self._bytes(start, _HEAD.size))
        record = _unpacked(self._bytes(start + _HEAD.size, size))
        return record, self._bytes(start + _HEAD.size + size, body_size) if body_size else b""

    def copy(self, start: int, end: int, target: BinaryIO) -> None:
        for offset in range(start, end, _CHUNK):
            target.write(self._bytes(offset, min(_CHUNK, end - offset)))

    def _bytes(self, start: int, size: int) -> bytes:
        if len(found := os.pread(self._file.fileno(), size, start)) == size:
            return found
        try:
            self._file.flush()
        except OSError as error:
            raise self._full(error) from error
        return os.pread(self._file.fileno(), size, start)

    def _full(self, error: OSError) -> StoreError:
        return StoreError(f"Cannot write to {self.folder}: {error.strerror}. Make room and run again.")


@contextmanager
def open_spool(blobs: Blobs) -> Iterator[Spool]:
    with blobs.scratch() as folder:
        file = (folder / "spool").open("w+b", buffering=_CHUNK)
        try:
            yield Spool(folder, file)
        finally:
            with suppress(OSError):  # what could not be flushed was not wanted
                file.close()


def records_in(stream: BinaryIO) -> Iterator[tuple[Any, bytes]]:
    """The records in a copy of a spool. Raises EOFError if it is cut off, and ValueError if it is damaged."""

    def exactly(size: int) -> bytes:
        if len(found := stream.read(size)) < size:
            raise EOFError("it ends inside a record")
        return found

    while first := stream.read(1):
        size, body_size = _HEAD.unpack(first + exactly(_HEAD.size - 1))
        yield _unpacked(exactly(size)), exactly(body_size)


def _as_map(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


def _unpacked(packed: bytes) -> Any:
    return msgpack.unpackb(packed, timestamp=3)  # times as datetimes in UTC


class Journal:
    """Segments are pieces of a run's spool. `segments` are those that this run has read or written."""

    def __init__(self, blobs: Blobs, key: str, day: date) -> None:
        self._blobs = blobs
        self._folder = layout.journal_folder(key, day)
        self.segments = [path for path in blobs.list(self._folder) if path.endswith(_SUFFIX)]

    def replay(self, take: Callable[[list[Any], bytes], None]) -> None:
        for path in self.segments:
            if blob := self._blobs.open(path):
                try:
                    with closing(blob.file), pa.input_stream(blob.file, "zstd") as stream:
                        for record, body in records_in(stream):
                            take(record, body)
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
