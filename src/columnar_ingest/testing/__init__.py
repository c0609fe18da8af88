"""A loopback origin with scriptable faults, to try sources against. Private servers are in `.servers`."""

from columnar_ingest.testing import faults
from columnar_ingest.testing.origin import Origin, Received, Reply

__all__ = ["Origin", "Received", "Reply", "faults"]
