"""The SQL that writes `catalog.change`.

`seq` is drawn under the writer's lock, which is held until the commit. So a load's changes are one range, and no change
is committed below one that a reader has seen.
"""

from typing import Literal
from uuid import UUID

import polars as pl

from columnar_ingest.catalog.load.transaction import Transaction
from columnar_ingest.catalog.model import PRODUCTS, SKUS

Action = Literal["sync", "undo", "retire"]

VALUES = {
    "product": [name for name in PRODUCTS if name != "external_id"],
    "sku": ["product_id", *(name for name in SKUS if not name.endswith("external_id"))],
}
LAST_SEQ = "(SELECT coalesce(max(seq), 0) FROM catalog.change)"
# Of a row of `catalog.load`: none of its changes is pruned. The one for the loads before the change feed has no share.
IS_KEPT = """
(after_seq = last_seq AND rejected_share_before IS NOT NULL OR EXISTS (SELECT FROM catalog.change WHERE seq = last_seq))
"""

_INSERT = "INSERT INTO catalog.change (data_flow_id, flow_execution_id, product_id, sku_id, kind"


def attributes_of(table: str, row: str) -> str:
    """The stored attributes of the row with this alias, as one object."""
    owner = f"sku_id = {row}.id" if table == "sku" else f"product_id = {row}.id AND sku_id IS NULL"
    return f"(SELECT coalesce(jsonb_object_agg(name, value), '{{}}') FROM catalog.attribute WHERE {owner})"


class ChangeFeed:
    """One execution's share of the feed. The change feed ended at `after_seq` when it got the writer's lock."""

    def __init__(self, transaction: Transaction, data_flow_id: int, flow_execution_id: UUID, after_seq: int) -> None:
        self._tx = transaction
        self._flow_id, self._run_id, self.after_seq = int(data_flow_id), flow_execution_id, int(after_seq)
        self._origin = f"{self._flow_id}, '{flow_execution_id.hex}'::uuid"
        self.ours = f"seq > {self.after_seq}"

    def inserted(self, table: str, rows: pl.DataFrame) -> None:
        ids = {"product_id": "product_id", "sku_id": "id"} if table == "sku" else {"product_id": "id"}
        # In a binary COPY, a uuid is its 16 bytes.
        origin = {"data_flow_id": pl.lit(self._flow_id, pl.Int64), "flow_execution_id": pl.lit(self._run_id.bytes)}
        self._tx.copy(rows.select(**ids, **origin, kind=pl.lit("inserted")), "change")

    def archived(self, table: str, update: str) -> str:
        """A statement that does `update`, and records that its rows are archived."""
        return (
            f"WITH gone AS ({update} RETURNING {_ids(table, table)}) "
            f"{_INSERT}) SELECT {self._origin}, *, 'archived' FROM gone"
        )

    def updated(self, table: str, source: str) -> str:
        """A statement that records how the rows of `source` differ from the stored ones, which it must precede.

        Beside the table's values, they have `id`, `attributes_hash`, `attributes` if that hash is new, and `live`.
        """
        compared = [(name, f"was.{name}", f"new.{name} IS DISTINCT FROM was.{name}") for name in VALUES[table]]
        compared.append(("attributes", attributes_of(table, "was"), "new.attributes_hash <> was.attributes_hash"))

        def changed(*, before: bool) -> str:
            pairs = (
                f"CASE WHEN {differs} THEN jsonb_build_object('{name}', {old if before else f'new.{name}'}) "
                "ELSE '{}' END"
                for name, old, differs in compared
            )
            return f"nullif({' || '.join(pairs)}, '{{}}')"

        return (
            f"{_INSERT}, before, after, hashes_before) SELECT {self._origin}, {_ids(table, 'new')}, "
            "CASE WHEN new.live = (was.archived_at IS NULL) THEN 'updated' "
            "WHEN new.live THEN 'restored' ELSE 'archived' END, "
            f"{changed(before=True)}, {changed(before=False)}, ARRAY[was.content_hash, was.attributes_hash] "
            f"FROM {source} new JOIN catalog.{table} was USING (id) "
            f"WHERE new.live <> (was.archived_at IS NULL) OR {' OR '.join(differs for *_, differs in compared)}"
        )

    def closing(self, action: Action, back_to: int | None = None, *, even_empty: bool = False) -> str:
        """A statement that files the range of changes in `catalog.load`, before the flow's row is updated."""
        return (
            "INSERT INTO catalog.load "
            "(data_flow_id, flow_execution_id, action, after_seq, last_seq, back_to, rejected_share_before) "
            f"SELECT {self._origin}, '{action}', {self.after_seq}, last, {'NULL' if back_to is None else back_to}, "
            f"rejected_share FROM {LAST_SEQ} AS feed (last), catalog.data_flow "
            f"WHERE id = {self._flow_id} AND (last > {self.after_seq} OR {even_empty})"
        )


def _ids(table: str, row: str) -> str:
    return f"{row}.product_id, {row}.id" if table == "sku" else f"{row}.id, NULL::bigint"
