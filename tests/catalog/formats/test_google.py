from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tests.catalog.feeds import delimited, item, mapped, rss


def on_sale(period, sale="4 EUR"):
    dates = f"<g:sale_price_effective_date>{period}</g:sale_price_effective_date>"
    return rss(item("a", "5 EUR", f"<g:sale_price>{sale}</g:sale_price>{dates}"))


def test_items_of_a_group_are_one_product_wherever_they_stand():
    red = "<g:item_group_id>g</g:item_group_id><g:color>Red</g:color><g:size>M</g:size><g:gtin>0012</g:gtin>"
    red += "<g:shipping><g:price>9 EUR</g:price></g:shipping><g:availability>out of stock</g:availability>"
    result = mapped(
        rss(item("007", more=red), item("x"), item("8", "6 EUR", "<g:item_group_id>g</g:item_group_id>")), batch_size=1
    )
    assert result.ids == ["g", "x"]
    assert result.sku("007") == {
        "external_id": "007",
        "product_external_id": "g",
        "code": None,
        "options": "Red / M",
        "price": Decimal(5),
        "regular_price": Decimal(5),
        "currency": "EUR",
        "gtin": "0012",
        "availability": "out_of_stock",
        "quantity": None,
    }
    assert result.attributes.rows() == [("g", "007", "color", "Red"), ("g", "007", "size", "M")]


@pytest.mark.parametrize(
    ("period", "price"),
    [
        ("", "4"),
        ("2026-06-01T00:00-0800/2026-06-30T23:59-0800", "4"),
        ("2026-06-01T00:00Z / 2026-06-15T13:30+02:00", "5"),
        ("2026-06-15T13:30+02:00/2026-07-01T00:00Z", "4"),
        ("2026-06-16/2026-06-20", "5"),
        ("2026-06-15/2026-06-15", "4"),
        ("2026/06/01/2026/06/14", "5"),
        ("01.06.2026/15.06.2026", "4"),
        ("5/20/2026 1:00 PM/6/15/2026 11:59 AM", "5"),
        ("2026-06-01/", "4"),
        ("/2026-06-14", "5"),
    ],
)
def test_a_sale_counts_only_within_its_dates(period, price):
    result = mapped(on_sale(period))
    assert result.prices == {"a": price}
    assert result.sku("a")["regular_price"] == 5


def test_the_same_feed_is_mapped_as_of_now():
    feed = on_sale("2026-06-01/2026-06-30")
    assert [mapped(feed, now=datetime(2026, m, 2, tzinfo=UTC)).prices["a"] for m in (5, 6, 7)] == ["5", "4", "5"]


def test_a_time_without_an_offset_is_in_the_flows_time_zone():
    feed = on_sale("2026-06-01T00:00/2026-06-15T13:00")
    assert [mapped(feed, timezone=zone).prices["a"] for zone in ("UTC", "Europe/Berlin")] == ["4", "5"]


@pytest.mark.parametrize("period", ["soon", "whenever we like", "01/02/2026/03/04/2026", "2026-13-01/2026-14-01"])
def test_an_unreadable_sale_date_rejects_the_product_only_if_there_is_a_sale(period):
    assert "2026-12-31" in mapped(on_sale(period)).rejects["reason"][0]
    assert mapped(on_sale(period, sale="")).prices == {"a": "5"}


def test_a_sale_price_of_zero_is_no_sale():
    assert mapped(on_sale("", sale="0.00 EUR")).prices == {"a": "5"}


def test_german_names_and_a_currency_column_are_read():
    header = ["Titel", "ID", "Preis", "Währung", "Verfügbarkeit", "ean", "quantity"]
    sku = mapped(delimited(header, ["Tasse", "1", "7,50", "eur", "auf Lager", "'0042", "10+"], delimiter="\t")).sku("1")
    assert [sku[name] for name in ("price", "currency", "availability", "gtin")] == [
        Decimal("7.5"),
        "EUR",
        "in_stock",
        "0042",
    ]


def test_of_one_id_twice_the_last_item_counts_and_it_is_reported():
    result = mapped(rss(item("a", "1", title="Old"), item("b"), item("a", "2", title="New")), batch_size=1)
    assert (result.prices, result.product("a")["title"]) == ({"a": "2", "b": "5"}, "New")
    assert "1 duplicate SKU ids ('a'): the last record" in result.notes


def test_items_without_a_usable_id_are_rejects():
    result = mapped(rss(item("", title="One"), item(" ", "free", title="Two"), item("x" * 801), item("a")))
    assert result.ids == ["a"]
    assert result.rejects.select("external_id", "field").rows() == [(None, "id")] * 3 + [(None, "sku_id")]
    assert {"One", "Two"} < set(result.rejects["text"])


def test_one_unreadable_sku_rejects_its_whole_product():
    group = "<g:item_group_id>g</g:item_group_id><g:size>M</g:size>"
    result = mapped(rss(item("a", more=group), item("b", "free", group)))
    assert (result.ids, result.skus.height, result.attributes.height) == ([], 0, 0)
    assert result.rejects.select("external_id", "field", "text").rows() == [("g", "price", "free")]


def test_a_feed_in_which_no_item_has_a_price_still_loads():
    assert mapped(rss("<g:id>a</g:id><title>Mug</title>")).prices == {"a": None}


def test_a_currency_alone_is_no_price_and_a_zero_date_no_date():
    sale = "<g:sale_price>4 sek</g:sale_price><g:sale_price_effective_date>{0}/{0}</g:sale_price_effective_date>"
    feed = rss(
        item(1, " EUR"), item(2, more="<g:sale_price> EUR</g:sale_price>"), item(3, "5 sek", sale.format("0000-00-00"))
    )
    result = mapped(feed)
    assert (result.prices, result.sku("3")["currency"]) == ({"1": None, "2": "5", "3": "4"}, "SEK")
