"""A user's own paging, auth, throttle backend, session, transport and client, as written for the release."""

import shutil
from dataclasses import dataclass, replace

import httpx
import polars as pl
import pytest

import columnar_ingest as ci
from columnar_ingest import http
from columnar_ingest.assets import materialize
from columnar_ingest.testing import Catalogue, Origin, Reply, faults
from tests.release.helpers import FIXTURES, new_database, noon, sql, succeed

QUICK = http.Retry(attempts=2, backoff=0.001)
IDS = list(range(7))


@pytest.fixture
def origin():
    def since(request):
        start = int(request.params.get("since", 0))
        more = {"X-Since": str(start + 3)} if start + 3 < len(IDS) else {}
        return Reply({"items": [{"id": n} for n in IDS[start : start + 3]]}, headers=more)

    with Origin({"/cars": Catalogue(len(IDS), page_size=3), "/since": since, "/one": {"items": [{"id": 0}]}}) as origin:
        yield origin


class Since(http.Paging):
    """Every method of the base class is overridden. What a walk yields has no public name, so the base makes it."""

    shifts = False

    def walk(self, request, trail, cap):
        asking, position = self.first(request), 0
        while True:
            [ask] = next(super().walk(asking, trail, cap))
            yield [replace(ask, position=position)]
            page = trail.pages[position]
            if page.failure or not page.more:
                return
            asking, position = request.replace(params={"since": page.next}), position + 1

    def unfinished(self, trail):
        return "the walk stopped early" if trail.last.more else None

    def holes(self, trail):
        return [position for position in range(trail.last.position) if position not in trail.pages]

    def needs(self, position, trail):
        return True

    def onward(self, response, document):
        return response.headers.get("x-since"), "x-since" in response.headers

    def overlooked(self, document):
        return None

    def first(self, request):
        return request.replace(params={"since": 0})

    def bare(self, request):
        return http.Request(request.url.partition("?")[0])

    def position(self, request):
        return None

    def opening(self):
        return 0

    def header_names(self):
        return ("x-since",)

    def label(self, position):
        return f"stretch {position}"


class AllAtOnce(http.Paging):
    def first(self, request):
        return request.replace(params={"limit": 1000})

    def walk(self, request, trail, cap):
        yield from super().walk(self.first(request), trail, cap)


@dataclass(frozen=True)
class AfterLastId(http.Cursor):
    def onward(self, response, document):
        items = document["items"]
        return (items[-1]["id"] + 1, True) if len(items) == 3 else (None, False)


class Labelled(http.Offset):
    def first(self, request):
        return super().first(request).replace(headers={"X-First": "yes"})


@pytest.mark.parametrize(
    ("path", "paging", "requests"),
    [("/since", Since(), 3), ("/cars", AllAtOnce(), 1), ("/since", AfterLastId("since", next="items"), 3)],
    ids=["from the base", "one page", "from Cursor"],
)
def test_a_subclass_of_paging_fetches(origin, path, paging, requests):
    run = http.fetch(origin.url + path, paging=paging, records="items", record_id="id")
    assert [car["id"] for car in run.records()] == IDS
    assert (run.verdict, len(origin.requests)) == ("complete", requests)


def test_a_subclass_of_offset_fetches(origin):
    run = http.fetch(f"{origin.url}/cars", paging=Labelled("offset"), records="items", total="total")
    assert sorted(car["id"] for car in run.records()) == IDS
    assert (run.verdict, origin.requests[0].headers["x-first"]) == ("complete", "yes")


def test_a_subclass_of_paging_names_the_page_that_was_lost(origin):
    origin.inject(faults.status(500), when=lambda request: request.params["since"] == "3", times=None)
    run = http.fetch(f"{origin.url}/since", paging=Since(), records="items", retry=QUICK)
    assert [page.count for page in run] == [3]
    assert run.verdict == "short"
    assert "stretch 1" in run.reasons[0]


def test_a_subclass_of_paging_judges_a_stored_day_again(origin, tmp_path):
    zone, _ = noon()

    def pipeline(**options):
        requests = [ci.Request("https://cars.example/since")]
        source = ci.Source("site_cars", requests, paging=Since(), records="items", **options)
        site = ci.Transform("site", source, fields={"id": "id"})
        return ci.Pipeline("own", "us", [ci.Entity("cars", {"id": pl.Int64}, "id", [site])], timezone=zone)

    fetched = materialize(pipeline(), store=tmp_path, origin=origin.url)
    judged = materialize(pipeline(record_id="id"), store=tmp_path, from_raw=True)
    for report in (fetched, judged):
        cars = report.assets["own/us/consolidated/cars"]
        assert (cars.rows, cars.completeness) == (7, "complete")


class Signed(httpx.Auth):
    def auth_flow(self, request):
        request.headers["X-Signature"] = "generated-signature-1234"
        yield request


class SignedWithSecret(Signed, http.Auth):
    def secrets(self):
        return ["generated-secret-5678"]


@pytest.mark.parametrize(("auth", "masked"), [(Signed(), b"signature-1234"), (SignedWithSecret(), b"secret-5678")])
def test_an_auth_signs_and_its_secrets_are_masked(origin, auth, masked):
    url = origin.add("/echo", lambda request: [request.headers["x-signature"], "generated-secret-5678"])
    response = http.http_get_with_retry(url, auth=auth)
    assert masked in response.body
    assert masked not in response.masked().body


@pytest.mark.parametrize("bases", [(), (http.ThrottleBackend,)], ids=["by shape", "by inheritance"])
def test_a_throttle_backend_gives_the_slots_and_is_told_of_pauses(origin, bases):
    slots, pauses = [], []

    class Backend(*bases):
        def acquire(self, interval, cancel=None):
            slots.append(interval)

        def penalize(self, seconds):
            pauses.append(seconds)

    origin.inject(faults.status(429, retry_after=0.05))
    run = http.fetch(f"{origin.url}/one", records="items", retry=QUICK, throttle=http.Throttle(7, backend=Backend()))
    assert list(run.records()) == [{"id": 0}]
    assert (slots, len(pauses)) == ([7, 7], 1)


def test_a_session_factory_and_a_transport_send_the_requests(origin):
    seen = []

    class Logging:
        inner = http.HttpxTransport()

        def send(self, request, deadline, limits):
            answer = self.inner.send(request, deadline, limits)
            seen.append((request.url.path, answer.status))
            return answer

        def close(self):
            self.inner.close()
            seen.append("closed")

    def factory(**options):
        return http.HttpSession(transport=Logging(), **options)

    assert list(http.fetch(f"{origin.url}/one", records="items", session=factory).records()) == [{"id": 0}]
    assert seen == [("/one", 200), "closed"]


def test_an_error_handler_and_a_hook_decide_on_retries(origin):
    def handler(error):
        is_forbidden = isinstance(error, http.HTTPStatusError) and error.status == 403
        return http.Decision.RETRY if is_forbidden else http.default_request_error_handler(error)

    def validate(response):
        if response.json().get("busy"):
            raise http.TransientHTTPError("Busy.")

    origin.inject(faults.status(403))
    origin.inject(faults.answer({"busy": True, "items": []}), nth=2)
    retry = http.Retry(backoff=0.001)
    run = http.fetch(f"{origin.url}/one", records="items", retry=retry, error_handler=handler, validate=validate)
    assert (list(run.records()), len(origin.requests)) == ([{"id": 0}], 3)


def test_the_manuals_client_syncs_as_a_plug_in(origin, private_servers, tmp_path, monkeypatch):
    shutil.copy(FIXTURES / "manual" / "feeds.txt", tmp_path / "release_erp.py")
    (info := tmp_path / "release_erp-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: release-erp\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[columnar_ingest.clients]\nrelease-erp = release_erp:ErpClient\n")
    monkeypatch.syspath_prepend(tmp_path)
    url = new_database(private_servers)
    for name, value in (private_servers.environment | {"COLUMNAR_INGEST_DATABASE_URL": url}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("ERP_TOKEN", "generated-token")
    goods = [{"no": n, "cost": f"{n}.50"} for n in range(5)]
    erp = origin.add("/erp", lambda request: {"count": 5, "items": goods[int(request.params["skip"]) :][:2]})
    config = tmp_path / "erp.toml"
    config.write_text('options = {token_env = "ERP_TOKEN"}\ncolumns = {id = "no", price = "cost"}\n')

    succeed("db", "migrate")
    succeed("merchant", "add", "acme")
    succeed("flow", "add", "erp", "--merchant", "acme", "--client", "release-erp", "--url", erp, "--config", config)
    result = succeed("flow", "run", "erp", "--store", tmp_path / "store", "--json")
    assert (result["inserted"], result["completeness"]) == (5, "complete")
    assert sql(url, "SELECT sum(price) FROM catalog.sku") == [(12.5,)]
    assert {request.headers["authorization"] for request in origin.requests} == {"Bearer generated-token"}
