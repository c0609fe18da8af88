"""`run` and `import` post failed checks, and share with the sensor what has been posted."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import dagster as dg
import pytest
import time_machine

from columnar_ingest.assets import definitions, materialize
from columnar_ingest.assets.instance import open_instance
from columnar_ingest.cli import main
from columnar_ingest.pipeline import alerts
from columnar_ingest.pipeline.checks import AssetCheck
from columnar_ingest.store.marks import Mark, set_marks
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.testing import Origin, Reply
from tests import acme as maker
from tests import test_old_tables
from tests.raw.helpers import entry, write_har

FAILURE = ("2026-03-01", AssetCheck(maker.GRAPH, "rejects", False, "WARN", "1 value", {}))


@pytest.fixture
def hook(monkeypatch):
    with Origin() as origin:
        monkeypatch.setenv("COLUMNAR_INGEST_WEBHOOK_URL", origin.add("/hook/s3cret", "ok"))
        yield origin


def posted(hook):
    """The checks of each post since the last call."""
    posts = [[(one["asset"], one["name"]) for one in request.json["checks"]] for request in hook.requests]
    hook.requests.clear()
    return posts


def tick(store):
    sensor = definitions(maker.pipeline).resolve_sensor_def("acme_us_failed_checks")
    with open_instance(store / "_dagster") as instance:
        sensor.evaluate_tick(dg.build_sensor_context(instance))


def test_a_run_posts_once_and_tries_again_if_the_webhook_was_down(acme, hook, tmp_path, capfd):
    acme.graph[0]["msrp"] = "call us"
    command = ["run", maker.__file__, "--store", str(tmp_path), "--origin", acme.url]
    hook.inject(lambda *_: Reply(status=503))
    assert main(command) == 0
    said = capfd.readouterr().err
    assert ("answered 503" in said, "s3cret" in said, len(posted(hook))) == (True, False, 1)
    main(command)
    assert posted(hook) == [[(maker.GRAPH, "rejects")]]
    main(command)
    tick(tmp_path)
    assert posted(hook) == []


def test_what_the_sensor_has_posted_a_run_does_not(acme, hook, tmp_path):
    acme.graph[0]["msrp"] = "call us"
    materialize(maker.pipeline, store=tmp_path, origin=acme.url)
    tick(tmp_path)
    main(["run", maker.__file__, "--store", str(tmp_path), "--from-raw"])
    assert posted(hook) == [[(maker.GRAPH, "rejects")]]


def test_an_import_posts_and_a_folder_does_so_once_for_all_its_days(hook, tmp_path):
    (folder := tmp_path / "old").mkdir()
    for day in (17, 18):
        (folder / f"2023-05-{day}.csv").write_text("vin,dealer.address.zip,price.msrp,built\nA,1,call us,2023-01-01\n")
    command = ["import", test_old_tables.__file__, "--store", str(tmp_path / "store")]
    main([*command, str(folder)])
    [checks] = posted(hook)
    assert [name for _, name in checks].count("rejects") == 2
    main([*command, str(write_har(tmp_path, [entry("https://cars.example/search", "down", 503)]))])
    assert (test_old_tables.RAW, "fetch_attempts") in posted(hook)[0]


def test_of_several_processes_at_once_one_posts(hook, tmp_path):
    def post(_):
        return alerts.post_failures(f"{hook.url}/hook/s3cret", "acme/us", [FAILURE], Partitions(tmp_path))[0]

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(post, range(6))) == len(posted(hook)) == 1


def test_what_a_killed_process_set_out_to_post_is_posted_later(hook, tmp_path, monkeypatch):
    def post():
        return alerts.post_failures(f"{hook.url}/hook/s3cret", "acme/us", [FAILURE], Partitions(tmp_path))

    def killed(*_, **__):
        raise SystemExit

    with monkeypatch.context() as patched, pytest.raises(SystemExit):  # noqa: PT012
        patched.setattr(alerts, "post", killed)
        post()
    assert post() == (0, True)
    with time_machine.travel(time.time() + 600):
        assert (post(), post()) == ((1, False), (0, False))


def test_a_day_that_is_marked_bad_is_not_posted(hook, tmp_path):
    partitions, later = Partitions(tmp_path), ("2026-03-02", FAILURE[1])
    set_marks(partitions, "acme/us", [date(2026, 3, 1)], Mark("bad", "test prices"))
    alerts.post_failures(f"{hook.url}/hook/s3cret", "acme/us", [FAILURE, later], partitions)
    assert [one["day"] for one in hook.requests[0].json["checks"]] == ["2026-03-02"]
