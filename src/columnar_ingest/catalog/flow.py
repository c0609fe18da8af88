"""One run of one flow: extract, transform, and under the lock, load and archive."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar
from uuid import UUID, uuid4

from columnar_ingest.catalog.alerts import Alerts, State
from columnar_ingest.catalog.clients.base import Context, run_client
from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.catalog.database import Database, TransientError
from columnar_ingest.catalog.load import ahead
from columnar_ingest.catalog.load.diff import Counts, Hold
from columnar_ingest.catalog.load.incoming import WaitingRoom, hashed
from columnar_ingest.catalog.load.loader import RETIRED, Loader, Outcome
from columnar_ingest.catalog.load.stored import StoredFlow, SyncState
from columnar_ingest.catalog.load.undo import Reverter
from columnar_ingest.catalog.model import Mapped
from columnar_ingest.catalog.recall import Recall
from columnar_ingest.catalog.registry import DataFlow, Registry
from columnar_ingest.catalog.reports import current_hold
from columnar_ingest.catalog.settings import Settings, variable
from columnar_ingest.catalog.settled import TABLES, Incoming, Settled, inputs_of
from columnar_ingest.catalog.syntax.masking import without_credentials
from columnar_ingest.catalog.tasks import alongside, in_thread
from columnar_ingest.catalog.timeline import NoTimeline, Timeline, TimelineStep, describe
from columnar_ingest.catalog.transform import transform
from columnar_ingest.errors import CatalogError, IngestError, InputError
from columnar_ingest.http.errors import FetchCancelledError
from columnar_ingest.raw import snapshots
from columnar_ingest.raw.snapshots import Fetched, Snapshot
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict

T = TypeVar("T")

log = logging.getLogger(__name__)

Lock = Callable[[str], AbstractAsyncContextManager[object]]
"""Given a description of its would-be holder, a context in which nobody else loads."""

# A smaller snapshot is mapped too quickly to be worth a second core, or a statement for the start of that step.
_SMALL_BYTES = 2**21

LATEST = "latest"
Status = Literal["completed", "held", "failed"]


@dataclass(frozen=True)
class FlowResult:
    """What a run came to.

    Attributes:
        flow_execution_id: The run's id in the timeline.
        status: `completed`, `held` (some changes wait for approval) or `failed`.
        completeness: The verdict on the snapshot.
        counts: How many products and SKUs were inserted, updated, archived, rejected or held.
        message: Why the run failed, was held or loaded nothing.
        reasons: Why the snapshot is not complete.
        notes: Remarks that do not bear on the verdict.
        examples: A few external ids for each kind of change.
        error: The exception of a failed run.
        changes: The largest changes of a dry run, or that are held: `product`, `sku`, `field`, `old` and `new`.
    """

    flow_execution_id: UUID
    status: Status
    completeness: Verdict
    counts: Counts = field(default_factory=Counts)
    message: str = ""
    reasons: Sequence[str] = ()
    notes: Sequence[str] = ()
    examples: Mapping[str, list[str]] = field(default_factory=dict)
    error: Exception | None = field(default=None, repr=False)
    changes: Sequence[Mapping[str, str | None]] = field(default=(), repr=False)

    def __str__(self) -> str:
        if self.status == "failed":
            return self.message
        return f"{self.counts}; the snapshot is {self.completeness}. {self.message}".rstrip()

    def as_json(self) -> dict[str, Any]:
        """The result as `flow run --json` prints it."""
        return {
            "flow_execution_id": str(self.flow_execution_id),
            "status": self.status,
            "completeness": str(self.completeness),
            **asdict(self.counts),
            "message": self.message,
            "reasons": list(self.reasons),
            "notes": list(self.notes),
            "examples": dict(self.examples),
            "changes": list(self.changes),
            **({"error": self.message} if self.status == "failed" else {}),
        }


class Arrival(NamedTuple):
    """`land` blocks until what was fetched is in the store. `unmodified`: the origin sent nothing but that word.

    `before` is what the flow's last load left, if this run may go by it.
    """

    fetched: Fetched
    land: Callable[[], Snapshot]
    unmodified: bool = False
    before: SyncState | None = None


_Prepared = tuple[WaitingRoom, Loader] | Settled


class Flow:
    """Syncs one `DataFlow`. A run returns its result whatever happens, unless it is cancelled.

    Args:
        data_flow: The flow, from a `Registry`.
        database: Where its products go.
        lock: Is given a description of the run, and returns an async context in which nobody else loads. Workers use
            `RedisLock.for_execution`.
        settings: The store and the timeouts. By default, those of the environment.

    Attributes:
        loading: Whether a run is writing to the database now.
        retried: Whether the caller runs it again when our own servers let it down. No alert is posted of that then.
    """

    def __init__(self, data_flow: DataFlow, database: Database, *, lock: Lock, settings: Settings | None = None):
        self.data_flow = data_flow
        self.loading = False
        self.retried = False
        self._database = database
        self._stored = StoredFlow(ahead.Statements(database), data_flow.id)
        self._lock = lock
        self._settings = settings or Settings()

    async def run(
        self, *, dry_run: bool = False, from_raw: str | None = None, flow_execution_id: UUID | None = None
    ) -> FlowResult:
        """Fetch the catalogue, store it raw, map it, and load what has changed.

        Args:
            dry_run: Show what would change, and write nothing to the database.
            from_raw: The id of a stored snapshot, or "latest", to map in place of a fetch.
            flow_execution_id: The run's id in the timeline. By default, a new one.
        """
        return await self._execute(_Run(flow_execution_id or uuid4(), dry_run, from_raw))

    async def approve(self, *, from_raw: str | None = None) -> FlowResult:
        """A run that lets in what is held now, if the source still has it so. Raises if nothing is held.

        Args:
            from_raw: The id of a stored snapshot, or "latest", to map in place of a fetch. If the held run was given
                an id, that is the default.
        """
        hold = await in_thread(lambda: current_hold(self._database, self.data_flow))
        if hold is None:
            raise CatalogError(f"Nothing of {self.data_flow.name!r} is held, so there is nothing to approve.")
        return await self._execute(_Run(uuid4(), from_raw=from_raw or hold.snapshot_id, approved=hold))

    async def undo(self, *, to: UUID | None = None) -> FlowResult:
        """Take back the last load that changed anything and still stands. Raises if that cannot be done.

        Args:
            to: Take back all that has changed since the run with this `flow_execution_id`.
        """
        return await self._revert("undo", lambda reverter: reverter.undo(to))

    async def retire(self) -> FlowResult:
        """Archive all of the flow's products, and load no more until it is resumed. Raises if that cannot be done."""
        result = await self._revert("retire", Reverter.retire)
        self.data_flow = replace(self.data_flow, paused=True, retired_at=self.data_flow.retired_at or datetime.now(UTC))
        return result

    async def _revert(self, name: str, work: Callable[[Reverter], tuple[Counts, str]]) -> FlowResult:
        run = _Run(uuid4())
        timeline = Timeline(self._database, self.data_flow.id, run.id)
        reverter = Reverter(self._database, self.data_flow.id, timeline, self._settings.load_idle_timeout)
        async with timeline.step(name) as step, self._locked(run, timeline, when=True):
            counts, step.message = await in_thread(partial(work, reverter), reverter.stop)
            step.details = asdict(counts)
        return FlowResult(run.id, "completed", Verdict.COMPLETE, counts, step.message)

    async def _execute(self, run: "_Run") -> FlowResult:
        result = await self._recorded(run)
        tells_nothing = run.dry or run.superseded or (self.retried and isinstance(result.error, TransientError))
        if self._settings.webhook_url and run.admitted and not tells_nothing:
            tell = Alerts(self._database, self._settings).after_run
            await in_thread(partial(tell, self.data_flow, run.id, *_news(result), replayed=bool(run.from_raw)))
        return result

    async def _recorded(self, run: "_Run") -> FlowResult:
        timeline = (NoTimeline if run.dry else Timeline)(self._database, self.data_flow.id, run.id)
        try:
            if self.data_flow.retired_at or run.from_raw:
                await in_thread(partial(self._admit, run))
            run.admitted = True
            async with timeline.step("flow", brief=True) as step:
                result = run.result(await self._sync(run, timeline))
                step.status, step.message = result.status, str(result)
                step.details = {"completeness": result.completeness, **asdict(result.counts)}
        except Exception as error:
            if not isinstance(error, IngestError | MemoryError):
                log.exception("Flow %r failed unexpectedly", self.data_flow.name)
            return replace(run.result(Outcome()), status="failed", message=describe(error), error=error)
        return result

    def _admit(self, run: "_Run") -> None:
        """Refuses what cannot be asked of the flow. That is no failure of the flow's, and leaves no trace."""
        stored = Registry(self._database).flow(self.data_flow.name)
        if stored.retired_at:
            raise CatalogError(RETIRED)
        if run.from_raw:  # asked for, however old: it gives way only to a fetch that is loaded from now on
            run.not_before = stored.synced_at
            snapshots.find_id(Partitions(self._settings.store), self.data_flow.raw_key, run.snapshot_id)

    async def _sync(self, run: "_Run", timeline: Timeline) -> Outcome:
        config = self.data_flow.parsed_config()
        async with self._locked(run, timeline, when=self._settings.lock_scope == "flow"):
            outcome = None
            while outcome is None:  # once more, mapping everything, if what was skipped turns out not to be stored
                outcome = await self._apply(run, await self._prepare(run, config, timeline), timeline)
        run.superseded = bool(outcome.skipped)
        if config.keep_snapshots and not (run.from_raw or run.dry):
            await in_thread(partial(self._prune, config.keep_snapshots, timeline))
        return outcome

    @asynccontextmanager
    async def _locked(self, run: "_Run", timeline: Timeline, *, when: bool) -> AsyncIterator[None]:
        async with AsyncExitStack() as held:
            if when and not run.dry:
                async with timeline.step("lock"):
                    await held.enter_async_context(self._lock(f"flow {self.data_flow.name}, run {run.id}"))
            yield

    async def _apply(self, run: "_Run", prepared: _Prepared, timeline: Timeline) -> Outcome | None:
        locked = self._locked(run, timeline, when=self._settings.lock_scope == "load")
        if isinstance(prepared, Settled):
            async with locked:
                return await in_thread(partial(self._confirm, run, prepared, timeline))
        room, loader = prepared
        with closing(room):
            if run.dry:
                return await in_thread(lambda: loader.preview(room.take()), loader.stop)
            async with _saving(run.recall), locked:
                return await self._load(run, loader, room, timeline)

    async def _prepare(self, run: "_Run", config: FlowConfig, timeline: Timeline) -> _Prepared:
        """Everything before the lock. The responses and the batches go out of memory on return."""
        async with AsyncExitStack() as background:

            def begin(work: Coroutine[Any, Any, T]) -> Awaitable[asyncio.Task[T]]:
                return background.enter_async_context(alongside(work))

            async with timeline.step("extract") as step:
                arrival = await self._fetch(run, config)
                before, inputs = arrival.before, inputs_of(arrival.fetched, config)
                settled = Settled.parsed(before.settled) if before else None
                run.may_recall = settled is not None
                now, mapping, intact, reading = datetime.now(UTC), None, None, None
                if settled and settled.covers(arrival.fetched, inputs, now):
                    check = partial(settled.is_intact, self._database, self.data_flow.id)
                    intact = await begin(in_thread(check))
                else:
                    if arrival.unmodified or arrival.fetched.size >= _SMALL_BYTES:
                        # One core compresses raw while the others map it. Nothing is loaded unless it has landed.
                        mapping = await begin(self._map(run, arrival.fetched, config, now))
                    if settled and settled.sizes["products"] >= ahead.LEAST_PRODUCTS:
                        reading = await begin(ahead.read_hashes(self._stored))
                if arrival.unmodified and mapping and not await _is_whole(mapping):
                    # A cut copy can come under the whole feed's ETag, and would stand until the shop changed the feed.
                    arrival = await self._fetch(run, config, afresh=True)
                    inputs = inputs_of(arrival.fetched, config)
                    mapping = await begin(self._map(run, arrival.fetched, config, now))
                snapshot = await in_thread(arrival.land)
                step.message = " ".join([f"The snapshot is {snapshot.verdict}.", *snapshot.reasons])
                step.details = {
                    "snapshot": snapshot.id,
                    "completeness": snapshot.verdict,
                    "responses": len(snapshot.responses),
                    "bytes": snapshot.size,
                    "reused": snapshot.reused,
                }
            run.verdict, run.landed = snapshot.verdict, replace(snapshot, feeds=(), context=())
            async with timeline.step("transform", brief=snapshot.size < _SMALL_BYTES) as step:
                if intact and settled and settled.covers(snapshot, inputs, now) and await intact:
                    same = Mapped((), Verdict.COMPLETE, notes=settled.notes)
                    run.report_mapping(snapshot, same, settled.sizes, timeline, step)
                    step.message += " It is as the last load mapped it, and was not mapped again."
                    return settled
                incoming = await (mapping or self._map(run, snapshot, config, now))
                run.report_mapping(snapshot, incoming.mapped, incoming.sizes, timeline, step)
            hashes = await reading if reading else None
        if run.is_ordinary and run.verdict is Verdict.COMPLETE:
            run.settles = Settled.of(snapshot, inputs, incoming, now)
        run.require_approvable()
        started_at = max(snapshot.started_at, run.not_before or snapshot.started_at)
        known = ahead.Ahead(before, hashes) if before and settled else None
        loader = Loader(
            self._database,
            self.data_flow.id,
            config,
            snapshot.id,
            started_at,
            run.verdict,
            run.approved,
            known,
            named=bool(run.snapshot_id),
        )
        if known and not reading and incoming.rows.size <= self._settings.waiting_bytes:
            await ahead.if_possible(partial(loader.judge_ahead, incoming.rows, self._stored))
        return WaitingRoom(incoming.rows, self._settings.waiting_bytes), loader

    async def _fetch(self, run: "_Run", config: FlowConfig, *, afresh: bool = False) -> Arrival:
        key, cancel = self.data_flow.raw_key, threading.Event()

        def work() -> Arrival:
            partitions = Partitions(self._settings.store)
            if run.from_raw:
                stored = snapshots.reopen(partitions, key, run.snapshot_id)
                return Arrival(stored, lambda: stored)
            if earlier := run.landed:
                stored = replace(earlier, feeds=snapshots.stored(partitions, key, earlier.id).feeds)
                return Arrival(stored, lambda: stored)
            before = self._stored.state() if run.is_ordinary else None
            # A dry run has the database too: a token that it rotates must be stored.
            arrival = extract(
                config, partitions, key, cancel=cancel, afresh=afresh, settings=self._settings, database=self._database
            )
            return arrival._replace(before=before)

        try:
            async with asyncio.timeout(self._settings.fetch_timeout.total_seconds()) as limit:
                return await in_thread(work, cancel.set)
        except TimeoutError:
            if not limit.expired():
                raise
            raise CatalogError(
                f"The fetch took longer than {self._settings.fetch_timeout} ({variable('fetch_timeout')})."
            ) from None

    async def _map(self, run: "_Run", fetched: Fetched, config: FlowConfig, now: datetime) -> Incoming:
        recall = run.recall = Recall(self._settings.store, self.data_flow.raw_key, now, reads=run.may_recall)
        parallelism = self._settings.transform_parallelism
        try:
            mapped = await transform(fetched, config, now=now, parallelism=parallelism, narrow=recall.narrow)
        except InputError:
            if not recall.has_recalled:
                raise
            run.may_recall = False  # what is wrong with every changed product need not be wrong with the feed
            return await self._map(run, fetched, config, now)
        return await in_thread(lambda: recall.completed(mapped, hashed(mapped.batches)))

    def _confirm(self, run: "_Run", settled: Settled, timeline: Timeline) -> Outcome | None:
        """Stands in for a load that would change nothing."""
        assert run.landed
        if not settled.confirm(self._database, self.data_flow.id, run.landed.started_at):
            return None
        same = Counts(unchanged=settled.sizes["products"], rejected=settled.rejected)
        counts = asdict(same)
        archived = {name: count for name, count in counts.items() if "archived" in name or "held" in name}
        timeline.fail_abandoned_load()
        timeline.record_done(
            TimelineStep("load", message=str(same), details=counts),
            TimelineStep("archive", message="0 products and 0 SKUs archived", details=archived),
        )
        return Outcome(same)

    async def _load(self, run: "_Run", loader: Loader, room: WaitingRoom, timeline: Timeline) -> Outcome | None:
        self.loading = True
        try:
            idle_timeout = self._settings.load_idle_timeout
            return await in_thread(lambda: loader.load(room.take(), timeline, idle_timeout, run.settles), loader.stop)
        finally:
            self.loading = False

    def _prune(self, keep: int, timeline: Timeline) -> None:
        try:
            snapshots.prune(Partitions(self._settings.store), self.data_flow.raw_key, keep)
        except (IngestError, OSError) as error:  # the load is committed, and the next run prunes again
            timeline.note("flow", f"Old snapshots were not pruned: {error}")


def extract(
    config: FlowConfig,
    partitions: Partitions,
    key: str,
    *,
    cancel: threading.Event,
    afresh: bool = False,
    settings: Settings | None = None,
    database: Database | None = None,
) -> Arrival:
    """Have the client fetch the catalogue. Blocks. Raises if nothing usable came, or once `cancel` is set."""
    started_at = datetime.now(UTC)
    newest = snapshots.newest_footer(partitions, key)
    known = newest.snapshot.validators if newest and not afresh and newest.snapshot.url == config.url else {}
    try:
        fetched = run_client(config, Context(cancel, partitions, known, settings or Settings(), database))
        if cancel.is_set():
            raise FetchCancelledError
    except FetchCancelledError:
        raise CatalogError("The fetch was cancelled.") from None
    if fetched is None:
        if newest is None:
            raise CatalogError(f"The {config.client} client says that nothing changed, but no snapshot is stored.")
        notes = ("The origin says that the feed is not modified, so the stored snapshot is used.",)
        stored = snapshots.stored(partitions, key, newest.fingerprint)
        return Arrival(
            stored, partial(replace, stored, started_at=started_at, reused=True, notes=notes), unmodified=True
        )

    def land() -> Snapshot:
        feeds = [without_credentials(feed, config.limits) for feed in fetched.feeds]
        return snapshots.land(replace(fetched, feeds=feeds), config.url, started_at, newest, partitions, key)

    return Arrival(fetched, land)


@asynccontextmanager
async def _saving(recall: Recall | None) -> AsyncIterator[None]:
    """During the load, which leaves a core free."""
    if recall and recall.has_news:
        async with alongside(in_thread(recall.save)) as saved:
            yield
            await saved
    else:
        yield


def _news(result: FlowResult) -> tuple[State, str]:
    if result.status != "completed":
        return result.status, result.message
    if result.completeness is Verdict.SHORT:
        return "short", " ".join(result.reasons)
    if result.counts.held_products or result.counts.held_skus or result.counts.held_updates:
        return "held", "An earlier hold stands."
    return "ok", str(result)


async def _is_whole(mapping: Awaitable[Incoming]) -> bool:
    try:
        mapped = (await mapping).mapped
    except InputError:
        return False
    return mapped.verdict is Verdict.COMPLETE


@dataclass
class _Run:
    """What was asked of a run, and what it has found so far.

    `landed` is its snapshot, without the bodies. `settles` is for its load to store.
    """

    id: UUID
    dry: bool = False
    from_raw: str | None = None
    approved: Hold | None = None
    not_before: datetime | None = None
    admitted: bool = False
    superseded: bool = False
    landed: Snapshot | None = None
    may_recall: bool = False
    recall: Recall | None = None
    settles: Settled | None = None
    verdict: Verdict = Verdict.SHORT
    reasons: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def snapshot_id(self) -> str | None:
        """The stored one that is asked for, unless that is just the newest."""
        return None if self.from_raw == LATEST else self.from_raw

    @property
    def is_ordinary(self) -> bool:
        return not (self.dry or self.from_raw or self.approved)

    def report_mapping(
        self, snapshot: Snapshot, mapped: Mapped, sizes: Mapping[str, int], timeline: Timeline, step: TimelineStep
    ) -> None:
        self.verdict, self.reasons = mapped.verdict, tuple(dict.fromkeys(mapped.reasons))
        self.notes = tuple(dict.fromkeys([*snapshot.notes, *mapped.notes]))
        for note in self.notes:
            timeline.note("transform", note)
        counted = ", ".join(f"{sizes[name]:,} {name}" for name in TABLES)
        step.message = " ".join([f"{counted}.", *mapped.reasons])
        step.details = {**sizes, "batches": len(mapped.batches), "completeness": self.verdict}

    def require_approvable(self) -> None:
        if self.approved and self.approved.inserts and self.approved.ids and self.verdict is not Verdict.COMPLETE:
            raise CatalogError(
                f"Approving replaces the catalogue, but this snapshot is {self.verdict}. Try again when it is complete."
            )

    def result(self, outcome: Outcome) -> FlowResult:
        status: Status = "held" if outcome.held else "completed"
        message = outcome.held or outcome.skipped or ""
        return FlowResult(
            self.id,
            status,
            self.verdict,
            outcome.counts,
            message,
            self.reasons,
            self.notes,
            outcome.examples,
            changes=outcome.changes,
        )
