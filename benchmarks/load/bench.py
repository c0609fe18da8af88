"""What the load benchmarks share: a fresh database, flows over generated feeds, and a stopwatch."""

import asyncio
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from threading import Event
from typing import Any
from uuid import uuid4

from benchmarks.feeds import write_feed
from columnar_ingest.catalog import Database, DataFlow, Flow, FlowResult, Registry, Settings
from columnar_ingest.catalog.flow import extract
from columnar_ingest.catalog.migrations import migrate
from columnar_ingest.catalog.model import Mapped
from columnar_ingest.catalog.transform import transform
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.testing.servers import Servers
from columnar_ingest.worker import RedisLock
from columnar_ingest.worker.connection import connect

CHANGED = 0.01


@dataclass(frozen=True)
class Cost:
    seconds: float
    wal_bytes: int


class Bench:
    def __init__(self, servers: Servers, url: str, folder: Path, format: str) -> None:
        self.url, self.folder, self.format = url, folder, format
        self.database = Database(url)
        self.settings = Settings(database_url=url, redis_url=servers.redis_url, store=str(folder / "store"))
        migrate(self.database)

    def sql(self, statement: Any) -> list[Any]:
        with self.database.connect(autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def offer(self, name: str, products: int, *, changed: float = 0.0, seed: int = 0) -> Path:
        return write_feed(self.folder / name, products=products, format=self.format, changed=changed, seed=seed)

    def add_flow(self, name: str, products: int, *, seed: int = 0) -> DataFlow:
        registry = Registry(self.database)
        config = {"client": "file", "url": str(self.offer(name, products, seed=seed))}
        return registry.add_flow(name, merchant=registry.add_merchant(name).name, config=config)

    def run(self, flow: DataFlow) -> FlowResult:
        async def run() -> FlowResult:
            async with connect(self.settings) as redis:
                lock = RedisLock.for_execution(redis, self.settings)
                return await Flow(flow, self.database, lock=lock, settings=self.settings).run()

        result = asyncio.run(run())
        require(result.status == "completed", result.message)
        return result

    def mapped(self, flow: DataFlow) -> Mapped:
        """The flow's first two steps alone."""
        config = flow.parsed_config()
        snapshot = extract(config, Partitions(self.settings.store), flow.raw_key, cancel=Event()).land()
        return asyncio.run(transform(snapshot, config, now=datetime.now(UTC), parallelism=2))

    def warm_up(self) -> None:
        """Start-up is not measured."""
        self.run(self.add_flow("warm-up", 100))
        self.sql("TRUNCATE catalog.product, catalog.sku, catalog.attribute, catalog.merchant CASCADE")

    def require_changes(self, **products: int) -> None:
        """The change feed has each kind of change for that many products."""
        ours = "data_flow_id IN (SELECT id FROM catalog.data_flow)"
        found = dict(self.sql(f"SELECT kind, count(DISTINCT product_id) FROM catalog.change WHERE {ours} GROUP BY 1"))
        require(found == {kind: count for kind, count in products.items() if count}, f"the change feed has {found}")

    def settle(self) -> None:
        """What an hour between syncs brings. After a checkpoint, the first change to a page logs all of it."""
        self.sql("VACUUM ANALYZE")
        self.sql("CHECKPOINT")

    def cost(self, work: Callable[[], object]) -> Cost:
        self.settle()
        position = "SELECT pg_current_wal_insert_lsn() - '0/0'"
        [(wal,)], began = self.sql(position), time.perf_counter()
        work()
        return Cost(time.perf_counter() - began, int(self.sql(position)[0][0] - wal))


@contextmanager
def fresh_bench(servers: Servers, format: str) -> Iterator[Bench]:
    name, admin = f"bench_{uuid4().hex}", Database(servers.database_url)
    with admin.connect(autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    try:
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(servers, f"{servers.database_url.rpartition('/')[0]}/{name}", Path(folder), format)
            with bench.database:
                yield bench
    finally:
        with admin.connect(autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


def require(condition: object, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)
