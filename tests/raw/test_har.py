"""Laws of the HAR reader, against the standard library's reading of the same file."""

import gzip
import json
import os
import tracemalloc
from base64 import b64encode
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from columnar_ingest.errors import InputError
from columnar_ingest.http import Limits
from columnar_ingest.raw import har
from tests.raw import helpers

TEXT = st.text(st.sampled_from('\\"ud83\n\0é😀{}[]') | st.characters(codec="utf-8"), min_size=1)
BODIES = st.lists(TEXT | st.binary(min_size=1), max_size=4)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["log", "entries", "name"]), inner),
    max_leaves=5,
)
TIMES = st.sampled_from(["0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-14:00", "2026-03-01", "noon"])


def entry(body):
    packed = {"text": b64encode(body).decode(), "encoding": "base64"} if isinstance(body, bytes) else {"text": body}
    request, response = {"url": "https://cars.example/"}, {"status": 200, "content": packed}
    return {"startedDateTime": "2026-03-01T12:00:00Z", "request": request, "response": response}


def capture(entries, **how):
    return json.dumps({"log": {"pages": [{"entries": [1]}], "entries": entries}}, **how).encode()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("har") / "capture.har"

    def read(content):
        file.write_bytes(content)
        return list(har.read_har(file, Limits()))

    return read


@given(BODIES, st.booleans(), st.sampled_from([bytes, gzip.compress]), st.integers(1, 40))
def test_every_body_comes_back_byte_for_byte_wherever_the_pieces_fall(read, bodies, escaped, pack, piece):
    with patch.object(har, "_CHUNK", piece):
        entries = read(pack(capture([*map(entry, bodies)], ensure_ascii=escaped)))
    assert [one.body for one in entries] == [body if isinstance(body, bytes) else body.encode() for body in bodies]


@pytest.mark.parametrize("escaped", [False, True])
def test_one_wide_character_does_not_widen_a_large_answer(read, escaped):
    body = "😀" + "x" * 10**7
    content = capture([entry(body)], ensure_ascii=escaped)
    tracemalloc.start()
    [found] = read(content)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found.body == body.encode(), peak < 3 * len(body)) == (True, True)


@pytest.mark.parametrize("piece", range(1, 12))
@pytest.mark.parametrize("text", ["é", "ééééé", "ÿ x"])
def test_a_file_in_another_encoding_is_refused_wherever_the_pieces_fall(read, text, piece):
    content = capture([entry(text), entry("x")], ensure_ascii=False).decode().encode("cp1252")
    with patch.object(har, "_CHUNK", piece), pytest.raises(InputError, match="not JSON in UTF-8"):
        read(content)


def test_a_capture_may_come_through_a_pipe():
    source, sink = os.pipe()
    os.write(sink, capture([entry("a")]))
    os.close(sink)
    assert [one.body for one in har.read_har(Path(f"/dev/fd/{source}"), Limits())] == [b"a"]
    os.close(source)


def test_a_bom_and_half_an_emoji_are_read(read):
    assert [one.body for one in read(b"\xef\xbb\xbf" + capture([entry("a\ud83d")]))] == ["a\ufffd".encode()]


@pytest.mark.parametrize("piece", [7, 2**16])
def test_a_fault_is_placed_in_the_file_and_not_quoted(read, piece):
    content = capture([entry("a"), entry("b"), entry("hunter2")]).replace(b'"hunter2"', b"hunter2")
    with patch.object(har, "_CHUNK", piece), pytest.raises(InputError) as raised:
        read(content)
    assert f"at byte {content.index(b'hunter2')})" in str(raised.value)
    assert "hunter2" not in str(raised.value)


@given(BODIES, st.sampled_from([bytes, gzip.compress]), st.data())
def test_a_cut_anywhere_is_refused(read, bodies, pack, data):
    whole = pack(capture([*map(entry, bodies)], ensure_ascii=False))
    with pytest.raises(InputError):
        read(whole[: data.draw(st.integers(0, len(whole) - 1))])


@pytest.mark.parametrize("place", ["startedDateTime", "time", "request", "response.status", "response.content.text"])
@given(value=JSON | TIMES | st.sampled_from([10**400, -(10**30)]))
def test_any_value_in_an_entry_is_read_or_named_as_wrong(read, place, value):
    spoiled = holder = entry("body")
    *path, name = place.split(".")
    for step in path:
        holder = holder[step]
    holder[name] = value
    try:
        outcome = len(read(capture([spoiled])))
    except InputError as error:
        outcome = str(error)
    assert outcome == 1 or "capture.har" in outcome


@pytest.mark.parametrize(
    ("body", "is_cut"),
    [
        ("x" * 2**20, True),
        ("é" * 2**20, True),
        ("😀" * 2**19, True),
        ("€" * (2**20 // 3) + "\ufffd", True),
        (b"\xff" * 2**20, True),
        ("x" * (2**20 - 100), False),
        ("x" * 2**21, False),
    ],
    ids=["ASCII", "characters", "surrogate pairs", "bytes, in mid-character", "base64", "shorter", "longer"],
)
def test_a_body_of_the_length_at_which_firefox_cuts_names_its_setting(tmp_path, body, is_cut):
    (tmp_path / "cut.har").write_bytes(capture([entry(body)]))
    [found] = har.read_har(tmp_path / "cut.har", Limits())
    assert ("devtools.netmonitor.responseBodyLimit" in found.advice) == is_cut


def test_the_import_of_a_body_that_firefox_cut_is_short_and_says_what_to_set(tmp_path):
    url, day = "https://cars.example/cars", helpers.Day(tmp_path / "store")
    body = json.dumps({"items": [{"id": n, "text": "x" * 1000} for n in range(2000)]})[: 2**20]
    day.take(helpers.cars(url), helpers.write_har(tmp_path, [helpers.entry(url, body)]))
    assert day.footer.verdict == "short"
    assert "set devtools.netmonitor.responseBodyLimit to 0" in " ".join(day.footer.details.reasons)


@pytest.mark.parametrize(("text", "body"), [({}, b"city=Le+Mans&page=2"), ({"text": "page=%32"}, b"page=%32")])
def test_a_form_that_was_saved_only_as_its_fields_is_the_body(read, text, body):
    fields = [{"name": "city", "value": "Le Mans"}, {"name": "page", "value": "2"}]
    posted = entry("[]")
    posted["request"]["postData"] = {"mimeType": "application/x-www-form-urlencoded", "params": fields, **text}

    assert read(capture([posted]))[0].request_body == body
