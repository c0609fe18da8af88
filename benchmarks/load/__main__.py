import argparse

from benchmarks.feeds import FORMATS
from benchmarks.load.copy import against_copy
from benchmarks.load.cycle import hourly_cycle
from benchmarks.load.peers import against_peers
from benchmarks.tracked import scaled
from columnar_ingest.testing.servers import temporary_servers


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.load", description="Time the product sync.")
    parser.add_argument("--only", choices=["copy", "peers", "cycle"])
    parser.add_argument("--products", type=int, default=scaled(100_000))
    parser.add_argument("--merchants", type=int, default=max(1, scaled(500)))
    parser.add_argument("--rounds", type=int, default=3, help="of the comparison with COPY; medians are shown")
    parser.add_argument("--format", choices=FORMATS, default="shopify_csv")
    options = parser.parse_args()

    with temporary_servers() as servers:
        if options.only in (None, "copy"):
            costs = against_copy(servers, options.products, options.format, options.rounds)
            first, copy, resync, same = costs.first_load, costs.copy, costs.resync, costs.identical
            _show("bare COPY", copy.seconds)
            _show("first load", first.seconds, f"{first.seconds / copy.seconds:.2f}x COPY (at most 2)")
            _show("resync", resync.seconds, f"{resync.seconds / copy.seconds:.2f}x COPY (at most 0.4)")
            _show("identical file", same.seconds, f"{same.seconds / copy.seconds:.2f}x COPY (at most 0.1)")
            share = resync.wal_bytes / first.wal_bytes
            print(f"resync's WAL         {resync.wal_bytes / 1e6:7.1f} MB {share:.1%} of the first load's (under 10%)")
        if options.only in (None, "peers"):
            times = against_peers(servers, options.products, options.format)
            _show("resync from frames", times.ours)
            _show("  dlt", times.dlt, f"{times.dlt / times.ours:.1f}x ours (at least 5)")
            _show("  SQLAlchemy", times.sqlalchemy, f"{times.sqlalchemy / times.ours:.1f}x ours (at least 15)")
        if options.only in (None, "cycle"):
            cycle = hourly_cycle(servers, options.merchants, format=options.format)
            _show("hourly cycle", cycle.ours, f"{cycle.peak_connections} connections (at most 10)")
            _show("  SQLAlchemy", cycle.sqlalchemy, f"{cycle.sqlalchemy / cycle.ours:.1f}x ours (at least 5)")


def _show(what: str, seconds: float, remark: str = "") -> None:
    print(f"{what:21}{seconds:7.2f} s  {remark}".rstrip(), flush=True)


if __name__ == "__main__":
    main()
