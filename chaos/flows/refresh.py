"""Runs that refresh one shop's expiring token at once, and are struck in the middle of it."""

import signal
import threading
from contextlib import ExitStack, closing

import psycopg

from chaos.children import Child
from chaos.disk import Disk
from chaos.flows.child import Command
from chaos.flows.oauth import CLIENT_ID, CLIENT_SECRET, TOKEN_PATH, TokenShop
from chaos.flows.servers import crash_postgres, revive_postgres, wipe
from chaos.trial import PATIENCE, Invariant, Trial
from columnar_ingest.catalog import Database, Registry
from columnar_ingest.catalog.settings import variable
from columnar_ingest.testing import Origin, faults
from columnar_ingest.testing.servers import Servers

_FLOWS = ("tees", "twin")
_OTHER_BLOWS = [
    "killed after the grant",
    "killed at its first use",
    "answer lost",
    "PostgreSQL crashed",
    "frozen",
    "raced",
]


def run_refresh(trial: Trial, disk: Disk, servers: Servers) -> None:
    wipe(servers)
    with Origin() as origin, ExitStack() as children:
        hours = _Hours(trial, disk, servers, origin, children)
        for blow in trial.random("order").sample(["killed at the grant", *trial.random().sample(_OTHER_BLOWS, 2)], 3):
            trial.story.append(blow)
            hours.struck(blow)
            hours.calm()


class _Hours:
    def __init__(self, trial: Trial, disk: Disk, servers: Servers, origin: Origin, children: ExitStack) -> None:
        self._trial, self._servers, self._origin, self._children = trial, servers, origin, children
        self._shop = TokenShop(origin)
        self._env = {
            variable("database_url"): servers.database_url,
            variable("redis_url"): servers.redis_url,
            variable("store"): str(disk.store),
            variable("token_key"): "k" * 32,
            variable("lock_lease"): "1.5",
            "ID": CLIENT_ID,
            "SECRET": CLIENT_SECRET,
            "REFRESH": self._shop.authorise(),
        }
        names = {"client_id_env": "ID", "client_secret_env": "SECRET", "refresh_token_env": "REFRESH"}
        config = {"client": "shopify", "url": origin.url, "options": {**names, "timeout": 3, "backoff": 0.01}}
        with Database(servers.database_url) as database:
            database.query("DELETE FROM catalog.token")
            Registry(database).add_merchant("acme")
            for name in _FLOWS:
                Registry(database).add_flow(name, merchant="acme", config=config)

    def struck(self, blow: str) -> None:
        """The shop holds its answer back until the blow has been dealt, so that each one meets a refresh."""
        reached, dealt = threading.Event(), threading.Event()

        def hold(*_: object) -> None:
            reached.set()
            dealt.wait(PATIENCE)

        self._an_hour_passes()
        setattr(self._shop, "on_query" if blow == "killed at its first use" else "on_refresh", hold)
        if blow == "answer lost":
            self._origin.inject(faults.cut_length(), path=TOKEN_PATH)
        runs = [self._start(name) for name in _FLOWS]
        try:
            Invariant.CONVERGES.require(reached.wait(PATIENCE), f"no run asks the shop: {runs[0].said[-600:]}")
            self._deal(blow, runs, dealt)
        finally:
            dealt.set()
        self._await(runs)
        self._trial.landed[f"token refreshes: {blow}"] += 1

    def calm(self) -> None:
        self._an_hour_passes()
        self._await([run := self._start(_FLOWS[0])])
        Invariant.CONVERGES.require(run.exit_code == 0, run.said[-600:])
        with psycopg.connect(self._servers.database_url) as connection:
            prices = connection.execute("SELECT max(price) FROM catalog.sku").fetchone()
        Invariant.TRUTH.require(prices == (self._shop.price,), f"the price is {prices}, not {self._shop.price}")

    def _deal(self, blow: str, runs: list[Child], dealt: threading.Event) -> None:
        if blow == "killed after the grant":
            dealt.set()
            threading.Event().wait(self._trial.random(blow).uniform(0, 0.01))
        if blow.startswith("killed"):
            for run in runs:
                run.send(signal.SIGKILL)
        elif blow == "PostgreSQL crashed":
            crash_postgres(self._servers)
            revive_postgres(self._servers)
        elif blow == "frozen":
            for run in runs:
                run.send(signal.SIGSTOP)
            dealt.set()
            self._await([other := self._start(_FLOWS[0])])
            Invariant.BOUNDED.require(other.exit_code == 0, other.said[-600:])
            for run in runs:
                run.send(signal.SIGCONT)
        else:
            runs[0].ended(1)  # time for the other to want the token too

    def _an_hour_passes(self) -> None:
        self._shop.expire()
        self._shop.price += 1
        with psycopg.connect(self._servers.database_url) as connection:
            connection.execute("UPDATE catalog.token SET good_until = now()")

    def _start(self, name: str) -> Child:
        return self._children.enter_context(closing(Child(self._trial, Command(("flow", "run", name)), self._env)))

    def _await(self, runs: list[Child]) -> None:
        for run in runs:
            Invariant.BOUNDED.require(run.ended(PATIENCE), f"a run does not end: {run.said[-600:]}")
            Invariant.AUTHORISED.require(not self._shop.dead_sent, f"a dead token was sent: {run.said[-600:]}")
            Invariant.EXPLAINED.require("Traceback" not in run.said, run.said[-3000:])
            Invariant.AUTHORISED.require(not any(token in run.said for token in self._shop.issued), "a token is shown")
