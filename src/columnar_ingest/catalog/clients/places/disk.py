"""Files on this machine."""

import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from columnar_ingest.catalog.clients.places.base import Entry, FileSystem, Visit
from columnar_ingest.catalog.clients.places.wildcards import fits


@contextmanager
def opened(_: Visit) -> Iterator[FileSystem]:
    yield _Disk()


class _Disk(FileSystem):
    settle = 0.25

    def stat(self, path: str) -> Entry:
        found = Path(path).stat()
        return Entry(
            path, found.st_size, found.st_mtime, (found.st_ino, found.st_mtime_ns), stat.S_ISREG(found.st_mode)
        )

    def entries(self, folder: str, pattern: str) -> Iterator[Entry]:
        for path in Path(folder).iterdir():
            if fits(path.name, pattern):
                with suppress(FileNotFoundError):
                    yield self.stat(str(path))

    def read(self, path: str, most: int) -> bytes:
        with Path(path).open("rb") as file:
            return file.read(most)

    def time_to_settle(self, entry: Entry, settle: float) -> float:
        return settle - abs(time.time() - (entry.modified or 0))
