import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from columnar_ingest.errors import ConfigurationError
from columnar_ingest.http import FetchCancelledError, HttpSession, RequestMeter, Retry, Throttle, distributed_throttle
from columnar_ingest.testing import Origin, faults
from tests.http.wire import QUICK


@pytest.fixture
def origin():
    with Origin({"/cars": []}) as origin:
        yield origin


def test_requests_are_spaced_across_threads_and_retries(origin):
    origin.inject(faults.status(500), times=4)
    start = time.monotonic()
    with HttpSession(throttle=Throttle(0.02), retry=Retry(backoff=0)) as session, ThreadPoolExecutor(8) as pool:
        list(pool.map(session.send, [f"{origin.url}/cars"] * 12))
    arrivals = sorted(request.at - start for request in origin.requests)
    assert [arrival >= n * 0.02 for n, arrival in enumerate(arrivals)] == [True] * 16


def test_a_pause_holds_back_a_thread_that_was_already_waiting_and_is_never_shortened():
    throttle = Throttle(0.4)
    throttle.acquire()
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(lambda: (throttle.acquire(), time.monotonic())[1]) for _ in range(2)]
        time.sleep(0.02)
        paused = time.monotonic()
        throttle.penalize(0.6)
        throttle.penalize(0.01)
    # The later thread is the one sure to have been waiting still, however slow the machine.
    assert max(thread.result() for thread in waiting) - paused >= 0.6


def test_cancelling_frees_the_threads_in_the_queue_too():
    throttle, cancel, later = Throttle(100), threading.Event(), threading.Event()
    throttle.acquire()
    with ThreadPoolExecutor() as pool:
        first = pool.submit(throttle.acquire, later)
        time.sleep(0.02)
        second = pool.submit(throttle.acquire, cancel)
        time.sleep(0.02)
        cancel.set()
        try:
            assert isinstance(second.exception(timeout=20), FetchCancelledError)
            assert not first.done()
        finally:
            later.set()


def test_waiting_for_a_slot_does_not_count_against_the_timeout(origin):
    throttle = Throttle(0)
    throttle.penalize(1.1)
    with HttpSession(throttle=throttle, timeout=1, retry=Retry(attempts=1)) as session:
        assert session.send(f"{origin.url}/cars").ok


def test_without_a_table_one_key_is_one_local_pool_at_the_local_interval():
    one, other = (distributed_throttle("acme/local", 100, local_min_interval=0.1) for _ in range(2))
    start = time.monotonic()
    one.acquire()
    other.acquire()
    assert 0.1 <= time.monotonic() - start < 50
    assert distributed_throttle("acme/default", 3).local_min_interval == 3


def test_declaring_and_local_use_load_no_boto3_or_curl():
    script = """
import os, sys
from columnar_ingest.http import *
throttle, factory, curl = distributed_throttle("acme/cars", 1), ZyteSessionFactory("ACME"), CurlSessionFactory()
del os.environ["DISTRIBUTED_THROTTLE_TABLE"]
throttle.acquire()
print(sorted({"boto3", "botocore", "curl_cffi"} & set(sys.modules)))
"""
    environment = os.environ | {"DISTRIBUTED_THROTTLE_TABLE": "distributed-throttle"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).strip() == "[]"


def test_a_sessions_meter_counts_its_own_run_and_a_throttles_meter_all_of_them(origin):
    throttle = Throttle(0.001, meter=RequestMeter())
    for _ in range(2):
        origin.inject(faults.status(429))
        with HttpSession(throttle=throttle, retry=QUICK) as session:
            session.send(f"{origin.url}/cars")
    assert (session.meter.summary()["requests"], session.meter.summary()["pauses"]) == (2, 1)
    assert (throttle.meter.summary()["requests"], throttle.meter.summary()["pauses"]) == (4, 2)


def test_the_scale_setting_unpaces_a_stand_in_but_keeps_its_pauses(origin, monkeypatch, caplog):
    monkeypatch.setenv("COLUMNAR_INGEST_THROTTLE_SCALE", "0")
    monkeypatch.setenv("DISTRIBUTED_THROTTLE_TABLE", "distributed-throttle")
    monkeypatch.setenv("DYNAMODB_LOCAL_ENDPOINT", origin.url)
    origin.inject(faults.status(429, retry_after=0.1))
    with HttpSession(throttle=distributed_throttle("acme/polite", 1000), origin=origin.url, retry=QUICK) as session:
        session.send("https://cars.invalid/cars")
    first, second = origin.requests
    assert second.at - first.at >= 0.1


def test_the_scale_setting_never_unpaces_a_real_origin(origin, monkeypatch):
    monkeypatch.setenv("COLUMNAR_INGEST_THROTTLE_SCALE", "0")
    monkeypatch.setenv("http_proxy", origin.url)
    monkeypatch.setenv("no_proxy", "other.invalid")
    start = time.monotonic()
    with HttpSession(throttle=Throttle(0.2)) as session:
        session.send("http://cars.invalid/cars")
        session.send("http://cars.invalid/cars")
    assert origin.requests[1].at - start >= 0.2


def test_a_wrong_scale_is_named(monkeypatch):
    monkeypatch.setenv("COLUMNAR_INGEST_THROTTLE_SCALE", "fast")
    with pytest.raises(ConfigurationError, match="THROTTLE_SCALE='fast'"):
        HttpSession()
