"""Setting aside, by hash alone, the many rows that a snapshot leaves as they are."""

from dataclasses import dataclass
from typing import Protocol

import polars as pl

from columnar_ingest.catalog.load.guard import Hold
from columnar_ingest.catalog.load.incoming import Incoming
from columnar_ingest.catalog.load.lookups import among, is_in


class Stored(Protocol):
    def hashes(self, table: str) -> pl.DataFrame: ...

    def details(self, table: str, ids: pl.Series) -> pl.DataFrame: ...


@dataclass(frozen=True)
class Side:
    """Of products, or of SKUs: the rows that need a closer look, and how many others are live and identical."""

    incoming: pl.DataFrame
    stored: pl.DataFrame
    identical: int


@dataclass(frozen=True)
class Comparison:
    """`products` includes those that any SKU in `skus` belongs or belonged to. `rejected` has external ids."""

    products: Side
    skus: Side
    rejected: pl.Series
    hold: Hold | None


def compare(incoming: Incoming, stored: Stored, hold: Hold | None) -> Comparison:
    """A hash covers the row's external id, so an equal hash is the same row, unchanged."""
    hashes = stored.hashes("sku")
    differs = ~is_in(incoming.skus["content_hash"], hashes["stored_hash"])
    skus = _side("sku", incoming.skus, differs, hashes, stored)

    hashes = stored.hashes("product")
    former_parents = among(hashes, "id", skus.stored["stored_product_id"])["stored_hash"]
    differs = (
        ~is_in(incoming.products["content_hash"], hashes["stored_hash"])
        | is_in(incoming.products["content_hash"], former_parents)
        | is_in(incoming.products["external_id"], skus.incoming["product_external_id"])
    )
    products = _side("product", incoming.products, differs, hashes, stored)
    return Comparison(products, skus, incoming.rejects["external_id"], hold)


def _side(table: str, rows: pl.DataFrame, differs: pl.Series, hashes: pl.DataFrame, stored: Stored) -> Side:
    identical = rows["content_hash"].filter(~differs)
    others = among(hashes, "stored_hash", identical, keep=False)["id"]
    return Side(rows.filter(differs), stored.details(table, others), len(identical))
