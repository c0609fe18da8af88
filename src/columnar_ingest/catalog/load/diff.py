"""What a snapshot changes, found by comparing hashes. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.catalog.load.guard import Hold, Ids, Ruling, Tally, rule
from columnar_ingest.catalog.load.incoming import Incoming

_EXAMPLES = 10
_ID, _LIVE = pl.col("id"), pl.col("live").fill_null(False)
_DIFFERS = ~_LIVE | pl.col("content_hash").ne_missing(pl.col("stored_hash"))


@dataclass(frozen=True)
class Stored:
    """A flow's rows: `id`, `external_id`, `stored_hash` and `live`, and for a SKU `stored_product_id`."""

    products: pl.DataFrame
    skus: pl.DataFrame
    hold: Hold | None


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
    touched: pl.Series
    ruling: Ruling
    counts: Counts
    examples: Mapping[str, list[str]]


def diff(incoming: Incoming, stored: Stored, *, complete: bool, config: FlowConfig, approved: Hold | None) -> Changes:
    products = look_up(incoming.products, "external_id", stored.products)
    skus = look_up(incoming.skus, "external_id", stored.skus)
    rejected = _among(stored.products, "external_id", incoming.rejects["external_id"])["id"]
    absent = Ids(
        _among(_unseen(stored.products, products), "id", rejected, keep=False)["id"],
        _among(_unseen(stored.skus, skus), "stored_product_id", rejected, keep=False)["id"],
    )
    tallies = _tally(stored.products, products), _tally(stored.skus, skus)
    ruling = rule(absent, *tallies, complete=complete, config=config, earlier=stored.hold, approved=approved)
    if ruling.holds_inserts:
        products = products.filter(_LIVE)
        skus = _among(skus.filter(_LIVE), "product_external_id", products["external_id"])

    written, skus = products.filter(_DIFFERS), skus.filter(_DIFFERS)
    leaving = pl.concat([skus.filter(_LIVE)["stored_product_id"], _parents(stored.skus, ruling.archive.skus)])
    by_skus = pl.col("external_id").is_in(skus["product_external_id"].implode()) | _ID.is_in(leaving.implode())
    touched = products.select("id", "external_id", differs=_DIFFERS).filter(~pl.col("differs") & by_skus)

    inserted = written["external_id"].filter(written["id"].is_null())
    updated = pl.concat([written["external_id"].filter(written["id"].is_not_null()), touched["external_id"]])
    held = ruling.hold.ids if ruling.hold else Ids.none()
    rejects = incoming.rejects["external_id"]
    counts = Counts(
        inserted=len(inserted),
        updated=len(updated),
        unchanged=len(products) - len(inserted) - len(updated),
        archived=len(ruling.archive.products),
        rejected=rejects.drop_nulls().n_unique() + rejects.null_count(),
        skus_inserted=skus["id"].null_count(),
        skus_updated=skus["id"].count(),
        skus_archived=len(ruling.archive.skus),
        held_products=len(held.products),
        held_skus=len(held.skus),
        held_inserts=len(incoming.products) - len(products),
    )
    examples = {
        "inserted": inserted,
        "updated": updated,
        "archived": _among(stored.products, "id", ruling.archive.products)["external_id"],
        "held": _among(stored.products, "id", held.products)["external_id"],
    }
    shown = {name: ids.head(_EXAMPLES).to_list() for name, ids in examples.items() if len(ids)}
    return Changes(written, skus, touched["id"], ruling, counts, shown)


def look_up(rows: pl.DataFrame, key: str, table: pl.DataFrame) -> pl.DataFrame:
    """`rows` with the other columns of the row of `table` whose `external_id` is their `key`, or nulls."""
    # Only the key goes through the join, so the wide columns are not copied.
    found = rows.lazy().select(external_id=key).join(table.lazy(), on="external_id", how="left", maintain_order="left")
    return rows.hstack(found.drop("external_id").collect(engine="in-memory"))


def _unseen(stored: pl.DataFrame, matched: pl.DataFrame) -> pl.DataFrame:
    if stored["live"].sum() == matched["live"].sum():
        return stored.clear()
    return _among(stored.filter("live"), "id", matched["id"], keep=False)


def _tally(stored: pl.DataFrame, matched: pl.DataFrame) -> Tally:
    return Tally(live=int(stored["live"].sum()), new=len(matched) - int(matched["live"].sum()))


def _parents(stored_skus: pl.DataFrame, ids: pl.Series) -> pl.Series:
    return _among(stored_skus, "id", ids)["stored_product_id"]


def _among(rows: pl.DataFrame, column: str, values: pl.Series, *, keep: bool = True) -> pl.DataFrame:
    if values.is_empty() or rows.is_empty():
        return rows.clear() if keep else rows
    return rows.filter(pl.col(column).is_in(values.implode()) == keep)
