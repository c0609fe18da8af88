"""What needs the whole feed in view: one row for each key, and each product's rows together."""

from dataclasses import replace
from itertools import pairwise

import polars as pl

from columnar_ingest.catalog.formats.findings import Findings, examples
from columnar_ingest.catalog.formats.table import FAULT
from columnar_ingest.catalog.mappers.rows import IS_SKU, LEADS, PRODUCT, SKU, Rows, clean, fault

_SPEAKS, _SUPERSEDED, _POSITION = "_speaks", "_superseded", "_position"
_STARTS = pl.col(PRODUCT).ne_missing(pl.col(PRODUCT).shift()) | pl.col(PRODUCT).is_null()


def arrange(rows: Rows, findings: Findings) -> Rows:
    """The rows with their keys, by product, each product's leading row first. Of one key twice, the last counts."""
    speaks = rows.field("title").is_not_null() if rows.is_product is None else rows.is_product
    frame = rows.frame.with_columns(
        clean(rows.product).alias(PRODUCT),
        clean(rows.sku).alias(SKU),
        rows.is_sku.fill_null(False).alias(IS_SKU),
        speaks.fill_null(False).alias(_SPEAKS),
    )
    if findings.cut and not rows.nested:
        frame = _without_last_product(frame)
    frame = frame.with_columns(_STARTS.alias(LEADS))
    if not _in_order(frame, explicit=rows.is_product is not None):
        frame = _by_product(_without_repeated_skus(frame, findings), findings, explicit=rows.is_product is not None)
    return replace(rows, frame=frame)


def split(rows: Rows, size: int) -> list[Rows]:
    """Arranged rows in parts of `size` whole products."""
    starts = rows.frame[LEADS].arg_true().gather_every(size).to_list()
    return [replace(rows, frame=rows.frame[start:end]) for start, end in pairwise([*starts, rows.frame.height])]


def _without_last_product(frame: pl.DataFrame) -> pl.DataFrame:
    """The cut may have taken some of its rows, unless it is an item that stands alone."""
    product = pl.col(PRODUCT)
    return frame.remove((product == product.last()) & product.last().ne_missing(pl.col(SKU).last()))


def _in_order(frame: pl.DataFrame, *, explicit: bool) -> bool:
    def unique(key: str, where: str) -> pl.Expr:
        keys = pl.col(key).filter(where)
        return keys.n_unique() == keys.len()

    leads_speak = pl.col(LEADS) == pl.col(_SPEAKS) if explicit else ~pl.col(LEADS) | pl.col(_SPEAKS)
    return all(frame.select(a=unique(PRODUCT, LEADS), b=unique(SKU, IS_SKU), c=leads_speak.all()).row(0))


def _repeated(key: str, among: str) -> pl.Expr:
    keys = pl.when(pl.col(among) & pl.col(PRODUCT).is_not_null()).then(key)
    return keys.is_not_null() & ~keys.is_last_distinct()


def _report(kind: str, keys: pl.Series, findings: Findings) -> None:
    if keys.len():
        findings.notes.append(
            f"{keys.len():,} duplicate {kind} ids ({examples(keys.unique(maintain_order=True))}): "
            "the last record of each was used."
        )


def _without_repeated_skus(frame: pl.DataFrame, findings: Findings) -> pl.DataFrame:
    frame = frame.with_columns(_repeated(SKU, IS_SKU).alias(_SUPERSEDED))
    _report("SKU", frame[SKU].filter(frame[_SUPERSEDED]), findings)
    return frame.with_columns(pl.col(IS_SKU) & ~pl.col(_SUPERSEDED))


def _by_product(frame: pl.DataFrame, findings: Findings, *, explicit: bool) -> pl.DataFrame:
    outranked = pl.col(_SUPERSEDED)
    if explicit:
        outranked = _repeated(PRODUCT, _SPEAKS)
        _report("product", frame.select(pl.col(PRODUCT).filter(outranked)).to_series(), findings)
    frame = frame.with_row_index(_POSITION).sort(PRODUCT, ~pl.col(_SPEAKS), outranked, _POSITION)
    frame = frame.with_columns(_STARTS.alias(LEADS))
    if not explicit:
        return frame
    orphaned = pl.col(LEADS) & ~pl.col(_SPEAKS) & pl.col(PRODUCT).is_not_null()
    if (absent := frame.filter(orphaned)[PRODUCT]).len():
        findings.reasons.append(f"{absent.len():,} products are missing, though their SKUs came: {examples(absent)}.")
    orphan = fault(orphaned, "product", pl.col(SKU), "the feed has this SKU but not its product's own record")
    return frame.with_columns(pl.coalesce(FAULT, orphan))
