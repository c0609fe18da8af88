"""The blows that can be dealt two workers, their servers and their disks."""

import re
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from random import Random

import psycopg
import redis

from chaos.children import Child
from chaos.disk import Disk, tells_of_full_disk
from chaos.flows.cluster import LEASE, TURN, Cluster
from chaos.flows.reader import Reader
from chaos.flows.servers import crash_postgres, crash_redis, revive_postgres
from chaos.trial import PATIENCE, Invariant, Trial
from columnar_ingest.testing.servers import Servers
from columnar_ingest.worker.locks import EXECUTION_LOCK

BLOWS = [
    *["kill", "kill", "terminate", "freeze", "evict", "postgres", "postgres", "redis", "amnesia"],
    *["fill", "fill", "fill postgres", "fill postgres"],
]


class StruckCluster(Cluster):
    def __init__(
        self, trial: Trial, env: Mapping[str, str], reader: Reader, servers: Servers, disk: Disk, postgres_disk: Disk
    ) -> None:
        super().__init__(trial, env, reader)
        self._servers, self._disk, self._postgres_disk = servers, disk, postgres_disk

    def strike(self, blow: str, random: Random) -> None:
        with redis.Redis.from_url(self._servers.redis_url) as client:
            holder = re.search(r"\(pid (\d+) ", str(client.get(EXECUTION_LOCK)))
            victim = next((one for one in self._workers if holder and one.pid == int(holder[1])), None)
            begun, ended = self._reader.runs()
            when = "in a load" if victim and self._reader.loading() else "in a run" if begun > ended else "when idle"
            victim = victim or random.choice(self._workers)
            what = self._deal(blow, victim, client, random)
        self._trial.story.append(f"  {what} {when}")
        if not blow.startswith("fill") and when != "when idle":
            self._trial.landed[f"{what} {when}"] += 1

    def _deal(self, blow: str, victim: Child, client: redis.Redis, random: Random) -> str:
        match blow:
            case "kill" | "terminate":
                victim.send(signal.SIGKILL if blow == "kill" else signal.SIGTERM)
                self._replace(victim)
                Invariant.CONVERGES.require(self.read_until(victim.ended, PATIENCE), "a worker does not stop")
                return "workers killed" if blow == "kill" else "workers stopped"
            case "freeze":
                victim.send(signal.SIGSTOP)
                self.read_until(lambda: False, LEASE * 1.5)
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
            case "fill postgres" if self._postgres_disk.mounted:
                self._fill_postgres(random.choice([0, 8192, 65_536]))
                return "PostgreSQL's disk filled"
        self._disk.fill(random.choice([0, 4096, 12_000]), self._pids())
        return "disk filled"

    def free_disk(self) -> None:
        self._disk.free(self._pids())

    def _fill_postgres(self, room: int) -> None:
        """Until a run is refused. The reader may lose its connection too."""

        def refused() -> int:
            lines = (line for child in self._children for line in child.said.splitlines())
            return sum("PostgreSQL" in line and tells_of_full_disk(line) for line in lines)

        before = refused()
        try:
            self._postgres_disk.fill(room, [])
            with suppress(psycopg.OperationalError):
                self.read_until(lambda: refused() > before, TURN)
                time.sleep(0.2)
        finally:
            self._postgres_disk.free()
        revive_postgres(self._servers)
        self._reader.reconnect()
        self._trial.landed["flows refused by a full disk under PostgreSQL"] += refused() - before

    def _pids(self) -> list[int]:
        return [child.pid for child in self._children if not child.ended()]
