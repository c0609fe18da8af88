"""Telling a silent PostgreSQL from a slow one.

No timeout can: a healthy statement may take an hour, and a proxy may hold a dead connection open. So while a call
waits, the server is asked over another connection what that session is doing.
"""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, LiteralString, TypeVar

import psycopg
from psycopg.rows import DictRow, dict_row

from columnar_ingest.catalog.settings import variable
from columnar_ingest.catalog.tasks import is_stopping
from columnar_ingest.threads import has_ended, in_background

T = TypeVar("T")

log = logging.getLogger(__name__)

# Whoever holds this advisory lock is the only writer of products. It spells "catalog" in ASCII.
WRITER_LOCK = 0x636174616C6F67
# How long a call may still take once its work is being stopped.
LAST_CHANCE = 2.0

_TICK = 0.1
_CANCELLING = 0.5
_LOOKS = 6
# So many timeouts are allowed while the server cannot show whether the session gets on.
_IN_DOUBT = 10

_WRITERS: LiteralString = """
SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND (classid::bigint << 32 | objid::bigint) = %(lock)s
"""
# Our session, and the writer that it waits for. Another role's shows only nulls.
_SESSIONS = f"""
SELECT pid, state = 'active' AS active, wait_event_type, wait_event, state_change, bytes_processed,
       extract(epoch FROM clock_timestamp() - state_change)::float8 AS seconds
FROM pg_stat_activity LEFT JOIN pg_stat_progress_copy USING (pid)
WHERE pid = %(pid)s OR (pid = ANY(pg_blocking_pids(%(pid)s)) AND pid IN ({_WRITERS} AND granted))
"""
# A session that waits for its client in COPY heeds neither a cancellation nor `statement_timeout`.
_END_WRITER = f"SELECT pg_terminate_backend(pid, 1000) FROM ({_WRITERS} AND pid = %(pid)s) writer"


class NoAnswerError(psycopg.OperationalError):
    """A driver's error, so that SQLAlchemy drops the connection instead of trying to roll it back."""


@dataclass(frozen=True)
class Patience:
    """The seconds allowed to a silent session, to a wait for a lock, and to a silent writer that is in the way."""

    silence: float
    lock: float
    writer: float


class Watch:
    """Keeps the time of one call, made in the session of the server process `pid`, if that is known."""

    def __init__(self, conninfo: str, patience: Patience, pid: int | None = None) -> None:
        self._conninfo, self._patience, self._pid = conninfo, patience, pid
        self._checked = time.monotonic()
        self._waited = self._looked = self._alive = self._stopping = 0.0
        self._limit = patience.silence
        self._locked = False
        self._looking: Future[None] | None = None
        self._progress: dict[int, object] = {}

    def result(self, outcome: Future[T], stopped: Callable[[], bool] = bool) -> T:
        """Wait for a call that another thread makes."""
        while not has_ended(outcome, _TICK):
            self.check(stopped=stopped())
        return outcome.result()

    def check(self, *, stopped: bool = False) -> None:
        """To be called several times a second. Raises `NoAnswerError` when the call is to be given up."""
        now = time.monotonic()
        # A longer gap is this process's own pause, and says nothing of the server.
        passed, self._checked = min(now - self._checked, 1.0), now
        self._waited += passed
        self._stopping += passed * (stopped or is_stopping())
        if self._stopping > LAST_CHANCE:
            raise self._given_up(f"PostgreSQL gave no answer within {LAST_CHANCE:g} s of the work being stopped.")
        if self._waited - self._alive > self._limit:
            if self._locked:
                raise self._given_up(f"PostgreSQL waited {self._limit:g} s for a lock that another session holds.")
            raise self._given_up(
                f"PostgreSQL was silent for {self._limit:g} s ({variable('database_timeout')}). "
                "Check the server, and the network or proxy before it."
            )
        due = self._waited - self._looked > self._patience.silence / _LOOKS
        if due and self._pid and (self._looking is None or self._looking.done()):
            self._looked, self._looking = self._waited, in_background(self._look)

    def _given_up(self, message: str) -> NoAnswerError:
        if self._pid:  # the server may never hear that the connection was closed, and would keep the writer's lock
            wait([in_background(lambda: self._ask(_END_WRITER, self._pid))], LAST_CHANCE)
        return NoAnswerError(message)

    def _look(self) -> None:
        try:
            sessions = self._ask(_SESSIONS, self._pid)
        except psycopg.Error as error:
            if error.sqlstate or "FATAL" in str(error):  # the server lives, but has no connection to spare, say
                self._limit = max(self._limit, self._patience.silence * _IN_DOUBT)
            return
        for session in sessions:
            pid, progress = session["pid"], (session["state_change"], session["bytes_processed"])
            earlier, self._progress[pid] = self._progress.get(pid), progress
            if pid == self._pid:
                self._judge(session, moved=earlier not in (None, progress))
            elif earlier == progress and session["wait_event_type"] == "Client":
                self._end_if_abandoned(session)

    def _judge(self, session: DictRow, *, moved: bool) -> None:
        self._locked = session["wait_event_type"] == "Lock"
        if moved or (session["active"] and session["wait_event_type"] not in ("Client", "Lock")):
            self._alive = self._waited
        if self._locked:
            self._limit = self._patience.lock
        elif self._limit == self._patience.lock != self._patience.silence:  # the lock has just been granted
            self._alive, self._limit = self._waited, self._patience.silence
        elif session["wait_event"] == "ClientWrite":  # one large row on a slow link shows no progress
            self._limit = self._patience.silence * _IN_DOUBT
        else:
            self._limit = self._patience.silence

    def _end_if_abandoned(self, writer: DictRow) -> None:
        if writer["seconds"] > self._patience.writer:
            with suppress(psycopg.Error):
                self._ask(_END_WRITER, writer["pid"])
                log.warning("Ended server process %d, which held the writer's lock in silence", writer["pid"])

    def _ask(self, sql: LiteralString, pid: int | None) -> list[DictRow]:
        patience = Patience(*[min(self._patience.silence, 10.0)] * 3)
        with WatchedConnection.connect(self._conninfo, autocommit=True, row_factory=dict_row) as connection:
            connection.watch = lambda: Watch(self._conninfo, patience)
            return connection.execute(sql, {"pid": pid, "lock": WRITER_LOCK}).fetchall()


class WatchedConnection(psycopg.Connection[Any]):
    """Whatever psycopg waits for, it waits for in `wait`, which wakes ten times a second."""

    watch: Callable[[], Watch]

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        def watched() -> Any:
            try:
                wanted = next(gen)
                while True:
                    if not (ready := (yield wanted)):
                        watch.check()
                    wanted = gen.send(ready)
            except StopIteration as end:
                return end.value

        watch = self.watch()
        try:
            return super().wait(watched(), *args, **options)
        except NoAnswerError:
            # A statement that waits for a lock would not notice the closing, and would keep its connection.
            has_ended(in_background(partial(self.cancel_safe, timeout=_CANCELLING)), _CANCELLING)
            self.close()
            raise
