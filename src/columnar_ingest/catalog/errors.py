"""The product sync's own errors.

CatalogError
└── TransientError          our own servers let the run down, so trying again soon may work
    ├── UnreachableError    PostgreSQL or Redis does not answer
    └── LockLostError       the lock was taken from its holder
"""

from columnar_ingest.errors import CatalogError


class TransientError(CatalogError):
    """Our own servers let the run down, so trying again soon may work."""


class UnreachableError(TransientError):
    """PostgreSQL or Redis does not answer."""


class LockLostError(TransientError):
    """The lock was taken from its holder."""
