"""A private PostgreSQL and Redis on loopback, for development, the demo and tests."""

from columnar_ingest.testing.servers.pair import Servers, temporary_servers
from columnar_ingest.testing.servers.programs import ServerError

__all__ = ["ServerError", "Servers", "temporary_servers"]
