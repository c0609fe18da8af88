"""The shared pool, against moto's server. An `Origin` in front of it logs the calls and injects AWS's errors."""

import logging
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise
from uuid import uuid4

import boto3
import httpx
import pytest

from columnar_ingest.http import DynamoThrottleBackend, FetchCancelledError, Throttle, ZyteSession, distributed_throttle
from columnar_ingest.testing import Origin, Reply, ZyteStandIn, faults
from tests.http.wire import wait_until

TABLE = "distributed-throttle"
WORKER = """
import sys, time
from columnar_ingest.http import HttpSession, distributed_throttle
key, url, skew = sys.argv[1:]
true_time = time.time
time.time = lambda: true_time() + float(skew)
with HttpSession(throttle=distributed_throttle(key, 0.1)) as session:
    while True:
        session.send(url)
"""


@pytest.fixture(scope="module")
def moto(s3_endpoint):
    client = boto3.Session().client("dynamodb", endpoint_url=s3_endpoint)
    client.create_table(
        TableName=TABLE,
        BillingMode="PAY_PER_REQUEST",
        AttributeDefinitions=[{"AttributeName": "throttle_key", "AttributeType": "S"}],
        KeySchema=[{"AttributeName": "throttle_key", "KeyType": "HASH"}],
    )
    yield client
    client.delete_table(TableName=TABLE)


@pytest.fixture
def dynamo(moto, monkeypatch):
    def forward(request):
        reply = client.post(moto.meta.endpoint_url, headers=request.headers, content=request.body)
        return Reply(reply.content, reply.status_code, {"date": reply.headers["date"]})

    with httpx.Client(trust_env=False, verify=False, timeout=60) as client, Origin({"/": forward}) as front:
        monkeypatch.setenv("DISTRIBUTED_THROTTLE_TABLE", TABLE)
        monkeypatch.setenv("DYNAMODB_LOCAL_ENDPOINT", front.url)
        yield front


@pytest.fixture
def key():
    return f"acme/{uuid4().hex}"


def item(moto, key):
    found = moto.get_item(TableName=TABLE, Key={"throttle_key": {"S": key}})["Item"]
    return {name: float(value["N"]) for name, value in found.items() if "N" in value}


def calls(dynamo):
    return Counter(request.headers["x-amz-target"].partition(".")[2] for request in dynamo.requests)


def aws_error(code, status=400):
    return faults.answer({"__type": f"com.amazonaws.dynamodb.v20120810#{code}", "message": "no"}, status)


def backend(dynamo, key, **options):
    return DynamoThrottleBackend(TABLE, key, endpoint=dynamo.url, **options)


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def test_processes_form_one_pool_whatever_their_clocks_and_outlive_each_other(dynamo, moto, key):
    def since(mark):
        return Counter(request.params["who"] for request in origin.requests[mark:])

    with Origin({"/": []}) as origin, ExitStack() as stack:
        workers = []
        for who, skew in enumerate([0, 3600, -45]):
            command = [sys.executable, "-c", WORKER, key, f"{origin.url}/?who={who}", str(skew)]
            workers.append(stack.enter_context(subprocess.Popen(command, env=os.environ)))
            stack.callback(workers[-1].kill)
        wait_until(lambda: len(since(0)) == 3, 180)

        mark = len(origin.requests)
        wait_until(lambda: len(since(mark)) == 3 and since(mark).total() >= 24)
        together = origin.requests[mark:]
        # Each process may have booked a slot before the mark, and been slow to use it.
        assert together[-1].at - together[0].at >= (len(together) - 1 - 3) * 0.1

        for worker in workers[:2]:
            worker.kill()
            worker.wait()
        mark = len(origin.requests)
        wait_until(lambda: since(mark)["2"] >= 10)
        assert min(later.at - earlier.at for earlier, later in pairwise(origin.requests[mark:])) < 0.29
        assert abs(item(moto, key)["next_slot"] - time.time()) < 20


def test_a_slot_costs_one_update_and_the_key_expires(dynamo, moto, key):
    throttle = distributed_throttle(key, 0.1, local_min_interval=1000)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: throttle.acquire(), range(6)))
    assert calls(dynamo) == {"GetItem": 1, "UpdateItem": 6}
    assert item(moto, key)["expires_at"] == pytest.approx(time.time() + 86_400, abs=120)


def test_a_pause_reaches_other_processes_and_a_shorter_one_does_not_cut_it(dynamo, key):
    one, other = backend(dynamo, key), backend(dynamo, key)
    for pool in (one, other):
        pool.acquire(0.01)
    start = time.monotonic()
    one.penalize(0.6)
    other.penalize(0.05)
    other.acquire(0.01)
    assert time.monotonic() - start >= 0.59


def test_times_written_by_a_wrong_clock_do_not_stall_the_pool(dynamo, moto, key):
    ahead = {"N": str(time.time() + 3600)}
    stale = {"throttle_key": {"S": key}, "next_slot": ahead, "paused_until": ahead, "paused_for": {"N": "5"}}
    moto.put_item(TableName=TABLE, Item=stale)
    assert Throttle(0.01, backend=backend(dynamo, key)).acquire() < 60
    assert item(moto, key)["next_slot"] < time.time() + 10


def test_being_throttled_by_dynamodb_means_longer_waits_and_never_an_outage(dynamo, moto, key, caplog):
    codes = ["ProvisionedThroughputExceededException", "ThrottlingException", "RequestLimitExceeded"]
    for nth, code in enumerate([*codes, codes[0]], start=1):
        dynamo.inject(aws_error(code), nth=nth)
    backend(dynamo, key).acquire(0.01)
    gaps = [later.at - earlier.at for earlier, later in pairwise(dynamo.requests)]
    assert [gap >= 0.05 * 2**n for n, gap in enumerate(gaps[:4])] == [True] * 4
    assert "next_slot" in item(moto, key)
    assert not warnings(caplog)


def test_cancelling_ends_the_wait_for_a_throttling_dynamodb(dynamo, key):
    dynamo.inject(aws_error("ThrottlingException"), times=None)
    cancel = threading.Event()
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(backend(dynamo, key).acquire, 0.01, cancel)
        wait_until(lambda: dynamo.requests)
        cancel.set()
        assert isinstance(pending.exception(timeout=20), FetchCancelledError)


def test_errors_that_are_not_three_in_a_row_are_no_outage(dynamo, moto, key, caplog):
    dynamo.inject(aws_error("InternalServerError", 500), times=2)
    dynamo.inject(aws_error("InternalServerError", 500), nth=4, times=2)
    backend(dynamo, key).acquire(0.01)
    assert "next_slot" in item(moto, key)
    assert not warnings(caplog)


@pytest.mark.parametrize(
    ("fault", "interval", "local"), [(aws_error("AccessDeniedException"), 0.01, 0.1), (faults.hang_up(), 0.1, 0.01)]
)
def test_an_outage_is_one_log_line_and_the_larger_interval(dynamo, key, caplog, fault, interval, local):
    dynamo.inject(fault, times=None)
    throttle = distributed_throttle(key, interval, local_min_interval=local)
    throttle.acquire()
    start = time.monotonic()
    throttle.penalize(0.01)
    for _ in range(4):
        throttle.acquire()
    assert time.monotonic() - start >= 0.3
    assert len(dynamo.requests) == 3
    (warning,) = warnings(caplog)
    assert key in warning


def test_dynamodb_is_tried_again_after_an_outage(dynamo, moto, key, caplog):
    dynamo.inject(aws_error("InternalServerError", 500), times=4)
    pool = backend(dynamo, key, retry_interval=0.2)
    wait_until(lambda: pool.acquire(0.02) or calls(dynamo)["UpdateItem"])
    assert "next_slot" in item(moto, key)
    assert len(warnings(caplog)) == 1


def test_the_region_setting_is_honoured(dynamo, key, monkeypatch):
    monkeypatch.setenv("DISTRIBUTED_THROTTLE_REGION", "eu-west-1")
    distributed_throttle(key, 0).acquire()
    assert "/eu-west-1/dynamodb/" in dynamo.requests[0].headers["authorization"]


def test_dynamodb_sees_a_zyte_prefix_and_never_its_key(dynamo, moto, monkeypatch):
    monkeypatch.setenv("BMW_STOLO_ZYTE_API_KEY", "s3cr3t-zyte-key")
    with Origin({"/cars": []}) as origin, ZyteSession("BMW_STOLO", origin=origin.url) as session:
        origin.add("/v1/extract", ZyteStandIn(origin, "s3cr3t-zyte-key"))
        session.send("https://cars.invalid/cars")
    assert "next_slot" in item(moto, "zyte/bmw_stolo")
    assert "s3cr3t" not in repr(dynamo.requests)


def test_a_silent_dynamodb_is_an_outage(dynamo, key, caplog):
    dynamo.inject(lambda *_: Reply("late", delay=600), times=None)
    distributed_throttle(key, 0.01).acquire()
    (warning,) = warnings(caplog)
    assert "Read timeout" in warning
