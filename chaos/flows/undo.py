"""Undos that are struck while they write, and then the rounds that must not bring back what they undid."""

import signal
import time
from collections.abc import Callable
from contextlib import closing
from random import Random
from typing import Any, LiteralString

import psycopg
import redis

from chaos.children import Child
from chaos.disk import Disk
from chaos.flows.child import Command
from chaos.flows.cluster import LEASE
from chaos.flows.servers import crash_postgres, wipe
from chaos.flows.shops import Edition, XmlFeed
from chaos.trial import PATIENCE, Invariant, Trial, difference
from columnar_ingest.catalog import Database, Registry
from columnar_ingest.catalog.settings import variable
from columnar_ingest.testing import Origin
from columnar_ingest.testing.servers import Servers
from columnar_ingest.worker.locks import EXECUTION_LOCK

_BLOWS = ["undos stopped", "undos that lost their lock", "undos that lost PostgreSQL"]
_WRITING = "SELECT FROM pg_locks WHERE relation = 'catalog.product'::regclass AND mode = 'RowExclusiveLock'"
_SEEN = """
SELECT live, (SELECT count(*) FROM catalog.load WHERE action = 'undo'),
    (SELECT count(*) FROM catalog.change c WHERE NOT EXISTS (
        SELECT FROM catalog.load WHERE flow_execution_id = c.flow_execution_id
    ))
FROM seen
"""


def run_undo(trial: Trial, disk: Disk, servers: Servers) -> None:
    wipe(servers)
    with Origin() as origin:
        shop = XmlFeed("xml", origin, trial.random("xml"))
        with Database(servers.database_url) as database:
            registry = Registry(database)
            registry.add_flow(shop.name, merchant=registry.add_merchant(shop.name).name, config=shop.config)
        operator = _Operator(trial, servers, disk)
        for _ in range(2):
            operator.run("run")
            shop.publish()
        operator.run("run")
        good, bad = shop.editions[0], shop.editions[-1]
        first, *_, last = (
            str(run) for (run,) in operator.query("SELECT flow_execution_id FROM catalog.load ORDER BY id")
        )

        # An undo that gets through is turned round by the next.
        random = trial.random("blows")
        for blow in ["undos killed", "undos killed", random.choice(_BLOWS)]:
            run, edition = (last, bad) if operator.look()[0] == good.rows else (first, good)
            operator.strike(blow, run, edition, random)

        trial.story.append("clean runs")
        operator.run("undo", "--to", first)
        operator.run("run", expected=1)
        live = operator.look()[0]
        Invariant.KEPT.require(live == good.rows, f"after the undo and a run, {difference(live, good.rows)}")
        shop.editions.append(Edition(time.time(), good.products))
        operator.run("run")
        Invariant.CONVERGES.require(operator.look()[0] == good.rows, "the mended feed differs from the catalogue")


class _Operator:
    def __init__(self, trial: Trial, servers: Servers, disk: Disk) -> None:
        self._trial, self._servers = trial, servers
        self._env = servers.environment | {variable("store"): str(disk.store), variable("lock_lease"): str(LEASE)}

    def query(self, sql: LiteralString) -> list[Any]:
        with psycopg.connect(self._servers.database_url, autocommit=True) as connection:
            return connection.execute(sql).fetchall()

    def look(self) -> tuple[set[object], int]:
        """The live rows, and how many undos are on record."""
        [(live, undos, stray)] = self.query(_SEEN)
        Invariant.WHOLE.require(not stray, f"{stray} changes belong to no load")
        return set(map(tuple, live or ())), undos

    def run(self, command: str, *options: str, expected: int = 0) -> None:
        with closing(self._start(command, *options)) as child:
            Invariant.BOUNDED.require(child.ended(PATIENCE), f"flow {command} does not end")
            Invariant.CONVERGES.require(child.exit_code == expected, f"flow {command} says: {child.said[-600:]}")

    def strike(self, blow: str, run: str, edition: Edition, random: Random) -> None:
        before = self.look()
        whole = before, (edition.rows, before[1] + 1)

        def is_over() -> bool:
            ended, found = child.ended() and not self.query(_WRITING), self.look()
            Invariant.WHOLE.require(found in whole, f"half an undo: {difference(found[0], edition.rows)}")
            return ended

        with closing(self._start("undo", "--to", run)) as child:
            with psycopg.connect(self._servers.database_url, autocommit=True) as watcher:
                _until(lambda: watcher.execute(_WRITING).fetchall() or child.ended())
                time.sleep(random.random() * 0.05)
                writing = bool(watcher.execute(_WRITING).fetchall())
            self._deal(blow, child)
            _until(is_over)
            Invariant.EXPLAINED.require("Traceback" not in child.said, child.said[-600:])
            Invariant.TRUTH.require(child.exit_code != 0 or self.look() != before, "an undo succeeds with no effect")
        self._trial.story.append(f"  {blow}, {'rolled back' if self.look() == before else 'committed'}")
        self._trial.landed[f"{blow} while writing"] += writing

    def _deal(self, blow: str, child: Child) -> None:
        if blow == "undos that lost PostgreSQL":
            crash_postgres(self._servers)
        elif blow == "undos that lost their lock":
            with redis.Redis.from_url(self._servers.redis_url) as client:
                client.delete(EXECUTION_LOCK)
        else:
            child.send(signal.SIGKILL if blow == "undos killed" else signal.SIGTERM)

    def _start(self, command: str, *options: str) -> Child:
        return Child(self._trial, Command(("flow", command, "xml", *options)), self._env)


def _until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        Invariant.BOUNDED.require(time.monotonic() < deadline, "an undo does not end")
        time.sleep(0.005)
