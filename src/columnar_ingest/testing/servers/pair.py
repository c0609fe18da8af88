"""The two servers together: kept in a folder, or for the length of a block."""

import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from columnar_ingest.testing.servers.daemons import Postgres, Redis
from columnar_ingest.testing.servers.programs import ServerError, reachable_folder, server_account


class Servers:
    """PostgreSQL and Redis with their data in `folder`. They outlive this process unless stopped."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()
        with self._alone():
            password = self.folder / "password"
            if not password.exists():
                _write_private(password, secrets.token_hex(16))
            self.postgres = Postgres(self.folder / "postgres", password.read_text())
            self.redis = Redis(self.folder / "redis", password.read_text())

    @property
    def database_url(self) -> str:
        return self.postgres.url

    @property
    def redis_url(self) -> str:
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
    with subprocess.Popen([sys.executable, "-m", __package__, folder], stdin=subprocess.PIPE, start_new_session=True):
        servers = Servers(folder)
        servers.start()
        yield servers


def _write_private(path: Path, text: str) -> None:
    path.touch(mode=0o600)
    path.write_text(text)
