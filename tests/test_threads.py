import threading
import time
import weakref
from contextvars import ContextVar

import pytest

from columnar_ingest import threads
from columnar_ingest.threads import in_background
from tests.catalog.shop import until


def test_work_that_hangs_keeps_no_other_waiting():
    meeting = threading.Barrier(40)
    outcomes = [in_background(lambda: meeting.wait(60)) for _ in range(40)]
    assert sorted(outcome.result() for outcome in outcomes) == list(range(40))


def test_a_thread_serves_again_and_keeps_nothing_of_its_last_work(monkeypatch):
    monkeypatch.setattr(threads, "_idle", [])
    monkeypatch.setattr(threads, "_LINGER", 60)
    setting = ContextVar("setting", default=None)

    def work():
        found = setting.get()
        setting.set(kept := threading.Event())
        return threading.current_thread(), found, kept

    first, _, kept = in_background(work).result()
    kept = weakref.ref(kept)
    until(lambda: threads._idle and kept() is None)
    monkeypatch.setattr(threads, "_LINGER", 0)
    assert in_background(work).result()[:2] == (first, None)
    until(lambda: not first.is_alive())


def test_no_work_is_lost_to_a_thread_that_is_just_ending(monkeypatch):
    monkeypatch.setattr(threads, "_LINGER", 0.0001)
    for number in range(1000):
        assert in_background(number.bit_length).result(60) == number.bit_length()
        time.sleep(number % 3 / 20_000)


def test_an_error_goes_to_whoever_waits():
    with pytest.raises(ZeroDivisionError):
        in_background(lambda: 1 / 0).result()
