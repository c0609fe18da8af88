"""What every client is, and finding an installed one by name."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.errors import ConfigurationError, nearest
from columnar_ingest.raw.snapshots import Fetched
from columnar_ingest.store.partitions import Partitions

GROUP = "columnar_ingest.clients"


class ClientOptions(BaseModel):
    """Base of a client's `options`: a pydantic model with a field for each.

    They are stored, so a secret is given by the name of its environment variable.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


@dataclass(frozen=True)
class Context:
    """What a client is given for one fetch.

    Attributes:
        cancel: Is set when the fetch should stop. Pass it on to `fetch` and `HttpSession.send`.
        partitions: The store.
        validators: Those that the client gave with the newest stored snapshot of the same URL, such as an ETag.
    """

    cancel: threading.Event
    partitions: Partitions
    validators: Mapping[str, str]


class Client(ABC):
    """Fetches one merchant's catalogue. What the bodies mean is for the formats to say.

    Args:
        config: The flow's validated configuration, with its `url` and `options`. It is kept as `self.config`.

    Attributes:
        Options: The model that validates the flow's `options`.
    """

    Options: ClassVar[type[ClientOptions]] = ClientOptions

    def __init__(self, config: FlowConfig) -> None:
        self.config = config

    @classmethod
    def checked_url(cls, url: str) -> str:
        """`url` as it is to be stored. Raises `ConfigurationError` if this client cannot use it."""
        return url

    @abstractmethod
    def fetch(self, context: Context) -> Fetched | None:
        """The catalogue, or None if `context.validators` show it unchanged. Runs in a thread.

        Args:
            context: The signal to stop, the store, and what the last fetch left for this one.
        """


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
