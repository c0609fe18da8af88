"""Many queries on one pool. Queries that have begun go first, so few are open at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from columnar_ingest.http.fetch.events import Event, Place
from columnar_ingest.http.fetch.jobs import Jobs, Report
from columnar_ingest.http.fetch.options import FetchOptions
from columnar_ingest.http.fetch.passes import Outcome, Parts, Pursuit, Wave, pursue
from columnar_ingest.http.fetch.pool import Pool
from columnar_ingest.http.fetch.queries import Query

# The outcomes of those parts of a split that an earlier run finished, by id.
Finished = Callable[[Query, list[Query]], dict[str, Outcome]]


@dataclass(slots=True)
class _Task:
    query: Query
    steps: Pursuit
    waiter: "Slot | None"
    answers: list[Any] = field(default_factory=list)
    pending: int = 0


# A task, and which of its answers is meant.
Slot = tuple[_Task, int]


class Scheduler:
    def __init__(
        self, options: FetchOptions, jobs: Jobs, pool: Pool[tuple[Slot, Report]], finished: Finished | None
    ) -> None:
        self._options, self._jobs, self._pool, self._finished = options, jobs, pool, finished
        self._ready: deque[tuple[Slot, Iterator[Report]]] = deque()
        self._parts: list[tuple[Query, Slot | None]] = []
        self._running = 0

    def run(self, queries: Iterable[Query]) -> Iterator[Event]:
        waiting = ((query, None) for query in queries)
        # Twice the threads, so that none is idle while the caller handles a page.
        backlog = self._options.concurrency * (1 if self._options.abort_on_failure else 2)
        while True:
            while self._running < backlog:
                if self._ready:
                    self._pool.submit(_labelled(*self._ready.popleft()))
                    self._running += 1
                elif start := (self._parts.pop() if self._parts else next(waiting, None)):
                    query, waiter = start
                    yield from self._advance(_Task(query, pursue(query, self._options), waiter), None)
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
        task.pending = len(step.asks) if isinstance(step, Wave) else len(step.queries) if isinstance(step, Parts) else 1
        task.answers = [None] * task.pending
        if isinstance(step, Wave):
            for index, ask in enumerate(step.asks):
                place = Place(task.query, step.pass_number, ask.position, step.number)
                self._ready.append(((task, index), self._jobs.page(place, ask)))
        elif isinstance(step, Parts):
            yield from self._split(task, step.queries)
        elif self._options.fetcher:
            self._ready.append(((task, 0), self._jobs.custom(task.query, self._options.fetcher)))

    def _split(self, task: _Task, parts: list[Query]) -> Iterator[Event]:
        finished = self._finished(task.query, parts) if self._finished else {}
        for index, part in reversed(list(enumerate(parts))):
            if part.id in finished:
                yield from self._answer((task, index), finished[part.id])
            else:
                self._parts.append((part, (task, index)))


def _labelled(slot: Slot, job: Iterator[Report]) -> Iterator[tuple[Slot, Report]]:
    return ((slot, report) for report in job)
