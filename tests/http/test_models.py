import copy
import pickle
from urllib.parse import parse_qsl

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from columnar_ingest.errors import DeclarationError
from columnar_ingest.http import HTTPStatusError, Request, Response
from columnar_ingest.http.redaction import excerpt
from columnar_ingest.http.urls import parse_url

URL = "https://cars.invalid/search"


def test_params_join_the_urls_own_query_without_respelling_it():
    request = Request(f"{URL}?a=1,2&b=old&c=gone#top", params={"b": True, "c": None, "d": [1, "x&y"]})
    assert request.url == f"{URL}?a=1,2&b=true&d=1&d=x%26y"


@given(st.dictionaries(st.text(min_size=1), st.text()))
def test_any_text_survives_as_a_parameter(params):
    query = Request(URL, params=params).url.partition("?")[2]
    assert dict(parse_qsl(query, keep_blank_values=True)) == params


def test_a_body_makes_a_post():
    assert [Request(URL, **body).method for body in ({}, {"json": {}}, {"content": ""})] == ["GET", "POST", "POST"]


def test_a_request_is_frozen_and_can_be_hashed_copied_and_pickled():
    body = {"page": 1}
    request = Request(URL, json=body, context={"dealer": 7})
    body["page"] = request.json["page"] = 2
    assert request.json == {"page": 1}
    assert len({request, copy.deepcopy(request), pickle.loads(pickle.dumps(request))}) == 1
    with pytest.raises(AttributeError):
        request.url = URL


def test_replace_merges_and_leaves_the_original():
    request = Request(URL, params={"a": 1}, json={"page": 1}, context={"dealer": 7})
    changed = request.replace(params={"b": 2}, json={"page": 2}, context={"year": 2026})
    assert changed == Request(URL, params={"a": 1, "b": 2}, json={"page": 2}, context={"dealer": 7, "year": 2026})
    assert request.json == {"page": 1}


@pytest.mark.parametrize(
    "declare",
    [
        *[lambda s, name=name: Request(URL, params={name: s}) for name in ("api_key", "apiKey", "token", "key")],
        lambda s: Request(f"https://reader:{s}@cars.invalid/"),
        lambda s: Request(URL, headers={"X-Shopify-Access-Token": s}),
        lambda s: Request(URL, headers={"Ocp-Apim-Subscription-Key": s}),
        lambda s: Request(URL, json={"login": [{"client_secret": s}]}),
        lambda s: Request(URL, content=f"user=reader&password={s}"),
        lambda s: Request(URL, content=f"password={s}&city=New York"),
        lambda s: Request(URL, content=f"city=Köln&password={s}".encode("latin-1")),
        lambda s: Request(f"{URL}/{s}/list", secret=s),
        lambda s: Request(f"{URL}/{s}/list", secret=s).replace(params={"page": 2}).follow("?page=3"),
        lambda s: Request(URL, json={"sent": [f"Bearer {s}"]}, secret=[s]),
        lambda s: Request(URL, content=f"door={s}", secret=[s]),
        lambda s: Request(URL, content=f"<door>{s}</door>", secret=[s]),
    ],
)
def test_a_rotated_secret_keeps_the_id_and_is_never_shown(declare):
    old, new = declare("old-s3cr3t"), declare("new-s3cr3t")
    assert old.id == new.id
    assert "s3cr3t" not in f"{old!r} {old.masked_url} {old.masked_body}"


def test_a_masked_request_is_still_an_address_and_json():
    request = Request("https://cars.example:8443/8443/cars", json={"door": 8443, "page": 2}, secret="8443")
    assert (request.masked_url, request.masked_body) == (
        "https://cars.example:8443/***/cars",
        b'{"door":"***","page":2}',
    )


@pytest.mark.parametrize(
    "declare",
    [
        *[
            lambda v, name=name: Request(URL, params={name: v}, json={name: v})
            for name in ("nextPageToken", "page_token", "continuationToken", "cursor", "keyword", "modelKey", "author")
        ],
        lambda v: Request(URL, params={"token": v}, json={"token": v}, public=["token"]),
        lambda v: Request(URL, json={"filter": {"key": v}}),
        lambda v: Request(URL, headers={"X-Dealer": v}),
        lambda v: Request(URL, context={"dealer": v}),
    ],
)
def test_cursors_and_filters_are_neither_masked_nor_collapsed(declare):
    one, other = declare("a"), declare("b")
    assert one.id != other.id
    assert (one.masked_url, one.masked_body) == (one.url, one.body)


def test_the_id_ignores_the_order_of_parameters_and_never_changes():
    assert Request(f"{URL}?b=2&a=1").id == Request(URL, params={"a": 1, "b": 2}).id == "cfff9a1b8035fad3790c1d13"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"url": "cars.invalid/search?api_key=s3cr3t"}, "http://"),
        ({"url": "https://cars.invalid:port/"}, "not a URL"),
        *[({"url": f"https://me:s3cr3t{mark}s3cr3t@cars.invalid/"}, "percent-encode") for mark in "/?#["],
        ({"url": "me:s3cr3t@cars.invalid/search"}, "http://"),
        ({"url": f"{URL}\r\nX-Evil: 1"}, "line break"),
        ({"headers": {"X-Token": "s3cr3t\r\nX-Evil: 1"}}, "X-Token"),
        ({"method": "GET /"}, "method"),
        ({"json": {}, "content": b""}, "not both"),
        ({"context": {"when": object()}}, "context="),
    ],
)
def test_a_wrong_request_fails_when_it_is_made(arguments, words):
    with pytest.raises(DeclarationError, match=words) as raised:
        Request(**{"url": URL} | arguments)
    assert "s3cr3t" not in str(raised.value)


def test_an_excerpt_is_one_printable_line_without_half_a_secret():
    assert excerpt(b"\x1b[2Jbad\r\n key s3cr3t-0123456789 and more", ["s3cr3t-0123456789"], 18) == "?[2Jbad key *** an…"


def test_a_status_error_crosses_processes():
    error = pickle.loads(pickle.dumps(HTTPStatusError("gone", response=Response(url=URL, status=410))))
    assert (str(error), error.status) == ("gone", 410)


@given(
    st.sampled_from(["https://A.example", "http://u:p@a.example:80/é/../b c", "https://a.example/#f"]),
    st.text("a=&%2.*~-?# é", max_size=8),
)
def test_the_quick_way_to_parse_a_url_gives_what_httpx_does(address, query):
    ours, theirs = parse_url(f"{address}?{query}"), httpx.URL(f"{address}?{query}")
    assert (str(ours), ours.raw_path, ours.netloc) == (str(theirs), theirs.raw_path, theirs.netloc)
