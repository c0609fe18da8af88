import gzip
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from columnar_ingest.catalog import flow as module
from columnar_ingest.catalog.clients.file import FileClient
from columnar_ingest.errors import CatalogError, MissingPartitionError
from columnar_ingest.raw.snapshots import prune, reopen, snapshot_ids
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.testing import Origin, Reply
from columnar_ingest.verdict import Verdict
from tests.catalog.clients.helpers import KEY, extracted
from tests.catalog.feeds import config_of, mapped_snapshot
from tests.catalog.shop import Shop, items, xml

START = datetime(2026, 6, 15, 22, tzinfo=UTC)


@pytest.fixture
def partitions(tmp_path):
    return Partitions(tmp_path / "store")


@pytest.fixture
def land(tmp_path, monkeypatch):
    """Lands a feed with that price, as a fetch that began `hour` hours after `START`."""

    def land(price, hour):
        class Clock(datetime):
            @classmethod
            def now(cls, zone):
                return START + timedelta(hours=hour)

        monkeypatch.setattr(module, "datetime", Clock)
        (tmp_path / "feed").write_text(f"id,title,price\n1,Mug,{price}\n")
        return extracted(tmp_path / "store", "file", tmp_path / "feed")[0]

    return land


def price(snapshot):
    return mapped_snapshot(snapshot, config_of()).prices["1"]


@pytest.mark.parametrize("size", [1, 20_000_000])
def test_a_feed_lands_verbatim_by_day_with_its_verdict(tmp_path, partitions, size):
    (tmp_path / "feed").write_bytes(body := gzip.compress(b"\xff" * size, compresslevel=0))
    snapshot, _ = extracted(tmp_path / "store", "file", tmp_path / "feed")
    assert (
        pl.read_parquet(f"{partitions.location}/{KEY}/day={snapshot.started_at.date()}/data.parquet")["body"].item()
        == body
    )
    assert partitions.footer(KEY, snapshot.started_at.date()).verdict == "complete"


def test_every_snapshot_of_a_day_can_be_mapped_again_without_its_source(land, partitions, tmp_path):
    ids = [land(hour + 1, hour).id for hour in range(3)]
    (tmp_path / "feed").unlink()
    assert snapshot_ids(partitions, KEY) == ids
    assert [price(reopen(partitions, KEY, id)) for id in (*ids, None)] == ["1", "2", "3", "3"]
    assert reopen(partitions, KEY, ids[1]).started_at == START + timedelta(hours=1)
    assert len(partitions.days(KEY)) == 2


def test_an_identical_snapshot_is_not_stored_again_and_has_its_own_start(land, partitions):
    first, second = land(5, 0), land(5, 30)
    assert (first.reused, second.reused, second.id, price(second)) == (False, True, first.id, "5")
    assert second.started_at == START + timedelta(hours=30)
    assert snapshot_ids(partitions, KEY) == [first.id]


def test_a_feed_that_changes_back_is_the_newest_again(land, partitions):
    for hour, amount in enumerate([5, 6, 5]):
        land(amount, hour)
    assert price(reopen(partitions, KEY)) == "5"


def test_an_older_fetch_that_lands_later_is_kept_behind_the_newer(land, partitions):
    newer, older = land(2, 1), land(1, 0)
    assert (snapshot_ids(partitions, KEY), price(reopen(partitions, KEY))) == ([older.id, newer.id], "2")
    assert price(reopen(partitions, KEY, older.id)) == "1"


def test_fetches_at_once_are_all_kept(tmp_path, partitions):
    def land(number):
        (feed := tmp_path / f"feed{number}").write_text(f"id,title,price\n1,Mug,{number}\n")
        return extracted(tmp_path / "store", "file", feed)[0].id

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(land, range(8))) == snapshot_ids(partitions, KEY)


@pytest.mark.parametrize(("keep", "left"), [(9, 5), (2, 2), (1, 1), (0, 1)])
def test_pruning_keeps_the_newest(land, partitions, tmp_path, keep, left):
    ids = [land(hour + 1, hour).id for hour in range(5)]
    assert prune(partitions, KEY, keep) == 5 - left
    assert snapshot_ids(partitions, KEY) == ids[-left:]
    assert len(list(tmp_path.rglob("*.parquet"))) == left
    assert price(reopen(partitions, KEY)) == "5"


def test_pruning_keeps_the_last_complete_snapshot_behind_short_ones(land, partitions, monkeypatch):
    whole, fetch = land(1, 0), FileClient.fetch
    monkeypatch.setattr(
        FileClient, "fetch", lambda *given: replace(fetch(*given), verdict=Verdict.SHORT, reasons=["lost"])
    )
    short = [land(1, 1), land(2, 2)]
    assert prune(partitions, KEY, 1) == 1
    assert snapshot_ids(partitions, KEY) == [whole.id, short[1].id]
    assert (reopen(partitions, KEY).verdict, reopen(partitions, KEY).reasons) == ("short", ["lost"])


def test_a_snapshot_that_is_not_there_is_named(land, partitions):
    with pytest.raises(MissingPartitionError, match="Run the flow first"):
        reopen(partitions, KEY)
    id = land(1, 0).id
    for wrong in ("../x", id[:-1] + "x", "99999999T999999999999Z-a"):
        with pytest.raises(MissingPartitionError, match=id):
            reopen(partitions, KEY, wrong)


def test_a_cancelled_fetch_stores_nothing(tmp_path, partitions):
    (tmp_path / "feed").write_text("[]")
    (cancel := threading.Event()).set()
    with pytest.raises(CatalogError, match="cancelled"):
        extracted(tmp_path / "store", "file", tmp_path / "feed", cancel=cancel)
    assert snapshot_ids(partitions, KEY) == []


WHOLE = xml(items(range(5)))


@pytest.mark.parametrize("spoiled", [WHOLE[: len(WHOLE) // 2], "Out of order"], ids=["cut", "unreadable"])
def test_a_spoiled_copy_under_the_feeds_etag_is_fetched_again_and_a_whole_one_is_not(database_url, tmp_path, spoiled):
    bodies = [spoiled, WHOLE]

    def feed(request):
        return Reply(status=304) if "if-none-match" in request.headers else Reply(bodies.pop(0), headers={"etag": "1"})

    with Origin({"/feed": feed}) as origin:
        shop = Shop(database_url, tmp_path, url=f"{origin.url}/feed")
        shop.run()
        assert len(shop.live()) < 5
        assert [shop.run().completeness for _ in range(2)] == ["complete", "complete"]
    assert (len(shop.live()), len(origin.requests)) == (5, 4)
