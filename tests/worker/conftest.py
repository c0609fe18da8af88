import os
import subprocess
import sys

import pytest
import redis

from columnar_ingest.catalog.settings import Settings
from tests.catalog.shop import Shop, until
from tests.servers import database_url, redis_url, servers  # noqa: F401

NEVER = "0 0 29 2 *"


class Cluster:
    """Shops, and real worker processes that share a database, a Redis and a store."""

    def __init__(self, database_url, redis_url, folder):  # noqa: F811
        self.url, self.folder = database_url, folder
        self.redis = redis.from_url(redis_url, decode_responses=True)
        self.values = {"database_url": database_url, "redis_url": redis_url, "store": str(folder / "store")}
        self.values["schedule"] = NEVER
        self.processes = []

    def shop(self, name, **config):
        return Shop(self.url, self.folder, name, **config)

    def settings(self, **more):
        return Settings(**self.values | more)

    def start(self, command=("columnar_ingest", "worker"), **more):
        variables = {f"COLUMNAR_INGEST_{name.upper()}": str(value) for name, value in (self.values | more).items()}
        with (self.folder / f"{len(self.processes)}.log").open("w") as log:
            process = subprocess.Popen([sys.executable, "-m", *command], env=os.environ | variables, stderr=log)
        self.processes.append(process)
        return process

    def until_workers(self, number):
        until(lambda: self.redis.zcard("saq:columnar-ingest:stats") >= number)

    def logs(self):
        return "".join(path.read_text() for path in sorted(self.folder.glob("*.log")))


@pytest.fixture
def cluster(database_url, redis_url, tmp_path):  # noqa: F811
    cluster = Cluster(database_url, redis_url, tmp_path)
    yield cluster
    for process in cluster.processes:
        process.kill()
        process.wait()
    cluster.redis.close()
    print(cluster.logs())
