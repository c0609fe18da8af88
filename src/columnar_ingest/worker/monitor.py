"""A worker's `/health` and `/metrics`. They are served by threads, so they answer even if the worker is stuck."""

import asyncio
import json
import socket
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Generic, TypeVar

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from columnar_ingest.catalog.database import Database
from columnar_ingest.catalog.diagnosis import FlowState, standings
from columnar_ingest.catalog.flow import FlowResult
from columnar_ingest.errors import ConfigurationError, IngestError
from columnar_ingest.threads import in_background
from columnar_ingest.worker.connection import explained
from columnar_ingest.worker.jobs import FlowQueue
from columnar_ingest.worker.locks import RedisLock

T = TypeVar("T")

ANSWER_WITHIN = 3.0

_PREFIX = "columnar_ingest_"
_WAITS = (0.01, 0.1, 1, 5, 15, 60, 300, 900, 3600, 14400)


class _Probe(Generic[T]):
    """A question to a server. Requests share one that is still open, so they do not pile up behind a silent server."""

    def __init__(self, server: str, ask: Callable[[], Future[T]]) -> None:
        self._server, self._ask = server, ask
        self._open: Future[T] | None = None
        self._mutex = threading.Lock()

    def start(self) -> Callable[[], T]:
        """Returns what waits for the answer."""
        with self._mutex:
            if self._open is None or self._open.done():
                self._open = self._ask()
            return partial(self._answer, self._open)

    def _answer(self, asked: Future[T]) -> T:
        try:
            return asked.result(ANSWER_WITHIN)
        except TimeoutError:
            raise IngestError(f"{self._server} gave no answer within {ANSWER_WITHIN:g} seconds.") from None


class Monitor(Collector):
    """Of the worker on the running event loop. `is_stopping` says whether that has been told to end."""

    def __init__(self, queue: FlowQueue, database: Database, is_stopping: Callable[[], bool]) -> None:
        self._queue, self._is_stopping, self._loop = queue, is_stopping, asyncio.get_running_loop()
        writable = "SELECT current_setting('transaction_read_only') = 'off' AS writable"
        self._postgres = _Probe("PostgreSQL", lambda: in_background(lambda: database.query(writable)[0]["writable"]))
        self._flows = _Probe("PostgreSQL", lambda: in_background(lambda: standings(database)))
        self._redis = _Probe("Redis, or the worker's event loop,", lambda: self._on_loop(self._queue_state()))
        self.registry = CollectorRegistry()
        self.registry.register(self)
        self._results = Counter(
            f"{_PREFIX}flow_runs", "Runs that this worker has ended.", ["flow", "status"], registry=self.registry
        )
        self._waits = Histogram(
            f"{_PREFIX}lock_wait_seconds", "This worker's waits for the lock.", buckets=_WAITS, registry=self.registry
        )

    def ended(self, flow: str, result: FlowResult) -> None:
        self._results.labels(flow, result.status).inc()

    def waited(self, seconds: float) -> None:
        self._waits.observe(seconds)

    def problems(self) -> list[str]:
        """Why the worker cannot work. A flow that fails is no reason."""
        found = ["The worker is stopping."] if self._is_stopping() else []
        if self._queue.dequeue_error:
            found.append(f"No job can be taken from Redis: {self._queue.dequeue_error}")
        for answer in (self._postgres.start(), self._redis.start()):
            try:
                if not answer():
                    found.append("PostgreSQL is read-only.")
            except IngestError as error:
                found.append(str(error))
        return found

    def collect(self) -> Iterator[Metric]:
        """What a silent server cannot tell is left out."""
        flows, queue = self._flows.start(), self._redis.start()
        up = _gauge("server_up", "Whether the server answered this scrape.", "server")
        answered = set()
        with suppress(IngestError):
            yield from self._of_flows(flows)
            answered.add("postgresql")
        with suppress(IngestError):
            for name, (meaning, value) in queue().items():
                yield GaugeMetricFamily(_PREFIX + name, meaning, value)
            answered.add("redis")
        for server in ("postgresql", "redis"):
            up.add_metric([server], server in answered)
        yield up

    def _of_flows(self, answer: Callable[[], list[FlowState]]) -> Iterator[Metric]:
        now = datetime.now(UTC)
        stale_before = self._queue.settings.stale_before(now)
        families = [
            age := _gauge("flow_freshness_seconds", "The age of a flow's data; +Inf if it has none.", "flow"),
            stale := _gauge("flow_stale", "Whether that is too old, for a flow that is scheduled.", "flow"),
            scheduled := _gauge("flow_scheduled", "Whether workers run the flow.", "flow"),
            last := _gauge("flow_last_result", "1 for the result of a flow's latest run.", "flow", "status"),
        ]
        for one in answer():
            flow = one.flow
            age.add_metric([flow.name], (now - flow.synced_at).total_seconds() if flow.synced_at else float("inf"))
            stale.add_metric([flow.name], one.is_stale(stale_before))
            scheduled.add_metric([flow.name], not flow.unscheduled_because)
            for status in ("completed", "short", "held", "failed"):
                last.add_metric([flow.name, status], one.result == status)
        yield from families

    async def _queue_state(self) -> dict[str, tuple[str, int]]:
        queue = self._queue
        with explained():
            lock = await RedisLock.for_execution(queue.redis, queue.settings).state()
            return {
                "queue_depth": ("Jobs that wait for a worker.", await queue.count("queued")),
                "jobs_active": ("Jobs that all workers are running.", await queue.count("active")),
                "lock_held": ("Whether anybody holds the lock.", lock.holder is not None),
                "lock_waiters": ("Runs that wait for the lock.", len(lock.waiting)),
            }

    def _on_loop(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(_PREFIX + name, meaning, labels=labels)


@contextmanager
def serving(monitor: Monitor, host: str, port: int) -> Iterator[int]:
    """Serve during the block. Yields the port, which the system chooses if `port` is 0."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, kind, body = _page(monitor, self.path.partition("?")[0], self.headers.get("Accept", ""))
            with suppress(OSError):  # the client has gone
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else body)

        do_HEAD = do_GET

        def log_message(self, *_: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise ConfigurationError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Choose another --port or --host."
        ) from None
    with server:
        in_background(partial(server.serve_forever, 0.1))
        try:
            yield server.server_port
        finally:
            server.shutdown()


def _page(monitor: Monitor, path: str, accept: str) -> tuple[HTTPStatus, str, bytes]:
    if path == "/metrics":
        encode, kind = choose_encoder(accept)
        return HTTPStatus.OK, kind, encode(monitor.registry)
    if path == "/health":
        problems = monitor.problems()
        body = json.dumps({"status": "failing" if problems else "ok", "problems": problems}).encode()
        return HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK, "application/json", body
    return HTTPStatus.NOT_FOUND, "text/plain", b"There are /health and /metrics.\n"
