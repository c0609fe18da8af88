"""The release's database, and its flows' snapshots in the release's store."""

import json

import pytest

from tests.release import shops
from tests.release.helpers import command, released, restored_database, sql, succeed, through

# The hashes are the loader's own. A migration may change them, so long as a sync then writes nothing.
_COLUMNS = """
SELECT table_name, string_agg(quote_ident(column_name), ', ') FROM information_schema.columns
WHERE table_schema = 'catalog' AND table_name <> 'alembic_version' AND column_name NOT LIKE '%_hash' GROUP BY 1
"""
_CONTENT = """
SELECT f.name, p.external_id, p.title, p.description, p.brand, p.category, p.status, p.url, p.image_url, p.tags,
    s.external_id, s.code, s.options, s.price::float8, s.regular_price::float8, s.currency, s.gtin, s.availability,
    s.quantity, ARRAY(
        SELECT concat_ws('=', a.name, a.value, a.sku_id IS NULL) FROM catalog.attribute a
        WHERE a.product_id = p.id AND (a.sku_id IS NULL OR a.sku_id = s.id) ORDER BY 1
    )
FROM catalog.product p JOIN catalog.data_flow f ON f.id = p.data_flow_id
LEFT JOIN catalog.sku s ON s.product_id = p.id AND s.archived_at IS NULL
WHERE p.archived_at IS NULL ORDER BY 1, 2, 11
"""
# The release passed JSON numbers through a float where they are text. They now keep the feed's own spelling.
_CORRECTED = {"'19.9'": "19.90", "['a', '1.5']": ["a", "1.50"], "'1'": "1.0", "['size=100=f']": ["size=1E2=f"]}
# And it left HTML entities in the Store API's text.
_RESOLVED = {"Hat &#8211; felt": "Hat \N{EN DASH} felt"}
SNAPSHOTS = {name: [one["id"] for one in listed] for name, listed in released("snapshots").items()}


@pytest.fixture
def shop():
    with shops.Shops() as origin:
        yield origin


@pytest.fixture
def url(private_servers, store, shop, monkeypatch):
    url = restored_database(private_servers)
    settings = {"COLUMNAR_INGEST_DATABASE_URL": url, "COLUMNAR_INGEST_STORE": store.location}
    for name, value in (private_servers.environment | settings | shops.SECRETS | through(shop)).items():
        monkeypatch.setenv(name, value)
    return url


def versions(url):
    """Changes whenever a row is written, even with the same values."""
    tables = ("product", "sku", "attribute")
    return {(table, *row) for table in tables for row in sql(url, f"SELECT ctid, xmin FROM catalog.{table}")}


def sync(name, *flags):
    code, out, errors = command("flow", "run", name, *flags, "--json")
    result = json.loads(out)
    assert (code, result["status"]) == ((1, "held") if name == "held" else (0, "completed")), errors
    return result


def test_migrating_keeps_every_row_and_id(url):
    columns = dict(sql(url, _COLUMNS))

    def rows():
        return {name: sorted(sql(url, f"SELECT {own} FROM catalog.{name}"), key=repr) for name, own in columns.items()}

    before = rows()
    assert len(before) == 8
    assert all(before.values())
    succeed("db", "migrate")
    assert rows() == before
    assert [flow["invalid_because"] for flow in succeed("flow", "list", "--json")["flows"]] == [None] * len(shops.FLOWS)


@pytest.mark.parametrize("flags", [(), ("--from-raw",)], ids=["fetched", "replayed"])
def test_a_sync_of_the_same_feed_writes_no_product_or_sku(url, shop, flags):
    succeed("db", "migrate")
    assert sync("columns", *flags)["updated"] == 1  # see _CORRECTED
    assert sync("woocommerce-store", *flags)["updated"] == 1  # see _RESOLVED
    before = versions(url)
    for name in shops.FLOWS:
        result = sync(name, *flags)
        assert (result["inserted"], result["updated"], result["archived"]) == (0, 0, 0), name
        assert result["unchanged"], name
        assert versions(url) == before, name
        assert [one["id"] for one in succeed("flow", "snapshots", name, "--json")["snapshots"]] == SNAPSHOTS[name]
    conditions = [request.headers.get("if-none-match") for request in shop.requests if request.path == "/shopify.csv"]
    assert (shop.requests == []) if flags else (conditions == ['"v1"'])


def test_replaying_every_snapshot_fills_an_emptied_catalogue_as_it_was(url, shop):
    succeed("db", "migrate")
    before = sql(url, _CONTENT)
    sql(url, "TRUNCATE catalog.product, catalog.sku, catalog.attribute, catalog.hold, catalog.reject")
    assert len(SNAPSHOTS["google"]) == 3
    for name, ids in SNAPSHOTS.items():
        for snapshot in ids:
            command("flow", "run", name, "--snapshot", snapshot)
    corrected = [tuple(_CORRECTED.get(repr(v), v) if row[:2] == ("columns", "7") else v for v in row) for row in before]
    assert corrected != before
    corrected = [(*row[:2], _RESOLVED.get(row[2], row[2]), *row[3:]) for row in corrected]
    assert sql(url, _CONTENT) == corrected
    assert shop.requests == []


def test_skus_are_active_and_a_placeholder_without_an_id_stops_nothing_after_the_upgrade(url, shop):
    sql(url, "INSERT INTO catalog.reject VALUES (99, 1, NULL, 'id', 'Soon', 'the record has no id')")
    succeed("db", "migrate")
    assert sql(url, "SELECT DISTINCT status FROM catalog.sku") == [("active",)]
    feed = shops._google(edition=2).replace("</channel>", "<item><g:title>Soon</g:title></item></channel>")
    shop.add("/google.xml", feed)
    assert sync("google")["archived"] == 1


def test_a_hold_is_approved_and_archived_products_return_under_their_ids(url, shop):
    succeed("db", "migrate")
    ids = sql(url, "SELECT id, external_id FROM catalog.product ORDER BY id")
    assert succeed("flow", "approve", "held", "--json")["archived"] == 3
    shop.edition = 0
    assert sync("google")["inserted"] == 0
    assert sql(url, "SELECT archived_at FROM catalog.product WHERE external_id = 'season-0'") == [(None,)]
    shop.edition = 3
    assert sync("google")["inserted"] == 1
    assert sql(url, "SELECT id, external_id FROM catalog.product ORDER BY id")[:-1] == ids
