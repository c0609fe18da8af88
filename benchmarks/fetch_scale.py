"""Time and peak memory of landing much at once, from an origin with no latency, beside dlt's REST client.

dlt only counts its records; we also judge and store ours.

    python -m benchmarks.fetch_scale [pages] [large] [tiny] [--scale 1] [--rounds 1]
"""

import argparse
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from benchmarks import fetch
from benchmarks.measure import Measured, interleaved

WORKERS = 16
# Responses, and records in each. A record is about 115 bytes.
CASES = {"pages": (20_000, fetch.SIZE), "large": (1, 1_750_000), "tiny": (50_000, 1)}


def compare(case: str, *, scale: float = 1, rounds: int = 1) -> dict[str, Measured]:
    """`pages` is one query with many pages; in the other cases each response is a query."""
    responses, size = CASES[case]
    responses, size = (1, round(size * scale)) if responses == 1 else (round(responses * scale), size)
    with fetch.origin(responses, 0, size) as url:
        if case == "pages":
            runs = interleaved(rounds, url, responses, WORKERS, ours=fetch.ours, dlt=fetch.dlt_sharded)
        else:
            runs = interleaved(rounds, [f"{url}?offset={n * size}" for n in range(responses)], ours=ours, dlt=dlt)
    fetch.require_all(runs, responses * size)
    return runs


def ours(urls: list[str]) -> Callable[[], int]:
    return fetch.landing(urls, total=False, concurrency=WORKERS)  # the origin's total is that of all the queries


def dlt(urls: list[str]) -> Callable[[], int]:
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    from dlt.sources.helpers.rest_client import RESTClient

    own = threading.local()

    def connect() -> None:
        own.client = RESTClient(urls[0])
        own.client.session.trust_env = False

    def count(url: str) -> int:
        return len({car["vin"] for car in own.client.get(url).json()["cars"]})

    def work() -> int:
        with ThreadPoolExecutor(WORKERS, initializer=connect) as pool:
            return sum(pool.map(count, urls))

    return work


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="|".join(CASES))
    parser.add_argument("--scale", type=float, default=1, help="a factor for the amount of data")
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()!r}")
    for case in arguments.cases:
        for name, run in compare(case, scale=arguments.scale, rounds=arguments.rounds).items():
            print(f"{case}, {name}: {run}")


if __name__ == "__main__":
    main()
