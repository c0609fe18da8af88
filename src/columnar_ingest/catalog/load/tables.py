"""The loader's SQL: one flow's rows, inside one transaction."""

import polars as pl

from columnar_ingest.catalog.load.diff import Candidates, Changes, Hold, RowIds, among, is_in, look_up, where
from columnar_ingest.catalog.load.transaction import Transaction
from columnar_ingest.catalog.model import PRODUCTS, SKUS, Batch

_PRODUCT_COLUMNS = ["content_hash", "attributes_hash", *PRODUCTS]
_SKU_COLUMNS = ["product_id", "content_hash", "attributes_hash", *(n for n in SKUS if n != "product_external_id")]
# An archived row matches nothing, so one that returns is written.
_STORED_HASH = "CASE WHEN archived_at IS NULL THEN content_hash ELSE 0 END"


class FlowTables:
    """One flow's share of the tables, inside one transaction."""

    def __init__(self, transaction: Transaction, data_flow_id: int) -> None:
        self._tx = transaction
        self._flow_id = int(data_flow_id)
        self._ours = f"data_flow_id = {self._flow_id}"

    def compare(self, incoming: Batch) -> tuple[Candidates, Candidates]:
        """The products and the SKUs that may differ. A hash covers the external id, so an equal one is the same row.

        The products include those that any of these SKUs belongs or belonged to.
        """
        hashes = self._hashes("sku")
        differs = ~is_in(incoming.skus["content_hash"], hashes["stored_hash"])
        more = ", product_id AS stored_product_id" + ", options AS stored_options" * bool(incoming.gaps["capped"].any())
        skus = self._candidates("sku", incoming.skus, differs, hashes, more)

        hashes = self._hashes("product")
        former_parents = among(hashes, "id", skus.stored["stored_product_id"])["stored_hash"]
        differs = (
            ~is_in(incoming.products["content_hash"], hashes["stored_hash"])
            | is_in(incoming.products["content_hash"], former_parents)
            | is_in(incoming.products["external_id"], skus.incoming["product_external_id"])
        )
        return self._candidates("product", incoming.products, differs, hashes), skus

    def _hashes(self, table: str) -> pl.DataFrame:
        """The `id` and `stored_hash` of every row."""
        # As arrays: sent row by row, they take twice as long.
        arrays = f"coalesce(array_agg(id), '{{}}'), coalesce(array_agg({_STORED_HASH}), '{{}}') AS hashes"
        ids, hashes = self._tx.read(f"SELECT {arrays} FROM catalog.{table} WHERE {self._ours}")
        return pl.DataFrame({"id": ids[0], "stored_hash": hashes[0]})

    def _candidates(
        self, table: str, rows: pl.DataFrame, differs: pl.Series, hashes: pl.DataFrame, more: str = ""
    ) -> Candidates:
        identical = rows["content_hash"].filter(~differs)
        ids = among(hashes, "stored_hash", identical, keep=False)["id"]
        stored = self._tx.read(
            f"SELECT id, external_id, {_STORED_HASH} AS stored_hash, attributes_hash AS stored_attributes_hash, "
            f"archived_at IS NULL AS live{more} FROM catalog.{table} WHERE id = ANY({_array(ids)})"
        )
        return Candidates(rows.filter(differs), stored, len(identical))

    def hold(self) -> Hold:
        row = self._tx.read(f"SELECT product_ids, sku_ids, inserts, reason FROM catalog.hold WHERE {self._ours}")
        return Hold(RowIds(row["product_ids"][0], row["sku_ids"][0]), row["inserts"][0], row["reason"][0])

    def upsert(self, changes: Changes, attributes: pl.DataFrame) -> None:
        products = self._write("product", changes.products, _PRODUCT_COLUMNS)
        self._where_id("UPDATE catalog.product SET updated_at = now() WHERE id", changes.touched["id"])
        parents = pl.concat([products.select("external_id", "id"), changes.touched]).rename({"id": "product_id"})
        skus = self._write("sku", look_up(changes.skus, "product_external_id", parents), _SKU_COLUMNS)

        products = where(products, products["attributes_hash"].ne_missing(products["stored_attributes_hash"]))
        moved = skus["product_id"].ne_missing(skus["stored_product_id"])
        skus = where(skus, moved | skus["attributes_hash"].ne_missing(skus["stored_attributes_hash"]))
        if products.height or skus.height:
            self._where_id("DELETE FROM catalog.attribute WHERE sku_id IS NULL AND product_id", _stored_ids(products))
            self._where_id("DELETE FROM catalog.attribute WHERE sku_id", _stored_ids(skus))
            self._tx.copy(_attributes_of(products, skus, attributes), "attribute")

    def archive(self, ids: RowIds) -> None:
        for table, numbers in (("sku", ids.skus), ("product", ids.products)):
            self._where_id(f"UPDATE catalog.{table} SET archived_at = now(), updated_at = now() WHERE id", numbers)

    def replace_hold(self, hold: Hold | None) -> None:
        if hold is None:
            self._tx.execute(f"DELETE FROM catalog.hold WHERE {self._ours}")
            return
        self._tx.execute(
            "INSERT INTO catalog.hold (data_flow_id, product_ids, sku_ids, inserts, reason) "
            f"VALUES ({self._flow_id}, {_array(hold.ids.products)}, {_array(hold.ids.skus)}, {hold.inserts}, "
            "nullif($1, '')) ON CONFLICT (data_flow_id) DO UPDATE SET product_ids = excluded.product_ids, "
            "sku_ids = excluded.sku_ids, inserts = excluded.inserts, reason = excluded.reason",
            hold.reason or "",
        )

    def replace_rejects(self, rejects: pl.DataFrame) -> None:
        self._tx.execute(f"DELETE FROM catalog.reject WHERE {self._ours}")
        self._tx.copy(self._owned(rejects), "reject")

    def _write(self, table: str, rows: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
        """Update the rows that have an `id` and insert the others. Returns them all, each with its id."""
        if not rows["id"].has_nulls():
            self._update(table, rows, columns)
            return rows
        changed, new = rows.filter(pl.col("id").is_not_null()), rows.filter(pl.col("id").is_null())
        self._update(table, changed, columns)
        # The only writer can draw ids as one range, and knows that new rows conflict with nothing: no staging.
        sequence = f"'catalog.{table}_id_seq'"
        last = self._tx.read(f"SELECT setval({sequence}, nextval({sequence}) + {new.height - 1})").item()
        new = new.with_columns(id=pl.int_range(last - new.height + 1, last + 1))
        self._tx.copy(self._owned(new.select("id", *columns)), table)
        return pl.concat([changed, new])

    def _update(self, table: str, rows: pl.DataFrame, columns: list[str]) -> None:
        if rows.is_empty():
            return
        # It lasts as long as the connection: one for each load would bloat the system catalogues.
        self._tx.execute(
            f"CREATE TEMPORARY TABLE IF NOT EXISTS staged_{table} ON COMMIT DELETE ROWS "
            f"AS SELECT id, {', '.join(columns)} FROM catalog.{table} WITH NO DATA"
        )
        self._tx.copy(rows.select("id", *columns), f"staged_{table}", schema="pg_temp")
        assignments = ", ".join(f"{name} = staged.{name}" for name in columns)
        self._tx.execute(
            f"UPDATE catalog.{table} SET {assignments}, updated_at = now(), archived_at = NULL "
            f"FROM pg_temp.staged_{table} staged WHERE {table}.id = staged.id"
        )

    def _where_id(self, statement: str, ids: pl.Series) -> None:
        if len(ids):
            self._tx.execute(f"{statement} = ANY({_array(ids)})")

    def _owned(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(data_flow_id=pl.lit(self._flow_id, pl.Int64))


def _attributes_of(products: pl.DataFrame, skus: pl.DataFrame, attributes: pl.DataFrame) -> pl.DataFrame:
    """The attributes that belong to these very rows, by id."""
    of_products = attributes.lazy().filter(pl.col("sku_external_id").is_null())
    product_ids = products.lazy().select(product_external_id="external_id", product_id="id")
    sku_ids = skus.lazy().select("product_id", sku_external_id="external_id", sku_id="id")
    parts = [
        of_products.join(product_ids, on="product_external_id", maintain_order="left"),
        attributes.lazy().join(sku_ids, on="sku_external_id", maintain_order="left"),
    ]
    return pl.concat(parts, how="diagonal").select("product_id", "sku_id", "name", "value").collect(engine="in-memory")


def _stored_ids(rows: pl.DataFrame) -> pl.Series:
    return rows["id"].filter(rows["stored_hash"].is_not_null())


def _array(ids: pl.Series) -> str:
    return f"'{{{','.join(map(str, ids.to_list()))}}}'::bigint[]"
