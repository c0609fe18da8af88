"""A worker's /health and /metrics."""

import asyncio
import re
import socket

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from columnar_ingest.catalog import Database
from columnar_ingest.cli import main
from columnar_ingest.worker import enqueue_flow, monitor
from columnar_ingest.worker.connection import redis_client
from columnar_ingest.worker.jobs import FlowQueue
from columnar_ingest.worker.locks import EXECUTION_LOCK
from tests.catalog.shop import item, until
from tests.relay import Relay


def get(port, path):
    return httpx.get(f"http://127.0.0.1:{port}{path}", timeout=60, trust_env=False)


def metrics(port):
    families = text_string_to_metric_families(get(port, "/metrics").text)
    return {
        (one.name.removeprefix("columnar_ingest_"), *one.labels.values()): one.value
        for family in families
        for one in family.samples
    }


def test_a_worker_serves_freshness_results_lock_waits_and_queue_depth_on_loopback(cluster):
    odd = 'a"} 1 \\n é'
    cluster.shop(odd).offer([item(1)])
    cluster.shop("empty")
    cluster.redis.set(EXECUTION_LOCK, "somebody")
    for name in (odd, "empty"):
        asyncio.run(enqueue_flow(name, settings=cluster.settings()))
    worker = cluster.start(("columnar_ingest", "worker", "--port", "0", "--concurrency", "1"))
    port = until(lambda: re.search(r"on 127\.0\.0\.1 port (\d+)", cluster.logs()))[1]

    waiting = until(lambda: (found := metrics(port)).get(("lock_waiters",)) and found)
    assert [waiting[name,] for name in ("queue_depth", "jobs_active", "lock_held")] == [1, 1, 1]
    cluster.redis.delete(EXECUTION_LOCK)
    until(lambda: metrics(port).get(("flow_runs_total", "empty", "failed")))
    done = metrics(port)
    assert done["flow_runs_total", odd, "completed"] == done["flow_last_result", odd, "completed"] == 1
    assert (done["flow_last_result", "empty", "failed"], done["flow_last_result", odd, "failed"]) == (1, 0)
    assert 0 < done["flow_freshness_seconds", odd] < 300
    assert done["flow_freshness_seconds", "empty"] == float("inf")
    assert (done["lock_wait_seconds_count",], done["queue_depth",]) == (1, 0)
    assert get(port, "/health").json() == {"status": "ok", "problems": []}
    assert get(port, "/").status_code == 404
    worker.terminate()
    assert worker.wait(60) == 0


@pytest.mark.parametrize(
    ("trouble", "named", "up"),
    [
        ("database_url", "PostgreSQL", (0, 1)),
        ("redis_url", "Redis", (1, 0)),
        ("stuck", "event loop", (1, 0)),
        ("stopping", "stopping", (1, 1)),
    ],
)
def test_health_fails_and_metrics_go_on_when_the_worker_cannot_work(cluster, monkeypatch, trouble, named, up):
    monkeypatch.setattr(monitor, "ANSWER_WITHIN", 1.5)

    def look(port):
        health, found = get(port, "/health"), metrics(port)
        assert health.status_code == 503
        assert named in " ".join(health.json()["problems"])
        assert (found["server_up", "postgresql"], found["server_up", "redis"]) == up

    async def watch(settings):
        with Database(settings.url("database_url")) as database:
            async with redis_client(settings) as redis:
                watched = monitor.Monitor(FlowQueue(redis, settings), database, lambda: trouble == "stopping")
                with monitor.serving(watched, "127.0.0.1", 0) as port:
                    look(port) if trouble == "stuck" else await asyncio.to_thread(look, port)
                    await asyncio.sleep(0.1)

    silent = trouble if trouble.endswith("_url") else None
    with Relay(cluster.values[silent or "redis_url"]) as relay:
        relay.silence()
        asyncio.run(watch(cluster.settings(**{silent: relay.url} if silent else {})))


def test_a_port_that_is_taken_is_named(cluster, monkeypatch, capsys):
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    for name, value in cluster.values.items():
        monkeypatch.setenv(f"COLUMNAR_INGEST_{name.upper()}", value)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["worker", "--burst", "--port", str(taken.getsockname()[1])]) == 1
    assert "Choose another --port" in capsys.readouterr().err
    assert main(["worker", "--host", "127.0.0.1"]) == 2
