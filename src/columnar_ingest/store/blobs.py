"""The few operations on whole files that a store needs, and how a folder does them. `s3` has those of a bucket."""

import logging
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import BinaryIO, Protocol

from filelock import FileLock, Timeout

from columnar_ingest.errors import ConflictError, StoreError
from columnar_ingest.store import layout

STORE_SETTING = "COLUMNAR_INGEST_STORE"

log = logging.getLogger(__name__)

Location = str | os.PathLike[str]
Listing = dict[str, list[date]]
Names = tuple[str, str]
_Walked = tuple[str, list[str], list[str]]


@dataclass(frozen=True)
class Blob:
    """One version of a file. Reads never see a later one. `tag` identifies the version to `Blobs.swap`."""

    file: BinaryIO
    tag: str


@dataclass(frozen=True)
class StoredFile:
    """`written` is by the clock of the disk or the bucket."""

    path: str
    size: int
    written: datetime


class Blobs(Protocol):
    """Paths are relative to the store and use `/`."""

    location: str

    def scratch(self) -> AbstractContextManager[Path]:
        """A private local folder for files on their way to `put` or `swap`."""

    def open(self, path: str) -> Blob | None:
        """The file as it is now, or None. The caller closes `Blob.file`."""

    def put(self, path: str, file: Path) -> None:
        """Move a finished scratch file to `path`, durably and in one step."""

    def swap(self, path: str, file: Path, *, tag: str | None, keep_as: str | None) -> None:
        """`put`, if `path` still is version `tag` (None: still absent); else raise `ConflictError`.

        The version that is replaced is first put at `keep_as` too.
        """

    def list(self, folder: str, between: Names | None = None) -> list[str]:
        """Every file below `folder`, sorted. For the root, "", the folders that start with `_` are left out.

        With `between`, only its folders whose names sort from the one to the other are looked at.
        """

    def days(self, folder: str) -> Listing:
        """The days of every asset below `folder`, oldest first."""

    def files(self, folder: str) -> Sequence[StoredFile]:
        """Every file below a folder that is not the root, sorted."""

    def delete(self, path: str) -> None:
        """Remove a file, or a folder with everything below it, if it is there."""

    def delete_if_empty(self, folder: str) -> None:
        """A bucket has no folders, and does nothing."""


class DiskBlobs:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.location = str(self.root)
        if self.root.is_file():
            raise StoreError(f"The store {self.location} is a file. Name a folder.")

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        # Inside the store, so that `put` is a rename. A folder is in use while its lock is held.
        parent = self.root / "_tmp"
        folder = parent / uuid.uuid4().hex
        try:
            parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(f"Cannot write to the store {self.location}: {error.strerror}.") from error
        _clear_abandoned(parent)
        with FileLock(folder.with_suffix(".lock"), thread_local=False):
            try:
                folder.mkdir()
                yield folder
            finally:
                _remove_scratch(folder)

    def open(self, path: str) -> Blob | None:
        try:
            file = (self.root / path).open("rb")
        except FileNotFoundError:
            return None
        except PermissionError as error:
            raise StoreError(f"Cannot read {self.root / path}: {error.strerror}.") from error
        return Blob(file, _tag(os.fstat(file.fileno())))

    def put(self, path: str, file: Path) -> None:
        target = self.root / path
        _flush(file)
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            file.replace(target)
        except FileNotFoundError:  # its folder was empty, and has just been pruned
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)
        _flush(target.parent)

    def swap(self, path: str, file: Path, *, tag: str | None, keep_as: str | None) -> None:
        target = self.root / path

        def require_unchanged() -> None:
            if (_tag(target.stat()) if target.exists() else None) != tag:
                raise ConflictError(f"Another run wrote {target} first.")

        # The slow parts are kept outside the lock, which all writers share.
        _flush(file)
        if keep_as and tag:
            require_unchanged()
            copy = file.with_name("superseded")
            copy.unlink(missing_ok=True)  # after a conflict, it may still be a link to a stored file
            try:
                copy.hardlink_to(target)  # no stored file is ever written to again
            except OSError:
                shutil.copyfile(target, copy)
            require_unchanged()
            self.put(keep_as, copy)
        with FileLock(self.root / "_tmp" / "commit", poll_interval=0.003):
            require_unchanged()
            self.put(path, file)

    def list(self, folder: str, between: Names | None = None) -> list[str]:
        found: list[str] = []
        for parent, folders, files in self._walk(folder):
            if between and parent == folder:
                folders[:] = [name for name in folders if between[0] <= name <= between[1]]
            else:
                found += [f"{parent}/{name}".removeprefix("/") for name in files]
        return sorted(found)

    def days(self, folder: str) -> Listing:
        """Asking whether a day's file is there costs a tenth of listing its folder."""
        found = {}
        for key, folders, _ in self._walk(folder):
            named = {name: day for name in sorted(folders) if (day := layout.day_named(name))}
            folders[:] = sorted(set(folders) - named.keys())
            if named and layout.is_key(key) and (days := _with_data(self.root / key, named)):
                found[key] = days
        return found

    def files(self, folder: str) -> Sequence[StoredFile]:
        found = []
        for path in self.list(folder):
            with suppress(FileNotFoundError):
                stat = (self.root / path).stat()
                found.append(StoredFile(path, stat.st_size, datetime.fromtimestamp(stat.st_mtime, UTC)))
        return found

    def _walk(self, folder: str) -> Iterator[_Walked]:
        def refused(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                message = f"Cannot read {error.filename}: {error.strerror}."
                if folder:
                    raise StoreError(message) from error
                if layout.is_key(Path(error.filename).name):  # the root may also hold what is not ours to read
                    log.warning("%s Whatever it holds is left out.", message)

        for parent, folders, files in os.walk(self.root / folder, onerror=refused, followlinks=True):
            if parent == self.location:
                folders[:] = [name for name in folders if not name.startswith("_")]
            yield parent.removeprefix(self.location).replace(os.sep, "/").removeprefix("/"), folders, files

    def delete(self, path: str) -> None:
        target = self.root / path
        if target.is_dir():
            shutil.rmtree(target, ignore_errors=True)
        else:
            target.unlink(missing_ok=True)

    def delete_if_empty(self, folder: str) -> None:
        with suppress(OSError):
            (self.root / folder).rmdir()


def _with_data(asset: Path, days: Mapping[str, date]) -> list[date]:
    """Those of an asset's folders that hold a partition. A killed writer can leave one empty."""
    at = os.open(asset, os.O_RDONLY)
    try:
        return [day for name, day in days.items() if _may_exist(f"{name}/{layout.DATA}.parquet", at)]
    finally:
        os.close(at)


def _may_exist(path: str, folder: int) -> bool:
    """A day that we may not look into is listed, so that reading it fails and no scan leaves it out."""
    try:
        os.stat(path, dir_fd=folder)
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True


def _tag(stat: os.stat_result) -> str:
    return f"{stat.st_ino}-{stat.st_mtime_ns}-{stat.st_size}"


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove_scratch(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.with_suffix(".lock").unlink(missing_ok=True)


def _clear_abandoned(parent: Path) -> None:
    for folder in parent.iterdir():
        if folder.is_dir():
            with suppress(Timeout, PermissionError), FileLock(folder.with_suffix(".lock"), timeout=0):
                _remove_scratch(folder)
