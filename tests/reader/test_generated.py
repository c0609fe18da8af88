"""Generated documents and paths. Each `check_` asserts that the kernel agrees with the model and with `json`."""

import json
from codecs import BOM_UTF8

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from columnar_ingest.reader.document import read_document
from columnar_ingest.reader.flaws import Fault
from columnar_ingest.reader.kernel import ANY_DEPTH, Flaw
from tests.reader import generate, model
from tests.reader.compare import check_columns, check_document, check_lines, check_path

pytestmark = pytest.mark.usefixtures("both_paths")
many = settings(max_examples=200)

blanks = st.sampled_from([b"", b"", b"", b" ", b"\n", b"\t\r\n "])
pieces = st.one_of(
    st.sampled_from([b"x" * size for size in (1, 11, 12, 13, 14, 15, 16, 17, 31, 32, 33, 495)]),
    st.sampled_from(generate.ESCAPES),
    st.sampled_from(generate.UTF8 + generate.NOT_UTF8),
    st.text(max_size=4).map(lambda text: json.dumps(text, ensure_ascii=False)[1:-1].encode()),
)
strings = st.lists(pieces, max_size=4).map(lambda parts: b'"%b"' % b"".join(parts))
names = st.sampled_from(
    [json.dumps(key, ensure_ascii=escaped).encode() for key in generate.KEYS for escaped in (False, True)]
    + [rb'"\u0061"', rb'"i\u0064"', rb'"\ud800"', b'"\xff"']
)
numbers = (st.integers() | st.floats()).map(lambda number: json.dumps(number).encode())
scalars = st.one_of(names, strings, st.sampled_from(generate.BARE), numbers)


@st.composite
def padded(draw, values):
    return draw(blanks) + draw(values) + draw(blanks)


def joined(brackets, items):
    return st.tuples(st.lists(items, max_size=4), blanks).map(lambda two: brackets % (b",".join(two[0]) or two[1]))


def objects(values):
    keys = st.sampled_from([b'"a"', b'"b"']) | padded(names) | strings
    return joined(b"{%b}", st.tuples(keys, padded(values)).map(lambda member: b":".join(member)))


def containers(values):
    return objects(values) | joined(b"[%b]", padded(values))


def pages(records):
    return st.lists(records, min_size=1, max_size=4).map(lambda items: b'{"b":"a","a":[%b]}' % b",".join(items))


@st.composite
def trees(draw, depth):
    return draw(_TREES[depth])


flat, nested = trees(1), trees(2) | trees(3)
_TREES = {
    1: containers(scalars),
    2: containers(scalars | flat) | pages(flat),
    3: containers(trees(2)) | pages(trees(2)),
}
documents = st.tuples(st.sampled_from([b"", b"", b"", BOM_UTF8]), padded(nested) | nested | scalars).map(b"".join)
randoms = st.randoms(use_true_random=True)
limits = st.sampled_from([ANY_DEPTH, ANY_DEPTH, 3, 2, 1, 0])


@many
@given(documents)
def test_a_valid_document_is_read_as_json_reads_it(body):
    assert check_document(body) is None


@many
@given(documents, limits, randoms)
def test_a_damaged_document_is_accepted_only_if_json_accepts_it(body, nesting, random):
    for _ in range(20):
        check_document(generate.damaged(random, body, body), nesting)


@given(nested, st.sampled_from([b"", b" \n", BOM_UTF8]))
def test_every_prefix_of_an_object_or_array_is_refused_as_cut(value, before):
    for size in range(len(before) + 1, len(before + value)):
        assert read_document((before + value)[:size])[1] == Fault(Flaw.CUT, size)


@many
@given(documents, limits, randoms)
def test_values_records_and_ids_are_the_models_also_before_a_fault(body, nesting, random):
    for _ in range(8):
        records, ids, _ = generate.questions(random, body, b"{}")
        check_path(body, records, ids)
        check_path(body, generate.path(random, model.parsed(body).root))
        check_path(generate.damaged(random, body), records, ids, nesting)


@many
@given(documents, flat, randoms)
def test_columns_and_their_flaws_are_the_models(body, request, random):
    for _ in range(3):
        records, _, fields = generate.questions(random, body, request)
        bodies = [body, generate.damaged(random, body), generate.grafted(random, body, request), body]
        requests = [b'{"json":%b}' % one for one in (request, b"1", request, b"null")]
        check_columns(bodies, requests, records, fields)


@many
@given(st.lists(st.tuples(flat | scalars, st.sampled_from([b"\n", b"\r\n", b" \t\n\n", b"\r", b""]))), limits, randoms)
def test_lines_are_the_models(lines, nesting, random):
    body = b"".join(value + end for value, end in lines)
    for _ in range(5):
        check_lines(body, nesting)
        body = generate.damaged(random, body, body)
