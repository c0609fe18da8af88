"""Reading what is stored of a flow, to compare a snapshot with it: in the load's transaction, or ahead of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, Protocol

import polars as pl
import pyarrow as pa

from columnar_ingest.catalog.load.change_feed import LAST_SEQ
from columnar_ingest.catalog.load.diff import Candidates, among, is_in, where
from columnar_ingest.catalog.load.fields import PRICES
from columnar_ingest.catalog.load.guard import GUARDED
from columnar_ingest.catalog.model import SKUS, Batch
from columnar_ingest.catalog.timeline import A_LOAD_IS_OPEN
from columnar_ingest.errors import CatalogError

Columns = Mapping[str, tuple[str, pl.DataType]]
"""For each name, its SQL and its type."""

# An archived row matches nothing, so one that returns is written.
_STORED_HASH = "CASE WHEN archived_at IS NULL THEN content_hash ELSE 0 END"
_OF_PRODUCT: Columns = {
    "id": ("id", pl.Int64()),
    "external_id": ("external_id", pl.String()),
    "stored_hash": (_STORED_HASH, pl.Int64()),
    "stored_attributes_hash": ("attributes_hash", pl.Int64()),
    "live": ("archived_at IS NULL", pl.Boolean()),
}
_OF_SKU: Columns = {
    **_OF_PRODUCT,
    "stored_product_id": ("product_id", pl.Int64()),
    **{f"stored_{name}": (f"{name}::text", pl.String()) if name in PRICES else (name, SKUS[name]) for name in GUARDED},
}
_OF_CAPPED_SKU: Columns = {**_OF_SKU, "stored_options": ("options", pl.String())}


class UnmappedError(Exception):
    """A row that was recalled and not mapped is not stored, and so cannot be written."""


class Reader(Protocol):
    def row(self, sql: str, *numbers: int) -> Sequence[Any]:
        """The values of the only row; none if there is no row. `sql` has a `%s` for each of `numbers`."""

    def rows(self, sql: str, schema: Mapping[str, pl.DataType], count: int) -> pl.DataFrame:
        """About `count` of them."""


@dataclass(frozen=True)
class SyncState:
    """What is stored of the flow, beside its products. Every write to those replaces `settled`."""

    settled: str | None
    retired: bool
    records_without_id: int
    variants_without_id: int | None
    synced_at: datetime | None
    held: bool
    has_rejects: bool
    has_undone: bool
    lacks_images: bool
    rejected_share: float
    # Of all flows.
    last_seq: int = field(compare=False)
    a_load_is_open: bool = field(compare=False)


class Hashes(NamedTuple):
    """The `id` and `stored_hash` of every row."""

    skus: pl.DataFrame
    products: pl.DataFrame


class StoredFlow:
    def __init__(self, reader: Reader, data_flow_id: int) -> None:
        self._reader, self._flow_id = reader, int(data_flow_id)

    def state(self) -> SyncState:
        ours = "WHERE data_flow_id = f.id"
        values = self._reader.row(
            "SELECT settled::text, retired_at IS NOT NULL AS retired, "
            "records_without_id, variants_without_id, synced_at, "
            f"EXISTS (SELECT FROM catalog.hold {ours}) AS held, EXISTS (SELECT FROM catalog.reject {ours}) AS rejects, "
            f"EXISTS (SELECT FROM catalog.held_change {ours} AND undone) AS undone, lacks_images, rejected_share, "
            f"{LAST_SEQ} AS last_seq, {A_LOAD_IS_OPEN} AS is_open FROM catalog.data_flow f WHERE id = %s",
            self._flow_id,
        )
        if not values:
            raise CatalogError("The flow was deleted while it ran.")
        return SyncState(*values)

    def hashes(self) -> Hashes:
        # As bytes, which need no parsing.
        packed = ", ".join(f"coalesce(string_agg(int8send({value}), ''), '')" for value in ("id", _STORED_HASH))
        tables = (
            f"(SELECT {packed} FROM catalog.{name} WHERE data_flow_id = %s) {name} ({name}s, of_{name}s)"
            for name in ("sku", "product")
        )
        found = [*map(_unpacked, self._reader.row(f"SELECT * FROM {', '.join(tables)}", self._flow_id, self._flow_id))]
        return Hashes(*(pl.DataFrame({"id": found[n], "stored_hash": found[n + 1]}) for n in (0, 2)))

    def compare(self, incoming: Batch, hashes: Hashes | None = None) -> tuple[Candidates, Candidates]:
        """The products and the SKUs that may differ. A hash covers the external id, so an equal one is the same row.

        The products include those that any of these SKUs belongs or belonged to.
        """
        of_skus, of_products = hashes or self.hashes()
        columns = _OF_CAPPED_SKU if incoming.gaps["capped"].any() else _OF_SKU
        skus = self._candidates("sku", incoming.skus, _unknown(incoming.skus, of_skus), of_skus, columns)

        former_parents = among(of_products, "id", skus.stored["stored_product_id"])["stored_hash"]
        differs = (
            _unknown(incoming.products, of_products)
            | is_in(incoming.products["content_hash"], former_parents)
            | is_in(incoming.products["external_id"], skus.incoming["product_external_id"])
        )
        return self._candidates("product", incoming.products, differs, of_products, _OF_PRODUCT), skus

    def _candidates(
        self, table: str, rows: pl.DataFrame, differs: pl.Series, hashes: pl.DataFrame, columns: Columns
    ) -> Candidates:
        identical = rows["content_hash"].filter(~differs)
        ids = among(hashes, "stored_hash", identical, keep=False)["id"]
        listed = ", ".join(f"{sql} AS {name}" for name, (sql, _) in columns.items())
        schema = {name: dtype for name, (_, dtype) in columns.items()}
        stored = self._reader.rows(
            f"SELECT {listed} FROM catalog.{table} WHERE id = ANY({array(ids)})", schema, len(ids)
        )
        return Candidates(where(rows, differs), stored, len(identical))


def array(ids: pl.Series) -> str:
    """As SQL."""
    return f"'{{{','.join(map(str, ids.to_list()))}}}'::bigint[]"


def _unpacked(numbers: bytes) -> pl.Series:
    """From the last to the first: PostgreSQL sends the bytes of each in the reverse of Arrow's order."""
    return pl.Series(pa.Array.from_buffers(pa.int64(), len(numbers) // 8, [None, pa.py_buffer(numbers[::-1])]))


def _unknown(rows: pl.DataFrame, hashes: pl.DataFrame) -> pl.Series:
    unknown = ~is_in(rows["content_hash"], hashes["stored_hash"])
    if rows["attributes_hash"].has_nulls() and rows["attributes_hash"].filter(unknown).has_nulls():
        raise UnmappedError
    return unknown
