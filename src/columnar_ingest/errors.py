"""The exception tree.

IngestError
├── DeclarationError      a source, transform, entity or path is written wrongly
├── ConfigurationError    a setting, secret, flow or argument is missing or wrong
├── InputError            a file or body cannot be read as what it should be
│   └── LimitError        it is past a stated limit of size, inflation, nesting or pages
├── StoreError            the store cannot be read or written
│   ├── MissingPartitionError
│   ├── DamagedError      a file was read, and is not what it should be
│   └── ConflictError     another writer committed first
├── BlockedError          a blocking check failed, so nothing was written
├── FetchError            a request did not end in a whole answer; see `columnar_ingest.http.errors`
└── CatalogError          a product flow cannot go on
"""

from collections.abc import Iterable
from difflib import get_close_matches

OUT_OF_MEMORY = "Memory ran out. Give the process more, or have it hold less:"


class IngestError(Exception):
    """Base of every error that this library raises on purpose."""


class DeclarationError(IngestError):
    """A source, transform, entity or path is written wrongly."""


class ConfigurationError(IngestError):
    """A setting, secret, flow or argument is missing or wrong."""


class InputError(IngestError):
    """A file or body cannot be read as what it should be."""


class LimitError(InputError):
    """Input is past a stated limit of size, inflation, nesting or pages."""


class StoreError(IngestError):
    """The store cannot be read or written."""


class MissingPartitionError(StoreError):
    """The store has no such asset or day."""


class DamagedError(StoreError):
    """A file of the store was read, and is not what it should be."""


class ConflictError(StoreError):
    """Another writer committed the partition first."""


class BlockedError(IngestError):
    """A blocking check failed, so nothing was written."""


class FetchError(IngestError):
    """A request did not end in a whole answer."""


class CatalogError(IngestError):
    """A product flow cannot go on."""


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence for an error about `name`: the closest valid name, or else the valid names."""
    names = sorted(valid)
    if close := get_close_matches(name, names, n=1):
        return f"Did you mean {close[0]!r}?"
    if not names:
        return "There are none."
    return f"Choose from: {', '.join(names[:20])}{', …' if len(names) > 20 else ''}."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
