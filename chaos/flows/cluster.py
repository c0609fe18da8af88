"""Two real workers, and the rounds that keep them busy."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping

from chaos.children import Child
from chaos.flows.child import Command
from chaos.flows.reader import Reader
from chaos.trial import PATIENCE, Invariant, Trial
from columnar_ingest.catalog.settings import Settings, variable
from columnar_ingest.worker.jobs import enqueue_due_flows

LEASE = 1.5
# The longest wait for a moment to strike, and then for the runs to end. The next turn comes whether or not they have.
TURN = 3.0
_TIMES = {"lock_lease": LEASE, "job_heartbeat": 2, "job_retry_delay": 0.1, "shutdown_grace": 0.05}
# The harness starts the rounds, so the cron is set for leap days.
_SETTINGS = {"schedule": "0 0 29 2 *", "concurrency": "2", **{name: str(time) for name, time in _TIMES.items()}}


class Cluster:
    """`env` says where the servers and the store are."""

    def __init__(self, trial: Trial, env: Mapping[str, str], reader: Reader) -> None:
        self._trial, self._reader = trial, reader
        self._env = {**{variable(name): value for name, value in _SETTINGS.items()}, **env}
        self._settings = Settings(**_SETTINGS, **{name: env[variable(name)] for name in ("database_url", "redis_url")})
        self._children: list[Child] = []
        self._workers = [self._start_worker(), self._start_worker()]

    def close(self) -> None:
        for child in self._children:
            child.close()

    def start(self, *arguments: str, **env: str) -> Child:
        self._children.append(Child(self._trial, Command(arguments), self._env | env))
        return self._children[-1]

    def start_round(self) -> int:
        """What the cron does each hour. Returns how many flows were enqueued."""
        ready = self.read_until(lambda: all("Worker ready" in worker.said for worker in self._workers), PATIENCE)
        Invariant.CONVERGES.require(ready, "a worker does not start")
        return len(asyncio.run(enqueue_due_flows(self._settings))["enqueued"])

    def rounds_until(self, condition: Callable[[], object]) -> bool:
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            self.start_round()
            if self.read_until(condition, TURN, every=0.1):
                return True
        return False

    def read_until(self, condition: Callable[[], object], seconds: float, every: float = 0.05) -> bool:
        deadline = time.monotonic() + seconds
        while True:
            self._reader.look()
            for worker in filter(Child.ended, self._workers):
                self._has_ended(worker)
            if (met := bool(condition())) or time.monotonic() > deadline:
                return met
            time.sleep(every)

    def require_explained(self) -> None:
        for child in self._children:
            if found := re.search(r"Flow '\w+' failed unexpectedly.{,3000}", child.said, re.DOTALL):
                Invariant.EXPLAINED.require(False, found[0])

    def _start_worker(self) -> Child:
        return self.start("worker")

    def _replace(self, worker: Child) -> None:
        self._workers[self._workers.index(worker)] = self._start_worker()

    def _has_ended(self, worker: Child) -> None:
        Invariant.CONVERGES.require(False, f"a worker ended by itself: {worker.said[-600:]}")
