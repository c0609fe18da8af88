"""Where catalogues come from. A client is found by name in the entry-point group `columnar_ingest.clients`."""

from columnar_ingest.catalog.clients.base import Client, ClientOptions, Context
from columnar_ingest.raw.snapshots import Fetched

__all__ = ["Client", "ClientOptions", "Context", "Fetched"]
