"""A first load and two resyncs, from the feed file to the commit, beside a bare binary COPY of the same rows."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.feeds import write_feed
from benchmarks.load.bench import CHANGED, Bench, Cost, fresh_bench, require
from columnar_ingest.testing.servers import Servers

_TABLES = ("product", "sku", "attribute")
_CHUNK = 2**17


@dataclass(frozen=True)
class AgainstCopy:
    first_load: Cost
    copy: Cost
    resync: Cost
    identical: Cost


def against_copy(
    servers: Servers, products: int = 100_000, format: str = "shopify_csv", rounds: int = 3
) -> AgainstCopy:
    """The median of each, over `rounds` that each have a new database."""
    with tempfile.TemporaryDirectory() as folder:
        before = write_feed(Path(folder, "before"), products=products, format=format)
        after = write_feed(Path(folder, "after"), products=products, format=format, changed=CHANGED)
        costs = [_round(servers, products, format, before, after) for _ in range(rounds)]
    return AgainstCopy(*(sorted(kind, key=lambda cost: cost.seconds)[rounds // 2] for kind in zip(*costs, strict=True)))


def _round(servers: Servers, products: int, format: str, before: Path, after: Path) -> tuple[Cost, ...]:
    with fresh_bench(servers, format) as bench:
        bench.warm_up()
        flow = bench.add_flow("feed", 0)
        shutil.copyfile(before, flow.config["url"])
        first_load = bench.cost(lambda: require(bench.run(flow).counts.inserted == products, "products are missing"))
        copy = _bare_copy(bench)
        shutil.copyfile(after, flow.config["url"])
        resync = bench.cost(lambda: bench.run(flow))
        dearer = "FROM catalog.sku s JOIN bare.sku b USING (id) WHERE s.price = b.price + 1"
        [(changed,)] = bench.sql(f"SELECT count(DISTINCT s.product_id) {dearer}")
        require(changed == round(products * CHANGED), f"{changed} products have the new price")
        bench.require_changes(inserted=products, updated=changed)
        shutil.copyfile(after, flow.config["url"])
        identical = bench.cost(lambda: require(bench.run(flow).counts.unchanged == products, "products have changed"))
    return first_load, copy, resync, identical


def _bare_copy(bench: Bench) -> Cost:
    """The bytes are encoded beforehand, so this is the server's own cost and nothing else."""
    bench.sql("CREATE SCHEMA bare")
    with bench.database.connect() as connection:
        encoded = {}
        for table in _TABLES:
            connection.execute(f"CREATE TABLE bare.{table} (LIKE catalog.{table} INCLUDING ALL)")
            with connection.cursor().copy(f"COPY catalog.{table} TO STDOUT (FORMAT binary)") as rows:
                encoded[table] = memoryview(b"".join(rows))
        connection.commit()

        def copy() -> None:
            for table, data in encoded.items():
                with connection.cursor().copy(f"COPY bare.{table} FROM STDIN (FORMAT binary)") as rows:
                    for start in range(0, len(data), _CHUNK):
                        rows.write(data[start : start + _CHUNK])
            connection.commit()

        cost = bench.cost(copy)
    for table in _TABLES:
        require(not bench.sql(f"TABLE catalog.{table} EXCEPT ALL TABLE bare.{table} LIMIT 1"), f"{table} differs")
    return cost
