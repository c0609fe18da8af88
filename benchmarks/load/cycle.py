"""An hourly cycle through two worker processes, beside the same flows with SQLAlchemy upserts, one after another."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from benchmarks.load.bench import CHANGED, Bench, fresh_bench, require
from benchmarks.load.peers import require_agreement, sqlalchemy_upserts
from columnar_ingest.catalog import DataFlow
from columnar_ingest.testing.servers import Servers
from columnar_ingest.worker.jobs import enqueue_due_flows, open_queue

_WORKERS = 2
_CONNECTIONS = """
SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'columnar-ingest'
"""
_PROGRESS = """
SELECT count(*), max(created_at) FROM catalog.data_flow_timeline WHERE id > %s AND step = 'flow' AND status <> 'started'
"""


@dataclass(frozen=True)
class Cycle:
    """Seconds. `sqlalchemy` is a sample's time, scaled to all merchants. Connections are sampled every 50 ms."""

    ours: float
    sqlalchemy: float
    peak_connections: int


def hourly_cycle(
    servers: Servers, merchants: int = 500, products: int = 1000, sample: int = 20, format: str = "shopify_csv"
) -> Cycle:
    with fresh_bench(servers, format) as bench:
        flows = [bench.add_flow(f"feed-{number}", products, seed=number) for number in range(merchants)]
        sampled = flows[: 2 * sample]
        with _workers(bench, servers) as workers:
            _cycle(bench, workers, merchants)
            upsert = sqlalchemy_upserts(bench)
            # With a store of its own, the peer lands each new snapshot too.
            bench.settings = bench.settings.model_copy(update={"store": str(bench.folder / "peer")})

            def peer(some: list[DataFlow]) -> float:
                return bench.cost(lambda: [upsert(flow, bench.mapped(flow)) for flow in some]).seconds

            peer(sampled)
            for number, flow in enumerate(flows):
                bench.offer(flow.name, products, changed=CHANGED, seed=number)
            # Half before and half after, since the machine's speed drifts.
            theirs = peer(sampled[:sample])
            bench.settle()
            ours, peak = _cycle(bench, workers, merchants)
            theirs += peer(sampled[sample:])
        [(updated,)] = bench.sql("SELECT count(*) FROM catalog.product WHERE updated_at > created_at")
        require(updated == merchants * round(products * CHANGED), f"{updated} products were updated")
        bench.require_changes(inserted=merchants * products, updated=updated)
        require_agreement(bench, "sqlalchemy")
    return Cycle(ours, theirs * merchants / len(sampled), peak)


@contextmanager
def _workers(bench: Bench, servers: Servers) -> Iterator[list[subprocess.Popen[bytes]]]:
    chosen = {"COLUMNAR_INGEST_DATABASE_URL": bench.url, "COLUMNAR_INGEST_SCHEDULE": "0 0 29 2 *"}
    command = [sys.executable, "-m", "columnar_ingest", "worker", "--store", str(bench.settings.store)]
    environment = os.environ | servers.environment | chosen
    workers = [subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) for _ in range(_WORKERS)]
    try:
        yield workers
    finally:
        for worker in workers:
            worker.terminate()
            worker.wait()


def _cycle(bench: Bench, workers: list[subprocess.Popen[bytes]], merchants: int) -> tuple[float, int]:
    """Seconds from the scheduler's start to the last flow's end, and the workers' most connections at once."""
    while asyncio.run(_busy(bench)):  # a job ends just after its flow does
        time.sleep(0.05)
    bench.database.close()
    with bench.database.connect(autocommit=True, application_name="observer") as observer:
        [(last_event, began)] = observer.execute("SELECT coalesce(max(id), 0), now() FROM catalog.data_flow_timeline")
        peak, finished, ended = 0, 0, began
        require(len(asyncio.run(enqueue_due_flows(bench.settings))["enqueued"]) == merchants, "flows were left out")
        while finished < merchants:
            require(all(worker.poll() is None for worker in workers), "a worker has died")
            for _ in range(10):  # counting the flows takes time from them
                time.sleep(0.05)
                [(connections,)] = observer.execute(_CONNECTIONS)
                peak = max(peak, connections)
            [(finished, ended)] = observer.execute(_PROGRESS, [last_event])
        return (ended - began).total_seconds(), peak


async def _busy(bench: Bench) -> bool:
    async with open_queue(bench.settings) as queue:
        return await queue.count("active") > 0
