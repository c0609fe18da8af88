import asyncio
import threading
import time

import pytest

from benchmarks.feeds import FORMATS, write_feed
from columnar_ingest.catalog import transform as module
from columnar_ingest.verdict import Verdict
from tests.catalog.mappers.helpers import NOW, config_of, mapped, mapped_snapshot, snapshot_of

FEED = "id,title,price\n" + "".join(f"{n},Mug,5\n" for n in range(12))


@pytest.mark.parametrize("format", FORMATS)
def test_the_batch_size_changes_nothing_and_a_changed_feed_differs_by_its_share(tmp_path, format):
    before, after = (
        write_feed(tmp_path / "feed", products=100, format=format, changed=c).read_bytes() for c in (0, 0.03)
    )
    whole = mapped(before)
    assert len(whole.ids) == 100
    assert mapped(before, batch_size=30).content() == whole.content()
    differing = set(mapped(after).skus.rows()) - set(whole.skus.rows())
    assert len({sku[1] for sku in differing}) == 3


@pytest.mark.parametrize("verdict", [Verdict.SHORT, Verdict.UNKNOWN])
def test_what_came_of_a_short_fetch_is_mapped_and_its_verdict_travels(verdict):
    result = mapped_snapshot(snapshot_of(FEED, verdict=verdict, reasons=["page 2 failed"]), config_of())
    assert (len(result.ids), result.verdict, result.reasons) == (12, verdict, "page 2 failed")


class Gauge:
    """Stands around `build_batch`, and counts the threads inside."""

    def __init__(self, monkeypatch, hold):
        self.inside, self.peak, self.calls = 0, 0, 0
        self._lock, self._hold, self._build = threading.Lock(), hold, module.build_batch
        monkeypatch.setattr(module, "build_batch", self)

    def __call__(self, *arguments):
        with self._lock:
            self.inside, self.calls = self.inside + 1, self.calls + 1
            self.peak = max(self.peak, self.inside)
        try:
            self._hold()
            return self._build(*arguments)
        finally:
            with self._lock:
                self.inside -= 1


def run():
    return module.transform(snapshot_of(FEED), config_of(batch_size=1), now=NOW, parallelism=3)


def test_batches_run_side_by_side_up_to_the_bound(monkeypatch):
    barrier = threading.Barrier(3, timeout=60)
    gauge = Gauge(monkeypatch, barrier.wait)
    assert len(asyncio.run(run()).batches) == 12
    assert gauge.peak == 3


def test_when_cancelled_twice_it_still_returns_only_after_its_threads(monkeypatch):
    release = threading.Event()
    gauge = Gauge(monkeypatch, lambda: release.wait(60))

    async def cancel():
        task = asyncio.create_task(run())
        while gauge.inside < 3:
            await asyncio.sleep(0.005)
        for _ in range(2):
            task.cancel()
            await asyncio.sleep(0.05)
        assert not task.done()
        release.set()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert (gauge.inside, gauge.calls) == (0, 3)

    asyncio.run(cancel())


def test_a_failing_batch_stops_the_others_before_the_error_is_raised(monkeypatch):
    first = threading.Lock()
    gauge = Gauge(monkeypatch, lambda: 1 / 0 if first.acquire(blocking=False) else time.sleep(0.2))

    async def fail():
        with pytest.raises(ZeroDivisionError):
            await run()
        assert gauge.inside == 0

    asyncio.run(fail())
