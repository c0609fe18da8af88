"""Scans and other reads, while days are replaced and S3 misbehaves."""

import os
import random
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import count
from pathlib import Path

import boto3
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from columnar_ingest import Store
from columnar_ingest.errors import ConflictError, DamagedError, StoreError
from columnar_ingest.store import layout
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.store.s3 import S3Blobs
from columnar_ingest.verdict import Verdict
from tests.analysis.helpers import D1, D2, D3, put

KEY = "acme/us/consolidated/inventory"
PATH = layout.data_path(KEY, D1)


def version(number, rows=30_000):
    """Three row groups, which are not compressed, so that bytes of one version read well as the other's."""
    noise = random.Random(0)
    frame = pl.DataFrame({"n": range(rows), "noise": [noise.randbytes(20) for _ in range(rows)], "version": number})
    metadata = Footer(Verdict.COMPLETE, fingerprint=str(number), written_at=datetime(2026, 3, 1, tzinfo=UTC)).encode()
    return frame, {"row_group_size": 10_000, "compression": "uncompressed", "metadata": metadata}


@pytest.fixture
def upload(s3_store, s3_endpoint, tmp_path):
    """Replaces a day behind the gateway's back."""
    client = boto3.Session().client("s3", endpoint_url=s3_endpoint)
    bucket, _, prefix = s3_store.removeprefix("s3://").partition("/")

    def upload(number, rows=30_000, day=D1):
        frame, options = version(number, rows)
        frame.write_parquet(tmp_path / "next", **options)
        client.put_object(
            Bucket=bucket, Key=f"{prefix}/{layout.data_path(KEY, day)}", Body=(tmp_path / "next").read_bytes()
        )

    return upload


def read_by_scan(store):
    return Store(store).scan(KEY).drop("day").collect()


def read_by_filter(store):
    return Store(store).scan(KEY).filter(pl.col("n") >= 0).drop("day").collect()


def read_by_row_group(store):
    with Partitions(store).open(KEY, D1) as partition:
        frame = pl.concat(map(pl.DataFrame, partition.row_groups()))
        assert partition.footer.fingerprint == str(frame["version"][0])
        return frame


@pytest.mark.parametrize("read", [read_by_scan, read_by_filter, read_by_row_group])
@pytest.mark.parametrize(("rows", "if_match"), [(30_000, True), (30_000, False), (10, False)])
def test_a_day_replaced_before_any_request_gives_one_version_or_a_clear_error(
    s3_store, s3_gateway, upload, read, rows, if_match
):
    versions, outcomes, turn = [version(1)[0], version(2, rows)[0]], set(), threading.Lock()
    for moment in count():
        upload(1)
        requests = count()

        def replace(request, moment=moment, requests=requests):
            with turn:
                if not if_match:
                    del request.headers["if-match"]
                if "data.parquet" in request.path and next(requests) == moment:
                    upload(2, rows)

        s3_gateway.hook = replace
        try:
            frame = read(s3_store)
            outcomes.add([frame.equals(one) for one in versions].index(True) + 1)
        except ConflictError as error:
            outcomes.add(str(error))
        if next(requests) <= moment:
            break
    assert outcomes == {1, 2, f"Another run replaced {s3_store}/{PATH} meanwhile. Try again."}


def test_on_disk_a_scan_reads_one_version_while_the_day_is_replaced(tmp_path):
    target, done = tmp_path / PATH, threading.Event()
    target.parent.mkdir(parents=True)
    for number, rows in ((1, 30_000), (2, 25_000)):
        frame, options = version(number, rows)
        frame.write_parquet(tmp_path / str(number), **options)
    os.link(tmp_path / "1", target)

    def replace():
        for turn in count(1):
            os.link(tmp_path / str(turn % 2 + 1), tmp_path / "next")
            (tmp_path / "next").replace(target)
            if done.is_set():
                return

    query = Store(tmp_path).scan(KEY).group_by("version").agg(pl.len(), pl.max("n"))
    (writer := threading.Thread(target=replace)).start()
    try:
        found = {tuple(query.collect().rows()) for _ in range(150)}
    finally:
        done.set()
        writer.join()
    assert found == {((1, 30_000, 29_999),), ((2, 25_000, 24_999),)}


@pytest.mark.parametrize("fault", ["cut", "cut, no length", "stall", "silent"])
def test_a_read_that_is_cut_or_stalls_is_taken_up(s3_store, s3_gateway, upload, monkeypatch, fault):
    monkeypatch.setattr("columnar_ingest.store.s3.TIMEOUT", 1.5)
    upload(1)
    reads = count()
    s3_gateway.hook = lambda request: request.is_read and next(reads) in (0, 4) and fault
    assert read_by_scan(s3_store).equals(version(1)[0])
    assert next(reads) > 4


def test_an_answer_of_no_such_key_that_stalls_is_asked_again_and_then_explained(s3_store, s3_gateway, monkeypatch):
    monkeypatch.setattr("columnar_ingest.store.s3.TIMEOUT", 0.5)
    monkeypatch.setattr("columnar_ingest.store.s3.READ_ATTEMPTS", 2)
    blobs, reads = S3Blobs(s3_store), count()
    s3_gateway.hook = lambda request: request.is_read and next(reads) != 1 and "stall"

    assert blobs.find("absent.parquet") is None
    with pytest.raises(StoreError, match=r"Cannot use .*absent\.parquet"):
        blobs.find("absent.parquet")


def overview(store):
    now = datetime(2026, 3, 2, 20, tzinfo=UTC)
    return [
        lambda: store.status(now=now).summary(),
        lambda: store.partitions().collect().rows(),
        lambda: store.checks().collect().rows(),
        lambda: repr(store),
    ]


def test_a_cut_read_changes_no_overview_and_an_outage_fails_it(s3_store, s3_gateway, upload, monkeypatch):
    monkeypatch.setattr("columnar_ingest.store.s3._FIRST_PAUSE", 0)
    for day in (D1, D2):
        upload(1, 10, day)
    for ask in overview(Store(s3_store)):
        s3_gateway.hook = lambda request: None
        healthy, reads = ask(), count()
        s3_gateway.hook = lambda request, reads=reads: request.is_read and next(reads) == 0 and "cut"
        assert ask() == healthy
        s3_gateway.hook = lambda request: request.is_read and str(D1) in request.path and "cut"
        with pytest.raises(StoreError, match=f"Cannot use .*{D1}") as caught:
            ask()
        assert not isinstance(caught.value, DamagedError)


def test_a_bucket_that_stays_silent_fails(s3_store, s3_gateway, monkeypatch):
    monkeypatch.setattr("columnar_ingest.store.s3.TIMEOUT", 0.3)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    s3_gateway.hook = lambda request: "silent"
    for call in (lambda: read_by_scan(s3_store), lambda: put(s3_store, KEY, D1)):
        with pytest.raises(StoreError, match="timeout"):
            call()


@pytest.mark.parametrize("variable", ["AWS_REGION", "AWS_DEFAULT_REGION"])
@pytest.mark.parametrize("region", ["eu-west-1", "ap-south-1"])
def test_a_scan_finds_the_buckets_region(s3_store, s3_gateway, upload, monkeypatch, variable, region):
    upload(1, 10)
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    monkeypatch.setenv(variable, region)
    moved = 301, {"x-amz-bucket-region": "eu-west-1", "content-length": "0"}
    s3_gateway.hook = lambda request: None if "/eu-west-1/s3/" in request.headers["authorization"] else moved
    assert read_by_scan(s3_store).height == 10


def test_a_scan_of_a_custom_endpoint_signs_with_the_profile(s3_store, s3_gateway, upload, monkeypatch, tmp_path):
    upload(1, 10)
    (tmp_path / "keys").write_text('{"Version": 1, "AccessKeyId": "OFTHEPROFILE", "SecretAccessKey": "s"}')
    (tmp_path / "config").write_text(f"[profile lake]\ncredential_process = cat {tmp_path / 'keys'}\n")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "lake")
    signers = []
    s3_gateway.hook = lambda request: signers.append(request.headers["authorization"].partition("/")[0])
    assert read_by_scan(s3_store).height == 10
    assert set(signers) == {"AWS4-HMAC-SHA256 Credential=OFTHEPROFILE"}


def test_a_scan_is_lazy_and_fetches_only_what_the_query_needs(s3_store, s3_gateway, upload):
    for day in (D1, D2, D3):
        upload(1, day=day)
    frame = Store(s3_store).scan(KEY)
    footers = sum(size for _, size in s3_gateway.reads)

    def fetched(query):
        s3_gateway.reads.clear()
        query.collect()
        return sum(size for _, size in s3_gateway.reads), {path.split("/")[-2][-1] for path, _ in s3_gateway.reads}

    whole, _ = fetched(frame)
    assert footers < whole / 10
    assert fetched(frame.select("version"))[0] < whole / 10
    assert fetched(frame.filter(pl.col("n") > 5, day=D2))[1] == {"2"}
    assert fetched(frame.filter(pl.col("day").is_between(D2, D3)))[1] == {"2", "3"}
    assert fetched(frame.filter(version=7))[0] < whole / 10
    assert fetched(frame.head(5))[0] < whole / 4


def test_queries_give_on_s3_what_they_give_on_disk(s3_store, tmp_path):
    rich = pl.DataFrame(
        {
            "n": [1, 2, None],
            "a.b": ["x", None, "é"],
            "price": pl.Series([Decimal("1.50"), None, Decimal(3)], dtype=pl.Decimal(18, 2)),
            "kind": pl.Series(["new", "used", None], dtype=pl.Enum(["used", "new"])),
            "tag": pl.Series(["p", "q", "p"], dtype=pl.Categorical),
            "parts": [[{"code": "c", "on": date(2020, 1, 1)}], [], None],
            "at": [datetime(2026, 1, 1, tzinfo=UTC)] * 3,
            "nothing": [None] * 3,
        }
    )
    for store in (s3_store, tmp_path):
        for day, frame in ((D1, rich), (D2, rich.clear()), (D3, rich), (date(2026, 3, 4), rich.select("n", new=1))):
            put(store, KEY, day, frame)
    n, day = pl.col("n"), pl.col("day")
    for query in [
        lambda frame: frame,
        lambda frame: frame.select(pl.len()),
        lambda frame: frame.select("day"),
        lambda frame: frame.filter(n > 1).select("parts", "a.b"),
        lambda frame: frame.filter((day == D1) | (n == 2)),
        lambda frame: frame.filter(~((day == D1) & (n == 2))),
        lambda frame: frame.filter(day > D1, kind="new").select("price"),
        lambda frame: frame.filter(day < D1),
        lambda frame: frame.filter(pl.col("new").is_null(), tag="q"),
        lambda frame: frame.head(4).filter(day == D3),
        lambda frame: frame.head(0),
        lambda frame: frame.slice(2, 3),
        lambda frame: frame.tail(4),
        lambda frame: frame.with_row_index().filter(day == D3),
        lambda frame: frame.join(frame.filter(day == D1).select("n"), on="n").sort("day", "n"),
    ]:
        assert_frame_equal(*(query(Store(store).scan(KEY)).collect() for store in (s3_store, tmp_path)))


def test_a_scan_needs_only_one_of_polars_threads(s3_store, upload):
    upload(1)
    code = f"import columnar_ingest as ci; print(ci.Store({s3_store!r}).scan({KEY!r}).filter(n=7).collect().height)"
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"POLARS_MAX_THREADS": "1"}, capture_output=True, timeout=100
    )
    assert (done.returncode, done.stdout) == (0, b"1\n")


def test_an_empty_object_is_a_damaged_file_and_a_small_one_costs_one_request(s3_store, s3_gateway, upload, tmp_path):
    upload(1, 10)
    partitions = Partitions(s3_store)
    with partitions.open(KEY, D1) as partition:
        assert (partition.read().height, len(s3_gateway.reads)) == (10, 1)
    (tmp_path / "empty").touch()
    partitions.blobs.put(PATH, tmp_path / "empty")
    with pytest.raises(DamagedError, match="cannot be read as Parquet"):
        partitions.footer(KEY, D1)


@contextmanager
def store_with_closed(folder):
    user = os.geteuid()
    with tempfile.TemporaryDirectory() as store:
        for day in (D1, D2):
            put(store, KEY, day)
        Path(store).chmod(0o755)
        assert read_by_scan(store).height == 2
        Path(store, folder).mkdir(exist_ok=True)
        Path(store, folder).chmod(0)
        os.seteuid(user or 65534)  # nothing is kept from root
        try:
            yield store
        finally:
            os.seteuid(user)


@pytest.mark.parametrize("folder", [layout.day_folder(KEY, D2), KEY, "acme"])
def test_what_may_not_be_read_fails_the_scan_and_is_not_left_out(folder):
    with store_with_closed(folder) as store, pytest.raises(StoreError, match=f"{folder}.*Permission denied"):
        read_by_scan(store)


@pytest.mark.parametrize(("folder", "is_told"), [("other", True), ("lost+found", False)])
def test_listing_the_whole_store_tells_of_a_maker_that_may_not_be_read(caplog, folder, is_told):
    with store_with_closed(folder) as store:
        assert Partitions(store).listing() == {KEY: [D1, D2]}
    assert (f"{folder}: Permission denied" in caplog.text) == is_told
