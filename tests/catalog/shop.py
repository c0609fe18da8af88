"""A merchant whose feed a test edits, and a window on what PostgreSQL holds of it."""

import asyncio
import json
import time
from contextlib import contextmanager, nullcontext

import psycopg

from columnar_ingest.catalog.database import Database
from columnar_ingest.catalog.flow import Flow
from columnar_ingest.catalog.registry import Registry
from columnar_ingest.catalog.settings import Settings
from tests.servers import sql


def item(number, *, group=None, price="10.00 EUR", **fields):
    """One SKU of a Google Merchant feed."""
    product = number if group is None else group
    return {"id": f"s{number}", "item_group_id": f"p{product}", "title": f"Thing {product}", "price": price, **fields}


def items(numbers, **fields):
    return [item(number, **fields) for number in numbers]


def xml(records, *, cut=False):
    """The last product before a `cut` does not count as having come, since it may have lost SKUs."""
    body = "".join(
        f"<item>{''.join(f'<g:{name}>{value}</g:{name}>' for name, value in record.items())}</item>\n"
        for record in records
    )
    ending = "<item><g:id>s" if cut else "</channel></rss>"
    return (
        f'<?xml version="1.0"?>\n<rss xmlns:g="http://base.google.com/ns/1.0" version="2.0"><channel>\n{body}{ending}'
    )


def no_lock(owner):
    return nullcontext()


class Shop:
    def __init__(self, database_url, folder, name="shop", **config):
        self.url, self.name, self.path = database_url, name, folder / f"{name}.feed"
        self.store = str(folder / "store")
        self.database = Database(database_url)
        self.registry = Registry(self.database)
        self.registry.add_merchant(name)
        self.path.touch()
        self.id = self.registry.add_flow(
            name, merchant=name, config={"client": "file", "url": str(self.path), **config}
        ).id
        self.database.close()

    def offer(self, records, *, cut=False):
        self.path.write_text(json.dumps(records) if isinstance(records, dict) else xml(records, cut=cut))
        return self

    def configure(self, **config):
        self.registry.update_flow(self.name, config={**self.registry.flow(self.name).config, **config})

    def flow(self, lock=no_lock, **settings):
        return Flow(
            self.registry.flow(self.name), self.database, lock=lock, settings=Settings(store=self.store, **settings)
        )

    def run(self, **options):
        return asyncio.run(self.flow().run(**options))

    def sync(self, records, *, cut=False):
        result = self.offer(records, cut=cut).run()
        assert result.status != "failed", result.message
        return result

    def approve(self, **options):
        return asyncio.run(self.flow().approve(**options))

    def column(self, table, expression, where="true"):
        """By external id."""
        statement = f"SELECT external_id, {expression} FROM catalog.{table} WHERE data_flow_id = {self.id} AND {where}"
        return dict(sql(self.url, statement))

    def live(self, table="product"):
        return set(self.column(table, "1", "archived_at IS NULL"))

    def versions(self):
        """Changes whenever any row of the three tables is written."""
        tables = ("product", "sku", "attribute")
        return {(t, *row) for t in tables for row in sql(self.url, f"SELECT ctid, xmin, xmax FROM catalog.{t}")}

    def events(self, columns="step, status"):
        return sql(
            self.url, f"SELECT {columns} FROM catalog.data_flow_timeline WHERE data_flow_id = {self.id} ORDER BY id"
        )

    def results(self):
        return [status for step, status in self.events() if step == "flow" and status != "started"]


def counts(result):
    return tuple(getattr(result.counts, name) for name in ("inserted", "updated", "unchanged", "archived", "rejected"))


def until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.03)
    return value


@contextmanager
def loads_stall(database_url):
    """Loads stop in the middle, after writing products and before writing SKUs. Yields a test for one that has."""
    waiting = "SELECT pid FROM pg_locks WHERE relation = 'catalog.sku'::regclass AND NOT granted"
    with psycopg.connect(database_url) as blocker:
        blocker.execute("LOCK catalog.sku IN SHARE MODE")
        yield lambda: blocker.execute(waiting).fetchall()


def writers(database_url):
    """How many transactions hold the writer's lock."""
    ours = "database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    return sql(database_url, f"SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted AND {ours}")[0][0]
