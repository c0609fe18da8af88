"""What may be archived: absence is believed only from a complete snapshot, and only in plausible amounts."""

from dataclasses import dataclass

import polars as pl

from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.catalog.load.lookups import is_in

# A catalogue that loses this share of its ids, and gains half as many new ones, has been renumbered.
_RENUMBERED = 0.9


@dataclass(frozen=True)
class Ids:
    """Some stored products and SKUs."""

    products: pl.Series
    skus: pl.Series

    @classmethod
    def none(cls) -> "Ids":
        return cls(pl.Series(dtype=pl.Int64), pl.Series(dtype=pl.Int64))

    def __bool__(self) -> bool:
        return bool(len(self.products) or len(self.skus))

    def __and__(self, other: "Ids") -> "Ids":
        return self - (self - other)

    def __sub__(self, other: "Ids") -> "Ids":
        if not (self and other):
            return self
        products, skus = ~is_in(self.products, other.products), ~is_in(self.skus, other.skus)
        return Ids(self.products.filter(products), self.skus.filter(skus))


@dataclass(frozen=True)
class Hold:
    """What waits for approval: the archiving of `ids`, and with `inserts`, whatever is new as well."""

    ids: Ids
    inserts: bool = False


@dataclass(frozen=True)
class Tally:
    """Of products, or of SKUs: how many are live, and how many the snapshot would add to those."""

    live: int
    new: int


@dataclass(frozen=True)
class Ruling:
    """`reason` is set when this snapshot is held, and not when an earlier hold merely stands."""

    archive: Ids
    hold: Hold | None = None
    reason: str | None = None

    @property
    def holds_inserts(self) -> bool:
        return self.hold is not None and self.hold.inserts


def rule(
    absent: Ids,
    products: Tally,
    skus: Tally,
    *,
    complete: bool,
    config: FlowConfig,
    earlier: Hold | None,
    approved: Hold | None,
) -> Ruling:
    """Decide about the live rows that a snapshot lacks. `approved` is the hold that the operator saw."""
    still_held = absent & earlier.ids if earlier else Ids.none()
    allowed = still_held & approved.ids if approved else Ids.none()
    doubtful = absent - allowed
    kinds = [
        ("products", len(doubtful.products), products.live - len(allowed.products), products.new),
        ("SKUs", len(doubtful.skus), skus.live - len(allowed.skus), skus.new),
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
    if complete:
        if not excesses:
            return Ruling(absent)
        return Ruling(allowed, Hold(doubtful, renumbered), why_inserts if renumbered else f"{lacks}.")
    remaining = still_held - allowed
    if renumbered:
        return Ruling(allowed, Hold(remaining, inserts=True), why_inserts)
    if remaining and earlier and earlier.inserts and (products.new or skus.new):
        return Ruling(allowed, Hold(remaining, inserts=True), "An earlier snapshot seemed to change the id scheme.")
    return Ruling(allowed, Hold(remaining, bool(earlier and earlier.inserts)) if remaining else None)


def _too_many(gone: int, live: int, config: FlowConfig) -> bool:
    if gone and gone == live and not config.allow_empty:
        return True
    return gone > config.min_archive_count and gone / live > config.max_archive_fraction
