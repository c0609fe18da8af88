"""Reading and pruning the change feed."""

from datetime import timedelta
from typing import Any

from columnar_ingest.catalog.database import Database
from columnar_ingest.catalog.load.change_feed import IS_KEPT
from columnar_ingest.catalog.registry import DataFlow
from columnar_ingest.errors import CatalogError

_OWNERS = """
SELECT ARRAY(SELECT id FROM catalog.product WHERE data_flow_id = %(flow)s AND external_id = %(id)s) AS products,
       ARRAY(SELECT id FROM catalog.sku WHERE data_flow_id = %(flow)s AND external_id = %(id)s) AS skus,
       ARRAY(SELECT id FROM catalog.product WHERE data_flow_id = %(flow)s AND id = %(number)s) AS numbered
"""
_HISTORY = """
SELECT seq, flow_execution_id, action, changed_at, kind, c.product_id, sku_id,
       p.external_id AS product, s.external_id AS sku, before, after
FROM (
    SELECT c.*, action
    FROM (SELECT * FROM catalog.load WHERE data_flow_id = %(flow)s ORDER BY id DESC) load, LATERAL (
        SELECT * FROM catalog.change WHERE seq > after_seq AND seq <= last_seq AND (
            %(all)s OR sku_id = ANY(%(skus)s)
            OR ARRAY[product_id, (before ->> 'product_id')::bigint] && %(products)s::bigint[]
        ) ORDER BY seq DESC LIMIT %(limit)s
    ) c ORDER BY load.id DESC, seq DESC LIMIT %(limit)s
) c JOIN catalog.product p ON p.id = c.product_id LEFT JOIN catalog.sku s ON s.id = c.sku_id ORDER BY seq DESC
"""
# A flow keeps the last of its pruned loads, which tells an undo where the record ends. An undone load goes after its
# undo, so that it is not taken for a good one.
_FORGET_LOADS = f"""
DELETE FROM catalog.load old WHERE id IN (
    SELECT lag(id) OVER (PARTITION BY data_flow_id ORDER BY id) FROM catalog.load
    WHERE NOT {IS_KEPT}
) AND NOT EXISTS (
    SELECT FROM catalog.load WHERE data_flow_id = old.data_flow_id AND back_to < old.id AND old.id < id
)
"""


def history(database: Database, flow: DataFlow, id: str | None = None, *, limit: int) -> list[dict[str, Any]]:
    """The latest changes of a flow, newest first.

    Args:
        database: The catalogue.
        flow: Whose changes.
        id: Only those of this product and its SKUs, or of this SKU: the shop's id, or else a product's `id`.
        limit: At most so many.
    """
    owners: dict[str, Any] = {"products": [], "skus": []}
    if id is not None:
        number = int(id) if id.isdecimal() and len(id) < 19 else None
        [owners] = database.query(_OWNERS, {"flow": flow.id, "id": id, "number": number})
        if not (owners["products"] or owners["skus"]):
            owners["products"] = owners["numbered"]
        if not any(owners.values()):
            raise CatalogError(f"{flow.name!r} has no product or SKU {id!r}. Give the id that the shop uses.")
    return database.query(_HISTORY, {"flow": flow.id, "all": id is None, "limit": limit, **owners})


def prune_changes(database: Database, older_than: timedelta) -> int:
    """Delete the changes of every flow that are `older_than` this from `database`. Returns how many."""
    [row] = database.query(
        "WITH gone AS (DELETE FROM catalog.change WHERE changed_at < now() - %s RETURNING 1) SELECT count(*) FROM gone",
        [older_than],
    )
    database.query(_FORGET_LOADS)
    return int(row["count"])
