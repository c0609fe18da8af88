"""What a question about the latest days costs does not depend on how many came before."""

import shutil
from collections import Counter
from datetime import UTC, datetime, time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import boto3
import pytest

import columnar_ingest as ci
from columnar_ingest.store.partitions import Partitions
from tests.lot import SITE, STOCK, Lot, cars, day, declared

TODAY = 1002
RAW = "acme/us/raw/site"


def aged(folder, days):
    """A store with that many days before today. Only those that a question may read have their tables."""
    with Lot(folder) as lot:
        for number in (TODAY - 2, TODAY - 1):
            lot.run(number, site=cars(5))
    for asset in [*folder.glob("acme/us/*/*"), *folder.glob("_meta/acme/us/*/*")]:
        for number in range(TODAY - (min(days, 10) if "_meta" in asset.parts else days), TODAY - 2):
            shutil.copytree(asset / f"day={day(TODAY - 2)}", asset / f"day={day(number)}")
    return folder


def upload(folder, store):
    bucket, _, prefix = store.removeprefix("s3://").partition("/")
    client = boto3.Session().client("s3")
    for file in folder.rglob("*.parquet"):
        client.put_object(Bucket=bucket, Key=f"{prefix}/{file.relative_to(folder)}", Body=file.read_bytes())


def requests_of(store, gateway):
    """For each question, the requests that it sends: a listing by its prefix, and any other by its method."""
    now, counts = datetime.combine(day(TODAY), time(18), UTC), {}

    def count(request):
        query = parse_qs(urlsplit(request.path).query)
        prefix = query.get("prefix", [""])[0].partition(store.rpartition("/")[2])[2]
        sent.append("next page" if "continuation-token" in query else f"list {prefix}" if prefix else request.command)

    gateway.hook = count
    with Lot(store) as lot:
        questions = {
            "run": lambda: lot.run(TODAY, site=cars(5, 1)) == {},
            "status": lambda: lot.store.status(now=now, declared=[declared()]).pipelines[0].latest == day(TODAY),
            "diff": lambda: lot.store.diff(STOCK).summary()["gone"] == 1,
            "explain": lambda: lot.store.explain(STOCK, "V005").day == day(TODAY),
        }
        for name, is_right in questions.items():
            sent = []
            assert is_right()
            counts[name] = Counter(sent)
    return counts


def test_a_thousand_days_cost_only_the_further_pages_of_one_listing(tmp_path, s3_store, s3_gateway, s3_endpoint):
    # A day is weighed against the 30 before it, and `diff` weighs two.
    young, old = f"{s3_store}/young", f"{s3_store}/old"
    with pytest.MonkeyPatch.context() as direct:
        direct.setenv("AWS_ENDPOINT_URL", s3_endpoint)
        upload(aged(tmp_path / "young", 31), young)
        upload(aged(tmp_path / "old", 31), old)
        bucket, _, prefix = old.removeprefix("s3://").partition("/")
        client = boto3.Session().client("s3")
        for number in range(1, TODAY - 31):  # were one of these read, it would be found damaged
            client.put_object(Bucket=bucket, Key=f"{prefix}/{STOCK}/day={day(number)}/data.parquet", Body=b"")
        for number in range(TODAY - 60, TODAY - 31):
            for key in (f"{RAW}/day={day(number)}/data", f"{SITE}/day={day(number)}/data"):
                client.put_object(Bucket=bucket, Key=f"{prefix}/{key}.parquet", Body=b"")
    few, many = requests_of(young, s3_gateway), requests_of(old, s3_gateway)
    pages = {name: counts.pop("next page", 0) for name, counts in many.items()}
    assert pages == {"run": 0, "status": 1, "diff": 1, "explain": 1}
    for counts in (few["run"], many["run"]):  # how many segments a journal has is a matter of timing
        for name in [name for name in counts if name in ("PUT", "DELETE") or name.startswith("list /_journal")]:
            del counts[name]
    assert many == few
    assert {count for counts in many.values() for name, count in counts.items() if name.startswith("list")} == {1}


def test_side_files_are_listed_only_for_the_days_in_question(any_store, tmp_path):
    blobs = Partitions(any_store).blobs
    paths = [f"_meta/{SITE}/day={day(number)}/checks/drift.parquet" for number in range(1, 6)]
    for path in [*paths, f"_meta/{SITE}_2/day={day(3)}/checks/drift.parquet"]:
        with blobs.scratch() as folder:
            (folder / "file").write_text("")
            blobs.put(path, folder / "file")
    assert blobs.list(f"_meta/{SITE}", (f"day={day(2)}", f"day={day(4)}")) == paths[1:4]
    assert blobs.list(f"_meta/{SITE}", (f"day={day(5)}", f"day={day(9)}")) == paths[4:]


def test_a_folder_without_its_partition_is_no_day_and_a_store_never_answers_from_an_old_listing(tmp_path):
    with Lot(tmp_path) as lot:
        for number in (1, 2):
            lot.run(number, site=cars(5))
        assert lot.store.diff("acme/us").after.day == day(2)
        lot.run(3)
        assert lot.store.diff("acme/us").after.day == day(3)
    Path(tmp_path, STOCK, f"day={day(2)}", "data.parquet").unlink()
    Path(tmp_path, STOCK, f"day={day(4)}").mkdir()
    found = ci.Store(tmp_path).diff("acme/us")
    assert (found.before.day, found.after.day) == (day(1), day(3))
