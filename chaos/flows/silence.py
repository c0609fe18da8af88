"""Two workers that reach their servers through relays, one of which goes silent in mid-work."""

import signal
from collections.abc import Mapping
from itertools import count

from chaos.children import Child
from chaos.flows.cluster import Cluster
from chaos.flows.reader import Reader
from chaos.relay import Relay
from chaos.trial import PATIENCE, Invariant, Trial
from columnar_ingest.catalog.settings import variable
from columnar_ingest.worker.locks import EXECUTION_LOCK

# The variable with each server's URL, and what a worker sends it while at work.
SERVERS = {
    "PostgreSQL": (variable("database_url"), [b"COPY", b"COPY", b"pg_advisory_xact_lock", b"COMMIT\0"]),
    "Redis": (variable("redis_url"), [EXECUTION_LOCK.encode()]),
    "S3": ("AWS_ENDPOINT_URL", [b"PUT /", b"GET /"]),
}
_HOLD = 3
_IMPATIENT = {variable("lock_hold"): str(_HOLD)}
_PATIENT = {variable("database_timeout"): str(10 * PATIENCE)}
# For a process to notice, wind down and end, on a busy machine.
_SLACK = 40


class SilentCluster(Cluster):
    def __init__(self, trial: Trial, server: str, env: Mapping[str, str], reader: Reader) -> None:
        random = trial.random("silence")
        self._server, self._terminate, self._whole = server, random.random() < 0.4, random.random() < 0.5
        self._sign, self._nth, self._sent = random.choice(SERVERS[server][1]), random.randint(1, 3), count(1)
        self._relays: dict[Child, Relay] = {}
        super().__init__(trial, env, reader)

    def close(self) -> None:
        super().close()
        for relay in self._relays.values():
            relay.close()

    def _start_worker(self) -> Child:
        name = SERVERS[self._server][0]
        relay = Relay(self._env[name], self._trips, whole=self._whole)
        # Where SIGTERM is to end the first workers, no timeout may do it first.
        patient = self._terminate and not self._victim()
        worker = self.start("worker", **{name: relay.url}, **(_PATIENT if patient else _IMPATIENT))
        self._relays[worker] = relay
        return worker

    def _trips(self, sent: bytes) -> bool:
        return self._sign in sent and next(self._sent) == self._nth

    def _has_ended(self, worker: Child) -> None:
        """As a supervisor would. On a busy machine, even a sound load can outlast so short a hold."""
        if not self._relays[worker].tripped and worker.exit_code != 1:
            super()._has_ended(worker)
        self._replace(worker)

    def go_silent(self) -> None:
        """The server's end of the connection stays open afterwards, and the other flows have to go on beside it."""
        self._trial.story.append(f"{self._server} goes silent at {self._sign!r} {self._nth}, wholly: {self._whole}")
        self.rounds_until(self._victim)
        victim = self._victim()
        assert victim, "no worker sent that"
        self._trial.landed[f"silent connections to {self._server}"] += 1
        if self._terminate:
            self._require_stop(*self._workers)
        elif self._server == "PostgreSQL":
            ended = self.read_until(victim.ended, _HOLD + _SLACK, every=0.25)
            Invariant.BOUNDED.require(ended, "the holder does not end")
            Invariant.EXPLAINED.require(victim.exit_code == 1, f"exit {victim.exit_code}: {victim.said[-600:]}")
            self._trial.landed["holders that ended themselves"] += 1
        else:
            self.read_until(victim.ended, _HOLD, every=0.25)
        self._relays[victim].heal()

    def _require_stop(self, *workers: Child) -> None:
        self._trial.story.append("  SIGTERM")
        for worker in workers:
            self._replace(worker)
            worker.send(signal.SIGTERM)
        ended = self.read_until(lambda: all(map(Child.ended, workers)), _SLACK, every=0.25)
        Invariant.BOUNDED.require(ended, "SIGTERM does not end a worker")
        self._trial.landed["workers stopped on a silent connection"] += 1

    def _victim(self) -> Child | None:
        return next((worker for worker, relay in self._relays.items() if relay.tripped), None)
