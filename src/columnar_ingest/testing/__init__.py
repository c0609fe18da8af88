"""A loopback origin with scriptable faults, to try sources against. Private servers are in `.servers`."""

from columnar_ingest.testing import faults
from columnar_ingest.testing.origin import Origin, Received, Reply
from columnar_ingest.testing.routes import Catalogue, TokenServer, ZyteStandIn

__all__ = ["Catalogue", "Origin", "Received", "Reply", "TokenServer", "ZyteStandIn", "faults"]
