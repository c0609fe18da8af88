"""Files on an SFTP server, through AsyncSSH. Neither the SSH agent nor `~/.ssh/config` is used."""

import asyncio
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import asyncssh

from columnar_ingest.catalog.clients.file_options import FINGERPRINT, PUBLIC_KEY
from columnar_ingest.catalog.clients.places.base import Entry, FileSystem, Visit, check_count
from columnar_ingest.catalog.clients.places.wildcards import fits
from columnar_ingest.errors import ConfigurationError
from columnar_ingest.http.errors import AuthError, TransportError

_PORT = 22
_USERS_HOSTS = "~/.ssh/known_hosts"
# In OpenSSH's order, so that a refusal shows the fingerprint that `ssh` does.
_HOST_KEY_ALGORITHMS = [
    "ssh-ed25519",
    *(f"ecdsa-sha2-nistp{bits}" for bits in (256, 384, 521)),
    *("rsa-sha2-512", "rsa-sha2-256", "ssh-rsa"),
]
_PIECE = 4 * 2**20


@contextmanager
def opened(visit: Visit) -> Iterator[FileSystem]:
    host, port = visit.location.host, visit.location.port or _PORT
    user, password, keys = visit.user, visit.secret(visit.options.password_env), _keys(visit)
    known, check = _known_hosts(visit), _HostCheck(visit.options.host_key)

    async def connect(algorithms: list[str]) -> asyncssh.SFTPClient:
        try:
            connection = await asyncssh.connect(
                host,
                port,
                sock=visit.dial(host, port),
                known_hosts=known,
                server_host_key_algs=() if any(known) else algorithms,
                client_factory=lambda: check,
                config=None,
                agent_path=None,
                gss_host=None,
                x509_trusted_certs=None,
                username=user,
                password=password,
                client_keys=keys,
            )
        except asyncssh.HostKeyNotVerifiable:
            # A server has a key of each kind, and a fingerprint does not tell of which it is.
            others = [name for name in algorithms if name.encode() not in check.tried]
            if visit.options.host_key and not any(known) and 0 < len(others) < len(algorithms):
                with suppress(asyncssh.KeyExchangeFailed, asyncssh.ConnectionLost):
                    return await connect(others)
            raise
        return await connection.start_sftp_client(path_errors="surrogateescape")

    with asyncio.Runner() as runner:
        try:
            yield _Sftp(runner, runner.run(connect(_HOST_KEY_ALGORITHMS)))
        except asyncssh.HostKeyNotVerifiable as error:
            raise ConfigurationError(check.refusal(visit, error, is_listed=any(known))) from None
        except asyncssh.PermissionDenied:
            raise AuthError("The server refused the login. Check the user, and the password or private key.") from None
        except (asyncssh.KeyExchangeFailed, asyncssh.ChannelOpenError) as error:
            raise ConfigurationError(f"The server offers no SFTP that can be used: {error.reason}.") from None
        except asyncssh.Error as error:
            raise TransportError(f"The transfer failed: {error.reason.rstrip('.')}.") from None
        finally:
            runner.run(check.closed())


class _HostCheck(asyncssh.SSHClient):
    """Is asked about a key that is not among the known ones."""

    def __init__(self, expected: str | None) -> None:
        self._expected = expected
        self._offered = ""
        self.tried: set[bytes] = set()
        self._connection: asyncssh.SSHClientConnection | None = None

    def connection_made(self, conn: asyncssh.SSHClientConnection) -> None:
        self._connection = conn

    async def closed(self) -> None:
        if self._connection:
            self._connection.abort()
            await self._connection.wait_closed()

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        self._offered = self._offered or key.get_fingerprint()
        self.tried.update(key.sig_algorithms)
        return key.get_fingerprint() in FINGERPRINT.findall(self._expected or "")

    def refusal(self, visit: Visit, error: asyncssh.Error, *, is_listed: bool) -> str:
        if not self._offered:
            return f"The server's host key is refused: {error.reason}. Ask the server's owner."
        hosts = visit.options.known_hosts or _USERS_HOSTS
        if is_listed or self._expected:
            return (
                f"The server's host key, {self._offered}, is not the one in "
                f"{'options.host_key' if self._expected else hosts}. Somebody may be posing as the server, so nothing "
                "was sent. If its owner confirms the new key, put it there."
            )
        return (
            f"The server's host key is unknown, so nothing was sent. Its fingerprint is {self._offered}. Have the "
            f"server's owner confirm that, then give it as options.host_key, or add the key to {hosts}."
        )


def _known_hosts(visit: Visit) -> tuple[list[asyncssh.SSHKey], ...]:
    """This server's keys, the authorities that may vouch for it, and the revoked keys."""
    options, location = visit.options, visit.location
    if options.host_key:
        try:
            return [*map(asyncssh.import_public_key, PUBLIC_KEY.findall(options.host_key))], [], []
        except asyncssh.KeyImportError:
            raise ConfigurationError("options.host_key is neither a SHA256: fingerprint nor a public key.") from None
    file, hosts = Path(options.known_hosts or _USERS_HOSTS).expanduser(), asyncssh.SSHKnownHosts()
    try:
        lines = file.read_text(errors="replace").splitlines() if options.known_hosts or file.exists() else []
    except OSError as error:
        raise ConfigurationError(f"The known hosts in {file} cannot be read: {error.strerror}.") from None
    for line in lines:
        with suppress(ValueError):  # OpenSSH passes over a damaged line too
            hosts.load(line)
    port = None if location.port == _PORT else location.port
    return tuple(map(list, hosts.match(location.host, "", port)[:3]))


def _keys(visit: Visit) -> list[asyncssh.SSHKey] | None:
    if (text := visit.secret(visit.options.private_key_env, lines=True)) is None:
        return None
    try:
        # A variable often has the line breaks spelt out.
        return [asyncssh.import_private_key(text.replace("\\n", "\n"), visit.secret(visit.options.passphrase_env))]
    except ValueError as error:
        raise ConfigurationError(
            f"The private key cannot be used: {error}. Give it in OpenSSH's or PEM format, and any passphrase as "
            "options.passphrase_env or options.passphrase_file."
        ) from None


class _Sftp(FileSystem):
    def __init__(self, runner: asyncio.Runner, client: asyncssh.SFTPClient) -> None:
        self._run, self._client = runner.run, client

    def stat(self, path: str) -> Entry:
        with _as_os_errors(path):
            return _entry(path, self._run(self._client.stat(path)))

    def entries(self, folder: str, pattern: str) -> Iterator[Entry]:
        async def scan() -> list[Any]:
            found = []
            async for name in self._client.scandir(folder or "."):
                found.append(name)
                check_count(len(found))
            return found

        with _as_os_errors(folder):
            names = self._run(scan())
        for one in names:
            path = posixpath.join(folder, str(one.filename))
            if one.attrs.type != asyncssh.FILEXFER_TYPE_SYMLINK:
                yield _entry(path, one.attrs)
            elif fits(str(one.filename), pattern):
                with suppress(FileNotFoundError):
                    yield self.stat(path)

    def read(self, path: str, most: int) -> bytes:
        async def pieces() -> bytes:
            found, size = list[bytes](), 0
            async with self._client.open(path, "rb", encoding=None) as file:
                while size < most and (piece := await file.read(min(_PIECE, most - size), size)):
                    assert isinstance(piece, bytes)
                    found.append(piece)
                    size += len(piece)
            return b"".join(found)

        with _as_os_errors(path):
            return self._run(pieces())


def _entry(path: str, told: asyncssh.SFTPAttrs) -> Entry:
    is_file = told.type in (asyncssh.FILEXFER_TYPE_REGULAR, asyncssh.FILEXFER_TYPE_UNKNOWN)
    return Entry(path, told.size, told.mtime, is_file=is_file)


@contextmanager
def _as_os_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (asyncssh.SFTPNoSuchFile, asyncssh.SFTPNoSuchPath):
        hint = ". The path starts at the root; for the user's home, begin it with /~/" * path.startswith("/")
        raise FileNotFoundError(None, f"No such file or directory{hint}") from None
    except asyncssh.SFTPPermissionDenied:
        raise PermissionError(None, "Permission denied") from None
