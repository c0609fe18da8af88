"""Of a large feed only the changed products are mapped, with the result of mapping them all."""

import asyncio
import random
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from benchmarks.feeds import catalogue, write_feed
from benchmarks.platforms import FORMATS
from columnar_ingest.catalog import flow as flow_module
from columnar_ingest.catalog import recall
from columnar_ingest.catalog.load import ahead
from tests.catalog.shop import Shop, counts, item, items
from tests.catalog.test_settled import later
from tests.servers import sql


@pytest.fixture(autouse=True)
def mapped(monkeypatch):
    """How many products each mapping made. Every feed counts as large."""
    sizes, hashed = [], flow_module.hashed
    monkeypatch.setattr(recall, "LEAST_ROWS", 1)
    monkeypatch.setattr(ahead, "LEAST_PRODUCTS", 1)
    monkeypatch.setattr(flow_module, "_SMALL_BYTES", 0)
    monkeypatch.setattr(
        flow_module, "hashed", lambda batches: sizes.append(sum(b.products.height for b in batches)) or hashed(batches)
    )
    return sizes


def contents(shop):
    row = "to_jsonb(t) - '{id,data_flow_id,product_id,created_at,updated_at,archived_at}'::text[], archived_at IS NULL"
    owned = f"catalog.attribute JOIN catalog.product p ON p.id = product_id WHERE data_flow_id = {shop.id}"
    return [
        *(
            sql(shop.url, f"SELECT {row} FROM catalog.{table} t WHERE data_flow_id = {shop.id} ORDER BY external_id")
            for table in ("product", "sku")
        ),
        sql(shop.url, f"SELECT external_id, name, value FROM {owned} ORDER BY 1, 2, 3"),
        sql(shop.url, f"SELECT external_id, reason FROM catalog.reject WHERE data_flow_id = {shop.id} ORDER BY 1, 2"),
        sql(
            shop.url, f"SELECT kind, count(*) FROM catalog.change WHERE data_flow_id = {shop.id} GROUP BY 1 ORDER BY 1"
        ),
        [{**details, "batches": 0} for step, details in shop.events("step, details") if step == "transform"][-1],
    ]


@pytest.mark.parametrize("format", ["shopify_csv", "shopify_json", "google_xml"])
def test_only_what_changed_is_mapped(shop, mapped, format):
    for changed in (0, 0.1, 0):
        write_feed(shop.path, products=50, format=format, changed=changed)
        result = shop.run()
    assert (mapped, counts(result)) == ([50, 5, 5], (0, 5, 45, 0, 0))


@pytest.mark.parametrize("format", FORMATS)
def test_a_new_product_at_the_top_has_no_other_mapped(shop, mapped, format):
    products = list(catalogue(30, 0.0, 0))
    for first in (1, 0):
        with shop.path.open("w", encoding="utf-8", newline="") as file:
            FORMATS[format](file, products[first:])
        shop.run()
    assert mapped[1] == (len(products[0].variants) if format == "prestashop_csv" else 1)


def test_a_column_that_nothing_reads_has_no_product_mapped(shop, mapped):
    for hour, price in ((9, 5), (10, 6)):
        rows = (f"{id},Mug,{price if id == 0 else 5} EUR,{hour}:00\n" for id in range(4))
        shop.path.write_text("id,title,price,exported_at\n" + "".join(rows))
        result = shop.run()
    assert (mapped, counts(result)) == ([4, 1], (0, 1, 3, 0, 0))


@pytest.mark.parametrize("seed", range(2))
def test_any_edits_give_what_mapping_everything_gives(shop, mapped, tmp_path, seed):
    rng, whole = random.Random(seed), Shop(shop.url, tmp_path, "whole")
    feed = [item(number, group=number // 2, color="red", availability="in stock") for number in range(40)]
    edits = [
        *({"price": price} for price in ("11.00 EUR", "ask us", "1,500 EUR", "12,50 EUR", "10.00 EUR")),
        *({"item_group_id": group} for group in ("p1", "p99")),
        *({"color": "blue"}, {"title": "Other"}, {"id": "s1"}, {"id": ""}, {"sale_price": "9.00 USD"}),
    ]
    usual = feed
    with whole.database:
        for _ in range(10):
            sql(shop.url, f"UPDATE catalog.data_flow SET settled = NULL WHERE id = {whole.id}")
            ours, theirs = (replace(one.sync(feed), flow_execution_id=None, examples={}) for one in (shop, whole))
            assert (ours, contents(shop)) == (theirs, contents(whole))
            feed = [dict(record) for record in rng.choice([feed, usual, usual])]
            for _ in range(2):
                rng.choice(feed).update(rng.choice(edits))
            feed.insert(rng.randrange(len(feed)), feed.pop(rng.randrange(len(feed))))
            del feed[rng.randrange(len(feed))]
    assert sum(mapped[::2]) < sum(mapped[1::2])


def test_the_guard_counts_the_products_that_were_not_mapped(shop, mapped):
    shop.sync(items(range(400)))
    assert shop.sync([*items(range(15), price="0.00 EUR"), *items(range(15, 400))]).status == "completed"
    result = shop.sync([*items(range(300), price="0.00 EUR"), *items(range(300, 400))])
    assert (result.status, mapped) == ("held", [400, 15, 285])
    assert "Of 385 live SKUs" in result.message


def test_the_guard_counts_the_stock_of_the_products_that_were_not_mapped(shop, mapped):
    def stock(sold_out):
        return [item(n, availability="out of stock" if n < sold_out else "in stock") for n in range(400)]

    shop.sync(stock(100))
    result = shop.sync(stock(390))
    assert (result.status, mapped) == ("held", [400, 290])
    assert "Of 300 live SKUs in stock, 290" in result.message


def test_a_product_that_is_not_stored_as_it_was_mapped_is_mapped_again(shop, mapped):
    def lock(owner):
        raise OSError("No lock.")

    shop.sync(items(range(9)))
    sql(
        shop.url,
        "DELETE FROM catalog.product WHERE external_id = 'p1'; DELETE FROM catalog.sku WHERE external_id = 's1'",
    )
    assert (counts(shop.sync(items(range(10)))), mapped) == ((2, 0, 8, 0, 0), [9, 1, 10])
    assert asyncio.run(shop.offer(items(range(11))).flow(lock).run()).status == "failed"
    assert counts(shop.sync(items(range(12)))) == (2, 0, 10, 0, 0)
    assert shop.column("product", "title") == {f"p{number}": f"Thing {number}" for number in range(12)}


def test_hashes_that_were_read_before_an_undo_are_not_used_after_it(shop):
    @asynccontextmanager
    async def lock(owner):
        if not undone:
            undone.append(await shop.flow().undo())
        yield

    undone = []
    shop.sync(items(range(3))), shop.sync(items(range(4)))
    result = asyncio.run(shop.offer(items(range(5))).flow(lock).run())
    assert (undone[0].counts.archived, result.counts.unchanged) == (1, 3)


def test_a_sale_of_an_unchanged_product_begins_on_time(shop, mapped, monkeypatch):
    start = datetime.now(UTC) + timedelta(hours=2)
    sale = item(0, sale_price="8.00 EUR", sale_price_effective_date=f"{start:%FT%TZ}/2090-01-01T00:00Z")
    shop.sync([sale, item(1)]), shop.sync([sale, item(1), item(2)])
    monkeypatch.setattr(flow_module, "datetime", later(timedelta(hours=2)))
    shop.run()
    assert (mapped[:2], shop.column("sku", "price")["s0"]) == ([2, 1], 8)


@pytest.mark.parametrize("cause", ["configuration", "upgrade", "damage"])
def test_everything_is_mapped_after(shop, mapped, monkeypatch, cause):
    shop.sync(items(range(5), price="10.00"))
    if cause == "configuration":
        shop.configure(currency="USD")
    elif cause == "upgrade":
        monkeypatch.setattr(recall, "CODE", "another release")
    else:
        [file] = Path(shop.store).rglob("mapped.arrow")
        file.write_bytes(file.read_bytes()[:100])
    shop.sync(items(range(6), price="10.00"))
    assert mapped == [5, 6]


def test_one_ambiguous_price_among_unchanged_products_fails_no_run(shop):
    shop.sync(items(range(9), price="10 EUR"))
    assert counts(shop.sync([*items(range(9), price="10 EUR"), item(9, price="1,500 EUR")])) == (0, 0, 9, 0, 1)


@pytest.mark.parametrize("after", [("b", "aa"), ("a", "ab"), ("aab", "")])
def test_text_that_moves_between_columns_is_a_change(shop, after):
    shop.sync([item(0, title="aa", brand="b"), item(1)])
    shop.sync([item(0, title=after[0], brand=after[1]), item(1)])
    assert shop.column("product", "ARRAY[title, coalesce(brand, '')]")["p0"] == list(after)
