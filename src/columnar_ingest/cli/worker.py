"""`worker`: the hourly sync."""

import logging

import click

from columnar_ingest.cli._common import store_option


@click.command("worker", epilog="Example: columnar-ingest worker --port 9464")
@click.option("--concurrency", type=click.IntRange(1), help="Flows in progress at once.  [default: 4]")
@click.option("--burst", is_flag=True, help="Exit when the queue is empty.")
@click.option("--port", type=click.IntRange(0, 65535), help="Serve /health and Prometheus /metrics on this port.")
@click.option("--host", metavar="ADDRESS", help="Where --port listens.  [default: 127.0.0.1]")
@store_option
def command(concurrency: int | None, burst: bool, port: int | None, host: str | None, store: str | None) -> None:
    """Sync every merchant's flows on the hour, and whatever is enqueued, until stopped."""
    import asyncio

    from columnar_ingest.catalog.settings import Settings
    from columnar_ingest.worker.process import work

    if host is not None and port is None:
        raise click.UsageError("--host needs --port.")
    given = {"concurrency": concurrency, "store": store}
    settings = Settings(**{name: value for name, value in given.items() if value})
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", force=True)
    logging.getLogger("columnar_ingest.worker").setLevel(logging.INFO)
    asyncio.run(work(settings, burst=burst, address=None if port is None else (host or "127.0.0.1", port)))
