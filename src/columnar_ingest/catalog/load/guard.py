"""The value guard: whether a snapshot's prices, stock or rejects are too odd to load unasked. No I/O."""

from dataclasses import dataclass, field, replace

import polars as pl

from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.catalog.load.diff import ArchivePlan, Candidates, Changes, Hold, RowIds, among, where
from columnar_ingest.catalog.load.fields import (
    NO_CHANGES,
    OF_SKU,
    PRICE_FACTOR,
    factor,
    largest_first,
    price_text,
    repeats,
)
from columnar_ingest.catalog.model import Batch

GUARDED = ("price", "currency", "availability", "quantity")

# How far the share of rejects may rise above one that was approved.
_MORE_REJECTS = 0.1
# One price alone may well be a clearance, so it takes this many times the usual factor. A slipped decimal point does.
_ABSURD = 3


@dataclass(frozen=True)
class Objection:
    """Why nothing of a snapshot may be written, and the changes that this is about."""

    reason: str
    changes: pl.DataFrame = field(default_factory=NO_CHANGES.clone)


def _price(prefix: str = "") -> pl.Expr:
    return pl.col(f"{prefix}price").cast(pl.Float64)


def _is_priced(prefix: str = "") -> pl.Expr:
    return (_price(prefix) > 0).fill_null(False)


def _is_on_sale(prefix: str = "") -> pl.Expr:
    return pl.coalesce(pl.col(f"{prefix}availability") != "out_of_stock", pl.col(f"{prefix}quantity") > 0, True)


_FACTOR = factor(_price("stored_"), _price())
_NEW_CURRENCY = _is_priced("stored_") & _is_priced() & pl.col("stored_currency").is_not_null()
_NEW_CURRENCY &= pl.col("currency").ne_missing(pl.col("stored_currency"))
_SOLD_OUT = _is_on_sale("stored_") & ~_is_on_sale()

# All that the guard asks of an unchanged SKU. One that was recalled has these columns in place of its values.
COUNTED = {"is_priced": _is_priced(), "is_on_sale": _is_on_sale()}


def odd_values(
    changes: Changes, of_skus: Candidates, incoming: Batch, config: FlowConfig, approved: Hold | None
) -> list[Objection]:
    """Shares are of the live SKUs that came, so that neither a short feed nor new products thin them out."""
    if not changes.offered["id"].count():
        return []
    jumps = config.max_price_factor < _FACTOR
    live = where(changes.offered, changes.offered["live"].fill_null(False))
    odd = where(live, live.select(jumps | _NEW_CURRENCY | _SOLD_OUT).to_series())
    if odd.is_empty():
        return []

    def had(name: str, stored_condition: pl.Expr) -> int:
        count = (pl.coalesce(name, COUNTED[name]) if name in incoming.skus else COUNTED[name]).sum()
        identical = incoming.skus.select(count).item() - of_skus.incoming.select(count).item()
        return int(identical + live.select(stored_condition.sum()).item())

    objections = []
    prices = pl.concat([_changes(odd.filter(jumps), "price"), _changes(odd.filter(_NEW_CURRENCY), "currency")])
    if count := _unapproved(prices, approved):
        priced = had("is_priced", _is_priced("stored_"))
        is_most = 2 * count > priced and (count > 1 or _unapproved(prices.filter(_is_absurd(config)), approved))
        if count / priced > config.max_price_fraction and (count > config.min_price_count or is_most):
            reason = f"Of {priced:,} live SKUs with a price, {_what_befalls(prices, config)}."
            objections.append(Objection(reason, prices))
    stock = odd.filter(_SOLD_OUT)
    said = pl.col("availability").is_not_null()
    stock = pl.concat([_changes(stock.filter(said), "availability"), _changes(stock.remove(said), "quantity")])
    if (count := _unapproved(stock, approved)) > config.min_sold_out_count:
        on_sale = had("is_on_sale", _is_on_sale("stored_"))
        if count / on_sale > config.max_sold_out_fraction:
            reason = f"Of {on_sale:,} live SKUs in stock, {stock.height:,} would go out of stock."
            objections.append(Objection(reason, stock))
    return objections


def _is_absurd(config: FlowConfig) -> pl.Expr:
    return (pl.col("field") == "currency") | (_ABSURD * config.max_price_factor < PRICE_FACTOR)


def _changes(skus: pl.DataFrame, name: str) -> pl.DataFrame:
    old, new = (
        price_text(one) if name == "price" else one.cast(pl.String) for one in map(pl.col, (f"stored_{name}", name))
    )
    return skus.with_columns(**OF_SKU, field=pl.lit(name), old=old, new=new).select(NO_CHANGES.columns)


def _unapproved(changes: pl.DataFrame, approved: Hold | None) -> int:
    """How many SKUs would change in another way than the operator saw."""
    if approved and changes.height:
        came = changes.select("sku", "field", value="new")
        seen = came.join(approved.changes, on=["sku", "field"]).filter(repeats("value"))
        changes = changes.join(seen, on=["sku", "field"], how="anti")
    return changes["sku"].n_unique()


def _what_befalls(changes: pl.DataFrame, config: FlowConfig) -> str:
    fate = (
        pl.when(pl.col("field") == "currency")
        .then(pl.lit("change currency"))
        .when(pl.col("new").is_null())
        .then(pl.lit("lose their price"))
        .when(pl.col("new").cast(pl.Float64, strict=False) <= 0)
        .then(pl.lit("go to a price of zero"))
        .otherwise(pl.lit(f"change price by a factor of more than {config.max_price_factor:g}"))
    )
    fates = changes.group_by(fate=fate).len().sort("len", "fate", descending=True)
    return " and ".join(f"{count:,} would {fate}" for fate, count in fates.iter_rows())


def rejected_share(changes: Changes, incoming: Batch) -> float:
    rejected = changes.counts.rejected
    return rejected / (rejected + incoming.products.height) if rejected else 0.0


def many_rejects(
    changes: Changes, incoming: Batch, config: FlowConfig, approved: Hold | None, usual: float
) -> list[Objection]:
    """`usual` is a share that was approved before. Nothing excuses a snapshot of which nothing can be read."""
    share = rejected_share(changes, incoming)
    excused = [usual, approved.rejected_share if approved else 0] if share < 1 else []
    if share <= config.max_reject_fraction or any(one and share <= one + _MORE_REJECTS for one in excused):
        return []
    rejected, cause = changes.counts.rejected, incoming.rejects["reason"].mode().min()
    return [
        Objection(
            f"{rejected:,} of {rejected + incoming.products.height:,} products are rejected, most often with "
            f'"{cause!s}". `flow rejects` lists them.'
            + " With none left to load, this cannot be approved."
            * (share == 1)
        )
    ]


def holding_everything(plan: ArchivePlan, objections: list[Objection]) -> Hold:
    """With what the archive guard holds, so that one approval covers it all."""
    reasons = [*(objection.reason for objection in objections), *filter(None, [plan.reason])]
    changes = pl.concat(objection.changes for objection in objections)
    changes = largest_first(changes.unique(["product", "sku", "field"], keep="first", maintain_order=True))
    return replace(plan.hold or Hold(RowIds.none()), reason=" ".join(reasons), everything=True, changes=changes)


def still_holding(changes: Changes, earlier: Hold, held: pl.DataFrame, incoming: Batch) -> Changes:
    """An incomplete snapshot ends a hold of everything only if it has at least half of what was `held`."""
    unseen = among(held, "product", incoming.products["external_id"], keep=False)
    if changes.plan.is_held or 2 * unseen.height <= held.height:
        return changes
    hold = replace(earlier, ids=changes.plan.hold.ids if changes.plan.hold else RowIds.none(), changes=unseen)
    counts = replace(changes.counts, held_updates=unseen["product"].n_unique())
    return replace(changes, plan=replace(changes.plan, hold=hold), counts=counts)
