from datetime import UTC, datetime
from decimal import Decimal

import pytest

from columnar_ingest.errors import InputError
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
        "status": "active",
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


@pytest.mark.parametrize(
    ("period", "price"),
    [
        ("2026-06-01T00:00Z/2026-06-15T24:00Z", "4"),
        ("2026-06-01T00:00/2026-06-14T24:00:00", "5"),
        ("2026-06-01T00:00/2026-06-14T24:00-1300", "4"),
        ("2026-06-15T24:00Z/9999-12-31T24:00Z", "5"),
    ],
)
def test_24_00_is_the_end_of_its_day(period, price):
    assert mapped(on_sale(period)).prices == {"a": price}


def test_no_time_comes_after_24_00():
    assert mapped(on_sale("2026-06-01/2026-06-30T24:30")).rejects["field"].to_list() == ["sale_ends"]


@pytest.mark.parametrize("sale", ["5 EUR", "20 EUR", "4 USD", "£4"])
def test_a_sale_price_that_is_not_lower_or_is_in_another_currency_is_no_sale(sale):
    result = mapped(on_sale("", sale=sale))
    assert result.skus.select("price", "regular_price", "currency").row(0) == (5, 5, "EUR")
    assert ("another currency" in result.notes) == ("EUR" not in sale)


@pytest.mark.parametrize(
    ("cell", "title"),
    [
        ('trained_algorithmic_media:"Mug: 5"" tall"', 'Mug: 5" tall'),
        ("default:Mug", "Mug"),
        (':"Mug"', "Mug"),
        ("Mug: tall", "Mug: tall"),
    ],
)
def test_structured_text_stands_in_for_a_title_and_a_description(cell, title):
    feed = delimited(["id", "structured_title", "structured description", "price"], [1, cell, cell, 5], quoting=1)
    assert mapped(feed).products.select("title", "description").row(0) == (title, title)


def test_a_plain_title_wins_over_a_structured_one():
    result = mapped("id,title,structured_title,price\n1,Plain,:Other,5\n2,,:Other,5\n")
    assert result.products["title"].to_list() == ["Plain", "Other"]


@pytest.mark.parametrize(
    ("parent", "skus", "noted"),
    [
        (["T", "", ""], ["T-M", "T-S"], True),
        (["T", "T", ""], ["T-M", "T-S"], True),
        (["T", "T", "L"], ["T", "T-M", "T-S"], False),
        (["T", "", "L"], ["T", "T-M", "T-S"], True),
    ],
)
def test_an_item_with_its_groups_id_is_a_sku_only_if_it_has_options(parent, skus, noted):
    rows = [[*row, "Tee", 5] for row in (["T-S", "T", "S"], parent, ["T-M", "T", "M"])]
    result = mapped(delimited(["id", "item_group_id", "size", "title", "price"], *rows))
    assert (result.ids, list(result.prices), "('T')" in result.notes) == (["T"], skus, noted)


def test_a_group_that_is_named_after_one_of_its_like_items_keeps_it():
    result = mapped("id,item_group_id,title,price\na,a,Tee,5\nb,a,Tee,5\nc,c,Cap,5\n")
    assert (list(result.prices), result.notes) == (["a", "b", "c"], "")


def test_the_first_gtin_counts_without_spaces_and_dashes():
    cells = ["4006381333931,036000291452", "978-1-4028-9462-6", "4,00638E+12", "n-a"]
    result = mapped(delimited(["id", "title", "price", "gtin"], *([n, "A", 5, c] for n, c in enumerate(cells))))
    assert result.skus["gtin"].to_list() == ["4006381333931", "9781402894626", None, "n-a"]


def test_a_supplemental_feed_is_refused_rather_than_clearing_titles_and_prices():
    with pytest.raises(InputError, match="supplemental"):
        mapped(rss("<g:id>a</g:id><g:custom_label_0>sale</g:custom_label_0>"))


@pytest.mark.parametrize("damage", ["", "<g:brand>A & B</g:brand>"], ids=["well-formed", "ill-formed"])
def test_structured_text_in_xml_is_its_content(damage):
    inner = "<g:digital_source_type>default</g:digital_source_type><g:content>Mug: tall</g:content>"
    more = "".join(f"<g:structured_{name}>{inner}</g:structured_{name}>" for name in ("title", "description"))
    result = mapped(rss(f"<g:id>a</g:id><g:price>5 EUR</g:price>{more}{damage}"))
    assert result.products.select("title", "description").row(0) == ("Mug: tall", "Mug: tall")
