"""Nothing is archived that may be among the records without an id, or past a platform's cap."""

import asyncio
import json

import pytest

from columnar_ingest.catalog import reports
from tests.catalog.feeds import delimited, json_lines, mapped, shopify_product, woo_product
from tests.catalog.formats.test_platforms import rows_of
from tests.catalog.shop import item, items

NAMELESS = {"id": "", "item_group_id": "", "title": "Soon", "price": "1 EUR"}


def sync(shop, feed, **options):
    shop.path.write_bytes(
        feed if isinstance(feed, bytes) else (feed if isinstance(feed, str) else json.dumps(feed)).encode()
    )
    result = asyncio.run(shop.flow().run(**options))
    assert result.status != "failed", result.message
    return result


def why(shop):
    hold = reports.current_hold(shop.database, shop.registry.flow(shop.name))
    return hold and hold.reason


def gid(kind, id):
    return id and f"gid://shopify/{kind}/{id}"


PRODUCTS = {
    "google": lambda ids: delimited(["id", "title", "price"], *([id, "Mug", 5] for id in ids)),
    "shopify_csv": lambda ids: delimited(["Handle", "Title", "Variant Price"], *([id, "Mug", 5] for id in ids)),
    "shopify_json": lambda ids: [shopify_product(n + 1) | {"id": id} for n, id in enumerate(ids)],
    "shopify_bulk": lambda ids: json_lines(*({"id": gid("Product", id), "title": "Mug"} for id in ids)),
    "woocommerce_json": lambda ids: [woo_product(id) for id in ids],
    "woocommerce_csv": lambda ids: delimited(
        ["ID", "Type", "SKU", "Name", "Regular price"], *([id, "simple", f"c{n}", "Mug", 5] for n, id in enumerate(ids))
    ),
}


@pytest.mark.parametrize("format", PRODUCTS)
def test_products_that_lose_their_id_hold_the_flow_until_it_recovers(shop, format):
    feed = PRODUCTS[format]
    sync(shop, feed([1, 2, 3, 4]))
    for _ in range(2):  # a held run is not believed
        result = sync(shop, feed([1, None, 3]))
        assert (result.status, result.counts.held_products, shop.live()) == ("held", 2, {"1", "2", "3", "4"})
    assert "records without an id has risen from 0 to 1" in why(shop)
    assert (sync(shop, feed([1, 2, 3])).status, shop.live(), why(shop)) == ("completed", {"1", "2", "3"}, None)


@pytest.mark.parametrize(
    ("name", "column", "row"),
    [
        ("wix_csv", "handleId", 3),
        ("wix_csv", "handleId", 6),  # its product's only variant
        ("wix_csv_newer", "handle", 7),
        ("squarespace_csv", "Product ID [Non Editable]", 1),
        ("squarespace_csv", "Variant ID [Non Editable]", 2),
        ("bigcommerce_csv", "ID", 1),
        ("magento2_csv", "sku", 4),
        ("prestashop_csv", "Product ID", 1),
        ("woocommerce_csv", "ID", 1),
    ],
)
def test_an_id_that_a_shops_export_loses_adds_and_archives_nothing_until_it_is_approved(shop, name, column, row):
    rows = rows_of(name)
    sync(shop, delimited(*rows))
    before = shop.live(), shop.live("sku")
    rows[row][rows[0].index(column)] = ""
    assert (sync(shop, delimited(*rows)).status, shop.live(), shop.live("sku")) == ("held", *before)
    assert (shop.approve().status, shop.run().status, why(shop)) == ("completed", "completed", None)


def test_a_wix_variant_that_loses_its_type_stays():
    rows = rows_of("wix_csv")
    whole = mapped(delimited(*rows)).content()
    rows[1][1] = rows[3][1] = ""
    assert mapped(delimited(*rows)).content() == whole


def test_approval_archives_and_the_count_is_believed_from_then_on(shop):
    shop.sync(items(range(5)))
    assert shop.sync([*items(range(4)), NAMELESS]).status == "held"
    assert (shop.approve().counts.archived, why(shop)) == (1, None)
    assert shop.sync([*items(range(3)), NAMELESS]).counts.archived == 1
    assert shop.sync([*items(range(2)), NAMELESS, NAMELESS]).status == "held"


def test_a_placeholder_stops_nothing_whether_it_was_always_there_or_came_when_nothing_went(shop):
    shop.sync([*items(range(5)), NAMELESS])
    assert shop.sync([*items(range(4)), NAMELESS]).counts.archived == 1
    assert shop.sync([*items(range(4)), NAMELESS, NAMELESS]).status == "completed"
    assert shop.sync([*items(range(3)), NAMELESS, NAMELESS]).counts.archived == 1


def test_a_placeholder_that_has_left_excuses_no_later_record(shop):
    shop.sync([*items(range(5)), NAMELESS])
    shop.sync(items(range(5)))
    assert shop.sync([*items(range(4)), NAMELESS]).status == "held"


def test_a_short_snapshot_is_not_believed_and_keeps_the_reason_of_a_hold(shop):
    shop.sync(items(range(5)))
    damaged = [NAMELESS, *items(range(4))]
    assert shop.sync(damaged, cut=True).status == "completed"
    assert shop.offer(damaged).run(dry_run=True).status == shop.sync(damaged).status == "held"
    shop.sync(damaged, cut=True)
    assert "without an id" in why(shop)


def test_changes_apply_while_records_lack_their_id(shop):
    shop.sync(items(range(3)))
    result = shop.sync([item(0, price="1 EUR"), item(1), item(7), NAMELESS])
    assert (result.status, result.counts.updated, result.counts.inserted) == ("held", 1, 1)


VARIANTS = {
    "google": lambda ids: delimited(["id", "item_group_id", "title", "price"], *([id, "p", "Tee", 5] for id in ids)),
    "shopify_csv": lambda ids: delimited(["Handle", "Option1 Value", "Price"], *(["p", id, 5] for id in ids)),
    "shopify_json": lambda ids: [shopify_product(9, variants=[{"id": id, "price": "5"} for id in ids])],
    "shopify_bulk": lambda ids: json_lines(
        {"id": gid("Product", 9)},
        *({"id": gid("ProductVariant", id), "price": "5", "__parentId": gid("Product", 9)} for id in ids),
    ),
    "woocommerce_json": lambda ids: [woo_product(9, type="variable", variations=[{"id": id} for id in ids])],
    "columns": lambda ids: delimited(["model", "no"], *(["p", id] for id in ids)),
}


@pytest.mark.parametrize("ending", ["recovery", "approval"])
@pytest.mark.parametrize("format", VARIANTS)
def test_variants_that_lose_their_id_hold_the_flow(shop, format, ending):
    shop.configure(max_reject_fraction=1)  # some formats reject the shop's one product
    if format == "columns":
        shop.configure(columns={"id": "model", "sku_id": "no"})
    feed = VARIANTS[format]
    sync(shop, feed([1, 2, 3]))
    before = shop.live("sku")
    result = sync(shop, feed([1, None, 3]))
    assert (result.status, result.counts.held_skus, shop.live("sku")) == ("held", 1, before)
    assert "variants without an id" in why(shop)
    if ending == "recovery":
        assert (sync(shop, feed([1, 2, 3])).status, shop.live("sku")) == ("completed", before)
    else:
        assert shop.approve().counts.skus_archived == 1
        assert sync(shop, feed([1, None, 3])).status == "completed"
    assert why(shop) is None


def test_a_new_product_that_needs_no_sku_id_stops_nothing(shop):
    shop.configure(columns={"id": "model", "sku_id": "no"})
    sync(shop, "model,no\na,1\na,2\nb,\nc,\n")
    result = sync(shop, "model,no\na,1\nb,\nd,\ne,\n")
    assert (result.status, shop.live("sku")) == ("completed", {"1", "b", "d", "e"})


def rod(combinations, cap, **more):
    """As Shopify lists it: every option value, and the first `cap` variants."""
    options = [
        {"name": f"O{n}", "values": list(dict.fromkeys(values))}
        for n, values in enumerate(zip(*combinations, strict=True))
    ]
    variants = [
        {"id": "-".join(values), "price": "5", **{f"option{n}": value for n, value in enumerate(values, start=1)}}
        for values in combinations[:cap]
    ]
    return shopify_product(1, options=options, variants=variants) | more


def lengths(start, stop):
    return [(f"{n} cm",) for n in range(start, stop)]


@pytest.mark.parametrize("cap", [100, 250])
def test_variants_past_the_cap_stay_while_other_products_go(shop, cap):
    assert not sync(shop, [rod(lengths(3, cap + 3), cap), shopify_product(2)]).notes
    result = sync(shop, [rod(lengths(0, cap + 3), cap)])
    assert (result.status, shop.live(), len(shop.live("sku"))) == ("completed", {"1"}, cap + 3)
    assert f"more than the {cap} variants" in result.notes[0]
    assert sync(shop, [rod(lengths(4, cap + 3), cap)]).counts.skus_archived == 4


def test_a_product_with_exactly_as_many_variants_as_the_cap_loses_one_in_the_ordinary_way(shop):
    sync(shop, [rod(lengths(0, 100), 100)])
    result = sync(shop, [rod(lengths(1, 101), 100)])
    assert (result.counts.skus_archived, result.notes) == (1, ())


def test_of_a_list_that_may_be_capped_only_a_variant_whose_value_is_dropped_is_gone(shop):
    grid = [("S / M", "gold"), *((size, color) for color in "0123456789" for size in ["S / M", *"abcdefghij"])]
    sync(shop, [rod(grid[:1] + grid[12:], 100)])
    sync(shop, [rod(grid[1:], 100)])
    assert set(shop.column("sku", "1", "archived_at IS NOT NULL")) == {"S / M-gold"}
    assert len(shop.live("sku")) == 110


def test_a_full_list_without_options_is_taken_for_capped_unless_another_is_longer():
    hundred = rod(lengths(0, 100), 100, options=None)
    assert "100 variants" in mapped([hundred]).notes
    assert mapped([hundred, rod(lengths(100, 201), 250, id=2)]).notes == ""
