"""Where responses wait on disk, in the order of their arrival, until they can be written in the order of raw."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from columnar_ingest.errors import StoreError
from columnar_ingest.store.blobs import Blobs

_HEAD = 8
_CHUNK = 1 << 20


class Spool:
    """A file of length-prefixed records. One thread appends; any may read what is before `end`."""

    def __init__(self, folder: Path, descriptor: int) -> None:
        self.folder = folder
        self.end = 0
        self._descriptor = descriptor

    def append(self, record: Any) -> int:
        """Add a record, and return where it is."""
        buffer = bytearray(_HEAD)
        _ENCODER.encode_into(record, buffer, _HEAD)
        buffer[:_HEAD] = (len(buffer) - _HEAD).to_bytes(_HEAD)
        start, written = self.end, 0
        try:
            while written < len(buffer):
                written += os.pwrite(self._descriptor, memoryview(buffer)[written:], start + written)
        except OSError as error:
            raise StoreError(f"Cannot write to {self.folder}: {error.strerror}. Make room and run again.") from error
        self.end += written
        return start

    def read(self, start: int) -> Any:
        size = int.from_bytes(os.pread(self._descriptor, _HEAD, start))
        return msgspec.msgpack.decode(os.pread(self._descriptor, size, start + _HEAD))

    def copy(self, start: int, end: int, target: BinaryIO) -> None:
        for offset in range(start, end, _CHUNK):
            target.write(os.pread(self._descriptor, min(_CHUNK, end - offset), offset))


@contextmanager
def open_spool(blobs: Blobs) -> Iterator[Spool]:
    with blobs.scratch() as folder, (folder / "spool").open("w+b", buffering=0) as file:
        yield Spool(folder, file.fileno())


def records_in(stream: BinaryIO) -> Iterator[Any]:
    """The records in a copy of a spool."""
    while head := stream.read(_HEAD):
        yield msgspec.msgpack.decode(stream.read(int.from_bytes(head)))


_ENCODER = msgspec.msgpack.Encoder()
