"""What every client is, and finding an installed one by name."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from pathlib import PurePath
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ModelWrapValidatorHandler, model_validator

from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.catalog.database import Database
from columnar_ingest.catalog.settings import Settings
from columnar_ingest.errors import ConfigurationError, nearest
from columnar_ingest.http.addresses import public_only
from columnar_ingest.http.auth import SecretFile
from columnar_ingest.raw.snapshots import Fetched
from columnar_ingest.store.partitions import Partitions

GROUP = "columnar_ingest.clients"


class ClientOptions(BaseModel):
    """Base of a client's `options`: a pydantic model with a field for each.

    They are stored, so a secret is given by the name of its environment variable, in a field `NAME_env`. A flow may
    give a path as `NAME_file` instead. The field then holds a function that reads it, which `Bearer` and its like take.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    @model_validator(mode="wrap")
    @classmethod
    def _with_secret_files(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(given, Mapping):
            return validate(given)
        given, files = dict(given), dict[str, Any]()
        for twin, name in _file_twins(cls).items():
            if (paths := given.pop(twin, None)) is None:
                continue
            # The field's own validation expects the names of variables.
            if isinstance(paths, Mapping) and isinstance(variables := given.get(name) or {}, Mapping):
                if both := paths.keys() & variables.keys():
                    raise ValueError(f"give {min(both)} in {name} or in {twin}, not in both")
                files[name] = {key: _secret_file(twin, path) for key, path in paths.items()}
                given[name] = {**variables, **dict.fromkeys(paths, "FILE")}
            elif given.get(name) is None:
                files[name], given[name] = _secret_file(twin, paths), "FILE"
            else:
                raise ValueError(f"give {name} or {twin}, not both")
        options = validate(given)
        for name, file in files.items():
            vars(options)[name] = getattr(options, name) | file if isinstance(file, dict) else file
        return options


def option_names(model: type[BaseModel]) -> list[str]:
    return [*model.model_fields, *_file_twins(model)]


@cache
def _file_twins(model: type[BaseModel]) -> Mapping[str, str]:
    """For each option `NAME_file` that is understood and not declared, its `NAME_env`."""
    twins = {f"{name.removesuffix('env')}file": name for name in model.model_fields if name.endswith("_env")}
    return {twin: name for twin, name in twins.items() if twin not in model.model_fields}


def _secret_file(option: str, path: object) -> SecretFile:
    # The text is not quoted, as it may be the secret itself.
    if not (isinstance(path, str) and path.isprintable() and (PurePath(path).is_absolute() or path.startswith("~/"))):
        raise ValueError(f"{option} takes an absolute path, such as /run/secrets/acme, and never the secret itself")
    return SecretFile(path)


@dataclass(frozen=True)
class Context:
    """What a client is given for one fetch.

    Attributes:
        cancel: Is set when the fetch should stop. Pass it on to `fetch` and `HttpSession.send`.
        partitions: The store.
        validators: Those that the client gave with the newest stored snapshot of the same URL, such as an ETag.
        settings: Those of the run. By default, the environment's.
        database: The catalogue's, if the fetch is part of a flow's run.
    """

    cancel: threading.Event
    partitions: Partitions
    validators: Mapping[str, str]
    settings: Settings = field(default_factory=Settings)
    database: Database | None = None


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

    @classmethod
    def checked_config(cls, config: FlowConfig) -> FlowConfig:
        """`config` as it is to be stored. Raises `ConfigurationError` if its `url` and `options` do not go together."""
        return config.model_copy(update={"url": cls.checked_url(config.url)})

    @abstractmethod
    def fetch(self, context: Context) -> Fetched | None:
        """The catalogue, or None if `context.validators` show it unchanged. Runs in a thread.

        Args:
            context: The signal to stop, the store, and what the last fetch left for this one.
        """


def run_client(config: FlowConfig, context: Context) -> Fetched | None:
    """Have the flow's client fetch. `PUBLIC_URLS_ONLY` then holds for every session that it opens in this thread."""
    with public_only(context.settings.public_urls_only):
        return client_class(config.client)(config).fetch(context)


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
