"""Choosing the newest of the files that fit a pattern."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

from columnar_ingest.catalog.clients.places.base import Entry, FileSystem
from columnar_ingest.errors import InputError

WILDCARD = re.compile(r"[*?[]")
# What uploading programs call a file until it is whole.
_UNFINISHED = (".part", ".partial", ".filepart", ".tmp", ".temp", ".crdownload", ".uploading", "~")


def fits(name: str, pattern: str) -> bool:
    """Hidden and unfinished files, and Excel's locks, fit only a pattern that spells them out."""
    if name in (".", "..") or (name.startswith((".", "~$")) and name[0] != pattern[:1]):
        return False
    if name.lower().endswith(_UNFINISHED) and not pattern.lower().endswith(_UNFINISHED):
        return False
    return name == pattern or fnmatchcase(name, pattern)


def newest(place: FileSystem, pattern: str) -> tuple[str, int]:
    """Its path, and how many files fit. Of those that are equally new, the last by name."""
    files = [entry for entry in _matches(place, pattern) if entry.is_file]
    if not files:
        raise InputError("No file fits the wildcard. Check the flow's url, and the case of its letters.")
    if len(files) > 1 and any(entry.modified is None for entry in files):
        raise InputError("The server does not tell which of the files that fit is the newest. Name one file.")
    return max(files, key=lambda entry: (entry.modified or 0, entry.path)).path, len(files)


def _matches(place: FileSystem, pattern: str) -> Iterator[Entry]:
    folder, name = posixpath.split(pattern)
    if not WILDCARD.search(folder):
        yield from _fitting(place, folder, name)
        return
    for parent in list(_matches(place, folder)):
        if not parent.is_file:
            with suppress(FileNotFoundError, NotADirectoryError):
                yield from _fitting(place, parent.path, name)


def _fitting(place: FileSystem, folder: str, name: str) -> Iterator[Entry]:
    return (entry for entry in place.entries(folder, name) if fits(posixpath.basename(entry.path), name))
