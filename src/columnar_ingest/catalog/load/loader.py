"""One snapshot's load and archive, in one transaction."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime, timedelta
from typing import cast

import polars as pl

from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.catalog.database import Database
from columnar_ingest.catalog.load.ahead import Ahead
from columnar_ingest.catalog.load.change_feed import ChangeFeed
from columnar_ingest.catalog.load.diff import Candidates, Changes, Counts, Hold, diff
from columnar_ingest.catalog.load.doubts import WithoutId
from columnar_ingest.catalog.load.guard import (
    holding_everything,
    many_rejects,
    odd_values,
    rejected_share,
    still_holding,
)
from columnar_ingest.catalog.load.preview import SHOWN, field_changes
from columnar_ingest.catalog.load.stored import StoredFlow, SyncState, UnmappedError
from columnar_ingest.catalog.load.tables import FlowTables
from columnar_ingest.catalog.load.transaction import Transaction, literal
from columnar_ingest.catalog.load.undone import relapse
from columnar_ingest.catalog.model import Batch
from columnar_ingest.catalog.settled import Settled
from columnar_ingest.catalog.timeline import Timeline, TimelineStep
from columnar_ingest.errors import CatalogError
from columnar_ingest.verdict import Verdict

RETIRED = "The flow is retired, so nothing is loaded. `flow resume` starts it again."
_SUPERSEDED = "A snapshot whose fetch began later has been loaded already."


@dataclass(frozen=True)
class Outcome:
    """`held` and `skipped` say why, when that happened. `changes` are the largest that are previewed or held."""

    counts: Counts = field(default_factory=Counts)
    examples: Mapping[str, list[str]] = field(default_factory=dict)
    held: str | None = None
    skipped: str | None = None
    changes: Sequence[Mapping[str, str | None]] = field(default=(), compare=False)


@dataclass(frozen=True)
class _Judged:
    """What a snapshot changes. A `hold` is of everything. `recovered`: what was undone may be forgotten.

    `checksum` is the XOR of the hashes of all rows that are live after the load, if nothing is held.
    """

    candidates: tuple[Candidates, Candidates]
    changes: Changes
    hold: Hold | None
    recovered: bool
    checksum: int = 0

    @property
    def outcome(self) -> Outcome:
        counts = self.changes.counts
        if self.hold is None:
            return Outcome(counts, self.changes.examples, held=self.changes.plan.reason)
        waiting = Counts(
            unchanged=counts.unchanged,
            rejected=counts.rejected,
            held_products=counts.held_products,
            held_skus=counts.held_skus,
            held_inserts=counts.held_inserts + counts.inserted,
            held_updates=counts.updated,
        )
        return Outcome(waiting, held=self.hold.reason, changes=self.hold.changes.head(SHOWN).to_dicts())


class Loader:
    """Loads the rows of one snapshot, whose fetch `started_at` that time.

    `named`: that snapshot was asked for by its id. It blocks. `stop`, from another thread, ends it with a rollback.
    """

    def __init__(
        self,
        database: Database,
        data_flow_id: int,
        config: FlowConfig,
        snapshot_id: str,
        started_at: datetime,
        verdict: Verdict,
        approved: Hold | None = None,
        ahead: Ahead | None = None,
        *,
        named: bool = False,
    ) -> None:
        self._ahead, self._named_id = ahead, snapshot_id if named else None
        self._flow_id, self._config, self._approved = data_flow_id, config, approved
        self._snapshot_id, self._started_at, self._verdict = snapshot_id, started_at, verdict
        self._complete = verdict is Verdict.COMPLETE
        self._tx = Transaction(database)
        self._tables = FlowTables(self._tx, data_flow_id)
        self._stored = StoredFlow(self._tx, data_flow_id)
        self._judged_ahead: _Judged | None = None
        self.stop = self._tx.stop

    def preview(self, incoming: Batch) -> Outcome:
        """What `load` would do, with old and new values."""
        with self._tx.begun("ISOLATION LEVEL REPEATABLE READ READ ONLY"):
            state = self._stored.state()
            outcome = Outcome(skipped=_SUPERSEDED)
            if not self._is_superseded(state):
                judged = self._judge(self._stored.compare(incoming), incoming, state, self._approved)
                shown = field_changes(self._tables, judged.changes, *judged.candidates, incoming)
                if judged.hold and not judged.hold.undone:  # however small, the cause is shown first
                    both = pl.concat([judged.hold.changes.head(SHOWN), shown])
                    shown = both.unique(["product", "sku", "field"], keep="first", maintain_order=True).head(SHOWN)
                outcome = replace(judged.outcome, changes=shown.to_dicts())
            self._tx.execute("COMMIT")
        return outcome

    def judge_ahead(self, incoming: Batch, stored: StoredFlow) -> None:
        """Without the lock. `load` goes by it if nothing of the flow has been written since `ahead` was read."""
        if self._ahead and not ((state := self._ahead.state).held or state.has_undone):  # those are read in turn
            self._judged_ahead = self._judge(stored.compare(incoming), incoming, state, self._approved)

    def load(
        self, incoming: Batch, timeline: Timeline, idle_timeout: timedelta, settled: Settled | None = None
    ) -> Outcome | None:
        """`settled` is kept if the same snapshot would leave nothing more to do.

        Returns None, and writes nothing, if `incoming` has to be mapped in full.
        """
        with self._tx.writing(idle_timeout) as steps:
            state = self._stored.state()
            step = steps.enter_context(timeline.load_step(another_is_open=state.a_load_is_open))
            if self._is_superseded(state):
                step.status, step.message = "skipped", _SUPERSEDED
                return Outcome(skipped=_SUPERSEDED)
            try:
                judged = self._judge_in_turn(incoming, state)
            except UnmappedError:
                step.status, step.message = "skipped", "Products that were taken for unchanged are not stored so."
                return None
            if state.lacks_images and not judged.hold and self._tables.fill_images(judged.changes.products):
                judged = self._judge(self._stored.compare(incoming), incoming, state, self._approved)
            if state.has_rejects or incoming.rejects.height:
                self._tables.replace_rejects(incoming.rejects)
            outcome = judged.outcome
            step.message, step.details = str(outcome.counts), asdict(outcome.counts)
            if judged.hold:
                step.status, step.message = "held", str(judged.hold.reason)
                self._tables.replace_hold(replace(judged.hold, snapshot_id=self._named_id))
                self._tx.execute(f"UPDATE catalog.data_flow SET settled = NULL WHERE id = {self._flow_id:d}")
            else:
                self._write(judged.changes, incoming, state, timeline, steps)
                if judged.recovered:
                    self._tables.forget_undone()
                is_open = state.has_undone and not judged.recovered
                self._mark_synced(judged, incoming, state, None if is_open else settled)
            return outcome

    def _is_superseded(self, state: SyncState) -> bool:
        """Raises if no snapshot at all may be loaded."""
        if state.retired:
            raise CatalogError(RETIRED)
        return state.synced_at is not None and self._started_at < state.synced_at

    def _judge_in_turn(self, incoming: Batch, state: SyncState) -> _Judged:
        if state.has_undone and incoming.skus["attributes_hash"].has_nulls():  # the undo came after the mapping
            raise UnmappedError
        ahead = self._ahead if self._ahead and self._ahead.state == state else None
        if ahead and self._judged_ahead:
            return self._judged_ahead
        return self._judge(
            self._stored.compare(incoming, ahead.hashes if ahead else None), incoming, state, self._approved
        )

    def _judge(
        self, candidates: tuple[Candidates, Candidates], incoming: Batch, state: SyncState, approved: Hold | None
    ) -> _Judged:
        config, earlier = self._config, self._tables.hold() if state.held else None
        changes = diff(
            *candidates,
            incoming,
            believed=_believed(state, incoming),
            complete=self._complete,
            config=config,
            earlier=earlier,
            approved=approved,
        )
        of_values = odd_values(changes, candidates[1], incoming, config, approved)
        of_rejects = many_rejects(changes, incoming, config, approved, state.rejected_share)
        of_undone, recovered = [], False
        if state.has_undone:
            undone = self._tables.undone()
            found = relapse(undone, *candidates, incoming, config, complete=self._complete, approved=approved)
            # An earlier snapshot that is mapped again says nothing of the feed.
            is_news = state.synced_at is None or self._started_at > state.synced_at
            of_undone = found.objections
            recovered = found.is_over and (bool(approved and approved.undone) or (is_news and not changes.plan.hold))
        if not (of_values or of_rejects or of_undone):
            if earlier and earlier.everything and not (self._complete or approved):
                changes = still_holding(changes, earlier, self._tables.held_changes(), incoming)
            return _Judged(candidates, changes, None, recovered, _checksum(candidates, changes, incoming))
        if approved:  # nothing goes in, so what it covered waits too
            return self._judge(candidates, incoming, state, None)
        share = rejected_share(changes, incoming) if of_rejects else 0
        hold = holding_everything(changes.plan, [*of_values, *of_rejects, *of_undone])
        return _Judged(candidates, changes, replace(hold, undone=bool(of_undone), rejected_share=share), False)

    def _write(self, changes: Changes, incoming: Batch, state: SyncState, timeline: Timeline, steps: ExitStack) -> None:
        feed = ChangeFeed(self._tx, self._flow_id, timeline.flow_execution_id, state.last_seq)
        upserts = changes.counts.inserted or changes.counts.updated
        if upserts:
            self._tables.upsert(changes, incoming.attributes, feed)
        step = steps.enter_context(timeline.blocking_step("archive", brief=not changes.plan.archive))
        self._tables.archive(changes.plan.archive, feed)
        if (hold := changes.plan.hold) and self._complete:  # otherwise it is an earlier one, which stands
            hold = replace(hold, snapshot_id=self._named_id)
        if state.held or hold:
            self._tables.replace_hold(hold)
        # An approval of rejects can be undone, even if it has changed no row.
        excuses = bool(self._approved and self._approved.rejected_share)
        if upserts or changes.plan.archive or excuses:
            self._tx.defer(feed.closing("sync", even_empty=excuses))
        self._describe_archive(changes, step)

    def _describe_archive(self, changes: Changes, step: TimelineStep) -> None:
        plan, counts = changes.plan, changes.counts
        step.message = f"{counts.archived:,} products and {counts.skus_archived:,} SKUs archived"
        step.details = {name: count for name, count in asdict(counts).items() if "archived" in name or "held" in name}
        if plan.reason:
            step.status, step.message = "held", plan.reason
        elif not self._complete and not plan.archive:
            step.status, step.message = "skipped", f"Nothing is archived, since the snapshot is {self._verdict}."

    def _mark_synced(self, judged: _Judged, incoming: Batch, state: SyncState, settled: Settled | None) -> None:
        changes = judged.changes
        is_believed = self._complete and changes.plan.hold is None
        believed = WithoutId.of(incoming) if is_believed else _believed(state, incoming)
        share = rejected_share(changes, incoming)
        # Only an approval raises it, or it could creep up from run to run.
        usual = share if self._approved and self._approved.rejected_share else state.rejected_share
        if self._complete and share <= self._config.max_reject_fraction:
            usual = 0
        kept = "NULL"
        if settled and is_believed and share < 1:
            kept = literal(settled.model_copy(update={"checksum": judged.checksum}).model_dump_json())
        # A worker whose clock runs ahead must not make every later snapshot look old.
        self._tx.defer(
            f"UPDATE catalog.data_flow SET synced_at = least('{self._started_at.isoformat()}', clock_timestamp()), "
            f"records_without_id = {believed.records:d}, variants_without_id = {believed.variants:d}, "
            f"rejected_share = {usual}, lacks_images = {state.lacks_images and not self._complete}, "
            f"snapshot_id = {literal(self._snapshot_id)}, settled = {kept}::jsonb WHERE id = {self._flow_id:d}"
        )


def _checksum(candidates: tuple[Candidates, Candidates], changes: Changes, incoming: Batch) -> int:
    (products, skus), archived = candidates, changes.plan.archive
    came = incoming.products["content_hash"], incoming.skus["content_hash"]
    hashes = pl.concat([*came, products.left_alone(archived.products), skus.left_alone(archived.skus)])
    return cast(int, hashes.bitwise_xor() or 0)


def _believed(state: SyncState, incoming: Batch) -> WithoutId:
    """Of the last snapshot that was complete and not held."""
    variants = state.variants_without_id
    return WithoutId(state.records_without_id, WithoutId.of(incoming).variants if variants is None else variants)
