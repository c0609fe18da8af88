"""Real worker processes."""

import asyncio
import re
import signal
import time
from itertools import pairwise

from columnar_ingest.worker import enqueue_flow
from columnar_ingest.worker.jobs import enqueue_due_flows
from columnar_ingest.worker.locks import EXECUTION_LOCK
from tests.catalog.shop import item, items, loads_stall, until, writers
from tests.servers import sql

# PostgreSQL's own record of when each transaction wrote, which owes nothing to the timeline.
WITNESS = """
CREATE TABLE writes (xid xid8 DEFAULT pg_current_xact_id(), at timestamptz DEFAULT clock_timestamp());
CREATE FUNCTION witness() RETURNS trigger LANGUAGE plpgsql AS
$$ BEGIN INSERT INTO public.writes DEFAULT VALUES; PERFORM pg_sleep(0.02); RETURN NULL; END $$;
CREATE TRIGGER witness BEFORE INSERT ON catalog.product EXECUTE FUNCTION witness();
CREATE TRIGGER witness AFTER INSERT ON catalog.sku EXECUTE FUNCTION witness();
"""


def test_three_workers_never_overlap_a_load_and_one_killed_in_mid_load_loses_nothing(cluster):
    limits = {"lock_lease": 4, "job_heartbeat": 5, "job_retry_delay": 0.1, "job_attempts": 10, "concurrency": 2}
    workers = {worker.pid: worker for worker in (cluster.start(**limits) for _ in range(3))}
    shops = {f"shop{n}": cluster.shop(f"shop{n}").offer(items(range(20 + n))) for n in range(30)}
    sql(cluster.url, WITNESS)
    cluster.until_workers(3)

    with loads_stall(cluster.url) as stalled:
        asyncio.run(enqueue_due_flows(cluster.settings(**limits)))
        [(backend,)] = until(stalled)
        victim, run_id, pid = re.match(r"flow (\w+), run (\S+) \(pid (\d+)", cluster.redis.get(EXECUTION_LOCK)).groups()
        workers[int(pid)].kill()
        killed = time.monotonic()
        until(lambda: stalled() not in ([], [(backend,)]))
        assert time.monotonic() - killed < 60
        assert sql(cluster.url, "SELECT count(*) FROM catalog.product") == [(0,)]
    done = "SELECT DISTINCT data_flow_id FROM catalog.data_flow_timeline WHERE step = 'flow' AND status = 'completed'"
    until(lambda: len(sql(cluster.url, done)) == 30)

    for table in ("product", "sku"):
        sizes = sql(cluster.url, f"SELECT count(*) FROM catalog.{table} GROUP BY data_flow_id ORDER BY data_flow_id")
        assert sizes == [(20 + n,) for n in range(30)]
    spans = sql(cluster.url, "SELECT min(at), max(at) FROM writes GROUP BY xid ORDER BY 1")
    assert len(spans) == 30
    assert all(earlier[1] < later[0] for earlier, later in pairwise(spans))
    told = shops[victim].events("flow_execution_id::text, step, status, left(message, 35)")
    assert (run_id, "load", "failed", "Interrupted: the process was killed") in told
    steps = "SELECT 1 FROM catalog.data_flow_timeline GROUP BY flow_execution_id, step"
    until(lambda: not sql(cluster.url, f"{steps} HAVING bool_and(status = 'started')"))


def test_the_plain_saq_command_runs_the_cron_and_stops_cleanly_in_mid_load(cluster):
    shop = cluster.shop("shop").offer([item(1)])
    with loads_stall(cluster.url) as stalled:
        command = ("saq", "-v", "columnar_ingest.worker.settings")
        worker = cluster.start(command, schedule="* * * * * */2", shutdown_grace=0.2)
        until(stalled)
        worker.send_signal(signal.SIGTERM)
        until(lambda: not cluster.redis.exists(EXECUTION_LOCK))
        assert writers(cluster.url) == 0
        assert worker.wait(60) == 0
    assert (shop.live(), shop.results()) == (set(), ["failed"])
    assert not asyncio.run(enqueue_flow("shop", settings=cluster.settings())), "it went back on the queue"
    assert "Worker starting" in cluster.logs()
    assert re.search(r":(\w+)@", cluster.url)[1] not in cluster.logs()


def test_flow_run_waits_for_the_same_lock_and_leaves_the_queue_when_terminated(cluster):
    shop = cluster.shop("shop").offer([item(1)])
    cluster.redis.set(EXECUTION_LOCK, "a worker")
    command = cluster.start(("columnar_ingest", "flow", "run", "shop"))
    until(lambda: "held by a worker" in cluster.logs())
    command.terminate()
    assert command.wait(60) == 1
    assert (shop.live(), shop.results(), cluster.redis.keys()) == (set(), ["failed"], [EXECUTION_LOCK])
