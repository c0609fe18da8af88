"""A product flow, from a generated feed file to the commit, on private servers."""

import os
import subprocess
import sys
from contextlib import ExitStack

from benchmarks.load.bench import CHANGED, fresh_bench, require
from benchmarks.tracked import Tracked, scaled
from columnar_ingest.testing.servers import temporary_servers


class _Flow(Tracked):
    def setup(self) -> None:
        self.stack, self.products = ExitStack(), scaled(100_000)
        self.servers = self.stack.enter_context(temporary_servers())
        self.bench = self.stack.enter_context(fresh_bench(self.servers, "shopify_csv"))
        self.bench.warm_up()
        self.flow = self.bench.add_flow("shop", self.products)

    def teardown(self) -> None:
        self.stack.close()


class FirstLoad(_Flow):
    def _work(self) -> None:
        require(self.bench.run(self.flow).counts.inserted == self.products, "Not every product was loaded.")


class Resync(_Flow):
    def setup(self) -> None:
        super().setup()
        settings = {
            "COLUMNAR_INGEST_DATABASE_URL": self.bench.url,
            "COLUMNAR_INGEST_REDIS_URL": self.servers.redis_url,
            "COLUMNAR_INGEST_STORE": str(self.bench.settings.store),
        }
        # In another process, so that the first load's memory is not taken for the resync's.
        command = [sys.executable, "-m", "columnar_ingest", "flow", "run", "shop"]
        subprocess.run(command, env=os.environ | settings, check=True, capture_output=True)
        self.bench.offer("shop", self.products, changed=CHANGED)
        self.bench.settle()

    def _work(self) -> None:
        require(0 < self.bench.run(self.flow).counts.updated < self.products, "The resync did not follow the change.")
