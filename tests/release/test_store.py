"""The release's store: an imported day, a fetched one, one that took two runs, and one whose run was killed."""

import json
import shutil
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

from columnar_ingest.assets import materialize
from columnar_ingest.report import write_report
from tests.release import zenith
from tests.release.helpers import assert_kept, noon, redate, unpacked
from tests.release.zenith import FIRST, IMPORTED, INTERRUPTED, INVENTORY, RAW_SEARCH, SECOND


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return unpacked("expected", tmp_path_factory.mktemp("expected"))


def assert_as_at_the_release(frames, folder):
    for name, frame in frames.items():
        released = pl.read_parquet(folder / f"{name}.parquet")
        if name == "checks":  # further checks may have come
            frame = frame.filter(pl.col("name").is_in(released["name"].implode()))
        if name == "rejects" and folder.name != "readings":
            # The release listed a value again each time that its query was read again.
            assert frame.height <= released.height
            frame, released = frame.unique(), released.unique()
        try:
            assert_kept(frame, released, ordered=name.startswith("consolidated"))
        except AssertionError as error:
            error.add_note(f"in {name}")
            raise


def status(store, day, days):
    [pipeline] = store.status("zenith", days=days, now=datetime.combine(day, time(18), UTC)).pipelines
    return pipeline


def test_every_partition_is_read_as_it_was_written(store):
    files = list(Path(store.location).glob("zenith/us/*/*/day=*/data.parquet"))
    assert len(files) > 24
    for file in files:
        key, day = file.parents[1].relative_to(store.location).as_posix(), file.parent.name.removeprefix("day=")
        assert_kept(store.scan(key, day).collect(), pl.read_parquet(file, hive_partitioning=False))


def test_tables_diff_and_history_read_as_they_did(store, expected):
    assert_as_at_the_release(zenith.readings(store), expected / "readings")


def test_diff_and_explain_have_the_manuals_attributes(store, tmp_path):
    diff = store.diff(INVENTORY, FIRST, SECOND)
    assert (diff.before.day, diff.after.rows, diff.after.verdict, list(diff.warnings)) == (FIRST, 20, "complete", [])
    assert diff.summary()["gone"] == 1
    explanation = store.explain(INVENTORY, "Z1", FIRST)
    price = explanation.fields["price"]
    assert (price.value, price.source) == (Decimal(20100), "site")
    assert price.response.url.startswith(f"{zenith.API}/search")
    assert json.loads(explanation.body("price"))["result"]["cars"][price.record]["vin"] == "Z1"
    [other] = [other for other in price.others if other.value == 7]
    assert (other.source, b'"cost": 7' in explanation.body(other.response)) == ("partner", True)
    write_report(store, tmp_path / "report.html", days=3660)
    assert "zenith/us" in (tmp_path / "report.html").read_text()


def test_status_calls_no_day_stale_or_failed(store):
    pipeline = status(store, SECOND + timedelta(1), 4)
    assert dict(pipeline.days) == {IMPORTED: "unknown", FIRST: "complete", SECOND: "complete", INTERRUPTED: "missing"}
    assert {one.state for one in pipeline.findings if one.day != INTERRUPTED} == {"warned"}
    assert any("--from-raw" in one.message for one in pipeline.findings if one.asset == RAW_SEARCH)


@pytest.mark.parametrize("day", [IMPORTED, FIRST, SECOND], ids=["imported", "fetched", "fetched in two runs"])
def test_raw_rebuilds_equal_tiers(store, expected, day):
    raw = store.scan(RAW_SEARCH, day).collect()
    for folder in list(Path(store.location).rglob(f"day={day}")):
        if "raw" not in folder.relative_to(store.location).parts:
            shutil.rmtree(folder)
    assert materialize(zenith.pipeline(), store=store.location, day=day, from_raw=True).ok
    assert_as_at_the_release(zenith.tiers(store, day), expected / str(day))
    assert_kept(store.scan(RAW_SEARCH, day).collect(), raw)
    days = status(store, INTERRUPTED, 4).days
    assert [days[one] for one in (IMPORTED, FIRST, SECOND)] == ["unknown", "complete", "complete"]


def test_a_rerun_of_a_complete_day_asks_nothing_and_leaves_its_raw(store):
    zone, today = noon()
    redate(store.location, SECOND, today)
    raw = {file: file.read_bytes() for file in Path(store.location).glob(f"zenith/us/raw/*/day={today}/*")}
    with zenith.Zenith() as origin:
        assert materialize(zenith.pipeline(zone), store=store.location, origin=origin.url).ok
    assert origin.requests == []
    assert [file for file, content in raw.items() if file.read_bytes() != content] == []
    assert store.status("zenith", days=1).pipelines[0].days[today] == "complete"


def test_an_interrupted_day_resumes_without_its_finished_queries(store, expected):
    zone, today = noon()
    redate(store.location, INTERRUPTED, today)
    with zenith.Zenith() as origin:
        assert materialize(zenith.pipeline(zone), store=store.location, origin=origin.url).ok
    # d3 had failed, and the second part of d4 was under way. The whole of d4 may be asked for, to split it again.
    assert origin.searches() - {("d4", None)} == {("d3", None), ("d4", "B")}
    assert "/dealers" not in {request.path for request in origin.requests}
    # One total equals its full page's size, so one more page is asked for. It is empty, and is stored.
    frames = zenith.tiers(store, today)
    frames["verdicts"] = frames["verdicts"].with_columns(rows=pl.col("rows") - (pl.col("asset") == RAW_SEARCH))
    assert_as_at_the_release(frames, expected / "resumed")
    assert not [file for file in Path(store.location).glob("_journal/**/*") if file.is_file()]


def test_a_past_interrupted_day_is_recovered_from_its_journal(store, expected):
    materialize(zenith.pipeline(), store=store.location, day=INTERRUPTED, from_raw=True)
    assert_as_at_the_release(zenith.tiers(store, INTERRUPTED), expected / "salvaged")
    assert_as_at_the_release(zenith.landed(store, INTERRUPTED), expected / "salvaged")
