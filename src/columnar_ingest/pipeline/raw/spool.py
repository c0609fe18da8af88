"""Where responses wait on disk, in the order of their arrival, until they can be written in the order of raw."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, BinaryIO

import msgpack

from columnar_ingest.errors import StoreError
from columnar_ingest.store.blobs import Blobs

# The lengths of a record and of its body, which follows it as it is, so that a large one is never copied.
_HEAD = struct.Struct(">QQ")
_CHUNK = 1 << 20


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
