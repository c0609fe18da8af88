import json

import pytest

from columnar_ingest.errors import InputError, LimitError
from tests.catalog.feeds import json_lines, mapped, shopify_product

PRODUCTS = [shopify_product(id) for id in (1, 2, 3)]


@pytest.mark.parametrize("wrap", [lambda p: p, lambda p: {"products": p}, lambda p: {"meta": {}, "data": {"items": p}}])
def test_a_cut_document_is_short_and_keeps_its_whole_records(wrap):
    text = json.dumps(wrap(PRODUCTS))
    assert mapped(text).ids == ["1", "2", "3"]
    for end, ids in ((text.index("p-1"), []), (text.rindex('"Size 0"}') + 9, ["1", "2"]), (-1, ["1", "2", "3"])):
        result = mapped(text[:end])
        assert (result.ids, result.verdict) == (ids, "short")


def test_a_damaged_line_costs_only_itself_and_the_verdict():
    result = mapped(json_lines(*PRODUCTS).replace(b'"p-2"', b"p-2"))
    assert (result.ids, result.verdict) == (["1", "3"], "short")
    assert "record 2" in result.reasons


@pytest.mark.parametrize("lines", [False, True])
@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("a\0b", "ab"),
        ("Nice \ud83d", "Nice \ufffd"),
        ("\ude00 \U0001f600", "\ufffd \U0001f600"),
        ("\\u0000", "\\u0000"),
    ],
)
def test_nul_and_half_an_emoji_load(written, read, lines):
    records = [shopify_product(1, title=written), shopify_product(2)]
    result = mapped("\n".join(map(json.dumps, records)) if lines else json.dumps(records))
    assert (result.product("1")["title"], result.ids, result.verdict) == (read, ["1", "2"], "complete")


@pytest.mark.parametrize("other", [None, 7, "gone", []])
def test_something_else_in_place_of_a_record_makes_it_short(other):
    result = mapped([PRODUCTS[0], other, PRODUCTS[1]])
    assert (result.ids, result.verdict) == (["1", "2"], "short")


def test_endless_nesting_is_refused():
    with pytest.raises(LimitError, match="nests"):
        mapped("[" * 200_000 + "]" * 200_000)


def test_records_beyond_one_chunk_keep_their_order():
    result = mapped([*(shopify_product(id) for id in range(1, 4500)), shopify_product(1, "9", images=3)])
    assert (len(result.ids), result.prices["10"]) == (4499, "9")


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ("```json\n", "\n```\n", "Markdown code fence"),
        ("\ufeff~~~\r\n", "\r\n~~~", "Markdown code fence"),
        ("// Exported by Acme, Inc.\n", "", "comment"),
        ("# Exported\n# today\n", "", "comment"),
        ("/* Exported\n today */ ", "", "comment"),
    ],
)
@pytest.mark.parametrize("document", [PRODUCTS, {"products": PRODUCTS}])
def test_json_in_a_code_fence_or_after_a_comment_is_refused_for_that(before, after, cause, document):
    with pytest.raises(InputError, match=cause):
        mapped(before + json.dumps(document, indent=1) + after)


@pytest.mark.parametrize("chunk", [1, 2, 3, 6, 7])
def test_every_record_arrives_once_however_the_threads_share_them(monkeypatch, chunk):
    monkeypatch.setattr("columnar_ingest.catalog.syntax.json._CHUNK", chunk)
    assert mapped([shopify_product(id) for id in range(1, 8)]).ids == list("1234567")
