import argparse

from benchmarks.feeds import FORMATS
from benchmarks.load import against_copy, against_peers, hourly_cycle
from columnar_ingest.testing.servers import temporary_servers


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.load", description="Time the product sync.")
    parser.add_argument("--only", choices=["copy", "peers", "cycle"])
    parser.add_argument("--products", type=int, default=100_000)
    parser.add_argument("--merchants", type=int, default=500)
    parser.add_argument("--format", choices=FORMATS, default="shopify_csv")
    options = parser.parse_args()

    with temporary_servers() as servers:
        if options.only in (None, "copy"):
            costs = against_copy(servers, options.products, options.format)
            first, copy, resync = costs.first_load, costs.copy, costs.resync
            print(f"bare COPY            {copy.seconds:7.2f} s")
            print(f"first load           {first.seconds:7.2f} s  {first.seconds / copy.seconds:.2f}x COPY (at most 2)")
            print(
                f"resync               {resync.seconds:7.2f} s  {resync.seconds / copy.seconds:.2f}x COPY (at most 0.4)"
            )
            share = resync.wal_bytes / first.wal_bytes
            print(f"resync's WAL         {resync.wal_bytes / 1e6:7.1f} MB {share:.1%} of the first load's (under 10%)")
        if options.only in (None, "peers"):
            times = against_peers(servers, options.products, options.format)
            print(f"resync from frames   {times.ours:7.2f} s")
            print(f"  dlt                {times.dlt:7.2f} s  {times.dlt / times.ours:.1f}x ours (at least 5)")
            print(
                f"  SQLAlchemy         {times.sqlalchemy:7.2f} s  {times.sqlalchemy / times.ours:.1f}x ours (at least 15)"
            )
        if options.only in (None, "cycle"):
            cycle = hourly_cycle(servers, options.merchants, format=options.format)
            print(f"hourly cycle         {cycle.ours:7.2f} s  {cycle.peak_connections} connections (at most 10)")
            print(
                f"  SQLAlchemy         {cycle.sqlalchemy:7.2f} s  {cycle.sqlalchemy / cycle.ours:.1f}x ours (at least 15)"
            )


if __name__ == "__main__":
    main()
