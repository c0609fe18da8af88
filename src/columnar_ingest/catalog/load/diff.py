"""What a snapshot changes, and what of that may be archived or must wait for approval. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl
import pyarrow.compute as pc

from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.catalog.load.doubts import Doubt, WithoutId, doubt, past_a_cap
from columnar_ingest.catalog.load.fields import NO_CHANGES
from columnar_ingest.catalog.model import Batch
from columnar_ingest.catalog.syntax.ranges import all_false

# A catalogue that loses this share of its ids, and gains half as many new ones, has been renumbered.
_RENUMBERED = 0.9

_EXAMPLES = 10
_HANDFUL, _FEW = 100, 20_000


@dataclass(frozen=True)
class Candidates:
    """Of products, or of SKUs: the rows that need a closer look, and how many others are live and identical."""

    incoming: pl.DataFrame
    stored: pl.DataFrame
    identical: int

    @property
    def live(self) -> int:
        return self.identical + int(self.stored["live"].sum())

    def left_alone(self, archived: pl.Series) -> pl.Series:
        """The hashes of the stored rows that neither came nor are `archived`, such as those of a rejected product."""
        stays = ~is_in(self.stored["external_id"], self.incoming["external_id"]) & ~is_in(self.stored["id"], archived)
        return self.stored["stored_hash"].filter(stays)


@dataclass(frozen=True)
class RowIds:
    """Some stored products and SKUs."""

    products: pl.Series
    skus: pl.Series

    @classmethod
    def none(cls) -> "RowIds":
        return cls(pl.Series(dtype=pl.Int64), pl.Series(dtype=pl.Int64))

    def __bool__(self) -> bool:
        return bool(len(self.products) or len(self.skus))

    def __and__(self, other: "RowIds") -> "RowIds":
        return self - (self - other)

    def __sub__(self, other: "RowIds") -> "RowIds":
        if not (self and other):
            return self
        products, skus = ~is_in(self.products, other.products), ~is_in(self.skus, other.skus)
        return RowIds(self.products.filter(products), self.skus.filter(skus))


@dataclass(frozen=True)
class Hold:
    """What waits for approval: the archiving of `ids`, and with `inserts`, whatever is new as well.

    With `everything`, the whole snapshot waits: because of its odd `changes`, of its `rejected_share`, or because it
    brings back what was `undone`. `snapshot_id` is the stored snapshot that its run was told to use.
    """

    ids: RowIds
    inserts: bool = False
    reason: str | None = None
    everything: bool = False
    undone: bool = False
    rejected_share: float = 0
    snapshot_id: str | None = None
    changes: pl.DataFrame = field(default_factory=NO_CHANGES.clone, compare=False)


@dataclass(frozen=True)
class ArchivePlan:
    """`is_held` when this snapshot is the cause of `hold`, and not when an earlier hold merely stands."""

    archive: RowIds
    hold: Hold | None = None
    is_held: bool = False

    @property
    def reason(self) -> str | None:
        return self.hold.reason if self.hold and self.is_held else None

    @property
    def holds_inserts(self) -> bool:
        return self.hold is not None and self.hold.inserts


@dataclass(frozen=True)
class Counts:
    """Of products, unless a name says SKUs. A product is updated when any of its SKUs or attributes is."""

    inserted: int = 0
    updated: int = 0
    unchanged: int = 0
    archived: int = 0
    rejected: int = 0
    skus_inserted: int = 0
    skus_updated: int = 0
    skus_archived: int = 0
    held_products: int = 0
    held_skus: int = 0
    held_inserts: int = 0
    held_updates: int = 0

    def __str__(self) -> str:
        shown = ("inserted", "updated", "unchanged", "archived", "rejected")
        return ", ".join(f"{getattr(self, name):,} {name}" for name in shown)


@dataclass(frozen=True)
class Changes:
    """The rows to write, with a null `id` where they are new; `touched` products changed only in their SKUs.

    `offered` are the `skus` and those that wait with held inserts.
    """

    products: pl.DataFrame
    skus: pl.DataFrame
    offered: pl.DataFrame
    touched: pl.DataFrame
    plan: ArchivePlan
    counts: Counts
    examples: Mapping[str, list[str]]


def diff(
    of_products: Candidates,
    of_skus: Candidates,
    incoming: Batch,
    *,
    believed: WithoutId,
    complete: bool,
    config: FlowConfig,
    earlier: Hold | None,
    approved: Hold | None,
) -> Changes:
    """`earlier` is the hold that is stored, and `approved` the one the operator saw.

    `believed` is of the last snapshot that was complete and not held.
    """
    rejects, gaps = incoming.rejects["external_id"], incoming.gaps
    products, skus = (look_up(side.incoming, "external_id", side.stored) for side in (of_products, of_skus))
    stored_products, stored_skus = of_products.stored, of_skus.stored
    rejected = among(stored_products, "external_id", rejects)["id"]
    unseen = _unseen(stored_skus, skus)
    if gaps.height:
        parents = stored_products.select(stored_product_id="id", product_external_id="external_id")
        unseen = unseen.join(parents, on="stored_product_id", how="left", maintain_order="left")
    if gaps["capped"].any():
        unseen = among(unseen, "id", past_a_cap(gaps, unseen), keep=False)
    doubted = doubt(gaps, unseen, WithoutId.of(incoming), believed)
    absent_skus = among(unseen, "stored_product_id", rejected, keep=False)["id"]
    absent = RowIds(
        among(_unseen(stored_products, products), "id", rejected, keep=False)["id"],
        pl.concat([absent_skus, doubted.skus]).unique(maintain_order=True) if doubted else absent_skus,
    )
    live = of_products.live, of_skus.live
    new = len(products) - int(products["live"].sum()), len(skus) - int(skus["live"].sum())
    plan = _plan_archive(
        absent, live, new, doubted, complete=complete, config=config, earlier=earlier, approved=approved
    )
    offered = skus
    if plan.holds_inserts:
        products = products.filter(products["live"])
        skus = among(skus.filter(skus["live"]), "product_external_id", products["external_id"])

    differs = products["content_hash"].ne_missing(products["stored_hash"])
    written, same = where(products, differs), where(products, ~differs)
    losing = among(stored_skus, "id", pl.concat([skus["id"].filter(skus["live"]), plan.archive.skus]))
    touched = where(
        same, is_in(same["external_id"], skus["product_external_id"]) | is_in(same["id"], losing["stored_product_id"])
    )

    is_new = written["id"].is_null()
    inserted = written["external_id"].filter(is_new)
    updated = pl.concat([written["external_id"].filter(~is_new), touched["external_id"]])
    held = plan.hold.ids if plan.hold else RowIds.none()
    counts = Counts(
        inserted=len(inserted),
        updated=len(updated),
        unchanged=of_products.identical + len(same) - len(touched),
        archived=len(plan.archive.products),
        rejected=incoming.rejected,
        skus_inserted=skus["id"].null_count(),
        skus_updated=skus["id"].count(),
        skus_archived=len(plan.archive.skus),
        held_products=len(held.products),
        held_skus=len(held.skus),
        held_inserts=len(of_products.incoming) - len(products),
    )
    examples = {
        "inserted": inserted,
        "updated": updated,
        "archived": among(stored_products, "id", plan.archive.products)["external_id"],
        "held": among(stored_products, "id", held.products)["external_id"],
    }
    shown = {name: ids.head(_EXAMPLES).to_list() for name, ids in examples.items() if len(ids)}
    return Changes(written, skus, offered, touched[["external_id", "id"]], plan, counts, shown)


def _plan_archive(
    absent: RowIds,
    live_counts: tuple[int, int],
    new_counts: tuple[int, int],
    doubted: Doubt | None,
    *,
    complete: bool,
    config: FlowConfig,
    earlier: Hold | None,
    approved: Hold | None,
) -> ArchivePlan:
    """Absence is believed only from a complete snapshot whose records can be told apart, and in plausible amounts.

    The counts are of products and of SKUs. `approved` is the hold that the operator saw.
    """
    still_held = absent & earlier.ids if earlier else RowIds.none()
    allowed = still_held & approved.ids if approved else RowIds.none()
    doubtful = absent - allowed
    kinds = [
        ("products", len(doubtful.products), live_counts[0] - len(allowed.products), new_counts[0]),
        ("SKUs", len(doubtful.skus), live_counts[1] - len(allowed.skus), new_counts[1]),
    ]
    excesses = [f"{gone:,} of {live:,} live {kind}" for kind, gone, live, _ in kinds if _too_many(gone, live, config)]
    renumbered = not (approved and approved.inserts) and any(
        _too_many(gone, live, config)
        and gone >= _RENUMBERED * live
        and 2 * new >= gone
        and (complete or gone > config.min_archive_count)
        for _, gone, live, new in kinds
    )
    lacks = f"The snapshot lacks {' and '.join(excesses)}"
    why_inserts = f"{lacks} and has new ids in their place, as if the shop had changed its id scheme."
    remaining = doubtful if complete else still_held - allowed
    if doubted and remaining and complete:
        return ArchivePlan(allowed, Hold(remaining, renumbered or doubted.stand_ins, doubted.reason), is_held=True)
    if renumbered:
        return ArchivePlan(allowed, Hold(remaining, inserts=True, reason=why_inserts), is_held=True)
    if complete:
        return (
            ArchivePlan(allowed, Hold(doubtful, reason=f"{lacks}."), is_held=True) if excesses else ArchivePlan(absent)
        )
    if not (remaining and earlier):
        return ArchivePlan(allowed)
    reason = (not earlier.everything and earlier.reason) or "An earlier snapshot lacked these."
    standing = Hold(remaining, earlier.inserts, reason, snapshot_id=earlier.snapshot_id)
    return ArchivePlan(allowed, standing, is_held=earlier.inserts and any(new_counts))


def _too_many(gone: int, live: int, config: FlowConfig) -> bool:
    if gone and gone == live and not config.allow_empty:
        return True
    return gone > config.min_archive_count and gone / live > config.max_archive_fraction


def _unseen(stored: pl.DataFrame, matched: pl.DataFrame) -> pl.DataFrame:
    if stored["live"].sum() == matched["live"].sum():
        return stored.clear()
    return among(stored.filter("live"), "id", matched["id"], keep=False)


# Most of a small flow's time is Polars' cost for each plan, so these lookups make few, and none for a few values.
def is_in(values: pl.Series, others: pl.Series) -> pl.Series:
    if values.is_empty() or others.is_empty():
        return all_false(len(values))
    if len(values) + len(others) <= _HANDFUL:
        return pl.Series([*map({*others.to_list()}.__contains__, values.to_list())], dtype=pl.Boolean)
    if len(values) + len(others) <= _FEW:
        return pl.Series(pc.is_in(values.to_arrow(), others.to_arrow()))
    return values.is_in(others.implode())


def where(rows: pl.DataFrame, mask: pl.Series) -> pl.DataFrame:
    kept = mask.sum()
    if kept in (0, rows.height):
        return rows if kept else rows.clear()
    return pl.DataFrame([column.filter(mask) for column in rows]) if rows.height <= _FEW else rows.filter(mask)


def among(rows: pl.DataFrame, column: str, values: pl.Series, *, keep: bool = True) -> pl.DataFrame:
    """The rows whose `column` is one of `values`; without `keep`, the others."""
    if values.is_empty() or rows.is_empty():
        return rows.clear() if keep else rows
    found = is_in(rows[column], values)
    return where(rows, found if keep else ~found)


def look_up(rows: pl.DataFrame, key: str, table: pl.DataFrame) -> pl.DataFrame:
    """`rows` with the other columns of the row of `table` whose `external_id` is their `key`, or nulls."""
    if rows.height + table.height <= _FEW:
        places = pl.Series(pc.index_in(rows[key].to_arrow(), table["external_id"].to_arrow())).cast(pl.UInt32)
        return rows.hstack([column[places] for column in table if column.name != "external_id"])
    # Only the key goes through the join, so the wide columns are not copied.
    found = rows.lazy().select(external_id=key).join(table.lazy(), on="external_id", how="left", maintain_order="left")
    return rows.hstack(found.drop("external_id").collect(engine="in-memory"))
