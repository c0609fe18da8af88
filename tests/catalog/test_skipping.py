"""Whatever befalls a shop, a flow that skips what it can ends each step as one that maps every feed in full."""

import asyncio
import json
import random
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from benchmarks.feeds import catalogue
from benchmarks.platforms import FORMATS
from columnar_ingest.catalog import flow as flow_module
from columnar_ingest.catalog import recall, settled
from columnar_ingest.catalog.load import ahead
from columnar_ingest.catalog.load.incoming import hashed
from columnar_ingest.catalog.transform import transform
from columnar_ingest.errors import CatalogError
from tests.catalog.feeds import NOW, config_of, snapshot_of
from tests.catalog.formats.test_real_feeds import MAPPINGS
from tests.catalog.shop import Shop, item
from tests.catalog.test_recall import contents
from tests.catalog.test_settled import later
from tests.servers import sql


@pytest.fixture(autouse=True)
def every_feed_is_large(monkeypatch):
    monkeypatch.setattr(recall, "LEAST_ROWS", 1)
    monkeypatch.setattr(ahead, "LEAST_PRODUCTS", 1)


def no_lock_to_be_had(owner):
    raise OSError("No lock.")


class Twins:
    """Two flows of one feed. The second forgets before each step what would let it skip."""

    def __init__(self, shops, rng, patch):
        self.shops, self.rng, self.patch = shops, rng, patch
        self.hours, self.mapped, self.ways = 0, [], Counter()
        self.feed = [item(number, group=number // 2, price="10.00", availability="in stock") for number in range(60)]
        for hour, record in enumerate(self.feed[:8:2], start=1):
            dates = "/".join(f"{datetime.now(UTC) + timedelta(hours=h - 0.5):%FT%T}" for h in (hour, hour + 2))
            record.update(sale_price="8.00", sale_price_effective_date=dates)
        patch.setattr(flow_module, "hashed", lambda batches: self.mapped.append(batches) or hashed(batches))

    def both(self, step):
        def outcome(shop):
            self.mapped.clear()
            try:
                result = step(shop)
            except CatalogError as error:
                return type(error)
            told = result.message if result.status == "held" else ""  # the others name the run or the file
            return replace(result, flow_execution_id=None, examples={}, error=None, message=told)

        ours, whole = self.shops
        sql(whole.url, f"UPDATE catalog.data_flow SET settled = NULL WHERE id = {whole.id}")
        theirs, all_mapped = outcome(whole), self._products_mapped()
        assert (outcome(ours), contents(ours)) == (theirs, contents(whole))
        if self._products_mapped() < all_mapped:
            self.ways["partly" if self.mapped else "not at all"] += 1

    def _products_mapped(self):
        return sum(batch.products.height for batches in self.mapped for batch in batches)

    def sync(self, feed=None, *, cut=False):
        self.both(lambda shop: shop.offer(feed or self.feed, cut=cut).run())

    def edit(self, **fields):
        self.rng.choice(self.feed[8:]).update(fields or {"price": f"{self.rng.uniform(9, 12):.2f}"})

    def wait(self, hours):
        self.hours += hours
        self.patch.setattr(flow_module, "datetime", later(timedelta(hours=self.hours)))

    def configure(self, **config):
        for shop in self.shops:
            shop.configure(**config)

    def by_hand(self, statement, table, state="IS NULL"):
        """To one of the table's rows whose `archived_at` is so."""
        key = self.rng.choice(sorted(self.shops[0].column(table, "1", f"archived_at {state}")))
        sql(self.shops[0].url, f"{statement.format(f'catalog.{table}')} WHERE external_id = '{key}'")

    def absurd(self):
        self.sync([{**record, "price": "1000.00"} for record in self.feed])


def a_sale_begins_or_ends(twins):
    for _ in range(3):
        twins.wait(1), twins.rng.choice([twins.edit, bool])(), twins.sync()


def the_configuration_changes(twins):
    twins.configure(**twins.rng.choice([{"currency": "EUR"}, {"timezone": "Asia/Tokyo"}]))


def a_release_maps_otherwise(twins):
    for module in (settled, recall):
        twins.patch.setattr(module, "CODE", "another release")
    built = transform.__globals__["build_batch"]

    def build(rows, locale):
        return (batch := built(rows, locale))._replace(products=batch.products.with_columns(brand=pl.lit("New")))

    twins.patch.setitem(transform.__globals__, "build_batch", build)


def a_load_is_undone(twins):
    twins.edit(), twins.sync()
    twins.both(lambda shop: asyncio.run(shop.flow().undo()))
    twins.sync(), twins.both(Shop.approve)


def the_flow_is_retired(twins):
    twins.both(lambda shop: asyncio.run(shop.flow().retire()))
    twins.sync()
    for shop in twins.shops:
        shop.registry.update_flow(shop.name, paused=False)


def a_run_is_held(twins):
    twins.absurd(), twins.absurd(), twins.sync(twins.feed[:10])


def a_hold_is_approved(twins):
    twins.sync(twins.feed[:10]), twins.both(Shop.approve), twins.sync(twins.feed[:10])


def a_feed_is_short(twins):
    twins.sync([{**record, "title": "Other"} for record in twins.feed[:20]], cut=True)


def a_run_fails(twins):
    twins.edit()
    twins.both(lambda shop: asyncio.run(shop.offer(twins.feed).flow(no_lock_to_be_had).run()))


def a_stored_product_is_rejected(twins):
    twins.edit(price="ask us"), twins.sync(), twins.sync()
    twins.by_hand("UPDATE {} SET archived_at = now()", "product")


def the_rejects_are_deleted(twins):
    twins.edit(price="ask us"), twins.sync()
    sql(twins.shops[0].url, "DELETE FROM catalog.reject")


def a_row_is_restored_by_hand(twins):
    twins.feed.pop(), twins.sync()
    twins.by_hand("UPDATE {} SET archived_at = NULL", "sku", "IS NOT NULL")


def rows_are_changed_by_hand(twins):
    for statement, table in [
        ("UPDATE {} SET archived_at = now()", "sku"),
        ("DELETE FROM {}", "sku"),
        ("UPDATE {} SET title = 'Mine', content_hash = 1", "product"),
        ("UPDATE {} SET gtin = '1'", "sku"),
    ]:
        twins.by_hand(statement, table), twins.rng.choice([twins.edit, bool])(), twins.sync()


EVENTS = [
    a_sale_begins_or_ends,
    a_sale_begins_or_ends,
    the_configuration_changes,
    a_release_maps_otherwise,
    a_load_is_undone,
    the_flow_is_retired,
    a_run_is_held,
    a_hold_is_approved,
    a_feed_is_short,
    a_run_fails,
    a_stored_product_is_rejected,
    the_rejects_are_deleted,
    a_row_is_restored_by_hand,
    rows_are_changed_by_hand,
]


@pytest.mark.parametrize("seed", range(2))
def test_any_history_gives_what_mapping_everything_gives(shop, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(ahead, "LEAST_PRODUCTS", [1, 1000][seed])  # reads ahead, or is judged ahead
    rng, whole = random.Random(seed), Shop(shop.url, tmp_path, "whole")
    twins = Twins([shop, whole], rng, monkeypatch)
    with whole.database:
        twins.sync()
        for number, event in enumerate(rng.sample(EVENTS, len(EVENTS))):
            event(twins)
            if (number + seed) % 3 == 0:
                twins.edit()
            twins.sync()
        twins.sync()
    assert twins.ways["partly"] > 5
    assert twins.ways["not at all"] > 1


def hashes(body, config, store, *, reads):
    """Of all rows, with what else a run reports, and how many products were mapped."""
    memory = recall.Recall(str(store), "flow", NOW, reads=reads)
    mapped = asyncio.run(transform(snapshot_of(body), config, now=NOW, parallelism=2, narrow=memory.narrow))
    whole = memory.completed(mapped, fresh := hashed(mapped.batches))
    if memory.has_news:
        memory.save()
    rows = [sorted(frame["content_hash"]) for frame in whole.rows[:2]]
    return (rows, whole.sizes, mapped.verdict, sorted(mapped.notes)), fresh.products.height


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_same_rows_from_its_changed_products_alone(tmp_path, name):
    bodies = []
    for changed in (0, 0.1):
        with (tmp_path / "feed").open("w", encoding="utf-8", newline="") as file:
            FORMATS[name](file, list(catalogue(30, changed, 0)))
        bodies.append((tmp_path / "feed").read_bytes())
    config = config_of(currency="EUR")
    hashes(bodies[0], config, tmp_path, reads=False)
    (partly, few), (whole, many) = (hashes(bodies[1], config, tmp_path, reads=reads) for reads in (True, False))
    assert partly == whole
    assert 0 < few < many / 4


def test_each_real_feed_gives_the_same_rows_when_it_comes_again(shared, tmp_path):
    expected = json.loads((shared / "feeds/more/expected.json").read_text(encoding="utf-8"))["files"]
    feeds = {name: {} for name, facts in expected.items() if not facts["needs_mapping"] and "zip" not in name}
    feeds |= {f"more/{name}": {"columns": columns} for name, columns in MAPPINGS.items()}
    for name, settings in feeds.items():
        body, config = (shared / "feeds" / name).read_bytes(), config_of(**settings)
        first, again = (hashes(body, config, tmp_path, reads=reads)[0] for reads in (False, True))
        assert first == again, name
