"""Reading one whole file from a place, within the deadline and the limits."""

import logging
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from columnar_ingest.catalog.clients.file_options import FileOptions
from columnar_ingest.catalog.clients.places.base import Entry, FileAddress, FileSystem, Visit
from columnar_ingest.catalog.clients.places.wildcards import WILDCARD, newest
from columnar_ingest.errors import ConfigurationError, IngestError, InputError, LimitError
from columnar_ingest.http.errors import FetchCancelledError, TransientHTTPError, TransportError
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.models import Response
from columnar_ingest.http.redaction import excerpt
from columnar_ingest.http.retry import Retry
from columnar_ingest.http.waiting import Deadline, interruptibly, sleep

# Each is imported when it is needed, and has a context manager `opened`.
MODULES = {"": "disk", "sftp": "sftp", "ftp": "ftp", "ftps": "ftp", "s3": "s3"}
_REMOTE = re.compile(r"(?P<site>(?P<scheme>\w+)://[^/?#]*)(?:/(?P<path>.*))?", re.DOTALL)

log = logging.getLogger(__name__)


class ChangedError(InputError):
    """The file did not stay as it was."""


def locate(url: str) -> FileAddress:
    """A path, or a URL of one of the `MODULES`. After the host, `?` is a wildcard and `#` a character."""
    if "://" not in url:
        return FileAddress("", url)
    try:
        if not (found := _REMOTE.fullmatch(url)):
            raise ValueError
        scheme, site, path = found["scheme"].lower(), urlsplit(found["site"]), found["path"] or ""
        host, port = site.hostname or "", site.port
        host.encode("idna")
    except ValueError:
        # It is not quoted: a password with a slash in it is not recognised as one.
        raise ConfigurationError("The flow's url has no valid host and port, or holds a password.") from None
    # As the tools of each do: an S3 key is literal, an FTP path starts at home, and an SFTP path at the root or `~`.
    path = path if scheme == "s3" else unquote(path, errors="surrogateescape")
    if not host or not path or path.endswith("/") or re.search(r"[\x00-\x1f]", url + path):
        raise ConfigurationError(f"The flow's url must name a file, as in {scheme}://NAME/exports/feed-*.csv.")
    if scheme == "s3" and site.netloc.lower() != host:
        raise ConfigurationError("An s3:// URL has only a bucket and a key. Give the server as options.endpoint_url.")
    if scheme == "s3" and not re.fullmatch(r"[\w.-]{1,255}", host, re.ASCII):
        raise ConfigurationError(f"{host[:80]!r} is no bucket's name: that has only letters, digits, dots and hyphens.")
    if scheme == "sftp":
        path = path.removeprefix("~/") if path.startswith("~/") else f"/{path.lstrip('/')}"
    return FileAddress(scheme, path, found["site"], site.netloc if scheme == "s3" else host, port, site.username)


@dataclass(frozen=True)
class Copy:
    """A whole file. `validators` tell the next run whether it is still the same, where a place vouches for that."""

    feed: Response
    notes: list[str]
    validators: dict[str, str]


@dataclass
class FileReading:
    """One run's reading of the file at `url`. `known` are the validators of the last copy."""

    url: str
    options: FileOptions
    limits: Limits
    cancel: threading.Event
    known: Mapping[str, str]
    public: bool
    _secrets: set[str] = field(default_factory=set, init=False)

    def copy(self) -> Copy | None:
        """None if the file is known to be the same as before."""
        location, retry = locate(self.url), Retry(attempts=self.options.attempts, backoff=self.options.backoff)
        if location.scheme == "sftp" and find_spec("asyncssh") is None:
            raise ConfigurationError("SFTP needs an extra: pip install 'columnar-ingest[sftp]'.")
        opened = import_module(f"{__package__}.{MODULES[location.scheme]}").opened
        for number in count(1):
            deadline = Deadline(self.options.timeout, self.cancel)
            visit = Visit(location, self.options, self.limits, deadline, self.public, self._secrets)
            try:
                return interruptibly(partial(self._attempt, opened, visit), deadline)
            except FetchCancelledError:
                raise
            except (IngestError, OSError) as caught:
                error = self._reportable(caught, is_remote=bool(location.scheme))
            finally:
                visit.hang_up()
            if not isinstance(error, TransientHTTPError | ChangedError) or number == retry.attempts:
                raise type(error)(f"{error} Gave up after {number} attempts." if number > 1 else str(error))
            log.info("Attempt %d failed. %s", number, error)
            sleep(max(retry.wait_after(number), self.options.interval), self.cancel)
        raise AssertionError

    def _attempt(self, opened: Callable[[Visit], AbstractContextManager[FileSystem]], visit: Visit) -> Copy | None:
        location, notes = visit.location, []
        with opened(visit) as place:
            path = location.path
            if WILDCARD.search(path) and (location.scheme or not Path(path).exists()):
                path, fitting = newest(place, path)
                notes.append(f"Read {excerpt(_bytes(path), (), 500)}, the newest of {fitting:,} that fit the url.")
            url = f"{location.site}/{quote(_bytes(path.lstrip('/')))}" if location.scheme else Path(path).as_uri()
            entry = place.stat(path)
            validators = {"url": url, "etag": entry.tag} if isinstance(entry.tag, str) else {}
            if validators and validators == self.known:
                return None
            body = self._whole(place, entry, visit.deadline)
        # As over HTTP, a user's name is no secret in the feed: it is often the merchant's own.
        return Copy(Response(url=url, body=body, secrets=frozenset(self._secrets - {visit.user})), notes, validators)

    def _whole(self, place: FileSystem, entry: Entry, deadline: Deadline) -> bytes:
        if not entry.is_file:
            raise InputError("It is not a file. For the newest file of a folder, end the url with a wildcard: /*.csv.")
        self._check_size(entry.size or 0)
        settle = place.settle if self.options.settle is None else self.options.settle
        # The wait also lets a second go by: times are often no finer, and would not show a change during the read.
        if (wait := place.time_to_settle(entry, settle)) > 0:
            deadline.extend(wait)
            sleep(wait, self.cancel)
            _require_unchanged(place, entry)
        most = (self.limits.body if entry.size is None else entry.size) + 1
        body = place.read(entry.path, most)
        if len(body) == most:
            self._check_size(most)
            raise _changed()
        _require_unchanged(place, entry)
        if entry.size not in (None, len(body)):
            raise TransportError(f"Only {len(body):,} of its {entry.size:,} bytes came.")
        return body

    def _check_size(self, size: int) -> None:
        if size > self.limits.body:
            raise LimitError(f"It is larger than {self.limits.body:,} bytes. Raise `max_bytes`.")

    def _reportable(self, caught: IngestError | OSError, *, is_remote: bool) -> IngestError:
        kind, told = type(caught), str(caught)
        if isinstance(caught, OSError):
            lasts = isinstance(caught, FileNotFoundError | PermissionError) or not is_remote
            kind, cause = InputError if lasts else TransportError, caught.strerror or caught
            told = f"{cause}." if lasts else f"The connection failed: {cause}."
        assert issubclass(kind, IngestError)
        return kind(f"The feed {self.url} cannot be read: {excerpt(_bytes(told), self._secrets, 600)}")


def _require_unchanged(place: FileSystem, entry: Entry) -> None:
    try:
        if place.stat(entry.path) == entry:
            return
    except FileNotFoundError:
        pass
    raise _changed()


def _changed() -> ChangedError:
    return ChangedError("It was written to while it was read. Write it under another name, and rename it when whole.")


def _bytes(text: str) -> bytes:
    """A file's name need not be UTF-8."""
    return text.encode(errors="surrogateescape")
