import gzip
import json
import tracemalloc

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from columnar_ingest.errors import LimitError
from columnar_ingest.http import (
    InvalidResponseError,
    Limits,
    Response,
    TransientHTTPError,
    TruncatedResponseError,
    raise_for_incomplete_body,
)
from columnar_ingest.http.limits import BodyReader
from columnar_ingest.http.models import read_json

TEXT = st.text('[]{}"\\ aé', max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=12,
)
DOCUMENTS = st.lists(VALUES, max_size=3) | st.dictionaries(TEXT, VALUES, max_size=3)


def response(body, status=200):
    return Response(url="https://cars.invalid/", status=status, body=body)


@pytest.mark.parametrize("status", [200, 201, 206])
@pytest.mark.parametrize("body", [b"{", b'\xef\xbb\xbf \n{"a": [1]\n ', b'[{"a": 1}', b"[tr", b'[1, "x'])
def test_an_opening_without_its_partner_is_a_transient_truncation(body, status):
    with pytest.raises(TruncatedResponseError) as raised:
        raise_for_incomplete_body(response(body, status))
    assert isinstance(raised.value, TransientHTTPError)


@pytest.mark.parametrize(
    "whole",
    [
        *map(response, [b"", b" \n", b"42", b'"text', b"<p>{", b"a,b\n1,2", b'{"a":1}\n{"a":2}\n', b"[INFO] done"]),
        response(b'{"a": {"cut on an inner brace": 1}'),
        response(b"[1," + b" " * 10_000),
        response(b'{"cut', 500),
        response(b'{"cut', 304),
    ],
)
def test_in_doubt_or_outside_2xx_the_body_is_let_through(whole):
    assert raise_for_incomplete_body(whole) is None


@given(DOCUMENTS, st.sampled_from([None, 1]))
def test_whole_json_always_passes_and_every_cut_is_a_truncation(document, indent):
    body = json.dumps(document, indent=indent, ensure_ascii=False).encode()
    raise_for_incomplete_body(response(body))
    read_json(response(body))
    for length in range(1, len(body)):
        with pytest.raises(TruncatedResponseError):
            response(body[:length]).json()


def test_the_peek_copies_nothing_and_a_large_body_is_read_in_bounded_memory():
    body = b'{"cars": [' + b'{"vin": "%s"},' % (b"V" * 200) * 40_000 + b"{}]}"
    whole, cut = response(body), response(body[:-2])
    tracemalloc.start()
    try:
        raise_for_incomplete_body(cut)
        assert tracemalloc.get_traced_memory()[1] < len(body) / 20
        read_json(whole)
        with pytest.raises(TruncatedResponseError):
            read_json(cut)
        assert tracemalloc.get_traced_memory()[1] < len(body) / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("flaw", [rb'"\ud83d"', b'"K\xf6ln"', b"NaN", b'"two\nlines"'])
def test_one_odd_value_does_not_cost_the_page(flaw):
    assert response(b'{"odd": %s, "vin": "A1"}' % flaw).json()["vin"] == "A1"


def test_whole_text_that_is_not_json_is_told_from_a_stump():
    with pytest.raises(InvalidResponseError, match="not JSON"):
        response(b'{"a": 1 "b": 2}').json()


def depth(value):
    inner = list(value.values()) if isinstance(value, dict) else value
    return 1 + max(map(depth, inner), default=0) if isinstance(inner, list) else 0


@given(DOCUMENTS)
def test_nesting_is_measured_exactly_whatever_strings_hold(document):
    nested = response(json.dumps([document]).encode())
    read_json(nested, Limits(nesting=depth(document) + 1))
    with pytest.raises(LimitError):
        read_json(nested, Limits(nesting=depth(document)))


@given(st.binary(max_size=200), st.integers(1, 40))
def test_gzip_is_whole_only_with_its_last_byte_however_it_is_chunked(content, size):
    def read(encoded):
        reader = BodyReader({"content-encoding": "gzip"}, Limits())
        for start in range(0, len(encoded), size):
            reader.feed(encoded[start : start + size])
        return reader.finish()

    encoded = gzip.compress(content)
    assert read(encoded + encoded) == content * 2
    for length in range(1, len(encoded)):
        with pytest.raises(TruncatedResponseError):
            read(encoded[:length])


def test_a_response_of_httpx_can_be_checked_too():
    raise_for_incomplete_body(httpx.Response(500, content=b'{"cars": [1'))
    with pytest.raises(TruncatedResponseError, match="after 11 bytes"):
        raise_for_incomplete_body(httpx.Response(200, content=b'{"cars": [1'))
