"""Which of the stored rows that a snapshot lacks may be hidden in its gaps. No I/O."""

from dataclasses import dataclass

import polars as pl

from columnar_ingest.catalog.model import Batch
from columnar_ingest.verdict import hides_records


@dataclass(frozen=True)
class WithoutId:
    """How many records of a snapshot have no product id, and how many others have no SKU id."""

    records: int
    variants: int

    @classmethod
    def of(cls, incoming: Batch) -> "WithoutId":
        rejects, gaps = incoming.rejects, incoming.gaps
        records = int((rejects["external_id"].is_null() & (rejects["field"] == "id")).sum()) if rejects.height else 0
        if gaps.is_empty():
            return cls(records, 0)
        of_no_product = int(gaps["without_id"].filter(gaps["product_external_id"].is_null()).sum())
        return cls(records + of_no_product, int(gaps["without_id"].sum()) - of_no_product)


@dataclass(frozen=True)
class Doubt:
    """Why nothing that is missing counts as gone.

    `skus` are missing from rejected products. `stand_ins`: some rows came under another id than their own, and
    inserting them would double them.
    """

    reason: str
    skus: pl.Series
    stand_ins: bool


def doubt(gaps: pl.DataFrame, unseen: pl.DataFrame, found: WithoutId, believed: WithoutId) -> Doubt | None:
    """`unseen` are the live SKUs that did not come, each with its `product_external_id`."""
    reason, lost, stand_ins = None, unseen.clear(), False
    if hides_records(found.variants, believed.variants):
        # A variant without an id can only be one of its own product's.
        lost = unseen.join(gaps.filter(pl.col("without_id") > 0), on="product_external_id")
        lost = lost.remove(pl.col("external_id").is_in(pl.col("sku_ids")))
        if lost.height:
            reason = _reason("variants", found.variants, believed.variants)
            stand_ins = bool(lost["stand_in"].any())
    if hides_records(found.records, believed.records):
        reason = _reason("records", found.records, believed.records)
        stand_ins |= gaps["product_external_id"].has_nulls()
    return Doubt(reason, lost["id"].unique(), stand_ins) if reason else None


def _reason(kind: str, found: int, believed: int) -> str:
    return (
        f"The number of {kind} without an id has risen from {believed:,} to {found:,}, so what is missing may be among "
        "them. Have the shop give them their ids, or approve if it is really gone."
    )


def past_a_cap(gaps: pl.DataFrame, unseen: pl.DataFrame) -> pl.Series:
    """The ids of those of `unseen` that a capped list may leave out: all but those whose option the product dropped."""
    capped = unseen.join(gaps.filter("capped"), on="product_external_id")
    # Both are split, since a value may itself hold the separator.
    listed = pl.col("option_values").list.join(" / ").str.split(" / ")
    dropped = pl.col("stored_options").str.split(" / ").list.set_difference(listed).list.len() > 0
    return capped.remove(dropped)["id"]
