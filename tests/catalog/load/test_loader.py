"""The loader against real PostgreSQL, given canonical batches."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import count
from uuid import uuid4

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from columnar_ingest.catalog import reports
from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.catalog.load.incoming import WaitingRoom, hashed
from columnar_ingest.catalog.load.loader import Loader
from columnar_ingest.catalog.model import ATTRIBUTES, PRODUCTS, REJECTS, SKUS, Batch
from columnar_ingest.catalog.registry import Registry
from columnar_ingest.catalog.timeline import NoTimeline
from columnar_ingest.verdict import Verdict

NAMES = count()
CONFIG = {"client": "file", "url": "/feed.csv"}


def frame(rows, schema):
    return pl.DataFrame([[row.get(name) for name in schema] for row in rows], schema=schema, orient="row")


def batch(products=(), skus=(), attributes=(), rejects=()):
    return Batch(frame(products, PRODUCTS), frame(skus, SKUS), frame(attributes, ATTRIBUTES), frame(rejects, REJECTS))


def plain(numbers, skus_each=1, sku_prefix="s"):
    return batch(
        [{"external_id": f"p{n}"} for n in numbers],
        [
            {"external_id": f"{sku_prefix}{n}.{k}", "product_external_id": f"p{n}"}
            for n in numbers
            for k in range(skus_each)
        ],
    )


class Target:
    def __init__(self, database, **guard):
        self.database = database
        self.config = FlowConfig(**CONFIG, **guard)
        registry, name = Registry(database), f"n{next(NAMES)}"
        self.flow = registry.add_flow(name, merchant=registry.add_merchant(name).name, config=CONFIG)

    def load(self, rows, verdict="complete", approve=False, preview=False):
        approved = reports.current_hold(self.database, self.flow) if approve else None
        now = datetime.now(UTC)
        loader = Loader(self.database, self.flow.id, self.config, uuid4().hex, now, Verdict(verdict), approved)
        if preview:
            return loader.preview(hashed([rows]))
        return loader.load(hashed([rows]), NoTimeline(self.database, self.flow.id, uuid4()), timedelta(minutes=1))

    def rows(self, table, columns="*"):
        sql = f"SELECT {columns} FROM catalog.{table} WHERE data_flow_id = %s ORDER BY id"
        return self.database.query(sql, [self.flow.id])

    def live(self, table="product"):
        return sum(row["archived_at"] is None for row in self.rows(table))


PRODUCT = {
    "external_id": "p'1",
    "title": "Crème \\ 'x' \"y\"\t\n😀",
    "description": "<p>" + "long " * 50_000,
    "brand": "B",
    "category": "C",
    "status": "draft",
    "url": "https://shop.example/p",
    "image_url": "https://shop.example/p.jpg",
    "images": ["https://shop.example/p.jpg"],
    "tags": ["a,b", '{"}', "NULL"],
}
SKU = {
    "external_id": "s1",
    "product_external_id": "p'1",
    "code": "007",
    "options": "L",
    "price": Decimal("99999999999.999901"),
    "regular_price": Decimal("0.000001"),
    "currency": "EUR",
    "gtin": "0012345678905",
    "availability": "in_stock",
    "quantity": -(2**40),
    "status": "private",
}
COLOUR = {"product_external_id": "p'1", "sku_external_id": "s1", "name": "colour", "value": "red"}


@pytest.mark.parametrize("route", ["inserted", "updated"])
def test_every_column_arrives_exactly(database, route):
    target = Target(database)
    if route == "updated":
        target.load(batch([{"external_id": "p'1"}], [{"external_id": "s1", "product_external_id": "p'1"}]))
    assert getattr(target.load(batch([PRODUCT], [SKU])).counts, route) == 1
    [product], [sku] = target.rows("product"), target.rows("sku")
    assert {name: product[name] for name in PRODUCTS} == PRODUCT
    assert {name: sku.get(name, "p'1") for name in SKUS} == SKU
    assert sku["product_id"] == product["id"]


@pytest.mark.parametrize("price", ["0", "10000", "19.9", "0.05", "100000000", "1200.0003"])
def test_prices_survive_the_binary_encoding(database, price):
    target = Target(database)
    target.load(batch([PRODUCT], [SKU | {"price": Decimal(price)}]))
    assert target.rows("sku")[0]["price"] == Decimal(price)


@pytest.mark.parametrize("status", [None, "active"])
def test_the_content_hash_is_the_same_under_every_version(status):
    own = {"product_external_id": "p'1", "name": "fabric", "value": "linen"}
    incoming = hashed([batch([PRODUCT], [SKU | {"status": status}], [COLOUR, own])])
    assert (incoming.products["content_hash"].item(), incoming.skus["content_hash"].item()) == (
        -4234836881017063739,
        -7589225998015841685,
    )


def test_every_value_and_its_column_count_in_the_hash():
    products = [PRODUCT, PRODUCT | {"brand": "C", "category": "B"}, PRODUCT | {"tags": ["a", "b", '{"}', "NULL"]}]
    products += [PRODUCT | {name: None} for name in PRODUCTS if name != "images"]  # a sole one is `image_url`
    products += [PRODUCT | {"images": [*PRODUCT["images"], other]} for other in ("a.jpg", "b.jpg")]
    skus = [SKU, *(SKU | {name: None} for name in SKUS)]
    incoming = hashed([batch(products, skus)])
    assert incoming.products["content_hash"].is_unique().all()
    assert incoming.skus["content_hash"].is_unique().all()


def test_the_hash_ignores_order_and_batching():
    size = COLOUR | {"name": "size", "value": "L"}
    one = hashed([batch([PRODUCT], [SKU], [COLOUR, size]), plain([1])])
    other = hashed([plain([1]), batch([PRODUCT], [SKU], [size, COLOUR])])
    assert one.skus["content_hash"].to_list() == other.skus["content_hash"].to_list()[::-1]


@pytest.mark.parametrize(
    ("live", "gone", "guard", "held"),
    [
        (100, 20, {}, False),
        (100, 21, {}, True),
        (20, 10, {}, False),
        (20, 11, {}, True),
        (3, 2, {}, False),
        (3, 3, {}, True),
        (3, 3, {"allow_empty": True}, False),
        (100, 50, {"max_archive_fraction": 0.5}, False),
        (100, 29, {"max_archive_fraction": 0.29}, False),
        (100, 100, {"max_archive_fraction": 1}, True),
        (10, 3, {"min_archive_count": 2}, True),
    ],
)
def test_the_guard_holds_past_both_limits_or_at_everything(database, live, gone, guard, held):
    target = Target(database, **guard)
    target.load(plain(range(live)))
    outcome = target.load(plain(range(gone, live)))
    assert bool(outcome.held) == held
    assert target.live() == target.live("sku") == (live if held else live - gone)


def test_losing_many_skus_is_held_though_every_product_stays(database):
    target = Target(database)
    target.load(plain(range(20), skus_each=2))
    outcome = target.load(plain(range(20)))
    assert "20 of 40 live SKUs" in outcome.held
    assert (outcome.counts.unchanged, target.live("sku")) == (20, 40)
    assert target.load(plain(range(20)), approve=True).counts.skus_archived == 20


def test_new_sku_ids_under_the_same_products_are_held_too(database):
    target = Target(database)
    target.load(plain(range(20)))
    assert "id scheme" in target.load(plain(range(20), sku_prefix="new")).held
    assert len(target.rows("sku")) == 20
    target.load(plain(range(20), sku_prefix="new"), approve=True)
    assert (len(target.rows("sku")), target.live("sku")) == (40, 20)


def test_a_short_snapshot_does_not_let_held_inserts_in(database):
    target = Target(database)
    target.load(plain(range(20)))
    target.load(plain(range(100, 120)))
    assert target.load(plain(range(100, 103)), "short").counts.held_inserts == 3
    assert len(target.rows("product")) == 20


def test_a_changed_id_scheme_is_held_even_when_first_seen_short(database):
    target = Target(database)
    target.load(plain(range(20)))
    assert target.load(plain(range(100, 118)), "short").counts.held_inserts == 18
    counts = target.load(plain(range(100, 118)), "short", approve=True).counts
    assert (counts.inserted, counts.archived) == (18, 0)


def test_what_a_short_snapshot_shows_leaves_the_hold(database):
    target = Target(database)
    target.load(plain(range(30)))
    target.load(plain(range(10)))
    target.load(plain([10, 11]), "short")
    assert target.load(plain([]), "short", approve=True).counts.archived == 18
    assert reports.current_hold(database, target.flow) is None


def test_approval_covers_only_what_was_held(database):
    target = Target(database)
    target.load(plain(range(30)))
    target.load(plain(range(15)))
    outcome = target.load(plain([]), approve=True)
    assert (outcome.counts.archived, outcome.counts.held_products, target.live()) == (15, 15, 15)


def test_a_new_price_rewrites_neither_the_attributes_nor_the_other_skus(database):
    target, other = Target(database), SKU | {"external_id": "s2"}
    target.load(batch([PRODUCT], [SKU, other], [COLOUR]))
    before = database.query("SELECT xmin FROM catalog.attribute"), target.rows("sku", "xmin")[1]
    [product] = target.rows("product", "updated_at")
    assert target.load(batch([PRODUCT], [SKU | {"price": Decimal(1)}, other], [COLOUR])).counts.updated == 1
    assert (database.query("SELECT xmin FROM catalog.attribute"), target.rows("sku", "xmin")[1]) == before
    assert target.rows("product", "updated_at")[0]["updated_at"] > product["updated_at"]


def test_flows_with_the_same_ids_do_not_touch_each_other(database):
    one, other = Target(database), Target(database)
    one.load(plain(range(5)))
    assert other.load(plain(range(3))).counts.inserted == 3
    assert (one.live(), other.live()) == (5, 3)


def test_a_large_flow_that_has_to_wait_does_so_on_disk(monkeypatch):
    monkeypatch.setattr("columnar_ingest.catalog.load.incoming._SPILL_AFTER", 0)
    incoming = hashed([batch([PRODUCT], [SKU], [COLOUR])])
    room = WaitingRoom(incoming, max_bytes=1000)
    room._timer.join()
    assert room._incoming is None
    assert all(back.equals(original) for back, original in zip(room.take(), incoming, strict=True))
    room.close()


ATTRIBUTE_SETS = st.dictionaries(st.sampled_from(["a", "b"]), st.sampled_from(["x", "y"]))
SNAPSHOTS = st.fixed_dictionaries(
    {
        "products": st.dictionaries(st.sampled_from("ABCD"), st.tuples(st.sampled_from([None, "t"]), ATTRIBUTE_SETS)),
        "skus": st.dictionaries(
            st.sampled_from("12345"), st.tuples(st.sampled_from("ABCD"), st.sampled_from([None, 1]), ATTRIBUTE_SETS)
        ),
        "rejected": st.sets(st.sampled_from("ABCD"), max_size=1),
        "complete": st.booleans(),
    }
)


def as_batch(products, skus, rejected):
    owners = [(p, None, pairs) for p, (_, pairs) in products.items()] + [(v[0], s, v[2]) for s, v in skus.items()]
    return batch(
        [{"external_id": p, "title": title} for p, (title, _) in products.items()],
        [{"external_id": s, "product_external_id": p, "quantity": n} for s, (p, n, _) in skus.items()],
        [dict(zip(ATTRIBUTES, (p, s, *pair), strict=True)) for p, s, pairs in owners for pair in pairs.items()],
        [{"external_id": p, "reason": "unreadable"} for p in rejected],
    )


def live_state(target):
    names = {row["id"]: row["external_id"] for row in target.rows("product")}
    attributes = target.database.query("SELECT * FROM catalog.attribute WHERE product_id = ANY(%s)", [list(names)])

    def pairs(product_id, sku_id):
        found = [(a["name"], a["value"]) for a in attributes if (a["product_id"], a["sku_id"]) == (product_id, sku_id)]
        assert len(found) == len(dict(found))
        return dict(found)

    parents = {row["id"]: row["product_id"] for row in target.rows("sku")}
    assert all(a["sku_id"] is None or parents[a["sku_id"]] == a["product_id"] for a in attributes)
    products, skus = ([row for row in target.rows(table) if not row["archived_at"]] for table in ("product", "sku"))
    return (
        {p["external_id"]: (p["title"], pairs(p["id"], None)) for p in products},
        {s["external_id"]: (names[s["product_id"]], s["quantity"], pairs(s["product_id"], s["id"])) for s in skus},
    )


def test_any_run_of_snapshots_agrees_with_a_plain_model(database):
    @settings(max_examples=40)
    @given(st.lists(SNAPSHOTS, min_size=2, max_size=4))
    def check(snapshots):
        target = Target(database, allow_empty=True, max_reject_fraction=1)
        products, skus, ids = {}, {}, {}
        for snapshot in snapshots:
            rejected = snapshot["rejected"]
            came = {p: value for p, value in snapshot["products"].items() if p not in rejected}
            came_skus = {s: value for s, value in snapshot["skus"].items() if value[0] in came}
            before, skus_before = products, skus
            products = {p: v for p, v in products.items() if p in rejected or not snapshot["complete"]} | came
            skus = {s: v for s, v in skus.items() if v[0] in rejected or not snapshot["complete"]} | came_skus
            same = [
                p
                for p in came
                if before.get(p) == came[p]
                and all(
                    skus.get(s) == skus_before.get(s) for s, v in [*skus.items(), *skus_before.items()] if v[0] == p
                )
            ]
            versions = {row["external_id"]: row["xmin"] for row in target.rows("product", "external_id, xmin")}

            arguments = as_batch(came, came_skus, rejected), "complete" if snapshot["complete"] else "short"
            preview, outcome = target.load(*arguments, preview=True), target.load(*arguments)

            assert preview == outcome
            assert live_state(target) == (products, skus)
            counts, new = outcome.counts, len(came.keys() - versions.keys())
            assert (counts.inserted, counts.updated, counts.unchanged) == (new, len(came) - new - len(same), len(same))
            assert (counts.archived, counts.rejected) == (len(before.keys() - products.keys()), len(rejected))
            for row in target.rows("product", "id, external_id, xmin") + target.rows("sku", "id, external_id, xmin"):
                assert ids.setdefault(row["external_id"], row["id"]) == row["id"]
                if row["external_id"] in [*same, *rejected]:
                    assert row["xmin"] == versions[row["external_id"]]

    check()
