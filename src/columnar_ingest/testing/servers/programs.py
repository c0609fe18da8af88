"""Finding or installing the server programs, and running them as somebody other than root."""

import asyncio
import logging
import os
import pwd
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import platformdirs
from filelock import FileLock

from columnar_ingest.errors import IngestError

log = logging.getLogger(__name__)

CHANNEL = "conda-forge"


class ServerError(IngestError):
    """A private server cannot be found, installed, started or stopped."""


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
