"""The old and new values of what a snapshot would change."""

import polars as pl

from columnar_ingest.catalog.load.diff import Candidates, Changes, RowIds, among
from columnar_ingest.catalog.load.fields import (
    FIELD_CHANGES,
    KEY,
    OF_PRODUCT,
    OF_SKU,
    distance,
    factor,
    largest_first,
    values,
)
from columnar_ingest.catalog.load.tables import FlowTables
from columnar_ingest.catalog.model import PRODUCTS, SKUS, Batch

SHOWN = 100


def field_changes(
    tables: FlowTables, changes: Changes, of_products: Candidates, of_skus: Candidates, incoming: Batch
) -> pl.DataFrame:
    """The `SHOWN` largest, with what the archive guard would hold."""
    gone = [changes.plan.archive, changes.plan.hold.ids if changes.plan.hold else RowIds.none()]
    parents = of_products.stored.select(stored_product_id="id", product_external_id="external_id")
    gone_products = among(of_products.stored, "id", pl.concat(ids.products for ids in gone))
    gone_skus = among(of_skus.stored, "id", pl.concat(ids.skus for ids in gone)).join(parents, on="stored_product_id")
    was = pl.when(pl.col("id").is_not_null()).then(pl.lit("archived"))
    is_new = ~pl.col("live").fill_null(False)
    states = [
        rows.head(SHOWN).with_columns(**ids, field=pl.lit("state"), old=old, new=pl.lit(new)).select(*FIELD_CHANGES)
        for rows, ids, old, new in (
            (gone_products, OF_PRODUCT, pl.lit("live"), "archived"),
            (changes.products.filter(is_new), OF_PRODUCT, was, "live"),
            (gone_skus, OF_SKU, pl.lit("live"), "archived"),
            (changes.skus.filter(is_new), OF_SKU, was, "live"),
        )
    ]
    return largest_first(pl.concat([_updates(tables, changes, incoming), *states])).head(SHOWN)


def _updates(tables: FlowTables, changes: Changes, incoming: Batch) -> pl.DataFrame:
    old, new = pl.col("stored_price").cast(pl.Float64), pl.col("price").cast(pl.Float64)
    moves = [
        pl.when(pl.col("stored_currency") != pl.col("currency").fill_null(""))
        .then(float("inf"))
        .otherwise(factor(old, new).fill_null(1)),
        distance(old, new),
        pl.col("availability").ne_missing(pl.col("stored_availability")),
    ]
    is_stored = pl.col("id").is_not_null()
    skus = changes.skus.filter(is_stored).sort(moves, descending=True, maintain_order=True).head(SHOWN)
    products = changes.products.filter(is_stored).head(SHOWN)
    is_own = pl.col("sku_external_id").is_null()
    attributes = [
        among(incoming.attributes, "product_external_id", products["external_id"]).filter(is_own),
        among(incoming.attributes, "sku_external_id", skus["external_id"]),
    ]
    fields = list(PRODUCTS | SKUS)
    stored = tables.stored(RowIds(products["id"], skus["id"]))
    before = values(stored.products, stored.skus, stored.attributes, fields).rename({"value": "old"})
    after = values(products, skus, pl.concat(attributes), fields).rename({"value": "new"})
    both = after.with_columns(**KEY).join(
        before.with_columns(**KEY), on=[*KEY, "field"], how="full", coalesce=True, maintain_order="left_right"
    )
    both = both.with_columns(pl.coalesce(name, f"{name}_right") for name in ("product", "sku"))
    return both.filter(pl.col("old").ne_missing(pl.col("new"))).select(*FIELD_CHANGES)
