"""Where a batch may lack something that the shop still has: rows without an id, and lists of variants at a cap."""

import polars as pl

from columnar_ingest.catalog.formats.base import IS_FIRST, IS_SKU, PRODUCT, SKU, Rows
from columnar_ingest.catalog.model import GAPS, NO_GAPS


def find_gaps(rows: Rows, rejects: pl.DataFrame) -> pl.DataFrame:
    """The `GAPS` of arranged rows."""
    parts = [*_stand_ins(rows), *_rejected_variants(rows, rejects), *_capped(rows)]
    return pl.concat([NO_GAPS, *parts], how="diagonal_relaxed").cast(GAPS) if parts else NO_GAPS


def _stand_ins(rows: Rows) -> list[pl.DataFrame]:
    known, parts = pl.col(PRODUCT).is_not_null(), []
    for lacks, owner in ((rows.lacks_id, pl.lit(None, pl.String)), (rows.lacks_sku_id, pl.col(PRODUCT))):
        if lacks is not None and (mask := rows.frame.select(known & lacks).to_series()).any():
            owners = rows.frame.select(PRODUCT).filter(mask).with_columns(product_external_id=owner)
            parts.append(owners.group_by("product_external_id").len("without_id").with_columns(stand_in=True))
    return parts


def _rejected_variants(rows: Rows, rejects: pl.DataFrame) -> list[pl.DataFrame]:
    if rejects.is_empty():
        return []
    rejected = pl.col(PRODUCT).is_in(rejects["external_id"].drop_nulls().implode())
    variants = rows.frame.select(PRODUCT, SKU, IS_SKU).filter(IS_SKU, rejected).group_by(product_external_id=PRODUCT)
    counted = variants.agg(without_id=pl.col(SKU).null_count(), sku_ids=pl.col(SKU).drop_nulls())
    return [counted.filter(pl.col("without_id") > 0)]


def _capped(rows: Rows) -> list[pl.DataFrame]:
    if rows.cap is None:
        return []
    products = rows.frame.filter(IS_FIRST, rows.cap.reached, pl.col(PRODUCT).is_not_null())
    return [
        products.select(product_external_id=PRODUCT, option_values=rows.cap.option_values).with_columns(capped=True)
    ]
