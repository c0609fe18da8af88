"""Recording a run's steps. Each row is committed apart from the load, so it survives a rollback."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from uuid import UUID

from psycopg.types.json import Jsonb

from columnar_ingest.catalog.database import Database, SilentError
from columnar_ingest.catalog.settings import variable
from columnar_ingest.catalog.tasks import in_thread
from columnar_ingest.errors import OUT_OF_MEMORY, IngestError

log = logging.getLogger(__name__)

_MAX_MESSAGE = 4000
# A load records its end just after its transaction's, so one that only lost its Redis lock needs a moment to do so.
_LAST_WORD = 2.0
_LAST = "FROM catalog.data_flow_timeline WHERE step = 'load' ORDER BY id DESC LIMIT 1"
_LAST_LOAD = f"SELECT flow_execution_id, status {_LAST}"
A_LOAD_IS_OPEN = f"coalesce((SELECT status = 'started' {_LAST}), false)"
# Only a run's last row waits for the disk, and it takes the earlier ones with it.
_INSERT = """
INSERT INTO catalog.data_flow_timeline (data_flow_id, flow_execution_id, step, status, message, details, seconds)
SELECT %s, %s, e ->> 0, e ->> 1, e ->> 2, e -> 3, (e ->> 4)::float8 FROM jsonb_array_elements(%s) e
WHERE CASE WHEN %s THEN true ELSE set_config('synchronous_commit', 'off', true) = 'off' END
"""
# Another event follows the end of these at once, and one statement writes both.
_FOLLOWED = ("extract", "transform", "lock", "archive")
_FAIL_OPEN_STEPS = """
INSERT INTO catalog.data_flow_timeline (data_flow_id, flow_execution_id, step, status, message)
SELECT data_flow_id, flow_execution_id, step, 'failed',
       'Interrupted: the process was killed, or lost the database. Nothing was left half written.'
FROM catalog.data_flow_timeline WHERE flow_execution_id = %s AND status <> 'note'
GROUP BY data_flow_id, flow_execution_id, step HAVING bool_and(status = 'started') ORDER BY min(id) DESC
"""


@dataclass
class TimelineStep:
    """How a step will be recorded when it ends without an error."""

    name: str
    status: str = "completed"
    message: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)
    began: float = field(default_factory=time.monotonic)


def describe(error: BaseException) -> str:
    if isinstance(error, asyncio.CancelledError):
        return "Stopped: the job timed out or was aborted, the worker was stopped, or the lock was lost."
    if isinstance(error, MemoryError):
        settings = f"{variable('concurrency')} or {variable('transform_parallelism')}"
        return f"{OUT_OF_MEMORY} lower the flow's max_bytes, {settings}."
    return str(error) if isinstance(error, IngestError) else f"{type(error).__name__}: {error}"


def storable(message: str) -> str:
    """Cut short, and without what PostgreSQL's text cannot hold."""
    return message[:_MAX_MESSAGE].replace("\0", "\ufffd").encode(errors="replace").decode()


def _can_wait(error: BaseException) -> bool:
    """Whether recording this failure is worth the usual wait for the database."""
    return not isinstance(error, asyncio.CancelledError | SilentError)


class Timeline:
    """The timeline of one run."""

    def __init__(self, database: Database, data_flow_id: int, flow_execution_id: UUID) -> None:
        self._query = database.query
        self.flow_execution_id = flow_execution_id
        self._run = (data_flow_id, flow_execution_id)
        self._unwritten: list[tuple[object, ...]] = []

    @contextmanager
    def blocking_step(self, name: str, *, brief: bool = False) -> Iterator[TimelineStep]:
        """The start of a `brief` step is written with the next event."""
        step = TimelineStep(name)
        self._add(name, "started", "")
        if not brief:
            self._write()
        try:
            yield step
        except BaseException as error:
            self._end(step, error)
            raise
        self._end(step)

    def load_step(self, *, another_is_open: bool) -> AbstractContextManager[TimelineStep]:
        """For the holder of the writer's lock."""
        if another_is_open:
            self.fail_abandoned_load()
        return self.blocking_step("load")

    @asynccontextmanager
    async def step(self, name: str, *, brief: bool = False) -> AsyncIterator[TimelineStep]:
        step = TimelineStep(name)
        try:
            self._add(name, "started", "")
            if not brief:
                await in_thread(self._write)
            yield step
        except BaseException as error:
            await in_thread(partial(self._end, step, error), stopping=not _can_wait(error))
            raise
        if name in _FOLLOWED:
            self._end(step)
        else:
            await in_thread(lambda: self._end(step))

    def record(self, step: str, status: str, message: str = "") -> None:
        self._add(step, status, message)
        self._write()

    def record_done(self, *steps: TimelineStep) -> None:
        """Steps, each inside the one before, that had nothing to do."""
        for step in steps:
            self._add(step.name, "started", "")
        for step in reversed(steps):
            self._end(step)

    def note(self, step: str, message: str) -> None:
        """Written with the next event."""
        self._add(step, "note", message)

    def fail_open_steps(self, flow_execution_id: UUID) -> None:
        """Say on behalf of a dead run that it did not finish."""
        self._query(_FAIL_OPEN_STEPS, [flow_execution_id])

    def fail_abandoned_load(self) -> None:
        """For the holder of the writer's lock, who knows that any other load still open is dead."""
        last = self._query(_LAST_LOAD)
        if last and last[0]["status"] == "started":
            time.sleep(_LAST_WORD)
            if self._query(_LAST_LOAD) == last:
                self.fail_open_steps(last[0]["flow_execution_id"])

    def _end(self, step: TimelineStep, error: BaseException | None = None) -> None:
        status, message = ("failed", describe(error)) if error else (step.status, step.message)
        self._add(step.name, status, message, step.details, time.monotonic() - step.began)
        try:
            if error or step.name not in _FOLLOWED:
                self._write(durable=step.name == "flow")
        except IngestError as problem:  # it must hide neither the step's own error nor its success
            log.warning("The timeline lacks the end of the %s step: %s", step.name, problem)

    def _add(
        self,
        step: str,
        status: str,
        message: str,
        details: Mapping[str, Any] | None = None,
        seconds: float | None = None,
    ) -> None:
        self._unwritten.append((step, status, storable(message), details or {}, seconds))

    def _write(self, *, durable: bool = False) -> None:
        events, self._unwritten = self._unwritten, []
        self._query(_INSERT, [*self._run, Jsonb(events), durable])


class NoTimeline(Timeline):
    """A dry run leaves no trace."""

    def _write(self, *, durable: bool = False) -> None:
        pass
