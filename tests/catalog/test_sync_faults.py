"""What shops do to their feeds, and what PostgreSQL must hold afterwards."""

import asyncio
import json
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from columnar_ingest.catalog import flow as flow_module
from columnar_ingest.catalog import reports
from columnar_ingest.errors import CatalogError
from tests.catalog.shop import Shop, counts, item, items
from tests.servers import sql


def test_a_short_fetch_upserts_what_came_and_archives_nothing(shop):
    shop.sync(items(range(5)))
    result = shop.sync([item(0, price="7.00 EUR"), item(1), item(9), item(2)], cut=True)
    assert (result.status, result.completeness, counts(result)) == ("completed", "short", (1, 1, 1, 0, 0))
    assert len(shop.live()) == len(shop.live("sku")) == 6
    assert ("archive", "skipped") in shop.events()


def test_a_sku_missing_from_a_short_fetch_is_archived_by_the_next_complete_one(shop):
    shop.sync([item(1, group=0), item(3), item(2, group=0)])
    before = shop.versions()
    assert shop.sync([item(1, group=0), item(3)], cut=True).counts.unchanged >= 1
    assert shop.versions() == before
    assert counts(shop.sync([item(1, group=0), item(3)])) == (0, 1, 1, 0, 0)
    assert shop.live("sku") == {"s1", "s3"}


@pytest.mark.parametrize("left", [0, 5])
def test_a_complete_feed_that_is_empty_or_has_lost_most_is_held_until_approved(shop, left):
    shop.sync(items(range(30)))
    result = shop.sync(items(range(left), price="12.00 EUR"))
    assert (result.status, counts(result), result.counts.held_products) == ("held", (0, left, 0, 0, 0), 30 - left)
    assert len(shop.live()) == 30
    assert len(shop.column("sku", "1", "price = 12")) == left
    approved = shop.approve()
    assert (approved.status, approved.counts.archived) == ("completed", 30 - left)
    assert len(shop.live()) == len(shop.live("sku")) == left


def test_a_held_run_still_inserts_what_is_new(shop):
    shop.sync(items(range(30)))
    result = shop.sync(items([0, 1, 100, 101]))
    assert (result.status, result.counts.inserted) == ("held", 2)


def test_approval_spares_what_the_shop_has_again(shop):
    shop.sync(items(range(30)))
    shop.sync(items(range(5)))
    shop.offer(items(range(8)))
    assert shop.approve().counts.archived == 22
    assert shop.live() == {f"p{n}" for n in range(8)}


def test_a_hold_ends_by_itself_when_the_products_return(shop):
    shop.sync(items(range(30)))
    shop.sync([])
    assert shop.sync(items(range(30))).status == "completed"
    with pytest.raises(CatalogError, match="nothing to approve"):
        shop.approve()


def test_the_hold_of_a_shop_that_is_gone_is_approved_from_raw(shop):
    shop.sync(items(range(3)))
    shop.sync([])
    shop.path.unlink()
    assert (shop.approve().status, len(shop.live())) == ("failed", 3)
    assert (shop.approve(from_raw="latest").status, len(shop.live())) == ("completed", 0)


def test_a_new_id_scheme_holds_the_inserts_too(shop):
    shop.sync(items(range(30)))
    before = shop.versions()
    result = shop.sync(items(range(100, 130)))
    assert (result.status, result.counts.inserted, result.counts.held_inserts) == ("held", 0, 30)
    assert shop.versions() == before
    shop.offer(items(range(100, 103)), cut=True)
    assert "is short" in shop.approve().message
    shop.offer(items(range(100, 130)))
    assert counts(shop.approve()) == (30, 0, 0, 30, 0)
    assert shop.live() == {f"p{n}" for n in range(100, 130)}


def test_an_unchanged_feed_is_mapped_again_when_a_sale_has_ended(shop, monkeypatch):
    sale = item(1, sale_price="8.00 EUR", sale_price_effective_date="2020-01-01T00:00Z/2090-01-01T00:00Z")
    shop.sync([sale])
    assert shop.column("sku", "price") == {"s1": 8}

    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime(2091, 1, 1, tzinfo=UTC)

    monkeypatch.setattr(flow_module, "datetime", Later)
    assert counts(shop.run()) == (0, 1, 0, 0, 0)
    assert shop.column("sku", "price") == {"s1": 10}
    assert [details["reused"] for (details,) in shop.events("details") if "reused" in details] == [False, True]


def test_an_unchanged_feed_is_mapped_again_when_the_mapping_was_edited(shop):
    shop.path.write_text("no,short,long\n1,Mug,Blue mug\n")
    for column, title in (("short", "Mug"), ("long", "Blue mug")):
        shop.configure(columns={"id": "no", "title": column})
        shop.run()
        assert shop.column("product", "title") == {"1": title}


def test_unchanged_and_rejected_products_are_neither_archived_nor_rewritten(shop):
    shop.sync(items(range(3), color="red"))
    before = shop.versions()
    assert counts(shop.run()) == (0, 0, 3, 0, 0)
    result = shop.sync([*items([0, 1], color="red"), item(2, price="ask us", title="Renamed")])
    assert (result.status, counts(result)) == ("completed", (0, 0, 2, 0, 1))
    assert shop.versions() == before
    [reject] = reports.rejects(shop.database, shop.registry.flow("shop"))
    assert (reject["external_id"], reject["field"], reject["text"]) == ("p2", "price", "ask us")
    assert reject["reason"]
    shop.sync(items(range(3), color="red"))
    assert reports.rejects(shop.database, shop.registry.flow("shop")) == []


def test_an_archived_product_that_returns_identical_is_live_under_the_same_id(shop):
    shop.sync(items(range(3), color="red"))
    ids = shop.column("product", "id"), shop.column("sku", "id")
    assert counts(shop.sync(items(range(2), color="red"))) == (0, 0, 2, 1, 0)
    assert counts(shop.sync(items(range(3), color="red"))) == (0, 1, 2, 0, 0)
    assert tuple(shop.column(table, "id", "archived_at IS NULL") for table in ("product", "sku")) == ids
    assert sql(shop.url, "SELECT count(*) FROM catalog.attribute WHERE value = 'red'") == [(3,)]


def test_a_value_that_is_now_empty_is_cleared(shop):
    shop.sync([item(1, brand="Acme", gtin="4006381333931", color="red"), item(2)])
    assert counts(shop.sync([item(1, price="", brand=""), item(2)])) == (0, 1, 1, 0, 0)
    assert shop.column("product", "brand")["p1"] is None
    assert shop.column("sku", "num_nulls(price, gtin)")["s1"] == 2
    assert sql(shop.url, "SELECT * FROM catalog.attribute WHERE value = 'red'") == []


def test_one_key_twice_is_one_row_and_is_reported(shop):
    result = shop.sync([item(1, price="1.00 EUR"), item(2), item(1, price="3.00 EUR")])
    assert shop.column("sku", "price") == {"s1": 3, "s2": 10}
    notes = [message for status, message in shop.events("status, message") if status == "note"]
    assert notes == list(result.notes)
    assert any("s1" in note for note in notes)


def test_a_sku_moves_with_its_id_and_attributes_or_is_archived(shop):
    shop.sync([item(1, group="A"), item(2, group="A", color="red"), item(3, group="B"), item(4, group="B")])
    products, skus = shop.column("product", "id"), shop.column("sku", "id")
    result = shop.sync([item(1, group="A"), item(2, group="B", color="red"), item(3, group="B")])
    assert (counts(result), shop.live("sku")) == ((0, 2, 0, 0, 0), {"s1", "s2", "s3"})
    assert (shop.column("sku", "id"), shop.column("sku", "product_id")["s2"]) == (skus, products["pB"])
    owners = sql(shop.url, "SELECT product_id, sku_id FROM catalog.attribute WHERE value = 'red'")
    assert owners == [(products["pB"], skus["s2"])]


@pytest.mark.parametrize("spelling", ["1.299,00 €", "1,299.00 USD", "1 299,00", "1299"])
def test_each_spelling_of_a_price_is_the_same_amount(shop, spelling):
    shop.sync([item(1, price=spelling)])
    assert shop.column("sku", "price") == {"s1": Decimal(1299)}


def test_an_ambiguous_price_names_the_setting_that_settles_it(shop):
    result = shop.offer([item(1, price="1.299 EUR")]).run()
    assert result.status == "failed"
    assert "decimal_separator" in result.message
    shop.configure(decimal_separator=",")
    shop.run()
    assert shop.column("sku", "price") == {"s1": Decimal(1299)}


@pytest.mark.parametrize("text", ["a\0b", "a\ud83db", "long " * 40_000], ids=["NUL", "half an emoji", "200 KB"])
def test_awkward_text_loads_or_rejects_its_product_alone(shop, text):
    def product(number, text):
        return {
            "id": number,
            "handle": "h",
            "title": text,
            "body_html": text,
            "variants": [{"id": number, "price": "1"}],
        }

    result = shop.sync({"products": [product(1, "plain"), product(2, text)]})
    assert "1" in shop.live()
    assert ("2" in shop.live()) != (result.counts.rejected == 1)


def test_an_older_snapshot_that_reaches_the_lock_after_a_newer_one_is_skipped(shop):
    @asynccontextmanager
    async def overtaken(owner):
        await shop.offer([item(1, price="20.00 EUR"), item(2)]).flow().run()
        yield

    result = asyncio.run(shop.offer([item(1)]).flow(lock=overtaken).run())
    assert (result.status, counts(result)) == ("completed", (0, 0, 0, 0, 0))
    assert "began later" in result.message
    assert shop.column("sku", "price", "archived_at IS NULL") == {"s1": 20, "s2": 10}
    assert ("load", "skipped") in shop.events()


def test_every_real_feed_loads_to_its_expected_figures(shared, database_url, tmp_path):
    files = json.loads((shared / "feeds/expected.json").read_text())["files"]
    expected = {name: facts["loaded"] for name, facts in files.items() if "loaded" in facts}
    assert expected
    found = {}
    for number, name in enumerate(expected):
        shop = Shop(database_url, tmp_path, f"shop{number}", url=str(shared / "feeds" / name))
        with shop.database:
            result = shop.run()
        assert result.status == "completed", (name, result.message)
        prices = shop.column("sku", "coalesce(price, 0)", "archived_at IS NULL")
        found[name] = {"products": len(shop.live()), "skus": len(prices), "price_sum": sum(prices.values())}
    assert found == {name: facts | {"price_sum": Decimal(facts["price_sum"])} for name, facts in expected.items()}
