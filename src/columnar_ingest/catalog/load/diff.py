"""What a snapshot changes, given the rows that may differ. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.catalog.load.compare import Comparison, Side
from columnar_ingest.catalog.load.guard import Hold, Ids, Ruling, Tally, rule
from columnar_ingest.catalog.load.lookups import among, is_in, look_up, where

_EXAMPLES = 10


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

    def __str__(self) -> str:
        shown = ("inserted", "updated", "unchanged", "archived", "rejected")
        return ", ".join(f"{getattr(self, name):,} {name}" for name in shown)


@dataclass(frozen=True)
class Changes:
    """The rows to write, with a null `id` where they are new; `touched` products changed only in their SKUs."""

    products: pl.DataFrame
    skus: pl.DataFrame
    touched: pl.DataFrame
    ruling: Ruling
    counts: Counts
    examples: Mapping[str, list[str]]


def diff(found: Comparison, *, complete: bool, config: FlowConfig, approved: Hold | None) -> Changes:
    products, skus = (look_up(side.incoming, "external_id", side.stored) for side in (found.products, found.skus))
    stored_products, stored_skus = found.products.stored, found.skus.stored
    rejected = among(stored_products, "external_id", found.rejected)["id"]
    absent = Ids(
        among(_unseen(stored_products, products), "id", rejected, keep=False)["id"],
        among(_unseen(stored_skus, skus), "stored_product_id", rejected, keep=False)["id"],
    )
    tallies = _tally(found.products, products), _tally(found.skus, skus)
    ruling = rule(absent, *tallies, complete=complete, config=config, earlier=found.hold, approved=approved)
    if ruling.holds_inserts:
        products = products.filter(products["live"])
        skus = among(skus.filter(skus["live"]), "product_external_id", products["external_id"])

    differs = products["content_hash"].ne_missing(products["stored_hash"])
    written, same = where(products, differs), where(products, ~differs)
    losing = among(stored_skus, "id", pl.concat([skus["id"].filter(skus["live"]), ruling.archive.skus]))
    touched = where(
        same, is_in(same["external_id"], skus["product_external_id"]) | is_in(same["id"], losing["stored_product_id"])
    )

    inserted = written["external_id"].filter(written["id"].is_null())
    updated = pl.concat([written["external_id"].filter(written["id"].is_not_null()), touched["external_id"]])
    held = ruling.hold.ids if ruling.hold else Ids.none()
    counts = Counts(
        inserted=len(inserted),
        updated=len(updated),
        unchanged=found.products.identical + len(same) - len(touched),
        archived=len(ruling.archive.products),
        rejected=found.rejected.drop_nulls().n_unique() + found.rejected.null_count(),
        skus_inserted=skus["id"].null_count(),
        skus_updated=skus["id"].count(),
        skus_archived=len(ruling.archive.skus),
        held_products=len(held.products),
        held_skus=len(held.skus),
        held_inserts=len(found.products.incoming) - len(products),
    )
    examples = {
        "inserted": inserted,
        "updated": updated,
        "archived": among(stored_products, "id", ruling.archive.products)["external_id"],
        "held": among(stored_products, "id", held.products)["external_id"],
    }
    shown = {name: ids.head(_EXAMPLES).to_list() for name, ids in examples.items() if len(ids)}
    return Changes(written, skus, touched.select("external_id", "id"), ruling, counts, shown)


def _unseen(stored: pl.DataFrame, matched: pl.DataFrame) -> pl.DataFrame:
    if stored["live"].sum() == matched["live"].sum():
        return stored.clear()
    return among(stored.filter("live"), "id", matched["id"], keep=False)


def _tally(side: Side, matched: pl.DataFrame) -> Tally:
    return Tally(live=side.identical + int(side.stored["live"].sum()), new=len(matched) - int(matched["live"].sum()))
