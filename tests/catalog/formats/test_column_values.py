import re
from decimal import ROUND_HALF_UP, Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from columnar_ingest.errors import ConfigurationError
from tests.catalog.feeds import config_of, delimited, mapped


def table(*rows, **columns):
    """Rows of the cells `a` and `b`, numbered from 1."""
    feed = delimited(["no", "a", "b"], *([n, *row] for n, row in enumerate(rows, 1)))
    return mapped(feed, columns={"id": "no", **columns})


@pytest.mark.parametrize(
    ("value", "titles"),
    [
        ("#3", ["Cup 12", "Pot", None, None]),
        ({"constant": "Mug"}, ["Mug"] * 4),
        ({"constant": 7}, ["7"] * 4),
        ({"first": ["a", "b"]}, ["Acme", "Pot", "JA", None]),
        ({"first": ["b", {"constant": "?"}]}, ["Cup 12", "Pot", "?", "?"]),
        ({"template": "{a} {#3}"}, ["Acme Cup 12", "Pot", "JA", None]),
        ({"template": "{{{ b }}}"}, ["{Cup 12}", "{Pot}", None, None]),
        ({"column": "b", "regex": "[0-9]+"}, ["12", None, None, None]),
        ({"column": "b", "regex": r"^(?P<kind>\w)\w+"}, ["C", "P", None, None]),
        ({"first": [{"column": "b", "regex": "[0-9]+"}, "a"]}, ["12", None, "JA", None]),
        ({"column": "a", "words": {"ja": "Yes"}}, ["Acme", None, "Yes", None]),
        ({"column": "a", "words": {"ja": "Yes"}, "otherwise": "No"}, ["No", None, "Yes", None]),
        ({"column": "a", "words": {"": "None", "Acme": None}}, [None, "None", "JA", "None"]),
        ({"column": "b", "regex": "^.", "words": {"c": "x"}, "template": "{}-{}"}, ["x-x", "P-P", None, None]),
        ({"constant": "__import__('os') ^a$ {b}"}, ["__import__('os') ^a$ {b}"] * 4),
    ],
)
def test_a_value_is_a_source_and_its_steps(value, titles):
    result = table(("Acme", "Cup 12"), (" ", "Pot"), (" JA ", ""), ("", ""), title=value)
    assert result.products["title"].to_list() == titles


@pytest.mark.parametrize(
    ("field", "value", "lists"),
    [
        ("tags", {"column": "a", "split": "|"}, [["x, y", "z"], None]),
        ("tags", {"column": "a", "split": " "}, [["x,", "y", "|", "z|"], None]),
        ("tags", {"column": "a", "split": "|", "words": {"z": ""}}, [["x, y"], None]),
        ("tags", {"all": ["a", {"constant": "new"}]}, [["x", "y | z|", "new"], ["new"]]),
        ("tags", {"first": [{"column": "a", "split": "|"}, "b"]}, [["x, y", "z"], ["3.jpg"]]),
        ("images", {"column": "b", "split": ";", "template": "/i/{}"}, [["/i/1.jpg", "/i/2.jpg"], ["/i/3.jpg"]]),
        ("images", {"all": [{"template": "{no}.jpg"}, "b"]}, [["1.jpg", "2.jpg"], ["2.jpg", "3.jpg"]]),
    ],
)
def test_images_and_tags_are_lists(field, value, lists):
    assert table(("x, y | z|", "1.jpg; 2.jpg;"), ("", "3.jpg"), **{field: value}).products[field].to_list() == lists


def test_values_that_a_regex_misses_get_a_note():
    result = table(("ab 5 €", ""), ("auf Anfrage", ""), ("", ""), price={"column": "a", "regex": "[0-9]+"})
    assert result.prices == {"1": "5", "2": None, "3": None}
    assert result.notes == "The `regex` of price found nothing in 1 value: 'auf Anfrage'."


def test_a_factor_applies_to_the_amount_as_it_was_written():
    price = {"column": "a", "factor": 1.19}
    result = table(("19,99 €", "1.200"), ("1.000", ""), ("viel", ""), price=price, regular_price="b")
    assert (result.prices, result.sku("1")["regular_price"]) == ({"1": "23.7881", "2": "1190"}, 1200)
    assert (result.sku("1")["currency"], result.rejects["text"].to_list()) == ("EUR", ["viel"])


def test_each_alternative_has_its_own_factor():
    price = {"first": ["a", {"column": "b", "factor": "1.19"}], "round": 2}
    assert table(("10", "5"), ("", "1.50"), ("", ""), price=price).prices == {"1": "10", "2": "1.79", "3": None}


def test_a_price_that_a_factor_makes_too_large_is_a_reject():
    result = table(("1", ""), ("99999999999999", ""), price={"column": "a", "factor": 10**9})
    assert (result.prices, result.rejects["reason"].to_list()) == ({"1": "1000000000"}, ["the amount is too large"])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.integers(0, 10**9), min_size=1, max_size=20), st.decimals("0.0001", "999", places=4), st.integers(0, 6)
)
def test_a_factor_is_exact(cents, factor, places):
    prices = [Decimal(n).scaleb(-2) for n in cents]
    result = table(*((price, "") for price in prices), price={"column": "a", "factor": str(factor), "round": places})
    wanted = [(price * factor).quantize(Decimal(1).scaleb(-places), ROUND_HALF_UP) for price in prices]
    assert [result.sku(str(n + 1))["price"] for n in range(len(prices))] == wanted


def nested(depth):
    return {"first": [nested(depth - 1)]} if depth else "a"


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("title", 4, 'a position from "#1" on'),
        ("title", "#0", "names no column"),
        ("title", " ", "names no column"),
        ("title", {"position": 4}, 'as in "#4"'),
        ("title", ["a", "b"], '{"first": […]}'),
        ("title", {"colum": "a"}, "Did you mean 'column'"),
        ("title", {"regex": "a"}, "exactly one of"),
        ("title", {"column": "a", "constant": "b"}, "exactly one of"),
        ("title", {"first": []}, "takes a list"),
        ("title", nested(50), "nested 5 deep"),
        ("title", {"constant": "a\0"}, "cannot be stored"),
        ("title", {"constant": ["a"]}, "a text is expected"),
        ("title", {"template": "{a"}, "lone {"),
        ("title", {"template": "a"}, "names columns in braces"),
        ("title", {"column": "a", "template": "{b}"}, "only {}"),
        ("title", {"column": "a", "regex": "(a"}, "unclosed group"),
        ("title", {"column": "a", "regex": "(?<=a)b"}, "look-around"),
        ("title", {"column": "a", "regex": r"(\w{999}){999}"}, "too large"),
        ("title", {"column": "a", "split": ";"}, "`split` is only for images, tags"),
        ("title", {"column": "a", "factor": 2}, "`factor` is only for price"),
        ("title", {"column": "a", "words": {"Ja": "x", "ja": "y"}}, "twice"),
        ("title", {"column": "a", "otherwise": "x"}, "needs `words`"),
        ("tags", {"column": "a", "split": ""}, "the text between the items"),
        ("price", {"column": "a", "factor": "1,19"}, "not a number such as 1.19"),
        ("price", {"column": "a", "factor": "1e999999999"}, "not a number"),
        ("price", {"column": "a", "factor": 0}, "above zero"),
        ("price", {"column": "a", "round": 7}, "from 0 to 6"),
        ("price", {"first": [{"column": "a", "round": 2}]}, "outermost"),
        ("price", {"first": [{"column": "a", "factor": 2}], "factor": 2}, "not both"),
        ("id", {"constant": "a"}, "needs a column"),
        ("sku_id", {"first": ["a", {"constant": "b"}]}, "needs a column"),
        ("currency", {"constant": "Euro"}, "no ISO 4217 code"),
        ("availability", {"column": "a", "words": {"ja": "in_stok"}}, "Did you mean 'in_stock'"),
        ("availability", {"constant": "plenty"}, "'plenty' is no availability"),
    ],
)
def test_a_wrong_value_is_refused_with_the_configuration(field, value, message):
    with pytest.raises(ConfigurationError, match=f"columns: {field}: .*{re.escape(message)}"):
        config_of(columns={"id": "no", field: value})
