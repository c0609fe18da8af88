"""The loader's SQL: one flow's rows, inside one transaction."""

from collections.abc import Iterable

import polars as pl

from columnar_ingest.catalog.load.change_feed import VALUES, ChangeFeed
from columnar_ingest.catalog.load.diff import Changes, Hold, RowIds, among, look_up, where
from columnar_ingest.catalog.load.fields import FIELD_CHANGES, PRICES, price_text
from columnar_ingest.catalog.load.incoming import further_images
from columnar_ingest.catalog.load.stored import array
from columnar_ingest.catalog.load.transaction import Transaction, literal
from columnar_ingest.catalog.model import ATTRIBUTES, EMPTY, PRODUCTS, SKUS, Batch

_COLUMNS = {table: ["content_hash", "attributes_hash", "external_id", *names] for table, names in VALUES.items()}


class FlowTables:
    """One flow's share of the tables, inside one transaction."""

    def __init__(self, transaction: Transaction, data_flow_id: int) -> None:
        self._tx = transaction
        self._flow_id = int(data_flow_id)
        self._ours = f"data_flow_id = {self._flow_id}"

    def stored(self, ids: RowIds) -> Batch:
        """These rows and their own attributes, as a snapshot would bring them."""
        products, skus = f"p.id = ANY({array(ids.products)})", f"s.id = ANY({array(ids.skus)})"
        own = ", ".join(f"s.{name}{'::text' * (name in PRICES)}" for name in SKUS if name != "product_external_id")
        parent, sku = (
            "p.external_id AS product_external_id",
            "catalog.sku s JOIN catalog.product p ON p.id = s.product_id",
        )
        queries = (
            f"SELECT {', '.join(PRODUCTS)} FROM catalog.product p WHERE {products}",
            f"SELECT {own}, {parent} FROM {sku} WHERE {skus}",
            f"SELECT {parent}, s.external_id AS sku_external_id, name, value "
            f"FROM {sku} JOIN catalog.attribute ON sku_id = s.id WHERE {skus} "
            f"UNION ALL SELECT {parent}, NULL, name, value "
            f"FROM catalog.product p JOIN catalog.attribute ON product_id = p.id AND sku_id IS NULL WHERE {products}",
        )
        schemas = PRODUCTS, SKUS, ATTRIBUTES
        of_products, of_skus, attributes = (
            self._tx.read(query).cast(schema) for query, schema in zip(queries, schemas, strict=True)
        )
        return Batch(of_products, of_skus, attributes, EMPTY.rejects)

    def hold(self) -> Hold:
        """Without its `changes`."""
        columns = "product_ids, sku_ids, inserts, reason, everything, undone, rejected_share, snapshot_id"
        products, skus, *rest = self._tx.read(f"SELECT {columns} FROM catalog.hold WHERE {self._ours}")
        return Hold(RowIds(products[0], skus[0]), *(column[0] for column in rest))

    def held_changes(self) -> pl.DataFrame:
        return self._changes(FIELD_CHANGES, "NOT undone")

    def undone(self) -> pl.DataFrame:
        rows = self._changes([*FIELD_CHANGES, "undo"], "undone")
        is_price = pl.col("field").is_in(PRICES)
        return rows.with_columns(
            pl.coalesce(price_text(pl.when(is_price).then(name)), name).alias(name) for name in ("old", "new")
        )

    def forget_undone(self) -> None:
        self._tx.execute(f"DELETE FROM catalog.held_change WHERE {self._ours} AND undone")

    def fill_images(self, products: pl.DataFrame) -> bool:
        """Give their further images to products stored before there was a place for them. That is no change."""
        rows = further_images(products)
        if rows.height:
            self._stage("product", rows)
            self._tx.script(
                "UPDATE catalog.product p SET images = staged.images, "
                "content_hash = p.content_hash # staged.content_hash FROM pg_temp.staged_product staged "
                "WHERE p.id = staged.id AND p.image_url = staged.image_url AND p.images = ARRAY[p.image_url]",
                "DELETE FROM pg_temp.staged_product",
            )
        return bool(rows.height)

    def upsert(self, changes: Changes, attributes: pl.DataFrame, feed: ChangeFeed) -> None:
        products = self._write("product", changes.products, attributes, feed)
        self._where_id("UPDATE catalog.product SET updated_at = now() WHERE id", changes.touched["id"])
        parents = pl.concat([products[["external_id", "id"]], changes.touched])
        parents.columns = ["external_id", "product_id"]
        skus = self._write("sku", look_up(changes.skus, "product_external_id", parents), attributes, feed)

        products = where(products, products["attributes_hash"].ne_missing(products["stored_attributes_hash"]))
        moved = skus["product_id"].ne_missing(skus["stored_product_id"])
        skus = where(skus, moved | skus["attributes_hash"].ne_missing(skus["stored_attributes_hash"]))
        if products.height or skus.height:
            self._where_id("DELETE FROM catalog.attribute WHERE sku_id IS NULL AND product_id", _stored_ids(products))
            self._where_id("DELETE FROM catalog.attribute WHERE sku_id", _stored_ids(skus))
            self._tx.copy(_attributes_of(products, skus, attributes), "attribute")

    def archive(self, ids: RowIds, feed: ChangeFeed) -> None:
        update = "UPDATE catalog.{} SET archived_at = now(), updated_at = now() WHERE id = ANY({})"
        rows = (("sku", ids.skus), ("product", ids.products))
        self._tx.script(*(feed.archived(table, update.format(table, array(gone))) for table, gone in rows if len(gone)))

    def replace_hold(self, hold: Hold | None) -> None:
        self._tx.execute(f"DELETE FROM catalog.held_change WHERE {self._ours} AND NOT undone")
        if hold is None:
            self._tx.execute(f"DELETE FROM catalog.hold WHERE {self._ours}")
            return
        values = {
            "product_ids": array(hold.ids.products),
            "sku_ids": array(hold.ids.skus),
            "reason": literal(hold.reason) if hold.reason else "NULL",
            "snapshot_id": literal(hold.snapshot_id) if hold.snapshot_id else "NULL",
            **{name: str(getattr(hold, name)) for name in ("inserts", "everything", "undone", "rejected_share")},
        }
        self._tx.execute(
            f"INSERT INTO catalog.hold (data_flow_id, {', '.join(values)}) "
            f"VALUES ({self._flow_id}, {', '.join(values.values())}) "
            f"ON CONFLICT (data_flow_id) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in values)}"
        )
        self._tx.copy(self._owned(hold.changes).with_columns(undone=False), "held_change")

    def replace_rejects(self, rejects: pl.DataFrame) -> None:
        self._tx.execute(f"DELETE FROM catalog.reject WHERE {self._ours}")
        self._tx.copy(self._owned(rejects), "reject")

    def _changes(self, columns: Iterable[str], which: str) -> pl.DataFrame:
        return self._tx.read(
            f"SELECT {', '.join(columns)} FROM catalog.held_change WHERE {self._ours} AND {which} ORDER BY id"
        )

    def _write(self, table: str, rows: pl.DataFrame, attributes: pl.DataFrame, feed: ChangeFeed) -> pl.DataFrame:
        """Update the rows that have an `id` and insert the others. Returns them all, each with its id."""
        if not rows["id"].has_nulls():
            self._update(table, rows, attributes, feed)
            return rows
        changed, new = rows.filter(pl.col("id").is_not_null()), rows.filter(pl.col("id").is_null())
        self._update(table, changed, attributes, feed)
        # The only writer can draw ids as one range, and knows that new rows conflict with nothing: no staging.
        sequence = f"'catalog.{table}_id_seq'"
        last = self._tx.read(f"SELECT setval({sequence}, nextval({sequence}) + {new.height - 1})").item()
        new = new.with_columns(id=pl.int_range(last - new.height + 1, last + 1))
        self._tx.copy(self._owned(new.select("id", *_COLUMNS[table])), table)
        feed.inserted(table, new)
        return pl.concat([changed, new])

    def _update(self, table: str, rows: pl.DataFrame, attributes: pl.DataFrame, feed: ChangeFeed) -> None:
        if rows.is_empty():
            return
        staged = rows[["id", *_COLUMNS[table]]]
        if (altered := where(rows, rows["attributes_hash"] != rows["stored_attributes_hash"])).height:
            staged = look_up(staged, "external_id", _listed(table, altered["external_id"], attributes))
        self._stage(table, staged)
        listed = "coalesce(jsonb_object(attribute_names, attribute_values), '{}')"
        assignments = ", ".join(f"{name} = staged.{name}" for name in _COLUMNS[table])
        self._tx.script(
            feed.updated(table, f"(SELECT *, {listed} AS attributes, true AS live FROM pg_temp.staged_{table})"),
            f"UPDATE catalog.{table} SET {assignments}, updated_at = now(), archived_at = NULL "
            f"FROM pg_temp.staged_{table} staged WHERE {table}.id = staged.id",
        )

    def _stage(self, table: str, rows: pl.DataFrame) -> None:
        # It lasts as long as the connection: one for each load would bloat the system catalogues.
        self._tx.defer(
            f"CREATE TEMPORARY TABLE IF NOT EXISTS staged_{table} ON COMMIT DELETE ROWS "
            f"AS SELECT id, {', '.join(_COLUMNS[table])}, NULL::text[] AS attribute_names, "
            f"NULL::text[] AS attribute_values FROM catalog.{table} WITH NO DATA"
        )
        self._tx.copy(rows, f"staged_{table}", schema="pg_temp")

    def _where_id(self, statement: str, ids: pl.Series) -> None:
        if len(ids):
            self._tx.defer(f"{statement} = ANY({array(ids)})")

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


def _listed(table: str, owners: pl.Series, attributes: pl.DataFrame) -> pl.DataFrame:
    """The attributes of each of `owners` that has any, as two lists."""
    owner = f"{table}_external_id"
    own = among(attributes, owner, owners).filter(pl.col("sku_external_id").is_null() == (table == "product"))
    return own.group_by(external_id=owner).agg(attribute_names="name", attribute_values="value")


def _stored_ids(rows: pl.DataFrame) -> pl.Series:
    return rows["id"].filter(rows["stored_hash"].is_not_null())
