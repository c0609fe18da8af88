"""A loopback origin with scriptable faults, to try sources against. Private servers are in `.servers`."""

from columnar_ingest.testing import faults
from columnar_ingest.testing.catalogue import Catalogue, TokenServer
from columnar_ingest.testing.origin import Origin, Received, Reply
from columnar_ingest.testing.zyte import ZyteStandIn

__all__ = ["Catalogue", "Origin", "Received", "Reply", "TokenServer", "ZyteStandIn", "faults"]
