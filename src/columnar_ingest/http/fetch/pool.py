"""A bounded pool of threads whose jobs yield as they go, and wait while nobody takes what they yield."""

import threading
import time
from collections.abc import Iterator
from queue import Empty, SimpleQueue
from typing import Any, Generic, Self, TypeVar

from columnar_ingest.http.waiting import POLL, raise_if_cancelled

T = TypeVar("T")
# Our own requests notice a stop within POLL. A custom fetcher may not, and is then left behind.
_GRACE = 5.0


class Pool(Generic[T]):
    """Leaving the block sets `stop`, which jobs are to heed, and waits for the threads."""

    def __init__(self, workers: int, cancel: threading.Event | None) -> None:
        self.stop = threading.Event()
        self._workers, self._cancel = workers, cancel
        self._jobs: SimpleQueue[Iterator[T] | None] = SimpleQueue()
        self._output: SimpleQueue[T | BaseException] = SimpleQueue()
        # A ticket for each item that may wait. A bounded Queue would do the same, in slower Python.
        self._room: SimpleQueue[None] = SimpleQueue()
        self._threads: list[threading.Thread] = []

    def submit(self, job: Iterator[T]) -> None:
        raise_if_cancelled(self._cancel)
        self._jobs.put(job)
        if len(self._threads) < self._workers:
            thread = threading.Thread(target=self._work, name="columnar-ingest-fetch", daemon=True)
            self._room.put(None)
            thread.start()
            self._threads.append(thread)

    def take(self) -> T:
        """The next thing that a job yields. Raises what a job raises."""
        while True:
            raise_if_cancelled(self._cancel)
            try:
                item = self._output.get(timeout=POLL)
            except Empty:
                continue
            if isinstance(item, BaseException):
                raise item
            self._room.put(None)
            return item

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.stop.set()
        for _ in self._threads:
            self._jobs.put(None)
            self._room.put(None)
        deadline = time.monotonic() + _GRACE
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _work(self) -> None:
        while (job := self._jobs.get()) is not None and not self.stop.is_set():
            try:
                for item in job:
                    self._room.get()
                    self._output.put(item)
                    del item
                    if self.stop.is_set():
                        return
            except BaseException as error:
                self._output.put(error)
