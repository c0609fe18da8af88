"""Two real workers with their servers and disk, and the blows that can be dealt them."""

import asyncio
import re
import signal
import time
from collections.abc import Callable
from random import Random

import redis

from chaos.children import Child
from chaos.disk import Disk
from chaos.flows.child import Command
from chaos.flows.reader import Reader
from chaos.flows.servers import crash_postgres, crash_redis
from chaos.trial import PATIENCE, Invariant, Trial
from columnar_ingest.catalog.settings import Settings, variable
from columnar_ingest.testing.servers import Servers
from columnar_ingest.worker.jobs import enqueue_due_flows
from columnar_ingest.worker.locks import EXECUTION_LOCK

BLOWS = ["kill", "kill", "terminate", "freeze", "evict", "postgres", "postgres", "redis", "amnesia", "fill", "fill"]
_LEASE = 1.5
_TIMES = {"lock_lease": _LEASE, "job_heartbeat": 2, "job_retry_delay": 0.1, "shutdown_grace": 0.05}


class Cluster:
    def __init__(self, trial: Trial, servers: Servers, disk: Disk, reader: Reader) -> None:
        self._trial, self._servers, self._disk, self._reader = trial, servers, disk, reader
        values = {"database_url": servers.database_url, "redis_url": servers.redis_url, "store": str(disk.store)}
        # The harness starts the rounds, so the cron is set for leap days.
        values |= {"schedule": "0 0 29 2 *", "concurrency": "2", **{name: str(time) for name, time in _TIMES.items()}}
        self._settings = Settings(**values)
        self._env = {variable(name): value for name, value in values.items()}
        self._children: list[Child] = []
        self._workers = [self.start("worker"), self.start("worker")]

    def close(self) -> None:
        for child in self._children:
            child.close()

    def start(self, *arguments: str) -> Child:
        self._children.append(Child(self._trial, Command(arguments), self._env))
        return self._children[-1]

    def start_round(self) -> int:
        """What the cron does each hour. Returns how many flows were enqueued."""
        ready = self.read_until(lambda: all("Worker ready" in worker.said for worker in self._workers), PATIENCE)
        Invariant.CONVERGES.require(ready, "a worker does not start")
        return len(asyncio.run(enqueue_due_flows(self._settings))["enqueued"])

    def read_until(self, condition: Callable[[], object], seconds: float, every: float = 0.05) -> bool:
        deadline = time.monotonic() + seconds
        while True:
            self._reader.look()
            for worker in self._workers:
                Invariant.CONVERGES.require(not worker.ended(), f"a worker ended by itself: {worker.said[-600:]}")
            if (met := bool(condition())) or time.monotonic() > deadline:
                return met
            time.sleep(every)

    def strike(self, blow: str, random: Random) -> None:
        with redis.Redis.from_url(self._servers.redis_url) as client:
            holder = re.search(r"\(pid (\d+) ", str(client.get(EXECUTION_LOCK)))
            victim = next((one for one in self._workers if holder and one.pid == int(holder[1])), None)
            begun, ended = self._reader.runs()
            when = "in a load" if victim and self._reader.loading() else "in a run" if begun > ended else "when idle"
            victim = victim or random.choice(self._workers)
            what = self._deal(blow, victim, client, random)
        self._trial.story.append(f"  {what} {when}")
        if blow != "fill" and when != "when idle":
            self._trial.landed[f"{what} {when}"] += 1

    def _deal(self, blow: str, victim: Child, client: redis.Redis, random: Random) -> str:
        match blow:
            case "kill" | "terminate":
                victim.send(signal.SIGKILL if blow == "kill" else signal.SIGTERM)
                self._workers[self._workers.index(victim)] = self.start("worker")
                Invariant.CONVERGES.require(self.read_until(victim.ended, PATIENCE), "a worker does not stop")
                return "workers killed" if blow == "kill" else "workers stopped"
            case "freeze":
                victim.send(signal.SIGSTOP)
                self.read_until(lambda: False, _LEASE * 1.5)
                victim.send(signal.SIGCONT)
                return "workers frozen past their lease"
            case "evict":
                client.delete(EXECUTION_LOCK)
                return "locks deleted"
            case "postgres":
                crash_postgres(self._servers)
                self._reader.reconnect()
                return "PostgreSQL crashed"
            case "redis" | "amnesia":
                crash_redis(self._servers, forget=blow == "amnesia")
                return "Redis crashed"
        self._disk.fill(random.choice([0, 4096, 12_000]), self._pids())
        return "disk filled"

    def free_disk(self) -> None:
        self._disk.free(self._pids())

    def require_explained(self) -> None:
        for child in self._children:
            if found := re.search(r"Flow '\w+' failed unexpectedly.{,3000}", child.said, re.DOTALL):
                Invariant.EXPLAINED.require(False, found[0])

    def _pids(self) -> list[int]:
        return [child.pid for child in self._children if not child.ended()]
