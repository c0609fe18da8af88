"""A disk that can be filled without harm to the machine."""

import errno
import os
import resource
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_REFUSALS = (os.strerror(errno.ENOSPC), os.strerror(errno.EFBIG), "disk is full", "disk I/O error")


class Disk:
    """A tmpfs of our own if `mounted`. Otherwise a plain folder, and "full" is a limit on the writers' file sizes."""

    def __init__(self, folder: Path, *, mounted: bool) -> None:
        self.folder, self.mounted = folder, mounted
        self.store = folder / "store"
        self._ballast = folder / "ballast"

    def fill(self, room: int, writers: Iterable[int]) -> None:
        """Leave `room` bytes."""
        if not self.mounted:
            _limit(writers, room)
            return
        with self._ballast.open("wb", buffering=0) as ballast:
            # A write that meets the end is cut short there.
            with suppress(OSError):
                while ballast.write(bytes(1 << 20)):
                    pass
            ballast.truncate(max(ballast.tell() - room, 0))

    def free(self, writers: Iterable[int] = ()) -> None:
        self._ballast.unlink(missing_ok=True)
        if not self.mounted:
            _limit(writers, resource.getrlimit(resource.RLIMIT_FSIZE)[0])

    def wipe(self) -> None:
        self.free()
        shutil.rmtree(self.store, ignore_errors=True)


def tells_of_full_disk(text: str) -> bool:
    return any(refusal in text for refusal in _REFUSALS)


@contextmanager
def small_disk(folder: Path, *, mount: bool, mebibytes: int = 32) -> Iterator[Disk]:
    folder.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", f"size={mebibytes}m", "chaos", str(folder)]
    mounted = mount and bool(shutil.which("mount")) and subprocess.run(command, capture_output=True).returncode == 0
    try:
        yield Disk(folder, mounted=mounted)
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


def _limit(pids: Iterable[int], size: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
