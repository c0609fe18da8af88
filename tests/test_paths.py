import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from columnar_ingest.errors import DeclarationError
from columnar_ingest.paths import Key, parse_path
from tests.records import records_at

CAR = {
    "id": 7,
    "a.b": 1,
    "dealer": {"no": 12},
    "offers": {"11": {"price": 1}, "12": {"price": 2}},
    "prices": [{"type": "list", "value": 3}, {"type": "sale", "value": 4, "ok": True}, {"type": "sale", "value": 5}],
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$", [CAR]),
        ("$.id", [7]),
        ('["a.b"]', [1]),
        ("prices[-1].value", [5]),
        ("prices[3].value", []),
        ("prices[type=sale].value", [4]),
        ('prices[type="sale"].value', [4]),
        ("prices[ok=true].value", [4]),
        ("prices[*].value", [3, 4, 5]),
        ("offers.*.price", [1, 2]),
        ("offers.{dealer.no}.price", [2]),
        ("id.deeper", []),
    ],
)
def test_a_path_finds_its_values(text, expected):
    assert parse_path(text).find(CAR) == expected


@pytest.mark.parametrize(
    ("text", "document", "expected"),
    [
        ("cars", {"cars": [{"a": 1}, None]}, [{"a": 1}]),
        ("cars", {"cars": {"a": 1}}, [{"a": 1}]),
        ("cars", {"cars": []}, []),
        ("cars", {"cars": None}, None),
        ("cars", {"cars": "none"}, None),
        ("cars[*].car", {"cars": {"car": {}}}, None),
        ("*.models", {"x": {"models": [1, 2]}, "y": {"models": [3]}}, [1, 2, 3]),
    ],
)
def test_no_records_is_not_the_same_as_absent_records(text, document, expected):
    assert records_at(text, document) == expected


@pytest.mark.parametrize("text", ["a..b", "a[", "a[x]", "a.", "a.{b[*]}", "a*", "a[0]b"])
def test_a_wrong_path_is_named(text):
    with pytest.raises(DeclarationError) as raised:
        parse_path(text)
    assert repr(text) in str(raised.value)


@given(st.text('ab.[]{}*="$\\0-1 ', max_size=12))
def test_any_text_parses_or_is_a_declaration_error(text):
    try:
        path = parse_path(text)
    except DeclarationError:
        return
    assert isinstance(path.find(CAR), list)


@given(st.lists(st.text(), min_size=1, max_size=3))
def test_any_key_can_be_written_quoted(keys):
    assert parse_path("".join(f"[{json.dumps(key)}]" for key in keys)).steps == tuple(map(Key, keys))


@given(st.lists(st.tuples(st.sampled_from(["key", "first", "last", "pick", "each", "values"]), st.text()), max_size=5))
def test_a_path_finds_the_value_that_a_document_was_built_around(steps):
    text, document = "", 7
    for kind, word in steps:
        quoted = json.dumps(word)
        step, document = {
            "key": (f"[{quoted}]", {word: document, word + "x": 0}),
            "first": ("[0]", [document, 0]),
            "last": ("[-1]", [0, document]),
            "pick": (f"[type={quoted}].it", [{"type": word + "x", "it": 0}, {"type": word, "it": document}]),
            "each": ("[*]", [None, document, document]),
            "values": (".*", {"a": document, "b": None, "c": document}),
        }[kind]
        text = step + text
    assert parse_path("$" + text).find(document) == [7] * 2 ** sum(kind in ("each", "values") for kind, _ in steps)
