"""One snapshot's load and archive, in one transaction."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta

from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.catalog.database import WRITER_LOCK, Database
from columnar_ingest.catalog.load.diff import Changes, Counts, Hold, diff
from columnar_ingest.catalog.load.doubts import WithoutId
from columnar_ingest.catalog.load.tables import FlowTables
from columnar_ingest.catalog.load.transaction import Transaction
from columnar_ingest.catalog.model import Batch
from columnar_ingest.catalog.timeline import Timeline, TimelineStep
from columnar_ingest.errors import CatalogError
from columnar_ingest.verdict import Verdict

_SUPERSEDED = "A snapshot whose fetch began later has been loaded already."
_SETTINGS = {
    # Without these, a killed or vanished client keeps the writer's lock until its statement ends, or for hours.
    "client_connection_check_interval": "1s",
    "tcp_keepalives_idle": "20",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "4",
    # The holder's own limits govern the load, not the role's defaults.
    "statement_timeout": "0",
    "lock_timeout": "0",
    # Staging has no statistics, and the planner's guess would scan every merchant's rows to update a few.
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "jit": "off",
    "client_min_messages": "warning",
}


@dataclass(frozen=True)
class Outcome:
    """`held` and `skipped` say why, when that happened."""

    counts: Counts = field(default_factory=Counts)
    examples: Mapping[str, list[str]] = field(default_factory=dict)
    held: str | None = None
    skipped: str | None = None


@dataclass(frozen=True)
class _State:
    """Whether a later snapshot has been loaded, and whether a hold and rejects are stored."""

    superseded: bool
    held: bool
    has_rejects: bool
    believed: WithoutId


class Loader:
    """Loads the rows of one snapshot, whose fetch `started_at` that time.

    It blocks. `stop`, from another thread, ends it with a rollback.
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
    ) -> None:
        self._flow_id, self._config, self._approved = data_flow_id, config, approved
        self._snapshot_id, self._started_at, self._verdict = snapshot_id, started_at, verdict
        self._tx = Transaction(database)
        self._tables = FlowTables(self._tx, data_flow_id)
        self.stop = self._tx.stop

    def preview(self, incoming: Batch) -> Outcome:
        """What `load` would do."""
        with self._tx.begun("ISOLATION LEVEL REPEATABLE READ READ ONLY"):
            state = self._state(incoming)
            outcome = Outcome(skipped=_SUPERSEDED) if state.superseded else _outcome(self._diff(incoming, state))
            self._tx.execute("COMMIT")
        return outcome

    def load(self, incoming: Batch, timeline: Timeline, idle_timeout: timedelta) -> Outcome:
        # The steps end after the transaction does, so the timeline never calls done what was rolled back.
        with ExitStack() as steps, self._tx.begun("ISOLATION LEVEL READ COMMITTED"):
            self._become_writer(idle_timeout)
            timeline.fail_abandoned_load()
            step = steps.enter_context(timeline.blocking_step("load"))
            state = self._state(incoming)
            if state.superseded:
                step.status, step.message = "skipped", _SUPERSEDED
                outcome = Outcome(skipped=_SUPERSEDED)
            else:
                changes = self._diff(incoming, state)
                self._upsert(changes, incoming, state.has_rejects, step)
                self._archive(changes, state.held, steps.enter_context(timeline.blocking_step("archive")))
                is_believed = self._verdict is Verdict.COMPLETE and changes.plan.hold is None
                self._mark_synced(WithoutId.of(incoming) if is_believed else state.believed)
                outcome = _outcome(changes)
            self._tx.execute("COMMIT")
        return outcome

    def _become_writer(self, idle_timeout: timedelta) -> None:
        settings = {**_SETTINGS, "idle_in_transaction_session_timeout": f"{idle_timeout.total_seconds()}s"}
        calls = ", ".join(f"set_config('{name}', '{value}', true)" for name, value in settings.items())
        self._tx.execute(f"SELECT {calls}")
        self._tx.execute(f"SELECT pg_advisory_xact_lock({WRITER_LOCK})")

    def _state(self, incoming: Batch) -> _State:
        rows = self._tx.read(
            "SELECT synced_at, EXISTS (SELECT FROM catalog.hold WHERE data_flow_id = f.id) AS held, "
            "EXISTS (SELECT FROM catalog.reject WHERE data_flow_id = f.id) AS rejects, "
            "records_without_id, variants_without_id "
            f"FROM catalog.data_flow f WHERE id = {self._flow_id:d}"
        )
        if rows.is_empty():
            raise CatalogError("The flow was deleted while it ran.")
        synced_at, held, rejects, records, variants = rows.row(0)
        believed = WithoutId(records, WithoutId.of(incoming).variants if variants is None else variants)
        return _State(synced_at is not None and self._started_at < synced_at, held, rejects, believed)

    def _diff(self, incoming: Batch, state: _State) -> Changes:
        return diff(
            *self._tables.compare(incoming),
            incoming,
            believed=state.believed,
            complete=self._verdict is Verdict.COMPLETE,
            config=self._config,
            earlier=self._tables.hold() if state.held else None,
            approved=self._approved,
        )

    def _upsert(self, changes: Changes, incoming: Batch, had_rejects: bool, step: TimelineStep) -> None:
        if changes.counts.inserted or changes.counts.updated:
            self._tables.upsert(changes, incoming.attributes)
        if had_rejects or incoming.rejects.height:
            self._tables.replace_rejects(incoming.rejects)
        step.message, step.details = str(changes.counts), asdict(changes.counts)

    def _archive(self, changes: Changes, held: bool, step: TimelineStep) -> None:
        plan, counts, verdict = changes.plan, changes.counts, self._verdict
        self._tables.archive(plan.archive)
        if held or plan.hold:
            self._tables.replace_hold(plan.hold)
        step.message = f"{counts.archived:,} products and {counts.skus_archived:,} SKUs archived"
        step.details = {name: count for name, count in asdict(counts).items() if "archived" in name or "held" in name}
        if plan.reason:
            step.status, step.message = "held", plan.reason
        elif verdict is not Verdict.COMPLETE and not plan.archive:
            step.status, step.message = "skipped", f"Nothing is archived, since the snapshot is {verdict}."

    def _mark_synced(self, believed: WithoutId) -> None:
        # A worker whose clock runs ahead must not make every later snapshot look old.
        self._tx.execute(
            "UPDATE catalog.data_flow SET synced_at = least($2::text::timestamptz, clock_timestamp()), "
            f"records_without_id = {believed.records:d}, variants_without_id = {believed.variants:d}, "
            f"snapshot_id = $1 WHERE id = {self._flow_id:d}",
            self._snapshot_id,
            self._started_at.isoformat(),
        )


def _outcome(changes: Changes) -> Outcome:
    return Outcome(changes.counts, changes.examples, held=changes.plan.reason)
