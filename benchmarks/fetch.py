"""Landing generated pages from a slow origin, beside dlt's REST client and the ideal: pages × latency ÷ workers.

dlt's paginators go one page at a time. Its best, which is measured here, is a range of offsets for each thread,
cut by hand from a total that is known beforehand. It only counts its records; we also judge and store ours.

    python -m benchmarks.fetch [--pages 2000] [--rounds 3] [--sequential]
"""

import argparse
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from multiprocessing.connection import Connection
from typing import Any

import orjson

from benchmarks.measure import Measured, interleaved

SIZE = 50


@dataclass(frozen=True)
class Comparison:
    ideal: float
    runs: dict[str, Measured]


def compare(
    pages: int = 2000, latency: float = 0.05, workers: int = 16, *, rounds: int = 1, sequential: bool = False
) -> Comparison:
    """`sequential` adds dlt's client as it comes, which takes pages × latency."""
    contenders = {"columnar-ingest": ours, "dlt": dlt_sharded} | ({"dlt, one thread": dlt_plain} if sequential else {})
    with origin(pages, latency) as url:
        runs = interleaved(rounds, url, pages, workers, **contenders)
    require_all(runs, pages * SIZE)
    return Comparison(pages * latency / workers, runs)


def require_all(runs: dict[str, Measured], records: int) -> None:
    for name, run in runs.items():
        if run.result != records:
            raise AssertionError(f"{name} got {run.result:,} of {records:,} records.")


def ours(url: str, pages: int, workers: int) -> Callable[[], int]:
    from columnar_ingest.http import Offset

    return landing([url], paging=Offset("offset", size_param="limit", size=SIZE), total="total", concurrency=workers)


def landing(urls: list[str], **options: Any) -> Callable[[], int]:
    """Work that lands a day of these queries in a new store, and gives its distinct records if it is complete."""
    import columnar_ingest.store.blobs  # noqa: F401  # start-up, as dlt's imports are
    from columnar_ingest.http import Request
    from columnar_ingest.raw.landing import land
    from columnar_ingest.raw.source import Source
    from columnar_ingest.store.partitions import Partitions

    source = Source("cars", lambda: map(Request, urls), records="cars", record_id="vin", **options)

    def work() -> int:
        with tempfile.TemporaryDirectory() as store:
            footer = land(source, source.build_requests(), Partitions(store), "a/us/raw/a", date(2026, 1, 1), inputs={})
        return footer.raw.distinct if footer.verdict == "complete" else 0

    return work


def dlt_sharded(url: str, pages: int, workers: int) -> Callable[[], int]:
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    from dlt.sources.helpers.rest_client import RESTClient
    from dlt.sources.helpers.rest_client.paginators import OffsetPaginator

    def shard(number: int) -> set[str]:
        start, end = (pages * edge // workers * SIZE for edge in (number, number + 1))
        paginator = OffsetPaginator(SIZE, offset=start, maximum_offset=end, total_path=None)
        client = RESTClient(url, paginator=paginator, data_selector="cars")
        client.session.trust_env = False
        return {car["vin"] for page in client.paginate() for car in page}

    def work() -> int:
        with ThreadPoolExecutor(workers) as pool:
            return len(set().union(*pool.map(shard, range(workers))))

    return work


def dlt_plain(url: str, pages: int, workers: int) -> Callable[[], int]:
    return dlt_sharded(url, pages, 1)


@contextmanager
def origin(pages: int, latency: float, size: int = SIZE) -> Iterator[str]:
    """The URL of an origin in another process, so that it takes no turns with the client's threads."""
    context = multiprocessing.get_context("spawn")
    here, there = context.Pipe()
    process = context.Process(target=_serve, args=(there, pages, latency, size), daemon=True)
    process.start()
    there.close()
    try:
        yield here.recv()
    finally:
        process.kill()
        process.join()


def _serve(pipe: Connection, pages: int, latency: float, size: int) -> None:
    from columnar_ingest.testing import Origin

    def car(number: int) -> dict[str, object]:
        dealer = {"id": f"D{number % 300:04}", "name": f"Generated dealer {number % 300}"}
        return {"vin": f"GEN{number:014}", "model": f"Model {number % 23}", "price": 20_000 + number, "dealer": dealer}

    bodies = [
        orjson.dumps({"total": pages * size, "cars": [car(number) for number in range(start, start + size)]})
        for start in range(0, pages * size, size)
    ]
    bodies.append(orjson.dumps({"total": pages * size, "cars": []}))
    with Origin(latency=latency) as served:
        pipe.send(served.add("/cars", lambda request: bodies[int(request.params["offset"]) // size]))
        pipe.recv()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pages", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sequential", action="store_true", help="also run dlt's client on one thread")
    result = compare(**vars(parser.parse_args()))
    print(f"ideal: {result.ideal:.2f} s")
    for name, run in result.runs.items():
        print(f"{name}: {run.seconds / result.ideal:.2f}× the ideal; {run}")


if __name__ == "__main__":
    main()
