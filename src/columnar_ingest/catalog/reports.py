"""What operators look up: freshness, holds, rejects and the timeline."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

import polars as pl

from columnar_ingest.catalog.database import Database
from columnar_ingest.catalog.load.diff import Hold, RowIds
from columnar_ingest.catalog.load.fields import FIELD_CHANGES
from columnar_ingest.catalog.registry import DataFlow, DataFlowTimeline, Registry

_HEALTH = """
SELECT f.id, last.status AS last_status, last.message AS last_message, last.created_at AS last_at,
       last.details ->> 'completeness' AS completeness,
       coalesce(cardinality(h.product_ids), 0) AS held_products, coalesce(cardinality(h.sku_ids), 0) AS held_skus,
       coalesce(h.inserts, false) AS held_inserts, coalesce(h.everything, false) AS held_everything,
       (SELECT count(DISTINCT external_id) + count(*) FILTER (WHERE external_id IS NULL)
        FROM catalog.reject WHERE data_flow_id = f.id) AS rejected
FROM catalog.data_flow f
LEFT JOIN catalog.hold h ON h.data_flow_id = f.id
LEFT JOIN LATERAL (
    SELECT * FROM catalog.data_flow_timeline
    WHERE data_flow_id = f.id AND step = 'flow' AND status <> 'note' ORDER BY id DESC LIMIT 1
) last ON true
"""
_TIMELINE = """
SELECT data_flow_id, flow_execution_id, step, status, message, details, seconds, created_at
FROM catalog.data_flow_timeline
WHERE data_flow_id = %(flow)s AND flow_execution_id IN (
    SELECT flow_execution_id FROM catalog.data_flow_timeline
    WHERE data_flow_id = %(flow)s AND flow_execution_id = coalesce(%(run)s, flow_execution_id)
    GROUP BY flow_execution_id ORDER BY max(id) DESC LIMIT %(runs)s
) ORDER BY id
"""
_HELD = """
SELECT 'product' AS kind, p.external_id, p.title
FROM catalog.hold h JOIN catalog.product p ON p.id = ANY(h.product_ids) WHERE h.data_flow_id = %(flow)s
UNION ALL
SELECT 'sku', s.external_id, p.title
FROM catalog.hold h JOIN catalog.sku s ON s.id = ANY(h.sku_ids) JOIN catalog.product p ON p.id = s.product_id
WHERE h.data_flow_id = %(flow)s
ORDER BY 1, 2
"""
_HOLD = """
SELECT * FROM catalog.hold h, LATERAL (
    SELECT array_agg(product) AS product, array_agg(sku) AS sku, array_agg(field) AS field,
           array_agg(old) AS old, array_agg(new) AS new
    FROM (SELECT * FROM catalog.held_change WHERE data_flow_id = h.data_flow_id AND NOT undone ORDER BY id LIMIT %s) c
) changes WHERE data_flow_id = %s
"""


@dataclass(frozen=True)
class Health:
    """A flow and its latest run. `last_status` is `started` while that is under way."""

    flow: DataFlow
    last_status: str | None
    last_message: str | None
    last_at: datetime | None
    completeness: str | None
    held_products: int
    held_skus: int
    held_inserts: bool
    rejected: int
    held_everything: bool


def health(database: Database) -> list[Health]:
    """Of every flow, stalest first."""
    flows = Registry(database).flows()
    rows = {row.pop("id"): row for row in database.query(_HEALTH)}
    return [Health(flow, **rows[flow.id]) for flow in flows if flow.id in rows]


def timeline(
    database: Database, flow: DataFlow, *, runs: int = 1, flow_execution_id: UUID | None = None
) -> list[DataFlowTimeline]:
    """The events of the latest runs, or of one, oldest first."""
    rows = database.query(_TIMELINE, {"flow": flow.id, "run": flow_execution_id, "runs": runs})
    return [DataFlowTimeline(**row) for row in rows]


def prune_timeline(database: Database, older_than: timedelta) -> int:
    [row] = database.query(
        "WITH gone AS (DELETE FROM catalog.data_flow_timeline WHERE created_at < now() - %s RETURNING 1) "
        "SELECT count(*) FROM gone",
        [older_than],
    )
    return int(row["count"])


def rejects(database: Database, flow: DataFlow) -> list[dict[str, Any]]:
    """The unreadable values of the latest load."""
    return database.query(
        "SELECT external_id, field, text, reason FROM catalog.reject WHERE data_flow_id = %s ORDER BY external_id, id",
        [flow.id],
    )


def held(database: Database, flow: DataFlow) -> list[dict[str, Any]]:
    """The products and SKUs that approval would archive."""
    return database.query(_HELD, {"flow": flow.id})


def current_hold(database: Database, flow: DataFlow, *, changes: int | None = None) -> Hold | None:
    """With so many of its largest `changes`, or all."""
    for row in database.query(_HOLD, [changes, flow.id]):
        ids = RowIds(pl.Series(row["product_ids"], dtype=pl.Int64), pl.Series(row["sku_ids"], dtype=pl.Int64))
        odd = pl.DataFrame({name: row[name] or [] for name in FIELD_CHANGES}, schema=FIELD_CHANGES)
        told = ("inserts", "reason", "everything", "undone", "rejected_share", "snapshot_id")
        return Hold(ids, **{name: row[name] for name in told}, changes=odd)
    return None
