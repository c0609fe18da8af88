"""Taking loads back, and retiring a flow: the two writers of products that have no snapshot."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from uuid import UUID

from columnar_ingest.catalog.database import Database
from columnar_ingest.catalog.load.change_feed import IS_KEPT, VALUES, ChangeFeed, attributes_of
from columnar_ingest.catalog.load.diff import Counts
from columnar_ingest.catalog.load.fields import ATTRIBUTE
from columnar_ingest.catalog.load.stored import StoredFlow
from columnar_ingest.catalog.load.transaction import Transaction
from columnar_ingest.catalog.timeline import Timeline
from columnar_ingest.errors import CatalogError

_PRUNED = (
    "The changes that this would take back are not all recorded: they were pruned, or are older than the change feed. "
    "Nothing was undone. `flow history` shows what is left, and `flow run --snapshot` loads an earlier snapshot."
)

# Each value comes from the first change to it, and so does whether the row was live.
_EARLIER = """
CREATE TEMPORARY TABLE earlier_{table} ON COMMIT DROP AS
WITH rows AS (
    SELECT {id} AS id,
        (array_agg(kind = 'archived' ORDER BY seq) FILTER (WHERE kind <> 'updated'))[1] AS live,
        (array_agg(action = 'retire' ORDER BY seq) FILTER (WHERE kind <> 'updated'))[1] AS retired,
        (array_agg(hashes_before[1] ORDER BY seq) FILTER (WHERE hashes_before IS NOT NULL))[1] AS content_hash,
        (array_agg(hashes_before[2] ORDER BY seq) FILTER (WHERE hashes_before IS NOT NULL))[1] AS attributes_hash,
        jsonb_object_agg(key, value ORDER BY seq DESC) FILTER (WHERE key IS NOT NULL) AS before
    FROM ({changes}) change LEFT JOIN LATERAL jsonb_each(before) ON true
    WHERE sku_id IS {null} GROUP BY 1
)
SELECT rows.id, {values}, coalesce(rows.content_hash, stored.content_hash) AS content_hash,
    coalesce(rows.attributes_hash, stored.attributes_hash) AS attributes_hash,
    coalesce(rows.live, stored.archived_at IS NULL) AS live, retired,
    CASE WHEN before ?| ARRAY['attributes', 'product_id'] THEN coalesce(before -> 'attributes', {attributes}) END
        AS attributes
FROM rows JOIN catalog.{table} stored USING (id),
    LATERAL jsonb_populate_record(stored, coalesce(before, '{{}}')) earlier
"""
_PUT_BACK = """
UPDATE catalog.{table} stored SET {assignments}, updated_at = now(),
    archived_at = CASE WHEN NOT earlier.live THEN coalesce(stored.archived_at, now()) END
FROM earlier_{table} earlier WHERE stored.id = earlier.id
    AND (stored.content_hash <> earlier.content_hash OR (stored.archived_at IS NULL) <> earlier.live);
DELETE FROM catalog.attribute a USING earlier_{table} earlier WHERE earlier.attributes IS NOT NULL AND {owner};
INSERT INTO catalog.attribute (product_id, sku_id, name, value)
SELECT {ids}, key, value FROM earlier_{table} earlier, jsonb_each_text(attributes)
"""
_TOUCH = """
UPDATE catalog.product SET updated_at = now() WHERE updated_at <> now() AND id IN (
    SELECT unnest(ARRAY[product_id, (before ->> 'product_id')::bigint]) FROM catalog.change WHERE {ours}
)
"""
# The undo's own changes, turned round, in the spelling of `fields.values`. A SKU that it archives had its price anew.
# One that it restores has its price listed too, which overrules an earlier undo's word on that.
_REMEMBER = f"""
INSERT INTO catalog.held_change (data_flow_id, undone, undo, product, sku, field, old, new)
SELECT c.data_flow_id, true, {{undo}}, p.external_id, s.external_id, bad.*
FROM catalog.change c JOIN catalog.product p ON p.id = c.product_id LEFT JOIN catalog.sku s ON s.id = c.sku_id,
LATERAL (SELECT CASE WHEN before ? 'price' THEN before ->> 'price' ELSE s.price::text END) had (price),
LATERAL (
    SELECT 'state', 'archived', 'live' WHERE kind = 'archived'
    UNION ALL SELECT 'price', NULL, had.price WHERE kind = 'archived' AND had.price IS NOT NULL
    UNION ALL SELECT 'price', had.price, had.price
    WHERE kind = 'restored' AND had.price IS NOT NULL AND (before ? 'price') IS NOT TRUE
        AND EXISTS (SELECT FROM catalog.held_change WHERE {{of_flow}} AND undone AND undo < {{undo}})
    UNION ALL SELECT key, {{old}}, {{new}} FROM jsonb_object_keys(before) key
    WHERE key NOT IN ('attributes', 'product_id') AND (kind <> 'archived' OR key <> 'price' OR had.price IS NULL)
    UNION ALL SELECT 'product_external_id', p.external_id, external_id FROM catalog.product
    WHERE id = (before ->> 'product_id')::bigint
    UNION ALL SELECT '{ATTRIBUTE}' || key, after -> 'attributes' ->> key, before -> 'attributes' ->> key
    FROM jsonb_object_keys((before -> 'attributes') || (after -> 'attributes')) key
    WHERE after -> 'attributes' ->> key IS DISTINCT FROM before -> 'attributes' ->> key
) bad WHERE {{ours}}
"""
# Before the rows are put back. What a retirement archived is not held against the feed.
_REMEMBER_ARCHIVED = """
INSERT INTO catalog.held_change (data_flow_id, undone, undo, product, sku, field, old, new)
SELECT p.data_flow_id, true, {undo}, p.external_id, sku, 'state', 'live', 'archived'
FROM (
    SELECT id, NULL, live, retired, archived_at FROM earlier_product JOIN catalog.product USING (id)
    UNION ALL SELECT e.product_id, external_id, live, retired, archived_at
    FROM earlier_sku e JOIN catalog.sku USING (id)
) gone (id, sku, live, retired, archived) JOIN catalog.product p USING (id)
WHERE live AND archived IS NOT NULL AND NOT retired
"""
_AS_TEXT = """
CASE WHEN jsonb_typeof({0} -> key) = 'array'
THEN array_to_string(ARRAY(SELECT jsonb_array_elements_text({0} -> key)), ', ') ELSE {0} ->> key END
"""
_COUNTS = """
SELECT count(*) FILTER (WHERE NOT archived) AS updated, count(*) FILTER (WHERE archived) AS archived,
    coalesce(sum(skus_updated), 0)::bigint AS skus_updated, coalesce(sum(skus_archived), 0)::bigint AS skus_archived
FROM (
    SELECT bool_or(sku_id IS NULL AND kind = 'archived') AS archived,
        count(sku_id) FILTER (WHERE kind <> 'archived') AS skus_updated,
        count(sku_id) FILTER (WHERE kind = 'archived') AS skus_archived
    FROM catalog.change WHERE {ours} GROUP BY product_id
) products
"""


@dataclass(frozen=True)
class _Load:
    """A row of `catalog.load`. An undo went `back_to` the state that the load with that id left, or 0 for none."""

    id: int
    flow_execution_id: str
    back_to: int | None
    loaded_at: datetime


class Reverter:
    """Undoes or retires one flow, in one transaction. It blocks; `stop`, from another thread, rolls it back."""

    def __init__(self, database: Database, data_flow_id: int, timeline: Timeline, idle_timeout: timedelta) -> None:
        self._flow_id, self._timeline, self._idle_timeout = int(data_flow_id), timeline, idle_timeout
        self._ours = f"data_flow_id = {self._flow_id}"
        self._tx = Transaction(database)
        self.stop = self._tx.stop

    def undo(self, to: UUID | None) -> tuple[Counts, str]:
        return self._write(lambda feed: self._undo(feed, to))

    def retire(self) -> tuple[Counts, str]:
        return self._write(self._retire)

    def _write(self, work: Callable[[ChangeFeed], str]) -> tuple[Counts, str]:
        with self._tx.writing(self._idle_timeout) as steps:
            state = StoredFlow(self._tx, self._flow_id).state()
            step = steps.enter_context(self._timeline.load_step(another_is_open=state.a_load_is_open))
            feed = ChangeFeed(self._tx, self._flow_id, self._timeline.flow_execution_id, state.last_seq)
            message = work(feed)
            counts = Counts(**self._tx.read(_COUNTS.format(ours=feed.ours)).row(0, named=True))
            step.message, step.details = str(counts), asdict(counts)
        return counts, message

    def _retire(self, feed: ChangeFeed) -> str:
        archive = f"SET archived_at = now(), updated_at = now() WHERE {self._ours} AND archived_at IS NULL"
        self._tx.script(
            *(feed.archived(table, f"UPDATE catalog.{table} {archive}") for table in ("sku", "product")),
            *(f"DELETE FROM catalog.{table} WHERE {self._ours}" for table in ("hold", "reject")),
            f"DELETE FROM catalog.held_change WHERE {self._ours} AND NOT undone",
            feed.closing("retire"),
            self._marking("paused = true, retired_at = coalesce(retired_at, now())"),
        )
        return "The flow is retired. `flow resume` starts it again."

    def _undo(self, feed: ChangeFeed, to: UUID | None) -> str:
        rows = self._tx.read(
            f"SELECT id, flow_execution_id::text, back_to, loaded_at FROM catalog.load WHERE {self._ours} ORDER BY id"
        )
        loads = [_Load(*row) for row in rows.iter_rows()]
        first = self._first_after(loads, to) if to else _last_standing(loads)
        back_to = max((load.id for load in loads if load.id < first.id), default=0)
        since = f"FROM catalog.load WHERE {self._ours} AND id >= {first.id}"
        # Apart, or the planner would read every flow's changes once for each load.
        in_range = "SELECT * FROM catalog.change WHERE seq > after_seq AND seq <= last_seq OFFSET 0"
        changes = f"SELECT change.*, action FROM (SELECT * {since}) load, LATERAL ({in_range}) change"
        for table in VALUES:
            self._tx.execute(_earlier(table, changes))
        # Asked after they were read, since pruning takes no lock.
        kept = self._tx.read(f"SELECT count(*) {since} AND {IS_KEPT}")
        if kept.item() < sum(load.id >= first.id for load in loads):
            raise CatalogError(_PRUNED)

        retired, withdraws = self._tx.row(
            "SELECT retired_at IS NOT NULL AS retired, rejected_share > rejected_share_before AS withdraws "
            "FROM catalog.data_flow f, catalog.load WHERE f.id = %s AND load.id = %s",
            self._flow_id,
            first.id,
        )
        texts = {"old": _AS_TEXT.format("after"), "new": _AS_TEXT.format("before")}
        share = f"(SELECT rejected_share_before FROM catalog.load WHERE id = {first.id})"
        self._tx.script(
            _REMEMBER_ARCHIVED.format(undo=feed.after_seq),
            *(step for table in VALUES for step in (feed.updated(table, f"earlier_{table}"), _put_back(table))),
            _TOUCH.format(ours=feed.ours),
            _REMEMBER.format(ours=feed.ours, of_flow=self._ours, undo=feed.after_seq, **texts),
            # A hold has not shown what is undone now, so its approval must not excuse that.
            f"UPDATE catalog.hold SET undone = false WHERE {self._ours}",
            feed.closing("undo", back_to, even_empty=True),
            self._marking(f"retired_at = NULL, rejected_share = coalesce({share}, rejected_share)"),
        )
        when = f"{first.loaded_at.astimezone(UTC):%F %T} UTC"
        message = f"The catalogue is as it was before run {first.flow_execution_id} of {when}."
        message += " The approval of its rejects is withdrawn." if withdraws else ""
        return f"{message} The flow stays paused until `flow resume`." if retired else message

    def _first_after(self, loads: list[_Load], run: UUID) -> _Load:
        """A run that changed nothing is known only to the timeline."""
        if own := [load.id for load in loads if load.flow_execution_id == str(run)]:
            later = [load for load in loads if load.id > own[-1]]
        else:
            moment = self._tx.read(
                "SELECT coalesce(max(created_at) FILTER (WHERE step = 'load' AND status = 'started'), max(created_at)) "
                f"FROM catalog.data_flow_timeline WHERE {self._ours} AND flow_execution_id = '{run.hex}'"
            ).item()
            if moment is None:
                raise CatalogError(
                    f"The flow has no run {run}, or its record was pruned. `flow timeline` lists the runs."
                )
            later = [load for load in loads if load.loaded_at > moment]
        if not later:
            raise CatalogError(f"Nothing has changed since run {run}, so there is nothing to undo.")
        return later[0]

    def _marking(self, assignments: str) -> str:
        return f"UPDATE catalog.data_flow SET settled = NULL, {assignments} WHERE id = {self._flow_id}"


def _last_standing(loads: list[_Load]) -> _Load:
    """The last load that has not been taken back. So a second undo goes further back."""
    by_id = {load.id: load for load in loads}
    load = loads[-1] if loads else None
    while load and load.back_to is not None:
        if load.back_to and load.back_to not in by_id:
            raise CatalogError(_PRUNED)
        load = by_id.get(load.back_to)
    if load is None:
        raise CatalogError("No load of this flow is left to take back, so there is nothing to undo.")
    return load


def _earlier(table: str, changes: str) -> str:
    return _EARLIER.format(
        table=table,
        changes=changes,
        id=f"{table}_id",
        null="NOT NULL" if table == "sku" else "NULL",
        values=", ".join(f"earlier.{name}" for name in VALUES[table]),
        attributes=attributes_of(table, "stored"),
    )


def _put_back(table: str) -> str:
    columns = [*VALUES[table], "content_hash", "attributes_hash"]
    return _PUT_BACK.format(
        table=table,
        assignments=", ".join(f"{name} = earlier.{name}" for name in columns),
        owner="a.sku_id = earlier.id" if table == "sku" else "a.product_id = earlier.id AND a.sku_id IS NULL",
        ids="product_id, id" if table == "sku" else "id, NULL",
    )
