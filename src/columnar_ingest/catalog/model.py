"""The canonical shape of a catalogue, whatever its source."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import polars as pl

from columnar_ingest.verdict import Verdict

PRICE = pl.Decimal(20, 6)
# An attribute's key is two ids and a name, and PostgreSQL indexes at most 2,704 bytes a row.
MAX_KEY_BYTES = 800
ACTIVE = "active"

PRODUCTS = pl.Schema(
    {
        "external_id": pl.String(),
        "title": pl.String(),
        "description": pl.String(),
        "brand": pl.String(),
        "category": pl.String(),
        "status": pl.String(),
        "url": pl.String(),
        "image_url": pl.String(),
        "tags": pl.List(pl.String),
        "images": pl.List(pl.String),
    }
)
SKUS = pl.Schema(
    {
        "external_id": pl.String(),
        "product_external_id": pl.String(),
        "code": pl.String(),
        "options": pl.String(),
        "price": PRICE,
        "regular_price": PRICE,
        "currency": pl.String(),
        "gtin": pl.String(),
        "availability": pl.String(),
        "quantity": pl.Int64(),
        "status": pl.String(),
    }
)
ATTRIBUTES = pl.Schema(
    {"product_external_id": pl.String(), "sku_external_id": pl.String(), "name": pl.String(), "value": pl.String()}
)
REJECTS = pl.Schema({"external_id": pl.String(), "field": pl.String(), "text": pl.String(), "reason": pl.String()})
# A row says one of two things about a product, or about no known one. Either `without_id` of its rows have no id: they
# were given a `stand_in`, or else the product is rejected and `sku_ids` are those that came. Or its list of variants
# is `capped`, and a variant that is left out has only `option_values`, if those are known.
GAPS = pl.Schema(
    {
        "product_external_id": pl.String(),
        "without_id": pl.Int64(),
        "stand_in": pl.Boolean(),
        "sku_ids": pl.List(pl.String),
        "capped": pl.Boolean(),
        "option_values": pl.List(pl.String),
    }
)
NO_GAPS = pl.DataFrame(schema=GAPS)


class Batch(NamedTuple):
    """Whole products: each one's SKUs and attributes are in the same batch, in no stated order.

    Across a snapshot, `external_id` is unique among products and among SKUs, and an attribute is unique by product,
    SKU (null for the product's own) and name. No text has a NUL, and blank text is null. A rejected product is only
    in `rejects`, once for each unreadable value; a record without an id is there with a null `external_id`.
    `gaps` say where the shop may have more than came.
    """

    products: pl.DataFrame
    skus: pl.DataFrame
    attributes: pl.DataFrame
    rejects: pl.DataFrame
    gaps: pl.DataFrame = NO_GAPS

    @property
    def size(self) -> float:
        """In bytes."""
        return sum(frame.estimated_size() for frame in self)

    @property
    def rejected(self) -> int:
        """How many products are."""
        ids = self.rejects["external_id"]
        return ids.n_unique() - ids.has_nulls() + ids.null_count()


EMPTY = Batch(*(pl.DataFrame(schema=schema) for schema in (PRODUCTS, SKUS, ATTRIBUTES, REJECTS)))


@dataclass(frozen=True)
class Mapped:
    """A snapshot as batches. `reasons` explain a verdict other than `complete`; `notes` are for the timeline.

    Before `valid_until`, when a sale starts or ends, the same snapshot maps to the same rows.
    """

    batches: Sequence[Batch]
    verdict: Verdict
    reasons: Sequence[str] = ()
    notes: Sequence[str] = ()
    valid_until: datetime | None = None
