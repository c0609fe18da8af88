"""Whether a snapshot would bring back what `flow undo` took back. No I/O.

A bad load also carries ordinary changes, which stay in the feed when it recovers, and a bad feed drifts. So the undone
changes are weighed, and the snapshot is held if enough of that weight comes again. Each undo left a bad state behind,
and each of those is weighed by itself.
"""

from dataclasses import dataclass

import polars as pl

from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.catalog.load.diff import Candidates, Hold
from columnar_ingest.catalog.load.fields import FIELD_CHANGES, KEY, PRICE_FACTOR, price_text, repeats, values
from columnar_ingest.catalog.load.guard import Objection
from columnar_ingest.catalog.model import Batch

_ENOUGH = 1 / 3
_WEIGHTS = {"price": 3.0, "availability": 3.0, "quantity": 0.1}
_WEIGHT_OF_A_JUMP, _WEIGHT_OF_REPRICING = 30.0, 0.3
_REPRICING = 1.1
_FIELD = [*KEY, "field"]
_ARCHIVES = (pl.col("field") == "state") & (pl.col("new") == "archived")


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
    approved: Hold | None,
) -> Relapse:
    """`undone` are the changes that the bad loads made, each with its `undo`, in the order of those."""
    field = pl.col("field")
    offered = values(of_products.incoming, of_skus.incoming, incoming.attributes, undone["field"].unique())
    changes = _as_of_now(undone, of_skus).join(
        offered.select("field", "value", **KEY), on=_FIELD, how="left", maintain_order="left"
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
    # A SKU that was new is known by its price, so that it may come again with another.
    is_priced = (field == "state") & (pl.col("new") == "live") & (field == "price").any().over(*KEY, "undo")
    # A small move of a price that has since moved on says little of whether the feed is mended.
    repriced = (PRICE_FACTOR < _REPRICING) & differs & ~again & pl.col("value").ne_missing(pl.col("old"))
    weight = (
        pl.when(jumps)
        .then(_WEIGHT_OF_A_JUMP)
        .when(is_priced)
        .then(0.0)
        .when(repriced)
        .then(_WEIGHT_OF_REPRICING)
        .otherwise(field.replace_strict(_WEIGHTS, default=1.0))
    )
    changes = changes.with_columns(known=came | (~is_rejected & complete), again=again, weight=weight)
    if approved and approved.undone:
        changes = _excused(changes, approved)
    states = [_left_behind(changes, undo) for undo in changes["undo"].unique().sort()]
    if not (back := [state for state in states if _share_again(state) > _ENOUGH]):
        fields = changes.filter("stands").group_by(_FIELD).agg(pl.col("known", "weight").max())
        return Relapse([], is_over=2 * fields.filter("known")["weight"].sum() >= fields["weight"].sum())
    repeated = [state.filter("known", "again").select(*FIELD_CHANGES) for state in back]
    reason = f"The snapshot would bring back {repeated[0].height:,} of the {back[0].height:,} changes that were undone."
    return Relapse([Objection(reason, pl.concat(repeated))], is_over=False)


def _as_of_now(undone: pl.DataFrame, of_skus: Candidates) -> pl.DataFrame:
    """With the `old` values that the last undo left. A change `stands` undone unless it is in place again."""
    live = of_skus.stored.filter("live").select(
        sku="external_id", field=pl.lit("price"), new=price_text(pl.col("stored_price")), is_live=True
    )
    changes = undone.with_columns(**KEY).with_columns(pl.col("old").last().over(_FIELD))
    changes = changes.join(live, on=["sku", "field", "new"], how="left", maintain_order="left")
    return changes.with_columns(stands=pl.col("new").ne_missing(pl.col("old")) & pl.col("is_live").is_null())


def _excused(changes: pl.DataFrame, approved: Hold) -> pl.DataFrame:
    """What comes as the operator saw it does not count as coming `again`."""
    seen = changes.select(*_FIELD, "value").join(approved.changes.with_columns(**KEY), on=_FIELD)
    seen = seen.filter(repeats("value") | (pl.col("field") == "state")).select(*_FIELD, seen=True).unique()
    changes = changes.join(seen, on=_FIELD, how="left", maintain_order="left")
    return changes.with_columns(pl.col("again") & pl.col("seen").is_null())


def _left_behind(changes: pl.DataFrame, undo: int) -> pl.DataFrame:
    """The changes from today's state to the one before that undo, which had what later undos took back as well."""
    later = changes.filter(pl.col("undo") >= undo)
    first = later.filter(pl.col("undo") == pl.col("undo").min().over(_FIELD))
    was_archived = (_ARCHIVES & (pl.col("undo") == pl.col("undo").min())).any().over(*KEY)
    return first.filter("stands", _ARCHIVES | ~was_archived)


def _share_again(state: pl.DataFrame) -> float:
    known = state.filter("known")
    return float(known.filter("again")["weight"].sum()) / (float(known["weight"].sum()) or 1)


def _is_among(products: pl.DataFrame, skus: pl.DataFrame) -> pl.Expr:
    of_product, of_sku = (pl.col("id").is_in(rows["external_id"].implode()) for rows in (products, skus))
    return pl.when("of_sku").then(of_sku).otherwise(of_product)
