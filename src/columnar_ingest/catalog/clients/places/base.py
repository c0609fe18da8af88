"""What every place can do, and what it is given for one attempt."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple
from urllib.parse import unquote

from columnar_ingest.catalog.clients.file_options import FileOptions
from columnar_ingest.errors import LimitError
from columnar_ingest.http.addresses import dial
from columnar_ingest.http.auth import Secret, read_secret
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.waiting import POLL, Deadline

MAX_ENTRIES = 100_000


class FileAddress(NamedTuple):
    """`path` is as the server is asked for it. `site` is the rest of the URL, as it was written."""

    scheme: str
    path: str
    site: str = ""
    host: str = ""
    port: int | None = None
    user: str | None = None


class Entry(NamedTuple):
    """What a place tells of a file. `modified` is in seconds by its own clock, and `tag` changes with the file."""

    path: str
    size: int | None = None
    modified: float | None = None
    tag: object = None
    is_file: bool = True


@dataclass
class Visit:
    """One attempt at a place. `secrets` grows as credentials are read, so that a failure can be told without them."""

    location: FileAddress
    options: FileOptions
    limits: Limits
    deadline: Deadline
    public: bool
    secrets: set[str]
    _lines: list[socket.socket] = field(default_factory=list, init=False)

    @property
    def user(self) -> str | None:
        if self.options.user_env:
            return self.secret(self.options.user_env)
        return self.location.user and unquote(self.location.user)

    def secret(self, secret: Secret | None, *, lines: bool = False) -> str | None:
        if secret is None:
            return None
        self.secrets.add(value := read_secret(secret, lines=lines))
        return value

    def dial(self, host: str, port: int) -> socket.socket:
        connection = dial(host, port, self.deadline.remaining() + POLL, public=self.public)
        try:
            connection.settimeout(self.deadline.remaining() + POLL)
        except BaseException:
            connection.close()
            raise
        # TLS and asyncio take the socket over, so it is ended through a copy.
        self._lines.append(connection.dup())
        return connection

    def hang_up_last(self) -> None:
        """End the newest connection. Closing its socket does not, while our copy is open."""
        with suppress(IndexError), self._lines.pop() as line, suppress(OSError):
            line.shutdown(socket.SHUT_RDWR)

    def hang_up(self) -> None:
        """End every connection, and so any call that waits on one. For any thread."""
        while self._lines:
            self.hang_up_last()


class FileSystem(ABC):
    """Files in folders. What may pass raises `TransientHTTPError`, and a path that cannot be used `OSError`.

    Attributes:
        settle: For how many seconds a file must stay as it is, by default.
    """

    settle: ClassVar[float] = 2.0

    @abstractmethod
    def stat(self, path: str) -> Entry: ...

    @abstractmethod
    def entries(self, folder: str, pattern: str) -> Iterable[Entry]:
        """Those of a folder, or at least those whose names fit `pattern`."""

    @abstractmethod
    def read(self, path: str, most: int) -> bytes:
        """The file, or `most` bytes of it. In that case the place is not used again."""

    def time_to_settle(self, entry: Entry, settle: float) -> float:
        """A server's clock and time zone are unknown, so its files may have changed just now."""
        return settle


def check_count(entries: int) -> None:
    if entries > MAX_ENTRIES:
        raise LimitError(f"The folder has more than {MAX_ENTRIES:,} entries. Name one file, or clear out old ones.")
