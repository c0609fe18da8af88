"""Running schedules side by side. They mostly wait, so there are more lanes than cores."""

import shutil
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

from chaos.children import in_child
from chaos.daily.schedule import run_daily, run_on_s3
from chaos.disk import Disk, small_disk
from chaos.flows.refresh import run_refresh
from chaos.flows.schedule import run_flows, run_silent
from chaos.flows.servers import wipe, witnessed_servers
from chaos.flows.undo import run_undo
from chaos.lies.days import run_days
from chaos.lies.feeds import run_feeds
from chaos.lies.walks import run_walks
from chaos.trial import Trial, ViolationError
from columnar_ingest.testing.servers import Servers

# Any twenty schedules in a row have every kind. The dear ones come seldom.
KINDS = (
    *("flows", "daily", "command", "daily", "days", "feeds", "s3", "silence", "daily", "days"),
    *("flows", "undo", "days", "daily", "flows", "feeds", "tokens", "silence", "daily", "days"),
)


def kind_of(seed: int) -> str:
    return KINDS[seed % len(KINDS)]


def _run(trial: Trial, disk: Disk, servers: Callable[[], tuple[Servers, Disk]]) -> None:
    match kind := kind_of(trial.seed):
        case "flows":
            run_flows(trial, disk, *servers())
        case "silence":
            run_silent(trial, disk, servers()[0])
        case "tokens":
            run_refresh(trial, disk, servers()[0])
        case "undo":
            run_undo(trial, disk, servers()[0])
        case "s3":
            run_on_s3(trial, disk)
        case "days":
            in_child(trial, run_walks, run_days)
        case "feeds":
            wipe(servers()[0])
            in_child(trial, partial(run_feeds, database_url=servers()[0].database_url))
        case _:
            run_daily(trial, disk, through_command=kind == "command")


class Lanes:
    """Each lane has a disk and servers of its own. With a guard off, the first failure ends the work."""

    def __init__(
        self, scratch: Path, without: str | None, on_end: Callable[[Trial, str | None], None], *, mount: bool
    ) -> None:
        self._scratch, self._without, self._on_end, self._mount = scratch, without, on_end, mount
        self._stop, self._mutex = threading.Event(), threading.Lock()
        self.ran: Counter[str] = Counter()
        self.landed: Counter[str] = Counter()
        self.failed = 0
        self.mounted = False

    def run(self, seeds: Iterable[int], lanes: int) -> None:
        waiting = iter(list(seeds))
        with ThreadPoolExecutor(lanes) as pool:
            try:
                running = [pool.submit(self._lane, number, waiting) for number in range(lanes)]
                # A signal that another thread receives is handled only when this one wakes.
                while wait(running, timeout=0.5).not_done:
                    pass
                for lane in running:
                    lane.result()
            finally:
                self._stop.set()

    def _lane(self, number: int, seeds: Iterable[int]) -> None:
        with ExitStack() as stack:
            disk = stack.enter_context(small_disk(self._scratch / f"disk-{number}", mount=self._mount))
            servers = cache(lambda: stack.enter_context(witnessed_servers(mount=self._mount)))
            self.mounted = disk.mounted
            for seed in seeds:
                if self._stop.is_set():
                    return
                trial, failure = Trial(seed, self._without, self._scratch / f"seed-{seed}"), None
                trial.folder.mkdir()
                try:
                    _run(trial, disk, servers)
                except ViolationError as violation:
                    failure = str(violation)
                except Exception:
                    failure = f"The harness itself failed.\n{traceback.format_exc()}"
                if not failure:
                    shutil.rmtree(trial.folder)
                elif disk.store.exists():
                    shutil.copytree(disk.store, trial.folder / "store", dirs_exist_ok=True)
                disk.wipe()
                self._record(trial, failure)

    def _record(self, trial: Trial, failure: str | None) -> None:
        with self._mutex:
            self.ran[kind_of(trial.seed)] += 1
            self.landed += trial.landed
            self.failed += bool(failure)
            self._on_end(trial, failure)
        if failure and self._without:
            self._stop.set()
