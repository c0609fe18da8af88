from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from columnar_ingest.catalog.values import AMBIGUOUS, read_prices
from columnar_ingest.errors import InputError
from tests.catalog.feeds import delimited, mapped


def priced(*prices, **settings):
    return mapped(delimited(["id", "title", "price"], *([n, "Mug", p] for n, p in enumerate(prices))), **settings)


def test_every_spelling_of_an_amount_is_the_same_amount():
    spellings = ["1.299,00 €", "1,299.00 USD", "1 299,00", "1299", "1\u202f299,00\xa0zł", "CHF 1'299.00", "1.299,- €"]
    spellings += ["R$ 1.299,00", "$1,299.00", "1299.0000", "1299 kr.", " 1299.00EUR "]
    result = priced(*spellings)
    assert set(result.prices.values()) == {"1299"}
    currencies = [result.sku(str(n))["currency"] for n in range(len(spellings))]
    assert currencies == ["EUR", "USD", None, None, "PLN", "CHF", "EUR", "BRL", None, None, None, "EUR"]


STYLES = [(".", ""), (".", ","), (".", " "), (".", "'"), (",", ""), (",", "."), (",", "\xa0")]
AMOUNTS = st.tuples(st.integers(0, 10**13), st.text("0123456789", max_size=6))


@given(st.lists(AMOUNTS, min_size=1, max_size=30), st.sampled_from(STYLES), st.sampled_from(["{}", "{} EUR", "${}"]))
def test_an_amount_is_read_exactly_or_called_ambiguous_and_the_setting_settles_it(amounts, style, frame):
    decimal, thousands = style
    texts = [f"{whole:,}".replace(",", thousands) + (decimal + part if part else "") for whole, part in amounts]
    column = pl.Series([frame.format(text) for text in texts])
    exact = [Decimal(f"{whole}.{part}") for whole, part in amounts]
    assert read_prices(column, decimal)[0].to_list() == exact
    for value, read in zip(exact, zip(*read_prices(column, None), strict=True), strict=True):
        assert read in ((value, None), (None, AMBIGUOUS))


@given(st.lists(st.text("0123456789.,' -€eEUR", max_size=24), min_size=1, max_size=30))
def test_any_text_has_an_amount_or_a_reason(texts):
    for amount, reason in zip(*read_prices(pl.Series(texts), None), strict=True):
        assert (amount is None) != (reason is None)


@pytest.mark.parametrize(
    ("prices", "settings", "amount"),
    [
        (["1.299", "19,90"], {}, "1299"),
        (["1.299", "19.90"], {}, "1.299"),
        (["1,299", "19.90"], {}, "1299"),
        (["1.299", "0.750"], {}, "1.299"),
        (["1.299", "1.200.000"], {}, "1299"),
        (["1.299", "19.90"], {"decimal_separator": ","}, "1299"),
        (["1.299", "19,90"], {"batch_size": 1}, "1299"),
    ],
)
def test_the_other_prices_or_the_setting_decide_what_reads_both_ways(prices, settings, amount):
    assert priced(*prices, **settings).prices["0"] == amount


@pytest.mark.parametrize("others", [["899"], ["19.90", "19,90"]])
def test_an_ambiguous_price_is_rejected_with_the_name_of_the_setting(others):
    result = priced("1.299", *others)
    assert "0" not in result.ids
    assert len(result.ids) == len(others)
    assert "decimal_separator" in result.rejects["reason"].item()
    assert "decimal_separator" in result.notes
    assert "'1.299'" in result.notes


def test_a_feed_of_only_ambiguous_prices_fails_with_the_name_of_the_setting():
    with pytest.raises(InputError, match=r"'1\.299 EUR'.*decimal_separator"):
        priced("1.299 EUR", "2.499 EUR")


def test_what_is_no_amount_rejects_its_product_alone_and_a_missing_price_is_null():
    unreadable = ["call us", "-5", "12abc", "from 12", "1,2,3", "5 - 10", "1e3", "9" * 20, "NaN", "12 kg"]
    result = priced("", *unreadable)
    assert result.prices == {"0": None}
    assert sorted(result.rejects["text"]) == sorted(unreadable)
    assert set(result.rejects["field"]) == {"price"}


def test_the_flows_currency_counts_only_where_the_feed_names_none():
    result = priced("5", "5 USD", currency="EUR")
    assert result.skus["currency"].to_list() == ["EUR", "USD"]


def test_exponents_and_the_digits_of_other_scripts_are_read():
    wide = "".join(chr(ord(c) + 0xFEE0) for c in "1,299.50EUR")
    arabic = "".join(chr(0x660 + n) for n in (1, 2, 11, 5))
    result = priced("8.25E+00", "1,299E+00", "1.299e3 USD", "5E-02", wide, arabic)
    assert list(result.prices.values()) == ["8.25", "1.299", "1299", "0.05", "1299.5", "12.5"]
    assert result.skus["currency"].to_list() == [None, None, "USD", None, "EUR", None]


def stocked(field, *texts, price="5", **settings):
    feed = delimited(["no", "cost", "stock"], *([f"{n:02}", price, text] for n, text in enumerate(texts)))
    return mapped(feed, columns={"id": "no", "price": "cost", field: "stock"}, **settings)


@pytest.mark.parametrize(
    ("settings", "quantities"),
    [
        ({"decimal_separator": "."}, [2, 12000, 0]),
        ({"decimal_separator": ","}, [2125, 12, 0]),
        ({"price": "5.00"}, [2, 12000, 0]),
        ({"price": "5,00 EUR"}, [2125, 12, 0]),
        ({}, [2125, 12000, 0]),
    ],
)
def test_a_quantity_has_the_decimal_separator_of_the_prices_or_else_a_note(settings, quantities):
    result = stocked("quantity", "2.125", "12,000", "0.500", **settings)
    assert result.skus["quantity"].to_list() == quantities
    assert ("decimal_separator" in result.notes) == (not settings)


def test_a_quantity_may_be_grouped_or_have_a_unit_and_one_without_a_figure_is_null():
    figures = {"1,200.500": 1200, "1 200": 1200, "12 pcs": 12, "1.20E+03": 1200, "-3": -3}
    vague = [">10", "10+", "< 5", "5-10", "Unlimited", "in stock", "n/a"]
    result = stocked("quantity", *figures, *vague, decimal_separator=".")
    assert result.skus["quantity"].to_list() == [*figures.values(), *[None] * len(vague)]


def test_words_for_availability_are_understood_or_named_in_one_note():
    yes, no = ["ja", "Y", "Oui", "sí", "1.0", "https://schema.org/InStock"], ["nein", "N", "não", "Нет", "0"]
    result = stocked("availability", *yes, *no, "soon", "-1", "", batch_size=1)
    assert result.skus["availability"].to_list() == ["in_stock"] * 6 + ["out_of_stock"] * 5 + [None] * 3
    assert result.notes == "Words for availability that are not known were read as null: '-1', 'soon'."
