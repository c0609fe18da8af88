"""A private PostgreSQL and Redis on loopback, for development, the demo and tests."""

import asyncio
import json
import logging
import os
import pwd
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import platformdirs
from filelock import FileLock

from columnar_ingest.errors import IngestError

__all__ = ["ServerError", "Servers", "temporary_servers"]

log = logging.getLogger(__name__)

CHANNEL = "conda-forge"
_POSTGRES_VERSIONS = range(14, 100)
_REDIS_VERSIONS = range(7, 100)
_PATIENCE = 120


class ServerError(IngestError):
    """A private server cannot be found, installed, started or stopped."""


class Servers:
    """A PostgreSQL and a Redis on loopback. Once started, they outlive this process unless stopped.

    Args:
        folder: Keeps their data, ports and password between runs. It is made if need be.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()
        with self._alone():
            password = self.folder / "password"
            if not password.exists():
                _write_private(password, secrets.token_hex(16))
            self.postgres = PostgresServer(self.folder / "postgres", password.read_text())
            self.redis = RedisServer(self.folder / "redis", password.read_text())

    @property
    def database_url(self) -> str:
        """PostgreSQL's URL, with the password. There is none before the first `start`."""
        return self.postgres.url

    @property
    def redis_url(self) -> str:
        """Redis's URL, with the password. There is none before the first `start`."""
        return self.redis.url

    @property
    def environment(self) -> dict[str, str]:
        """The variables that point a command at these servers."""
        return {"COLUMNAR_INGEST_DATABASE_URL": self.database_url, "COLUMNAR_INGEST_REDIS_URL": self.redis_url}

    @property
    def env_file(self) -> Path:
        """Holds `environment` while the servers are up."""
        return self.folder / "services.env"

    def start(self) -> None:
        """Start whichever is not running. If that fails, neither is left running."""
        with self._alone():
            try:
                self.postgres.start()
                self.redis.start()
            except BaseException:
                self.stop()
                raise
            _write_private(self.env_file, "".join(f"{name}={url}\n" for name, url in self.environment.items()))

    def stop(self) -> None:
        """Stop both. Their data stays."""
        with self._alone():
            self.env_file.unlink(missing_ok=True)
            try:
                self.redis.stop()
            finally:
                self.postgres.stop()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        try:
            with FileLock(reachable_folder(self.folder) / "control.lock", is_singleton=True):
                yield
        except OSError as error:
            raise ServerError(f"Cannot run servers in {self.folder}: {error}") from error


@contextmanager
def temporary_servers() -> Iterator[Servers]:
    """Fresh servers that are stopped and deleted when the block ends, even if this process is killed."""
    # Root's own temporary folder may be closed to the servers' user.
    folder = Path(tempfile.mkdtemp(prefix="columnar-ingest-", dir="/tmp" if server_account() else None))
    folder.chmod(0o711)
    with subprocess.Popen([sys.executable, "-m", __name__, folder], stdin=subprocess.PIPE, start_new_session=True):
        servers = Servers(folder)
        servers.start()
        yield servers


def _write_private(path: Path, text: str) -> None:
    path.touch(mode=0o600)
    path.write_text(text)


class Daemon(ABC):
    """One server. Its port and data are kept in `folder` between runs."""

    name: str

    def __init__(self, folder: Path, password: str) -> None:
        self.folder = folder
        self.log = folder / "server.log"
        self._password = password
        self._port_file = folder.with_suffix(".port")

    @property
    def port(self) -> int:
        return int(self._port_file.read_text())

    def start(self) -> None:
        """Start unless running: on the last run's port, or else on a free one."""
        if self.running():
            return
        self.folder.mkdir(exist_ok=True)
        hand_over(self.folder)
        wanted = self.port if self._port_file.exists() else 0
        for port in (wanted, 0, 0):  # another program can take a free port before the server does
            self._port_file.write_text(str(port or _free_port()))
            if self._launch():
                return
        ending = "\n".join(self.log.read_text(errors="replace").splitlines()[-5:]) if self.log.exists() else ""
        raise ServerError(f"{self.name} did not start. The end of {self.log}:\n{ending}")

    def stop(self) -> None:
        if self.running():
            self._halt()

    @abstractmethod
    def running(self) -> bool: ...

    @abstractmethod
    def _launch(self) -> bool: ...

    @abstractmethod
    def _halt(self) -> None: ...

    def _secret_file(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.unlink(missing_ok=True)
        with path.open("x") as file:
            hand_over(path)
            file.write(text)
        return path


class PostgresServer(Daemon):
    name = "PostgreSQL"

    @property
    def url(self) -> str:
        return f"postgresql://postgres:{self._password}@127.0.0.1:{self.port}/postgres"

    @property
    def _data(self) -> Path:
        return self.folder / "data"

    def running(self) -> bool:
        return (self._data / "postmaster.pid").exists() and self._control("status")

    def _launch(self) -> bool:
        if not self._data.exists():
            self._initialise()
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        return self._control("start", "--log", str(self.log), "--options", options)

    def _halt(self) -> None:
        if not self._control("stop", "--mode", "fast"):
            raise ServerError(f"PostgreSQL did not stop within {_PATIENCE} seconds. See {self.log}.")

    def _control(self, *arguments: str) -> bool:
        # A data folder can be opened only by the major version that made it.
        major = int((self._data / "PG_VERSION").read_text())
        pg_ctl = self._program("pg_ctl", range(major, major + 1))
        return run(pg_ctl, *arguments, "--pgdata", self._data, f"--timeout={_PATIENCE}").returncode == 0

    def _program(self, name: str, versions: range) -> Path:
        remembered = self.folder.with_suffix(".programs")
        if not remembered.exists() or not (Path(remembered.read_text()) / name).exists():
            remembered.write_text(str(find("postgres", "postgresql", versions).parent))
        return Path(remembered.read_text()) / name

    def _initialise(self) -> None:
        initdb = self._program("initdb", _POSTGRES_VERSIONS)
        password, fresh = self._secret_file("password", self._password), self.folder / "fresh"
        shutil.rmtree(fresh, ignore_errors=True)
        options = ["--username=postgres", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"]
        result = run(initdb, *options, "--pwfile", password, "--pgdata", fresh)
        password.unlink()
        if result.returncode:
            raise ServerError(
                f"initdb failed: {result.stdout.strip()}\nUnder root the servers run as another user, "
                f"who must be able to reach {self.folder}."
            )
        fresh.rename(self._data)


class RedisServer(Daemon):
    name = "Redis"

    @property
    def url(self) -> str:
        return f"redis://:{self._password}@127.0.0.1:{self.port}/0"

    def running(self) -> bool:
        return self._port_file.exists() and self._ask("PING") == [b"+OK\r\n", b"+PONG\r\n"]

    def _launch(self) -> bool:
        # JSON's quoting of a string is also Redis's.
        config = (
            f"bind 127.0.0.1\nport {self.port}\nrequirepass {self._password}\ndaemonize yes\nappendonly yes\n"
            f'save ""\ndir {json.dumps(str(self.folder), ensure_ascii=False)}\n'
            f"logfile {self.log.name}\npidfile server.pid\n"
        )
        program = find("redis-server", "redis-server", _REDIS_VERSIONS)
        self.log.unlink(missing_ok=True)
        if (result := run(program, self._secret_file("redis.conf", config))).returncode:
            raise ServerError(f"Redis did not start in {self.folder}: {result.stdout.strip()}")
        deadline = time.monotonic() + _PATIENCE
        while not self.running():
            if time.monotonic() > deadline or (self.log.exists() and b"aborting" in self.log.read_bytes()):
                return False
            time.sleep(0.02)
        return True

    def _halt(self) -> None:
        self._ask("SHUTDOWN")
        if self.running():
            raise ServerError(f"Redis did not stop. See {self.log}.")

    def _ask(self, command: str) -> list[bytes]:
        """The replies to the password and to `command`. Only our own server takes the password."""
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=10) as connection:
                connection.sendall(f"AUTH {self._password}\r\n{command}\r\n".encode())
                with connection.makefile("rb") as replies:
                    return [replies.readline(), replies.readline()]
        except OSError:
            return []


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@cache
def server_account() -> pwd.struct_passwd | None:
    """Who runs the servers, if not we ourselves: PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return None
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    """Run `command` as the servers' user, in a session of its own so that Ctrl-C in our terminal spares it."""
    account = server_account()
    return subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd="/",
        env={"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"},
        user=account.pw_uid if account else None,
        group=account.pw_gid if account else None,
        extra_groups=[] if account else None,
        start_new_session=True,
    )


def reachable_folder(path: Path) -> Path:
    """Make `path`, such that the servers' user can pass through it whatever our umask is."""
    for folder in [*reversed(path.parents), path]:
        if not folder.exists():
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)
    return path


def hand_over(path: Path) -> Path:
    """Make `path` the servers' user's, and nobody else's."""
    path.chmod(0o700 if path.is_dir() else 0o600)
    if account := server_account():
        os.chown(path, account.pw_uid, account.pw_gid)
    return path


def find(program: str, package: str, versions: range) -> Path:
    """`program` in one of these major versions: from the PATH, or else from `package`, installed once for each user."""
    if (found := shutil.which(program)) and _major_version(Path(found)) in versions:
        return Path(found).resolve()
    cache_folder = platformdirs.site_cache_path if server_account() else platformdirs.user_cache_path
    home = reachable_folder(cache_folder("columnar-ingest") / "programs")
    prefix = home / f"{package}-{versions[0]}-{versions[-1]}"
    path, whole = prefix / "bin" / program, prefix / ".installed"
    with FileLock(home / "install.lock"):
        if not whole.exists():
            _install(program, f"{package} >={versions.start},<{versions.stop}", prefix)
            whole.touch()
    if _major_version(path) not in versions:
        raise ServerError(f"{path} does not run. Delete {prefix} to install it again, or put {program} on the PATH.")
    return path


def _major_version(program: Path) -> int | None:
    try:
        match = re.search(r"(\d+)\.\d+", run(program, "--version").stdout)
    except OSError:
        return None
    return int(match[1]) if match else None


def _install(program: str, spec: str, prefix: Path) -> None:
    import rattler

    async def install() -> None:
        records = await rattler.solve([CHANNEL], [spec], virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, cache_dir=prefix.with_name("packages"), show_progress=False)

    log.warning("No usable %s is on the PATH: installing %s's build into %s", program, CHANNEL, prefix)
    shutil.rmtree(prefix, ignore_errors=True)
    umask = os.umask(0o022)
    try:
        asyncio.run(install())
    except Exception as error:  # rattler's errors share no base class
        raise ServerError(
            f"No usable {program} is on the PATH, and installing {spec!r} from {CHANNEL} failed: {error}. "
            "Put it on the PATH, or set COLUMNAR_INGEST_DATABASE_URL and COLUMNAR_INGEST_REDIS_URL to your own servers."
        ) from error
    finally:
        os.umask(umask)


if __name__ == "__main__":
    # Outlives the owner of temporary servers: standard input closes when the owner is done or dead.
    sys.stdin.read()
    Servers(sys.argv[1]).stop()
    shutil.rmtree(sys.argv[1])
