"""Starting and stopping each of the two servers in a folder of its own."""

import json
import shutil
import socket
import time
from abc import ABC, abstractmethod
from pathlib import Path

from columnar_ingest.testing.servers.programs import ServerError, find, hand_over, run

_POSTGRES_VERSIONS = range(14, 100)
_REDIS_VERSIONS = range(7, 100)
_PATIENCE = 120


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


class Postgres(Daemon):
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


class Redis(Daemon):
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
