"""The origin is checked with plain httpx, so that our session cannot hide its mistakes."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from columnar_ingest import testing
from columnar_ingest.testing import Catalogue, Origin, Reply, TokenServer, ZyteStandIn, faults


@pytest.fixture
def origin():
    with Origin() as origin:
        yield origin


@pytest.fixture
def client(origin):
    with httpx.Client(base_url=origin.url, trust_env=False, verify=False, timeout=60) as client:
        yield client


def ids(response):
    return [record["id"] for record in response.json()["items"]]


def test_the_public_names_are_these():
    assert testing.__all__ == ["Catalogue", "Origin", "Received", "Reply", "TokenServer", "ZyteStandIn", "faults"]


def test_routes_are_bodies_replies_or_functions_and_the_latest_wins(origin, client):
    origin.add("/cars/*", "any car")
    origin.add("/cars/1", Reply(b"made", 201, {"X-Id": "1"}), method="post")

    @origin.route("/echo")
    def echo(request):
        return [request.params, request.json]

    assert client.get("/cars/1").text == "any car"
    assert (client.post("/cars/1").status_code, client.post("/cars/1").headers["x-id"]) == (201, "1")
    assert client.put("/echo?a=b%20c", json={"d": 1}).json() == [{"a": "b c"}, {"d": 1}]
    assert client.get("/nothing").status_code == 404
    assert [request.method for request in origin.requests] == ["GET", "POST", "POST", "PUT", "GET"]


def test_a_route_that_raises_is_a_logged_500(origin, client, caplog):
    origin.add("/", lambda request: request.params["missing"])
    assert client.get("/").status_code == 500
    assert "KeyError" in caplog.text


def test_a_fault_hits_only_the_chosen_requests_until_healed(origin, client):
    origin.add("/*", "fine")
    injection = origin.inject(faults.status(503), path="/a", when=lambda r: "x" in r.params, nth=2, times=2)
    paths = ["/a?x", "/b?x", "/a", "/a?x", "/a?x", "/a?x"]
    assert [client.get(path).status_code for path in paths] == [200, 200, 200, 503, 503, 200]
    assert injection.hits == 2
    origin.inject(faults.empty(), times=None)
    assert [client.get("/a").text for _ in range(3)] == [""] * 3
    origin.heal()
    assert client.get("/a").text == "fine"


def test_closing_ends_a_stalled_answer_and_frees_the_port(origin, client):
    origin.latency = 1000
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(client.get, "/")
        while not origin.requests and not pending.done():
            time.sleep(0.005)
        origin.close()
        assert isinstance(pending.exception(timeout=20), httpx.TransportError)
    with Origin({"/": "again"}, port=httpx.URL(origin.url).port):
        assert client.get("/").text == "again"


def test_the_catalogue_pages_in_every_style(origin, client):
    origin.add("/", Catalogue(25, page_size=10))
    first, second = client.get("/"), list(range(10, 20))
    assert (ids(first), first.json()["total"], first.headers["x-total-count"]) == (list(range(10)), 25, "25")
    for url in ("/?offset=10", "/?page=2", first.json()["next"], first.links["next"]["url"]):
        assert ids(client.get(url)) == second
    assert ids(client.post("/", json={"variables": {"cursor": first.json()["next_cursor"]}})) == second
    last = client.post("/", json={"offset": 20})
    assert (len(ids(last)), last.json()["next"], last.links) == (5, None, {})
    assert ids(client.get("/?group=3")) == [3, 13, 23]
    assert client.get("/?page=0").status_code == 400


@pytest.mark.parametrize(
    ("habit", "served", "total", "cursor"),
    [
        ({"page_cap": 2}, [4, 5], 10, "c6"),
        ({"result_cap": 5}, [4], 10, None),
        ({"state_total": False}, [4, 5, 6, 7], None, "c8"),
        ({"ignore_position": True}, [0, 1, 2, 3], 10, "c4"),
        ({"repeat_cursor_at": 4}, [4, 5, 6, 7], 10, "c4"),
        ({"changes": {2: list.reverse}}, [5, 4, 3, 2], 10, "c8"),
        ({"changes": {2: lambda records: records.pop(0)}}, [5, 6, 7, 8], 9, "c8"),
    ],
)
def test_the_catalogue_has_the_habits_of_real_ones(origin, client, habit, served, total, cursor):
    origin.add("/", Catalogue(10, **habit))
    assert ids(client.get("/?limit=2")) == [0, 1]
    page = client.get("/?limit=4&offset=4")
    assert (ids(page), page.json().get("total"), page.json()["next_cursor"]) == (served, total, cursor)


def test_a_thin_page_keeps_its_total(origin, client):
    origin.add("/", Catalogue(30))
    origin.inject(faults.thin(2))
    page = client.get("/")
    assert (ids(page), page.json()["total"]) == ([0, 1], 30)


def test_a_token_wears_out(origin, client):
    tokens = TokenServer("id", "secret", uses=2)
    origin.add("/token", tokens)
    origin.add("/", tokens.guard(Catalogue(1)))
    form = {"grant_type": "client_credentials"}
    assert client.post("/token", data=form, auth=("id", "wrong")).status_code == 401
    token = client.post("/token", data=form, auth=("id", "secret")).json()["access_token"]
    statuses = [client.get("/", headers={"authorization": f"Bearer {token}"}).status_code for _ in range(3)]
    assert statuses == [200, 200, 401]


@pytest.mark.parametrize(
    ("key", "order", "status"),
    [
        ("right", {}, 200),
        ("wrong", {}, 401),
        ("right", {"url": "http://127.0.0.1/"}, 400),
        ("right", {"httpRequestText": "a", "httpRequestBody": "YQ=="}, 400),
        ("right", {"httpRequestText": "a" * 400_001}, 400),
        ("right", {"customHttpRequestHeaders": [{"name": "Cookie", "value": "a=b"}]}, 400),
    ],
)
def test_the_zyte_stand_in_refuses_what_zyte_would(origin, client, key, order, status):
    origin.add("/v1/extract", ZyteStandIn(origin, "right"))
    order = {"url": "https://cars.invalid/", "httpResponseBody": True} | order
    assert client.post("/v1/extract", json=order, auth=(key, "")).status_code == status


def test_a_client_that_waits_before_it_sends_its_body_is_told_to_go_on(origin):
    origin.add("/echo", lambda request: request.body)
    with socket.create_connection(("127.0.0.1", httpx.URL(origin.url).port), timeout=60) as connection:
        connection.sendall(b"PUT /echo HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n")
        assert connection.recv(1024) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(b"late")
        assert connection.recv(1024).endswith(b"\r\n\r\nlate")
