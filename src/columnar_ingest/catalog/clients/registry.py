"""The installed clients."""

from functools import cache
from importlib.metadata import entry_points

from columnar_ingest.catalog.clients.base import Client
from columnar_ingest.errors import ConfigurationError, nearest

GROUP = "columnar_ingest.clients"


@cache
def client_class(name: str) -> type[Client]:
    installed = entry_points(group=GROUP)
    if name not in installed.names:
        raise ConfigurationError(f"There is no client {name!r}. {nearest(name, installed.names)}")
    entry = installed[name]
    try:
        loaded = entry.load()
    except Exception as error:
        raise ConfigurationError(f"The client {name!r} cannot be loaded from {entry.value}: {error!r}.") from error
    if not (isinstance(loaded, type) and issubclass(loaded, Client)):
        raise ConfigurationError(f"The client {name!r}, {entry.value}, is no subclass of `Client`.")
    return loaded
