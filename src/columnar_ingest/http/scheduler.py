"""Many queries on one pool of threads. Each query is a generator that asks for pages and does no I/O."""

import threading
import time
from array import array
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from queue import Empty, SimpleQueue
from typing import Any, Self

from columnar_ingest.http.evidence import Pass
from columnar_ingest.http.jobs import JobOutput, Jobs
from columnar_ingest.http.judge import Evidence, judge, reaches_cap
from columnar_ingest.http.options import Fetcher, FetchOptions
from columnar_ingest.http.paging.base import PageRequest
from columnar_ingest.http.queries import UNINSTRUMENTED, Event, Place, Query, QueryResult, make_queries, query_id
from columnar_ingest.http.redaction import scrub
from columnar_ingest.http.session import HttpSession
from columnar_ingest.http.waiting import POLL, raise_if_cancelled

_PASSES = 2
_DEEPEST_SPLIT = 16
# Our own requests notice a stop within POLL. A custom fetcher may not, and is then left behind.
_GRACE = 5.0

Job = Iterator[JobOutput]
Outcome = tuple[QueryResult, "array[int]"]
Wave = list[tuple[Place, PageRequest]]
# A query yields what is to be done side by side, and is sent the answers in order. For a wave they are what each page
# told, without optional ones that failed; for the parts of a split, the `Outcome` of each; for a fetcher, what its
# pages told and whether it recorded attempts.
QuerySteps = Generator[Wave | list[Query] | list[Fetcher], Any, Outcome]
# The outcomes of those parts of a split that an earlier run finished, by id.
Finished = Callable[[Query, list[Query]], dict[str, Outcome]]
# A task, and which of its answers is meant.
Slot = tuple["_Task", int]


def walk_query(query: Query, options: FetchOptions) -> QuerySteps:
    """One query from start to verdict: a pass, perhaps another, perhaps a split."""
    result = query.unjudged()
    if options.fetcher:
        ((pages, instrumented),) = yield [options.fetcher]
        found = judge(Evidence(passes=[Pass(pages)], doubts=[] if instrumented else [UNINSTRUMENTED]), options)
        return replace(result, instrumented=instrumented).judged(found), found.ids
    splitter, passes = _Splitter(query, options), []
    for number in range(1, _PASSES + 1):
        passes.append((yield from _walk(query, number, options, splitter)))
        found = judge(Evidence(passes=passes), options)
        if found.too_large and splitter.parts():
            outcomes = yield splitter.parts()
            split = [part.judgement(ids) for part, ids in outcomes]
            found = judge(Evidence(split=split, stated=passes[-1].total), options)
            return replace(result, parts=tuple(part.id for part, _ in outcomes)).judged(found), found.ids
        if not found.worth_repeating:
            break
    if splitter.trouble and found.reasons:
        found = replace(found, reasons=(*found.reasons, splitter.trouble))
    return result.judged(found), found.ids


def _walk(query: Query, pass_number: int, options: FetchOptions, splitter: "_Splitter") -> Generator[Wave, Any, Pass]:
    walked = Pass()
    for number, requests in enumerate(options.pager.walk(query.request, walked, options.cap)):
        if (room := options.max_pages - len(walked.pages)) <= 0:
            walked.cut_short = not all(request.optional for request in requests)
            break
        for page in (yield [(Place(query, pass_number, one.position, number), one) for one in requests[:room]]):
            walked.add(page)
        if options.split and reaches_cap(walked, options) and splitter.parts():
            break
    return walked


class _Splitter:
    """Asks `split` at most once. A mistake in it costs the split, and not the pages that can be had without one."""

    def __init__(self, query: Query, options: FetchOptions) -> None:
        self._query, self._options = query, options
        self._parts: list[Query] | None = None
        self.trouble: str | None = None

    def parts(self) -> list[Query]:
        if self._parts is None:
            try:
                self._parts = self._split()
            except Exception as error:
                self._parts = []
                self.trouble = scrub(f"split= raised {type(error).__name__}: {error}", self._query.request.secrets)
        return self._parts

    def _split(self) -> list[Query]:
        query, paging = self._query, self._options.pager
        if self._options.split is None or len(query.order) > _DEEPEST_SPLIT:
            return []
        parts = make_queries(self._options.split(query.request) or (), paging, query)
        unchanged = len(parts) == 1 and query_id(parts[0].request, paging) == query_id(query.request, paging)
        return [] if unchanged else parts


class WorkerPool:
    """Leaving the block sets `stop`, which jobs are to heed, and waits for the threads."""

    def __init__(self, workers: int, cancel: threading.Event | None) -> None:
        self.stop = threading.Event()
        self._workers, self._cancel = workers, cancel
        self._jobs: SimpleQueue[tuple[Slot, Job] | None] = SimpleQueue()
        self._output: SimpleQueue[tuple[Slot, JobOutput] | BaseException] = SimpleQueue()
        # A ticket for each item that may wait. A bounded Queue would do the same, in slower Python.
        self._room: SimpleQueue[None] = SimpleQueue()
        self._threads: list[threading.Thread] = []

    def submit(self, slot: Slot, job: Job) -> None:
        raise_if_cancelled(self._cancel)
        self._jobs.put((slot, job))
        if len(self._threads) < self._workers:
            thread = threading.Thread(target=self._work, name="columnar-ingest-fetch", daemon=True)
            self._room.put(None)
            thread.start()
            self._threads.append(thread)

    def take(self) -> tuple[Slot, JobOutput]:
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
        while (work := self._jobs.get()) is not None and not self.stop.is_set():
            slot, job = work
            try:
                for item in job:
                    self._room.get()
                    self._output.put((slot, item))
                    del item
                    if self.stop.is_set():
                        return
            except BaseException as error:
                self._output.put(error)


@dataclass(slots=True)
class _Task:
    query: Query
    steps: QuerySteps
    waiter: Slot | None
    answers: list[Any] = field(default_factory=list)
    pending: int = 0


class Scheduler:
    def __init__(
        self, options: FetchOptions, session: HttpSession, pool: WorkerPool, finished: Finished | None
    ) -> None:
        self._options, self._pool, self._finished = options, pool, finished
        self._jobs = Jobs(options, session, pool.stop)
        self._ready: deque[tuple[Slot, Job]] = deque()
        self._parts: list[tuple[Query, Slot | None]] = []
        self._running = 0

    def run(self, queries: Iterable[Query]) -> Iterator[Event]:
        waiting = ((query, None) for query in queries)
        # Twice the threads, so that none is idle while the caller handles a page.
        backlog = self._options.concurrency * (1 if self._options.abort_on_failure else 2)
        while True:
            while self._running < backlog:
                if self._ready:
                    self._pool.submit(*self._ready.popleft())
                    self._running += 1
                elif start := (self._parts.pop() if self._parts else next(waiting, None)):
                    query, waiter = start
                    yield from self._advance(_Task(query, walk_query(query, self._options), waiter), None)
                else:
                    break
            if not self._running:
                return
            slot, report = self._pool.take()
            yield from report.events
            if report.done:
                self._running -= 1
                yield from self._answer(slot, report.answer)

    def _answer(self, slot: Slot, answer: Any) -> Iterator[Event]:
        task, index = slot
        task.answers[index] = answer
        task.pending -= 1
        if not task.pending:
            yield from self._advance(task, [answer for answer in task.answers if answer is not None])

    def _advance(self, task: _Task, answers: list[Any] | None) -> Iterator[Event]:
        try:
            step = task.steps.send(answers)
        except StopIteration as end:
            yield end.value[0]
            if task.waiter:
                yield from self._answer(task.waiter, end.value)
            return
        task.pending, task.answers = len(step), [None] * len(step)
        for index, work in enumerate(step):
            if isinstance(work, tuple):
                self._ready.append(((task, index), self._jobs.page(*work)))
            elif callable(work):
                self._ready.append(((task, index), self._jobs.custom(task.query, work)))
        if parts := [part for part in step if isinstance(part, Query)]:
            yield from self._split(task, parts)

    def _split(self, task: _Task, parts: list[Query]) -> Iterator[Event]:
        finished = self._finished(task.query, parts) if self._finished else {}
        for index, part in reversed(list(enumerate(parts))):
            if part.id in finished:
                yield from self._answer((task, index), finished[part.id])
            else:
                self._parts.append((part, (task, index)))
