"""Files on an FTP server, in passive mode, with or without TLS."""

import ftplib
import hashlib
import io
import posixpath
import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

from columnar_ingest.catalog.clients.places.base import Entry, FileSystem, Visit, check_count
from columnar_ingest.catalog.clients.places.wildcards import fits
from columnar_ingest.errors import ConfigurationError, LimitError
from columnar_ingest.http.errors import AuthError, TransportError

_PORT, _IMPLICIT_TLS_PORT = 21, 990
_NOT_IMPLEMENTED = ("500", "502", "504")
_GREETING = 60.0
_PIECE = 2**20
_LONGEST_LISTING = 32 * 2**20


@contextmanager
def opened(visit: Visit) -> Iterator[FileSystem]:
    user, password = visit.user, visit.secret(visit.options.password_env)
    try:
        with closing(_Connection(visit)) as connection:
            connection.begin(user or "", password or "")
            yield _Ftp(connection, visit.limits.body)
    except ssl.SSLCertVerificationError as error:
        raise ConfigurationError(
            f"The server's certificate is not trusted, so nothing was sent: {error.verify_message.rstrip('.')}. "
            "If its owner made it, give the path of a copy as options.ca_bundle."
        ) from None
    except ftplib.error_perm as error:
        raise _unusable(error) from None
    except (ftplib.Error, EOFError) as error:
        raise TransportError(f"The transfer failed: {_said(error) or 'the server hung up'}.") from None


class _Connection(ftplib.FTP):
    """ftplib dials for itself, and does not resume the TLS session for data, which many servers demand."""

    def __init__(self, visit: Visit) -> None:
        super().__init__()
        self._visit = visit
        self._trust = _trust(visit.options.ca_bundle) if visit.location.scheme == "ftps" else None

    def begin(self, user: str, password: str) -> None:
        host, port = self._visit.location.host, self._visit.location.port or _PORT
        line = self._visit.dial(host, port)
        is_implicit = port == _IMPLICIT_TLS_PORT if (said := self._visit.options.implicit_tls) is None else said
        self._use(self._secured(line) if is_implicit else line)
        self._await_greeting()
        if self._trust and not is_implicit:
            try:
                self.voidcmd("AUTH TLS")
            except ftplib.error_perm as error:
                raise ConfigurationError(f"The server offers no TLS, so nothing was sent: {_said(error)}.") from None
            self._use(self._secured(line))
        try:
            self.login(user, password)
        except ftplib.error_perm as error:
            advice = "Check the user and the password" if user else "Give options.user_env and options.password_env"
            advice = "Use ftps://" if re.search("TLS|SSL|encrypt", str(error)) else advice
            raise AuthError(f"The server refused the login: {_said(error)}. {advice}.") from None
        if self._trust:
            self.voidcmd("PBSZ 0")
            self.voidcmd("PROT P")
        with suppress(ftplib.error_perm):
            self.sendcmd("OPTS UTF8 ON")
        self.voidcmd("TYPE I")

    def _await_greeting(self) -> None:
        assert self.sock is not None
        whole = self.sock.gettimeout()
        self.sock.settimeout(min(_GREETING, whole or _GREETING))
        try:
            # ftplib would take "SSH-" for the start of a reply of several lines, and wait for its end.
            if cast("io.BufferedReader", cast("io.TextIOWrapper", self.file).buffer).peek(4).startswith(b"SSH-"):
                raise ConfigurationError("The server speaks SSH, not FTP. Use sftp://.")
            self.getresp()
        except TimeoutError:
            raise TransportError(
                "No FTP server greeted us. If this one begins with TLS, use ftps:// and set options.implicit_tls."
            ) from None
        self.sock.settimeout(whole)

    def transfer(self, command: str, most: int) -> bytes:
        assert self.sock is not None
        # The server names an address too, but only the one that we are talking to has been checked.
        line = self._visit.dial(self.sock.getpeername()[0], self.makepasv()[1])
        with line:
            if (reply := self.sendcmd(command)).startswith("2"):  # some say 200 before 150
                reply = self.getresp()
            if not reply.startswith("1"):
                raise ftplib.error_reply(reply)
            with self._secured(line) as data:
                received = io.BytesIO()
                while piece := data.recv(min(_PIECE, most - received.tell())):
                    if received.write(piece) and received.tell() == most:
                        return received.getvalue()
                if isinstance(data, ssl.SSLSocket):
                    with suppress(OSError):
                        data.unwrap()
        self._visit.hang_up_last()  # ProFTPD confirms a transfer only then
        # Pure-FTPd lists only so many names, in no order of time, and calls that a success.
        if "Output truncated" in (reply := self.voidresp()):
            raise LimitError(f"The server lists only a part of the folder: {_said(reply)}. Clear out old files.")
        return received.getvalue()

    def putcmd(self, line: str) -> None:
        assert self.sock is not None
        if "\r" in line or "\n" in line:
            raise ftplib.error_perm("553 A name has a line break in it")
        self.sock.sendall(f"{line}\r\n".encode(errors="surrogateescape"))

    def _use(self, line: socket.socket) -> None:
        if self.file:
            self.file.close()
        self.sock, self.af = line, line.family
        self.file = line.makefile("r", encoding="utf-8", errors="surrogateescape")

    def _secured(self, line: socket.socket) -> socket.socket:
        if self._trust is None:
            return line
        session = self.sock.session if isinstance(self.sock, ssl.SSLSocket) else None
        return self._trust.wrap_socket(line, server_hostname=self._visit.location.host, session=session)


class _Ftp(FileSystem):
    def __init__(self, connection: _Connection, largest: int) -> None:
        self._connection, self._largest = connection, largest
        self._contents: set[bytes] = set()

    def stat(self, path: str) -> Entry:
        entry = self._told(path)
        if entry.size is None and entry.modified is None:  # only its content can show a change
            if len(self.read(path, self._largest + 1)) > self._largest:
                return entry._replace(size=self._largest + 1)
            return entry._replace(tag=len(self._contents))
        return entry

    def entries(self, folder: str, pattern: str) -> Iterator[Entry]:
        # A folder that is given to a listing's command is taken for options or a pattern by some servers.
        home = self._connection.pwd()
        self._connection.cwd(folder)
        lines = self._listing("MLSD", failing=(*_NOT_IMPLEMENTED, "501"))
        names = self._listing("NLST", failing=("450", "550")) or [] if lines is None else []  # so an empty one fails
        self._connection.cwd(home)
        for line in lines or []:
            said, _, name = line.partition(" ")
            facts = dict(fact.partition("=")[::2] for fact in said.lower().split(";"))
            if facts.get("type") in ("file", "dir") and "modify" in facts:
                yield Entry(posixpath.join(folder, name), None, _time(facts["modify"]), is_file=facts["type"] == "file")
            elif facts.get("type") not in ("cdir", "pdir"):
                names.append(name)
        for name in map(posixpath.basename, names):
            if fits(name, pattern):
                try:
                    yield self._told(posixpath.join(folder, name))
                except FileNotFoundError:
                    yield Entry(posixpath.join(folder, name), is_file=False)

    def read(self, path: str, most: int) -> bytes:
        body = self._connection.transfer(f"RETR {path}", most)
        self._contents.add(hashlib.sha256(body).digest())
        return body

    def _listing(self, command: str, failing: tuple[str, ...]) -> list[str] | None:
        try:
            listing = self._connection.transfer(command, _LONGEST_LISTING)
        except (ftplib.error_perm, ftplib.error_temp) as error:
            if str(error).startswith(failing):
                return None
            raise
        lines = re.findall(r"[^\r\n]+", listing.decode(errors="surrogateescape"))
        check_count(len(listing) if len(listing) == _LONGEST_LISTING else len(lines))
        return lines

    def _told(self, path: str) -> Entry:
        size, modified = self._ask(f"SIZE {path}"), None
        with suppress(FileNotFoundError):  # SIZE has found it, or RETR will not
            modified = _time(self._ask(f"MDTM {path}"))
        return Entry(path, int(size) if size.isdecimal() else None, modified)

    def _ask(self, command: str) -> str:
        try:
            return self._connection.sendcmd(command)[4:].strip()
        except ftplib.error_perm as error:
            if str(error).startswith(_NOT_IMPLEMENTED):
                return ""
            raise _unusable(error) from None


def _trust(bundle: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=bundle and Path(bundle).expanduser())
    except OSError as error:
        raise ConfigurationError(f"options.ca_bundle, {bundle}, cannot be used: {error.strerror}.") from None


def _time(text: str) -> float | None:
    try:
        return datetime.strptime(text[:14], "%Y%m%d%H%M%S").replace(tzinfo=UTC).timestamp() + float(text[14:] or 0)
    except ValueError:
        return None


def _said(error: Exception | str) -> str:
    return " ".join(str(error).split()).rstrip(".")


def _unusable(error: Exception) -> OSError:
    """FTP has one code for a file that is missing and one that is forbidden."""
    return FileNotFoundError(None, f"the server says {_said(error)}")
