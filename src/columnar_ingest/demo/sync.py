"""The demo's second half: dealers' cars through a real worker into PostgreSQL, twice."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from datetime import datetime
from urllib.parse import urlencode

from columnar_ingest.catalog import reports
from columnar_ingest.catalog.database import Database
from columnar_ingest.catalog.migrations import migrate
from columnar_ingest.catalog.registry import Registry
from columnar_ingest.catalog.settings import Settings
from columnar_ingest.errors import CatalogError
from columnar_ingest.testing.servers import ServerError, Servers, temporary_servers
from columnar_ingest.worker.jobs import enqueue_due_flows

Say = Callable[[str], None]

_COUNTS = ("inserted", "updated", "unchanged", "archived", "rejected")
# The worker is here for the queued flows only, whatever the time of day.
_NEXT_LEAP_DAY = "0 0 29 2 *"


def sync_dealers(store: str, key: str, dealer_ids: Sequence[str], *, between: Callable[[], None], say: Say) -> bool:
    """Sync each dealer's share of the asset `key`, call `between`, and sync again. False if no servers can be had."""
    with ExitStack() as stack:
        try:
            servers = stack.enter_context(temporary_servers())
        except ServerError as error:
            say(f"The sync into PostgreSQL is skipped, since no servers can be had. {error}")
            say("The demo starts servers of its own: it needs PostgreSQL's programs and redis-server on the PATH.")
            return False
        database = stack.enter_context(Database(servers.database_url))
        migrate(database)
        registry = Registry(database)
        for dealer in dealer_ids:
            merchant = registry.add_merchant(f"dealer-{dealer}")
            config = {"client": "inventory", "url": f"{key}?{urlencode({'dealer_id': dealer})}"}
            registry.add_flow(f"cars-{dealer}", merchant=merchant.name, config=config)
        say(f"Started a private PostgreSQL and Redis. Each of {len(dealer_ids)} dealers is a merchant with one flow.")
        _pass("First sync", servers, database, store, say)
        between()
        _pass("Second sync", servers, database, store, say)
    return True


def _pass(title: str, servers: Servers, database: Database, store: str, say: Say) -> None:
    began: datetime = database.query("SELECT now()")[0]["now"]
    asyncio.run(enqueue_due_flows(Settings(database_url=servers.database_url, redis_url=servers.redis_url)))
    _run_worker(servers, store)
    say(f"{title}, by a worker process:")
    flows = sorted(Registry(database).flows(), key=lambda flow: flow.name)
    width = max(len(flow.name) for flow in flows)
    say(f"  {'flow':<{width}}" + "".join(f"{name:>11}" for name in _COUNTS) + "  result")
    for flow in flows:
        events = reports.timeline(database, flow)
        if not events or events[-1].status not in ("completed", "held"):
            raise CatalogError(f"Flow {flow.name} failed: {events[-1].message if events else 'it never ran'}")
        end = events[-1]
        counts = "".join(f"{end.details[name]:>11,}" for name in _COUNTS)
        say(f"  {flow.name:<{width}}{counts}  {end.status}, {end.details['completeness']}")
    [rows] = database.query(
        "SELECT count(*) FILTER (WHERE updated_at >= %s) AS written, count(*) AS total FROM catalog.product", [began]
    )
    say(f"  PostgreSQL wrote {rows['written']:,} of its {rows['total']:,} product rows.")


def _run_worker(servers: Servers, store: str) -> None:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("COLUMNAR_INGEST_")}
    worker = subprocess.run(
        [sys.executable, "-m", "columnar_ingest", "worker", "--burst", "--store", store],
        env=inherited | servers.environment | {"COLUMNAR_INGEST_SCHEDULE": _NEXT_LEAP_DAY},
        capture_output=True,
        text=True,
    )
    if worker.returncode:
        raise CatalogError(f"The worker failed:\n{worker.stderr}")
