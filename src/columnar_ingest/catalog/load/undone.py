"""Whether a snapshot would bring back what `flow undo` took back. No I/O.

A bad load also carries ordinary changes, which stay in the feed when it recovers, and a bad feed drifts. So the undone
changes are weighed, and the snapshot is held if enough of that weight comes again.
"""

from dataclasses import dataclass

import polars as pl

from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.catalog.load.diff import Candidates
from columnar_ingest.catalog.load.fields import KEY, PRICE_FACTOR, price_text, repeats, values
from columnar_ingest.catalog.load.guard import Objection
from columnar_ingest.catalog.model import Batch

_ENOUGH = 1 / 3
_WEIGHTS = {"price": 3.0, "availability": 3.0, "quantity": 0.1}
_WEIGHT_OF_A_JUMP = 30.0


@dataclass(frozen=True)
class Relapse:
    """`is_over` when the snapshot shows that the feed has recovered."""

    objections: list[Objection]
    is_over: bool


def relapse(
    undone: pl.DataFrame,
    of_products: Candidates,
    of_skus: Candidates,
    incoming: Batch,
    config: FlowConfig,
    *,
    complete: bool,
) -> Relapse:
    """`undone` are the changes that the bad loads made. After several undos, one field may have several."""
    field = pl.col("field")
    offered = values(of_products.incoming, of_skus.incoming, incoming.attributes, undone["field"].unique())
    changes = _still_undone(undone, of_skus).join(
        offered.select("field", "value", **KEY), on=[*KEY, "field"], how="left", maintain_order="left"
    )
    came, differs, is_live = (
        _is_among(incoming.products, incoming.skus),
        _is_among(of_products.incoming, of_skus.incoming),
        _is_among(of_products.stored.filter("live"), of_skus.stored.filter("live")),
    )
    is_rejected = pl.col("product").is_in(incoming.rejects["external_id"].drop_nulls().implode())
    again = (
        pl.when(field != "state")
        .then(differs & repeats("value"))
        .when(pl.col("new") == "live")
        .then(differs & ~is_live)
        .otherwise(~came & is_live)
    )
    jumps = ((field == "price") & (config.max_price_factor < PRICE_FACTOR)) | (field == "currency")
    weight = pl.when(jumps).then(_WEIGHT_OF_A_JUMP).otherwise(field.replace_strict(_WEIGHTS, default=1.0))
    changes = changes.with_columns(known=came | (~is_rejected & complete), again=again, weight=weight)
    fields = changes.group_by(*KEY, "field").agg(pl.col("known", "again", "weight").max())
    known = fields.filter("known")
    repeated = known.filter("again")
    if repeated["weight"].sum() <= _ENOUGH * float(known["weight"].sum()):
        return Relapse([], is_over=2 * known["weight"].sum() >= fields["weight"].sum())
    reason = f"The snapshot would bring back {repeated.height:,} of the {fields.height:,} changes that were undone."
    return Relapse([Objection(reason, changes.filter("known", "again").select(undone.columns))], is_over=False)


def _still_undone(undone: pl.DataFrame, of_skus: Candidates) -> pl.DataFrame:
    """Without the changes that a later undo has put in place again. A SKU that was new is known by its price."""
    live = of_skus.stored.filter("live").select(
        sku="external_id", field=pl.lit("price"), new=price_text(pl.col("stored_price"))
    )
    changes = undone.with_columns(**KEY).filter(pl.col("new").ne_missing(pl.col("old").last().over(*KEY, "field")))
    return changes.join(live, on=live.columns, how="anti", maintain_order="left")


def _is_among(products: pl.DataFrame, skus: pl.DataFrame) -> pl.Expr:
    of_product, of_sku = (pl.col("id").is_in(rows["external_id"].implode()) for rows in (products, skus))
    return pl.when("of_sku").then(of_sku).otherwise(of_product)
