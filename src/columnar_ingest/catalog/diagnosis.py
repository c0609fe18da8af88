"""Why a flow is not fresh: its last good load, what has happened since, and what to do."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from columnar_ingest.catalog.database import Database
from columnar_ingest.catalog.registry import DataFlow, Registry

# These causes are worth saying, but a flow that is fresh stays so.
_HARMLESS = ("unattended", "queued", "running", "waiting")

# Of a row of the timeline that ends a run.
_RESULT = "CASE WHEN status = 'completed' AND details ->> 'completeness' = 'short' THEN 'short' ELSE status END"
_ENDS = "step = 'flow' AND status IN ('completed', 'held', 'failed')"
_STANDINGS = f"""
SELECT id, greatest(coalesce(synced_at, created_at), idle_at) AS due_since,
       (SELECT {_RESULT} FROM catalog.data_flow_timeline WHERE data_flow_id = f.id AND {_ENDS}
        ORDER BY id DESC LIMIT 1) AS result
FROM catalog.data_flow f WHERE id = coalesce(%s, id)
"""
# A run that gave way to a newer snapshot loaded nothing. An undo takes back the runs from its first load on, unless a
# later one has taken back that undo.
_LAST_GOOD = f"""
WITH loads AS (SELECT * FROM catalog.load WHERE data_flow_id = %(flow)s), undone AS MATERIALIZED (
    SELECT tstzrange((SELECT min(loaded_at) FROM loads WHERE id > undo.back_to), loaded_at) AS span FROM loads undo
    WHERE back_to IS NOT NULL AND NOT EXISTS (SELECT FROM loads WHERE id > undo.id AND back_to < undo.id)
)
SELECT id, flow_execution_id, created_at AS at, message FROM catalog.data_flow_timeline run
WHERE NOT EXISTS (SELECT FROM undone WHERE span @> created_at)
AND data_flow_id = %(flow)s AND {_ENDS} AND {_RESULT} = 'completed' AND EXISTS (
    SELECT FROM catalog.data_flow_timeline
    WHERE flow_execution_id = run.flow_execution_id AND step = 'load' AND status = 'completed'
) ORDER BY id DESC LIMIT 1
"""
_SINCE = f"""
SELECT result, runs, first_at, created_at AS last_at, coalesce((
    SELECT message FROM catalog.data_flow_timeline
    WHERE flow_execution_id = last.flow_execution_id AND CASE result
        WHEN 'short' THEN step = 'transform' AND status = 'completed'
        WHEN 'retired' THEN step = 'load' AND status = 'completed'
        WHEN 'held' THEN step <> 'flow' AND status = 'held' END LIMIT 1
), message) AS message
FROM (
    SELECT CASE step WHEN 'undo' THEN 'undone' WHEN 'retire' THEN 'retired' ELSE {_RESULT} END AS result,
        count(*) AS runs, min(created_at) AS first_at, max(id) AS id
    FROM catalog.data_flow_timeline
    WHERE data_flow_id = %s AND id > %s AND ({_ENDS} OR step IN ('undo', 'retire') AND status = 'completed')
    GROUP BY 1
) kinds JOIN catalog.data_flow_timeline last USING (id) WHERE result <> 'completed' ORDER BY id
"""
# The step that the latest run is in, if that run has not ended.
_OPEN_STEP = """
SELECT flow_execution_id, step, created_at AS since FROM catalog.data_flow_timeline
WHERE status = 'started' AND flow_execution_id = (
    SELECT CASE WHEN status = 'started' THEN flow_execution_id END FROM catalog.data_flow_timeline
    WHERE data_flow_id = %s AND step = 'flow' AND status <> 'note' ORDER BY id DESC LIMIT 1
) ORDER BY id DESC LIMIT 1
"""
# The load that stands for those before the change feed has no changes, and an approval of rejects may have none.
_LAST_CHANGE = "SELECT max(loaded_at) AS at FROM catalog.load WHERE data_flow_id = %s AND last_seq > after_seq"
_STOPS = """
SELECT retired_at IS NOT NULL AS retired, h.data_flow_id IS NOT NULL AS held, h.reason, h.rejected_share,
       EXISTS (SELECT FROM catalog.held_change WHERE data_flow_id = f.id AND undone) AS undone
FROM catalog.data_flow f LEFT JOIN catalog.hold h ON h.data_flow_id = f.id WHERE f.id = %s
"""


@dataclass(frozen=True)
class FlowState:
    """`result` is that of the latest run that ended. The flow has been owed a sync from `due_since`."""

    flow: DataFlow
    due_since: datetime
    result: str | None

    def is_stale(self, before: datetime) -> bool:
        return not self.flow.unscheduled_because and self.due_since < before


def standings(database: Database) -> list[FlowState]:
    rows = {row.pop("id"): row for row in database.query(_STANDINGS, [None])}
    return [FlowState(flow, **rows[flow.id]) for flow in Registry(database).flows() if flow.id in rows]


@dataclass(frozen=True)
class Workers:
    """What Redis knows: how many workers there are, whether one has this flow's `job`, and who has the lock."""

    count: int = 0
    job: str | None = None
    queue_depth: int = 0
    lock_holder: str | None = None
    lock_waiting: Sequence[str] = ()
    error: str | None = None


@dataclass(frozen=True)
class GoodLoad:
    flow_execution_id: UUID
    at: datetime
    message: str


@dataclass(frozen=True)
class Trouble:
    """The runs since the last good one that had one `result`. `message` is the latest's."""

    result: str
    runs: int
    first_at: datetime
    last_at: datetime
    message: str


@dataclass(frozen=True)
class OpenStep:
    flow_execution_id: UUID
    step: str
    since: datetime


@dataclass(frozen=True)
class Diagnosis:
    """`state` is one word for the first cause, and `advice` has a sentence or two for each cause."""

    flow: str
    state: str
    stale: bool
    synced_at: datetime | None
    last_good_load: GoodLoad | None
    since: Sequence[Trouble]
    unfinished: OpenStep | None
    workers: Workers
    advice: Sequence[str]
    changed_at: datetime | None


def diagnose(database: Database, flow: DataFlow, workers: Workers, stale_before: datetime) -> Diagnosis:
    [row] = database.query(_STANDINGS, [flow.id])
    standing = FlowState(flow, row["due_since"], row["result"])
    good = next(iter(database.query(_LAST_GOOD, {"flow": flow.id})), None)
    since = [Trouble(**row) for row in database.query(_SINCE, [flow.id, good.pop("id") if good else 0])]
    unfinished = next((OpenStep(**row) for row in database.query(_OPEN_STEP, [flow.id])), None)
    stale = standing.is_stale(stale_before)
    causes = [*_of_flow(database, flow, since), *_of_workers(flow, workers, unfinished)]
    if not causes and flow.synced_at is None:
        causes.append(("new", f"It has never run. Wait for the next round, or run {_command('run', flow)}."))
    elif not causes and stale:
        advice = "No run has been tried. Check the workers' COLUMNAR_INGEST_SCHEDULE, and run"
        causes.append(("stale", f"{advice} {_command('enqueue', flow)}."))
    if flow.synced_at and not stale and all(cause in _HARMLESS for cause, _ in causes):
        causes = [("fresh", ""), *causes] if causes else [("fresh", "Nothing.")]
    told = [advice for _, advice in causes if advice]
    last_good = GoodLoad(**good) if good else None
    state, changed_at = causes[0][0], database.query(_LAST_CHANGE, [flow.id])[0]["at"]
    return Diagnosis(flow.name, state, stale, flow.synced_at, last_good, since, unfinished, workers, told, changed_at)


def _of_flow(database: Database, flow: DataFlow, since: Sequence[Trouble]) -> Iterator[tuple[str, str]]:
    [stops] = database.query(_STOPS, [flow.id])
    if stops["retired"]:
        yield "retired", f"It is retired, and its products are archived. To bring it back: {_command('resume', flow)}."
        return
    merchant = f"`columnar-ingest merchant set {shlex.quote(flow.merchant.name)}"
    if flow.paused:
        yield "paused", f"It is paused. Run {_command('resume', flow)}."
    if flow.merchant.status.lower() != "online":
        yield "unscheduled", f"Its merchant is {flow.merchant.status}. To sync it: {merchant} --status online`."
    if flow.merchant.plan.lower() != "billable":
        yield "unscheduled", f"Its merchant's plan is {flow.merchant.plan}. To sync it: {merchant} --plan billable`."
    latest = since[-1].result if since else None
    if problem := flow.invalid_because:
        yield "invalid", f"{problem} Correct it with {_command('set', flow)}."
    elif latest == "failed":
        yield "failed", f"Remove the cause of the latest failure, then try {_command('run', flow)}."
    if stops["rejected_share"] == 1:
        yield "held", f"Nothing in the feed can be read. Show the shop {_command('rejects', flow)}."
    elif stops["held"] or latest == "held":
        review = f"Review it with {_command('held', flow)}. If it is right, run {_command('approve', flow)}"
        reason = "" if latest == "held" else f"{stops['reason'] or 'A change is held.'} "
        yield "held", f"{reason}{review}; if not, the hold ends when the shop corrects its feed."
    if latest == "undone" and stops["undone"]:
        preview = f"`columnar-ingest flow run {shlex.quote(flow.name)} --dry-run`"
        yield "undone", f"Have the shop mend its feed: what was undone is held if it comes again. See {preview}."
    if latest == "retired":
        archived = "It was retired, so its products are archived until its next run."
        yield "resumed", f"{archived} Wait for the next round, or run {_command('run', flow)}."
    if latest == "short":
        yield "short", "What came is loaded, but nothing is archived. Have the shop send its whole catalogue."


def _of_workers(flow: DataFlow, workers: Workers, unfinished: OpenStep | None) -> Iterator[tuple[str, str]]:
    if workers.error:
        yield "unreachable", f"No flow can load. {workers.error}"
        return
    if unfinished:
        run = str(unfinished.flow_execution_id)
        if any(run in waiter for waiter in workers.lock_waiting):
            holder = workers.lock_holder or "an earlier waiter"
            yield "waiting", f"A run is waiting for the lock, which is held by {holder}. Wait, or stop that process."
        elif run in (workers.lock_holder or "") or (workers.job == "active" and workers.count):
            yield "running", "A run is under way. Wait for it."
        else:
            killed = "Unless it is a `flow run` that is still at work, its process was killed"
            yield "running", f"The latest run has not ended. {killed}: run {_command('run', flow)}."
    if flow.unscheduled_because:
        return
    if not workers.count:
        yield "unattended", f"No worker is running. Start `columnar-ingest worker`, or run {_command('run', flow)}."
    elif workers.job == "queued":
        yield "queued", f"It is in a queue of {workers.queue_depth:,}. If that lasts, add workers."


def _command(name: str, flow: DataFlow) -> str:
    return f"`columnar-ingest flow {name} {shlex.quote(flow.name)}`"
