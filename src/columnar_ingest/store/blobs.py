"""The few operations on whole files that a store needs from a disk or a bucket."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

from columnar_ingest.errors import ConfigurationError

STORE_SETTING = "COLUMNAR_INGEST_STORE"

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Blob:
    """One version of a file. Reads never see a later one. `tag` identifies the version to `Blobs.swap`."""

    file: BinaryIO
    tag: str


class Blobs(Protocol):
    """Paths are relative to the store and use `/`."""

    location: str

    def scan_options(self) -> dict[str, str] | None:
        """Polars' `storage_options` for this store."""

    def scratch(self) -> AbstractContextManager[Path]:
        """A private local folder for files on their way to `put` or `swap`."""

    def open(self, path: str) -> Blob | None:
        """The file as it is now, or None. The caller closes `Blob.file`."""

    def put(self, path: str, file: Path) -> None:
        """Move a finished scratch file to `path`, durably and in one step."""

    def swap(self, path: str, file: Path, *, tag: str | None, keep_as: str | None) -> None:
        """`put`, if `path` still is version `tag` (None: still absent); else raise `ConflictError`.

        The version that is replaced is first copied to `keep_as`.
        """

    def list(self, folder: str) -> list[str]:
        """Every file below `folder`, sorted. For the root, "", the folders that start with `_` are left out."""

    def delete(self, path: str) -> None:
        """Remove a file, or a folder with everything below it, if it is there."""


def open_blobs(location: Location | None) -> Blobs:
    """The folder or bucket at `location`; by default, that of the setting, or else `./data`."""
    text = os.fspath(location or os.environ.get(STORE_SETTING) or "data")
    if text.startswith("s3://"):
        from columnar_ingest.store.s3 import S3Blobs

        return S3Blobs(text)
    if "://" in text:
        scheme = text.partition("://")[0]
        raise ConfigurationError(f"A store is a folder or s3://bucket/prefix; {scheme}:// is not supported.")
    from columnar_ingest.store.disk import DiskBlobs

    return DiskBlobs(Path(text))
